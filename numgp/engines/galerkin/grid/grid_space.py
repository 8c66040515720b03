"""The splines of a system on one mesh: their values, integrals and norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from operator import attrgetter
from typing import Any

import numpy as np

from numgp.arrays import Array, Orders
from numgp.engines.galerkin.grid.kronecker import Tiles, product
from numgp.engines.galerkin.grid.quadrature import Density, Quadrature, quadrature
from numgp.engines.galerkin.grid.waves import is_even_circle, waves
from numgp.engines.galerkin.roughness import errors_of_jumps, top_jumps
from numgp.engines.galerkin.system import Region, System
from numgp.posterior.trajectory import Mesh
from numgp.posterior.windows import padded
from numgp.problem.symbols import TIME
from numgp.splines import Axis, along, along_axis


class GridSpace:
    """The tensor-product splines of every block on one mesh. `Stepper` states what the march asks of them.

    The march holds *columns* (size, ...). The step holds *rows* (..., size), and values (..., *points). Along
    the axes with `waves`, rows are of Fourier features.
    """

    def __init__(self, system: System, mesh: Mesh, density: Density | None = None) -> None:
        self.system, self.mesh, self.slices = system, mesh, system.blocks.slices(mesh)
        self.size, self.density = self.slices[-1].stop, density or Density()
        self.volume: Region = (None,) * len(mesh)
        self.waves = [index for index, axis in enumerate(mesh) if self.density.waves and is_even_circle(axis)]
        self._rules: dict[tuple[bool, Region], list[Quadrature]] = {}

    def rules(self, block: int, region: Region) -> list[Quadrature]:
        uniform = self.system.blocks.uniform[block]
        if (uniform, region) not in self._rules:
            pairs = zip(self.mesh, region, strict=True)
            self._rules[uniform, region] = [
                (waves if index in self.waves else quadrature)(axis, uniform, end, self.density)
                for index, (axis, end) in enumerate(pairs)
            ]
        return self._rules[uniform, region]

    def shape(self, region: Region) -> tuple[int, ...]:
        return tuple(len(rule.points) for rule in self.rules(0, region))

    def grid(self, region: Region, times: Array) -> dict[str, Array]:
        points = (rule.points for rule in self.rules(0, region))
        return {**dict(zip(self.system.blocks.coordinates, points, strict=True)), TIME: times}

    def tensor(self, block: int, rows: Array) -> Array:
        """A view of one block of rows, in the shape (..., n_1, ..., n_d)."""
        shape = [1] * len(self.mesh) if self.system.blocks.uniform[block] else [axis.size for axis in self.mesh]
        return rows[..., self.slices[block]].reshape(*rows.shape[:-1], *shape)

    def evaluate(self, block: int, orders: Orders, region: Region, rows: Array) -> Array:
        """A derivative of one block of rows on a region."""
        return product(list(map(Quadrature.trial, self.rules(block, region), orders)), self.tensor(block, rows))

    def integrate(self, block: int, test: Orders, region: Region, values: Array) -> Array:
        """The integrals of values against a derivative of the block's splines, as a `tensor`."""
        return product(list(map(Quadrature.test, self.rules(block, region), test)), values)

    def per_weight(self, by_block: Sequence[Any] | Array, axis: int = 0) -> Array:
        """One entry for each weight, from one for each block."""
        return np.asarray(by_block).repeat([part.stop - part.start for part in self.slices], axis=axis)

    def largest(self, rows: Array) -> Array:
        """The greatest magnitude in each block over all stages, from (..., stages, size) to (..., blocks)."""
        if self.waves:
            return np.stack([self._amplitudes(block, rows) for block in range(len(self.slices))], axis=-1)
        starts = [part.start for part in self.slices]
        return np.maximum(np.maximum.reduceat(rows, starts, -1), -np.minimum.reduceat(rows, starts, -1)).max(axis=-2)

    def rows_of(self, columns: Array) -> Array:
        """A copy of columns (size, ...) as rows, whose other axes are in reverse."""
        return self._convert(np.array(columns.T, order="C"), attrgetter("from_weights"))

    def columns_of(self, rows: Array) -> Array:
        return self._convert(rows.copy() if self.waves else rows, attrgetter("to_weights")).T

    def _convert(self, rows: Array, matrix_of: Callable[[Quadrature], Tiles]) -> Array:
        for block in range(len(self.slices)) if self.waves else ():
            values = own = self.tensor(block, rows)
            for axis in self.waves:
                values = matrix_of(self.rules(block, self.volume)[axis]).along(values, axis - len(self.mesh))
            own[...] = values
        return rows

    def _amplitudes(self, block: int, rows: Array) -> Array:
        """The waves of a field add up to about twice their root mean square."""
        own, axes = self.tensor(block, rows), [rows.ndim - 1 + axis for axis in self.waves]
        every = list(range(own.ndim))
        squares = np.einsum(own, every, own, every, [axis for axis in every if axis not in axes])
        return 2 * np.sqrt(squares.reshape(*rows.shape[:-2], -1).max(axis=-1))

    @cached_property
    def integrals(self) -> Array:
        return spline_integrals(self.mesh)

    def means(self, columns: Array) -> Array:
        """The mean over the domain of each block of columns (size, k), shape (blocks, k)."""
        parts = (columns[part] for part in self.slices)
        return np.array([part[0] if len(part) == 1 else self.integrals @ part for part in parts])

    def norms(self, columns: Array) -> Array:
        squares, rows = np.zeros((len(self.slices), columns.shape[1])), np.ascontiguousarray(columns.T)
        for block, unknown in enumerate(self.system.unknowns):
            for orders in measured_orders(unknown.measured, len(self.mesh)):
                rules, own = self.rules(block, self.volume), self.tensor(block, rows)
                grams = [rule.pairs(order, rule, order) for rule, order in zip(rules, orders, strict=True)]
                squares[block] += (own * product(grams, own)).reshape(len(rows), -1).sum(axis=1)
        return np.sqrt(np.abs(squares))

    def moments(self, columns: Array) -> Array:
        means = self.means(columns[:, :1])[:, 0]
        centred = columns[:, :2].copy()
        centred[:, 0] -= self.per_weight(means)
        means *= [unknown.measured == 0 for unknown in self.system.unknowns]
        return np.column_stack([means, padded(self.norms(centred) ** 2, 2)])

    def interval_errors(self, columns: Array, allowed: Array) -> list[Array]:
        units, errors = np.where(allowed > 0, allowed, np.inf), [np.zeros(axis.widths.size) for axis in self.mesh]
        for block, unknown in enumerate(self.system.unknowns):
            if unknown.measured is None or self.system.blocks.uniform[block]:
                continue
            own = columns[self.slices[block]] / units[block, : columns.shape[2]]
            own = own.reshape(*(axis.size for axis in self.mesh), -1)
            for index, axis in enumerate(self.mesh):
                squares = along_axis(partial(top_jumps, axis), own, index) ** 2
                for other in reversed(range(len(self.mesh))):
                    if other != index:
                        squares = np.tensordot(squares, self.mesh[other].integrals, (other, 0))
                errors[index] = np.maximum(errors[index], errors_of_jumps(axis, squares.max(axis=1), unknown.measured))
        return errors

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


def spline_integrals(axes: Sequence[Axis]) -> Array:
    """The mean over these axes of each of their tensor-product splines."""
    return reduce(np.multiply.outer, (axis.integrals for axis in axes), np.ones(())).ravel()


def measured_orders(measured: int | None, axes: int) -> list[Orders]:
    """The derivatives that make up the norm of a block."""
    if measured is None:
        return []
    return [tuple(int(axis == other) for other in range(axes)) for axis in range(axes)] if measured else [(0,) * axes]
