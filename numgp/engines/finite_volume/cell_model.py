"""What a run on cells needs to know, and its formulas evaluated for many members at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr

from numgp.arrays import Array, Box
from numgp.errors import InputError
from numgp.gp.random_field import RandomField
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import CURVE_DEGREE, Partition
from numgp.problem.program import Program
from numgp.problem.survey import Survey, survey
from numgp.problem.symbols import TIME, Jet, names
from numgp.splines import Axis, gauss_rule

# Of a field's range. The narrowest splines hold a lower jump to the default tolerance.
_CLEAR_JUMP = 0.02


class Flow(ABC):
    """What moves the averages of some members on one partition."""

    @abstractmethod
    def __call__(self, averages: Array, time: float) -> tuple[Array, float]:
        """The rate of change of averages (cells, members), and the *pace*: 1 / the longest safe Euler step."""

    def check_sides(self, averages: Array, time: float) -> None:  # noqa: B027
        """Refuse a side that lacks a value for what enters there."""


@dataclass(frozen=True, eq=False)
class CellModel:
    """A problem on one axis, and its `flow`. `forcing` are the formulas at whose jumps in time a step must end."""

    ivp: InitialValueProblem
    forcing: Sequence[Expr]
    flow: Callable[[Partition, Inputs], Flow]

    @property
    def coordinate(self) -> str:
        return self.ivp.dynamics.space[0]

    @cached_property
    def ranges(self) -> Box:
        return {name: self.ivp.dynamics.reach(name)[self.coordinate] for name in self.ivp.dynamics.fields}

    def partition(self, cells: float) -> Partition:
        """About this many cells for a field of average length, all of about one width."""
        width = np.mean([high - low for low, high in self.ranges.values()]) / cells
        counts = {name: max(2, round((high - low) / width)) for name, (low, high) in self.ranges.items()}
        return Partition(self.coordinate, self.ranges, counts, self.coordinate in self.ivp.dynamics.periodic)

    def start(self, partition: Partition, inputs: Inputs) -> Array:
        """The initial averages, shape (cells, members), by a quadrature that breaks where the initial state does."""
        inputs, parts = replace(inputs, random={name: _by_cell(item) for name, item in inputs.random.items()}), []
        for name in self.ranges:
            edges = partition.axes[name].edges
            x, weights = gauss_rule(np.union1d(edges, self._surveys[name].breaks), 3)
            (values,) = formulas_at(inputs, [self.ivp.start[name]], self.coordinate, x)(inputs.span[0])
            values = np.broadcast_to(values, (x.size, len(inputs.nominal)))
            for place in x[~np.isfinite(values).all(axis=1)][:1]:
                raise InputError(f"The initial state of {name} is not finite at {self.coordinate} = {place:.6g}.")
            first, bounds = np.searchsorted(x, edges[:-1]), self.ivp.dynamics.bounds.get(name, (-np.inf, np.inf))
            sums = np.add.reduceat(weights[:, None] * values.clip(*bounds), first)
            parts.append(sums / np.add.reduceat(weights, first)[:, None])
        return np.concatenate(parts)

    @cached_property
    def jumps(self) -> Array:
        """The times at which the forcing jumps."""
        inputs, found = self.ivp.inputs, [np.empty(0)]
        for expression in self.forcing:
            if any(TIME in inputs.coordinates(name) for name in names(expression) if name in inputs):
                found.append(survey(inputs.function_of(expression), inputs.box, TIME, 1.0).jumps)
        return np.unique(np.concatenate(found))

    @property
    def starts_with_jump(self) -> bool:
        inputs = self.ivp.inputs
        for name, seen in self._surveys.items():
            near = 1e-9 * np.ptp(self.ranges[name])
            x = np.concatenate([seen.jumps - near, seen.jumps + near, np.linspace(*self.ranges[name], 101)[1:-1]])
            (values,) = inputs.evaluate([self.ivp.start[name]], {self.coordinate: x, TIME: np.array(inputs.span[0])})
            before, after = values[: 2 * seen.jumps.size].reshape(2, -1)
            if np.any(np.abs(after - before) > _CLEAR_JUMP * np.ptp(values)):
                return True
        return False

    @cached_property
    def _surveys(self) -> dict[str, Survey]:
        inputs, surveys = self.ivp.inputs, {}
        for name, expression in self.ivp.start.items():
            if item := inputs.random.get(str(expression)):
                surveys[name] = Survey(np.empty(0), item.axes[0].edges if item.axes else np.empty(0))
            else:
                box = {self.coordinate: self.ranges[name], TIME: (inputs.span[0],) * 2}
                surveys[name] = survey(inputs.function_of(expression), box, self.coordinate, 1e-7)
        return surveys


def is_curve_of_cells(item: RandomField) -> bool:
    """Whether a start is what an earlier run on cells has left."""
    return [axis.degree for axis in item.axes] == [CURVE_DEGREE]


def _by_cell(item: RandomField) -> RandomField:
    """The weights of such a curve are the averages themselves. Taking those keeps its shocks sharp."""
    if not is_curve_of_cells(item):
        return item
    (axis,) = item.axes
    rows = (np.arange(axis.widths.size) + 1) % axis.size
    return replace(item, axes=(Axis(axis.edges, degree=0),), mean=item.mean[rows], factor=item.factor[rows])


def inputs_at(inputs: Inputs, jets: Sequence[Jet], coordinate: str, x: Array) -> Callable[[float], dict[Jet, Any]]:
    """The inputs among these jets at the places x, as a function of time; each of shape (p, members) or (p, 1)."""
    given = [jet for jet in jets if jet.name in inputs]
    moving = [jet for jet in given if TIME in inputs.coordinates(jet.name)]

    def at(chosen: Sequence[Jet], time: float) -> dict[Jet, Any]:
        points = {coordinate: x, TIME: np.full(x.size, time)} if chosen else {}
        values = (np.atleast_2d(inputs.at_points(jet, points)) for jet in chosen)
        return {jet: np.broadcast_to(rows, (len(rows), x.size)).T for jet, rows in zip(chosen, values, strict=True)}

    steady = at([jet for jet in given if jet not in moving], inputs.span[0])
    return lambda time: steady | at(moving, time)


def formulas_at(inputs: Inputs, expressions: Sequence[Expr], coordinate: str, x: Array) -> Callable[[float], list[Any]]:
    """Expressions of the inputs at the places x, as a function of time."""
    program = Program(expressions)
    values = inputs_at(inputs, program.inputs, coordinate, x)
    return lambda time: program(values(time))
