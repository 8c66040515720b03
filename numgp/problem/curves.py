"""Known functions of a field, such as a conductivity that depends on the temperature."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import uuid4

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array
from numgp.problem.symbols import Jet
from numgp.problem.tape import polynomial_values

MAX_ARGUMENTS = 3

# A function that cannot be read is bounded by so many samples in all, and by at least a few in each interval.
_SAMPLES, _FEWEST_SAMPLES = 4096, 8

Function = Callable[[Mapping[str, Any], Sequence[str]], Array]
"""From flat values of each argument, and those by which it is differentiated, to values."""


@dataclass(frozen=True, eq=False)
class Pieces:
    """Polynomials of one argument. Row i of the `coefficients` holds rising powers of the distance from break i.

    The first and the last go on without end.
    """

    breaks: Array
    coefficients: Array

    @classmethod
    def joining(cls, places: Array, values: Array) -> Pieces:
        """Straight lines between the values, and level beyond them. A place that stands twice is a jump."""
        order = np.argsort(places, kind="stable")
        x, y = (places[::-1], values[::-1]) if np.all(np.diff(places) <= 0) else (places[order], values[order])
        slopes = np.divide(np.diff(y), np.diff(x), out=np.zeros(x.size - 1), where=np.diff(x) > 0)
        return cls(np.append(x[0], x), np.column_stack([np.append(y[0], y), np.pad(slopes, 1)]))

    def derivative(self, order: int) -> Pieces:
        return Pieces(
            self.breaks, np.ascontiguousarray(np.polynomial.polynomial.polyder(self.coefficients, order, axis=1))
        )

    def __call__(self, points: Mapping[str, Any], by: Sequence[str] = ()) -> Array:
        (values,) = (np.asarray(item, float) for item in points.values())
        own = self.derivative(len(by)) if by else self
        return polynomial_values(own.breaks, own.coefficients, values)


@dataclass(frozen=True, eq=False)
class Curve:
    """f₀ + Σ z_j f_j, in the named `arguments`. The f are its `columns`, and the z standard normal parameters.

    For one that `is_unknown`, the z are its values at some places, and the columns have no narrow features.
    """

    arguments: tuple[str, ...]
    columns: tuple[Function, ...]
    is_unknown: bool = False

    def latents(self, name: str) -> list[str]:
        """No name that a user can type has a space in it."""
        return [f"{name} {number}" for number in range(1, len(self.columns))]

    def expression(self, name: str, values: Sequence[Expr]) -> Expr:
        factors = [sympy.S.One, *(Jet(latent).symbol for latent in self.latents(name))]
        return sympy.Add(
            *(z * Lookup(Column(f"{name}[{j}]", self, j), *values) for j, z in enumerate(factors)),
        )

    @cached_property
    def identity(self) -> str:
        """Tells it from other curves of its name, in any process."""
        return uuid4().hex


class Column(sympy.AtomicExpr):
    """A derivative of one column of a curve. It is called as a ufunc is."""

    __slots__ = ("by", "curve", "name", "number")
    is_commutative, is_number = True, False
    name: str
    curve: Curve
    number: int
    by: tuple[str, ...]

    def __new__(cls, name: str, curve: Curve, number: int, by: tuple[str, ...] = ()) -> Column:
        self = super().__new__(cls)
        self.name, self.curve, self.number, self.by = name, curve, number, by
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.name, self.curve, self.number, self.by

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.name, " ".join(self.by), self.curve.identity

    def _sympystr(self, printer: Any) -> str:
        return str(Jet(self.name, self.by))

    @property
    def pieces(self) -> Pieces | None:
        """What a tape can run without Python."""
        function = self.curve.columns[self.number]
        return function.derivative(len(self.by)) if isinstance(function, Pieces) else None

    def __call__(self, *values: Any) -> Array:
        arrays = np.broadcast_arrays(*values)
        points = {name: item.ravel() for name, item in zip(self.curve.arguments, arrays, strict=True)}
        return self.curve.columns[self.number](points, self.by).reshape(arrays[0].shape)

    def bounds(self, *intervals: tuple[Any, Any]) -> tuple[Array, Array]:
        """From samples across each box, and from both sides of every break in it."""
        ends = np.array(np.broadcast_arrays(*(end for interval in intervals for end in interval)))[..., None]
        shares = np.linspace(0, 1, max(_FEWEST_SAMPLES, _SAMPLES // max(ends[0].size, 1)))
        samples = ends[::2] + (ends[1::2] - ends[::2]) * shares
        if pieces := self.pieces:
            breaks = np.append(np.nextafter(pieces.breaks, -np.inf), pieces.breaks)
            samples = np.concatenate([samples, np.clip(breaks, ends[:1], ends[1:])], axis=-1)
        values = self(*samples)
        return np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)


class Lookup(sympy.Function):
    """A `Column`, at the other arguments."""

    is_commutative = True

    def fdiff(self, argindex: int = 1) -> Expr:
        column, *values = self.args
        by = tuple(sorted((*column.by, column.curve.arguments[argindex - 2])))
        return Lookup(Column(column.name, column.curve, column.number, by), *values)
