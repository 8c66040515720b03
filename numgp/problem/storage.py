"""What an equation stores, and the rate at which that changes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import sympy
from sympy import Expr

from numgp.errors import InputError
from numgp.problem.parser import Relation
from numgp.problem.symbols import (
    TIME,
    Diff,
    Jet,
    at_zero,
    calls,
    expand_derivatives,
    hidden,
    is_affine,
    jets,
    names,
    partial,
)


@dataclass(frozen=True)
class Equation:
    """d/dt `stored` = `rate`. `stored` is linear with factors that vary in space alone, and 0 for a constraint."""

    text: str
    stored: Expr
    rate: Expr
    typed: Expr | None = None

    @property
    def evolves(self) -> bool:
        return self.stored != 0


def spatial_fluxes(relation: Relation, arguments: Mapping[str, Sequence[str]]) -> Expr:
    """The typed residual, with only those `Diff` left whole that are in space and hold no time derivative."""

    def settle(inner: Expr, coordinate: Expr) -> Expr:
        whole = Diff(inner, coordinate)
        expanded = expand_derivatives(whole, arguments)
        return expanded if coordinate.name == TIME or any(TIME in jet.by for jet in jets(expanded)) else whole

    return relation.typed.replace(Diff, settle) if calls(relation.typed, Diff) else relation.typed


def first_order(expression: Expr, velocities: Mapping[str, str]) -> Expr:
    renamed = {}
    for jet in jets(expression):
        if jet.name in velocities and TIME in jet.by:
            index = jet.by.index(TIME)
            renamed[jet.symbol] = Jet(velocities[jet.name], jet.by[:index] + jet.by[index + 1 :]).symbol
    return expression.xreplace(renamed)


def separate(
    residuals: Mapping[str, tuple[Relation, Expr]], unknowns: Sequence[str], steady: set[str]
) -> dict[str, Equation]:
    """Split each residual Σ c_k ẏ_k + rest into stored and rate."""
    masses, rests = {}, {}
    for name, (relation, residual) in residuals.items():
        rates = [jet for jet in jets(residual) if jet.name in unknowns and TIME in jet.by]
        plain, fluxes = hidden(residual, Diff)
        if not is_affine(plain, rates):
            raise InputError(
                f"Expected {relation.text!r} to be linear in its highest time derivative. Solve it for that."
            )
        masses[name] = {jet: partial(plain, jet).xreplace({k.symbol: v for k, v in fluxes.items()}) for jet in rates}
        rests[name] = at_zero(residual, rates)

    entangled = [name for name, mass in masses.items() if any(not names(c) <= steady for c in mass.values())]
    if any(len(masses[name]) > 1 for name in entangled):
        evolving = [name for name in masses if masses[name]]
        rates = [Jet(name, (TIME,)) for name in evolving]
        if any(not set(mass) <= set(rates) for mass in masses.values()):
            raise InputError(f"Expected {residuals[entangled[0]][0].text!r} solved for its time derivative.")
        # With a symbol for each entry, since SymPy would try to simplify the formulas, which takes minutes.
        entries = {c: sympy.Dummy() for mass in masses.values() for c in mass.values() if not c.is_Number}
        rows = [[masses[name].get(jet, sympy.S.Zero).xreplace(entries) for jet in rates] for name in evolving]
        inverse = sympy.Matrix(rows).inv(method="ADJ").xreplace({symbol: c for c, symbol in entries.items()})
        solved = inverse * sympy.Matrix([rests[name] for name in evolving])
        for name, jet, rest in zip(evolving, rates, solved, strict=True):
            masses[name], rests[name] = {jet: sympy.S.One}, rest

    equations = {}
    for name, mass in masses.items():
        own = mass.get(Jet(name, (TIME,)), next(iter(mass.values()), sympy.S.One))
        divisor = sympy.Mul(*(part for part in sympy.Mul.make_args(own) if part.is_Number or not names(part) <= steady))
        stored = [c / divisor * Jet(jet.name, tuple(a for a in jet.by if a != TIME)).symbol for jet, c in mass.items()]
        equations[name] = Equation(
            residuals[name][0].text, sympy.Add(*stored), -rests[name] / divisor, residuals[name][0].typed
        )
    return equations


def conserving(
    equation: Equation,
    unknowns: Collection[str],
    arguments: Mapping[str, Sequence[str]],
    antiderivative: Callable[[Expr, Jet], Expr | None] | None = None,
) -> Equation:
    """The same law, storing each formula that was typed under diff(..., t); or the equation itself if it cannot.

    With an `antiderivative`, a capacity c(u) before u_t or under a flux is stored too, as ∫ c du.
    """
    steady = {name for name, by in arguments.items() if TIME not in (name, *by)}
    if equation.typed is None or not equation.evolves:
        return equation
    plain, nodes = hidden(equation.typed, Diff)
    changes = {
        jet: node.args[0] for jet, node in nodes.items() if node.args[1].name == TIME and names(node) & {*unknowns}
    }
    rates = [jet for jet in jets(plain) if jet.name in unknowns and TIME in jet.by]
    held = [jet for jet in jets(equation.typed) if jet.name in unknowns and TIME in jet.by]
    inner = [node for node in calls(equation.typed, Diff) if node.args[1].name == TIME and node not in nodes.values()]
    if inner or held != rates or any(jet.by != (TIME,) for jet in rates) or not is_affine(plain, [*changes, *rates]):
        return equation
    if antiderivative:
        leading = {*(jet for jet in nodes if jet not in changes), *(jet for jet in jets(plain) if len(jet.by) > 1)}
        factors = (
            part for term in sympy.Add.make_args(plain) if leading & {*jets(term)} for part in sympy.Mul.make_args(term)
        )
        below = {part for part in factors if part.is_Pow and part.exp.is_negative and names(part) & {*unknowns}}
        plain = sympy.Add(*(term / sympy.Mul(*below) for term in sympy.Add.make_args(plain)))
    stored = sympy.S.Zero
    for jet in (*changes, *rates):
        factor, formula = partial(plain, jet), changes.get(jet, Jet(jet.name).symbol)
        if names(factor) <= steady and all(
            item.name in steady or (item.name in unknowns and not item.by) for item in jets(formula)
        ):
            stored += factor * formula
        elif (
            jet in rates
            and antiderivative
            and names(factor) <= {*steady, jet.name}
            and (found := antiderivative(factor, Jet(jet.name))) is not None
        ):
            stored += found
        else:
            return equation
    if is_affine(stored, [jet for jet in jets(stored) if jet.name in unknowns]):
        return equation
    rest = at_zero(plain, (*changes, *rates))
    return Equation(equation.text, stored, -rest.xreplace({jet.symbol: node for jet, node in nodes.items()}))


def without_rates(
    expression: Expr, text: str, equations: Mapping[str, Equation], arguments: Mapping[str, Sequence[str]]
) -> Expr:
    """With each time derivative of a field replaced by what its equation says of it."""
    for jet in jets(expression):
        if jet.name not in arguments and TIME in jet.by:
            equation = equations.get(jet.name)
            mass = partial(equation.stored, Jet(jet.name)) if equation else sympy.S.Zero
            if not equation or jet.by != (TIME,) or mass == 0 or equation.stored != mass * Jet(jet.name).symbol:
                raise InputError(f"{text!r} holds {jet}, which no equation gives explicitly.")
            expression = expression.xreplace({jet.symbol: expand_derivatives(equation.rate, arguments) / mass})
    return expression
