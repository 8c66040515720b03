"""The initial state as formulas of the inputs. Its readings become random fields here."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy
import sympy
from sympy import Expr

from numgp.arrays import Array, Box, Orders, Points, flat_grid
from numgp.errors import InputError
from numgp.gp.random_field import RandomField
from numgp.gp.regression import Readings, regress
from numgp.inputs.initial_value_problem import InitialValueProblem, with_unknown
from numgp.inputs.latents import Inputs
from numgp.inputs.measurements import dataset
from numgp.problem.data import Data
from numgp.problem.impulses import with_impulses
from numgp.problem.known import PythonFunction, Unknown, as_start
from numgp.problem.priors import SCORES, Uncertain, as_uncertain
from numgp.problem.problem import check_names
from numgp.problem.symbols import (
    TIME,
    Jet,
    Nonlocal,
    at_zero,
    expand_derivatives,
    hidden,
    is_affine,
    jets,
    names,
    partial,
    varies_along,
)
from numgp.problem.unrolling import Quadrature

Derivatives = Mapping[str, tuple[int, Orders]]
"""States as derivatives of one function, by sign and orders."""

# Points along each axis at which a formula stands in for readings: on a side, and inside.
_SIDE_POINTS, _INNER_POINTS = 12, 10
# Points in all at which an exact start is held against its bounds.
_BOUND_POINTS = 4096
# Of an integral in a start, beside those that its formula asks for.
_INTERVALS = 128
# From so many on, Student's distribution of their mean has a variance.
_FEWEST_REPEATS = 4
# In spacings of the readings, which show nothing finer. A wave carries all detail to the end of the run, at a cost in
# points, latents and steps alike, so that the usual tenth takes fifty times as long as this.
_FINEST_IN_WAVES = 0.5


def start_of(name: str) -> Jet:
    """The input that holds the start of a state. No name that a user can type has a space in it."""
    return Jet(f"initial {name}")


def with_start(ivp: InitialValueProblem, initial: Mapping[str, Any]) -> InitialValueProblem:
    """With the user's initial state. What that lacks is taken from the conditions at "t-".

    For a field that follows from the equations, it is a guess.
    """
    dynamics, functions = ivp.dynamics, dict(ivp.inputs.functions)
    start, measured = dynamics.stated_start, {}
    for name, value in initial.items():
        known = as_start(value, name, list(ivp.inputs.box))
        if name not in dynamics.states and (
            isinstance(known, (Data, Uncertain, Unknown)) or name not in dynamics.fields
        ):
            needed = f"They need {list(dynamics.states)}." if dynamics.states else "Readings go in observations."
            raise InputError(f"{name!r} follows from the equations, so it takes no initial data. {needed}")
        if isinstance(known, Uncertain) or (isinstance(known, Data) and list(known.coordinates) == [TIME]):
            ivp, start[name] = _with_scalar(ivp, name, known), start_of(name).symbol
        elif isinstance(known, Unknown):
            ivp, start[name] = with_unknown(ivp, start_of(name).name, known), start_of(name).symbol
        elif isinstance(known, Data):
            measured[name] = known
        elif isinstance(known, PythonFunction):
            functions[start_of(name).name], start[name] = known, start_of(name).symbol
        else:
            typed = with_impulses(dynamics.scope.typed(str(known)), str(known), dynamics.scope, dynamics.domain)
            start[name] = expand_derivatives(typed, dynamics.scope.arguments)
            check_names(start[name], str(known), dynamics.scope, ())
    for name, jet in dynamics.states.items():
        if name not in start and name not in measured:
            cause = "An equation of second order in time needs it too. " * bool(jet.by)
            raise InputError(f"The initial state of {name!r} is missing. {cause}Pass initial={{{name!r}: ...}}.")
    ivp = _without_integrals(replace(ivp, inputs=replace(ivp.inputs, functions=functions), start=start))
    check_bounds(ivp, measured)
    for name in measured:
        if name not in dynamics.stream:
            ivp = _with_regression(ivp, {name: (1, (0,) * len(dynamics.domain))}, measured)
    return _with_regression(ivp, dynamics.stream, measured) if measured.keys() & dynamics.stream.keys() else ivp


def with_guess(ivp: InitialValueProblem, fields: Mapping[str, RandomField]) -> InitialValueProblem:
    """With known functions as the start."""
    inputs = ivp.inputs.with_random({start_of(name).name: item for name, item in fields.items()})
    return replace(ivp, inputs=inputs, start={name: start_of(name).symbol for name in fields})


def _with_scalar(ivp: InitialValueProblem, name: str, known: Uncertain | Data) -> InitialValueProblem:
    """With a start that is the same everywhere, from a distribution or from readings that have no place.

    Their mean has a flat prior, and a noise that is not given one that is flat in its logarithm.
    """
    if isinstance(known, Uncertain):
        quantiles = known.quantiles
    else:
        places = 0 * known.points({TIME: ivp.inputs.span[:1] * 2}, name)
        found = regress([Readings(places, {(0,): 1.0}, known.values, known.noise)], np.array([[-1.0, 1.0]]))
        values, noise = known.values[~found.wild[0]], known.noise
        if noise is None:
            if values.size < _FEWEST_REPEATS:
                raise InputError(
                    f"Fewer than {_FEWEST_REPEATS} readings of {name!r} cannot show their noise. Give noise_std."
                )
            student = as_uncertain(scipy.stats.t(values.size - 1), name)
            quantiles = values.mean() + student.quantiles * values.std(ddof=1) / np.sqrt(values.size)
        else:
            weights = np.maximum(noise[~found.wild[0]], 1e-100) ** -2.0
            quantiles = np.average(values, weights=weights) + SCORES / np.sqrt(weights.sum())
        ivp = replace(
            ivp, datasets={**ivp.datasets, name: dataset(name, known, found.noise_std[0], wild=found.wild[0])}
        )
    return replace(ivp, inputs=ivp.inputs.with_random({start_of(name).name: RandomField.scalar(quantiles)}))


def _without_integrals(ivp: InitialValueProblem) -> InitialValueProblem:
    """Each integral or value at a place in the start becomes a number, or else a further function."""
    inputs, functions, start = ivp.inputs, dict(ivp.inputs.functions), {}
    for name, expression in ivp.start.items():
        start[name], nodes = hidden(expression, Nonlocal)
        for jet, node in nodes.items():
            if not names(node) <= {*inputs.box, *inputs.functions}:
                raise InputError(
                    f"An integral or a value at a place in the start of {name!r} may hold nothing uncertain."
                )
            own = start_of(f"{name} {jet}")
            if axes := tuple(varies_along(node, inputs.coordinates) - {TIME}):
                functions[own.name] = PythonFunction(name, functools.partial(_integrate, node, inputs), axes)
            value = own.symbol if axes else sympy.Float(_integrate(node, inputs).item())
            start[name] = start[name].xreplace({jet.symbol: value})
    return replace(ivp, inputs=replace(inputs, functions=functions), start=start)


def _integrate(node: Expr, inputs: Inputs, /, **places: Array) -> Array:
    arrays = np.broadcast_arrays(*(places.get(name, ends[:1]) for name, ends in inputs.box.items()))
    known = dict.fromkeys([*inputs.box, *inputs.functions], inputs.at_points)
    quadrature = Quadrature(lambda _: inputs.box, lambda *_: np.empty(0), known, 1 / _INTERVALS)
    unrolled = quadrature.unrolled(node, dict(zip(inputs.box, arrays, strict=True)))
    return unrolled.evaluate(lambda own, points: [inputs.at_points(jet, points) for jet in own])


def check_bounds(ivp: InitialValueProblem, measured: Collection[str] = ()) -> None:
    """Refuse an exact start that passes a bound."""
    for name in ivp.dynamics.bounds.keys() & ivp.dynamics.states.keys() - set(measured):
        if not names(ivp.start[name]) & ivp.inputs.random.keys():
            _check_bounds(ivp, name)


def _check_bounds(ivp: InitialValueProblem, name: str) -> None:
    reach, (low, high) = ivp.dynamics.reach(name), ivp.dynamics.bounds[name]
    (values,) = ivp.inputs.evaluate(
        [ivp.start[name]], _grid(ivp.inputs, reach, round(_BOUND_POINTS ** (1 / len(reach))))
    )
    if max(low - values.min(), values.max() - high) > 1e-6 * np.abs(values).max():
        raise InputError(
            f"The initial state of {name!r} runs from {values.min():.3g} to {values.max():.3g}, beyond its bounds "
            f"{low:g} and {high:g}."
        )


def _with_regression(
    ivp: InitialValueProblem, states: Derivatives, measured: Mapping[str, Data]
) -> InitialValueProblem:
    """With one function regressed on the readings of the states that it gives, and on their side conditions."""
    dynamics, inputs, first = ivp.dynamics, ivp.inputs, next(iter(states))
    reach, time, is_stream = dynamics.reach(first), inputs.span[0], first in dynamics.stream
    sets = []
    for name, (sign, orders) in states.items():
        if (data := measured.get(name)) is not None:
            points = data.points({**reach, **({TIME: (time, time)} if TIME in data.coordinates else {})}, name)
            sets.append(Readings(points[:, : len(reach)], {orders: sign}, data.values, data.noise))
        else:
            residual = Jet(name).symbol - ivp.start[name]
            sets.append(_exact_readings(inputs, residual, states, _grid(inputs, reach, _INNER_POINTS)))
    conditions = []
    for condition in dynamics.conditions:
        residual, side = condition.relation.residual, {condition.axis: reach[condition.axis][condition.end]}
        held = [jet for jet in jets(residual) if jet.name in dynamics.unknowns or jet.name in inputs.random]
        if all(jet.name in states for jet in held) and is_affine(residual, held):
            conditions.append(_exact_readings(inputs, residual, states, _grid(inputs, reach, _SIDE_POINTS, side)))
    choices = (*states, dynamics.states[first].name)
    regression = regress(
        sets,
        np.array(list(reach.values())),
        kernel=next((ivp.kernels[name] for name in choices if name in ivp.kernels), None),
        periodic=[name in dynamics.periodic for name in reach],
        conditions=conditions,
        slopes=is_stream,
        smoothness=min(dynamics.order + is_stream, 3),
        finest=_FINEST_IN_WAVES * dynamics.has_waves,
    )
    source, start, datasets = start_of("stream" if is_stream else first), dict(ivp.start), dict(ivp.datasets)
    for index, (name, (sign, orders)) in enumerate(states.items()):
        start[name] = sign * source.derivative(*np.repeat(list(reach), orders).tolist()).symbol
        if name in measured:
            datasets[name] = dataset(
                name, measured[name], regression.noise_std[index], {TIME: time}, regression.wild[index]
            )
    inputs = inputs.with_random({source.name: replace(regression.process, coordinates=tuple(reach))})
    trained = {**ivp.trained, "stream" if is_stream else first: regression.kernel}
    return replace(ivp, inputs=inputs, start=start, datasets=datasets, trained=trained)


def _exact_readings(inputs: Inputs, residual: Expr, states: Derivatives, points: Points) -> Readings:
    """An affine residual = 0, as readings of the function behind the states. Singular points are left out."""
    held, space = [jet for jet in jets(residual) if jet.name in states], [name for name in points if name != TIME]
    rest = at_zero(residual, held)
    values = inputs.evaluate([-rest, *(partial(residual, jet) for jet in held)], points)
    good = np.isfinite(values).all(axis=0) & values[1:].any(axis=0)
    terms: dict[Orders, Array] = {}
    for jet, factor in zip(held, values[1:], strict=True):
        sign, orders = states[jet.name]
        key = tuple(np.add(orders, jet.orders(space)).tolist())
        terms[key] = terms.get(key, 0.0) + sign * factor[good]
    places = np.column_stack([points[name][good] for name in space])
    return Readings(places, terms, values[0, good], np.zeros(good.sum()))


def _grid(inputs: Inputs, box: Box, count: int, pinned: Mapping[str, float] | None = None) -> Points:
    """Flat points at the start: `count` along each axis of the box that is not pinned."""
    lines: dict[str, Sequence[float] | Array] = {
        name: low + (high - low) * (np.arange(count) + 0.5) / count for name, (low, high) in box.items()
    }
    lines |= {name: [value] for name, value in {**(pinned or {}), TIME: inputs.span[0]}.items()}
    return flat_grid(lines)
