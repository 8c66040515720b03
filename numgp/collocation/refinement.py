"""The conditions of a statement at a number of points, and the fit to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.collocation.conditions import CollocationModel, LearnedNoise, Site
from numgp.collocation.construction import Construction, side_features
from numgp.collocation.design import at_features, interior, on_side
from numgp.collocation.hyperparameters import HyperparameterSpace
from numgp.collocation.learning import (
    Difference,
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
from numgp.gp.task import MOST_DENSE
from numgp.posterior.fitted import Fitted
from numgp.posterior.prior import Rows
from numgp.posterior.scalars import SampledScalars
from numgp.problem.data import Data
from numgp.problem.priors import Uncertain
from numgp.problem.problem import Condition
from numgp.problem.symbols import Jet, jets, partial

TRAINING_CONSTRAINTS = 600  # With the readings below, a step of training takes about a second.
TRAINING_READINGS = 800
_PROBES = 199
_FINE_PROBES = 4096, 1024  # on a line and in a box, for a mean alone: each costs a row of the covariance


class Residuals(NamedTuple):
    """Between the points, for each constraint: the mean absolute residual and size of the terms, and the residual's
    root-mean-square band after and before the fit."""

    mean: Array
    terms: Array
    std: Array
    prior_std: Array

    @property
    def share(self) -> float:
        """The largest mean residual, as a share of its terms."""
        return float(np.max(self.mean / (self.terms + 1e-300), initial=0))


@dataclass(frozen=True, eq=False)
class Outcome:
    """A fit at a number of points. `change` is how far the last doubling moved it, in spreads of the fields, and
    `coarser` holds the fits before it. At given points, it is judged by a `reference`. The `errors` enter the band.
    `rivals` names the modes of the scalars, if several have weight. `notes` are lines for the summary. `chains`,
    `diagnostics` and `draws` come from HMC."""

    collocation: Collocation
    points: int
    model: CollocationModel
    estimate: Estimate
    change: float | None = None
    settled: bool = True
    doubtful: bool = False
    coarser: tuple[Outcome, ...] = ()
    reference: Outcome | None = None
    errors: tuple[Difference, ...] = ()
    rivals: tuple[str, ...] = ()
    notes: dict[str, str] = field(default_factory=dict)
    chains: dict[str, Array] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    draws: SampledScalars | None = None

    def with_verdict(self, **verdict: Any) -> Outcome:
        """`replace`, for what leaves the fit as it is, so that its measures are kept."""
        other = replace(self, **verdict)
        vars(other).update({name: vars(self)[name] for name in vars(self).keys() & {"fields", "residuals", "left"}})
        return other

    @cached_property
    def posterior(self) -> Fitted:
        if self.draws:
            return replace(self.estimate.fitted, scalars=self.draws)
        return laplace_posterior(self.model, self.estimate, self.errors)

    @cached_property
    def readings_score(self) -> float:
        return readings_score(self.collocation.model(self.points, TRAINING_READINGS), self.estimate)

    @property
    def log_evidence(self) -> float:
        """log p(readings | constraints), with the scalars integrated out by Laplace's approximation."""
        scores, root = self.estimate.scores, self.estimate.root
        return float(np.linalg.slogdet(root)[1] - scores @ scores / 2 - readings_score(self.model, self.estimate))

    @cached_property
    def fields(self) -> tuple[Array, Array, Array]:
        return moments(self, tuple(Jet(name).symbol for name in self.collocation.statement.fields), self.posterior)

    @property
    def variation(self) -> Array:
        """That of each field's mean, or its rounding."""
        mean = self.fields[0]
        return mean.std(axis=1) + 1e-9 * np.abs(mean).max(axis=1) + 1e-300

    @property
    def spread(self) -> Array:
        """The size against which a change in each field is measured."""
        return np.maximum(self.variation, self.fields[1])

    @cached_property
    def residuals(self) -> Residuals:
        collocation, fitted = self.collocation, self.estimate.fitted
        # A band does not count as a term: one that only leaves a constant open would excuse any miss.
        box, spread = collocation.statement.box, dict(zip(collocation.statement.fields, self.variation, strict=True))

        def terms(residual: Expr) -> Expr:
            held = [jet for jet in jets(residual) if jet.name in spread]
            typical = {jet: spread[jet.name] / np.prod([np.ptp(box[axis]) for axis in jet.by]) for jet in held}
            return magnitude(residual) + sum(magnitude(partial(residual, jet)) * c for jet, c in typical.items())

        found = [np.zeros((4, 0))]
        fine, few = (collocation.constraints(count, 1) for count in (_FINE_PROBES[len(box) > 1], _PROBES))
        for site, sparse in zip([*fine, *collocation.feature_sites], [*few, *collocation.feature_sites], strict=True):
            with_terms = replace(site, expressions=(*site.expressions, *map(terms, site.expressions)))
            means = np.abs(np.hstack([_linearised(self, part, fitted)[0] for part in with_terms.split()])).mean(axis=1)
            found.append(np.array([*np.split(means, 2), *_site_moments(self, sparse, fitted)[1:]]))
        return Residuals(*np.hstack(found))

    @cached_property
    def left(self) -> float:
        """The share of the constraints' residuals, in mean or in band, that is left between the points.

        Too short a length scale meets equations at the points only. A rough kernel always does, and is not asked.
        """
        if any(np.isfinite(each.smoothness) for each in self.collocation.statement.kernels.values()):
            return 0.0
        _, _, std, prior_std = self.residuals
        if errors := self.collocation.errors:
            # A forcing is rough, so it leaves a band between the points even where the fields do not slip.
            own = np.pad(moments(self, errors, self.estimate.fitted)[2], (0, std.size - len(errors)))
            std = np.sqrt(np.maximum(std**2 - own**2, 0))
        return float(np.max(std / np.where(prior_std > 0, prior_std, np.inf), initial=self.residuals.share))


