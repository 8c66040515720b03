"""Whether what a fit leaves of the readings looks like noise. Only if it does not is a model error worth its cost."""

from __future__ import annotations

import itertools

import numpy as np
import scipy.special

from numgp.arrays import Array
from numgp.inference.observations import Observed

# Of each test, under pure noise. A model error must then gain far more than such a chance shows.
_LEVEL = 0.02
# A smooth pattern is sought among about so many cosines.
_COSINES = (4, 12, 36)


def has_pattern(observed: Observed, left: Array) -> bool:
    """`left` is in units of the noise. It may be too large, smooth, the same for each sensor, or slow to change."""
    count, square = left.size, left @ left
    if observed.data.noise is not None and scipy.special.chdtrc(count, square) < _LEVEL:
        return True
    lines = {name: np.unique(line, return_inverse=True)[1] for name, line in observed.points.items() if np.ptp(line)}
    if count < 6 or not square or not lines:
        return False

    def is_unlikely(explained: float, columns: int) -> bool:
        share = min(explained / square, 1.0)
        return columns < count and scipy.special.betaincc(columns / 2, (count - columns) / 2, share) < _LEVEL

    for total in _COSINES:
        each = round(min(total, count / 2) ** (1 / len(lines)))
        waves = [
            np.cos(np.pi * np.outer((rank + 0.5) / (rank.max() + 1), np.arange(min(each, rank.max() + 1))))
            for rank in lines.values()
        ]
        basis = np.column_stack([np.prod(choice, axis=0) for choice in itertools.product(*(item.T for item in waves))])
        if is_unlikely(left @ basis @ np.linalg.lstsq(basis.T @ basis, left @ basis)[0], basis.shape[1]):
            return True
    sensor, counts = observed.layout.numbers, observed.layout.counts
    if 2 * counts.size <= count and is_unlikely(np.sum(np.bincount(sensor, left) ** 2 / counts), counts.size):
        return True
    series = left[observed.layout.order]
    return bool(scipy.special.ndtr(-np.sqrt(count) * (series[1:] @ series[:-1]) / square) < _LEVEL)
