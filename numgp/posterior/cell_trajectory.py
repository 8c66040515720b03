"""A trajectory of cell averages, and the curves that are read from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from numgp.arrays import Array, Points
from numgp.errors import InputError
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

    @cached_property
    def spline_cells(self) -> dict[str, Array]:
        """For each spline on a field's axis, the cell whose average is its weight."""
        mode: Literal["wrap", "clip"] = "wrap" if self.periodic else "clip"
        return {n: np.arange(self.counts[n]).take(np.arange(axis.size) - 1, mode=mode) for n, axis in self.axes.items()}

    def centres(self, name: str) -> Array:
        edges = self.axes[name].edges
        return (edges[1:] + edges[:-1]) / 2

    def curve(self, name: str, averages: Array, x: Array, order: int = 0) -> Array:
        """A derivative of a field's curve at x, shape (p, columns), from its averages (cells, columns).

        The curve is the quadratic spline whose weights are the averages, mirrored at the ends. So it is smooth, stays
        within their range, and has exactly their integral.
        """
        return self.axes[name].evaluate(averages[self.spline_cells[name]], x, order)

    def interpolate(
        self, jet: Jet, points: Points, knots: Array, averages: Callable[[int], Array], width: int
    ) -> Array:
        """A jet at the points, shape (p, width), from its field's averages (cells, width) at each knot in time."""
        x, (index, share) = points[self.coordinate].clip(*self.ranges[jet.name]), locate(knots, points[TIME])
        shares = np.array([[-1.0], [1.0]]) / np.diff(knots)[index] if TIME in jet.by else np.array([1 - share, share])
        values, order = np.zeros((x.size, width)), jet.by.count(self.coordinate)
        for knot in np.union1d(index[shares[0] != 0], index[shares[1] != 0] + 1):
            (near,) = np.nonzero((index == knot) | (index == knot - 1))
            curve = self.curve(jet.name, averages(knot), x[near], order)
            values[near] += shares[knot - index[near], near, None] * curve
        return values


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
            frames = self.frames[:, self.partition.slices[jet.name]]
            total += factor[:, None] * self.partition.interpolate(
                jet, points, self.knots, frames.__getitem__, self.width
            )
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


def locate(knots: Array, times: Array) -> tuple[Array, Array]:
    """The interval of each time, and how far along it the time lies."""
    index = knots[1:-1].searchsorted(times, side="right")
    return index, ((times - knots[index]) / (knots[index + 1] - knots[index])).clip(0.0, 1.0)
