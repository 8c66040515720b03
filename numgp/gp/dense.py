"""The dense solver: one Cholesky factorisation for each value of the hyperparameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
from autograd.extend import defvjp, primitive
from scipy.linalg import lapack

from numgp.arrays import Array
from numgp.gp.gaussian_model import GaussianModel, kernels_at
from numgp.gp.training import JITTER, best_starts, checked, cholesky, factored_likelihood, negative_log_likelihood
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
    """Independent noise of the variances `known` (n,) + `shares` (n, k) @ σ², with k standard deviations σ to learn.

    Of each σ, `leftover` further values, whose squares sum to `misfit`, hold that noise and nothing else.
    """

    known: Array
    shares: Array
    leftover: Array = field(default_factory=lambda: np.zeros(1))
    misfit: Array = field(default_factory=lambda: np.zeros(1))

    def variance(self, log_std: Array) -> Array:
        return self.known + np.exp(2 * log_std) @ self.shares.T

    def leftover_likelihood(self, log_std: Array) -> Any:
        """-log p(the leftover values), for log σ (k,) or for each row of (s, k)."""
        return _leftover_likelihood(log_std, self)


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
    """values = mix @ functionals + noise, where no `mix` stands for the identity.

    The first `given` rows are constraints. Each row has the share `jitter` of its prior variance as further noise.
    """

    functionals: Functionals
    values: Array
    noise: Noise
    mix: Any = None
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
        score = negative_log_likelihood(cov, self.values, *self._left_out)
        return score + self.noise.leftover_likelihood(log_noise) if self.noise.leftover.any() else score

    def likelihoods(self, thetas: Array) -> Array:
        if not self.rows:
            return np.zeros(len(thetas))
        scores = [factored_likelihood(lower, self.values, *self._left_out) for lower, _ in self.factors(thetas)]
        return scores + self.noise.leftover_likelihood(thetas[:, self.kernel_parameters :])

    def scan(self) -> Array:
        """Length scales down to the spacing of the rows, with much and little noise unless the leftover tell it."""
        prior, noise = self.hyperprior, self.noise
        prior = prior.starting_at(best_starts(self.likelihoods, prior, prior.period_scan())[0])
        rungs = np.log2(self.rows) / max(np.count_nonzero(prior.roles == "lengthscale") // (len(self.kernels) or 1), 1)
        if not (noise.shares.shape[1] and noise.leftover.all()):
            return prior.scan(rungs)
        log_noise = np.log(noise.misfit / noise.leftover + 1e-200) / 2
        return prior.starting_at(np.append(prior.start[: self.kernel_parameters], log_noise)).scan(rungs, noises=[1])

    def factors(self, thetas: Array) -> Iterator[tuple[Array, Array]]:
        """For each row of thetas, the lower Cholesky factor of the values' covariance, and the noise's variance in it.

        Neighbours that differ only in noise share the kernels' work.
        """
        own, log_noises = np.split(thetas, [self.kernel_parameters], axis=1)
        fresh = np.append(True, np.any(own[1:] != own[:-1], axis=1))
        covariances = self.functionals.covariances(self.kernels, own[fresh])
        for log_noise, is_fresh in zip(log_noises, fresh, strict=True):
            if is_fresh:
                signal, floor = self._signal(next(covariances))
            variance = self._noise_variance(log_noise, floor)
            yield cholesky(_plus_diagonal(signal, variance)), variance

    def condition(self, theta: Array) -> Conditioning:
        lower, variance = next(self.factors(theta[None]))
        return Conditioning(lower, variance, checked(*lapack.dpotrs(lower, self.values, lower=True)))

    @property
    def _left_out(self) -> tuple[int, int]:
        """How many rows are left out of the determinant, and out of the misfit."""
        given = 0 if self.criterion is Criterion.JOINT else self.given
        return given, given if self.criterion is Criterion.CONDITIONAL else 0

    @cached_property
    def _mix_squared(self) -> Any:
        return self.mix**2

    def _signal(self, cov: Array) -> tuple[Array, Array]:
        """The covariance of the values without noise, and the jitter, which follows the size of the terms summed."""
        diagonal = cov.diagonal(axis1=-2, axis2=-1)
        if self.mix is None:
            return cov, self.jitter * diagonal
        return self.mix @ (self.mix @ cov).swapaxes(-1, -2), self.jitter * (self._mix_squared @ diagonal.T).T

    def _noise_variance(self, log_noise: Array, floor: Array) -> Array:
        variance = self.noise.variance(log_noise) + floor
        # A row that nothing can move, such as an exact reading on a known side, is left out in effect.
        return np.where(variance > 0, variance, 1.0)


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
    signal, floor = model._signal(cov)
    return _plus_diagonal(signal, model._noise_variance(log_noise, floor))


def _by_covariance(g: Array, model: DenseModel) -> Array:
    if model.mix is None:
        return _plus_diagonal(g, model.jitter * g.diagonal())
    return _plus_diagonal(model.mix.T @ (model.mix.T @ g).T, model.jitter * (model._mix_squared.T @ g.diagonal()))


defvjp(
    _value_covariance,
    lambda _, __, ___, model: lambda g: _by_covariance(g, model),
    lambda _, __, log_noise, model: lambda g: 2 * np.exp(2 * log_noise) * (g.diagonal() @ model.noise.shares),
)


@primitive
def _leftover_likelihood(log_std: Array, noise: Noise) -> Any:
    return (log_std * noise.leftover + np.exp(-2 * log_std) * noise.misfit / 2).sum(axis=-1)


defvjp(
    _leftover_likelihood,
    lambda _, log_std, noise: lambda g: g * (noise.leftover - noise.misfit * np.exp(-2 * log_std)),
)
