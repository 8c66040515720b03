"""The three studies of Dalton et al. beside their published figures: python -m benchmarks.symmetries [study ...]."""

import argparse
import time
import tracemalloc

import numpy as np
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from threadpoolctl import threadpool_limits

import numgp as ng
from demos import diffusivity, fisher, travelling_wave
from numgp.collocation.search import search
from numgp.collocation.statement import read_statement
from numgp.collocation.summary import collocation_result
from numgp.collocation.symmetry import read_generators
from numgp.problem.data import as_seed


def scores(solution, exact):
    """Mean absolute error, share of the truth inside the 95% band, and CRPS, on a 100 × 80 grid."""
    x, t = np.linspace(*solution.box["x"], 100)[:, None], np.linspace(*solution.box["t"], 80)
    u = solution.predict("u", x=x, t=t)
    error, std = np.abs(u.mean - exact(x, t)), u.std + 1e-14
    z = error / std
    crps = std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    return error.mean(), np.mean(z < 1.96), crps.mean()


def row(name, sizes, seeds, fit, exact, unit):
    runs = zip(sizes, np.broadcast_to(seeds, len(sizes)), strict=True)
    medians = [np.median([scores(fit(n, seed), exact) for seed in range(count)], axis=0) for n, count in runs]
    print(f"| {name} |", " | ".join(f"{error / unit:.3g} ({held:.0%})" for error, held, _ in medians), "|", flush=True)


def by_collocation(points, seed):
    statement = read_statement({}, fisher.PROBLEM, True, None)
    generators = read_generators([fisher.SYMMETRY], statement)
    return collocation_result(search(statement, generators, points, as_seed(seed), canonical=False), {}, {}, "laplace")


def fisher_study(seeds):
    print("| Fisher: error × 1e5 (truth in band), points = | 16 | 32 | 64 | 128 |\n" + "| --- " * 5 + "|")
    print("| published: equation; symmetry | 1120; 360 | 230; 44.9 | 25.6; 10.3 | 5.1; 3.3 |")
    fits = {
        "equation": lambda n, seed: ng.fit({}, fisher.PROBLEM, points=n, rng=seed),
        "symmetry by collocation": by_collocation,
        "symmetry": lambda n, seed: ng.fit({}, fisher.PROBLEM, points=n, symmetries=[fisher.SYMMETRY], rng=seed),
    }
    for name, fit in fits.items():
        row(name, [16, 32, 64, 128], seeds, fit, fisher.exact, 1e-5)


def wave_study(seeds):
    print("| wave: error × 1e2 (truth in band), readings = | 16 | 32 | 64 | 128 | 256 |\n" + "| --- " * 6 + "|")
    print("| published: equation; symmetry | 66.7; 14.9 | 66.9; 4.4 | 66.9; 4.0 | 51.3; 3.2 | 3.1; 1.5 |")
    for name, options in travelling_wave.OPTIONS.items():

        def fit(n, seed, options=options):
            return ng.fit({"u": travelling_wave.readings(n, seed)}, travelling_wave.PROBLEM, **options)

        row(name, [16, 32, 64, 128, 256], seeds * np.array([1, 1, 4, 1, 1]), fit, travelling_wave.exact, 1e-2)


def diffusivity_study(seeds):
    print("| diffusivity, 25 readings | error of θ | error of u | truth in band | CRPS |\n" + "| --- " * 5 + "|")
    # As in the paper, a noise level is a share of the solution's variance.
    for level in (0, 1, 2.5):
        for name, symmetries in {"equation": [], "symmetry": [diffusivity.SYMMETRY]}.items():
            results = []
            for seed in range(seeds):
                data = {"u": diffusivity.readings(25, seed, 0.041 * np.sqrt(level))}
                solution = ng.fit(data, diffusivity.PROBLEM, symmetries=symmetries)
                results.append([abs(solution.params["theta"].mean - 1), *scores(solution, diffusivity.exact)])
            theta, error, held, crps = np.median(results, axis=0)
            print(f"| {level}% noise, {name} | {theta:.2g} | {error:.2g} | {held:.0%} | {crps:.2g} |", flush=True)


def cost_study(seeds):
    data = travelling_wave.readings(400, 0)
    runs = {
        "scikit-learn": lambda: GaussianProcessRegressor(RBF() + WhiteKernel()).fit(
            np.column_stack(list(data.coordinates.values())), data.values
        ),
        "Fisher, 128 points": lambda: ng.fit({}, fisher.PROBLEM, points=128),
        "with the symmetry": lambda: ng.fit({}, fisher.PROBLEM, points=128, symmetries=[fisher.SYMMETRY]),
    }
    peer = None
    for name, run in runs.items():
        seconds = []
        for _ in range(seeds):
            start = time.process_time()
            run()
            seconds.append(time.process_time() - start)
        tracemalloc.start()
        run()
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        peer = peer or np.median(seconds)
        print(f"{name}: {np.median(seconds):.2f} s, {np.median(seconds) / peer:.1f} × scikit-learn, {megabytes:.0f} MB")


if __name__ == "__main__":
    studies = {"fisher": fisher_study, "wave": wave_study, "diffusivity": diffusivity_study, "cost": cost_study}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(studies))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for study in arguments.studies:
            studies[study](arguments.seeds)
            print()
