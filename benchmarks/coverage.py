"""How much of an exact solution the 95% band holds: over draws of noisy data, and under a discretisation too coarse."""

import numpy as np

from benchmarks.calibration import held
from benchmarks.cases import ADVECTION, BURGERS, HEAT, WAVE, relative_error
from benchmarks.harness import main, percent, row


def coarse(problem, case, **options):
    solution, x = case.solve(**options), case.grid(401)["x"][1:-1]
    u, exact = solution.predict("u", t=case.t_end, x=x), case.exact["u"](x, case.t_end)
    width = np.linalg.norm(u.std) / np.linalg.norm(u.mean - exact)
    error, share = percent(relative_error(u.mean, exact)), percent(held(u, exact))
    return row(problem=problem, error=error, std_over_error=width, held_at_the_end=share)


def noisy(problem, case, draws):
    names = list(case.problem.domain)
    axes = [np.linspace(*case.problem.domain[name], 42 if len(names) == 1 else 12)[1:-1] for name in names]
    grid, found = dict(zip(names, np.meshgrid(*axes), strict=True)), []
    first, last = (case.exact["u"](*grid.values(), t) for t in (0, case.t_end))
    for solution in (case.solve(case.noisy(seed), keep=[0]) for seed in range(draws)):
        start, end = (solution.predict("u", t=t, **grid) for t in (0, case.t_end))
        sizes = np.sum(end.std**2), np.sum((end.mean - last) ** 2)
        found.append([relative_error(end.mean, last), *sizes, held(start, first), held(end, last)])
    _, variance, square, at_start, at_end = np.mean(found, axis=0)
    cells = {"error": percent(np.median(found, axis=0)[0]), "std_over_error": np.sqrt(variance / square)}
    shares = {"held_at_the_start": percent(at_start), "held_at_the_end": percent(at_end)}
    return row(problem=f"{problem} to t = {case.t_end:g}", **cells, **shares)


def run(quick):
    for problem, case in [("Heat", HEAT), ("A string", WAVE), ("Advection", ADVECTION), ("Burgers", BURGERS)]:
        yield noisy(problem, case, 2 if quick else 100)
    yield coarse("Advection, exact start, Gauss–Legendre with `dt=0.1`", ADVECTION, scheme="gauss-legendre-4", dt=0.1)
    yield coarse("Burgers, exact start, `points=12`", BURGERS, points=12)


if __name__ == "__main__":
    main(run)
