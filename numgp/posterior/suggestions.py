"""The further readings that would narrow a prediction most."""

from __future__ import annotations

from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.posterior.prediction import Prediction
from numgp.problem.data import as_count, as_floats

# Candidates times the entries of a target, and a target's entries alone.
_MOST_PAIRS, _MOST_TARGETS = 50_000_000, 5_000


def best_readings(candidates: Prediction, target: Prediction, noise_std: Any, n: Any) -> tuple[Array, Array]:
    """The flat numbers of n different candidates, and the target's root mean variance after each.

    Each is the one whose linear update lowers that most, given those before it.
    """
    variances, before, n = np.ravel(candidates.std) ** 2, np.ravel(target.std) ** 2, as_count(n, "n")
    noise = as_floats(noise_std, "noise_std")
    if noise.shape not in ((), (1,), np.shape(candidates.std)) or not np.all(noise >= 0):
        raise InputError(
            f"Expected noise_std as a number not below 0, or one for each candidate, but got {noise_std!r}."
        )
    if n > variances.size:
        raise InputError(f"Each candidate is read once at most, but n = {n} exceeds their number, {variances.size}.")
    if not 0 < before.size <= _MOST_TARGETS or before.size * variances.size > _MOST_PAIRS:
        raise InputError(f"A target may have 1 to {_MOST_TARGETS:,} values, and {_MOST_PAIRS:,} times the candidates.")
    cross, left, picks, stds = candidates.covariance_with(target), before.sum(), list[int](), []
    # An exact reading of what is known exactly tells nothing.
    totals, factors = variances + noise.ravel() ** 2 + 1e-12 * variances.max() + 1e-300, np.empty((variances.size, 0))
    for _ in range(n):
        gains = np.sum(cross**2, axis=1) / totals
        gains[picks] = -1
        picks.append(pick := int(gains.argmax()))
        stds.append(np.sqrt(max(left := left - gains[pick], 0) / before.size))
        if len(picks) < n:
            among = candidates.covariance_with(candidates, np.array([pick]))[:, 0] - factors @ factors[pick]
            factor = among / np.sqrt(totals[pick])
            cross = cross - np.outer(factor, cross[pick]) / np.sqrt(totals[pick])
            totals, factors = np.maximum(totals - factor**2, 1e-12 * totals), np.column_stack([factors, factor])
    return np.array(picks), np.array(stds)
