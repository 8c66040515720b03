"""A vibrating string, from noisy readings of its displacement and of its velocity."""

from pathlib import Path

import numpy as np
from scipy.stats import qmc

import numgp as ng

EXACT = {
    "u": "sin(pi*x)*cos(pi*t)/2 + sin(3*pi*x)*sin(3*pi*t)/3",
    "u_t": "-pi*sin(pi*x)*sin(pi*t)/2 + pi*sin(3*pi*x)*cos(3*pi*t)",
}


def main(folder=Path("movies"), quick=False):
    string = ng.Problem("u_tt = u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"})

    rng = np.random.default_rng(0)
    x, z = (qmc.LatinHypercube(1, rng=rng).random(n)[:, 0] for n in (24, 26))
    start = {
        "u": ng.Data(np.sin(np.pi * x) / 2 + rng.normal(0, 0.1, x.size), x=x),
        "u_t": ng.Data(np.pi * np.sin(3 * np.pi * z) + rng.normal(0, 0.5, z.size), x=z),
    }
    solution = ng.solve(string, start, t_end=0.1 if quick else 1.5)
    print(solution)

    folder.mkdir(parents=True, exist_ok=True)
    solution.animate(folder / "wave.gif", ["u", "u_t"], truth=EXACT, frames=2 if quick else 51)


if __name__ == "__main__":
    main()
