"""B-splines: the local features on which a marching solution lives, and their tensor products."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from scipy.interpolate import BSpline

from numgp.arrays import Array, Orders

DEGREE = 5
# Up to this many splines, a dense product beats the overhead of a sparse one.
_DENSE_SIZE = 80


@dataclass(frozen=True, eq=False)
class Axis:
    """The splines of one degree between `breaks`. A break that is repeated lowers the smoothness there by one."""

    breaks: Array
    periodic: bool = False
    degree: int = DEGREE

    @cached_property
    def edges(self) -> Array:
        """The distinct breaks."""
        return self.breaks[np.append(True, self.breaks[1:] > self.breaks[:-1])]

    @cached_property
    def widths(self) -> Array:
        return self.edges[1:] - self.edges[:-1]

    @cached_property
    def size(self) -> int:
        return self.breaks.size - 1 + (0 if self.periodic else self.degree)

    @cached_property
    def knots(self) -> Array:
        count, low, high = self.breaks.size - 1, self.breaks[0], self.breaks[-1]
        if not self.periodic:
            return np.concatenate([np.full(self.degree, low), self.breaks, np.full(self.degree, high)])
        turns, index = np.divmod(np.arange(-self.degree, count + self.degree + 1), count)
        knots = self.breaks[index] + turns * (high - low)
        knots[self.degree + count] = high
        return knots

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

    @cached_property
    def _interleaved(self) -> BSpline:
        # Only degree + 1 splines are not zero at a point, so one call gives them all: column j sums those ≡ j.
        width = self.degree + 1
        return BSpline.construct_fast(self.knots, _cycle(self.knots.size - width, width), self.degree)

    def indices(self, x: Array) -> Array:
        """Which splines are not zero at each point, shape (n, degree + 1)."""
        first = self.breaks[1:-1].searchsorted(x, side="right")
        index = first[:, None] + _rotations(self.degree + 1)[first % (self.degree + 1)]
        return index % self.size if self.periodic else index

    def values(self, x: Array, order: int = 0) -> Array:
        """The derivatives of the splines that `indices` names."""
        return self._interleaved(x, nu=order) if order <= self.degree else np.zeros((x.size, self.degree + 1))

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
        points, weights = self.quadrature
        indices, local, width = self.indices(points), self.values(points), self.degree + 1
        weighted = local * weights[:, None]
        loads = self.scatter(indices, weighted).T @ values
        grams = weighted.reshape(-1, width, width).swapaxes(1, 2) @ local.reshape(-1, width, width)
        rows, columns = np.broadcast_arrays(indices[::width, :, None], indices[::width, None, :])
        if self.periodic:
            gram = scipy.sparse.csc_array((grams.ravel(), (rows.ravel(), columns.ravel())), shape=(self.size,) * 2)
            return scipy.sparse.linalg.splu(gram).solve(loads)
        lower = rows >= columns
        band = np.bincount(((rows - columns) * self.size + columns)[lower], grams[lower], width * self.size)
        return scipy.linalg.lapack.dpbsv(band.reshape(width, -1), loads, lower=True)[1]


def gauss_rule(edges: Array, count: int) -> tuple[Array, Array]:
    """`count` Gauss points in each interval, and weights that sum to one."""
    nodes, weights = _gauss_legendre(count)
    widths = (edges[1:] - edges[:-1])[:, None]
    return (edges[:-1, None] + widths * nodes).ravel(), (widths * weights).ravel() / (edges[-1] - edges[0])


def interpolation(axes: Sequence[Axis]) -> tuple[Array, Array]:
    """The sites (n, d) of tensor-product splines, and the matrix that takes values there to weights."""
    inverses = [np.linalg.inv(scipy.sparse.coo_array(axis.matrix(axis.sites)).toarray()) for axis in axes]
    sites = np.stack(np.meshgrid(*(axis.sites for axis in axes), indexing="ij"), axis=-1)
    return sites.reshape(-1, len(axes)), reduce(np.kron, inverses)


def along(operators: Sequence[Any], array: Array) -> Array:
    """Apply a Kronecker product factor by factor: (n_1, ..., n_d, k) → (m_1, ..., m_d, k).

    An operator is a matrix (m, n), or a function that maps (n, anything) to (m, anything).
    """
    for axis, operator in enumerate(operators):
        array = along_axis(operator, array, axis)
    return array


def along_axis(operator: Any, array: Array, axis: int) -> Array:
    """Apply one such operator along one axis."""
    moved = array.swapaxes(0, axis)
    flat = moved.reshape(len(moved), -1)
    flat = operator(flat) if callable(operator) else operator @ flat
    return flat.reshape(len(flat), *moved.shape[1:]).swapaxes(0, axis)


def local_products(indices: Sequence[Array], values: Sequence[Array], sizes: Sequence[int]) -> tuple[Array, Array]:
    """From the local splines of each axis at n points to the local tensor-product splines there."""
    index, value = indices[0], values[0]
    for more_index, more_value, size in zip(indices[1:], values[1:], sizes[1:], strict=True):
        index = (index[:, :, None] * size + more_index[:, None, :]).reshape(len(index), -1)
        value = (value[:, :, None] * more_value[:, None, :]).reshape(len(index), -1)
    return index, value


def design_matrix(axes: Sequence[Axis], points: Sequence[Array], orders: Orders) -> Any:
    """A derivative of each tensor-product spline at scattered points, shape (n, n_1 ⋯ n_d)."""
    if len(axes) == 1:
        return axes[0].matrix(points[0], orders[0])
    return sparse_design(axes, points, orders)


def sparse_design(axes: Sequence[Axis], points: Iterable[Array], orders: Orders, scale: Array | float = 1.0) -> Any:
    """The same, always sparse, with each row times its `scale` (n, 1)."""
    index, value = local_products(
        [axis.indices(x) for axis, x in zip(axes, points, strict=True)],
        [axis.values(x, order) for axis, x, order in zip(axes, points, orders, strict=True)],
        [axis.size for axis in axes],
    )
    rows = np.arange(0, index.size + 1, index.shape[1])
    shape = (len(index), int(np.prod([axis.size for axis in axes])))
    return scipy.sparse.csr_array(((scale * value).ravel(), index.ravel(), rows), shape=shape)


@lru_cache(maxsize=32)
def _gauss_legendre(count: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@lru_cache(maxsize=256)
def _cycle(count: int, width: int) -> Array:
    return np.eye(width)[np.arange(count) % width]


@lru_cache(maxsize=8)
def _rotations(width: int) -> Array:
    return (np.arange(width) - np.arange(width)[:, None]) % width
