"""An artery that drains into a Windkessel. Its resistance is learned from twelve pressures. Units are cm, g and s."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import numgp as ng

EQUATIONS = [
    "A_t + q_x = 0",
    "q_t + diff(q**2/A, x) + A/rho*diff(p, x) = -friction*q/sqrt(A)",
    "C*P_t = q(x=30) - P/R",
]
BOUNDARY = {"x-": "q = 300*max(sin(2*pi*t/0.9), 0)**3", "x+": "p = P + 160*q"}
PARAMS = {"rho": 1.055, "friction": 1.58, "C": 6e-4, "p": "1e5 + 1.2e6*(1 - sqrt(pi/A))", "mmHg": "p/1333.22"}
START = {"A": np.pi, "q": 0, "P": 1e5}


def artery(resistance):
    return ng.Problem(EQUATIONS, domain={"x": (0, 30)}, boundary=BOUNDARY, params={**PARAMS, "R": resistance})


def main(folder=Path("movies"), quick=False):
    end, times = 0.9 if quick else 2.7, np.linspace(0.1, 0.9, 12)
    true = ng.solve(artery(1900), START, t_end=end).predict("mmHg", x=15, t=times).mean
    readings = ng.Data(true + np.random.default_rng(0).normal(0, 2, times.size), x=15, t=times, noise_std=2)

    solution = ng.solve(artery(stats.lognorm(0.2, scale=1600)), START, t_end=end, observations={"mmHg": readings})
    figure, (pressure, flow, volume) = plt.subplots(1, 3, figsize=(12, 3), layout="constrained")
    solution.plot("mmHg", x=15, ax=pressure).set(ylabel="pressure, mmHg")
    solution.plot("q", x=30, ax=flow).set(ylabel="outflow, cm³/s")
    solution.plot("integrate(A, x)", ax=volume).set(ylabel="volume, cm³")
    figure.savefig(folder / "windkessel.png", dpi=80)
    plt.close(figure)


if __name__ == "__main__":
    main()
