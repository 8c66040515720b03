"""The error of a run on cells, which enters each draw as a short ripple."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, cast

import numpy as np

from numgp.arrays import Array, Points
from numgp.posterior.cell_trajectory import CellTrajectory, Partition, in_time, locate
from numgp.posterior.discretisation_error import DiscretisationError
from numgp.posterior.rippling import moments, rippled
from numgp.posterior.trajectory import Trajectory, by_batch
from numgp.problem.symbols import Jet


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
        bounds, periodic = self.bounds.get(jet.name, (-np.inf, np.inf)), self.partition.periodic
        index, factors = in_time(jet, points, self.times)
        values, plain = np.zeros((index.size, members.size)), np.empty((part.stop - part.start, members.size))
        for knot in np.flatnonzero(np.bincount(np.array([index, index + 1])[factors != 0])):
            for batch, places, columns in used:
                plain[:, places] = cast(CellTrajectory, batch).averages(float(self.times[knot]), part)[:, columns]
            frame = rippled(plain, self.values[knot, part], self.extremes[knot, part], scores, bounds, periodic)
            self.partition.add_jet(values, jet, points, frame[None], index - knot, factors)
        return values.T

    def beside(self, batches: Sequence[Trajectory]) -> Ripple:
        """Where a shock's place is uncertain, the error of each run lies within the spread, and would count twice."""
        cells = cast(Sequence[CellTrajectory], batches)
        # Moments about one member lose nothing to rounding, however far from zero the field lies.
        index, share = locate(cells[0].knots, self.times)
        first, count = cells[0].frames[:, :, 0], sum(batch.width for batch in cells)
        centre = first[index] + share[:, None] * (first[index + 1] - first[index])
        sums = np.zeros((2, *centre.shape))
        for batch in cells:
            sums += moments(batch.frames, *locate(batch.knots, self.times), centre)
        mean, square = sums / count
        variances = (square - mean**2).clip(0)
        return replace(self, values=np.sqrt((self.values**2 - variances).clip(0)))

    def last_lag(self, name: str, points: Points) -> Array:
        """The curve of one field's `lag`."""
        cells, weights = self.partition.stencil(name, points[self.partition.coordinate])
        return (weights * self.lag[cells]).sum(axis=1)
