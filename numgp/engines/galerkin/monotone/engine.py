"""The Galerkin engine on lumped linear splines, for diffusion whose solution smooth splines cannot hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import sympy

from numgp.engines.base import Checked, Goal, Inaccurate, Options, Pilot, Resolution, Run
from numgp.engines.galerkin.engine import GalerkinEngine
from numgp.engines.galerkin.grid.weak_form import Sample, WeakForm
from numgp.engines.galerkin.march import Derivative
from numgp.engines.galerkin.mesh_control import CountedMeshes, MeshControl
from numgp.engines.galerkin.monotone.accuracy import HalvingAccuracy
from numgp.engines.galerkin.monotone.form import MonotoneBuilder, guarded_equation
from numgp.engines.galerkin.monotone.guards import Guards
from numgp.engines.galerkin.monotone.jumps import error_of
from numgp.engines.galerkin.ranges import Ranges
from numgp.engines.galerkin.recorder import SplineRun
from numgp.engines.galerkin.resolution import ROUGH_RTOL, SplineResolution, Tolerance
from numgp.engines.galerkin.step_control import FreeSteps, GivenStep
from numgp.engines.galerkin.step_formula import UnevenBdf
from numgp.engines.galerkin.system import System, weak_system
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.schemes import Scheme

# Of the tolerance, for a step and for a mesh. The plain ones about meet it. The default takes less, which mostly saves
# the stricter run that a steep front would ask for.
_PLAIN_SHARES, _SHARES = (0.7, 1.0), (0.25, 0.5)
# The goal of a run that is compared with readings is this many times below their noise.
_NOISE_OF_GOAL = 30
# The work grows with the inverse square of the tolerance at a jump, and the last run is halved in any case.
_TIGHTEST = 5e-4
# The estimate of the error needs some intervals to see a bend at all, and so many cost no more than a trial's overhead.
_FEWEST = 32


class MonotoneEngine(GalerkinEngine):
    """Its tolerance is one of the mean absolute error, and does not follow the band. What is left enters the band."""

    def __init__(self, ivp: InitialValueProblem, options: Options) -> None:
        """A field without a start is first guessed from its side values, since its formulas may be singular at zero."""
        guess = {name: sympy.Float(np.mean(ends)) for name, ends in Ranges.of(ivp).ends.items()}
        super().__init__(replace(ivp, start={**guess, **ivp.start}), options)

    def resolve(self, goal: Goal) -> SplineResolution:
        """A run that is compared with readings is held to their noise, as far as that is cheap."""
        rules = self._rules
        if goal.rtol and not self.options.rtol:
            rtol = min(max(_NOISE_OF_GOAL * goal.rtol, _TIGHTEST), ROUGH_RTOL)
            rules = replace(rules, tolerance=replace(rules.tolerance, rtol=rtol))
        return replace(rules, goal=goal)

    def error(self, run: Run) -> Checked:
        assert isinstance(run, SplineRun)
        is_free = not (self.options.dt or self.intervals or self.options.scheme)
        pair = replace(self._accuracy(Derivative.WHOLE), halves_answer=is_free).measure(run)
        answer = pair.reference if is_free else pair.run
        return self._with_shifts(Checked(answer, error_of(answer, pair), pair.size))

    def pilot(self, inputs: Inputs, goal: Goal, about: Run | None) -> Pilot:
        """Members need only meet the tolerance. The error of one at their middle enters the band of all."""
        assert isinstance(about, SplineRun)
        resolution = self.resolve(goal)
        resolution = replace(resolution, tolerance=Tolerance(resolution.tolerance.rtol, *_PLAIN_SHARES))
        try:
            pair = self._accuracy(Derivative.NONE).measure(self.values(about.inputs, resolution))
        except Inaccurate as miss:
            return Pilot(resolution, (), miss.best.error, miss.best.size, miss)
        error = self._with_shifts(Checked(pair.run, error_of(pair.run, pair))).error
        return Pilot(pair.run.resolution, (), error, pair.size)

    def coarse(self, run: Run) -> tuple[Resolution, Mapping[str, float]]:
        """The run is as coarse as a probe may be. A band within its tolerance is one that no probe can test."""
        assert isinstance(run, SplineRun)
        allowed = run.scale.rtol * run.scale.spread + run.scale.floor
        errors = np.where(run.scale.band > allowed, _SHARES[1] * allowed, np.inf)
        return run.resolution, dict(zip(self.problem.system.index, errors.tolist(), strict=True))

    def describe(self, run: Run) -> dict[str, str]:
        described = super().describe(run)
        return described | {
            "points": described["points"] + ", on linear splines, since the solution is rough",
            "error measure": "the mean absolute difference between two runs, one with divided steps and intervals",
        }

    @cached_property
    def _rules(self) -> SplineResolution:
        """A given number of points is even: a front would leave behind any that had gathered at it."""
        options = self.options
        meshes: MeshControl = self.adaptive
        if self.intervals:
            meshes = CountedMeshes(breakpoints=self.problem.breakpoints, prefers_even=True, intervals=self.intervals)
        tolerance = Tolerance(options.rtol, *_PLAIN_SHARES) if options.rtol else Tolerance(ROUGH_RTOL, *_SHARES)
        steps = GivenStep(options.dt) if options.dt else FreeSteps()
        return SplineResolution(Goal(options.rtol), self.scheme, steps, meshes, tolerance)

    @cached_property
    def _guards(self) -> Guards:
        return Guards(Ranges.of(self.ivp))

    def _accuracy(self, derivative: Derivative) -> HalvingAccuracy:
        return HalvingAccuracy(self.problem, derivative, self.adaptive, is_given=bool(self.options.rtol))

    def _system(self) -> System:
        return MonotoneBuilder(self._guards).system()

    def _default_scheme(self) -> Scheme:
        return UnevenBdf()

    def _fewest_intervals(self) -> int:
        return _FEWEST

    def _is_hyperbolic(self, sample: Sample) -> bool:
        """It is not, even if nothing diffuses at the start."""
        form = WeakForm(self._differential_system, sample.form.inputs, sample.form.space.mesh)
        super()._is_hyperbolic(form.sample(sample.times, sample.weights))
        return False

    @cached_property
    def _differential_system(self) -> System:
        """With derivatives in the place of differences, as the test of its symbol needs them."""
        evolution = self.problem.system.evolution
        equations = {name: guarded_equation(item, self._guards) for name, item in evolution.equations.items()}
        return weak_system(replace(evolution, equations=equations))
