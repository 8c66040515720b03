"""Readings of a function, and their reduction to a few rows that a dense Gaussian process can take."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from numgp.arrays import Array, Orders
from numgp.errors import InputError
from numgp.gp.process import EXACT, basis, clamped_knots, grid, interpolator
from numgp.gp.training import cholesky
from numgp.splines import DEGREE

FEW = 120
"""Up to this many readings are used as they are."""

MOST_ROWS = 1100


@dataclass(frozen=True)
class Readings:
    """values_i = sum over terms of coefficient_i * D^orders f(points_i) + noise_i.

    `points` is (n, d) and `values` (n,). `noise_std` is (n,), with zeros for exact values, or None to learn one.
    """

    points: Array
    terms: Mapping[Orders, Array | float]
    values: Array
    noise_std: Array | None

    def __len__(self) -> int:
        return len(self.values)

    def select(self, rows: Array) -> Readings:
        """Some of the readings, with one coefficient and one noise for each."""

        def pick(column: Array | float) -> Array:
            return np.broadcast_to(np.asarray(column, float), len(self))[rows]

        terms = {orders: pick(coefficient) for orders, coefficient in self.terms.items()}
        noise_std = None if self.noise_std is None else pick(self.noise_std)
        return Readings(np.asarray(self.points, float)[rows], terms, pick(self.values), noise_std)

    def gain(self, box: Array) -> Array:
        """How large each reading is for a field of size 1 that varies over a quarter of the box."""
        lengths = np.ptp(box, axis=1) / 4
        gain = sum((np.abs(c) / np.prod(lengths**orders) for orders, c in self.terms.items()), np.zeros(len(self)))
        return np.where(gain > 0, gain, gain.max(initial=0) or 1.0)

    def of_trend(self, box: Array) -> Array:
        """The readings (n, 1 + d) of each function in `trend`."""
        return np.sum([np.reshape(c, (-1, 1)) * trend(self.points, box, o) for o, c in self.terms.items()], axis=0)

    def of_splines(self, knots: Sequence[Array]) -> sparse.csr_array:
        """The readings (n, m) of each B-spline."""
        return reduce(operator.add, (basis(knots, self.points, o, c) for o, c in self.terms.items()))


def trend(points: Array, box: Array, orders: Orders = ()) -> Array:
    """D^orders of the constant 1 and of each coordinate, in quarters of the box from its middle: (n, 1 + d)."""
    lengths = np.ptp(box, axis=1) / 4
    if not any(orders):
        return np.column_stack([np.ones(len(points)), (points - box.mean(axis=1)) / lengths])
    return np.tile(np.append(0, (sum(orders) == 1) * np.array(orders) / lengths), (len(points), 1))


def tidy(readings: Readings) -> Readings:
    """The readings in an order of their own, so that the given one cannot matter, and each exact one only once."""
    readings = readings.select(np.arange(len(readings)))
    what = np.column_stack([readings.points, *readings.terms.values()])
    noise_std = np.ones(len(readings)) if readings.noise_std is None else readings.noise_std
    order = np.lexsort([readings.values, noise_std, *what.T[::-1]])
    values, what = readings.values[order], what[order]
    repeated = np.all(what[1:] == what[:-1], axis=1) & (noise_std[order][1:] == 0)
    for index in np.flatnonzero(repeated & (np.diff(values) > 1e-4 * np.ptp(values)))[:1]:
        raise InputError(
            f"Expected one exact value at {readings.points[order[index]].tolist()}, received {values[index]:g} and "
            f"{values[index + 1]:g}. Give their noise_std, or None to learn it."
        )
    return readings.select(order[np.append(True, ~repeated)])


@dataclass(frozen=True)
class Rows:
    """values = sum over orders of mix[orders] @ D^orders f(sites[orders]) + independent noise.

    A flat `mix` stands for a diagonal matrix. The noise has variance `variance`, times a learned
    one if `learned`. `leftover` more values, with the sum of squares `misfit`, hold that noise and nothing else.
    """

    sites: Mapping[Orders, Array]
    mix: Mapping[Orders, Array]
    values: Array
    variance: Array
    learned: bool
    leftover: int = 0
    misfit: float = 0.0


def as_rows(readings: Readings) -> Rows:
    """One row for each reading."""
    mix = {orders: np.asarray(c) for orders, c in readings.terms.items()}
    variance = np.ones(len(readings)) if readings.noise_std is None else readings.noise_std**2
    return Rows(dict.fromkeys(mix, readings.points), mix, readings.values, variance, readings.noise_std is None)


def compress(readings: Readings, box: Array, spread: float, finest: bool) -> Rows:
    """Rows that say what the readings say, but whose number does not grow with theirs.

    On a mesh that resolves the data, f is the spline through its values at the nodes, so the whitened readings are
    A f(nodes) + noise. With A^T A = V S^2 V^T, the rows V^T f(nodes) = S^-2 V^T A^T y are sufficient statistics.
    The readings are all exact or all noisy. `finest` takes the finest mesh, whatever the data need.
    """
    count = len(readings)
    if count <= (2 * MOST_ROWS if finest else FEW):
        return as_rows(readings)
    exact = readings.noise_std is not None and not readings.noise_std.any()
    unit = readings.gain(box) if exact else np.ones(count) if readings.noise_std is None else readings.noise_std
    white = replace(readings, terms={o: c / unit for o, c in readings.terms.items()}, values=readings.values / unit)
    hull = np.column_stack([readings.points.min(axis=0), readings.points.max(axis=0)])
    hull = np.where(np.ptp(hull, axis=1, keepdims=True) > 0, hull, box)

    floor = (0.1 * EXACT * spread) ** 2 * np.mean(white.gain(box) ** 2)
    intervals = _capped(np.full(len(box), MOST_ROWS)) if finest else _resolution(white, hull, floor)
    if count <= MOST_ROWS and np.prod(intervals + DEGREE) > 0.7 * count:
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
    if exact and misfit > (0.1 * spread) ** 2 * count:
        raise InputError(
            f"Expected exact values that {MOST_ROWS} splines can follow, or a uniform grid of them that fills the "
            f"domain; received {count} with finer detail. Put them on such a grid, or leave noise_std to be learned."
        )
    # What the spline misses of exact data is their noise from here on.
    variance = (misfit / max(leftover, 1) if exact else 1.0) / strengths
    plain = (0,) * len(box)
    return Rows(
        {plain: grid(hull, intervals)},
        {plain: directions.T},
        values,
        variance,
        readings.noise_std is None,
        leftover,
        misfit,
    )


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


def _resolution(white: Readings, hull: Array, floor: float) -> Array:
    """Intervals along each axis that resolve the readings: the best by an information criterion, and a margin."""
    count, axes = white.points.shape
    distinct = np.array([len(np.unique(line)) for line in white.points.T])
    variances: dict[tuple[int, ...], float] = {}

    def score(intervals: Array) -> float:
        size = math.prod(np.minimum(intervals + DEGREE, distinct))
        if tuple(intervals) not in variances:
            design = white.of_splines(clamped_knots(hull, intervals))
            normal = _normal(design)
            lower = cholesky(normal + 1e-13 * normal.max() * np.eye(len(normal)))
            residual = white.values - design @ lapack.dpotrs(lower, design.T @ white.values, lower=True)[0]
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
        return best
    return _capped(np.minimum(2 * best + 20 if axes == 1 else best * 3 // 2 + 3, distinct))
