"""The error of a run on cells: the true solution has the run's fronts, steeper and in slightly other places."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from numgp.arrays import Array, Points
from numgp.posterior.cell_trajectory import CellTrajectory, Partition, in_time
from numgp.posterior.discretisation_error import DiscretisationError
from numgp.posterior.displaced import displaced
from numgp.posterior.trajectory import Trajectory, by_batch
from numgp.problem.symbols import Jet


@dataclass(frozen=True, eq=False)
class CellError(DiscretisationError):
    """An error that changes the averages of each member at some `times`, within the `bounds`.

    `lag` is what a run on half the cells ends with, less what this run ends with.
    """

    partition: Partition
    bounds: Mapping[str, tuple[float, float]]
    times: Array
    lag: Array

    count: ClassVar[int] = 2
    is_linear: ClassVar[bool] = False

    @abstractmethod
    def perturbed(self, averages: Array, knot: int, name: str, scores: Array) -> Array:
        """One field's averages (cells, members) at one of the times, with the error of these scores (members, 2)."""

    def draw(self, batches: Sequence[Trajectory], members: Array, jet: Jet, points: Points, scores: Array) -> Array:
        part, used = self.partition.slices[jet.name], list(by_batch(batches, members))
        index, factors = in_time(jet, points, self.times)
        values, plain = np.zeros((index.size, members.size)), np.empty((part.stop - part.start, members.size))
        for knot in np.flatnonzero(np.bincount(np.array([index, index + 1])[factors != 0])).tolist():
            for batch, places, columns in used:
                plain[:, places] = cast(CellTrajectory, batch).averages(float(self.times[knot]), part)[:, columns]
            frame = self.perturbed(plain, knot, jet.name, scores)
            self.partition.add_jet(values, jet, points, frame[None], index - knot, factors)
        return values.T

    def last_lag(self, name: str, points: Points) -> Array:
        """The curve of one field's `lag`."""
        cells, weights = self.partition.stencil(name, points[self.partition.coordinate])
        return (weights * self.lag[cells]).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Displacement(CellError):
    """The truth at x is u, steepened over |z₂| s, plus z₂ σ, at x + z₁ s, with two standard normal variables z.

    The `shifts` s, in cells, and the `levels` σ have the shape (times, cells). A system that `is_closed` can neither
    gain nor lose, so there each draw is brought back to its integral.
    """

    shifts: Array
    levels: Array
    is_closed: bool

    def perturbed(self, averages: Array, knot: int, name: str, scores: Array) -> Array:
        part, (low, high) = self.partition.slices[name], self.bounds.get(name, (-np.inf, np.inf))
        shifts, levels = self.shifts[knot, part], self.levels[knot, part]
        moved = displaced(averages, shifts, levels, scores, self.partition.periodic).clip(low, high)
        return _with_mean(moved, averages.mean(axis=0), low, high) if self.is_closed else moved


def _with_mean(values: Array, wanted: Array, low: float, high: float) -> Array:
    """Each column, shrunk towards a bound until it has the wanted mean. That keeps its shape and both bounds."""
    mean = values.mean(axis=0)
    bound = np.where(mean > wanted, low, high)
    share = np.divide(wanted - mean, bound - mean, out=np.zeros_like(mean), where=bound != mean)
    return values + share * (bound - values)
