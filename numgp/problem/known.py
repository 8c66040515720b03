"""The forms in which a coefficient, a source, a boundary value or an initial state may be given."""

from __future__ import annotations

import inspect
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.problem.complexes import PARTS, part_names
from numgp.problem.data import Data, as_complex, as_floats, as_number
from numgp.problem.priors import SCORES, Uncertain, as_uncertain, is_distribution
from numgp.problem.symbols import TIME


@dataclass(frozen=True)
class PythonFunction:
    """A user's vectorised function, whose argument names are coordinates."""

    name: str
    function: Callable[..., Any]
    coordinates: tuple[str, ...]
    part: str | None = None

    def __call__(self, points: Mapping[str, Any]) -> Array:
        """The values at points that broadcast. Of a complex function, they are those of one `part`."""
        values = self.whole(points)
        return as_floats(getattr(values, self.part) if self.part else values, f"the result of {self.name!r}")

    def whole(self, points: Mapping[str, Any]) -> Array:
        """The function sees flat arrays of one length."""
        arrays = np.broadcast_arrays(*(np.asarray(points[name], dtype=float) for name in self.coordinates))
        shape = arrays[0].shape if arrays else ()
        try:
            with np.errstate(all="ignore"):
                result = self.function(**{n: a.flatten() for n, a in zip(self.coordinates, arrays, strict=True)})
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The function for {self.name!r} failed on arrays: {error}. It must be vectorised: "
                "use NumPy's functions, and np.where in place of if."
            ) from error
        values = as_complex(result, f"the result of {self.name!r}")
        if values.size not in (1, math.prod(shape)):
            raise InputError(
                f"The function for {self.name!r} must give one value a point, {math.prod(shape)}, "
                f"but gave shape {values.shape}."
            )
        return np.full(shape, values.item()) if values.size == 1 else values.reshape(shape)

    def derivative(self, points: Mapping[str, Any], by: Sequence[str], box: Mapping[str, Sequence[float]]) -> Array:
        """A derivative by central differences that stay inside the box."""
        if not by:
            return self(points)
        axis, order = by[0], by.count(by[0])
        low, high = box[axis]
        step = (high - low) * 1e-17 ** (1 / (len(by) + 2))
        centre = np.clip(points[axis], low + order * step / 2, high - order * step / 2)
        others = [name for name in by if name != axis]
        samples = [
            self.derivative({**points, axis: centre + (k - order / 2) * step}, others, box) for k in range(order + 1)
        ]
        return np.diff(samples, n=order, axis=0)[0] / step**order


class Unknown:
    """An unknown function of these coordinates, or of one field: `Unknown("t")`, `Unknown("x", "t")`, `Unknown("u")`.

    It is a Gaussian process. Its `kernel` is trained unless it is fixed. Its `mean` is a number, a formula or a
    function of the names, and else a constant that is learned, from a first `level` on.
    """

    def __init__(self, *names: str, kernel: Any = None, mean: Any = None) -> None:
        if not names or not all(isinstance(name, str) and name.isidentifier() for name in names):
            raise InputError(f"Expected the names on which an Unknown depends, as in Unknown('t'), but got {names!r}.")
        if len(set(names)) < len(names):
            raise InputError(f"An Unknown names each of its arguments once, but got {names!r}.")
        if isinstance(mean, Data) or is_distribution(mean):
            raise InputError(f"Expected the mean of an Unknown as a number, a formula or a function, but got {mean!r}.")
        self.coordinates, self.kernel, self.level = names, kernel, 0.0
        self.mean = None if mean is None else as_known(mean, "the mean", names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unknown) and vars(self) | {"level": 0} == vars(other) | {"level": 0}

    def __repr__(self) -> str:
        given = (f", {name}={value!r}" for name in ("kernel", "mean") if (value := getattr(self, name)) is not None)
        return f"Unknown({', '.join(map(repr, self.coordinates))}{''.join(given)})"


Known = float | str | PythonFunction | Data
Parameter = Known | Uncertain | Unknown


