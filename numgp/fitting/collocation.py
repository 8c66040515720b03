"""The conditions of a statement at a number of points, and the search for enough points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.fitting.construction import Construction
from numgp.fitting.design import interior, on_side
from numgp.fitting.learning import Estimate, first_estimate, improved, readings_score, solved, with_scalars
from numgp.fitting.model import Model, Share, Site
from numgp.fitting.statement import Statement
from numgp.fitting.symmetry import Generator
from numgp.problem.known import Uncertain
from numgp.problem.symbols import Jet
from numgp.results.posterior import Points
from numgp.results.prior import Rows

MAX_ROWS = 6000
"""Readings and conditions together. Their covariance matrix takes 290 MB."""

_TRAINING_CONSTRAINTS = 600
_TRAINING_READINGS = 1000
_MOST_CHOSEN = 2500  # constraints, when the number of points is not given
_SETTLED = 3e-4  # of a field's spread
_USABLE = 0.03
_COLLAPSE = 2.0  # in log probability of the readings


@dataclass(frozen=True, eq=False)
class Outcome:
    """A fit at a number of points. `change` is how far the last doubling moved it, in spreads of the fields."""

    collocation: Collocation
    points: int
    model: Model
    estimate: Estimate
    reserve: tuple[Estimate, ...] = ()
    change: float | None = None
    settled: bool = True

    @property
    def estimates(self) -> tuple[Estimate, ...]:
        return (self.estimate, *self.reserve)


@dataclass(frozen=True, eq=False)
class Collocation:
    """A statement with its prior, and the generators whose invariant surface conditions the prior does not meet."""

    statement: Statement
    construction: Construction
    generators: Sequence[Generator]
    symmetric: bool
    seed: int

    @cached_property
    def _inside(self) -> tuple[Expr, ...]:
        conditions = (each.characteristic(name) for each in self.generators for name in self.statement.fields)
        return (*(relation.residual for relation in self.statement.relations), *conditions)

    @property
    def first_points(self) -> int:
        return (16, 64, 128, 256)[len(self.statement.box) - 1]

    @property
    def needs_points(self) -> bool:
        return bool(self._inside or self.construction.exact or self.construction.rough)

    def model(self, points: int, most_readings: int = MAX_ROWS) -> Model:
        statement, box, sites = self.statement, self.statement.box, []
        if self._inside:
            inside = interior(box, points, self.seed)
            sites.append(Site("An equation", self._inside, inside, given=True, interior=True))
        for side in (*self.construction.exact, *self.construction.rough):
            name, rough = f"{side.relation.text!r} at {side.side!r}", side in self.construction.rough
            at = on_side(box, side.axis, side.end, points, self.seed)
            sites.append(Site(name, (side.relation.residual,), at, noise=name if rough else 0.0, given=not rough))
        total = sum(len(each.values) for each in statement.readings)
        for each in statement.readings:
            noise = each.text if each.noise_std is None else each.noise_std
            site = Site(repr(each.text), (each.expression,), each.points, each.values, noise)
            kept = max(100, site.count * most_readings // total)
            sites.append(site.select(np.sort(np.random.default_rng(0).permutation(site.count)[:kept])))
        scalars = {name: value for name, value in statement.params.items() if isinstance(value, Uncertain)}
        return Model(self.construction.prior, (), scalars, self.symmetric).with_sites(sites)

    def rows(self, points: int) -> int:
        """About how many constraints there are."""
        sides = (*self.construction.exact, *self.construction.rough)
        on_each = len(on_side(self.statement.box, sides[0].axis, 0, points)[sides[0].axis]) if sides else 0
        return points * len(self._inside) + on_each * len(sides)

    def check_size(self, points: int | None) -> None:
        readings = sum(len(each.values) for each in self.statement.readings)
        conditions = self.rows(min(points or 2 * self.first_points, 10**6))
        if readings + conditions > MAX_ROWS:
            raise InputError(
                f"fit takes {MAX_ROWS} readings and conditions at most, since it holds their covariance in memory, but "
                f"got {readings} readings and {conditions} conditions. Average neighbouring readings, or lower points."
            )

    def at(self, points: int, earlier: Outcome | None = None, scores: Array | None = None) -> Outcome:
        """The fit at a number of points. Hyperparameters are trained on a part of a large model.

        Side conditions tell much about the kernel, so with them the joint likelihood is used. The likelihood given the
        constraints is kept in reserve, and takes over once it explains the readings clearly better.
        """
        fewer = points
        while self.rows(fewer) > _TRAINING_CONSTRAINTS and fewer > self.first_points:
            fewer = (fewer + 1) // 2
        model, small = self.model(points), self.model(fewer, _TRAINING_READINGS)
        if earlier is None:
            shares: list[Share] = ["all"] if not small.has_readings or self.statement.sides else []
            shares += ["misfit"] if small.has_readings else []
            estimates = [first_estimate(small, share, scores) for share in shares]
        else:
            estimates = [improved(small, each) if fewer == points else each for each in earlier.estimates]
        if len(estimates) > 1 and readings_score(small, estimates[0]) > readings_score(small, estimates[1]) + _COLLAPSE:
            del estimates[0]
        estimate = estimates[0]
        if sum(site.count for site in small.sites) < sum(site.count for site in model.sites):
            estimate = solved(model, estimate)
            if model.scalars:
                estimate = solved(model, with_scalars(model, estimate, model.state(estimate.fitted)))
        return Outcome(self, points, model, estimate, tuple(estimates[1:]))

    def refined(self, outcome: Outcome, report: Callable[[int], object]) -> Outcome:
        """Double the points until that changes neither the mean nor the band."""
        readings = sum(len(each.values) for each in self.statement.readings)
        probes = interior(self.statement.box, 256, self.seed + 1)
        mean, std = self._moments(outcome.estimate, probes)
        while self.rows(2 * outcome.points) <= max(min(_MOST_CHOSEN, MAX_ROWS - readings), 0) or outcome.change is None:
            report(2 * outcome.points)
            coarse_mean, coarse_std = mean, std
            outcome = self.at(2 * outcome.points, outcome)
            mean, std = self._moments(outcome.estimate, probes)
            change = np.sqrt(np.mean((mean - coarse_mean) ** 2, axis=1))
            spread = np.maximum(mean.std(axis=1), std) + 1e-9 * np.abs(mean).max(axis=1) + 1e-300
            in_band = (change < 0.3 * std) & (std > 0.75 * coarse_std)
            usable = bool(np.all(change < np.maximum(_USABLE * spread, std)))
            outcome = replace(outcome, change=float(np.max(change / spread)), settled=usable)
            if outcome.estimate.converged and np.all((change < _SETTLED * spread) | in_band):
                break
            if len(self.statement.box) == 1 and outcome.points >= 512:
                break
        return outcome

    def _moments(self, estimate: Estimate, probes: Points) -> tuple[Array, Array]:
        """Each field's mean at the probes and its root-mean-square band, to first order, at the scalars' mode."""
        fields = tuple(Jet(name).symbol for name in self.statement.fields)
        model = replace(self.model(1), sites=(Site("A field", fields, probes),))
        mean, variance = linearised_moments(model, estimate)
        return mean, np.sqrt(np.maximum(variance, 0).mean(axis=1))


def linearised_moments(model: Model, estimate: Estimate) -> tuple[Array, Array]:
    """Mean and variance (expressions, p) of the expressions at a model's one site, linearised at the fit's mean."""
    fitted = estimate.fitted
    ((latent, places),), (site,) = model.latent, model.sites
    values, slopes = zip(*model.residuals(0, fitted.latent_mean(latent, places), estimate.scores), strict=True)
    variance = fitted.latent_variance(Rows(site.count, places, slopes))
    return np.array(values), variance.reshape(len(values), -1)
