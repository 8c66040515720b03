"""The vessel study of Paun et al. by fit, and its variants: python -m benchmarks.vessel file [case ...].

The file holds the exact x, t, A, q on 29 × 57 points. Every 2nd x and 4th t, with noise, are the readings.
"""

import argparse
import resource
import time

import numpy as np
from scipy import stats

import numgp as ng
from demos.vessel import DOMAIN, EQUATIONS, PARAMS

TRUTH = {"k3": 80000, "friction": 1.5795}
CASES = {
    "paper": {},
    "hmc": {"inference": "hmc"},
    "matern": {"kernel": ng.kernels.Matern(nu=2.1)},
    "noisy": {"noise": 0.01},
    "flow": {"fields": ["q"], "boundary": {"x-": "q = 100*sin(pi*t/0.9)**4", "x+": "A = A0"}},
    "both": {"params": PARAMS | {"friction": stats.uniform(0.5, 3)}},
    "frictionless": {"params": PARAMS | {"friction": 0}},
}


def study(table, seed, noise=0.001, fields=("A", "q"), boundary=None, params=PARAMS, **options):
    """The cells of one line of the table, and the solution."""
    x, t, area, flow = table.reshape(29, 57, 4).transpose(2, 0, 1)
    exact, rng, read = {"A": area, "q": flow}, np.random.default_rng(seed), np.s_[::2, ::4]
    data = {name: ng.Data(rng.normal(exact[name][read], noise), x=x[read], t=t[read]) for name in fields}
    start = time.process_time()
    solution = ng.fit(data, ng.Problem(EQUATIONS, domain=DOMAIN, boundary=boundary, params=params), **options)
    seconds = time.process_time() - start
    found, inside = [], True
    for name, value in solution.params.items():
        low, high = value.interval(0.99)
        found.append(f"{name} {value.mean:.5g} ± {value.std:.3g}")
        inside &= low < TRUTH[name] < high
    cells = [", ".join(found), "yes" if inside else "no"]
    for name, rest in {"A": np.pi, "q": 0}.items():
        field = solution.predict(name, x=x, t=t)
        error = field.mean - exact[name]
        held = np.mean(np.abs(error) < 1.96 * field.std + 1e-7)  # the file has ten digits
        cells.append(f"{100 * np.linalg.norm(error) / np.linalg.norm(exact[name] - rest):.2g}% ({held:.0%})")
    cells.append(", ".join(f"{std / noise:.2f}" for std in solution.noise_std.values()))
    return [*cells, f"{seconds:.0f}"], solution


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    table, notes = np.loadtxt(arguments.file, delimiter=",", skiprows=1), []
    print("| case | parameters | in the 99% interval | error of A - A0 | error of q | learned / true noise | seconds |")
    print("| --- " * 7 + "|")
    for case in arguments.cases:
        cells, solution = study(table, arguments.seed, **CASES[case])
        print("|", " | ".join([case, *cells]), "|", flush=True)
        if solution.diagnostics:
            notes.append(f"{case}: {solution.diagnostics}; {solution.summary['likelihood']}")
        if solution.summary["model error"] != "none":
            notes.append(f"{case}: {solution.summary['model error']}")
    print("", *notes, f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB", sep="\n")
