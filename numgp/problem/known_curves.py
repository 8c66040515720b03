"""The forms in which a function of a field may be given."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.problem.curves import MAX_ARGUMENTS, Curve, Pieces
from numgp.problem.data import Data
from numgp.problem.known import PythonFunction, Unknown, as_function


@dataclass(frozen=True)
class PythonCurve:
    """A user's vectorised function of fields. Nothing tells its range, so where it raises, its value is NaN."""

    function: PythonFunction

    @property
    def coordinates(self) -> tuple[str, ...]:
        return self.function.coordinates

    def __call__(self, points: Mapping[str, Any], by: Sequence[str] = ()) -> Array:
        if not by:
            arrays = np.broadcast_arrays(*points.values())
            return self._defined(np.array([item.ravel() for item in arrays]), list(points)).reshape(arrays[0].shape)
        place = np.asarray(points[by[0]])
        step = (np.abs(place).max(initial=0, where=np.isfinite(place)) or 1.0) * 1e-17 ** (1 / (len(by) + 2))
        lower, upper = (self({**points, by[0]: place + shift}, by[1:]) for shift in (-step, step))
        slope = (upper - lower) / (2 * step)
        if np.isfinite(slope).all():
            return slope
        middle = self(points, by[1:])
        return np.where(np.isfinite(slope), slope, np.fmax(upper - middle, middle - lower) / step)

    def _defined(self, rows: Array, names: list[str]) -> Array:
        try:
            return self.function(dict(zip(names, rows, strict=True)))
        except InputError:
            if rows.shape[1] < 2:
                return np.full(rows.shape[1], np.nan)
            return np.concatenate([self._defined(half, names) for half in np.array_split(rows, 2, axis=1)])


def arguments_of(value: Any) -> tuple[str, ...]:
    """The names on which `Data` or a Python function depend, but for arguments that have a default."""
    if inspect.isfunction(value) or inspect.ismethod(value):
        arguments = inspect.signature(value).parameters.values()
        return tuple(item.name for item in arguments if item.default is item.empty)
    return tuple(value.coordinates) if isinstance(value, (Data, Unknown)) else ()


def as_curve(value: Any, name: str, coordinates: Sequence[str]) -> Curve:
    """A function of fields. Until a verb has read them, `Data` are straight lines and an `Unknown` is zero."""
    arguments = arguments_of(value)
    if isinstance(value, Unknown):
        if len(arguments) > 1:
            raise InputError(f"{name!r} is {value!r}, but may depend on some of {list(coordinates)}, or on one field.")
        return Curve(arguments, (Pieces(np.zeros(1), np.zeros((1, 1))),))
    if isinstance(value, Data):
        if len(arguments) > 1 or np.iscomplexobj(value.values) or not np.ptp(value.coordinates[arguments[0]]):
            raise InputError(
                f"The data for {name!r} have the coordinates {list(arguments)}. They may have some of "
                f"{list(coordinates)}, or else be real readings at two or more values of one field."
            )
        return Curve(arguments, (Pieces.joining(value.coordinates[arguments[0]], value.values),))
    function = as_function(value, name, tuple(dict.fromkeys([*arguments, *coordinates])))
    if len(function.coordinates) > MAX_ARGUMENTS:
        raise InputError(f"The function for {name!r} may have {MAX_ARGUMENTS} arguments at most. Give it as a formula.")
    if np.isfinite(PythonCurve(function)(dict.fromkeys(function.coordinates, np.ones(1)))).all():
        function(dict.fromkeys(function.coordinates, np.ones(2)))  # Refuses one that is not vectorised.
    return Curve(function.coordinates, (PythonCurve(function),))
