"""Draws for Monte Carlo, and the choice of its solver. Members lie along the first axis of an ensemble."""

from functools import partial

import numpy as np
from scipy.stats import qmc

from benchmarks.cases import relative_error
from benchmarks.harness import timed


def std_error(std, members):
    return relative_error(std, members.std(axis=0, ddof=1))


def sobol_draws(prediction, sequences, length):
    """Independently scrambled Sobol sequences in a Gaussian's principal axes: shape (sequences * length, *shape)."""
    variances, axes = np.linalg.eigh(prediction.cov)
    root = (axes * np.sqrt(abs(variances)))[:, variances > 1e-10 * variances[-1]][:, ::-1]
    scores = [qmc.MultivariateNormalQMC(np.zeros(root.shape[1]), rng=seed).random(length) for seed in range(sequences)]
    return prediction.mean + (np.concatenate(scores) @ root.T).reshape(-1, *prediction.mean.shape)


def cheapest(peer, settings, bias, target):
    """The setting of the fastest `peer(*setting)` whose `bias(result)` is under half the `target`.

    So much bias adds a tenth to the std error. The last setting always passes.
    """
    runs = [(*timed(partial(peer, *setting), 1), setting) for setting in settings]
    passed = [(seconds, setting) for seconds, result, setting in runs if bias(result) < target / 2]
    return min(passed, default=(0, settings[-1]))[1]
