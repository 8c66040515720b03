"""How much residuals count once a model error and a correlated noise may explain them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numgp.arrays import Array
from numgp.gp.training import cholesky, whiten
from numgp.inference.evidence import Evidence, Hyperparameters
from numgp.inference.noise import Noise


@dataclass(frozen=True, eq=False)
class Discount:
    """The matrix D with which columns of residuals r, in units of the white noise, have the misfit |D r|².

    With F = WΦL, and I + FᵀF = C Cᵀ, it is (I - F (C + I)⁻ᵀ C⁻¹ Fᵀ) W: Andrews' square root of (I + F Fᵀ)⁻¹, after W.
    """

    evidence: Evidence
    hyper: Hyperparameters

    def __call__(self, columns: Array) -> Array:
        if self.evidence.error is None:
            return columns
        (features, lower, shifted), white = self._factors, self._whitened(columns)
        return white - features @ whiten(shifted, whiten(lower, features.T @ white), transposed=True)

    def transposed(self, columns: Array) -> Array:
        if self.evidence.error is None:
            return columns
        features, lower, shifted = self._factors
        white = columns - features @ whiten(lower, whiten(shifted, features.T @ columns), transposed=True)
        return np.vstack([noise.observed.units[:, None] * noise.transposed(part) for noise, part in self._parts(white)])

    def weights(self, columns: Array, scores: Array) -> Array:
        """The weights of the model error given each column of residuals, drawn with a column of normal scores."""
        features, lower, _ = self._factors
        white = whiten(lower, features.T @ self._whitened(columns)) + scores
        return self.evidence.weights(self.hyper, whiten(lower, white, transposed=True))

    @cached_property
    def noises(self) -> list[Noise]:
        return self.evidence.noises(self.hyper)

    def _parts(self, columns: Array) -> list[tuple[Noise, Array]]:
        ends = np.cumsum([item.count for item in self.evidence.sets])[:-1]
        return list(zip(self.noises, np.split(columns, ends), strict=True))

    def _whitened(self, columns: Array) -> Array:
        return np.vstack([noise.whitened(noise.observed.units[:, None] * part) for noise, part in self._parts(columns)])

    @cached_property
    def _factors(self) -> tuple[Array, Array, Array]:
        """F, C and C + I."""
        assert self.evidence.error is not None
        prior = self.evidence.error.prior
        parts = zip(self.noises, self.evidence.features, self.hyper.noise, strict=True)
        white = np.vstack([noise.whitened(phi) / factor for noise, phi, factor in parts])
        features, identity = prior.onto(white, prior.roots(self.hyper.sizes)), np.eye(prior.size)
        lower = cholesky(identity + features.T @ features)
        return features, lower, lower + identity
