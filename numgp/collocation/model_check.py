"""What keeps a settled fit's band honest: an error in the equations, and room for fine detail."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.linalg
import sympy

from numgp.arrays import Array
from numgp.collocation.hyperparameters import MODEL_ERROR
from numgp.collocation.learning import widened
from numgp.collocation.model import JITTER, Linear
from numgp.collocation.refinement import TRAINING_READINGS, Collocation, Outcome, extended, moments
from numgp.collocation.symmetry import magnitude
from numgp.gp.training import cholesky, negative_log_likelihood, whiten
from numgp.kernels import Kernel, SquaredExponential
from numgp.kernels.stationary import Stationary
from numgp.posterior.ansatz import Ansatz, Term
from numgp.posterior.prior import Process
from numgp.problem.symbols import Jet, jets

# These three are in log probability of the readings.
_SUSPECT = 3.0
_WRONG = 5.0
_ALLOWED = 0.5

_ALIKE = 0.25  # the typical correlation of a model error with a term of its equation
_SHORTER = 0.25
_MOST_CONSTRAINTS = 600


def revised(outcome: Outcome, model_error: bool, refine: bool, report: Callable[[int], object]) -> Outcome:
    """The outcome to publish. Points are added only with `refine`."""
    statement = outcome.collocation.statement
    noisy = any(each.noise_std is None or each.noise_std.any() for each in statement.readings)
    if noisy and not refine:
        outcome = outcome.collocation.held(outcome)
    if noisy and model_error and any(_differential(outcome.collocation)):
        outcome = with_model_error(outcome, refine, report)
    elif refine:
        outcome = outcome.collocation.refined(outcome, report)
    outcome = replace(outcome, estimate=widened(outcome.model, outcome.estimate))
    if noisy and (statement.relations or outcome.collocation.symmetric) and outcome.estimate.converged:
        outcome = roughened(outcome, refine)
    return hedged(outcome) if outcome.collocation.errors and outcome.model.scalars else outcome


def with_model_error(outcome: Outcome, refine: bool, report: Callable[[int], object]) -> Outcome:
    """The fit with an unknown forcing in each differential equation, if the readings clearly call for one."""
    exact, none = outcome.collocation, {MODEL_ERROR: "none"}
    outcome = exact.refined(outcome, report, wary=True) if refine else outcome
    sound = outcome.estimate.converged and outcome.settled and not outcome.doubtful
    if sound and pattern_in_residuals(outcome) < _SUSPECT:
        return replace(outcome, notes=outcome.notes | none)
    collocation = _forced(exact)
    other = collocation.at(collocation.first_points if refine else outcome.points, scores=outcome.estimate.scores)
    other = collocation.refined(other, report) if refine else other
    if outcome.doubtful and outcome.points < other.points:
        # Too few points can make right equations look wrong.
        outcome = replace(exact.at(other.points, outcome), doubtful=True)
    if not (other.estimate.converged and other.settled and other.readings_score < outcome.readings_score - _WRONG):
        outcome = exact.refined(outcome, report) if outcome.doubtful else outcome
        return replace(outcome, notes=outcome.notes | none)
    found = []
    for relation, error in zip(collocation.statement.relations, collocation.errors, strict=True):
        if error != 0:
            size, terms = np.abs(moments(other, (error, magnitude(relation.residual)), other.estimate.fitted)[0]).mean(
                1
            )
            found.append(f"{relation.text!r} is off by {size:.2g} ({size / (terms or size):.1%} of its terms)")
    return replace(other, notes=outcome.notes | {MODEL_ERROR: "; ".join(found)})


def hedged(outcome: Outcome) -> Outcome:
    """Widen each scalar by the change in it that a share of the model error would mimic.

    A missing term is made of the same fields as those that are there, so it resembles them more than a random forcing
    does, and no reading can tell that part from a change in their coefficients.
    """
    collocation, estimate = outcome.collocation, outcome.estimate
    pairs = [
        (r.residual, e) for r, e in zip(collocation.statement.relations, collocation.errors, strict=True) if e != 0
    ]
    residuals, errors = zip(*pairs, strict=True)

    def values(expressions: tuple[sympy.Expr, ...], step: Array) -> Array:
        moved = replace(outcome, estimate=replace(estimate, scores=estimate.scores + step))
        return moments(moved, expressions, estimate.fitted)[0]

    sizes, stds = np.linalg.norm(values(errors, 0 * estimate.scores), axis=1), np.linalg.norm(estimate.root, axis=1)
    hedge = np.zeros(len(stds))
    for index, step in enumerate(np.diag(stds)):
        change = np.linalg.norm(values(residuals, step) - values(residuals, -step), axis=1) / (2 * stds[index])
        if change.any():
            hedge[index] = _ALIKE / np.linalg.norm(change / (sizes + 1e-100))
    # No scalar becomes wider than its prior.
    return replace(outcome, estimate=replace(estimate, hedge=np.minimum(hedge, np.sqrt(np.maximum(1 - stds**2, 0)))))


def pattern_in_residuals(outcome: Outcome) -> float:
    """The log probability that the readings gain if their covariance M, given the constraints, becomes s (M + a K).

    K is a smooth kernel on one data set. With the eigenvalues l of K in the metric of M, and the whitened residuals w
    along its eigenvectors, the best s leaves the score n (1 + log mean(w² / (1 + a l))) / 2 + sum(log(1 + a l)) / 2.
    """
    model, setting = outcome.collocation.model(outcome.points, TRAINING_READINGS), outcome.estimate.setting
    linear = model.linearise(setting, model.state(outcome.estimate.fitted))
    cov, noise = linear.covariance(setting)
    lower, given = cholesky(cov + np.diag(noise)), linear.given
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


def roughened(outcome: Outcome, refine: bool) -> Outcome:
    """The fit with a second, shorter term in each kernel, as large as the readings allow.

    A trained smooth kernel has no room for detail just below the noise, and its band misses that detail. The new term
    needs more points to keep the equations.
    """
    collocation, estimate, points = outcome.collocation, outcome.estimate, outcome.points
    setting, sources = estimate.setting, dict(estimate.space.prior.sources)
    trained = {
        name: each
        for name, each in setting.prior.sources.items()
        if isinstance(each, Process) and isinstance(each.kernel, Stationary) and each.kernel.roles
    }
    if estimate.share == "all" or not trained:
        return outcome
    # A symmetry may solve the equations by itself.
    constrained = len(estimate.fitted.weights) > sum(site.count for site in outcome.model.sites if not site.interior)
    # The term would only slip between points that cannot be added to, and an ordinary equation leaves no detail open.
    if constrained and (not refine or len(collocation.statement.box) == 1):
        return outcome
    most = points * 4 if constrained else points
    while points < most and collocation.rows(2 * points) <= _MOST_CONSTRAINTS:
        points *= 2
    model = collocation.model(points, TRAINING_READINGS)
    linear = model.linearise(setting, model.state(estimate.fitted))
    cov, noise = linear.covariance(setting)
    cov += np.diag(noise)
    for name, process in trained.items():
        unit = replace(setting.prior, sources={name: Process(_shorter(process.kernel, 1.0), process.box)})
        added = unit.covariance(linear.rows)
        added += JITTER * np.diag(added.diagonal())
        if share := _allowed_share(linear, cov, added):
            cov += share**2 * added
            sources[name] = replace(process, kernel=process.kernel + _shorter(process.kernel, share))
    space = replace(estimate.space, prior=replace(estimate.space.prior, sources=sources))
    model = collocation.model(points)
    rough = extended(model, replace(estimate, space=space))
    return replace(outcome, points=points, model=model, estimate=rough) if rough.converged else outcome


def _shorter(kernel: Kernel, share: float) -> Kernel:
    factors = [{"lengthscale": _SHORTER, "amplitude": share}.get(role, 1.0) for role in kernel.roles]
    return kernel.with_parameters(kernel.parameters + np.log(factors)).fixed()


def _allowed_share(linear: Linear, cov: Array, added: Array) -> float:
    """The largest a below 1 at which cov + a² added explains the readings nearly as well as at the best a."""

    def score(share: float) -> float:
        return negative_log_likelihood(cov + share**2 * added, linear.targets, linear.given)

    shares, scores, without = [], [], score(0.0)
    for share in 0.5 ** np.arange(1, 30):
        shares.append(share)
        scores.append(score(share))
        if abs(scores[-1] - without) < _ALLOWED / 4 and (len(scores) < 2 or abs(scores[-2] - without) < _ALLOWED):
            break
    limit = min(*scores, without) + _ALLOWED
    first = next((index for index, value in enumerate(scores) if value <= limit), None)
    if not first:
        return 0.0 if first is None else shares[0]
    return float(np.interp(limit, [scores[first], scores[first - 1]], [shares[first], shares[first - 1]]))


def _differential(collocation: Collocation) -> list[bool]:
    """Which relations may be in error. An algebraic one is a constraint, and is kept."""
    return [any(jet.by for jet in jets(relation.residual)) for relation in collocation.statement.relations]


def _forced(collocation: Collocation) -> Collocation:
    """The collocation with a process of mean zero on the right side of each differential equation."""
    statement, construction = collocation.statement, collocation.construction
    box = np.array(list(statement.box.values()))
    kernel = SquaredExponential().periodic_on(box, [axis in statement.periodic for axis in statement.box])
    names = [f"{MODEL_ERROR} {number}" * used for number, used in enumerate(_differential(collocation), start=1)]
    terms = {name: Term(name, tuple(statement.box)) for name in names if name}
    inner, final = (
        Ansatz(each.formulas, {**each.terms, **terms}) for each in (construction.prior.ansatz, construction.final)
    )
    sources = {**construction.prior.sources, **dict.fromkeys(terms, Process(kernel, box))}
    construction = replace(construction, prior=replace(construction.prior, ansatz=inner, sources=sources), final=final)
    errors = tuple(Jet(name).symbol if name else sympy.S.Zero for name in names)
    return replace(collocation, construction=construction, errors=errors)
