"""A Fisher-like front from 32 collocation points and no readings, with and without its symmetry."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm

import numgp as ng

FRONT = "u = 1/(1 + exp(2 + x/sqrt(2) - t/2))"
PROBLEM = ng.Problem(
    "u_t = u_xx + u**2*(1 - u)", domain={"x": (-5, 5), "t": (0, 10)}, boundary={"x": FRONT, "t-": FRONT}
)
SYMMETRY = ng.Symmetry(t="1", x="1/sqrt(2)")


def exact(x, t):
    return 1 / (1 + np.exp(2 + x / np.sqrt(2) - t / 2))


def main(folder=Path("movies"), quick=False):
    x, t = np.linspace(-5, 5, 20 if quick else 100), np.linspace(0, 10, 16 if quick else 80)[:, None]
    figure, axes = plt.subplots(1, 3, figsize=(10, 2.8), sharey=True, layout="constrained")
    figure.colorbar(axes[0].pcolormesh(x, t, exact(x, t)))
    axes[0].set(title="u", xlabel="x", ylabel="t")
    for panel, title, symmetries in zip(axes[1:], ["equation", "with symmetry"], [[], [SYMMETRY]], strict=True):
        solution = ng.fit({}, PROBLEM, points=16 if quick else 32, symmetries=symmetries)
        error = np.abs(solution.predict("u", x=x, t=t).mean - exact(x, t))
        image = panel.pcolormesh(x, t, np.maximum(error, 1e-9), norm=LogNorm(1e-9, 1e-2), cmap="magma")
        panel.set(title=f"{title}: mean error {error.mean():.0e}", xlabel="x")
    figure.colorbar(image, label="error")
    figure.savefig(folder / "fisher.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
