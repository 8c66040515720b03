"""A whole run of the kernel engine: step after step, with what it keeps of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from numgp import schemes
from numgp.arrays import Array
from numgp.engines.active_latents import ActiveLatents
from numgp.engines.base import MAX_STORED_BYTES, Resolution, Run, StepFailure, Stopped
from numgp.engines.kernel.blocks import NO_LATENTS, at_points
from numgp.engines.kernel.conditioning import NEGLIGIBLE, StepPrior
from numgp.engines.kernel.freezing import linear_form
from numgp.engines.kernel.frozen_step import FrozenStep
from numgp.engines.kernel.outputs import Level
from numgp.engines.kernel.priors import first_kernels
from numgp.engines.kernel.states import State, first_mesh, nodes, refined
from numgp.errors import InputError, SolverError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.spline_trajectory import SplineTrajectory, StepPolynomial
from numgp.posterior.trajectory import BlockLayout
from numgp.posterior.windows import LatentWindow
from numgp.problem.evolution import Evolution
from numgp.progress import advance, at_share
from numgp.schemes import Multistep, Scheme

# Between steps the solution is a polynomial through past states. Beyond a cubic, that rings near its newest end.
_HIGHEST_DEGREE = 3


@dataclass(frozen=True)
class KernelResolution(Resolution):
    """`points` is the number of artificial data for each field."""

    scheme: Scheme
    dt: float
    points: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class KernelRun(Run):
    """`steps` holds the length of each step, and `prior` is the last one's."""

    resolution: KernelResolution
    steps: Array
    prior: StepPrior


