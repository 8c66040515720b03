"""A delta, or the derivative of a jump, as a pulse of the right area that is too short to tell from an instant."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Box
from numgp.errors import InputError
from numgp.problem.parser import Relation, Scope
from numgp.problem.problem import Problem
from numgp.problem.program import Program
from numgp.problem.symbols import (
    TIME,
    Delta,
    Diff,
    Exp,
    Floor,
    Jet,
    Less,
    Magnitude,
    Sign,
    Stepwise,
    Where,
    calls,
    expand_derivatives,
    is_affine,
    jets,
    names,
    partial,
    solved_for,
)

# Of the length of its axis: a thousandth of the default rtol.
_WIDTH = 1e-7
# Of the run. Rates of decay span more decades than lengths do, so this is about as short as rounding allows.
_DURATION = 1e-9
# Far from the origin a pulse is wider, so that rounding changes its area by a millionth at most. Steps end exactly at
# both its edges, so in time it need only be a whole number of roundings, and long enough to be divided.
_ROUNDINGS, _IN_TIME = 1e6, 2**13
# The standard deviation of a source at a point, as a share of each of two axes or of three. It changes the field only
# within a few times that, and each halving of it costs every axis several splines.
_SOURCE = {2: 1e-4, 3: 2e-3}
# That of a release at the start. It adds only its square to the variance of the cloud.
_RELEASE = {2: 3e-4, 3: 4e-3}


def problem_with_impulses(problem: Problem, span: tuple[float, float]) -> Problem:
    """With the impulses of a run in time, and those of its start in space. The weak form holds the others."""

    def completed(relation: Relation, box: Box) -> Relation:
        typed = with_impulses(relation.typed, relation.text, problem.scope, box)
        typed = _spread_at_points(typed, relation.text, problem.scope, problem.domain, _SOURCE)
        typed = _with_point_sources(typed, relation.text, problem)
        if typed == relation.typed:
            return relation
        return replace(relation, typed=typed, residual=expand_derivatives(typed, problem.scope.arguments))

    for item in (item for item in problem.conditions if item.axis != TIME and calls(item.relation.typed, Delta)):
        if not any(jet.by for jet in jets(item.relation.residual)):
            raise InputError(
                f"{item.relation.text!r} makes a value infinite. Give the dose as a flux, as in "
                "'v*c - D*c_x = delta(t)', or give the pulse its length, as in 'c = (t < 0.1)/0.1'."
            )
    result = copy(problem)
    # A point source makes a field jump if its equation is of first order in space alone, and splines cannot.
    result.relations = tuple(
        completed(item, {**(problem.domain if _is_ordinary(item) else {}), TIME: span}) for item in problem.relations
    )
    result.conditions = tuple(
        replace(item, relation=completed(item.relation, problem.domain if item.axis == TIME else {TIME: span}))
        for item in problem.conditions
    )
    return problem if vars(result) == vars(problem) else result


def _is_ordinary(relation: Relation) -> bool:
    derivatives = {jet.by for jet in jets(relation.residual) if jet.by}
    return len(derivatives) == 1 and len(by := derivatives.pop()) == 1 and by != (TIME,)


def with_impulses(typed: Expr, text: str, scope: Scope, box: Box) -> Expr:
    """Add to each `Diff` along an axis of the box the pulses that lead up to its jumps.

    They are (f with its switches as they will stand ε later - f)/ε. A jump whose size or place depends on a field has
    no such form, and is refused. A delta along such an axis is a pulse that begins at its place.
    """

    def complete(inner: Expr, coordinate: Expr) -> Expr:
        whole, axis = Diff(inner, coordinate), coordinate.name
        if axis not in box:
            return whole
        inner, arguments = expand_derivatives(inner, scope.arguments), scope.arguments
        varying = {name for name in names(inner) if axis in (name, *arguments.get(name, (axis,)))}
        switches = [item for item in calls(inner, Stepwise) if names(item) & varying]
        typed_alone = [item for item in switches if names(item) & varying == {axis}]
        width, pulses = _width(axis, *box[axis]), sympy.S.Zero
        for term in sympy.Add.make_args(inner):
            own = typed_alone if names(term) <= arguments.keys() else []
            if any(term.has(item) and item not in own and _jumps_at(term, item) for item in switches):
                raise InputError(
                    f"{text!r} differentiates by {axis} across a jump that depends on a field or on a function. Name "
                    "what is differentiated as a field of its own, or make the jump a steep tanh."
                )
            later = {item: item.xreplace({coordinate: coordinate + width}) for item in own if term.has(item)}
            is_near = sympy.Add(*(Magnitude(after - now) for now, after in later.items()))
            pulses += Where(is_near, (term.xreplace(later) - term) / width, 0)
        return whole + pulses

    def pulse(argument: Expr) -> Expr:
        axis, step = _step(argument, text, scope)
        if axis.name not in box:
            return Delta(argument)
        low, high = box[axis.name]
        width = _width(axis.name, low, high)
        # A pulse at the far side of space lies just before it. One at the end of a run belongs to the next.
        stretch = 1 + (axis.name != TIME) * width / (high - low)
        start = axis if axis.name == TIME else low + (axis - low) * stretch
        rise = step.xreplace({axis: start}) - step.xreplace({axis: start - width})
        # Where keeps the two large halves from being multiplied out among small terms.
        return stretch / width * Where(rise, rise, 0)

    typed = _spread_at_points(typed, text, scope, box, _RELEASE)
    typed = typed.replace(Diff, complete) if calls(typed, Diff) else typed
    if not calls(typed, Delta):
        return typed
    return sympy.Add(*map(_at_its_instant, sympy.Add.make_args(typed))).replace(Delta, pulse)


def _at_its_instant(term: Expr) -> Expr:
    """With the switches in time that turn a dose on or off as they stand when it begins."""
    doses, time = [item for item in calls(term, Delta) if names(item) == {TIME}], Jet(TIME)
    if len(doses) != 1 or term.xreplace({doses[0]: sympy.S.Zero}) != 0:
        return term
    (dose,), (argument,) = doses, doses[0].args
    repeats = {item: Jet("(count)").symbol for item in calls(argument, Floor)}
    if (instant := solved_for(argument.xreplace(repeats), time)) is None:
        return term
    instant = instant.xreplace({count: item for item, count in repeats.items()})
    switches = (item for item in calls(term, Stepwise) if item not in repeats and time in jets(item))
    return term.xreplace({dose: dose} | {item: item.xreplace({time.symbol: instant}) for item in switches})


def _with_point_sources(typed: Expr, text: str, problem: Problem) -> Expr:
    """A delta in space as the derivative of a jump, which the weak form holds exactly."""

    def source(argument: Expr) -> Expr:
        axis, step = _step(argument, text, problem.scope)
        low, high = problem.domain[axis.name]
        _place_inside(argument, axis.name, text, problem.domain)
        if axis.name in problem.periodic:
            # A jump alone would come with its opposite where the two sides meet.
            slope = (step.xreplace({axis: high}) - step.xreplace({axis: low})) / (high - low)
            return Diff(step - slope * axis, axis) + slope
        return Diff(step, axis)

    return typed.replace(Delta, source) if calls(typed, Delta) else typed


def _place_inside(argument: Expr, axis: str, text: str, domain: Box) -> None:
    (low, high), place = domain[axis], solved_for(argument, Jet(axis))
    if place is not None and place.is_Number and not low < place < high:
        raise InputError(
            f"The point source in {text!r} must lie inside the domain, but is at {axis} = {float(place):g}. One "
            "on a side is a flux: write it in the boundary condition."
        )


def _spread_at_points(typed: Expr, text: str, scope: Scope, domain: Box, shares: Mapping[int, float]) -> Expr:
    """A field has no value under a source at a point of several axes. So that source is a narrow Gaussian."""

    def spread(*parts: Expr) -> Expr:
        axes = {part: _step(part.args[0], text, scope)[0].name for part in parts if isinstance(part, Delta)}
        axes, bells = {part: axis for part, axis in axes.items() if axis != TIME and axis in domain}, {}
        for delta, axis in axes.items() if len(axes) > 1 else ():
            (argument,) = delta.args
            _place_inside(argument, axis, text, domain)
            if scope.coordinates_of(argument) != {axis} or len({*axes.values()}) < len(axes):
                raise InputError(
                    f"Expected a point source in {text!r} that stays, with one delta for each axis. Give one that "
                    "moves a width, as in exp(-(x - t)**2/0.01)."
                )
            width = Magnitude(partial(argument, Jet(axis))) * shares[len(axes)] * float(np.ptp(domain[axis]))
            bells[delta] = Exp(-((argument / width) ** 2) / 2) / (width * math.sqrt(2 * math.pi))
        return sympy.Mul(*(bells.get(part, part) for part in parts))

    return typed.replace(sympy.Mul, spread) if len(calls(typed, Delta)) > 1 else typed


def _step(argument: Expr, text: str, scope: Scope) -> tuple[Expr, Expr]:
    """The coordinate along which a delta acts, and its antiderivative. It may repeat, as delta(mod(t, 24)) does."""
    for jet in (Jet(name) for name in sorted(names(argument) & set(scope.coordinates), key=TIME.__eq__)[:1]):
        repeats = [item for item in calls(argument, Floor) if jet in jets(item)]
        straight = argument.xreplace(dict.fromkeys(repeats, 0))
        if is_affine(straight, [jet]) and len(repeats) < 2 and names(argument) <= scope.arguments.keys():
            slope = partial(straight, jet)
            if not repeats:
                return jet.symbol, (1 - Less(jet.symbol, solved_for(argument, jet))) / Magnitude(slope)
            period = straight - argument.xreplace({repeats[0]: 1})
            return jet.symbol, Floor(straight / period) * Sign(period) / slope
    raise InputError(
        f"Expected a delta in {text!r} of a coordinate less a place, as in delta(x - 0.3), delta(t - 2) or "
        "delta(mod(t, 24))."
    )


def _width(axis: str, low: float, high: float) -> float:
    rounding = math.ulp(max(abs(low), abs(high)))
    if axis == TIME:
        return rounding * max(round(_DURATION * (high - low) / rounding), _IN_TIME)
    return max(_WIDTH * (high - low), _ROUNDINGS * rounding)


def holds_impulse(typed: Expr, scope: Scope) -> bool:
    """Whether something is differentiated across a jump, or is a delta."""
    for each in calls(typed, Diff):
        inner, axis = expand_derivatives(each.args[0], scope.arguments), each.args[1].name
        varying = {name for name in names(inner) if axis in (name, *scope.arguments.get(name, (axis,)))}
        if any(names(switch) & varying and _jumps_at(inner, switch) for switch in calls(inner, Stepwise)):
            return True
    return bool(calls(typed, Delta))


def _jumps_at(expression: Expr, switch: Expr) -> bool:
    """Whether it differs across the switch, at arbitrary values of all else. In doubt it does."""
    level = switch.args[0] - (switch.args[1] if len(switch.args) > 1 else int(isinstance(switch, Floor)))
    values = dict(zip(jets(expression), 1 + np.euler_gamma / np.arange(1, 1 + len(jets(expression))), strict=True))
    for jet in jets(level):
        if (root := solved_for(level, jet)) is not None:
            (place,) = Program([root])(values)
            # A kink makes a difference that shrinks with the distance from it, and a jump one that does not.
            steps = (abs(place) or 1) * np.array([-1e-12, 1e-12, -1e-9, 1e-9])
            (sides,) = Program([expression])({**values, jet: place + steps})
            near, far = np.abs(np.diff(np.reshape(sides, (2, 2)))).ravel()
            return not near <= 0.1 * far + 1e-14 * np.abs(sides).max()
    return True
