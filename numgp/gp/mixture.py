"""The posterior of one function under one kernel, averaged over its hyperparameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from numgp.arrays import Array, Orders
from numgp.gp.process import grid, node_steps
from numgp.gp.readings import trend
from numgp.gp.sites import Sites, batches
from numgp.gp.training import cholesky, jittered, whiten
from numgp.kernels import Kernel
from numgp.kernels.base import Blocks, stretches
from numgp.kernels.waves import WAVES, waves
from numgp.splines import DEGREE

Normal = Callable[[int], Array]
"""m -> standard normal numbers (m, n), a column for each draw. Fewer are the first of more."""

Sampler = Callable[[Array, Orders], Array]
"""(points (p, d), orders) -> that derivative of n draws less the mean, (p, n)."""


class Regressed(ABC):
    """The posterior of a function, as a Gaussian process."""

    @property
    @abstractmethod
    def box(self) -> Array:
        """(d, 2), which holds the readings."""

    @property
    @abstractmethod
    def places(self) -> Array | None:
        """Where its band is narrowest, unless those are too many to be factorised together."""

    @abstractmethod
    def mean(self, x: Array, orders: Orders) -> Array:
        """A derivative of the mean at points (p, d)."""

    @abstractmethod
    def blocks(self, x: Array, x2: Array, paired: bool) -> Blocks:
        """(orders, orders2) -> the covariance of those derivatives: (n, m), or (n,) point by point if `paired`."""

    @abstractmethod
    def prior_variance(self, x: Array) -> Array:
        """Without the trend."""

    @abstractmethod
    def sampler(self, normal: Normal) -> Sampler:
        """Of draws whose covariance is near the posterior's: random waves, conditioned by Matheron's rule."""

    def at_once(self, count: int) -> int:
        """Of so many points in a local order, how many it had best be asked about at a time."""
        return count

    def moments(self, x: Array, intervals: Array | None = None) -> tuple[Array, Array, float]:
        """The mean, the covariance and the prior's variance at points, which may be grid(box, intervals)."""
        plain = (0,) * len(self.box)
        return self.mean(x, plain), self.blocks(x, x, paired=False)(plain, plain), self.prior_variance(x).max()


