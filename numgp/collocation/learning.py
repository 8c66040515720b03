"""Hyperparameters, uncertain scalars and the mode, each improved in turn."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.collocation.conditions import CollocationModel, LinearConditions, State
from numgp.collocation.hyperparameters import HyperparameterSpace, Setting
from numgp.collocation.scales import hyperparameter_space
from numgp.errors import SolverError
from numgp.gp.dense import Criterion, DenseModel
from numgp.gp.gaussian_model import FEW_ROWS
from numgp.gp.random_field import RandomField
from numgp.gp.training import learn, whiten
from numgp.posterior.fitted import Fitted
from numgp.posterior.scalars import KernelExpansion, LaplaceScalars
from numgp.problem.priors import SCORES

_ROUNDS = 8
_TOLERANCE = 0.01  # in log probability


@dataclass(frozen=True, eq=False)
class Estimate:
    """The hyperparameters theta, the scalars' normal scores and a root of their covariance, and the posterior of the
    latent functions given all these. `score` is the negative log posterior density that training reached."""

    space: HyperparameterSpace
    theta: Array
    scores: Array
    root: Array
    fitted: Fitted
    converged: bool = True
    score: float = np.inf

    @property
    def setting(self) -> Setting:
        return Setting(self.space, self.theta, self.scores)

    def linearise(self, model: CollocationModel, state: State | None = None) -> LinearConditions:
        """The model about a state, which is this estimate's mean unless given."""
        return model.linearise(self.space.prior, self.scores, model.state(self.fitted) if state is None else state)


@dataclass(frozen=True, eq=False)
class Difference:
    """An error of unknown size and sign: a standard normal number times `factor` times the difference of two estimates
    in one space."""

    one: Estimate
    other: Estimate
    factor: float

    @property
    def scores(self) -> Array:
        return self.factor * (self.one.scores - self.other.scores)

    @property
    def secant(self) -> tuple[KernelExpansion, KernelExpansion]:
        expansions = self.one.fitted.expansion, self.other.fitted.expansion
        one, other = (replace(each, weights=2 * self.factor * each.weights) for each in expansions)
        return one, other


@dataclass(frozen=True, eq=False)
class TrainingObjective:
    """The negative log likelihood of the hyperparameters, with the `sparseness` of so many collocation points."""

    gaussian: DenseModel
    space: HyperparameterSpace
    points: int

    @classmethod
    def of(cls, model: CollocationModel, space: HyperparameterSpace, linear: LinearConditions) -> TrainingObjective:
        return cls(linear.gaussian_model(space, model.criterion), space, model.collocation_points * bool(linear.given))

    def __call__(self, theta: Array) -> Any:
        return self.gaussian.likelihood(theta) + self.space.sparseness(theta, self.points)

    def batch(self, thetas: Array) -> Array:
        return self.gaussian.likelihoods(thetas) + [self.space.sparseness(theta, self.points) for theta in thetas]

    def amplified_starts(self, thetas: Array) -> list[Array]:
        """Those of the thetas that are too faint to meet the constraints, with the amplitudes that it takes.

        The size of a solution can be far from that of its sides and sources. A scan at too small an amplitude would
        favour length scales that slip between the points.
        """
        given, values, found = self.gaussian.given, self.gaussian.values, []
        for theta, (lower, _) in zip(thetas, self.gaussian.factors(thetas) if given else (), strict=False):
            if (factor := np.sqrt(np.mean(whiten(lower, values)[:given] ** 2))) > 2:
                found += list(self.space.hyperprior.ladder(theta, amplitude=[factor]))
        return found


def first_estimate(
    model: CollocationModel, scores: Array | None = None, space: HyperparameterSpace | None = None
) -> Estimate:
    """Learn from scratch. Regression on what is observed gives the first point of linearisation."""
    count = len(model.scalars)
    search = scores is None
    scores = np.zeros(count) if scores is None else scores
    space = space or hyperparameter_space(model, scores)
    estimate = Estimate(space, space.hyperprior.start, scores, 0.1 * np.eye(count), Fitted(space.prior))
    observed = model.without_interior()
    if len(observed.sites) < len(model.sites) and (not model.is_linear or (count and search)):
        if model.has_readings:
            estimate = _train(observed, estimate, observed.state(estimate.fitted), runs=1)
        estimate = find_mode(observed, estimate)
    if count and search and model.has_readings:
        estimate = _scan_scalars(model, estimate)
    if not (model.is_linear or model.has_readings):
        estimate = find_mode(model, estimate)
    cheap = sum(site.count * len(site.expressions) for site in model.sites) <= FEW_ROWS and not count
    return improve(model, estimate, runs=2 if cheap else 1)


def improve(model: CollocationModel, estimate: Estimate, runs: int = 1) -> Estimate:
    """Train on the linearised model, move the scalars, and find the mode again, until that gains little.

    The first round of training has several `runs`: from the best of a scan, and of where the estimate is.
    """
    for _ in range(_ROUNDS):
        before, state = estimate, model.state(estimate.fitted)
        estimate = find_mode(model, with_scalars(model, _train(model, estimate, state, runs), state))
        moved = np.linalg.solve(estimate.root, estimate.scores - before.scores)
        calm = model.is_linear or np.abs(estimate.theta - before.theta).max(initial=0) < 0.15
        if (calm and np.abs(moved).max(initial=0) < 0.5) or (not runs and abs(estimate.score - before.score) < 0.5):
            return estimate
        runs = 0
    # A kernel that still drifts is a prior all the same, but scalars that do have no mode to expand about.
    return replace(estimate, converged=estimate.converged and np.abs(moved).max(initial=0) < 1)


