"""Linear functionals of one function, each at a point."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from numgp.arrays import Array, Orders
from numgp.gp.readings import trend
from numgp.kernels import Kernel

_BATCH = 40_000  # entries of kernel matrices made at once: few enough to stay in the cache


@dataclass(frozen=True, eq=False)
class Sites:
    """Row i is the sum over `terms` of coefficient_i * D^orders f(points_i), for a function f on a (d, 2) box.

    f is a process plus the functions in `trend`, whose weights have the prior standard deviations `trend_std` (1 + d,).
    """

    box: Array
    points: Array
    terms: Mapping[Orders, Array]
    trend_std: Array

    def __len__(self) -> int:
        return len(self.points)

    def select(self, rows: Array) -> Sites:
        return replace(self, points=self.points[rows], terms={orders: c[rows] for orders, c in self.terms.items()})

    @cached_property
    def kinds(self) -> list[tuple[Orders, Any, Array]]:
        """For each derivative, the rows that hold it, as a slice if they follow each other, and its coefficients."""
        found = [(orders, np.flatnonzero(c), c[c != 0]) for orders, c in self.terms.items() if c.any()]
        return [(by, slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at, c) for by, at, c in found]

    @cached_property
    def trends(self) -> Array:
        """The rows (n, 1 + d) of the trend."""
        return np.sum([c[:, None] * self.trend_at(self.points, orders) for orders, c in self.terms.items()], axis=0)

    def trend_at(self, points: Array, by: Orders) -> Array:
        """D^by of the trend (p, 1 + d), for standard normal weights."""
        return trend(points, self.box, by) * self.trend_std

    def crosses(self, kernel: Kernel, thetas: Array, points: Array, by: Orders) -> Array:
        """For each row of thetas, the covariance of D^by f at the points with the rows: (s, p, n)."""
        total = np.tile(self.trend_at(points, by) @ self.trends.T, (len(thetas), 1, 1))
        for orders, rows, c in self.kinds:
            x, is_plain = self.points[rows], np.all(c == 1)
            for some in batches(len(points), len(x)):
                for each in batches(len(thetas), len(x) * len(points[some])):
                    block = kernel.for_each(thetas[each], points[some], x, by, orders)
                    total[each, some, rows] += block if is_plain else block * c
        return total

    def covariances(self, kernel: Kernel, thetas: Array, others: Sites | None = None) -> Array:
        """For each row of thetas, the covariance of the rows of the `others`, or of its own, with its own: (s, m,
        n)."""
        others = self if others is None else others
        if len(others.kinds) == 1 and np.all(others.kinds[0][2] == 1):
            return self.crosses(kernel, thetas, others.points, others.kinds[0][0])
        total = np.zeros((len(thetas), len(others), len(self)))
        for orders, rows, c in others.kinds:
            total[:, rows] += c[:, None] * self.crosses(kernel, thetas, others.points[rows], orders)
        return total

    def variances(self, kernel: Kernel) -> Array:
        """The diagonal of their covariance."""
        pairs = [(a, b, c * c2) for a, c in self.terms.items() for b, c2 in self.terms.items()]
        own = sum(c * kernel.diagonal(self.points, a, b) for a, b, c in pairs if c.any())
        return own + np.sum(self.trends**2, axis=1)


def batches(count: int, entries_each: int) -> list[slice]:
    """So many rows in groups whose kernel matrices are made at once."""
    size = max(_BATCH // max(entries_each, 1), 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def in_unit_box(points: Array) -> Array:
    """Points (n, d) in widths of their hull. The axes are stretched a little unevenly, so that no rounding has to
    choose between two that are equally wide, or between equally near points of a grid."""
    widths = np.ptp(points, axis=0) * (1 + 1e-3 * np.sqrt(np.arange(points.shape[1])))
    return np.round((points - points.min(axis=0)) / np.where(widths > 0, widths, 1), 10)


def local_order(points: Array) -> Array:
    """An order of the points (n, d) in which any run of them lies close together."""
    return KDTree(in_unit_box(points), leafsize=8).indices
