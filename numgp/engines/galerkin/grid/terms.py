"""A system on several axes, sorted by how each of its terms is cheapest to apply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import sympy
from sympy import Expr

from numgp.engines.galerkin.grid.quadrature import Density
from numgp.engines.galerkin.system import Expressions, System, WeakTerm
from numgp.problem.symbols import TIME, Jet, at_zero, is_affine, jets, names, partial
from numgp.splines import DEGREE


class GridTerms:
    """The equations of some `rows` of blocks, in which all other blocks count as given.

    Their rate is a `plain` part, which is linear with factors that vary along one axis at most, a `source` that holds
    no unknown, and a `rest`. Only the last needs the unknowns at the quadrature points.
    """

    def __init__(self, system: System, rows: Sequence[int]) -> None:
        self.system, self.rows = system, tuple(rows)
        self.stored, self.rate = (
            self._compiled([item for item in part.items if item.row in rows]) for part in (system.stored, system.rate)
        )
        held = [item for item in system.constraints.items if item.leading <= {*rows}]
        # Those that pin a floating block come last.
        self.constraints, self.sides = self._compiled(held), sum(None in item.region for item in held)
        parts = zip(*map(self._parts, self.rate.items, self.rate.unknowns), strict=True)
        self.plain, self.source, self.rest = (
            self._compiled([item for item in items if item.integrand != 0]) for items in list(parts) or [()] * 3
        )
        own = [
            (item.integrand, [jet for jet in held if system.index[jet.name] in rows])
            for part in (self.rate, self.constraints)
            for item, held in zip(part.items, part.unknowns, strict=True)
        ]
        self.is_linear = all(is_affine(integrand, held) for integrand, held in own)
        self.is_fixed = self.is_linear and all(self.is_steady(partial(item, jet)) for item, held in own for jet in held)

    def is_steady(self, expression: Expr) -> bool:
        """Whether it is known, and the same at all times."""
        return self.system.is_known(expression) and TIME not in self.coordinates(expression)

    def coordinates(self, expression: Expr) -> set[str]:
        """Those on which its known parts depend."""
        inputs = self.system.evolution.scope.inputs
        return {axis for name in names(expression) - self.system.index.keys() for axis in inputs.get(name, (name,))}

    @cached_property
    def density(self) -> Density:
        """Enough points that the rule errs by less than the splines do. Each derivative makes them rougher."""
        space, is_cube = self.system.evolution.space, len(self.system.evolution.space) > 2
        order = max((max(jet.orders(space)) for held in self.rest.unknowns for jet in held), default=0)
        # Waves suit powers of the fields, which are as smooth as those. A formula may have a kink or a narrow peak.
        is_plain = self.system.is_polynomial and all(
            self.coordinates(item.integrand) <= {TIME} for item in (*self.rest.items, *self.source.items)
        )
        # Half as many points again keep a convection free of the aliases that would make it unstable.
        return Density(DEGREE + 1 if order > 2 else 4 - (is_cube and order < 2), (1.5 if order else 1.0) * is_plain)

    def _compiled(self, items: Sequence[WeakTerm]) -> Expressions:
        return Expressions(items, self.system.index, self.system.evolution.scope.inputs)

    def _parts(self, term: WeakTerm, held: Sequence[Jet]) -> list[WeakTerm]:
        whole, is_known = term.integrand, self.system.is_known
        slopes = {jet: partial(whole, jet) for jet in held if is_affine(whole, [jet])}
        slopes = {jet: item for jet, item in slopes.items() if is_known(item) and len(self.coordinates(item)) < 2}
        left = at_zero(whole, slopes)
        source, rest = sympy.sift(sympy.Add.make_args(left), is_known, binary=True)
        # A constant costs less beside the rest than alone.
        source, rest = ([], source + rest) if rest and not any(map(jets, source)) else (source, rest)
        sums = [slope * jet.symbol for jet, slope in slopes.items()], source, rest
        return [replace(term, integrand=sympy.Add(*items)) for items in sums]


@lru_cache(maxsize=16)
def grid_terms(system: System) -> tuple[GridTerms, ...]:
    """In the order of their solution. A pressure follows from the rest, and does not act back."""
    rows = range(len(system.unknowns))
    parts = (rows[:-1], rows[-1:]) if system.evolution.pressure else (rows,)
    return tuple(GridTerms(system, part) for part in parts)
