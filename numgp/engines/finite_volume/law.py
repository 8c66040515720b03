"""Equations of first order in one space coordinate, recognised as conservation laws."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr

from numgp.problem.evolution import Evolution
from numgp.problem.program import Program
from numgp.problem.symbols import Diff, Jet, is_affine, jets, names, partial, solved_for
from numgp.splines import gauss_rule

_NODES = 12


@dataclass(frozen=True)
class LawPrograms:
    """`waves` and `source` give their terms, and then the Jacobian of those by the fields, row by row.

    `sides` give the values at each end. `bend` is f'' of a single field's flux, unless that is a parabola or a line.
    """

    waves: Program
    source: Program
    carried: Program
    sides: tuple[Program, ...]
    bend: Program | None


@dataclass(frozen=True)
class ConservationLaw:
    """u_t + ∂ₓ flux(u, x, t) = source(u, x, t) + ∂ₓ carried(u, x, t)|ᵤ, with one entry for each of the `fields`.

    A term a(u, x) u_x stands in the flux as ∫ a du. That is also `carried`, whose derivative at fixed u takes out
    again what the variation of a in x put in. `sides` maps each field with a condition at the lower and at the upper
    end to its value there, or to None for no gradient.
    """

    evolution: Evolution
    fields: tuple[str, ...]
    flux: tuple[Expr, ...]
    source: tuple[Expr, ...]
    carried: tuple[Expr, ...]
    sides: tuple[Mapping[str, Expr | None], ...]

    @property
    def coordinate(self) -> str:
        return self.evolution.space[0]

    @property
    def forcing(self) -> list[Expr]:
        return [*self.flux, *self.source, *(item for side in self.sides for item in side.values() if item is not None)]

    @property
    def coefficients(self) -> list[Expr]:
        """The terms of the fluxes and the sources that hold a field."""
        terms = (term for item in (*self.flux, *self.source) for term in sympy.Add.make_args(item))
        return [term for term in terms if names(term) & set(self.fields)]

    @property
    def is_placed(self) -> bool:
        """Whether it differs from place to place."""
        return any(_placed(item, self.evolution) for item in (*self.flux, *self.source))

    @property
    def given_rows(self) -> list[list[int]]:
        """At each end, the numbers of the fields that have a value."""
        return [[self.fields.index(name) for name, value in side.items() if value is not None] for side in self.sides]

    @cached_property
    def programs(self) -> LawPrograms:
        fields = [Jet(name) for name in self.fields]
        waves, source = (
            Program([*terms, *(partial(term, field) for term in terms for field in fields)])
            for terms in (self.flux, self.source)
        )
        sides = tuple(Program(value for value in side.values() if value is not None) for side in self.sides)
        speed = partial(self.flux[0], fields[0])
        bend = None if len(fields) > 1 or is_affine(speed, fields) else Program([partial(speed, fields[0])])
        return LawPrograms(waves, source, Program(self.carried), sides, bend)


def conservation_law(evolution: Evolution) -> ConservationLaw | None:
    """The equations as a conservation law, or None if they or their conditions are of another kind."""
    fields = evolution.fields
    if len(evolution.space) != 1 or evolution.velocities or set(evolution.evolving) != set(fields):
        return None
    terms = [_terms(evolution, name) for name in fields]
    sides = [_side(evolution, end) for end in (0, 1)]
    if None in terms or None in sides:
        return None
    flux, source, carried = zip(*terms, strict=True)
    if not any(names(part) & set(fields) for part in flux):
        return None
    return ConservationLaw(evolution, fields, flux, source, carried, tuple(side or {} for side in sides))


def error_order(flux: Sequence[Expr], fields: Sequence[str]) -> float:
    """The power of the cells' width with which the error falls.

    Under a parabola every jump is a shock, which keeps to a few cells, or opens into a fan. Any other flux may carry a
    contact, which a scheme of third order spreads as the fourth root of the steps.
    """
    field = Jet(fields[0])
    speed = partial(flux[0], field)
    return 1.0 if len(fields) == 1 and field in jets(speed) and is_affine(speed, [field]) else 0.75


def _terms(evolution: Evolution, name: str) -> tuple[Expr, Expr, Expr] | None:
    """The flux, the source and the carried part of one field's equation."""
    equation, fields, (axis,) = evolution.equations[name], evolution.fields, evolution.space
    if [jet for jet in jets(equation.stored) if jet.name in fields] != [Jet(name)]:
        return None

    rate, flux = equation.rate / partial(equation.stored, Jet(name)), sympy.S.Zero
    stand_in = Jet("(flux)")
    for whole in sorted(rate.atoms(Diff), key=sympy.default_sort_key):
        factor = rate.xreplace({whole: stand_in.symbol}).diff(stand_in.symbol)
        if not (factor.has(stand_in.symbol, Diff) or _placed(factor, evolution) or names(factor) & set(fields)):
            rate, flux = rate.xreplace({whole: sympy.S.Zero}), flux - factor * evolution.strong(whole.args[0])
    rate, slopes = evolution.strong(rate), [Jet(field, (axis,)) for field in fields]
    if not is_affine(rate, slopes):
        return None
    potential = _potential([-partial(rate, slope) for slope in slopes], [Jet(field) for field in fields])
    source = rate.xreplace({slope.symbol: sympy.S.Zero for slope in slopes})
    if potential is None or any(j.by and j.name in fields for part in (flux, potential, source) for j in jets(part)):
        return None
    return flux + potential, source, potential if _placed(potential, evolution) else sympy.S.Zero


def _placed(expression: Expr, evolution: Evolution) -> bool:
    """Whether an expression depends on the place other than through the fields."""
    (axis,), inputs = evolution.space, evolution.problem.scope.inputs
    return any(name == axis or axis in inputs.get(name, ()) for name in names(expression))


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


def _side(evolution: Evolution, end: int) -> dict[str, Expr | None] | None:
    (axis,), found = evolution.space, dict[str, Expr | None]()
    for condition in evolution.problem.conditions:
        if (condition.axis, condition.end) == (axis, end):
            residual = condition.relation.residual
            held = [jet for jet in jets(residual) if jet.name in evolution.fields]
            if len(held) != 1 or (value := solved_for(residual, held[0])) is None:
                return None
            if held[0].by and (held[0].by != (axis,) or value != 0):
                return None
            found[held[0].name] = None if held[0].by else value
    return found
