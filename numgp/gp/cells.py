"""Cells in which a polynomial explains the readings."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from numgp.arrays import Array

# By the number of axes. A cell has two to three times as many bins as its polynomial has coefficients.
_DEGREES, BINS = {1: 5, 2: 5, 3: 4, 4: 2}, {1: 16, 2: 6, 3: 4, 4: 3}
_FIRST_LEVEL = 2  # Four cells are the fewest: their rows are cheap, and keep what a test on the whole would overlook.
_EVEN = 0.4  # the least std of the places, in half widths. Even ones have 0.58; crowded ones would share few bins.
_BITS = 48  # halvings in all, which floats can tell apart
_CHANCE = 2.0  # standard deviations. A cell that fails by chance is only split.


def smooth_cells(
    points: Array, values: Array, weights: Array, floor: float, exact: bool, widest: Array, most_rows: float
) -> tuple[Array, Array, Array]:
    """The readings that lie in cells, cell by cell; where each cell starts among them; and which of them are in cells
    that only pass for lack of room. A weighted mean square below `floor` passes, and for `exact` readings nothing
    else."""
    codes = _morton(points)
    order = np.argsort(codes, kind="stable")
    levels = _levels(codes[order], points[order].T.copy(), values[order], weights[order])
    if not levels:
        return order[:0], order[:0], order[:0]
    bins = BINS[points.shape[1]] ** points.shape[1]
    depths, is_forced = _depths(levels, bins, floor, exact, widest[order], most_rows)
    inside, below = order[depths >= 0], _BITS - depths[depths >= 0]
    return inside, _starts(codes[inside] >> below << below), is_forced[depths >= 0]


def _morton(points: Array) -> Array:
    """Whole numbers whose leading bits say in which half of each axis in turn a point lies."""
    axes, widths = points.shape[1], np.ptp(points, axis=0)
    bits = _BITS // axes
    steps = (_inside((points - points.min(axis=0)) / np.where(widths > 0, widths, 1)) * 2**bits).astype(np.int64).T
    if axes == 1:
        return steps[0]
    codes = np.zeros(len(points), np.int64)
    for bit, line in itertools.product(reversed(range(bits)), steps):
        codes = 2 * codes + (line >> bit & 1)
    return codes


def _inside(share: Array) -> Array:
    """[0, 1] moved a little inward, so that no line of a grid lies on a border, where rounding would decide."""
    return 1e-4 * math.e + share * (1 - 2e-4 * math.pi)


def relative(widths: Array, x: Array) -> Array:
    """The greatest of the widths (d, cells), each in that of all places (d, n)."""
    return np.max(widths / np.maximum(np.ptp(x, axis=1), 1e-300)[:, None], axis=0)


def _starts(labels: Array) -> Array:
    return np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))


@cache
def _exponents(axes: int) -> tuple[Array, int, Array]:
    """Those (axes, M) of the monomials up to twice the degree; how many of them the polynomial has; and which of them
    is the product of each two of those."""
    every = itertools.product(range(2 * _DEGREES[axes] + 1), repeat=axes)
    powers = sorted((each for each in every if sum(each) <= 2 * _DEGREES[axes]), key=sum)
    own = np.array([each for each in powers if sum(each) <= _DEGREES[axes]])
    place = {p: i for i, p in enumerate(powers)}
    return np.transpose(powers), len(own), np.array([[place[tuple(a + b)] for b in own] for a in own])


def _monomials(t: Array, exponents: Array) -> Array:
    """(M, n) at points (d, n), each from one of a lower degree."""
    values, place = np.ones((exponents.shape[1], t.shape[1])), {tuple(p): i for i, p in enumerate(exponents.T.tolist())}
    for powers, index in list(place.items())[1:]:
        axis = next(axis for axis, power in enumerate(powers) if power)
        np.multiply(values[place[(*powers[:axis], powers[axis] - 1, *powers[axis + 1 :])]], t[axis], out=values[index])
    return values


class Polynomials:
    """Least squares with weights w, in each of the cells that begin at `starts`, for values y at the places x (d,
    n)."""

    def __init__(self, x: Array, y: Array, w: Array, starts: Array) -> None:
        exponents, size, products = _exponents(len(x))
        self.x, self.y, self.w, self.counts = x, y, w, np.diff(starts, append=len(y))
        self.which = np.repeat(np.arange(len(starts)), self.counts)
        low = np.minimum.reduceat(x, starts, axis=1)
        self.widths = np.maximum.reduceat(x, starts, axis=1) - low
        halves = np.repeat(self.widths / 2, self.counts, axis=1)
        self.t = (x - np.repeat(low, self.counts, axis=1) - halves) / np.where(halves > 0, halves, 1)
        monomials = _monomials(self.t, exponents)
        self.monomials = monomials[:size].copy()
        monomials *= w
        moments = np.add.reduceat(monomials, starts, axis=1).T
        ridge = 1e-12 * moments[:, 0]
        self.inverses = np.linalg.inv(moments[:, products] + ridge[:, None, None] * np.eye(size))
        self.coefficients, self.residual = np.zeros((len(starts), size)), y
        for _ in range(2):  # The second pass restores the digits that the normal equations lose.
            sums = np.add.reduceat(monomials[:size] * self.residual, starts, axis=1).T
            self.coefficients += (self.inverses @ sums[..., None])[..., 0]
            self.residual = y - np.einsum("mn,mn->n", self.monomials, np.repeat(self.coefficients.T, self.counts, 1))
        squares = moments[:, products.diagonal()[1 : len(x) + 1]]
        scatters = squares / moments[:, :1] - (moments[:, 1 : len(x) + 1] / moments[:, :1]) ** 2
        self.is_even = np.all((scatters > _EVEN**2) | (scatters == 0), axis=1)
        self.misfits = np.add.reduceat(w * self.residual**2, starts)
        self.freedom = self.counts - size + np.round(ridge * np.trace(self.inverses, axis1=1, axis2=2))
        self.variances = self.misfits / np.maximum(self.freedom, 1)

    def binned(self) -> tuple[Array, Array, Array, Array, Array, Array]:
        """The bin of each reading; the centroid, the value and the weight of each bin; the residuals less their bin's
        mean; and which bins are sound. One is not if the readings leave the polynomial open at its centroid."""
        axes, size = len(self.x), len(self.monomials)
        along = (_inside((self.t + 1) / 2) * BINS[axes]).astype(int)
        labels = self.which * BINS[axes] ** axes + BINS[axes] ** np.arange(axes) @ along
        _, first, bins = np.unique(labels, return_index=True, return_inverse=True)
        totals, cells = np.bincount(bins, self.w), self.which[first]

        def mean(lines: Array) -> Array:
            return np.array([np.bincount(bins, self.w * line) / totals for line in lines])

        at_centroids, (residual,) = _monomials(mean(self.t), _exponents(axes)[0][:, :size]).T, mean(self.residual[None])
        bends = at_centroids - mean(self.monomials).T
        doubt = sum(bends[:, i] * np.sum(self.inverses[cells, i] * bends, axis=1) for i in range(size))
        centroids = self.x[:, first] + mean(self.x - self.x[:, first[bins]])
        values = np.sum(at_centroids * self.coefficients[cells], axis=1) + residual
        return bins, centroids.T, values, totals, self.residual - residual[bins], doubt * totals < 1


@dataclass(frozen=True, eq=False)
class _Level:
    """The cells after so many halvings that have more readings than coefficients: where each starts among the sorted
    readings, how many it has, its polynomial's misfit and degrees of freedom, its relative width, and whether its
    readings are evenly spread."""

    depth: int
    total: int
    starts: Array
    counts: Array
    misfits: Array
    freedom: Array
    widths: Array
    is_even: Array

    def covers(self, cells: Array) -> Array:
        """Which readings lie in some of the cells."""
        marks = np.zeros(self.total + 1, int)
        marks[self.starts[cells]] += 1
        marks[(self.starts + self.counts)[cells]] -= 1
        return np.cumsum(marks[:-1]) > 0


def _levels(codes: Array, x: Array, y: Array, w: Array) -> list[_Level]:
    levels, active, fewest = [], np.arange(len(y)), 1.3 * _exponents(len(x))[1]
    for depth in range(_FIRST_LEVEL, _BITS):
        counts = np.diff(_starts(codes[active] >> _BITS - depth), append=len(active))
        active, counts = active[np.repeat(counts > fewest, counts)], counts[counts > fewest]
        if not len(active):
            break
        starts = np.cumsum(counts) - counts
        cell = Polynomials(x.take(active, axis=1), y[active], w[active], starts)
        levels.append(
            _Level(
                depth,
                len(y),
                active[starts],
                counts,
                cell.misfits,
                cell.freedom,
                relative(cell.widths, x),
                cell.is_even,
            )
        )
        if not len(active := active[np.repeat(cell.widths.any(axis=0), counts)]):
            break
    return levels


def _depths(
    levels: list[_Level], bins: int, floor: float, exact: bool, widest: Array, most_rows: float
) -> tuple[Array, Array]:
    """For each reading the depth of the largest cell that passes, or -1; and whether it only passes for lack of
    room."""
    total = levels[0].total
    depths, rows, forced = np.full(total, -1), 0, None
    for number, level in enumerate(levels):
        is_open = (depths[level.starts] < 0) & (level.counts >= 2 * bins)
        passes = level.misfits <= floor * level.counts
        if not exact:
            passes |= np.all([_agrees(level, finer) for finer in levels[number + 1 :]], axis=0)
        passes &= is_open & level.is_even & (level.widths <= widest[level.starts])
        taken = np.where(level.covers(is_open), level.depth, depths)
        if forced is None or rows + bins * is_open.sum() + np.sum(taken < 0) <= most_rows:
            forced = taken, level.covers(is_open & ~passes)
        depths[level.covers(passes)] = level.depth
        rows += bins * passes.sum()
    assert forced is not None
    return (depths, np.zeros(total, bool)) if rows + np.sum(depths < 0) <= most_rows else forced


def _agrees(level: _Level, finer: _Level) -> Array:
    """Which cells lose no more to the polynomials of their parts than chance explains: Fisher's test."""
    owners, size = np.searchsorted(level.starts, finer.starts, "right") - 1, len(level.starts)
    misfits, freedom = np.bincount(owners, finer.misfits, size), np.bincount(owners, finer.freedom, size)
    gained, left = np.maximum(level.freedom - freedom, 1), np.maximum(freedom, 1)
    limit = np.exp(_CHANCE * np.sqrt(2 / gained + 2 / left))
    return (freedom < 1) | ((level.misfits - misfits) / gained <= limit * misfits / left)
