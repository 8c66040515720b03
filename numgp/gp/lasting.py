"""The seasons and the trend of a long record as a few fixed functions, which go on where the readings do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ive

from numgp.arrays import Array
from numgp.kernels import Kernel, Linear, Periodic, Product

_HARMONICS = np.arange(1, 13)
_FAINT = 1e-4  # of the first harmonic's variance: a hundredth of its size
_KNOTS = 10, 3  # in a period, and in one of its last harmonic. Quintics then miss a thousandth of the season.


@dataclass(frozen=True)
class Lasting:
    """Sines and cosines of some `frequencies`, with the prior standard deviations `sizes`, and the `terms` that are lines.
    `step` is the spacing of the knots that follow them."""

    terms: Sequence[Kernel]
    frequencies: Array
    sizes: Array
    step: float

    @classmethod
    def of(cls, terms: Sequence[Kernel], spacing: float) -> Lasting:
        """Among the terms of a default prior, for readings that lie so far apart. A season's drift is left out."""
        firsts = [term.first if isinstance(term, Product) else term for term in terms]
        kept, frequencies, sizes, step = (
            [term for term in firsts if isinstance(term, (Periodic, Linear))],
            [],
            [],
            np.inf,
        )
        for season in (term for term in kept if isinstance(term, Periodic)):
            shares = 2 * ive(_HARMONICS, season.lengthscale**-2)
            count = max(
                np.count_nonzero((shares > _FAINT * shares[0]) & (season.period > 1.99 * spacing * _HARMONICS)), 1
            )
            frequencies.extend(2 * np.pi * _HARMONICS[:count] / season.period)
            sizes.extend(season.amplitude * np.sqrt(shares[:count]))
            step = min(step, season.period / max(_KNOTS[0], _KNOTS[1] * count))
        return cls(kept, np.array(frequencies), np.array(sizes), step)

    def __call__(self, times: Array) -> Array:
        """The functions (n, r) at times (n, 1), for standard normal weights."""
        lines = [term.amplitude * term.features(times, (0,)) for term in self.terms if isinstance(term, Linear)]
        angles = times * self.frequencies
        return np.hstack([self.sizes * np.cos(angles), self.sizes * np.sin(angles), *lines])
