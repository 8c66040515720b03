"""What a run on cells needs to know, and the averages from which it starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from sympy import Expr

from numgp.arrays import Array, Box
from numgp.engines.finite_volume.flow import Flow
from numgp.errors import InputError
from numgp.gp.random_field import RandomField
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import CURVE_DEGREE, Partition
from numgp.problem.program import Program
from numgp.problem.survey import Survey, sampled_survey
from numgp.problem.symbols import TIME, names
from numgp.splines import Axis, gauss_rule

# Of a field's range. The narrowest splines hold a lower jump to the default tolerance.
_CLEAR_JUMP = 0.02


@dataclass(frozen=True, eq=False)
class CellModel:
    """A problem on one axis, and its `flow`. `forcing` are the formulas at whose jumps in time a step must end.

    `check_sides` refuses averages (cells, members) at a time if a side lacks a value for what enters there.
    Nothing enters or leaves a model that `is_closed`.
    """

    ivp: InitialValueProblem
    forcing: Sequence[Expr]
    flow: Callable[[Partition, Inputs], Flow]
    check_sides: Callable[[Partition, Inputs, Array, float], None] | None = None
    is_closed: bool = False
    _rules: dict[tuple[str, int], tuple[Array, Array, Array]] = field(default_factory=dict, init=False)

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
            x, weights, firsts = self._rule(partition, name)
            program, points = self._starts[name], {self.coordinate: x, TIME: np.full(x.size, inputs.span[0])}
            (values,) = program({jet: inputs.at_points(jet, points) for jet in program.inputs})
            values = np.broadcast_to(values, (len(inputs.nominal), x.size))
            for place in x[~np.isfinite(values).all(axis=0)][:1]:
                raise InputError(f"The initial state of {name} is not finite at {self.coordinate} = {place:.6g}.")
            bounds = self.ivp.dynamics.bounds.get(name, (-np.inf, np.inf))
            parts.append(np.add.reduceat(weights * values.clip(*bounds), firsts, axis=1).T)
        return np.concatenate(parts)

    def _rule(self, partition: Partition, name: str) -> tuple[Array, Array, Array]:
        """Gauss points, weights that sum to one in each cell, and each cell's first point. All batches share them."""
        if (key := (name, partition.counts[name])) not in self._rules:
            edges = partition.axes[name].edges
            x, weights = gauss_rule(np.union1d(edges, self._surveys[name].breaks), 3)
            firsts = np.searchsorted(x, edges[:-1])
            totals = np.repeat(np.add.reduceat(weights, firsts), np.diff(firsts, append=x.size))
            self._rules[key] = x, weights / totals, firsts
        return self._rules[key]

    @cached_property
    def jumps(self) -> Array:
        """The times at which the forcing jumps."""
        inputs, found = self.ivp.inputs, [np.empty(0)]
        for expression in self.forcing:
            if any(TIME in inputs.coordinates(name) for name in names(expression) if name in inputs):
                found.append(sampled_survey(inputs.function_of(expression), inputs.box, TIME, 1.0).jumps)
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
    def _starts(self) -> dict[str, Program]:
        return {name: Program([expression]) for name, expression in self.ivp.start.items()}

    @cached_property
    def _surveys(self) -> dict[str, Survey]:
        inputs, surveys = self.ivp.inputs, {}
        for name, expression in self.ivp.start.items():
            if item := inputs.random.get(str(expression)):
                surveys[name] = Survey(np.empty(0), item.axes[0].edges if item.axes else np.empty(0))
            else:
                box = {self.coordinate: self.ranges[name], TIME: (inputs.span[0],) * 2}
                surveys[name] = sampled_survey(inputs.function_of(expression), box, self.coordinate, 1e-7)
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
