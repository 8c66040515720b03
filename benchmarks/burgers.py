"""Burgers' equation: from the exact start, against other solvers at equal error."""

from functools import partial

import numpy as np

from benchmarks import libraries
from benchmarks.cases import BURGERS, relative_error
from benchmarks.harness import Plot, main, race, row, timed
from benchmarks.peers import burgers_lsoda, cole_hopf

X, TIMES = np.linspace(-1, 1, 1001), np.linspace(0.2, 1, 5)


def mean(rtol=None):
    return BURGERS.solve(rtol=rtol).predict("u", t=TIMES[:, None], x=X).mean


def work(solver, exact, tries):
    seconds, u = timed(solver, tries)
    return relative_error(u, exact), seconds


def lsoda_runs(order, exact, target, limit):
    """(error, seconds) on ever more cells, until the error is `target` or a run takes `limit` seconds.

    On each grid the tolerance falls for as long as that pays.
    """
    runs, cells, tolerance = [(np.inf, 0)], 350, 1e-4
    while runs[-1][0] > target and runs[-1][1] < limit:
        solver, last = partial(burgers_lsoda, BURGERS.initial["u"], X, TIMES, cells=cells, order=order), np.inf
        while True:
            runs.append(work(partial(solver, tolerance=tolerance), exact, 3 if runs[-1][1] < 0.1 else 1))
            if runs[-1][0] > 0.8 * last or runs[-1][0] < target or tolerance < 1e-12:
                break
            last, tolerance = runs[-1][0], tolerance / 4
        cells, tolerance = round(cells * 2 ** (2 / order)), tolerance * 4
    return runs[1:]


def frontier(runs):
    """Those runs (error, seconds) that no other beats in both, by rising error."""
    return [run for run in sorted(runs) if not any(other[0] <= run[0] and other[1] < run[1] for other in runs)]


def cost_at(runs, error):
    """The seconds of a peer at this error. Where it never got there, its best run gives a bound."""
    return np.exp(np.interp(np.log(error), *np.log(frontier(runs)).T))


def against(peer, runs, error, seconds):
    """numgp beside a peer at the same error, or at the least that the peer reached."""
    return row(error=error, **race(seconds, peer, cost_at(runs, error)), its_error=max(error, min(runs)[0]))


def run(quick):
    exact = cole_hopf(X, TIMES[:, None])
    rtols = [None, 1e-2] if quick else [None, 1e-2, 1e-3, 1e-5, 1e-6]
    own = [work(partial(mean, rtol), exact, 2 if quick else 9) for rtol in rtols]
    error, seconds = own[0]
    curves = {"numgp": sorted(own)}
    for order in (2, 4, 6):
        runs = curves[f"LSODA, order {order}"] = frontier(lsoda_runs(order, exact, error, 0.05 if quick else 1.0))
        yield against(f"LSODA on differences of order {order}", runs, error, seconds)
    others = [
        ("py-pde", libraries.py_pde, [(1000, 1e-5), (16_000, 1e-7)]),
        ("probdiffeq", libraries.probdiffeq, [(500, 1e-3), (1500, 1e-5)]),
    ]
    for name, build, settings in others:
        curves[name] = [work(build(X, TIMES, *setting), exact, 2) for setting in settings[: 1 if quick else None]]
        yield against(name, curves[name], error, seconds)
    yield Plot("burgers", "Burgers from the exact start", curves)


if __name__ == "__main__":
    main(run)
