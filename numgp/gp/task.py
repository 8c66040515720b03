"""The one regression: from readings of a function to its posterior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import softmax

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.gp.blends import Average
from numgp.gp.blocks import Table
from numgp.gp.compression import FEW, Summary, as_rows, compress
from numgp.gp.family import Family, Member, Search
from numgp.gp.function_model import FunctionModel, Sample, tabulated
from numgp.gp.gaussian_model import OFFSET_STD
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.mixture import Mixture, Regressed
from numgp.gp.noise_pattern import Screened, has_pattern, screened
from numgp.gp.outliers import Forecast
from numgp.gp.periods import Season, seasons
from numgp.gp.process import MOST_NODES
from numgp.gp.readings import Readings
from numgp.gp.solvers import for_forecasts, solved
from numgp.gp.training import JITTER, average
from numgp.kernels import Kernel

MOST_DENSE = 6000
"""Rows that are conditioned on together, where no approximation will do. Their covariance matrix takes 290 MB."""

_DISAGREEMENT = 6.0  # the log evidence that it takes to drop a boundary condition: chance gives it once in 2000
_MOVED = 0.2  # in a logarithm: other readings that move no hyperparameter so far would not choose other members either
_FEW_CELLS = 0.02  # the share of the readings that they hold
_WEIGHED = 4  # times the entries of the search, up to which its weights stand for those of all rows
_KNOTS = 4  # of the finest splines, which follow a bend of one length scale
_ROWS_EACH = 2.5  # for each spline: rows of smooth readings are so many more than the splines that follow them


@dataclass(frozen=True, eq=False)
class RegressionTask:
    """Tidy readings and conditions on a (d, 2) box, less the least-squares weights `centre` of the `free` functions in
    `trend`. What is left varies by `spread`. For a result `on_splines`, finer detail than they follow counts as noise."""

    box: Array
    sets: Sequence[Readings]
    sides: Sequence[Readings]
    family: Family
    free: Array
    centre: Array
    spread: float
    on_splines: bool
    widest: Sequence[Array] = ()
    periods: list[Season] | None = None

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

    def train(self, earlier: Trained | None = None) -> Trained:
        """The members that the evidence supports, on rows that are close enough for them. `earlier` is a fit to much the same readings."""
        task = self
        if earlier:
            # The periodogram of so many readings would hardly change.
            is_same = abs(self._count - earlier.task._count) < self._count / 10_000
            task = replace(self, periods=earlier.task.seasons if is_same else None)._resolving(earlier.members[0])
        fit = (earlier and task._warm(earlier)) or task._with_sides()
        while (finer := fit.task._resolving(fit.members[0])) is not fit.task:
            fit = finer._warm(fit) or finer._with_sides()
        return fit

    def _resolving(self, member: Member) -> RegressionTask:
        """The task itself, or one with smaller cells where the member's kernel needs them."""
        noises, limits = iter(np.exp(2 * member.log_noise)), []
        for summary in self.summaries:
            noise, cells = next(noises) if summary.learned else 1.0, None if summary.lost else summary.cells
            limits.append(cells.widest(member.kernel, next(iter(summary.terms)), noise) if cells else np.inf)
        # A few such cells are not worth another training.
        if all(np.mean(np.isfinite(each)) < _FEW_CELLS for each in limits):
            return self
        return replace(self, periods=self.seasons, widest=[*map(np.minimum, limits, self.widest or limits)])

    def _with_sides(self) -> Trained:
        """With the conditions that the evidence supports, preferring every one."""
        fit = self._best(self.sides)
        if not self.sides:
            return fit
        # Dropping the conditions is worth a search only where a glance says that it could pay.
        best = fit.members[0]
        loose = replace(best.model, sample=self._sample([]))
        if loose.best_of([*loose.scan(), best.mode.theta]).score > best.mode.score - _DISAGREEMENT / 4:
            return fit
        unbound = self._best([])
        if best.score < unbound.members[0].score + _DISAGREEMENT:
            return fit
        kept, best = list[Readings](), unbound.members[0]
        for side in self.sides if len(self.sides) > 1 else []:
            if (trial := best.on(self._sample([*kept, side]))).score < best.score + _DISAGREEMENT / 2:
                best, kept = trial, [*kept, side]
        return self._best(kept) if kept else unbound

    def _warm(self, earlier: Trained) -> Trained | None:
        """With the members that much the same rows chose, unless these would have them otherwise."""
        if self._count <= FEW or self.sides:
            return None
        best = earlier.members[0].on(sample := self._sample([]))
        moves = best.mode.theta - earlier.members[0].mode.theta
        if np.any((np.abs(moves) > _MOVED) & (moves**2 * best.mode.information.diagonal() > 4)):
            return None
        return Trained(self, sorted([best, *(each.on(sample) for each in earlier.members[1:])], key=lambda m: m.score))

    @cached_property
    def summaries(self) -> list[Summary]:
        """Of each set, its exact readings and then its noisy ones, as far as it has any."""
        parts = [one.select(rows) for one in self.sets for rows in by_exactness(one)]
        if self.family.is_fixed and self._count <= MOST_DENSE:  # It may know of detail that the readings do not show.
            return [as_rows(part) for part in parts]
        period, found = min([np.inf, *self.family.periods, *(each.period for each in self.seasons)]), []
        for part, limit in zip(parts, self.widest or [np.inf] * len(parts), strict=True):
            widest = np.minimum(limit, period / max(np.ptp(part.points, axis=0).max(), 1e-300))
            floor = self.spread * np.median(part.gain(self.box) / np.abs(next(iter(part.terms.values()))).max())
            summary, most = compress(part, floor, widest), MOST_NODES[len(self.box)] if self.on_splines else np.inf
            if len(summary.values) > (most if len(summary.values) > len(part) / 2 else _ROWS_EACH * most):
                summary = compress(part, floor, widest, most)
            if part.is_exact and summary.lost > 0.1 * floor:
                raise InputError(
                    f"Expected exact values that {most} splines can follow, or a uniform grid of them that fills "
                    f"the domain; received {len(part)} with finer detail. Put them on such a grid, or leave noise_std "
                    "to be learned."
                )
            found.append(summary)
        return found

    @cached_property
    def seasons(self) -> list[Season]:
        """Those that one series of values may have, unless its `periods` are known."""
        if self.periods is not None:
            return self.periods
        (one, *others), c = self.sets, self.sets[0].terms.get((0,))
        return [] if others or c is None or len(one.terms) > 1 else seasons(one.points[:, 0], one.values / c)

    def _best(self, kept: Sequence[Readings]) -> Trained:
        size = max(self.spread, _root_mean_square([*self.sets, *kept], self.box))
        order = max(sum(orders) for one in self.sets for orders in one.terms)
        finest = self.on_splines and _KNOTS * (np.ptp(self.box, axis=1).prod() / MOST_NODES[len(self.box)]) ** (
            1 / len(self.box)
        )
        model_of = partial(self._model, self._sample(kept), size)
        return Trained(
            self,
            Search(
                self.family, model_of, self.box, self._extent, size, self._count, order, self.seasons, finest
            ).members(),
        )

    def _sample(self, kept: Sequence[Readings]) -> Sample:
        size = max(self.spread, _root_mean_square([*self.sets, *kept], self.box))
        return Sample.of(tabulated([*map(as_rows, kept)], self.summaries, self.box, OFFSET_STD * size * self.free))

    def _model(self, sample: Sample, size: float, kernel: Kernel) -> FunctionModel:
        hyperprior = Hyperprior.of_kernel(kernel, self._extent, size, self._resolved) + Hyperprior.of_noises(
            size * self._gains
        )
        return FunctionModel((kernel.scaled_to(self._extent, size),), hyperprior, sample)

    @cached_property
    def _gains(self) -> Array:
        return np.array([np.median(one.gain(self.box)) for one in self.sets if one.noise_std is None])

    @property
    def _count(self) -> int:
        return sum(map(len, self.sets))

    @cached_property
    def _lines(self) -> list[Array]:
        return [np.unique(line) for line in np.vstack([one.points for one in self.sets]).T]

    @cached_property
    def _resolved(self) -> int:
        """How many evenly spread readings would show as fine a detail. On a line, crowded ones show more."""
        line, *others = self._lines
        return (
            self._count
            if others or len(line) < 5
            else max(self._count, int(np.ptp(line) / np.median(np.diff(line)) / 4))
        )

    @cached_property
    def _extent(self) -> Array:
        """The stretch of each axis by which length scales are judged: that of the readings, if there are enough."""
        return np.array(
            [line[[0, -1]] if len(line) > 4 else side for line, side in zip(self._lines, self.box, strict=True)]
        )


