"""The Galerkin engine behind the common interface, and its two forms for linear waves that have a jump."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from numgp import schemes
from numgp.engines.base import (
    DEFAULT_RTOL,
    Checked,
    Declined,
    Discontinuity,
    Engine,
    Goal,
    Inaccurate,
    Options,
    Pilot,
    Resolution,
    Run,
    StepFailure,
    Stopped,
    as_member,
    stopped_member,
    unless_stopped,
    value_range,
)
from numgp.engines.galerkin.accuracy import Accuracy
from numgp.engines.galerkin.breakpoints import find_breakpoints
from numgp.engines.galerkin.first_weights import check_divergence
from numgp.engines.galerkin.grid.weak_form import Sample
from numgp.engines.galerkin.growth import find_growth
from numgp.engines.galerkin.march import Derivative, March, march, march_together
from numgp.engines.galerkin.mesh_control import (
    AdaptiveMeshes,
    CountedMeshes,
    MeshControl,
    conditions_by_axis,
    intervals_for,
    repeated,
)
from numgp.engines.galerkin.posedness import check_posedness
from numgp.engines.galerkin.recorder import SplineRun
from numgp.engines.galerkin.resolution import ROUGH_RTOL, SplineResolution, Tolerance, WeakProblem
from numgp.engines.galerkin.room import check_room
from numgp.engines.galerkin.signs import Signs
from numgp.engines.galerkin.solvability import check_balance
from numgp.engines.galerkin.stable_steps import stable_resolution
from numgp.engines.galerkin.step_control import FreeSteps, GivenStep, RepeatedSteps
from numgp.engines.galerkin.step_formula import formula_of
from numgp.engines.galerkin.system import System, weak_system
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.trajectory import Trajectory
from numgp.problem.evolution import Evolution
from numgp.schemes import Scheme

# The fewest intervals along an axis, by the number of axes; and as many as cost little more than those.
_FEWEST, _AMPLE = {1: 8, 2: 4, 3: 4}, {1: 48, 2: 10, 3: 4}
# The intervals of an even mesh across a jump. One that noise alone has made is held by a quarter of them, if the error
# is then below this share of the band.
_EVEN_INTERVALS, _FEWER, _SMALL_JUMP = {1: 600, 2: 48, 3: 10}, 4, 0.15


class GalerkinEngine(Engine[SplineResolution]):
    """Making one refuses a problem that is ill posed at its start."""

    def __init__(
        self, ivp: InitialValueProblem, options: Options, signs: Signs | None = None, has_edges: bool = False
    ) -> None:
        super().__init__(ivp, options)
        system, start, axes = self._system(), ivp.bounded_start, len(ivp.dynamics.space)
        self.scheme = options.scheme or self._default_scheme()
        breakpoints = find_breakpoints(system, ivp.inputs, start, self._fewest_intervals(), has_edges)
        self.problem = WeakProblem(system, start, breakpoints, signs)
        self.intervals = intervals_for(options.points, system, breakpoints.mesh_rules) if options.points else None
        self.is_hyperbolic = self._examine(ivp.inputs)
        self.has_linear_waves = self.is_hyperbolic and system.is_linear
        self.adaptive = AdaptiveMeshes(
            breakpoints=breakpoints, prefers_even=self.has_linear_waves and axes == 1, is_hyperbolic=self.is_hyperbolic
        )

    def resolve(self, goal: Goal) -> SplineResolution:
        if self.intervals and len(self.intervals) > 1:
            self._refuse_too_large(goal)
        # Across an edge the default aims lower. The splines' own estimate is too hopeful there by about a factor 3.
        looser = ROUGH_RTOL / DEFAULT_RTOL / 3 if self.problem.breakpoints.has_edges and goal.rtol is None else 1.0
        return replace(self._rules, goal=goal, tolerance=Tolerance(goal.rtol, looser, looser))

    def run(self, inputs: Inputs, resolution: SplineResolution) -> SplineRun:
        return march(self.problem, inputs, resolution, Derivative.WHOLE)

    def values(self, inputs: Inputs, resolution: SplineResolution) -> SplineRun:
        return march(self.problem, inputs, resolution, Derivative.NONE)

    def members(self, inputs: Inputs, resolution: SplineResolution) -> list[Run | Stopped]:
        if len(self.ivp.dynamics.space) > 1:
            # There each run holds a large factorisation, and gains nothing from company.
            return super().members(inputs, resolution)
        outcomes = march_together(self.problem, [inputs.at(row) for row in inputs.nominal], resolution, Derivative.NONE)
        return [stopped_member(item) if isinstance(item, Stopped) else as_member(item) for item in outcomes]

    def error(self, run: Run) -> Checked:
        assert isinstance(run, SplineRun)
        options, system = self.options, self.problem.system
        check_balance(system, run)
        try:
            pair = Accuracy(self.problem, Derivative.WHOLE, self.adaptive).measure(run)
        except Inaccurate as miss:
            # The error of a singular corner hardly falls, but it is known.
            if options.rtol or not miss.best.size <= ROUGH_RTOL:
                raise
            return self._with_shifts(miss.best)
        if options.dt or self.intervals:
            return self._with_shifts(pair.checked())
        if options.rtol and pair.is_rounded_off:
            raise Inaccurate(pair.checked(), run.inputs.span[0])
        is_rough = pair.excess > 1
        if run.inputs.count or options.scheme:
            return self._with_shifts(pair.checked()) if is_rough else pair.checked()
        # With no band to carry, the run that checks is the better answer, and the difference bounds its error.
        checked = Checked(pair.reference, Difference(pair.reference.trajectory, pair.run.trajectory), pair.size)
        # Beside a kink it is hardly better, and may err most where the two runs cross.
        return self._with_shifts(checked) if system.has_kinks or is_rough else checked

    def pilot(self, inputs: Inputs, goal: Goal, about: Run | None) -> Pilot:
        """One member shows which scheme is cheapest, and how strict all must be.

        A given rtol is checked on the extreme members too. Only the error of a given step or mesh enters the band.
        """
        error = self.error(about).error if about and (self.options.dt or self.intervals) else None
        resolution = replace(self._beside(about), goal=goal) if about else self.resolve(goal)
        first = min(self._trial_members(inputs.at(inputs.nominal[0]), resolution), key=_work, default=None)
        if first is None:
            return Pilot(resolution, (), error)
        accuracy = Accuracy(self.problem, Derivative.NONE, self.adaptive)
        try:
            pairs = [accuracy.measure(first) if self.options.rtol else accuracy.measure(first, attempts=2)]
            for row in inputs.extreme_rows if self.options.rtol else ():
                if isinstance(run := unless_stopped(self.values, inputs.at(row), pairs[-1].run.resolution), SplineRun):
                    pairs.append(accuracy.measure(run))
        except Inaccurate as miss:
            if self.options.rtol:
                return Pilot(resolution, (), miss.best.error, miss.best.size, miss)
            # In chaos no member can be followed closely, and none need be.
            return Pilot(miss.best.run.resolution, [as_member(miss.best.run)], error, miss.best.size)
        return Pilot(pairs[-1].run.resolution, [as_member(pairs[0].run)], error, max(pair.size for pair in pairs))

    def repeat(self, run: Run) -> SplineResolution:
        assert isinstance(run, SplineRun)
        steps = run.resolution.steps if self.options.dt else RepeatedSteps(run.log)
        return replace(run.resolution, steps=steps, meshes=repeated(run.resolution.meshes, run.log), guide=run.watched)

    def coarse(self, run: Run) -> tuple[Resolution, Mapping[str, float]]:
        assert isinstance(run, SplineRun)
        resolution, evolution = self._beside(run), self.problem.system.evolution
        # On several axes the loose tolerance of a probe would give meshes too coarse to show their own error.
        meshes = repeated(resolution.meshes, run.log) if len(evolution.space) > 1 else resolution.meshes
        errors = 3 * run.scale.rtol * run.scale.spread + run.scale.floor
        return (
            replace(resolution, meshes=meshes, tolerance=replace(resolution.tolerance, in_time=5.0, in_space=2.0)),
            {name: float(errors[terms[0][1]]) for name, terms in run.trajectory.blocks.outputs.items()},
        )

    def check(self, inputs: Inputs) -> None:
        self._examine(inputs)

    def describe(self, run: Run) -> dict[str, str]:
        assert isinstance(run, SplineRun)
        log, taken = run.log, conditions_by_axis(self.problem.system)
        sizes = [math.prod(axis.size - count for axis, count in zip(mesh, taken, strict=True)) for mesh in log.meshes]
        ranks = [window.ids.size for window in run.windows]
        cut = {"rank": f"{value_range(ranks, 'd')}, which leaves out {run.cut:.1%} of the band"} if run.cut else {}
        return cut | {
            "scheme": f"{run.resolution.scheme.name}, {len(log.steps)} steps of {value_range(log.steps, '.3g')}",
            "points": f"{value_range(sizes, 'd')} artificial data for each field",
        }

    @cached_property
    def _rules(self) -> SplineResolution:
        """The scheme and the rules for steps and meshes that all runs share."""
        options, inputs, problem = self.options, self.ivp.inputs, self.problem
        meshes: MeshControl = self.adaptive
        if self.intervals:
            meshes = CountedMeshes(
                breakpoints=self.problem.breakpoints, prefers_even=self.has_linear_waves, intervals=self.intervals
            )
            if self.is_hyperbolic and not self.has_linear_waves:
                # A fixed mesh would ring at a shock instead of showing it, so an adaptive run looks for one.
                scout = SplineResolution(Goal(), self.scheme, FreeSteps(), self.adaptive, Tolerance(1e-3))
                self.members(inputs.at(inputs.nominal[None]), scout)
        steps = GivenStep(options.dt) if options.dt else FreeSteps()
        growth = find_growth(problem.system, inputs, problem.start, problem.breakpoints.in_time, self._rough_run)
        rules = SplineResolution(Goal(options.rtol), self.scheme, steps, meshes, Tolerance(options.rtol), growth=growth)
        if self.scheme.a_stable:
            return replace(rules, allows_waves=not (growth and growth.decay))
        return stable_resolution(Accuracy(self.problem, Derivative.TEST_DIRECTION, self.adaptive), inputs, rules)

    def _refuse_too_large(self, goal: Goal) -> None:
        inputs, dt = self.ivp.inputs, self.options.dt
        mesh = CountedMeshes(breakpoints=self.problem.breakpoints, intervals=self.intervals or ()).first
        kept = len(goal.keep) if goal.keep is not None else math.ceil(inputs.duration / dt) if dt else 0
        rank = np.sum(inputs.lifetimes(self.problem.system.used_names)[:, 0] <= inputs.span[0])
        try:
            check_room(self.problem.system, mesh, formula_of(self.scheme), int(rank), kept)
        except StepFailure as failure:
            raise InputError(f"{failure}.") from None

    def _with_shifts(self, checked: Checked) -> Checked:
        """For an error that is not small beside the rest of the band."""
        assert checked.error is not None
        return replace(checked, error=checked.error.with_shifts(checked.run.inputs.box, self.ivp.dynamics.periodic))

    def _rough_run(self) -> Trajectory | None:
        """As much as there is of it. On several axes it costs as much as the run, and no gain is local."""
        if len(self.ivp.dynamics.space) > 1:
            return None
        rough = SplineResolution(Goal(), schemes.radau(5), FreeSteps(), self.adaptive, Tolerance(0.03))
        try:
            return self.values(self.ivp.inputs, rough).trajectory
        except Stopped as stop:
            if isinstance(stop.cause, KeyboardInterrupt):
                raise stop.cause from None
            return stop.run.trajectory if stop.run else None

    def _trial_members(self, inputs: Inputs, resolution: SplineResolution) -> Iterator[SplineRun]:
        """A member by the run's scheme and, where that is free, by one of a stage less, which suits a wide band."""
        resolutions = [resolution]
        if not (self.options.scheme or self.options.dt) and len(self.ivp.dynamics.space) == 1:
            # The estimate of a step's error is the more cautious, the lower the order.
            tolerance = replace(resolution.tolerance, in_time=2 * resolution.tolerance.in_time)
            resolutions.append(replace(resolution, scheme=schemes.radau(5), tolerance=tolerance))
        for item in resolutions:
            if isinstance(run := unless_stopped(self.values, inputs, item), SplineRun):
                yield run

    def _beside(self, run: Run) -> SplineResolution:
        """The resolution of a run without a band that is as accurate as the band of this one asks."""
        assert isinstance(run, SplineRun)
        return replace(run.resolution, tolerance=replace(run.resolution.tolerance, bands=run.log))

    def _system(self) -> System:
        assert isinstance(self.ivp.dynamics, Evolution)
        return weak_system(self.ivp.dynamics)

    def _default_scheme(self) -> Scheme:
        return schemes.radau(7 if len(self.ivp.dynamics.space) == 1 else 5)

    def _fewest_intervals(self) -> int:
        """Whoever fixes the step from an exact start wants to see that scheme's error, and not the mesh's."""
        options = self.options
        studies_scheme = options.dt and options.rtol is None and self.scheme.a_stable and not self.ivp.inputs.count
        return (_AMPLE if studies_scheme else _FEWEST)[len(self.ivp.dynamics.space)]

    def _examine(self, inputs: Inputs) -> bool:
        """Refuse a problem that is ill posed at these latents, and say whether it is hyperbolic."""
        meshes = AdaptiveMeshes(breakpoints=self.problem.breakpoints)
        glance = SplineResolution(Goal(), self.scheme, GivenStep(inputs.duration), meshes, Tolerance(3e-3))
        try:
            sample = March(self.problem, inputs, glance, Derivative.NONE).first_sample()
        except StepFailure as failure:
            kind = Declined if isinstance(failure, Discontinuity) and len(inputs.box) > 2 else InputError
            raise kind(f"The initial state is too rough to be resolved: {failure}.") from None
        check_divergence(self.problem, inputs, sample.form.space, sample.weights)
        try:
            return self._is_hyperbolic(sample)
        except InputError:
            self._refuse_negative_start(sample)
            raise

    def _refuse_negative_start(self, sample: Sample) -> None:
        """Name a field that spoils the equation only where it dips below zero, as one from noisy readings does."""
        system, mesh = self.problem.system, sample.form.space.mesh
        for name, part in zip(system.index, system.blocks.slices(mesh), strict=True):
            weights = sample.weights.copy()
            if 0 < -weights[:, part].min() < weights[:, part].max():
                weights[:, part] = np.abs(weights[:, part])
                try:
                    self._is_hyperbolic(sample.moved_to(weights))
                except InputError:
                    continue
                raise InputError(
                    f"The equation is ill posed or not finite where {name} is negative, as it is in places at the "
                    f"start, or may be within its band. If it cannot be negative, add '{name} >= 0' to the equations."
                ) from None

    def _is_hyperbolic(self, sample: Sample) -> bool:
        return check_posedness(sample, sample.form.inputs.duration)

    def _even_intervals(self, divisor: int) -> tuple[int, ...]:
        mesh_rules = self.problem.breakpoints.mesh_rules
        return tuple(max(_EVEN_INTERVALS[len(mesh_rules)] // divisor, 2 * rules.layers.size) for rules in mesh_rules)


class SmallJumpEngine(GalerkinEngine):
    """A coarse even mesh, for the jump where noisy side data meet the start. It gives up on any larger one."""

    def __init__(self, ivp: InitialValueProblem, options: Options) -> None:
        super().__init__(ivp, options)
        self.intervals = self._even_intervals(_FEWER)

    def error(self, run: Run) -> Checked:
        checked = super().error(run)
        assert isinstance(checked.run, SplineRun)
        if not checked.size <= _SMALL_JUMP * checked.run.scale.relative_band:
            raise Stopped(Discontinuity("the solution has a jump there"), run.inputs.span[0], None)
        return checked


class LinearJumpEngine(GalerkinEngine):
    """A fine even mesh. No step meets a tolerance at a jump, so the run aims at a tenth; the rest is in the band."""

    def __init__(self, ivp: InitialValueProblem, options: Options) -> None:
        super().__init__(ivp, options)
        self.intervals = self._even_intervals(1)

    def resolve(self, goal: Goal) -> SplineResolution:
        return replace(super().resolve(goal), tolerance=Tolerance(0.1, in_time=0.03))

    def error(self, run: Run) -> Checked:
        checked = super().error(run)
        if checked.size > (self.options.rtol or math.inf) and not self.options.dt:
            raise Inaccurate(checked, run.inputs.span[0])
        return checked


def _work(run: SplineRun) -> float:
    """A step costs about the square of its stages for each spline."""
    return len(formula_of(run.resolution.scheme).c) ** 2 * sum(mesh[0].size for mesh in run.log.meshes)


def for_small_jumps(ivp: InitialValueProblem, options: Options) -> Engine | None:
    applies = _is_linear_and_free(ivp, options) and ivp.inputs.count and options.rtol is None
    return SmallJumpEngine(ivp, options) if applies and len(ivp.dynamics.space) == 1 else None


def for_linear_jumps(ivp: InitialValueProblem, options: Options) -> Engine | None:
    return LinearJumpEngine(ivp, options) if _is_linear_and_free(ivp, options) else None


def for_edges(ivp: InitialValueProblem, options: Options) -> Engine | None:
    """On several axes, what is too rough for the default tolerance may meet that of an edge."""
    if not isinstance(ivp.dynamics, Evolution) or len(ivp.dynamics.space) == 1 or options.rtol or options.points:
        return None
    engine = GalerkinEngine(ivp, options, has_edges=True)
    return None if engine.is_hyperbolic else engine


def _is_linear_and_free(ivp: InitialValueProblem, options: Options) -> bool:
    return ivp.dynamics.is_linear_in(()) and not options.points
