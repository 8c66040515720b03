"""`fit`: from the arguments to a `Solution`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from numgp.collocation.constraints import imposed, plan, regression
from numgp.collocation.construction import construct, parameter_functions
from numgp.collocation.design import interior
from numgp.collocation.model_check import revised
from numgp.collocation.refinement import Collocation, Outcome, conflict
from numgp.collocation.sampling import sampled
from numgp.collocation.statement import Statement, read_statement
from numgp.collocation.symmetry import (
    Canonical,
    Generator,
    Symmetry,
    canonical_form,
    check_prolongation,
    magnitude,
    read_generators,
)
from numgp.collocation.variational import variational
from numgp.errors import InputError, SolverError
from numgp.kernels import Kernel, Matern, RationalQuadratic, SquaredExponential
from numgp.posterior.ansatz import coordinate_values, evaluate
from numgp.posterior.distribution import Posterior
from numgp.posterior.prior import Process
from numgp.posterior.result import Dataset, Result
from numgp.problem.data import Data, as_count, as_seed
from numgp.problem.options import check_shared, one_of, shows_progress
from numgp.problem.problem import Problem
from numgp.problem.symbols import jets
from numgp.solution import Solution, as_solution
from numgp.threads import one_thread

_INFERENCES = ("laplace", "variational", "hmc")
_BOUNDS = ("projection", "warp")
_CONFLICT = 0.05
_ROUGHER = 1.0  # the log evidence that it takes to leave the first kernel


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
    field. `points` is the number of collocation points, which are doubled until the answer settles unless it is
    given; `rng` places them. `inference` is "laplace"; "variational", which differs for nonlinear problems only; or
    "hmc", which samples the uncertain scalars, in chains that run on the `executor`. With `model_error`, differential
    equations are relaxed as far as the readings show them to be wrong.

    Inequalities and algebraic equations hold in every sample. `bounds` is "projection" or "warp".
    """
    check_shared("fit", fit.__kwdefaults__ or (), unknown, model_error, executor)
    inference, bounds = one_of(inference, "inference", _INFERENCES), one_of(bounds, "bounds", _BOUNDS)
    shown = shows_progress(progress)
    count, seed = None if points is None else as_count(points, "points"), as_seed(rng)
    statement = read_statement(data, problem, kernel)
    generators = read_generators(symmetries, statement)
    return as_solution(
        lambda: _fit(statement, generators, data, count, inference, bounds, model_error, executor, shown, seed)
    )


def _fit(
    statement: Statement,
    generators: Sequence[Generator],
    data: Mapping[str, Data],
    count: int | None,
    inference: str,
    bounds: str,
    model_error: bool,
    executor: Executor | None,
    shown: bool,
    seed: int,
) -> Result:
    with one_thread():
        planned = plan(statement, bool(generators), warped=bounds == "warp")
        statement = planned.statement
        if planned.regression:
            posterior, noise, notes = regression(planned)
            learned = {each.text: noise[each.expression.name] for each in statement.readings if each.noise_std is None}
            return _result(statement, posterior, data, learned, notes | planned.notes)

    with one_thread(), tqdm(desc="fit", unit=" rounds", disable=not shown, leave=False) as bar:

        def report(points: int) -> None:
            bar.set_postfix(points=points)
            bar.update()

        outcome = search(statement, generators, count, seed, report, model_error=model_error)
        missed = conflict(outcome)
        if inference == "variational":
            outcome = replace(outcome, estimate=variational(outcome.model, outcome.estimate))
        if inference == "hmc" and outcome.estimate.converged and outcome.settled and missed <= _CONFLICT:
            outcome = sampled(outcome, seed, executor)
        solution = as_result(outcome, data, inference)
    if not outcome.estimate.converged:
        raise SolverError(
            f"Gauss–Newton did not converge at {outcome.points} points. Check that the problem has a smooth solution; "
            "for fronts that move in time, use solve.",
            solution,
        )
    if missed > _CONFLICT and not (statement.relations or generators):
        rivals = ", ".join(["each other", *planned.notes.values()])
        raise InputError(
            f"The exact readings contradict {rivals} or the sides. Leave out noise_std=0 to learn their noise."
        )
    if missed > _CONFLICT:
        raise SolverError(
            f"No smooth function meets the equations, the sides and the exact readings together: the best misses by "
            f"{missed:.0%}. Check that they agree, and give noise_std=0 only to readings that have no error.",
            solution,
        )
    if not outcome.settled:
        raise SolverError(
            f"The fit did not settle: going to {outcome.points} points moved it by {outcome.change:.0%}, and left "
            f"{outcome.left:.0%} of the residuals between them. Check that equations, sides and exact readings agree "
            "and that the solution is smooth; for fronts that move in time, use solve.",
            solution,
        )
    with one_thread():
        posterior = imposed(solution.posterior, planned)
    return replace(solution, posterior=posterior, summary={**solution.summary, **planned.notes})


