"""The error of a whole run: measured against a finer run, and brought under the tolerance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import ClassVar

import numpy as np

from numgp.arrays import Array, Orders
from numgp.engines.base import DEFAULT_RTOL, Checked, Inaccurate, Stopped
from numgp.engines.galerkin.grid.grid_space import measured_orders
from numgp.engines.galerkin.march import Derivative, march
from numgp.engines.galerkin.mesh_control import AdaptiveMeshes, MeshControl, repeated
from numgp.engines.galerkin.mesh_rules import MeshRules
from numgp.engines.galerkin.recorder import SplineRun
from numgp.engines.galerkin.resolution import ROUGH_RTOL, SplineResolution, Tolerance, WeakProblem
from numgp.engines.galerkin.step_control import FreeSteps, GivenStep, RepeatedSteps
from numgp.engines.galerkin.step_formula import formula_of, radau_above
from numgp.engines.galerkin.system import System
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.trajectory import Mesh
from numgp.schemes import Scheme
from numgp.splines import Axis, along, gauss_rule

ATTEMPTS = 5
# Beyond this relative error, a finer run on the same steps and meshes is too poor to be the measure. A scheme of higher
# order gains much more than further intervals do, so the limit is lower where the meshes are given.
_GROSS = {True: 0.03, False: 0.3}
# The error of an obstacle falls with the root of its stiffness at least, so the check sees most of it.
STIFFER = 8
# Errors that only add up exceed the tolerance by no more than this factor.
_ACCUMULATED = 10
# The root mean square of a jump's error falls only with the root of the intervals. This is that of ROUGH_RTOL in the
# mean absolute error.
_AT_AN_EDGE = ROUGH_RTOL**0.5
# The error of an edge falls only as the intervals do, so its check needs more of them, by the number of axes.
_FINER_AT_EDGES = {2: 2.0, 3: 1.6}
# With fewer along an axis, each interval needs two points to show its error.
_FEW_INTERVALS = 16
# Two runs are compared at these shares of each step.
_SHARES = np.array([0.3, 0.65, 1.0])


@dataclass(frozen=True)
class RunPair:
    """A run, and a more accurate `reference`."""

    system: System
    run: SplineRun
    reference: SplineRun

    @cached_property
    def by_step(self) -> Array:
        return _step_differences(self.system, self.run, self.reference)

    @cached_property
    def difference(self) -> Array:
        """The root mean square over space and time, for each block's mean and test direction."""
        spans = np.diff(self.run.trajectory.ends, prepend=self.run.inputs.span[0])
        return np.sqrt(np.tensordot(spans, self.by_step**2, 1) / self.run.inputs.duration)

    @property
    def size(self) -> float:
        """The largest difference in a block's mean, relative to its spread over space and time."""
        spread, allowed = self.run.scale.spread, self.run.scale.allowed
        size = np.maximum(spread, allowed[:, 0] / self.run.scale.rtol * (spread <= allowed[:, 0]))
        return float((self.difference[:, 0] / np.maximum(size, 1e-300)).max())

    @property
    def excess(self) -> float:
        """The largest difference in units of what is allowed."""
        # The test direction is the derivative of the mean, so a front's shift shows in it many times over.
        allowed = self.run.scale.allowed * [1, 2 if self.system.is_linear else 3]
        return float((self.difference / np.maximum(allowed[:, : self.difference.shape[1]], 1e-300)).max())

    @property
    def is_rounded_off(self) -> bool:
        """Whether a block that does vary meets rtol only by the allowance for rounding."""
        scale = self.run.scale
        return bool(np.any((scale.spread > scale.floor) & (self.difference[:, 0] > 2 * scale.rtol * scale.spread)))

    @property
    def onset(self) -> float:
        """The time from which the difference stays above the tolerance."""
        is_good = np.all(self.by_step[..., 0] <= self.run.scale.allowed[:, 0], axis=1)
        good = np.flatnonzero(is_good[:-1]) if not is_good[-1] else np.empty(0, int)
        return float(self.run.trajectory.ends[good[-1]]) if good.size else self.run.inputs.span[0]

    def checked(self) -> Checked:
        return Checked(self.run, Difference(self.run.trajectory, self.reference.watched.first_column()), self.size)


