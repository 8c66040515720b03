"""The reduction of many readings to a few rows, which the dense solver can take."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve
from scipy.spatial import KDTree

from numgp.arrays import Array, Orders
from numgp.gp.process import EXACT, clamped_knots, grid, interpolator
from numgp.gp.readings import Readings
from numgp.gp.training import cholesky
from numgp.splines import DEGREE

FEW = 120
"""Up to this many readings are used as they are, since the search for a mesh would cost more than it saves."""

MOST_ROWS = 1100
"""Training on more rows than this takes tens of seconds."""

_PATTERN = 4.0  # standard deviations of the correlation between neighbours: chance gives it once in 30,000


@dataclass(frozen=True)
class Statistics:
    """values = sum over orders of mix[orders] @ D^orders f(sites[orders]) + independent noise.

    A flat `mix` stands for a diagonal matrix. The noise has variance `variance`, times a learned
    one if `learned`. `leftover` more values, with the sum of squares `misfit`, hold that noise and nothing else.
    `lost` is the root mean square of the leftover if they hold detail too, or if the readings were exact.
    """

    sites: Mapping[Orders, Array]
    mix: Mapping[Orders, Array]
    values: Array
    variance: Array
    learned: bool
    leftover: int = 0
    misfit: float = 0.0
    lost: float = 0.0


def as_rows(readings: Readings) -> Statistics:
    """One row for each reading."""
    mix = {orders: np.asarray(c) for orders, c in readings.terms.items()}
    variance = np.ones(len(readings)) if readings.noise_std is None else readings.noise_std**2
    return Statistics(dict.fromkeys(mix, readings.points), mix, readings.values, variance, readings.noise_std is None)


def compress(readings: Readings, box: Array, spread: float, finest: bool, most_rows: int) -> Statistics:
    """Statistics that say what the readings say, but whose number does not grow with theirs.

    On a mesh that resolves the data, f is the spline through its values at the nodes, so the whitened readings are
    A f(nodes) + noise. With A^T A = V S^2 V^T, the rows V^T f(nodes) = S^-2 V^T A^T y are sufficient statistics.
    The readings are all exact or all noisy. `finest` takes the finest mesh, whatever the data need. Up to
    `most_rows` readings are used as they are if splines would lose some of what they say.
    """
    count = len(readings)
    # No mesh of `MOST_ROWS` splines has four axes.
    if count <= (max(2 * MOST_ROWS, most_rows) if finest else FEW) or len(box) > 3:
        return as_rows(readings)
    exact, white, hull = readings.is_exact, _whiten(readings, box), _hull(readings, box)
    floor = (0.1 * EXACT * spread) ** 2 * np.mean(white.gain(box) ** 2)
    most = _capped(np.full(len(box), MOST_ROWS))
    best, intervals = (most, most) if finest else _resolution(white, hull, floor)
    # If the finest mesh is the best, nothing shows that it is fine enough.
    is_unresolved = np.prod(best + DEGREE) > 0.9 * np.prod(most + DEGREE)
    if (count <= most_rows and is_unresolved) or (count <= MOST_ROWS and np.prod(intervals + DEGREE) > 0.7 * count):
        return as_rows(readings)

    design = white.of_splines(clamped_knots(hull, intervals))
    to_weights = reduce(np.kron, [interpolator(n).solve(np.eye(n + DEGREE)) for n in intervals])
    strengths, directions = np.linalg.eigh(to_weights.T @ _normal(design) @ to_weights)
    seen = strengths > 1e-12 * strengths[-1]
    strengths, directions = strengths[seen], directions[:, seen]
    values, residual = np.zeros(len(strengths)), white.values
    for _ in range(2):  # The second pass restores the digits that the normal equations lose.
        values = values + (design.T @ residual) @ to_weights @ directions / strengths
        residual = white.values - design @ (to_weights @ (directions @ values))
    leftover, misfit = count - len(values), float(residual @ residual)
    is_felt = misfit > 100 * floor * count  # Below, the spline holds the readings as exact ones are held.
    has_detail = is_felt and (exact or has_pattern(residual, readings.points / np.ptp(hull, axis=1)))
    if has_detail and count <= most_rows:
        return as_rows(readings)
    # What the spline misses of exact data is their noise from here on.
    variance = (misfit / max(leftover, 1) if exact else 1.0) / strengths
    plain = (0,) * len(box)
    return Statistics(
        {plain: grid(hull, intervals)},
        {plain: directions.T},
        values,
        variance,
        readings.noise_std is None,
        leftover,
        misfit,
        math.sqrt(misfit / count) if has_detail else 0.0,
    )


def has_pattern(residual: Array, points: Array) -> bool:
    """Whether the residuals of neighbouring readings agree in a way that independent noise does not."""
    if len(points) <= _PATTERN**2 * 2:  # So few cannot reach the limit.
        return False
    pairs = KDTree(points).query(points, k=2)[1]
    # Among readings at one place, the nearest may be another and the second the reading itself.
    neighbours = np.where(pairs[:, 0] == np.arange(len(points)), pairs[:, 1], pairs[:, 0])
    return bool(residual @ residual[neighbours] > _PATTERN * np.sqrt(2 / len(points)) * (residual @ residual))


def _whiten(readings: Readings, box: Array) -> Readings:
    """The readings in units of their noise, or of their gain if they are exact."""
    noise_std = readings.noise_std
    unit = np.ones(len(readings)) if noise_std is None else noise_std if noise_std.any() else readings.gain(box)
    return replace(readings, terms={o: c / unit for o, c in readings.terms.items()}, values=readings.values / unit)


def _hull(readings: Readings, box: Array) -> Array:
    hull = np.column_stack([readings.points.min(axis=0), readings.points.max(axis=0)])
    return np.where(np.ptp(hull, axis=1, keepdims=True) > 0, hull, box)


def _normal(design: sparse.csr_array) -> Array:
    """A^T A. Dense products of slices are far quicker where rows are not very sparse, as in three dimensions."""
    count, size = design.shape
    if design.nnz < count * size / 12:
        return (design.T @ design).toarray()
    return reduce(np.add, (part.T @ part for part in (design[i : i + 2000].toarray() for i in range(0, count, 2000))))


def _capped(intervals: Array) -> Array:
    while np.prod(intervals + DEGREE) > MOST_ROWS:
        intervals = intervals - (intervals == intervals.max())
    return intervals


def _resolution(white: Readings, hull: Array, floor: float) -> tuple[Array, Array]:
    """Intervals along each axis that resolve the readings: the best by an information criterion, and with a margin."""
    count, axes = white.points.shape
    distinct = np.array([len(np.unique(line)) for line in white.points.T])
    variances: dict[tuple[int, ...], float] = {}

    def score(intervals: Array) -> float:
        size = math.prod(np.minimum(intervals + DEGREE, distinct))
        if tuple(intervals) not in variances:
            design = white.of_splines(clamped_knots(hull, intervals))
            normal = _normal(design)
            lower = cholesky(normal + 1e-13 * normal.max() * np.eye(len(normal)))
            residual = white.values - design @ cho_solve((lower, True), design.T @ white.values)
            variances[tuple(intervals)] = residual @ residual / max(count - size, 1)
        return count * math.log(variances[tuple(intervals)] + floor) + 2 * size + (math.inf if size >= count else 0)

    # Climb the whole ladder: a fine ripple looks like noise on every mesh but the last.
    ladder = [np.ones(axes, int)]
    while np.any((finer := _capped(np.minimum(np.ceil(1.6 * ladder[-1]).astype(int), distinct))) > ladder[-1]):
        if score(ladder[-1]) == math.inf or variances[tuple(ladder[-1])] < floor:
            break
        ladder.append(finer)
    best = min(ladder, key=score)
    for axis in range(axes if axes > 1 else 0):
        while score(coarser := np.where(np.arange(axes) == axis, np.ceil(best / 1.7).astype(int), best)) < score(best):
            best = coarser
    if variances[tuple(best)] < floor:
        return best, best
    return best, _capped(np.minimum(2 * best + 20 if axes == 1 else best * 3 // 2 + 3, distinct))
