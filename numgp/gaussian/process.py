"""A Gaussian process of low rank on B-splines, and how to make one from a mean and a covariance."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import lapack

from numgp.arrays import Array, Orders

DEGREE = 5
EXACT = 1e-6
"""The share of a field's spread to which exact data are held."""

_DROPPED_VARIANCE = 1e-5
_FIRST_INTERVALS = {1: 48, 2: 16, 3: 4}
_MOST_NODES = {1: 1100, 2: 1700, 3: 2200}


@dataclass(frozen=True)
class SplineProcess:
    """f(x) = B(x) (mean + factor @ z), z ~ N(0, I), with B the clamped tensor-product B-splines of degree 5.

    `knots` holds the full knot vector of each axis, `mean` is (n_1 * ... * n_d,) in C order, and `factor` is
    (n_1 * ... * n_d, rank), dense or sparse.
    """

    knots: tuple[Array, ...]
    mean: Array
    factor: Array | sparse.csc_array


def clamped_knots(low: float, high: float, intervals: int) -> Array:
    return np.pad(np.linspace(low, high, intervals + 1), DEGREE, mode="edge")


def basis(knots: Sequence[Array], points: Array, orders: Orders | None = None) -> sparse.csr_array:
    """D^orders B at points (n, d): a sparse (n, n_1 * ... * n_d) matrix."""
    count, width = len(points), DEGREE + 1
    values, columns, total = np.ones((count, 1)), np.zeros((count, 1), int), 1
    for axis, (t, x) in enumerate(zip(knots, points.T, strict=True)):
        size = len(t) - width
        live = np.clip(np.searchsorted(t, x, side="right") - width, 0, size - width)[:, None] + np.arange(width)
        # Every sixth B-spline has its own support, so six splines hold the values of them all.
        combs = BSpline(t, np.eye(width)[np.arange(size) % width], DEGREE)(x, orders[axis] if orders else 0)
        local = np.take_along_axis(combs, live % width, axis=1)
        values = (values[:, :, None] * local[:, None]).reshape(count, -1)
        columns = (columns[:, :, None] * size + live[:, None]).reshape(count, -1)
        total *= size
    starts = np.arange(count + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(count, total))


def node_steps(intervals: int) -> Array:
    """The Greville points of `clamped_knots`, which are whole numbers of fifths of an interval."""
    return np.convolve(np.pad(np.arange(intervals + 1), DEGREE - 1, mode="edge"), np.ones(DEGREE, int), "valid")


def grid(box: Array, intervals: Sequence[int], steps: Callable[[int], Array] = node_steps) -> Array:
    """The tensor grid (G, d) of Greville points on the box, in C order."""
    lines = [low + (high - low) * steps(n) / (DEGREE * n) for (low, high), n in zip(box, intervals, strict=True)]
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(box))


def _collocation(intervals: int, nodes_of: int, order: int = 0) -> Array:
    """The B-splines of one uniform mesh of [0, 1] at the nodes of another."""
    splines = BSpline(clamped_knots(0, 1, intervals), np.eye(intervals + DEGREE), DEGREE)
    return splines(node_steps(nodes_of) / (DEGREE * nodes_of), order)


@lru_cache(maxsize=32)
def interpolator(intervals: int) -> Array:
    """The matrix from values at the nodes to the weights of the spline through them."""
    return np.linalg.inv(_collocation(intervals, intervals))


def _along(matrix: Array, tensor: Array, axis: int) -> Array:
    return np.moveaxis(np.tensordot(matrix, tensor, (1, axis)), 0, axis)


