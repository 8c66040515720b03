"""The reduction of many readings to rows that say the same, wherever the signal is smooth among them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from numgp.arrays import Array, Orders
from numgp.gp.process import EXACT
from numgp.gp.readings import Readings
from numgp.kernels import Kernel

FEW = 120
"""Up to this many readings are used as they are, since the search for cells would cost more than it saves."""

# By the number of axes. A cell has two to three times as many bins as its polynomial has coefficients.
_DEGREES, _BINS = {1: 5, 2: 5, 3: 4, 4: 2}, {1: 16, 2: 6, 3: 4, 4: 3}
_FIRST_LEVEL = 2  # Four cells are the fewest: their rows are cheap, and keep what a test on the whole would overlook.
_STENCIL = np.array([0, -0.5, 0.5, -1.5, 1.5, -2.5, 2.5])  # a place, and the rows around it
_MISSED = 0.1  # of a row's noise, which is less than the band's variance
_WORTH = 0.25  # The cells that pass among fewer of the readings save little, and may have passed by chance.
_BITS = 48  # halvings in all, which floats can tell apart
_CHANCE = 2.0  # standard deviations. A cell that fails by chance is only split.


@dataclass(frozen=True, eq=False)
class Cells:
    """Of each cell: the place and the widths (cells, d) of a bin; the `variance` of its row, and of one reading; and the
    cell's width in widths of all readings. Reading i lies in the cell `which[i]`, or in none if that is -1."""

    points: Array
    steps: Array
    variance: Array
    single: Array
    widths: Array
    which: Array

    def widest(self, kernel: Kernel, orders: Orders, noise: float) -> Array:
        """For each reading, the width of a cell whose rows tell the function between them, as the kernel sees it.

        Readings that look smooth may be rough for a kernel that has learned of a narrow peak elsewhere. `noise` multiplies
        the variances.
        """
        axes, shrink, todo = self.points.shape[1], np.ones(len(self.points)), np.arange(len(self.points))
        while len(todo):
            lines = _STENCIL[:, None] * (self.steps[todo] * shrink[todo, None])[:, None, None] * np.eye(axes)[:, None]
            x = self.points[todo, None, None] + lines
            cov = kernel.between(x[:, :, :, None], x[:, :, None])(orders, orders)
            rounding = 1e-11 * cov[..., :1, :1]
            missed = np.sum(1 / np.linalg.inv(cov + rounding * np.eye(len(_STENCIL)))[..., 0, 0], axis=1)
            rows = np.minimum(self.variance[todo] / shrink[todo] ** axes, self.single[todo])
            todo = todo[(missed > _MISSED * noise * rows + 100 * rounding[:, 0, 0, 0]) & (shrink[todo] > 1e-6)]
            shrink[todo] /= 2
        return np.append(np.where(shrink < 1, 1.1 * shrink * self.widths, np.inf), np.inf)[self.which]


@dataclass(frozen=True, eq=False)
class Summary:
    """values = sum over terms of coefficient * D^orders f(points) + independent noise of the `variance`.

    If the noise is `learned`, its square multiplies that, and `leftover` more values, with the sum of squares `misfit`,
    hold noise and nothing else. Reading i went into the row `rows[i]`, and misses the function by `within[i]` more than
    that row does. `lost` is the root mean square of the detail that had to be counted as noise.
    """

    points: Array
    terms: Mapping[Orders, Array]
    values: Array
    variance: Array
    learned: bool
    rows: Array
    within: Array
    leftover: float = 0.0
    misfit: float = 0.0
    lost: float = 0.0
    cells: Cells | None = None


def as_rows(readings: Readings) -> Summary:
    """One row for each reading. A single term gets the coefficient 1."""
    count, terms = len(readings), {orders: np.asarray(c) for orders, c in readings.terms.items()}
    unit = next(iter(terms.values())) if len(terms) == 1 else 1.0
    variance = (np.ones(count) if readings.noise_std is None else readings.noise_std**2) / unit**2
    terms, learned = {orders: c / unit for orders, c in terms.items()}, readings.noise_std is None
    return Summary(readings.points, terms, readings.values / unit, variance, learned, np.arange(count), np.zeros(count))


