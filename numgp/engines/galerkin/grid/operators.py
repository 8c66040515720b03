"""Linear operators on the weights, which are applied and never assembled."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from numgp.arrays import Array, Orders
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.kronecker import Tiles, product
from numgp.engines.galerkin.system import Region


class Coupling(NamedTuple):
    """∫ D^test φ_row · slope · D^trial ψ_column over a region. In a constraint, `row` is the number of that.

    `slope` has the shape (times, *points), with length 1 wherever it does not vary. It `is_known` if it holds no
    unknown.
    """

    row: int
    test: Orders
    region: Region
    column: int
    trial: Orders
    slope: Array
    is_known: bool

    @property
    def varying(self) -> list[int]:
        """The axes along which the slope does."""
        return [axis for axis, length in enumerate(self.slope.shape[1:]) if length > 1]

    def profile(self, space: GridSpace, axis: int | None) -> Array:
        """The mean of the slope over the times and over all axes but this one."""
        values, rules = self.slope.mean(axis=0), space.rules(0, self.region)
        for other in reversed(range(values.ndim)):
            if other != axis:
                weights = rules[other].weights if values.shape[other] > 1 else np.ones(1)
                values = np.tensordot(values, weights, (other, 0))
        return values

    def factor(self, space: GridSpace, axis: int, weight: Array | None = None) -> Tiles:
        """Its matrix on one axis, with this weight at the points in the place of the slope."""
        test, trial = (space.rules(block, self.region)[axis] for block in (self.row, self.column))
        return test.pairs(self.test[axis], trial, self.trial[axis], weight)


class Operator:
    """A sum of couplings. One whose slope varies along one axis at most is a Kronecker product of banded matrices.

    The others act at the quadrature points. Either way the cost is linear in the weights.
    """

    def __init__(self, space: GridSpace, couplings: Iterable[Coupling]) -> None:
        self.space, self.couplings = space, list(couplings)
        self._products: list[tuple[Coupling, list[Tiles], Any]] = []
        self._diagonals: dict[tuple[int, int], Array] = {}
        self._pointwise: dict[tuple[int, Orders, Region], list[Coupling]] = {}
        for item in self.couplings:
            if len(item.varying) + (len(item.slope) > 1) > 1:
                self._pointwise.setdefault(item[:3], []).append(item)
            else:
                weights = [item.slope.ravel() if axis in item.varying else None for axis in range(len(space.mesh))]
                factors = [item.factor(space, axis, weight) for axis, weight in enumerate(weights)]
                scale = np.ones(()) if item.varying else item.slope
                diagonals = [factor.diagonal for factor in factors if factor.diagonal is not None]
                if len(diagonals) < len(factors):
                    self._products.append((item, factors, scale))
                else:
                    pair, whole = (item.row, item.column), scale * reduce(np.multiply.outer, diagonals)
                    self._diagonals[pair] = self._diagonals.get(pair, 0.0) + whole

    def __call__(self, rows: Array, total: Array | None = None) -> Array:
        """Its product with rows (..., times, size), added to the `total` if there is one."""
        space, values = self.space, dict[Any, Array]()
        total = np.zeros(rows.shape) if total is None else total
        for (row, column), diagonal in self._diagonals.items():
            space.tensor(row, total)[...] += diagonal * space.tensor(column, rows)
        for item, factors, scale in self._products:
            result = product(factors, space.tensor(item.column, rows))
            space.tensor(item.row, total)[...] += np.multiply(result, scale, out=result)
        for (row, test, region), items in self._pointwise.items():
            for item in items:
                if (key := (item.column, item.trial, region)) not in values:
                    values[key] = space.evaluate(*key, rows)
            terms = (item.slope * values[item.column, item.trial, region] for item in items)
            integrand = next(terms)
            for term in terms:
                integrand += term
            space.tensor(row, total)[...] += space.integrate(row, test, region, integrand)
        return total


Sides = list[Array]
"""For each constraint, values (..., times, *points) on its side."""


def side_values(space: GridSpace, constraints: Iterable[Coupling], rows: Array) -> Sides:
    """The product of linearised constraints with rows."""
    totals: dict[int, Array] = {}
    for item in constraints:
        term = item.slope * space.evaluate(item.column, item.trial, item.region, rows)
        totals[item.row] = totals.get(item.row, 0.0) + term
    return list(totals.values())
