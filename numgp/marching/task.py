"""Everything that one run needs to know."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sympy import Expr

from numgp.arrays import Array
from numgp.kernels import Kernel
from numgp.marching.inputs import Inputs
from numgp.marching.landmarks import Landmarks
from numgp.marching.system import System
from numgp.posterior.spline_trajectory import Mesh, Track
from numgp.problem.symbols import TIME
from numgp.schemes import Scheme


@dataclass(frozen=True)
class Log:
    """For each step of a run: its end, its length, its mesh, and the band of each block, shape (steps, blocks)."""

    ends: Array
    steps: Array
    meshes: tuple[Mesh, ...]
    bands: Array

    def step_at(self, time: float) -> int:
        return min(int(self.ends.searchsorted(time)), len(self.ends) - 1)


@dataclass(frozen=True)
class Task:
    """A system with its inputs and its `initial` state, and how to march it.

    Steps are `dt`, or those of `steps_of`, or adaptive up to `longest_step`. Meshes have fixed numbers of `intervals`,
    or are those of `meshes_of`, or adaptive. The local tolerances are `strictness` (in time, in space) times `rtol`;
    with `rtol` None they follow the band, which is that of `bands_of` in a run that carries none.

    `kernels`, one for each block, bring the prior's own term into each step. Newton's method starts from the `guide`,
    if there is one. A hyperbolic task stops where its solution jumps.
    """

    system: System
    inputs: Inputs
    initial: Mapping[str, Expr]
    landmarks: Landmarks
    scheme: Scheme
    rtol: float | None = None
    dt: float | None = None
    intervals: tuple[int, ...] | None = None
    kernels: tuple[Kernel, ...] | None = None
    frozen: bool = False
    is_hyperbolic: bool = False
    keep: Array | None = None
    carry: Literal["factor", "witness", "nothing"] = "factor"
    strictness: tuple[float, float] = (1.0, 1.0)
    steps_of: Log | None = None
    meshes_of: Log | None = None
    bands_of: Log | None = None
    guide: Track | None = None
    longest_step: float = math.inf

    @property
    def prefers_even(self) -> bool:
        """Linear waves go everywhere, and a mesh that stays keeps its factorisation."""
        return (
            self.is_hyperbolic and self.system.is_linear and (len(self.landmarks.rulers) == 1 or bool(self.intervals))
        )

    @property
    def span(self) -> tuple[float, float]:
        return self.inputs.box[TIME]

    @property
    def duration(self) -> float:
        return self.span[1] - self.span[0]
