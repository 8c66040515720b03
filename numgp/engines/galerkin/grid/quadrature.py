"""The splines of one axis at the points of a rule, and the matrices that they make."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.grid.kronecker import Tiles
from numgp.splines import DEGREE, Axis, gauss_rule

# With so many, the area under an edge is known better than the splines hold its effect.
_MOST_PARTS = 8


class Density(NamedTuple):
    """The Gauss points of an interval; and the points for each of the `waves` of an axis, or 0 if none may serve.

    Each interval is first divided into so many `parts`.
    """

    gauss: int = DEGREE + 1
    waves: float = 0.0
    parts: int = 1


def parts_within(points: float, mesh: Sequence[Axis]) -> int:
    """For a function that jumps within the intervals: the most parts whose Gauss points are no more than these."""
    whole = math.prod((DEGREE + 1) * axis.widths.size for axis in mesh)
    return int(np.clip((points / whole) ** (1 / len(mesh)), 1, _MOST_PARTS))


def divided(edges: Array, parts: int) -> Array:
    return np.interp(np.arange((edges.size - 1) * parts + 1) / parts, np.arange(edges.size), edges)


class Quadrature:
    """Inside the axis, or at one `end`. A `uniform` block has the one spline 1."""

    def __init__(self, mesh_axis: Axis, uniform: bool, end: int | None, density: Density) -> None:
        ends, widths, self.end = mesh_axis.breaks[[0, -1]], mesh_axis.widths, end
        self.axis, self._stated = Axis(ends, degree=0) if uniform else mesh_axis, (mesh_axis, uniform, end)
        if end is not None:
            self.points, self.weights = ends[[end]], 1 / np.diff(ends)
        else:
            # Short stretches between ends and layers have more splines than intervals.
            is_enough = density.gauss * widths.size >= 2 * mesh_axis.size
            self.points, self.weights = gauss_rule(
                divided(mesh_axis.edges, density.parts), density.gauss if is_enough else DEGREE + 1
            )
        self.indices, self.count = self.axis.indices(self.points), max(1, self.points.size // widths.size)
        self._values: dict[int, Array] = {}
        self._matrices: dict[Any, Tiles] = {}

    def values(self, order: int) -> Array:
        if order not in self._values:
            self._values[order] = self.axis.values(self.points, order)
        return self._values[order]

    def matrix(self, order: int, scale: Array | None = None) -> Any:
        """A derivative of each spline at each point, with a factor for each point."""
        return self.axis.scatter(self.indices, self.values(order) * (1 if scale is None else scale[:, None]))

    def trial(self, order: int) -> Tiles:
        """From weights to a derivative at the points."""
        if (key := ("trial", order)) not in self._matrices:
            self._matrices[key] = self._tiles(order, is_test=False)
        return self._matrices[key]

    def test(self, order: int) -> Tiles:
        """From values at the points to their integral against a derivative of each spline."""
        if (key := ("test", order)) not in self._matrices:
            self._matrices[key] = self._tiles(order, is_test=True)
        return self._matrices[key]

    def pairs(self, test: int, other: Quadrature, trial: int, factor: Array | None = None) -> Tiles:
        """∫ D^test φ_i · factor · D^trial ψ_j, with the splines ψ of the other. Without a factor it is exact."""
        if factor is not None:
            return Tiles(self.matrix(test, self.weights * factor).T @ other.matrix(trial))
        if (key := (test, other.axis.degree, trial)) not in self._matrices:
            own, theirs = (quadrature(*rule._stated, Density()) for rule in (self, other))
            self._matrices[key] = own.pairs(test, theirs, trial, np.ones(1))
        return self._matrices[key]

    def _tiles(self, order: int, is_test: bool) -> Tiles:
        return Tiles(self.matrix(order, self.weights).T if is_test else self.matrix(order))


quadrature = lru_cache(maxsize=64)(Quadrature)
"""A mesh keeps most of its axes from step to step, and the members of an ensemble often share them."""
