"""The check of the equations against the readings, and the fit with an error in them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.linalg
import sympy

from numgp.collocation.conditions import Site
from numgp.collocation.learning import find_mode, first_estimate, improve
from numgp.collocation.refinement import TRAINING_READINGS, Collocation, Outcome, extend, moments, standard_scores
from numgp.collocation.settling import Report, is_sound, refine
from numgp.collocation.symmetry import magnitude
from numgp.gp.training import whiten
from numgp.kernels import SquaredExponential
from numgp.posterior.ansatz import Ansatz, Term
from numgp.posterior.prior import Process
from numgp.problem.symbols import Jet, jets

# These two are in log probability of the readings.
_SUSPECT = 3.0  # A pattern this likely is worth a second fit.
_WRONG = 5.0  # Odds of 150 to 1 are strong evidence against an equation.

_CLEAR = np.sqrt(2 * _WRONG)  # standard deviations, which give those odds
_MOST = 0.8  # of an axis: ten readings at random places span about so much

_NOTE = "model error"


def may_be_wrong(collocation: Collocation) -> bool:
    """Whether a model error could show: in a differential equation, against readings with noise."""
    return collocation.statement.has_noise and any(_differential(collocation))


def with_model_error(outcome: Outcome, adaptive: bool, report: Report) -> Outcome:
    """The fit with an unknown forcing in each differential equation, if the readings clearly call for one."""
    exact, none = outcome.collocation, {_NOTE: "none"}
    outcome = refine(outcome, report, wary=True) if adaptive else outcome
    if _is_clean(outcome):
        return outcome.judged(notes=outcome.notes | none)
    collocation = _with_forcings(exact)
    other = _forced_fit(collocation, collocation.first_points if adaptive else outcome.points, outcome)
    other = refine(other, report) if adaptive else other
    if outcome.doubtful and outcome.points < other.points:
        # Too few points can make right equations look wrong.
        outcome = replace(exact.at(other.points, outcome), doubtful=True)
    is_usable = other.estimate.converged and other.settled
    if is_usable and not is_sound(outcome) and (not _shows_at_readings(other) or _holds_among_readings(exact, report)):
        # The forcing may only spare the prior a solution that is hard to reach. A settled exact fit alone can tell.
        outcome = refine(outcome, report) if outcome.doubtful else outcome
        is_usable = adaptive and outcome.estimate.converged and outcome.settled
    # More points cost a fixed kernel some evidence even if the equations are right, so both fits must take them.
    if not (is_usable and _at_more_points(other).readings_score < _at_more_points(outcome).readings_score - _WRONG):
        outcome = refine(outcome, report) if outcome.doubtful else outcome
        return outcome.judged(notes=outcome.notes | none)
    found = []
    for relation, error in zip(collocation.statement.relations, collocation.errors, strict=True):
        if error != 0:
            size, terms = np.abs(moments(other, (error, magnitude(relation.residual)), other.estimate.fitted)[0]).mean(
                1
            )
            found.append(f"{relation.text!r} is off by {size:.2g} ({size / (terms or size):.1%} of its terms)")
    return replace(other, notes=outcome.notes | {_NOTE: "; ".join(found)})


def _forced_fit(collocation: Collocation, points: int, exact: Outcome) -> Outcome:
    """Its training may slip between the points as the exact fit did. One that starts at a plain regression competes."""
    found = collocation.at(points, scores=exact.estimate.scores)
    if is_sound(found):
        return found
    small = collocation.model(collocation.training_points(points), TRAINING_READINGS)
    read = small.with_sites([site for site in small.sites if not site.interior])
    start = find_mode(small, first_estimate(read, found.estimate.scores, found.estimate.space))
    other = Outcome(collocation, points, found.model, extend(found.model, improve(small, start, runs=0)))
    return min(found, other, key=lambda each: (not each.estimate.converged, each.estimate.score))


def _is_clean(outcome: Outcome) -> bool:
    """Whether a fit of the exact equations gives no cause to doubt them."""
    sound = outcome.estimate.converged and outcome.settled and not outcome.doubtful
    return sound and pattern_in_residuals(_at_more_points(outcome)) < _SUSPECT


def _holds_among_readings(exact: Collocation, report: Report) -> bool:
    """Whether the readings leave much of the box out, and the equations hold in the rest."""
    statement, construction, box = exact.statement, exact.construction, dict(exact.statement.box)
    for axis, width in statement.widths.items():
        x = np.clip(np.concatenate([each.points[axis] for each in statement.readings]), *box[axis])
        if 0 < np.ptp(x) < _MOST * width:
            box[axis] = float(x.min()), float(x.max())
    if box == statement.box:
        return False
    sides, smooth, rough = (
        tuple(side for side in each if box[side.axis][side.end] == statement.box[side.axis][side.end])
        for each in (statement.sides, construction.exact, construction.rough)
    )
    statement, construction = replace(statement, box=box, sides=sides), replace(construction, exact=smooth, rough=rough)
    inner = replace(exact, statement=statement, construction=construction)
    return _is_clean(refine(inner.at(inner.first_points), report, wary=True))


def _shows_at_readings(outcome: Outcome) -> bool:
    """Whether a forcing is clearly there at the place of some reading."""
    forcings = tuple(error for error in outcome.collocation.errors if error != 0)
    sites = (Site("", forcings, site.points) for site in outcome.model.sites if not site.given)
    return any(np.abs(standard_scores(outcome, site)).max() > _CLEAR for site in sites)


def _at_more_points(outcome: Outcome) -> Outcome:
    """The fit with its kernels at more points, and the noise that then suits it.

    Training lets a fit slip between the points of a wrong equation, so that it seems to explain the readings.
    """
    collocation, points = outcome.collocation, outcome.collocation.more_points(outcome.points)
    if points == outcome.points:
        return outcome
    model = collocation.model(points, TRAINING_READINGS)
    estimate = extend(model, outcome.estimate)
    gaussian = estimate.linearise(model).gaussian_model(estimate.space)
    mode = gaussian.best_of(gaussian.hyperprior.ladder(estimate.theta, noise=1.2 ** np.arange(10)))
    return Outcome(collocation, points, model, replace(estimate, theta=mode.theta)) if estimate.converged else outcome


def pattern_in_residuals(outcome: Outcome) -> float:
    """The log probability that the readings gain if their covariance M, given the constraints, becomes s (M + a K).

    K is a smooth kernel on one data set. With the eigenvalues l of K in the metric of M, and the whitened residuals w
    along its eigenvectors, the best s leaves the score n (1 + log mean(w² / (1 + a l))) / 2 + sum(log(1 + a l)) / 2.
    """
    model, setting = outcome.collocation.model(outcome.points, TRAINING_READINGS), outcome.estimate.setting
    linear = outcome.estimate.linearise(model)
    lower, given = linear.factorise(setting).lower, linear.given
    white, lower = whiten(lower, linear.targets)[given:], lower[given:, given:]
    box, sites = outcome.collocation.statement.box, [site for site in model.sites if not site.given]
    x = np.vstack([np.column_stack([site.points[axis] / np.ptp(box[axis]) for axis in box]) for site in sites])
    names, best = np.repeat([site.name for site in sites], [site.count for site in sites]), np.inf
    for name in dict.fromkeys(names):
        for length in (0.3, 0.1, 0.03)[: 3 if len(box) == 1 else 2]:
            variances, directions = np.linalg.eigh(SquaredExponential(lengthscale=length)(*[x[names == name]] * 2))
            kept = variances > 1e-6 * variances[-1]
            root = np.zeros((len(x), kept.sum()))
            root[names == name] = directions[:, kept] * np.sqrt(variances[kept])
            left, singular, _ = scipy.linalg.svd(whiten(lower, root), full_matrices=False)
            growth = 1 + np.logspace(-1, 8, 28)[:, None] * (singular / singular[0]) ** 2
            squares = white @ white - np.sum((white @ left) ** 2 * (1 - 1 / growth), axis=1)
            # Residuals below the given noise are no sign of an error.
            least = 1e-12 if setting.noise_std else 1.0
            scale = np.maximum(squares / len(white), least)
            best = min(best, np.min(squares / scale + len(white) * np.log(scale) + np.log(growth).sum(axis=1)) / 2)
    return float(white @ white / 2 - best)


def _differential(collocation: Collocation) -> list[bool]:
    """Which relations may be in error. An algebraic one is a constraint, and is kept."""
    return [any(jet.by for jet in jets(relation.residual)) for relation in collocation.statement.relations]


def _with_forcings(collocation: Collocation) -> Collocation:
    """The collocation with a process of mean zero on the right side of each differential equation."""
    statement, construction = collocation.statement, collocation.construction
    box = np.array(list(statement.box.values()))
    kernel = SquaredExponential().periodic_on(box, [axis in statement.periodic for axis in statement.box])
    names = [f"model error {number}" * used for number, used in enumerate(_differential(collocation), start=1)]
    terms = {name: Term(name, tuple(statement.box)) for name in names if name}
    inner, final = (
        Ansatz(each.formulas, {**each.terms, **terms}) for each in (construction.prior.ansatz, construction.final)
    )
    sources = {**construction.prior.sources, **dict.fromkeys(terms, Process(kernel, box))}
    construction = replace(construction, prior=replace(construction.prior, ansatz=inner, sources=sources), final=final)
    errors = tuple(Jet(name).symbol if name else sympy.S.Zero for name in names)
    return replace(collocation, construction=construction, errors=errors)
