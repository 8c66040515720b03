"""The kernel engine behind the common interface. Its error is its difference to a Galerkin run."""

from __future__ import annotations

from functools import cached_property
from threading import Lock
from typing import TypeGuard

import numpy as np

from numgp import schemes
from numgp.arrays import Array, flat_grid
from numgp.engines.base import (
    DEFAULT_RTOL,
    Checked,
    Discontinuity,
    Engine,
    Goal,
    Inaccurate,
    Options,
    Run,
    StepFailure,
    Stopped,
    value_range,
)
from numgp.engines.galerkin.engine import GalerkinEngine, for_linear_jumps
from numgp.engines.galerkin.resolution import SplineResolution
from numgp.engines.kernel.frozen_step import FrozenStep
from numgp.engines.kernel.stepping import KernelResolution, KernelRun, Stepping
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.trajectory import Trajectory, unit
from numgp.problem.evolution import Evolution, check_plain
from numgp.problem.symbols import TIME, Diff, Jet, jets
from numgp.schemes import Multistep

# The artificial data for a field unless they are given, by the number of axes. The cost grows with their cube.
_POINTS = {1: 50, 2: 64, 3: 125}
# Training holds dozens of arrays as large as K, and each has 72 MB with so many data.
_MOST_DATA = 3000
# Unless dt is given: the fewest steps, and how many stand for one of the reference run, whose order is far higher.
_FEWEST_STEPS, _STEPS_FOR_ONE = 50, 4
# The first reference's rtol, by the number of axes. On one it is tight enough to tell a shock from a steep front.
_ROUGH = {1: 1e-3, 2: 1e-2, 3: 1e-2}
# An error is known to a tenth, if it is this many times the reference's own.
_MARGIN = 10
# A run that is off by this many times the largest value of the solution is not inaccurate but unstable.
_UNSTABLE = 100
# Runs are compared at so many times, and points in all.
_COMPARED_TIMES, _COMPARED_POINTS = 50, 400
# Autograd numbers its traces with one counter for all threads.
_ONE_AT_A_TIME = Lock()


