"""A dense Gaussian process on rows of readings: its evidence, and its posterior averaged over hyperparameters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from scipy import sparse

from numgp.arrays import Array, Orders
from numgp.gp.process import EXACT, grid, node_steps
from numgp.gp.readings import Rows, trend
from numgp.gp.training import (
    JITTER,
    cholesky,
    factored_likelihood,
    importance_points,
    negative_log_likelihood,
    train,
    whiten,
)
from numgp.kernels import Kernel
from numgp.splines import DEGREE

# The hyperpriors are Student distributions of the logarithms, around typical values, with these scales.
_PRIOR_SCALES = {"lengthscale": 1.0, "amplitude": 1.0, "period": 0.5, "shape": 2.0, "noise": 1.2}
_PRIOR_TAILS = 4
_TYPICAL_NOISE = 0.3  # as a share of the readings' spread
_BATCH = 60_000  # entries of kernel matrices made at once: few enough to stay in the cache


@dataclass(frozen=True)
class Design:
    """values = mix @ (derivatives of f at the sites) + trend_rows @ z + noise, with z ~ N(0, I).

    The first `given` rows are conditions. The noise variance is known + shares @ (the learned variances), and
    `trend_std` (1 + d,) is the prior std of the weight of each function in `trend`.
    """

    box: Array
    sites: Mapping[Orders, Array]
    mix: Array | sparse.csr_array
    values: Array
    trend_std: Array
    trend_rows: Array
    known: Array
    shares: Array
    leftover: Array
    misfit: Array
    given: int

    @classmethod
    def stack(cls, conditions: Sequence[Rows], readings: Sequence[Rows], box: Array, trend_std: Array) -> Design:
        parts = [*conditions, *readings]
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        sites, columns = {}, []
        for orders in sorted({orders for part in parts for orders in part.sites}):
            users = [(part, start) for part, start in zip(parts, starts, strict=False) if orders in part.sites]
            sites[orders] = np.vstack([part.sites[orders] for part, _ in users])
            for part, start in users:
                block = part.mix[orders]
                columns.append(np.zeros((starts[-1], len(part.sites[orders]))))
                columns[-1][start : start + len(part.values)] = np.diag(block) if block.ndim == 1 else block
        mix = np.hstack(columns)
        learned = [part for part in parts if part.learned]
        shares = [np.concatenate([part.variance * (part is owner) for part in parts]) for owner in learned]
        return cls(
            box=box,
            sites=sites,
            mix=sparse.csr_array(mix) if np.count_nonzero(mix) < mix.size / 200 else mix,
            values=np.concatenate([part.values for part in parts]),
            trend_std=trend_std,
            trend_rows=mix @ np.vstack([trend(points, box, orders) for orders, points in sites.items()]) * trend_std,
            known=np.concatenate([part.variance * (not part.learned) for part in parts]),
            shares=np.reshape(shares, (len(learned), starts[-1])).T,
            leftover=np.array([part.leftover for part in learned]),
            misfit=np.array([part.misfit for part in learned]),
            given=starts[len(conditions)],
        )

    @cached_property
    def _fixed_cov(self) -> Array:
        # The last term keeps a row that says nothing, such as 0 = 0, from being singular.
        return self.trend_rows @ self.trend_rows.T + np.diag(self.known + JITTER * (self.trend_rows**2).sum(1) + 1e-200)

    @cached_property
    def _mix_squared(self) -> Array | sparse.csr_array:
        return self.mix**2

    def site_cov(self, block: Callable[..., Array]) -> Array:
        """The covariance of all derivatives at all sites, for a kernel or for a stack of them."""
        groups = list(self.sites.items())
        blocks: list[list[Array]] = [[] for _ in groups]
        for (i, (orders, x)), (j, (orders2, x2)) in itertools.product(enumerate(groups), repeat=2):
            blocks[i].append(anp.swapaxes(blocks[j][i], -1, -2) if j < i else block(x, x2, orders, orders2))
        if len(groups) == 1:
            return blocks[0][0]
        return anp.concatenate([anp.concatenate(row, axis=-1) for row in blocks], axis=-2)

    def signal_cov(self, site_cov: Array) -> Array:
        """The covariance of the values, less the learned noise."""
        cov = self.mix @ (self.mix @ site_cov).T + self._fixed_cov
        cov.flat[:: len(cov) + 1] += JITTER * (self._mix_squared @ site_cov.diagonal())
        return cov

    def noise_cov(self, log_noise: Array) -> Array:
        return np.diag(self.shares @ np.exp(2 * log_noise))


@primitive
def _row_cov(site_cov: Array, log_noise: Array, design: Design) -> Array:
    return design.signal_cov(site_cov) + design.noise_cov(log_noise)


defvjp(
    _row_cov,
    lambda _, __, ___, design: (
        lambda g: design.mix.T @ (design.mix.T @ g).T + np.diag(JITTER * (design._mix_squared.T @ g.diagonal()))
    ),
    lambda _, __, log_noise, design: lambda g: 2 * np.exp(2 * log_noise) * (g.diagonal() @ design.shares),
)


@primitive
def _surprise(theta: Array, model: Model) -> Any:
    """For theta (..., p): the negative log hyperprior, plus the negative log likelihood of the leftover values.

    A wall against length scales below the readings' spacing keeps the kernel from passing the noise off as signal.
    """
    offset, log_noise, design = theta - model.centres, theta[..., model.split :], model.design
    student = (_PRIOR_TAILS + 1) / 2 * np.log1p((offset / model.scales) ** 2 / _PRIOR_TAILS)
    leftover = log_noise @ design.leftover + np.exp(-2 * log_noise) @ design.misfit / 2
    return (student + (model.walls * np.exp(-offset)) ** 2).sum(axis=-1) + leftover


def _surprise_slope(theta: Array, model: Model) -> Array:
    offset, design = theta - model.centres, model.design
    slope = (_PRIOR_TAILS + 1) * offset / (_PRIOR_TAILS * model.scales**2 + offset**2)
    slope -= 2 * (model.walls * np.exp(-offset)) ** 2
    slope[model.split :] += design.leftover - design.misfit * np.exp(-2 * theta[model.split :])
    return slope


defvjp(_surprise, lambda _, theta, model: lambda g: g * _surprise_slope(theta, model))


class Model:
    """A design under a kernel. theta is the kernel's parameters, then the log of each learned noise std.

    `spread` is the field's typical size over `extent`, and `noise_units` that of each set whose noise is learned.
    """

    def __init__(self, design: Design, kernel: Kernel, extent: Array, spread: float, noise_units: Array) -> None:
        self.design, self.spread = design, spread
        self.kernel = kernel.scaled_to(design.box, spread)
        self.split = len(self.kernel.roles)
        self.roles = np.array([*self.kernel.roles, *["noise"] * len(noise_units)])
        self.centres = np.append(self.kernel.typical_parameters(extent, spread), np.log(_TYPICAL_NOISE * noise_units))
        self.scales = np.array([_PRIOR_SCALES[role] for role in self.roles])
        # The spacing of the readings, in typical length scales: a quarter of the extent.
        spacing = min(4 * (len(design.values) - design.given + 1) ** (-1 / len(extent)), 0.5)
        self.walls = spacing * (self.roles == "lengthscale")
        noise_bounds = np.log(noise_units[:, None] * [0.1 * EXACT, 30])
        self.bounds = np.vstack([self.kernel.bounds(extent, spread), noise_bounds])

    def kernel_at(self, theta: Array) -> Kernel:
        return self.kernel.with_parameters(theta[: self.split])

    def objective(self, theta: Array) -> Any:
        """-log p(readings | conditions, theta) - log p(theta), for autograd."""
        design = self.design
        cov = _row_cov(design.site_cov(self.kernel_at(theta)), theta[self.split :], design)
        return negative_log_likelihood(cov, design.values, design.given) + _surprise(theta, self)

    def covariances(self, thetas: Array) -> Iterator[Array]:
        """The covariance of the values for each row of thetas. Neighbours that differ only in noise share work."""
        design, own = self.design, thetas[:, : self.split]
        fresh = np.append(True, np.any(own[1:] != own[:-1], axis=1))
        batches = _batches(own[fresh], design.mix.shape[1] ** 2)
        site_covs = (cov for batch in batches for cov in design.site_cov(partial(self.kernel.for_each, batch)))
        for theta, is_fresh in zip(thetas, fresh, strict=True):
            if is_fresh:
                signal = design.signal_cov(next(site_covs))
            yield signal + design.noise_cov(theta[self.split :])

    def objectives(self, thetas: Array) -> Array:
        """`objective` at each row of thetas."""
        design = self.design
        misfits = [factored_likelihood(cholesky(cov), design.values, design.given) for cov in self.covariances(thetas)]
        return misfits + _surprise(thetas, self)

    def moved(self, theta: Array, **factors: Sequence[float] | Array) -> Array:
        """theta with the hyperparameters of each named role times each of its factors, in all combinations."""
        masks = np.array([self.roles == role for role in factors])
        logs = [np.log(values) if mask.any() else [0.0] for values, mask in zip(factors.values(), masks, strict=True)]
        return np.clip(theta + np.array(list(itertools.product(*logs))) @ masks, *self.bounds.T)

    def best_of(self, *trials: Array) -> Fit:
        thetas = np.unique(np.clip(np.vstack(trials), *self.bounds.T), axis=0)
        scores = self.objectives(thetas)
        return Fit(self, thetas[np.argmin(scores)], float(scores.min()))

    def scan(self) -> Fit:
        """The best of a ladder of length scales and noise levels, and of the kernel's own starting values."""
        design = self.design
        centres, noise = self.centres, [1.5, 0.5, 0.1, 1e-3]
        if len(design.leftover) and design.leftover.all():
            centres, noise = np.append(centres[: self.split], np.log(design.misfit / design.leftover + 1e-200) / 2), [1]
        lengths = 0.5 ** np.arange(-1, np.log2(len(design.values)) / len(design.box) - 0.5)
        own = self.moved(np.append(self.kernel.parameters, centres[self.split :]), noise=noise)
        faint = self.moved(centres, amplitude=[0.25], noise=[3 if len(noise) > 1 else 1])
        return self.best_of(own, faint, self.moved(centres, lengthscale=lengths, noise=noise))


