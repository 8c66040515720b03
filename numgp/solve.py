"""`solve`: from the user's arguments to an initial-value problem, and through the first engine that can hold it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from numgp.engines.base import Declined, Engine, Options
from numgp.engines.finite_volume.engine import for_initial_shocks, for_roads, for_shocks
from numgp.engines.finite_volume.roads.network import RoadNetwork
from numgp.engines.galerkin.choosers import BY_DEGREE
from numgp.engines.galerkin.engine import for_linear_jumps, for_small_jumps
from numgp.engines.galerkin.steady import for_steady
from numgp.engines.kernel.engine import for_frozen
from numgp.errors import InputError
from numgp.inference.continuation import with_earlier
from numgp.inference.driver import Driver, JumpError
from numgp.inference.observations import read_observations
from numgp.inputs.initial_value_problem import InitialValueProblem, with_parameters, without_inputs
from numgp.inputs.start import with_start
from numgp.kernels import Kernel
from numgp.marching_options import (
    fixed_step,
    kept_times,
    kernels_by_field,
    point_counts,
    refuse_idle,
    run_clock,
    tolerance,
)
from numgp.posing import pose
from numgp.posterior.result import Result
from numgp.problem.clock import Clock
from numgp.problem.data import as_seed
from numgp.problem.options import as_scheme, check_shared, one_of, shows_progress
from numgp.problem.problem import Problem
from numgp.progress import progress_bar
from numgp.solution import Solution, as_solution
from numgp.threads import one_thread

ENGINES: tuple[Callable[[InitialValueProblem, Options], Engine | None], ...] = (
    for_roads,
    for_frozen,
    for_steady,
    for_initial_shocks,
    *BY_DEGREE,
    for_small_jumps,
    for_shocks,
    for_linear_jumps,
)
"""Each gives its engine, or None for a problem that is not its own. One that meets a jump hands on to the next."""


def solve(
    problem: Problem | RoadNetwork,
    initial: Mapping[str, Any] | Solution | None = None,
    *,
    t_end: Any = None,
    t_start: Any = None,
    rtol: float | None = None,
    scheme: Any = None,
    dt: Any = None,
    points: int | Mapping[str, int] | None = None,
    kernel: Kernel | Mapping[str, Kernel] | None = None,
    propagate: str = "auto",
    observations: Mapping[str, Any] | None = None,
    model_error: bool = True,
    keep: Any = None,
    inference: str = "laplace",
    executor: Executor | None = None,
    progress: bool | None = None,
    rng: Any = None,
    **unknown: Any,
) -> Solution:
    """March a problem in time from its `initial` state, and return the solution with its uncertainty.

    `initial` maps each field, and "u_t" for an equation of second order, to a number, a formula, a function or `Data`.
    It may also be an earlier solution, which is then continued. A problem without time is steady, and `initial` then
    an optional guess. docs/reference.md describes every option.
    """
    check_shared("solve", list(solve.__kwdefaults__ or ()), unknown, model_error, executor)
    if not isinstance(initial, (Mapping, Result, type(None))):
        raise InputError(f"Expected initial as a mapping from each field, such as {{'u': ...}}, but got {initial!r}.")
    earlier, given = (initial, {}) if isinstance(initial, Result) else (None, initial or {})
    clock = run_clock(problem.clock if isinstance(problem, Problem) else Clock(), t_start, given, earlier)
    given, observations = clock.counted(given, "initial"), clock.counted(observations, "observations")
    t_start, t_end = clock.count(t_start, "t_start"), clock.count(t_end, "t_end")
    dt, keep = clock.duration(dt, "dt"), clock.count(keep, "keep")
    posed = pose(problem, given, earlier, clock, t_start, t_end)
    dynamics, span = posed.dynamics, posed.span
    refuse_idle(dynamics, t_start=t_start, scheme=scheme, dt=dt, keep=keep, points=points)
    options = Options(
        tolerance(rtol),
        None if scheme is None else as_scheme(scheme),
        fixed_step(dt, span),
        point_counts(points, dynamics.unknowns),
        one_of(propagate, "propagate", ("auto", "tangent", "ensemble", "frozen")),
    )
    inference, keep, seed = one_of(inference, "inference", ("laplace", "hmc")), kept_times(keep, span), as_seed(rng)

    with one_thread(), np.errstate(all="ignore"), progress_bar(shows_progress(progress), 0 if progress else 1, span):
        ivp = without_inputs(dynamics, span, kernels_by_field(kernel, dynamics.unknowns))
        sets = read_observations(observations, ivp)
        ivp = with_parameters(with_earlier(ivp, earlier) if earlier else ivp, is_observed=bool(sets))
        ivp = ivp if earlier else with_start(ivp, posed.given)
        ivp = replace(ivp, datasets={**posed.datasets, **ivp.datasets})
        if inference == "hmc" and not (sets and ivp.inputs.count):
            raise InputError("inference='hmc' needs observations, and something uncertain for them to tell of.")
        failures: list[Exception] = []
        for choose in ENGINES:
            try:
                if engine := choose(ivp, options):
                    return as_solution(Driver(engine, sets, model_error, inference, keep, executor, seed).result, clock)
            except (Declined, JumpError) as failure:
                failures.append(failure)
        raise failures[0]
