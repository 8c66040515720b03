"""The posterior of one function, averaged over the hyperparameters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from numgp.arrays import Array, Orders
from numgp.gp.function_model import Derivatives, FunctionModel, batches
from numgp.gp.process import grid, node_steps
from numgp.gp.readings import trend
from numgp.gp.training import Mode, cholesky, whiten
from numgp.kernels.base import Blocks, Kernel
from numgp.kernels.waves import WAVES, waves
from numgp.splines import DEGREE


@dataclass(frozen=True, eq=False)
class Mixture:
    """The Gaussian process with the mean and the covariance of a mixture of posteriors.

    With the probability `weights[i]`, the kernel has the parameters `thetas[i]`, and `values` are `mix` times the
    `functionals` plus noise of the variances `noise_variances[i]`. `kernel` is the likeliest, and `noise_std` the mean
    of each learned noise. The weights `centre` of the functions in `trend` are added to the mean.

    With K the covariance of the values y, and q their covariance with the function, the mean is E[qᵀK⁻¹y], and the
    covariance is E[k - qᵀK⁻¹q] plus the scatter of the means.
    """

    kernel: Kernel
    thetas: Array
    weights: Array
    functionals: Derivatives
    mix: Any
    values: Array
    noise_variances: Array
    noise_std: Array
    centre: Array

    @classmethod
    def of(cls, model: FunctionModel, mode: Mode, centre: Array) -> Mixture:
        thetas, weights = model.average(mode)
        lowers, variances = zip(*model.factors(thetas), strict=True)
        (kernel,), (own, log_noises) = model.kernels_at(mode.theta), np.split(thetas, [model.kernel_parameters], axis=1)
        noises = np.array(variances), weights @ np.exp(log_noises)
        mixture = cls(kernel, own, weights, model.functionals, model.mix, model.values, *noises, centre)
        vars(mixture)["_lowers"] = lowers  # They are at hand here, but too large for a file.
        return mixture

    @property
    def box(self) -> Array:
        return self.functionals.box

    def mean(self, x: Array, orders: Orders) -> Array:
        """A derivative of the mean at points (p, d)."""
        crosses = self.functionals.crosses(self.kernel, self.thetas, x, orders)
        shift = sum(weights @ cross for weights, cross in zip(self._site_weights, crosses, strict=True))
        return trend(x, self.box, orders) @ self.centre + shift

    def blocks(self, x: Array, x2: Array, paired: bool) -> Blocks:
        """(orders, orders2) -> the covariance of those derivatives: (n, m), or (n,) point by point if `paired`."""
        left = cache(lambda orders: self._factors(x, orders)[1:])
        right = left if x2 is x else cache(lambda orders: self._factors(x2, orders)[1:])

        def block(a: Orders, b: Orders) -> Array:
            gained, lost = (
                np.sum(one * other, axis=0) if paired else one.T @ other
                for one, other in zip(left(a), right(b), strict=True)
            )
            if paired:
                return self.prior_variance(x, a, b) + gained - lost
            return _average(self.kernel, self.thetas, self.weights, x, x2, a, b) + gained - lost

        return block

    def prior_variance(self, x: Array, orders: Orders | None = None, orders2: Orders | None = None) -> Array:
        """The diagonal of E[k]."""
        return self.weights @ [self.kernel.with_parameters(theta).diagonal(x, orders, orders2) for theta in self.thetas]

    def features(self, x: Array) -> Callable[[Orders], Array]:
        """orders -> that derivative of features (n, m) whose inner products are near the covariance.

        They are random waves of all members, conditioned by Matheron's rule under the heaviest.
        """
        kernel, at_sites = self._waves
        jet = waves(kernel, x)

        def derivative(orders: Orders) -> Array:
            (cross,) = self.functionals.crosses(self.kernel, self.thetas[:1], x, orders)
            prior = np.hstack([jet(orders), self.functionals.trend_at(x, orders), np.zeros((len(x), len(self.values)))])
            return prior - self._mixed(cross).T @ at_sites

        return derivative

    def moments(self, intervals: Array) -> tuple[Array, Array, float]:
        """On a grid, the mean less the centre, the covariance, and the prior's variance."""
        mean, gained, lost = self._factors(grid(self.box, intervals), (0,) * len(self.box))
        prior = prior_cov(self.kernel, self.thetas, self.weights, self.box, intervals) + gained.T @ gained
        return mean, prior - lost.T @ lost, prior.diagonal().max()

    def _factors(self, x: Array, orders: Orders) -> tuple[Array, Array, Array]:
        """E[qᵀK⁻¹y] (p,), and G and L with p columns each, such that the covariance is E[k] + GᵀG - LᵀL."""
        crosses, roots = self.functionals.crosses(self.kernel, self.thetas, x, orders), np.sqrt(self.weights)[:, None]
        white = np.array([whiten(lower, self._mixed(q)) for lower, q in zip(self._lowers, crosses, strict=True)])
        means = np.einsum("sr,srp->sp", self._white_values, white)
        mean = self.weights @ means
        gained = np.vstack([roots * (means - mean), self.functionals.trend_at(x, orders).T])
        return mean, gained, (roots[:, None] * white).reshape(-1, len(x))

    def _mixed(self, of_functionals: Array) -> Array:
        return of_functionals if self.mix is None else self.mix @ of_functionals

    @cached_property
    def _lowers(self) -> list[Array]:
        pairs = zip(self.functionals.covariances([self.kernel], self.thetas), self.noise_variances, strict=True)
        return [cholesky(self._mixed(self._mixed(cov).T) + np.diag(variance)) for cov, variance in pairs]

    @cached_property
    def _white_values(self) -> Array:
        return np.array([whiten(lower, self.values) for lower in self._lowers])

    @cached_property
    def _site_weights(self) -> Array:
        """Each member's probability times mixᵀK⁻¹y."""
        solved = self.weights[:, None] * [cho_solve((lower, True), self.values) for lower in self._lowers]
        return solved if self.mix is None else solved @ self.mix

    @cached_property
    def _waves(self) -> tuple[Kernel, Array]:
        """The kernel with one member's parameters for each wave, and K⁻¹ times the values of each feature."""
        members = np.searchsorted(np.cumsum(self.weights), (np.arange(WAVES) + 0.5) / WAVES)
        kernel = self.kernel.with_parameters(self.thetas[members].T)
        own = np.vstack([waves(kernel, x)(orders) for orders, x in self.functionals.sites.items()])
        noise = np.diag(np.sqrt(self.noise_variances[0]))
        values = np.hstack([self._mixed(np.hstack([own, self.functionals.trends])), noise])
        return kernel, cho_solve((self._lowers[0], True), values)


def _average(kernel: Kernel, thetas: Array, weights: Array, x: Array, x2: Array, *orders: Orders) -> Array:
    total = np.zeros((len(x), len(x2)))
    for batch in batches(np.arange(len(thetas)), total.size):
        total += np.tensordot(weights[batch], kernel.for_each(thetas[batch], x, x2, *orders), 1)
    return total


def prior_cov(kernel: Kernel, thetas: Array, weights: Array, box: Array, intervals: Array) -> Array:
    """A kernel on grid(box, intervals), averaged over its parameters. A stationary one is evaluated once a lag."""
    if not kernel.stationary:
        return _average(kernel, thetas, weights, grid(box, intervals), grid(box, intervals))
    lags = grid(box - box[:, :1], intervals, lambda n: np.arange(DEGREE * n + 1))
    index = np.zeros((1, 1), np.int32)
    for n in intervals.tolist():
        apart = np.abs(np.subtract.outer(node_steps(n), node_steps(n))).astype(np.int32)
        index = (index[:, None, :, None] * (DEGREE * n + 1) + apart[:, None]).reshape(len(index) * len(apart), -1)
    return _average(kernel, thetas, weights, lags[:1], lags)[0, index]
