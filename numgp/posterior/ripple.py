"""The error of a run on cells, which enters each draw as a short ripple."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, cast

import numpy as np
import scipy.ndimage

from numgp.arrays import Array, Points
from numgp.posterior.cell_trajectory import CellTrajectory, Partition
from numgp.posterior.discretisation_error import DiscretisationError
from numgp.posterior.trajectory import Trajectory, by_batch
from numgp.problem.symbols import Jet

REACH = 19
"""The number of cells over which a captured shock and its error are spread."""

_WAVELENGTH = 10


@dataclass(frozen=True, eq=False)
class Ripple(DiscretisationError):
    """The error's standard deviation, shape (times, cells): that of the `values`, and of the `extremes` that the
    solution reaches nearby. `lag` is what a run on half the cells ends with, less what this run ends with."""

    partition: Partition
    bounds: Mapping[str, tuple[float, float]]
    times: Array
    values: Array
    extremes: Array
    lag: Array

    count: ClassVar[int] = 2
    is_linear: ClassVar[bool] = False

    def draw(self, batches: Sequence[Trajectory], members: Array, jet: Jet, points: Points, scores: Array) -> Array:
        part, used = self.partition.slices[jet.name], list(by_batch(batches, members))

        def averages(knot: int) -> Array:
            plain = np.empty((part.stop - part.start, members.size))
            for batch, places, columns in used:
                plain[:, places] = cast(CellTrajectory, batch).averages(float(self.times[knot]), part)[:, columns]
            return self._rippled(plain, jet.name, knot, scores)

        return self.partition.interpolate(jet, points, self.times, averages, members.size).T

    def beside(self, batches: Sequence[Trajectory]) -> Ripple:
        """Where a shock's place is uncertain, the error of each run lies within the spread, and would count twice."""
        cells = cast(Sequence[CellTrajectory], batches)
        variances = np.array([np.hstack([batch.averages(time) for batch in cells]).var(axis=1) for time in self.times])
        return replace(self, values=np.sqrt((self.values**2 - variances).clip(0)))

    def last_lag(self, name: str, points: Points) -> Array:
        """The curve of one field's `lag`."""
        return self.partition.curve(name, points[self.partition.coordinate]) @ self.lag[self.partition.slices[name]]

    def _rippled(self, averages: Array, name: str, knot: int, scores: Array) -> Array:
        """Add a Gaussian ripple as large as the error, but keep the bounds, the nearby extremes and the integral."""
        part, mode = self.partition.slices[name], "wrap" if self.partition.periodic else "nearest"
        phase = 2 * np.pi / _WAVELENGTH * np.arange(len(averages))
        ripple = (self.values[knot, part] * np.array([np.cos(phase), np.sin(phase)])).T @ scores.T
        slack = 3 * self.extremes[knot, part, None]
        low, high = self.bounds.get(name, (-np.inf, np.inf))
        floor = np.maximum(scipy.ndimage.minimum_filter1d(averages, REACH, axis=0, mode=mode) - slack, low)
        ceiling = np.minimum(scipy.ndimage.maximum_filter1d(averages, REACH, axis=0, mode=mode) + slack, high)
        change = np.clip(averages + ripple, floor, ceiling) - averages
        gain, loss = np.maximum(change, 0), np.maximum(-change, 0)
        gained, lost = gain.sum(axis=0) + 1e-300, loss.sum(axis=0) + 1e-300
        moved = np.minimum(gained, lost)
        return averages + gain * (moved / gained) - loss * (moved / lost)
