"""`fit`: from the arguments to a `Solution`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from numgp.collocation.agreement import marginals
from numgp.collocation.constraints import impose, plan_constraints
from numgp.collocation.field_regression import condensed, is_too_many
from numgp.collocation.plain import plain_fit
from numgp.collocation.refinement import Outcome
from numgp.collocation.sampling import check_scalars, with_chains
from numgp.collocation.search import failure, refuse_points, search
from numgp.collocation.statement import Statement, fit_clock, read_statement, real_problem
from numgp.collocation.summary import collocation_result, plain_result
from numgp.collocation.symmetry import Symmetry, read_generators
from numgp.collocation.variational import variational
from numgp.collocation.wild_readings import fit_sound_readings
from numgp.errors import InputError, SolverError
from numgp.inputs.curves import with_curves
from numgp.kernels import Kernel
from numgp.posterior.result import Result
from numgp.posterior.tabulated import with_tabulated_curves
from numgp.problem.data import Data, as_count, as_seed
from numgp.problem.options import check_shared, one_of, shows_progress
from numgp.problem.priors import check_one_peak
from numgp.problem.problem import Problem
from numgp.solution import Solution
from numgp.threads import one_thread

# Laplace's 95% interval held 90% for two normal peaks 2.9 standard deviations apart (1.6), and 80% at 3.6 (2.8).
_STEEPEST_PRIOR = 2.5
_INFERENCES = ("laplace", "variational", "hmc")
_BOUNDS = ("projection", "warp")


def fit(
    data: Mapping[str, Data],
    problem: Problem | str | Sequence[str] | None = None,
    *,
    kernel: Kernel | Mapping[str, Kernel] | Callable[..., Any] | None = None,
    points: int | None = None,
    symmetries: Sequence[Symmetry] = (),
    inference: str = "laplace",
    bounds: str = "projection",
    model_error: bool = True,
    executor: Executor | None = None,
    progress: bool | None = None,
    rng: Any = None,
    **unknown: Any,
) -> Solution:
    """Condition one Gaussian process over all coordinates on readings, equations and symmetries.

    `data` maps an expression such as "u" or "u_x" to `Data`. `problem` is a `Problem`; or only its equations, which
    then hold over the data's bounding box; or None, for plain regression. `kernel` is one kernel or one for each
    field. `points` is the number of collocation points, which are doubled until the answer settles; if it is given,
    their error enters the band, or SolverError says that it cannot be measured. `rng` places them. `inference` is
    "laplace"; "variational", which differs for nonlinear problems only; or "hmc", which samples the uncertain scalars,
    in chains that run on the `executor`. With `model_error`, differential equations are relaxed as far as the readings
    show them to be wrong.

    Inequalities and algebraic equations hold in every sample. `bounds` is "projection" or "warp". An option that
    has nothing to act on is refused.
    """
    check_shared("fit", fit.__kwdefaults__ or (), unknown, model_error, executor)
    inference, bounds = one_of(inference, "inference", _INFERENCES), one_of(bounds, "bounds", _BOUNDS)
    shown = shows_progress(progress)
    count, seed = None if points is None else as_count(points, "points"), as_seed(rng)
    clock = fit_clock(data, problem)
    data, problem = clock.counted(data, "data"), problem.on(clock) if isinstance(problem, Problem) else problem
    is_bounded, (data, problem) = problem is not None, real_problem(data, problem)
    problem, of_fields = with_curves(problem)
    statement = read_statement(data, problem, is_bounded, kernel)
    if data:
        check_one_peak(statement.params, _STEEPEST_PRIOR)

    def finished(result: Result) -> Solution:
        result = replace(result, datasets={**of_fields, **result.datasets}, clock=clock)
        return Solution(**vars(with_tabulated_curves(result)))

    generators = read_generators(symmetries, statement)
    if inference == "hmc":
        check_scalars(statement)
    if executor is not None and inference != "hmc":
        raise InputError("In fit, an executor runs the chains of inference='hmc' and nothing else. Leave it out.")

    with one_thread(), tqdm(desc="fit", unit=" rounds", disable=not shown, leave=False) as bar:

        def report(points: int) -> None:
            bar.set_postfix(points=points)
            bar.update()

        plan = plan_constraints(statement, bool(generators), warped=bounds == "warp")
        if plan.regression:
            refuse_points(count)
            if plan.warps and inference == "variational":
                raise InputError("bounds='warp' is learned by expectation propagation. Leave inference out.")
            result = plain_result(plain_fit(plan), plan.statement, data)
            return finished(replace(result, summary={**result.summary, **plan.notes}))

        def collocated(sound: Statement) -> Outcome:
            return search(sound, generators, count, seed, report, model_error=model_error)

        if is_too_many(plan.statement):
            rows, wild, noises = condensed(plan.statement)
            outcome = collocated(rows)
        else:
            (outcome, wild), noises = fit_sound_readings(plan.statement, collocated), {}
        if cause := failure(outcome, plan):
            result = collocation_result(outcome, data, wild, "laplace", noises)
            raise SolverError(cause, finished(result))
        if inference == "variational":
            outcome = replace(outcome, estimate=variational(outcome.model, outcome.estimate))
        elif inference == "hmc":
            outcome = with_chains(outcome, seed, executor)

        result = collocation_result(outcome, data, wild, inference, noises)
        posterior = impose(result.posterior, plan, marginals(result.posterior))
        summary = {**result.summary, **plan.notes}
        # What is met by projection has no part in the likelihood.
        evidence = result.log_evidence if posterior is result.posterior else None
        return finished(replace(result, posterior=posterior, summary=summary, log_evidence=evidence))