@dataclass(frozen=True, eq=False)
class Collocation:
    """A statement with its prior, and those `generators` of its `symmetries` that the prior does not meet.

    `errors` holds the unknown forcing of each relation, if the model is taken to be wrong. Some sets of readings then
    have the `offsets` of their sensors.
    """

    statement: Statement
    construction: Construction
    generators: Sequence[Generator]
    symmetries: int
    seed: int
    errors: tuple[Expr, ...] = ()
    offsets: Mapping[str, Expr] = field(default_factory=dict)

    @cached_property
    def inside(self) -> tuple[Expr, ...]:
        """What vanishes at the collocation points."""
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
        return bool(self.inside or self.construction.exact or self.construction.rough)

    def constraints(self, points: int, shift: int = 0) -> list[Site]:
        """The equations and the exact sides at so many points. With a `shift`, those are other points."""
        box, seed = self.statement.box, self.seed + shift
        sides = [self._side(side, points, seed) for side in self.construction.exact if not self._is_reading(side)]
        if not self.inside:
            return sides
        return [Site("An equation", self.inside, interior(box, points, seed), given=True, interior=True), *sides]

    @cached_property
    def feature_sites(self) -> list[Site]:
        """The constraints at the narrow features of all formulas, which may lie between any points."""
        statement = self.statement
        formulas = [*self.inside, *(side.relation.residual for side in statement.sides)]
        if not (points := at_features(formulas, statement.box, statement.medians)):
            return []
        sites = [Site("", self.inside, points)] if self.inside else []
        for side in (side for side in self.construction.exact if not self._is_reading(side)):
            on = np.full_like(points[side.axis], statement.box[side.axis][side.end])
            sites.append(Site("", (side.relation.residual,), {**points, side.axis: on}))
        return sites

    def _side(self, side: Condition, points: int, seed: int) -> Site:
        name, rough = f"{side.relation.text!r} at {side.side!r}", side in self.construction.rough
        at = on_side(self.statement.box, side.axis, side.end, points, seed, even=rough)
        if rough and (more := side_features(self.statement, side)):
            at = {axis: np.append(x, more[axis]) for axis, x in at.items()}
        noise = LearnedNoise(name) if rough else 0.0
        return Site(name, (side.relation.residual,), at, 0.0, noise, not self._is_reading(side))

    def model(self, points: int, most_readings: int = MOST_DENSE) -> CollocationModel:
        statement, sites = self.statement, self.constraints(points)
        sides = filter(self._is_reading, (*self.construction.exact, *self.construction.rough))
        sites += [self._side(side, points, self.seed) for side in sides]
        for each in statement.readings:
            noise = LearnedNoise(each.text) if each.noise_std is None else each.noise_std
            read = each.expression + self.offsets.get(each.text, 0)
            site = Site(repr(each.text), (read,), each.points, each.values, noise)
            kept = max(100, site.count * most_readings // statement.reading_count)
            sites.append(site.select(np.sort(np.random.default_rng(0).permutation(site.count)[:kept])))
        scalars = {name: value for name, value in statement.params.items() if isinstance(value, Uncertain)}
        forcings = frozenset(error.name for error in (*self.errors, *self.offsets.values()) if error != 0)
        model = CollocationModel(self.construction.prior, (), scalars, self.criterion, bool(self.symmetries), forcings)
        return model.with_sites(sites)

    def rows(self, points: int) -> int:
        """About how many constraints there are."""
        sides = (*self.construction.exact, *self.construction.rough)
        on_each = len(on_side(self.statement.box, sides[0].axis, 0, points)[sides[0].axis]) if sides else 0
        return points * len(self.inside) + on_each * len(sides)

    def more_points(self, points: int) -> int:
        """Up to four times the points, as far as a conditioning on them costs less than a training."""
        return next(
            (factor * points for factor in (4, 2) if self.rows(factor * points) <= TRAINING_CONSTRAINTS), points
        )

    def training_points(self, points: int) -> int:
        """The points, halved until a training on them is affordable."""
        while self.rows(points) > TRAINING_CONSTRAINTS and points > self.first_points:
            points = (points + 1) // 2
        return points

    def check_size(self, points: int | None) -> None:
        readings = self.statement.reading_count
        conditions = self.rows(min(points or 2 * self.first_points, 10**6))
        if readings + conditions > MOST_DENSE:
            raise InputError(
                f"fit takes {MOST_DENSE} readings and conditions at most, since it holds their covariance in memory, "
                f"but got {readings} readings and at least {conditions} conditions. Average readings, or lower points."
            )

    def glance(self) -> Outcome:
        """A cheap fit at the first number of points, which errs towards a wide band."""
        model = self.model(self.first_points, TRAINING_READINGS // 2)
        return Outcome(self, self.first_points, model, first_estimate(model))

    def at(
        self,
        points: int,
        earlier: Outcome | None = None,
        scores: Array | None = None,
        space: HyperparameterSpace | None = None,
    ) -> Outcome:
        """The fit at a number of points, from an earlier one or from scratch. Hyperparameters are trained on a part of
        a large model."""
        model, small = self.model(points), self.model(self.training_points(points), TRAINING_READINGS)
        if earlier is None:
            estimate = first_estimate(small, scores, space)
        else:
            estimate = improve(small, earlier.estimate if small.is_linear else find_mode(small, earlier.estimate))
        if sum(site.count for site in small.sites) < sum(site.count for site in model.sites):
            estimate = extend(model, estimate)
        return Outcome(self, points, model, estimate)

    @cached_property
    def regression_score(self) -> float:
        """The `readings_score` without the equations."""
        model = self.model(self.first_points, TRAINING_READINGS).without_interior()
        return readings_score(model, first_estimate(model, np.zeros(len(model.scalars))))


def extend(model: CollocationModel, estimate: Estimate) -> Estimate:
    """The estimate on a larger model, with the same hyperparameters."""
    estimate = find_mode(model, estimate)
    return find_mode(model, with_scalars(model, estimate, model.state(estimate.fitted))) if model.scalars else estimate


def _linearised(outcome: Outcome, site: Site, fitted: Fitted) -> tuple[Array, Rows]:
    """The mean of each of a site's expressions, and its linear part."""
    model = replace(outcome.model, sites=(site,))
    ((latent, places),) = model.latent
    values, slopes = zip(*model.residuals(0, fitted.latent_mean(latent, places), outcome.estimate.scores), strict=True)
    return np.array(values), Rows(site.count, places, slopes)


def moments(outcome: Outcome, expressions: tuple[Expr, ...], fitted: Fitted) -> tuple[Array, Array, Array]:
    """To first order: each expression's mean at the probes, and its root-mean-square band after and before the fit."""
    probes = interior(outcome.collocation.statement.box, _PROBES, outcome.collocation.seed + 1)
    return _site_moments(outcome, Site("", expressions, probes), fitted)


def _site_moments(outcome: Outcome, site: Site, fitted: Fitted) -> tuple[Array, Array, Array]:
    values, rows = _linearised(outcome, site, fitted)
    after, before = (
        np.reshape(each, (len(values), -1)) for each in (fitted.variance(rows), fitted.prior.variance(rows))
    )
    return values, np.sqrt(np.abs(after).mean(axis=1)), np.sqrt(before.mean(axis=1))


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
