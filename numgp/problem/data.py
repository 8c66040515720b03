"""Measurements, and the one place where users' arrays become floats."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.problem.dates import DATE_TYPES, Dates, check_size, is_missing, read_dates
from numgp.problem.symbols import TIME

# Positions that were stored as float32 may miss an end of the domain by this much of its length.
_EDGE_TOLERANCE = 1e-6


def as_floats(value: Any, name: str) -> Array:
    """A new float array from a number, list, array, masked array or pandas Series. What is missing becomes NaN."""
    check_size(value, name)
    if type(value) is np.ndarray and value.dtype == float:  # a user's function gives one at every stage of a step
        return value.copy()
    try:
        array = np.ma.asarray(value)
        if array.dtype == object:
            array = np.ma.where(np.vectorize(is_missing, [bool])(array.data), np.nan, array)
        objects = array.compressed() if array.dtype == object else ()
        is_date = array.dtype.kind in "Mm" or any(isinstance(item, DATE_TYPES) for item in objects)
        if not is_date and array.dtype.kind != "c":
            return np.array(np.ma.filled(array.astype(float), np.nan))
    except (TypeError, ValueError, OverflowError):
        is_date = False
    if is_date:
        raise InputError(f"Expected numbers for {name}, but got dates or durations. Only the time, {TIME}, takes them.")
    raise InputError(f"Expected real numbers for {name}, but got {reprlib.repr(value)}.")


def as_complex(value: Any, name: str) -> Array:
    """As `as_floats`, but complex numbers stay so."""
    check_size(value, name)
    with suppress(ValueError):  # Rows of unequal length.
        if np.iscomplexobj(value):
            array = np.ma.asarray(value)
            return as_floats(array.real, name) + 1j * as_floats(array.imag, name)
    return as_floats(value, name)


def as_number(value: Any, name: str) -> float:
    """One finite float."""
    array = as_floats(value, name)
    if array.size != 1 or not np.isfinite(array).all():
        raise InputError(f"Expected one finite number for {name}, but got {reprlib.repr(value)}.")
    return float(array.item())


def as_count(value: Any, name: str) -> int:
    """One positive whole number."""
    number = as_number(value, name)
    if isinstance(value, bool) or number < 1 or not number.is_integer():
        raise InputError(f"Expected a positive whole number for {name}, but got {value!r}.")
    return int(number)


def as_seed(rng: Any) -> int:
    """A seed from a user's seed or generator. None stands for a fixed one."""
    try:
        return int(np.random.default_rng(0 if rng is None else rng).integers(2**62))
    except (TypeError, ValueError):
        raise InputError(f"Expected a seed or a numpy.random.Generator for rng, but got {rng!r}.") from None


def check_paired(columns: Mapping[str, Any]) -> None:
    """Refuse pandas columns that their labels would pair in one way, and their positions in another."""
    indexes = {
        name: column.index
        for name, column in columns.items()
        if hasattr(column, "iloc") and column.size == len(column) > 1
    }
    for (name, index), (other, others) in combinations(indexes.items(), 2):
        are_alike = len(index) == len(others) and index.dtype.kind == others.dtype.kind
        if are_alike and index.isin(others).any() and not index.equals(others):
            raise InputError(
                f"{name} and {other} have different pandas indexes, so it is unclear which entries belong together. "
                "To pair them by label, take both from one table; to pair them by position, use .to_numpy()."
            )


def aligned(given: Any, values: Any, name: str) -> Any:
    """One xarray array in the order and along the dimensions of another. Anything else is left as it is."""
    if not (hasattr(given, "reindex_like") and hasattr(given, "dims") and hasattr(values, "dims")):
        return given
    if not given.dims or not set(given.dims) <= set(values.dims):
        return given
    try:
        return given.reindex_like(values).broadcast_like(values).transpose(*values.dims)
    except ValueError as error:
        raise InputError(f"The labels of {name} do not match those of the values: {error}") from None


def clip_to(values: Array, interval: Sequence[float], name: str, what: str, where: str = "the domain") -> Array:
    """Refuse coordinates that lie outside an interval by more than rounding, and move the others into it."""
    low, high = interval
    if not values.size:
        return values
    slack = _EDGE_TOLERANCE * (high - low) + min(1e-7 * max(abs(low), abs(high)), 1e-3 * (high - low))
    if values.min() < low - slack or values.max() > high + slack:
        raise InputError(
            f"{what} reaches from {name} = {values.min():.12g} to {values.max():.12g}, outside {where}, "
            f"where {name} runs from {low:.12g} to {high:.12g}. Check the units, or leave those points out."
        )
    return np.clip(values, low, high)


