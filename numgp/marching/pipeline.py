"""The passes of one `solve`: refuse what cannot be solved, march, choose how to read the band, measure the error."""

from __future__ import annotations

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError, SolverError
from numgp.marching.accuracy import Checked, Inaccurate, checked
from numgp.marching.algebra import StepFailure
from numgp.marching.givens import Givens
from numgp.marching.march import March, Progress, Stopped, march
from numgp.marching.posedness import check_posedness
from numgp.marching.propagation import MEMBERS, best_reading, member_latents, member_task, run_members
from numgp.marching.recorder import Run
from numgp.marching.stability import with_stable_steps
from numgp.marching.start import check_divergence
from numgp.marching.task import Task
from numgp.problem.symbols import TIME
from numgp.results.marched import Ensemble, Marched
from numgp.results.solution import Solution
from numgp.results.tables import tabulate


class Interrupted(SolverError, KeyboardInterrupt):
    """An interrupt, with what was solved before it."""


@dataclass
class Pipeline:
    """`design` holds the latents of an earlier solution's members, if the run continues them."""

    task: Task
    givens: Givens
    propagate: str
    design: Array | None
    seed: int
    executor: Executor | None
    progress: Progress | None
    latest: Run | None = None

    def solution(self) -> Solution:
        try:
            self.refuse_ill_posed()
            task = self.task if self.task.scheme.a_stable else with_stable_steps(self.task, self.progress)
            self.latest = march(task, self.progress)
            return self.read(self.latest)
        except Stopped as stop:
            run = max(
                filter(None, (stop.run if stop.run and stop.run.task.carry == "factor" else None, self.latest)),
                key=lambda run: run.log.ends[-1],
                default=stop.run,
            )
            end = None if stop.interrupted else stop.time
            kept = run and self.assemble(Checked(run, None, math.nan), self.gaussian(run, None), end)
            error = Interrupted if stop.interrupted else SolverError
            raise error(f"The run stopped at t = {stop.time:.8g}: {stop.cause}.", kept) from None
        except KeyboardInterrupt as interrupt:
            if self.latest is None:
                raise Interrupted(f"The run stopped at t = {self.task.span[0]:.8g}: it was interrupted.") from interrupt
            kept = self.assemble(Checked(self.latest, None, math.nan), self.gaussian(self.latest, None))
            raise Interrupted(
                f"The run was interrupted at t = {self.task.span[1]:.8g}, before its checks.", kept
            ) from None
        except Inaccurate as miss:
            kept = self.assemble(miss.best, self.gaussian(miss.best.run, miss.best.reference))
            raise SolverError(
                f"The run cannot meet rtol from t = {miss.onset():.6g} on: its error is still {miss.best.error:.2g} of "
                "the field's spread. The solution may be discontinuous or chaotic. Loosen rtol, or fix dt and points; "
                "the error then enters the band, as it does in this error's .solution.",
                kept,
            ) from None

    def refuse_ill_posed(self) -> None:
        try:
            sample = March(
                replace(self.task, carry="nothing", rtol=1e-3, intervals=None, dt=self.task.duration)
            ).first_sample()
        except StepFailure as failure:
            raise InputError(f"The initial state is too rough to be resolved: {failure}.") from None
        check_divergence(self.task, sample.form.space, sample.weights)
        check_posedness(sample, self.task.duration)

    def read(self, run: Run) -> Solution:
        reading: Marched | None = self.gaussian(run, None)
        if self.propagate == "ensemble" or (self.propagate == "auto" and self.design is not None):
            reading = None if run.task.inputs.count else reading
        elif self.propagate == "auto":
            reading = best_reading(run, self.gaussian(run, None))
        if reading is None:
            return self.ensemble(run)
        result = checked(run, self.progress)
        return self.assemble(result, replace(self.gaussian(result.run, result.reference), shifts=reading.shifts))

    def ensemble(self, run: Run) -> Solution:
        inputs = run.task.inputs
        latents = member_latents(run.epochs, inputs.count, MEMBERS[len(self.givens.space)], self.seed)
        if self.design is not None:
            latents[:, : self.design.shape[1]] = self.design
        # One member shows how strict all must be. In chaos none can be followed closely, and none need be.
        try:
            first = checked(
                march(replace(member_task(run), inputs=inputs.at(latents[0])), self.progress), self.progress, attempts=2
            )
        except Inaccurate as miss:
            first = miss.best
        except Stopped as stop:
            if stop.interrupted:
                raise
            first = Checked(replace(run, task=member_task(run)), None, math.nan)
        tracks, stop_at = run_members(first.run.task, latents, self.executor, self.progress)
        exempt = run.task.dt is not None or run.task.intervals is not None
        central = self.gaussian(run, checked(run, self.progress).reference if exempt else None)
        posterior = Ensemble(central, tuple(tracks), latents)
        solution = self.assemble(replace(first, run=run), posterior, stop_at and stop_at.time)
        if stop_at:
            raise SolverError(
                f"The run stopped at t = {stop_at.time:.8g} for a draw of the uncertain inputs: {stop_at.cause}.",
                solution,
            )
        return solution

    def gaussian(self, run: Run, reference: Run | None) -> Marched:
        task, steps = run.task, np.minimum(np.searchsorted(run.log.ends, run.track.ends), len(run.log.ends) - 1)
        processes = {
            name: replace(process, mean=task.inputs.weights[name])
            for name, process in task.inputs.processes.items()
            if name in self.givens.problem.params
        }
        finer = reference and replace(
            reference.watched,
            segments=tuple(replace(s, values=s.values[:, :, :1].copy()) for s in reference.watched.segments),
        )
        meshes = tuple(run.log.meshes[step] for step in steps)
        return Marched(
            run.track,
            run.epochs,
            meshes,
            finer,
            processes,
            task.system.evolution.bounds,
            moments_only=task.keep is not None,
        )

    def assemble(self, result: Checked, posterior: Marched | Ensemble, end: float | None = None) -> Solution:
        run, givens = result.run, self.givens
        task, problem = run.task, givens.problem
        end = min(run.log.ends[-1], math.inf if end is None else end)
        times = run.track.ends if task.keep is not None else np.append(task.span[0], run.track.ends)
        box = {**givens.space, TIME: (task.span[0], float(end))}
        tables = {name: tabulate(item, givens.box) for name, item in givens.functions.items() if name in problem.params}
        summary = _summary(result, posterior, givens)
        return Solution(
            posterior,
            problem.scope,
            task.system.evolution.fields,
            box,
            summary,
            givens.datasets,
            tables,
            times[times <= end],
        )


