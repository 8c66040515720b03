"""`solve`: from the user's arguments to an initial-value problem, and through the first engine that can hold it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, overload

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import Declined, Engine, Options
from numgp.engines.finite_volume.engine import for_initial_shocks, for_roads, for_shocks
from numgp.engines.finite_volume.roads.network import RoadNetwork
from numgp.engines.galerkin.choosers import BY_DEGREE
from numgp.engines.galerkin.engine import for_edges, for_linear_jumps, for_small_jumps
from numgp.engines.galerkin.steady import for_steady
from numgp.engines.joint import JointEngine
from numgp.engines.kernel.engine import for_frozen
from numgp.errors import InputError
from numgp.experiment import Counted, Experiment, Study, experiments_of, study_of
from numgp.first_guesses import with_first_guesses
from numgp.inference.driver import Driver, JumpError
from numgp.inference.observations import Observed
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.kernels import Kernel
from numgp.marching_options import (
    fixed_step,
    kept_times,
    point_counts,
    refuse_idle,
    tolerance,
)
from numgp.posing import Posed
from numgp.problem.data import as_seed
from numgp.problem.options import as_scheme, check_shared, one_of, shows_progress
from numgp.problem.problem import Problem
from numgp.progress import progress_bar
from numgp.solution import Solution, as_solutions
from numgp.threads import one_thread

ENGINES: tuple[Callable[[InitialValueProblem, Options], Engine | None], ...] = (
    for_roads,
    for_frozen,
    for_steady,
    for_initial_shocks,
    *BY_DEGREE,
    for_edges,
    for_small_jumps,
    for_shocks,
    for_linear_jumps,
)
"""Each gives its engine, or None for a problem that is not its own. One that meets a jump hands on to the next."""


@overload
def solve(problem: Sequence[Experiment], **options: Any) -> list[Solution]: ...
@overload
def solve(problem: Problem | RoadNetwork | Experiment, initial: Any = None, **options: Any) -> Solution: ...
def solve(  # type: ignore[misc]
    problem: Problem | RoadNetwork | Experiment | Sequence[Experiment],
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
) -> Solution | list[Solution]:
    """March a problem in time from its `initial` state, and return the solution with its uncertainty.

    `initial` maps each field, and "u_t" for an equation of second order, to a number, a formula, a function or `Data`.
    It may also be an earlier solution, which is then continued. A problem without time is steady, and `initial` then
    an optional guess. A list of experiments gives a list of solutions. docs/reference.md describes every option.
    """
    check_shared("solve", list(solve.__kwdefaults__ or ()), unknown, model_error, executor)
    inference, seed = one_of(inference, "inference", ("laplace", "hmc")), as_seed(rng)
    propagate = one_of(propagate, "propagate", ("auto", "tangent", "ensemble", "frozen"))

    def options_for(experiment: Counted, posed: Posed) -> tuple[Options, Array | None]:
        step, kept = experiment.clock.duration(dt, "dt"), experiment.clock.count(keep, "keep")
        refuse_idle(posed.dynamics, t_start=experiment.times[0], scheme=scheme, dt=step, keep=kept, points=points)
        counts, method = point_counts(points, posed.dynamics.unknowns), None if scheme is None else as_scheme(scheme)
        return Options(tolerance(rtol), method, fixed_step(step, posed.span), counts, propagate), kept_times(
            kept, posed.span
        )

    def start(experiment: Counted) -> tuple[Engine, Sequence[Observed]]:
        study = study_of([experiment], [posed := experiment.posed()], kernel)
        return next(_engines(study.ivps[0], options_for(experiment, posed)[0], [])), study.sets

    stated = experiments_of(problem, initial, t_start=t_start, t_end=t_end, observations=observations)
    with one_thread(), np.errstate(all="ignore"):
        experiments = with_first_guesses(list(map(Counted.of, stated)), start)
        posed = [experiment.posed() for experiment in experiments]
        options, keeps = zip(*map(options_for, experiments, posed), strict=True)
        with progress_bar(shows_progress(progress), 0 if progress else 1):
            study = study_of(experiments, posed, kernel)
            if inference == "hmc" and not (study.sets and any(ivp.inputs.count for ivp in study.ivps)):
                raise InputError("inference='hmc' needs observations, and something uncertain for them to tell of.")
            solutions = _by_first_engines(
                study,
                options,
                lambda engine: as_solutions(
                    Driver(engine, study.sets, model_error, inference, keeps, executor, seed).results,
                    [experiment.clock for experiment in experiments],
                ),
            )
    return solutions if isinstance(problem, (list, tuple)) else solutions[0]


def _by_first_engines(
    study: Study, options: Sequence[Options], drive: Callable[[Engine], list[Solution]]
) -> list[Solution]:
    """An experiment whose engine meets a jump gets the next, and all begin again."""
    failures: list[list[Exception]] = [[] for _ in options]
    choices = list(map(_engines, study.ivps, options, failures))
    engines = list(map(next, choices))
    while True:
        try:
            return drive(JointEngine(engines, study.shared) if len(engines) > 1 else engines[0])
        except (Declined, JumpError) as failure:
            failures[number := getattr(failure, "experiment", 0)].append(failure)
        engines[number] = next(choices[number])


def _engines(ivp: InitialValueProblem, options: Options, failures: list[Exception]) -> Iterator[Engine]:
    """Those that take a problem, in turn. After the last, the first of the `failures` is raised."""
    for choose in ENGINES:
        try:
            if engine := choose(ivp, options):
                yield engine
        except Declined as failure:
            failures.append(failure)
    raise failures[0]
