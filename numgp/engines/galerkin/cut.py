"""What a band of low rank leaves out.

The test direction is never cut. So its distance from the same mixture of the columns that are left is the effect of
all cuts so far, as the equation has damped or amplified them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.resolution import Tolerance

# Of the band: what one merger may cut off by default, and what all may have become. That share adds in squares, so it
# costs the standard deviation 0.05% at most.
_EACH, _ALL = 0.005, 0.03


class Regrowth(StepFailure):
    """What was cut off has grown."""


class Cut:
    """Follows one run. `signs` are the latents of the test direction, and `largest` is the cut's share so far."""

    def __init__(self, signs: Array, tolerance: Tolerance) -> None:
        self.signs, self.mixture, self.largest = signs, np.empty(0), 0.0
        self.each, self._has_begun = min(_EACH, tolerance.rtol or _EACH) * tolerance.in_rank, False

    def merge(self, ids: Array, link: Array) -> None:
        self.mixture, self._has_begun = self._mixture(ids) @ link, True

    def check(self, space: Any, state: Array, ids: Array) -> None:
        """Of a state (size, columns) with the mean, the test direction, and a column for each of the ids."""
        if not self._has_begun:
            return
        # One mixture may be small by chance, so some others help to measure the band.
        others = np.random.default_rng(0).choice([-1.0, 1.0], (ids.size, 3))
        mixtures = state[:, 2:] @ np.column_stack([self._mixture(ids), others])
        lost, *bands = space.norms(np.column_stack([state[:, 1] - mixtures[:, 0], state[:, 1], mixtures[:, 1:]])).T
        band = np.sqrt(np.mean(np.square(bands), axis=0))
        self.largest = max(self.largest, float(np.max(lost / np.where(band > 0, band, np.inf))))
        if self.largest > _ALL:
            raise Regrowth("what was cut from the band has grown")

    def _mixture(self, ids: Array) -> Array:
        return np.append(self.mixture, self.signs[ids[self.mixture.size :]])
