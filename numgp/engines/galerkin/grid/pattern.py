"""Where the matrices of a system are not zero, and their entries there."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse

from numgp.arrays import Array
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.operators import Coupling
from numgp.engines.galerkin.grid.quadrature import Quadrature
from numgp.engines.galerkin.system import Region
from numgp.splines import along


class Pattern:
    """The places of the entries that some couplings have on one mesh."""

    def __init__(self, space: GridSpace, couplings: Iterable[Coupling]) -> None:
        self.space, self.pairs, self._slots = space, dict[tuple[int, int], slice](), dict[Any, list[Array]]()
        self._products: dict[Any, Any] = {}
        rows, columns, start = [], [], 0
        for pair in dict.fromkeys((item.row, item.column) for item in couplings):
            row, column = self._places(*pair)
            rows.append(row + space.slices[pair[0]].start)
            columns.append(column + space.slices[pair[1]].start)
            self.pairs[pair] = slice(start, start := start + row.size)
        self.rows, self.columns = np.concatenate(rows), np.concatenate(columns)
        self.size = int(max(self.rows.max(), self.columns.max())) + 1
        self._order = (self.rows * self.size + self.columns).argsort(kind="stable")
        offsets = np.append(0, np.cumsum(np.bincount(self.rows, minlength=self.size)))
        self._csr = self.columns[self._order].astype(np.int32), offsets.astype(np.int32)

    def entries(self, couplings: Iterable[Coupling]) -> Array:
        """With the mean of each slope over the times."""
        total = np.zeros(self.rows.size)
        for item in couplings:
            total[self.pairs[item.row, item.column]] += self._assembled(item).ravel()
        return total

    def matrix(self, entries: Array) -> Any:
        return scipy.sparse.csr_array((entries[self._order], *self._csr), shape=(self.size, self.size))

    def _rules(self, row: int, column: int, region: Region) -> Iterable[tuple[Quadrature, Quadrature]]:
        return zip(self.space.rules(row, region), self.space.rules(column, region), strict=True)

    def _places(self, row: int, column: int) -> tuple[Array, Array]:
        rows = columns = np.zeros(1, int)
        self._slots[row, column] = []
        for test, trial in self._rules(row, column, self.space.volume):
            self._slots[row, column].append(slots := np.unique(_pair_keys(test, trial)))
            rows = np.add.outer(rows * test.axis.size, slots // trial.axis.size).ravel()
            columns = np.add.outer(columns * trial.axis.size, slots % trial.axis.size).ravel()
        return rows, columns

    def _assembled(self, item: Coupling) -> Array:
        """∫ D^a φ_i c D^b φ_j for all overlapping tensor-product splines, one axis after another."""
        slope, slots, factors = item.slope.mean(axis=0), self._slots[item.row, item.column], []
        if len(item.varying) > 1:
            rules = self._rules(item.row, item.column, item.region)
            factors = [self._by_point(item, axis, *pair) for axis, pair in enumerate(rules)]
            return along(factors, np.broadcast_to(slope, self.space.shape(item.region))[..., None])
        for axis, own in enumerate(slots):
            matrix = item.factor(self.space, axis, slope.ravel() if axis in item.varying else None).matrix
            factors.append(scipy.sparse.csr_array(matrix)[np.divmod(own, matrix.shape[1])])
        return reduce(np.multiply.outer, factors) * (1.0 if item.varying else slope.item())

    def _by_point(self, item: Coupling, axis: int, test: Quadrature, trial: Quadrature) -> Any:
        """From a coefficient at the points of one axis to the entries."""
        if (key := (test, trial, item.test[axis], item.trial[axis])) not in self._products:
            slots = self._slots[item.row, item.column][axis]
            places = slots.searchsorted(_pair_keys(test, trial)).repeat(test.count, axis=0)
            data = np.einsum("p,pi,pj->pij", test.weights, test.values(key[2]), trial.values(key[3]))
            arrays = data.ravel(), places.ravel(), np.arange(0, places.size + 1, places[0].size)
            self._products[key] = scipy.sparse.csc_array(arrays, shape=(slots.size, len(places)))
        return self._products[key]


def _pair_keys(test: Quadrature, trial: Quadrature) -> Array:
    """Row and column, as one number, of each pair of splines that meet in an interval."""
    return test.indices[:: test.count, :, None] * trial.axis.size + trial.indices[:: test.count, None, :]
