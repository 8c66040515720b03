"""Hyperparameters, uncertain scalars and the mode, each improved in turn."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.collocation.hyperparameters import Hyperparameters, hyperparameters
from numgp.collocation.model import Linear, Model, Setting, Share, State
from numgp.errors import SolverError
from numgp.gp.training import importance_points, train
from numgp.posterior.fitted import SCORES, Fitted, Scalars

_ROUNDS = 8
_FEW = 20
_TOLERANCE = 0.01  # in log probability


@dataclass(frozen=True, eq=False)
class Estimate:
    """The hyperparameters theta, the scalars' normal scores and a root of their covariance, and the posterior of the
    latent functions given all these. `score` is the negative log posterior density that training reached, with
    this `share` of the constraints' likelihood. `hedge` is a further standard deviation of each score, for the part of
    a model error that would pass for a change in that scalar, and so moves no field."""

    space: Hyperparameters
    theta: Array
    scores: Array
    root: Array
    fitted: Fitted
    share: Share = "misfit"
    converged: bool = True
    score: float = np.inf
    hedge: Array | None = None

    @property
    def setting(self) -> Setting:
        return self.space.setting(self.theta, self.scores)


def first_estimate(model: Model, share: Share, scores: Array | None = None) -> Estimate:
    """Learn from scratch. Regression on what is observed gives the first point of linearisation."""
    count = len(model.scalars)
    search = scores is None
    scores = np.zeros(count) if scores is None else scores
    space = hyperparameters(model, scores)
    estimate = Estimate(space, space.start, scores, 0.1 * np.eye(count), Fitted(space.prior), share)
    observed = model.with_sites([site for site in model.sites if not site.interior])
    if len(observed.sites) < len(model.sites) and (not model.is_linear or (count and search)):
        if model.has_readings:
            estimate = _trained(observed, estimate, observed.state(estimate.fitted), starts=1)
        estimate = solved(observed, estimate)
    if count and search and model.has_readings:
        estimate = _scanned(model, estimate)
    if not (model.is_linear or model.has_readings):
        estimate = solved(model, estimate)
    cheap = sum(site.count * len(site.expressions) for site in model.sites) < 150 and not count
    return improved(model, estimate, starts=2 if cheap else 1)


def improved(model: Model, estimate: Estimate, starts: int = 1) -> Estimate:
    """Train on the linearised model, move the scalars, and solve again, until that gains little.

    The first round of training has several `starts`: the best of a scan, and of where the estimate is.
    """
    for _ in range(_ROUNDS):
        before, state = estimate, model.state(estimate.fitted)
        estimate = solved(model, with_scalars(model, _trained(model, estimate, state, starts), state))
        moved = np.linalg.solve(estimate.root, estimate.scores - before.scores)
        calm = model.is_linear or np.abs(estimate.theta - before.theta).max(initial=0) < 0.15
        if (calm and np.abs(moved).max(initial=0) < 0.5) or (not starts and abs(estimate.score - before.score) < 0.5):
            break
        starts = 0
    return estimate


def solved(model: Model, estimate: Estimate) -> Estimate:
    fitted, converged = model.gauss_newton(estimate.setting, model.state(estimate.fitted))
    return replace(estimate, fitted=fitted, converged=converged)


def hyperparameter_objective(model: Model, estimate: Estimate, linear: Linear) -> Callable[[Array], Any]:
    """theta -> its negative log posterior density on the linearised model. Autograd differentiates it."""
    space, points = estimate.space, model.collocation_points if linear.given else 0

    def objective(theta: Array) -> Any:
        score = linear.score(space.setting(theta, estimate.scores), estimate.share)
        return score + space.penalty(theta) + space.sparseness(theta, points)

    return objective


def widened(model: Model, estimate: Estimate) -> Estimate:
    """The estimate at the posterior mean, not the mode, which for few readings has too little noise."""
    linear = model.linearise(estimate.setting, model.state(estimate.fitted))
    noises = estimate.space.roles == "noise"
    if not (
        noises.any() and linear.targets.any() and len(linear.targets) - linear.given <= _FEW and linear.given < 300
    ):
        return estimate
    objective = hyperparameter_objective(model, estimate, linear)
    points, weights = importance_points(
        lambda thetas: np.array([*map(objective, thetas)]), estimate.theta, estimate.space.bounds, 32
    )
    mean = np.where(noises, np.log(weights @ np.exp(2 * points)) / 2, weights @ points)
    return solved(model, replace(estimate, theta=mean))


def _trained(model: Model, estimate: Estimate, state: State, starts: int) -> Estimate:
    space, linear = estimate.space, model.linearise(estimate.setting, state)
    if not linear.targets.any():
        return replace(estimate, score=0.0)
    objective = hyperparameter_objective(model, estimate, linear)
    begin = [estimate.theta]
    if starts and len(estimate.theta):
        ranked, begin = sorted([estimate.theta, *space.candidates(objective)], key=objective), []
        shape = space.roles != "noise"
        for theta in ranked:
            if len(begin) < starts and not any(np.array_equal(theta[shape], other[shape]) for other in begin):
                begin.append(theta)
    # Among hundreds of exact constraints a few units of log probability mean little, and each step costs much.
    theta, score = train(objective, begin, space.bounds, tolerance=max(_TOLERANCE, (linear.given - 200) / 100))
    return replace(estimate, theta=theta, score=score)


def readings_score(model: Model, estimate: Estimate) -> float:
    """-log p(readings | constraints)."""
    return model.linearise(estimate.setting, model.state(estimate.fitted)).score(estimate.setting, "none")


def scalar_objective(model: Model, estimate: Estimate, state: State) -> Callable[[Array], float]:
    """z -> -log p(z | readings), at the estimate's hyperparameters.

    That the equations have a solution says nothing about a scalar in them, unless they are overdetermined.
    """

    def objective(scores: Array) -> float:
        setting = replace(estimate.setting, scores=scores)
        try:
            linear = model.linearise(setting, state)
        except SolverError:
            return 1e30
        return float(linear.score(setting, "misfit" if model.overdetermined else "none") + scores @ scores / 2)

    return objective


def _scanned(model: Model, estimate: Estimate) -> Estimate:
    """The best scores on a line through the prior of each scalar in turn."""
    objective, scores = scalar_objective(model, estimate, model.state(estimate.fitted)), estimate.scores
    for unit in np.eye(len(scores)):
        scores = min((scores + step * unit for step in np.linspace(-2.5, 2.5, 21)), key=objective)
    return replace(estimate, scores=scores)


def with_scalars(model: Model, estimate: Estimate, state: State) -> Estimate:
    """Laplace's approximation for the scalars: Newton's method, with differences over one standard deviation."""
    scores, root = estimate.scores, estimate.root
    if not len(scores):
        return estimate
    objective, units = scalar_objective(model, estimate, state), np.eye(len(scores))
    value = objective(scores)
    for _ in range(12):
        ahead, behind = (np.array([objective(scores + sign * step) for step in root.T]) for sign in (1, -1))
        hessian = np.diag(ahead + behind - 2 * value)
        for i, j in itertools.combinations(range(len(units)), 2):
            both = sum(objective(scores + sign * (root[:, i] + root[:, j])) for sign in (1, -1)) - 2 * value
            hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
        curvatures, directions = np.linalg.eigh(hessian)
        curvatures = np.clip(np.abs(curvatures), 0.05, 1e8)
        step = -root @ (directions / curvatures) @ directions.T @ (ahead - behind) / 2
        step /= max(1.0, np.abs(step).max())
        # No direction is taken to be wider than the prior.
        left, widths, _ = np.linalg.svd(root @ directions / np.sqrt(curvatures))
        root = left * np.clip(widths, 1e-9, 1.0) @ left.T
        gain = 0.0
        for share in (1, 0.3, 0.05):
            if (trial := objective(scores + share * step)) < value:
                scores, value, gain = scores + share * step, trial, value - trial
                break
        if gain < _TOLERANCE and np.all((curvatures < 2) & ((curvatures > 0.5) | (widths.min() > 1))):
            break
    return replace(estimate, scores=scores, root=root)


def posterior(model: Model, estimate: Estimate) -> Fitted:
    """The fit with the uncertainty of scalars and periods, which moves it along secants over a standard deviation."""
    periods = np.flatnonzero(estimate.space.roles == "period")
    if not (model.scalars or len(periods)):
        return estimate.fitted
    state, theta, scores = model.state(estimate.fitted), estimate.theta, estimate.scores
    steps = [(0 * theta, step) for step in estimate.root.T]
    objective = hyperparameter_objective(model, estimate, model.linearise(estimate.setting, state))
    for unit in np.eye(len(theta))[periods]:
        std = 0.003
        for _ in range(2):
            curvature = objective(theta + std * unit) + objective(theta - std * unit) - 2 * objective(theta)
            std = min(std / np.sqrt(max(curvature, 0.01)), 0.1)
        steps.append((std * unit, 0 * scores))

    def moved(theta: Array, scores: Array) -> Fitted:
        setting = estimate.space.setting(theta, scores)
        return model.linearise(setting, state).condition(setting)

    secants = tuple((moved(theta + a, scores + b), moved(theta - a, scores - b)) for a, b in steps)
    root = np.hstack([estimate.root, np.zeros((len(scores), len(periods)))])
    if estimate.hedge is not None:
        root = np.hstack([root, np.diag(estimate.hedge)])
        secants += ((Fitted(estimate.fitted.prior),) * 2,) * len(scores)
    stds = np.linalg.norm(root, axis=1)
    each = zip(model.scalars.values(), scores, stds, strict=True)
    quantiles = np.array([prior.value(score + std * SCORES) for prior, score, std in each])
    return replace(estimate.fitted, scalars=Scalars(tuple(model.scalars), quantiles, root / stds[:, None], secants))
