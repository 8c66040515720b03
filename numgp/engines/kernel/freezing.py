"""Nonlinear terms made linear, by taking their coefficients from a known state."""

from __future__ import annotations

from collections.abc import Collection

import sympy
from sympy import Expr

from numgp.problem.symbols import Jet, is_affine, jets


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
