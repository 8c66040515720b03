"""Percentages that saturate at both ends: unconstrained, within bounds, and rising too."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import numgp as ng

FITS = {
    "unconstrained": ([], "projection"),
    "0 <= c <= 100": (["0 <= c <= 100"], "projection"),
    "the same, by a warp": (["0 <= c <= 100"], "warp"),
    "with c_x >= 0": (["0 <= c <= 100", "c_x >= 0"], "projection"),
}


def exact(x):
    return np.clip(50 + 25 * (x - 5), 0, 100)


def main(folder=Path("movies"), quick=False):
    rng = np.random.default_rng(2)
    dose, x = rng.uniform(0, 10, 20), np.linspace(0, 10, 20 if quick else 300)
    percent = exact(dose) + 5 * rng.standard_normal(20)
    fits = list(FITS.items())[: 2 if quick else None]
    figure, axes = plt.subplots(1, len(fits), figsize=(11, 2.8), sharey=True, layout="constrained")
    for panel, (title, (constraints, bounds)) in zip(axes, fits, strict=True):
        problem = ng.Problem(constraints, domain={"x": (0, 10)})
        c = ng.fit({"c": ng.Data(percent, x=dose)}, problem, bounds=bounds).predict("c", x=x)
        panel.fill_between(x, *c.interval(), alpha=0.25, linewidth=0)
        panel.plot(x, c.sample(4).T, "C0", linewidth=0.4)
        panel.plot(x, c.mean, "C0", x, exact(x), "C3--", dose, percent, "k.")
        panel.set(title=title, xlabel="dose x")
    axes[0].set_ylabel("c (%)")
    figure.savefig(folder / "bounds.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
