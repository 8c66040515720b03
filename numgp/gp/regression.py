"""The one regression: from readings of a function to its posterior, as a mixture of processes or on splines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.gp.banded import markov_process
from numgp.gp.blocks import for_training
from numgp.gp.compression import FEW, MOST_ROWS, Statistics, as_rows, compress, has_pattern
from numgp.gp.function_model import FunctionModel
from numgp.gp.gaussian_model import OFFSET_STD, default_kernels, train_family
from numgp.gp.grids import grid_process, is_exact_grid
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.mixture import Mixture, prior_cov
from numgp.gp.outliers import Forecast, Suspects, without_outliers
from numgp.gp.process import EXACT, Moments, grid, spline_process
from numgp.gp.random_field import RandomField
from numgp.gp.readings import Readings, tidy, tidy_rows, trend
from numgp.gp.training import Mode
from numgp.kernels import Kernel, as_kernel
from numgp.splines import DEGREE

__all__ = ["Readings", "Regression", "RegressionTask", "RobustTask", "flat_spread", "regress", "regress_record"]

_DISAGREEMENT = 6.0  # the log evidence that it takes to drop a boundary condition: chance gives it once in 2000
_PART = 10_000  # readings of a record whose factor is held at once


@dataclass(frozen=True)
class Regression:
    """The posterior, the trained kernel, and of each set of readings the noise, learned or given, and the outliers."""

    process: RandomField
    kernel: Kernel
    noise_std: tuple[float | Array, ...]
    wild: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class RegressionTask:
    """Tidy readings and conditions on a (d, 2) box, less the least-squares weights `centre` of the `free` functions in
    `trend`. What is left varies by `spread`. The evidence chooses among the `kernels`. Up to `most_rows` readings
    with finer detail than splines can follow are used as they are."""

    box: Array
    sets: Sequence[Readings]
    sides: Sequence[Readings]
    kernels: Sequence[Kernel]
    free: Array
    centre: Array
    spread: float
    most_rows: int

    @classmethod
    def of(
        cls,
        sets: Sequence[Readings],
        box: Array,
        kernels: Sequence[Kernel],
        sides: Sequence[Readings] = (),
        slopes: bool = False,
        most_rows: int = MOST_ROWS,
    ) -> RegressionTask:
        free = np.array([bool(kernels[0].roles), *[slopes] * len(box)])
        centre = _trend_through(sets, box, free)
        sets, sides = ([_less_trend(one, box, centre) for one in group] for group in (sets, sides))
        return cls(box, sets, sides, kernels, free, centre, _spread(sets, box, centre), most_rows)

    def train(self) -> tuple[FunctionModel, Mode]:
        """The kernel and the conditions that the evidence supports, preferring the first kernel and every condition."""
        fit = self._best(self.sides)
        if not self.sides:
            return fit
        # Dropping the conditions is worth a search only where a glance says that it could pay.
        (model, mode), loose = fit, self._model(fit[0].kernels[0], [])
        if loose.best_of([*loose.scan(), mode.theta]).score > mode.score - _DISAGREEMENT / 4:
            return fit
        model, unbound = self._best([])
        if mode.score < unbound.score + _DISAGREEMENT:
            return fit
        kept: list[Readings] = []
        mode = unbound
        for side in self.sides if len(self.sides) > 1 else []:
            other = self._model(model.kernels[0], [*kept, side])
            if (trial := other.train([mode.theta])).score < mode.score + _DISAGREEMENT / 2:
                model, mode, kept = other, trial, [*kept, side]
        return model, mode

    def posterior(self) -> Mixture:
        return Mixture.of(*self.train(), self.centre)

    def check_exact_values(self) -> None:
        """Refuse exact readings that are mostly finer detail than splines can follow."""
        parts = [part for one in self.sets for part in _by_exactness(one)]
        for part, statistics in zip(parts, self._statistics, strict=True):
            if part.is_exact and statistics.lost > 0.1 * self.spread:
                raise InputError(
                    f"Expected exact values that {MOST_ROWS} splines can follow, or a uniform grid of them that fills "
                    f"the domain; received {len(part)} with finer detail. Put them on such a grid, or leave noise_std "
                    "to be learned."
                )

    def _best(self, kept: Sequence[Readings]) -> tuple[FunctionModel, Mode]:
        models = [self._model(kernel, kept) for kernel in self.kernels]
        chosen, mode = train_family([for_training(model) for model in models], len(self.box))
        return models[chosen], mode

    @cached_property
    def _statistics(self) -> list[Statistics]:
        parts = [part for one in self.sets for part in _by_exactness(one)]
        # A fixed or a periodic kernel may know of detail that the readings alone do not show.
        roles = self.kernels[0].roles
        finest = not roles or ("period" in roles and sum(map(len, parts)) <= self.most_rows)
        return [compress(part, self.box, self.spread, finest, self.most_rows) for part in parts]

    @property
    def _rows(self) -> int:
        return sum(len(part.values) for part in self._statistics)

    def _model(self, kernel: Kernel, kept: Sequence[Readings]) -> FunctionModel:
        box, extent = self.box, self._extent
        size = max(self.spread, _root_mean_square([*self.sets, *kept], box))
        gains = np.array([np.median(one.gain(box)) for one in self.sets if one.noise_std is None])
        hyperprior = Hyperprior.of_kernel(kernel, extent, size, self._rows) + Hyperprior.of_noises(size * gains)
        conditions, trend_std = [as_rows(side) for side in kept], OFFSET_STD * size * self.free
        return FunctionModel.stack(
            kernel.scaled_to(extent, size), hyperprior, conditions, self._statistics, box, trend_std, size
        )

    @cached_property
    def _extent(self) -> Array:
        """The stretch of each axis by which length scales are judged: that of the readings, if there are enough."""
        lines = [np.unique(line) for line in np.vstack([one.points for one in self.sets]).T]
        return np.array([line[[0, -1]] if len(line) > 4 else side for line, side in zip(lines, self.box, strict=True)])


class RobustTask:
    """A regression on readings in any order, some of which may be wild. `first` is that without the glaring ones."""

    def __init__(
        self,
        readings: Sequence[Readings],
        box: Array,
        kernels: Sequence[Kernel],
        sides: Sequence[Readings] = (),
        slopes: bool = False,
        most_rows: int = MOST_ROWS,
    ) -> None:
        self._readings, self._rows = readings, [tidy_rows(one) for one in readings]
        self._sets = [one.select(rows) for one, rows in zip(readings, self._rows, strict=True)]
        self._suspects = [Suspects(one.values, one.points, one.noise_std) for one in self._sets]
        self._setting = box, kernels, sides, slopes, most_rows
        self.first = self._without([each.glaring for each in self._suspects])

    def train(self) -> tuple[RegressionTask, FunctionModel, Mode, list[Array]]:
        """The regression on the sound readings, its model and mode, and the masks of the others in the given order."""
        (task, model, mode), wild = without_outliers(self._suspects, self._fit)
        pairs = zip(self._readings, self._rows, wild, strict=True)
        return task, model, mode, [np.isin(np.arange(len(one)), rows[mask]) for one, rows, mask in pairs]

    def _without(self, wild: Sequence[Array]) -> RegressionTask:
        return RegressionTask.of(
            [one.select(~mask) for one, mask in zip(self._sets, wild, strict=True)], *self._setting
        )

    def _fit(self, wild: list[Array]) -> tuple[tuple[RegressionTask, FunctionModel, Mode], list[Forecast]]:
        is_first = all(np.array_equal(each.glaring, mask) for each, mask in zip(self._suspects, wild, strict=True))
        task = self.first if is_first else self._without(wild)
        model, mode = task.train()
        sets = [_less_trend(one, task.box, task.centre) for one in self._sets]
        forecasts = model.forecasts(mode.theta, sets, wild)
        for one, forecast, mask in zip(sets, forecasts, wild, strict=True):
            # Training may have settled where faint, fine detail passes for noise. The residuals then show it.
            residual, places = (forecast.residual / one.gain(task.box))[~mask], one.points[~mask]
            if len(mode.theta) and not one.is_exact and has_pattern(residual, places / np.ptp(task.box, axis=1)):
                starts = model.hyperprior.finer_scan(mode.theta, residual.std(), np.log2(model.rows) / len(task.box))
                if (finer := for_training(model).train(starts)).score < mode.score:
                    return (task, model, finer), model.forecasts(finer.theta, sets, wild)
        return (task, model, mode), forecasts


def regress(
    readings: Sequence[Readings],
    box: Array,
    *,
    kernel: Kernel | None = None,
    periodic: Sequence[bool] = (),
    conditions: Sequence[Readings] = (),
    slopes: bool = False,
    smoothness: int = 0,
) -> Regression:
    """The posterior of a function on a (d, 2) box, averaged over the noise and the kernel's hyperparameters.

    The prior is the kernel plus an unknown offset (none for a fixed kernel) and, with `slopes`, an unknown linear
    trend. `conditions` hold exactly, but those that the readings plainly contradict are left out: point by point
    on a line, and otherwise set by set. The default kernel has at least `smoothness` derivatives.
    """
    box = np.asarray(box, float)
    if len(box) > 3:
        raise InputError(f"Expected readings along at most 3 axes, received {len(box)}.")
    sets = [(_wrapped(one, box, periodic)) for one in readings if len(one)]
    sides = [tidy(replace(one, noise_std=np.zeros(len(one)))) for one in conditions if len(one)]
    if len(box) == 1:
        sides = [side.select(np.array([row])) for side in sides for row in range(len(side))]
    order = max((sum(orders) for one in sets + sides for orders in one.terms), default=0)
    kernels = default_kernels(max(smoothness + slopes, order + 1)) if kernel is None else [as_kernel(kernel)]
    kernels = [one.periodic_on(box, periodic) for one in kernels]
    none = tuple(np.zeros(len(one), bool) for one in readings)
    if not sets:
        prior = kernels[0].scaled_to(box, 1.0)
        return Regression(_prior_process(prior, sides, box, slopes), prior, (0.0,) * len(readings), none)

    robust = RobustTask(sets, box, kernels, sides, slopes)
    task = robust.first
    if kernel is None and not slopes and len(readings) == 1 and is_exact_grid(task.sets[0], box):
        process = _plus_trend(grid_process(task.sets[0], box, periodic, task.spread), box, task.centre)
        return Regression(process, kernels[-1].scaled_to(box, task.spread), (np.zeros(len(readings[0])),), none)
    task.check_exact_values()
    task, model, mode, masks = robust.train()
    mixture = Mixture.of(model, mode, task.centre)
    wild = tuple(masks.pop(0) if len(empty) else empty for empty in none)
    learned = iter(mixture.noise_std.tolist())
    noise_std = tuple(
        np.asarray(one.noise_std) if one.noise_std is not None else next(learned) if len(one) else 0.0
        for one in readings
    )
    floating = slopes and not any(one.of_trend(box)[:, 0].any() for one in sets + sides)
    exact = all(one.is_exact for one in sets)
    moments = _without_constant(mixture.moments) if floating else mixture.moments
    process = spline_process(moments, box, model.spread, exact=exact, slopes=slopes)
    return Regression(_plus_trend(process, box, task.centre), mixture.kernel, noise_std, wild)


def regress_record(readings: Readings, interval: tuple[float, float]) -> Regression:
    """The posterior of a function of time over the interval, at a cost linear in the length of the record.

    For a long record the factor is sparse, and each of its columns lives on a short window of rows.
    """
    box = np.array([interval], float)
    if len(readings) <= FEW:
        return regress([readings], box, smoothness=2)
    rows = tidy_rows(readings)
    record = readings.select(rows)

    def fit(wild: list[Array]) -> tuple[Regression, list[Forecast]]:
        sound = record.select(~wild[0])
        centre = _trend_through([sound], box, np.array([True, False]))
        sound = _less_trend(sound, box, centre)
        process, kernel, learned = markov_process(sound, box, _spread([sound], box, centre))
        process, design = replace(process, mean=process.mean + centre[0]), record.of_splines(process.knots)
        variance = np.concatenate([(design[part] @ process.factor).power(2).sum(axis=1) for part in _parts(record)])
        noise = learned if record.noise_std is None else np.maximum(record.noise_std, EXACT * sound.values.std())
        forecast = Forecast.of_posterior(record.values - design @ process.mean, variance, noise**2, wild[0])
        noise_std = learned if readings.noise_std is None else np.asarray(readings.noise_std)
        mask = np.isin(np.arange(len(readings)), rows[wild[0]])
        return Regression(process, kernel, (noise_std,), (mask,)), [forecast]

    return without_outliers([Suspects(record.values, record.points, record.noise_std)], fit)[0]


def _parts(record: Readings) -> list[slice]:
    return [slice(start, start + _PART) for start in range(0, len(record), _PART)]


def _prior_process(kernel: Kernel, sides: Sequence[Readings], box: Array, slopes: bool) -> RandomField:
    spread = float(np.sqrt(kernel.diagonal(box.T).max()))
    if sides:
        conditions, no_trend = [as_rows(side) for side in sides], np.zeros(1 + len(box))
        model = FunctionModel.stack(kernel.fixed(), Hyperprior.joint([]), conditions, [], box, no_trend, spread)
        mixture = Mixture.of(model, Mode(np.zeros(0), 0.0), no_trend)
        return spline_process(mixture.moments, box, spread, exact=False, slopes=slopes)

    def unconditioned(intervals: Array) -> tuple[Array, Array, float]:
        cov = prior_cov(kernel, kernel.parameters[None], np.ones(1), box, intervals)
        return np.zeros(len(cov)), cov, spread**2

    return spline_process(unconditioned, box, spread, exact=False, slopes=slopes)


def _without_constant(moments: Moments) -> Moments:
    """The moments of f less its average."""

    def centred(intervals: Array) -> tuple[Array, Array, float]:
        mean, cov, prior_variance = moments(intervals)
        averages = cov.mean(axis=0)
        return mean - mean.mean(), cov - averages - averages[:, None] + averages.mean(), prior_variance

    return centred


def _wrapped(readings: Readings, box: Array, periodic: Sequence[bool]) -> Readings:
    """The readings, with those at the far end of a periodic axis moved to the near one."""
    if not any(periodic):
        return readings
    return replace(readings, points=np.where((readings.points == box[:, 1]) & periodic, box[:, 0], readings.points))


def _by_exactness(readings: Readings) -> list[Readings]:
    if readings.noise_std is None:
        return [readings]
    return [readings.select(rows) for rows in (readings.noise_std == 0, readings.noise_std > 0) if rows.any()]


def _trend_through(sets: Sequence[Readings], box: Array, free: Array) -> Array:
    """The least-squares weights (1 + d,) of the free functions in `trend`."""
    design = np.vstack([one.of_trend(box) * free / one.gain(box)[:, None] for one in sets])
    return np.linalg.lstsq(design, np.concatenate([one.values / one.gain(box) for one in sets]), rcond=1e-10)[0]


def _less_trend(readings: Readings, box: Array, weights: Array) -> Readings:
    residual = readings.values - readings.of_trend(box) @ weights
    return replace(readings, values=np.where(np.abs(residual) > 1e-13 * np.abs(readings.values), residual, 0.0))


def _plus_trend(process: RandomField, box: Array, weights: Array) -> RandomField:
    # The spline weights of a linear function are its values at the nodes.
    nodes = grid(box, [len(knots) - 2 * DEGREE - 1 for knots in process.knots])
    return replace(process, mean=process.mean + trend(nodes, box) @ weights)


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
