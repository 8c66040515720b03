"""A diffusivity from 25 noisy readings, with and without a symmetry whose generator holds the diffusivity too."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import uniform

import numgp as ng

PROBLEM = ng.Problem(
    "u_t = theta*u_xx",
    domain={"x": (0, 1), "t": (0.5, 1)},
    boundary={"x-": "u = 0", "t-": "u = x*t**-1.5*exp(-x**2/(4*t))"},
    params={"theta": uniform(0.1, 9.9)},
)
SYMMETRY = ng.Symmetry(x="x*t", t="t**2", u="-(x**2/(4*theta) + t/2)*u")


def exact(x, t):
    return x * t**-1.5 * np.exp(-(x**2) / (4 * t))


def readings(count, seed, noise=0.041):
    rng = np.random.default_rng(seed)
    x, t = rng.uniform(0, 1, count), rng.uniform(0.5, 1, count)
    return ng.Data(exact(x, t) + noise * rng.standard_normal(count), x=x, t=t)


def main(folder=Path("movies"), quick=False):
    x = np.linspace(0, 1, 100)
    figure, axes = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="constrained")
    for panel, title, symmetries in zip(axes, ["equation", "with symmetry"], [[], [SYMMETRY]], strict=True):
        solution = ng.fit({"u": readings(25, seed=1)}, PROBLEM, symmetries=symmetries, points=16 if quick else None)
        u, theta = solution.predict("u", x=x, t=1), solution.params["theta"]
        panel.fill_between(x, *u.interval(), alpha=0.3, label="95% band")
        panel.plot(x, u.mean, label="mean")
        panel.plot(x, exact(x, 1), "k--", label="truth")
        panel.set(title=f"{title}: θ = {theta.mean:.3f} ± {theta.std:.1g}", xlabel="x")
    axes[0].set_ylabel("u at t = 1")
    axes[0].legend()
    figure.savefig(folder / "diffusivity.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
