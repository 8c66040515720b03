"""The error of a run on lumped splines: its mean absolute difference to one with each step and interval divided."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.accuracy import ATTEMPTS, STIFFER, Accuracy, RunPair, stricter
from numgp.engines.galerkin.log import Log
from numgp.engines.galerkin.march import Derivative, march
from numgp.engines.galerkin.mesh_control import repeated
from numgp.engines.galerkin.recorder import SplineRun
from numgp.engines.galerkin.step_control import GivenStep, RepeatedSteps
from numgp.engines.galerkin.step_formula import UnevenBdf
from numgp.problem.symbols import jets, names

# The runs are compared at so many even times. The staircase of a front that crosses the mesh averages out over them.
_TIMES = 32
# What the root mean square error aims at. Where a front rises as a root does, both runs miss its toe, and the finer one
# errs by about as much as the two differ.
_FRONT_RTOL = 5e-3
# A front that needs more is as good as a jump. The stricter run then takes some ten times as long.
_MOST_EXCESS = 6.0


@dataclass(frozen=True)
class AbsolutePair(RunPair):
    @cached_property
    def times(self) -> Array:
        run = self.run
        return run.watched.ends if run.watched.kept_only else np.linspace(*run.inputs.span, _TIMES + 1)[1:]

    @cached_property
    def by_time(self) -> Array:
        """The mean absolute difference, mean, variance and mean square difference, each of shape (times, blocks)."""
        rows = []
        for time in self.times.tolist():
            steps = [item.watched.step_at(time) for item in (self.run, self.reference)]
            points, shares = steps[1].mesh[0].quadrature
            own, finer = (
                step.mesh[0].evaluate(step.at(time)[:, 0].reshape(-1, step.mesh[0].size).T, points) for step in steps
            )
            gap, mean = own - finer, shares @ finer
            rows.append([shares @ np.abs(gap), mean, shares @ (finer - mean) ** 2, shares @ gap**2])
        return np.array(rows).transpose(1, 0, 2)

    @cached_property
    def errors(self) -> Array:
        """At each time, of the worst block, relative to its spread over space and time."""
        relative = self.by_time[0] / self.spreads
        return relative[:, relative.mean(axis=0).argmax()]

    @cached_property
    def spreads(self) -> Array:
        """Infinite for a block that is not measured."""
        (_, means, variances, _), scale = self.by_time, self.run.scale
        spreads = np.maximum(np.sqrt(variances.mean(axis=0) + means.var(axis=0)), scale.spread)
        is_measured = [unknown.measured is not None for unknown in self.system.unknowns]
        return np.where(is_measured, spreads + scale.floor / scale.rtol + 1e-300, np.inf)

    @property
    def root_mean_square(self) -> float:
        """Of the worst block that cannot jump, relative to its spread."""
        diffusing = {jet.name for item in self.system.integrands for jet in jets(item) if jet.by}
        smooth = diffusing.difference(*map(names, self.system.kinked))
        sizes = np.sqrt(self.by_time[3].mean(axis=0)) / self.spreads
        return float(sizes[[name in smooth for name in self.system.index]].max(initial=0))

    @property
    def size(self) -> float:
        return float(self.errors.mean())

    @property
    def excess(self) -> float:
        return self.size / self.run.scale.rtol

    @property
    def onset(self) -> float:
        good = self.times[:-1][self.errors[:-1] <= self.run.scale.rtol]
        return float(good[-1]) if good.size and self.errors[-1] > self.run.scale.rtol else self.run.inputs.span[0]


@dataclass(frozen=True)
class HalvingAccuracy(Accuracy):
    """Only a tolerance that `is_given` must be met. The default is aimed at by one stricter run at most.

    If it `halves_answer`, the finer run is to be the answer, and carries the `derivative` in the place of the other.
    The mean absolute error says little of a steep front, so that answer is held to a mean square too.
    """

    is_given: bool = False
    halves_answer: bool = False

    pair = AbsolutePair
    free_scheme = UnevenBdf()

    def measure(self, run: SplineRun, attempts: int = ATTEMPTS) -> RunPair:
        if self.is_given:
            return super().measure(run, attempts)
        pair, resolution = self.compare(run), run.resolution
        assert isinstance(pair, AbsolutePair)
        excess = max(pair.excess, self.halves_answer * pair.root_mean_square / _FRONT_RTOL)
        if excess <= 1 or isinstance(resolution.steps, GivenStep) or resolution.meshes.is_given:
            return pair
        resolution = stricter(resolution, min(excess, _MOST_EXCESS))
        derivative = Derivative.NONE if self.halves_answer else self.derivative
        return self.compare(march(self.problem, run.inputs, resolution, derivative))

    def finer(self, run: SplineRun, in_time: bool, in_space: bool) -> SplineRun:
        resolution, log = run.resolution, run.log
        # At a jump the error falls only in proportion. Where the run itself is the answer, quarters see most of it.
        parts, (rules,) = 2 if self.halves_answer else 4, self.problem.breakpoints.mesh_rules
        refined = {mesh: (rules.refined(mesh[0], parts),) if in_space else mesh for mesh in set(log.meshes)}
        steps, ends = np.array(log.steps)[:, None], np.array(log.ends)[:, None]
        ends = (ends - steps * np.arange(parts)[::-1] / parts).ravel()
        divided = Log(ends.tolist(), np.repeat(steps / parts, parts).tolist(), (), ())
        finer = replace(
            resolution,
            scheme=self.free_scheme if in_time else resolution.scheme,
            steps=RepeatedSteps(divided) if in_time else resolution.steps,
            meshes=repeated(resolution.meshes, replace(log, meshes=[refined[mesh] for mesh in log.meshes])),
            guide=None,
            stiffness=STIFFER * resolution.stiffness,
        )
        return march(self.problem, run.inputs, finer, self.derivative if self.halves_answer else Derivative.NONE)
