"""The reduction of many readings to rows that say the same, wherever the signal is smooth among them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from numgp.arrays import Array, Orders
from numgp.gp.cells import BINS, Polynomials, relative, smooth_cells
from numgp.gp.process import EXACT
from numgp.gp.readings import Readings
from numgp.kernels import Kernel

FEW = 120
"""Up to this many readings are used as they are, since the search for cells would cost more than it saves."""

_STENCIL = np.array([0, -0.5, 0.5, -1.5, 1.5, -2.5, 2.5])  # a place, and the rows around it
_MISSED = 0.1  # of a row's noise, which is less than the band's variance
_WORTH = 0.25  # The cells that pass among fewer of the readings save little, and may have passed by chance.


@dataclass(frozen=True, eq=False)
class Cells:
    """Of each cell: the place and the widths (cells, d) of a bin; the `variance` of its row, and of one reading; and
    the cell's width in widths of all readings. Reading i lies in the cell `which[i]`, or in none if that is -1."""

    points: Array
    steps: Array
    variance: Array
    single: Array
    widths: Array
    which: Array

    def widest(self, kernel: Kernel, orders: Orders, noise: float) -> Array:
        """For each reading, the width of a cell whose rows tell the function between them, as the kernel sees it.

        Readings that look smooth may be rough for a kernel that has learned of a narrow peak elsewhere. `noise`
        multiplies the variances.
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

    The box is halved into cells, none wider than `widest` times all, until a polynomial explains the readings of a cell
    as well as those of all its parts do. Each bin of that cell becomes one row: the polynomial at the bin's centroid,
    plus the mean residual. Elsewhere the readings stay as they are, unless that would leave more than `most_rows`.
    """
    raw = as_rows(readings)
    if len(readings) <= FEW or len(raw.terms) > 1:
        return raw
    y, weights = raw.values, np.ones(len(readings)) if readings.is_exact else 1 / raw.variance
    least = weights.mean() * (0.1 * EXACT * floor) ** 2
    limits = least, readings.is_exact, np.broadcast_to(widest, len(y)), most_rows
    inside, starts, is_forced = smooth_cells(raw.points, y, weights, *limits)
    if not len(inside) or (len(inside) < _WORTH * len(y) and len(y) <= most_rows):
        return raw

    cell = Polynomials(raw.points[inside].T.copy(), y[inside], weights[inside], starts)
    bins, centroids, means, totals, within, is_sound = cell.binned()
    kept = is_sound[bins]
    merged, own = inside[kept], np.setdiff1d(np.arange(len(y)), inside[kept], assume_unique=True)
    rows, shifts = np.empty(len(y), int), np.zeros(len(y))
    rows[own], rows[merged] = np.arange(len(own)), len(own) + np.cumsum(is_sound)[bins[kept]] - 1
    shifts[merged], squares = within[kept], (cell.w * within**2)[kept]

    # Where detail had to go, it is noise from here on. A noise that is learned takes it up by itself.
    excess = np.bincount(bins, is_forced * cell.variances[cell.which]) / np.bincount(bins)
    scale = 1.0 if raw.learned else np.maximum(excess, 0.0 if readings.is_exact else 1.0)
    variance = np.append(raw.variance[own], (scale / totals)[is_sound])
    which, first = np.full(len(y), -1), bins[np.cumsum(cell.counts) - cell.counts // 2 - 1]
    which[inside], steps = cell.which, cell.widths.T / BINS[raw.points.shape[1]]
    single = np.bincount(cell.which, raw.variance[inside]) / cell.counts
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
        math.sqrt(np.sum(is_forced * cell.residual**2) / len(y)),
        Cells(centroids[first], steps, typical, single, relative(cell.widths, raw.points.T), which),
    )
