"""Tensor products of the splines of several axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse

from numgp.arrays import Array, Orders, grid_points
from numgp.splines.axis import Axis


def interpolation(axes: Sequence[Axis]) -> tuple[Array, Array]:
    """The sites (n, d) of tensor-product splines, and the matrix that takes values there to weights."""
    inverses = [np.linalg.inv(scipy.sparse.coo_array(axis.matrix(axis.sites)).toarray()) for axis in axes]
    return grid_points([axis.sites for axis in axes]), reduce(np.kron, inverses)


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
    flat = operator(np.ascontiguousarray(flat)) if callable(operator) else operator @ flat
    return flat.reshape(len(flat), *moved.shape[1:]).swapaxes(0, axis)


def design_matrix(axes: Sequence[Axis], points: Sequence[Array], orders: Orders) -> Any:
    """A derivative of each tensor-product spline at scattered points, shape (n, n_1 ⋯ n_d)."""
    if len(axes) == 1:
        return axes[0].matrix(points[0], orders[0])
    return sparse_design(axes, points, orders)


def sparse_design(
    axes: Sequence[Axis], points: Sequence[Array] | Array, orders: Orders, scale: Array | float = 1.0
) -> Any:
    """The same, always sparse, with each row times its `scale` (n, 1)."""
    index, value = axes[0].indices(points[0]), axes[0].values(points[0], orders[0])
    for axis, x, order in zip(axes[1:], points[1:], orders[1:], strict=True):
        index = (index[:, :, None] * axis.size + axis.indices(x)[:, None, :]).reshape(len(index), -1)
        value = (value[:, :, None] * axis.values(x, order)[:, None, :]).reshape(len(index), -1)
    rows = np.arange(0, index.size + 1, index.shape[1])
    shape = (len(index), int(np.prod([axis.size for axis in axes])))
    return scipy.sparse.csr_array(((scale * value).ravel(), index.ravel(), rows), shape=shape)
