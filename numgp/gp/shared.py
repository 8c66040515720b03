"""The solver for outputs that are read at the same places: one eigendecomposition serves them all."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np

from numgp.arrays import Array
from numgp.gp.gaussian_model import OFFSET_STD, GaussianModel
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.outliers import Forecast, Suspects
from numgp.gp.sites import local_order
from numgp.gp.training import best_starts, with_best_periods
from numgp.kernels import Kernel
from numgp.kernels.tracing import is_traced, untraced

MOST_PLACES = 400
"""Of one eigendecomposition in training, which takes one at every step."""

_BLOCK, _SCATTERED = 200, 100  # places: an eigendecomposition then takes about as long as making the matrix
_SCANNED = 4  # blocks, which are enough to rank the starts, and starts that are then tried on all

# Of the noise's variance to the kernel's: from the jitter of exact data to readings that are all noise.
_RATIOS = np.exp(np.arange(-27.5, 6, 0.5))
_SIZES = Hyperprior.of_sizes("amplitude", [1.0]) + Hyperprior.of_noises([1.0])


@dataclass(frozen=True, eq=False)
class VectorReadings:
    """Values (n, k) at places x (n, d). Reading i of output j has the noise `pattern[i] * noise[j]`; NaN learns it."""

    box: Array
    x: Array
    values: Array
    pattern: Array
    noise: Array

    def subset(self, count: int) -> VectorReadings:
        return self.select(np.random.default_rng(0).permutation(len(self.x))[:count])

    def select(self, rows: Array) -> VectorReadings:
        return replace(self, x=self.x[rows], values=self.values[rows], pattern=self.pattern[rows])

    def column(self, index: int) -> VectorReadings:
        return replace(self, values=self.values[:, [index]], noise=self.noise[[index]])

    @cached_property
    def suspects(self) -> list[Suspects]:
        pairs = zip(self.values.T, self.noise, strict=True)
        return [Suspects(values, self.x, None if np.isnan(noise) else noise * self.pattern) for values, noise in pairs]


@dataclass(frozen=True, eq=False)
class SharedModel(GaussianModel):
    """Output j is its mean reading plus a_j (g_j + offset), where all g_j have the one kernel, of amplitude 1.

    theta holds the kernel's parameters alone: each output's amplitude and noise are summed over in the likelihood.
    """

    readings: VectorReadings

    @classmethod
    def of(cls, readings: VectorReadings, kernel: Kernel) -> SharedModel:
        """For a kernel with one free amplitude."""
        prior = Hyperprior.of_kernel(kernel, readings.box, 1.0, len(readings.x))
        pinned = prior.roles == "amplitude"
        prior = replace(prior, start=prior.start * ~pinned, bounds=prior.bounds * ~pinned[:, None])
        return cls((kernel.scaled_to(readings.box, 1.0),), prior, readings)

    @property
    def rows(self) -> int:
        return self.readings.values.size

    def for_training(self) -> GaussianModel:
        """The model itself, or in blocks if it has many places. Each has its own levels, so they are independent."""
        if len(self.readings.x) <= MOST_PLACES:
            return self
        order = local_order(self.readings.x)
        scattered = np.random.default_rng(0).permutation(len(order))[:_SCATTERED]
        near = np.array_split(order[~np.isin(order, scattered)], len(order) // _BLOCK + 1)
        return _InBlocks(
            self.kernels,
            self.hyperprior,
            [replace(self, readings=self.readings.select(rows)) for rows in (scattered, *near)],
        )

    def scan(self) -> Array:
        prior = with_best_periods(self.likelihoods, self.hyperprior)
        return prior.scan(np.log2(len(self.readings.x)) / len(self.readings.box))

    def likelihood(self, theta: Array) -> Any:
        cov = self.kernels_at(theta)[0](self.readings.x, self.readings.x)
        spectrum = Spectrum(self.readings, untraced(cov))
        score = spectrum.scores.sum()
        return score + anp.sum(spectrum.slope() * (cov - untraced(cov))) if is_traced(cov) else score


@dataclass(frozen=True, eq=False)
class _InBlocks(GaussianModel):
    """Scattered places, which see the longest scales, and blocks of neighbours, which see the finest."""

    parts: list[SharedModel]

    @property
    def rows(self) -> int:
        return sum(len(part.readings.x) for part in self.parts)

    def likelihood(self, theta: Array) -> Any:
        return sum(part.likelihood(theta) for part in self.parts)

    def scan(self) -> list[Array]:
        some = replace(self, parts=self.parts[:: max(len(self.parts) // _SCANNED, 1)])
        prior = with_best_periods(some.likelihoods, self.hyperprior)
        starts = prior.scan(np.log2(self.rows) / len(self.parts[0].readings.box))
        return best_starts(some.likelihoods, prior, starts, _SCANNED)


class Spectrum:
    """With K + offset = U Λ Uᵀ, output j has the covariance a_j² U (Λ + r_j) Uᵀ, so one U serves every a and r.

    r is summed over a grid. a² is the given noise over r, or else takes its most likely value. `scores` holds the
    negative log evidence of each output.
    """

    def __init__(self, readings: VectorReadings, cov: Array) -> None:
        count, self.readings, self.pattern = len(cov), readings, readings.pattern[:, None]
        self.levels = readings.values.mean(axis=0)
        self.spreads = readings.values.std(axis=0) + 1e-12 * np.abs(self.levels) + 1e-50
        eigenvalues, self.vectors = np.linalg.eigh((cov + OFFSET_STD**2) / self.pattern / self.pattern.T)
        self.eigenvalues = np.maximum(eigenvalues, 0)[:, None]
        self.rotated = self.vectors.T @ ((readings.values - self.levels) / self.spreads / self.pattern)
        self.inverses = 1 / (self.eigenvalues + _RATIOS)
        misfits = self.rotated.T**2 @ self.inverses + 1e-30
        noise = (readings.noise / self.spreads)[:, None]
        self.variances = np.where(noise > 0, np.minimum(noise, 1e50) ** 2 / _RATIOS, misfits / max(count - 3, 1))
        scores = (misfits / self.variances + count * np.log(self.variances) - np.log(self.inverses).sum(axis=0)) / 2
        log_noises = np.where(np.isnan(noise), np.log(self.variances * _RATIOS) / 2, _SIZES.centres[1])
        scores += _SIZES.penalty(np.stack([np.log(self.variances) / 2, log_noises], axis=-1))
        scores = np.where((noise == 0) & (np.arange(len(_RATIOS)) > 0), np.inf, scores)
        least = scores.min(axis=1, keepdims=True)
        shares = np.exp(least - scores)
        self.shares = shares / shares.sum(axis=1, keepdims=True)
        self.scores = least[:, 0] - np.log(shares.sum(axis=1)) + count * np.log(self.spreads)

    def slope(self) -> Array:
        """The derivative of the sum of the scores by K."""
        j, r = np.nonzero(self.shares > 1e-4)
        solved = self.rotated[:, j] * self.inverses[:, r] * np.sqrt(self.shares[j, r] / self.variances[j, r])
        inner = np.diag(self.inverses @ self.shares.sum(axis=0)) - solved @ solved.T
        return (self.vectors / self.pattern) @ inner @ (self.vectors / self.pattern).T / 2

    def condition(self) -> tuple[Array, Array, Array, Array]:
        """Each output's a and r (k,); and (n, k) the weights K⁻¹ y, and each reading predicted from the others."""
        variances = np.exp(np.sum(self.shares * np.log(self.variances), axis=1))
        ratios = np.maximum(np.sum(self.shares * self.variances * _RATIOS, axis=1) / variances, _RATIOS[0])
        vectors, inverses = self.vectors / self.pattern, 1 / (self.eigenvalues + ratios)
        weights = vectors @ (self.rotated * inverses) * self.spreads
        left_out = self.readings.values - weights / (vectors**2 @ inverses)
        return self.spreads * np.sqrt(variances), ratios, weights, left_out

    def forecasts(self, kernel: Kernel, readings: VectorReadings, wild: Array) -> list[Forecast]:
        """Of each output of the readings, which are those of the spectrum and more at the `wild` places."""
        amplitudes, ratios, weights, _ = self.condition()
        cross = kernel(readings.x, self.readings.x) + OFFSET_STD**2
        explained = (cross @ (self.vectors / self.pattern)) ** 2 @ (1 / (self.eigenvalues + ratios))
        variances = amplitudes**2 * (kernel.diagonal(readings.x)[:, None] + OFFSET_STD**2 - explained)
        noises = amplitudes**2 * ratios * readings.pattern[:, None] ** 2
        residuals = readings.values - self.levels - cross @ weights
        return [Forecast.of_posterior(*each, wild) for each in zip(residuals.T, variances.T, noises.T, strict=True)]
