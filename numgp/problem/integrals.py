"""Integrals and values at a place, as further unknowns with equations of their own.

The equation of an unknown that is constant in space holds on average. So C = ∫ f dx reads 0 = L f - C, on an axis of
length L, and a value at a place is such an integral against a delta. W = ∫ f dx up to x reads 0 = diff(W_x - f, x), and
is zero at the lower end. On several axes, a value at p is the mean of f + (x - low - L [x > p]) f_x instead.
M = ∫ f dt up to now reads M_t = f, from zero.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import sympy
from sympy import Expr

from numgp.errors import InputError
from numgp.problem.data import clip_to
from numgp.problem.parser import Relation
from numgp.problem.problem import Condition, Problem
from numgp.problem.program import Program
from numgp.problem.symbols import (
    TIME,
    At,
    Delta,
    Diff,
    IntegralOf,
    Jet,
    Less,
    Nonlocal,
    calls,
    expand_derivatives,
    hidden,
    jets,
    names,
    partial,
    varies_along,
)

MAX_INTEGRALS = 16


def is_running(node: Expr) -> bool:
    """Whether it is an integral up to here, or up to now."""
    return isinstance(node, IntegralOf) and node.args[-1:] == node.args[1:2] and len(node.args) == 4


def rate_of(name: str, node: Expr, domain: Mapping[str, tuple[float, float]]) -> Expr:
    """The right side of the equation of an unknown that stands for a node along space."""
    inner, axis, *places = node.args
    if is_running(node):
        return Diff(Jet(name, (axis.name,)).symbol - inner, axis)
    low, high = domain[axis.name]
    if places and len(domain) > 1:
        beyond = 0 if places[0] == sympy.Float(high) else 1 if places[0] == sympy.Float(low) else Less(places[0], axis)
        return inner + (axis - low - (high - low) * beyond) * Diff(inner, axis) - Jet(name).symbol
    return (high - low) * inner * (Delta(axis - places[0]) if places else 1) - Jet(name).symbol


def axes_of(
    node: Expr, nodes: Mapping[str, Expr], arguments: Mapping[str, Sequence[str]], space: Sequence[str]
) -> set[str]:
    """The axes of space along which a node varies. It may hold the names of other `nodes`."""
    if is_running(node) and len(space) == 1:
        return {*space}

    def of_name(name: str) -> Collection[str]:
        if name in nodes:
            return axes_of(nodes[name], nodes, arguments, space)
        return (name,) if name in (*space, TIME) else arguments.get(name, space)

    return varies_along(node, of_name) - {TIME}


class Localiser:
    """Takes the nonlocal parts out of relations, one after another. `nodes` holds what each new name stands for.

    A node holds only names that come before it. It is the value of a jet, or an integral over the whole axis or from
    its lower end to here, or one in time.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.nodes, self.text = problem, dict[str, Expr](), ""

    @property
    def arguments(self) -> dict[str, tuple[str, ...]]:
        return {**self.problem.scope.arguments, **dict.fromkeys(self.totals, (TIME,))}

    @property
    def totals(self) -> list[str]:
        """The nodes along space that are the same everywhere."""
        inputs, space = self.problem.scope.inputs, [name for name in self.problem.domain if name != TIME]
        return [
            name
            for name, node in self.nodes.items()
            if not (is_running(node) or axes_of(node, self.nodes, inputs, space))
        ]

    def relation(self, relation: Relation) -> Relation:
        if not calls(relation.typed, Nonlocal):
            return relation

        def inward(inner: Expr, coordinate: Expr) -> Expr:
            is_outside = coordinate.name == TIME and calls(inner, Nonlocal)
            return self._strong(Diff(inner, coordinate)) if is_outside else Diff(inner, coordinate)

        self.text = relation.text
        typed = self._local(relation.typed.replace(Diff, inward))
        return replace(relation, typed=typed, residual=self._strong(typed))

    def conditions(self, fields: Sequence[str]) -> tuple[Condition, ...]:
        """Those on the sides in space.

        Galerkin's method wants them shared between the sides. So where a field without a time derivative has two more
        on one side than on the other, one becomes a condition there on values at a place.
        """
        problem = self.problem
        sides = [item for item in problem.conditions if item.axis != TIME]
        timed = {jet.name for item in problem.relations for jet in jets(item.residual) if TIME in jet.by}
        for name in (name for name in fields if name not in timed and len(problem.domain.keys() - {TIME}) == 1):
            own = [item for item in sides if _leaders(item, fields) == [name]]
            few, many = sorted(([item for item in own if item.end == end] for end in (0, 1)), key=len)
            for item in many[len(many) - (len(many) - len(few)) // 2 :]:
                there = At(item.relation.residual, Jet(item.axis).symbol, self._side(item))
                moved = Condition(item.axis, 1 - item.end, replace(item.relation, typed=there, residual=there))
                sides[sides.index(item)] = moved
        found: list[Condition] = []
        for item in sides:
            found.append(self._condition(item, fields, [*found, *sides[len(found) + 1 :]]))
        return tuple(found)

    def _condition(self, condition: Condition, fields: Sequence[str], others: Sequence[Condition]) -> Condition:
        """One that holds no field on its own side sets the lowest derivative there that no other condition sets."""
        relation, leaders = self.relation(condition.relation), _leaders(condition, fields)
        if leaders and names(relation.residual).isdisjoint(fields):
            jet = Jet(leaders[0])
            beside = (hidden(item.relation.residual, Nonlocal)[0] for item in others if item.side == condition.side)
            taken = {jet for residual in beside for jet in jets(residual)}
            while jet in taken:
                jet = jet.derivative(condition.axis)
            value = self._named(At(jet.symbol, Jet(condition.axis).symbol, self._side(condition)))
            residual = relation.residual + self._weight(condition, jet) * (jet.symbol - value)
            relation = replace(relation, typed=residual, residual=residual)
        return replace(condition, relation=relation)

    def _weight(self, condition: Condition, jet: Jet) -> float:
        """About how much a condition changes with that jet, so that no part is lost in the rounding of another."""
        length = float(np.ptp(self.problem.domain[condition.axis]))
        local = condition.relation.residual.replace(IntegralOf, lambda inner, *_: length * inner)
        local = local.replace(At, lambda inner, *_: inner)
        held = max((item for item in jets(local) if item.name == jet.name), key=lambda item: len(item.by), default=jet)
        program = Program([partial(local, held)])
        values = {Jet(condition.axis): np.mean(self.problem.domain[condition.axis])}
        (slope,) = program({item: values.get(item, np.float64(1)) for item in program.inputs})
        return float(np.nan_to_num(abs(slope), posinf=0) or 1.0) * length ** (len(jet.by) - len(held.by))

    def _side(self, condition: Condition) -> Expr:
        return sympy.Float(self.problem.domain[condition.axis][condition.end])

    def _local(self, expression: Expr) -> Expr:
        if not calls(expression, Nonlocal):
            return expression
        parts = [self._local(part) for part in expression.args]
        if not isinstance(expression, Nonlocal):
            return expression.func(*parts)
        inner, axis, *places = parts
        if axis.name == TIME:
            return self._in_time(expression, inner, places)
        if isinstance(expression, At):
            return self._value(self._strong(inner), axis, *places)
        if not places:
            return self._named(IntegralOf(inner, axis))
        if axis not in places:
            return self._between(inner, axis, *places)
        lower, sign = (places[0], 1) if places[1] == axis else (places[1], -1)
        return sign * (self._running(inner, axis) - self._between(inner, axis, self._ends(axis)[0], lower))

    def _in_time(self, node: Expr, inner: Expr, places: list[Expr]) -> Expr:
        if not is_running(node) or not places[0].is_Number:
            raise InputError(
                f"{self.text!r} reaches to other times. An equation may only hold an integral from a fixed time up to "
                "now, as in integrate(u, t, 0, t)."
            )
        return self._named(IntegralOf(inner * (1 - Less(node.args[1], places[0])), *node.args[1:]))

    def _value(self, inner: Expr, axis: Expr, place: Expr) -> Expr:
        if not names(place) <= {TIME}:
            raise InputError(f"The place of a value in {self.text!r} must be a number or a formula of t alone.")
        if place.is_Number:
            place = self._inside(place, axis)
        elif len(self.problem.domain.keys() - {TIME}) > 1:
            raise InputError(f"On several axes, the place of a value in {self.text!r} must be a number.")
        arguments = self.arguments
        placed = (jet for jet in jets(inner) if axis.name in arguments.get(jet.name, (axis.name,)))
        return inner.xreplace({axis: place} | {jet.symbol: self._named(At(jet.symbol, axis, place)) for jet in placed})

    def _running(self, inner: Expr, axis: Expr) -> Expr:
        low, high = self._ends(axis)
        periodic_part = self._named(IntegralOf(inner, axis, low, axis))
        if axis.name not in self.problem.periodic:
            return periodic_part
        return periodic_part + (axis - low) / (high - low) * self._named(IntegralOf(inner, axis))

    def _between(self, inner: Expr, axis: Expr, lower: Expr, upper: Expr) -> Expr:
        weight, arguments = sympy.S.Zero, self.arguments
        for sign, limit in ((-1, lower), (1, upper)):
            is_known = names(limit) <= self.problem.scope.arguments.keys()
            if not is_known or axis.name in varies_along(limit, lambda name: arguments[name] or (name,)):
                raise InputError(
                    f"A limit of an integral in {self.text!r} must be {axis}, or hold neither {axis} nor a field."
                )
            limit, (low, high) = self._inside(limit, axis) if limit.is_Number else limit, self._ends(axis)
            weight += sign * (0 if limit == low else 1 if limit == high else Less(axis, limit))
        return self._named(IntegralOf(weight * inner, axis)) if weight != 0 else weight

    def _ends(self, axis: Expr) -> tuple[Expr, Expr]:
        low, high = self.problem.domain[axis.name]
        return sympy.Float(low), sympy.Float(high)

    def _inside(self, place: Expr, axis: Expr) -> Expr:
        ends = self.problem.domain[axis.name]
        return sympy.Float(clip_to(np.array(float(place)), ends, axis.name, repr(self.text)).item())

    def _strong(self, expression: Expr) -> Expr:
        return expand_derivatives(expression, self.arguments)

    def _named(self, node: Expr) -> Expr:
        name = "(" + str(node).replace("'", "_") + ")"
        self.nodes[name] = node
        if len(self.nodes) > MAX_INTEGRALS:
            raise InputError(f"A problem may hold {MAX_INTEGRALS} different integrals and values at a place at most.")
        return Jet(name).symbol


def _leaders(condition: Condition, fields: Sequence[str]) -> list[str]:
    """The fields that have the highest derivative in it."""
    held = [jet for jet in jets(condition.relation.residual) if jet.name in fields]
    return sorted({jet.name for jet in held if len(jet.by) == max(len(other.by) for other in held)})
