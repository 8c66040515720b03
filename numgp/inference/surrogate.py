"""A proposal for a posterior that is a thin, curved ridge, as when readings fix only the product of two scalars.

The residuals are smooth where the posterior is not, so a regression on the runs that have been made stands in for
them: r = g(s) - L w. It is free in a few *curved* coordinates s of the latents, and follows the tangent L in the
others, w, which are integrated out. Sequential Monte Carlo samples s. That only proposes: true runs weight the draws.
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
from numgp.inference.members import even_picks, normal_design

MOST_CURVED = 8
"""In more coordinates than this, a few hundred runs say too little of the residuals."""

# The Gaussian bumps, and their widths in prior standard deviations: from a rough response to a polynomial one.
_BUMPS, _WIDTHS = 96, (1.0, 2.0, 4.0)
_PARTICLES, _MOVES, _MOST_STAGES = 4096, 5, 40
# The share of moves to be accepted: near the best for a random walk in few dimensions.
_ACCEPTED = 0.4


def curved_directions(mode: Laplace) -> Array:
    """Orthonormal rows: all latents if they are few, or else the scalars of which the readings say most."""
    inputs = mode.run.inputs
    if inputs.count <= MOST_CURVED:
        return np.eye(inputs.count)
    basis = inputs.scalar_basis
    return basis[np.argsort(-np.sum(basis @ mode.precision * basis, axis=1))[:MOST_CURVED]]


@dataclass(frozen=True)
class Surrogate:
    """The latents are z = s `curved` + v `rest`, where v is normal with unit variance about a function of s.

    That function, and whitened residuals whose square is the misfit of s, are Gaussian bumps of one `width` about the
    `centres`, times `to_means` and `to_residuals`.
    """

    curved: Array
    rest: Array
    centres: Array
    width: float
    to_means: Array
    to_residuals: Array

    @classmethod
    def fitted(cls, mode: Laplace, rows: Array, residuals: Array, rng: np.random.Generator) -> Surrogate:
        """To rows of latents and their residuals, by relative error, so that it is exact where the fit is good."""
        curved = curved_directions(mode)
        rest = scipy.linalg.null_space(curved).T
        slopes = mode.jacobian(rest) / mode.noise[:, None]
        white = (residuals / mode.noise).T + slopes @ (rest @ rows.T)
        left = mode.discount.transposed(mode.discount(white))
        inverse = np.linalg.inv(np.linalg.cholesky(rest @ mode.precision @ rest.T))
        means = (inverse @ slopes.T @ left).T
        squares, axes = np.linalg.eigh(white.T @ left - means @ means.T)
        # These coordinates have the misfit as their square. One that stays below 3% of the noise is left out.
        coordinates = (axes * np.sqrt(np.abs(squares)))[:, squares > 1e-3 * len(rows)]
        misfits = np.sum(coordinates**2, axis=1, keepdims=True)
        care, centres = 1 / np.sqrt(9 + misfits - misfits.min()), normal_design(_BUMPS, len(curved), rng)
        targets = care * np.hstack([means, coordinates])

        def fit(width: float) -> tuple[float, Surrogate]:
            bumps = care * _bumps(rows @ curved.T, centres, width)
            weights = scipy.linalg.lstsq(bumps, targets, cond=1e-11)[0]
            surrogate = cls(curved, inverse @ rest, centres, width, *np.split(weights, [len(rest)], axis=1))
            return float(np.linalg.norm(bumps @ weights - targets)), surrogate

        return min(map(fit, _WIDTHS), key=lambda pair: pair[0])[1]

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rows of latents, and their log density up to a constant."""
        particles = self._particles(rng)
        scores = particles[even_picks(particles, np.full(_PARTICLES, 1 / _PARTICLES), count)]
        others = rng.permutation(normal_design(count, len(self.rest), rng))
        means = _bumps(scores, self.centres, self.width) @ self.to_means
        logs = self._log_likelihood(scores) - (np.sum(scores**2, axis=1) + np.sum(others**2, axis=1)) / 2
        return scores @ self.curved + (means + others) @ self.rest, logs

    def _log_likelihood(self, scores: Array) -> Array:
        return -np.sum((_bumps(scores, self.centres, self.width) @ self.to_residuals) ** 2, axis=1) / 2

    def _particles(self, rng: np.random.Generator) -> Array:
        """Draws of s. The likelihood is taken in by shares, each of which halves the effective sample."""
        rows, power = normal_design(_PARTICLES, self.centres.shape[1], rng), 0.0
        logs, decade = self._log_likelihood(rows), -0.5
        for remaining in reversed(range(_MOST_STAGES)):
            share = _halving_share(logs, 1 - power) if remaining else 1 - power
            picks = even_picks(rows, softmax(share * logs), _PARTICLES)
            rows, logs, power = rows[picks], logs[picks], power + share
            for _ in range(_MOVES):
                # Differences of two particles have the shape of the posterior. Short ones stay on a ridge that bends.
                steps = (rng.permutation(rows) - rng.permutation(rows)) * 10 ** rng.normal(decade, 0.5, (_PARTICLES, 1))
                trial = self._log_likelihood(rows + steps)
                gain = power * (trial - logs) - np.sum(steps * (rows + steps / 2), axis=1)
                accepted = gain > -rng.standard_exponential(_PARTICLES)
                rows, logs = rows + accepted[:, None] * steps, np.where(accepted, trial, logs)
                decade += accepted.mean() - _ACCEPTED
            if power > 1 - 1e-9:
                break
        return rows


def _bumps(rows: Array, centres: Array, width: float) -> Array:
    return np.exp(cdist(rows, centres, "sqeuclidean") / (-2 * width**2))


def _halving_share(logs: Array, most: float) -> float:
    def excess(log_share: float) -> float:
        return float(np.sum(softmax(np.exp(log_share) * logs) ** 2) * logs.size - 2)

    return most if excess(np.log(most)) <= 0 else float(np.exp(brentq(excess, -100, np.log(most), xtol=0.05)))
