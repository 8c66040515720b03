"""From the equations as typed to the first-order form that schemes act on: d/dt stored = rate, one for each field."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.optimize
import sympy
from sympy import Expr

from numgp.arrays import Orders
from numgp.errors import InputError
from numgp.problem.dynamics import Dynamics
from numgp.problem.impulses import problem_with_impulses
from numgp.problem.parser import Relation, suggestion
from numgp.problem.potentials import divergence, stream
from numgp.problem.problem import Condition, Problem
from numgp.problem.symbols import (
    TIME,
    Diff,
    Jet,
    calls,
    expand_derivatives,
    is_affine,
    jets,
    names,
    partial,
    solved_for,
    total_derivative,
)

MAX_AXES = 3
MAX_FIELDS = 12
MAX_ORDER = 4


@dataclass(frozen=True)
class Equation:
    """d/dt `stored` = `rate`. `stored` is linear with factors that vary in space alone, and 0 for a constraint."""

    text: str
    stored: Expr
    rate: Expr

    @property
    def evolves(self) -> bool:
        return self.stored != 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Evolution(Dynamics):
    """A problem in first-order form.

    `equations` maps each field to its own. A field of second order in time has a companion in `velocities`, named
    "u_t". The `pressure` of a flow has no equation.
    """

    problem: Problem
    equations: Mapping[str, Equation]
    velocities: Mapping[str, str]
    pressure: str | None

    @property
    def flow(self) -> tuple[str, ...]:
        return tuple(self.stream)

    @property
    def evolving(self) -> tuple[str, ...]:
        return tuple(self.states)

    def strong(self, expression: Expr) -> Expr:
        return expand_derivatives(expression, self.scope.arguments)

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """Without time derivatives. One on fields of second order alone also holds differentiated in time."""
        found = []
        for condition in (item for item in self.problem.conditions if item.axis != TIME):
            relation = condition.relation
            residuals = [self._without_rates(_first_order(relation.residual, self.velocities), relation.text)]
            held = names(residuals[0]) & set(self.unknowns)
            if not held or self.pressure in held:
                raise InputError(
                    f"The condition {relation.text!r} at {condition.side!r} must hold a field, and not the pressure."
                )
            if held <= self.velocities.keys():
                change = total_derivative(residuals[0], TIME, self.scope.arguments)
                residuals.append(_first_order(change, self.velocities))
            found += [replace(condition, relation=replace(relation, residual=item)) for item in residuals]
        return tuple(found)

    @property
    def stated_start(self) -> dict[str, Expr]:
        found = {}
        for relation in (item.relation for item in self.problem.conditions if item.side == TIME + "-"):
            held = [jet for jet in jets(relation.residual) if jet.name in self.fields]
            value = solved_for(relation.residual, held[0]) if len(held) == 1 else None
            if value is None or str(held[0]) not in self.states:
                raise InputError(f"Expected 'u = ...' or 'u_t = ...' at 't-', but got {relation.text!r}.")
            found[str(held[0])] = value
        return found

    @property
    def order(self) -> int:
        held = (jet for item in self.problem.relations for jet in jets(item.residual) if jet.name in self.fields)
        return max(max(jet.orders(self.space)) for jet in held)

    def during(self, span: tuple[float, float]) -> Evolution:
        problem = problem_with_impulses(self.problem, span)
        return self if problem is self.problem else evolution(problem, self.fields)

    def is_linear_in(self, inputs: Collection[str]) -> bool:
        chosen = {*self.unknowns, *inputs}
        relations = (*self.problem.relations, *(item.relation for item in self.conditions))
        return all(is_affine(r.residual, [jet for jet in jets(r.residual) if jet.name in chosen]) for r in relations)

    def _without_rates(self, residual: Expr, text: str) -> Expr:
        """A condition with each time derivative replaced by what the equation says of it."""
        for jet in jets(residual):
            if jet.name in self.unknowns and TIME in jet.by:
                equation = self.equations.get(jet.name)
                mass = partial(equation.stored, Jet(jet.name)) if equation else sympy.S.Zero
                if not equation or jet.by != (TIME,) or mass == 0 or equation.stored != mass * Jet(jet.name).symbol:
                    raise InputError(f"The condition {text!r} holds {jet}, which no equation gives explicitly.")
                residual = residual.xreplace({jet.symbol: self.strong(equation.rate) / mass})
        return residual


def evolution(problem: Problem, initial: Collection[str] = ()) -> Evolution:
    """Reduce a problem, or refuse one that cannot be marched in time. `initial` names what has an initial state."""
    if not isinstance(problem, Problem):
        raise InputError(f"Expected an ng.Problem, but got {problem!r}.")
    space = tuple(name for name in problem.domain if name != TIME)
    if not 1 <= len(space) <= MAX_AXES:
        raise InputError(f"solve takes 1 to {MAX_AXES} space coordinates, but the domain has {len(space)}. See fit.")
    if any(condition.side == TIME + "+" for condition in problem.conditions):
        raise InputError("solve marches forward, so it takes no condition at 't+'. Reverse time in the equation.")
    fields = problem.fields(_fields_with_data(problem, initial))
    relations = [relation for relation in problem.relations if relation.is_equation]
    in_time = _orders_in_time(relations, fields, space)
    if len(relations) != len(fields) or len(fields) > MAX_FIELDS:
        raise InputError(
            f"solve needs one equation for each field, {MAX_FIELDS} at most, but found {len(relations)} for the fields "
            f"{list(fields)}. If one of these is a parameter, or is misspelt, give it in params."
        )
    velocities = {name: str(Jet(name, (TIME,))) for name in fields if in_time[name] == 2}
    unknowns = [*fields, *velocities.values()]
    flow, pressure = _flow(relations, space, in_time)
    free = [name for name in fields if name != (pressure or (list(flow)[1] if flow else None))]
    residuals = {
        velocities.get(name, name): (relation.text, _first_order(_spatial_fluxes(relation, problem), velocities))
        for name, relation in _pair([item for item in relations if not _stream(item, space)], free, in_time).items()
    }
    equations = {name: Equation(f"{name}_t", Jet(name).symbol, Jet(rate).symbol) for name, rate in velocities.items()}
    equations |= _separate(residuals, unknowns, {*space, *_steady_inputs(problem)})
    bounds = _bounds([relation for relation in problem.relations if not relation.is_equation], fields)
    stored = set().union(*(names(equation.stored) for equation in equations.values()))
    rates = {rate: Jet(name, (TIME,)) for name, rate in velocities.items()}
    listed = dict.fromkeys([*equations, *flow, *filter(None, [pressure])])
    return Evolution(
        scope=problem.scope,
        params=problem.params,
        domain={name: problem.domain[name] for name in space},
        fields=tuple(name for name in listed if name not in rates),
        states={name: rates.get(name, Jet(name)) for name in equations if name in stored},
        bounds=bounds,
        periodic=problem.periodic,
        stream=flow,
        problem=problem,
        equations=equations,
        velocities=velocities,
        pressure=pressure,
    )


def _fields_with_data(problem: Problem, initial: Collection[str]) -> list[str]:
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


def _orders_in_time(relations: Sequence[Relation], fields: Sequence[str], space: Sequence[str]) -> dict[str, int]:
    in_time = dict.fromkeys(fields, 0)
    for relation in relations:
        for jet in jets(relation.residual):
            if jet.name in fields:
                in_time[jet.name] = max(in_time[jet.name], jet.by.count(TIME))
                if in_time[jet.name] > 2 or sum(jet.orders(space)) > MAX_ORDER:
                    raise InputError(
                        f"solve takes derivatives up to order 2 in time and {MAX_ORDER} in space, but "
                        f"{relation.text!r} holds {jet}. Name a derivative as a field with its own equation."
                    )
    if not any(in_time.values()):
        raise InputError("solve needs a time derivative such as u_t, but the equations have none. See fit.")
    return in_time


def _stream(relation: Relation, space: Sequence[str]) -> dict[str, tuple[int, Orders]]:
    """If the relation is u_x + v_y = 0: each field's sign and orders as a derivative of the stream function."""
    factors, potential = divergence(relation, space), stream(relation, space)
    if potential is None or len(factors) != len(space) or len(set(factors.values())) > 1:
        return {}
    return {
        name: (int(sign), Jet(name, (axis,)).orders(space)) for name, ((sign, _, axis), *_) in potential.table.items()
    }


