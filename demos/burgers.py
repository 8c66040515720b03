"""Burgers' equation steepens a sine into a front: from the exact start, and from 24 noisy readings of it."""

from pathlib import Path

import numpy as np
from scipy.stats import qmc

import numgp as ng

NU = 0.01 / np.pi


def exact(x, t):
    """The Cole–Hopf solution, as a weighted average of the start along the characteristics."""
    spread = np.linspace(-16, 16, 401)[:, None]
    origin = x - np.sqrt(4 * NU * t) * spread
    exponent = -(spread**2) - np.cos(np.pi * origin) / (2 * np.pi * NU)
    return np.average(-np.sin(np.pi * origin), weights=np.exp(exponent - exponent.max(axis=0)), axis=0)


def main(folder=Path("movies"), quick=False):
    burgers = ng.Problem("u_t + u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params={"nu": NU})

    rng = np.random.default_rng(0)
    x = 2 * qmc.LatinHypercube(1, rng=rng).random(24)[:, 0] - 1
    readings = ng.Data(exact(x, 0) + rng.normal(0, 0.15, x.size), x=x)

    folder.mkdir(parents=True, exist_ok=True)
    for name, start in {"noiseless": "-sin(pi*x)", "noisy": readings}.items():
        solution = ng.solve(burgers, {"u": start}, t_end=0.1 if quick else 1.0)
        print(solution)
        solution.animate(folder / f"burgers_{name}.gif", truth=exact, frames=2 if quick else 51)


if __name__ == "__main__":
    main()
