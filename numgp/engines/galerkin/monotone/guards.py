"""Formulas made fit for Newton's method: finite at every iterate, and without a jump."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import sympy
from sympy import Expr

from numgp.engines.galerkin.ranges import Ranges
from numgp.problem.symbols import (
    Exp,
    Larger,
    Less,
    Magnitude,
    Power,
    Sign,
    Stepwise,
    Where,
    calls,
    clip,
    jets,
    names,
    solved_for,
)

# Stands for zero under a root or in a denominator. Its inverse cube, which a derivative may hold, is still finite.
_TINY = 1e-100
# Where a field is level, a jump is spread over this share of the size of what it compares. A field can then rest on
# it, as it does under a thermostat, and is out by far less than any tolerance.
_LEAST_WIDTH = 1e-6
# Two branches that differ by less than this share where they meet are one continuous function, typed with rounding.
_CONTINUOUS = 1e-6
_SAMPLES = 33


class Guards:
    """The guarded formulas are the user's own until one of the `limits` turns negative. Each has the words for that.

    The kinks that were `added` are none of the user's.
    """

    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.fields = ranges, set(ranges.evolution.unknowns)
        self.limits: dict[Expr, str] = {}
        self.added: set[Expr] = set()
        self._guarded: dict[tuple[Expr, bool], Expr] = {}

    def guarded(self, formula: Expr, is_branch: bool = False) -> Expr:
        """With the base of each root, logarithm and denominator held on its side of zero."""
        if not (formula.args and names(formula) & self.fields):
            return formula
        if (formula, is_branch) not in self._guarded:
            parts = [self.guarded(part, is_branch or isinstance(formula, Where)) for part in formula.args]
            if names(parts[0]) & self.fields and (sign := self._side(formula)) and not _is_positive(parts[0]):
                if not is_branch:
                    self.limits[sign * parts[0]] = "past the end of a root or a logarithm, or past a pole"
                self.added.add(held := Larger(sign * parts[0], _TINY))
                parts[0] = sign * held
            self._guarded[formula, is_branch] = formula.func(*parts)
        return self._guarded[formula, is_branch]

    def spread(self, formula: Expr, opposite: Mapping[Expr, Expr]) -> Expr:
        """With each jump replaced by the share of a point's half of the interval that lies beyond it.

        `opposite` takes each field to its value at the other end. A switch then moves smoothly through the mesh.
        """
        if not self.switches(formula):
            return formula
        if isinstance(formula, Less):
            return self._share(formula.args[1] - formula.args[0], opposite)
        if isinstance(formula, Sign):
            return 2 * self._share(formula.args[0], opposite) - 1
        condition, *rest = parts = [self.spread(part, opposite) for part in formula.args]
        if not isinstance(formula, Where) or condition == formula.args[0]:
            return formula.func(*parts)
        if self._is_continuous(formula):
            return Where(formula.args[0], *rest)
        # A branch that has no share may be infinite.
        pairs = zip((condition, 1 - condition), rest, strict=True)
        return sympy.Add(*(share * part if part.is_Number else Where(share, share * part, 0) for share, part in pairs))

    def switches(self, formula: Expr) -> set[Expr]:
        """The jumps in it that depend on a field."""
        return {item for item in calls(formula, (Less, Sign)) if names(item) & self.fields}

    def not_negative(self, formula: Expr) -> Expr:
        if _is_never_negative(formula) or not names(formula) & self.fields:
            return formula
        self.limits[formula] = "where the diffusivity is negative"
        self.added.add(held := Larger(formula, 0))
        return held

    def sign_of(self, formula: Expr) -> int:
        """Within the ranges; 0 if it has both or neither."""
        values = np.nan_to_num(self.ranges.along([self.ranges.evolution.strong(formula)], _SAMPLES))
        return int(values.max() > 0) - int(values.min() < 0)

    def _side(self, formula: Expr) -> int:
        """The sign that the first argument must have, or 0 if any will do."""
        if not (formula.is_Pow or isinstance(formula, Power)):
            return int(isinstance(formula, sympy.log))
        base, exponent = formula.args
        if not (exponent.is_Number and float(exponent).is_integer()):
            return 1
        # No field gets past a pole, so a denominator keeps the sign with which it starts.
        return self.sign_of(base) if exponent < 0 else 0

    def _share(self, margin: Expr, opposite: Mapping[Expr, Expr]) -> Expr:
        terms = self.ranges.along(
            [self.ranges.evolution.strong(item) for item in sympy.Add.make_args(margin)], _SAMPLES
        )
        # Where all starts at zero, nothing shows a size but the units that the user chose.
        least, other = _LEAST_WIDTH * (np.nan_to_num(np.abs(terms), posinf=0).max() or 1.0), margin.xreplace(opposite)
        return clip(0.5 + (3 * margin + other) / (2 * Magnitude(other - margin) + 4 * least), 0, 1)

    def _is_continuous(self, choice: Expr) -> bool:
        (switch, *others), (_, then, otherwise) = calls(choice.args[0], Stepwise), choice.args
        margin = switch.args[0] - sympy.Add(*switch.args[1:])
        held = [jet for jet in jets(margin) if jet.name in self.fields]
        if others or not held or (value := solved_for(margin, held[0])) is None:
            return False
        strong = self.ranges.evolution.strong
        first, second = self.ranges.along(
            [strong(part).xreplace({held[0].symbol: value}) for part in (then, otherwise)], 3
        )
        return bool(np.all(np.abs(first - second) <= _CONTINUOUS * np.abs(first) + np.sqrt(_TINY)))


def _is_positive(formula: Expr) -> bool:
    """As far as its form shows."""
    if formula.is_Number or isinstance(formula, (Exp, sympy.cosh)):
        return not formula.is_Number or formula > 0
    if formula.is_Add:
        return any(map(_is_positive, formula.args)) and all(map(_is_never_negative, formula.args))
    if isinstance(formula, Larger):
        return any(map(_is_positive, formula.args))
    if isinstance(formula, Where):
        return all(map(_is_positive, formula.args[1:]))
    return bool(formula.is_Mul and all(map(_is_positive, formula.args))) or (
        formula.is_Pow and _is_positive(formula.base)
    )


def _is_never_negative(formula: Expr) -> bool:
    if formula.is_Mul:
        return all(map(_is_never_negative, formula.args))
    return isinstance(formula, Magnitude) or bool(formula.is_Pow and formula.exp.is_even) or _is_positive(formula)
