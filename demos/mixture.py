"""Three fractions in a chain of reactions, which are never negative and sum to one."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import numgp as ng

FITS = {"unconstrained": [], "a + b + c = 1, each >= 0": ["a + b + c = 1", "a >= 0", "b >= 0", "c >= 0"]}


def exact(t):
    a, b = np.exp(-6 * t), 1.5 * (np.exp(-2 * t) - np.exp(-6 * t))
    return np.array([a, b, 1 - a - b])


def main(folder=Path("movies"), quick=False):
    times, t = np.linspace(0, 1.5, 10), np.linspace(0, 1.5, 15 if quick else 200)
    values = exact(times) + 0.05 * np.random.default_rng(0).standard_normal((3, 10))
    data = {name: ng.Data(each, t=times) for name, each in zip("abc", values, strict=True)}
    figure, axes = plt.subplots(1, 2, figsize=(7.5, 2.8), sharey=True, layout="constrained")
    for panel, (title, constraints) in zip(axes, FITS.items(), strict=True):
        shares = ng.fit(data, constraints).predict(["a", "b", "c", "a + b + c"], t=t)
        for index, (mean, low, high) in enumerate(zip(shares.mean, *shares.interval(), strict=True)):
            panel.fill_between(t, low, high, color=f"C{index}", alpha=0.25, linewidth=0)
            panel.plot(t, mean, f"C{index}", label=[*data, "sum"][index])
        panel.plot(t, exact(t).T, "k--", times, values.T, "k.", linewidth=0.6)
        panel.set(title=title, xlabel="t")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right")
    figure.savefig(folder / "mixture.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
