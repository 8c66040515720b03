"""The dense solver: one Cholesky factorisation for each value of the hyperparameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from autograd.extend import defvjp, primitive
from scipy.linalg import lapack

from numgp.arrays import Array
from numgp.gp.gaussian_model import GaussianModel, kernels_at
from numgp.gp.training import (
    JITTER,
    cholesky,
    factored_likelihood,
    jittered,
    lapack_result,
    negative_log_likelihood,
    with_best_periods,
)
from numgp.kernels import Kernel


class Functionals(ABC):
    """m linear functionals of the processes."""

    @abstractmethod
    def covariance(self, kernels: Sequence[Kernel]) -> Array:
        """Their prior covariance (m, m). Autograd differentiates it."""

    def covariances(self, kernels: Sequence[Kernel], thetas: Array) -> Iterator[Array]:
        """The same, with each row of thetas as the kernels' parameters."""
        return (self.covariance(kernels_at(kernels, theta)) for theta in thetas)


@dataclass(frozen=True, eq=False)
class Noise:
    """Independent noise of the variances `known` (n,) + `shares` (n, k) @ σ², with k standard deviations σ to learn."""

    known: Array
    shares: Array

    def variance(self, log_std: Array) -> Array:
        return self.known + np.exp(2 * log_std) @ self.shares.T


class Criterion(Enum):
    """How the constraints c, which are the `given` rows, enter the likelihood of the readings y.

    -log p(c) is the misfit cᵀK⁻¹c / 2 plus log det K / 2. The misfit asks that the prior be able to meet the
    constraints. The determinant rewards a prior under which they are no surprise, such as the one of amplitude zero.
    """

    JOINT = auto()
    """-log p(y, c)."""
    CONDITIONAL = auto()
    """-log p(y | c)."""
    CONDITIONAL_WITH_MISFIT = auto()
    """-log p(y | c) + cᵀK⁻¹c / 2."""


@dataclass(frozen=True, eq=False)
class DenseModel(GaussianModel):
    """values = functionals + noise.

    The first `given` rows are constraints. Each row has the share `jitter` of its prior variance as further noise.
    """

    functionals: Functionals
    values: Array
    noise: Noise
    given: int = 0
    criterion: Criterion = Criterion.CONDITIONAL
    jitter: float = JITTER

    @property
    def rows(self) -> int:
        return len(self.values)

    def likelihood(self, theta: Array) -> Any:
        if not self.rows:
            return 0.0
        log_noise = theta[self.kernel_parameters :]
        cov = _value_covariance(self.functionals.covariance(self.kernels_at(theta)), log_noise, self)
        return negative_log_likelihood(cov, self.values, *self._left_out)

    def likelihoods(self, thetas: Array) -> Array:
        if not self.rows:
            return np.zeros(len(thetas))
        return np.array([factored_likelihood(lower, self.values, *self._left_out) for lower, _ in self.factors(thetas)])

    def scan(self) -> Array:
        """Length scales down to the spacing of the rows, with much and little noise."""
        prior = with_best_periods(self.likelihoods, self.hyperprior)
        rungs = np.log2(self.rows) / max(np.count_nonzero(prior.roles == "lengthscale") // (len(self.kernels) or 1), 1)
        return prior.scan(rungs)

    def factors(self, thetas: Array) -> Iterator[tuple[Array, Array]]:
        """For each row of thetas, the lower Cholesky factor of the values' covariance, and the noise's variance in it.

        Neighbours that differ only in noise share the kernels' work.
        """
        own, log_noises = np.split(thetas, [self.kernel_parameters], axis=1)
        fresh = np.append(True, np.any(own[1:] != own[:-1], axis=1))
        covariances = self.functionals.covariances(self.kernels, own[fresh])
        for log_noise, is_fresh in zip(log_noises, fresh, strict=True):
            if is_fresh:
                signal = next(covariances)
            variance = self._noise_variance(log_noise, signal)
            yield cholesky(_plus_diagonal(signal, variance)), variance

    def condition(self, theta: Array) -> Conditioning:
        lower, variance = next(self.factors(theta[None]))
        return Conditioning(lower, variance, lapack_result(*lapack.dpotrs(lower, self.values, lower=True)))

    @property
    def _left_out(self) -> tuple[int, int]:
        """How many rows are left out of the determinant, and out of the misfit."""
        given = 0 if self.criterion is Criterion.JOINT else self.given
        return given, given if self.criterion is Criterion.CONDITIONAL else 0

    def _noise_variance(self, log_noise: Array, signal: Array) -> Array:
        return jittered(self.noise.variance(log_noise), signal.diagonal(), self.jitter)


@dataclass(frozen=True, eq=False)
class Conditioning:
    """With K = lower lowerᵀ the covariance of the values, `noise_variance` included: `weights` = K⁻¹ values."""

    lower: Array
    noise_variance: Array
    weights: Array


def _plus_diagonal(matrix: Array, diagonal: Array) -> Array:
    total = matrix.copy()
    total.flat[:: len(total) + 1] += diagonal
    return total


@primitive
def _value_covariance(cov: Array, log_noise: Array, model: DenseModel) -> Array:
    return _plus_diagonal(cov, model._noise_variance(log_noise, cov))


defvjp(
    _value_covariance,
    lambda _, __, ___, model: lambda g: _plus_diagonal(g, model.jitter * g.diagonal()),
    lambda _, __, log_noise, model: lambda g: 2 * np.exp(2 * log_noise) * (g.diagonal() @ model.noise.shares),
)
