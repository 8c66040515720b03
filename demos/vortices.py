"""A flow from 14 noisy arrows, with and without the knowledge that it has no divergence."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import numgp as ng


def exact(x, y):
    return np.array([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)])


def main(folder=Path("movies"), quick=False):
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 4, (2, 14))
    arrows = exact(*places) + 0.05 * rng.standard_normal((2, 14))
    data = {name: ng.Data(values, x=places[0], y=places[1]) for name, values in zip("uv", arrows, strict=True)}
    x, y = np.meshgrid(*[np.linspace(0, 4, 8 if quick else 40)] * 2)
    figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.2), sharey=True, layout="constrained")
    for panel, constraints in zip(axes, [[], ["u_x + v_y = 0"]], strict=True):
        solution = ng.fit(data, ng.Problem(constraints, domain={"x": (0, 4), "y": (0, 4)}))
        u, v, divergence = solution.predict(["u", "v", "u_x + v_y"], x=x, y=y).mean
        image = panel.pcolormesh(x, y, divergence, vmin=-1, vmax=1, cmap="RdBu")
        panel.streamplot(x, y, u, v, color="C0", linewidth=0.6, density=0.2 if quick else 0.7)
        panel.quiver(*places, *arrows)
        error = np.sqrt(np.mean(([u, v] - exact(x, y)) ** 2))
        panel.set(title=f"{''.join(constraints) or 'unconstrained'}: error {error:.2f}", xlabel="x")
    figure.colorbar(image, label="divergence")
    figure.savefig(folder / "vortices.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
