"""Training and prediction within one step: the formulas of the slides.

n data y have the prior covariance K, noise included. q (n, p) is their covariance with p values of the new state, and
k (p, p) is the prior covariance of those. The data are themselves uncertain: y ~ N(μ, Σ), with Σ = F Fᵀ.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.linalg import lapack

from numgp.arrays import Array
from numgp.engines.kernel.blocks import PointOutputs, covariance
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.training import JITTER, learn, negative_log_likelihood, whiten
from numgp.kernels import Kernel

NEGLIGIBLE = 1e-3
"""A share of the band that a step may drop. Variances add, so a thousand steps lose a thousandth of the variance."""


@dataclass(frozen=True)
class StepPrior:
    """The kernel of each prior, and once it is trained, the noise σ on the artificial data of each state."""

    kernels: Mapping[str, Kernel]
    noise_std: Array | None = None


@dataclass(frozen=True)
class StepData:
    """The outputs that the data are values of, μ (n,) and F (n, r).

    The conditions come first: those on the sides, and equations without a time derivative. The artificial data follow,
    and `states` numbers the state of each.
    """

    rows: PointOutputs
    mean: Array
    factor: Array
    states: Array

    @property
    def conditions(self) -> int:
        return self.mean.size - self.states.size


def data_covariance(prior: StepPrior, data: StepData) -> Any:
    """K = the blocks between all data + σ² I, with a σ for each state; shape (n, n).

    The conditions have no σ. Their noise is in Σ already, and a trained one would let the step give them up.
    """
    assert prior.noise_std is not None
    noise_std = anp.concatenate([np.zeros(data.conditions), prior.noise_std[data.states]])
    blocks = covariance(prior.kernels, data.rows, data.rows)
    return blocks * (1 + JITTER * np.eye(data.mean.size)) + anp.diag(noise_std**2)


def training_objective(cov: Array, data: StepData) -> Any:
    """½ μᵀ K⁻¹ μ + ½ tr(K⁻¹ Σ) + ½ log |2π K|, less the same for the conditions alone.

    That is -log p(artificial data | conditions), averaged over y. Without the trace, a mean that is smoother than its
    band trains a kernel that smooths the band away. Without the conditioning, zeros on the sides train a zero kernel.
    """

    def trace(count: int) -> Any:
        factor = data.factor[:count]
        return anp.sum(factor * anp.linalg.solve(cov[:count, :count], factor)) if factor.any() else 0.0

    at_mean = negative_log_likelihood(cov, data.mean, data.conditions)
    return at_mean + (trace(data.mean.size) - trace(data.conditions)) / 2


def trained(prior: StepPrior, data: StepData, box: Array, spreads: Mapping[str, float], sites: int) -> StepPrior:
    """The likeliest kernels and noises, looked for from the last step's.

    `spreads` are the priors' typical sizes. Length scales below the spacing of so many `sites` are unlikely.
    """
    kernels = {name: kernel.scaled_to(box, spreads[name]) for name, kernel in prior.kernels.items()}
    parts = [Hyperprior.of_kernel(kernel, box, spreads[name], sites) for name, kernel in kernels.items()]
    diagonal = covariance(kernels, data.rows, data.rows).diagonal()[data.conditions :]
    variances = np.bincount(data.states, diagonal) / np.bincount(data.states)
    hyperprior = Hyperprior.joint([*parts, Hyperprior.of_noises(np.sqrt(variances))])
    ends = np.cumsum([len(part) for part in parts])

    def prior_at(theta: Array) -> StepPrior:
        shares = zip(kernels.items(), parts, ends, strict=True)
        moved = {name: kernel.with_parameters(theta[end - len(part) : end]) for (name, kernel), part, end in shares}
        return StepPrior(moved, anp.exp(theta[ends[-1] :]))

    def likelihood(theta: Array) -> Any:
        return training_objective(data_covariance(prior_at(theta), data), data)

    if prior.noise_std is None:
        # Artificial data are values of a smooth function, so their noise is far below that of readings.
        starts = hyperprior.ladder(hyperprior.start, lengthscale=(2, 1, 0.5, 0.25), shape=(1, 10), noise=[1e-2])
    else:
        # The likelihood is flat in a noise that has once been negligible, so no gradient would raise it again.
        last = np.append(hyperprior.start[: ends[-1]], np.log(prior.noise_std))
        starts = hyperprior.ladder(last, noise=(1, 1e2, 1e4))
    return prior_at(learn(likelihood, hyperprior, starts).theta)


def posterior_mean(q: Array, lower: Array, mean: Array) -> Array:
    """qᵀ K⁻¹ μ, shape (p,), where K = lower lowerᵀ."""
    return q.T @ lapack.dpotrs(lower, mean, lower=True)[0]


def posterior_covariance(k: Array, q: Array, lower: Array, factor: Array) -> tuple[Array, Array]:
    """k - qᵀ K⁻¹ q + qᵀ K⁻¹ Σ K⁻¹ q, as the factors of its two parts: qᵀ K⁻¹ F (p, r), and one of the rest (p, s)."""
    white = whiten(lower, q)
    carried = white.T @ whiten(lower, factor) if factor.size else np.empty((len(k), 0))
    # Below the jitter's share of k, the difference is rounding.
    floor = np.maximum(JITTER * k.diagonal(), NEGLIGIBLE**2 * np.sum(carried**2, axis=1))
    return carried, _root(k - white.T @ white, floor)


def _root(cov: Array, floor: Array) -> Array:
    """A factor of a covariance with as few columns as leave each variance out by less than its floor."""
    scales = np.sqrt(np.maximum(floor, 1e-300))
    lower, pivots, rank, _ = lapack.dpstrf(cov / scales / scales[:, None], tol=1.0, lower=True)
    root = np.empty((len(cov), rank))
    root[pivots - 1] = np.tril(lower[:, :rank])
    return scales[:, None] * root
