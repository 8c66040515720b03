"""What a run on cells needs to know, and its formulas evaluated for many draws of the inputs at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.marching.inputs import Inputs
from numgp.posterior.cell_trajectory import Partition
from numgp.posterior.result import Dataset
from numgp.problem.parser import Scope
from numgp.problem.program import Program
from numgp.problem.survey import survey
from numgp.problem.symbols import TIME, Jet, names
from numgp.splines import gauss_rule

Flow = Callable[[Array, float], tuple[Array, float]]
"""(averages of shape (cells, runs), time) → their rate of change, and the *pace*: 1 / the longest safe Euler step."""


@dataclass(frozen=True, eq=False)
class Model:
    """Fields on `ranges` of one coordinate, their `initial` state, and the `flow` that moves them.

    `forcing` are the formulas at whose jumps in time a step must end. `check` refuses averages that lack a boundary
    value. A run that continues an ensemble has its runs'
    leading latents in `design`; adding `lag` to them gives the start of the run on half the cells.
    """

    coordinate: str
    ranges: Mapping[str, tuple[float, float]]
    periodic: bool
    bounds: Mapping[str, tuple[float, float]]
    scope: Scope
    inputs: Inputs
    initial: Mapping[str, Expr]
    forcing: Sequence[Expr]
    flow: Callable[[Partition, Draws], Flow]
    datasets: Mapping[str, Dataset]
    junctions: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] | None = None
    check: Callable[[Partition, Draws], Callable[[Array, float], None]] | None = None
    design: Array | None = None
    lag: Array | None = None

    @property
    def span(self) -> tuple[float, float]:
        return self.inputs.box[TIME]

    def partition(self, cells: float) -> Partition:
        """About this many cells for a field of average length, all of about one width."""
        width = np.mean([high - low for low, high in self.ranges.values()]) / cells
        counts = {name: max(2, round((high - low) / width)) for name, (low, high) in self.ranges.items()}
        return Partition(self.coordinate, self.ranges, counts, self.periodic)

    def start(self, partition: Partition, draws: Draws) -> Array:
        """The initial averages, shape (cells, runs), by a quadrature that breaks where the initial state does."""
        parts = []
        for name, expression in self.initial.items():
            edges = partition.axes[name].edges
            x, weights = gauss_rule(np.union1d(edges, self._breaks[name]), 3)
            (values,) = draws.formulas([expression], self.coordinate, x)(self.span[0])
            values = np.broadcast_to(values, (x.size, draws.count))
            for place in x[~np.isfinite(values).all(axis=1)][:1]:
                raise InputError(f"The initial state of {name} is not finite at {self.coordinate} = {place:.6g}.")
            first = np.searchsorted(x, edges[:-1])
            sums = np.add.reduceat(weights[:, None] * values.clip(*self.bounds.get(name, (-np.inf, np.inf))), first)
            parts.append(sums / np.add.reduceat(weights, first)[:, None])
        return np.concatenate(parts)

    @cached_property
    def jumps(self) -> Array:
        """The times at which the forcing jumps."""
        found = [np.empty(0)]
        for expression in self.forcing:
            if any(TIME in self.inputs.coordinates(name) for name in names(expression) - self.ranges.keys()):
                found.append(survey(self._at_mean(expression), self.inputs.box, TIME, 1.0).jumps)
        return np.unique(np.concatenate(found))

    @cached_property
    def _breaks(self) -> dict[str, Array]:
        breaks = {}
        for name, expression in self.initial.items():
            if process := self.inputs.processes.get(str(expression)):
                breaks[name] = process.axes[0].edges if process.axes else np.empty(0)
            else:
                function, box = self._at_mean(expression), {self.coordinate: self.ranges[name]}
                breaks[name] = survey(function, box, self.coordinate, 1e-7).breaks
        return breaks

    def _at_mean(self, expression: Expr) -> Callable[[Mapping[str, Array]], Array]:
        """An expression as a function of the coordinates, with the latents at zero and any value for the fields."""
        program, start = Program([expression]), {TIME: np.array(self.span[0])}

        def value(jet: Jet, points: Mapping[str, Array]) -> Array | float:
            return np.euler_gamma if jet.name in self.ranges else self.inputs.at_points(jet, {**start, **points})

        return lambda points: program({jet: value(jet, points) for jet in program.inputs})[0]


class Draws:
    """The inputs for each row of `latents`. In all that it returns, the last axis is that of the runs."""

    def __init__(self, inputs: Inputs, latents: Array) -> None:
        self.inputs, self.count = inputs, len(latents)
        self._weights = {
            name: process.mean[:, None] + process.factor @ latents[:, process.latents].T
            for name, process in inputs.processes.items()
        }

    def at(self, jet: Jet, points: Mapping[str, Array]) -> Array:
        """An input at p flat points, shape (p, runs) or (p, 1)."""
        if jet.name in points:
            return points[jet.name][:, None]
        if process := self.inputs.processes.get(jet.name):
            return process.value(process.basis(points, jet.by) @ self._weights[jet.name])
        return np.broadcast_to(self.inputs.at_points(jet, points), points[TIME].shape)[:, None]

    def values(self, jets: Sequence[Jet], coordinate: str, x: Array) -> Callable[[float], dict[Jet, Any]]:
        """The inputs among these jets at the places x, as a function of time. Steady ones are computed once."""
        inputs = self.inputs
        given = [jet for jet in jets if jet.name in (*inputs.box, *inputs.functions, *inputs.processes)]
        moving = [jet for jet in given if TIME in inputs.coordinates(jet.name)]

        def at(chosen: Sequence[Jet], time: float) -> dict[Jet, Any]:
            points = {coordinate: x, TIME: np.full(x.size, time)} if chosen else {}
            return {jet: self.at(jet, points) for jet in chosen}

        steady = at([jet for jet in given if jet not in moving], inputs.box[TIME][0])
        return lambda time: steady | at(moving, time)

    def formulas(self, expressions: Sequence[Expr], coordinate: str, x: Array) -> Callable[[float], list[Any]]:
        """Expressions of the inputs at the places x, as a function of time."""
        program = Program(expressions)
        values = self.values(program.inputs, coordinate, x)
        return lambda time: program(values(time))
