"""The seasons and the trend of a long record as a few fixed functions, which go on where the readings do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ive

from numgp.arrays import Array
from numgp.kernels import Kernel, Linear, Periodic

_HARMONICS = np.arange(1, 13)
_FAINT = 1e-4  # of the first harmonic's variance: a hundredth of its size
_KNOTS = 10, 3  # in a period, and in one of its last harmonic. Quintics then miss a thousandth of the season.


@dataclass(frozen=True)
class Lasting:
    """The lines among the `terms`, and sines and cosines of some `frequencies` with the prior standard deviations
    `sizes`. Those change at the `rates` from the `middle` of the record on. Knots that are a `step` apart follow them
    all."""

    terms: Sequence[Kernel]
    frequencies: Array
    sizes: Array
    rates: Array
    middle: float
    step: float

    @classmethod
    def of(cls, terms: Sequence[Kernel], times: Array) -> Lasting:
        """Among the terms of a default prior, for readings at these distinct times. A season drifts along a line, and
        what is quicker than the record is long is left to the rest of the prior."""
        kept, waves, step = [term for term in terms if isinstance(term.factors[0], (Periodic, Linear))], [], np.inf
        for term in kept:
            season: Any = term.factors[0]
            if isinstance(season, Periodic):
                shares = 2 * ive(_HARMONICS, season.lengthscale**-2)
                is_seen = season.period / _HARMONICS > 1.99 * np.median(np.diff(times))
                count = max(int(np.sum((shares > _FAINT * shares[0]) & is_seen)), 1)
                rate = min(
                    np.sqrt(sum(each.diagonal([0.0], (1,), (1,)).item() for each in term.factors[1:])),
                    2 / np.ptp(times),
                )
                waves += [
                    (2 * np.pi * k / season.period, season.amplitude * shares[k - 1] ** 0.5, rate)
                    for k in _HARMONICS[:count]
                ]
                step = min(step, season.period / max(_KNOTS[0], _KNOTS[1] * count))
        frequencies, sizes, rates = np.reshape(waves, (-1, 3)).T
        return cls([term.factors[0] for term in kept], frequencies, sizes, rates, times[[0, -1]].mean(), step)

    def __call__(self, times: Array) -> Array:
        """The functions (n, r) at times (n, 1), for standard normal weights."""
        lines = [term.amplitude * term.features(times, (0,)) for term in self.terms if isinstance(term, Linear)]
        waves = [self.sizes * wave((times - self.middle) * self.frequencies) for wave in (np.cos, np.sin)]
        return np.hstack([*waves, *(each * self.rates * (times - self.middle) for each in waves), *lines])
