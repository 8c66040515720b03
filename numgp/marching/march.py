"""The loop of a run: propose a step and a mesh, condition, judge, carry the result forward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from numgp.arrays import Array
from numgp.marching.algebra import Discontinuity, StepFailure
from numgp.marching.control import (
    MAX_STEPS,
    AdaptiveSteps,
    FixedSteps,
    interpolation_error,
    mesh_errors,
    next_mesh,
    refined_mesh,
    steps_for,
)
from numgp.marching.formula import CONSISTENCY, Formula, formula_of, radau_above
from numgp.marching.gauge import DEFAULT_RTOL, Gauge
from numgp.marching.inputs import Columns
from numgp.marching.memory import Ledger, Memory
from numgp.marching.mesh import transfer
from numgp.marching.prior import Prior
from numgp.marching.recorder import Recorder, Run
from numgp.marching.space import Space
from numgp.marching.start import initial_weights
from numgp.marching.step import Precision, Stepper
from numgp.marching.task import Task
from numgp.marching.weak_form import Sample, WeakForm
from numgp.posterior.spline_trajectory import Mesh, Segment, lagrange
from numgp.problem.symbols import names

Progress = Callable[[float], None]

# The share of a run in which a sudden start may settle.
_SETTLING = 1e-3


class Stopped(Exception):
    """A run that could not reach its end, with what it had solved."""

    def __init__(self, cause: BaseException, time: float, run: Run | None) -> None:
        super().__init__(cause, time, run)
        self.cause, self.time, self.run = cause, time, run

    @property
    def is_final(self) -> bool:
        """Whether it ends the whole attempt, and not just one trial run."""
        return isinstance(self.cause, (KeyboardInterrupt, Discontinuity))


def march(task: Task, progress: Progress | None = None) -> Run:
    """Run a task from its start to its end."""
    # Overflow is an ordinary way for a trial step to fail, and the step tests its own results.
    with np.errstate(all="ignore"):
        try:
            return March(task).run(progress)
        except StepFailure as failure:
            raise Stopped(failure, task.span[0], None) from None


def march_or_none(task: Task, progress: Progress | None = None) -> Run | None:
    """A run that is allowed to fail."""
    try:
        return march(task, progress)
    except Stopped as stop:
        if stop.is_final:
            raise
        return None


class March:
    def __init__(self, task: Task) -> None:
        self.task, self.time = task, task.span[0]
        self.formula = formula_of(task.scheme)
        self.steps = steps_for(task)
        self.rings = not self.steps.is_rigid and task.scheme.a_stable and task.scheme.amplification(-1e9) > 0.5
        self.gauge, self.recorder = Gauge(task), Recorder(task)
        self.prior = Prior(task) if task.kernels else None
        self.stepper: Stepper | None = None
        self.memory: Memory | None = None
        self.calm_since = self.time
        lifetimes = task.inputs.lifetimes(set().union(*map(names, task.system.integrands)))
        self.latents = Ledger(lifetimes if task.carry == "factor" else lifetimes[:0])
        self.latents.admit(self.time)

    @property
    def columns(self) -> Columns | None:
        is_uncertain = self.task.inputs.count or self.prior
        return Columns(self.latents.ids) if is_uncertain and self.task.carry != "nothing" else None

    def run(self, progress: Progress | None) -> Run:
        end, milestone, taken = self.task.span[1], self.time, 0
        try:
            mesh = self.first_mesh()
            while self.time < end:
                mesh, taken = self.advance(mesh), taken + 1
                if progress:
                    progress(self.time)
                if taken % 1000 == 0 and isinstance(self.steps, AdaptiveSteps):
                    if taken + 1000 * (end - self.time) / (self.time - milestone) > MAX_STEPS:
                        raise StepFailure(f"rtol would take more than {MAX_STEPS:,} steps")
                    milestone = self.time
        except (StepFailure, KeyboardInterrupt) as cause:
            raise Stopped(cause, self.time, self.recorder.finish(self.latents.ids, self.gauge, self.prior)) from None
        run = self.recorder.finish(self.latents.ids, self.gauge, self.prior)
        assert run is not None
        return run

    def first_sample(self) -> Sample:
        """The initial mean on the first mesh."""
        form = self.stepper_on(self.first_mesh()).form
        return form.sample(np.array([self.time]), initial_weights(self.task, form.space, None))

    def first_mesh(self) -> Mesh:
        """Adapt a mesh to the initial state."""
        task, marks = self.task, self.task.landmarks
        counts = task.intervals or (None,) * len(marks.rulers)
        mesh = self.planned_mesh(self.time) or tuple(
            ruler.even_axis(count) if count and task.prefers_even else ruler.first_axis(guides, count)
            for ruler, guides, count in zip(marks.rulers, marks.first_guides, counts, strict=True)
        )
        for _ in range(16):
            space = self.stepper_on(mesh).form.space
            watched = initial_weights(task, space, self.columns and Columns(np.empty(0, int)))
            self.gauge.record(self.gauge.read(space, self.time, watched), 0.0)
            if task.meshes_of is not None:
                break
            errors = mesh_errors(task, space, watched[:, None], self.gauge.in_space)
            if task.intervals is None:
                mesh = refined_mesh(task, space, errors, 0.6) or mesh
            else:
                mesh = next_mesh(task, space, errors)
            if mesh is space.mesh:
                break
        return mesh

    def advance(self, mesh: Mesh) -> Mesh:
        """Take one step, shorter or on a finer mesh until it is good. Return the mesh for the next."""
        task, gauge, is_first_try = self.task, self.gauge, True
        adapts_mesh, refinements = task.intervals is None and task.meshes_of is None, 0
        while True:
            dt, end = self.steps.propose(self.time)
            mesh = self.planned_mesh(end - dt / 2) or mesh
            self.latents.admit(end)
            stepper = self.stepper_on(mesh)
            space = stepper.form.space
            try:
                memory = self.memory_on(stepper)
                segment, formula, stages = self.attempt(stepper, memory, dt)
            except StepFailure:
                if self.steps.shorten(0.3):
                    continue
                raise
            reading = gauge.read(space, end, segment.values[:, -1, :2])
            if is_first_try:
                gauge.anticipate(reading)
            is_first_try = False

            # Right after a sudden start, the solution may be too rough for any step or mesh, but not for long.
            leeway = max(1.0, (_SETTLING * task.duration / (end - self.calm_since)) ** 0.5)
            excess, order = self.time_error(space, segment, memory)
            new = segment.values[:, -len(formula.dense) :, :2]
            errors = mesh_errors(task, space, new, gauge.in_space) if task.meshes_of is None else []
            finer = refined_mesh(task, space, errors, leeway) if adapts_mesh and refinements < 12 else None
            if (excess > leeway or finer) and self.memory is None:
                gauge.rounding = np.maximum(gauge.rounding, space.norms(stepper.rounding())[:, 0])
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
        gauge.record(reading, dt)
        if task.meshes_of is None:
            mesh = next_mesh(task, space, errors, leeway)
        self.accept(stepper, memory, segment, formula, stages, end)
        return mesh

    def attempt(self, stepper: Stepper, memory: Memory, dt: float) -> tuple[Segment, Formula, Array]:
        formula, needed = self.formula, self.formula.p.shape[1]
        lacks_history = needed > 1 and not (len(memory.lags) >= needed and abs(memory.lags[1] / dt - 1) < 1e-9)
        # A scheme that lets stiff modes ring would never get over a sudden start, so Radau's takes it through.
        is_settling = self.rings and self.time + dt - self.calm_since < _SETTLING * self.task.duration
        if lacks_history or is_settling:
            formula = formula_of(radau_above(self.task.scheme.order))
        guess = np.repeat(memory.history[:, :1, 0], len(formula.c), axis=1)
        if self.task.guide is not None:
            guide = self.task.guide.segments[self.task.guide.locate(np.array([self.time + dt / 2]))[0]]
            known = guide.values[:, :, 0] @ guide.weights(self.time + dt * formula.c).T
            guess = transfer(self.task.system.blocks, known, guide.mesh, memory.mesh)
        elif memory.last is not None and not self.task.system.is_linear and not self.steps.is_rigid:
            picks = sorted({0, len(memory.last.nodes) // 2, len(memory.last.nodes) - 1})
            shares = lagrange(memory.last.nodes[picks], 1 + formula.c * dt / memory.last.step)
            guess = memory.last.values[:, picks, 0] @ shares.T
        stages = stepper.step(formula, self.time, dt, memory.history, guess, self.columns, self.precision())
        return memory.segment(formula, stages, self.time, dt), formula, stages

    def precision(self) -> Precision:
        rtol = self.task.strictness[0] * (self.task.rtol or DEFAULT_RTOL)
        if self.steps.is_rigid:
            # The user's step is exempt from rtol, so that nothing tells how small its error is.
            least = 1e-11 if len(self.task.landmarks.rulers) == 1 else 1e-8
            return Precision(least * self.gauge.spread, least, 1e3 * least, patient=True)
        absolute = 0.03 * self.gauge.in_time[:, 0]
        return Precision(absolute, 0.03 * rtol, min(1e-3, 10 * rtol), patient=False)

    def time_error(self, space: Space, segment: Segment, memory: Memory) -> tuple[float, int]:
        """The step's error in units of what is allowed, and its order in the step."""
        if isinstance(self.steps, FixedSteps):
            return 0.0, 1
        error, order = interpolation_error(segment, memory.last)
        allowed = self.gauge.in_time[:, : error.shape[1]]
        return float((space.norms(error) / np.maximum(allowed, 1e-300)).max()), order

    def accept(
        self, stepper: Stepper, memory: Memory, segment: Segment, formula: Formula, stages: Array, end: float
    ) -> None:
        task, space, dt = self.task, stepper.form.space, segment.step
        if self.prior is not None and self.columns is not None:
            memory, stages = self.prior.condition(stepper, memory, stages, dt, self.gauge.in_time)
            self.latents.add_spent(stages.shape[2] - 1 - self.columns.count)
            segment = memory.segment(formula, stages, self.time, dt)
        self.recorder.add(_centred(task, segment), end, space.mesh, self.gauge.band)
        self.memory = memory.advanced(segment, max(self.formula.memory, formula.p.shape[1]))
        jumps = task.landmarks.in_time.jumps
        if isinstance(self.steps, AdaptiveSteps) and np.any(
            (jumps > end) & (jumps < end + 1e-11 * task.duration + 8 * np.spacing(abs(end)))
        ):
            self.memory, self.calm_since = self.memory.restarted(), end
        self.time, ids = end, self.latents.ids
        if end < task.span[1] and (shrunk := self.latents.shrink(self.memory, task.system, end)):
            self.memory, link = shrunk
            self.recorder.close_epoch(ids, link)

    def planned_mesh(self, time: float) -> Mesh | None:
        log = self.task.meshes_of
        return None if log is None else log.meshes[log.step_at(time)]

    def stepper_on(self, mesh: Mesh) -> Stepper:
        if self.stepper is None or self.stepper.form.space.mesh is not mesh:
            self.stepper = Stepper(WeakForm(self.task.system, self.task.inputs, mesh))
        return self.stepper

    def memory_on(self, stepper: Stepper) -> Memory:
        """The past as artificial data on the step's mesh. Before the first step it is taken from the initial state."""
        space, columns = stepper.form.space, self.columns
        if self.memory is not None:
            return self.memory.widened(1 + (columns.count if columns else 0)).moved(self.task.system.blocks, space.mesh)
        history = initial_weights(self.task, space, columns)[:, None]
        if not space.evolves.all():
            precision = replace(self.precision(), patient=True)
            completed = stepper.step(CONSISTENCY, self.time, 0.0, history, history[:, :, 0], columns, precision)
            history = np.where(space.evolves[:, None, None], history, completed)
        return Memory(space.mesh, np.zeros(1), history, None)


def _centred(task: Task, segment: Segment) -> Segment:
    """A field that is known only up to a constant, such as a pressure, is reported with mean zero."""
    floating = [block for block in task.system.floating if not task.system.unknowns[block].evolves]
    if not floating:
        return segment
    space, values = Space(task.system, segment.mesh), segment.values.copy()
    for block in floating:
        values[space.slices[block]] -= np.tensordot(space.integrals, values[space.slices[block]], 1)
    return replace(segment, values=values)
