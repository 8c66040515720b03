"""How time and memory grow with the size of a problem, and the cost of BLAS threads."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

import numgp as ng
from benchmarks.cases import BURGERS, HEAT, Case
from benchmarks.harness import Row, isolated, main, wall_time

MEMORY_FLOOR = 5
"""Megabytes of growth below which a process's peak says nothing."""

SMOOTH = Case(
    ng.Problem("u_t + u*u_x = 0.1*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}),
    initial=BURGERS.initial,
    t_end=0.5,
    readings={"u": (24, 0.05)},
)


def band(case, **options):
    return case.solve(case.noisy(), **options).predict("u", t=case.t_end, **case.grid(41)).std.mean()


def steps(count):
    band(SMOOTH, dt=SMOOTH.t_end / count, points=40)


def points(count):
    band(SMOOTH, dt=SMOOTH.t_end / 10, points=count)


def initial_data(count):
    band(replace(SMOOTH, readings={"u": (count, 0.05)}))


def observations(count):
    problem = ng.Problem("u_t = 0.1*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"})
    rng = np.random.default_rng(0)
    x, t = rng.uniform(-1, 1, count), rng.uniform(0, SMOOTH.t_end, count)
    values = -np.sin(np.pi * x) * np.exp(-0.1 * np.pi**2 * t) + rng.normal(0, 0.05, count)
    band(replace(SMOOTH, problem=problem), observations={"u": ng.Data(values, x=x, t=t)})


def unknowns(count):
    band(HEAT, dt=0.05, points=count)


def growth(label, function, sizes, most):
    """The rows of each tenfold step in `sizes`, and the last cost."""
    costs = [isolated(function, size) for size in sizes]
    for (few, many), (small, large) in zip(pairwise(sizes), pairwise(costs), strict=True):
        step = f"{label}, {few:,} to {many:,}"
        if failures := [cost for cost in (small, large) if isinstance(cost, str)]:
            yield Row(step, failures[0], most=most)
            continue
        seconds = f"{small.seconds:.2g} to {large.seconds:.2g} s"
        yield Row(f"{step}: time ({seconds})", large.seconds / small.seconds, "×", most=most)
        memory = max(large.growth, MEMORY_FLOOR) / max(small.growth, MEMORY_FLOOR)
        yield Row(f"{step}: memory ({small.growth:.0f} to {large.growth:.0f} MB)", memory, "×", most=most)
    return costs[-1]


def run(quick):
    shrink = 10 if quick else 1
    for label, function, sizes in [
        ("steps", steps, [50, 500]),
        ("points", points, [200, 2000]),
        ("initial data", initial_data, [1000, 10_000, 100_000]),
        ("observations", observations, [1000, 10_000]),
    ]:
        yield from growth(label, function, [size // shrink for size in sizes], most=12)
    side = 128 // shrink * (2 if quick else 1)
    cost = yield from growth("unknowns in 2D", unknowns, [side**2 // 10, side**2], most=15)
    yield Row(f"{side} × {side} with its band: peak memory", getattr(cost, "peak", cost), "MB", most=4000)

    tries = 1 if quick else 3
    for name in ["HEAT"] if quick else ["BURGERS", "HEAT"]:
        statement = f"band({name})"
        setup = f"from benchmarks.scale import band, {name}\n{statement}"
        ratio = wall_time(statement, min(tries, 2), setup) / wall_time(statement, min(tries, 2), setup, threads=1)
        yield Row(f"noisy {name.title()}: default BLAS threads over one", ratio, "×", most=1.2)


if __name__ == "__main__":
    main(run)
