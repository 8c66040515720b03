"""`Data` as a random field, and as the record that a solution keeps of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from numgp.arrays import Array, Box, Points, rms
from numgp.errors import InputError
from numgp.gp.random_field import RandomField
from numgp.gp.regression import Readings, regress, regress_record
from numgp.problem.data import Data
from numgp.problem.symbols import TIME, Jet

_NAMED = 8  # outliers, which fill two lines


@dataclass(frozen=True)
class Sensors:
    """The `places` of a set's sensors, the `jet` that predicts their offsets, the `spread` of offsets, and the size of
    the `passing` part of their noise."""

    jet: Jet
    places: Points
    spread: float
    passing: float


@dataclass(frozen=True)
class Dataset:
    """Readings of an expression, with every coordinate that it depends on, and their noise, learned or given.

    `outliers` are the places in `values` of the readings that are more likely wild than not. `present` marks them all
    in the user's array. One of a list has the list's name as its `group`. Under a model error it may have `sensors`.
    Its `residuals` are stored only where the solution does not keep their times.
    """

    expression: str
    values: Array
    coordinates: Mapping[str, Array]
    noise_std: float | Array
    outliers: tuple[int, ...] = ()
    present: Array | None = None
    group: str | None = None
    sensors: Sensors | None = None
    residuals: Array | None = None

    def as_given(self, values: Array) -> Array:
        """One value for each reading, in the shape of the user's array and with its gaps."""
        if self.present is None:
            return values
        whole = np.full(self.present.shape, np.nan)
        whole[self.present] = values
        return whole

    def noise_at(self, points: Points) -> Array | float:
        """The noise of a new reading at flat points: on a line interpolated, and else that of the nearest reading."""
        axes = [axis for axis, line in self.coordinates.items() if np.ptp(line)]
        if not (axes and np.ptp(self.noise_std)):
            return rms(self.noise_std)
        read, asked = (np.column_stack([each[axis] for axis in axes]) for each in (self.coordinates, points))
        places, which = np.unique(read, axis=0, return_inverse=True)
        stds = np.sqrt(np.bincount(which.ravel(), np.square(self.noise_std)) / np.bincount(which.ravel()))
        if len(axes) == 1:
            return np.interp(asked[:, 0], places[:, 0], stds)
        widths = np.ptp(places, axis=0)
        return stds[KDTree(places / widths).query(asked / widths)[1]]

    def name_outliers(self) -> str:
        """Their number, and the value and the place of the first few."""
        named = [
            f"{self.values[row]:.6g} at " + " ".join(f"{axis}={at[row]:.6g}" for axis, at in self.coordinates.items())
            for row in self.outliers[:_NAMED]
        ]
        return (
            f"{len(self.outliers)} of {len(self.values)} ({', '.join(named)}{', ...' * (len(self.outliers) > _NAMED)})"
        )


def dataset(
    expression: str,
    data: Data,
    noise_std: float | Array,
    more: Mapping[str, float] | None = None,
    wild: Array | None = None,
) -> Dataset:
    """Readings for a solution to keep, with the noise as it was given or else learned, and the mask of outliers."""
    coordinates = {name: np.full(data.values.size, value) for name, value in (more or {}).items()} | data.coordinates
    noise_std = (noise_std if np.ndim(noise_std) else float(noise_std)) if data.noise_std is None else data.noise_std
    outliers = () if wild is None else tuple(np.flatnonzero(wild).tolist())
    return Dataset(expression, data.values, coordinates, noise_std, outliers, data.present)


def measured_field(
    name: str, data: Data, box: Box, periodic: Collection[str]
) -> tuple[RandomField, float | Array, Array]:
    """The posterior of a parameter that is read on some coordinates of the box, the noise, and the outliers."""
    own = {axis: box[axis] for axis in box if axis in data.coordinates}
    if TIME in own:
        own[TIME] = _record_span(name, data, own[TIME])
    readings = Readings(data.points(own, name), {(0,) * len(own): 1.0}, data.values, data.noise)
    if list(own) == [TIME]:
        regression = regress_record(readings, own[TIME])
    else:
        wraps = [axis in periodic for axis in own]
        regression = regress([readings], np.array(list(own.values())), periodic=wraps, smoothness=2)
    return replace(regression.process, coordinates=tuple(own)), regression.noise_std[0], regression.wild[0]


def _record_span(name: str, data: Data, run: tuple[float, float]) -> tuple[float, float]:
    """The times that hold both a run and a record, which may reach beyond the run but must meet it."""
    times, (start, end) = data.coordinates[TIME], run
    if times.min() > end or times.max() < start:
        raise InputError(
            f"The data for {name!r} run from t = {times.min():.8g} to {times.max():.8g}, wholly outside the run from "
            f"{start:.8g} to {end:.8g}. Check the units and the origin of time."
        )
    return min(start, times.min()), max(end, times.max())
