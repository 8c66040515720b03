"""Kronecker products, applied factor by factor as dense matrix products.

Arrays here have their axes of space last, so that every product runs over contiguous rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from numgp.arrays import Array
from numgp.splines import along_axis

# The splines under one tile. BLAS gains no speed from larger ones, and they hold ever more zeros.
_TILE = 24
# A matrix of more entries stays sparse.
_MOST_DENSE = 2_000_000


class Tiles:
    """A matrix as the dense tiles that cover its band, so that a product costs in proportion to its rows."""

    diagonal: Array | None = None

    def __init__(self, matrix: Any) -> None:
        self.shape, self.tiles = matrix.shape, list[tuple[slice, Any, Array]]()
        if scipy.sparse.issparse(matrix) and math.prod(self.shape) <= _MOST_DENSE:
            matrix = matrix.toarray()
        self.matrix, count = matrix, min(self.shape) // _TILE
        if scipy.sparse.issparse(matrix):
            return
        if self.shape[0] == self.shape[1] and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
            self.diagonal = matrix.diagonal().copy()
        elif count < 2 or matrix[len(matrix) // 2].all():
            self.tiles = [(slice(None), slice(None), np.ascontiguousarray(matrix))]
        else:
            cuts = np.arange(count + 1) * len(matrix) // count
            for rows in map(slice, cuts[:-1], cuts[1:]):
                used: Any = np.flatnonzero(matrix[rows].any(axis=0))
                if used.size and used[-1] - used[0] < 2 * used.size:
                    used = slice(used[0], used[-1] + 1)
                self.tiles.append((rows, used, np.ascontiguousarray(matrix[rows][:, used])))

    def along(self, array: Array, axis: int) -> Array:
        """The product along an axis, which is counted from the end. One of length 1 stands for a constant."""
        before, after = array.shape[:axis], array.shape[axis:][1:]
        if array.shape[axis] < self.shape[1]:
            return array * np.reshape(self.matrix.sum(axis=1), (-1, *[1] * len(after)))
        if self.diagonal is not None:
            return array * self.diagonal.reshape(-1, *[1] * len(after))
        if not self.tiles:
            return along_axis(self.matrix, array, array.ndim + axis)
        lines = array.reshape(math.prod(before), self.shape[1], math.prod(after))
        result = np.empty((len(lines), self.shape[0], lines.shape[2]), np.result_type(array, self.matrix))
        for rows, columns, tile in self.tiles:
            if lines.shape[2] > 1:
                np.matmul(tile, lines[:, columns], out=result[:, rows])
            else:
                np.matmul(lines[:, columns, 0], tile.T, out=result[:, rows, 0])
        return result.reshape(*before, self.shape[0], *after)


def product(factors: Sequence[Tiles], array: Array) -> Array:
    """(..., n_1, ..., n_d) → (..., m_1, ..., m_d). What shrinks the array most goes first."""
    axes = range(-len(factors), 0)
    for axis in sorted(axes, key=lambda axis: (factors[axis].shape[0] / array.shape[axis], axis)):
        array = factors[axis].along(array, axis)
    return array
