"""A trajectory of cell averages, and the curves that are read from them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from numgp.arrays import Array, Points
from numgp.errors import InputError
from numgp.posterior.cell_curves import add_curves, stencils
from numgp.posterior.distribution import Form
from numgp.posterior.trajectory import BlockLayout, Mesh, Trajectory, refuse_unkept
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis

CURVE_DEGREE = 2
"""The degree of the splines whose weights are cell averages."""


@dataclass(frozen=True, eq=False)
class Partition:
    """Equal cells on the range of each field. The cells of all fields stand one after another on one array axis."""

    coordinate: str
    ranges: Mapping[str, tuple[float, float]]
    counts: Mapping[str, int]
    periodic: bool = False

    @cached_property
    def slices(self) -> dict[str, slice]:
        stops = np.cumsum([self.counts[name] for name in self.ranges]).tolist()
        return {name: slice(stop - self.counts[name], stop) for name, stop in zip(self.ranges, stops, strict=True)}

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """The first and the last cell of each field."""
        first, last = np.array([(part.start, part.stop - 1) for part in self.slices.values()]).T
        return first, last

    @cached_property
    def widths(self) -> Array:
        return np.concatenate(
            [np.full(self.counts[n], np.ptp(ends) / self.counts[n]) for n, ends in self.ranges.items()]
        )

    @cached_property
    def axes(self) -> dict[str, Axis]:
        return {
            name: Axis(np.linspace(*ends, self.counts[name] + 1), self.periodic, degree=CURVE_DEGREE)
            for name, ends in self.ranges.items()
        }

    @property
    def doubled(self) -> Partition:
        return replace(self, counts={name: 2 * count for name, count in self.counts.items()})

    def centres(self, name: str) -> Array:
        edges = self.axes[name].edges
        return (edges[1:] + edges[:-1]) / 2

    def stencil(self, name: str, x: Array) -> tuple[Array, Array]:
        """The three of all cells that make a field's curve at each x, and their weights; each of shape (p, 3)."""
        cells, weights = stencils(self.axes[name].edges, self.periodic, np.asarray(x, float))
        return self.slices[name].start + cells, weights

    def add_jet(self, values: Array, jet: Jet, points: Points, frames: Array, index: Array, factors: Array) -> None:
        """Add a jet to `values` (p, columns), from its field's `frames`, which `in_time` has chosen and weighed."""
        x, order = np.asarray(points[self.coordinate], float), jet.by.count(self.coordinate)
        add_curves(values, frames, self.axes[jet.name].edges, self.periodic, x, order, index, factors)


@dataclass(frozen=True, eq=False)
class CellTrajectory(Trajectory):
    """Cell averages, `frames` of shape (times, cells, columns), which are linear between the `knots` in time."""

    partition: Partition
    knots: Array
    frames: Array
    kept_only: bool = False

    @cached_property
    def blocks(self) -> BlockLayout:  # type: ignore[override]
        return BlockLayout.plain((self.partition.coordinate,), list(self.partition.ranges))

    @property
    def times(self) -> Array:
        return self.knots

    @property
    def width(self) -> int:
        return self.frames.shape[2]

    def columns(self, form: Form, points: Points) -> Iterator[tuple[int, Array, Array]]:
        total = np.zeros((len(points[TIME]), self.width))
        for jet, factor in form.items():
            frames, (index, factors) = self.frames[:, self.partition.slices[jet.name]], in_time(jet, points, self.knots)
            self.partition.add_jet(total, jet, points, frames, index, factor * factors)
        yield 0, np.arange(len(total)), total

    def averages(self, time: float, cells: slice = slice(None)) -> Array:
        """The averages at one time, shape (cells, columns)."""
        (index,), (share,) = locate(self.knots, np.array([time]))
        return (1 - share) * self.frames[index, cells] + share * self.frames[index + 1, cells]

    def last_columns(self) -> tuple[int, list[Array]]:
        return 0, [self.frames[-1, part] for part in self.partition.slices.values()]

    def last_mesh(self, name: str) -> Mesh:
        return (self.partition.axes[name],)

    def first_column(self) -> CellTrajectory:
        return replace(self, frames=self.frames[:, :, :1].copy())

    def scaled(self, factor: float) -> CellTrajectory:
        return replace(self, frames=factor * self.frames)

    def kept(self, times: Array) -> CellTrajectory:
        knots = np.union1d(times[times < self.knots[-1]], self.knots[[0, -1]])
        return CellTrajectory(self.partition, knots, np.array([*map(self.averages, knots)]), kept_only=True)

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        for jet in (jet for jet in jets if jet.name in self.partition.ranges):
            if jet.by.count(self.partition.coordinate) > CURVE_DEGREE or jet.by.count(TIME) > (not self.kept_only):
                raise InputError(
                    f"Cell averages give two derivatives in space, and one in time unless keep= is set, but not {jet}."
                )
        if self.kept_only:
            index, share = locate(self.knots, points[TIME])
            gaps = np.minimum(share, 1 - share) * np.diff(self.knots)[index]
            refuse_unkept(points[TIME][gaps > 1e-7 * np.ptp(self.knots)])


def in_time(jet: Jet, points: Points, knots: Array) -> tuple[Array, Array]:
    """The interval of each point, and the factors (2, p) of the frames at its two ends."""
    index, share = locate(knots, points[TIME])
    return index, np.array([[-1.0], [1.0]]) / np.diff(knots)[index] if TIME in jet.by else np.array([1 - share, share])


def locate(knots: Array, times: Array) -> tuple[Array, Array]:
    """The interval of each time, and how far along it the time lies."""
    index = knots[1:-1].searchsorted(times, side="right")
    return index, ((times - knots[index]) / (knots[index + 1] - knots[index])).clip(0.0, 1.0)