@dataclass(frozen=True, eq=False)
class Trained:
    """The members that a task's readings support, the likeliest first."""

    task: RegressionTask
    members: Sequence[Member]

    @property
    def table(self) -> Table:
        return self.members[0].model.table

    @property
    def kernel(self) -> Kernel:
        return self._polished[0].kernel

    @property
    def drifting(self) -> list[Kernel]:
        """The kernels that the posterior holds, each with the doubt in its periods."""
        return [searched.with_drift(member) for searched, member in zip(self.members, self._polished, strict=False)]

    @property
    def rivals(self) -> list[tuple[Kernel, float]]:
        """The other kernels that the posterior holds, with their probabilities."""
        return [(member.kernel, weight) for member, weight in zip(self._polished, self.weights, strict=True)][1:]

    @cached_property
    def weights(self) -> Array:
        return softmax([-member.score for member in self.members[: len(self._polished)]])

    @cached_property
    def noise_std(self) -> Array:
        """The posterior mean of each noise that is learned."""
        pairs = zip(self._polished, self._averaged, strict=True)
        return self.weights @ [
            weights @ np.exp(thetas[:, each.model.kernel_parameters :]) for each, (thetas, weights) in pairs
        ]

    def posterior(self, centred: bool = False) -> Regressed:
        """Of the function, or of the function less the task's centre."""
        mixtures = [self._mixture(kernel, *each) for kernel, each in zip(self.drifting, self._averaged, strict=True)]
        mixtures = mixtures if centred else [replace(each, centre=self.task.centre) for each in mixtures]
        is_dense = self.task.on_splines or (self.task.family.is_fixed and len(self.table.values) <= MOST_DENSE)
        found = tuple(each if is_dense else solved(each) for each in mixtures)
        return found[0] if len(found) == 1 else Average(found, self.weights)

    def forecasts(self, sets: Sequence[Readings], wild: Sequence[Array]) -> list[Forecast]:
        """Of the sets that the task holds but for the `wild` readings, under the likeliest member's mode."""
        task, best = self.task, self.members[0]
        sets, summaries = [less_trend(one, task.box, task.centre) for one in sets], iter(task.summaries)
        last = [[next(summaries) for _ in by_exactness(sound)][-1] for sound in task.sets]
        noisy = [number for number, one in enumerate(sets) if not one.is_exact]
        # The rows of each set's noisy readings, and its wild readings.
        asked = [each for number in noisy for each in (last[number], as_rows(sets[number].select(wild[number])))]
        residuals, variances = ([np.zeros(len(one)) for one in sets] for _ in range(2))
        if asked:
            table = tabulated([], asked, task.box, self.table.sites.trend_std)
            means, spreads = for_forecasts(
                self._mixture(best.with_drift(best), best.mode.theta[None], np.ones(1))
            ).marginals(table.sites)
            parts = iter(
                np.split(np.array([table.values - means, spreads]), np.cumsum([len(each.values) for each in asked]), 1)
            )
            for number in noisy:
                mask, summary, (c,) = wild[number], last[number], sets[number].terms.values()
                found, sound = np.zeros((2, len(mask))), np.flatnonzero(~mask)[by_exactness(task.sets[number])[-1]]
                found[:, sound], found[:, mask] = next(parts)[:, summary.rows], next(parts)
                found[0, sound] += summary.within
                residuals[number], variances[number] = c * found[0], c**2 * found[1]
        learned = iter(np.exp(best.log_noise))
        noises = [next(learned) if one.noise_std is None else one.noise_std for one in sets]
        floors = [JITTER * (OFFSET_STD * task.spread * one.gain(task.box)) ** 2 for one in sets]
        each = zip(residuals, variances, noises, floors, wild, strict=True)
        return [Forecast.of_posterior(r, variance, noise**2 + floor, mask) for r, variance, noise, floor, mask in each]

    def _mixture(self, kernel: Kernel, thetas: Array, weights: Array) -> Mixture:
        table, (own, log_noises) = self.table, np.split(thetas, [len(kernel.roles)], axis=1)
        variances = table.noise_variance(log_noises)
        return Mixture(kernel, own, weights, table.sites, table.values, variances, 0 * self.task.centre)

    @cached_property
    def _polished(self) -> list[Member]:
        """Trained on all rows. Where the search saw only a part of them, it cannot weigh the members."""
        sample = self.members[0].model.sample
        members = self.members if sample.entries <= _WEIGHED * sample.for_search.entries else self.members[:1]
        return [replace(member, mode=member.model.polished(member.mode)) for member in members]

    @cached_property
    def _averaged(self) -> list[tuple[Array, Array]]:
        pairs = zip(self._polished, self.weights / self.weights[0] ** 0.5, strict=True)
        return [
            average(one.model.likelihoods, one.model.hyperprior, one.mode, one.model.rows, share)
            for one, share in pairs
        ]


