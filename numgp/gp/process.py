"""A Gaussian process of low rank on B-splines, and how to make one from a mean and a covariance."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import SuperLU, splu

from numgp.arrays import Array, Orders, grid_points
from numgp.gp.random_field import RandomField
from numgp.splines import DEGREE, Axis, along_axis, sparse_design

EXACT = 1e-6
"""The share of a field's spread to which exact data are held."""

Moments = Callable[[Array], tuple[Array, Array, float]]
"""intervals -> mean (G,), covariance (G, G) and prior variance on grid(box, intervals)."""

_TOLERANCE = 2e-3  # of the band
_DROPPED_VARIANCE = 1e-5  # of the total: its root is about the tolerance above
_CLEARLY_COARSER = 0.85  # A mesh that is nearer to the finest agrees with it whether or not that has converged.
_FIRST_INTERVALS = {1: 48, 2: 19, 3: 4}

MOST_NODES = {1: 1100, 2: 1700, 3: 2200}
"""By the number of axes. Their covariance is factorised in under a second."""


def clamped_knots(box: Array, intervals: Iterable[int]) -> tuple[Array, ...]:
    """The uniform knots of each axis."""
    lines = [np.linspace(low, high, n + 1) for (low, high), n in zip(box, intervals, strict=True)]
    return tuple(np.concatenate([[line[0]] * DEGREE, line, [line[-1]] * DEGREE]) for line in lines)


def basis(
    knots: Sequence[Array], points: Array, orders: Orders | None = None, scale: Array | float = 1.0
) -> sparse.csr_array:
    """scale * D^orders B at points (n, d): a sparse (n, n_1 * ... * n_d) matrix."""
    axes = [Axis(line[DEGREE:-DEGREE]) for line in knots]
    return sparse_design(axes, points.T, orders or (0,) * len(axes), np.reshape(scale, (-1, 1)))


@lru_cache(maxsize=256)
def node_steps(intervals: int) -> Array:
    """The Greville points of `clamped_knots`, which are whole numbers of fifths of an interval."""
    return np.convolve(np.pad(np.arange(intervals + 1), DEGREE - 1, mode="edge"), np.ones(DEGREE, int), "valid")


def grid(box: Array, intervals: Iterable[int], steps: Callable[[int], Array] = node_steps) -> Array:
    """The tensor grid (G, d) of Greville points on the box, in C order."""
    lines = [low + (high - low) * steps(n) / (DEGREE * n) for (low, high), n in zip(box, intervals, strict=True)]
    return grid_points(lines)


@lru_cache(maxsize=256)
def _collocation(intervals: int, nodes_of: int, order: int = 0) -> sparse.csr_array:
    """The B-splines of one uniform mesh of [0, 1] at the nodes of another."""
    nodes = node_steps(nodes_of)[:, None] / (DEGREE * nodes_of)
    return basis(clamped_knots(np.array([[0.0, 1.0]]), [intervals]), nodes, (order,))


@lru_cache(maxsize=64)
def interpolator(intervals: int) -> SuperLU:
    """Solves for the weights of the spline through given values at the nodes."""
    return splu(_collocation(intervals, intervals).tocsc(), permc_spec="NATURAL")


def _remeshed(weights: Array, axis: int, intervals: int) -> Array:
    """The weights of the spline that interpolates this one on another mesh of one axis. End values are kept."""
    values = _collocation(weights.shape[axis] - DEGREE, intervals)
    return along_axis(lambda lines: interpolator(intervals).solve(values @ lines), weights, axis)


def spline_process(moments: Moments, box: Array, spread: float, *, exact: bool, slopes: bool) -> RandomField:
    """The process on as few uniform knots, and of as low a rank, as hold it to about 1e-3 of its band.

    With `exact` the mean is held to `EXACT` of the spread. With `slopes` all errors are measured in the gradient.
    """
    axes, most = len(box), MOST_NODES[len(box)]
    intervals = np.full(axes, _FIRST_INTERVALS[axes])
    norm = _SplineNorm(np.ptp(box, axis=1), slopes, EXACT * spread)
    while True:
        mean, cov, prior_variance = moments(intervals)
        # The covariance is a difference of terms of the prior's size, and has their rounding errors.
        rounding = 2e-7 * math.sqrt(prior_variance)
        values = np.column_stack([mean, _pivoted_factor(cov, rounding)]).reshape(*(intervals + DEGREE), -1)
        weights = norm.principal(_interpolated(values))
        enough = norm.fewest(weights, exact, rounding)
        # Only a clearly coarser mesh that agrees shows that this one has converged.
        unsure = enough > _CLEARLY_COARSER * intervals
        room = (most / np.prod(intervals + DEGREE)) ** (1 / max(unsure.sum(), 1))
        finer = np.minimum((2.2 if axes == 1 else 1.6) * intervals, room * (intervals + DEGREE) - DEGREE).astype(int)
        if not np.any(unsure & (finer > 1.15 * intervals)):
            return _coarsened(weights, box, enough)
        intervals = np.where(unsure, finer, np.minimum(intervals, np.ceil(enough / 0.7).astype(int)))


