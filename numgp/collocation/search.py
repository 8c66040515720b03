"""The choice of a fit's prior and of its points, and the verdict on what came of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numgp.collocation.constraints import Plan
from numgp.collocation.construction import Construction, construct, parameter_functions
from numgp.collocation.design import interior
from numgp.collocation.model_check import may_be_wrong, with_model_error
from numgp.collocation.modes import best_mode
from numgp.collocation.refinement import Collocation, Outcome, conflict
from numgp.collocation.settling import Report, close_gaps, refine, with_error_of_points, with_remaining_error
from numgp.collocation.statement import Statement
from numgp.collocation.symmetry import (
    Canonical,
    Generator,
    canonical_form,
    check_prolongation,
    highest_order,
    magnitude,
)
from numgp.collocation.two_scales import with_second_scale
from numgp.errors import InputError
from numgp.gp.gaussian_model import default_kernels, preferred
from numgp.kernels import Kernel, RationalQuadratic
from numgp.posterior.ansatz import coordinate_values, evaluate
from numgp.problem.symbols import jets

_CONFLICT = 0.05  # a miss of exact conditions that no jitter explains


def search(
    statement: Statement,
    generators: Sequence[Generator],
    points: int | None,
    seed: int,
    report: Report = lambda points: None,
    canonical: bool = True,
    model_error: bool = False,
) -> Outcome:
    """Choose the prior and the number of points. Without `canonical`, every symmetry is imposed by collocation."""
    known = parameter_functions(statement)
    kernels = _kernel_family(statement)
    plain = [Collocation(statement, construct(statement, known, each), (), 0, seed) for each in kernels]
    candidates, scores = plain, None
    if generators:
        form = _canonical(statement, generators) if canonical else None
        rest = [each for each in generators if not (form and each is form.generator)]
        candidates = [
            Collocation(statement, construct(statement, known, k, form), rest, len(generators), seed) for k in kernels
        ]
    if not (candidates[0].inside or (candidates[0].needs_points and len(statement.box) > 1)):
        refuse_points(points)
    _check_kernels(statement, candidates[0].construction)
    candidates[0].check_size(points)
    first = points or candidates[0].first_points
    report(first)

    if generators:
        for generator in generators:
            check_prolongation(generator, replace(statement, relations=statement.equations), known.prior())
        free = replace(statement, kernels={})
        without = Collocation(free, construct(free, known, kernels[0]), (), 0, seed)
        outcome = without.glance()
        _check_invariance(generators, outcome)
        scores = outcome.estimate.scores

    outcomes = [candidate.at(first, scores=scores) for candidate in candidates]
    best = outcomes[preferred([each.estimate.score for each in outcomes], len(statement.box))]
    adaptive = not points and best.collocation.needs_points
    if statement.has_noise and not adaptive:
        best = close_gaps(best)

    def settle(outcome: Outcome) -> Outcome:
        if model_error and may_be_wrong(outcome.collocation):
            return with_model_error(outcome, adaptive, report)
        return refine(outcome, report) if adaptive else outcome

    best = best_mode(best, settle, points)
    # A prior that is given whole states the error of the points itself.
    if best.collocation.needs_points and len(best.estimate.theta) > len(best.estimate.space.noises):
        best = with_remaining_error(best) if adaptive else with_error_of_points(best, report)
    if statement.has_noise and (statement.relations or generators) and best.estimate.converged:
        best = with_second_scale(best, adaptive)
    return replace(best, notes=best.notes | known.notes)


def refuse_points(points: int | None) -> None:
    """For a fit that has no collocation points."""
    if points is not None:
        raise InputError(
            f"points={points} cannot be honoured: every condition of this fit is built in, met by projection, or holds "
            "at a single place, so it has no collocation points. Leave the option out."
        )


def _check_kernels(statement: Statement, construction: Construction) -> None:
    """Refuse the kernel of a field that has no process of its own."""
    used = [statement.kernels.get(name) for name in construction.kernel_fields]
    for name in (name for name, kernel in statement.kernels.items() if kernel not in used):
        raise InputError(
            f"The kernel of {name} cannot be honoured: that field follows from a potential or a sum, which takes the "
            f"kernel of {' and '.join(construction.kernel_fields)}. Give one kernel for them all."
        )


def _kernel_family(statement: Statement) -> list[Kernel]:
    """The kernels among which the evidence chooses. Collocation converges fast with a smooth one only."""
    if statement.relations or len(statement.kernels) == len(statement.fields):
        return [RationalQuadratic()]
    expressions = [*(each.expression for each in statement.readings), *(s.relation.residual for s in statement.sides)]
    return default_kernels(max(highest_order(*expressions) + 1, 2) + bool(statement.potentials))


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


def _check_invariance(generators: Sequence[Generator], outcome: Outcome) -> None:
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


def failure(outcome: Outcome, plan: Plan) -> str | None:
    """Why the outcome is no answer, if it is none. Exact readings that contradict the statement are refused."""
    given, outcome = outcome, outcome.reference or outcome
    if given.rivals:
        return (
            f"The readings leave several modes, which one band cannot show: {'; '.join(given.rivals)}. Give priors "
            "that keep one of them, or more readings. This error's .solution holds the first."
        )
    if given.reference and not given.settled:
        return (
            f"The error of {given.points} points cannot be measured, so there is no band. {failure(outcome, plan)} "
            "This error's .solution holds the fit, with a band that lacks that error."
        )
    if not outcome.estimate.converged:
        return (
            f"The search for the mode did not converge at {outcome.points} points. Check that the problem has a smooth "
            "solution; for fronts that move in time, use solve."
        )
    if (missed := conflict(outcome)) > _CONFLICT:
        if not (plan.statement.relations or outcome.collocation.symmetries):
            rivals = ", ".join(["each other", *plan.notes.values()])
            raise InputError(
                f"The exact readings contradict {rivals} or the sides. Leave out noise_std=0 to learn their noise."
            )
        return (
            f"No smooth function meets the equations, the sides and the exact readings together: the best misses by "
            f"{missed:.0%}. Check that they agree, and give noise_std=0 only to readings that have no error. If they "
            "do, the solution is too steep in some place for one kernel: use solve."
        )
    if not outcome.settled:
        return (
            f"The fit did not settle: going to {outcome.points} points moved it by {outcome.change:.0%}, and left "
            f"{outcome.left:.0%} of the residuals between them. Check that equations, sides and exact readings agree "
            "and that the solution is smooth; for fronts, thin layers and narrow sources, use solve."
        )
    return None
