"""The loop of a run: propose a step and a mesh, condition, judge, carry the result forward."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from numgp import progress
from numgp.arrays import Array
from numgp.engines.base import MAX_STEPS, StepFailure, Stopped
from numgp.engines.galerkin.error_scale import ErrorScale
from numgp.engines.galerkin.extrapolation import interpolation_error, polynomial_at
from numgp.engines.galerkin.first_weights import initial_weights
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.grid_step import GridStepper
from numgp.engines.galerkin.grid.weak_form import Sample, WeakForm
from numgp.engines.galerkin.history import ActiveLatents, History
from numgp.engines.galerkin.line.assembly import LineForm
from numgp.engines.galerkin.line.known_jets import KnownJets
from numgp.engines.galerkin.line.line_space import LineSpace
from numgp.engines.galerkin.line.line_step import LineStepper
from numgp.engines.galerkin.line.terms import line_terms
from numgp.engines.galerkin.recorder import Recorder, SplineRun
from numgp.engines.galerkin.resolution import SplineResolution, WeakProblem
from numgp.engines.galerkin.step_control import AdaptiveSteps, step_control
from numgp.engines.galerkin.step_formula import CONSISTENCY, StepFormula, formula_of, radau_above
from numgp.engines.galerkin.stepper import Precision, Space, Stepper
from numgp.engines.galerkin.system import System
from numgp.inputs.latents import Columns, Inputs
from numgp.posterior.spline_trajectory import StepPolynomial
from numgp.posterior.trajectory import Mesh
from numgp.problem.symbols import names

# The share of a run in which a sudden start may settle.
_SETTLING = 1e-3


class Derivative(Enum):
    """How much of its derivative by the latents a run carries."""

    NONE = auto()
    TEST_DIRECTION = auto()
    WHOLE = auto()


def march(problem: WeakProblem, inputs: Inputs, resolution: SplineResolution, derivative: Derivative) -> SplineRun:
    """Run from the start to the end."""
    # Overflow is an ordinary way for a trial step to fail, and the step tests its own results.
    with np.errstate(all="ignore"):
        try:
            return March(problem, inputs, resolution, derivative).run()
        except StepFailure as failure:
            raise Stopped(failure, inputs.span[0], None) from None


def steppers(system: System, inputs: Inputs) -> Callable[[Mesh], Stepper]:
    """For one run, the stepper on each of its meshes."""
    if len(system.evolution.space) > 1:
        return lambda mesh: GridStepper(WeakForm(system, inputs, mesh))
    terms = line_terms(system)
    form = LineForm(terms, KnownJets(terms, inputs))
    return lambda mesh: LineStepper(form, LineSpace(terms, mesh))


class March:
    def __init__(
        self, problem: WeakProblem, inputs: Inputs, resolution: SplineResolution, derivative: Derivative
    ) -> None:
        self.problem, self.system, self.inputs, self.resolution = problem, problem.system, inputs, resolution
        self.time = self.calm_since = inputs.span[0]
        system, scheme, seen = problem.system, resolution.scheme, problem.breakpoints.in_time
        # A step that stays the same keeps its factorisation.
        inertia = (1.3 if len(system.evolution.space) == 1 else 2.0) if system.has_fixed_operator else 1.0
        self.steps = step_control(resolution.steps, scheme, resolution.tolerance.of_step, inputs.span, seen, inertia)
        self.meshes, self.formula = resolution.meshes, formula_of(scheme)
        self.rings = not self.steps.is_rigid and scheme.a_stable and scheme.amplification(-1e9) > 0.5
        self.scale, self.recorder = ErrorScale(system, resolution), Recorder(system.blocks, inputs, resolution)
        self.steppers, self.jumps = steppers(system, inputs), [*seen.jumps.tolist(), math.inf]
        self.stepper: Stepper | None = None
        self.history: History | None = None
        self.has_columns = bool(inputs.count) and derivative is not Derivative.NONE
        lifetimes = inputs.lifetimes(set().union(*map(names, system.integrands)))
        self.latents = ActiveLatents(lifetimes if derivative is Derivative.WHOLE else lifetimes[:0])
        self.latents.admit(self.time)

    @property
    def columns(self) -> Columns | None:
        return Columns(self.latents.ids) if self.has_columns else None

    def run(self) -> SplineRun:
        end, milestone, taken = self.inputs.span[1], self.time, 0
        try:
            mesh = self.first_mesh()
            while self.time < end:
                mesh, taken = self.advance(mesh), taken + 1
                progress.advance_to(self.time)
                if taken % 1000 == 0 and isinstance(self.steps, AdaptiveSteps):
                    if taken + 1000 * (end - self.time) / (self.time - milestone) > MAX_STEPS:
                        raise StepFailure(f"rtol would take more than {MAX_STEPS:,} steps")
                    milestone = self.time
        except (StepFailure, KeyboardInterrupt) as cause:
            raise Stopped(cause, self.time, self.recorder.finish(self.latents.ids, self.scale)) from None
        run = self.recorder.finish(self.latents.ids, self.scale)
        assert run is not None
        return run

    def first_sample(self) -> Sample:
        """The initial mean on the first mesh."""
        form = WeakForm(self.system, self.inputs, self.first_mesh())
        return form.sample(np.array([self.time]), initial_weights(self.problem, self.inputs, form.space, None))

    def first_mesh(self) -> Mesh:
        """Adapt a mesh to the initial state."""
        mesh = self.meshes.first()
        for _ in range(16):
            space = self.stepper_on(mesh).space
            watched = initial_weights(self.problem, self.inputs, space, self.columns and Columns(np.empty(0, int)))
            self.scale.record(space.moments(watched), self.time, 0.0)
            mesh = self.meshes.for_start(mesh, self.meshes.errors(space, watched[:, None], self.scale.in_space))
            if mesh is space.mesh:
                break
        return mesh

    def advance(self, mesh: Mesh) -> Mesh:
        """Take one step, shorter or on a finer mesh until it is good. Return the mesh for the next."""
        scale, is_first_try, refinements = self.scale, True, 0
        while True:
            dt, end = self.steps.propose(self.time)
            mesh = self.meshes.planned(end - dt / 2) or mesh
            self.latents.admit(end)
            stepper = self.stepper_on(mesh)
            space = stepper.space
            try:
                history = self.history_on(stepper)
                polynomial, formula = self.attempt(stepper, history, dt)
            except StepFailure:
                if self.steps.shorten(0.3):
                    continue
                raise
            moments = space.moments(polynomial.values[:, -1, :2])
            if is_first_try:
                scale.anticipate(moments, end)
            is_first_try = False
            # Right after a sudden start, the solution may be too rough for any step or mesh, but not for long.
            leeway = max(1.0, (_SETTLING * self.inputs.duration / (end - self.calm_since)) ** 0.5)
            excess, order = self.time_error(space, polynomial, history)
            errors = self.meshes.errors(space, polynomial.values[:, -len(formula.dense_nodes) :, :2], scale.in_space)
            finer = self.meshes.finer(mesh, errors, leeway) if refinements < 12 else None
            if (excess > leeway or finer) and self.history is None:
                scale.allow_rounding(space.norms(stepper.rounding())[:, 0])
            factor = 0.85 * (leeway / max(excess, 1e-10)) ** (1 / order)
            if finer:
                mesh, refinements = finer, refinements + 1
            if excess > leeway and not self.steps.shorten(factor):
                if self.time - self.calm_since > 10 * dt:
                    raise StepFailure("the step has shrunk to nothing; the solution may blow up there")
                # The start is more sudden than these times can tell. The check of the run will say if that matters.
                excess, factor = leeway, 1.0
            if excess <= leeway and not finer:
                break
        self.steps.advance(factor)
        scale.record(moments, end, dt)
        mesh = self.meshes.next(mesh, errors, leeway)
        self.accept(history, polynomial, end)
        return mesh

    def attempt(self, stepper: Stepper, history: History, dt: float) -> tuple[StepPolynomial, StepFormula]:
        formula, needed = self.formula, self.formula.depth
        lacks_history = needed > 1 and not (len(history.lags) >= needed and abs(history.lags[1] / dt - 1) < 1e-9)
        # A scheme that lets stiff modes ring would never get over a sudden start, so Radau's takes it through.
        is_settling = self.rings and self.time + dt - self.calm_since < _SETTLING * self.inputs.duration
        if lacks_history or is_settling:
            formula = formula_of(radau_above(self.resolution.scheme.order))
        guess = self.guess(stepper.space, history, formula, dt)
        stages = stepper.step(formula, self.time, dt, history.states, guess, self.columns, self.precision())
        return history.polynomial(formula, stages, self.time, dt), formula

    def guess(self, space: Space, history: History, formula: StepFormula, dt: float) -> Array:
        """The stages from which Newton's method starts: those of a guide, or a parabola through the last step."""
        if (guide := self.resolution.guide) is not None:
            step = guide.polynomials[guide.locate(np.array([self.time + dt / 2]))[0]]
            known = polynomial_at(
                step.nodes, step.values[:, :, :1], (self.time - step.start + dt * formula.c) / step.step
            )
            return known[..., 0] if step.mesh is space.mesh else space.transfer(known[..., 0], step.mesh)
        if (last := history.last) is None or self.system.is_linear or self.steps.is_rigid:
            return history.states[:, :1, 0].repeat(len(formula.c), axis=1)
        picks = sorted({0, len(last.nodes) // 2, len(last.nodes) - 1})
        return polynomial_at(last.nodes[picks], last.values[:, picks, :1], 1 + formula.c * (dt / last.step))[..., 0]

    def precision(self) -> Precision:
        if self.steps.is_rigid:
            # The user's step is exempt from rtol, so that nothing tells how small its error is.
            least = 1e-11 if len(self.system.evolution.space) == 1 else 1e-8
            return Precision(np.array([least * block.spread for block in self.scale.blocks]), least, 1e3 * least, True)
        rtol = self.resolution.tolerance.of_step
        return Precision(
            np.array([0.03 * mean for mean, _ in self.scale.in_time]), 0.03 * rtol, min(1e-3, 10 * rtol), False
        )

    def time_error(self, space: Space, polynomial: StepPolynomial, history: History) -> tuple[float, int]:
        """The step's error in units of what is allowed, and its order in the step."""
        if not isinstance(self.steps, AdaptiveSteps):
            return 0.0, 1
        error, order = interpolation_error(polynomial, history.last)
        blocks = zip(space.norms(error).tolist(), self.scale.in_time, strict=True)
        return max(norm / max(most, 1e-300) for block in blocks for norm, most in zip(*block, strict=False)), order

    def accept(self, history: History, polynomial: StepPolynomial, end: float) -> None:
        self.recorder.add(_with_mean_zero(self.system, polynomial), end, [block.band for block in self.scale.blocks])
        self.history = history.after(polynomial, max(self.formula.memory, self.formula.depth))
        gap = self.jumps[bisect_right(self.jumps, end)] - end
        if isinstance(self.steps, AdaptiveSteps) and gap < 1e-11 * self.inputs.duration + 8 * math.ulp(end):
            self.history, self.calm_since = self.history.newest_only(), end
        self.time, ids = end, self.latents.ids
        if end < self.inputs.span[1] and (shrunk := self.latents.shrink(self.history, self.system, end)):
            self.history, link = shrunk
            self.recorder.close_window(ids, link)

    def stepper_on(self, mesh: Mesh) -> Stepper:
        if self.stepper is None or self.stepper.space.mesh is not mesh:
            self.stepper = self.steppers(mesh)
        return self.stepper

    def history_on(self, stepper: Stepper) -> History:
        """The past as artificial data on the step's mesh. Before the first step it is taken from the initial state."""
        space, columns = stepper.space, self.columns
        if self.history is not None:
            width = 1 + (columns.count if columns else 0)
            return self.history.with_columns(width).on(space)
        states = initial_weights(self.problem, self.inputs, space, columns)[:, None]
        if not all(evolves := [unknown.evolves for unknown in self.system.unknowns]):
            precision, parts = self.precision()._replace(patient=True), self.system.blocks.slices(space.mesh)
            completed = stepper.step(CONSISTENCY, self.time, 0.0, states, states[:, :, 0], columns, precision)
            states = np.concatenate(
                [(states if given else completed)[part] for given, part in zip(evolves, parts, strict=True)]
            )
        return History(space.mesh, [0.0], states, None)


def _with_mean_zero(system: System, polynomial: StepPolynomial) -> StepPolynomial:
    """A field that is known only up to a constant, such as a pressure, is reported with mean zero."""
    floating = [block for block in system.floating if not system.unknowns[block].evolves]
    if not floating:
        return polynomial
    space, values = GridSpace(system, polynomial.mesh), polynomial.values.copy()
    for block in floating:
        values[space.slices[block]] -= np.tensordot(space.integrals, values[space.slices[block]], 1)
    return replace(polynomial, values=values)
