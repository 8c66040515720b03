"""Where the matrices of a system are not zero."""

from __future__ import annotations

import copy
import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse

from numgp.arrays import Array
from numgp.engines.galerkin.grid.grid_space import GridSpace, Quadrature, local_splines
from numgp.engines.galerkin.system import System
from numgp.splines import DEGREE

_KEPT_ENTRIES = 300_000
_PATTERNS: WeakKeyDictionary[System, dict[tuple[bytes, ...], Pattern]] = WeakKeyDictionary()


class Pattern:
    """The places of the entries. Meshes that differ only in the places of their breaks share it."""

    def __init__(self, space: GridSpace) -> None:
        system, self.size = space.system, space.size
        self._slots: dict[tuple[bool, bool, int], Array] = {}
        self._structures: dict[tuple[bool, bool, int, int | None], Any] = {}
        self.pairs: dict[tuple[int, int], slice] = {}
        rows, columns, start = [], [], 0
        for part in (system.stored, system.rate):
            for term, held in zip(part.items, part.unknowns, strict=True):
                for pair in dict.fromkeys((term.row, system.index[jet.name]) for jet in held):
                    if pair not in self.pairs:
                        row, column = self._entries(space, *pair)
                        rows.append(row + space.slices[pair[0]].start)
                        columns.append(column + space.slices[pair[1]].start)
                        self.pairs[pair] = slice(start, start := start + row.size)
        self.rows, self.columns = np.concatenate(rows), np.concatenate(columns)
        self.evolving, self.evolves = space.evolves, space.evolves[self.rows]
        self.blocks = space.spread_out(range(len(space.slices)))
        # The weights from `followers` on, if any, belong to a last block that does not evolve and that no other uses.
        last = len(space.slices) - 1
        users = {row for row, column in self.pairs if column == last}
        shared = any(
            item.leading != {last} and last in (system.index[jet.name] for jet in held)
            for item, held in zip(system.constraints.items, system.constraints.unknowns, strict=True)
        )
        follows = last and not (system.unknowns[last].evolves or shared) and users == {last}
        self.followers = space.slices[last].start if follows else self.size
        self._order = (self.rows * self.size + self.columns).argsort(kind="stable")
        self._csr = self.columns[self._order].astype(np.int32), _offsets(np.bincount(self.rows, minlength=self.size))

        # A constraint has one row for each point of its region, and in it the local splines of each block it holds.
        self.points: list[slice] = []
        self.touched: dict[tuple[int, int], slice] = {}
        rows, columns, leads, start, count = [np.empty(0, int)], [np.empty(0, int)], [np.empty(0, bool)], 0, 0
        for number, (item, held) in enumerate(zip(system.constraints.items, system.constraints.unknowns, strict=True)):
            self.points.append(slice(count, count := count + math.prod(space.shape(item.region))))
            for block in dict.fromkeys(system.index[jet.name] for jet in held):
                index, _ = local_splines(space.rules(block, item.region), (0,) * len(space.mesh))
                rows.append(np.repeat(np.arange(self.points[-1].start, count), index.shape[1]))
                columns.append(index.ravel() + space.slices[block].start)
                leads.append(np.full(index.size, block in item.leading))
                self.touched[number, block] = slice(start, start := start + index.size)
        self.constraint_count = count
        self.constraint_rows, self.constraint_columns, self.leads = map(np.concatenate, (rows, columns, leads))

    def _entries(self, space: GridSpace, row: int, column: int) -> tuple[Array, Array]:
        rows = columns = np.zeros(1, int)
        uniform = space.system.blocks.uniform
        for axis, (test, trial) in enumerate(zip(*(space.rules(b, space.volume) for b in (row, column)), strict=True)):
            keys = np.sort(_pair_keys(test, trial), axis=None)
            slots = self._slots[uniform[row], uniform[column], axis] = keys[np.append(True, keys[1:] > keys[:-1])]
            rows = np.add.outer(rows * test.axis.size, slots // trial.axis.size).ravel()
            columns = np.add.outer(columns * trial.axis.size, slots % trial.axis.size).ravel()
        return rows, columns

    def products(
        self, key: tuple[bool, bool, int, int | None], test: Quadrature, trial: Quadrature, orders: tuple[int, int]
    ) -> Any:
        """From a coefficient at the points of one axis to the entries ∫ D^a φ_i c D^b φ_j."""
        slots = self._slots[key[:3]]
        if key not in self._structures:
            places = slots.searchsorted(_pair_keys(test, trial)).astype(np.int32)
            places = places.repeat(len(test.points) // len(places), axis=0)
            arrays = (
                np.ones(places.size, bool),
                places.ravel(),
                np.arange(0, places.size + 1, places[0].size, dtype=np.int32),
            )
            self._structures[key] = scipy.sparse.csc_array(arrays, shape=(slots.size, len(places)))
        data = np.einsum("pi,pj->pij", test.values(orders[0]) * test.weights[:, None], trial.values(orders[1]))
        # Building a sparse matrix anew, with its checks, would cost more than using it.
        matrix = copy.copy(self._structures[key])
        matrix.data = data.ravel()
        return matrix

    def matrix(self, entries: Array) -> Any:
        return scipy.sparse.csr_array((entries[self._order], *self._csr), shape=(self.size, self.size))

    def constraint_matrix(self, entries: Array) -> Any:
        shape = (self.constraint_count, self.size)
        return scipy.sparse.csr_array((entries, (self.constraint_rows, self.constraint_columns)), shape=shape)


def pattern_of(space: GridSpace) -> Pattern:
    """Small patterns are kept for as long as their system lives, since ensembles meet the same ones again and again."""
    kept = _PATTERNS.setdefault(space.system, {})
    key = tuple((axis.breaks[1:] > axis.breaks[:-1]).tobytes() for axis in space.mesh)
    if (pattern := kept.get(key)) is None:
        if sum(item.rows.size for item in list(kept.values())) > _KEPT_ENTRIES:
            kept.clear()
        pattern = kept[key] = Pattern(space)
    return pattern


def _pair_keys(test: Quadrature, trial: Quadrature) -> Array:
    """Row and column, as one number, of each pair of splines that meet in an interval."""
    return test.indices[:: DEGREE + 1, :, None] * trial.axis.size + trial.indices[:: DEGREE + 1, None, :]


def _offsets(counts: Any) -> Array:
    return np.append(0, np.cumsum(counts)).astype(np.int32)
