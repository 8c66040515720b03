"""What a run on cells needs to know, and the averages from which it starts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sympy import Expr, S

from numgp.arrays import Array, Box
from numgp.engines.finite_volume.conserved import Conserved
from numgp.engines.finite_volume.features import Features, cell_rule
from numgp.engines.finite_volume.flow import Flow
from numgp.errors import InputError
from numgp.gp.random_field import RandomField
from numgp.inputs.formula_survey import rounding
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import CURVE_DEGREE, Partition
from numgp.problem.program import Program
from numgp.problem.survey import Survey
from numgp.problem.symbols import TIME, Jet, jets
from numgp.splines import Axis

CLEAR_JUMP = 0.02
"""Of a field's range. The narrowest splines hold a lower jump to the default tolerance."""

# Three Gauss points integrate a front well over a part in which it rises by this share of the range.
_STEEP = 0.1
# Of a cell. A jump so near to an edge changes an average by less than any run can show.
_ON_EDGE = 1e-3
# From so many samples, so many halvings misplace a front by 1e-8 of the axis at most.
_FRONT_SAMPLES, _FRONT_HALVINGS = 1025, 16


@dataclass(frozen=True, eq=False)
class CellModel:
    """A problem on one axis, and its `flow`. No step may pass over a feature in time of the formulas in `forcing`.

    The error falls with the cells' width to the power `order`, or faster.
    `coefficients` are the terms in which a formula acts on the fields, so that its average over a cell will not do.
    `check_sides` refuses averages (cells, members) at a time if a side lacks a value for what enters there.
    Nothing enters or leaves a model that `is_closed`. A cell of one field has the `cost` of so many of a lone field.
    One that `starts_rough` has a jump from its first moment on, even if its start has none. The flux divides by the
    fields that are `positive`. If the fields are not what is conserved, another model is `marched` in its place.
    Some fields may have `sources` among the inputs, which are linear in time between their knots.
    A run takes the `fewest_steps` between two checks, or more. In one that `always_blurs`, no cells hold every pulse.
    """

    ivp: InitialValueProblem
    forcing: Sequence[Expr]
    flow: Callable[[Partition, Inputs], Flow]
    order: float
    coefficients: Sequence[Expr] = ()
    check_sides: Callable[[Partition, Inputs, Array, float], None] | None = None
    is_closed: bool = False
    cost: float = 1
    starts_rough: bool = False
    positive: Sequence[str] = ()
    marched: tuple[CellModel, Conserved] | None = None
    sources: Sequence[tuple[str, Jet]] = ()
    scheme_name: str = "SSP Runge–Kutta of order 3 in 4 stages"
    fewest_steps: int = 2
    always_blurs: bool = False

    @property
    def is_network(self) -> bool:
        return self.ivp.dynamics.roads is not None

    @property
    def coordinate(self) -> str:
        return self.ivp.dynamics.space[0]

    @cached_property
    def ranges(self) -> Box:
        return {name: self.ivp.dynamics.reach(name)[self.coordinate] for name in self.ivp.dynamics.fields}

    def partition(self, cells: float) -> Partition:
        """About this many cells for a field of average length, all of about one width."""
        width = np.mean([high - low for low, high in self.ranges.values()]) / self._aligned_count(cells)
        counts = {name: max(2, round((high - low) / width)) for name, (low, high) in self.ranges.items()}
        return Partition(self.coordinate, self.ranges, counts, self.coordinate in self.ivp.dynamics.periodic)

    def forced(self, inputs: Inputs, sources: Mapping[str, Jet]) -> CellModel:
        ivp = replace(self.ivp, inputs=inputs, design=None, lag=None)
        if self.marched is None:
            return replace(self, ivp=ivp, sources=(*self.sources, *sources.items()), is_closed=False)
        return replace(self, ivp=ivp, marched=(self.marched[0].forced(inputs, sources), self.marched[1]))

    def source_table(self, partition: Partition, inputs: Inputs) -> tuple[Array, Array]:
        """The knots, and the sources there, shape (knots, cells · members)."""
        knots = np.unique([knot for _, jet in self.sources for knot in inputs.random[jet.name].axes[-1].breaks])
        table = np.zeros((knots.size, partition.widths.size, len(inputs.nominal)))
        for name, jet in self.sources:
            points = {self.coordinate: partition.centres(name), TIME: knots[:, None]}
            table[:, partition.slices[name]] += np.moveaxis(inputs.at_points(jet, points), 0, 2)
        return knots, table.reshape(knots.size, table[:1].size)

    def to_march(self, partition: Partition) -> tuple[CellModel, Partition]:
        """The model whose averages the scheme advances, and its own cells."""
        if self.marched is None:
            return self, partition
        ranges = self.marched[0].ranges
        return self.marched[0], replace(
            partition, ranges=ranges, counts=dict.fromkeys(ranges, max(partition.counts.values()))
        )

    def fields_of(self, frames: Array, times: Array, partition: Partition, inputs: Inputs) -> Array:
        """From frames of that model, for the leading members of the inputs."""
        if self.marched is None or not frames.size:
            return frames
        centres = partition.centres(self.ivp.dynamics.fields[0])
        return self.marched[1].read(frames, times, centres, inputs.at(inputs.nominal[: frames.shape[2]]))

    def _aligned_count(self, cells: float) -> float:
        """Up to a fifth fewer, if the jumps of the coefficients then lie on edges, also of half the cells."""
        if not (shares := self.coefficient_jumps).size:
            return cells
        for half in range(int(cells) // 2, math.ceil(max(0.8 * cells, self.fewest_cells) / 2) - 1, -1):
            if np.abs(half * shares - np.round(half * shares)).max() < _ON_EDGE:
                return 2 * half
        return cells

    def start(self, partition: Partition, inputs: Inputs) -> Array:
        """The initial averages, shape (cells, members), by a quadrature that breaks where the initial state does."""
        by_cell, parts = replace(inputs, random={name: _by_cell(item) for name, item in inputs.random.items()}), []
        for name in self.ranges:
            x, weights, cells = cell_rule(partition.axes[name].edges, self._start_cuts(name, inputs))
            program, points = self._starts[name], {self.coordinate: x, TIME: np.full(x.size, inputs.span[0])}
            (values,) = program({jet: by_cell.at_points(jet, points) for jet in program.inputs})
            values = np.broadcast_to(values, (len(inputs.nominal), x.size))
            for place in x[~np.isfinite(values).all(axis=0)][:1]:
                raise InputError(f"The initial state of {name} is not finite at {self.coordinate} = {place:.6g}.")
            bounds, firsts = self.ivp.dynamics.bounds.get(name, (-np.inf, np.inf)), np.diff(cells, prepend=-1)
            parts.append(np.add.reduceat(weights * values.clip(*bounds), np.flatnonzero(firsts), axis=1).T)
        return np.concatenate(parts)

    @cached_property
    def in_time(self) -> Features:
        return Features(self.forcing, self.ivp.inputs, self.ivp.inputs.box, TIME)

    @cached_property
    def fewest_cells(self) -> int:
        """About four within the narrowest feature of a coefficient, which fills half an interval of its survey."""
        breaks = self._of_coefficients.breaks
        return 8 * round(np.ptp(breaks) / np.diff(breaks).min())

    @cached_property
    def coefficient_jumps(self) -> Array:
        """The places inside the axis at which a coefficient switches, as shares of its length."""
        low, high = self.ivp.inputs.box[self.coordinate]
        shares = (self._of_coefficients.jumps - low) / (high - low)
        return shares[(shares > 0) & (shares < 1)]

    @cached_property
    def _of_coefficients(self) -> Survey:
        inputs = self.ivp.inputs
        # A regression on readings is smooth, and its finest wiggles lie within its band.
        drawn = {name for name, item in inputs.random.items() if item.axes}
        known = [item.xreplace({j.symbol: S.One for j in jets(item) if j.name in drawn}) for item in self.coefficients]
        return Features(known, inputs, inputs.box, self.coordinate).survey

    @property
    def starts_with_jump(self) -> bool:
        for name, features in self._at_start.items():
            (low, high), jumps = self.ranges[name], features.survey.jumps
            jumps, near = jumps[(jumps > low) & (jumps < high)], max(1e-9 * (high - low), rounding(low, high))
            values = self._start_at(name, np.hstack([jumps - near, jumps + near, np.linspace(low, high, 101)[1:-1]]))
            before, after = values[: 2 * jumps.size].reshape(2, -1)
            if np.any(np.abs(after - before) > CLEAR_JUMP * np.ptp(values)):
                return True
        return False

    def _start_cuts(self, name: str, members: Inputs) -> Array:
        if item := self.ivp.inputs.random.get(str(self.ivp.start[name])):
            return item.axes[0].edges.clip(*self.ranges[name]) if item.axes else np.empty(0)
        return np.append(self._at_start[name].cuts(members), self._fronts[name])

    @cached_property
    def _fronts(self) -> dict[str, Array]:
        """A survey leaves out a steep front, since any samples show both its sides. Halving then closes in on it."""
        found: dict[str, list[Array]] = {}
        for name in self._at_start:
            x = np.linspace(*self.ranges[name], _FRONT_SAMPLES)
            values, found[name] = self._start_at(name, x), [np.empty(0)]
            for _ in range(_FRONT_HALVINGS):
                steep = np.flatnonzero(np.abs(np.diff(values)) > _STEEP * np.ptp(values))
                if not 0 < steep.size < _FRONT_SAMPLES:
                    break
                middles = (x[steep] + x[steep + 1]) / 2
                found[name] += [x[steep], middles, x[steep + 1]]
                x, values = (
                    np.insert(x, steep + 1, middles),
                    np.insert(values, steep + 1, self._start_at(name, middles)),
                )
        return {name: np.concatenate(parts) for name, parts in found.items()}

    def _start_at(self, name: str, x: Array) -> Array:
        inputs = self.ivp.inputs
        return inputs.evaluate([self.ivp.start[name]], {self.coordinate: x, TIME: np.array(inputs.span[0])})[0]

    @cached_property
    def _starts(self) -> dict[str, Program]:
        return {name: Program([expression]) for name, expression in self.ivp.start.items()}

    @cached_property
    def _at_start(self) -> dict[str, Features]:
        """Of each start that is not itself a random field."""
        inputs, axis = self.ivp.inputs, self.coordinate
        return {
            name: Features([item], inputs, {axis: self.ranges[name], TIME: (inputs.span[0],) * 2}, axis)
            for name, item in self.ivp.start.items()
            if str(item) not in inputs.random
        }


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