def _batches(rows: Array, entries_each: int) -> list[Array]:
    size = max(_BATCH // entries_each, 1)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@dataclass(frozen=True)
class Fit:
    """A model at one choice of its hyperparameters. The lower `score`, the better the evidence."""

    model: Model
    theta: Array
    score: float

    def trained(self) -> Fit:
        """The nearest mode."""
        model = self.model
        tolerance = max(0.1, len(model.design.values) / 1000)
        return Fit(model, *train(model.objective, [self.theta], model.bounds, tolerance=tolerance))


class Mixture:
    """The posterior of f, averaged over the hyperparameters."""

    def __init__(self, fit: Fit) -> None:
        self.model = model = fit.model
        rows = len(model.design.values)
        # Many rows are dear to average over, and leave little doubt about the hyperparameters.
        count = 32 if rows <= 60 else 20 if rows <= 300 else 1
        thetas, self.weights = importance_points(model.objectives, fit.theta, model.bounds, count)
        self.parameters = thetas[:, : model.split]
        self.noise_std = self.weights @ np.exp(thetas[:, model.split :])
        self.lowers = [cholesky(cov) for cov in model.covariances(thetas)]

    def moments(self, intervals: Array) -> tuple[Array, Array, float]:
        """On the grid: E[q^T K^-1 y]; E[k - q^T K^-1 q] plus the scatter of the means; and the prior's variance."""
        design, kernel = self.model.design, self.model.kernel
        nodes = grid(design.box, intervals)
        trends = (trend(nodes, design.box) * design.trend_std).T
        crosses = (
            design.mix @ cross + design.trend_rows @ trends
            for batch in _batches(self.parameters, design.mix.shape[1] * len(nodes))
            for cross in np.hstack([kernel.for_each(batch, x, nodes, orders) for orders, x in design.sites.items()])
        )
        means, explained = [], []
        for weight, lower, cross in zip(self.weights, self.lowers, crosses, strict=True):
            white = whiten(lower, cross)
            means.append(whiten(lower, design.values) @ white)
            explained.append(np.sqrt(weight) * white)
        mean, lost = self.weights @ np.array(means), np.vstack(explained)
        gained = np.vstack([np.sqrt(self.weights)[:, None] * (np.array(means) - mean), trends])
        prior = prior_cov(kernel, self.parameters, self.weights, design.box, intervals) + gained.T @ gained
        return mean, prior - lost.T @ lost, prior.diagonal().max()


def prior_cov(kernel: Kernel, thetas: Array, weights: Array, box: Array, intervals: Array) -> Array:
    """A kernel on grid(box, intervals), averaged over its parameters. A stationary one is evaluated once a lag."""

    def average(x: Array, x2: Array) -> Array:
        total = np.zeros((len(x), len(x2)))
        for batch in _batches(np.arange(len(thetas)), total.size):
            total += np.tensordot(weights[batch], kernel.for_each(thetas[batch], x, x2), 1)
        return total

    if not kernel.stationary:
        return average(grid(box, intervals), grid(box, intervals))
    lags = grid(box - box[:, :1], intervals, lambda n: np.arange(DEGREE * n + 1))
    index = np.zeros((1, 1), np.int32)
    for n in intervals.tolist():
        apart = np.abs(np.subtract.outer(node_steps(n), node_steps(n))).astype(np.int32)
        index = (index[:, None, :, None] * (DEGREE * n + 1) + apart[:, None]).reshape(len(index) * len(apart), -1)
    return average(lags[:1], lags)[0, index]
