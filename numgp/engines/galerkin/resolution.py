"""What one run on splines is given: the problem in weak form, and the rules for its steps and meshes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sympy import Expr

from numgp.engines.base import DEFAULT_RTOL, Resolution
from numgp.engines.galerkin.breakpoints import Breakpoints, find_breakpoints
from numgp.engines.galerkin.growth import Growth
from numgp.engines.galerkin.log import Log
from numgp.engines.galerkin.mesh_control import MeshControl
from numgp.engines.galerkin.obstacles import with_obstacles
from numgp.engines.galerkin.signs import Signs
from numgp.engines.galerkin.step_control import StepRule
from numgp.engines.galerkin.system import System
from numgp.inputs.latents import Inputs
from numgp.posterior.spline_trajectory import SplineTrajectory
from numgp.schemes import Scheme

ROUGH_RTOL = 3e-3
"""What the default aims at where the solution has a jump or a singular corner."""


@dataclass(frozen=True)
class WeakProblem:
    """A system, its `start` as formulas of the inputs, and what its known functions demand of steps and meshes.

    It has `signs` if a run that finds it rough can hand on to linear splines.
    """

    system: System
    start: Mapping[str, Expr]
    breakpoints: Breakpoints
    signs: Signs | None = None

    def with_stiffness(self, stiffness: float) -> WeakProblem:
        """With its bounds as obstacles, if they have a stiffness."""
        return replace(self, system=with_obstacles(self.system, stiffness)) if stiffness else self

    def at(self, inputs: Inputs) -> WeakProblem:
        """With the breakpoints that these latents give."""
        if inputs.latents is None or not self.breakpoints.move:
            return self
        fewest = self.breakpoints.mesh_rules[0].fewest
        return replace(
            self, breakpoints=find_breakpoints(self.system, inputs, self.start, fewest, self.breakpoints.has_edges)
        )


@dataclass(frozen=True)
class Tolerance:
    """A step may err by `in_time` times `rtol`, and a mesh by `in_space` times it.

    With `rtol` None both follow the band. A run that carries none takes that of an earlier run, from its `bands`.
    `in_rank` scales the cuts of the band.
    """

    rtol: float | None
    in_time: float = 1.0
    in_space: float = 1.0
    bands: Log | None = None
    in_rank: float = 1.0

    @property
    def of_step(self) -> float:
        return self.in_time * (self.rtol or DEFAULT_RTOL)


@dataclass(frozen=True)
class SplineResolution(Resolution):
    """Newton's method starts from the `guide`, if there is one. Bounds push back with a `stiffness`, unless it is 0.

    Errors count as the `growth` may amplify them. Fourier features would spread them everywhere at once, so a run
    `allows_waves` only if none can grow ahead of a front.
    """

    scheme: Scheme
    steps: StepRule
    meshes: MeshControl
    tolerance: Tolerance
    guide: SplineTrajectory | None = None
    stiffness: float = 0.0
    growth: Growth | None = None
    allows_waves: bool = False
