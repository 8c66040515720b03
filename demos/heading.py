"""A compass heading, as a unit vector, across a gap in its readings."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import numgp as ng


def main(folder=Path("movies"), quick=False):
    times, t = np.r_[np.linspace(0, 2, 6), np.linspace(4, 5.5, 5)], np.linspace(0, 5.5, 20 if quick else 200)
    values = [np.cos(times), np.sin(times)] + 0.08 * np.random.default_rng(0).standard_normal((2, 11))
    data = {name: ng.Data(each, t=times) for name, each in zip("ab", values, strict=True)}
    figure, axes = plt.subplots(1, 2, figsize=(7, 3.2), layout="constrained")
    for panel, constraints in zip(axes, [[], ["a**2 + b**2 = 1"]], strict=True):
        vector = ng.fit(data, constraints).predict(["a", "b"], t=t)
        panel.plot(*vector.sample(12).transpose(1, 2, 0), "C0", linewidth=0.5)
        panel.plot(*vector.mean, "C1", *values, "k.")
        panel.set(title="".join(constraints) or "unconstrained", xlabel="a", ylabel="b", aspect=1)
        panel.set(xlim=(-1.4, 1.4), ylim=(-1.4, 1.4))
    figure.savefig(folder / "heading.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
