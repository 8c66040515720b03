"""A dense Gaussian process on rows of readings: its evidence, and its posterior averaged over hyperparameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from scipy import sparse

from numgp.arrays import Array, Orders
from numgp.gaussian.process import DEGREE, EXACT, grid, node_steps
from numgp.gaussian.readings import Rows, trend
from numgp.gaussian.training import JITTER, cholesky, importance_points, negative_log_likelihood, train, whiten
from numgp.kernels import Kernel

# The hyperpriors are Student distributions of the logarithms, around typical values, with these scales.
_PRIOR_SCALES = {"lengthscale": 1.0, "amplitude": 1.0, "period": 0.5, "shape": 2.0, "noise": 1.2}
_PRIOR_TAILS = 4
_TYPICAL_NOISE = 0.3  # as a share of the readings' spread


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
                columns.append(np.zeros((starts[-1], len(part.sites[orders]))))
                columns[-1][start : start + len(part.values)] = part.mix[orders].toarray()
        mix = np.hstack(columns)
        learned = [part for part in parts if part.learned is not None]
        shares = [np.concatenate([part.variance * (part is owner) for part in parts]) for owner in learned]
        return cls(
            box=box,
            sites=sites,
            mix=sparse.csr_array(mix) if np.count_nonzero(mix) < mix.size / 200 else mix,
            values=np.concatenate([part.values for part in parts]),
            trend_std=trend_std,
            trend_rows=mix @ np.vstack([trend(points, box, orders) for orders, points in sites.items()]) * trend_std,
            known=np.concatenate([part.variance * (part.learned is None) for part in parts]),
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

    def site_cov(self, kernel: Kernel) -> Array:
        """The kernel's covariance of all the derivatives at all the sites."""
        groups = list(self.sites.items())
        blocks: list[list[Array]] = []
        for i, (orders, x) in enumerate(groups):
            blocks.append([blocks[j][i].T if j < i else kernel(x, y, orders, o) for j, (o, y) in enumerate(groups)])
        return anp.concatenate([anp.concatenate(row, axis=1) for row in blocks]) if len(groups) > 1 else blocks[0][0]

    def cross_cov(self, kernel: Kernel, points: Array) -> Array:
        """The covariance (rows, n) of the values with f at the points."""
        from_kernel = self.mix @ np.vstack([kernel(x, points, orders) for orders, x in self.sites.items()])
        return from_kernel + self.trend_rows @ (trend(points, self.box) * self.trend_std).T


@primitive
def _row_cov(site_cov: Array, log_noise: Array, design: Design) -> Array:
    cov = design.mix @ (design.mix @ site_cov).T + design._fixed_cov
    jitter = JITTER * (design._mix_squared @ site_cov.diagonal())
    cov.flat[:: len(cov) + 1] += jitter + design.shares @ np.exp(2 * log_noise)
    return cov


defvjp(
    _row_cov,
    lambda _, __, ___, design: (
        lambda g: design.mix.T @ (design.mix.T @ g).T + np.diag(JITTER * (design._mix_squared.T @ g.diagonal()))
    ),
    lambda _, __, log_noise, design: lambda g: 2 * np.exp(2 * log_noise) * (g.diagonal() @ design.shares),
)


@primitive
def _surprise(theta: Array, centres: Array, scales: Array) -> float:
    """The negative log hyperprior, up to a constant."""
    return (_PRIOR_TAILS + 1) / 2 * np.log1p(((theta - centres) / scales) ** 2 / _PRIOR_TAILS).sum()


defvjp(_surprise, lambda _, t, c, s: lambda g: g * (_PRIOR_TAILS + 1) * (t - c) / (_PRIOR_TAILS * s**2 + (t - c) ** 2))


