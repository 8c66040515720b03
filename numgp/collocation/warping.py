"""Bounds by a warp of a latent process, learned by expectation propagation.

The readings are not warped themselves, so those on or beyond a bound are ordinary.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import sympy
from scipy.special import logsumexp, softmax
from sympy import Expr

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.gp.family import Family
from numgp.gp.readings import Readings
from numgp.gp.task import MOST_DENSE, RegressionTask
from numgp.gp.trained import train
from numgp.gp.training import cholesky, whiten
from numgp.posterior.ansatz import evaluate
from numgp.problem.symbols import Erfc, Jet

_SCORES = np.linspace(-6, 6, 401)
_SWEEPS, _RETRAIN = 16, 4
_WIDEST_SITE = 25.0  # a variance


def warp(name: str, low: float, high: float, values: Array) -> Expr:
    """low + (high - low) Φ(g) between two bounds, and a softplus of g beside a single one. g has the field's name."""
    latent = Jet(name).symbol
    if np.isfinite(high - low):
        return low + (high - low) * Erfc(-latent / np.sqrt(2)) / 2
    limit, sign = (low, 1) if np.isfinite(low) else (high, -1)
    return limit + sign * (float(np.sqrt(np.mean((values - limit) ** 2))) or 1.0) / 2 * sympy.log(1 + sympy.exp(latent))


def latent_readings(readings: Readings, name: str, formula: Expr, box: Array, family: Family) -> tuple[Readings, float]:
    """Gaussian readings of g that act as the readings of its warp do, and the factor on the noise of those.

    Each is set so that, with what the others say of g at its place, it gives g the right mean and variance.
    """
    count, spread, values = len(readings), readings.values.std() or 1.0, readings.values[:, None]
    if count > MOST_DENSE:
        raise InputError(f"bounds='warp' takes {MOST_DENSE} readings at most, but {name!r} has {count}. Leave it out.")
    if readings.noise_std is None:
        pattern, noises, noise = np.ones(count), spread * np.logspace(-2.5, 0, 30), 0.2 * spread
    else:
        pattern, noises, noise = readings.noise_std, np.ones(1), 1.0
    mean, variance, sites = np.zeros((count, 1)), np.full((count, 1), 4.0), np.zeros((2, count, 1))
    for sweep in range(_SWEEPS):
        g = mean + np.sqrt(variance) * _SCORES
        (warped,) = evaluate([formula], {Jet(name): np.minimum(g, 700)}, g.shape)
        misfits = ((values - warped) / pattern[:, None]) ** 2
        if sweep % _RETRAIN == 2:
            scores = [logsumexp(-(misfits / each**2 + _SCORES**2) / 2, axis=1).sum() for each in noises]
            noise = noises[np.argmax(scores - count * np.log(noises))]
        weights = softmax(-(misfits / noise**2 + _SCORES**2) / 2, axis=1)
        tilted = np.sum(weights * g, axis=1, keepdims=True)
        tilted_variance = np.sum(weights * (g - tilted) ** 2, axis=1, keepdims=True) + 1e-4 * variance
        precision = np.maximum(1 / tilted_variance - 1 / variance, 1 / _WIDEST_SITE)
        update = np.array([precision, tilted * (precision + 1 / variance) - mean / variance])
        sites = (sites + update) / 2 if sweep else update
        latent = replace(readings, values=(sites[1] / sites[0])[:, 0], noise_std=sites[0, :, 0] ** -0.5)
        if sweep % _RETRAIN == 0:
            task = RegressionTask.of([latent], box, family)
            trained = train(task)
            cov = trained.kernel(latent.points, latent.points) + trained.table.sites.trend_std[0] ** 2
        mean, variance = _left_out(cov, task.centre[0], latent.values, 1 / sites[0, :, 0])
    return latent, float(noise)


def _left_out(cov: Array, level: float, values: Array, noise_variance: Array) -> tuple[Array, Array]:
    """The mean and the variance (n, 1) of a process at each reading, given all the others."""
    inverse = whiten(cholesky(cov + np.diag(noise_variance)), np.eye(len(cov)))
    precisions = np.sum(inverse**2, axis=0)
    mean = values - inverse.T @ (inverse @ (values - level)) / precisions
    return mean[:, None], np.maximum(1 / precisions - noise_variance, 1e-12 * cov.diagonal())[:, None]
