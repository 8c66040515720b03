"""A proposal for a few latents whose posterior is a thin, curved ridge, as when readings fix only a product.

The residuals are smooth where the posterior is not, so a regression on the runs that have been made stands in for
them, and its posterior is sampled by sequential Monte Carlo. It only proposes: true runs weight its draws.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import softmax

from numgp.arrays import Array
from numgp.inference.laplace import Laplace
from numgp.inference.members import apportioned, normal_design

MOST_LATENTS = 8
"""Beyond so many, a few hundred runs say too little of the residuals."""

# The Gaussian bumps, and their widths in prior standard deviations: from a rough response to a polynomial one.
_BUMPS, _WIDTHS = 96, (1.0, 2.0, 4.0)
_PARTICLES, _MOVES, _MOST_STAGES = 4096, 5, 40


@dataclass(frozen=True)
class Surrogate:
    """Whitened residuals, as Gaussian bumps of one `width` about the `centres` times `weights`."""

    centres: Array
    width: float
    weights: Array

    @classmethod
    def fitted(cls, mode: Laplace, rows: Array, residuals: Array, rng: np.random.Generator) -> Surrogate:
        """To rows of latents and their residuals, by relative error, so that it is exact where the fit is good."""
        white = (residuals / mode.noise).T
        squares, axes = np.linalg.eigh(white.T @ mode.evidence.unexplained(mode.hyper, white))
        # These coordinates have the misfit as their square. One that stays below 3% of the noise is left out.
        targets = (axes * np.sqrt(np.abs(squares)))[:, squares > 1e-3 * len(rows)]
        misfits = np.sum(targets**2, axis=1, keepdims=True)
        care, centres = 1 / np.sqrt(9 + misfits - misfits.min()), normal_design(_BUMPS, rows.shape[1], rng)

        def fit(width: float) -> tuple[float, Surrogate]:
            bumps = care * _bumps(rows, centres, width)
            weights = scipy.linalg.lstsq(bumps, care * targets, cond=1e-11)[0]
            return float(np.linalg.norm(bumps @ weights - care * targets)), cls(centres, width, weights)

        return min(map(fit, _WIDTHS), key=lambda pair: pair[0])[1]

    def log_likelihood(self, rows: Array) -> Array:
        return -np.sum((_bumps(rows, self.centres, self.width) @ self.weights) ** 2, axis=1) / 2

    def particles(self, rng: np.random.Generator) -> Array:
        """Draws of its posterior. The likelihood is taken in by shares, each of which halves the effective sample."""
        rows, power = normal_design(_PARTICLES, self.centres.shape[1], rng), 0.0
        logs = self.log_likelihood(rows)
        for remaining in reversed(range(_MOST_STAGES)):
            share = _halving_share(logs, 1 - power) if remaining else 1 - power
            picks = np.arange(_PARTICLES).repeat(apportioned(softmax(share * logs), _PARTICLES))
            rows, logs, power = rows[picks], logs[picks], power + share
            for _ in range(_MOVES):
                # Differences of two particles have the shape of the posterior. Short ones stay on a ridge that bends.
                steps = (rng.permutation(rows) - rng.permutation(rows)) * 10 ** rng.uniform(-2, 0, (_PARTICLES, 1))
                trial = self.log_likelihood(rows + steps)
                gain = power * (trial - logs) - np.sum(steps * (rows + steps / 2), axis=1)
                accepted = gain > -rng.standard_exponential(_PARTICLES)
                rows, logs = rows + accepted[:, None] * steps, np.where(accepted, trial, logs)
            if power > 1 - 1e-9:
                break
        return rows


def _bumps(rows: Array, centres: Array, width: float) -> Array:
    return np.exp(cdist(rows, centres, "sqeuclidean") / (-2 * width**2))


def _halving_share(logs: Array, most: float) -> float:
    def excess(log_share: float) -> float:
        return float(np.sum(softmax(np.exp(log_share) * logs) ** 2) * logs.size - 2)

    return most if excess(np.log(most)) <= 0 else float(np.exp(brentq(excess, -100, np.log(most), xtol=0.05)))
