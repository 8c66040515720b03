"""A laser scanner with two mirrors: the beam, as a Plücker line, from the two angles."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import numgp as ng

FIELDS = ["l1", "l2", "l3", "l4", "l5", "l6"]
CONSTRAINTS = ["l1**2 + l2**2 + l3**2 = 1", "l1*l4 + l2*l5 + l3*l6 = 0"]


def lines(alpha, beta):
    """Direction and moment, shape (6, ...), of a beam along x after a mirror that turns about z and one about x."""
    alpha, beta = np.broadcast_arrays(alpha + np.pi / 4, beta + np.pi / 4)
    first = np.array([-np.sin(alpha), np.cos(alpha), 0 * alpha]), np.array([0.3, -0.4, 0.2])
    second = np.array([0 * beta, -np.sin(beta), np.cos(beta)]), np.array([0.3, 0.1, 0.2])
    point, direction = np.array([0.0, -0.4, 0.2]), np.array([1.0, 0.0, 0.0])
    for normal, centre in (first, second):
        normal = np.moveaxis(normal, 0, -1)
        along = np.sum(direction * normal, axis=-1, keepdims=True)
        point = point + direction * np.sum((centre - point) * normal, axis=-1, keepdims=True) / along
        direction = direction - 2 * along * normal
    return np.moveaxis(np.concatenate([direction, np.cross(point, direction)], axis=-1), -1, 0)


def readings(count, rng, noise=0.002):
    alpha, beta = np.meshgrid(*[np.linspace(-0.3, 0.3, count)] * 2)
    values = lines(alpha, beta) + noise * rng.standard_normal((6, count, count))
    return {name: ng.Data(each, alpha=alpha, beta=beta) for name, each in zip(FIELDS, values, strict=True)}


def main(folder=Path("movies"), quick=False):
    data = readings(4 if quick else 9, np.random.default_rng(0))
    alpha, beta = np.meshgrid(*[np.linspace(-0.3, 0.3, 4 if quick else 25)] * 2)
    kernel = ng.kernels.SquaredExponential().fixed() if quick else None
    fits = {name: ng.fit({name: each}, kernel=kernel) for name, each in data.items()}
    free = np.array([each.predict(name, alpha=alpha, beta=beta).mean for name, each in fits.items()])
    held = ng.fit(data, CONSTRAINTS).predict(FIELDS, alpha=alpha, beta=beta).mean
    figure = plt.figure(figsize=(10, 3), layout="constrained")
    beams, (direction, moment) = figure.add_subplot(131, projection="3d"), held[:, ::4, ::4].reshape(2, 3, -1)
    for start, step in zip(np.cross(direction.T, moment.T), direction.T, strict=True):
        beams.plot(*np.transpose([start + 0.1 * step, start + 2 * step]), color="C3", linewidth=0.6)
    beams.set(title="fitted beams", xticklabels=[], yticklabels=[], zticklabels=[])
    for place, title, line in [(132, "six separate fits", free), (133, "constrained", held)]:
        miss, error = np.sum(line[:3] * line[3:], axis=0), np.sqrt(np.mean((line - lines(alpha, beta)) ** 2))
        panel = figure.add_subplot(place, xlabel="α", ylabel="β", title=f"{title}: error {error:.1e}")
        image = panel.pcolormesh(alpha, beta, miss, vmin=-2e-3, vmax=2e-3, cmap="RdBu")
    figure.colorbar(image, label="direction · moment")
    figure.savefig(folder / "scanner.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