class KernelEngine(Engine[KernelResolution]):
    """Making one refuses a problem that is ill posed, or that no step's kernel can express."""

    has_gradient = False

    def __init__(self, ivp: InitialValueProblem, options: Options) -> None:
        super().__init__(ivp, options)
        assert isinstance(ivp.dynamics, Evolution)
        self.evolution, scope = ivp.dynamics, ivp.dynamics.scope
        check_plain(self.evolution, "propagate='frozen'")
        # Of the schemes that damp what they cannot follow, this is the cheapest that does not also damp a wave away.
        self.scheme = scheme = options.scheme or schemes.radau(3)
        fallback = max(options.points.values(), default=_POINTS[len(ivp.dynamics.space)])
        self.points = {name: options.points.get(name, fallback) for name in ivp.dynamics.unknowns}
        others = [name for name in ivp.dynamics.unknowns if name not in ivp.dynamics.states]
        if others and isinstance(scheme, Multistep) and scheme.beta[1:].any():
            raise InputError(
                f"The kernel of {scheme.name} cannot hold {others[0]!r}, which has no time derivative. With "
                "propagate='frozen', take a Runge–Kutta or BDF scheme."
            )
        size = sum(self.points.values())
        if (
            size > _MOST_DATA
            or (size := FrozenStep(ivp.dynamics, ivp.inputs.random, self.points, scheme, 1.0).size) > _MOST_DATA
        ):
            raise InputError(
                f"propagate='frozen' is dense, and takes {_MOST_DATA} data in a step at most, but all fields, stages "
                f"and sides have {size} or more. Take fewer points, or a scheme with fewer stages."
            )
        self.galerkin = GalerkinEngine(ivp, Options())
        fluxes = (flux.args[0] for item in ivp.dynamics.equations.values() for flux in item.rate.atoms(Diff))
        held = {name for flux in fluxes for jet in jets(flux) for name in (jet.name, *scope.inputs.get(jet.name, ()))}
        for name, rules in zip(ivp.dynamics.space, self.galerkin.problem.breakpoints.mesh_rules, strict=True):
            if name in held and (rules.layers.size > 2 or rules.seam):
                raise InputError(
                    f"A coefficient inside diff jumps along {name}. The solution has a kink there, which no kernel "
                    "holds. Leave out propagate='frozen'."
                )

    def resolve(self, goal: Goal) -> KernelResolution:
        reference = self._rough_reference
        if _is_jump(reference):
            raise InputError(
                f"The solution has a shock from t = {reference.time:.3g} on, which no kernel holds. Leave out "
                "propagate='frozen', or end before that."
            )
        steps = 0 if isinstance(reference, Stopped) else reference.times.size - 1
        dt = self.options.dt or self.ivp.inputs.duration / max(_FEWEST_STEPS, _STEPS_FOR_ONE * steps)
        return KernelResolution(goal, self.scheme, dt, self.points)

    def run(self, inputs: Inputs, resolution: KernelResolution) -> KernelRun:
        with _ONE_AT_A_TIME:
            return Stepping(self.ivp, inputs, resolution).run()

    def error(self, run: Run) -> Checked:
        """The reference is made finer until its own error is small beside the one it measures, or is within rtol."""
        rtol, finest = _ROUGH[len(self.evolution.space)], self.options.rtol or DEFAULT_RTOL
        reference = self._rough_reference if run.inputs is self.ivp.inputs else self._reference(run.inputs, rtol)
        while (size := self._distance(run, reference)) < _MARGIN * rtol and rtol > finest:
            rtol = max(size / (2 * _MARGIN), finest)
            reference = self._reference(run.inputs, rtol)
        assert isinstance(reference, Trajectory)
        checked, options = Checked(run, Difference(run.trajectory, reference), size), self.options
        if options.rtol and size > options.rtol and not (options.dt or options.points):
            raise Inaccurate(checked, run.inputs.span[0])
        return checked

    def describe(self, run: Run) -> dict[str, str]:
        assert isinstance(run, KernelRun)
        assert run.prior.noise_std is not None
        noises = zip(self.evolution.states, run.prior.noise_std, strict=True)
        return {
            "scheme": f"{self.scheme.name}, {run.steps.size} steps of {value_range(run.steps, '.3g')}",
            "points": f"{value_range(list(self.points.values()), 'd')} artificial data for each field",
            "kernel": ", ".join(f"{name} {kernel!r}" for name, kernel in run.prior.kernels.items()),
            "step noise": ", ".join(f"{name} {value:.4g}" for name, value in noises),
            "band": "frozen coefficients",
        }

    @cached_property
    def _rough_reference(self) -> Trajectory | Stopped:
        return self._reference(self.ivp.inputs, _ROUGH[len(self.evolution.space)])

    def _reference(self, inputs: Inputs, rtol: float) -> Trajectory | Stopped:
        """The values of an adaptive Galerkin run, or else why there is none."""
        outcome = _checked_values(self.galerkin, inputs, rtol)
        if _is_jump(outcome) and (engine := for_linear_jumps(self.ivp, Options())):
            return _checked_values(engine, inputs, rtol)
        return outcome

    def _distance(self, run: Run, reference: Trajectory | Stopped) -> float:
        """The largest root-mean-square difference in a state, relative to its spread over space and time."""
        if isinstance(reference, Stopped):
            cause = StepFailure(f"in the Galerkin run that measures its error, {reference.cause}")
            raise Stopped(cause, reference.time, run)
        times = run.trajectory.times[:: -max(1, run.trajectory.times.size // _COMPARED_TIMES)][::-1]
        own, true = (self._states(trajectory, times) for trajectory in (run.trajectory, reference))
        largest, spreads = np.abs(true).max(), true.std(axis=(1, 2))
        for time in times[np.abs(own - true).max(axis=(0, 2)) > _UNSTABLE * (largest or np.inf)][:1]:
            raise Stopped(StepFailure("it has become unstable; shorten dt, or take more points"), float(time), run)
        # A field that does not vary has no spread but rounding, and is measured by the largest value of any.
        sizes = np.where(spreads > 1e-9 * largest, spreads, largest or 1.0)
        return float(np.max(np.sqrt(np.mean((own - true) ** 2, axis=(1, 2))) / sizes))

    def _states(self, trajectory: Trajectory, times: Array) -> Array:
        """The mean of each state on an even grid, shape (states, times, points)."""
        domain = self.ivp.dynamics.domain
        count = round(_COMPARED_POINTS ** (1 / len(domain)))
        points = flat_grid({TIME: times, **{name: np.linspace(*ends, count) for name, ends in domain.items()}})
        means = [trajectory.mean(unit(Jet(name), points), points) for name in self.ivp.dynamics.states]
        return np.reshape(means, (len(means), times.size, -1))


def _checked_values(engine: Engine, inputs: Inputs, rtol: float) -> Trajectory | Stopped:
    try:
        pilot = engine.pilot(inputs.at(inputs.nominal[None]), Goal(rtol), None)
        # A pilot keeps quiet about a run that stops, so that one is made again to learn the cause.
        run = pilot.runs[0] if pilot.runs else engine.values(inputs, pilot.resolution)
    except Stopped as stop:
        if isinstance(stop.cause, KeyboardInterrupt):
            raise stop.cause from None
        return Stopped(stop.cause, stop.time, None)
    if isinstance(run.resolution, SplineResolution) and run.resolution.stiffness:
        raise InputError("The solution meets a bound, which no kernel holds. Leave out propagate='frozen'.")
    return run.trajectory


def _is_jump(outcome: Trajectory | Stopped) -> TypeGuard[Stopped]:
    return isinstance(outcome, Stopped) and isinstance(outcome.cause, Discontinuity)


def for_frozen(ivp: InitialValueProblem, options: Options) -> Engine | None:
    return KernelEngine(ivp, options) if options.propagate == "frozen" and isinstance(ivp.dynamics, Evolution) else None
