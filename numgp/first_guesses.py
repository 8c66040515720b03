"""What an `Unknown` needs before it can be learned: a level to start from, and the range of its field.

Rough runs with a constant in its place give both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, flat_grid
from numgp.engines.base import Engine, Goal, Run, Stopped
from numgp.errors import InputError
from numgp.experiment import Counted
from numgp.inference.observations import Observed, residuals_of
from numgp.inputs.unknown_functions import unknown_curve
from numgp.posterior.trajectory import unit
from numgp.problem.curves import Lookup
from numgp.problem.data import Data
from numgp.problem.known import Unknown
from numgp.problem.priors import Uncertain
from numgp.problem.problem import Problem
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, calls, jets, names, partial

Start = Callable[[Counted], tuple[Engine, Sequence[Observed]]]
"""The first engine that takes an experiment, and its observations."""

_ROUGH = Goal(1e-2)
# A term is tried at these multiples of the others. Fields mostly vary over a small part of the domain, which makes
# their derivatives larger than the estimate.
_BALANCES = 10.0 ** np.arange(-5, 2)
_LEVELS = 10.0 ** np.arange(-30, 30, 0.02)
# Of the range that a rough run and the readings show.
_MARGIN = 0.05


def with_first_guesses(experiments: Sequence[Counted], start: Start) -> list[Counted]:
    """Equal unknowns of one name get the same level and the same curve. A continued one keeps its earlier curve."""
    found = [replace(item, given=_levelled_start(item)) for item in experiments]
    for is_for_ranges in (False, True):
        for first, name, unknown in ((k, *pair) for k in range(len(found)) for pair in _unknowns(found[k]).items()):
            members = [number for number, item in enumerate(found) if _unknowns(item).get(name) == unknown]
            if first != members[0]:
                continue
            own = [found[number] for number in members]
            changed = _with_curve(own, name, start) if is_for_ranges else _with_level(own, name, start)
            for number, item in zip(members, changed, strict=True):
                found[number] = item
    return found


def _unknowns(experiment: Counted) -> dict[str, Unknown]:
    given = experiment.problem.given if isinstance(experiment.problem, Problem) else {}
    return {name: item for name, item in given.items() if isinstance(item, Unknown)}


def _at_level(unknown: Unknown, level: float) -> Unknown:
    moved = copy(unknown)
    moved.level = level
    return moved


def _levelled_start(experiment: Counted) -> dict[str, Any]:
    """An unknown start begins at the median of its field's readings."""
    given, observations = dict(experiment.given), experiment.observations
    for name, item in given.items():
        read = observations.get(name) if isinstance(observations, Mapping) else None
        if isinstance(item, Unknown) and isinstance(read := read[0] if isinstance(read, list) and read else read, Data):
            given[name] = _at_level(item, float(np.median(read.values.real)))
    return given


def _with_level(experiments: Sequence[Counted], name: str, start: Start) -> Sequence[Counted]:
    """Zero will do for a source or a rate. Any other unknown gets the level that fits the readings best."""
    unknown = _unknowns(experiments[0])[name]
    trial = next((item for item in experiments if item.observations), None)
    if unknown.mean is not None or trial is None or not (terms := _terms(trial.problem, name)):
        return experiments

    def levelled(item: Counted, level: float) -> Counted:
        return replace(item, problem=item.problem.with_params({name: _at_level(unknown, level)}))

    def misfit(level: float) -> float:
        try:
            run, sets = _rough_run(levelled(trial, level), start)
        except InputError:
            return np.inf
        return float(np.nan_to_num(np.mean(np.abs(residuals_of(sets, run))), nan=np.inf))

    best = min(_balancing_levels(trial, name, *terms), key=misfit, default=1.0)
    return [levelled(item, best) for item in experiments]


def _terms(problem: Problem, name: str) -> tuple[list[Expr], list[Expr]] | None:
    """Those with and without a constant in an unknown's place, in an equation in which it cannot be zero."""
    constant = Jet(name)
    for residual in (item.residual for item in problem.relations if item.is_equation):
        nodes = {item: item.args[0].by for item in calls(residual, Lookup) if item.args[0].name == f"{name}[0]"}
        nodes |= {jet.symbol: jet.by for jet in jets(residual) if jet.name == name}
        residual = residual.xreplace({node: sympy.S.Zero if by else constant.symbol for node, by in nodes.items()})
        if any(jet.by or jet == constant for jet in jets(partial(residual, constant))):
            terms = sympy.Add.make_args(residual)
            return [item for item in terms if name in names(item)], [item for item in terms if name not in names(item)]
    return None


