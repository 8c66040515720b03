"""Gradients on lumped linear splines. That of a formula is the difference of its values at the ends of an interval."""

from __future__ import annotations

from sympy import Expr

from numgp.engines.galerkin.system import INVERSE_REACH
from numgp.problem.evolution import Evolution
from numgp.problem.symbols import Delta, Diff, Jet, calls, is_affine, jets, names, total_derivative


class Gradients:
    """`potentials` holds the formula for whose gradient each new jet stands.

    `opposite` takes each field that is `varying` in space to its value at the other end of the interval. A lumped table
    keeps that in the place of the second derivative.
    """

    def __init__(self, evolution: Evolution) -> None:
        self.evolution, self.fields, (self.axis,) = evolution, set(evolution.unknowns), evolution.space
        self.varying = self.fields - set(evolution.scope.lumped)
        self.opposite = {Jet(name).symbol: Jet(name, (self.axis,) * 2).symbol for name in self.varying}
        self.potentials: dict[Jet, Expr] = {}

    def of(self, formula: Expr) -> Expr:
        return self.named(Diff(formula, Jet(self.axis).symbol))

    def named(self, expression: Expr) -> Expr:
        """Without `Diff`: with a jet for the gradient of each formula that is not linear in the fields."""

        def jet_for(inner: Expr, axis: Expr) -> Expr:
            if self.is_linear(inner) or not names(inner) & self.varying:
                return self.evolution.strong(Diff(inner, axis))
            known = {formula: jet for jet, formula in self.potentials.items()}
            self.potentials[jet := known.get(inner, Jet(f"(potential {len(known)})", (self.axis,)))] = inner
            return jet.symbol

        return expression.replace(Diff, jet_for) if calls(expression, Diff) else expression

    def by_differences(self, expression: Expr) -> Expr:
        """Without those jets. What is known within a potential goes by the chain rule."""
        held = {**self.evolution.arguments, **dict.fromkeys(self.fields, ())}
        present = ((jet, formula) for jet, formula in self.potentials.items() if jet in jets(expression))
        return expression.xreplace(
            {jet.symbol: self.difference(item) + total_derivative(item, self.axis, held) for jet, item in present}
        )

    def by_chain_rule(self, expression: Expr) -> Expr:
        axis, strong = Jet(self.axis).symbol, self.evolution.strong
        return expression.xreplace({jet.symbol: strong(Diff(item, axis)) for jet, item in self.potentials.items()})

    def difference(self, formula: Expr) -> Expr:
        return (formula.xreplace(self.opposite) - formula) * INVERSE_REACH.symbol

    def within(self, expression: Expr) -> list[Jet]:
        return [jet for jet in jets(expression) if jet in self.potentials or (jet.by and jet.name in self.fields)]

    def is_local(self, formula: Expr) -> bool:
        """Whether its value at a break needs only the fields there."""
        return not (self.within(formula) or calls(formula, (Diff, Delta)))

    def is_linear(self, expression: Expr) -> bool:
        return is_affine(expression, [jet for jet in jets(expression) if jet.name in self.fields])
