"""A heated rod with unknown diffusivity and losses, from noisy sensors that each have an offset of their own."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats

import numgp as ng

ALPHA, LOSS, PERIOD = 7e-5, 0.07, 300.0


def temperature(x, t):
    """The periodic state when the end at x = 0 follows 30 (1 - cos)."""
    waves = np.sqrt((LOSS + np.array([0, 2j * np.pi / PERIOD])) / ALPHA)
    return 30 * (np.exp(-waves[0] * x) - np.exp(2j * np.pi * t / PERIOD - waves[1] * x)).real


def main(folder=Path("movies"), quick=False):
    rng, x, t = np.random.default_rng(0), np.linspace(0, 0.05, 6), np.linspace(0, PERIOD, 20 if quick else 300)
    readings = temperature(x, t[:, None]) + np.array([0, 0.3, -0.4, -0.3, 0.4, 0]) + rng.normal(0, 0.05, (t.size, 6))

    rod = ng.Problem(
        "T_t = alpha*T_xx - m*T",
        domain={"x": (0, 0.05), "t": (0, PERIOD)},
        boundary={"x-": "T = left", "x+": "T = right"},
        params={
            "alpha": scipy.stats.uniform(3e-5, 9e-5),
            "m": scipy.stats.uniform(0, 0.2),
            "left": ng.Data(readings[:, 0], t=t),
            "right": ng.Data(readings[:, 5], t=t),
        },
    )
    inner = ng.Data(readings[:, [1, 3, 4]], x=x[[1, 3, 4]], t=t[:, None])  # the sensor at 20 mm is withheld
    solution = ng.solve(rod, {"T": ng.Data(readings[0], x=x, noise_std=0.3)}, observations={"T": inner})
    print(solution)

    cosine, (figure, axes) = 16 * (1 - np.cos(2 * np.pi * (t - 5) / PERIOD)), plt.subplots(figsize=(7, 3.4))
    for label, noise in (("a new sensor", True), ("the temperature", False)):
        lower, upper = solution.predict("T", x=0.02, t=t, noise=noise).interval()
        axes.fill_between(t, lower - cosine, upper - cosine, color="C0", alpha=0.7 - noise / 2, lw=0, label=label)
    axes.plot(t, readings[:, 2] - cosine, "k.", ms=3, label="withheld sensor")
    axes.set(xlabel="t", ylabel="T at 20 mm, less a cosine", title="95% bands")
    axes.legend()
    figure.savefig(folder / "rod.png", dpi=80, bbox_inches="tight")
    plt.close(figure)


if __name__ == "__main__":
    main()
