"""Spots grow by Turing's instability, from a start that is known by 200 noisy readings. Where will they lie?"""

from pathlib import Path

import numpy as np
from scipy.stats import qmc

import numgp as ng


def start(x, y):
    k = 2 * np.pi
    return 1 + 0.06 * (np.cos(k * (2 * x + y)) + np.sin(k * (x - 2 * y)) + np.cos(2 * k * y + 1) * np.sin(k * x))


def main(folder=Path("movies"), quick=False):
    schnakenberg = ng.Problem(
        ["u_t = 0.002*(u_xx + u_yy) + 0.1 - u + u**2*v", "v_t = 0.04*(v_xx + v_yy) + 0.9 - u**2*v"],
        domain={"x": (0, 1), "y": (0, 1)},
        boundary={"x": "periodic", "y": "periodic"},
    )

    rng = np.random.default_rng(0)
    x, y = qmc.LatinHypercube(2, rng=rng).random(60 if quick else 200).T
    readings = ng.Data(rng.normal(start(x, y), 0.01), x=x, y=y)
    solution = ng.solve(schnakenberg, {"u": readings, "v": 0.9}, t_end=0.1 if quick else 20)
    print(solution)

    folder.mkdir(parents=True, exist_ok=True)
    solution.animate(folder / "spots.gif", "u", frames=2 if quick else 31, dpi=80)


if __name__ == "__main__":
    main()
