"""The arguments of `fit`, checked and brought to one form."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Box, Points
from numgp.errors import InputError
from numgp.kernels import Kernel, as_kernel
from numgp.problem.clock import Clock, first_date
from numgp.problem.curves import Lookup
from numgp.problem.data import Data
from numgp.problem.impulses import holds_impulse
from numgp.problem.known import Parameter, Unknown, is_complex
from numgp.problem.parser import Relation, Scope
from numgp.problem.potentials import Potential
from numgp.problem.priors import Uncertain
from numgp.problem.problem import Condition, Problem, check_names, real_readings
from numgp.problem.symbols import TIME, Delta, Jet, Nonlocal, calls, jets, names

MAX_COORDINATES = 4  # No affordable number of collocation points fills more.

MAX_READINGS = 2_000_000, 500_000
"""In one `Data`, on one axis and on more. The search for outliers among so many takes a few GB."""


@dataclass(frozen=True)
class ExpressionReadings:
    """The data for one expression, sorted by place."""

    text: str
    expression: Expr
    points: Points
    values: Array
    noise_std: Array | None
    rows: Array
    """The place of each reading in its `Data`."""

    def select(self, mask: Array) -> ExpressionReadings:
        points, noise = {axis: x[mask] for axis, x in self.points.items()}, self.noise_std
        noise = None if noise is None else noise[mask]
        return replace(self, points=points, values=self.values[mask], noise_std=noise, rows=self.rows[mask])


@dataclass(frozen=True)
class Statement:
    """What is to be fitted. If it is not `bounded`, the box only gives the scale of the coordinates.

    The `relations` are imposed at collocation points. The prior builds in the `potentials` and the linear algebraic
    equations in `sums`.
    """

    scope: Scope
    box: Box
    bounded: bool
    fields: tuple[str, ...]
    readings: tuple[ExpressionReadings, ...]
    relations: tuple[Relation, ...]
    sides: tuple[Condition, ...]
    periodic: frozenset[str]
    params: Mapping[str, Parameter]
    kernels: Mapping[str, Kernel]
    potentials: tuple[Potential, ...] = ()
    sums: tuple[Relation, ...] = ()

    @property
    def widths(self) -> dict[str, float]:
        return {axis: high - low for axis, (low, high) in self.box.items()}

    @property
    def equations(self) -> tuple[Relation, ...]:
        """Those at collocation points and those built in."""
        return (*self.relations, *self.sums, *(each for potential in self.potentials for each in potential.relations))

    @property
    def medians(self) -> dict[str, float]:
        """Of the uncertain scalars."""
        return {name: float(each.value(0.0)) for name, each in self.params.items() if isinstance(each, Uncertain)}

    @property
    def reading_count(self) -> int:
        return sum(len(each.values) for each in self.readings)

    @property
    def has_noise(self) -> bool:
        return any(each.noise_std is None or each.noise_std.any() for each in self.readings)

    def readings_of(self, name: str) -> ExpressionReadings | None:
        """The readings of a field itself."""
        return next((each for each in self.readings if each.expression == Jet(name).symbol), None)

    def fields_in(self, *relations: Relation) -> tuple[str, ...]:
        return tuple(name for name in self.fields if any(name in names(each.residual) for each in relations))


def is_determined(statement: Statement, symmetries: int) -> bool:
    """Whether equations and sides leave nothing but scalars open, judged by counting.

    There is an equation for each field and no unknown function. Each axis is periodic or has as many side conditions
    as the equations have derivatives along it, but each symmetry excuses one axis. And zero is no solution, since
    readings would then be of an eigenfunction, whose size is open.
    """
    fields, sides = statement.fields, statement.sides
    if len(statement.equations) < len(fields) or any(isinstance(p, Unknown) for p in statement.params.values()):
        return False
    held = [[jet for jet in jets(each.residual) if jet.name in fields] for each in statement.equations]
    open_axes = sum(
        sum(side.axis == axis for side in sides)
        < sum(max((jet.by.count(axis) for jet in own), default=0) for own in held)
        for axis in statement.box.keys() - statement.periodic
    )
    residuals = [each.residual for each in (*statement.equations, *(side.relation for side in sides))]
    zero = {jet.symbol: sympy.S.Zero for each in residuals for jet in jets(each) if jet.name in fields}
    is_forced = any(each.xreplace(zero) not in (0, sympy.nan) for each in residuals)
    return is_forced and open_axes <= min(symmetries, len(statement.box) - 1)


def fit_clock(data: Any, problem: Any) -> Clock:
    """t = 0 at the start of the domain. Where that names no times, it is at the earliest reading."""
    if not isinstance(problem, Problem):
        return Clock()
    return problem.clock if TIME in problem.domain else problem.clock.set_to(first_date(data))


def real_problem(data: Any, problem: Any) -> tuple[dict[str, Data], Problem]:
    """The user's arguments as real readings and a `Problem`. Mere equations hold over the box of the readings."""
    if not isinstance(data, Mapping) or not all(isinstance(k, str) and isinstance(v, Data) for k, v in data.items()):
        raise InputError(f"Expected data such as {{'u': ng.Data(values, x=x)}}, or {{}}, but got {reprlib.repr(data)}.")
    for text, each in data.items():
        if each.values.size > (most := MAX_READINGS[len(each.coordinates) > 1]):
            raise InputError(
                f"fit takes {most:,} readings at most, but {text!r} has {each.values.size:,}. Average neighbours."
            )
    if not isinstance(problem, Problem):
        if not data:
            raise InputError("With no data, fit needs a Problem that names the domain.")
        problem = Problem([] if problem is None else problem, domain=_bounding_box(data, {}))
    pairs = [text for text, each in data.items() if is_complex(each, {})]
    if added := {text for text in pairs if text.isidentifier()} - {*problem.scope.complex, *problem.scope.arguments}:
        problem = problem.in_scope(replace(problem.scope, complex=(*problem.scope.complex, *sorted(added))))
    return real_readings(data, problem.scope), problem


