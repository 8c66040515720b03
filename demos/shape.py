"""A yield with diminishing returns, from twelve readings: unconstrained, and rising and concave."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import numgp as ng


def exact(x):
    return 1 - np.exp(-5 * x)


def main(folder=Path("movies"), quick=False):
    at, x = np.linspace(0, 1, 12), np.linspace(0, 1, 20 if quick else 300)
    values = exact(at) + 0.08 * np.random.default_rng(0).standard_normal(12)
    figure, axes = plt.subplots(1, 2, figsize=(7, 2.8), sharey=True, layout="constrained")
    for panel, constraints in zip(axes, [[], ["f_x >= 0", "f_xx <= 0"]], strict=True):
        f = ng.fit({"f": ng.Data(values, x=at)}, constraints).predict("f", x=x)
        panel.plot(x, f.sample(20).T, "C0", linewidth=0.5)
        panel.plot(x, exact(x), "C3--", at, values, "k.")
        panel.set(title=", ".join(constraints) or "unconstrained", xlabel="x")
    axes[0].set_ylabel("20 samples of f")
    figure.savefig(folder / "shape.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
