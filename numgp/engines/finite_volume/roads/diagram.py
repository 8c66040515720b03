"""The fundamental diagram of a road: a concave flux of the density, whose coefficients may vary."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sympy import Expr

from numgp.arrays import Array, bisected
from numgp.errors import InputError
from numgp.problem.dynamics import DENSITY
from numgp.problem.program import Program, with_slopes
from numgp.problem.symbols import Jet, names

_SAMPLES = 1024
# Densities in any units, ten to each factor of √10.
_TRIALS = np.geomspace(1e-12, 1e12, 481)[:, None]
_EXPECTED = "Expected a concave flux that is 0 at rho = 0, then positive, and 0 again at the jam density"


@dataclass(frozen=True, eq=False)
class Diagram:
    """The `flux` as a formula of the density and of names for its `coefficients`, which are formulas of the inputs.

    Wherever it is not 0 throughout, as on a closed road, it rises from 0 and is 0 again at the jam density.
    """

    text: str
    flux: Expr
    coefficients: dict[Jet, Expr]

    @classmethod
    def of(cls, text: str, formula: Expr) -> Diagram:
        found: dict[Expr, Jet] = {}
        return cls(text, _named(formula, found), {jet: item for item, jet in found.items()})

    @property
    def operands(self) -> tuple[str, ...]:
        return (DENSITY.name, *(jet.name for jet in self.coefficients))

    @cached_property
    def programs(self) -> tuple[Program, Program, Program]:
        """Of the coefficients, of the flux, and of the flux with its slope."""
        return Program(self.coefficients.values()), Program([self.flux]), with_slopes(self.flux, (DENSITY,))

    def jams(self, values: Array) -> Array:
        """The jam density for each column of `values` of the coefficients. It is infinite where there is none."""
        is_moving = self._at(_TRIALS, values) > 0
        first = is_moving.argmin(axis=0)
        ends = bisected(lambda density: self._at(density, values) > 0, _TRIALS[first - 1, 0], _TRIALS[first, 0], 50)
        return np.where(is_moving[0], np.where(first > 0, ends, np.inf), 0.0)

    def checked_jams(self, values: Array) -> Array:
        """The same, or an error if some of these make no diagram."""
        jams, wording = self.jams(values), f"{_EXPECTED}, but {self.text!r}"
        somewhere = " at some places or times" * (jams.size > 1)
        if np.isinf(jams).any():
            raise InputError(f"{wording} never returns to 0{somewhere}.")
        if not jams.any() or np.any(self._at(_TRIALS[0], values[:, jams == 0]) != 0):
            raise InputError(f"{wording} does not start positive{somewhere}.")
        values, own = values[:, jams > 0], jams[jams > 0]
        inner = self._at(np.linspace(0, own, _SAMPLES + 1)[1:-1], values)
        slopes, ends = np.diff(inner, axis=0, prepend=0, append=0), self._at(own * [[1e-9], [1 - 1e-9]], values)
        is_concave = np.diff(slopes, axis=0).max(axis=0) <= 1e-9 * np.abs(slopes).max(axis=0)
        for jam in own[~(is_concave & (ends.max(axis=0) < 1e-3 * inner.max(axis=0)))][:1]:
            raise InputError(f"{wording} is not so between 0 and {jam:g}{somewhere}.")
        return jams

    def check_standstill(self, values: Array, jams: Array, most: float) -> None:
        """Where lanes close, the density can exceed that of a jam, up to the `most` that the road holds."""
        beyond = np.linspace(jams, most, 33)[1:]
        if np.any((self._at(beyond, values) > 0) & (beyond > 1.001 * jams)):
            raise InputError(
                f"{_EXPECTED}, but {self.text!r} is positive again past it. Write where(rho < jam, ..., 0)."
            )

    def _at(self, density: Array, values: Array) -> Array:
        (flux,) = self.programs[1]({DENSITY: density, **dict(zip(self.coefficients, values, strict=True))})
        return np.broadcast_to(flux, np.broadcast_shapes(density.shape, values.shape[1:]))


def _named(node: Expr, found: dict[Expr, Jet]) -> Expr:
    """With a name in the place of each largest part that holds inputs and no density."""
    if not names(node) or node == DENSITY.symbol:
        return node
    if DENSITY.name not in names(node):
        # A minimum is held as the maximum of negatives. With its sign outside the name, that costs no operation.
        sign = -1 if node.could_extract_minus_sign() else 1
        return sign * found.setdefault(sign * node, Jet(f"(c{len(found)})")).symbol
    parts = list(node.args)
    if node.is_Add or node.is_Mul:
        own = [item for item in parts if DENSITY.name in names(item)]
        parts = [node.func(*(item for item in parts if item not in own)), *own]
    return node.func(*(_named(item, found) for item in parts))


def check_density(values: Array, jam: float, what: str) -> None:
    """Refuse exact densities that a road cannot have."""
    low, high = np.min(values), np.max(values)
    if not (low >= -1e-9 * jam and high <= jam * (1 + 1e-9)):
        found = f"is {low:.6g}" if low == high else f"runs from {low:.6g} to {high:.6g}"
        raise InputError(f"{what} must be a density in [0, {jam:g}], but {found}.")
