"""Equations of first order in one space coordinate, recognised as conservation laws."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr

from numgp.engines.finite_volume.coefficients import Coefficients, depends_on
from numgp.problem.evolution import Evolution
from numgp.problem.program import Program
from numgp.problem.symbols import Diff, Jet, at_zero, expand_derivatives, is_affine, jets, names, partial, solved_for
from numgp.splines import gauss_rule

# Gauss points for an antiderivative that has no formula.
_NODES = 12


@dataclass(frozen=True)
class Side:
    """The residuals of one side's conditions: on `values` of the fields, and those that make a sum of `slopes` zero.

    At a wall the conditions set the `mirrored` fields to zero, and the law is its own mirror image if those turn round.
    """

    values: tuple[Expr, ...]
    slopes: tuple[Expr, ...]
    mirrored: frozenset[str]


@dataclass(frozen=True, eq=False)
class ConservationLaw:
    """u_t + ∂ₓ flux(u, x, t) = source(u, x, t) + ∂ₓ carried(u, x, t)|ᵤ, with one entry for each of the `fields`.

    A term a(u, x) u_x stands in the flux as ∫ a du. That is also `carried`, whose derivative at fixed u takes out
    again what the variation of a in x put in. In a system, all that holds no field is `named`.
    """

    evolution: Evolution
    fields: tuple[str, ...]
    flux: tuple[Expr, ...]
    source: tuple[Expr, ...]
    carried: tuple[Expr, ...]
    named: Mapping[str, Expr]
    sides: tuple[Side, ...]

    @property
    def coordinate(self) -> str:
        return self.evolution.space[0]

    @property
    def forcing(self) -> list[Expr]:
        terms = self.named.values() if len(self.fields) > 1 else (*self.flux, *self.source)
        return [*terms, *(item for side in self.sides for item in side.values)]

    @property
    def coefficients(self) -> list[Expr]:
        """The terms of the fluxes and the sources that hold a field."""
        terms = (term for item in (*self.flux, *self.source) for term in sympy.Add.make_args(item))
        return [self._written_out(term) for term in terms if names(term) & set(self.fields)]

    @cached_property
    def waves(self) -> Program:
        """The flux, and then its Jacobian, row by row."""
        terms = [*self.flux, *(partial(term, Jet(name)) for term in self.flux for name in self.fields)]
        return Program(map(self._written_out, terms))

    def _written_out(self, term: Expr) -> Expr:
        """With the formulas for their names, and for their slopes too, which have the same features."""
        return term.xreplace({jet.symbol: self.named[jet.name] for jet in jets(term) if jet.name in self.named})


def conservation_law(evolution: Evolution) -> ConservationLaw | None:
    """Equations of one axis for the fields themselves as a law, or None if they or their sides are of another kind."""
    fields, coefficients = evolution.fields, Coefficients(evolution)
    if None in (terms := [_terms(coefficients, name) for name in fields]):
        return None
    flux, source, carried = zip(*terms, strict=True)
    sides = tuple(filter(None, (_side(evolution, flux, end) for end in (0, 1))))
    if len(sides) < 2 or not any(names(part) & set(fields) for part in flux):
        return None
    return ConservationLaw(evolution, fields, flux, source, carried, coefficients.formulas, sides)


def error_order(flux: Sequence[Expr], fields: Sequence[str]) -> float:
    """The power of the cells' width with which the error falls.

    Under a parabola every jump is a shock, which keeps to a few cells, or opens into a fan. Any other flux may carry a
    contact, which a scheme of third order spreads as the fourth root of the steps.
    """
    field = Jet(fields[0])
    speed = partial(flux[0], field)
    return 1.0 if len(fields) == 1 and field in jets(speed) and is_affine(speed, [field]) else 0.75


def _terms(coefficients: Coefficients, name: str) -> tuple[Expr, Expr, Expr] | None:
    """The flux, the source and the carried part of one field's equation."""
    evolution = coefficients.evolution
    equation, fields, (axis,) = evolution.equations[name], evolution.fields, evolution.space
    if [jet for jet in jets(equation.stored) if jet.name in fields] != [Jet(name)]:
        return None

    rate, flux = equation.rate / partial(equation.stored, Jet(name)), sympy.S.Zero
    rate = coefficients.named(rate) if len(fields) > 1 else rate
    stand_in, arguments = Jet("(flux)"), coefficients.arguments
    for whole in sorted(rate.atoms(Diff), key=sympy.default_sort_key):
        factor = rate.xreplace({whole: stand_in.symbol}).diff(stand_in.symbol)
        if not (
            factor.has(stand_in.symbol, Diff) or depends_on(factor, axis, arguments) or names(factor) & set(fields)
        ):
            rate = rate.xreplace({whole: sympy.S.Zero})
            flux -= factor * expand_derivatives(whole.args[0], arguments)
    rate, slopes = expand_derivatives(rate, arguments), [Jet(field, (axis,)) for field in fields]
    if not is_affine(rate, slopes):
        return None
    potential = _potential([-partial(rate, slope) for slope in slopes], [Jet(field) for field in fields])
    source = at_zero(rate, slopes)
    if potential is None or any(j.by and j.name in fields for part in (flux, potential, source) for j in jets(part)):
        return None
    return flux + potential, source, potential if depends_on(potential, axis, arguments) else sympy.S.Zero


