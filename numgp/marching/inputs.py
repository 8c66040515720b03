"""Coefficients, sources, boundary values and initial states, as functions of standard normal latent variables."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from numgp.arrays import Array
from numgp.posterior.process import InputProcess
from numgp.problem.known import PythonFunction
from numgp.problem.symbols import TIME, Jet
from numgp.splines import along

Grid = Mapping[str, Array]
"""Flat points along each coordinate, time last. A quantity on it has one array axis for each, of length 1 if unused."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """Everything that a run takes as given, with the latent variables at `latents`, or at zero if that is None."""

    box: Mapping[str, tuple[float, float]]
    functions: Mapping[str, PythonFunction] = field(default_factory=dict)
    processes: Mapping[str, InputProcess] = field(default_factory=dict)
    latents: Array | None = None

    @property
    def count(self) -> int:
        """The number of latent variables."""
        return max((process.latents.stop for process in self.processes.values()), default=0)

    @property
    def nominal(self) -> Array:
        return np.zeros(self.count) if self.latents is None else self.latents

    @property
    def scalar_directions(self) -> Array:
        """For each uncertain scalar, the unit vector of the latents along which it changes."""
        scalars = [process for process in self.processes.values() if process.quantiles is not None]
        directions = np.zeros((len(scalars), self.count))
        for direction, process in zip(directions, scalars, strict=True):
            direction[process.latents] = process.factor[0] / (np.linalg.norm(process.factor) or 1.0)
        return directions

    def at(self, latents: Array | None) -> Inputs:
        return replace(self, latents=latents)

    def coordinates(self, name: str) -> tuple[str, ...]:
        """The coordinates on which an input depends. A coordinate is an input too."""
        return (name,) if name in self.box else (self.functions.get(name) or self.processes[name]).coordinates

    @cached_property
    def weights(self) -> dict[str, Array]:
        """The spline weights of each process."""
        return {
            name: process.mean
            if self.latents is None
            else process.mean + process.factor @ self.latents[process.latents]
            for name, process in self.processes.items()
        }

    def on_grid(self, jet: Jet, grid: Grid) -> Array:
        if jet.name in self.processes:
            weights = self.weights[jet.name]
            score = self._spline(jet, grid, lambda rows: weights[rows, None])[..., 0]
            return self.processes[jet.name].value(score)
        points = {name: points.reshape([-1 if name == other else 1 for other in grid]) for name, points in grid.items()}
        if jet.name in points:
            return points[jet.name]
        return self.functions[jet.name].derivative(points, jet.by, self.box)

    def at_points(self, jet: Jet, points: Mapping[str, Array]) -> Array:
        """An input at points that broadcast."""
        if jet.name in self.box:
            return points[jet.name]
        if jet.name in self.functions:
            return self.functions[jet.name].derivative(points, jet.by, self.box)
        process, arrays = self.processes[jet.name], np.broadcast_arrays(*points.values())
        flat = {name: array.ravel() for name, array in zip(points, arrays, strict=True)}
        return process.value(process.basis(flat, jet.by) @ self.weights[jet.name]).reshape(arrays[0].shape)

    def tangent(self, jet: Jet, grid: Grid, columns: Columns) -> tuple[Array, Array]:
        """The columns that a process moves, and its derivative along each: shape (*grid, moved)."""
        process = self.processes[jet.name]
        own = process.owns(columns.ids)
        typical = self._typical[jet.name]

        def weights(rows: slice) -> Array:
            return (
                np.column_stack([typical[rows], process.columns(columns.ids[own], rows)])
                if own.size
                else typical[rows, None]
            )

        slope = 1.0 if process.axes else process.value(self.weights[jet.name], order=1)
        return np.append(0, own + 1), slope * self._spline(jet, grid, weights)

    @cached_property
    def _typical(self) -> dict[str, Array]:
        # Every latent at ±1: a deviation as large and as rough as the band, in one column.
        signs = np.random.default_rng(1).choice([-1.0, 1.0], self.count)
        return {name: process.factor @ signs[process.latents] for name, process in self.processes.items()}

    def _spline(self, jet: Jet, grid: Grid, weights: Callable[[slice], Array]) -> Array:
        """Columns of spline weights on a grid. Of a long record in time, only the rows in use are asked for."""
        process = self.processes[jet.name]
        rows, shape, matrices = slice(None), [], []
        for name, axis in zip(process.coordinates, process.axes, strict=True):
            index, values = axis.indices(grid[name]), axis.values(grid[name], jet.by.count(name))
            if process.coordinates == (TIME,):
                rows = slice(index.min(), index.max() + 1)
                matrices.append(np.zeros((len(index), rows.stop - rows.start)))
                np.put_along_axis(matrices[-1], index - rows.start, values, axis=1)
            else:
                matrices.append(axis.scatter(index, values))
            shape.append(matrices[-1].shape[1])
        chosen = weights(rows)
        result = along(matrices, chosen.reshape(*shape, chosen.shape[1]))
        return result.reshape([len(grid[name]) if name in process.coordinates else 1 for name in grid] + [-1])

    def lifetimes(self, used: set[str]) -> Array:
        """When each latent begins and ceases to act, (count, 2). One in no `used` input acts only at the start."""
        lifetimes = np.full((self.count, 2), -math.inf)
        for name in used & self.processes.keys():
            process = self.processes[name]
            lifetimes[process.latents, 1] = math.inf
            if scipy.sparse.issparse(process.factor):
                factor, (axis,) = process.factor, process.axes
                filled = np.flatnonzero(np.diff(factor.indptr))
                first, last = (f.reduceat(factor.indices, factor.indptr[filled]) for f in (np.minimum, np.maximum))
                lifetimes[process.first + filled] = np.column_stack(
                    [axis.knots[first], axis.knots[last + axis.degree + 1]]
                )
        return lifetimes


@dataclass(frozen=True)
class Columns:
    """The tangent columns that a run carries after its mean.

    The first is the *witness*, the response to one typical deviation of all latents; error control watches it in place
    of the whole factor. Then follows one for each entry of `ids`: a latent's number, or -1 for a mixture of spent ones.
    """

    ids: Array

    @property
    def count(self) -> int:
        return 1 + self.ids.size
