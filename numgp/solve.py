"""`solve`, from the user's arguments to a `Result`."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from numgp.errors import InputError
from numgp.kernels import Kernel, SquaredExponential
from numgp.marching import options
from numgp.marching.assimilation import Assimilation
from numgp.marching.cells.law import conservation_law
from numgp.marching.cells.solve import solve_on_cells
from numgp.marching.continuation import continue_from
from numgp.marching.equations import evolution
from numgp.marching.formula import as_scheme
from numgp.marching.givens import Givens, fields_with_data
from numgp.marching.landmarks import find_landmarks
from numgp.marching.observations import read_observations
from numgp.marching.pipeline import Pipeline, examined
from numgp.marching.system import weak_system
from numgp.marching.task import Task
from numgp.posterior.cell_trajectory import Cells
from numgp.posterior.result import Result
from numgp.problem.data import as_seed
from numgp.problem.options import check_shared, one_of
from numgp.problem.problem import Problem
from numgp.problem.symbols import TIME
from numgp.solution import Solution, as_solution
from numgp.threads import one_thread


def solve(problem: Any, initial: Any = None, **options: Any) -> Solution:
    return as_solution(lambda: _solve(problem, initial, **options))


def _solve(
    problem: Problem | Any,
    initial: Mapping[str, Any] | Result | None = None,
    *,
    t_end: float | None = None,
    t_start: float | None = None,
    rtol: float | None = None,
    scheme: Any = None,
    dt: float | None = None,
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
) -> Result:
    """March a problem in time from its `initial` state, and return the solution with its uncertainty.

    `initial` maps each field, and "u_t" for an equation of second order, to a number, a formula, a function or `Data`.
    It may also be an earlier solution, which is then continued. docs/reference.md describes every option.
    """
    given = {name: value for name, value in locals().items() if name not in ("problem", "initial", "unknown")}
    check_shared("solve", given, unknown, model_error, executor)
    if not isinstance(problem, Problem) and hasattr(problem, "_solve"):
        return problem._solve(initial, **given)
    if not isinstance(problem, Problem):
        raise InputError(f"Expected an ng.Problem, but got {problem!r}.")
    if not isinstance(initial, (Mapping, Result, type(None))):
        raise InputError(f"Expected initial as a mapping from each field, such as {{'u': ...}}, but got {initial!r}.")
    propagate = one_of(propagate, "propagate", ("auto", "tangent", "ensemble", "frozen"))
    inference = one_of(inference, "inference", ("laplace", "hmc"))
    resumed = initial.box.get(TIME, (None, None))[1] if isinstance(initial, Result) else None
    span = options.time_span(problem.domain, t_start, t_end, resumed)
    rtol, dt, keep = options.tolerance(rtol), options.fixed_step(dt, span), options.kept_times(keep, span)
    frozen, seed = propagate == "frozen", as_seed(rng)
    is_free = scheme is None and dt is None and points is None and not frozen
    earlier = initial if isinstance(initial, Result) else None
    with_data = initial.fields if isinstance(initial, Result) else initial or {}
    system = weak_system(evolution(problem, fields_with_data(problem, with_data)), frozen)
    scheme = as_scheme(("radau-7" if len(system.evolution.space) == 1 else "radau-5") if scheme is None else scheme)

    with one_thread(), np.errstate(all="ignore"), options.progress_bar(progress, span) as bar:
        givens = Givens(system, span, options.kernels_by_field(kernel, system))
        sets = read_observations(observations, system, givens.box)
        design = continue_from(givens, earlier) if earlier else None
        givens.add_parameters(is_observed=bool(sets))
        if not isinstance(initial, Result):
            givens.add_initial(initial or {})
        inputs, start, on_cells = givens.inputs, givens.bounded_initial(), None
        if inference == "hmc" and not (sets and inputs.count):
            raise InputError("inference='hmc' needs observations, and something uncertain for them to tell of.")
        if law := conservation_law(system.evolution):
            on_cells = partial(solve_on_cells, law, givens, rtol=rtol, dt=dt, points=points, keep=keep, seed=seed)
            on_cells = partial(on_cells, observations=observations, model_error=model_error, progress=bar)
            on_cells = partial(on_cells, design=design, earlier=earlier)
            if earlier and isinstance(earlier.posterior, Cells):
                return on_cells()

        # Whoever fixes the step from an exact start wants to see that scheme's error, and not the mesh's.
        is_fine = dt is not None and rtol is None and scheme.a_stable and not (frozen or inputs.count)
        landmarks = find_landmarks(system, inputs, start, is_fine)
        intervals = options.intervals_for(points, system, landmarks.rulers)
        kernels = _step_kernels(givens) if intervals or frozen else None
        task = Task(system, inputs, start, landmarks, scheme, rtol, dt, intervals, kernels, frozen, keep=keep)
        return Pipeline(
            examined(task),
            givens,
            propagate=propagate,
            design=design,
            assimilation=Assimilation(sets, givens.untrained, model_error, rtol, bar) if sets else None,
            samples=inference == "hmc",
            is_free=is_free,
            seed=seed,
            executor=executor,
            progress=bar,
            on_cells=on_cells,
        ).solution()


def _step_kernels(givens: Givens) -> tuple[Kernel, ...]:
    """The prior of each block within a step: as trained on its initial data, or else as given."""
    system, box = givens.system, np.array(list(givens.space.values()))
    periodic = [name in givens.problem.periodic for name in givens.space]
    kernels = []
    for block, unknown in enumerate(system.unknowns):
        given = (givens.kernels.get(name) for name, terms in system.blocks.outputs.items() if terms[0][1] == block)
        kernel = next(filter(None, given), SquaredExponential()).periodic_on(box, periodic).scaled_to(box, 1.0)
        kernels.append(givens.trained.get(unknown.name, kernel))
    return tuple(kernels)
