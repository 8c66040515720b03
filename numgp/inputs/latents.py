"""Coefficients, sources, boundary values and initial states, as functions of standard normal latent variables."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import scipy.sparse
from sympy import Expr

from numgp.arrays import Array, Box, Points
from numgp.gp.random_field import RandomField
from numgp.problem.known import PythonFunction
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet
from numgp.splines import along_axis
from numgp.splines.basis import evaluate

Grid = Mapping[str, Array]
"""Flat points along each coordinate, time last. A quantity on it has one array axis for each, of length 1 if unused."""
Maps = Mapping[str, Any]
"""For some coordinates of a grid, an operator on values at its points, as `along` takes them."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a run takes as given: the coordinates of a `box`, Python `functions`, and `random` fields.

    It alone numbers the `count` latents: those of a field begin at its entry in `firsts`. They stand at `latents`,
    which is one vector, or a row for each member of an ensemble, or None for zero. The first so many are `shared`
    with other experiments.
    """

    box: Box
    functions: Mapping[str, PythonFunction] = field(default_factory=dict)
    random: Mapping[str, RandomField] = field(default_factory=dict)
    firsts: Mapping[str, int] = field(default_factory=dict)
    count: int = 0
    latents: Array | None = None
    shared: int = 0

    def with_random(self, fields: Mapping[str, RandomField]) -> Inputs:
        """With further fields, which share as many new latents as their factors have columns."""
        (added,) = {item.factor.shape[1] for item in fields.values()}
        firsts = {**self.firsts, **dict.fromkeys(fields, self.count)}
        return replace(self, random={**self.random, **fields}, firsts=firsts, count=self.count + added)

    def only(self, kept: Collection[str]) -> Inputs:
        """Some of the random fields under the same numbering, and no Python function: what a solution can store."""
        random = {name: item for name, item in self.random.items() if name in kept}
        return replace(self, functions={}, random=random, firsts={name: self.firsts[name] for name in random})

    def frozen(self) -> Inputs:
        """With every field known, as it is at these latents."""
        random = {
            name: replace(item, mean=self.weights[name], factor=np.empty((len(item.mean), 0)))
            for name, item in self.random.items()
        }
        return Inputs(self.box, self.functions, random, dict.fromkeys(random, 0))

    def at(self, latents: Array | None) -> Inputs:
        return replace(self, latents=latents)

    @property
    def span(self) -> tuple[float, float]:
        return self.box[TIME]

    @property
    def duration(self) -> float:
        return self.span[1] - self.span[0]

    @property
    def nominal(self) -> Array:
        return np.zeros(self.count) if self.latents is None else self.latents

    def slice_of(self, name: str) -> slice:
        """The numbers of a field's latents."""
        return slice(self.firsts[name], self.firsts[name] + self.random[name].factor.shape[1])

    def owns(self, name: str, ids: Array) -> Array:
        """The places in a list of latents' numbers at which those of a field stand."""
        own = self.slice_of(name)
        return np.flatnonzero((ids >= own.start) & (ids < own.stop))

    def columns(self, name: str, ids: Array, rows: slice = slice(None)) -> Array:
        """Dense columns of a field's factor, for some of its own latents."""
        chosen = self.random[name].factor[:, ids - self.firsts[name]][rows]
        return chosen.toarray() if scipy.sparse.issparse(chosen) else chosen

    @cached_property
    def scalars(self) -> dict[str, RandomField]:
        return {name: item for name, item in self.random.items() if item.quantiles is not None}

    @property
    def scalar_directions(self) -> Array:
        """For each uncertain scalar, the unit vector of the latents along which it changes."""
        directions = np.zeros((len(self.scalars), self.count))
        for direction, (name, item) in zip(directions, self.scalars.items(), strict=True):
            direction[self.slice_of(name)] = item.factor[0] / (np.linalg.norm(item.factor) or 1.0)
        return directions

    @property
    def scalar_basis(self) -> Array:
        """Orthonormal rows that span those directions, which an earlier solution may have correlated."""
        return np.linalg.qr(self.scalar_directions.T)[0].T

    @property
    def extreme_rows(self) -> Array:
        """Of several rows of latents, those at both ends of each scalar, or without any the one furthest out."""
        rows = self.nominal
        scores = self.scalar_directions @ rows.T
        ends = np.union1d(scores.argmin(axis=1), scores.argmax(axis=1))
        return rows[ends if ends.size else [np.linalg.norm(rows, axis=1).argmax()]]

    def __contains__(self, name: str) -> bool:
        return name in self.box or name in self.functions or name in self.random

    def coordinates(self, name: str) -> tuple[str, ...]:
        """The coordinates on which an input depends. A coordinate is an input too."""
        return (name,) if name in self.box else (self.functions.get(name) or self.random[name]).coordinates

    @cached_property
    def weights(self) -> dict[str, Array]:
        """The spline weights of each random field, shape (weights,), or (weights, members)."""
        if self.latents is None:
            return {name: item.mean for name, item in self.random.items()}
        return {
            name: ((item.factor @ self.latents[..., self.slice_of(name)].T).T + item.mean).T
            for name, item in self.random.items()
        }

    def at_points(self, jet: Jet, points: Points) -> Array:
        """An input at points that broadcast. A random one has a leading axis for the members, if there are several."""
        if jet.name in self.box:
            return points[jet.name]
        if jet.name in self.functions:
            return self.functions[jet.name].derivative(points, jet.by, self.box)
        item, arrays = self.random[jet.name], np.broadcast_arrays(*points.values())
        if jet.name in self.scalars:
            return np.multiply.outer(self._scalar_values[jet.name][0], np.ones(arrays[0].shape))
        flat = {name: array.ravel() for name, array in zip(points, arrays, strict=True)}
        values = item.value(item.combine(self.weights[jet.name], flat, jet.by).T)
        return values.reshape(*values.shape[:-1], *arrays[0].shape)

    def evaluate(self, expressions: Sequence[Expr], points: Points) -> Array:
        """Formulas of the inputs at points that broadcast, for one vector of latents; shape (expressions, *points)."""
        program, shape = Program(expressions), np.broadcast_shapes(*map(np.shape, points.values()))
        results = program({jet: self.at_points(jet, points) for jet in program.inputs})
        return np.array([np.broadcast_to(result, shape) for result in results])

    def function_of(self, expression: Expr) -> Callable[[Points], Array]:
        """A formula of the inputs as a function of points that broadcast. Other names get an arbitrary value."""
        program = Program([expression])
        return lambda points: program(
            {jet: self.at_points(jet, points) if jet.name in self else np.euler_gamma for jet in program.inputs}
        )[0]

    def on_grid(self, jet: Jet, grid: Grid) -> Array:
        if jet.name in self.scalars:
            return self._scalar_values[jet.name].reshape([1] * len(grid))
        if jet.name in self.random:
            weights = self.weights[jet.name]
            score = self._spline(jet, grid, lambda rows: weights[rows, None], {})[..., 0]
            return self.random[jet.name].value(score)
        points = {name: points.reshape([-1 if name == other else 1 for other in grid]) for name, points in grid.items()}
        if jet.name in points:
            return points[jet.name]
        return self.functions[jet.name].derivative(points, jet.by, self.box)

    def tangent(self, jet: Jet, grid: Grid, columns: Columns, then: Maps | None = None) -> tuple[Array, Array]:
        """The columns that a random field moves, and its derivative along each: shape (*grid, moved).

        The maps of `then` act on it axis by axis, so that it need never stand on the whole grid.
        """
        own, first = self.owns(jet.name, columns.ids), int(columns.has_test)
        typical, moved = self._typical[jet.name][:, None][:, :first], np.concatenate([np.arange(first), own + first])

        def weights(rows: slice) -> Array:
            return (
                np.hstack([typical[rows], self.columns(jet.name, columns.ids[own], rows)])
                if own.size
                else typical[rows]
            )

        if not moved.size:
            return own, np.empty((*[1] * len(grid), 0))
        if jet.name not in self.scalars:
            return moved, self._spline(jet, grid, weights, then or {})
        slopes = (self._scalar_slopes[jet.name] * weights(slice(None))).reshape(*[1] * len(grid), -1)
        return moved, mapped(slopes, grid, then or {})

    @cached_property
    def _scalar_values(self) -> dict[str, Array]:
        return {name: item.value(self.weights[name]) for name, item in self.scalars.items()}

    @cached_property
    def _scalar_slopes(self) -> dict[str, Array]:
        return {name: item.value(self.weights[name], order=1) for name, item in self.scalars.items()}

    @property
    def test_latents(self) -> Array:
        """Every latent at ±1: a deviation as large and as rough as the band, in one column."""
        return _signs(self.count)

    @cached_property
    def _typical(self) -> dict[str, Array]:
        return {name: item.factor @ self.test_latents[self.slice_of(name)] for name, item in self.random.items()}

    def _spline(self, jet: Jet, grid: Grid, weights: Callable[[slice], Array], then: Maps) -> Array:
        """Columns of spline weights on a grid. Of a long record in time, only the rows in use are asked for."""
        item = self.random[jet.name]
        if item.coordinates == (TIME,):
            (axis,), times = item.axes, grid[TIME]
            first, last = np.searchsorted(axis.breaks[1:-1], (times.min(), times.max()), side="right").tolist()
            knots = axis.knots[first : last + 2 * axis.degree + 2]
            chosen = weights(slice(first, last + axis.degree + 1))
            result = evaluate(knots, axis.degree, np.ascontiguousarray(chosen), times, jet.by.count(TIME))
        else:
            pairs = zip(item.coordinates, item.axes, strict=True)
            operators = [partial(axis.evaluate, x=grid[name], order=jet.by.count(name)) for name, axis in pairs]
            result = weights(slice(None)).reshape(*(axis.size for axis in item.axes), -1)
            # Time goes first, since a step asks for little of it.
            for index, name in reversed(list(enumerate(item.coordinates))):
                result = along_axis(operators[index], result, index)
                result = along_axis(then[name], result, index) if name in then else result
        lengths = dict(zip(item.coordinates, result.shape, strict=False))
        others = {name: then[name] for name in then.keys() - lengths}
        return mapped(result.reshape([lengths.get(name, 1) for name in grid] + [-1]), grid, others)

    def lifetimes(self, used: set[str]) -> Array:
        """When each latent begins and ceases to act, (count, 2). One in no `used` input acts only at the start.

        A sparse factor is that of a long record, whose last axis is time.
        """
        lifetimes = np.full((self.count, 2), -math.inf)
        lifetimes[: self.shared, 1] = math.inf
        for name in used & self.random.keys():
            item = self.random[name]
            lifetimes[self.slice_of(name), 1] = math.inf
            if scipy.sparse.issparse(item.factor):
                factor, axis = item.factor, item.axes[-1]
                filled, splines = np.flatnonzero(np.diff(factor.indptr)), factor.indices % axis.size
                first, last = (f.reduceat(splines, factor.indptr[filled]) for f in (np.minimum, np.maximum))
                lifetimes[self.firsts[name] + filled] = np.column_stack(
                    [axis.knots[first], axis.knots[last + axis.degree + 1]]
                )
        return lifetimes