def find_mode(model: CollocationModel, estimate: Estimate) -> Estimate:
    """The estimate with the latent functions at their mode, for its hyperparameters and scalars."""
    fitted, converged = model.gauss_newton(estimate.setting, model.state(estimate.fitted))
    return replace(estimate, fitted=fitted, converged=converged)


def _train(model: CollocationModel, estimate: Estimate, state: State, runs: int) -> Estimate:
    """With no `runs`, training only goes on from where the estimate is."""
    linear = estimate.linearise(model, state)
    if not linear.targets.any():
        return replace(estimate, score=0.0)
    objective = TrainingObjective.of(model, estimate.space, linear)
    hyperprior, starts = estimate.space.hyperprior, [estimate.theta]
    if runs and len(estimate.theta):
        scan = objective.gaussian.scan()
        starts += [*scan, *objective.amplified_starts(scan)]
    if runs > 1 and objective.points and model.criterion is not Criterion.JOINT:
        # Given equations, a prior keeps only a part of its variance for the readings.
        starts += [hyperprior.ladder(start, amplitude=[3])[0] for start in starts]
    # Among hundreds of exact constraints a small gain in log probability means little, and each step costs much.
    tolerance = max(_TOLERANCE, (linear.given - 200) / 1000)
    mode = learn(objective, hyperprior, starts, batch=objective.batch, runs=runs or 1, tolerance=tolerance)
    return replace(estimate, theta=mode.theta, score=mode.score)


def readings_score(model: CollocationModel, estimate: Estimate) -> float:
    """-log p(readings | constraints), by which fits are compared."""
    return estimate.linearise(model).score(estimate.setting, Criterion.CONDITIONAL)


def scalar_objective(model: CollocationModel, estimate: Estimate, state: State) -> Callable[[Array], float]:
    """z -> -log p(z | readings), at the estimate's hyperparameters.

    That the equations have a solution says nothing about a scalar in them, unless they are overdetermined.
    """
    criterion = Criterion.CONDITIONAL_WITH_MISFIT if model.overdetermined else Criterion.CONDITIONAL

    def objective(scores: Array) -> float:
        setting = replace(estimate.setting, scores=scores)
        try:
            linear = model.linearise(estimate.space.prior, scores, state)
        except SolverError:
            return 1e30
        return float(linear.score(setting, criterion) + scores @ scores / 2)

    return objective


def _scan_scalars(model: CollocationModel, estimate: Estimate) -> Estimate:
    """The best scores on a line through the prior of each scalar in turn."""
    objective, scores = scalar_objective(model, estimate, model.state(estimate.fitted)), estimate.scores
    for unit in np.eye(len(scores)):
        scores = min((scores + step * unit for step in np.linspace(-2.5, 2.5, 21)), key=objective)
    return replace(estimate, scores=scores)


def with_scalars(model: CollocationModel, estimate: Estimate, state: State) -> Estimate:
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


def laplace_posterior(model: CollocationModel, estimate: Estimate, errors: Sequence[Difference] = ()) -> Fitted:
    """The fit with the uncertainty of scalars and periods, which moves it along secants over a standard deviation,
    and with the errors."""
    space, theta, scores = estimate.space, estimate.theta, estimate.scores
    periods = np.flatnonzero(space.hyperprior.roles == "period")
    if not (model.scalars or len(periods) or errors):
        return estimate.fitted
    state, steps = model.state(estimate.fitted), [(0 * theta, step) for step in estimate.root.T]
    for unit in np.eye(len(theta))[periods]:
        objective, std = TrainingObjective.of(model, space, estimate.linearise(model, state)), 0.003
        for _ in range(2):
            thetas = theta + np.outer([-std, 0, std], unit)
            curvature = (objective.batch(thetas) + space.hyperprior.penalty(thetas)) @ [1, -2, 1]
            std = min(std / np.sqrt(max(curvature, 0.01)), 0.1)
        steps.append((std * unit, 0 * scores))

    def mean_at(theta: Array, scores: Array) -> KernelExpansion:
        return model.linearise(space.prior, scores, state).condition(Setting(space, theta, scores)).expansion

    secants = tuple((mean_at(theta + a, scores + b), mean_at(theta - a, scores - b)) for a, b in steps)
    secants += tuple(each.secant for each in errors)
    root = np.column_stack([estimate.root, np.zeros((len(scores), len(periods))), *(each.scores for each in errors)])
    fields = {}
    for (name, prior), score, row in zip(model.scalars.items(), scores, root, strict=True):
        # Quantiles of the posterior, and not of the prior, keep their resolution however narrow it is.
        std = float(np.linalg.norm(row))
        fields[name] = RandomField((), (), np.zeros(1), row[None] / std, prior.value(score + std * SCORES))
    return replace(estimate.fitted, scalars=LaplaceScalars(fields, secants))
