"""Whether the bands hold the truth. Each study takes its sizes as arguments and returns its figures by name."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats
from scipy.interpolate import CubicSpline

import numgp as ng
from benchmarks.cases import ADVECTION, ALLEN_CAHN, BURGERS, HEAT, TWO_FRONTS, WAVE, Case, relative_error
from benchmarks.harness import Row, main
from benchmarks.monte_carlo import std_error
from benchmarks.peers import Dirichlet, Neumann, burgers_ensemble, reaction_diffusion, spectral_etdrk4

SOURCES = ("boundary data", "source", "coefficient", "parameter")

FISHER_KPP = Case(
    ng.Problem(["u_t = 0.01*u_xx + u*(1 - u)", "u >= 0"], domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}),
    initial={"u": lambda x: 0.5 * np.exp(-((x / 0.25) ** 2))},
    t_end=2.0,
    readings={"u": (30, 0.03)},
)


def held(prediction, truth):
    """The share of `truth` inside the 95% interval, but for the rounding at an exact boundary."""
    lower, upper = prediction.interval(0.95)
    return float(np.mean((lower - 1e-9 <= truth) & (truth <= upper + 1e-9)))


def compare(prediction, members):
    """A prediction against members of shape (n, points). "overshoot" is how far its interval leaves their range."""
    lower, upper = prediction.interval(0.95)
    return {
        "std error": std_error(prediction.std, members),
        "mean error": relative_error(prediction.mean, members.mean(axis=0)),
        "held": held(prediction, members),
        "overshoot": float(max(np.max(members.min(axis=0) - lower), np.max(upper - members.max(axis=0)), 0)),
    }


def fronts(case=BURGERS, seed=0, members=1000):
    """Noisy Burgers against finite differences from the solution's own samples at the start."""
    solution, x = case.solve(case.noisy(seed)), np.linspace(-1, 1, 401)[1:-1]
    starts = solution.predict("u", t=0, x=np.linspace(-1, 1, 501)).sample(members, rng=1)
    return compare(solution.predict("u", t=case.t_end, x=x), burgers_ensemble(starts, x, case.t_end))


def tipping_point(seed=0, members=1000, t_end=1.0):
    """Allen–Cahn from data near zero, where each sample falls to +1 or -1, against a spectral solver."""
    case = replace(ALLEN_CAHN, initial={"u": lambda x: 0.05 * np.sin(np.pi * x)}, readings={"u": (24, 0.05)})
    solution, x = case.solve(case.noisy(seed), t_end=t_end), np.linspace(-1, 1, 201)
    ends = spectral_etdrk4(
        lambda nodes: solution.predict("u", t=0, x=nodes).sample(members, rng=1),
        x,
        [t_end],
        domain=(-1, 1),
        linear={0: 5, 2: 1e-4},
        nonlinear={0: lambda u: -5 * u * u * u},
        dt=0.025,
    )
    return compare(solution.predict("u", t=t_end, x=x), ends[0]) | {"band": solution.summary["band"]}


def own_error(case=ADVECTION, **options):
    """From the exact start, with a step or points that are too coarse: the band against the actual error."""
    solution, x = case.solve(**options), case.grid(401)["x"][1:-1]
    t = solution.box["t"][1]
    u, exact = solution.predict("u", t=t, x=x), case.exact["u"](x, t)
    ratio = float(np.linalg.norm(u.std) / np.linalg.norm(u.mean - exact))
    return {"error": relative_error(u.mean, exact), "held": held(u, exact), "std over error": ratio}


def few_data(case, draws=100, t_end=None):
    """The share of the truth inside the 95% interval, at the start and the end, over many draws of the data."""
    t_end, names = t_end or case.t_end, list(case.problem.domain)
    axes = [np.linspace(*case.problem.domain[name], 42 if len(names) == 1 else 12)[1:-1] for name in names]
    grid = dict(zip(names, np.meshgrid(*axes), strict=True))
    truths = {t: case.exact["u"](*grid.values(), t) for t in (0, t_end)}
    solutions = (case.solve(case.noisy(seed), t_end=t_end) for seed in range(draws))
    shares = [[held(solution.predict("u", t=t, **grid), u) for t, u in truths.items()] for solution in solutions]
    return dict(zip(["held at the start", "held at the end"], np.mean(shares, axis=0), strict=True))