def on_other_axes(
    process: RandomField, box: Array, to_own: Callable[[Array], Array], from_own: Callable[[Array], Array]
) -> RandomField:
    """A process of s = to_own(x), axis by axis, as one of x on the box. Its knots are evenly spaced in s."""
    ends, knots = to_own(box.T), []
    weights = np.column_stack([process.mean, process.factor]).reshape(*(axis.size for axis in process.axes), -1)
    for number, own in enumerate(process.axes):
        # A spline in x follows one in s if an interval is no longer than a half in s.
        count = max(len(own.breaks) * 3 // 2, int(2 * np.ptp(ends[:, number])) * (ends[1, number] != box[number, 1]))
        breaks = from_own(np.linspace(ends[0], ends[1], count))[:, number]
        axis = Axis(np.r_[box[number, 0], breaks[1:-1], box[number, 1]])
        places = np.clip(to_own(np.tile(axis.sites[:, None], len(box)))[:, number], *ends[:, number])
        solver = splu(basis([axis.knots], axis.sites[:, None]).tocsc())
        weights = along_axis(solver.solve, along_axis(basis([own.knots], places[:, None]).dot, weights, number), number)
        knots.append(axis.knots)
    columns = weights.reshape(-1, weights.shape[-1])
    return RandomField.on_knots(knots, columns[:, 0].copy(), columns[:, 1:].copy())


def through_values(values: Array, box: Array, spread: float) -> RandomField:
    """The process whose mean (to `EXACT`) and factor have these values (n_1, ..., n_d, 1 + rank) at the nodes."""
    norm = _SplineNorm(np.ptp(box, axis=1), False, EXACT * spread)
    weights = norm.principal(_interpolated(values))
    return _coarsened(weights, box, norm.fewest(weights, exact=True))


def _interpolated(values: Array) -> Array:
    for axis, size in enumerate(values.shape[:-1]):
        values = along_axis(interpolator(size - DEGREE).solve, values, axis)
    return values


def _coarsened(weights: Array, box: Array, intervals: Array) -> RandomField:
    for axis, fewer in enumerate(intervals):
        weights = _remeshed(weights, axis, fewer)
    columns = weights.reshape(-1, weights.shape[-1])
    return RandomField.on_knots(clamped_knots(box, intervals), columns[:, 0].copy(), columns[:, 1:].copy())


def _pivoted_factor(cov: Array, rounding: float) -> Array:
    """F with F F^T = cov up to rounding and a negligible rest. It has at least one column."""
    tolerance = max(1e-3 * _DROPPED_VARIANCE * cov.diagonal().mean(), rounding**2)
    # Its info says only that the rank is not full, which is what is wanted.
    lower, pivots, rank, _ = lapack.dpstrf(cov, tol=tolerance, lower=True)
    return np.tril(lower[:, :rank])[np.argsort(pivots)] if rank else np.zeros((len(cov), 1))


@dataclass(frozen=True)
class _SplineNorm:
    """Measures splines on a uniform mesh. Weights have shape (n_1, ..., n_d, 1 + rank): the mean, then the factor."""

    widths: Array
    slopes: bool
    floor: float

    def measured(self, weights: Array) -> Array:
        """The values at the nodes, or with `slopes` the gradients times a quarter of the box: one row for each."""
        parts = []
        for orders in np.eye(len(self.widths), dtype=int) if self.slopes else [[0] * len(self.widths)]:
            part = weights
            for axis, order in enumerate(orders):
                n, scale = weights.shape[axis] - DEGREE, (self.widths.min() / self.widths[axis] / 4) ** order
                part = along_axis(_collocation(n, n, order).dot, part, axis) * scale
            parts.append(part.reshape(-1, weights.shape[-1]))
        return np.vstack(parts)

    def principal(self, weights: Array) -> Array:
        """The same process, with the factor's columns ordered by variance and the negligible ones dropped."""
        factor = self.measured(weights[..., 1:])
        variances, rotation = np.linalg.eigh(factor.T @ factor)
        negligible = max(_DROPPED_VARIANCE * variances.sum(), len(factor) * self.floor**2)
        dropped = min(int(np.searchsorted(np.cumsum(variances), negligible)), len(variances) - 1)
        rotation = rotation[:, dropped:][:, ::-1]
        # Signs that do not hang on rounding make a seed draw the same sample in any units.
        rotation = rotation * np.where(np.exp(np.sin(np.arange(len(factor)) ** 2)) @ factor @ rotation < 0, -1, 1)
        return np.concatenate([weights[..., :1], weights[..., 1:] @ rotation], axis=-1)

    def fewest(self, weights: Array, exact: bool, rounding: float = 0.0) -> Array:
        """The fewest intervals along each axis that hold the mean at its worst, and the factor on average."""
        std = np.linalg.norm(self.measured(weights[..., 1:]), axis=1)
        mean_limit = self.floor + (0 if exact else _TOLERANCE * np.median(std))
        factor_limit = self.floor + rounding + _TOLERANCE * math.sqrt(np.mean(std**2))
        # The columns are uncorrelated, so sums of them have about the same squared error in all.
        rank = weights.shape[-1] - 1
        sums = weights[..., 1:] @ np.eye(min(rank, 16))[np.arange(rank) % 16]
        sketch = np.concatenate([weights[..., :1], sums], axis=-1)

        def holds(axis: int, n: int, fewer: int) -> bool:
            error = self.measured(_remeshed(_remeshed(sketch, axis, fewer), axis, n) - sketch)
            factor_error = np.linalg.norm(error[:, 1:]) / math.sqrt(len(error))
            return bool(np.abs(error[:, 0]).max() <= mean_limit and factor_error <= factor_limit)

        def bisect(axis: int) -> int:
            n = weights.shape[axis] - DEGREE
            failing, holding, trial = 0, n, int(_CLEARLY_COARSER * n)
            while holding - failing > max(1, holding // 12) and failing < int(_CLEARLY_COARSER * n):
                failing, holding = (failing, trial) if holds(axis, n, trial) else (trial, holding)
                trial = (failing + holding) // 2
            return holding

        return np.array([bisect(axis) for axis in range(len(self.widths))])
