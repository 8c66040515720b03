"""A kicked ball from three noisy heights: unconstrained, with gravity known, and with gravity learned."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import numgp as ng

FLIGHT = {"t": (0, 3)}
PROBLEMS = {
    "unconstrained": None,
    "h_tt = -9.81": ng.Problem("h_tt = -9.81", domain=FLIGHT),
    "h_tt = -g": ng.Problem("h_tt = -g", domain=FLIGHT, params={"g": stats.uniform(1, 20)}),
}


def exact(t):
    return 15 * t - 9.81 / 2 * t**2


def main(folder=Path("movies"), quick=False):
    times, t = np.array([0.2, 0.7, 1.2]), np.linspace(0, 3, 20 if quick else 200)
    heights = exact(times) + 0.1 * np.random.default_rng(0).standard_normal(3)
    problems = list(PROBLEMS.items())[: 2 if quick else None]
    figure, axes = plt.subplots(1, len(problems), figsize=(10, 2.8), sharey=True, layout="constrained")
    for panel, (title, problem) in zip(axes, problems, strict=True):
        solution = ng.fit({"h": ng.Data(heights, t=times, noise_std=0.1)}, problem)
        h = solution.predict("h", t=t)
        panel.fill_between(t, *h.interval(), alpha=0.25, linewidth=0)
        panel.plot(t, h.mean, "C0", t, exact(t), "C3--", times, heights, "k.")
        learned = "".join(f", {name} = {p.mean:.1f} ± {p.std:.1f}" for name, p in solution.params.items())
        panel.set(title=title + learned, xlabel="t (s)")
    axes[0].set_ylabel("height (m)")
    figure.savefig(folder / "ball.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