def as_known(value: Any, name: str, coordinates: Sequence[str]) -> Known:
    """Sort a user's value into a number, a formula, a function or data, on some of these coordinates."""
    if isinstance(value, (str, PythonFunction)):
        return value
    if isinstance(value, Data):
        if not set(value.coordinates) <= set(coordinates):
            raise InputError(
                f"The data for {name!r} have the coordinates {list(value.coordinates)}, "
                f"but may only have {list(coordinates)}."
            )
        return value
    if callable(value):
        return as_function(value, name, coordinates)
    if (array := as_complex(value, name)).size != 1:
        raise InputError(
            f"Expected a number, a formula, a function or Data for {name!r}, but got {reprlib.repr(value)}. "
            f"Give measured values with their places: ng.Data(values, {coordinates[0]}=...)."
        )
    number = as_number(array.real, name)
    return f"{number!r} + {as_number(array.imag, name)!r}*1j" if np.iscomplexobj(array) else number


def is_complex(known: Any, box: Mapping[str, Sequence[float]]) -> bool:
    """Whether `Data` or a function have complex values. A function is asked in the middle of the box."""
    if isinstance(known, PythonFunction):
        with suppress(InputError):
            return np.iscomplexobj(known.whole({name: np.mean(box.get(name, 0.0)) for name in known.coordinates}))
    return isinstance(known, Data) and np.iscomplexobj(known.values)


def in_parts(name: str, known: Any) -> dict[str, Any]:
    """The real and the imaginary part of something known, under their names."""
    if isinstance(known, PythonFunction):
        pair: list[Any] = [replace(known, part=part) for part in PARTS]
    elif isinstance(known, (Uncertain, Unknown)):
        pair = [known, 0.0]
    else:
        pair = [known.part(part) if isinstance(known, Data) else f"{part}({known})" for part in PARTS]
    return dict(zip(part_names(name), pair, strict=True))


def as_parameter(value: Any, name: str, coordinates: Sequence[str]) -> Parameter:
    """As `as_known`; a parameter may also be a distribution, a kernel or an `Unknown`."""
    if isinstance(value, Uncertain):
        return value
    if hasattr(value, "with_parameters"):
        return Unknown(*(tuple(axis for axis in coordinates if axis != TIME) or (TIME,)), kernel=value, mean=0)
    if isinstance(value, Unknown):
        if not set(value.coordinates) <= set(coordinates):
            raise InputError(f"{name!r} is {value!r}, but may only depend on {list(coordinates)}.")
        return value
    if isinstance(value, Data) and not value.coordinates:
        if value.noise_std is None:
            raise InputError(f"One reading of {name!r} cannot show its noise. Give noise_std.")
        reading = float(value.values.item())
        return Uncertain(reading + value.noise_std * SCORES) if value.noise_std else reading
    if is_distribution(value):
        return as_uncertain(value, name)
    return as_known(value, name, coordinates)


def as_start(value: Any, name: str, coordinates: Sequence[str]) -> Parameter:
    """As `as_parameter`, but for a kernel."""
    start = as_parameter(value, name, coordinates)
    if isinstance(start, Unknown) and (start is not value or TIME in start.coordinates):
        raise InputError(
            f"An unknown initial state of {name!r} is a function of space, such as ng.Unknown('x', kernel=...). For "
            "one number, give a scipy.stats distribution."
        )
    return start


def coordinates_of(parameter: Parameter) -> tuple[str, ...]:
    """The coordinates on which a parameter that is no number or formula depends."""
    return tuple(getattr(parameter, "coordinates", ()))


def as_function(function: Any, name: str, coordinates: Sequence[str]) -> PythonFunction:
    cure = f"Write lambda {coordinates[0]}: f({coordinates[0]}), with arguments among {list(coordinates)}."
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise InputError(f"{name!r} is a {type(function).__name__}, whose arguments do not name coordinates. {cure}")
    arguments = inspect.signature(function).parameters
    for argument in arguments.values():
        by_keyword = argument.kind in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY)
        if not by_keyword or (argument.name not in coordinates and argument.default is argument.empty):
            raise InputError(f"The function for {name!r} has the argument '{argument}', which is no coordinate. {cure}")
    return PythonFunction(name, function, tuple(axis for axis in coordinates if axis in arguments))
