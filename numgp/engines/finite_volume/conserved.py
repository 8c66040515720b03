"""Equations that conserve something other than their fields, as diff(h*u, t) does, or in which a field is a formula.

Which quantities are conserved sets the speed of a shock. So cells hold those, and the fields are read from them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.problem.evolution import Evolution
from numgp.problem.parser import Relation
from numgp.problem.program import Program
from numgp.problem.storage import Equation
from numgp.problem.symbols import (
    TIME,
    Diff,
    Jet,
    at_zero,
    calls,
    hidden,
    jets,
    names,
    partial,
    solved_for,
    total_derivative,
)


@dataclass(frozen=True, eq=False)
class Conserved:
    """The problem in its conserved quantities, and the `fields` of the typed one as formulas of those."""

    ivp: InitialValueProblem
    fields: Mapping[str, Expr]

    def read(self, frames: Array, times: Array, centres: Array, inputs: Inputs) -> Array:
        """The fields from frames (times, cells of all quantities, members). In an empty cell, 0/0 counts as 0."""
        quantities, shape = self.ivp.dynamics.fields, (times.size, centres.size, frames.shape[2])
        points = {self.ivp.dynamics.space[0]: centres, TIME: times[:, None]}
        values = dict(zip(map(Jet, quantities), np.split(frames, len(quantities), axis=1), strict=True))
        for jet in (jet for jet in self._program.inputs if jet not in values):
            values[jet] = np.moveaxis(np.broadcast_to(inputs.at_points(jet, points), np.roll(shape, 1)), 0, 2)
        fields = np.concatenate([np.broadcast_to(item, shape) for item in self._program(values)], axis=1)
        return np.nan_to_num(fields, copy=False, posinf=0, neginf=0)

    @cached_property
    def _program(self) -> Program:
        return Program(self.fields.values())


def conserves_its_fields(evolution: Evolution) -> bool:
    """Whether each field has a time derivative, and none stands in a formula that is differentiated in time."""
    wholes = (item for relation in evolution.problem.relations for item in calls(relation.typed, Diff))
    stored = (item.args[0] for item in wholes if item.args[1].name == TIME and not item.args[0].is_Symbol)
    fields = set(evolution.fields)
    return set(evolution.evolving) == fields and not any(names(item) & fields for item in stored)


def conserved(ivp: InitialValueProblem, evolution: Evolution) -> Conserved | None:
    """None unless the quantities and the formulas give the fields one after another, each by a linear equation."""
    quantities, rates, links = dict[str, Expr](), dict[str, Equation](), list[Expr]()
    for relation in (item for item in evolution.problem.relations if item.is_equation):
        if (parts := _stored_and_rest(relation, evolution)) is None:
            return None
        stored, rest = parts
        if stored == 0:
            links.append(relation.residual)
            continue
        name = str(stored) if stored.is_Symbol else f"({stored})"
        quantities[name], rates[name] = stored, Equation(relation.text, Jet(name).symbol, -rest)
        links += [] if stored.is_Symbol else [stored - Jet(name).symbol]
    fields = _solve_for_fields(
        links, evolution, {name: Jet(name).symbol for name in evolution.fields if name in quantities}
    )
    held = set().union(*map(names, quantities.values())) & set(evolution.fields)
    if fields is None or not (evolution.bounds.keys() <= quantities.keys() and held <= ivp.start.keys()):
        return None

    def rewritten(expression: Expr) -> Expr:
        formulas = {jet.symbol: fields[jet.name] for jet in jets(expression) if jet.name in fields}
        for jet in (jet for jet in jets(expression) if jet.name in fields):
            for axis in jet.by:
                formulas[jet.symbol] = total_derivative(formulas[jet.symbol], axis, evolution.arguments)
        return expression.xreplace(formulas)

    def whole_slopes(rate: Expr) -> Expr:
        """With the slope of a field as a `Diff`, which makes a flux of its formula."""
        (axis,) = evolution.space
        return rate.xreplace({Jet(n, (axis,)).symbol: Diff(Jet(n).symbol, Jet(axis).symbol) for n in fields})

    sides = (
        replace(c, relation=replace(c.relation, residual=rewritten(c.relation.residual))) for c in evolution.conditions
    )
    dynamics = replace(
        evolution,
        fields=tuple(quantities),
        states={name: Jet(name) for name in quantities},
        equations={name: replace(item, rate=rewritten(whole_slopes(item.rate))) for name, item in rates.items()},
        sides=tuple(sides),
    )
    start = {Jet(name).symbol: item for name, item in ivp.start.items()}
    inner = replace(ivp, dynamics=dynamics, start={name: item.xreplace(start) for name, item in quantities.items()})
    return Conserved(inner, {name: fields[name] for name in evolution.fields})


def _stored_and_rest(relation: Relation, evolution: Evolution) -> tuple[Expr, Expr] | None:
    """The relation as diff(stored, t) + rest = 0, if no factor of a time derivative holds a field or the time."""
    fields, (plain, wholes) = set(evolution.fields), hidden(relation.typed, Diff)
    rates = {jet: item.args[0] for jet, item in wholes.items() if item.args[1].name == TIME and names(item) & fields}
    rates |= {jet: Jet(jet.name).symbol for jet in jets(plain) if jet.name in fields and jet.by == (TIME,)}
    factors = {jet: partial(plain, jet) for jet in rates}
    if any(TIME in (name, *evolution.arguments.get(name, (TIME,))) for name in names(sympy.Tuple(*factors.values()))):
        return None
    rest = at_zero(plain, rates).xreplace({jet.symbol: item for jet, item in wholes.items()})
    stored = sympy.Add(*(factors[jet] * item for jet, item in rates.items()))
    factor, stored = stored.as_coeff_Mul() if rates else (1, stored)
    return stored, rest / factor


def _solve_for_fields(links: list[Expr], evolution: Evolution, known: dict[str, Expr]) -> dict[str, Expr] | None:
    """All fields, from residuals of which one at a time holds a single further field."""
    for _ in links:
        for link in links:
            held = [jet for jet in jets(link) if jet.name in evolution.fields and (jet.by or jet.name not in known)]
            if len(held) == 1 and not held[0].by and (value := solved_for(link, held[0])) is not None:
                known[held[0].name] = value.xreplace({Jet(name).symbol: item for name, item in known.items()})
    return known if known.keys() == set(evolution.fields) else None
