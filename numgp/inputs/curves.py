"""Known functions of a field: from `Data` to a curve with its latents, and from a Python function to a table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.gp.regression import Readings, regress
from numgp.inputs.measurements import Dataset, dataset
from numgp.problem.curves import Curve, Pieces
from numgp.problem.data import Data
from numgp.problem.known import Unknown
from numgp.problem.priors import SCORES, Uncertain
from numgp.problem.problem import Problem

# Of the readings' range, on each side. There the band has long reached its prior's, and the curve goes on level.
_MARGIN = 1.0
# Latents are dropped while they hold less than this share of the variance at every value.
_NEGLIGIBLE = 0.02


def with_curves(problem: Problem, unknown: Mapping[str, Curve] | None = None) -> tuple[Problem, dict[str, Dataset]]:
    """With its `Data` of a field as curves, whose latents are further parameters; and those readings.

    Without the `unknown` ones, an `Unknown` of a field is refused.
    """
    curves, datasets = {**problem.scope.curves, **(unknown or {})}, {}
    for name, data in problem.of_fields.items():
        if isinstance(data, Unknown) and not curves[name].is_unknown:
            raise InputError(f"{name!r} is an unknown function of a field, which takes solve with observations.")
        if isinstance(data, Data):
            (places,) = data.coordinates.values()
            if data.noise is not None and not data.noise.any():
                columns, datasets[name] = _table(places, data.values), dataset(name, data, 0.0)
            else:
                columns, datasets[name] = _regression(name, places, data)
            curves[name] = replace(curves[name], columns=tuple(columns))
    latents = [latent for name, curve in curves.items() for latent in curve.latents(name)]
    if not (datasets or unknown):
        return problem, {}
    inputs: Mapping[str, tuple[str, ...]] = {**problem.scope.inputs, **dict.fromkeys(latents, ())}
    problem = problem.in_scope(replace(problem.scope, curves=curves, inputs=inputs))
    for name, curve in curves.items():
        scores = dict.fromkeys(curve.latents(name), Uncertain(SCORES))
        problem.params = problem.params | ({name: problem.of_fields[name]} if curve.is_unknown else scores)
    return problem, datasets


def _table(places: Array, values: Array) -> list[Pieces]:
    """Straight lines. One latent bends them toward a monotone cubic, and one at each end lets the last slope go on."""
    lines = Pieces.joining(places, values)
    breaks, rows = lines.breaks, lines.coefficients
    bend, below, above = np.zeros((len(rows), 4)), np.zeros(rows.shape), np.zeros(rows.shape)
    for part in np.split(np.arange(1, len(rows)), np.flatnonzero(np.diff(breaks[1:]) == 0) + 1):
        if part.size > 2:
            bend[part[:-1]] = scipy.interpolate.PchipInterpolator(breaks[part], rows[part, 0]).c[::-1].T
            bend[part[:-1], :2] -= rows[part[:-1]]
    below[0, 1], above[-1, 1] = rows[1, 1], rows[-2, 1]
    is_bent = np.abs(bend[1:-1, 1] * np.diff(breaks[1:])).max() > 1e-9 * np.abs(values).max()
    return [lines, *(Pieces(breaks, item) for item in (is_bent * bend, below, above) if item.any())]


def _regression(name: str, places: Array, data: Data) -> tuple[list[Pieces], Dataset]:
    box = np.array([[places.min() - _MARGIN * np.ptp(places), places.max() + _MARGIN * np.ptp(places)]])
    regression = regress([Readings(places[:, None], {(0,): 1.0}, data.values, data.noise)], box, smoothness=2)
    process, (axis,) = regression.process, regression.process.axes
    values = axis.evaluate(process.factor, axis.sites)
    left, strengths, directions = np.linalg.svd(values / np.linalg.norm(values, axis=1)[:, None], full_matrices=False)
    remaining = np.cumsum((left * strengths)[:, ::-1] ** 2, axis=1).max(axis=0)[::-1]
    weights = np.column_stack([process.mean, process.factor @ directions[remaining > _NEGLIGIBLE].T])
    powers = np.array([axis.evaluate(weights, axis.edges, k) / math.factorial(k) for k in range(axis.degree + 1)]).T
    powers = np.concatenate([powers[:, :1], powers], axis=1)
    powers[:, [0, -1], 1:] = 0
    columns = [Pieces(np.append(axis.edges[0], axis.edges), np.ascontiguousarray(item)) for item in powers]
    return columns, dataset(name, data, regression.noise_std[0], wild=regression.wild[0])
