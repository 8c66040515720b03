"""Two dimensions: noisy heat and Taylor–Green against sampling, the cavity, and the time of every standard case."""

from functools import partial
from itertools import product

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.signal import resample

from benchmarks import cases, monte_carlo
from benchmarks.cases import CAVITY, DATA, HEAT, REYNOLDS, TAYLOR_GREEN, relative_error
from benchmarks.harness import Row, isolated, main, timed
from benchmarks.peers import heat_2d, navier_stokes


def heat_propagator(size, t):
    """The exact evolution of HEAT's sine series on a uniform grid of `size` points an axis: (size², size²)."""
    nodes, factors = np.linspace(0, 1, size), []
    for wavenumbers in (np.pi * np.arange(1, size - 1), np.pi * np.arange(0.5, size - 1)):
        modes = np.sin(np.outer(nodes, wavenumbers))
        factors.append(modes * np.exp(-(wavenumbers**2) * t) @ np.linalg.pinv(modes))
    return np.kron(*factors)


def heat(quick, size=25):
    grid, times = HEAT.grid(size), np.linspace(0.04, 0.2, 5)

    def band():
        solution = HEAT.solve(HEAT.noisy())
        return solution, solution.predict("u", t=times[:, None, None], **grid).std.reshape(times.size, -1)

    seconds, (solution, stds) = timed(band, 1 if quick else 3)
    start, propagators = solution.predict("u", t=0, **grid), [heat_propagator(size, t) for t in times]
    exact = [propagator @ start.cov @ propagator.T for propagator in propagators]
    error = max(relative_error(std, np.sqrt(abs(cov.diagonal()))) for std, cov in zip(stds, exact, strict=True))
    covariance = solution.predict("u", t=times[-1], **grid).cov
    yield Row("noisy heat: time from data to band", seconds, "s")
    yield Row("noisy heat: error of the covariance at the end", relative_error(covariance, exact[-1]), most=0.02)
    yield Row("noisy heat: std error at the worst of five times", error)

    draws = start.sample(16 if quick else 128, rng=1)
    references = [draws.reshape(len(draws), -1) @ propagator.T for propagator in propagators]

    def peer(cells, dt):
        stride = (size - 1) // cells
        return heat_2d(draws[:, ::stride, ::stride], times, dt=dt)

    def bias(ends):
        cells = ends.shape[-1] - 1
        refine = make_interp_spline(np.linspace(0, 1, cells + 1), np.eye(cells + 1), k=5)(np.linspace(0, 1, size))
        stds = (refine @ ends @ refine.T).std(axis=1, ddof=1).reshape(times.size, -1)
        return max(map(monte_carlo.std_error, stds, references))

    cost, (cells, dt) = monte_carlo.cheapest(peer, list(product((6, 8, 12, 24), (0.04, 0.02, 0.01))), bias, 0.02)
    count = round(1 / (2 * 0.02**2))  # the std of n Gaussian draws has the relative variance 1 / 2n
    solves = f"{count:,} × one solve of {1e3 * cost / len(draws):.2g} ms, {cells}² cells, dt {dt}"
    ratio = count * cost / len(draws) / seconds
    yield Row(f"noisy heat: Monte Carlo to a std error of 2% ({solves}) over numgp", ratio, "×", least=1)


def vortices(quick, size=32):
    nodes, t_end = 2 * np.pi * np.arange(size) / size, 0.1 if quick else TAYLOR_GREEN.t_end
    grid = {"x": nodes[:, None], "y": nodes}

    def band():
        solution = TAYLOR_GREEN.solve(TAYLOR_GREEN.noisy(), t_end=t_end)
        return solution, solution.predict(["u", "v"], t=t_end, **grid).std

    def solve(starts, dt):
        u, v, _ = navier_stokes(starts[:, 0], starts[:, 1], [t_end], nu=1 / REYNOLDS, dt=dt)
        return np.stack([u[0], v[0]], axis=1)

    seconds, (solution, std) = timed(band, 1 if quick else 2)
    starts = solution.predict(["u", "v"], t=0, **grid).sample(128 if quick else 4096, rng=1)
    members = np.concatenate([solve(batch, 0.1) for batch in np.split(starts, len(starts) // 16)])
    error = monte_carlo.std_error(std, members)
    yield Row("noisy Taylor–Green: time from data to band", seconds, "s")
    yield Row(f"noisy Taylor–Green: std error against {len(members)} members", error, most=0.15)
    yield Row("noisy Taylor–Green: std error of those members themselves", monte_carlo.own_error(members, 8))

    def resampled(fields, points):
        return resample(resample(fields, points, axis=-1), points, axis=-2)

    few = {points: resampled(starts[:32], points) for points in (12, 16, 24, size)}
    cost, (points, dt) = monte_carlo.cheapest(
        lambda points, dt: solve(few[points], dt),
        list(product(few, (0.5, 0.25, 0.1))),
        lambda ends: monte_carlo.std_error(resampled(ends, size).std(axis=0, ddof=1), members[:32]),
        0.02,
    )
    count = monte_carlo.random_count(members, 0.02)
    solves = f"{count:,} × one solve of {1e3 * cost / 32:.2g} ms, {points}² points, dt {dt}"
    yield Row(
        f"noisy Taylor–Green: Monte Carlo to a std error of 2% ({solves}) over numgp",
        count * cost / 32 / seconds,
        "×",
        least=1,
    )


def cavity_error(options):
    """The greatest distance from Ghia, Ghia and Shin's steady centre line, if their table is there."""
    solution, path = CAVITY.solve(rtol=1e-2, **options), DATA / "cavity.csv"
    if not path.exists():
        return "cavity.csv is absent"
    y, u = np.loadtxt(path, delimiter=",", skiprows=1).T
    return abs(solution.predict("u", t=CAVITY.t_end, x=0.5, y=y).mean - u).max()


def cavity(quick):
    cost = isolated(cavity_error, {"points": 100, "dt": 2.0} if quick else {}, limit=150)
    yield Row("cavity, `rtol=1e-2`: time", getattr(cost, "seconds", cost), "s")
    yield Row("cavity: greatest error on the centre line", getattr(cost, "result", cost), most=0.02)
    yield Row("cavity: peak memory", getattr(cost, "peak", cost), "MB", most=2000)


def every_case(quick):
    for name, case in cases.BY_NAME.items():
        solve = partial(case.solve, t_end=case.t_end / (100 if quick else 1))
        seconds, solution = timed(solve, 1 if quick else 2)
        error = f" (error {case.error(solution):.1e})" if case.exact else ""
        yield Row(f"{name}, exact start{error}", seconds, "s")
        if case.readings and len(case.problem.domain) == 1:
            yield Row(f"{name}, noisy data", timed(partial(solve, case.noisy()), 1)[0], "s")
    if (DATA / "rod.csv").exists():
        yield Row("rod, measured data", timed(cases.rod(rows=30 if quick else None).solve, 1)[0], "s")


def run(quick):
    for part in (heat, vortices, cavity, every_case):
        yield from part(quick)


if __name__ == "__main__":
    main(run)