@dataclass(frozen=True, eq=False)
class Mixture(Regressed):
    """The Gaussian process with the mean and the covariance of a mixture of posteriors.

    With the probability `weights[i]`, the kernel has the parameters `thetas[i]`, and `values` are the `sites`, or `mix`
    times them, plus noise of the variances `noise_variances[i]`. The weights `centre` of the functions in `trend` are
    added to the mean.

    With K the covariance of the values y, and q their covariance with the function, the mean is E[qᵀK⁻¹y], and the
    covariance is E[k - qᵀK⁻¹q] plus the scatter of the means.
    """

    kernel: Kernel
    thetas: Array
    weights: Array
    sites: Sites
    values: Array
    noise_variances: Array
    centre: Array
    mix: Array | None = None

    @property
    def box(self) -> Array:
        return self.sites.box

    @property
    def places(self) -> Array:
        return self.sites.points

    def select(self, rows: Array) -> Mixture:
        """The posterior given only some rows."""
        noises = self.noise_variances[:, rows]
        return replace(self, sites=self.sites.select(rows), values=self.values[rows], noise_variances=noises)

    def mean(self, x: Array, orders: Orders) -> Array:
        shift = np.einsum("spn,sn->p", self.sites.crosses(self.kernel, self.thetas, x, orders), self._site_weights)
        return trend(x, self.box, orders) @ self.centre + shift

    def blocks(self, x: Array, x2: Array, paired: bool) -> Blocks:
        left = cache(lambda orders: self._factors(x, orders)[1:])
        right = left if x2 is x else cache(lambda orders: self._factors(x2, orders)[1:])

        def block(a: Orders, b: Orders) -> Array:
            gained, lost = (
                np.einsum("ip,ip->p", one, other) if paired else one.T @ other
                for one, other in zip(left(a), right(b), strict=True)
            )
            if paired:
                return self.prior_variance(x, a, b) + gained - lost
            return _average(self.kernel, self.thetas, self.weights, x, x2, a, b) + gained - lost

        return block

    def prior_variance(self, x: Array, orders: Orders | None = None, orders2: Orders | None = None) -> Array:
        return self.weights @ [self.kernel.with_parameters(theta).diagonal(x, orders, orders2) for theta in self.thetas]

    def marginals(self, sites: Sites) -> Array:
        """The mean and the variance (2, p) of rows that are one derivative each."""
        found = np.empty((2, len(sites)))
        for orders, rows, c in sites.kinds:
            (mean, gained, lost), x = self._factors(sites.points[rows], orders), sites.points[rows]
            variance = self.prior_variance(x, orders, orders) + np.sum(gained**2, 0) - np.einsum("ip,ip->p", lost, lost)
            found[:, rows] = c * mean, c**2 * variance
        return found

    def moments(self, x: Array, intervals: Array | None = None) -> tuple[Array, Array, float]:
        if intervals is None:
            return super().moments(x)
        mean, gained, lost = self._factors(x, (0,) * len(self.box))
        prior = prior_cov(self.kernel, self.thetas, self.weights, self.box, intervals) + gained.T @ gained
        return mean, prior - lost.T @ lost, prior.diagonal().max()

    def sampler(self, normal: Normal) -> Sampler:
        """The waves are those of all members, and are conditioned under the average kernel, which is theirs."""
        width = self.features(self.sites.points[:1], (0,) * len(self.box)).shape[1]
        return self.conditioned(*np.split(normal(width + len(self.values)), [width]))

    def conditioned(self, on_features: Array, on_noise: Array) -> Sampler:
        """For these standard normal weights of the `features`, and of the noise of each row."""
        seen = np.zeros((len(self.sites), on_noise.shape[1]))
        for orders, rows, c in self.sites.kinds:
            seen[rows] += c[:, None] * (self.features(self.sites.points[rows], orders) @ on_features)
        seen = seen if self.mix is None else self.mix @ seen
        noise = np.sqrt(self.weights @ self.noise_variances)[:, None] * on_noise
        solved = cho_solve((self._average_lower, True), seen + noise)
        solved = solved if self.mix is None else self.mix.T @ solved

        def draws(x: Array, orders: Orders) -> Array:
            cross = np.tensordot(self.weights, self.sites.crosses(self.kernel, self.thetas, x, orders), 1)
            return self.features(x, orders) @ on_features - cross @ solved

        return draws

    @cached_property
    def _average_lower(self) -> Array:
        if len(self.weights) == 1:
            return self._lowers[0]
        roots = np.hstack([np.sqrt(weight) * lower for weight, lower in zip(self.weights, self._lowers, strict=True)])
        return cholesky(roots @ roots.T)

    def features(self, x: Array, orders: Orders) -> Array:
        """A derivative of features (p, m) whose inner products are near the prior's covariance."""
        return np.hstack([waves(self._for_waves, x)(orders), self.sites.trend_at(x, orders)])

    def _factors(self, x: Array, orders: Orders) -> tuple[Array, Array, Array]:
        """The mean (p,), and G and L with p columns each, such that the covariance is E[k] + GᵀG - LᵀL."""
        crosses, roots = self.sites.crosses(self.kernel, self.thetas, x, orders), np.sqrt(self.weights)[:, None]
        crosses = crosses if self.mix is None else crosses @ self.mix.T
        white = [whiten(lower, q.T) for lower, q in zip(self._lowers, crosses, strict=True)]
        means = np.array([values @ each for values, each in zip(self._white_values, white, strict=True)])
        mean = self.weights @ means
        gained = np.vstack([roots * (means - mean), self.sites.trend_at(x, orders).T])
        lost = np.vstack([root * each for root, each in zip(roots, white, strict=True)]) if len(white) > 1 else white[0]
        return mean + trend(x, self.box, orders) @ self.centre, gained, lost

    @cached_property
    def _lowers(self) -> list[Array]:
        covs = self.sites.covariances(self.kernel, self.thetas)
        covs = covs if self.mix is None else self.mix @ covs @ self.mix.T
        diagonals = np.einsum("sii->si", covs)
        diagonals += jittered(self.noise_variances, diagonals)
        return [cholesky(cov.T) for cov in covs]

    @cached_property
    def _white_values(self) -> Array:
        return np.array([whiten(lower, self.values) for lower in self._lowers])

    @cached_property
    def _site_weights(self) -> Array:
        """Each member's probability times mixᵀK⁻¹y."""
        pairs = zip(self._lowers, self._white_values, strict=True)
        solved = self.weights[:, None] * [whiten(lower, white, transposed=True) for lower, white in pairs]
        return solved if self.mix is None else solved @ self.mix

    @cached_property
    def _for_waves(self) -> Any:
        """The kernel with one member's parameters for each wave."""
        members = np.searchsorted(np.cumsum(self.weights), (np.arange(WAVES) + 0.5) / WAVES)
        return self.kernel.with_parameters(self.thetas[members].T if len(self.thetas) > 1 else self.thetas[0])


def _average(kernel: Kernel, thetas: Array, weights: Array, x: Array, x2: Array, *orders: Orders) -> Array:
    total = np.zeros((len(x), len(x2)))
    for some in batches(len(x), len(x2)):
        for each in batches(len(thetas), total[some].size):
            total[some] += np.tensordot(weights[each], kernel.for_each(thetas[each], x[some], x2, *orders), 1)
    return total


def prior_cov(kernel: Kernel, thetas: Array, weights: Array, box: Array, intervals: Array) -> Array:
    """A kernel on grid(box, intervals), averaged over its parameters. A stationary term is evaluated once a lag."""
    if len(kernel.terms) > 1 and not kernel.stationary:
        parts = stretches(kernel.terms)
        return np.sum([prior_cov(term, thetas[:, part], weights, box, intervals) for term, part in parts], axis=0)
    if not kernel.stationary:
        return _average(kernel, thetas, weights, grid(box, intervals), grid(box, intervals))
    lags = grid(box - box[:, :1], intervals, lambda n: np.arange(DEGREE * n + 1))
    index = np.zeros((1, 1), np.int32)
    for n in intervals.tolist():
        apart = np.abs(np.subtract.outer(node_steps(n), node_steps(n))).astype(np.int32)
        index = (index[:, None, :, None] * (DEGREE * n + 1) + apart[:, None]).reshape(len(index) * len(apart), -1)
    return _average(kernel, thetas, weights, lags[:1], lags)[0, index]
