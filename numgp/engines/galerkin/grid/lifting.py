"""Weights that meet boundary data, and that are zero away from the sides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from numgp.arrays import Array
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.kronecker import Tiles, product
from numgp.engines.galerkin.grid.modes import free_weights
from numgp.engines.galerkin.grid.operators import Coupling, Sides
from numgp.engines.galerkin.system import STREAM

# Beside conditions of unit size. It picks the least of the weights that meet them, and leaves them this error.
_RIDGE = 1e-12
# Its square is how much less a corner then leaks, and it costs as many digits itself.
_FLUX_WEIGHT = 20.0


class Across(NamedTuple):
    """The conditions of a block on the sides of one axis: their `numbers`, and their `rows` in its splines.

    One that `is_tangential` fixes only a derivative along its side.
    """

    numbers: list[int]
    rows: Array
    is_tangential: Array


class AxisLifting:
    """For one block, axis by axis. At a corner, the earlier axis has the last word."""

    def __init__(self, space: GridSpace, block: int, across: Sequence[Across]) -> None:
        self.space, self.block, self.across = space, block, across

    def add(self, missing: Sides, total: Array) -> None:
        own, found = self.space.tensor(self.block, total), None
        for axis, (fits, overlaps) in self._maps.items():
            sides = [missing[number] for number in self.across[axis].numbers]
            change = product(fits, np.concatenate(sides, axis=axis - len(fits)))
            found = change if found is None else found + change - product(overlaps, found)
        own += 0.0 if found is None else found

    @cached_property
    def _maps(self) -> dict[int, tuple[list[Tiles], list[Tiles]]]:
        """For each axis with conditions: from their data to weights, and from weights to those that meet the same."""
        rules, maps = self.space.rules(self.block, self.space.volume), {}
        for axis, (numbers, rows, _) in enumerate(self.across):
            pairs = []
            for other, rule in enumerate(rules if numbers else ()):
                if other == axis:
                    sizes = np.abs(rows).max(axis=1)
                    values, fit = rows, np.linalg.pinv(rows / sizes[:, None]) / sizes
                else:
                    values, tests = rule.trial(0).matrix, rule.test(0).matrix
                    free = free_weights(self.across[other].rows[: None if other < axis else 0], rule.axis.integrals)
                    fit = free @ np.linalg.solve(free.T @ (tests @ values) @ free, free.T) @ tests
                pairs.append((Tiles(fit), Tiles(fit @ values)))
            if pairs:
                maps[axis] = [fit for fit, _ in pairs], [overlap for _, overlap in pairs]
        return maps


class FrameLifting:
    """For a stream function and its mean flows, by least squares, since a flux joins each side to the next."""

    def __init__(self, space: GridSpace, constraints: Sequence[Coupling]) -> None:
        self.space, self.constraints = space, constraints
        self.numbers = list(dict.fromkeys(item.row for item in constraints))

    def add(self, missing: Sides, total: Array) -> None:
        touched, scales, matrix, factors = self._factorised
        flat = total.reshape(-1, total.shape[-1])
        data = np.hstack([missing[number].reshape(len(flat), -1) for number in self.numbers])
        flat[:, touched] += factors.solve(matrix.T @ (data * scales).T).T

    @cached_property
    def _factorised(self) -> tuple[Array, Array, scipy.sparse.csc_array, scipy.sparse.linalg.SuperLU]:
        matrix = constraint_matrix(self.space, self.constraints)
        scales = np.sqrt(precedence(self.space, self.constraints)) / scipy.sparse.linalg.norm(matrix, axis=1)
        touched = np.unique(matrix.indices)
        matrix = (scipy.sparse.diags_array(scales) @ matrix).tocsc()[:, touched]
        normal = matrix.T @ matrix
        sizes = normal.diagonal()
        normal = normal + scipy.sparse.diags_array(_RIDGE * np.where(sizes > 0, sizes, 1.0))
        return touched, scales, matrix, scipy.sparse.linalg.splu(normal.tocsc())


def precedence(space: GridSpace, constraints: Sequence[Coupling]) -> Array:
    """The weight of each row of the `constraint_matrix`.

    Where a moving wall meets another, the flow through them has the last word. A leak would show everywhere.
    """
    stream, weights = space.system.index.get(STREAM), dict[int, Array]()
    for item in constraints:
        own = [other for other in constraints if other.row == item.row and other.column == stream]
        is_flux = all(other.trial[other.region.index(None)] for other in own if None in other.region)
        weight = 1.0 if not own else _FLUX_WEIGHT if is_flux else 1 / _FLUX_WEIGHT
        weights[item.row] = np.full(math.prod(space.shape(item.region)), weight)
    return np.concatenate([np.empty(0), *weights.values()])


def constraint_matrix(space: GridSpace, constraints: Sequence[Coupling]) -> scipy.sparse.csr_array:
    """With the mean of the slopes over the times, and a row for each point of each constraint."""
    rows: dict[int, scipy.sparse.csr_array] = {}
    for item in constraints:
        rules = zip(space.rules(item.column, item.region), item.trial, strict=True)
        own = reduce(scipy.sparse.kron, (scipy.sparse.coo_array(rule.matrix(order)) for rule, order in rules)).tocoo()
        slope = np.broadcast_to(item.slope.mean(axis=0), space.shape(item.region)).ravel()
        entries = own.data * slope[own.row], (own.row, own.col + space.slices[item.column].start)
        own = scipy.sparse.csr_array(entries, shape=(slope.size, space.size))
        rows[item.row] = rows[item.row] + own if item.row in rows else own
    return scipy.sparse.vstack([scipy.sparse.csr_array((0, space.size)), *rows.values()], format="csr")
