"""Nonlinear terms made linear, by taking their coefficients from a known state."""

from __future__ import annotations

from collections.abc import Callable, Collection

import sympy
from sympy import Expr

from numgp.errors import InputError
from numgp.problem.evolution import Evolution
from numgp.problem.symbols import Jet, at_zero, is_affine, jets, partial

ONE = Jet("1")
"""The constant function. Its coefficient in a form is the term that holds nothing unknown."""

LinearForm = dict[Jet, Expr]
"""Σ coefficient jet. The jet of a field stands for itself, and that of a random input for its deviation."""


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


def tangent(expression: Expr, unknowns: Collection[str]) -> Expr:
    """f(u) → f(μ) + f'(μ) (u - μ), for a condition. Frozen, it would not settle from step to step."""
    held = [jet for jet in jets(expression) if jet.name in unknowns]
    if is_affine(expression, held):
        return expression
    frozen = {jet.symbol: frozen_jet(jet).symbol for jet in held}
    changes = (partial(expression, jet).xreplace(frozen) * (jet.symbol - frozen[jet.symbol]) for jet in held)
    return sympy.Add(expression.xreplace(frozen), *changes)


def linear_form(
    expression: Expr,
    unknowns: Collection[str],
    random: Collection[str],
    linearise: Callable[[Expr, Collection[str]], Expr] = freeze,
) -> LinearForm:
    """An expression made linear. A product θ u with a `random` input becomes θ̄ u + δθ μ."""
    linear, held = linearise(expression, unknowns), [jet for jet in jets(expression) if jet.name in unknowns]
    at_mean = expression.xreplace({jet.symbol: frozen_jet(jet).symbol for jet in held})
    form = {jet: partial(linear, jet) for jet in held}
    form[ONE] = at_zero(linear, held)
    form |= {jet: partial(at_mean, jet) for jet in jets(expression) if jet.name in random}
    return {jet: coefficient for jet, coefficient in form.items() if coefficient != 0}


def frozen_rates(evolution: Evolution, random: Collection[str] = ()) -> dict[str, LinearForm]:
    """For each field that evolves, its row of u_t = L u + g."""
    rates = {}
    for name in evolution.evolving:
        equation = evolution.equations[name]
        if [jet for jet in jets(equation.stored) if jet.name in evolution.unknowns] != [Jet(name)]:
            raise InputError(f"A step kernel needs {equation.text!r} solved for {name}_t.")
        rate = evolution.strong(equation.rate) / partial(equation.stored, Jet(name))
        rates[name] = linear_form(rate, evolution.unknowns, random)
    return rates
