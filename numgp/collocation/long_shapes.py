"""Where the knots of a shape lie, and a monotone field that needs more of them than can be projected together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from numgp.arrays import Array
from numgp.collocation.statement import Statement
from numgp.errors import InputError
from numgp.posterior.distribution import Posterior
from numgp.posterior.monotone import Monotone, through
from numgp.problem.parser import Relation
from numgp.problem.symbols import Jet, jets
from numgp.splines import Axis

FAR, ALLOWED = 2.5, 0.02
"""A move of so many times the band plus this share of the spread contradicts the readings."""

_INTERVALS = 2 ** np.arange(9, 17)  # The draws then take up to 130 MB.
_MISSED = 0.3  # of the band: an error of the splines that adds a twentieth to it
_PROBES = 1000
_PIECES = 10  # of an axis, with equal numbers of readings
_CROWDED = 0.02  # a share of its due length that a piece seldom has by chance
_FREE = (-np.inf, np.inf)


def spacing_of(statement: Statement, fields: Sequence[str], axis: str) -> Callable[[Array], Array]:
    """From [0, 1] onto an axis: evenly, or where the readings crowd into a part of it, two thirds as they do."""
    ends, lines = statement.box[axis], [each.points[axis] for name in fields if (each := statement.readings_of(name))]
    line = np.unique(np.concatenate([ends, *lines]))
    places = line[np.unique(np.linspace(0, len(line) - 1, _PIECES + 1).round().astype(int))]
    even, ranks = (places - ends[0]) / np.ptp(ends), np.searchsorted(line, places) / (len(line) - 1)
    is_crowded = np.min(np.diff(even) / np.diff(ranks)) < _CROWDED and axis not in statement.periodic
    return lambda share: np.interp(share, (even + 2 * ranks) / 3 if is_crowded else even, places)


def monotone(
    base: Posterior,
    statement: Statement,
    relations: Sequence[Relation],
    ranges: Mapping[Jet, tuple[float, float]],
    coarse: Axis,
) -> Monotone | None:
    """On as many knots as follow the mean, if the `coarse` ones do not, and if all that is asked of one noisy field on
    a line is to rise or to fall within bounds."""
    (name, *others), (axis, *more) = statement.fields_in(*relations), statement.box
    jet, slope, read = Jet(name), Jet(name, (axis,)), statement.readings_of(name)
    slopes, values = ranges.get(slope, _FREE), ranges.get(jet, _FREE)
    is_plain = len(relations) == np.isfinite([slopes, values]).sum()
    if others or more or statement.periodic or not (is_plain and read and base.is_gaussian([jet])):
        return None
    # A bound would flatten a slope that must not be 0.
    if np.isfinite(slopes).sum() != 1 or (values != _FREE and 0 not in slopes) or not np.all(read.noise_std != 0):
        return None

    def moments(x: Array) -> tuple[Array, Array]:
        (mean,), (variance,) = base.moments([{jet: np.ones(len(x))}], {axis: x})
        return mean, np.sqrt(np.abs(variance)) + 1e-9 * np.ptp(read.values)

    spacing = spacing_of(statement, [name], axis)
    truth, band = moments(probes := spacing(np.random.default_rng(0).random(min(len(read.values) + 20, _PROBES))))
    for line in (coarse, *(Axis(spacing(np.linspace(0, 1, count + 1)), False, 3) for count in _INTERVALS)):
        mean, std = moments(line.sites)
        weights, steps = through(line, mean[:, None]), np.diff(line.sites)
        missed = (line.evaluate(weights, probes)[:, 0] - truth) / band
        # The weights swing further than the spline does, and may break a limit that it keeps.
        both = np.diff(weights[:, 0]) / steps, line.evaluate(weights, line.sites[1:] - steps / 2, 1)[:, 0]
        of_weights, of_spline = (np.abs(each - np.clip(each, *slopes)) * steps / std[1:] for each in both)
        if np.mean(missed**2) + np.mean((of_weights - of_spline) ** 2) < _MISSED**2:
            if line is coarse:
                return None
            result = Monotone(base, name, axis, line, std, slopes, values)
            if np.mean(((result.nearest(weights) - weights)[:, 0] / (std + ALLOWED * mean.std())) ** 2) > FAR**2:
                raise contradiction(next(each.text for each in relations if slope in jets(each.residual)))
            return result
    return None


def contradiction(text: str) -> InputError:
    return InputError(
        f"The data contradict {text!r}: no function that meets it comes near the fit without it. Check its sign and "
        "its units, or leave it out."
    )
