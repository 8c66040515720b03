"""Conditions as fluxes through a side, so that the half cell there keeps its balance as any other does."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import sympy
from sympy import Expr

from numgp.engines.galerkin.monotone.gradients import Gradients
from numgp.engines.galerkin.system import INVERSE_REACH
from numgp.problem.symbols import Jet, at_zero, is_affine, jets, names, partial, solved_for

# The value of a potential holds this share of an interval outside the side, which is far within the mesh's error. As a
# constraint it would make the step singular wherever the formula is level.
_GAP = 1e-6


class Side:
    """The `fluxes` of each row through one side, and the `residuals` of its conditions, in the jets of `Gradients`."""

    def __init__(self, gradients: Gradients, fluxes: dict[int, Expr], residuals: list[Expr]) -> None:
        self.gradients, self.fluxes, self.residuals = gradients, fluxes, residuals

    def take_up(self, number: int, given: Iterable[str]) -> bool:
        """Rewrite the fluxes by what a condition says, if that can be done. `given` fields have no own flux."""
        residual = self.residuals[number]
        if not self.gradients.within(residual):
            return self._take_value(residual, given)
        return self._take_flux(residual) or self._take_gradient(residual)

    def _take_flux(self, residual: Expr) -> bool:
        """A condition that gives a flux as it was typed holds even where the diffusivity is zero."""
        (own, rest), is_taken = self._split(residual), False
        for row, total in self.fluxes.items():
            flux, other = self._split(total)
            if flux != 0 and not self.gradients.within(ratio := _ratio(flux, own)):
                self.fluxes[row], is_taken = other - ratio * rest, True
        return is_taken and not any(map(self._drives, self.gradients.within(residual)))

    def _take_gradient(self, residual: Expr) -> bool:
        if not any(map(self._drives, self.gradients.within(residual))):
            # One speaks of a formula's gradient, and the other of its field's.
            self._rewrite(self.gradients.by_chain_rule)
            residual = self.gradients.by_chain_rule(residual)
        # Where a field has its value given, its gradient is for the equation to find.
        held = set().union(*(names(item) for item in self.residuals if not self.gradients.within(item)))
        for jet in sorted(filter(self._drives, self.gradients.within(residual)), key=lambda jet: jet.name in held):
            if (value := solved_for(residual, jet)) is not None:
                self._substitute(jet, value)
                return True
        return False

    def _take_value(self, residual: Expr, given: Iterable[str]) -> bool:
        """That of a potential, or of a field that stands for one."""
        gradients = self.gradients
        potentials = {Jet(name, (gradients.axis,)): Jet(name).symbol for name in given} | gradients.potentials
        for jet in filter(self._drives, potentials):
            own, part = (
                item.as_independent(*gradients.opposite, as_Add=True)[1] for item in (residual, potentials[jet])
            )
            if not names(ratio := _ratio(own, part)) & gradients.fields:
                self._substitute(jet, residual / ratio * INVERSE_REACH.symbol / _GAP)
                return True
        return False

    def _drives(self, gradient: Jet) -> bool:
        return any(gradient in jets(flux) for flux in self.fluxes.values())

    def _substitute(self, gradient: Jet, value: Expr) -> None:
        self._rewrite(lambda item: item.xreplace({gradient.symbol: value}))

    def _rewrite(self, change: Callable[[Expr], Expr]) -> None:
        self.fluxes = {row: change(flux) for row, flux in self.fluxes.items()}
        self.residuals = [change(item) for item in self.residuals]

    def _split(self, expression: Expr) -> tuple[Expr, Expr]:
        """What holds gradients, and the rest."""
        held = self.gradients.within(expression)
        if not is_affine(expression, held):
            return expression.as_independent(*(jet.symbol for jet in held), as_Add=True)[::-1]
        rest = at_zero(expression, held)
        return sympy.Add(*(partial(expression, jet) * jet.symbol for jet in held)), rest


def _ratio(first: Expr, second: Expr) -> Expr:
    """In which their common factors cancel."""
    return sympy.factor_terms(first) / sympy.factor_terms(second)
