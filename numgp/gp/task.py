"""What a regression is given: its readings, their scales, and the rows that stand for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.gp.choice import Search
from numgp.gp.compression import Summary, as_rows, compress
from numgp.gp.family import Family, Member
from numgp.gp.function_model import FunctionModel, Sample, as_table
from numgp.gp.gaussian_model import OFFSET_STD
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.periods import Season, seasons
from numgp.gp.process import MOST_NODES
from numgp.gp.readings import Readings
from numgp.kernels import Kernel

MOST_DENSE = 6000
"""Rows that are conditioned on together, where no approximation will do. Their covariance matrix takes 290 MB."""

_FEW_CELLS = 0.02  # A share of the readings whose cells are too wide, but not worth another training.
_KNOTS = 4  # of the finest splines, which follow a bend of one length scale
_ROWS_EACH = 2.5  # for each spline: rows of smooth readings are so many more than the splines that follow them


@dataclass(frozen=True, eq=False)
class RegressionTask:
    """Tidy readings and conditions on a (d, 2) box, less the least-squares weights `centre` of the `free` functions in
    `trend`. What is left varies by `spread`.

    For a result `on_splines`, finer detail than they follow counts as noise. `widest` limits the cells of each summary.
    """

    box: Array
    sets: Sequence[Readings]
    sides: Sequence[Readings]
    family: Family
    free: Array
    centre: Array
    spread: float
    on_splines: bool
    widest: Sequence[Array | float] = ()
    known_seasons: list[Season] | None = None

    @classmethod
    def of(
        cls,
        sets: Sequence[Readings],
        box: Array,
        family: Family,
        sides: Sequence[Readings] = (),
        slopes: bool = False,
        on_splines: bool = False,
    ) -> RegressionTask:
        free = np.array([not family.is_fixed, *[slopes] * len(box)])
        centre = _trend_through(sets, box, free)
        sets, sides = ([less_trend(one, box, centre) for one in group] for group in (sets, sides))
        return cls(box, sets, sides, family, free, centre, _spread(sets, box, centre), on_splines)

    @property
    def count(self) -> int:
        return sum(map(len, self.sets))

    @property
    def is_dense(self) -> bool:
        """Whether the readings are used as they are. A fixed kernel may know of detail that they do not show."""
        return self.family.is_fixed and self.count <= MOST_DENSE

    @cached_property
    def seasons(self) -> list[Season]:
        """Those that one series of values may have."""
        if self.known_seasons is not None:
            return self.known_seasons
        (one, *others), c = self.sets, self.sets[0].terms.get((0,))
        return [] if others or c is None or len(one.terms) > 1 else seasons(one.points[:, 0], one.values / c)

    @cached_property
    def summaries(self) -> list[Summary]:
        """Of each set, its exact readings and then its noisy ones, as far as it has any."""
        parts = [one.select(rows) for one in self.sets for rows in by_exactness(one)]
        if self.is_dense:
            return [as_rows(part) for part in parts]
        return [self._summary(*each) for each in zip(parts, self.widest or [np.inf] * len(parts), strict=True)]

    def resolving(self, member: Member) -> RegressionTask:
        """The task itself, or one with smaller cells where the member's kernel needs them."""
        noises, limits = iter(np.exp(2 * member.log_noise)), []
        for summary in self.summaries:
            noise, cells = next(noises) if summary.learned else 1.0, None if summary.lost else summary.cells
            limits.append(cells.widest(member.kernel, next(iter(summary.terms)), noise) if cells else np.inf)
        if all(np.mean(np.isfinite(each)) < _FEW_CELLS for each in limits):
            return self
        return replace(self, known_seasons=self.seasons, widest=[*map(np.minimum, limits, self.widest or limits)])

    def sample(self, conditions: Sequence[Readings]) -> Sample:
        trend_std = OFFSET_STD * self._size(conditions) * self.free
        return Sample.of(as_table([*map(as_rows, conditions)], self.summaries, self.box, trend_std))

    def search(self, conditions: Sequence[Readings]) -> Search:
        size, axes = self._size(conditions), len(self.box)
        order = max(sum(orders) for one in self.sets for orders in one.terms)
        knot = (np.ptp(self.box, axis=1).prod() / MOST_NODES[axes]) ** (1 / axes) if self.on_splines else 0.0
        spacing = (np.ptp(self._extent, axis=1).prod() / self._resolved) ** (1 / axes)
        finest = max(_KNOTS * knot, self.family.finest * spacing)
        model_of, readings = partial(self._model, self.sample(conditions), size), (size, self.count, order)
        return Search(self.family, model_of, self.box, self._extent, *readings, self.seasons, finest)

    def _summary(self, part: Readings, widest: Array | float) -> Summary:
        period = min([np.inf, *self.family.periods, *(each.period for each in self.seasons)])
        widest = np.minimum(widest, period / max(np.ptp(part.points, axis=0).max(), 1e-300))
        size = self.spread * np.median(part.gain(self.box) / np.abs(next(iter(part.terms.values()))).max())
        summary, most = compress(part, size, widest), MOST_NODES[len(self.box)] if self.on_splines else np.inf
        if len(summary.values) > (most if len(summary.values) > len(part) / 2 else _ROWS_EACH * most):
            summary = compress(part, size, widest, most)
        if part.is_exact and summary.lost > 0.1 * size:
            raise InputError(
                f"Expected exact values that {most} splines can follow, or a uniform grid of them that fills the "
                f"domain; received {len(part)} with finer detail. Put them on such a grid, or leave noise_std to be "
                "learned."
            )
        return summary

    def _size(self, conditions: Sequence[Readings]) -> float:
        return max(self.spread, _root_mean_square([*self.sets, *conditions], self.box))

    def _model(self, sample: Sample, size: float, kernel: Kernel) -> FunctionModel:
        of_kernel = Hyperprior.of_kernel(kernel, self._extent, size, self._resolved)
        hyperprior = of_kernel + Hyperprior.of_noises(size * self._gains)
        return FunctionModel((kernel.scaled_to(self._extent, size),), hyperprior, sample)

    @cached_property
    def _gains(self) -> Array:
        return np.array([np.median(one.gain(self.box)) for one in self.sets if one.noise_std is None])

    @cached_property
    def _lines(self) -> list[Array]:
        return [np.unique(line) for line in np.vstack([one.points for one in self.sets]).T]

    @cached_property
    def _resolved(self) -> int:
        """How many evenly spread readings would show as fine a detail. On a line, crowded ones show more."""
        line, *others = self._lines
        crowded = 0 if others or len(line) < 5 else int(np.ptp(line) / np.median(np.diff(line)) / 4)
        return max(self.count, crowded)

    @cached_property
    def _extent(self) -> Array:
        """The stretch of each axis by which length scales are judged: that of the readings, if there are enough."""
        pairs = zip(self._lines, self.box, strict=True)
        return np.array([line[[0, -1]] if len(line) > 4 else side for line, side in pairs])


