"""The mixture likelihood of `gp.outliers` under equations: each reading is forecast from the others and from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from numgp.arrays import Array, split_by
from numgp.collocation.refinement import Outcome
from numgp.collocation.statement import Statement
from numgp.gp.outliers import Forecast, Suspects, without_outliers
from numgp.gp.training import whiten

_FITS = 4  # Each learns a smaller noise, under which lesser outliers show. Hardly any are left after the second.


def fit_sound_readings(statement: Statement, fit: Callable[[Statement], Outcome]) -> tuple[Outcome, dict[str, Array]]:
    """The fit without the wild readings, and for each expression their mask in the order of its `Data`.

    A fit is dear, so sets of wild readings are compared at its hyperparameters and its linearisation.
    """
    readings = statement.readings
    suspects = [Suspects(each.values, np.column_stack([*each.points.values()]), each.noise_std) for each in readings]
    found = [each.glaring for each in suspects]
    for _ in range(_FITS):
        wild = found
        sound = tuple(each.select(~mask) for each, mask in zip(readings, wild, strict=True))
        outcome = fit(replace(statement, readings=sound))
        if not (statement.has_noise and outcome.estimate.converged):
            break
        found = without_outliers(suspects, _forecaster(outcome, statement))[1]
        if all(map(np.array_equal, found, wild)):
            break
    return outcome, {each.text: mask[each.rows.argsort()] for each, mask in zip(readings, wild, strict=True)}


def _forecaster(outcome: Outcome, statement: Statement) -> Callable[[list[Array]], tuple[None, Sequence[Forecast]]]:
    """Masks of wild readings -> the forecasts of all the statement's readings.

    With P the precision of the readings y given the constraints, and w the wild ones, the others have the precision
    Q = P - P[:, w] P[w, w]⁻¹ P[w, :]. A sound reading is missed by (Q y)_i / Q_ii, with the variance 1 / Q_ii.
    """
    estimate, counts = outcome.estimate, [len(each.values) for each in statement.readings]
    linear = estimate.linearise(replace(outcome.collocation, statement=statement).model(outcome.points))
    conditioning, first = linear.factorise(estimate.setting), len(linear.targets) - sum(counts)
    lower, noise_variance = conditioning.lower, conditioning.noise_variance[first:]
    values = linear.targets[first:]
    if first:
        values = values - lower[first:, :first] @ whiten(lower[:first, :first], linear.targets[:first])
    root = solve_triangular(lower[first:, first:], np.eye(len(values)), lower=True, overwrite_b=True)

    def forecasts(masks: list[Array]) -> tuple[None, Sequence[Forecast]]:
        wild = np.concatenate(masks)
        basis, triangle = np.linalg.qr(root[:, wild])
        white, along = root @ np.where(wild, 0.0, values), basis.T @ root
        variance = 1 / np.where(wild, 1.0, np.einsum("ij,ij->j", root, root) - np.sum(along**2, axis=0))
        residual = (white - basis @ (basis.T @ white)) @ root * variance
        inverse = np.linalg.inv(triangle)
        residual[wild], variance[wild] = values[wild] + inverse @ basis.T @ white, np.sum(inverse**2, axis=1)
        columns = residual, np.maximum(variance - noise_variance, 0), noise_variance
        found = [Forecast(*each) for each in split_by(np.array(columns), counts, axis=1)]
        sets = zip(statement.readings, found, masks, strict=True)
        return None, [_rescaled(one, mask) if each.noise_std is None else one for each, one, mask in sets]

    return forecasts


def _rescaled(forecast: Forecast, wild: Array) -> Forecast:
    """With the noise that the sound readings alone would teach. The wild ones hide in the noise that they inflate."""
    factor = min(float(np.mean(forecast.scores[~wild] ** 2)), 1.0)
    return Forecast(forecast.residual, factor * forecast.variance, factor * forecast.noise_variance)
