"""Noise that grows with the value or varies with place, and the loop that learns it together with the outliers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from numgp.arrays import Array
from numgp.gp.outliers import Forecast, Suspects, without_outliers
from numgp.gp.readings import Readings, tidy_rows
from numgp.gp.sites import in_unit_box

Model = TypeVar("Model")
Law = Callable[[Array, Array], tuple[Array, Array]]
"""(parameters (p,), rows) -> the logarithm of the noise's variance at those readings, and its derivative (rows, p)."""

_READINGS_EACH = 10  # for each parameter of a law
_ODDS = 3.0  # the prior log odds against each law
_SPARED = 0.02  # the share of the readings, and three at least, whose vote for a law does not count
_PRIOR_STD = 2.0  # of each parameter: a standard deviation may well be three times as large in one place as in another
_MOST = 20_000  # readings that a law is fitted to, which tell it to a few percent
_ROUNDS = 4
_MANY = 30  # loud readings, whose sums are about normal
_BORNE_OUT = 10.0  # a ratio of variances
_SETTLED = 0.1  # the root mean square change in the logarithm of the noise that is not worth another fit
_STEADY = 0.3  # standard deviations, within which noise puts a quarter of the readings
_PATTERN = 4.0  # standard deviations of the correlation between neighbours: chance gives it once in 30,000


@dataclass(frozen=True, eq=False)
class Screened(Generic[Model]):
    """The model of the sound readings. For each set in its given order, the mask of the `wild` readings, and the
    `pattern` that multiplies the noise which the model has learned."""

    model: Model
    wild: list[Array]
    patterns: list[Array | float]


def screened(
    readings: Sequence[Readings], fit: Callable[[list[Readings], list[Array]], tuple[Model, Sequence[Forecast]]]
) -> Screened[Model]:
    """`fit(sets, wild)` is the model of tidy sets without their wild readings, and its forecast of all readings."""
    orders = [tidy_rows(one) for one in readings]
    sets = [one.select(rows) for one, rows in zip(readings, orders, strict=True)]

    def under(patterns: Sequence[Array | float], wild: list[Array]) -> tuple[Model, list[Forecast]]:
        """Readings that are divided by their pattern have one noise."""
        scaled = [
            replace(one, terms={by: c / each for by, c in one.terms.items()}, values=one.values / each)
            for one, each in zip(sets, patterns, strict=True)
        ]
        model, forecasts = fit(scaled, wild)
        return model, [forecast.times(each) for forecast, each in zip(forecasts, patterns, strict=True)]

    def with_patterns(wild: list[Array]) -> tuple[tuple[Model, list[Array | float]], list[Forecast]]:
        model, forecasts = under(patterns, wild)
        first = [forecast.residual[~mask] ** 2 for forecast, mask in zip(forecasts, wild, strict=True)]
        for left in reversed(range(_ROUNDS)):
            found: list[Array | float] = []
            for number, (one, forecast, mask) in enumerate(zip(sets, forecasts, wild, strict=True)):
                # A law that spoils the forecasts, or that the fit under it does not bear out, took signal for noise.
                if np.ndim(patterns[number]) and _is_local(np.square(patterns[number])):
                    is_barred[number] |= _is_spoilt(forecast, ~mask, first[number])
                found.append(1.0 if is_barred[number] else pattern(one, forecast, mask))
                is_barred[number] |= np.ndim(found[-1]) < np.ndim(patterns[number])
            is_settled = all(np.std(np.log(new / old)) < _SETTLED for new, old in zip(found, patterns, strict=True))
            if [*map(np.ndim, found)] == [*map(np.ndim, patterns)] and (is_settled or not left):
                break
            patterns[:] = found
            model, forecasts = under(patterns, wild)
        return (model, list(patterns)), forecasts

    patterns: list[Array | float] = [1.0] * len(sets)
    is_barred = np.zeros(len(sets), bool)
    suspects = [Suspects(one.values, one.points, one.noise_std) for one in sets]
    (model, found), wild = without_outliers(suspects, with_patterns)
    masks = [np.isin(np.arange(len(one)), rows[mask]) for one, rows, mask in zip(readings, orders, wild, strict=True)]
    given = [each[rows.argsort()] if np.ndim(each) else each for each, rows in zip(found, orders, strict=True)]  # type: ignore[index]
    return Screened(model, masks, given)


def _is_spoilt(forecast: Forecast, sound: Array, before: Array) -> bool:
    """Whether the squares of the residuals have grown from these by more than the luck of the loud readings
    explains."""
    variances, growth = forecast.noise_variance[sound], forecast.residual[sound] ** 2 - before
    loud = variances.sum() ** 2 / np.sum(variances**2)
    is_sure = loud > _MANY and growth.sum() > max(2 * np.linalg.norm(growth), before.sum() / 50)
    return is_sure or growth.sum() > (0.2 + 6 / loud) * before.sum()


def _is_local(variances: Array) -> bool:
    """Whether a law is a bump on a level floor, as a feature of the signal would give, or the quiet readings bear it
    out."""
    quiet, middle = np.quantile(variances, [0.05, 0.75])
    return middle < _BORNE_OUT * quiet


