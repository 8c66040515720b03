"""What a run has chosen, for later runs to repeat, and the scale against which its error is measured."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from numgp.arrays import Array
from numgp.posterior.trajectory import Mesh


@dataclass(frozen=True)
class Log:
    """For each step of a run: its end, its length, its mesh, and the band of each block."""

    ends: Sequence[float]
    steps: Sequence[float]
    meshes: Sequence[Mesh]
    bands: Sequence[Sequence[float]]

    def step_at(self, time: float) -> int:
        return min(bisect_left(self.ends, time), len(self.ends) - 1)


@dataclass(frozen=True)
class RunScale:
    """For each block, over space and time: its spread, its band, and the `floor` that rounding sets to any error.

    `allowed` (blocks, 2) is the error that the whole run may have in the mean and in the test direction.
    """

    rtol: float
    spread: Array
    band: Array
    floor: Array
    allowed: Array

    @property
    def relative_band(self) -> float:
        """The widest band of a block, relative to its spread."""
        return float(np.max(self.band / np.maximum(self.spread, 1e-300)))