def _potential(gradient: Sequence[Expr], fields: Sequence[Jet]) -> Expr | None:
    """g with ∂g/∂uᵢ = gradientᵢ, if there is one."""
    potential = sympy.S.Zero
    for index, (slope, field) in enumerate(zip(gradient, fields, strict=True)):
        rest = sympy.expand(slope - partial(potential, field)) if index else slope
        if set(fields[:index]) & set(jets(rest)):
            return None
        potential += _antiderivative(rest, field.symbol)
    return potential


def _antiderivative(expression: Expr, u: Expr) -> Expr:
    """Exact for powers of u. Of anything else, ∫₀ᵘ a = ∫₀¹ a(u s²) 2 u s ds by Gauss's rule."""
    # Powers of sums multiply out to very many terms.
    powers = (abs(item.exp) for item in expression.atoms(sympy.Pow) if item.exp.is_Integer and not item.base.is_Atom)
    small = sympy.count_ops(expression) * math.prod(powers) < 100
    exact, others = sympy.S.Zero, sympy.S.Zero
    for term in sympy.Add.make_args(sympy.expand(expression) if small else expression):
        factor, power = term.as_coeff_exponent(u)
        if factor.has(u):
            others += term
        else:
            exact += factor * (sympy.log(u) if (power + 1).is_zero else u ** (power + 1) / (power + 1))
    if others == 0:
        return exact
    rest = expression if exact == 0 else others
    nodes, weights = gauss_rule(np.array([0.0, 1.0]), _NODES)
    return exact + u * sympy.Add(
        *(2 * s * w * rest.xreplace({u: u * s**2}) for s, w in zip(nodes, weights, strict=True))
    )


def _side(evolution: Evolution, flux: Sequence[Expr], end: int) -> Side | None:
    """A single field's value must be explicit, since it is no wave but the whole state that enters."""
    fields, values, slopes = evolution.fields, list[Expr](), list[Expr]()
    by_axis = [Jet(name, evolution.space) for name in fields]
    for residual in (item.relation.residual for item in evolution.conditions if item.end == end):
        held = {jet for jet in jets(residual) if jet.name in fields and jet.by}
        if not held and (len(fields) > 1 or solved_for(residual, Jet(fields[0])) is not None):
            values.append(residual)
        elif held <= set(by_axis) and is_affine(residual, by_axis) and at_zero(residual, by_axis) == 0:
            slopes.append(residual)
        else:
            return None
    zeros = [{name for name in fields if at_zero(item, [Jet(name)]) == 0} for item in values]
    mirrored = frozenset().union(*zeros)
    is_wall = all(zeros) and len(mirrored) == len(values) and _is_mirror(flux, fields, mirrored)
    return Side(tuple(values), tuple(slopes), mirrored if is_wall else frozenset())


def _is_mirror(flux: Sequence[Expr], fields: Sequence[str], turned: Collection[str]) -> bool:
    """Whether the flux of each of these fields is even in them, and that of every other odd."""
    opposite = {Jet(name).symbol: -Jet(name).symbol for name in turned}
    signs = (1 if name in turned else -1 for name in fields)
    rests = (item.xreplace(opposite) - sign * item for item, sign in zip(flux, signs, strict=True))
    return bool(turned) and all(item == 0 or sympy.expand(item) == 0 for item in rests)