def _flow(
    relations: Sequence[Relation], space: Sequence[str], in_time: Mapping[str, int]
) -> tuple[dict[str, tuple[int, Orders]], str | None]:
    """The fields without divergence, and the pressure that keeps them so if they evolve."""
    flows = [flow for relation in relations if (flow := _stream(relation, space))]
    if not flows:
        return {}, None
    flow, first, orders = flows[0], next(iter(flows[0])), {in_time[name] for name in flows[0]}
    if len(flows) > 1 or len(space) != 2 or orders not in ({0}, {1}):
        raise InputError("solve takes one divergence-free field, in two dimensions and of first order in time.")
    for relation in relations:
        held = jets(relation.residual)
        if Jet(first, (TIME,)) in held:
            for jet in held:
                if jet.by == (space[0],) and in_time.get(jet.name) == 0:
                    return flow, jet.name
    if orders == {1}:
        raise InputError(f"A flow without divergence needs a pressure, such as p_{space[0]} beside {first}_t.")
    return flow, None


def _pair(relations: Sequence[Relation], fields: Sequence[str], in_time: Mapping[str, int]) -> dict[str, Relation]:
    """Give each field the equation that holds its highest derivative, in time before space."""
    worth = np.zeros((len(fields), len(relations)))
    for column, relation in enumerate(relations):
        for jet in jets(relation.residual):
            if jet.name in fields:
                row, leads = fields.index(jet.name), jet.by.count(TIME) == in_time[jet.name] > 0
                worth[row, column] = max(worth[row, column], 100 * leads + 1 + len(jet.by))
    rows, columns = scipy.optimize.linear_sum_assignment(worth, maximize=True)
    return {fields[row]: relations[column] for row, column in zip(rows, columns, strict=True)}


