"""What a run has chosen, for later runs to repeat."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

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
