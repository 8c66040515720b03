"""Whether Markov chains have mixed: the rank-normalised diagnostics of Vehtari et al. (2021).

Draws have the shape (chains, draws, dim), and each diagnostic has the shape (dim,).
"""

import numpy as np
from scipy.special import ndtri

from numgp.arrays import Array


def split_r_hat(draws: Array) -> Array:
    """sqrt(pooled variance / variance within a half chain): near 1 once mixed, infinite if no chain has moved.

    It is the larger of the values for the draws and for their distances from the median, which see unequal spreads.
    """
    halves = _halves(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    within, pooled = np.stack([_variances(_normal_scores(values)) for values in (halves, folded)], axis=1)
    return np.sqrt(np.divide(pooled, within, out=np.full_like(pooled, np.inf), where=within > 1e-20)).max(axis=0)


def effective_sample_size(draws: Array) -> Array:
    """The bulk effective sample size, N / (1 + 2 sum_lag rho_lag); zero for a coordinate that has not moved."""
    scores = _normal_scores(_halves(draws))
    chains, length, _ = scores.shape
    within, pooled = _variances(scores)
    moved = within > 1e-20
    power = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length, axis=1)) ** 2
    autocovariance = np.fft.irfft(power.mean(axis=0), axis=0)[:length] / length
    correlation = 1 - (within - autocovariance) / np.where(moved, pooled, 1)
    correlation[0] = 1
    times = np.array([_correlation_time(column) for column in correlation.T])
    return moved * chains * length / np.maximum(times, 1 / np.log10(chains * length))


def _correlation_time(correlation: Array) -> float:
    """Geyer's sum: for a reversible chain, sums over pairs of lags are positive and fall, so the rest is noise."""
    pairs = correlation[:-2:2] + correlation[1:-1:2]
    count = np.argmax(np.append(pairs[:-1] <= 0, True))
    return 2 * np.minimum.accumulate(pairs[:count]).sum() - 1 + max(correlation[2 * count], 0)


def _halves(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Array) -> Array:
    """The normal quantile of each draw's rank among all chains; tied draws share their mean rank."""
    from scipy.stats import rankdata

    ranks = rankdata(draws.reshape(-1, draws.shape[2]), axis=0)
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def _variances(draws: Array) -> tuple[Array, Array]:
    """The mean variance within a chain, and the pooled one, which adds the variance between chains."""
    within = draws.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / draws.shape[1]) + draws.mean(axis=1).var(axis=0, ddof=1)