def _summary(result: Checked, posterior: Marched | Ensemble, givens: Givens) -> dict[str, str]:
    task, log = result.run.task, result.run.log
    conditions = [sum(item.axis == name for item in givens.problem.conditions) for name in givens.space]
    fields = sum(unknown.measured is not None for unknown in task.system.unknowns)
    sizes = [
        math.prod(axis.size - round(count / fields) for axis, count in zip(mesh, conditions, strict=True))
        for mesh in log.meshes
    ]
    kernels = dict(givens.trained)
    if task.kernels:
        kernels = {
            u.name: kernel for u, kernel in zip(task.system.unknowns, task.kernels, strict=True) if not u.uniform
        }
    if isinstance(posterior, Ensemble):
        band = f"an ensemble of {posterior.members} runs"
    else:
        band = (
            "frozen coefficients" if task.frozen else "tangent"
        ) + ", read as a shift of the fronts" * posterior.shifts
    return {
        "scheme": f"{task.scheme.name}, {len(log.steps)} steps of {_range(log.steps, '.3g')}",
        "points": f"{_range(sizes, 'd')} artificial data for each field",
        "kernel": ", ".join(f"{name.strip('()')} {kernel!r}" for name, kernel in kernels.items())
        or "none; the start is exact",
        "band": band,
        "estimated error": "not measured" if math.isnan(result.error) else f"{result.error:.2g} of the spread",
    }


def _range(values: Array | list[int], style: str) -> str:
    return " to ".join(dict.fromkeys(format(value, style) for value in (min(values), max(values))))
