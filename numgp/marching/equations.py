"""From the equations as typed to the first-order form that schemes act on: d/dt stored = rate, one for each field."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.optimize
import sympy
from sympy import Expr

from numgp.arrays import Orders
from numgp.errors import InputError
from numgp.problem.parser import Relation
from numgp.problem.potentials import divergence, stream
from numgp.problem.problem import Problem
from numgp.problem.symbols import TIME, Diff, Jet, expand_derivatives, is_affine, jets, names, partial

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


@dataclass(frozen=True)
class Evolution:
    """A problem in first-order form.

    `equations` maps each field to its own. A field of second order in time has a companion, named "u_t". The fields
    of a flow are derivatives of a `stream` function, by sign and orders, and its `pressure` has no equation.
    """

    problem: Problem
    space: tuple[str, ...]
    equations: Mapping[str, Equation]
    velocities: Mapping[str, str]
    stream: Mapping[str, tuple[int, Orders]]
    pressure: str | None
    bounds: Mapping[str, tuple[float, float]]

    @property
    def flow(self) -> tuple[str, ...]:
        return tuple(self.stream)

    @property
    def fields(self) -> tuple[str, ...]:
        """The user's fields."""
        listed = dict.fromkeys([*self.equations, *self.flow, *filter(None, [self.pressure])])
        return tuple(name for name in listed if name not in self.velocities.values())

    @property
    def evolving(self) -> tuple[str, ...]:
        """What needs an initial state."""
        stored = set().union(*(names(equation.stored) for equation in self.equations.values()))
        return tuple(name for name in self.equations if name in stored)

    def strong(self, expression: Expr) -> Expr:
        return expand_derivatives(expression, self.problem.scope.arguments)

    def first_order(self, expression: Expr) -> Expr:
        return _first_order(expression, self.velocities)


def evolution(problem: Problem, with_data: Collection[str] = ()) -> Evolution:
    """Reduce a problem, or refuse one that cannot be marched in time."""
    if not isinstance(problem, Problem):
        raise InputError(f"Expected an ng.Problem, but got {problem!r}.")
    space = tuple(name for name in problem.domain if name != TIME)
    if not 1 <= len(space) <= MAX_AXES:
        raise InputError(f"solve takes 1 to {MAX_AXES} space coordinates, but the domain has {len(space)}. See fit.")
    if any(condition.side == TIME + "+" for condition in problem.conditions):
        raise InputError("solve marches forward, so it takes no condition at 't+'. Reverse time in the equation.")
    fields = problem.fields(with_data)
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
    return Evolution(problem, space, equations, velocities, flow, pressure, bounds)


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

    return relation.typed.replace(Diff, settle)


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
        fluxes = {flux: Jet(f"({index})").symbol for index, flux in enumerate(residual.atoms(Diff))}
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
        if not (is_field and is_affine(relation.residual, held)):
            raise InputError(f"solve takes bounds of a field by a number, such as 'u >= 0', but got {relation.text!r}.")
        slope = float(partial(relation.residual, held[0]))
        limit = -float(relation.residual.xreplace({held[0].symbol: sympy.S.Zero})) / slope + 0.0
        low, high = bounds.get(held[0].name, (-np.inf, np.inf))
        low, high = bounds[held[0].name] = (max(low, limit), high) if slope > 0 else (low, min(high, limit))
        if low >= high:
            raise InputError(f"The bound {relation.text!r} leaves no room for {held[0].name}.")
    return bounds


def frozen_jet(jet: Jet) -> Jet:
    """The jet of the known state at which coefficients are frozen."""
    return Jet(jet.name + "°", jet.by)


def freeze(expression: Expr, unknowns: Collection[str]) -> Expr:
    """Make an expression linear as the slides do: u u_x → μ u_x, where μ is the last step's mean.

    In each product the highest derivative stays unknown and all other factors are frozen. A term that has no unknown
    as a factor, such as sin(u), is frozen whole.
    """
    held = [jet for jet in jets(expression) if jet.name in unknowns]
    frozen = {jet.symbol: frozen_jet(jet).symbol for jet in held}
    if is_affine(expression, held):
        return expression
    if expression.is_Add:
        return sympy.Add(*(freeze(term, unknowns) for term in expression.args))
    if expression.is_Pow and expression.exp.is_Number and expression.exp > 1:
        return expression.base.xreplace(frozen) ** (expression.exp - 1) * freeze(expression.base, unknowns)
    if expression.is_Mul:

        def rank(factor: Expr) -> tuple[int, bool]:
            kept = [len(jet.by) for jet in jets(freeze(factor, unknowns)) if jet.name in unknowns]
            return max(kept, default=-1), factor.is_Symbol

        *others, last = sorted(expression.args, key=rank)
        return sympy.Mul(*others).xreplace(frozen) * freeze(last, unknowns)
    return expression.xreplace(frozen)
