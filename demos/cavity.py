"""A sliding lid sets the fluid in a square cavity turning, at a Reynolds number of 100."""

from pathlib import Path

import numpy as np

import numgp as ng


def main(folder=Path("movies"), quick=False):
    wall, lid = ["u = 0", "v = 0"], ["u = 1", "v = 0"]
    cavity = ng.Problem(
        [
            "u_t + u*u_x + v*u_y = -p_x + (u_xx + u_yy)/Re",
            "v_t + u*v_x + v*v_y = -p_y + (v_xx + v_yy)/Re",
            "u_x + v_y = 0",
        ],
        domain={"x": (0, 1), "y": (0, 1)},
        boundary={"x": wall, "y-": wall, "y+": lid},
        params={"Re": 100},
    )
    t_end = 0.2 if quick else 20.0
    solution = ng.solve(cavity, {"u": 0, "v": 0}, t_end=t_end, rtol=0.1 if quick else 1e-2)
    print(solution)

    # Most happens early, so the frames crowd there.
    times = np.geomspace(0.1, t_end, 2 if quick else 24).round(2)
    folder.mkdir(parents=True, exist_ok=True)
    solution.animate(folder / "cavity.gif", ["u", "v"], times=times, fps=8)


if __name__ == "__main__":
    main()
