"""The loop of a run: propose a step and a mesh, condition, judge, carry the result forward."""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto
from functools import partial

import numpy as np

from numgp import progress
from numgp.arrays import Array
from numgp.engines.active_latents import ActiveLatents
from numgp.engines.base import MAX_STEPS, StepFailure, Stopped
from numgp.engines.galerkin.error_scale import ErrorScale
from numgp.engines.galerkin.first_weights import initial_weights
from numgp.engines.galerkin.history import History
from numgp.engines.galerkin.mesh import transfer
from numgp.engines.galerkin.recorder import Recorder, SplineRun
from numgp.engines.galerkin.resolution import SplineResolution, WeakProblem
from numgp.engines.galerkin.space import Space
from numgp.engines.galerkin.step import Precision, Stepper
from numgp.engines.galerkin.step_control import AdaptiveSteps, interpolation_error, step_control
from numgp.engines.galerkin.step_formula import CONSISTENCY, StepFormula, formula_of, radau_above
from numgp.engines.galerkin.system import System
from numgp.engines.galerkin.weak_form import Sample, WeakForm
from numgp.inputs.latents import Columns, Inputs
from numgp.posterior.spline_trajectory import StepPolynomial, lagrange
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
        form = self.stepper_on(self.first_mesh()).form
        return form.sample(np.array([self.time]), initial_weights(self.problem, self.inputs, form.space, None))

    def first_mesh(self) -> Mesh:
        """Adapt a mesh to the initial state."""
        mesh = self.meshes.first()
        for _ in range(16):
            space = self.stepper_on(mesh).form.space
            watched = initial_weights(self.problem, self.inputs, space, self.columns and Columns(np.empty(0, int)))
            self.scale.record(self.scale.measure(space, self.time, watched), 0.0)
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
            space = stepper.form.space
            try:
                history = self.history_on(stepper)
                polynomial, formula = self.attempt(stepper, history, dt)
            except StepFailure:
                if self.steps.shorten(0.3):
                    continue
                raise
            sizes = scale.measure(space, end, polynomial.values[:, -1, :2])
            if is_first_try:
                scale.anticipate(sizes)
            is_first_try = False
            # Right after a sudden start, the solution may be too rough for any step or mesh, but not for long.
            leeway = max(1.0, (_SETTLING * self.inputs.duration / (end - self.calm_since)) ** 0.5)
            excess, order = self.time_error(space, polynomial, history)
            errors = self.meshes.errors(space, polynomial.values[:, -len(formula.dense) :, :2], scale.in_space)
            finer = self.meshes.finer(mesh, errors, leeway) if refinements < 12 else None
            if (excess > leeway or finer) and self.history is None:
                scale.rounding = np.maximum(scale.rounding, space.norms(stepper.rounding())[:, 0])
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
        scale.record(sizes, dt)
        mesh = self.meshes.next(mesh, errors, leeway)
        self.accept(history, polynomial, end)
        return mesh

    def attempt(self, stepper: Stepper, history: History, dt: float) -> tuple[StepPolynomial, StepFormula]:
        formula, needed = self.formula, self.formula.p.shape[1]
        lacks_history = needed > 1 and not (len(history.lags) >= needed and abs(history.lags[1] / dt - 1) < 1e-9)
        # A scheme that lets stiff modes ring would never get over a sudden start, so Radau's takes it through.
        is_settling = self.rings and self.time + dt - self.calm_since < _SETTLING * self.inputs.duration
        if lacks_history or is_settling:
            formula = formula_of(radau_above(self.resolution.scheme.order))
        guess = self.guess(history, formula, dt)
        stages = stepper.step(formula, self.time, dt, history.states, guess, self.columns, self.precision())
        return history.polynomial(formula, stages, self.time, dt), formula

    def guess(self, history: History, formula: StepFormula, dt: float) -> Array:
        """The stages from which Newton's method starts."""
        if (guide := self.resolution.guide) is not None:
            step = guide.polynomials[guide.locate(np.array([self.time + dt / 2]))[0]]
            known = step.values[:, :, 0] @ step.weights(self.time + dt * formula.c).T
            return transfer(self.system.blocks, known, step.mesh, history.mesh)
        if (last := history.last) is None or self.system.is_linear or self.steps.is_rigid:
            return np.repeat(history.states[:, :1, 0], len(formula.c), axis=1)
        picks = sorted({0, len(last.nodes) // 2, len(last.nodes) - 1})
        return last.values[:, picks, 0] @ lagrange(last.nodes[picks], 1 + formula.c * dt / last.step).T

    def precision(self) -> Precision:
        if self.steps.is_rigid:
            # The user's step is exempt from rtol, so that nothing tells how small its error is.
            least = 1e-11 if len(self.system.evolution.space) == 1 else 1e-8
            return Precision(least * self.scale.spread, least, 1e3 * least, patient=True)
        rtol = self.resolution.tolerance.of_step
        return Precision(0.03 * self.scale.in_time[:, 0], 0.03 * rtol, min(1e-3, 10 * rtol), patient=False)

    def time_error(self, space: Space, polynomial: StepPolynomial, history: History) -> tuple[float, int]:
        """The step's error in units of what is allowed, and its order in the step."""
        if not isinstance(self.steps, AdaptiveSteps):
            return 0.0, 1
        error, order = interpolation_error(polynomial, history.last)
        allowed = self.scale.in_time[:, : error.shape[1]]
        return float((space.norms(error) / np.maximum(allowed, 1e-300)).max()), order

    def accept(self, history: History, polynomial: StepPolynomial, end: float) -> None:
        self.recorder.add(_with_mean_zero(self.system, polynomial), end, self.scale.band)
        self.history = history.after(polynomial, max(self.formula.memory, self.formula.p.shape[1]))
        if isinstance(self.steps, AdaptiveSteps):
            jumps, near = (
                self.problem.breakpoints.in_time.jumps,
                1e-11 * self.inputs.duration + 8 * np.spacing(abs(end)),
            )
            if np.any((jumps > end) & (jumps < end + near)):
                self.history, self.calm_since = self.history.newest_only(), end
        self.time, ids = end, self.latents.ids
        factors, oldest = partial(self.history.factors, self.system), end - self.history.lags[-1]
        if end < self.inputs.span[1] and (link := self.latents.shrink(factors, oldest)) is not None:
            self.history = self.history.linked(link)
            self.recorder.close_window(ids, link)

    def stepper_on(self, mesh: Mesh) -> Stepper:
        if self.stepper is None or self.stepper.form.space.mesh is not mesh:
            self.stepper = Stepper(WeakForm(self.system, self.inputs, mesh))
        return self.stepper

    def history_on(self, stepper: Stepper) -> History:
        """The past as artificial data on the step's mesh. Before the first step it is taken from the initial state."""
        space, columns = stepper.form.space, self.columns
        if self.history is not None:
            width = 1 + (columns.count if columns else 0)
            return self.history.with_columns(width).on_mesh(self.system.blocks, space.mesh)
        states = initial_weights(self.problem, self.inputs, space, columns)[:, None]
        if not space.evolves.all():
            precision = replace(self.precision(), patient=True)
            completed = stepper.step(CONSISTENCY, self.time, 0.0, states, states[:, :, 0], columns, precision)
            states = np.where(space.evolves[:, None, None], states, completed)
        return History(space.mesh, np.zeros(1), states, None)


def _with_mean_zero(system: System, polynomial: StepPolynomial) -> StepPolynomial:
    """A field that is known only up to a constant, such as a pressure, is reported with mean zero."""
    floating = [block for block in system.floating if not system.unknowns[block].evolves]
    if not floating:
        return polynomial
    space, values = Space(system, polynomial.mesh), polynomial.values.copy()
    for block in floating:
        values[space.slices[block]] -= np.tensordot(space.integrals, values[space.slices[block]], 1)
    return replace(polynomial, values=values)
