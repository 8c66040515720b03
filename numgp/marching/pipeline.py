"""The passes of one `solve`: refuse what cannot be solved, march, learn, choose how to read the band, check."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError, SolverError
from numgp.inference.hmc import Chains
from numgp.marching.accuracy import Checked, Inaccurate, checked
from numgp.marching.algebra import Discontinuity, StepFailure
from numgp.marching.assimilation import Assimilation, Learned
from numgp.marching.gauge import DEFAULT_RTOL
from numgp.marching.givens import Givens
from numgp.marching.march import March, Progress, Stopped, march, march_or_none
from numgp.marching.posedness import check_posedness
from numgp.marching.propagation import MEMBERS, best_reading, member_latents, member_task, run_members
from numgp.marching.recorder import Run, thinned
from numgp.marching.report import report
from numgp.marching.sampling import member_extras, sample_latents
from numgp.marching.stability import with_stable_steps
from numgp.marching.start import check_divergence
from numgp.marching.task import Task
from numgp.posterior.linearised import Ensemble, Marched
from numgp.posterior.result import Result

_EVEN_INTERVALS = {1: 600, 2: 48, 3: 10}
# A jump that noise alone has made is well held by fewer, to this share of the band.
_FEWER, _SMALL_JUMP = 4, 0.15


def examined(task: Task) -> Task:
    """Refuse a task that is ill posed, and note whether it is hyperbolic."""
    glance = replace(task, carry="nothing", rtol=3e-3, intervals=None, kernels=None, dt=task.duration)
    try:
        sample = March(glance).first_sample()
    except StepFailure as failure:
        raise InputError(f"The initial state is too rough to be resolved: {failure}.") from None
    check_divergence(task, sample.form.space, sample.weights)
    return replace(task, is_hyperbolic=check_posedness(sample, task.duration))


class Interrupted(SolverError, KeyboardInterrupt):
    """An interrupt, with what was solved before it."""


@dataclass
class Pipeline:
    """`design` holds the latents of an earlier solution's members, if the run continues them. `samples` asks for HMC.
    `is_free` says that the user has left scheme, steps and points to numgp.

    `on_cells` solves the problem across shocks, if it is a conservation law.
    """

    task: Task
    givens: Givens
    propagate: str
    design: Array | None
    assimilation: Assimilation | None
    samples: bool
    is_free: bool
    seed: int
    executor: Executor | None
    progress: Progress | None
    on_cells: Callable[[], Result] | None
    latest: Run | None = None
    learned: Learned | None = None
    result: Checked | None = None

    def solution(self) -> Result:
        try:
            return self.solve()
        except KeyboardInterrupt as interrupt:
            reached = self.task.span[self.latest is not None]
            raise self.stopped(Stopped(interrupt, reached, None)) from None
        except Stopped as stop:
            if isinstance(stop.cause, Discontinuity) and (solution := self.across_jumps()):
                return solution
            raise self.stopped(stop) from None
        except Inaccurate as miss:
            raise SolverError(
                f"The run cannot meet rtol from t = {miss.onset():.6g} on: its error is still {miss.best.error:.2g} of "
                "the field's spread. The solution may be discontinuous or chaotic. Loosen rtol, or fix dt and points; "
                "the error then enters the band, as it does in this error's .solution.",
                self.report(miss.best, self.posterior(miss.best.run, miss.best.reference)),
            ) from None

    def solve(self) -> Result:
        task = self.task
        if self.assimilation:
            task = replace(task, keep=None, rtol=task.rtol or DEFAULT_RTOL)
        if task.is_hyperbolic and not task.system.is_linear and task.intervals is not None:
            # A fixed mesh would ring at a shock instead of showing it.
            march_or_none(replace(task, intervals=None, kernels=None, carry="nothing", rtol=1e-3, dt=None))
        if not task.scheme.a_stable:
            task = with_stable_steps(task, self.progress)
        run = self.latest = march(task, self.progress)
        if self.assimilation:
            self.learned = self.assimilation.learn(run)
            run = self.latest = self.learned.run
        if self.samples:
            return self.by_chains(checked(run, self.progress))
        reading: Marched | None
        if self.propagate == "auto" and (self.design is None or self.assimilation):
            reading = best_reading(run, self.posterior(run), self.is_plausible)
        elif self.propagate in ("auto", "ensemble") and task.inputs.count:
            reading = None
        else:
            reading = self.posterior(run)
        if reading is None:
            return self.by_ensemble(run)
        result = checked(run, self.progress)
        if self.is_free and not task.inputs.count and result.reference is not None:
            # With no band to carry, the run that checks is the better answer, and the difference bounds its error.
            result = Checked(result.reference, result.run, result.error)
        posterior = self.posterior(result.run, result.reference)
        return self.report(result, replace(posterior, shifts=reading.shifts, bends=reading.bends))

    def across_jumps(self) -> Result | None:
        """No mesh meets rtol at a jump. Cells hold a shock; linear waves get an even mesh and a band for its error."""
        task = self.task
        is_even = task.system.is_linear and task.intervals is None

        def on_even_mesh(divisor: int, **changes: Any) -> Pipeline:
            rulers = task.landmarks.rulers
            intervals = tuple(max(_EVEN_INTERVALS[len(rulers)] // divisor, 2 * ruler.layers.size) for ruler in rulers)
            even = replace(task, intervals=intervals, **changes)
            return replace(self, task=even, is_free=False, latest=None, learned=None)

        if is_even and task.inputs.count and task.rtol is None and len(task.landmarks.rulers) == 1:
            solution = (pipeline := on_even_mesh(_FEWER)).solution()
            if pipeline.result and pipeline.result.error <= _SMALL_JUMP * pipeline.result.run.gauge.relative_band():
                return solution
        if self.on_cells is not None:
            if self.samples:
                raise InputError("The solution has a jump, across which HMC has no gradient. Leave out inference=.")
            return self.on_cells()
        return on_even_mesh(1, rtol=0.1, strictness=(0.03, 1.0)).solution() if is_even else None

    def posterior(self, run: Run, reference: Run | None = None) -> Marched:
        if self.learned is None:
            return run.posterior(reference)
        self.learned = self.learned.on(run)
        posterior = self.learned.posterior(run.posterior(reference))
        return posterior if self.samples else self.learned.hedged(posterior)

    def is_plausible(self, probe: Run) -> bool:
        """Whether a draw of the posterior fits the observations about as well as a draw should."""
        if self.learned is None:
            return True
        return self.learned.misfit(probe) < self.learned.misfit(self.learned.run) + 2 * probe.task.inputs.count + 10

    def by_ensemble(self, run: Run) -> Result:
        inputs = run.task.inputs
        is_exempt = run.task.dt is not None or run.task.intervals is not None
        central = self.posterior(run, checked(run, self.progress).reference if is_exempt else None)
        latents, extras = member_latents(central, inputs.count, MEMBERS[len(self.givens.space)], self.seed)
        latents += inputs.nominal
        if self.design is not None and self.learned is None:
            latents[:, : self.design.shape[1]] = self.design
        for scores in inputs.scalar_directions @ latents.T:
            for row in latents[[scores.argmin(), scores.argmax()]]:
                try:
                    examined(replace(run.task, inputs=inputs.at(row)))
                except InputError as refusal:
                    raise InputError(f"For some values that the parameters' priors allow: {refusal}") from None
        # One member shows how strict all must be. In chaos none can be followed closely, and none need be.
        task, error = member_task(run), math.nan
        if first := march_or_none(replace(task, inputs=inputs.at(latents[0])), self.progress):
            try:
                result = checked(first, self.progress, attempts=2)
            except Inaccurate as miss:
                result = miss.best
            task, error = result.run.task, result.error
        runs, stop = run_members(replace(task, keep=self.task.keep), latents, self.executor, self.progress)
        return self.of_members(
            Checked(run, None, error),
            Ensemble(central, tuple(r.track for r in runs), latents - inputs.nominal, extras),
            stop,
        )

    def by_chains(self, result: Checked) -> Result:
        central, count = self.posterior(result.run, result.reference), result.run.task.inputs.count
        assert self.learned is not None
        chains, target = sample_latents(self.learned, self.seed, self.executor)
        draws, members = chains.draws.reshape(-1, chains.draws.shape[2]), MEMBERS[1]
        latents = draws[np.linspace(0, len(draws) - 1, members).round().astype(int), :count]
        runs, stop = run_members(replace(target.task, carry="nothing"), latents, self.executor, self.progress)
        extras = member_extras(target, central, runs, member_latents(central, count, members, self.seed)[1])
        return self.of_members(
            result,
            Ensemble(central, tuple(run.track for run in runs), latents - result.run.task.inputs.nominal, extras),
            stop,
            chains,
        )

    def of_members(
        self, result: Checked, ensemble: Ensemble, stop: Stopped | None, chains: Chains | None = None
    ) -> Result:
        solution = self.report(result, ensemble, stop.time if stop else math.inf, chains)
        if stop:
            raise SolverError(f"The run stopped at t = {stop.time:.12g}: {stop.cause}.", solution)
        return solution

    def report(
        self, result: Checked, posterior: Marched | Ensemble, end: float = math.inf, chains: Chains | None = None
    ) -> Result:
        self.result = result
        if self.assimilation and (keep := self.task.keep) is not None:
            if isinstance(posterior, Ensemble):
                posterior = replace(posterior, central=thinned(posterior.central, keep))
            else:
                posterior = thinned(posterior, keep)
        return report(self.givens, result, posterior, self.learned, chains, end)

    def stopped(self, stop: Stopped) -> SolverError:
        """The error for a run that stopped, with the longest run there is that carries a band."""
        interrupted = isinstance(stop.cause, KeyboardInterrupt)
        runs = [run for run in (self.latest, stop.run) if run]
        run = max(runs, key=lambda run: (run.task.carry == "factor", run.log.ends[-1]), default=None)
        kept = None
        if run is not None:
            end = math.inf if interrupted or stop.time <= self.task.span[0] else stop.time
            posterior = self.posterior(run) if self.learned and run is self.learned.run else run.posterior()
            kept = report(self.givens, Checked(run, None, math.nan), posterior, self.learned, None, end)
        error, cause = (Interrupted, "it was interrupted") if interrupted else (SolverError, stop.cause)
        return error(f"The run stopped at t = {stop.time:.12g}: {cause}.", kept)
