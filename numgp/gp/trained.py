"""The one regression: from readings of a function to its posterior."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from numgp.arrays import Array
from numgp.gp.blends import Average
from numgp.gp.blocks import Table
from numgp.gp.compression import FEW, as_rows
from numgp.gp.family import Member
from numgp.gp.function_model import as_table
from numgp.gp.gaussian_model import OFFSET_STD
from numgp.gp.mixture import Mixture, Regressed
from numgp.gp.noise_pattern import Screened, has_pattern, screened
from numgp.gp.outliers import Forecast
from numgp.gp.readings import Readings
from numgp.gp.solvers import choose_solver, for_forecasts
from numgp.gp.task import RegressionTask, by_exactness, less_trend
from numgp.gp.training import JITTER, average
from numgp.kernels import Kernel

_DISAGREEMENT = 6.0  # the log evidence that it takes to drop a boundary condition: chance gives it once in 2000
_MOVED = 0.2  # Rows that move no logarithm by so much and by two of its stds would choose no other members either.
_SAME_LINES = 1e-4  # a change in the number of readings that leaves their periodogram as it is
_WEIGHED = 4  # times the entries of the search, up to which its weights stand for those of all rows


def robust(readings: Sequence[Readings], task_of: Callable[[list[Readings]], RegressionTask]) -> Screened[Trained]:
    """The regression on readings in any order, some of which may be wild, and whose noise may vary.

    `task_of` is `RegressionTask.of` with all its arguments but the readings.
    """
    last: list[Trained] = []

    def fit(sets: list[Readings], wild: list[Array]) -> tuple[Trained, list[Forecast]]:
        sound = [one.select(~mask) for one, mask in zip(sets, wild, strict=True)]
        trained = train(task_of(sound), *last)
        forecasts = trained.forecasts(sets, wild)
        if trained.task.family.kernel and (finer := _with_faint_detail(trained, sets, forecasts, wild)):
            trained, forecasts = finer, finer.forecasts(sets, wild)
        last[:] = [trained]
        return trained, forecasts

    return screened(readings, fit)


def noises(readings: Sequence[Readings], found: Screened[Trained]) -> list[float | Array]:
    """Of each set, as it was given or as it is learned."""
    learned, pairs = iter(found.model.noise_std.tolist()), zip(readings, found.patterns, strict=True)
    return [next(learned) * pattern if one.noise_std is None else one.noise_std for one, pattern in pairs]


def train(task: RegressionTask, earlier: Trained | None = None) -> Trained:
    """The members that the evidence supports, on rows that are close enough for them.

    `earlier` is a fit to much the same readings, whose members may still do.
    """
    if earlier:
        is_same = abs(task.count - earlier.task.count) < _SAME_LINES * task.count
        task = replace(task, known_seasons=earlier.task.seasons if is_same else None).resolving(earlier.members[0])
    while True:
        earlier = (earlier and _again(task, earlier)) or _with_sides(task)
        if (task := task.resolving(earlier.members[0])) is earlier.task:
            return earlier


def _with_sides(task: RegressionTask) -> Trained:
    """With the conditions that the evidence supports, preferring every one."""
    bound = task.search(task.sides).members()
    if not task.sides:
        return Trained(task, bound)
    # Dropping the conditions is worth a search only where a glance says that it could pay.
    loose, mode = replace(bound[0].model, sample=task.sample([])), bound[0].mode
    if loose.best_of([*loose.scan(), mode.theta]).score > mode.score - _DISAGREEMENT / 4:
        return Trained(task, bound)
    unbound = task.search([]).members()
    if bound[0].score < unbound[0].score + _DISAGREEMENT:
        return Trained(task, bound)
    kept, best = list[Readings](), unbound[0]
    for side in task.sides if len(task.sides) > 1 else []:
        if (trial := best.on(task.sample([*kept, side]))).score < best.score + _DISAGREEMENT / 2:
            best, kept = trial, [*kept, side]
    return Trained(task, task.search(kept).members() if kept else unbound)


def _again(task: RegressionTask, earlier: Trained) -> Trained | None:
    """With the earlier members, unless the rows would have them otherwise."""
    if task.count <= FEW or task.sides:
        return None
    (first, *others), sample = earlier.members, task.sample([])
    best = first.on(sample)
    moves = best.mode.theta - first.mode.theta
    if np.any((np.abs(moves) > _MOVED) & (moves**2 * best.information.diagonal() > 4)):
        return None
    return Trained(task, sorted([best, *(each.on(sample) for each in others)], key=lambda each: each.score))


def _with_faint_detail(
    trained: Trained, sets: Sequence[Readings], forecasts: Sequence[Forecast], wild: Sequence[Array]
) -> Trained | None:
    """A user's kernel may have settled where faint, fine detail passes for noise. The residuals then show it."""
    model, mode, box = trained.members[0].model, trained.members[0].mode, trained.task.box
    for one, forecast, mask in zip(sets, forecasts, wild, strict=True):
        residual = (forecast.residual / one.gain(box))[~mask]
        if len(mode.theta) and not one.is_exact and has_pattern(residual, one.points[~mask]):
            starts = model.hyperprior.finer_scan(mode.theta, residual.std(), np.log2(model.rows) / len(box))
            if (finer := model.train(starts)).score < mode.score:
                return Trained(trained.task, [Member(model, finer)])
    return None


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
    def rivals(self) -> list[tuple[Kernel, float]]:
        """The other kernels that the posterior holds, with their probabilities."""
        return [(member.kernel, weight) for member, weight in zip(self._polished, self._weights, strict=True)][1:]

    @property
    def drifting(self) -> list[Kernel]:
        """The kernels that the posterior holds, each with the doubt in its periods."""
        return [
            searched.with_drift(member, self.task.seasons)
            for searched, member in zip(self.members, self._polished, strict=False)
        ]

    @cached_property
    def noise_std(self) -> Array:
        """The posterior mean of each noise that is learned."""
        count = self.table.shares.shape[1]
        return self._weights @ [
            weights @ np.exp(thetas[:, thetas.shape[1] - count :]) for thetas, weights in self._points
        ]

    def posterior(self, centred: bool = False) -> Regressed:
        """Of the function, or of the function less the task's centre."""
        mixtures = [self._mixture(kernel, *each) for kernel, each in zip(self.drifting, self._points, strict=True)]
        mixtures = mixtures if centred else [replace(each, centre=self.task.centre) for each in mixtures]
        found = tuple(each if self.task.on_splines or self.task.is_dense else choose_solver(each) for each in mixtures)
        return found[0] if len(found) == 1 else Average(found, self._weights)

    def forecasts(self, sets: Sequence[Readings], wild: Sequence[Array]) -> list[Forecast]:
        """Of the sets that the task holds but for the `wild` readings, under the likeliest member's mode."""
        task, learned, found = self.task, iter(np.exp(self.members[0].log_noise)), []
        for one, mask, (residual, variance) in zip(sets, wild, self._misses(sets, wild), strict=True):
            noise = next(learned) if one.noise_std is None else one.noise_std
            floor = JITTER * (OFFSET_STD * task.spread * one.gain(task.box)) ** 2
            found.append(Forecast.of_posterior(residual, variance, noise**2 + floor, mask))
        return found

    def _misses(self, sets: Sequence[Readings], wild: Sequence[Array]) -> list[Array]:
        """For each set (2, n), its noisy readings less the mean, and the variance there. A sound one has its row's."""
        task, best, summaries = self.task, self.members[0], iter(self.task.summaries)
        found, noisy = [np.zeros((2, len(one))) for one in sets], [n for n, one in enumerate(sets) if not one.is_exact]
        if not noisy:
            return found
        rows = [[next(summaries) for _ in by_exactness(sound)][-1] for sound in task.sets]
        left_out = [as_rows(less_trend(sets[n].select(wild[n]), task.box, task.centre)) for n in noisy]
        asked = [each for n, others in zip(noisy, left_out, strict=True) for each in (rows[n], others)]
        table = as_table([], asked, task.box, self.table.sites.trend_std)
        posterior = for_forecasts(self._mixture(best.with_drift(best, task.seasons), best.mode.theta[None], np.ones(1)))
        means, variances = posterior.marginals(table.sites)
        parts = iter(np.split([table.values - means, variances], np.cumsum([len(each.values) for each in asked]), 1))
        for n in noisy:
            (c,), sound = sets[n].terms.values(), np.flatnonzero(~wild[n])[by_exactness(task.sets[n])[-1]]
            found[n][:, sound], found[n][:, wild[n]] = next(parts)[:, rows[n].rows], next(parts)
            found[n][0, sound] += rows[n].within
            found[n] *= np.array([c, c**2])
        return found

    def _mixture(self, kernel: Kernel, thetas: Array, weights: Array) -> Mixture:
        table, (own, log_noises) = self.table, np.split(thetas, [len(kernel.roles)], axis=1)
        variances = table.noise_variance(log_noises)
        return Mixture(kernel, own, weights, table.sites, table.values, variances, 0 * self.task.centre)

    @cached_property
    def _polished(self) -> list[Member]:
        """Trained on all rows. Where the search saw only a small part of them, it cannot weigh the members."""
        sample = self.members[0].model.sample
        members = self.members if sample.entries <= _WEIGHED * sample.for_search.entries else self.members[:1]
        return [replace(member, mode=member.model.polished(member.mode)) for member in members]

    @cached_property
    def _weights(self) -> Array:
        return softmax([-member.score for member in self.members[: len(self._polished)]])

    @cached_property
    def _points(self) -> list[tuple[Array, Array]]:
        """For each member, hyperparameters and weights that stand for their posterior."""
        shares = self._weights / self._weights[0] ** 0.5
        pairs = ((one.model, one.mode, share) for one, share in zip(self._polished, shares, strict=True))
        return [average(model.likelihoods, model.hyperprior, mode, model.rows, share) for model, mode, share in pairs]
