"""The posterior of a conservation law: an ensemble of cell averages over time, and the error of its resolution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.sparse

from numgp.arrays import Array, Points
from numgp.errors import InputError
from numgp.posterior.distribution import Posterior, standard_normal
from numgp.posterior.process import InputProcess
from numgp.problem.data import clip_to
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis

REACH = 19
"""The number of cells over which a captured shock and its error are spread."""

_FEWEST_DRAWS = 64
_WAVELENGTH = 10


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
            name: Axis(np.linspace(*ends, self.counts[name] + 1), self.periodic, degree=2)
            for name, ends in self.ranges.items()
        }

    def centres(self, name: str) -> Array:
        edges = self.axes[name].edges
        return (edges[1:] + edges[:-1]) / 2

    def curve(self, name: str, x: Array, order: int = 0) -> Any:
        """The sparse matrix (p, cells) from a field's averages to a derivative of its curve at x.

        The curve is the quadratic spline whose weights are the averages, mirrored at the ends. So it is smooth, stays
        within their range, and has exactly their integral.
        """
        axis, count = self.axes[name], self.counts[name]
        index = axis.indices(x) - 1
        cells = index % count if self.periodic else index.clip(0, count - 1)
        rows = np.arange(0, cells.size + 1, 3)
        return scipy.sparse.csr_array((axis.values(x, order).ravel(), cells.ravel(), rows), shape=(x.size, count))


@dataclass(frozen=True, eq=False)
class Error:
    """The discretisation error's standard deviation, shape (times, cells): that of the `values`, and of the `extremes`
    that the solution reaches nearby. `lag` is what a run on half the cells ends with, less what this run ends with."""

    times: Array
    values: Array
    extremes: Array
    lag: Array


@dataclass(frozen=True, eq=False)
class Cells(Posterior):
    """Cell averages, `frames` of shape (times, cells, runs), one run for each row of input `latents`.

    Between `times` they are linear, unless `kept_only`. A network has `junctions`: the incoming and outgoing roads of
    each.
    """

    partition: Partition
    times: Array
    frames: Array
    latents: Array
    processes: Mapping[str, InputProcess] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    error: Error | None = None
    kept_only: bool = False
    junctions: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] | None = None

    @property
    def members(self) -> int:
        return max(len(self.latents), _FEWEST_DRAWS)

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        coordinate, fields = self.partition.coordinate, [jet for jet in jets if jet.name in self.partition.ranges]
        for jet in fields:
            clip_to(points[coordinate], self.partition.ranges[jet.name], coordinate, "The prediction", repr(jet.name))
            if jet.by.count(coordinate) > 2 or jet.by.count(TIME) > (not self.kept_only):
                raise InputError(
                    f"Cell averages give two derivatives in space, and one in time unless keep= is set, but not {jet}."
                )
        if self.kept_only and fields:
            index, share = _locate(self.times, points[TIME])
            gaps = np.minimum(share, 1 - share) * np.diff(self.times)[index]
            for time in points[TIME][gaps > 1e-7 * np.ptp(self.times)][:1]:
                raise InputError(f"t = {time:g} was not kept. The kept times are in solution.times; name it in keep=.")

    def reach(self, name: str) -> Mapping[str, tuple[float, float]]:
        ranges = self.partition.ranges
        return {} if len(set(ranges.values())) == 1 else {self.partition.coordinate: ranges[name]}

    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        runs = len(self.latents)
        order = np.arange(runs) if seed is None else np.random.default_rng(seed).permutation(runs)
        return np.array([self.realise(jet, points, np.resize(order, n), standard_normal(n, 2, seed)) for jet in jets])

    def centre(self, jets: Sequence[Jet], points: Points) -> Array:
        """The mean of the runs. Their error has no sign that is known, so it does not move the mean."""
        return np.array([self.realise(jet, points, np.arange(len(self.latents))).mean(axis=0) for jet in jets])

    def realise(self, jet: Jet, points: Points, runs: Array, scores: Array | None = None) -> Array:
        """A jet in these runs, shape (n, p); with the error that standard normal `scores` (n, 2) give each."""
        if process := self.processes.get(jet.name):
            weights = process.mean[:, None] + process.factor @ self.latents[runs, process.latents].T
            return process.value((process.basis(points, jet.by) @ weights).T)
        partition, times = self.partition, self.error.times if self.error else self.times
        x = points[partition.coordinate].clip(*partition.ranges[jet.name])
        index, share = _locate(times, points[TIME])
        shares = np.array([[-1.0], [1.0]]) / np.diff(times)[index] if TIME in jet.by else np.array([1 - share, share])
        values, curve = np.zeros((x.size, runs.size)), partition.curve(jet.name, x, jet.by.count(partition.coordinate))
        for knot in np.union1d(index[shares[0] != 0], index[shares[1] != 0] + 1):
            averages = self.averages(float(times[knot]), partition.slices[jet.name])[:, runs]
            if self.error and scores is not None:
                averages = self._disturbed(averages, jet.name, knot, scores)
            (near,) = np.nonzero((index == knot) | (index == knot - 1))
            values[near] += shares[knot - index[near], near, None] * (curve[near] @ averages)
        return values.T if jet.by else values.T.clip(*self.bounds.get(jet.name, (-np.inf, np.inf)))

    def averages(self, time: float, cells: slice = slice(None)) -> Array:
        """The averages at one time, shape (cells, runs)."""
        (index,), (share,) = _locate(self.times, np.array([time]))
        return (1 - share) * self.frames[index, cells] + share * self.frames[index + 1, cells]

    def _disturbed(self, averages: Array, name: str, knot: int, scores: Array) -> Array:
        """Add a Gaussian ripple as large as the error, but keep the bounds, the nearby extremes and the integral."""
        assert self.error is not None
        part, mode = self.partition.slices[name], "wrap" if self.partition.periodic else "nearest"
        phase = 2 * np.pi / _WAVELENGTH * np.arange(len(averages))
        ripple = (self.error.values[knot, part] * np.array([np.cos(phase), np.sin(phase)])).T @ scores.T
        slack = 3 * self.error.extremes[knot, part, None]
        low, high = self.bounds.get(name, (-np.inf, np.inf))
        floor = np.maximum(scipy.ndimage.minimum_filter1d(averages, REACH, axis=0, mode=mode) - slack, low)
        ceiling = np.minimum(scipy.ndimage.maximum_filter1d(averages, REACH, axis=0, mode=mode) + slack, high)
        change = np.clip(averages + ripple, floor, ceiling) - averages
        gain, loss = np.maximum(change, 0), np.maximum(-change, 0)
        gained, lost = gain.sum(axis=0) + 1e-300, loss.sum(axis=0) + 1e-300
        moved = np.minimum(gained, lost)
        return averages + gain * (moved / gained) - loss * (moved / lost)


def _locate(knots: Array, times: Array) -> tuple[Array, Array]:
    """The interval of each time, and how far along it the time lies."""
    index = np.searchsorted(knots[1:-1], times, side="right")
    return index, ((times - knots[index]) / (knots[index + 1] - knots[index])).clip(0, 1)
