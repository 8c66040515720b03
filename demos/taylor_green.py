"""The Taylor–Green vortices decay under the Navier–Stokes equations: from the exact start, and from noisy readings."""

from pathlib import Path

import numpy as np
from scipy.stats import qmc

import numgp as ng

VORTICITY = "2*exp(-2*t/Re)*sin(x)*sin(y)"


def main(folder=Path("movies"), quick=False):
    flow = ng.Problem(
        [
            "u_t + u*u_x + v*u_y = -p_x + (u_xx + u_yy)/Re",
            "v_t + u*v_x + v*v_y = -p_y + (v_xx + v_yy)/Re",
            "u_x + v_y = 0",
        ],
        domain={"x": (0, 2 * np.pi), "y": (0, 2 * np.pi)},
        boundary={"x": "periodic", "y": "periodic"},
        params={"Re": 100},
    )

    rng = np.random.default_rng(0)
    x, y = 2 * np.pi * qmc.LatinHypercube(2, rng=rng).random(60).T
    noisy = {
        "u": ng.Data(np.sin(x) * np.cos(y) + rng.normal(0, 0.1, x.size), x=x, y=y),
        "v": ng.Data(-np.cos(x) * np.sin(y) + rng.normal(0, 0.1, x.size), x=x, y=y),
    }

    folder.mkdir(parents=True, exist_ok=True)
    for name, start in {"noiseless": {"u": "sin(x)*cos(y)", "v": "-cos(x)*sin(y)"}, "noisy": noisy}.items():
        solution = ng.solve(flow, start, **({"t_end": 0.02, "rtol": 0.1} if quick else {"t_end": 1.0}))
        print(solution)
        solution.animate(
            folder / f"taylor_green_{name}.gif", "v_x - u_y", truth=VORTICITY, frames=2 if quick else 11, fps=6
        )


if __name__ == "__main__":
    main()
