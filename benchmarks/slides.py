"""The experiments of Raissi's slides on the kernel engine, beside the default: python -m benchmarks.slides [name ...].

Each runs with its published settings on several draws of the noisy data. The truth is the exact solution.
"""

import argparse
from dataclasses import replace

import numpy as np

import numgp as ng
from benchmarks import cases
from benchmarks.calibration import held
from benchmarks.harness import timed

EXPERIMENTS = {
    "Burgers": cases.BURGERS,
    "wave": cases.WAVE,
    "advection": cases.ADVECTION,
    "heat": cases.HEAT,
    "Taylor–Green": cases.TAYLOR_GREEN,
    "Taylor–Green, walls": cases.TAYLOR_GREEN_WALLS,
}
DRAWS = dict.fromkeys(EXPERIMENTS, 8) | {"heat": 48}
"""One mode outlives the others in heat, so a draw is held almost everywhere or nowhere. Its runs are the cheapest."""
COLUMNS = ["held", "worst draw", "formulas alone", "default held", "width", "error", "default error", "seconds"]


def scores(case, solution, name):
    """The share of the truth in the 95% band, the mean's error and the size of the std, at five even times."""
    size = 203 if len(case.problem.domain) == 1 else 23
    lines = [np.linspace(*ends, size)[1:-1] for ends in case.problem.domain.values()]
    *places, t = np.meshgrid(*lines, solution.times[-1] * np.arange(1, 6) / 5, indexing="ij")
    prediction = solution.predict(name, t=t, **dict(zip(case.problem.domain, places, strict=True)))
    truth = np.stack([case.exact[name](*(x[..., i] for x in places), t[..., i].max()) for i in range(5)], axis=-1)
    return held(prediction, truth), cases.relative_error(prediction.mean, truth), np.linalg.norm(prediction.std)


def without_error(solution):
    """The band of the two formulas alone."""
    return replace(solution, posterior=replace(solution.posterior, error=None))


def one_draw(case, seed):
    """For each field, its figures in the order of the columns, without the worst draw."""
    data = case.noisy(seed)
    (seconds, kernel), default = timed(lambda: case.solve(data, **case.published), 1), case.solve(data)
    figures = [[scores(case, item, name) for item in (kernel, without_error(kernel), default)] for name in case.exact]
    return [
        [own[0], alone[0], other[0], alone[2] / other[2], own[1], other[1], seconds] for own, alone, other in figures
    ]


def noisy(names, draws):
    print("| experiment | field |", " | ".join(COLUMNS), "|\n" + "| --- " * (2 + len(COLUMNS)) + "|")
    for label in names:
        case = EXPERIMENTS[label]
        by_field = np.swapaxes([one_draw(case, seed) for seed in range(draws or DRAWS[label])], 0, 1)
        for name, figures in zip(case.exact, by_field, strict=True):
            whole, *others, seconds = figures.mean(axis=0)
            shares = [f"{share:.1%}" for share in (whole, figures[:, 0].min(), *others)]
            print(f"| {label} | {name} |", " | ".join(shares), f"| {seconds:.0f} |", flush=True)


def exact_start():
    """Burgers at t = 1, by kernel and points. By default a network is centred on the front, at x = 0."""
    case, kernels = cases.BURGERS, ng.kernels
    print("\n| kernel | points | error |\n| --- | --- | --- |")
    for kernel, points in [
        (kernels.NeuralNetwork(), 31),
        (kernels.NeuralNetwork(), 101),
        (kernels.NeuralNetwork(centre=0.4), 101),
        (kernels.Matern(nu=2.5), 101),
        (kernels.SquaredExponential(), 101),
    ]:
        solution = case.solve(**{**case.published, "kernel": kernel, "points": points}, keep=[case.t_end])
        print(f"| `{kernel!r}` | {points} | {case.error(solution):.1%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS), help=f"of {list(EXPERIMENTS)}")
    parser.add_argument("--draws", type=int, help="of the data, for each experiment")
    arguments = parser.parse_args()
    noisy(arguments.names, arguments.draws)
    if "Burgers" in arguments.names:
        exact_start()
