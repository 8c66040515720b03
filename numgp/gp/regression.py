"""The one regression with its result on splines, as `solve` takes `Data`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array, grid_points
from numgp.errors import InputError
from numgp.gp.banded import markov_process
from numgp.gp.compression import FEW, as_rows
from numgp.gp.family import Family
from numgp.gp.function_model import as_table
from numgp.gp.grids import grid_process, is_exact_grid
from numgp.gp.lasting import Lasting
from numgp.gp.mixture import Mixture, Regressed, prior_cov
from numgp.gp.noise_pattern import screened
from numgp.gp.outliers import Forecast
from numgp.gp.process import EXACT, Moments, grid, on_other_axes, spline_process
from numgp.gp.random_field import RandomField
from numgp.gp.readings import Readings, tidy, trend
from numgp.gp.task import RegressionTask
from numgp.gp.trained import Trained, noises, robust, train
from numgp.kernels import Kernel, Logarithmic, Matern, as_kernel

__all__ = ["Readings", "Regression", "regress", "regress_record"]

_PART = 10_000  # readings of a record whose factor is held at once
_UNREAD = 5  # usual gaps between readings: a longer one is bridged better by a season or a trend


@dataclass(frozen=True)
class Regression:
    """The posterior, the trained kernel, and of each set of readings the noise, learned or given, and the outliers."""

    process: RandomField
    kernel: Kernel
    noise_std: tuple[float | Array, ...]
    wild: tuple[Array, ...]


def regress(
    readings: Sequence[Readings],
    box: Array,
    *,
    kernel: Kernel | None = None,
    periodic: Sequence[bool] = (),
    conditions: Sequence[Readings] = (),
    slopes: bool = False,
    smoothness: int = 0,
    finest: float = 0.0,
) -> Regression:
    """The posterior of a function on a (d, 2) box, averaged over the noise and the kernel's hyperparameters.

    The prior is the kernel plus an unknown offset (none for a fixed kernel) and, with `slopes`, an unknown linear
    trend. `conditions` hold exactly, but those that the readings plainly contradict are left out: point by point
    on a line, and otherwise set by set. The default kernel has at least `smoothness` derivatives, and is smooth
    below the `finest` length, in spacings of the readings.
    """
    box = np.asarray(box, float)
    if len(box) > 3:
        raise InputError(f"Expected readings along at most 3 axes, received {len(box)}.")
    sets = [_wrapped(one, box, periodic) for one in readings if len(one)]
    sides = [tidy(replace(one, noise_std=np.zeros(len(one)))) for one in conditions if len(one)]
    if len(box) == 1:
        sides = [side.select(np.array([row])) for side in sides for row in range(len(side))]
    order = max((sum(orders) for one in sets + sides for orders in one.terms), default=0)
    family = Family(
        None if kernel is None else as_kernel(kernel), max(smoothness + slopes, order + 1), periodic, finest
    )
    none = tuple(np.zeros(len(one), bool) for one in readings)
    if not sets:
        prior = family.first(box).scaled_to(box, 1.0)
        return Regression(_prior_process(prior, sides, box, slopes), prior, (0.0,) * len(readings), none)
    exact = all(one.is_exact for one in sets)
    if exact and kernel is None and not slopes and len(readings) == 1:
        task = RegressionTask.of([tidy(sets[0])], box, family)
        if is_exact_grid(task.sets[0], box):
            process = _plus_trend(grid_process(task.sets[0], box, periodic, task.spread), box, task.centre)
            like = Matern().periodic_on(box, periodic).scaled_to(box, task.spread)
            return Regression(process, like, (np.zeros(len(readings[0])),), none)

    found = robust(sets, lambda sound: RegressionTask.of(sound, box, family, sides, slopes, on_splines=True))
    learned, masks = noises(sets, found), list(found.wild)
    floating = slopes and not any(one.of_trend(box)[:, 0].any() for one in sets + sides)
    return Regression(
        _on_splines(found.model, exact, slopes, floating),
        found.model.kernel,
        tuple(learned.pop(0) if len(one) else 0.0 for one in readings),
        tuple(masks.pop(0) if len(empty) else empty for empty in none),
    )


def _on_splines(trained: Trained, exact: bool, slopes: bool, floating: bool) -> RandomField:
    """The knots are uniform, on a logarithmic axis in the logarithm. A `floating` function loses its average."""
    task, posterior = trained.task, trained.posterior(centred=True)
    axes = next((each.kernel for each in trained.members if isinstance(each.kernel, Logarithmic)), None)
    box = task.box if axes is None else axes.mapped(task.box.T).T
    moments = _moments(posterior, box, axes)
    process = spline_process(
        _without_constant(moments) if floating else moments, box, task.spread, exact=exact, slopes=slopes
    )
    return _plus_trend(
        process if axes is None else on_other_axes(process, task.box, axes.mapped, axes.unmapped), task.box, task.centre
    )


def _moments(posterior: Regressed, box: Array, axes: Logarithmic | None = None) -> Moments:
    if axes is None:
        return lambda intervals: posterior.moments(grid(box, intervals), intervals)
    return lambda intervals: posterior.moments(axes.unmapped(grid(box, intervals)))


def regress_record(readings: Readings, interval: tuple[float, float]) -> Regression:
    """The posterior of a function of time over the interval, at a cost linear in the length of the record.

    For a long record the factor is sparse, and but for those of seasons and a trend, each of its columns lives on a
    short window of rows.
    """
    box = np.array([interval], float)
    if len(readings) <= FEW:
        return regress([readings], box, smoothness=2)
    gaps = np.diff(np.unique(np.append(readings.points, box)))
    is_unread, fits = gaps.max() > _UNREAD * np.quantile(gaps, 0.95), list[Trained]()

    def fit(sets: list[Readings], wild: list[Array]) -> tuple[Regression, list[Forecast]]:
        (record,), task = sets, RegressionTask.of([sets[0].select(~wild[0])], box, Family(derivatives=2))
        if is_unread:
            fits[:] = [train(task, *fits)]
        lasting = Lasting.of([term for each in fits for term in each.drifting[0].terms], np.unique(record.points))
        process, kernel, learned = markov_process(task.sets[0], box, task.spread, lasting)
        process, design = replace(process, mean=process.mean + task.centre[0]), record.of_splines(process.knots)
        variance = np.concatenate([(design[part] @ process.factor).power(2).sum(axis=1) for part in _parts(record)])
        noise = learned if record.noise_std is None else np.maximum(record.noise_std, EXACT * task.sets[0].values.std())
        forecast = Forecast.of_posterior(record.values - design @ process.mean, variance, noise**2, wild[0])
        return Regression(process, kernel, (learned,), ()), [forecast]

    found = screened([readings], fit)
    noise_std = found.model.noise_std[0] * found.patterns[0] if readings.noise_std is None else readings.noise_std
    return replace(found.model, noise_std=(noise_std,), wild=tuple(found.wild))


def _parts(record: Readings) -> list[slice]:
    return [slice(start, start + _PART) for start in range(0, len(record), _PART)]


def _prior_process(kernel: Kernel, sides: Sequence[Readings], box: Array, slopes: bool) -> RandomField:
    spread, theta, one = float(np.sqrt(kernel.diagonal(box.T).max())), kernel.parameters[None], np.ones(1)
    if sides:
        table = as_table([as_rows(side) for side in sides], [], box, no_trend := np.zeros(1 + len(box)))
        mixture = Mixture(kernel, theta, one, table.sites, table.values, table.known[None], no_trend)
        return spline_process(_moments(mixture, box), box, spread, exact=False, slopes=slopes)

    def unconditioned(intervals: Array) -> tuple[Array, Array, float]:
        cov = prior_cov(kernel, theta, one, box, intervals)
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


def _plus_trend(process: RandomField, box: Array, weights: Array) -> RandomField:
    # The spline weights of a linear function are its values at the Greville points.
    nodes = grid_points([axis.sites for axis in process.axes])
    return replace(process, mean=process.mean + trend(nodes, box) @ weights)