def by_exactness(readings: Readings) -> list[Array]:
    """The rows of the exact readings and of the noisy ones, as far as there are any."""
    is_exact = np.zeros(len(readings), bool) if readings.noise_std is None else readings.noise_std == 0
    return [np.flatnonzero(mask) for mask in (is_exact, ~is_exact) if mask.any()]


def _trend_through(sets: Sequence[Readings], box: Array, free: Array) -> Array:
    """The least-squares weights (1 + d,) of the free functions in `trend`."""
    design = np.vstack([one.of_trend(box) * free / one.gain(box)[:, None] for one in sets])
    return np.linalg.lstsq(design, np.concatenate([one.values / one.gain(box) for one in sets]), rcond=1e-10)[0]


def less_trend(readings: Readings, box: Array, weights: Array) -> Readings:
    residual = readings.values - readings.of_trend(box) @ weights
    return replace(readings, values=np.where(np.abs(residual) > 1e-13 * np.abs(readings.values), residual, 0.0))


def _root_mean_square(sets: Sequence[Readings], box: Array) -> float:
    return float(np.sqrt(np.mean(np.concatenate([one.values / one.gain(box) for one in sets]) ** 2)))


def _spread(sets: Sequence[Readings], box: Array, centre: Array) -> float:
    """How much the field varies about its trend: as much as the readings do, and no less than their given noise."""
    noises = [float(np.median(one.noise_std / one.gain(box))) for one in sets if one.noise_std is not None]
    flat = flat_spread(float(np.abs(centre).max()), min(map(len, sets)))
    return max([_root_mean_square(sets, box), *noises]) or flat


def flat_spread(level: float, count: int) -> float:
    """Equal readings have no scale of their own. Three or more are taken to mean a constant; fewer, to say little."""
    return (1e-9 * level or 1e-30) if count >= 3 else (level or 1.0)
