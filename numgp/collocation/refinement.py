"""The conditions of a statement at a number of points, and the search for enough points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.collocation.conditions import CollocationModel, LearnedNoise, Site
from numgp.collocation.construction import Construction
from numgp.collocation.design import interior, on_side
from numgp.collocation.learning import (
    Estimate,
    find_mode,
    first_estimate,
    improve,
    laplace_posterior,
    readings_score,
    with_scalars,
)
from numgp.collocation.statement import Statement, is_determined
from numgp.collocation.symmetry import Generator, magnitude
from numgp.errors import InputError
from numgp.gp.dense import Criterion
from numgp.posterior.fitted import Fitted
from numgp.posterior.prior import Rows
from numgp.posterior.scalars import SampledScalars
from numgp.problem.data import Data
from numgp.problem.known import Uncertain
from numgp.problem.problem import Condition
from numgp.problem.symbols import Jet, jets, partial

MAX_ROWS = 6000
"""Readings and conditions together. Their covariance matrix takes 290 MB."""

_TRAINING_CONSTRAINTS = 600  # With the readings below, a step of training takes about a second.
TRAINING_READINGS = 800
_MOST_CHOSEN = 2500  # constraints, when the number of points is not given
_SETTLED = 1e-3  # of a field's spread
_PROBES = 199
_USABLE = 0.03  # of a spread, or of the terms of an equation: an error that would show in a plot
_CHANCE = 2.0  # a difference in the log probability of the readings that chance gives


@dataclass(frozen=True, eq=False)
class Outcome:
    """A fit at a number of points. `change` is how far the last doubling moved it, in spreads of the fields,
    and `left` the share of the residuals that remains between the points. `notes` are lines for the summary.
    `chains`, `diagnostics` and `draws` come from HMC."""

    collocation: Collocation
    points: int
    model: CollocationModel
    estimate: Estimate
    change: float | None = None
    left: float = 0.0
    settled: bool = True
    doubtful: bool = False
    notes: dict[str, str] = field(default_factory=dict)
    chains: dict[str, Array] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    draws: SampledScalars | None = None

    @cached_property
    def posterior(self) -> Fitted:
        return (
            replace(self.estimate.fitted, scalars=self.draws)
            if self.draws
            else laplace_posterior(self.model, self.estimate)
        )

    @cached_property
    def readings_score(self) -> float:
        return readings_score(self.collocation.model(self.points, TRAINING_READINGS), self.estimate)

    @cached_property
    def fields(self) -> tuple[Array, Array, Array]:
        return moments(self, tuple(Jet(name).symbol for name in self.collocation.statement.fields), self.posterior)


@dataclass(frozen=True, eq=False)
class Collocation:
    """A statement with its prior, and those `generators` of its `symmetries` that the prior does not meet.

    `errors` holds the unknown forcing of each relation, if the model is taken to be wrong.
    """

    statement: Statement
    construction: Construction
    generators: Sequence[Generator]
    symmetries: int
    seed: int
    errors: tuple[Expr, ...] = ()

    @cached_property
    def _inside(self) -> tuple[Expr, ...]:
        conditions = (each.characteristic(name) for each in self.generators for name in self.statement.fields)
        pairs = zip_longest((relation.residual for relation in self.statement.relations), self.errors, fillvalue=0)
        return (*(residual - error for residual, error in pairs), *conditions)

    @cached_property
    def criterion(self) -> Criterion:
        """The one choice of what training minimises, made from the statement alone.

        Where the constraints leave nothing open, or there is nothing else, they are the best evidence on the kernel.
        Elsewhere the joint likelihood is highest for a kernel that calls the open part noise.
        """
        has_readings = self.statement.readings or any(map(self._is_reading, self.statement.sides))
        is_exact = not (self.errors or self.construction.rough)
        if not has_readings or (is_exact and is_determined(self.statement, symmetries=self.symmetries)):
            return Criterion.JOINT
        return Criterion.CONDITIONAL_WITH_MISFIT

    def _is_reading(self, side: Condition) -> bool:
        """Whether a side condition holds only up to a noise or a slack."""
        measured = (isinstance(self.statement.params.get(jet.name), Data) for jet in jets(side.relation.residual))
        return side in self.construction.rough or any(measured)

    @property
    def first_points(self) -> int:
        return (16, 64, 128, 256)[len(self.statement.box) - 1]

    @property
    def needs_points(self) -> bool:
        return bool(self._inside or self.construction.exact or self.construction.rough)

    def model(self, points: int, most_readings: int = MAX_ROWS) -> CollocationModel:
        statement, box, sites = self.statement, self.statement.box, []
        if self._inside:
            inside = interior(box, points, self.seed)
            sites.append(Site("An equation", self._inside, inside, given=True, interior=True))
        for side in (*self.construction.exact, *self.construction.rough):
            name, rough = f"{side.relation.text!r} at {side.side!r}", side in self.construction.rough
            at = on_side(box, side.axis, side.end, points, self.seed)
            sites.append(
                Site(
                    name,
                    (side.relation.residual,),
                    at,
                    0.0,
                    LearnedNoise(name) if rough else 0.0,
                    not self._is_reading(side),
                )
            )
        total = sum(len(each.values) for each in statement.readings)
        for each in statement.readings:
            noise = LearnedNoise(each.text) if each.noise_std is None else each.noise_std
            site = Site(repr(each.text), (each.expression,), each.points, each.values, noise)
            kept = max(100, site.count * most_readings // total)
            sites.append(site.select(np.sort(np.random.default_rng(0).permutation(site.count)[:kept])))
        scalars = {name: value for name, value in statement.params.items() if isinstance(value, Uncertain)}
        forcings = frozenset(error.name for error in self.errors if error != 0)
        model = CollocationModel(self.construction.prior, (), scalars, self.criterion, bool(self.symmetries), forcings)
        return model.with_sites(sites)

    def rows(self, points: int) -> int:
        """About how many constraints there are."""
        sides = (*self.construction.exact, *self.construction.rough)
        on_each = len(on_side(self.statement.box, sides[0].axis, 0, points)[sides[0].axis]) if sides else 0
        return points * len(self._inside) + on_each * len(sides)

    def more_points(self, points: int) -> int:
        """Up to four times the points, as far as a conditioning on them costs less than a training."""
        return next(
            (factor * points for factor in (4, 2) if self.rows(factor * points) <= _TRAINING_CONSTRAINTS), points
        )

    def check_size(self, points: int | None) -> None:
        readings = sum(len(each.values) for each in self.statement.readings)
        conditions = self.rows(min(points or 2 * self.first_points, 10**6))
        if readings + conditions > MAX_ROWS:
            raise InputError(
                f"fit takes {MAX_ROWS} readings and conditions at most, since it holds their covariance in memory, but "
                f"got {readings} readings and {conditions} conditions. Average neighbouring readings, or lower points."
            )

    def glance(self) -> Outcome:
        """A cheap fit at the first number of points, which errs towards a wide band."""
        model = self.model(self.first_points, TRAINING_READINGS // 2)
        return Outcome(self, self.first_points, model, first_estimate(model))

    def at(self, points: int, earlier: Outcome | None = None, scores: Array | None = None) -> Outcome:
        """The fit at a number of points. Hyperparameters are trained on a part of a large model."""
        fewer = points
        while self.rows(fewer) > _TRAINING_CONSTRAINTS and fewer > self.first_points:
            fewer = (fewer + 1) // 2
        model, small = self.model(points), self.model(fewer, TRAINING_READINGS)
        if earlier is None:
            estimate = first_estimate(small, scores)
        else:
            estimate = improve(small, earlier.estimate if small.is_linear else find_mode(small, earlier.estimate))
        if sum(site.count for site in small.sites) < sum(site.count for site in model.sites):
            estimate = extend(model, estimate)
        return Outcome(self, points, model, estimate)

    def refine(self, outcome: Outcome, report: Callable[[int], object], wary: bool = False) -> Outcome:
        """Double the points until that changes neither mean nor band. Only where it does is the kernel retrained.

        If `wary`, give up at the first sign that the equations are wrong.
        """
        most = min(_MOST_CHOSEN, MAX_ROWS - sum(len(each.values) for each in self.statement.readings))
        while self.rows(2 * outcome.points) <= most and (outcome.points < 512 or len(self.statement.box) > 1):
            coarse, points = outcome, 2 * outcome.points
            report(points)
            model = self.model(points)
            outcome, done = self._compare(Outcome(self, points, model, extend(model, coarse.estimate)), coarse)
            if self.rows(points) <= _TRAINING_CONSTRAINTS and not (done and self._explains_readings(outcome)):
                outcome, done = self._compare(self.at(points, coarse), coarse)
                done = done and self._explains_readings(outcome)
                if wary and not done and _evades(outcome, coarse):
                    return replace(outcome, doubtful=True)
            if done:
                break
        return outcome

    def close_gaps(self, outcome: Outcome) -> Outcome:
        """At a given number of points, a kernel that does not slip between them, if the readings allow one.

        Training favours a kernel so short that the points say little. One that is trained on fewer of them cannot.
        """
        if not (self._inside and self.statement.readings):
            return outcome
        spread = _spread(outcome)
        left, fewer = self._left_between(outcome, spread), outcome.points // 2
        while left > _USABLE / 10 and fewer >= 4:
            estimate = extend(outcome.model, self.at(fewer, scores=outcome.estimate.scores).estimate)
            other = Outcome(self, outcome.points, outcome.model, estimate)
            if not (estimate.converged and self._explains_readings(other)):
                break
            if (less := self._left_between(other, spread)) < left / 2:
                outcome, left = other, less
            fewer //= 2
        return outcome

    def _explains_readings(self, outcome: Outcome) -> bool:
        """Whether the fit does about as well as regression. Too few points force it to call fine detail noise."""
        if not (self._inside and self.statement.readings):
            return True
        return outcome.readings_score < self._regression_score + 3 * _CHANCE

    @cached_property
    def _regression_score(self) -> float:
        model = self.model(self.first_points, TRAINING_READINGS)
        model = model.with_sites([site for site in model.sites if not site.interior])
        return readings_score(model, first_estimate(model, np.zeros(len(model.scalars))))

    def _compare(self, fine: Outcome, coarse: Outcome) -> tuple[Outcome, bool]:
        """The finer outcome with its change, and whether there is no need to go on."""
        (mean, std, _), (coarse_mean, coarse_std, _) = fine.fields, coarse.fields
        change = np.sqrt(np.mean((mean - coarse_mean) ** 2, axis=1))
        spread = _spread(fine)
        left = self._left_between(fine, spread)
        usable = left < 0.2 and bool(np.all(change < np.maximum(_USABLE * spread, std)))
        small = (change < _SETTLED * spread) & (std < _USABLE * spread)
        in_band = (change < 0.5 * std) & (std > 0.7 * coarse_std)
        done = fine.estimate.converged and left < _USABLE and bool(np.all(small | in_band))
        return replace(fine, change=float(np.max(change / spread)), settled=usable, left=left), done

    def _left_between(self, outcome: Outcome, spreads: Array) -> float:
        """The share of the equations' residuals, in mean or in band, that is left between the points.

        Too short a length scale meets equations at the points only. A rough kernel always does, and is not asked.
        """
        statement, fitted = self.statement, outcome.estimate.fitted
        if not self._inside or any(np.isfinite(each.smoothness) for each in statement.kernels.values()):
            return 0.0
        spread, sizes = dict(zip(statement.fields, spreads, strict=True)), []
        for residual in self._inside:
            typical = {
                jet: spread[jet.name] / np.prod([np.ptp(statement.box[axis]) for axis in jet.by])
                for jet in jets(residual)
                if jet.name in spread
            }
            sizes.append(magnitude(residual) + sum(magnitude(partial(residual, j)) * c for j, c in typical.items()))
        means, after, before = moments(outcome, (*self._inside, *sizes), fitted)
        (miss, size), count = np.split(np.abs(means).mean(axis=1) + 1e-300, 2), len(sizes)
        return float(max(np.max(miss / size), np.max(after[:count] / np.where(before > 0, before, np.inf)[:count])))


def _spread(outcome: Outcome) -> Array:
    """The size against which a change in each field is measured."""
    mean, std, _ = outcome.fields
    return np.maximum(mean.std(axis=1), std) + 1e-9 * np.abs(mean).max(axis=1) + 1e-300


def _evades(fine: Outcome, coarse: Outcome) -> bool:
    """Whether more points explain the readings worse, or hardly better but with a shorter length scale.

    That is how a fit slips between the points of a wrong equation.
    """
    gain = coarse.readings_score - fine.readings_score
    shrinkage = (coarse.estimate.theta - fine.estimate.theta)[fine.estimate.space.hyperprior.roles == "lengthscale"]
    return gain < -2 * _CHANCE or (gain < 5 * _CHANCE and shrinkage.max(initial=0) > 0.4)


def extend(model: CollocationModel, estimate: Estimate) -> Estimate:
    """The estimate on a larger model, with the same hyperparameters."""
    estimate = find_mode(model, estimate)
    return find_mode(model, with_scalars(model, estimate, model.state(estimate.fitted))) if model.scalars else estimate


def moments(outcome: Outcome, expressions: tuple[Expr, ...], fitted: Fitted) -> tuple[Array, Array, Array]:
    """To first order: each expression's mean at the probes, and its root-mean-square band after and before the fit."""
    probes = interior(outcome.collocation.statement.box, _PROBES, outcome.collocation.seed + 1)
    model = replace(outcome.model, sites=(Site("", expressions, probes),))
    ((latent, places),) = model.latent
    residuals = model.residuals(0, fitted.latent_mean(latent, places), outcome.estimate.scores)
    values, slopes = zip(*residuals, strict=True)
    rows = Rows(model.sites[0].count, places, slopes)
    after, before = (
        np.reshape(each, (len(values), -1)) for each in (fitted.variance(rows), fitted.prior.variance(rows))
    )
    return np.array(values), np.sqrt(np.abs(after).mean(axis=1)), np.sqrt(before.mean(axis=1))


def conflict(outcome: Outcome) -> float:
    """How far the fit misses its exact conditions, as a share of what the conditions and readings ask of it."""
    model, estimate = outcome.model, outcome.estimate
    linear, fitted = estimate.linearise(model), estimate.fitted
    if len(linear.targets) != len(fitted.weights):
        return 0.0
    asked, missed, start = 0.0, 0.0, 0
    for rows, noise in zip(linear.rows, linear.noises, strict=True):
        for variance in fitted.prior.variance(rows).reshape(-1, rows.count):
            part, size = slice(start, start + rows.count), np.sqrt(variance.mean()) or np.inf
            start += rows.count
            asked = max(asked, np.linalg.norm(linear.targets[part]) / size)
            if not isinstance(noise, LearnedNoise):
                miss = fitted.noise_variance[part] * fitted.weights[part] * (np.asarray(noise) == 0)
                missed = max(missed, np.linalg.norm(miss) / size)
    return missed / asked if asked > 1e-9 else 0.0
