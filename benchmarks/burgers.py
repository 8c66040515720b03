"""Burgers' equation: noiseless against other solvers at equal error, and noisy against sampling at equal std error."""

from functools import partial
from itertools import product

import numpy as np
from scipy.interpolate import CubicSpline

from benchmarks import libraries, monte_carlo
from benchmarks.cases import BURGERS, relative_error
from benchmarks.harness import Plot, Row, isolated, main, timed
from benchmarks.peers import burgers_ensemble, burgers_lsoda, cole_hopf

X, TIMES = np.linspace(-1, 1, 1001), np.linspace(0.2, 1, 5)
SEQUENCES = 8


def mean(rtol=None):
    return BURGERS.solve(rtol=rtol).predict("u", t=TIMES[:, None], x=X).mean


def band(seed):
    solution = BURGERS.solve(BURGERS.noisy(seed))
    return solution, solution.predict("u", t=1, x=X).std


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


def against(label, runs, error, seconds, most=None):
    """numgp's time over a peer's at the same error."""
    cost, least = cost_at(runs, error), min(runs)[0]
    where = "at that error" if least <= error else f"which only reached {least:.1e}"
    return Row(f"… over {label}, {where} in {cost:.2g} s", seconds / cost, "×", most=most)


def noiseless(quick):
    exact = cole_hopf(X, TIMES[:, None])
    rtols = [None, 1e-2] if quick else [None, 1e-2, 1e-3, 1e-5, 1e-6]
    own = [work(partial(mean, rtol), exact, 2 if quick else 3) for rtol in rtols]
    error, seconds = own[0]
    lsoda = {order: lsoda_runs(order, exact, error, 0.05 if quick else 1.0) for order in (2, 4, 6)}
    curves = {"numgp": sorted(own)} | {f"LSODA, order {order}": frontier(runs) for order, runs in lsoda.items()}
    yield Row("noiseless: error", error, most=5e-4)
    yield Row("noiseless: time", seconds, "s")
    yield against("LSODA on second-order differences", lsoda[2], error, seconds, most=3)
    yield against("LSODA on the better of orders 4 and 6", lsoda[4] + lsoda[6], error, seconds, most=3)
    others = [
        ("py-pde", libraries.py_pde, [(1000, 1e-5), (16_000, 1e-7)], 1),
        ("probdiffeq", libraries.probdiffeq, [(500, 1e-3), (1500, 1e-5)], None),
    ]
    for name, build, settings, most in others:
        try:
            curves[name] = [work(build(X, TIMES, *setting), exact, 2) for setting in settings[: 1 if quick else None]]
            yield against(name, curves[name], error, seconds, most)
        except ModuleNotFoundError:
            yield Row(f"… over {name}", "not installed: it is in the `benchmarks` extra")
    cost = isolated(mean)
    yield Row("noiseless: peak memory", getattr(cost, "peak", cost), "MB", most=300)
    yield Plot("burgers", "Noiseless Burgers", curves)


def noisy(quick, seed=0):
    seconds, (solution, std) = timed(partial(band, seed), 1 if quick else 3)
    nodes = np.linspace(-1, 1, 501)
    starts = monte_carlo.sobol_draws(solution.predict("u", t=0, x=nodes), SEQUENCES, 16 if quick else 512)
    members = burgers_ensemble(starts, X, 1.0)
    error = monte_carlo.std_error(std, members)
    yield Row("noisy: time from data to band", seconds, "s")
    yield Row(f"noisy: std error against {len(members)} members", error, most=0.1)
    yield Row("noisy: std error of those members themselves", monte_carlo.own_error(members, SEQUENCES))

    few = [CubicSpline(nodes, start) for start in starts[: 4 if quick else 16]]

    def peer(order, cells, tolerance):
        return np.array([burgers_lsoda(u, X, [1], cells=cells, tolerance=tolerance, order=order)[0] for u in few])

    def bias(ends):
        return monte_carlo.std_error(ends.std(axis=0, ddof=1), members[: len(few)])

    settings = list(product((2, 4), (200, 300, 450, 700), (3e-3, 3e-4)))
    cost, (order, cells, tolerance) = monte_carlo.cheapest(peer, settings, bias, error)
    cost /= len(few)
    yield Row(f"noisy: one LSODA solve (order {order}, {cells} cells, tolerance {tolerance:g})", cost, "s")
    for name, count, least in [
        ("Monte Carlo", monte_carlo.random_count(members, error), 20),
        ("quasi-Monte Carlo", monte_carlo.sobol_count(members, SEQUENCES, error), None),
    ]:
        yield Row(f"noisy: {name} ({count} × one solve) over numgp", count * cost / seconds, "×", least=least)


def run(quick):
    yield from noiseless(quick)
    yield from noisy(quick)


if __name__ == "__main__":
    main(run)
