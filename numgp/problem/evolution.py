"""From the equations as typed to the first-order form that schemes act on: d/dt stored = rate, one for each field."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.optimize
import sympy
from sympy import Expr

from numgp.arrays import Orders
from numgp.errors import InputError
from numgp.problem.dynamics import NOWHERE, Dynamics
from numgp.problem.integrals import Localiser, rate_of
from numgp.problem.parser import Relation, suggestion
from numgp.problem.potentials import divergence, stream
from numgp.problem.problem import Condition, Problem
from numgp.problem.storage import Equation, first_order, separate, spatial_fluxes, without_rates
from numgp.problem.symbols import (
    TIME,
    Delta,
    Diff,
    Jet,
    Stepwise,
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Evolution(Dynamics):
    """A problem in first-order form.

    `equations` maps each unknown to its own. A field of second order in time has a companion in `velocities`, named
    "u_t", and further unknowns stand for the `integrals`. The `pressure` of a flow has no equation. `sides` are the
    conditions in these unknowns.
    """

    problem: Problem
    equations: Mapping[str, Equation]
    velocities: Mapping[str, str]
    pressure: str | None
    integrals: Mapping[str, Expr]
    sides: tuple[Condition, ...]

    @property
    def flow(self) -> tuple[str, ...]:
        return tuple(self.stream)

    @property
    def evolving(self) -> tuple[str, ...]:
        return tuple(self.states)

    @property
    def unknowns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().unknowns, *self.integrals]))

    @cached_property
    def arguments(self) -> dict[str, tuple[str, ...]]:
        """As `total_derivative` takes them."""
        return {**self.scope.arguments, **dict.fromkeys(self.scope.lumped, (TIME,))}

    def strong(self, expression: Expr) -> Expr:
        return expand_derivatives(expression, self.arguments)

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """Without time derivatives. One on fields of second order alone also holds differentiated in time."""
        found = []
        for condition in self.sides:
            relation = condition.relation
            in_first_order = first_order(relation.residual, self.velocities)
            residuals = [without_rates(in_first_order, relation.text, self.equations, self.scope.arguments)]
            held = names(residuals[0]) & set(self.unknowns)
            is_open = [jet for jet in jets(residuals[0]) if jet.name in held] == [Jet(self.pressure or "")]
            if (self.pressure in held and not is_open) or not held - set(self.scope.lumped):
                raise InputError(
                    f"The condition {relation.text!r} at {condition.side!r} must hold a field that varies in space, "
                    "and may give the pressure only by itself."
                )
            if held <= self.velocities.keys():
                change = total_derivative(residuals[0], TIME, self.scope.arguments)
                residuals.append(first_order(change, self.velocities))
            found += [replace(condition, relation=replace(relation, residual=item)) for item in residuals]
        return tuple(found)

    @property
    def stated_start(self) -> dict[str, Expr]:
        found = _stated_start(self.problem, self.fields)
        for name in found.keys() - self.states.keys():
            raise InputError(f"A condition at 't-' gives {name}, but the equations need {list(self.states)}.")
        return found | {name: sympy.S.Zero for name in self.integrals if name in self.states}

    @property
    def order(self) -> int:
        held = (jet for item in self.problem.relations for jet in jets(item.residual) if jet.name in self.fields)
        return max(max(jet.orders(self.space)) for jet in held)

    @property
    def has_waves(self) -> bool:
        return self.order % 2 == 1 or any(jet.by for jet in self.states.values())

    @property
    def forceable(self) -> tuple[str, ...]:
        """An equation without a derivative is a definition, as those of an integral and of a velocity are."""
        own = {name: item for name, item in self.equations.items() if name not in {*self.integrals, *self.velocities}}
        return tuple(
            name for name, item in own.items() if item.evolves or any(jet.by for jet in jets(self.strong(item.rate)))
        )

    def with_sources(self, sources: Mapping[str, Jet]) -> Evolution:
        equations = dict(self.equations)
        for name, (item, source) in ((name, (equations[name], jet.symbol)) for name, jet in sources.items()):
            equations[name] = replace(item, rate=item.rate + source, typed=item.typed and item.typed - source)
        inputs = {**self.scope.inputs, **{jet.name: (*self.space, TIME) for jet in sources.values()}}
        problem = copy(self.problem)
        problem.scope = replace(problem.scope, inputs=inputs)
        return replace(self, equations=equations, scope=replace(self.scope, inputs=inputs), problem=problem)

    def is_linear_in(self, inputs: Collection[str]) -> bool:
        chosen = {*self.unknowns, *inputs}
        typed = [part for item in self.equations.values() for part in (item.stored, item.rate)]
        # A derivative that is carried out loses the jumps of its flux.
        parts = [part.replace(Diff, lambda flux, _: np.e * flux) for part in typed if calls(part, Stepwise)]
        parts += map(self.strong, typed)
        parts += [item.relation.residual for item in self.conditions]
        return all(is_affine(part, [jet for jet in jets(part) if jet.name in chosen]) for part in parts)


def evolution(problem: Problem, initial: Collection[str] = (), level: Collection[str] = ()) -> Evolution:
    """Reduce a problem, or refuse one that cannot be marched in time.

    `initial` names what has an initial state or a guess, and `level` those of them that are the same everywhere.
    """
    domain = {name: ends for name, ends in problem.domain.items() if name != TIME} or {NOWHERE: (0.0, 1.0)}
    space = tuple(domain)
    if len(space) > MAX_AXES:
        raise InputError(f"solve takes {MAX_AXES} space coordinates at most, but the domain has {len(space)}. See fit.")
    if any(condition.side == TIME + "+" for condition in problem.conditions):
        raise InputError(
            "solve marches forward, so it takes no condition at 't+'. Reverse time in the equation, or for conditions "
            "at both ends give the coordinate another name."
        )
    named, local = problem.fields(_fields_with_data(problem, initial)), Localiser(problem)
    relations = [local.relation(relation) for relation in problem.relations if relation.is_equation]
    sides = local.conditions(named)
    if len(relations) != len(named) or not 0 < len(named) <= MAX_FIELDS:
        raise InputError(
            f"solve needs one equation for each field, {MAX_FIELDS} at most, but found {len(relations)} for the fields "
            f"{list(named)}. If one of these is a parameter, or is misspelt, give it in params."
        )
    memories = {name: node for name, node in local.nodes.items() if node.args[1].name == TIME}
    for name, node in memories.items():
        typed = Jet(name, (TIME,)).symbol - node.args[0]
        relations.append(Relation(name, expand_derivatives(typed, local.arguments), typed, True))
    fields = [*named, *memories]
    in_time = _orders_in_time(relations, fields, space)
    velocities = {name: str(Jet(name, (TIME,))) for name in fields if in_time[name] == 2}
    flow, pressure = _flow(relations, space, in_time)
    free = [name for name in fields if name != (pressure or (list(flow)[1] if flow else None))]
    residuals = {
        velocities.get(name, name): (relation, first_order(spatial_fluxes(relation, local.arguments), velocities))
        for name, relation in _pair([item for item in relations if not _stream(item, space)], free, in_time).items()
    }
    equations = {name: Equation(f"{name}_t", Jet(name).symbol, Jet(rate).symbol) for name, rate in velocities.items()}
    steady = {*space, *(name for name, by in problem.scope.inputs.items() if TIME not in by)}
    equations |= separate(residuals, [*fields, *velocities.values()], steady)
    for name, node in local.nodes.items():
        if name not in memories:
            rate = first_order(rate_of(name, node, domain), velocities)
            equations[name] = Equation(
                name, sympy.S.Zero, without_rates(rate, name, equations, problem.scope.arguments)
            )
    stored = set().union(*(names(equation.stored) for equation in equations.values()))
    rates = {rate: Jet(name, (TIME,)) for name, rate in velocities.items()}
    listed = dict.fromkeys([*equations, *flow, *filter(None, [pressure])])
    stated = _stated_start(problem, named)
    uneven = {*initial, *(name for name in stated if problem.scope.coordinates_of(stated[name]) - {TIME})} - {*level}
    return Evolution(
        scope=replace(
            problem.scope, lumped=_lumped(problem, equations, local, uneven) if len(space) == 1 or local.nodes else ()
        ),
        params=problem.params,
        domain=domain,
        fields=tuple(name for name in listed if name in named),
        states={name: rates.get(name, Jet(name)) for name in equations if name in stored},
        bounds=_bounds([relation for relation in problem.relations if not relation.is_equation], named),
        periodic=problem.periodic,
        stream=flow,
        problem=problem,
        equations=equations,
        velocities=velocities,
        pressure=pressure,
        integrals={name: first_order(node, velocities) for name, node in local.nodes.items()},
        sides=sides,
    )


def check_plain(reduced: Evolution, who: str) -> None:
    """Refuse what no differential operator in space and time can express."""
    has_delta = any(calls(item.rate, Delta) for item in reduced.equations.values())
    if reduced.integrals or has_delta or not reduced.states or NOWHERE in reduced.domain:
        raise InputError(
            f"{who} needs an equation with a time derivative and a space coordinate, and without integrals, values at "
            "a place or deltas. solve takes the others with its default settings."
        )


def _stated_start(problem: Problem, fields: Collection[str]) -> dict[str, Expr]:
    found = {}
    for relation in (item.relation for item in problem.conditions if item.side == TIME + "-"):
        held = [jet for jet in jets(relation.residual) if jet.name in fields]
        if len(held) != 1 or (value := solved_for(relation.residual, held[0])) is None:
            raise InputError(f"Expected 'u = ...' or 'u_t = ...' at 't-', but got {relation.text!r}.")
        found[str(held[0])] = value
    return found


def _lumped(
    problem: Problem, equations: Mapping[str, Equation], local: Localiser, uneven: Collection[str]
) -> tuple[str, ...]:
    """The unknowns whose equation and start hold nothing that varies in space. One with a derivative there does."""
    totals = set(local.totals)
    level = {TIME, *totals, *(name for name, by in problem.scope.inputs.items() if set(by) <= {TIME})}
    held = {name: (*jets(item.stored), *jets(item.rate)) for name, item in equations.items() if name not in totals}
    lumped = {name for name, own in held.items() if name not in uneven and not any(set(j.by) - {TIME} for j in own)}
    while spread := {name for name in lumped if any(jet.name not in lumped | level for jet in held[name])}:
        lumped -= spread
    return tuple(sorted(lumped | totals))


def _fields_with_data(problem: Problem, initial: Collection[str]) -> list[str]:
    """The fields that an initial state names, by themselves or by their time derivative."""
    present = (
        set().union(*(names(relation.residual) for relation in problem.relations)) - problem.scope.arguments.keys()
    )
    fields = [key if key in present else re.sub(f"_{TIME}+$", "", str(key)) for key in initial]
    for key, field in zip(initial, fields, strict=True):
        if field not in present:
            respelling = "".join(problem.scope.respelling(text) for text in problem.equations)
            raise InputError(
                f"initial names {key!r}, which is no field of the equations {list(problem.equations)}."
                + (respelling or suggestion(str(key), present))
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
    """The fields without divergence, and the pressure that keeps them so."""
    flows = [flow for relation in relations if (flow := _stream(relation, space))]
    if not flows:
        return {}, None
    flow, first, orders = flows[0], next(iter(flows[0])), {in_time[name] for name in flows[0]}
    if len(flows) > 1 or len(space) != 2 or orders not in ({0}, {1}):
        raise InputError("solve takes one divergence-free field, in two dimensions and of first order in time.")
    everywhere = [jet for relation in relations for jet in jets(relation.residual)]
    for relation in relations:
        held = jets(relation.residual)
        if Jet(first, (TIME,)) in held or (orders == {0} and first in names(relation.residual)):
            for jet in (jet for jet in held if jet.by == (space[0],) and jet.name not in flow):
                is_gradient = {item.by for item in everywhere if item.name == jet.name} == {(axis,) for axis in space}
                if in_time.get(jet.name) == 0 and (orders == {1} or is_gradient):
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
