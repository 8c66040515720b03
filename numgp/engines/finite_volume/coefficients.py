"""The parts of a system's equations that hold no field, each under a name of its own.

Cells keep their averages beside those of the fields. So a derivative of one is a difference, also across a jump.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import sympy
from sympy import Expr

from numgp.problem.evolution import Evolution
from numgp.problem.symbols import Diff, Jet, Where, calls, jets, names


@dataclass
class Coefficients:
    """`formulas` gives each name its meaning."""

    evolution: Evolution
    formulas: dict[str, Expr] = field(default_factory=dict)

    @property
    def arguments(self) -> dict[str, tuple[str, ...]]:
        """Those of the evolution, and for each name the axis if it varies along that."""
        own = {name: self.evolution.space * self._is_placed(item) for name, item in self.formulas.items()}
        return {**self.evolution.arguments, **own}

    def named(self, expression: Expr, in_flux: bool = False) -> Expr:
        """The expression in fields and names. Outside a flux, the derivative of a formula is the slope of its name."""
        if not names(expression):
            return expression
        if self._is_whole(expression, in_flux):
            factor, rest = expression.as_coeff_Mul()
            return factor * self._jet(rest).symbol
        if expression.is_Symbol or (isinstance(expression, Diff) and self._is_free(expression)):
            return self._slope(expression) if self._is_free(expression) else expression
        if isinstance(expression, Diff):
            return Diff(self.named(expression.args[0], True), expression.args[1])
        if isinstance(expression, Where) and self._is_free(expression.args[0]):
            condition, then, otherwise = expression.args
            return self.named(Where(condition, 1, 0) * then + Where(condition, 0, 1) * otherwise, in_flux)
        parts = list(expression.args)
        if expression.is_Add or expression.is_Mul:
            whole = [item for item in parts if self._is_whole(item, in_flux)]
            parts = [expression.func(*whole), *(item for item in parts if item not in whole)]
        return expression.func(*(self.named(item, in_flux) for item in parts))

    def _slope(self, derivative: Expr) -> Expr:
        if isinstance(derivative, Diff):
            inner = derivative.args[0]
        else:
            (jet,) = jets(derivative)
            by = list(jet.by)
            by.remove(self.evolution.space[0])
            inner = Jet(jet.name, tuple(by)).symbol
        return self._jet(inner).derivative(*self.evolution.space).symbol if self._is_placed(inner) else sympy.S.Zero

    def _jet(self, formula: Expr) -> Jet:
        formula = self.evolution.strong(formula)
        name = next((name for name, item in self.formulas.items() if item == formula), f"(c{len(self.formulas)})")
        self.formulas[name] = formula
        return Jet(name)

    def _is_free(self, expression: Expr) -> bool:
        return not names(expression) & set(self.evolution.fields)

    def _is_whole(self, expression: Expr, in_flux: bool) -> bool:
        """Whether it can stand under one name."""
        has_slope = calls(expression, Diff) or any(self.evolution.space[0] in jet.by for jet in jets(expression))
        return self._is_free(expression) and (in_flux or not has_slope)

    def _is_placed(self, formula: Expr) -> bool:
        return depends_on(formula, self.evolution.space[0], self.evolution.arguments)


def depends_on(expression: Expr, coordinate: str, arguments: dict[str, tuple[str, ...]]) -> bool:
    """Whether an expression depends on a coordinate other than through the fields."""
    return any(coordinate in (name, *arguments.get(name, ())) for name in names(expression))
