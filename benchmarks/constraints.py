"""Constrained against unconstrained fits, and the cost of 81 lines: python -m benchmarks.constraints [case ...]."""

import argparse
import time
import tracemalloc
import warnings
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from threadpoolctl import threadpool_limits

import numgp as ng
from demos import scanner


@dataclass(frozen=True)
class Case:
    """`truth` maps coordinates in the unit box to the fields. On the `bounds`, the band is widened by 1%."""

    constraints: list
    truth: object
    readings: int
    noise: float
    axes: str = "x"
    bounds: tuple = ()
    options: dict = field(default_factory=dict)


def saturating(x):
    return {"c": np.clip(50 + 250 * (x - 0.5), 0, 100)}


def pulses(x):
    return {"c": np.clip(50 + 80 * np.sin(9 * x), 0, 100)}


def logistic(x):
    return {"c": 100 * expit(14 * (x - 0.5))}


def peak(x):
    return {"c": np.exp(-(((x - 0.4) / 0.12) ** 2))}


def fractions(x):
    a, b = np.exp(-6 * x), 1.5 * (np.exp(-2 * x) - np.exp(-6 * x))
    return {"a": a, "b": b, "c": 1 - a - b}


def vortices(x, y):
    return {"u": 1 + np.sin(3 * x) * np.cos(3 * y), "v": -np.cos(3 * x) * np.sin(3 * y)}


def swirl(x, y, z):
    return {"u": np.sin(3 * z) + np.cos(3 * y), "v": np.sin(3 * x) + np.cos(3 * z), "w": np.sin(3 * y) + np.cos(3 * x)}


def gradient(x, y, z):
    wave = np.cos(2 * x + y * z * 3)
    return {"u": 2 * wave, "v": 3 * z * wave, "w": 3 * y * wave + z}


def heading(x):
    return {"a": np.cos(5 * x + np.sin(4 * x)), "b": np.sin(5 * x + np.sin(4 * x))}


def lines(x, y):
    return dict(zip(scanner.FIELDS, scanner.lines(0.6 * x - 0.3, 0.6 * y - 0.3), strict=True))


PERCENT, WARP = ["0 <= c <= 100"], {"bounds": "warp"}
CASES = {
    "saturating": Case(PERCENT, saturating, 30, 4, bounds=(0, 100)),
    "saturating, warp": Case(PERCENT, saturating, 30, 4, bounds=(0, 100), options=WARP),
    "pulses": Case(PERCENT, pulses, 40, 4, bounds=(0, 100)),
    "pulses, warp": Case(PERCENT, pulses, 40, 4, bounds=(0, 100), options=WARP),
    "peak": Case(["c >= 0"], peak, 30, 0.05, bounds=(0, 1)),
    "peak, warp": Case(["c >= 0"], peak, 30, 0.05, bounds=(0, 1), options=WARP),
    "monotone, saturating": Case([*PERCENT, "c_x >= 0"], saturating, 30, 4, bounds=(0, 100)),
    "monotone, logistic": Case([*PERCENT, "c_x >= 0"], logistic, 15, 5, bounds=(0, 100)),
    "concave": Case(["f_xx <= 0"], lambda x: {"f": np.log(0.05 + x)}, 20, 0.15),
    "convex, hinge": Case(["f_xx >= 0"], lambda x: {"f": np.maximum(x - 0.5, 0)}, 25, 0.03),
    "monotone, two inputs": Case(["f_x >= 0", "f_y >= 0"], lambda x, y: {"f": expit(8 * (x + y - 1))}, 40, 0.05, "xy"),
    "sum": Case(["a + b + c = 1"], fractions, 15, 0.04),
    "fractions": Case(["a + b + c = 1", "a >= 0", "b >= 0", "c >= 0"], fractions, 15, 0.04),
    "divergence, 2D": Case(["u_x + v_y = 0"], vortices, 25, 0.1, "xy"),
    "divergence, 3D": Case(["u_x + v_y + w_z = 0"], swirl, 40, 0.1, "xyz"),
    "curl, 3D": Case(["u_y = v_x", "v_z = w_y", "w_x = u_z"], gradient, 30, 0.1, "xyz"),
    "unit vector": Case(["a**2 + b**2 = 1"], heading, 20, 0.1),
    "lines": Case(scanner.CONSTRAINTS, lines, 81, 0.002, "xy"),
}