@dataclass(frozen=True)
class Accuracy:
    """Measures the runs of a problem that carry this `derivative`. `adaptive` chooses meshes freely."""

    problem: WeakProblem
    derivative: Derivative
    adaptive: MeshControl

    pair: ClassVar[type[RunPair]] = RunPair
    free_scheme: ClassVar[Scheme] = radau_above(4)

    def measure(self, run: SplineRun, attempts: int = ATTEMPTS) -> RunPair:
        """A run and a finer one. It is run again more strictly while the error that `rtol` governs is too large."""
        system, steps, meshes = self.problem.system, run.resolution.steps, run.resolution.meshes
        # rtol governs what is adaptive. The meshes of a scheme that is not A-stable were checked in its pilot run.
        in_time, in_space = not isinstance(steps, GivenStep), isinstance(meshes, AdaptiveMeshes)
        for attempt in range(attempts):
            pair = self.compare(run)
            excess = pair.excess if in_time or in_space else 0.0
            if excess > 1 and in_time != in_space and not self._is_steady:
                excess = self.pair(system, run, self.finer(run, in_time, in_space)).excess
            if excess <= 1:
                is_gross = not (in_time and in_space) and (
                    pair.size > _GROSS[meshes.is_given]
                    or run.is_abrupt
                    or self.problem.breakpoints.are_passed_over(
                        None if in_time else max(run.log.steps), () if in_space else run.log.meshes
                    )
                )
                reference = self._adaptive_reference(run, pair.size) if is_gross else None
                return self.pair(system, run, reference) if reference else pair
            if run.resolution.goal.rtol is None and self._is_as_good_as_it_gets(pair):
                return pair
            if attempt + 1 < attempts:
                is_amplified = in_time and in_space and not attempt and excess > _ACCUMULATED
                of_steps = self.pair(system, run, self.finer(run, True, False)).excess if is_amplified else None
                run = march(self.problem, run.inputs, stricter(run.resolution, excess, of_steps), self.derivative)
        raise Inaccurate(pair.checked(), pair.onset)

    @property
    def _is_steady(self) -> bool:
        """Whether it is steady, so that no scheme has a part in the error."""
        return self.problem.system.evolution.is_steady and not any(
            item.evolves for item in self.problem.system.unknowns
        )

    def _is_singular(self, mesh: Mesh) -> bool:
        """Whether a corner or an edge takes the narrowest intervals, on several axes."""
        pairs = zip(mesh, self.problem.breakpoints.mesh_rules, strict=True)
        return sum(axis.widths.min() < 2 * rules.narrowest for axis, rules in pairs) > 1

    def _is_as_good_as_it_gets(self, pair: RunPair) -> bool:
        """No stricter run would resolve a corner that stays singular, or an edge."""
        meshes = pair.run.log.meshes
        if not self.problem.breakpoints.has_edges:
            return pair.size <= ROUGH_RTOL and self._is_singular(meshes[-1])
        return pair.size <= (_AT_AN_EDGE if any(map(self._is_singular, meshes)) else ROUGH_RTOL)

    def compare(self, run: SplineRun) -> RunPair:
        try:
            return self.pair(self.problem.system, run, self.finer(run, not self._is_steady, True))
        except Stopped as stop:
            raise Stopped(stop.cause, stop.time, run) from None

    def finer(self, run: SplineRun, in_time: bool, in_space: bool) -> SplineRun:
        """The same steps with a scheme of higher order, and the same meshes with more intervals."""
        resolution, log, is_given = run.resolution, run.log, run.resolution.meshes.is_given
        refined, has_edges = dict[int, Mesh](), self.problem.breakpoints.has_edges
        mesh_rules = self.problem.at(run.inputs).breakpoints.mesh_rules
        for mesh in log.meshes if in_space else ():
            if id(mesh) not in refined:
                factor = (
                    (_FINER_AT_EDGES[len(mesh)] if has_edges else 1.3) if len(mesh) > 1 else 2.0 if is_given else 1.4
                )
                pairs = zip(mesh_rules, mesh, strict=True)
                refined[id(mesh)] = tuple(rules.refined(axis, factor) for rules, axis in pairs)
                if not (is_given or has_edges) and self._is_singular(log.meshes[-1]):
                    refined[id(mesh)] = tuple(map(_toward_corners, refined[id(mesh)], mesh_rules))
        meshes = tuple(refined.get(id(mesh), mesh) for mesh in log.meshes)
        finer = SplineResolution(
            resolution.goal,
            radau_above(max(resolution.scheme.order + 1, 4)) if in_time else resolution.scheme,
            RepeatedSteps(log) if in_time else resolution.steps,
            repeated(resolution.meshes, replace(log, meshes=meshes)),
            replace(resolution.tolerance, in_time=0.3 * resolution.tolerance.in_time),
            None if self.problem.system.is_linear or run.watched.kept_only or is_given else run.watched,
            STIFFER * resolution.stiffness,
            allows_waves=resolution.allows_waves,
        )
        if run.is_abrupt and isinstance(resolution.steps, FreeSteps) and in_time:
            # A jump before the first stage of a step is misplaced alike by every scheme, so these steps are its own.
            tolerance = replace(resolution.tolerance, in_time=0.03 * resolution.tolerance.in_time)
            finer = replace(finer, steps=FreeSteps(), tolerance=tolerance, growth=resolution.growth)
        is_mean_only = self.derivative is Derivative.NONE or (is_given and isinstance(resolution.steps, GivenStep))
        return march(self.problem, run.inputs, finer, Derivative.NONE if is_mean_only else Derivative.TEST_DIRECTION)

    def _adaptive_reference(self, run: SplineRun, size: float) -> SplineRun | None:
        """A run against which a gross error can be measured, where the problem allows one."""
        tolerance = Tolerance(min(max(size / 10, 1e-6), 0.03), bands=run.resolution.tolerance.bands)
        resolution = replace(
            run.resolution,
            scheme=self.free_scheme,
            steps=FreeSteps(),
            meshes=self.adaptive,
            tolerance=tolerance,
            guide=None,
        )
        try:
            free = march(self.problem, run.inputs, resolution, Derivative.NONE)
            return replace(self, derivative=Derivative.NONE).measure(free, attempts=3).run
        except Inaccurate:
            return None
        except Stopped as stop:
            if isinstance(stop.cause, KeyboardInterrupt):
                raise
            return None


