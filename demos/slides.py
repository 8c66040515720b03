"""Noisy Burgers by the method as it was published, beside the default on the same 24 readings."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import qmc

import numgp as ng

NU = 0.01 / np.pi
PUBLISHED = {"scheme": "backward-euler", "dt": 0.01, "points": 31, "kernel": ng.kernels.NeuralNetwork()}
exact = runpy.run_path(str(Path(__file__).with_name("burgers.py")))["exact"]


def main(folder=Path("movies"), quick=False):
    burgers = ng.Problem("u_t + u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params={"nu": NU})

    rng = np.random.default_rng(0)
    x = 2 * qmc.LatinHypercube(1, rng=rng).random(24)[:, 0] - 1
    start, t_end = {"u": ng.Data(exact(x, 0) + rng.normal(0, 0.15, x.size), x=x)}, 0.02 if quick else 1.0
    solutions = {
        "kernel engine": ng.solve(burgers, start, t_end=t_end, propagate="frozen", **PUBLISHED),
        "default": ng.solve(burgers, start, t_end=t_end),
    }

    figure, axes = plt.subplots(2, 3, figsize=(11, 6), sharex=True, sharey=True, layout="constrained")
    for row, (name, solution) in zip(axes, solutions.items(), strict=True):
        print(solution)
        for panel, t in zip(row, [0, 0.3 * t_end, t_end], strict=True):
            solution.plot(t=t, truth=exact, ax=panel).get_legend().set(visible=False, in_layout=False)
            panel.label_outer()
        row[0].set_ylabel(f"u, by the {name}")
    figure.legend(handles=axes[0, 0].get_legend().legend_handles, loc="outside upper center", ncols=5, frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "slides.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
