"""The dense model of one function that is read through its derivatives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import sparse

from numgp.arrays import Array, Orders
from numgp.gp.compression import Statistics
from numgp.gp.dense import Conditioning, DenseModel, Functionals, Noise
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.outliers import Forecast
from numgp.gp.readings import Readings, trend
from numgp.gp.training import WithSlope, central_differences, stacked_likelihoods, whiten
from numgp.kernels import Kernel

_BATCH = 60_000  # entries of kernel matrices made at once: few enough to stay in the cache
_JUDGED = 2200  # readings, those missed most, whose variance is computed. Among more, each has little leverage.
_SMALL = 8_000  # entries times hyperparameters: up to here, autograd's overhead outweighs a stencil of kernel matrices


@dataclass(frozen=True, eq=False)
class Derivatives(Functionals):
    """D^orders f at `sites[orders]`, where f is a process plus the functions in `trend` on the box.

    `trend_std` (1 + d,) is the prior standard deviation of their weights.
    """

    box: Array
    sites: Mapping[Orders, Array]
    trend_std: Array

    @cached_property
    def trends(self) -> Array:
        """The functionals (m, 1 + d) of the trend."""
        return np.vstack([self.trend_at(points, orders) for orders, points in self.sites.items()])

    @cached_property
    def _trend_covariance(self) -> Array:
        return self.trends @ self.trends.T

    def covariance(self, kernels: Sequence[Kernel]) -> Array:
        return self._assemble(kernels[0])

    def covariances(self, kernels: Sequence[Kernel], thetas: Array) -> Iterator[Array]:
        for batch in batches(thetas, len(self.trends) ** 2):
            yield from self.stacked(kernels[0], batch)

    def stacked(self, kernel: Kernel, thetas: Array) -> Array:
        """The covariances (s, m, m) for the rows of thetas, made at once."""
        return self._assemble(partial(kernel.for_each, thetas))

    def crosses(self, kernel: Kernel, thetas: Array, points: Array, by: Orders) -> Iterator[Array]:
        """For each row of thetas, the covariance (m, p) with D^by f at the points."""
        of_trend = self.trends @ self.trend_at(points, by).T
        for batch in batches(thetas, of_trend.size):
            parts = [kernel.for_each(batch, x, points, orders, by) for orders, x in self.sites.items()]
            yield from np.hstack(parts) + of_trend

    def trend_at(self, points: Array, by: Orders) -> Array:
        """D^by of the trend (p, 1 + d), for standard normal weights."""
        return trend(points, self.box, by) * self.trend_std

    def _assemble(self, block: Callable[..., Array]) -> Array:
        """The covariance for a kernel, or for a stack of them."""
        groups = list(self.sites.items())
        blocks: list[list[Array]] = [[] for _ in groups]
        for (i, (orders, x)), (j, (orders2, x2)) in itertools.product(enumerate(groups), repeat=2):
            blocks[i].append(anp.swapaxes(blocks[j][i], -1, -2) if j < i else block(x, x2, orders, orders2))
        if len(groups) == 1:
            return blocks[0][0] + self._trend_covariance
        return anp.concatenate([anp.concatenate(row, axis=-1) for row in blocks], axis=-2) + self._trend_covariance


@dataclass(frozen=True, eq=False)
class FunctionModel(DenseModel):
    """The dense model of one function, whose typical size is `spread`."""

    functionals: Derivatives
    spread: float = 1.0

    def with_slope(self) -> WithSlope | None:
        return central_differences(self.likelihoods, self.hyperprior) if self._is_small else None

    def likelihoods(self, thetas: Array) -> Array:
        if not self._is_small:
            return super().likelihoods(thetas)
        own, log_noises = thetas[:, : self.kernel_parameters], thetas[:, self.kernel_parameters :]
        signal, floor = self._signal(self.functionals.stacked(self.kernels[0], own))
        signal[:, range(self.rows), range(self.rows)] += self._noise_variance(log_noises, floor)
        try:
            scores = stacked_likelihoods(signal, self.values, *self._left_out)
        except np.linalg.LinAlgError:  # Rounding calls for a jitter in some.
            return super().likelihoods(thetas)
        return scores + self.noise.leftover_likelihood(log_noises)

    @cached_property
    def _is_small(self) -> bool:
        return 0 < len(self.hyperprior) * len(self.functionals.trends) ** 2 <= _SMALL

    def forecasts(self, theta: Array, sets: Sequence[Readings], wild: Sequence[Array]) -> list[Forecast]:
        """Of the sets of readings that the model holds but for the `wild` ones, at the hyperparameters theta."""
        (kernel,), fitted = self.kernels_at(theta), self.condition(theta)
        learned = iter(np.exp(theta[self.kernel_parameters :]))
        noises = [next(learned) if one.noise_std is None else one.noise_std for one in sets]
        return [self._forecast(kernel, fitted, *each) for each in zip(sets, noises, wild, strict=True)]

    def _forecast(
        self, kernel: Kernel, fitted: Conditioning, readings: Readings, noise_std: Array, wild: Array
    ) -> Forecast:
        def crosses(rows: Array) -> Iterator[Array]:
            for part in batches(rows, len(self.functionals.trends)):
                each = (self.functionals.crosses(kernel, kernel.parameters[None], x[part], by) for by, _ in terms)
                yield np.sum([c[part] * next(cross) for (_, c), cross in zip(terms, each, strict=True)], axis=0)

        x, terms = readings.points, [(orders, np.asarray(c)) for orders, c in readings.terms.items()]
        weights = fitted.weights if self.mix is None else fitted.weights @ self.mix
        residual = readings.values - np.concatenate([weights @ q for q in crosses(np.arange(len(x)))])
        prior = np.sum((readings.of_trend(self.functionals.box) * self.functionals.trend_std) ** 2, axis=1)
        prior += sum(c * c2 * kernel.diagonal(x, orders, orders2) for orders, c in terms for orders2, c2 in terms)
        noise_variance = noise_std**2 + self.jitter * prior
        worst = np.argsort(np.log(noise_variance + 1e-300) / 2 - np.log(np.abs(residual) + 1e-300))[:_JUDGED]
        white = (whiten(fitted.lower, q if self.mix is None else self.mix @ q) for q in crosses(worst))
        known = prior[worst] - np.concatenate([np.sum(each**2, axis=0) for each in white])
        variance = np.full(len(x), np.median(known))
        variance[worst] = known
        return Forecast.of_posterior(residual, variance, noise_variance, wild)

    @classmethod
    def stack(
        cls,
        kernel: Kernel,
        hyperprior: Hyperprior,
        conditions: Sequence[Statistics],
        readings: Sequence[Statistics],
        box: Array,
        trend_std: Array,
        spread: float,
    ) -> FunctionModel:
        parts = [*conditions, *readings]
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        sites, mix = _sites_and_mix(parts, starts)
        learned = [part for part in parts if part.learned]
        shares = [np.concatenate([part.variance * (part is owner) for part in parts]) for owner in learned]
        noise = Noise(
            np.concatenate([part.variance * (not part.learned) for part in parts]),
            np.reshape(shares, (len(learned), starts[-1])).T,
            np.array([part.leftover for part in learned]),
            np.array([part.misfit for part in learned]),
        )
        values, functionals = np.concatenate([part.values for part in parts]), Derivatives(box, sites, trend_std)
        return cls((kernel,), hyperprior, functionals, values, noise, mix, starts[len(conditions)], spread=spread)


def _sites_and_mix(parts: Sequence[Statistics], starts: Array) -> tuple[dict[Orders, Array], Any]:
    """The sites of all parts, and the matrix from them to the rows, which begin at `starts`. None is the identity."""
    kinds = sorted({orders for part in parts for orders in part.sites})
    sites = {orders: np.vstack([part.sites[orders] for part in parts if orders in part.sites]) for orders in kinds}
    if len(kinds) == 1 and all(block.ndim == 1 and np.all(block == 1) for part in parts for block in part.mix.values()):
        return sites, None
    columns = []
    for orders, (part, start) in itertools.product(kinds, zip(parts, starts, strict=False)):
        if (block := part.mix.get(orders)) is not None:
            columns.append(np.zeros((starts[-1], len(part.sites[orders]))))
            columns[-1][start : start + len(part.values)] = np.diag(block) if block.ndim == 1 else block
    mix = np.hstack(columns)
    # Below this share, sparse products are the quicker.
    return sites, sparse.csc_array(mix) if np.count_nonzero(mix) < mix.size / 200 else mix


def batches(rows: Array, entries_each: int) -> list[Array]:
    """The rows in groups whose kernel matrices are made at once."""
    size = max(_BATCH // max(entries_each, 1), 1)
    return [rows[start : start + size] for start in range(0, len(rows), size)]