def _toward_corners(axis: Axis, rules: MeshRules) -> Axis:
    """The error of a corner falls only as its width does, so the measure of it needs far narrower intervals."""
    for widest in (1.2 * rules.narrowest, 0.55 * rules.narrowest):
        middles = (axis.edges[:-1] + axis.widths / 2)[axis.widths < widest]
        axis = replace(axis, breaks=np.sort(np.append(axis.breaks, middles)))
    return axis


def stricter(resolution: SplineResolution, excess: float, of_steps: float | None = None) -> SplineResolution:
    """For a run that errs so many times too much. If the equation has amplified that, the part `of_steps` is known."""
    # A step's error is controlled in the order of its polynomial, and adds up in the order of the scheme.
    formula, tolerance = formula_of(resolution.scheme), resolution.tolerance
    power = max(1.0, (formula.memory + formula.dense) / resolution.scheme.order)
    for_steps = for_meshes = factor = 0.5 / min(excess, 1e3)
    if of_steps is not None:
        # What is amplified is not the error of the splines, of order 6, but that of the weak form, of order 10.
        # So a wide margin costs few splines.
        for_steps, for_meshes = max(factor, 0.25 / max(of_steps, 0.25)), (0.1 / min(excess, 1e4)) ** 0.6
    least = 1e-13 / (tolerance.rtol or DEFAULT_RTOL)
    in_time, in_space = max(tolerance.in_time * for_steps**power, least), max(tolerance.in_space * for_meshes, least)
    tolerance = replace(tolerance, in_time=in_time, in_space=in_space)
    return replace(resolution, tolerance=tolerance, stiffness=resolution.stiffness / factor)


def _step_differences(system: System, run: SplineRun, reference: SplineRun) -> Array:
    """The root-mean-square difference within each step, shape (steps, blocks, columns)."""
    other, shares = reference.watched, _SHARES[-1:] if run.watched.kept_only else _SHARES
    width = min(trajectory.polynomials[0].values.shape[2] for trajectory in (run.watched, other))
    squares = np.zeros((len(run.watched.polynomials), len(system.unknowns), width))

    @cache
    def rule(axis: Axis) -> tuple[Array, Array]:
        # On several axes the points multiply, and two in each interval of the finer mesh give a norm to a few percent.
        # On three, each interval takes one of them in turn.
        if (axes := len(system.evolution.space)) == 1:
            return axis.quadrature
        (points, weights), intervals = gauss_rule(axis.edges, 2), np.arange(axis.widths.size)
        picks = 2 * intervals + intervals % 2
        return (points, weights) if axes == 2 or picks.size < _FEW_INTERVALS else (points[picks], 2 * weights[picks])

    def values(mesh: Mesh, on: Mesh, block: int, orders: Orders, columns: Array) -> Array:
        triples = zip(mesh, on, orders, strict=True)
        return along(
            [partial(axis.evaluate, x=rule(fine)[0], order=order) for axis, fine, order in triples],
            columns[system.blocks.slices(mesh)[block]].reshape(*(axis.size for axis in mesh), -1),
        )

    for number, polynomial in enumerate(run.watched.polynomials):
        times = polynomial.start + polynomial.step * shares
        indices = other.locate(times)
        for index in set(indices.tolist()):
            partner, chosen = other.polynomials[index], times[indices == index]
            own, theirs = (item.weights(chosen) @ item.values[:, :, :width] for item in (polynomial, partner))
            for block, unknown in enumerate(system.unknowns):
                for orders in measured_orders(unknown.measured, len(polynomial.mesh)):
                    gaps = (
                        values(polynomial.mesh, partner.mesh, block, orders, own)
                        - values(partner.mesh, partner.mesh, block, orders, theirs)
                    ) ** 2
                    for axis in partner.mesh:
                        gaps = rule(axis)[1] @ gaps.reshape(rule(axis)[1].size, -1)
                    squares[number, block] += gaps.reshape(-1, width).sum(axis=0) / len(shares)
    return np.sqrt(squares)