def read_statement(data: Mapping[str, Data], problem: Problem, bounded: bool, kernel: Any) -> Statement:
    box = dict(problem.domain)
    if TIME in problem.scope.coordinates and TIME not in box:
        box |= {name: ends for name, ends in _bounding_box(data, box).items() if name == TIME}
    if not 0 < len(box) <= MAX_COORDINATES:
        raise InputError(f"Expected 1 to {MAX_COORDINATES} coordinates, but got {list(box)}.")

    scope = problem.scope
    parsed = {text: scope.expression(text) for text in data}
    relations = [*problem.relations, *(side.relation for side in problem.conditions)]
    for relation in (each for each in relations if holds_impulse(each.typed, scope)):
        raise InputError(f"{relation.text!r} differentiates a jump, but fit needs a smooth solution. Use solve.")
    for text, typed in (*parsed.items(), *((each.text, each.typed) for each in relations)):
        if calls(typed, (Nonlocal, Delta)):
            raise InputError(f"{text!r} holds an integral, a value at a place or a delta, which only solve takes.")
    for each in (each for each in relations if calls(each.typed, Lookup)):
        if not each.is_equation or each not in problem.relations:
            raise InputError(f"fit takes a function of a field only in equations. In {each.text!r}, type its formula.")
    used = {side.axis for side in problem.conditions} | problem.periodic
    for expression in [*parsed.values(), *(relation.residual for relation in relations)]:
        used.update(name for jet in jets(expression) for name in (jet.name, *jet.by, *scope.inputs.get(jet.name, ())))
    if TIME in used and TIME in scope.coordinates and TIME not in box:
        raise InputError("The problem uses t, but no data give its range. Add it to the domain, as 't': (0, 1).")

    # A name that only stands in a longer expression is a field too, unless equations could have introduced it.
    with_data = [
        jet.name for each in parsed.values() for jet in jets(each) if jet.by or each.is_Symbol or not relations
    ]
    in_equations = {name for relation in problem.relations for name in names(relation.residual)}
    with_data += [jet.name for each in parsed.values() for jet in jets(each) if jet.name in in_equations]
    fields = problem.fields(with_data)
    if not fields:
        raise InputError("There is no field to fit. A field is a name that has data or is differentiated.")
    for text, expression in parsed.items():
        check_names(expression, text, scope, fields)
        if not names(expression) - set(scope.coordinates):
            raise InputError(f"Expected data on a field, but {text!r} holds only coordinates and known values.")

    readings = tuple(_readings(text, parsed[text], data[text], box) for text in sorted(data))
    kernels = _kernels(kernel, fields)
    params = {name: problem.params[name] for name in scope.inputs}
    return Statement(
        scope, box, bounded, fields, readings, problem.relations, problem.conditions, problem.periodic, params, kernels
    )


def _bounding_box(data: Mapping[str, Data], known: Box) -> dict[str, tuple[float, float]]:
    box = {}
    for name in dict.fromkeys(name for each in data.values() for name in each.coordinates if name not in known):
        values = np.concatenate([each.coordinates[name] for each in data.values() if name in each.coordinates])
        low, high = float(values.min()), float(values.max())
        if low == high and known:
            raise InputError(f"All data lie at {name} = {low:g}. Give the range of {name} in the domain.")
        margin = 0.0 if low < high else abs(low) / 2 or 0.5
        box[name] = (low - margin, high + margin)
    return box


def _readings(text: str, expression: Expr, data: Data, box: Box) -> ExpressionReadings:
    points = data.points(box, text)
    order = np.lexsort([data.values, *points.T])
    noise = None if data.noise is None else data.noise[order]
    return ExpressionReadings(
        text, expression, dict(zip(box, points[order].T, strict=True)), data.values[order], noise, order
    )


def _kernels(kernel: Any, fields: tuple[str, ...]) -> dict[str, Kernel]:
    if not isinstance(kernel, Mapping):
        return {} if kernel is None else dict.fromkeys(fields, as_kernel(kernel))
    if not set(kernel) <= set(fields):
        raise InputError(f"Expected kernels for fields among {list(fields)}, but got them for {list(kernel)}.")
    return {name: as_kernel(each) for name, each in kernel.items()}
