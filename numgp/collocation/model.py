"""Conditions at points, their linearisation, the evidence, and Gauss–Newton."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import autograd.numpy as anp
import numpy as np
from scipy.linalg import cho_solve
from sympy import Expr

from numgp.arrays import Array, Points
from numgp.errors import SolverError
from numgp.gp.training import cholesky, negative_log_likelihood
from numgp.posterior.ansatz import coordinate_values, evaluate
from numgp.posterior.fitted import Fitted
from numgp.posterior.prior import Prior, Rows
from numgp.problem.known import Uncertain
from numgp.problem.symbols import Jet, is_affine, jets, partial

JITTER = 1e-11
"""The share of its prior variance that each row gets as noise, so that exact conditions can be factorised."""

_NEWTON_STEPS = 40
_PART = 200  # points of one site: small blocks stay in the cache, and only those below the diagonal are computed
Share = Literal["none", "misfit", "all"]
State = Sequence[Mapping[Jet, Array]]
"""The values of the latent jets at each site."""


@dataclass(frozen=True, eq=False)
class Site:
    """expression = values + noise, for each of the expressions in the fields, at p points.

    `noise` is a standard deviation, or the name under which it is learned. Sites that are `given` are constraints:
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
        return len(next(iter(self.points.values())))

    def select(self, rows: Any) -> Site:
        values, noise = (each[rows] if np.ndim(each) else each for each in (self.values, self.noise))
        return replace(self, points={name: x[rows] for name, x in self.points.items()}, values=values, noise=noise)

    def split(self) -> Iterator[Site]:
        return map(self.select, np.array_split(np.arange(self.count), math.ceil(self.count / _PART)))


@dataclass(frozen=True, eq=False)
class Setting:
    """What is learned: the prior with its kernels, the noises by name, and the normal score of each scalar."""

    prior: Prior
    noise_std: Mapping[str, Any]
    scores: Array


@dataclass(frozen=True, eq=False)
class Linear:
    """rows = targets + noise. The first `given` rows are constraints. `noises` is like `Site.noise`, for each Rows."""

    rows: tuple[Rows, ...]
    targets: Array
    noises: tuple[Any, ...]
    given: int

    def covariance(self, setting: Setting) -> tuple[Array, Array]:
        """The prior covariance of the rows, and the variance of their noise."""
        cov = setting.prior.covariance(self.rows)
        stds = [setting.noise_std[noise] if isinstance(noise, str) else noise for noise in self.noises]
        noise = anp.concatenate([std**2 * np.ones(len(rows)) for std, rows in zip(stds, self.rows, strict=True)])
        noise = noise + JITTER * anp.diag(cov)
        # A row that nothing can move, such as an exact reading on a known side, is left out in effect.
        return cov, anp.where(noise > 0, noise, 1.0)

    def score(self, setting: Setting, share: Share) -> Any:
        """-log p(readings | constraints), plus a share of -log p(constraints) = c^T K⁻¹ c / 2 + log det K / 2 + const.

        The share is "none", "all", or the first term ("misfit"). The determinant rewards a prior under which zero
        residuals are no surprise, which may be the one that calls all readings noise. The misfit only asks that the
        prior be able to solve the equations.
        """
        given, targets = self.given, self.targets
        if not self.rows:
            return 0.0
        cov, noise = self.covariance(setting)
        cov = cov + anp.diag(noise)
        if share == "all":
            return negative_log_likelihood(cov, targets)
        if share == "none" or not targets[:given].any():
            return negative_log_likelihood(cov, targets, given)
        return negative_log_likelihood(cov, targets) - negative_log_likelihood(cov[:given, :given], np.zeros(given))

    def condition(self, setting: Setting) -> Fitted:
        if not self.rows:
            return Fitted(setting.prior)
        cov, noise = self.covariance(setting)
        cov[np.diag_indices(len(cov))] += noise
        return Fitted(setting.prior, self.rows, noise, cho_solve((cholesky(cov), True), self.targets))


@dataclass(frozen=True, eq=False)
class Model:
    """All conditions on one prior, constraints first. `prior` gives the ansatz; a `Setting` gives the kernels.

    The constraints are `overdetermined` if they have a solution for some values of the scalars only.
    """

    prior: Prior
    sites: tuple[Site, ...]
    scalars: Mapping[str, Uncertain]
    overdetermined: bool = False

    @property
    def has_readings(self) -> bool:
        return not all(site.given for site in self.sites)

    @property
    def collocation_points(self) -> int:
        return sum(site.count for site in self.sites if site.interior)

    def with_sites(self, sites: Sequence[Site]) -> Model:
        ordered = sorted(sites, key=lambda site: not site.given)
        return replace(self, sites=tuple(part for site in ordered if site.expressions for part in site.split()))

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

    def linearise(self, setting: Setting, state: State) -> Linear:
        """F(g) = values becomes F'(g0) (g - m) = F'(g0) (g0 - m) - (F(g0) - values), with m the prior mean."""
        rows, targets, noises, given = [], [np.zeros(0)], [], 0
        for index, (site, latent, (_, places)) in enumerate(zip(self.sites, state, self.latent, strict=True)):
            forms = []
            for residual, slopes in self.residuals(index, latent, setting.scores):
                if not all(np.isfinite(each).all() for each in (residual, *slopes.values())):
                    raise SolverError(f"{site.name} is undefined at some points, for the values that the fit reached.")
                if slopes or not site.given:
                    moved = sum(c * (latent[jet] - setting.prior.mean(jet, places)) for jet, c in slopes.items())
                    forms.append(slopes)
                    targets.append(moved - residual)
            if forms:
                rows.append(Rows(site.count, places, tuple(forms)))
                noises.append(site.noise)
                given += len(rows[-1]) * site.given
        return Linear(tuple(rows), np.concatenate(targets), tuple(noises), given)

    def gauss_newton(self, setting: Setting, state: State) -> tuple[Fitted, bool]:
        """The Laplace posterior, and whether the iteration converged. Each step is one conditioning."""
        if self.is_linear:
            return self.linearise(setting, state).condition(setting), True
        linear, damping, previous = self.linearise(setting, state), 1.0, np.inf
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
                    linear, state = self.linearise(setting, trial), trial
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
