"""From noisy readings of a function to a Gaussian process on splines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.gp.dense import Design, Fit, Mixture, Model, prior_cov
from numgp.gp.grids import grid_process, is_exact_grid
from numgp.gp.process import Moments, grid, spline_process
from numgp.gp.random_field import RandomField
from numgp.gp.readings import FEW, Readings, as_rows, compress, tidy, trend
from numgp.gp.records import markov_process
from numgp.kernels import Kernel, Matern, SquaredExponential, as_kernel
from numgp.splines import DEGREE

__all__ = ["Readings", "Regression", "regress", "regress_record"]

# Log evidence that it takes to leave the squared exponential, and to drop a boundary condition.
# The first is multiplied by the number of axes squared, since roughness costs so many more knots there.
_ROUGHER = 1.5
_DISAGREEMENT = 6.0
_TREND_STD = 3.0  # in spreads of the field


@dataclass(frozen=True)
class Regression:
    """The posterior, the trained kernel, and the noise of each set of readings, learned or given."""

    process: RandomField
    kernel: Kernel
    noise_std: tuple[float | Array, ...]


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
    sets = [tidy(_wrapped(one, box, periodic)) for one in readings if len(one)]
    sides = [tidy(replace(one, noise_std=np.zeros(len(one)))) for one in conditions if len(one)]
    if len(box) == 1:
        sides = [side.select(np.array([row])) for side in sides for row in range(len(side))]
    order = max((sum(orders) for one in sets + sides for orders in one.terms), default=0)
    roughest = Matern(nu=max(smoothness + slopes, order + 1, 2) + 0.5)
    kernels = [SquaredExponential(), roughest] if kernel is None else [as_kernel(kernel)]
    kernels = [one.periodic_on(box, periodic) for one in kernels]
    if not sets:
        prior = kernels[0].scaled_to(box, 1.0)
        return Regression(_prior_process(prior, sides, box, slopes), prior, tuple(np.zeros(0) for _ in readings))

    free = np.array([bool(kernels[0].roles), *[slopes] * len(box)])
    centre = _trend_through(sets, box, free)
    sets, sides = ([_less_trend(one, box, centre) for one in group] for group in (sets, sides))
    extent = _extent(box, sets)
    spread = _spread(sets, box, centre)
    if kernel is None and not slopes and len(readings) == 1 and is_exact_grid(sets[0], box):
        process = _plus_trend(grid_process(sets[0], box, periodic, spread), box, centre)
        return Regression(
            process, roughest.periodic_on(box, periodic).scaled_to(box, spread), (np.zeros(len(readings[0])),)
        )
    rows = [compress(part, box, spread, finest=not kernels[0].roles) for one in sets for part in _by_exactness(one)]
    gains = np.array([np.median(one.gain(box)) for one in sets if one.noise_std is None])

    def model(kernel: Kernel, kept: Sequence[Readings]) -> Model:
        size = max(spread, _root_mean_square([*sets, *kept], box))
        design = Design.stack([as_rows(side) for side in kept], rows, box, _TREND_STD * size * free)
        return Model(design, kernel, extent, size, size * gains)

    fit = _best_fit(model, kernels, sides)
    mixture = Mixture(fit)
    learned = iter(mixture.noise_std.tolist())
    noise_std = tuple(
        np.asarray(one.noise_std) if one.noise_std is not None else next(learned) if len(one) else 0.0
        for one in readings
    )
    floating = slopes and not any(one.of_trend(box)[:, 0].any() for one in sets + sides)
    exact = all(one.noise_std is not None and not one.noise_std.any() for one in sets)
    moments = _without_constant(mixture.moments) if floating else mixture.moments
    process = spline_process(moments, box, fit.model.spread, exact=exact, slopes=slopes)
    return Regression(_plus_trend(process, box, centre), fit.model.kernel_at(fit.theta), noise_std)


def regress_record(readings: Readings, interval: tuple[float, float]) -> Regression:
    """The posterior of a function of time over the interval, at a cost linear in the length of the record.

    For a long record the factor is sparse, and each of its columns lives on a short window of rows.
    """
    box = np.array([interval], float)
    if len(readings) <= FEW:
        return regress([readings], box, smoothness=2)
    record = tidy(readings)
    centre = _trend_through([record], box, np.array([True, False]))
    record = _less_trend(record, box, centre)
    process, kernel, noise_std = markov_process(record, box, _spread([record], box, centre))
    given = noise_std if readings.noise_std is None else np.asarray(readings.noise_std)
    return Regression(replace(process, mean=process.mean + centre[0]), kernel, (given,))


def _best_fit(
    model: Callable[[Kernel, Sequence[Readings]], Model], kernels: Sequence[Kernel], sides: Sequence[Readings]
) -> Fit:
    """The kernel and the conditions that the evidence supports, preferring the first kernel and every condition."""

    def best(kept: Sequence[Readings]) -> Fit:
        fit = model(kernels[0], kept).scan().trained()
        for kernel in kernels[1:]:
            rough = model(kernel, kept)
            glance = rough.best_of(rough.moved(fit.theta, lengthscale=[1.3, 2, 3, 6], amplitude=[1.2], noise=[1, 0.7]))
            to_beat = fit.score - _ROUGHER * len(rough.design.box) ** 2
            if glance.score < to_beat + len(rough.design.values) / 50:
                trained = glance.trained()
                fit = trained if trained.score < to_beat else fit
        return fit

    fit = best(sides)
    if not sides:
        return fit
    # Dropping the conditions is worth a search only where a glance says that it could pay.
    loose = model(fit.model.kernel, [])
    if min(loose.scan().score, loose.best_of(fit.theta).score) > fit.score - _DISAGREEMENT / 4:
        return fit
    unbound = best([])
    if fit.score < unbound.score + _DISAGREEMENT:
        return fit
    kept: list[Readings] = []
    fit = unbound
    for side in sides if len(sides) > 1 else []:
        trial = model(fit.model.kernel, [*kept, side]).best_of(fit.theta).trained()
        if trial.score < fit.score + _DISAGREEMENT / 2:
            fit, kept = trial, [*kept, side]
    return fit


def _prior_process(kernel: Kernel, sides: Sequence[Readings], box: Array, slopes: bool) -> RandomField:
    spread = float(np.sqrt(kernel.diagonal(box.T).max()))
    if sides:
        design = Design.stack([as_rows(side) for side in sides], [], box, np.zeros(1 + len(box)))
        moments = Mixture(Fit(Model(design, kernel.fixed(), box, spread, np.zeros(0)), np.zeros(0), 0.0)).moments
        return spline_process(moments, box, spread, exact=False, slopes=slopes)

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


def _extent(box: Array, sets: Sequence[Readings]) -> Array:
    """The stretch of each axis by which length scales are judged: that of the readings, if there are enough."""
    lines = [np.unique(line) for line in np.vstack([one.points for one in sets]).T]
    return np.array([line[[0, -1]] if len(line) > 4 else side for line, side in zip(lines, box, strict=True)])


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
    level = float(np.abs(centre).max())
    # Equal readings have no scale of their own. Three or more are taken to mean a constant; fewer, to say little.
    flat = (1e-9 * level or 1e-30) if min(map(len, sets)) >= 3 else (level or 1.0)
    return max([_root_mean_square(sets, box), *noises]) or flat
