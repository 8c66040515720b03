"""The B-splines along one axis."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from numgp.arrays import Array
from numgp.splines.basis import MAX_DEGREE, evaluate, knots_edges_widths, local_values
from numgp.splines.table import SplineTable, gauss_legendre

DEGREE = 5
# Up to this many splines, a dense product beats the overhead of a sparse one.
_DENSE_SIZE = 80


@dataclass(frozen=True, eq=False)
class Axis:
    """The splines of one degree between `breaks`. A break that is repeated lowers the smoothness there by one.

    The `knots` continue the breaks by the degree on each side: around the circle, or else by repeating the ends. The
    `edges` are the distinct breaks, and `size` is the number of splines.
    """

    breaks: Array
    periodic: bool = False
    degree: int = DEGREE
    knots: Array = field(init=False, repr=False)
    edges: Array = field(init=False, repr=False)
    widths: Array = field(init=False, repr=False)
    size: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        # Compiled code trusts these, and they may come from a file.
        if not (0 <= self.degree <= MAX_DEGREE and self.breaks.ndim == 1 and self.breaks.size > 1):
            raise ValueError(f"splines need two breaks, and a degree from 0 to {MAX_DEGREE}")
        knots, edges, widths = knots_edges_widths(np.ascontiguousarray(self.breaks, float), self.periodic, self.degree)
        size = self.breaks.size - 1 + (0 if self.periodic else self.degree)
        vars(self).update(knots=knots, edges=edges, widths=widths, size=size)

    @cached_property
    def integrals(self) -> Array:
        """The integral of each spline, as a share of the axis's length."""
        widths = (self.knots[self.degree + 1 :] - self.knots[: -self.degree - 1])[: self.size]
        return widths / widths.sum()

    @cached_property
    def sites(self) -> Array:
        """Greville's points: the centre of each spline, at which interpolation is well posed."""
        sites = np.convolve(self.knots[1:-1], np.ones(self.degree), "valid")[: self.size] / self.degree
        low, high = self.breaks[[0, -1]]
        return low + (sites - low) % (high - low) if self.periodic else np.clip(sites, low, high)

    def indices(self, x: Array) -> Array:
        """Which splines are not zero at each point, shape (n, degree + 1)."""
        index = self.breaks[1:-1].searchsorted(x, side="right")[:, None] + np.arange(self.degree + 1)
        return index % self.size if self.periodic else index

    def values(self, x: Array, order: int = 0) -> Array:
        """The derivatives of the splines that `indices` names."""
        return local_values(self.knots, self.degree, np.ascontiguousarray(x, float), order)

    def scatter(self, indices: Array, values: Array) -> Any:
        """The (n, size) matrix with these local values; sparse if it is large."""
        count, width = indices.shape
        if width <= self.size <= _DENSE_SIZE:
            matrix = np.zeros((count, self.size))
            matrix[np.arange(count)[:, None], indices] = values
            return matrix
        rows = np.arange(0, count * width + 1, width)
        return scipy.sparse.csr_array((values.ravel(), indices.ravel(), rows), shape=(count, self.size))

    def matrix(self, x: Array, order: int = 0) -> Any:
        """The derivative of each spline at each point, shape (n, size)."""
        return self.scatter(self.indices(x), self.values(x, order))

    @cached_property
    def quadrature(self) -> tuple[Array, Array]:
        """Gauss points and weights that integrate the product of two splines exactly. The weights sum to one."""
        return gauss_rule(self.edges, self.degree + 1)

    def project(self, values: Array) -> Array:
        """The weights of the nearest spline in L2, for columns of values at the quadrature points."""
        return SplineTable(self).project(np.ascontiguousarray(values, float))

    def transfer(self, source: Axis, weights: Array) -> Array:
        """The same for columns of weights on other splines."""
        return SplineTable(self).transfer(source, weights)

    def evaluate(self, weights: Array, x: Array, order: int = 0) -> Array:
        """A derivative of columns of weights (size, k) at the points x, shape (n, k)."""
        if len(weights) != self.size:
            raise ValueError(f"expected {self.size} weights, but got {len(weights)}")
        arrays = np.ascontiguousarray(weights, float), np.ascontiguousarray(x, float)
        return evaluate(self.knots, self.degree, *arrays, order)


def gauss_rule(edges: Array, count: int) -> tuple[Array, Array]:
    """`count` Gauss points in each interval, and weights that sum to one."""
    nodes, weights = gauss_legendre(count)
    widths = (edges[1:] - edges[:-1])[:, None]
    return (edges[:-1, None] + widths * nodes).ravel(), (widths * weights).ravel() / (edges[-1] - edges[0])
