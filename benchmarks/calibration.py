"""Bands against classical solvers that run from the solution's own draws of its inputs."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats
from scipy.interpolate import CubicSpline

import numgp as ng
from benchmarks.cases import ALLEN_CAHN, BURGERS, TWO_FRONTS, Case, relative_error
from benchmarks.harness import main, percent, row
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
    """The error of the mean and of the std against members of shape (n, points), and their share in the interval."""
    errors = relative_error(prediction.mean, members.mean(axis=0)), std_error(prediction.std, members)
    return *errors, held(prediction, members)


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
    return compare(solution.predict("u", t=t_end, x=x), ends[0])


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
    """Fisher–KPP with "u >= 0" from data that touch zero, against finite volumes."""
    solution, x = FISHER_KPP.solve(FISHER_KPP.noisy(seed), t_end=t_end), np.linspace(0, 1, 101)
    samples = solution.predict("u", t=np.linspace(0, t_end, 9)[:, None], x=x).sample(members, rng=1)
    options = {"boundary": (Neumann(), Neumann()), "diffusivity": 0.01, "cells": 60, "tolerance": 1e-5}
    solve = partial(reaction_diffusion, x=x, times=[t_end], domain=(0, 1), source=lambda u, *_: u * (1 - u), **options)
    ends = np.array([solve(CubicSpline(x, start))[0] for start in samples[:, 0]])
    return compare(solution.predict("u", t=t_end, x=x), ends)


def run(quick):
    seeds, many, some = (range(1), 64, 64) if quick else (range(3), 1000, 400)
    for problem, study in [
        ("Burgers, noisy start", lambda seed: fronts(BURGERS, seed, many)),
        ("Two fronts that merge", lambda seed: fronts(TWO_FRONTS, seed, many)),
        ("Allen–Cahn at its tipping point", lambda seed: tipping_point(seed, many)),
        ("Fisher–KPP with `u >= 0`", lambda seed: bounded(seed, some)),
        *((f"Heat with uncertain {kind}", partial(source, kind, some)) for kind in SOURCES),
    ]:
        *errors, share = np.median([study(seed) for seed in seeds], axis=0)
        yield row(problem=problem, mean_error=percent(errors[0]), std_error=percent(errors[1]), held=percent(share))


if __name__ == "__main__":
    main(run)
