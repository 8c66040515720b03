"""How time and memory grow with the size of a problem."""

from dataclasses import replace

import numpy as np

import numgp as ng
from benchmarks.cases import BURGERS, HEAT, Case
from benchmarks.corridors import band as corridor_band
from benchmarks.harness import isolated, main, race, row
from benchmarks.learning import decays
from benchmarks.roads import band as junction_band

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


def noisy_cube(count):
    """Heat from 200 readings, with its band at the end."""
    rng = np.random.default_rng(0)
    x, y, z = places = rng.random((3, 200))
    start = ng.Data(rng.normal(np.prod(np.sin(np.pi * places), axis=0), 0.1), x=x, y=y, z=z)
    cube = ng.Problem(
        "u_t = u_xx + u_yy + u_zz", domain=dict.fromkeys("xyz", (0, 1)), boundary=dict.fromkeys("xyz", "u = 0")
    )
    return ng.solve(cube, {"u": start}, t_end=0.05, points=count).predict("u", t=0.05, x=x, y=y, z=z).std


def experiments(count):
    decays(count, 300)()


def roads(count):
    junction_band(count, np.linspace(0, 1, 500))


def signals(count):
    corridor_band(count, 3600)


def run(quick):
    for what, function, size in [
        ("steps", steps, 500),
        ("points", points, 2000),
        ("initial readings", initial_data, 100_000),
        ("observations", observations, 10_000),
        ("experiments", experiments, 20),
        ("points on two axes", unknowns, 128**2),
        ("points on three axes", noisy_cube, 48**3),
        ("roads", roads, 40),
        ("roads with signals", signals, 50),
    ][: 2 if quick else None]:
        small, large = (isolated(function, each) for each in (size // 10, size))
        memory = max(large.growth, MEMORY_FLOOR) / max(small.growth, MEMORY_FLOOR)
        cells = race(large.seconds, "a tenth of them", small.seconds)
        yield row(size=f"{size:,} {what}", **cells, memory=f"{large.peak / 1e3:.2f} GB", memory_ratio=memory)


if __name__ == "__main__":
    main(run)
