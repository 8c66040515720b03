"""Learning from later readings: Burgers' viscosity, and the cost of Laplace's approximation."""

from dataclasses import replace

import numpy as np
from scipy import stats

import numgp as ng
from benchmarks.cases import BURGERS
from benchmarks.harness import Row, isolated, main, timed
from benchmarks.peers import cole_hopf

VISCOSITY = 0.05


def readings(seed):
    rng = np.random.default_rng(seed)
    x, t = rng.uniform(-1, 1, 100), rng.uniform(0, 1, 100)
    return {"u": ng.Data(cole_hopf(x, t, VISCOSITY) + rng.normal(0, 0.05, 100), x=x, t=t)}


def burgers(nu, c=1.0):
    boundary, params = {"x": "u = 0"}, {"nu": nu, "c": c}
    problem = ng.Problem("u_t + c*u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary=boundary, params=params)
    return replace(BURGERS, problem=problem, exact={})


def viscosity_interval(seed):
    return burgers(stats.loguniform(0.003, 0.3)).solve(observations=readings(seed)).params["nu"].interval(0.95)


def laplace():
    burgers(stats.loguniform(0.003, 0.3), stats.uniform(0.5, 1.5)).solve(observations=readings(0))


def run(quick):
    seeds = 2 if quick else 50
    lower, upper = np.transpose([viscosity_interval(seed) for seed in range(seeds)])
    hits = np.mean((lower <= VISCOSITY) & (upper >= VISCOSITY))
    yield Row(f"Burgers' viscosity: 95% intervals that hold it, of {seeds}", hits, "%", least=0.86)
    yield Row("Burgers' viscosity: their median width, relative to it", np.median(upper - lower) / VISCOSITY, "%")

    plain, _ = timed(burgers(VISCOSITY).solve)
    cost, label = isolated(laplace), "Burgers, Laplace with two parameters"
    ratio = cost if isinstance(cost, str) else cost.seconds / plain
    yield Row(f"{label}: time over a plain solve ({plain:.2g} s)", ratio, "×", most=20)
    yield Row(f"{label}: peak memory", getattr(cost, "peak", cost), "MB", most=2000)


if __name__ == "__main__":
    main(run)
