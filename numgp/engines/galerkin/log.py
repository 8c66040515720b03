"""What a run has chosen, for later runs to repeat."""

from __future__ import annotations

from dataclasses import dataclass

from numgp.arrays import Array
from numgp.posterior.trajectory import Mesh


@dataclass(frozen=True)
class Log:
    """For each step of a run: its end, its length, its mesh, and the band of each block, shape (steps, blocks)."""

    ends: Array
    steps: Array
    meshes: tuple[Mesh, ...]
    bands: Array

    def step_at(self, time: float) -> int:
        return min(int(self.ends.searchsorted(time)), len(self.ends) - 1)
