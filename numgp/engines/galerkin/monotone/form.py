"""The weak form on lumped linear splines. It is the finite-volume scheme whose cells lie around the breaks.

A formula is evaluated at the breaks, and a flux is the mean of its values at the two ends of an interval.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import sympy
from sympy import Expr

from numgp.arrays import Orders
from numgp.engines.galerkin.monotone.antiderivatives import antiderivatives
from numgp.engines.galerkin.monotone.gradients import Gradients
from numgp.engines.galerkin.monotone.guards import Guards
from numgp.engines.galerkin.monotone.sides import Side
from numgp.engines.galerkin.system import INVERSE_REACH, KINKS, Builder, Region, System, WeakTerm, split_fluxes
from numgp.problem.parser import Relation
from numgp.problem.storage import Equation, conserving
from numgp.problem.symbols import (
    TIME,
    Diff,
    Jet,
    Larger,
    Stepwise,
    at_zero,
    calls,
    is_affine,
    jets,
    names,
    partial,
    solved_for,
)

# A gradient that outweighs whatever else drives a flux.
_STEEP = sympy.Float(1e20)


class MonotoneBuilder(Builder):
    """It gathers the fluxes `through_sides`, by end and row, before the conditions turn them into terms."""

    def __init__(self, guards: Guards) -> None:
        super().__init__(guards.ranges.evolution)
        self.guards, self.gradients, (self.axis,) = guards, Gradients(self.evolution), self.space
        self.through_sides: tuple[dict[int, Expr], ...] = ({}, {})
        self.steep: set[Expr] = set()
        self.sources: set[Expr] = set()

    def system(self) -> System:
        system, gradients = super().system(), self.gradients
        potentials = gradients.potentials.values()
        steep = filter(gradients.is_local, self.steep.union(self.sources, potentials))
        return replace(
            system,
            is_monotone=True,
            steep=tuple(sorted((item for item in steep if not gradients.is_linear(item)), key=sympy.default_sort_key)),
            limits={item: text for item, text in self.guards.limits.items() if gradients.is_local(item)},
            sources=tuple(item for item in self.sources if not self.holds_field(calls(item, (Larger, Stepwise)))),
            kinked=tuple(item for item in potentials if self.holds_field(calls(item, KINKS) - self.guards.added)),
        )

    def holds_field(self, formulas: frozenset[Expr]) -> bool:
        return any(names(item) & self.fields for item in formulas)

    def conservative(self, equation: Equation) -> Equation:
        equation = guarded_equation(equation, self.guards)
        rate = self.defined(equation.rate) if equation.evolves else equation.rate
        return super().conservative(replace(equation, rate=rate))

    def defined(self, expression: Expr) -> Expr:
        """With its formula in the place of each field that an equation gives outright, at each break.

        Newton's method can then follow the flux across a kink of that formula.
        """
        replaced = {}
        for jet in (jet for jet in jets(expression) if jet.name in self.gradients.varying):
            equation = self.evolution.equations[jet.name]
            if equation.evolves or not self.gradients.is_local(equation.rate):
                continue
            if (formula := solved_for(equation.rate, Jet(jet.name))) is not None:
                replaced[jet.symbol] = reduce(Diff, (Jet(by).symbol for by in jet.by), self.guards.guarded(formula))
        return expression.xreplace(replaced)

    def add_equation(self, equation: Equation, tests: Sequence[tuple[float, int, Orders]]) -> None:
        ((_, row, _),) = tests
        field = Jet(self.unknowns[row].name)
        self.add(True, row, self.zero, self.volume, equation.stored)
        self.steep.add(equation.stored)
        for test, (end,), integrand in self.by_parts(equation.rate, self.zero):
            if end is not None:
                self.through_sides[end][row] = self.through_sides[end].get(row, sympy.S.Zero) + integrand
                continue
            if any(test):
                integrand = self.diffusing(integrand, field, partial(equation.stored, field))
            else:
                self.sources.update(sympy.Add.make_args(integrand))
            # What gives a field without a time derivative holds at each break as it stands.
            if equation.evolves or any(test):
                self.steep |= self.guards.switches(integrand)
                integrand = self.guards.spread(integrand, self.gradients.opposite)
            self.add(False, row, test, self.volume, self.gradients.by_differences(integrand))

    def by_parts(self, expression: Expr, test: Orders) -> Iterator[tuple[Orders, Region, Expr]]:
        """∫ φ c G_x = [φ c G] - ∫ φ_x c G - ∫ φ c_x G, for every second derivative too."""
        gradients, (fluxes, rest) = self.gradients, split_fluxes(expression)
        rest, pairs = self.evolution.strong(rest), [(flux.args[0], factor) for flux, factor in fluxes.items()]
        for jet in (jet for jet in jets(rest) if jet.name in self.fields and len(jet.by) == 2):
            pairs.append((Jet(jet.name, jet.by[:1]).symbol, partial(rest, jet)))
            rest = at_zero(rest, [jet])
        for inner, factor in pairs:
            if (
                names(factor) & gradients.varying
                and inner.is_Symbol
                and gradients.within(inner)
                and self.is_nodal(factor)
            ):
                # c(u) u_xx, with c at the break itself: each half cell gives the gradient over its own width.
                sign = self.guards.sign_of(factor)
                flux = inner * (sign * self.guards.not_negative(sign * factor) if sign else factor)
                rest += 2 * flux * INVERSE_REACH.symbol
                yield from self.on_sides(flux)
                continue
            if not self.is_level(factor):
                if names(inner) & gradients.varying and gradients.is_local(inner):
                    # This is no divergence, and its factor may be singular on a side.
                    rest += factor * gradients.of(inner)
                    continue
                rest -= gradients.of(factor) * gradients.named(inner)
            flux = factor * gradients.named(inner)
            yield (1,), self.volume, -flux
            yield from self.on_sides(flux)
        yield test, self.volume, rest

    def on_sides(self, flux: Expr) -> Iterator[tuple[Orders, Region, Expr]]:
        for end in () if self.axis in self.evolution.periodic else (0, 1):
            yield self.zero, (end,), (2 * end - 1) * flux

    def is_nodal(self, formula: Expr) -> bool:
        """Whether it has one value at a break. What is known is evaluated inside the intervals, and so has two."""
        return all(jet.name in self.fields or self.is_level(jet.symbol) for jet in jets(formula))

    def diffusing(self, integrand: Expr, field: Jet, capacity: Expr) -> Expr:
        """A flux whose diffusivity cannot turn negative, as it would where a field dips a little past its zero.

        Where it can be, k(u) u_x is the gradient of ∫ k du. The mean of k at two breaks may draw more into the drier
        one the wetter that gets, and then a long step has several solutions.
        """
        guards, gradient = self.guards, field.derivative(self.axis)
        sign, terms = -guards.sign_of(capacity), []
        if is_affine(integrand, [gradient]) and field in jets(factor := partial(integrand, gradient)):
            known, own = factor.as_independent(field.symbol, as_Add=False)
            side = 0 if names(known) & self.fields else sign * guards.sign_of(known)
            if side and (found := antiderivatives(guards.not_negative(side * own), field, guards, has_peaks=False)):
                self.steep.update(share * potential for share, potential in found)
                driven = sympy.Add(*(share * self.gradients.difference(potential) for share, potential in found))
                return side * known * driven + at_zero(integrand, [gradient])
        for term in sympy.Add.make_args(integrand):
            factor, driven = term.as_independent(*(jet.symbol for jet in self.gradients.within(term)), as_Add=False)
            if gradient in jets(driven) and names(factor) & self.fields:
                rise = driven.xreplace({gradient.symbol: _STEEP}) - driven.xreplace({gradient.symbol: -_STEEP})
                if side := sign * guards.sign_of(rise):
                    term = side * guards.not_negative(side * factor) * driven
            terms.append(term)
        return sympy.Add(*terms)

    def constraints(self, index: Mapping[str, int]) -> list[WeakTerm]:
        """The conditions that no flux through a side has taken up."""
        left: list[WeakTerm] = []
        for end, fluxes in enumerate(self.through_sides):
            conditions = [item for item in self.evolution.conditions if item.end == end]
            typed = (self.defined(self.guards.guarded(_as_typed(item.relation))) for item in conditions)
            side = Side(self.gradients, fluxes, list(map(self.gradients.named, typed)))
            given = [item.name for row, item in enumerate(self.unknowns) if not (item.evolves or row in fluxes)]
            for number, condition in enumerate(conditions):
                if not side.take_up(number, given):
                    relation = replace(condition.relation, residual=self.guards.guarded(condition.relation.residual))
                    left.append(self.constraint(replace(condition, relation=relation), index))
            struck = {row for item in left if item.region == (end,) and len(item.leading) == 1 for row in item.leading}
            for row in sorted(side.fluxes.keys() - struck):
                self.steep |= self.guards.switches(side.fluxes[row])
                flux = self.guards.spread(side.fluxes[row], {})
                self.add(False, row, self.zero, (end,), self.gradients.by_differences(flux))
        return left


def guarded_equation(equation: Equation, guards: Guards) -> Equation:
    """In the form that conserves what it stores, if it has one."""
    evolution = guards.ranges.evolution

    def stored(capacity: Expr, field: Jet) -> Expr | None:
        terms = antiderivatives(capacity, field, guards, has_peaks=True)
        return terms and sympy.Add(*(factor * formula for factor, formula in terms))

    equation = conserving(equation, evolution.unknowns, evolution.arguments, stored)
    return Equation(equation.text, guards.guarded(equation.stored), guards.guarded(equation.rate))


def _as_typed(relation: Relation) -> Expr:
    """Unless it held a time derivative, which only its residual is rid of."""
    return relation.residual if any(TIME in jet.by for jet in jets(relation.typed)) else relation.typed
