"""Learning from later readings: a measured rod, Burgers' viscosity, and the cost of Laplace's approximation."""

from dataclasses import replace

import numpy as np
from scipy import stats

import numgp as ng
from benchmarks.cases import BURGERS, DATA, rod
from benchmarks.harness import Row, isolated, main, timed
from benchmarks.peers import cole_hopf

VISCOSITY = 0.05


def withheld_sensor(index, rows=None):
    """The rod with alpha and m unknown, fitted without one sensor: what is learned, and how that one is predicted."""
    case = rod(alpha=stats.uniform(3e-5, 9e-5), m=stats.uniform(0, 0.2), rows=rows)
    solution = case.solve(observations=case.observations(withheld=index))
    u = solution.predict("u", t=case.t, x=case.x[index])
    return {
        "alpha": solution.params["alpha"].mean,
        "noise": solution.noise_std["u"],
        "misfit": np.sqrt(np.mean((u.mean - case.temperatures[:, index]) ** 2)),
        "std": u.std.mean(),
    }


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


def rods(rows):
    if not (DATA / "rod.csv").exists():
        yield Row("rod", "skipped: ../shared/data/rod.csv is absent")
        return
    plain, _ = timed(rod(rows=rows).solve, 2)
    for index in (2, 3):
        label, cost = f"rod without the {10 * index} mm sensor", isolated(withheld_sensor, index, rows)
        if isinstance(cost, str):
            yield Row(label, cost)
            continue
        found = cost.result
        yield Row(f"{label}: alpha", found["alpha"], "m²/s", least=5.5e-5, most=8.5e-5)
        yield Row(f"{label}: learned noise", found["noise"], "°C", least=0.02, most=0.06)
        yield Row(f"{label}: RMS error there", found["misfit"], "°C", most=0.65)
        yield Row(f"{label}: mean std there", found["std"], "°C", most=1)
        yield Row(f"{label}: error over std", found["misfit"] / found["std"], "×", most=2.5)
        yield Row(f"{label}: time ({cost.seconds:.2g} s) over a plain solve", cost.seconds / plain, "×", most=20)
        yield Row(f"{label}: peak memory", cost.peak, "MB", most=2000)


def run(quick):
    yield from rods(100 if quick else None)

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
