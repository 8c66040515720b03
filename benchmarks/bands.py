"""From noisy readings to a band, against Monte Carlo that is run in full, as medians over draws of the data.

A study gives, for one draw, the seconds and the std error of numgp and of its peer.
"""

from functools import partial
from itertools import product

import numpy as np
from scipy.interpolate import CubicSpline

import numgp as ng
from benchmarks import monte_carlo, planar, roads
from benchmarks.burgers import X
from benchmarks.cases import BURGERS
from benchmarks.harness import main, number, percent, race, row, timed
from benchmarks.peers import burgers_ensemble, burgers_lsoda

NODES = np.linspace(-1, 1, 501)
MEMBERS = 512
# So many members have a std error of about 1/√(2n), and their solver may add half of that.
TARGET = (2 * MEMBERS) ** -0.5


def burgers_band(data, **options):
    equation, params = "u_t + u*u_x = nu*u_xx", {"nu": 0.01 / np.pi}
    problem = ng.Problem(equation, domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params=params)
    solution = ng.solve(problem, data, t_end=1, progress=False, **options)
    return solution, solution.predict("u", t=1, x=X).std


def by_lsoda(starts, order, cells, tolerance):
    options = {"cells": cells, "tolerance": tolerance, "order": order}
    return np.array([burgers_lsoda(CubicSpline(NODES, start), X, [1], **options)[0] for start in starts])


def burgers(seed, members):
    """Three studies: the default against random and quasi-random draws, and the ensemble against random ones."""
    data = BURGERS.noisy(seed)
    (seconds, (solution, std)), (longer, (_, other)) = (
        timed(partial(burgers_band, data, propagate=name), 2) for name in ("auto", "ensemble")
    )
    start = solution.predict("u", t=0, x=NODES)
    starts = monte_carlo.sobol_draws(start, 9, members)
    reference = burgers_ensemble(starts[members:], X, 1.0)
    setting = monte_carlo.cheapest(
        partial(by_lsoda, starts[members:][:16]),
        list(product((2, 4), (200, 300, 450, 700), (3e-3, 3e-4))),
        lambda ends: monte_carlo.std_error(ends.std(axis=0, ddof=1), reference[:16]),
        TARGET,
    )
    random, even = (
        timed(lambda draws=draws: by_lsoda(draws, *setting).std(axis=0, ddof=1), 1)
        for draws in (start.sample(members, rng=1), starts[: members // 4])
    )
    pairs = [((seconds, std), random), ((seconds, std), even), ((longer, other), random)]
    return [[(cost, monte_carlo.std_error(found, reference)) for cost, found in pair] for pair in pairs]


def medians(problem, peer, studies):
    (seconds, errors), (theirs, others) = np.transpose(studies, (1, 2, 0))
    ratios = np.sort(seconds / theirs)
    cells = race(np.median(seconds), peer, np.median(theirs))
    cells["ratio"] = f"{number(np.median(ratios))} ({number(ratios[0])} to {number(ratios[-1])})"
    return row(problem=problem, **cells, std_error=percent(np.median(errors)), its_error=percent(np.median(others)))


def run(quick):
    seeds, members = (range(1), 16) if quick else (range(9), MEMBERS)
    random, even, ensemble = zip(*(burgers(seed, members) for seed in seeds), strict=True)
    yield medians("Burgers, 24 readings", f"{members} runs of LSODA", random)
    yield medians("The same", f"{members // 4} runs on Sobol points", even)
    yield medians('The same, `propagate="ensemble"`', f"{members} runs of LSODA", ensemble)
    for problem, peer, study in [
        ("A road junction, 80 readings", "Godunov's scheme", roads.junction),
        ("Heat on a square, 40 readings", "compact differences", planar.heat),
        ("Taylor–Green flow, 120 readings", "a spectral code", planar.vortices),
    ]:
        yield medians(problem, f"{members} runs of {peer}", [study(seed, members, TARGET) for seed in seeds])


if __name__ == "__main__":
    main(run)
