"""What an equation stores, and the rate at which that changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy
from sympy import Expr

from numgp.errors import InputError
from numgp.problem.parser import Relation
from numgp.problem.symbols import TIME, Diff, Jet, calls, expand_derivatives, hidden, is_affine, jets, names, partial


@dataclass(frozen=True)
class Equation:
    """d/dt `stored` = `rate`. `stored` is linear with factors that vary in space alone, and 0 for a constraint."""

    text: str
    stored: Expr
    rate: Expr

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
    residuals: Mapping[str, tuple[str, Expr]], unknowns: Sequence[str], steady: set[str]
) -> dict[str, Equation]:
    """Split each residual Σ c_k ẏ_k + rest into stored and rate."""
    masses, rests = {}, {}
    for name, (text, residual) in residuals.items():
        rates = [jet for jet in jets(residual) if jet.name in unknowns and TIME in jet.by]
        plain, fluxes = hidden(residual, Diff)
        if not is_affine(plain, rates):
            raise InputError(f"Expected {text!r} to be linear in its highest time derivative. Solve it for that.")
        masses[name] = {jet: partial(plain, jet).xreplace({k.symbol: v for k, v in fluxes.items()}) for jet in rates}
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
