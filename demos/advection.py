"""A wave known from 20 noisy readings goes round 99 times. Neither it nor its band decays."""

from pathlib import Path

import numpy as np
from scipy.stats import qmc

import numgp as ng


def main(folder=Path("movies"), quick=False):
    advection = ng.Problem("u_t + u_x = 0", domain={"x": (0, 1)}, boundary={"x": "periodic"})

    rng = np.random.default_rng(0)
    x = qmc.LatinHypercube(1, rng=rng).random(20)[:, 0]
    readings = ng.Data(np.sin(2 * np.pi * x) + rng.normal(0, 0.2, x.size), x=x)
    laps = 1 if quick else 99
    solution = ng.solve(advection, {"u": readings}, t_end=laps)
    print(solution)

    # Frames spread over the whole run would show the wave as a stroboscope does, so show the first lap and the last.
    lap = np.linspace(0, 1, 2 if quick else 31)
    folder.mkdir(parents=True, exist_ok=True)
    solution.animate(folder / "advection.gif", truth="sin(2*pi*(x - t))", times=np.union1d(lap, laps - 1 + lap))


if __name__ == "__main__":
    main()