class Model:
    """A design under a kernel. theta is the kernel's parameters, then the log of each learned noise std.

    `spread` is the field's typical size over `extent`, and `noise_units` that of each set whose noise is learned.
    """

    def __init__(self, design: Design, kernel: Kernel, extent: Array, spread: float, noise_units: Array) -> None:
        self.design, self.spread, self.extent = design, spread, extent
        self.kernel = kernel.scaled_to(extent, spread)
        self.split = len(self.kernel.roles)
        self.roles = np.array([*self.kernel.roles, *["noise"] * len(noise_units)])
        self.centres = np.append(self.kernel.typical_parameters(extent, spread), np.log(_TYPICAL_NOISE * noise_units))
        self.scales = np.array([_PRIOR_SCALES[role] for role in self.roles])
        noise_bounds = np.log(noise_units[:, None] * [0.1 * EXACT, 30])
        self.bounds = np.vstack([self.kernel.bounds(extent, spread), noise_bounds])

    def kernel_at(self, theta: Array) -> Kernel:
        return self.kernel.with_parameters(theta[: self.split])

    def objective(self, theta: Array, site_cov: Array | None = None) -> Any:
        """-log p(readings | conditions, theta) - log p(theta)."""
        design, log_noise = self.design, theta[self.split :]
        cov = _row_cov(design.site_cov(self.kernel_at(theta)) if site_cov is None else site_cov, log_noise, design)
        value = negative_log_likelihood(cov, design.values, design.given) + _surprise(theta, self.centres, self.scales)
        if design.leftover.any():
            value = value + anp.sum(design.leftover * log_noise + design.misfit / 2 * anp.exp(-2 * log_noise))
        return value

    def scan(self) -> Array:
        """The best of a ladder of length scales and noise levels, and of the kernel's own starting values."""
        design, lengths = self.design, self.roles == "lengthscale"
        rungs = np.arange(-1, np.log2(len(design.values)) / len(self.extent)) if lengths.any() else []
        own = np.append(self.kernel.parameters, self.centres[self.split :])
        ladder = [np.where(lengths, self.centres - rung * np.log(2), self.centres) for rung in rungs]
        noises = [own[self.split :] - drop for drop in ([0, 1.5, 4, 9] if len(design.leftover) else [0])]
        if len(design.leftover) and design.leftover.all():
            noises = [np.log(design.misfit / design.leftover + 1e-200) / 2]
        trials = []
        for theta in ladder if any(np.allclose(own, theta) for theta in ladder) else [own, *ladder]:
            site_cov = design.site_cov(self.kernel_at(theta))
            for log_noise in noises:
                trial = np.append(theta[: self.split], np.maximum(log_noise, self.bounds[self.split :, 0]))
                trials.append((self.objective(trial, site_cov), trial))
        return min(trials, key=lambda trial: trial[0])[1]

    def trained(self, *starts: Array) -> Fit:
        """The mode of the hyperparameters, sought from the best of these starts, or of the scan if there are none."""
        start = min((np.clip(s, *self.bounds.T) for s in starts), key=self.objective) if starts else self.scan()
        return Fit(
            self, *train(self.objective, [start], self.bounds, tolerance=max(0.01, len(self.design.values) / 3e3))
        )


@dataclass(frozen=True)
class Fit:
    """A model at the mode of its hyperparameters. The lower `score`, the better the evidence."""

    model: Model
    theta: Array
    score: float


class Mixture:
    """The posterior of f, averaged over the hyperparameters."""

    def __init__(self, fit: Fit) -> None:
        model = fit.model
        self.design = design = model.design
        # Many rows are dear to average over, and leave little doubt about the hyperparameters.
        count = 48 if len(design.values) <= 200 else 16 if len(design.values) <= 400 else 1
        thetas, self.weights = importance_points(model.objective, fit.theta, model.bounds, count)
        self.noise_std = self.weights @ np.exp(thetas[:, model.split :])
        self.kernels = [model.kernel_at(theta) for theta in thetas]
        self.lowers = [
            cholesky(_row_cov(design.site_cov(kernel), theta[model.split :], design))
            for kernel, theta in zip(self.kernels, thetas, strict=True)
        ]

    def moments(self, intervals: Sequence[int]) -> tuple[Array, Array]:
        """Mean and covariance on the grid: E[q^T K^-1 y], and E[k - q^T K^-1 q] plus the scatter of the means."""
        design = self.design
        nodes = grid(design.box, intervals)
        means, explained = [], []
        for weight, kernel, lower in zip(self.weights, self.kernels, self.lowers, strict=True):
            white = whiten(lower, design.cross_cov(kernel, nodes))
            means.append(whiten(lower, design.values) @ white)
            explained.append(np.sqrt(weight) * white)
        mean, lost = self.weights @ means, np.vstack(explained)
        gained = np.vstack(
            [np.sqrt(self.weights)[:, None] * (means - mean), (trend(nodes, design.box) * design.trend_std).T]
        )
        return mean, prior_cov(self.kernels, self.weights, design.box, intervals) + gained.T @ gained - lost.T @ lost


def prior_cov(kernels: Sequence[Kernel], weights: Array, box: Array, intervals: Sequence[int]) -> Array:
    """The weighted sum of like kernels on grid(box, intervals). Stationary ones are evaluated once for each lag."""
    if not kernels[0].stationary:
        nodes = grid(box, intervals)
        return sum(weight * kernel(nodes, nodes) for weight, kernel in zip(weights, kernels, strict=True))
    lags = grid(box - box[:, :1], intervals, lambda n: np.arange(DEGREE * n + 1))
    table = weights @ [kernel(lags[:1], lags)[0] for kernel in kernels]
    index = np.zeros((1, 1), int)
    for n in intervals:
        apart = np.abs(np.subtract.outer(node_steps(n), node_steps(n)))
        index = (index[:, None, :, None] * (DEGREE * n + 1) + apart[:, None]).reshape(len(index) * len(apart), -1)
    return table[index]
