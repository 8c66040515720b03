"""The posterior that `fit` returns: a prior conditioned on linear functionals."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from numgp.arrays import Array, Points, point_count, split_by
from numgp.gp.mixture import Regressed, Sampler
from numgp.gp.random_field import RandomField
from numgp.gp.sites import local_order
from numgp.gp.training import cholesky
from numgp.posterior.ansatz import coordinate_values, evaluate
from numgp.posterior.distribution import Form, Posterior, standard_normal
from numgp.posterior.prior import Prior, Process, Rows
from numgp.posterior.scalars import KernelExpansion, LaplaceScalars, SampledScalars
from numgp.problem.symbols import Jet, is_affine, jets, partial

CHUNK = 512
"""Points in one `Rows`, which bounds the memory that the kernel's derivatives take."""

_ONCE = 450  # values, whose covariance costs less than the anchors do
_FEW = 16  # points, which are not worth sorting
_ANCHORS = 1024
_MOST_ANCHORS = 6000  # of all sources together, whose covariance then takes 290 MB
_MIXTURE_ANCHORS = (192, 600)  # on one and on two axes, where fewer serve: each costs a kernel for every member


@dataclass(frozen=True, eq=False)
class Fitted(Posterior):
    """The prior, given that `rows` plus independent noise took certain values y.

    With K = k(rows, rows) + diag(noise_variance) and `weights` = K⁻¹ y, the latent functions have the mean
    m + k(., rows) weights and the covariance k - k(., rows) K⁻¹ k(rows, .).
    """

    prior: Prior
    rows: tuple[Rows, ...] = ()
    noise_variance: Array = field(default_factory=lambda: np.zeros(0))
    weights: Array = field(default_factory=lambda: np.zeros(0))
    scalars: LaplaceScalars | SampledScalars = field(default_factory=LaplaceScalars)

    @property
    def expansion(self) -> KernelExpansion:
        return KernelExpansion(self.prior, self.rows, self.weights)

    def latent_mean(self, latent: Sequence[Jet], places: Mapping[str, Array]) -> dict[Jet, Array]:
        """The mean of latent jets, at places as `Ansatz.places` gives them."""
        values = {jet: self.prior.mean(jet, places) for jet in latent}
        if random := [jet for jet in latent if self.prior.is_random(jet)]:
            shifts = self.expansion(unit_rows(random, places))
            for jet, shift in zip(random, shifts.reshape(len(random), -1), strict=True):
                values[jet] = values[jet] + shift
        return values

    def is_gaussian(self, wanted: Sequence[Jet]) -> bool:
        expressions = [self.prior.ansatz.expression(jet) for jet in wanted]
        used = {jet for expression in expressions for jet in jets(expression)}
        random = [jet for jet in used if self.prior.is_random(jet)]
        certain = self.scalars.is_normal and not any(jet.name in self.scalars.names for jet in used)
        return certain and all(is_affine(expression, random) for expression in expressions)

    def moments(self, forms: Sequence[Form], points: Points) -> tuple[Array, Array]:
        means, variances, order = [], [], _nearby(points)
        forms = [{jet: factor[order] for jet, factor in form.items()} for form in forms]
        for offset, rows in self._functionals(forms, {name: x[order] for name, x in points.items()}):
            cross = self.prior.covariance([rows], self.rows)
            means.append(offset + (cross @ self.weights).reshape(offset.shape))
            variances.append(self.variance(rows, cross).reshape(offset.shape))
        return np.hstack(means)[:, order.argsort()], np.hstack(variances)[:, order.argsort()]

    def covariance(self, forms: Sequence[Form], points: Points) -> Array:
        rows = [part for _, part in self._functionals(forms, points)]
        shifts = np.vstack([self.scalars.shifts(part) for part in rows])
        cov = self.latent_covariance(rows) + shifts @ shifts.T
        order = np.argsort(np.concatenate([np.repeat(range(len(forms)), part.count) for part in rows]), kind="stable")
        cov = cov[np.ix_(order, order)]
        np.fill_diagonal(cov, np.maximum(cov.diagonal(), 0))
        return (cov + cov.T) / 2

    def latent_covariance(self, rows: Sequence[Rows]) -> Array:
        """The covariance of functionals, with the scalars at their mode."""
        white = self._whiten(self.prior.covariance(rows, self.rows).T)
        return self.prior.covariance(rows) - white.T @ white

    def variance(self, rows: Rows, cross: Array | None = None) -> Array:
        """The variance of functionals. `cross` is their prior covariance with `self.rows`, if that is at hand."""
        white = self._whiten((self.prior.covariance([rows], self.rows) if cross is None else cross).T)
        return self.prior.variance(rows) - np.sum(white**2, axis=0) + np.sum(self.scalars.shifts(rows) ** 2, axis=1)

    def draw(self, wanted: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        """Matheron's rule, twice: a draw of random waves is conditioned on the rows, and then on exact posterior
        draws at anchors. So the waves, whose covariance is only near the kernel, supply just what anchors cannot."""
        ansatz, count = self.prior.ansatz, self.scalars.count
        expressions = [ansatz.expression(jet) for jet in wanted]
        latent = ansatz.latent(expressions)
        random = [jet for jet in latent if self.prior.is_random(jet)]
        anchors, order, factor, white = self._anchors if random else ((), np.zeros(0, int), np.zeros(0), np.zeros(0))
        leading = standard_normal(n, count + len(order), None if seed is None else [seed, 0]).T
        scalars = standard_normal(n, count, None if seed is None else [seed, 0]).T

        @cache
        def normal(source: str, size: int) -> Array:
            return _scores(n, size, seed, [1 + [*self.prior.sources, ""].index(source)]).T

        @cache
        def sampler(source: str) -> Sampler:
            return self.prior.sampler(source, lambda size: normal(source, size))

        def rough(rows: Sequence[Rows]) -> Array:
            return np.vstack([np.zeros((0, n)), *(self.prior.rough_draws(part, sampler, n) for part in rows)])

        if random:
            noise = np.sqrt(self.noise_variance)[:, None] * normal("", len(self.weights))
            seen = self._whiten(rough(self.rows) + noise)
            missed = _solve(factor, rough(anchors)[order] - white.T @ seen)
            on_anchors = np.zeros((sum(map(len, anchors)), n))
            on_anchors[order] = _solve(factor, leading[count:] - missed, "T")
            on_rows = self.weights[:, None] - _solve(self._lower, seen + white @ on_anchors[order], "T")

        parts, nearby = [], _nearby(points)
        for _, part in self._chunks({name: x[nearby] for name, x in points.items()}):
            places = ansatz.places(latent, part)
            values = {jet: self.prior.mean(jet, places) for jet in latent}
            if random:
                rows = unit_rows(random, places)
                change = rough([rows]) + self.prior.covariance([rows], self.rows) @ on_rows
                change += self.prior.covariance([rows], anchors) @ on_anchors
                change += self.scalars.shifts(rows) @ self.scalars.moves(scalars)
                for jet, each in zip(random, change.reshape(len(random), -1, n), strict=True):
                    values[jet] = values[jet] + each.T
            values |= coordinate_values(part) | self.scalars.values(scalars)
            parts.append(evaluate(expressions, values, (n, point_count(part))))
        return np.concatenate(parts, axis=2).take(nearby.argsort(), axis=2)

    def draw_apart(self, wanted: Sequence[Jet], points: Points, n: int) -> Array:
        """From the covariance of the jets at each point, which is found from the variances of their sums."""
        if not self._is_regression(wanted):
            return self.draw(wanted, points, n, None)
        ones, size = np.ones(point_count(points)), len(wanted)
        means, variances = self.moments([{jet: ones} for jet in wanted], points)
        stds, correlations = np.sqrt(np.maximum(variances, 1e-300)), np.tile(np.eye(size), (len(ones), 1, 1))
        sources = [{self.prior.source_of(each) for each in jets(self.prior.ansatz.expression(jet))} for jet in wanted]
        if pairs := [(i, j) for j in range(size) for i in range(j) if sources[i] & sources[j]]:
            units = 1 / np.where(variances > 0, stds, np.inf)
            sums = self.moments([{wanted[i]: units[i], wanted[j]: units[j]} for i, j in pairs], points)[1]
            below, beside = np.transpose(pairs)[::-1]
            correlations[:, below, beside] = correlations[:, beside, below] = np.clip(sums.T / 2 - 1, -1, 1)
        # The symmetric root changes smoothly from point to point.
        values, vectors = np.linalg.eigh(correlations)
        roots = vectors * np.sqrt(values.clip(0))[:, None] @ vectors.swapaxes(1, 2)
        return means[:, None] + standard_normal(n, size, None) @ (roots.transpose(1, 2, 0) * stds[:, None])

    def draw_once(self, wanted: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        """From the covariance, if that is small."""
        ones = np.ones(point_count(points))
        if len(ones) * len(wanted) > _ONCE or not self._is_regression(wanted):
            return self.draw(wanted, points, n, seed)
        forms = [{jet: ones} for jet in wanted]
        values, vectors = np.linalg.eigh(self.covariance(forms, points))
        # The root is symmetric so that it has no signs to choose. Other fields have numbers of their own.
        scores = _scores(n, len(values), seed, "".join(map(str, wanted)).encode())
        shifts = (scores @ (vectors * np.sqrt(values.clip(0))) @ vectors.T).reshape(n, len(wanted), -1)
        return self.moments(forms, points)[0][:, None] + shifts.swapaxes(0, 1)

    def _is_regression(self, wanted: Sequence[Jet]) -> bool:
        """Whether the jets are Gaussian, and of functions that nothing ties to each other."""
        is_plain = all(isinstance(source, Regressed) for source in self.prior.sources.values()) and not self.rows
        return is_plain and all(jet.name in self.prior.ansatz.formulas for jet in wanted) and self.is_gaussian(wanted)

    @cached_property
    def _lower(self) -> Array:
        cov = self.prior.covariance(self.rows) + np.diag(self.noise_variance)
        return cholesky(cov) if len(cov) else cov

    def _whiten(self, values: Array) -> Array:
        return _solve(self._lower, values)

    @cached_property
    def _anchors(self) -> tuple[tuple[Rows, ...], Array, Array, Array]:
        """Values of each process in and around its box, none of them redundant; the order of their pivots; and in that
        order the factor of their posterior covariance, and their whitened covariance with the rows."""
        names, places, sizes = [], [], []
        for name, source in self.prior.sources.items():
            term = next((key for key, term in self.prior.ansatz.terms.items() if term.source == name), None)
            if term and not isinstance(source, RandomField) and (x := _anchor_places(source)) is not None:
                names.append(term)
                places.append(x[:: math.ceil(len(x) / max(_MOST_ANCHORS // len(self.prior.sources), 1))])
                sizes.append(source.prior_variance(places[-1]))
        if not names:
            return (), np.zeros(0, int), np.zeros((0, 0)), np.zeros((len(self.weights), 0))

        def values_at(places: Sequence[Array]) -> tuple[Rows, ...]:
            return tuple(unit_rows([Jet(name)], {name: x}) for name, x in zip(names, places, strict=True) if len(x))

        white = self._whiten(self.prior.covariance(values_at(places), self.rows).T)
        cov = self.prior.covariance(values_at(places)) - white.T @ white
        # The second part keeps the pivots above the rounding of that difference.
        scale = np.sqrt(np.abs(cov.diagonal()) + 1e-8 * np.concatenate(sizes))
        lower, pivots, rank, _ = lapack.dpstrf(cov / scale / scale[:, None], tol=1e-5, lower=True)
        kept = pivots[:rank] - 1
        masks = split_by(np.isin(np.arange(len(cov)), kept), [len(x) for x in places])
        anchors = values_at([x[mask] for x, mask in zip(places, masks, strict=True)])
        return anchors, kept.argsort().argsort(), scale[kept, None] * np.tril(lower[:rank, :rank]), white[:, kept]

    def _chunks(self, points: Points) -> Iterator[tuple[slice, Points]]:
        count, sources = point_count(points), self.prior.sources.values()
        size = min([CHUNK, *(each.at_once(count) for each in sources if isinstance(each, Regressed))])
        for chunk in (slice(start, start + size) for start in range(0, count, size)):
            yield chunk, {name: values[chunk] for name, values in points.items()}

    def _functionals(self, forms: Sequence[Form], points: Points) -> Iterator[tuple[Array, Rows]]:
        """Gaussian forms in the fields as their prior mean (forms, p) and their latent part, chunk by chunk."""
        ansatz = self.prior.ansatz
        expressions = {jet: ansatz.expression(jet) for form in forms for jet in form}
        latent = ansatz.latent(list(expressions.values()))
        for chunk, part in self._chunks(points):
            shape, places = next(iter(part.values())).shape, ansatz.places(latent, part)
            values = coordinate_values(part) | {jet: self.prior.mean(jet, places) for jet in latent}
            offsets, factors = np.zeros((len(forms), *shape)), [dict[Jet, Any]() for _ in forms]
            for offset, total, form in zip(offsets, factors, forms, strict=True):
                for jet, factor in form.items():
                    random = [each for each in jets(expressions[jet]) if self.prior.is_random(each)]
                    slopes = [partial(expressions[jet], each) for each in random]
                    value, *slopes = evaluate([expressions[jet], *slopes], values, shape)
                    offset += factor[chunk] * value
                    for each, slope in zip(random, slopes, strict=True):
                        total[each] = total.get(each, 0) + factor[chunk] * slope
            yield offsets, Rows(shape[0], places, tuple(factors))


def _anchor_places(source: Process | Regressed) -> Array | None:
    """Points that fill the box, and thin out to some 25 widths around it. A regression's band is narrowest, and
    least like that of any one member, at its readings."""
    from scipy.stats.qmc import Halton

    box, is_mixture = source.box, isinstance(source, Regressed)
    if (own := source.places if isinstance(source, Regressed) else box.T[:0]) is None:
        return None
    unit = 2 * Halton(len(box), scramble=False).random(_ANCHORS + 1)[1:] - 1
    near = unit[: _MIXTURE_ANCHORS[len(box) - 1]] if is_mixture and len(box) < 3 else unit
    x = box.mean(axis=1) + 0.52 * np.ptp(box, axis=1) * np.vstack([near, np.tan(1.55 * unit[: _ANCHORS // 8])])
    return np.vstack([x, own])


def _nearby(points: Points) -> Array:
    """An order in which each chunk lies close together, and so meets few of a regression's patches."""
    x = np.column_stack([*points.values()])
    return local_order(x) if len(x) > _FEW else np.arange(len(x))


def _scores(n: int, size: int, seed: int | None, stream: Sequence[int]) -> Array:
    """Standard normal variables (n, size) from one stream of a seed. With `seed` None they are in opposite pairs."""
    if seed is not None:
        return standard_normal(n, size, [seed, *stream])
    half = standard_normal((n + 1) // 2, size, [0, *stream])
    return np.vstack([half, -half])[:n]


def unit_rows(latent: Sequence[Jet], places: Mapping[str, Array]) -> Rows:
    """The latent jets themselves, as functionals."""
    count = len(places[latent[0].name])
    return Rows(count, places, tuple({jet: np.ones(count)} for jet in latent))


def _solve(lower: Array, values: Array, trans: str = "N") -> Array:
    return solve_triangular(lower, values, lower=True, trans=trans, check_finite=False) if len(lower) else values