def search(
    statement: Statement,
    generators: Sequence[Generator],
    points: int | None,
    seed: int,
    report: Callable[[int], object] = lambda points: None,
    canonical: bool = True,
    model_error: bool = False,
) -> Outcome:
    """Choose the prior and the number of points. Without `canonical`, every symmetry is imposed by collocation."""
    known = parameter_functions(statement)
    kernels = _default_kernels(statement)
    plain = [Collocation(statement, construct(statement, known, each), (), False, seed) for each in kernels]
    candidates, scores = plain, None
    if generators:
        form = _canonical(statement, generators) if canonical else None
        rest = [each for each in generators if not (form and each is form.generator)]
        candidates = [Collocation(statement, construct(statement, known, k, form), rest, True, seed) for k in kernels]
    candidates[0].check_size(points)
    first = points or candidates[0].first_points
    report(first)

    if generators:
        for generator in generators:
            check_prolongation(generator, replace(statement, relations=statement.equations), known.prior())
        free = replace(statement, kernels={})
        without = Collocation(free, construct(free, known, kernels[0]), (), False, seed)
        outcome = without.glance()
        _check_agreement(generators, outcome)
        scores = outcome.estimate.scores

    outcomes = [candidate.at(first, scores=scores) for candidate in candidates]
    best = min(outcomes, key=lambda each: each.estimate.score + _ROUGHER * (each is not outcomes[0]))
    return revised(best, model_error, not points and best.collocation.needs_points, report)


def _default_kernels(statement: Statement) -> list[Kernel]:
    """The kernels among which the evidence chooses. Collocation converges fast with a smooth one only."""
    if statement.relations or len(statement.kernels) == len(statement.fields):
        return [RationalQuadratic()]
    expressions = [*(each.expression for each in statement.readings), *(s.relation.residual for s in statement.sides)]
    order = max((len(jet.by) for each in expressions for jet in jets(each)), default=0)
    order = max(order + 1, 2) + bool(statement.potentials)
    return [SquaredExponential(), Matern(nu=order + 0.5)]


def _canonical(statement: Statement, generators: Sequence[Generator]) -> Canonical | None:
    """The first canonical form, unless a periodic side, a constraint or a kernel by axis rules them out."""
    if statement.periodic or statement.potentials or statement.sums:
        return None
    try:
        for kernel in statement.kernels.values():
            kernel.diagonal(np.zeros((1, max(len(statement.box) - 1, 1))))
    except (InputError, IndexError):
        return None
    return next(filter(None, (canonical_form(each, statement.box) for each in generators)), None)


def _check_agreement(generators: Sequence[Generator], outcome: Outcome) -> None:
    """Refuse a symmetry whose invariant surface condition is far outside the band of the fit without it."""
    statement, fitted = outcome.collocation.statement, outcome.posterior
    if not outcome.estimate.converged:
        return
    probes = interior(statement.box, 128)
    for generator in generators:
        for name in statement.fields:
            condition = generator.characteristic(name)
            wanted = [jet for jet in jets(condition) if jet.name not in statement.box]
            values = coordinate_values(probes) | dict(zip(wanted, fitted.draw(wanted, probes, 64, None), strict=True))
            miss, size = evaluate([condition, magnitude(condition)], values, (64, 128))
            if np.mean(np.abs(miss.mean(axis=0)) > 5 * miss.std(axis=0) + 0.05 * size.mean()) > 0.1:
                raise InputError(
                    f"The data or the boundary values contradict {generator.name}: fitted without it, {name} is far "
                    "from invariant. Check the generator's signs and factors, or leave it out."
                )


def as_result(outcome: Outcome, data: Mapping[str, Data], inference: str) -> Result:
    collocation, estimate = outcome.collocation, outcome.estimate
    statement = collocation.statement
    fitted = outcome.posterior
    fitted = replace(fitted, prior=replace(fitted.prior, ansatz=collocation.construction.final))
    learned = estimate.setting.noise_std
    processes = {name: each for name, each in fitted.prior.sources.items() if isinstance(each, Process)}
    summary = {
        "inference": inference,
        "kernel": "; ".join(f"{name} {each.kernel!r}" for name, each in processes.items()),
    }
    if collocation.needs_points:
        summary["points"] = str(outcome.points)
    if outcome.change is not None:
        summary["change at the last doubling"] = f"{outcome.change:.1e}"
    if collocation.symmetric:
        exact = any(len(processes[name].box) < len(statement.box) for name in statement.fields if name in processes)
        summary["symmetry"] = "exact, in canonical coordinates" if exact else "by collocation"
    if slack := [f"{name} within {std:.2g}" for name, std in learned.items() if name not in data]:
        summary["sides that are not smooth"] = ", ".join(slack)
    solution = _result(statement, fitted, data, learned, summary | outcome.notes)
    return replace(solution, tables=fitted.prior.tables, chains=outcome.chains, diagnostics=outcome.diagnostics)


def _result(
    statement: Statement,
    posterior: Posterior,
    data: Mapping[str, Data],
    learned: Mapping[str, Any],
    summary: Mapping[str, str],
) -> Result:
    datasets = {
        text: Dataset(text, each.values, each.coordinates, float(learned[text]) if text in learned else each.noise_std)  # type: ignore[arg-type]
        for text, each in data.items()
    }
    box = statement.box if statement.bounded else dict.fromkeys(statement.box, (-math.inf, math.inf))
    scope = replace(statement.scope, coordinates=tuple(box))
    return Result(posterior, scope, statement.fields, box, summary, datasets)
