"""A travelling wave from 32 noisy readings: the equation, then its symmetry, then a periodic kernel."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import ellipj

import numgp as ng

PROBLEM = ng.Problem("u_tt = u_xx", domain={"x": (0, 10), "t": (0, 10)})
SYMMETRY = ng.Symmetry(t="1", x="1")
OPTIONS = {
    "equation": {},
    "symmetry": {"symmetries": [SYMMETRY]},
    "periodic": {"symmetries": [SYMMETRY], "kernel": ng.kernels.Periodic()},
}


def exact(x, t):
    return ellipj(x - t, 0.5)[0]


def readings(count, seed):
    rng = np.random.default_rng(seed)
    x, t = rng.uniform(0, 10, (2, count))
    return ng.Data(exact(x, t) + 0.073 * rng.standard_normal(count), x=x, t=t)


def main(folder=Path("movies"), quick=False):
    data = readings(32, seed=0)
    x, t = np.linspace(0, 10, 20 if quick else 100), np.linspace(0, 10, 16 if quick else 80)[:, None]
    figure, axes = plt.subplots(1, 4, figsize=(12, 2.9), sharey=True, layout="constrained")
    colours = {"vmin": -1.2, "vmax": 1.2, "cmap": "RdBu_r"}
    image = axes[0].pcolormesh(x, t, exact(x, t), **colours)
    axes[0].plot(data.coordinates["x"], data.coordinates["t"], "k.")
    axes[0].set(title="truth and readings", xlabel="x", ylabel="t")
    for panel, (title, options) in zip(axes[1:], OPTIONS.items(), strict=True):
        mean = ng.fit({"u": data}, PROBLEM, points=32 if quick else None, **options).predict("u", x=x, t=t).mean
        panel.pcolormesh(x, t, mean, **colours)
        panel.set(title=f"{title}: mean error {np.abs(mean - exact(x, t)).mean():.3f}", xlabel="x")
    plt.setp(axes, xticks=[0, 5, 10])
    figure.colorbar(image, label="u")
    figure.savefig(folder / "travelling_wave.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
