"""The loop of a run: propose a step and a mesh, condition, judge, carry the result forward."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial

import numpy as np

from numgp import progress
from numgp.arrays import Array
from numgp.engines.active_latents import ActiveLatents
from numgp.engines.base import Discontinuity, StepFailure, Stopped
from numgp.engines.galerkin.cut import Cut, Regrowth
from numgp.engines.galerkin.error_scale import ErrorScale
from numgp.engines.galerkin.first_weights import initial_weights
from numgp.engines.galerkin.grid.adapter import GridStepper
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.weak_form import Sample, WeakForm
from numgp.engines.galerkin.history import History
from numgp.engines.galerkin.line.assembly import LineForm
from numgp.engines.galerkin.line.known_jets import KnownJets
from numgp.engines.galerkin.line.line_stepper import LineStepper
from numgp.engines.galerkin.line.terms import line_terms
from numgp.engines.galerkin.lookout import Lookout
from numgp.engines.galerkin.mesh_control import AdaptiveMeshes, RepeatedMeshes
from numgp.engines.galerkin.obstacles import BoundPassed, check_bounds
from numgp.engines.galerkin.outlook import outlook
from numgp.engines.galerkin.recorder import Recorder, SplineRun
from numgp.engines.galerkin.resolution import SplineResolution, WeakProblem
from numgp.engines.galerkin.room import check_room
from numgp.engines.galerkin.step_control import AdaptiveSteps, Approach, FreeSteps, step_control
from numgp.engines.galerkin.step_formula import UnevenBdf, formula_of, lets_stiff_modes_ring, radau_above
from numgp.engines.galerkin.stepper import Stepper
from numgp.engines.galerkin.system import System
from numgp.engines.galerkin.trials import Trials, take
from numgp.engines.galerkin.value_features import ValueFeatures
from numgp.inputs.latents import Columns, Inputs
from numgp.posterior.spline_trajectory import StepPolynomial
from numgp.posterior.trajectory import Mesh

# The share of a run in which a sudden start may settle.
_SETTLING = 1e-3
# Each may quarter an interval, so these reach the narrowest from any mesh.
_MOST_REFINEMENTS = 12
# With more leeway than this, a mesh of linear splines would miss as much as there is.
_MOST_ROOM = 30.0
# Of what a step may err by. Tails dip below zero by less, and that is not worth a step of first order.
_UNDERSHOOT = 0.03
# A run in which the cuts of the band have grown is repeated with this share of them, and then with none.
_FINER_CUT = 0.01


class Derivative(Enum):
    """How much of its derivative by the latents a run carries."""

    NONE = auto()
    TEST_DIRECTION = auto()
    WHOLE = auto()


def march(problem: WeakProblem, inputs: Inputs, resolution: SplineResolution, derivative: Derivative) -> SplineRun:
    """Run from the start to the end."""
    (outcome,) = march_together(problem, [inputs], resolution, derivative)
    if isinstance(outcome, Stopped):
        raise outcome
    return outcome


def march_together(
    problem: WeakProblem, inputs: Sequence[Inputs], resolution: SplineResolution, derivative: Derivative
) -> list[SplineRun | Stopped]:
    """Independent runs, each with its own steps and meshes. Their trials are taken in rounds."""
    free, problem = problem, problem.with_stiffness(resolution.stiffness)
    # Overflow is an ordinary way for a trial step to fail, and the step tests its own results.
    with np.errstate(all="ignore"):
        try:
            going = marches = [March(problem, item, resolution, derivative) for item in inputs]
        except StepFailure as failure:
            raise Stopped(failure, inputs[0].span[0], None) from None
        try:
            while going := [item for item in going if item.advance()]:
                take([item.trials for item in going])
                progress.advance(marches, going[0].outlook)
        except KeyboardInterrupt as interrupt:
            for item in going:
                item.cause = interrupt
        outcomes = [item.outcome() for item in marches]
    if any(isinstance(item.cause, Regrowth) for item in marches):
        tolerance = replace(resolution.tolerance, in_rank=_FINER_CUT * (resolution.tolerance.in_rank > _FINER_CUT))
        del marches, outcomes
        return march_together(free, inputs, replace(resolution, tolerance=tolerance), derivative)
    if again := [number for number, item in enumerate(marches) if isinstance(item.cause, BoundPassed)]:
        if isinstance(resolution.meshes, AdaptiveMeshes) and resolution.meshes.is_hyperbolic:
            raise Stopped(Discontinuity("a wave meets a bound there"), marches[again[0]].time, None)
        stiffness = max(item.cause.stiffness for item in marches if isinstance(item.cause, BoundPassed))
        held = replace(resolution, stiffness=stiffness)
        repeated = march_together(free, [inputs[number] for number in again], held, derivative)
        for number, outcome in zip(again, repeated, strict=True):
            outcomes[number] = outcome
    return outcomes


def stepper_for(system: System, inputs: Inputs, allows_waves: bool = False, has_edges: bool = False) -> Stepper:
    if len(system.evolution.space) > 1:
        return GridStepper(system, inputs, allows_waves, has_edges)
    terms = line_terms(system)
    return LineStepper(LineForm(terms, KnownJets(terms, inputs)))


class March:
    """One run. Its next trial goes from `time` to `end`. If it stops short, it has a `cause`."""

    def __init__(
        self, problem: WeakProblem, inputs: Inputs, resolution: SplineResolution, derivative: Derivative
    ) -> None:
        self.meshes = resolution.meshes
        if isinstance(resolution.steps, FreeSteps) and problem is not (problem := problem.at(inputs)):
            self.meshes = replace(self.meshes, breakpoints=problem.breakpoints)
        self.problem, self.system, self.inputs, self.resolution = problem, problem.system, inputs, resolution
        self.time = self.end = self.calm_since = inputs.span[0]
        system, scheme, seen = problem.system, resolution.scheme, problem.breakpoints.in_time
        # A step that stays the same keeps its factorisation.
        inertia = (1.3 if len(system.evolution.space) == 1 else 2.0) if system.has_fixed_operator else 1.0
        self.steps = step_control(resolution.steps, scheme, resolution.tolerance.of_step, inputs.span, seen, inertia)
        self.formula = formula_of(scheme)
        self.rings = not self.steps.is_rigid and lets_stiff_modes_ring(scheme)
        self.scale, self.recorder = ErrorScale(system, resolution), Recorder(system.blocks, inputs, resolution)
        self.guide = resolution.guide
        self.stepper = stepper_for(system, inputs, resolution.allows_waves, problem.breakpoints.has_edges)
        self.jumps = [*seen.jumps.tolist(), math.inf]
        self.trials = Trials(
            self.stepper,
            self.scale,
            system,
            rtol=resolution.tolerance.of_step,
            # On several axes, the side conditions hold only to this.
            rounding=1e-11 if len(system.evolution.space) == 1 else 1e-8,
            is_rigid=self.steps.is_rigid,
            judges_steps=isinstance(self.steps, AdaptiveSteps),
            judges_meshes=not isinstance(self.meshes, RepeatedMeshes),
        )
        self.features = ValueFeatures(system, inputs)
        # Only space can make a start rough.
        self.settling = _SETTLING * inputs.duration * (not all(unknown.uniform for unknown in system.unknowns))
        self.start: History | None = None
        self.history: History | None = None
        self.tried: StepPolynomial | None = None
        self.lookout = Lookout(problem, inputs, isinstance(self.steps, AdaptiveSteps))
        self.approach = Approach()
        self.cause: BaseException | None = None
        self.refinements = 0
        self.has_columns = bool(inputs.count) and derivative is not Derivative.NONE
        lifetimes = inputs.lifetimes(system.used_names)
        lifetimes = lifetimes if derivative is Derivative.WHOLE else lifetimes[:0]
        self.cut = Cut(inputs.test_latents, resolution.tolerance)
        is_cut = len(system.evolution.space) > 1 and bool(self.cut.each)
        self.latents = ActiveLatents(lifetimes, self.cut.each, are_dear=True) if is_cut else ActiveLatents(lifetimes)
        self.latents.admit(self.time)

    @property
    def columns(self) -> Columns | None:
        return Columns(self.latents.ids) if self.has_columns else None

    def advance(self) -> bool:
        """Judge the trial that has been taken, and prepare the next. Return whether there is one."""
        try:
            if self.stepper.mesh:
                mesh, refusal = self.judge()
                self.lookout.note(self.time, None if self.trials.failure else self.trials.polynomial, refusal)
            else:
                mesh = self.first_mesh()
            if self.time < self.inputs.span[1]:
                self.prepare(mesh)
                return True
        except StepFailure as failure:
            self.cause = failure
        self.cause = self.lookout.final_cause(self.cause)
        return False

    def outlook(self) -> tuple[float, float]:
        return outlook(self.recorder.steps, self.inputs.span[1], self.resolution, self.latents.ids.size)

    def outcome(self) -> SplineRun | Stopped:
        run = self.recorder.finish(self.latents.ids, self.scale.overall(), self.features.are_met, self.cut.largest)
        if self.cause:
            return Stopped(self.cause, self.time, run)
        assert run is not None
        return run

    def first_sample(self) -> Sample:
        """The initial mean on the first mesh."""
        form = WeakForm(self.system, self.inputs, self.first_mesh())
        return form.sample(np.array([self.time]), initial_weights(self.problem, self.inputs, self.stepper, None).T)

    def first_mesh(self) -> Mesh:
        """Adapt a mesh to the initial state, and use it."""
        mesh = self.meshes.first
        for _ in range(16):
            self.stepper.use(mesh)
            watched = initial_weights(
                self.problem, self.inputs, self.stepper, self.columns and Columns(np.empty(0, int))
            )
            self.trials.begin(watched, self.time)
            self.amplify(watched[:, None])
            mesh = self.meshes.for_start(mesh, self.meshes.errors(mesh, self.stepper.errors))
            if mesh is self.stepper.mesh:
                break
        if not self.has_columns and all(unknown.evolves for unknown in self.system.unknowns):
            self.start = History(self.stepper.mesh, [0.0], watched[:, None], None)
        return self.stepper.mesh

    def prepare(self, mesh: Mesh) -> None:
        """A trial on this mesh. Newton's method starts from what was `tried`, or else from the guide."""
        dt, self.end = self.steps.propose(self.time)
        dt *= self.approach.share
        if (mesh := self.meshes.planned(self.end - dt / 2) or mesh) is not self.stepper.mesh:
            self.stepper.use(mesh)
        self.latents.admit(self.end)
        check_room(self.system, mesh, self.formula, self.latents.ids.size)
        formula, columns, guide, tried = self.formula, self.columns, self.guide, self.tried
        history = (
            self.history.with_columns(1 + columns.count if columns else 1) if self.history else self.first_history()
        )
        lags = history.lags
        lacks_history = formula.depth > 1 and not (
            len(lags) >= formula.depth and abs(lags[formula.depth - 1] / dt - formula.depth + 1) < 1e-9
        )
        # The rate at the start of a step would be that from before a jump.
        lacks_history |= formula.uses_rates and self.inputs.span[0] < self.calm_since == self.time
        if isinstance(self.resolution.scheme, UnevenBdf):
            formula = UnevenBdf.formula(dt, lags[:1] if self.would_undershoot(history, dt) else lags)
        # A scheme that lets stiff modes ring would never get over a sudden start, so Radau's takes it through.
        elif lacks_history or (self.rings and self.time + dt - self.calm_since < self.settling):
            formula = formula_of(radau_above(self.resolution.scheme.order))
        start = guide.step_at(self.time + dt / 2) if guide and not tried else tried
        self.trials.prepare(history, formula, self.time, dt, columns, start, tried is None)

    def would_undershoot(self, history: History, dt: float) -> bool:
        """Whether the last step's momentum would carry a field below the zero on which it is coming to rest."""
        if len(history.lags) < 2:
            return False
        states, allowed = history.states[:, :, 0].reshape(len(self.system.unknowns), -1, 2), self.scale.allowed
        carried = states[..., 0] + UnevenBdf.momentum(dt / history.lags[1]) * (states[..., 0] - states[..., 1])
        for own, now, limit in zip(carried, states[..., 0], allowed, strict=True):
            if -limit < (least := now.min()) and own.min() < min(least, 0) - _UNDERSHOOT * limit:
                return True
        return False

    def judge(self) -> tuple[Mesh, str | None]:
        """Accept the trial, or ask for a shorter step or a finer mesh. Return the next mesh, and why it is refused."""
        steps, meshes, trials, mesh = self.steps, self.meshes, self.trials, self.stepper.mesh
        if trials.failure:
            # In chaos, a run leaves its guide.
            self.guide = None if len(mesh) > 1 else self.guide
            if self.approach.retreat() if steps.is_rigid and self.system.is_monotone else steps.shorten(0.3):
                return mesh, str(trials.failure)
            if isinstance(steps, AdaptiveSteps) and self.history:
                raise StepFailure(f"{trials.failure}, even in the shortest step; the solution may blow up there")
            raise trials.failure
        if not self.approach.arrives():
            self.tried = replace(trials.polynomial, nodes=np.ones(1), values=trials.polynomial.values[:, -1:])
            return mesh, "the step is approached in parts"
        self.tried = polynomial = trials.polynomial
        self.amplify(polynomial.values)
        # Right after a sudden start, the solution may be too rough for any step or mesh, but not for long.
        leeway = max(1.0, (self.settling / (self.end - self.calm_since)) ** 0.5)
        too_long, by_interval = self.features.judge(polynomial, self.scale, self.stepper.errors, is_calm=leeway == 1)
        excess = max(trials.excess, leeway * too_long**trials.order * isinstance(steps, AdaptiveSteps))
        room = leeway
        if self.system.is_monotone and leeway > 1:
            # The fine intervals of a sudden start are then given up in time too, before they make the steps stiff.
            by_interval, room = [item / min(leeway, _MOST_ROOM) for item in by_interval], 1.0
        errors = meshes.errors(mesh, by_interval)
        finer = meshes.finer(mesh, errors, room) if self.refinements < _MOST_REFINEMENTS else None
        if (excess > leeway or finer) and self.history is None:
            self.scale.allow_rounding(self.stepper.rounding())
        factor = 0.85 * (leeway / max(excess, 1e-10)) ** (1 / trials.order)
        if excess > leeway and not steps.shorten(factor):
            if self.time - self.calm_since > 10 * polynomial.step:
                suspect = self.resolution.growth and self.resolution.growth.suspect(self.time)
                cause = "the rate may jump" if self.system.has_jumps else "the solution may blow up"
                raise StepFailure(suspect or f"the step has shrunk to nothing; {cause} there")
            # The start is more sudden than these times can tell. The check of the run will say if that matters.
            excess, factor = leeway, 1.0
        if excess > leeway or finer:
            self.refinements += bool(finer)
            rough = "a formula switches within the step" if too_long > 1 else "the solution is not smooth in time"
            return finer or mesh, "the mesh is too coarse" if finer else rough
        if self.system.evolution.bounds and not self.system.has_obstacles:
            check_bounds(self.system, polynomial, leeway * np.array(self.scale.allowed))
        steps.advance(self.stepper.limit(factor * polynomial.step) / polynomial.step)
        self.scale.record(polynomial.step)
        self.accept(trials.history, polynomial, self.end)
        return meshes.next(mesh, errors, room), None

    def amplify(self, values: Array) -> None:
        """Count the errors of these values as the equation may yet amplify them."""
        # An obstacle holds a field only to the plain tolerance, so nothing smaller can be followed beside it.
        if (growth := self.resolution.growth) and not self.system.has_obstacles:
            mesh, rtol = self.stepper.mesh, self.resolution.tolerance.of_step
            gains = growth.gains(mesh, self.time, values, self.scale.spreads, rtol)
            if gains.max() > 1:
                self.trials.amplify(values, gains)

    def accept(self, history: History, polynomial: StepPolynomial, end: float) -> None:
        self.recorder.add(_with_mean_zero(self.system, polynomial), end, self.scale.bands)
        self.history = history.after(polynomial, max(self.formula.memory, self.formula.depth), self.trials.totals)
        gap = self.jumps[bisect_right(self.jumps, end)] - end
        if gap < 1e-11 * self.inputs.duration + 8 * math.ulp(end):
            self.history, self.calm_since = self.history.newest_only(), end
        self.time, self.tried, self.refinements, ids = end, None, 0, self.latents.ids
        self.cut.check(self.stepper.space, polynomial.values[:, -1], ids)
        factors, oldest = partial(self.history.factors, self.system), end - self.history.lags[-1]
        if end < self.inputs.span[1] and (link := self.latents.shrink(factors, oldest)) is not None:
            self.history = self.history.linked(link)
            self.recorder.close_window(ids, link)
            if self.latents.are_dear:
                self.cut.merge(ids, link)

    def first_history(self) -> History:
        """The initial state as artificial data on the stepper's mesh."""
        stepper, columns = self.stepper, self.columns
        if self.start and self.start.mesh is stepper.mesh:
            return self.start
        states = initial_weights(self.problem, self.inputs, stepper, columns)[:, None]
        if not all(unknown.evolves for unknown in self.system.unknowns):
            completed = self.trials.completed(states, self.time, columns)
            for unknown, part in zip(self.system.unknowns, self.system.blocks.slices(stepper.mesh), strict=True):
                states[part] = states[part] if unknown.evolves else completed[part]
        return History(stepper.mesh, [0.0], states, None)


def _with_mean_zero(system: System, polynomial: StepPolynomial) -> StepPolynomial:
    """A field that is known only up to a constant, such as a pressure, is reported with mean zero."""
    floating = [block for block in system.floating if not system.unknowns[block].evolves]
    if not floating:
        return polynomial
    space, values = GridSpace(system, polynomial.mesh), polynomial.values.copy()
    for block in floating:
        values[space.slices[block]] -= np.tensordot(space.integrals, values[space.slices[block]], 1)
    return replace(polynomial, values=values)
