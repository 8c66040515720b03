"""What surrounds a solve: the imports, the threads, and a movie."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.bands import burgers_band
from benchmarks.cases import BURGERS
from benchmarks.harness import main, race, row, timed, wall_time
from benchmarks.movie import movie

FIRST_BAND = """
import numpy as np
import numgp as ng
rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, 24)
data = ng.Data(-np.sin(np.pi * x) + rng.normal(0, 0.15, 24), x=x)
problem = ng.Problem("u_t + u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params={"nu": 0.01/np.pi})
ng.solve(problem, {"u": data}, t_end=1.0).predict("u", t=0.5, x=np.linspace(-1, 1, 200)).std
"""


def run(quick):
    tries = 1 if quick else 5
    imports = wall_time("import scipy.linalg, scipy.optimize, scipy.interpolate", tries)
    cells = race(wall_time(FIRST_BAND, tries), "importing SciPy's linalg, optimize and interpolate", imports)
    yield row(job="A fresh process, up to the README's band", **cells)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(2) as two:
        calls = [partial(burgers_band, BURGERS.noisy(), propagate="ensemble", executor=pool) for pool in (one, two)]
        # In turns, so that a slow spell of the machine falls on both.
        alone, both = np.min([[timed(call, 1)[0] for call in calls] for _ in range(2 * tries)], axis=0)
    yield row(job="Its ensemble on two cores", **race(both, "the same on one", alone))
    setup = "from benchmarks.scale import band, HEAT\nband(HEAT)"
    default, single = (wall_time("band(HEAT)", tries, setup, threads) for threads in (None, 1))
    yield row(job="Noisy heat on a square, with BLAS's default threads", **race(default, "the same with one", single))
    yield from movie(quick)


if __name__ == "__main__":
    main(run)