@cache
def unconstrained(truth, axes, readings, noise, seed):
    """Data, probes, and the prediction of each field on its own. Cases that differ in constraints only share them."""
    rng = np.random.default_rng(seed)
    at, probes = (dict(zip(axes, rng.uniform(0, 1, (len(axes), n)), strict=True)) for n in (readings, 100))
    data = {name: ng.Data(each + noise * rng.standard_normal(readings), **at) for name, each in truth(**at).items()}
    return data, probes, [ng.fit({name: each}).predict([name], **probes) for name, each in data.items()]


def trial(case, seed):
    """Root-mean-square error and share of the truth in the 95% band: without the constraints, then with them."""
    data, probes, free = unconstrained(case.truth, case.axes, case.readings, case.noise, seed)
    problem = ng.Problem(case.constraints, domain=dict.fromkeys(case.axes, (0, 1)))
    truth = np.array([*case.truth(**probes).values()])
    width = np.ptp(case.bounds) if case.bounds else 0
    slack = 0.01 * width * np.any([np.abs(truth - each) < 1e-3 * width for each in case.bounds], axis=0)
    results = []
    for predictions in (free, [ng.fit(data, problem, **case.options).predict([*data], **probes)]):
        mean, low, high = np.concatenate([(each.mean, *each.interval()) for each in predictions], axis=1)
        results += [np.sqrt(np.mean((mean - truth) ** 2)), np.mean((low - slack <= truth) & (truth <= high + slack))]
    return results


def study(names, seeds):
    print("| case | error without | with | ratio | truth in band without | with |\n" + "| --- " * 6 + "|")
    for name in names:
        free, free_held, error, held = np.mean([trial(CASES[name], seed) for seed in range(seeds)], axis=0)
        print(f"| {name} | {free:.3g} | {error:.3g} | {error / free:.2f} | {free_held:.0%} | {held:.0%} |", flush=True)


def ball(seeds):
    """Three noisy heights in the first second of a flight of three; errors are taken over the other two."""
    t, later, errors = np.array([0.2, 0.6, 1.0]), np.linspace(1, 3, 41), []
    for seed in range(seeds):
        data = {"h": ng.Data(15 * t - 4.905 * t**2 + 0.1 * np.random.default_rng(seed).standard_normal(3), t=t)}
        errors.append([])
        for problem in (None, ng.Problem("h_tt = -9.81", domain={"t": (0, 3)})):
            h = ng.fit(data, problem).predict("h", t=later)
            miss = np.abs(h.mean - 15 * later + 4.905 * later**2)
            errors[-1] += [np.sqrt(np.mean(miss**2)), np.mean(miss < 1.96 * h.std)]
    free, free_held, error, held = np.mean(errors, axis=0)
    print(f"| ball | {free:.3g} | {error:.3g} | {error / free:.2f} | {free_held:.0%} | {held:.0%} |", flush=True)


def cost(seeds):
    times = []
    for seed in range(seeds + 1):
        data = scanner.readings(9, np.random.default_rng(seed))
        start = time.process_time()
        ng.fit(data, scanner.CONSTRAINTS)
        middle = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            for each in data.values():
                peer = GaussianProcessRegressor(1.0 * RBF() + WhiteKernel(), normalize_y=True)
                peer.fit(np.column_stack([*each.coordinates.values()]), each.values)
        times.append((middle - start, time.process_time() - middle))
    ours, theirs = np.median(times[1:], axis=0)
    tracemalloc.start()
    ng.fit(data, scanner.CONSTRAINTS)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    print(f"81 lines: {ours:.3f} s, {ours / theirs:.2f} of six scikit-learn fits ({theirs:.3f} s); {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, "ball", "cost"])
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        study([name for name in arguments.cases if name not in ("ball", "cost")], arguments.seeds)
        if "ball" in arguments.cases:
            ball(arguments.seeds)
        if "cost" in arguments.cases:
            cost(min(arguments.seeds, 7))