def pattern(readings: Readings, forecast: Forecast, wild: Array) -> Array | float:
    """The noise of each reading over their geometric mean, under the likeliest law; or 1 if that is a constant noise.

    Each residual is normal, with the variance of its forecast plus that of the law. A kernel that misses a peak or a
    step leaves large residuals too. So a law's evidence must not rest on a few readings, and where it makes the noise
    large, neighbours must not agree.
    """
    sound = np.flatnonzero(~wild)
    if readings.noise_std is not None or len(sound) < 3 * _READINGS_EACH:
        return 1.0
    rows = sound if len(sound) <= _MOST else np.sort(np.random.default_rng(0).choice(sound, _MOST, replace=False))
    unit = np.exp(np.mean(np.log(forecast.noise_variance[rows])))
    squares, variance = forecast.residual[rows] ** 2 / unit, forecast.variance[rows] / unit
    if np.median(variance) > 1:  # Most of a residual is then the field's, which may be rougher in places too.
        return 1.0

    def constant(theta: Array, rows: Array) -> tuple[Array, Array]:
        return np.full(len(rows), theta[0]), np.ones((len(rows), 1))

    level, usual, cost = _fit_law(constant, np.zeros(1), rows, squares, variance)
    best, found = 0.0, None
    for law, start in _laws(readings, forecast, rows, level.item()):
        theta, scores, own_cost = _fit_law(law, start, rows, squares, variance)
        if (gain := (usual - scores).sum() - own_cost + cost - _ODDS) > best:
            kept = np.argsort(usual - scores)[: -max(int(_SPARED * len(rows)), 3)]
            rest = rows[kept], squares[kept], variance[kept]
            _, plain, plain_cost = _fit_law(constant, level, *rest)
            _, scores, own_cost = _fit_law(law, start, *rest)
            if (plain - scores).sum() > own_cost - plain_cost:
                best, found = gain, law(theta, np.arange(len(readings)))[0]
    if found is None:
        return 1.0
    loud, residual, variances = found[rows] > found[rows].mean(), forecast.residual[rows], unit * np.exp(found[rows])
    if _is_local(variances):
        # Most readings, by their share in the law's variance, must differ from their neighbours as noise would.
        steps = np.abs(residual - residual[_nearest(readings.points[rows])]) / np.sqrt(2 * variances)
        is_steady = np.average(steps < _STEADY, weights=variances) > 0.5
        if is_steady or has_pattern(loud * residual, readings.points[rows], _PATTERN / 2):
            return 1.0
    return np.exp((found - found[rows].mean()) / 2)


def _laws(readings: Readings, forecast: Forecast, rows: Array, level: float) -> Iterator[tuple[Law, Array]]:
    """Each law, with the centre of its prior: a² + b² |value|^(2c); then ever finer broken lines in the logarithm."""
    sizes = 2 * np.log(np.hypot(readings.values - forecast.residual, np.sqrt(forecast.variance)) + 1e-150)
    # The forecast of a logger's code is lost to rounding.
    sizes = np.clip(sizes, sizes[rows].min(), sizes[rows].max()) - sizes[rows].mean()

    def by_value(theta: Array, rows: Array) -> tuple[Array, Array]:
        # The power's prior is narrower than the others'.
        growth = theta[1] + (0.75 + theta[2] / 8) * sizes[rows]
        share = expit(growth - theta[0])
        return np.logaddexp(theta[0], growth), np.column_stack([1 - share, share, share * sizes[rows] / 8])

    yield by_value, np.array([level - 3, level, 0.0])

    axes = readings.points.shape[1]
    ranks = [np.searchsorted(np.sort(line[rows]), line) / len(rows) for line in readings.points.T]
    for knots in (2, 3, 5, 9, 17):
        if knots**axes > min(len(rows) / _READINGS_EACH, 30):
            break

        def by_place(theta: Array, rows: Array, knots: int = knots) -> tuple[Array, Array]:
            design = np.ones((len(rows), 1))
            for line in ranks:
                hats = np.maximum(1 - np.abs(line[rows, None] * (knots - 1) - np.arange(knots)), 0)
                design = (design[:, :, None] * hats[:, None]).reshape(len(rows), -1)
            return design @ theta, design

        yield by_place, np.full(knots**axes, level)


def _fit_law(law: Law, centre: Array, rows: Array, squares: Array, variance: Array) -> tuple[Array, Array, float]:
    """By Fisher's scoring: the mode, each reading's -log p there, and what the parameters cost by Laplace's rule."""
    theta, identity = centre, np.eye(len(centre))
    for _ in range(30):
        logs, slopes = law(theta, rows)
        total = variance + np.exp(logs)
        slopes = slopes * (1 - variance / total)[:, None]
        gradient = (1 - squares / total) @ slopes / 2 + (theta - centre) / _PRIOR_STD**2
        hessian = slopes.T @ slopes / 2 + identity / _PRIOR_STD**2
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < 0.02:
            break
        theta = theta - step / max(np.abs(step).max(), 1)
    cost = np.sum((theta - centre) ** 2) / _PRIOR_STD**2 + np.linalg.slogdet(hessian * _PRIOR_STD**2)[1]
    return theta, (np.log(total) + squares / total) / 2, cost / 2


def has_pattern(residual: Array, points: Array, limit: float = _PATTERN) -> bool:
    """Whether the residuals of neighbouring readings agree in a way that independent noise does not."""
    if len(points) <= limit**2 * 2:  # So few cannot reach the limit.
        return False
    products = residual * residual[_nearest(points)]
    return bool(products.sum() > limit * np.sqrt(1.6 * products @ products))  # Three pairs in five are counted twice.


def _nearest(points: Array) -> Array:
    """The nearest other reading to each."""
    unit = in_unit_box(points)
    pairs = KDTree(unit).query(unit, k=2)[1]
    # Among readings at one place, the nearest may be another and the second the reading itself.
    return np.where(pairs[:, 0] == np.arange(len(points)), pairs[:, 1], pairs[:, 0])