def _spatial_fluxes(relation: Relation, problem: Problem) -> Expr:
    """The typed residual, with only those `Diff` left whole that are in space and hold no time derivative."""

    def settle(inner: Expr, coordinate: Expr) -> Expr:
        whole = Diff(inner, coordinate)
        expanded = expand_derivatives(whole, problem.scope.arguments)
        return expanded if coordinate.name == TIME or any(TIME in jet.by for jet in jets(expanded)) else whole

    return relation.typed.replace(Diff, settle) if calls(relation.typed, Diff) else relation.typed


def _first_order(expression: Expr, velocities: Mapping[str, str]) -> Expr:
    renamed = {}
    for jet in jets(expression):
        if jet.name in velocities and TIME in jet.by:
            index = jet.by.index(TIME)
            renamed[jet.symbol] = Jet(velocities[jet.name], jet.by[:index] + jet.by[index + 1 :]).symbol
    return expression.xreplace(renamed)


def _steady_inputs(problem: Problem) -> list[str]:
    return [name for name, coordinates in problem.scope.inputs.items() if TIME not in coordinates]


def _separate(
    residuals: Mapping[str, tuple[str, Expr]], unknowns: Sequence[str], steady: set[str]
) -> dict[str, Equation]:
    """Split each residual Σ c_k ẏ_k + rest into stored and rate."""
    masses, rests = {}, {}
    for name, (text, residual) in residuals.items():
        rates = [jet for jet in jets(residual) if jet.name in unknowns and TIME in jet.by]
        fluxes = {flux: Jet(f"({index})").symbol for index, flux in enumerate(calls(residual, Diff))}
        hidden = residual.xreplace(fluxes)
        if not is_affine(hidden, rates):
            raise InputError(f"Expected {text!r} to be linear in its highest time derivative. Solve it for that.")
        masses[name] = {jet: partial(hidden, jet).xreplace({v: k for k, v in fluxes.items()}) for jet in rates}
        rests[name] = residual.xreplace({jet.symbol: sympy.S.Zero for jet in rates})

    entangled = [name for name, mass in masses.items() if any(not names(c) <= steady for c in mass.values())]
    if any(len(masses[name]) > 1 for name in entangled):
        evolving = [name for name in masses if masses[name]]
        rates = [Jet(name, (TIME,)) for name in evolving]
        if any(not set(mass) <= set(rates) for mass in masses.values()):
            raise InputError(f"Expected {residuals[entangled[0]][0]!r} solved for its time derivative.")
        inverse = sympy.Matrix([[masses[name].get(jet, 0) for jet in rates] for name in evolving]).inv(method="ADJ")
        solved = inverse * sympy.Matrix([rests[name] for name in evolving])
        for name, jet, rest in zip(evolving, rates, solved, strict=True):
            masses[name], rests[name] = {jet: sympy.S.One}, rest

    equations = {}
    for name, mass in masses.items():
        own = mass.get(Jet(name, (TIME,)), next(iter(mass.values()), sympy.S.One))
        divisor = sympy.Mul(*(part for part in sympy.Mul.make_args(own) if part.is_Number or not names(part) <= steady))
        stored = [c / divisor * Jet(jet.name, tuple(a for a in jet.by if a != TIME)).symbol for jet, c in mass.items()]
        equations[name] = Equation(residuals[name][0], sympy.Add(*stored), -rests[name] / divisor)
    return equations


def _bounds(inequalities: Sequence[Relation], fields: Sequence[str]) -> dict[str, tuple[float, float]]:
    bounds: dict[str, tuple[float, float]] = {}
    for relation in inequalities:
        held = jets(relation.residual)
        is_field = len(held) == 1 and held[0].name in fields and not held[0].by
        if not is_field or (value := solved_for(relation.residual, held[0])) is None:
            raise InputError(f"solve takes bounds of a field by a number, such as 'u >= 0', but got {relation.text!r}.")
        slope, limit = float(partial(relation.residual, held[0])), float(value) + 0.0
        low, high = bounds.get(held[0].name, (-np.inf, np.inf))
        low, high = bounds[held[0].name] = (max(low, limit), high) if slope > 0 else (low, min(high, limit))
        if low >= high:
            raise InputError(f"The bound {relation.text!r} leaves no room for {held[0].name}.")
    return bounds