class Stepping:
    """One run at the latents of the `inputs`."""

    def __init__(self, ivp: InitialValueProblem, inputs: Inputs, resolution: KernelResolution) -> None:
        assert isinstance(ivp.dynamics, Evolution)
        self.ivp, self.inputs, self.resolution, evolution = ivp, inputs, resolution, ivp.dynamics
        self.step_of = cache(lambda scheme, dt: FrozenStep(evolution, inputs.random, resolution.points, scheme, dt))
        self.prior = StepPrior(first_kernels(ivp.kernels, evolution))
        self.latents = ActiveLatents(inputs.lifetimes(set(evolution.scope.inputs)), NEGLIGIBLE)
        self.degree = min(resolution.scheme.order, _HIGHEST_DEGREE)
        self.history = resolution.scheme.steps if isinstance(resolution.scheme, Multistep) else 1
        self.times, self.past = [inputs.span[0]], list[State]()
        self.polynomials, self.ends, self.windows = list[StepPolynomial](), list[float](), list[LatentWindow]()
        self.latest: StepPolynomial | None = None
        self.stored = 0

    def run(self) -> KernelRun:
        (start, end), dt = self.inputs.span, self.resolution.dt
        # A last step of a millionth of dt is rounding.
        count = max(1, math.ceil((end - start) / dt - 1e-6))
        try:
            self.past = [self._start()]
            for time in np.append(start + dt * np.arange(1, count), end).tolist():
                self._advance(time)
                advance(self, at_share((time - start) / (end - start)))
        except (StepFailure, KeyboardInterrupt, InputError, SolverError, np.linalg.LinAlgError) as cause:
            if isinstance(cause, InputError) and self.latest is None:
                raise
            is_own = isinstance(cause, (StepFailure, KeyboardInterrupt))
            failure = cause if is_own else StepFailure(f"the step's kernel has broken down ({str(cause).rstrip('.')})")
            raise Stopped(failure, self.times[-1], self._finish() if self.latest else None) from None
        return self._finish()

    def _start(self) -> State:
        """The initial state. Fields that have none take the values of one trial step of backward Euler."""
        dynamics, inputs, time = self.ivp.dynamics, self.inputs, self.times[0]
        step, start = self.step_of(schemes.named("backward-euler"), self.resolution.dt), self.ivp.bounded_start
        forms = {name: linear_form(formula, (), inputs.random) for name, formula in start.items()}
        outputs = {name: step.outputs.apply(forms.get(name, {}), Level({})) for name in step.outputs.levels[-1].fields}

        def columns(x: Array, ids: Array = NO_LATENTS) -> dict[str, Array]:
            return {name: at_points([(output, x)], inputs, time, ids).known for name, output in outputs.items()}

        periodic = [name in dynamics.periodic for name in dynamics.space]
        mesh = refined(first_mesh(step.box, periodic, max(step.points.values()), len(outputs)), columns, {})
        self.latents.admit(end := min(time + self.resolution.dt, inputs.span[1]))
        state = State.through(mesh, columns(nodes(mesh), self.latents.ids))
        if outputs.keys() == start.keys():
            return state
        trial, self.prior = step.take([state], self.prior, step.sites(0), inputs, end, self.latents.ids)
        others = {name: weights[:, : state.width] for name, weights in trial.weights.items() if name not in start}
        return State(trial.mesh, {**state.on(trial.mesh).weights, **others})

    def _advance(self, time: float) -> None:
        scheme, dt, latents = self.resolution.scheme, self.resolution.dt, self.latents
        is_whole = math.isclose(time - self.times[-1], dt, rel_tol=1e-5)
        if self.history > 1 and (len(self.past) < self.history or not is_whole):
            # A multistep scheme needs enough past states, equally spaced. Else a one-step scheme as good stands in.
            scheme = schemes.radau(scheme.order | 1)
        step = self.step_of(scheme, dt if is_whole else time - self.times[-1])
        self._merge_latents()
        latents.admit(time)
        past, sites = [state.with_width(1 + latents.ids.size) for state in self.past], step.sites(len(self.times))
        new, self.prior = step.take(past, self.prior, sites, self.inputs, time, latents.ids)
        # The next step squares these numbers.
        if not all(np.abs(weights).max() < 1e150 for weights in new.weights.values()):
            raise StepFailure("the solution is no longer finite; it may blow up, or dt may be too long for the scheme")
        latents.add(new.width - past[0].width)
        self.times.append(time)
        self.past = [new, *(state.on(new.mesh).with_width(new.width) for state in past)]
        self._record(sites[self.ivp.dynamics.fields[0]])
        del self.past[max(self.degree, self.history) :]

    def _merge_latents(self) -> None:
        """Each step adds latents, so from time to time all are merged into as few as hold the past states."""
        ids, names = self.latents.ids, self.past[0].weights
        factors = [np.vstack([state.weights[name][:, 1:] for state in self.past]) for name in names]
        if self.latest and (link := self.latents.shrink(lambda: factors, self.times[-len(self.past)])) is not None:
            self.windows.append(LatentWindow(ids, link))
            self.past = [state.linked(link) for state in self.past]

    def _record(self, sites: Array) -> None:
        """Keep the newest step: whole, or only at the times to keep."""
        states, keep, (start, end) = self.past[self.degree :: -1], self.resolution.goal.keep, self.times[-2:]
        values = np.stack([np.vstack(list(state.weights.values())) for state in states], axis=1)
        shares = (np.array(self.times[-len(states) :]) - start) / (end - start)
        self.latest = StepPolynomial(states[0].mesh, start, end - start, shares, values, len(self.windows), sites)
        for time in [end] if keep is None else keep[len(self.ends) : np.searchsorted(keep, end, side="right")]:
            self.polynomials.append(self.latest if keep is None else self.latest.line_at(time))
            self.ends.append(time)
            self.stored += self.polynomials[-1].values.nbytes
        if self.stored > MAX_STORED_BYTES:
            raise StepFailure(f"the steps fill {MAX_STORED_BYTES / 1e9:g} GB; name the times to keep with keep=")

    def _finish(self) -> KernelRun:
        """The run so far. Its last state is always kept."""
        assert self.latest is not None
        if self.ends[-1:] != self.times[-1:]:
            self.polynomials.append(self.latest.line_at(self.times[-1]))
            self.ends.append(self.times[-1])
        blocks = BlockLayout.plain(self.ivp.dynamics.space, list(self.past[0].weights))
        is_kept = self.resolution.goal.keep is not None
        return KernelRun(
            inputs=self.inputs,
            resolution=self.resolution,
            trajectory=SplineTrajectory(blocks, tuple(self.polynomials), np.array(self.ends), is_kept),
            windows=(*self.windows, LatentWindow(self.latents.ids)),
            steps=np.diff(self.times),
            prior=self.prior,
        )
