"""The splines of a system on one mesh: their values, integrals and norms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from numgp.arrays import Array, Orders
from numgp.engines.galerkin.roughness import errors_of_jumps, top_jumps
from numgp.engines.galerkin.system import Region, System
from numgp.posterior.trajectory import Mesh
from numgp.posterior.windows import padded
from numgp.problem.symbols import TIME
from numgp.splines import Axis, along, along_axis, local_products


class Quadrature:
    """The splines of one axis at the points of a quadrature rule, or at one end."""

    def __init__(self, axis: Axis, points: Array, weights: Array) -> None:
        self.axis, self.points, self.weights, self.indices = axis, points, weights, axis.indices(points)
        self._values: dict[int, Array] = {}
        self._trial: dict[int, Any] = {}
        self._test: dict[int, Any] = {}

    def values(self, order: int) -> Array:
        if order not in self._values:
            self._values[order] = self.axis.values(self.points, order)
        return self._values[order]

    def trial(self, order: int) -> Any:
        """From weights to a derivative at the points."""
        if order not in self._trial:
            self._trial[order] = self.axis.scatter(self.indices, self.values(order))
        return self._trial[order]

    def test(self, order: int) -> Any:
        """From values at the points to their integral against a derivative of each spline."""
        if order not in self._test:
            self._test[order] = self.axis.scatter(self.indices, self.values(order) * self.weights[:, None]).T
        return self._test[order]


class GridSpace:
    """The tensor-product splines of every block on one mesh. `Stepper` states what the march asks of them."""

    def __init__(self, system: System, mesh: Mesh) -> None:
        self.system, self.mesh, self.slices = system, mesh, system.blocks.slices(mesh)
        self.size = self.slices[-1].stop
        self.volume: Region = (None,) * len(mesh)
        self._rules: dict[tuple[bool, Region], list[Quadrature]] = {}
        self._shapes: dict[Region, tuple[int, ...]] = {}
        self._by_axis: dict[tuple[bool, int, int | None], Quadrature] = {}

    def rules(self, block: int, region: Region) -> list[Quadrature]:
        uniform = self.system.blocks.uniform[block]
        if (uniform, region) not in self._rules:
            for index, (axis, end) in enumerate(zip(self.system.blocks.axes(block, self.mesh), region, strict=True)):
                if (uniform, index, end) not in self._by_axis:
                    ends = axis.breaks[[0, -1]]
                    rule = self.mesh[index].quadrature if end is None else (ends[[end]], 1 / (ends[1:] - ends[:1]))
                    self._by_axis[uniform, index, end] = Quadrature(axis, *rule)
            self._rules[uniform, region] = [self._by_axis[uniform, index, end] for index, end in enumerate(region)]
        return self._rules[uniform, region]

    def shape(self, region: Region) -> tuple[int, ...]:
        if region not in self._shapes:
            self._shapes[region] = tuple(len(rule.points) for rule in self.rules(0, region))
        return self._shapes[region]

    def grid(self, region: Region, times: Array) -> dict[str, Array]:
        points = (rule.points for rule in self.rules(0, region))
        return {**dict(zip(self.system.blocks.coordinates, points, strict=True)), TIME: times}

    def tensor(self, block: int, columns: Array) -> Array:
        """One block of columns (size, k), in the shape (n_1, ..., n_d, k)."""
        shape = [1] * len(self.mesh) if self.system.blocks.uniform[block] else [axis.size for axis in self.mesh]
        return columns[self.slices[block]].reshape(*shape, -1)

    def evaluate(self, block: int, orders: Orders, region: Region, columns: Array) -> Array:
        """A derivative of one block of columns (size, k) on a region, shape (*points, k)."""
        rules = self.rules(block, region)
        return along(
            [rule.trial(order) for rule, order in zip(rules, orders, strict=True)], self.tensor(block, columns)
        )

    def integrate(self, block: int, test: Orders, region: Region, values: Array) -> Array:
        """The integrals of values (*points, k) against a derivative of the block's splines, shape (splines, k)."""
        rules = self.rules(block, region)
        matrices = [rule.test(order) for rule, order in zip(rules, test, strict=True)]
        return along(matrices, values).reshape(-1, values.shape[-1])

    def spread_out(self, by_block: Sequence[Any] | Array) -> Array:
        """One entry for each weight, from one for each block."""
        return np.asarray(by_block).repeat([part.stop - part.start for part in self.slices], axis=0)

    @cached_property
    def evolves(self) -> Array:
        return self.spread_out([unknown.evolves for unknown in self.system.unknowns])

    @cached_property
    def integrals(self) -> Array:
        """The mean over the domain of each spline of the mesh."""
        return reduce(np.multiply.outer, (axis.integrals for axis in self.mesh)).ravel()

    @cached_property
    def _volume_weights(self) -> Array:
        return reduce(np.multiply.outer, (axis.quadrature[1] for axis in self.mesh)).ravel()

    def means(self, columns: Array) -> Array:
        """The mean over the domain of each block of columns (size, k), shape (blocks, k)."""
        parts = (columns[part] for part in self.slices)
        return np.array([part[0] if len(part) == 1 else self.integrals @ part for part in parts])

    def norms(self, columns: Array) -> Array:
        squares = np.zeros((len(self.slices), columns.shape[1]))
        for block, unknown in enumerate(self.system.unknowns):
            for orders in measured_orders(unknown.measured, len(self.mesh)):
                values = self.evaluate(block, orders, self.volume, columns).reshape(-1, columns.shape[1])
                squares[block] += self._volume_weights @ (values * values)
        return np.sqrt(squares)

    def moments(self, columns: Array) -> Array:
        means = self.means(columns[:, :1])[:, 0] * [unknown.measured == 0 for unknown in self.system.unknowns]
        centred = columns[:, :2].copy()
        centred[:, 0] -= self.spread_out(means)
        return np.column_stack([means, padded(self.norms(centred) ** 2, 2)])

    def interval_errors(self, columns: Array, allowed: Array) -> list[Array]:
        units = self.spread_out(np.where(allowed > 0, allowed, np.inf))
        columns = (columns / units[:, None, : columns.shape[2]]).reshape(self.size, -1)
        errors = [np.zeros(axis.widths.size) for axis in self.mesh]
        for block, unknown in enumerate(self.system.unknowns):
            for index, axis in enumerate(self.mesh) if unknown.measured is not None else ():
                squares = along_axis(partial(top_jumps, axis), self.tensor(block, columns), index) ** 2
                for other in reversed(range(len(self.mesh))):
                    if other != index:
                        squares = np.tensordot(squares, self.mesh[other].integrals, (other, 0))
                found = errors_of_jumps(axis, squares.max(axis=1), unknown.measured or 0)
                errors[index] = np.maximum(errors[index], found)
        return errors

    @property
    def points(self) -> list[Array]:
        return [axis.quadrature[0] for axis in self.mesh]

    def project(self, values: Array) -> Array:
        return along([axis.project for axis in self.mesh], values).reshape(-1, values.shape[-1])

    def transfer(self, columns: Array, mesh: Mesh) -> Array:
        layout, parts = self.system.blocks, []
        movers = [
            np.asarray if old is new else partial(new.transfer, old) for old, new in zip(mesh, self.mesh, strict=True)
        ]
        for uniform, part in zip(layout.uniform, layout.slices(mesh), strict=True):
            moved = (
                columns[part] if uniform else along(movers, columns[part].reshape(*(axis.size for axis in mesh), -1))
            )
            parts.append(moved.reshape(-1, *columns.shape[1:]))
        return np.concatenate(parts)


def measured_orders(measured: int | None, axes: int) -> list[Orders]:
    """The derivatives that make up the norm of a block."""
    if measured is None:
        return []
    return [tuple(int(axis == other) for other in range(axes)) for axis in range(axes)] if measured else [(0,) * axes]


def local_splines(rules: Sequence[Quadrature], orders: Orders) -> tuple[Array, Array]:
    """Index and derivative of the splines that are not zero at each point of a region, shape (points, local)."""
    picks = [pick.ravel() for pick in np.indices([len(rule.points) for rule in rules])]
    return local_products(
        [rule.indices[pick] for rule, pick in zip(rules, picks, strict=True)],
        [rule.values(order)[pick] for rule, order, pick in zip(rules, orders, picks, strict=True)],
        [rule.axis.size for rule in rules],
    )
