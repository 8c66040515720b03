"""A conservation law of several fields, as the programs that its flow runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import sympy
from sympy import Expr

from numgp.engines.finite_volume.coefficients import depends_on
from numgp.engines.finite_volume.law import ConservationLaw
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, Power, Where, at_zero, is_affine, jets, names, partial


@dataclass(frozen=True, eq=False)
class System:
    """Its programs take the `rows`: the fields, the `steady` coefficients, and those that are `moving` in time.

    The source has a part that is `balanced` against the flux, since it holds the `slopes` of coefficients, and a
    `local` one.
    """

    law: ConservationLaw

    @cached_property
    def rows(self) -> tuple[str, ...]:
        return (*self.law.fields, *sorted(self.law.named, key=self._moves))

    @cached_property
    def steady(self) -> Program:
        return Program(item for name, item in self.law.named.items() if not self._moves(name))

    @cached_property
    def moving(self) -> Program:
        return Program(item for name, item in self.law.named.items() if self._moves(name))

    @cached_property
    def slopes(self) -> dict[str, str]:
        """The name of each slope's row, and of its coefficient's."""
        return {str(jet): jet.name for jet in self._slopes}

    @cached_property
    def waves(self) -> Program:
        """The flux, and then the `speeds`."""
        return Program([*self.law.flux, *self.speeds.expressions])

    @cached_property
    def speeds(self) -> Program:
        """The mean of the wave speeds and of their squares, which are traces of the Jacobian and of its square."""
        matrix, count = self._derivatives(self.law.flux), len(self.law.fields)
        mean = sympy.Add(*matrix[:: count + 1])
        pairs = ((i, j) for i in range(count) for j in range(i + 1))
        square = sympy.Add(*((1 + (i > j)) * matrix[i * count + j] * matrix[j * count + i] for i, j in pairs))
        return Program([sympy.Mul(1 / count, item, evaluate=False) for item in (mean, square)])

    @cached_property
    def jacobian(self) -> Program:
        return Program(self._derivatives(self.law.flux))

    @cached_property
    def balanced(self) -> Program:
        def sloped(whole: Expr, local: Expr) -> Expr:
            if not is_affine(whole, self._slopes):
                return whole - local
            return sympy.Add(*(partial(whole, jet) * jet.symbol for jet in self._slopes))

        rows = {jet.symbol: Jet(str(jet)).symbol for jet in self._slopes}
        return Program(sloped(*pair).xreplace(rows) for pair in zip(self._source, self._local, strict=True))

    @cached_property
    def local(self) -> Program:
        """With its Jacobian."""
        return Program([*self._local, *self._derivatives(self._local)])

    @property
    def feeds_no_other(self) -> list[bool]:
        """For each field, whether only its own local source holds it."""
        held = dict(zip(self.law.fields, map(names, self._local), strict=True))
        return [not any(name in held[other] for other in held if other != name) for name in held]

    @cached_property
    def conditions(self) -> tuple[Program, ...]:
        """At each side: the residuals of all conditions, then their derivatives by the fields or their slopes."""
        slopes = [Jet(name, (self.law.coordinate,)) for name in self.law.fields]
        return tuple(
            Program(
                [
                    *side.values,
                    *(sympy.S.Zero for _ in side.slopes),
                    *self._derivatives(side.values),
                    *(partial(item, jet) for item in side.slopes for jet in slopes),
                ]
            )
            for side in self.law.sides
        )

    @cached_property
    def divisors(self) -> list[str]:
        """The fields by which the flux divides, if they cannot be negative."""
        bounds, found = self.law.evolution.bounds, dict(sorted(_singular(self.law.flux), key=lambda item: item[1]))
        return [name for name in self.law.fields if found.get(name) and bounds.get(name, (-1, 1))[0] >= 0]

    def _moves(self, name: str) -> bool:
        return depends_on(self.law.named[name], TIME, self.law.evolution.arguments)

    def _derivatives(self, terms: Iterable[Expr]) -> list[Expr]:
        return [partial(term, Jet(name)) for term in terms for name in self.law.fields]

    @cached_property
    def _source(self) -> list[Expr]:
        """With the derivative at fixed fields of what is carried."""
        axis, arguments = self.law.coordinate, self.law.evolution.arguments
        named = [Jet(name) for name, item in self.law.named.items() if depends_on(item, axis, arguments)]
        return [
            source + sympy.Add(*(partial(carried, jet) * jet.derivative(axis).symbol for jet in named))
            for source, carried in zip(self.law.source, self.law.carried, strict=True)
        ]

    @cached_property
    def _slopes(self) -> list[Jet]:
        return sorted({jet for item in self._source for jet in jets(item) if jet.by})

    @cached_property
    def _local(self) -> list[Expr]:
        return [at_zero(item, self._slopes) for item in self._source]


def one_signed(law: ConservationLaw) -> list[str]:
    """The fields that cannot pass through zero, since the flux divides by them or takes their root or logarithm."""
    found = {name for name, _ in _singular(law.flux)}
    return [name for name in law.fields if name in found]


def _singular(terms: Iterable[Expr]) -> Iterator[tuple[str, bool]]:
    """Each such name, and whether it divides. A branch of `where` may be for one sign alone, so it is left out."""
    for term in terms:
        if isinstance(term, (sympy.Pow, Power, sympy.log)):
            base, power = (*term.args, sympy.S.Half)[:2]
            divides = bool(power.is_Number and power < 0)
            if divides or not (power.is_Number and float(power).is_integer()):
                yield from ((jets(item)[0].name, divides) for item in sympy.Mul.make_args(base) if item.is_Symbol)
        if not isinstance(term, Where):
            yield from _singular(term.args)