def spline_process(
    moments: Callable[[Sequence[int]], tuple[Array, Array]], box: Array, spread: float, *, exact: bool, slopes: bool
) -> SplineProcess:
    """The process on as few uniform knots, and of as low a rank, as hold it to about 1e-3 of its band.

    moments(intervals) gives the mean (G,) and covariance (G, G) on grid(box, intervals). With `exact` the mean is
    held to `EXACT` of the spread. With `slopes` all errors are measured in the gradient.
    """
    axes, most = len(box), _MOST_NODES[len(box)]
    intervals = np.full(axes, _FIRST_INTERVALS[axes])
    while True:
        mean, cov = moments(intervals)
        weights = np.column_stack([mean, _pivoted_factor(cov, spread)]).reshape(*(intervals + DEGREE), -1)
        for axis, n in enumerate(intervals):
            weights = _along(interpolator(n), weights, axis)
        mesh = _Mesh(tuple(intervals), np.ptp(box, axis=1), slopes)
        weights = mesh.principal(weights)
        enough = np.array([mesh.fewest(weights, axis, EXACT * spread, exact) for axis in range(axes)])
        # Only a clearly coarser mesh that agrees shows that this one has converged.
        unsure = enough > 0.8 * intervals
        room = (most / np.prod(intervals + DEGREE)) ** (1 / max(unsure.sum(), 1))
        finer = np.minimum((2.2 if axes == 1 else 1.6) * intervals, room * (intervals + DEGREE) - DEGREE).astype(int)
        if not np.any(unsure & (finer > 1.15 * intervals)):
            break
        intervals = np.where(unsure, finer, np.minimum(intervals, np.ceil(enough / 0.7).astype(int)))

    for axis, (n, fewer) in enumerate(zip(intervals, enough, strict=True)):
        weights = _along(interpolator(fewer) @ _collocation(n, fewer), weights, axis)
    columns = weights.reshape(-1, weights.shape[-1])
    knots = tuple(clamped_knots(*side, n) for side, n in zip(box, enough, strict=True))
    return SplineProcess(knots, columns[:, 0].copy(), columns[:, 1:].copy())


def _pivoted_factor(cov: Array, spread: float) -> Array:
    """F with F F^T = cov up to rounding and a negligible rest. It has at least one column."""
    tolerance = max(1e-3 * _DROPPED_VARIANCE * cov.diagonal().mean(), (0.1 * EXACT * spread) ** 2)
    lower, pivots, rank, _ = lapack.dpstrf(cov, tol=tolerance, lower=True)
    return np.tril(lower[:, :rank])[np.argsort(pivots)] if rank else np.zeros((len(cov), 1))


@dataclass(frozen=True)
class _Mesh:
    """Measures splines on a uniform mesh. Weights have shape (n_1, ..., n_d, 1 + rank): the mean, then the factor."""

    intervals: tuple[int, ...]
    widths: Array
    slopes: bool

    def measured(self, weights: Array) -> Array:
        """The values at the nodes, or with `slopes` the gradients times a quarter of the box: one row for each."""
        parts = []
        for orders in np.eye(len(self.widths), dtype=int) if self.slopes else [[0] * len(self.widths)]:
            part = weights
            for axis, (n, order) in enumerate(zip(self.intervals, orders, strict=True)):
                scale = (self.widths.min() / self.widths[axis] / 4) ** order
                part = _along(scale * _collocation(n, n, order), part, axis)
            parts.append(part.reshape(-1, weights.shape[-1]))
        return np.vstack(parts)

    def principal(self, weights: Array) -> Array:
        """The same process, with the factor's columns ordered by variance and the negligible ones dropped."""
        factor = self.measured(weights[..., 1:])
        variances, rotation = np.linalg.eigh(factor.T @ factor)
        dropped = min(np.searchsorted(np.cumsum(variances), _DROPPED_VARIANCE * variances.sum()), len(variances) - 1)
        rotation = rotation[:, dropped:][:, ::-1]
        # Signs that do not hang on rounding make a seed draw the same sample in any units.
        rotation = rotation * np.where(np.exp(np.sin(np.arange(len(factor)) ** 2)) @ factor @ rotation < 0, -1, 1)
        return np.concatenate([weights[..., :1], weights[..., 1:] @ rotation], axis=-1)

    def fewest(self, weights: Array, axis: int, floor: float, exact: bool) -> int:
        """The fewest intervals along one axis that hold the mean at its worst, and the factor on average."""
        n = self.intervals[axis]
        std = np.linalg.norm(self.measured(weights[..., 1:]), axis=1)
        mean_limit = floor + (0 if exact else 2e-3 * np.median(std))
        factor_limit = floor + 2e-3 * math.sqrt(np.mean(std**2))

        def holds(fewer: int) -> bool:
            restored = interpolator(n) @ _collocation(fewer, n) @ (interpolator(fewer) @ _collocation(n, fewer))
            error = self.measured(_along(restored - np.eye(n + DEGREE), weights, axis))
            factor_error = np.linalg.norm(error[:, 1:]) / math.sqrt(len(error))
            return bool(np.abs(error[:, 0]).max() <= mean_limit and factor_error <= factor_limit)

        failing, holding, trial = 0, n, int(0.8 * n)
        while holding - failing > max(1, holding // 12) and failing < int(0.8 * n):
            failing, holding = (failing, trial) if holds(trial) else (trial, holding)
            trial = (failing + holding) // 2
        return holding
