"""Vorticity and its band from 50,000 vectors as particle images give them: with a shadow, and 2% of them spurious."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import numgp as ng

rng = np.random.default_rng(0)
CENTRES, STRENGTHS = rng.uniform(0, 10, (2, 60)), rng.normal(0, 1, 60)


def exact(x, y):
    """u, v and the vorticity of 60 Gaussian eddies."""
    dx, dy = x[..., None] - CENTRES[0], y[..., None] - CENTRES[1]
    psi = STRENGTHS * np.exp(-(dx**2 + dy**2) / 0.5)
    return np.array([-4 * dy * psi, 4 * dx * psi, (8 - 16 * (dx**2 + dy**2)) * psi]).sum(axis=-1)


def main(folder=Path("movies"), quick=False):
    width, count = (2, 20) if quick else (10, 226)
    x, y = np.meshgrid(*[np.linspace(0, width, count)] * 2)
    read = np.where(rng.random(x.shape) < 0.02, rng.uniform(-5, 5, (2, *x.shape)), rng.normal(exact(x, y)[:2], 0.1))
    read[:, (np.abs(x - 6) < 0.6) & (np.abs(y - 4) < 1.2)] = np.nan
    solution = ng.fit({"u": ng.Data(read[0], x=x, y=y), "v": ng.Data(read[1], x=x, y=y)}, "u_x + v_y = 0")

    step = x[0, 1]
    plain = np.gradient(read[1], step, axis=1) - np.gradient(read[0], step, axis=0)
    found = solution.predict("v_x - u_y", x=x[::2, ::2], y=y[::2, ::2])
    error = found.mean - exact(x[::2, ::2], y[::2, ::2])[2]
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), sharey=True, layout="constrained")
    panels = [
        ("by differences", plain, {"cmap": "RdBu_r", "vmin": -15, "vmax": 15}),
        (
            f"fitted: median error {np.median(np.abs(error)):.2g}",
            found.mean,
            {"cmap": "RdBu_r", "vmin": -15, "vmax": 15},
        ),
        (f"its std: the band holds {np.mean(np.abs(error) < 1.96 * found.std):.0%}", found.std, {"norm": "log"}),
    ]
    for panel, (title, values, style) in zip(axes, panels, strict=True):
        figure.colorbar(panel.imshow(values, origin="lower", extent=(0, width, 0, width), **style))
        panel.set(title=title, xlabel="x", facecolor="0.7")
    axes[0].set(ylabel="y")
    figure.suptitle("vorticity")
    figure.savefig(folder / "piv.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
