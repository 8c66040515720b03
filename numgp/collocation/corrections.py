"""The rules of `fit` that are no posterior of a stated model. Each says which fault of the model it makes up for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import sympy

from numgp.arrays import Array
from numgp.collocation.conditions import JITTER, LinearConditions
from numgp.collocation.learning import Estimate
from numgp.collocation.refinement import TRAINING_READINGS, Outcome, extend, moments
from numgp.collocation.statement import Statement
from numgp.collocation.vectors import vector_readings
from numgp.gp.dense import Criterion
from numgp.gp.readings import Readings
from numgp.gp.training import negative_log_likelihood
from numgp.kernels import Kernel
from numgp.kernels.stationary import Stationary
from numgp.posterior.ansatz import coordinate_values, evaluate
from numgp.posterior.distribution import Posterior
from numgp.posterior.prior import Process
from numgp.problem.parser import Relation
from numgp.problem.symbols import Jet, partial

_ALIKE = 0.25  # the typical correlation of a model error with a term of its equation
_SHORTER = 0.25  # the length scale of fine detail, in trained ones
_ALLOWED = 0.5  # the log probability of the readings that fine detail may cost: one standard deviation
_SAME_NOISE = 1.1  # A misfit of up to this many noises is chance.


def with_corrections(outcome: Outcome, refine: bool) -> Outcome:
    """The outcome of collocation, to publish. Points are added only with `refine`."""
    collocation, statement = outcome.collocation, outcome.collocation.statement
    if statement.has_noise and (statement.relations or collocation.symmetries) and outcome.estimate.converged:
        outcome = with_fine_detail(outcome, refine)
    return with_confounding(outcome) if collocation.errors and outcome.model.scalars else outcome


def with_fine_detail(outcome: Outcome, refine: bool) -> Outcome:
    """The fit with a second, shorter term in each kernel, as large as the readings allow.

    A trained smooth kernel has no room for detail just below the noise, and its band misses that detail. The new term
    needs more points to keep the equations.
    """
    collocation, estimate, points = outcome.collocation, outcome.estimate, outcome.points
    setting, sources = estimate.setting, dict(estimate.space.prior.sources)
    processes = setting.prior.processes.items()
    trained = {name: each for name, each in processes if isinstance(each.kernel, Stationary) and each.kernel.roles}
    if collocation.criterion is Criterion.JOINT or not trained:
        return outcome
    # A symmetry may solve the equations by itself.
    constrained = len(estimate.fitted.weights) > sum(site.count for site in outcome.model.sites if not site.interior)
    # The term would only slip between points that cannot be added to, and an ordinary equation leaves no detail open.
    if constrained and (not refine or len(collocation.statement.box) == 1):
        return outcome
    points = collocation.more_points(points) if constrained else points
    model = collocation.model(points, TRAINING_READINGS)
    linear = estimate.linearise(model)
    lower = linear.factorise(setting).lower
    cov = lower @ lower.T
    for name, process in trained.items():
        unit = replace(setting.prior, sources={name: Process(_shorter(process.kernel, 1.0), process.box)})
        added = unit.covariance(linear.rows)
        added += JITTER * np.diag(added.diagonal())
        if share := _allowed_share(linear, cov, added):
            cov += share**2 * added
            sources[name] = replace(process, kernel=process.kernel + _shorter(process.kernel, share))
    space = replace(estimate.space, prior=replace(estimate.space.prior, sources=sources))
    model = collocation.model(points)
    rough = extend(model, replace(estimate, space=space))
    return replace(outcome, points=points, model=model, estimate=rough) if rough.converged else outcome


def _shorter(kernel: Kernel, share: float) -> Kernel:
    factors = [{"lengthscale": _SHORTER, "amplitude": share}.get(role, 1.0) for role in kernel.roles]
    return kernel.with_parameters(kernel.parameters + np.log(factors)).fixed()


def _allowed_share(linear: LinearConditions, cov: Array, added: Array) -> float:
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


def with_confounding(outcome: Outcome) -> Outcome:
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
    further = np.zeros(len(stds))
    for index, step in enumerate(np.diag(stds)):
        change = np.linalg.norm(values(residuals, step) - values(residuals, -step), axis=1) / (2 * stds[index])
        if change.any():
            further[index] = _ALIKE / np.linalg.norm(change / (sizes + 1e-100))
    # No scalar becomes wider than its prior.
    return replace(
        outcome, estimate=replace(estimate, confounding=np.minimum(further, np.sqrt(np.maximum(1 - stds**2, 0))))
    )


def confounded_scores(estimate: Estimate, scores: Array, rng: np.random.Generator) -> Array:
    """HMC's draws (..., scalars) with the further variance that `with_confounding` gave the scalars."""
    return scores if estimate.confounding is None else scores + estimate.confounding * rng.standard_normal(scores.shape)


def noise_under_shape(
    readings: Readings, statement: Statement, posterior: Posterior, name: str, noise_std: float
) -> float | None:
    """A larger noise, if a shape leaves more of a field's readings unexplained than the learned one does.

    The noise is learned without the shape, where wiggles that the shape forbids pass for signal.
    """
    if readings.noise_std is not None:
        return None
    mean = posterior.draw([Jet(name)], dict(zip(statement.box, readings.points.T, strict=True)), 16, None)[0].mean(
        axis=0
    )
    left = float(np.sqrt(np.mean((mean - readings.values) ** 2)))
    return _SAME_NOISE * left if left > _SAME_NOISE * noise_std else None


def band_factor(statement: Statement, equations: Sequence[Relation], noise_std: Mapping[str, float]) -> float:
    """Readings that already meet m equations, as normalised ones do, have all their noise in the other k - m
    directions. A noise learned for k fields is too small for those, by up to √(k / (k - m))."""
    fields = statement.fields_in(*equations)
    readings = vector_readings(statement, fields)
    if readings is None or not np.isnan(readings.noise).all() or len(equations) >= len(fields):
        return 1.0
    values = coordinate_values(dict(zip(statement.box, readings.x.T, strict=True)))
    values |= dict(zip(map(Jet, fields), readings.values.T, strict=True))
    noises, across = np.array([noise_std[name] for name in fields]), 0.0
    for each in equations:
        formulas = [each.residual, *(partial(each.residual, Jet(name)) for name in fields)]
        miss, *slopes = evaluate(formulas, values, (len(readings.x),))
        across += min(1.0, 2 * np.sum(miss**2) / (np.sum(noises**2 @ np.square(slopes)) + 1e-300))
    return float(np.sqrt((len(fields) - across) / (len(fields) - len(equations))))