def _balancing_levels(experiment: Counted, name: str, own: list[Expr], others: list[Expr]) -> Iterator[float]:
    """Of either sign, those at which its terms are each multiple of the others, if fields vary across the whole box."""
    problem, posed = experiment.problem, _with_constants(experiment).posed()
    box, read = {**posed.dynamics.domain, TIME: posed.span}, next(iter(experiment.observations.values()))
    size = np.abs((read[0] if isinstance(read, (list, tuple)) else read).values).max() or 1.0

    def typical(jet: Jet) -> Any:
        item = problem.params.get(jet.name)
        if jet.name in box:
            return np.mean(box[jet.name]) + 0.1 * np.ptp(box[jet.name])
        value = (
            item.value(0.3) if isinstance(item, Uncertain) else item.values.mean() if isinstance(item, Data) else 1.0
        )
        return (size if item is None else value) / np.prod([np.ptp(box[axis]) for axis in jet.by])

    program = Program([*own, *others])
    for levels in (_LEVELS, -_LEVELS):
        values = program({jet: levels if jet.name == name else np.float64(typical(jet)) for jet in program.inputs})
        sizes = np.abs(np.broadcast_arrays(levels, *values))[1:]
        ratios = np.log(sizes[: len(own)].sum(axis=0) / (sizes[len(own) :].sum(axis=0) if others else 1))
        for balance in np.log(_BALANCES):
            if (misses := np.nan_to_num(np.abs(ratios - balance), nan=np.inf)).min() < 1:
                yield float(levels[misses.argmin()])


def _with_curve(experiments: Sequence[Counted], name: str, start: Start) -> Sequence[Counted]:
    """Over the values that its field takes in the readings, and in a run with its level or mean."""
    if name not in experiments[0].problem.of_fields:
        return experiments
    (field,), earlier = _unknowns(experiments[0])[name].coordinates, experiments[0].earlier
    curve = earlier.scope.curves.get(name) if earlier else None
    if not (curve and curve.is_unknown and curve.arguments == (field,)):
        values = np.concatenate([_values(item, field, start) for item in experiments])
        if not values.size or np.ptp(values) <= 1e-9 * np.abs(values).max():
            raise InputError(
                f"Nothing shows over which values of {field} the function {name!r} is wanted. Observe {field} itself, "
                "or give a mean under which it changes about as it should."
            )
        margin = _MARGIN * np.ptp(values)
        curve = unknown_curve(field, values.min() - margin, values.max() + margin)
    return [replace(item, curves={**item.curves, name: curve}) for item in experiments]


def _values(experiment: Counted, field: str, start: Start) -> Array:
    """Readings that stand far from all others are left out."""
    run, sets = _rough_run(experiment, start)
    read = [item.data.values[~item.suspects.glaring] for item in sets if item.expression == Jet(field).symbol]
    if run is None:
        return np.concatenate([np.empty(0), *read])
    box = {**run.inputs.box, TIME: (run.inputs.span[0], run.trajectory.times[-1])}
    points = flat_grid({axis: np.linspace(*ends, round(1000 ** (1 / len(box)))) for axis, ends in box.items()})
    if field not in run.trajectory.blocks.outputs:
        raise InputError(f"An Unknown may depend on a field or on coordinates, but {field!r} is neither.")
    values = run.trajectory.mean(unit(Jet(field), points), points)
    if read:
        # A run without the function may go far from where it is read, so only its start and its sides count.
        is_given = np.any([np.isin(points[axis], ends[: 1 + (axis != TIME)]) for axis, ends in box.items()], axis=0)
        seen = np.concatenate([values[points[TIME] == box[TIME][0]], *read])
        values = values[is_given].clip(seen.min() - np.ptp(seen) / 2, seen.max() + np.ptp(seen) / 2)
    return np.concatenate([values, *read])


def _with_constants(experiment: Counted) -> Counted:
    """With its mean or its level in the place of each unknown function of a field that has no curve yet."""
    problem, changes = experiment.problem, dict[str, Any]()
    for name, item in _unknowns(experiment).items():
        if name in problem.of_fields and name not in experiment.curves:
            level = item.level if item.mean is None else item.mean
            if isinstance(level, float):
                changes[name] = Data([level] * 2, noise_std=0, **{item.coordinates[0]: [0, 1]})
            else:
                changes[name] = getattr(level, "function", level)
    return replace(experiment, problem=problem.with_params(changes))


def _rough_run(experiment: Counted, start: Start) -> tuple[Run | None, Sequence[Observed]]:
    """As far as it comes."""
    engine, sets = start(_with_constants(experiment))
    try:
        return engine.values(engine.ivp.inputs, engine.resolve(_ROUGH)), sets
    except Stopped as stop:
        if isinstance(stop.cause, KeyboardInterrupt):
            raise stop.cause from None
        return None, sets