def robust(
    readings: Sequence[Readings],
    box: Array,
    family: Family,
    sides: Sequence[Readings] = (),
    slopes: bool = False,
    on_splines: bool = False,
) -> Screened[Trained]:
    """The regression on readings in any order, some of which may be wild, and whose noise may vary."""
    fits: list[Trained] = []

    def fit(sets: list[Readings], wild: list[Array]) -> tuple[Trained, list[Forecast]]:
        sound = [one.select(~mask) for one, mask in zip(sets, wild, strict=True)]
        task = RegressionTask.of(sound, box, family, sides, slopes, on_splines)
        fits[:] = [trained := task.train(*fits)]
        forecasts, best = trained.forecasts(sets, wild), trained.members[0]
        for one, forecast, mask in zip(sets, forecasts, wild, strict=True) if family.kernel else ():
            # Training may have settled where faint, fine detail passes for noise. The residuals then show it.
            residual, model = (forecast.residual / one.gain(box))[~mask], best.model
            if len(best.mode.theta) and not one.is_exact and has_pattern(residual, one.points[~mask]):
                starts = model.hyperprior.finer_scan(best.mode.theta, residual.std(), np.log2(model.rows) / len(box))
                if (finer := model.train(starts)).score < best.mode.score:
                    fits[:] = [trained := Trained(trained.task, [Member(model, finer)])]
                    return trained, trained.forecasts(sets, wild)
        return trained, forecasts

    return screened(readings, fit)


def noises(readings: Sequence[Readings], found: Screened[Trained]) -> list[float | Array]:
    """Of each set, as it was given or as it is learned."""
    learned = iter(found.model.noise_std.tolist())
    return [
        next(learned) * each if one.noise_std is None else one.noise_std
        for one, each in zip(readings, found.patterns, strict=True)
    ]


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
