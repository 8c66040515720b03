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
from numgp.collocation.vectors import Table, conditioned, regress
from numgp.kernels import Kernel
from numgp.posterior.ansatz import evaluate
from numgp.problem.symbols import Jet

_SCORES = np.linspace(-6, 6, 401)
_SWEEPS, _RETRAIN = 16, 4
_WIDEST_SITE = 25.0  # a variance


def warp(name: str, low: float, high: float, values: Array) -> Expr:
    """low + (high - low) Φ(g) between two bounds, and a softplus of g beside a single one. g has the field's name."""
    latent = Jet(name).symbol
    if np.isfinite(high - low):
        return low + (high - low) * sympy.erfc(-latent / np.sqrt(2)) / 2
    limit, sign = (low, 1) if np.isfinite(low) else (high, -1)
    return limit + sign * (float(np.sqrt(np.mean((values - limit) ** 2))) or 1.0) / 2 * sympy.log(1 + sympy.exp(latent))


def latent_readings(table: Table, name: str, formula: Expr, kernel: Kernel | None) -> tuple[Table, float]:
    """Gaussian readings of g that act as the readings of its warp do, and the noise of those.

    Each is set so that, with what the others say of g at its place, it gives g the right mean and variance.
    """
    count, spread = len(table.x), table.values.std() or 1.0
    noises = spread * np.logspace(-2.5, 0, 30) if np.isnan(table.noise[0]) else table.noise
    noise = 0.2 * spread if len(noises) > 1 else noises[0]
    mean, variance, sites = np.zeros((count, 1)), np.full((count, 1), 4.0), np.zeros((2, count, 1))
    for sweep in range(_SWEEPS):
        g = mean + np.sqrt(variance) * _SCORES
        (warped,) = evaluate([formula], {Jet(name): np.minimum(g, 700)}, g.shape)
        misfits = ((table.values - warped) / table.pattern[:, None]) ** 2
        if sweep % _RETRAIN == 2:
            scores = [logsumexp(-(misfits / each**2 + _SCORES**2) / 2, axis=1).sum() for each in noises]
            noise = noises[np.argmax(scores - count * np.log(noises))]
        weights = softmax(-(misfits / noise**2 + _SCORES**2) / 2, axis=1)
        tilted = np.sum(weights * g, axis=1, keepdims=True)
        tilted_variance = np.sum(weights * (g - tilted) ** 2, axis=1, keepdims=True) + 1e-4 * variance
        precision = np.maximum(1 / tilted_variance - 1 / variance, 1 / _WIDEST_SITE)
        update = np.array([precision, tilted * (precision + 1 / variance) - mean / variance])
        sites = (sites + update) / 2 if sweep else update
        latent = replace(table, values=sites[1] / sites[0], pattern=sites[0, :, 0] ** -0.5, noise=np.ones(1))
        if sweep % _RETRAIN == 0:
            trained = regress(latent, kernel)[0].outputs.kernel
        fit = conditioned(latent, trained)
        mean, variance = fit.left_out, fit.left_out_variance
    return latent, float(noise)
