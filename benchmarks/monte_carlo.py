"""What sampling costs at a given std error. Members lie along the first axis of an ensemble."""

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


def random_count(members, target):
    """How many random members have the median std error `target`, by resampling `members`."""
    rng, std, sizes = np.random.default_rng(0), members.std(axis=0), 2 ** np.arange(3, 10)
    errors = [np.median([relative_error(rng.choice(members, n).std(0, ddof=1), std) for _ in range(31)]) for n in sizes]
    return _count(sizes, errors, target, rate=0.5)


def sobol_count(members, sequences, target):
    """The same for quasi-random members: the start of each sequence is compared with all the other sequences."""
    groups = members.reshape(sequences, -1, *members.shape[1:])
    sizes = 2 ** np.arange(2, int(np.log2(groups.shape[1])) + 1)
    others = [np.delete(groups, index, axis=0).std(axis=(0, 1)) for index in range(sequences)]
    pairs = list(zip(groups, others, strict=True))
    errors = [np.median([relative_error(group[:n].std(axis=0), std) for group, std in pairs]) for n in sizes]
    return _count(sizes, errors, target, rate=-np.polyfit(np.log(sizes), np.log(errors), 1)[0])


def _count(sizes, errors, target, rate):
    """Interpolated between the sizes tried, and beyond them as error = size^-rate."""
    errors = np.minimum.accumulate(errors)
    if target < errors[-1]:
        return round(sizes[-1] * (errors[-1] / target) ** (1 / rate))
    return round(np.exp(np.interp(-np.log(target), -np.log(errors), np.log(sizes))))


def own_error(members, groups):
    """The std error of a reference ensemble itself, from the scatter of its independent groups."""
    stds = members.reshape(groups, -1, *members.shape[1:]).std(axis=1)
    return np.linalg.norm(stds.std(axis=0, ddof=1)) / np.sqrt(groups) / np.linalg.norm(members.std(axis=0))


def cheapest(peer, settings, bias, target):
    """The seconds and setting of the fastest `peer(*setting)` whose `bias(result)` is under half the `target`.

    So much bias adds a tenth to the std error, which is not held against the peer. The last setting always passes.
    """
    runs = [(*timed(partial(peer, *setting), 1), setting) for setting in settings]
    passed = [(seconds, setting) for seconds, result, setting in runs if bias(result) < target / 2]
    _, setting = min(passed, default=(0, settings[-1]))
    return timed(partial(peer, *setting), 2)[0], setting
