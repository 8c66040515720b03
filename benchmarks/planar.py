"""Two studies of `bands` on two axes: noisy heat and Taylor–Green."""

from functools import partial
from itertools import product

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.signal import resample

from benchmarks import monte_carlo
from benchmarks.cases import HEAT, REYNOLDS, TAYLOR_GREEN, relative_error
from benchmarks.harness import timed
from benchmarks.peers import heat_2d, navier_stokes


def heat_propagator(size, t):
    """The exact evolution of HEAT's sine series on a uniform grid of `size` points an axis: (size², size²)."""
    nodes, factors = np.linspace(0, 1, size), []
    for wavenumbers in (np.pi * np.arange(1, size - 1), np.pi * np.arange(0.5, size - 1)):
        modes = np.sin(np.outer(nodes, wavenumbers))
        factors.append(modes * np.exp(-(wavenumbers**2) * t) @ np.linalg.pinv(modes))
    return np.kron(*factors)


def heat(seed, members, target, size=25):
    """The reference is the exact evolution of the covariance at the start."""
    grid, times, data = HEAT.grid(size), np.linspace(0.04, 0.2, 5), HEAT.noisy(seed)

    def band():
        solution = HEAT.solve(data)
        return solution, solution.predict("u", t=times[:, None, None], **grid).std.reshape(times.size, -1)

    seconds, (solution, stds) = timed(band, 2)
    start, propagators = solution.predict("u", t=0, **grid), [heat_propagator(size, t) for t in times]
    exact = [np.sqrt(abs(np.diagonal(propagator @ start.cov @ propagator.T))) for propagator in propagators]
    draws = start.sample(members, rng=1)
    references = [draws.reshape(members, -1) @ propagator.T for propagator in propagators]

    def peer(cells, dt):
        stride = (size - 1) // cells
        return heat_2d(draws[:, ::stride, ::stride], times, dt=dt)

    def stds_of(ends):
        cells = ends.shape[-1] - 1
        refine = make_interp_spline(np.linspace(0, 1, cells + 1), np.eye(cells + 1), k=5)(np.linspace(0, 1, size))
        return (refine @ ends @ refine.T).std(axis=1, ddof=1).reshape(times.size, -1)

    settings = list(product((6, 8, 12, 24), (0.04, 0.02, 0.01)))
    setting = monte_carlo.cheapest(
        peer, settings, lambda ends: max(map(monte_carlo.std_error, stds_of(ends), references)), target
    )
    cost, ends = timed(partial(peer, *setting), 2)
    return (seconds, max(map(relative_error, stds, exact))), (cost, max(map(relative_error, stds_of(ends), exact)))


def vortices(seed, members, target, size=32):
    """The reference has four times the members, on a finer grid."""
    nodes, t_end, data = 2 * np.pi * np.arange(size) / size, TAYLOR_GREEN.t_end, TAYLOR_GREEN.noisy(seed)
    grid = {"x": nodes[:, None], "y": nodes}

    def band():
        solution = TAYLOR_GREEN.solve(data)
        return solution, solution.predict(["u", "v"], t=t_end, **grid).std

    def solve(starts, dt):
        batches = np.split(starts, len(starts) // 16)
        runs = (navier_stokes(each[:, 0], each[:, 1], [t_end], nu=1 / REYNOLDS, dt=dt) for each in batches)
        return np.concatenate([np.stack([u[0], v[0]], axis=1) for u, v, _ in runs])

    def resampled(fields, points):
        return resample(resample(fields, points, axis=-1), points, axis=-2)

    seconds, (solution, std) = timed(band, 2)
    starts, draws = np.split(solution.predict(["u", "v"], t=0, **grid).sample(5 * members, rng=1), [4 * members])
    reference = solve(starts, 0.1)
    few = {points: resampled(starts[:32], points) for points in (12, 16, 24, size)}
    points, dt = monte_carlo.cheapest(
        lambda points, dt: solve(few[points], dt),
        list(product(few, (0.5, 0.25, 0.1))),
        lambda ends: monte_carlo.std_error(resampled(ends, size).std(axis=0, ddof=1), reference[:32]),
        target,
    )
    cost, ends = timed(partial(solve, resampled(draws, points), dt), 2)
    theirs = resampled(ends, size).std(axis=0, ddof=1)
    return (seconds, monte_carlo.std_error(std, reference)), (cost, monte_carlo.std_error(theirs, reference))