def mapped(values: Array, grid: Grid, maps: Maps) -> Array:
    """Values that broadcast to (*grid, k), after the maps. What is constant along an axis is not spread out first."""
    values = values.reshape(*[1] * (len(grid) + 1 - values.ndim), *values.shape)
    for index, name in sorted(enumerate(grid), key=lambda pair: -values.shape[pair[0]]) if maps else ():
        if name in maps and values.shape[index] > 1:
            values = along_axis(maps[name], values, index)
        elif name in maps:
            ones = along_axis(maps[name], np.ones((len(grid[name]), 1)), 0)
            values = values * ones.reshape(-1, *[1] * (len(grid) - index))
    return values


@lru_cache(maxsize=8)
def _signs(count: int) -> Array:
    return np.random.default_rng(1).choice([-1.0, 1.0], count)


@dataclass(frozen=True)
class Columns:
    """The tangent columns that a run carries after its mean.

    The first is the *test direction*, the response to one typical deviation of all latents; error control watches it in
    place of the whole factor. Then follows one for each of the `ids`: a latent's number, or -1 for a mixture of spent
    ones. A `part` of them may lack the first.
    """

    ids: Array
    has_test: bool = True

    @property
    def count(self) -> int:
        return self.has_test + self.ids.size

    def part(self, chosen: slice) -> Columns:
        return Columns(self.ids[max(chosen.start - 1, 0) : chosen.stop - 1], chosen.start == 0)