class Data:
    """Measured values and where they were taken: `Data(readings, x=positions)`.

    The coordinates broadcast against each other to the shape of `values`, so a grid is `x=x[:, None], t=t`.
    `noise_std` is one number, one for each reading, 0 for exact values, or None to learn it. NaN in `values` is a
    missing reading. One number may do without a place, if what it measures has none. The attributes are flat,
    and leave out the missing readings: `present` marks the others, in the shape of the values.

    `t` may hold dates or durations. They are kept as `dates` until a problem's clock counts them.
    """

    def __init__(self, values: Any, *, noise_std: Any = None, **coordinates: Any) -> None:
        check_paired({"values": values, "noise_std": noise_std, **coordinates})
        coordinates = {name: aligned(place, values, name) for name, place in coordinates.items()}
        readings, noise_std = as_complex(values, "values"), aligned(noise_std, values, "noise_std")
        self.present = ~np.isnan(readings)
        if not coordinates and readings.ndim:
            raise InputError("Data needs the place of each reading as a keyword, as in Data(values, x=positions).")
        dates = read_dates(coordinates.get(TIME), TIME)
        places = {
            name: dates.values if dates and name == TIME else as_floats(value, name)
            for name, value in coordinates.items()
        }
        noise = as_floats(0.0 if noise_std is None else noise_std, "noise_std")
        shapes = ", ".join(f"{name} has shape {place.shape}" for name, place in places.items())
        mismatch = InputError(
            f"The coordinates must broadcast to the shape of the values, {readings.shape}, but {shapes}."
            + (" For a grid, write x=x[:, None], t=t." if readings.ndim > 1 else " Their lengths must be equal.")
        )
        if readings.size == max(readings.shape, default=1):
            readings, noise = readings.ravel(), _flat(noise)
            places = {name: _flat(place) for name, place in places.items()}
        if places and _broadcast_shape(*places.values()) != readings.shape:
            raise mismatch
        if _broadcast_shape(noise, readings) != readings.shape:
            raise InputError(
                f"noise_std must be one number or one for each value, {readings.shape}, but has shape {noise.shape}."
            )

        present = self.present.reshape(readings.shape)
        if not present.any():
            raise InputError("Data needs at least one reading, but the values are empty or all missing.")
        self.values: Array = readings[present]
        self.coordinates = {name: np.broadcast_to(place, present.shape)[present] for name, place in places.items()}
        each_noise = np.broadcast_to(noise, present.shape)[present]
        for name, array in {"values": self.values, "noise_std": each_noise, **self.coordinates}.items():
            if not np.isfinite(array).all():
                index = np.flatnonzero(~np.isfinite(array))[0]
                raise InputError(
                    f"{name} must be finite, but is {array[index]} at reading {np.flatnonzero(present)[index]}. "
                    "Set that reading's value to NaN to leave it out."
                )
        if (each_noise < 0).any():
            raise InputError(f"noise_std must not be negative, but is {each_noise.min():g}.")
        self.dates: Dates | None = dates and replace(dates, values=self.coordinates[TIME])
        self.noise_std: float | Array | None = None
        if noise_std is not None:
            self.noise_std = float(noise.item()) if noise.size == 1 else each_noise

    @property
    def noise(self) -> Array | None:
        """The given noise of each reading, or None."""
        return None if self.noise_std is None else np.broadcast_to(self.noise_std, self.values.shape)

    def part(self, part: str) -> Data:
        """The "real" or the "imag" part of the readings. Each has the whole `noise_std`."""
        data = copy(self)
        data.values = getattr(self.values, part).copy()
        return data

    def points(self, box: Mapping[str, Sequence[float]], name: str) -> Array:
        """The places, shape (n, len(box)), which must lie in the box. `name` names the data in errors."""
        if set(self.coordinates) != set(box):
            raise InputError(
                f"The data for {name!r} must have the coordinates {list(box)}, but have {list(self.coordinates)}."
            )
        what = f"The data for {name!r}"
        if np.iscomplexobj(self.values):
            raise InputError(f"{what} must be real, but are complex.")
        columns = [clip_to(as_floats(self.coordinates[x], x), box[x], x, what) for x in box]
        return np.column_stack([np.empty((self.values.size, 0)), *columns])

    def __repr__(self) -> str:
        return f"Data({self.values.size} readings in {', '.join(self.coordinates)})"


def _flat(array: Array) -> Array:
    return array.ravel() if array.size == max(array.shape, default=1) else array


def _broadcast_shape(*arrays: Array) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        return None