def source(kind, members=400, seed=0):
    """u_t = (k u_x)_x + f with one uncertain input, against finite volumes on the solution's own samples of it."""
    rng, s, x = np.random.default_rng(seed), np.linspace(0, 1, 15), np.linspace(0, 1, 41)
    name, axis, given = {
        "boundary data": ("left", "t", ng.Data(np.sin(3 * s) + rng.normal(0, 0.1, s.size), t=s)),
        "source": ("f", "x", ng.Data(np.cos(4 * s) + rng.normal(0, 0.2, s.size), x=s)),
        "coefficient": ("k", "x", ng.Data(0.1 + 0.04 * np.sin(4 * s) + rng.normal(0, 0.01, s.size), x=s)),
        "parameter": ("k", "x", stats.lognorm(0.3, scale=0.1)),
    }[kind]
    known = {"k": 0.1, "f": 0.0, "left": 0.0}
    boundary = {"x-": "u = left", "x+": "u = 0"}
    problem = ng.Problem(
        "u_t = diff(k*u_x, x) + f", domain={"x": (0, 1)}, boundary=boundary, params=known | {name: given}
    )
    solution = ng.solve(problem, {"u": "sin(pi*x)"}, t_end=1, progress=False)
    draws = solution.predict(name, **{"t": 0, "x": 0, axis: x}).sample(members, rng=1)

    def member(k, f, left):
        forcing = f((np.arange(40) + 0.5) / 40) if callable(f) else f
        options = {"diffusivity": k, "source": forcing, "cells": 40, "tolerance": 1e-5}
        sides = (Dirichlet(left), Dirichlet(0))
        return reaction_diffusion(lambda x: np.sin(np.pi * x), x[1:-1], [1], domain=(0, 1), boundary=sides, **options)[
            0
        ]

    ends = np.array([member(**known | {name: CubicSpline(x, draw)}) for draw in draws])
    return compare(solution.predict("u", t=1, x=x[1:-1]), ends)


def bounded(seed=0, members=400, t_end=FISHER_KPP.t_end):
    """Fisher–KPP with "u >= 0" from data that touch zero: the least sample, and the band against finite volumes."""
    solution, x = FISHER_KPP.solve(FISHER_KPP.noisy(seed), t_end=t_end), np.linspace(0, 1, 101)
    samples = solution.predict("u", t=np.linspace(0, t_end, 9)[:, None], x=x).sample(members, rng=1)
    options = {"boundary": (Neumann(), Neumann()), "diffusivity": 0.01, "cells": 60, "tolerance": 1e-5}
    solve = partial(reaction_diffusion, x=x, times=[t_end], domain=(0, 1), source=lambda u, *_: u * (1 - u), **options)
    ends = np.array([solve(CubicSpline(x, start))[0] for start in samples[:, 0]])
    return compare(solution.predict("u", t=t_end, x=x), ends) | {"least sample": float(samples.min())}


def rows(label, study, goals):
    """A study's rows. `goals` maps the figures to show to their (least, most)."""
    try:
        figures = study()
    except ng.SolverError as error:
        yield Row(label, f"SolverError: {error}")
        return
    for name, (least, most) in goals.items():
        yield Row(f"{label}: {name}", figures[name], "%" * name.startswith("held"), least, most)


def run(quick):
    seeds, members, draws = (1, 64, 2) if quick else (3, 1000, 100)
    free, holds = (None, None), {"held": (0.9, 0.99)}
    for seed in range(seeds):
        goals = {"std error": (None, 0.1), "mean error": (None, 0.03), **holds, "overshoot": (None, 0.1)}
        yield from rows(f"Burgers, seed {seed}", partial(fronts, BURGERS, seed, members), goals)
        goals = {"std error": (None, 0.15), **holds}
        yield from rows(f"two fronts, seed {seed}", partial(fronts, TWO_FRONTS, seed, members), goals)
    sampled = {"std error": free, **holds}
    study = partial(tipping_point, members=members, t_end=0.6 if quick else 1.0)
    yield from rows("Allen–Cahn near zero", study, {"band": free, **sampled})

    goals, t_end = {"error": free, "held": (0.9, None), "std over error": (None, 5)}, 5 if quick else 99
    study = partial(own_error, scheme="gauss-legendre-4", dt=0.1, t_end=t_end)
    yield from rows("advection, Gauss–Legendre-4, dt 0.1", study, goals)
    yield from rows("advection, 5 points", partial(own_error, points=5, t_end=t_end), goals)
    yield from rows("Burgers, 12 points", partial(own_error, BURGERS, points=12), goals)

    goals = dict.fromkeys(["held at the start", "held at the end"], (0.9, None))
    for name, case, t_end in [
        ("heat", HEAT, 0.05),
        ("wave", WAVE, 0.5),
        ("advection", ADVECTION, 0.25),
        ("Burgers", BURGERS, 1),
    ]:
        yield from rows(
            f"{name} to t = {t_end}, {draws} draws of the data", partial(few_data, case, draws, t_end), goals
        )

    members = min(members, 400)
    for kind in SOURCES:
        yield from rows(f"uncertain {kind}, {members} members", partial(source, kind, members), sampled)
    yield from rows(
        "Fisher–KPP with `u >= 0`", partial(bounded, members=members), {"least sample": (0, None), **sampled}
    )


if __name__ == "__main__":
    main(run)