def compress(
    readings: Readings, floor: float, widest: Array | float = math.inf, most_rows: float = math.inf
) -> Summary:
    """Rows for readings that are all exact or all noisy. Differences below `floor` times `EXACT` do not count.

    The box is halved into cells, none wider than `widest` times all, until a polynomial explains the readings of a cell as well
    as those of all its parts do. Each bin of that cell becomes one row: the polynomial at the bin's centroid, plus the
    mean residual. Elsewhere the readings stay as they are, unless that would leave more than `most_rows`.
    """
    raw = as_rows(readings)
    if len(readings) <= FEW or len(raw.terms) > 1:
        return raw
    weights = np.ones(len(readings)) if readings.is_exact else 1 / raw.variance
    codes = _morton(raw.points)
    order = np.argsort(codes, kind="stable")
    x, y, w = np.ascontiguousarray(raw.points[order].T), raw.values[order], weights[order]
    levels = _levels(codes[order], x, y, w)
    depths, is_forced = _depths(
        levels,
        _BINS[len(x)] ** len(x),
        w.mean() * (0.1 * EXACT * floor) ** 2,
        readings.is_exact,
        np.broadcast_to(widest, len(y))[order],
        most_rows,
    )
    if np.mean(chosen := depths >= 0) < _WORTH and len(y) <= most_rows or not chosen.any():
        return raw

    cells = codes[order][chosen] >> _BITS - depths[chosen] << _BITS - depths[chosen]
    cell = _Polynomials(x[:, chosen], y[chosen], w[chosen], _starts(cells))
    bins, centroids, means, totals, within, is_sound = cell.binned()
    kept = is_sound[bins]
    merged, own = order[chosen][kept], np.setdiff1d(order, order[chosen][kept], assume_unique=True)
    rows, shifts = np.empty(len(y), int), np.zeros(len(y))
    rows[own], rows[merged] = np.arange(len(own)), len(own) + np.cumsum(is_sound)[bins[kept]] - 1
    shifts[merged], squares = within[kept], (cell.w * within**2)[kept]

    # Where detail had to go, it is noise from here on. A noise that is learned takes it up by itself.
    excess = np.bincount(bins, is_forced[chosen] * cell.variances[cell.which]) / np.bincount(bins)
    scale = 1.0 if raw.learned else np.maximum(excess, 0.0 if readings.is_exact else 1.0)
    variance = np.append(raw.variance[own], (scale / totals)[is_sound])
    which, first = np.full(len(y), -1), bins[np.cumsum(cell.counts) - cell.counts // 2 - 1]
    which[order[chosen]], steps = cell.which, cell.widths.T / _BINS[len(x)]
    single = np.bincount(cell.which, raw.variance[order[chosen]]) / cell.counts
    typical = single * np.bincount(cell.which[np.unique(bins, return_index=True)[1]]) / cell.counts
    return Summary(
        np.vstack([raw.points[own], centroids[is_sound]]),
        dict.fromkeys(raw.terms, np.ones(len(variance))),
        np.append(raw.values[own], means[is_sound]),
        variance,
        raw.learned,
        rows,
        shifts,
        len(y) - len(variance),
        float(squares.sum()),
        math.sqrt(np.sum(is_forced[chosen] * cell.residual**2) / len(y)),
        Cells(centroids[first], steps, typical, single, _relative(cell.widths, x), which),
    )


def _morton(points: Array) -> Array:
    """Whole numbers whose leading bits say in which half of each axis in turn a point lies."""
    axes, widths = points.shape[1], np.ptp(points, axis=0)
    bits = _BITS // axes
    steps = (_inside((points - points.min(axis=0)) / np.where(widths > 0, widths, 1)) * 2**bits).astype(np.int64).T
    if axes == 1:
        return steps[0]
    return sum(
        (line >> bit & 1) << (bit + 1) * axes - 1 - axis for axis, line in enumerate(steps) for bit in range(bits)
    )


def _inside(share: Array) -> Array:
    """[0, 1] moved a little inward, so that no line of a grid lies on a border, where rounding would decide."""
    return 1e-4 * math.e + share * (1 - 2e-4 * math.pi)


def _relative(widths: Array, x: Array) -> Array:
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
    own, place = (
        np.array([each for each in powers if sum(each) <= _DEGREES[axes]]),
        {p: i for i, p in enumerate(powers)},
    )
    return np.transpose(powers), len(own), np.array([[place[tuple(a + b)] for b in own] for a in own])


def _monomials(t: Array, exponents: Array) -> Array:
    """(M, n) at points (d, n), each from one of a lower degree."""
    values, place = np.ones((exponents.shape[1], t.shape[1])), {tuple(p): i for i, p in enumerate(exponents.T.tolist())}
    for powers, index in list(place.items())[1:]:
        axis = next(axis for axis, power in enumerate(powers) if power)
        np.multiply(values[place[(*powers[:axis], powers[axis] - 1, *powers[axis + 1 :])]], t[axis], out=values[index])
    return values


class _Polynomials:
    """Least squares with weights w, in each of the cells that begin at `starts`, for values y at the places x (d, n)."""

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
        self.misfits = np.add.reduceat(w * self.residual**2, starts)
        self.freedom = self.counts - size + np.round(ridge * np.trace(self.inverses, axis1=1, axis2=2))
        self.variances = self.misfits / np.maximum(self.freedom, 1)

    def binned(self) -> tuple[Array, Array, Array, Array, Array, Array]:
        """The bin of each reading; the centroid, the value and the weight of each bin; the residuals less their bin's
        mean; and which bins are sound. One is not if the readings leave the polynomial open at its centroid."""
        axes, size = len(self.x), len(self.monomials)
        along = (_inside((self.t + 1) / 2) * _BINS[axes]).astype(int)
        labels = self.which * _BINS[axes] ** axes + _BINS[axes] ** np.arange(axes) @ along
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
    readings, how many it has, its polynomial's misfit and degrees of freedom, and its relative width."""

    depth: int
    total: int
    starts: Array
    counts: Array
    misfits: Array
    freedom: Array
    widths: Array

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
        cell = _Polynomials(x.take(active, axis=1), y[active], w[active], starts)
        levels.append(
            _Level(depth, len(y), active[starts], counts, cell.misfits, cell.freedom, _relative(cell.widths, x))
        )
        if not len(active := active[np.repeat(cell.widths.any(axis=0), counts)]):
            break
    return levels


def _depths(
    levels: list[_Level], bins: int, floor: float, exact: bool, widest: Array, most_rows: float
) -> tuple[Array, Array]:
    """For each reading the depth of the largest cell that passes, or -1; and whether it only passes for lack of room."""
    if not levels:
        return np.full(1, -1), np.zeros(1, bool)
    total = levels[0].total
    depths, rows, forced = np.full(total, -1), 0, None
    for number, level in enumerate(levels):
        is_open = (depths[level.starts] < 0) & (level.counts >= 2 * bins)
        passes = level.misfits <= floor * level.counts
        if not exact:
            passes |= np.all([_agrees(level, finer) for finer in levels[number + 1 :]], axis=0)
        passes &= is_open & (level.widths <= widest[level.starts])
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
