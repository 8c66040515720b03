"""From what the user hands over to the inputs of a run. Readings become Gaussian processes here."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.gp.regression import Readings, Regression, regress, regress_record
from numgp.kernels import Kernel
from numgp.marching.inputs import Inputs
from numgp.marching.system import STREAM, System, clip
from numgp.marching.unknown_functions import trainable_process
from numgp.posterior.process import SCORES, InputProcess
from numgp.posterior.result import Dataset
from numgp.problem.data import Data
from numgp.problem.known import PythonFunction, Uncertain, UnknownFunction, as_known
from numgp.problem.parser import suggestion
from numgp.problem.problem import Problem, check_names
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, is_affine, jets, names, partial
from numgp.splines import DEGREE, Axis

_SIDE_POINTS = 12


def fields_with_data(problem: Problem, initial: Collection[str]) -> list[str]:
    """The fields that an initial state names, by themselves or by their time derivative."""
    present = (
        set().union(*(names(relation.residual) for relation in problem.relations)) - problem.scope.arguments.keys()
    )
    fields = [key if key in present else str(key).removesuffix("_" + TIME) for key in initial]
    for key, field in zip(initial, fields, strict=True):
        if field not in present:
            raise InputError(
                f"initial names {key!r}, which is no field of the equations {list(problem.equations)}."
                + suggestion(str(key), present)
            )
    return fields


class Givens:
    """Collects the inputs, the initial state, and what was learned from each data set."""

    def __init__(self, system: System, span: tuple[float, float], kernels: Mapping[str, Kernel]) -> None:
        self.system, self.evolution, self.kernels = system, system.evolution, dict(kernels)
        self.problem = system.evolution.problem
        self.space = {name: self.problem.domain[name] for name in self.evolution.space}
        self.box = {**self.space, TIME: span}
        self.functions = {name: item for name, item in self.problem.params.items() if isinstance(item, PythonFunction)}
        self.processes: dict[str, InputProcess] = {}
        self.initial: dict[str, Expr] = {}
        self.datasets: dict[str, Dataset] = {}
        self.trained: dict[str, Kernel] = {}
        self.untrained: dict[str, Kernel] = {}

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.box, dict(self.functions), dict(self.processes))

    def add_parameters(self, is_observed: bool = False) -> None:
        """Give a process to each uncertain parameter that has none yet. Observations can train an unknown function."""
        for name, item in self.problem.params.items():
            if name in self.processes:
                continue
            if isinstance(item, Uncertain):
                self.processes[name] = InputProcess(
                    (), (), np.zeros(1), np.ones((1, 1)), self.inputs.count, item.value(SCORES)
                )
            elif isinstance(item, UnknownFunction) and is_observed and item.kernel.roles:
                box, periodic = np.array(list(self.space.values())), self._periodic(self.space)
                self.untrained[name] = item.kernel.periodic_on(box, periodic).scaled_to(box, 1.0)
                self.processes[name] = trainable_process(self.untrained[name], self.space, periodic, self.inputs.count)
            elif isinstance(item, UnknownFunction):
                regression = regress(
                    [], np.array(list(self.space.values())), kernel=item.kernel, periodic=self._periodic(self.space)
                )
                self._add_process(name, item.coordinates, regression)
            elif isinstance(item, Data):
                self._add_measured(name, item)

    def add_initial(self, initial: Mapping[str, Any]) -> None:
        """Read an initial state. What it lacks is taken from the conditions at "t-"."""
        evolving, coordinates = self.evolution.evolving, list(self.box)
        self.initial, measured = self._from_conditions(), {}
        for key, value in initial.items():
            known = as_known(value, key, coordinates)
            if key not in evolving:
                if isinstance(known, Data) or key not in self.evolution.fields:
                    raise InputError(
                        f"{key!r} follows from the equations, so it takes no initial data. They need {list(evolving)}."
                    )
            elif isinstance(known, Data):
                measured[key] = known
            elif isinstance(known, PythonFunction):
                self.functions[f"({key})"], self.initial[key] = known, Jet(f"({key})").symbol
            else:
                self.initial[key] = self.problem.scope.expression(known if isinstance(known, str) else repr(known))
                check_names(self.initial[key], str(known), self.problem.scope, ())
        for name in evolving:
            if name not in self.initial and name not in measured:
                cause = (
                    "An equation of second order in time needs it too. "
                    if name in self.evolution.velocities.values()
                    else ""
                )
                raise InputError(f"The initial state of {name!r} is missing. {cause}Pass initial={{{name!r}: ...}}.")
        self._check_bounds(self.initial.keys() - measured.keys())
        for name in measured:
            if name not in self.evolution.flow:
                self._add_state(name, {name: measured[name]})
        if flow := {name: measured[name] for name in self.evolution.flow if name in measured}:
            self._add_state(STREAM, flow)

    def bounded_initial(self) -> dict[str, Expr]:
        bounds = self.evolution.bounds
        return {name: clip(value, *bounds[name]) if name in bounds else value for name, value in self.initial.items()}

    def _from_conditions(self) -> dict[str, Expr]:
        found = {}
        for condition in self.problem.conditions:
            if condition.side == TIME + "-":
                residual = condition.relation.residual
                held = [jet for jet in jets(residual) if jet.name in self.evolution.fields]
                if len(held) != 1 or str(held[0]) not in self.evolution.evolving or not is_affine(residual, held):
                    raise InputError(f"Expected 'u = ...' or 'u_t = ...' at 't-', but got {condition.relation.text!r}.")
                found[str(held[0])] = -residual.xreplace({held[0].symbol: sympy.S.Zero}) / partial(residual, held[0])
        return found

    def _check_bounds(self, exact: set[str]) -> None:
        for name in exact & self.evolution.bounds.keys():
            if not names(self.initial[name]) & self.processes.keys():
                (values,), (low, high) = (
                    self._evaluate([self.initial[name]], self._grid(65)),
                    self.evolution.bounds[name],
                )
                if max(low - values.min(), values.max() - high) > 1e-6 * np.abs(values).max():
                    raise InputError(
                        f"The initial state of {name} runs from {values.min():.6g} to {values.max():.6g}, "
                        f"beyond its bounds {low:g} and {high:g}."
                    )

    def _add_measured(self, name: str, data: Data) -> None:
        box = {axis: self.box[axis] for axis in self.box if axis in data.coordinates}
        if TIME in box:
            box[TIME] = record_span(data, box[TIME], f"The data for {name!r}")
        readings = Readings(data.points(box, name), {(0,) * len(box): 1.0}, data.values, data.noise)
        if list(box) == [TIME]:
            regression = regress_record(readings, box[TIME])
        else:
            regression = regress([readings], np.array(list(box.values())), periodic=self._periodic(box), smoothness=2)
        self._add_process(name, tuple(box), regression)
        self.datasets[name] = dataset(name, data, regression.noise_std[0])

    def _add_state(self, unknown: str, measured: Mapping[str, Data]) -> None:
        """Regress one block's initial state on the readings of the fields that it gives."""
        block, start = self.system.index[unknown], self.box[TIME][0]
        outputs = {name: terms[0] for name, terms in self.system.blocks.outputs.items() if terms[0][1] == block}
        sets = []
        for name, (sign, _, orders) in outputs.items():
            if name in measured:
                data = measured[name]
                points = data.points(self.space | ({TIME: (start, start)} if TIME in data.coordinates else {}), name)
                sets.append(Readings(points[:, : len(self.space)], {orders: sign}, data.values, data.noise))
            else:
                sets.append(
                    self._exact_readings(
                        sign * self._jet(unknown, orders).symbol - self.initial[name], unknown, self._grid(10)
                    )
                )
        conditions = []
        for term, held in zip(self.system.constraints.items, self.system.constraints.unknowns, strict=True):
            others = [jet for jet in held if jet.name != unknown]
            is_own = all(self.system.unknowns[self.system.index[jet.name]].uniform for jet in others) and len(
                others
            ) < len(held)
            is_gauge = block in self.system.floating and Jet(unknown) in held
            if (
                is_own
                and not is_gauge
                and is_affine(term.integrand, held)
                and not names(term.integrand) & self.processes.keys()
            ):
                residual = term.integrand.xreplace({jet.symbol: sympy.S.Zero for jet in others})
                conditions.append(self._exact_readings(residual, unknown, self._grid(_SIDE_POINTS, term.region)))
        kernel = next(
            (self.kernels[name] for name in (*outputs, unknown.removesuffix("_" + TIME)) if name in self.kernels), None
        )
        regression = regress(
            sets,
            np.array(list(self.space.values())),
            kernel=kernel,
            periodic=self._periodic(self.space),
            conditions=conditions,
            slopes=unknown == STREAM,
            smoothness=min(self.system.continuity + 1, 3),
        )
        self._add_process(f"({unknown})", tuple(self.space), regression)
        self.trained[unknown] = regression.kernel
        for (name, (sign, _, orders)), noise_std in zip(outputs.items(), regression.noise_std, strict=True):
            self.initial[name] = int(sign) * self._jet(f"({unknown})", orders).symbol
            if name in measured:
                self.datasets[name] = dataset(name, measured[name], noise_std, {TIME: start})

    def _exact_readings(self, residual: Expr, unknown: str, points: Mapping[str, Array]) -> Readings:
        """An affine residual = 0, as readings of one unknown. Points at which it is singular are left out."""
        held = [jet for jet in jets(residual) if jet.name == unknown]
        rest = residual.xreplace({jet.symbol: sympy.S.Zero for jet in held})
        values = self._evaluate([-rest, *(partial(residual, jet) for jet in held)], points)
        good = np.isfinite(values).all(axis=0) & values[1:].any(axis=0)
        terms = {jet.orders(list(self.space)): factor[good] for jet, factor in zip(held, values[1:], strict=True)}
        return Readings(
            np.column_stack([points[name][good] for name in self.space]), terms, values[0, good], np.zeros(good.sum())
        )

    def _evaluate(self, expressions: Sequence[Expr], points: Mapping[str, Array]) -> Array:
        program, inputs = Program(expressions), self.inputs
        results = program({jet: inputs.at_points(jet, points) for jet in program.inputs})
        return np.array([np.broadcast_to(result, points[TIME].shape) for result in results])

    def _grid(self, count: int, region: Sequence[int | None] = ()) -> dict[str, Array]:
        """Flat points of the domain, or of one side, at the start."""
        ends = region or [None] * len(self.space)
        shares = [(np.arange(count) + 0.5) / count if end is None else np.array([end]) for end in ends]
        lines = [low + (high - low) * share for (low, high), share in zip(self.space.values(), shares, strict=True)]
        return {
            name: x.ravel()
            for name, x in zip(self.box, np.meshgrid(*lines, self.box[TIME][:1], indexing="ij"), strict=True)
        }

    def _jet(self, name: str, orders: Sequence[int]) -> Jet:
        return Jet(name).derivative(*np.repeat(list(self.space), orders).tolist())

    def _periodic(self, box: Mapping[str, Any]) -> list[bool]:
        return [name in self.problem.periodic for name in box]

    def _add_process(self, name: str, coordinates: tuple[str, ...], regression: Regression) -> None:
        self.processes[name] = input_process(coordinates, regression, self.inputs.count)


def input_process(coordinates: tuple[str, ...], regression: Regression, first: int) -> InputProcess:
    axes = tuple(Axis(knots[DEGREE:-DEGREE]) for knots in regression.process.knots)
    return InputProcess(coordinates, axes, regression.process.mean, regression.process.factor, first)


def record_span(data: Data, run: tuple[float, float], what: str) -> tuple[float, float]:
    """The times that hold both a run and a record, which may reach beyond the run but must meet it."""
    times, (start, end) = data.coordinates[TIME], run
    if times.min() > end or times.max() < start:
        raise InputError(
            f"{what} run from t = {times.min():.8g} to {times.max():.8g}, wholly outside the run from {start:.8g} to "
            f"{end:.8g}. Check the units and the origin of time."
        )
    return min(start, times.min()), max(end, times.max())


def dataset(expression: str, data: Data, noise_std: float | Array, more: Mapping[str, float] | None = None) -> Dataset:
    """Readings for a solution to keep, with the noise as it was given, or else as it was learned."""
    coordinates = {name: np.full(data.values.size, value) for name, value in (more or {}).items()} | data.coordinates
    return Dataset(expression, data.values, coordinates, float(noise_std) if data.noise_std is None else data.noise_std)
