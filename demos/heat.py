"""Heat leaves a square plate through three of its sides, from 40 noisy readings of the temperature."""

from pathlib import Path

import numpy as np
from scipy.stats import qmc

import numgp as ng


def exact(x, y, t):
    return np.exp(-5 * np.pi**2 * t / 4) * np.sin(np.pi * x) * np.sin(np.pi * y / 2)


def main(folder=Path("movies"), quick=False):
    plate = ng.Problem(
        "u_t = u_xx + u_yy",
        domain={"x": (0, 1), "y": (0, 1)},
        boundary={"x": "u = 0", "y-": "u = 0", "y+": "u_y = 0"},
    )

    rng = np.random.default_rng(0)
    x, y = qmc.LatinHypercube(2, rng=rng).random(40).T
    readings = ng.Data(exact(x, y, 0) + rng.normal(0, 0.2, x.size), x=x, y=y)
    solution = ng.solve(plate, {"u": readings}, t_end=0.01 if quick else 0.2)
    print(solution)

    folder.mkdir(parents=True, exist_ok=True)
    solution.animate(folder / "heat.gif", truth=exact, frames=2 if quick else 41)


if __name__ == "__main__":
    main()
