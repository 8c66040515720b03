"""Conditions at points, their linearisation into a Gaussian model, and Gauss–Newton."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr

from numgp.arrays import Array, Points, point_count
from numgp.collocation.hyperparameters import HyperparameterSpace, Setting
from numgp.errors import SolverError
from numgp.gp.dense import Conditioning, Criterion, DenseModel, Functionals, Noise
from numgp.kernels import Kernel
from numgp.posterior.ansatz import coordinate_values, evaluate
from numgp.posterior.fitted import Fitted
from numgp.posterior.prior import Prior, Rows
from numgp.problem.priors import Uncertain
from numgp.problem.symbols import Jet, is_affine, jets, partial

JITTER = 1e-11
"""The share of its prior variance that each row gets as noise, so that exact conditions can be factorised.
That is ten times the share of readings, since rounding grows in the derivatives of a kernel."""

_NEWTON_STEPS = 40
_PART = 200  # points of one site: small blocks stay in the cache, and only those below the diagonal are computed
State = Sequence[Mapping[Jet, Array]]
"""The values of the latent jets at each site."""


@dataclass(frozen=True)
class LearnedNoise:
    """The noise of all sites that give this name."""

    name: str


@dataclass(frozen=True, eq=False)
class Site:
    """expression = values + noise, for each of the expressions in the fields, at p points.

    `noise` is a standard deviation, or a `LearnedNoise`. Sites that are `given` are constraints:
    the likelihood of the others is taken given them. `interior` marks the collocation points.
    """

    name: str
    expressions: tuple[Expr, ...]
    points: Points
    values: Any = 0.0
    noise: Any = 0.0
    given: bool = False
    interior: bool = False

    @property
    def count(self) -> int:
        return point_count(self.points)

    def select(self, rows: Any) -> Site:
        values, noise = (each[rows] if np.ndim(each) else each for each in (self.values, self.noise))
        return replace(self, points={name: x[rows] for name, x in self.points.items()}, values=values, noise=noise)

    def split(self) -> Iterator[Site]:
        return map(self.select, np.array_split(np.arange(self.count), math.ceil(self.count / _PART)))


@dataclass(frozen=True, eq=False)
class _RowFunctionals(Functionals):
    prior: Prior
    rows: tuple[Rows, ...]

    def covariance(self, kernels: Sequence[Kernel]) -> Array:
        return self.prior.with_kernels(kernels).covariance(self.rows)


@dataclass(frozen=True, eq=False)
class LinearConditions:
    """rows = targets + noise. The first `given` rows are constraints. `noises` is like `Site.noise`, for each Rows."""

    rows: tuple[Rows, ...]
    targets: Array
    noises: tuple[Any, ...]
    given: int

    def gaussian_model(self, space: HyperparameterSpace, criterion: Criterion = Criterion.CONDITIONAL) -> DenseModel:
        count, start = len(self.targets), 0
        known, shares = np.zeros(count), np.zeros((count, len(space.noises)))
        for rows, noise in zip(self.rows, self.noises, strict=True):
            part, start = slice(start, start + len(rows)), start + len(rows)
            if isinstance(noise, LearnedNoise):
                shares[part, space.noises.index(noise.name)] = 1.0
            else:
                known[part] = noise**2
        kernels = [each.kernel for each in space.prior.processes.values()]
        functionals = _RowFunctionals(space.prior, self.rows)
        return DenseModel(
            tuple(kernels),
            space.hyperprior,
            functionals,
            self.targets,
            Noise(known, shares),
            self.given,
            criterion,
            JITTER,
        )

    def score(self, setting: Setting, criterion: Criterion) -> float:
        """The negative log likelihood."""
        return float(self.gaussian_model(setting.space, criterion).likelihoods(setting.theta[None])[0])

    def factorise(self, setting: Setting) -> Conditioning:
        return self.gaussian_model(setting.space).condition(setting.theta)

    def condition(self, setting: Setting) -> Fitted:
        if not self.rows:
            return Fitted(setting.prior)
        conditioning = self.factorise(setting)
        return Fitted(setting.prior, self.rows, conditioning.noise_variance, conditioning.weights)


@dataclass(frozen=True, eq=False)
class CollocationModel:
    """All conditions on one prior, constraints first. `prior` gives the ansatz; a `Setting` gives the kernels, which
    are trained by the `criterion`.

    The constraints are `overdetermined` if they have a solution for some values of the scalars only. `forcings`
    names the processes that stand for the error of an equation.
    """

    prior: Prior
    sites: tuple[Site, ...]
    scalars: Mapping[str, Uncertain]
    criterion: Criterion
    overdetermined: bool = False
    forcings: frozenset[str] = frozenset()

    @property
    def has_readings(self) -> bool:
        return not all(site.given for site in self.sites)

    @property
    def collocation_points(self) -> int:
        return sum(site.count for site in self.sites if site.interior)

    def with_sites(self, sites: Sequence[Site]) -> CollocationModel:
        ordered = sorted(sites, key=lambda site: not site.given)
        return replace(self, sites=tuple(part for site in ordered if site.expressions for part in site.split()))

    def without_interior(self) -> CollocationModel:
        return self.with_sites([site for site in self.sites if not site.interior])

    @cached_property
    def _jets(self) -> list[dict[Jet, Expr]]:
        """For each site, the jets in its expressions, each as a formula in latent jets."""
        ansatz = self.prior.ansatz
        return [{jet: ansatz.expression(jet) for each in site.expressions for jet in jets(each)} for site in self.sites]

    @cached_property
    def latent(self) -> list[tuple[list[Jet], dict[str, Array]]]:
        """For each site, its latent jets and their places."""
        found = [self.prior.ansatz.latent(list(formulas.values())) for formulas in self._jets]
        return [(each, self.prior.ansatz.places(each, s.points)) for each, s in zip(found, self.sites, strict=True)]

    @cached_property
    def is_linear(self) -> bool:
        for site, formulas, (latent, _) in zip(self.sites, self._jets, self.latent, strict=True):
            random = [jet for jet in latent if self.prior.is_random(jet)]
            moving = [jet for jet, formula in formulas.items() if set(jets(formula)) & set(random)]
            if not all(is_affine(each, moving) for each in site.expressions):
                return False
            if not all(is_affine(formula, random) for formula in formulas.values()):
                return False
        return True

    def state(self, fitted: Fitted) -> State:
        """The point at which to linearise: the mean of an earlier fit, unless it makes no difference."""
        fitted = Fitted(fitted.prior) if self.is_linear else fitted
        return [fitted.latent_mean(latent, places) for latent, places in self.latent]

    def residuals(self, index: int, latent: Mapping[Jet, Array], scores: Array) -> list[tuple[Array, dict[Jet, Array]]]:
        """For each expression of a site, F - values and its slopes dF/dg in the random latent jets g.

        The latent values have the shape (..., p). Terms that cancel to rounding give exact zeros, so that an
        equation which the ansatz already solves drops out.
        """
        site, formulas = self.sites[index], self._jets[index]
        shape = np.broadcast_shapes((site.count,), *(each.shape for each in latent.values()))
        scalars = {Jet(name): prior.value(z) for (name, prior), z in zip(self.scalars.items(), scores, strict=True)}
        inputs = {**coordinate_values(site.points), **scalars, **latent}
        values = dict(zip(formulas, evaluate(list(formulas.values()), inputs, shape), strict=True))
        pairs = [(jet, each) for jet in formulas for each in jets(formulas[jet]) if self.prior.is_random(each)]
        inner = evaluate([partial(formulas[jet], each) for jet, each in pairs], inputs, shape)
        results = []
        for expression in site.expressions:
            value, *outer = evaluate([expression, *(partial(expression, jet) for jet, _ in pairs)], values, shape)
            terms: dict[Jet, list[Array]] = {}
            for (_, each), first, second in zip(pairs, outer, inner, strict=True):
                terms.setdefault(each, []).append(first * second)
            slopes = {each: _sum(parts) for each, parts in terms.items()}
            results.append((value - site.values, {each: slope for each, slope in slopes.items() if slope.any()}))
        return results

    def linearise(self, prior: Prior, scores: Array, state: State) -> LinearConditions:
        """F(g) = values becomes F'(g0) (g - m) = F'(g0) (g0 - m) - (F(g0) - values), with m the prior mean."""
        rows, targets, noises, given = [], [np.zeros(0)], [], 0
        for index, (site, latent, (_, places)) in enumerate(zip(self.sites, state, self.latent, strict=True)):
            forms = []
            for residual, slopes in self.residuals(index, latent, scores):
                if not all(np.isfinite(each).all() for each in (residual, *slopes.values())):
                    raise SolverError(f"{site.name} is undefined at some points, for the values that the fit reached.")
                if slopes or not site.given:
                    moved = sum(c * (latent[jet] - prior.mean(jet, places)) for jet, c in slopes.items())
                    forms.append(slopes)
                    targets.append(moved - residual)
            if forms:
                rows.append(Rows(site.count, places, tuple(forms)))
                noises.append(site.noise)
                given += len(rows[-1]) * site.given
        return LinearConditions(tuple(rows), np.concatenate(targets), tuple(noises), given)

    def gauss_newton(self, setting: Setting, state: State) -> tuple[Fitted, bool]:
        """The Laplace posterior, and whether the iteration converged. Each step is one conditioning."""
        if self.is_linear:
            return self.linearise(setting.prior, setting.scores, state).condition(setting), True
        linear, damping, previous = self.linearise(setting.prior, setting.scores, state), 1.0, np.inf
        for _ in range(_NEWTON_STEPS):
            fitted = linear.condition(setting)
            target = self.state(fitted)
            size = _distance(state, target)
            # Rounding in the nearly singular solve sets a floor, at which the steps stop shrinking.
            if size < 1e-5 or (previous <= size < 1e-3):
                return fitted, True
            damping = max(damping / 2, 0.1) if size > previous else min(1.0, 1.5 * damping)
            previous = size
            for share in damping * 0.5 ** np.arange(12):
                trial = [{j: a[j] + share * (b[j] - a[j]) for j in a} for a, b in zip(state, target, strict=True)]
                try:
                    linear, state = self.linearise(setting.prior, setting.scores, trial), trial
                    break
                except SolverError:
                    continue
        return fitted, False


def _sum(parts: Sequence[Array]) -> Array:
    total = np.sum(parts, axis=0)
    return np.where(np.abs(total) < 1e-12 * np.abs(parts).sum(axis=0), 0.0, total)


def _distance(state: State, other: State) -> float:
    """The largest change of any latent function, with its jets pooled by their size."""
    changes: dict[str, list[float]] = {}
    for a, b in zip(state, other, strict=True):
        for jet in a:
            size = max(np.abs(a[jet]).max(), np.abs(b[jet]).max())
            changes.setdefault(jet.name, []).append(np.sqrt(np.mean((a[jet] - b[jet]) ** 2)) / size if size else 0.0)
    return max((float(np.median(each)) for each in changes.values()), default=0.0)
