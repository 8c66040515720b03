"""The likelihood of any number of rows at a cost linear in it, in blocks as in Vecchia's method.

The rows are shuffled, and taken in levels that grow fourfold. A block is a run of neighbours within one level, and it
is conditioned on its nearest rows of the earlier levels and on the very first few. So every row counts once, the late
levels see the finest scales and the early ones the longest. One block that holds all rows is the exact likelihood.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.spatial import KDTree

from numgp.arrays import Array, Orders
from numgp.gp.sites import Sites, batches, in_unit_box, local_order
from numgp.gp.training import cholesky, jittered, lapack_result
from numgp.kernels import Kernel
from numgp.kernels.base import stretches

_OWN, _FIRST = 0.55, 0.1  # shares of a block's rows: its own, and those that all blocks are conditioned on
_GROWTH = 4
_FEW_PAIRS = 2000  # They cost less to evaluate than to sort, and are enough to show whether lags recur.
_STEP = 1e-3  # of a difference in a logarithm: wide enough not to be upset by the rounding that exact data bring


@dataclass(frozen=True, eq=False)
class Table:
    """values = sites + independent noise of the variances `known` (n,) + `shares` (n, k) @ σ², with k σ to learn.

    Of each σ, `leftover` (k,) further values, whose squares sum to `misfit`, hold that noise and nothing else. The
    first `given` rows are conditions: the likelihood is that of the others, given them.
    """

    sites: Sites
    values: Array
    known: Array
    shares: Array
    leftover: Array
    misfit: Array
    given: int

    def noise_variance(self, log_noise: Array, rows: Any = slice(None)) -> Array:
        """Of some rows, for log σ (k,) or for each row of (s, k)."""
        return self.known[rows] + np.inner(np.exp(2 * log_noise), self.shares[rows])


@dataclass(frozen=True, eq=False)
class Level:
    """The `rows` (blocks, size) of each block, of which the last are its `own`."""

    rows: Array
    own: Array

    def thinned(self, most: int) -> Level:
        """With so many blocks at most, evenly spread."""
        count = min(most, len(self.rows))
        some = (2 * np.arange(count) + 1) * len(self.rows) // (2 * count)
        return Level(self.rows[some], self.own[some])

    def parts(self, table: Table) -> Iterator[Blocks]:
        """As many blocks at a time as stay in the cache."""
        for some in batches(len(self.rows), self.rows.shape[1] ** 2 // 3):
            yield Blocks(table, self.rows[some], self.own[some])


def levels(table: Table, size: int) -> list[Level]:
    """For blocks of so many rows. The first block has the conditions too."""
    count, given = len(table.values), table.given
    shuffled = np.random.default_rng(0).permutation(count - given) if count - given > size else np.arange(count - given)
    order, done = np.append(np.arange(given), given + shuffled), min(given + size, count)
    found = [Level(order[None, :done], np.arange(done)[None] >= given)]
    unit, first = in_unit_box(table.sites.points), order[given : given + int(_FIRST * size)]
    while done < count:
        # A last level that would be small joins the one before it.
        end = count if 2 * _GROWTH * done > count else _GROWTH * done
        earlier, new = np.setdiff1d(order[:done], first, assume_unique=True), order[done:end]
        new, blocks = new[local_order(unit[new])], math.ceil(len(new) / int(_OWN * size))
        ends = np.arange(blocks + 1) * len(new) // blocks
        counts, near = np.diff(ends)[:, None], size - len(first) - np.diff(ends).min()
        nearest = KDTree(unit[earlier]).query(np.add.reduceat(unit[new], ends[:-1]) / counts, range(1, near + 1))[1]
        rows = np.hstack([np.tile(first, (blocks, 1)), earlier[nearest], np.zeros((blocks, counts.min()), int)])
        own = np.arange(size) >= size - counts
        rows[own], done = new, end
        found.append(Level(rows, own))
    return found


@dataclass(frozen=True, eq=False)
class Blocks:
    """Blocks of one size, with what the kernel is evaluated on."""

    table: Table
    rows: Array
    own: Array

    def likelihoods(self, kernel: Kernel, thetas: Array) -> Array:
        """-log p(own rows | others) for each row of thetas, which holds the kernel's parameters and then log σ.

        Bordered by the values y, a covariance L Lᵀ has L⁻¹ y in the last row of its factor.
        """
        scores, (blocks, size), count = [], self.rows.shape, len(kernel.roles)
        for some in batches(len(thetas), blocks * size**2 // 2):
            cov = np.full((len(thetas[some]), blocks, size + 1, size + 1), 1e300)
            terms = [self._pairs(term).entries(term, thetas[some, part]) for term, part in stretches(kernel.terms)]
            cov[..., :-1, :-1] = self._covariance(kernel, terms, thetas[some, count:])
            cov[..., -1, :-1] = cov[..., :-1, -1] = self._values
            try:
                lowers = np.linalg.cholesky(cov)
            except np.linalg.LinAlgError:  # Rounding calls for a jitter in some.
                lowers = np.reshape([cholesky(each) for each in cov.reshape(-1, size + 1, size + 1)], cov.shape)
            scores.append(self._score(lowers.diagonal(axis1=-2, axis2=-1)[..., :-1], lowers[..., -1, :-1]))
        return np.concatenate(scores)

    def information(self, kernel: Kernel, theta: Array, is_free: Array) -> tuple[float, Array, Array]:
        """The likelihood, its gradient, and the average of its observed and its expected information.

        With M the own rows of L⁻¹, z = M y, a = Mᵀ z and b = K⁻¹ y - a, a change D of the covariance K moves the
        whitened mean by m = M D b, and the whitened scatter by v = M D a. The slope is tr(MᵀM D) / 2 - z (m + v / 2),
        and the information m m' + v v' / 2.
        """
        count, parts = len(kernel.roles), stretches(kernel.terms)
        terms, changes = zip(
            *(self._with_changes(term, theta, part.start, is_free) for term, part in parts), strict=True
        )
        (cov,) = self._covariance(kernel, terms, theta[None, count:])
        lowers = map(cholesky, cov)
        inverse = np.array([lapack_result(*lapack.dtrtri(each, lower=True, overwrite_c=True)) for each in lowers])
        white = (inverse @ self._values[..., None])[..., 0]
        solved = inverse.swapaxes(1, 2) @ np.stack([white * ~self.own, white * self.own], axis=-1)
        first = np.argmax(self.own.any(axis=0))
        own = inverse[:, first:] * self.own[:, first:, None]
        precision = own.swapaxes(1, 2) @ own

        traces, products = np.zeros(len(theta)), np.zeros((*self.rows.shape, len(theta), 2))
        for index, change in itertools.chain(*changes):
            traces[index], products[:, :, index] = np.vdot(precision, change), change @ solved
        noises = 2 * np.exp(2 * theta[count:]) * self.table.shares[self.rows]
        traces[count:] = np.einsum("bii,bik->k", precision, noises)
        products[:, :, count:] = noises[..., None] * solved[:, :, None]

        moved = own @ products.reshape(*self.rows.shape, 2 * len(theta))
        means, scatters = moved.reshape(own[..., 0].size, len(theta), 2).T * is_free[:, None]
        slope = is_free * traces / 2 - (means + scatters / 2) @ white[:, first:].ravel()
        score = self._score(1 / inverse.diagonal(axis1=1, axis2=2), white)
        return float(score), slope, means @ means.T + scatters @ scatters.T / 2

    def _score(self, pivots: Array, white: Array) -> Array:
        return np.sum(self.own * (np.log(math.sqrt(2 * math.pi) * pivots) + white**2 / 2), axis=(-2, -1))

    def _covariance(self, kernel: Kernel, terms: Sequence[Array], log_noises: Array) -> Array:
        """(s, blocks, size, size), from the entries of the kernel's terms."""
        cov, kinds = self._trends, [term.stationary for term in kernel.terms]
        for kind in set(kinds):
            entries = reduce(np.add, (entry for entry, own in zip(terms, kinds, strict=True) if own == kind))
            cov = (self._lags if kind else self._places).matrices(entries) + cov
        diagonal = np.einsum("...ii->...i", cov)
        diagonal += jittered(self.table.noise_variance(log_noises, self.rows), diagonal)
        return cov

    def _with_changes(
        self, term: Kernel, theta: Array, start: int, is_free: Array
    ) -> tuple[Array, Iterator[tuple[int, Array]]]:
        """The entries of a term, and the derivative of its matrices by each of its free parameters.

        Of values alone, the entries of a product are those of its factors multiplied, and only one factor changes.
        """
        pairs, is_plain = self._pairs(term), not any(map(any, self.table.sites.terms)) and self._places.is_whole
        factors = stretches(term.factors if is_plain else [term], start)
        entries = [pairs.entries(factor, theta[None, part]) for factor, part in factors]

        def changes() -> Iterator[tuple[int, Array]]:
            for number, (factor, part) in enumerate(factors):
                for index in np.flatnonzero(is_free[part]).tolist():
                    slope = self._slope(pairs, factor, theta[part], index, entries[number])
                    whole = reduce(np.multiply, entries[:number] + entries[number + 1 :], slope)
                    yield part.start + index, pairs.matrices(whole)[0]

        return reduce(np.multiply, entries), changes()

    def _slope(self, pairs: _Pairs, kernel: Kernel, theta: Array, index: int, entries: Array) -> Array:
        """The derivative of a kernel's entries by one of its parameters."""
        role, step = kernel.roles[index], _STEP
        if role == "amplitude" and kernel.roles.count(role) == 1 and len(kernel.terms) == 1:
            return 2 * entries
        if role == "period":  # A change in it adds up over its cycles, and a phase may be known to 1e-3.
            step *= min(np.exp(theta[index]) / np.ptp(self.table.sites.box, axis=1).max(), 1) / 100
        return (pairs.entries(kernel, theta[None] + step * (np.arange(len(theta)) == index)) - entries) / step

    def _pairs(self, term: Kernel) -> _Pairs:
        return self._lags if term.stationary else self._places

    @cached_property
    def _places(self) -> _Pairs:
        return _Pairs.of(self.table.sites, self.rows)

    @cached_property
    def _lags(self) -> _Pairs:
        return self._places.by_lag()

    @cached_property
    def _values(self) -> Array:
        return self.table.values[self.rows]

    @cached_property
    def _trends(self) -> Array:
        trends = self.table.sites.trends[self.rows]
        return trends @ trends.swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class _Pairs:
    """The distinct entries of the blocks' covariances, and the `index` (blocks, size, size) of each among them.

    A group is two derivatives, the entries that hold them with what factor, and the two places of those entries.
    """

    groups: list[tuple[Orders, Orders, Any, Array | None, Array, Array]]
    count: int
    index: Array

    @classmethod
    def of(cls, sites: Sites, rows: Array) -> _Pairs:
        below, beside, position = _triangle(rows.shape[1])
        left, right = rows[:, below].ravel(), rows[:, beside].ravel()
        groups: list[Any] = []
        for (a, c), (b, c2) in itertools.product(sites.terms.items(), repeat=2):
            factor = c[left] * c2[right]
            if factor.any():
                at = slice(None) if factor.all() else np.flatnonzero(factor)
                x, x2 = (sites.points.T.take(each[at], axis=1).T for each in (left, right))
                groups.append((a, b, at, None if np.all(factor[at] == 1) else factor[at], x, x2))
        return cls(groups, len(left), position + len(below) * np.arange(len(rows))[:, None, None])

    @property
    def is_whole(self) -> bool:
        """Whether each entry is one derivative of the kernel, with no factor."""
        (_, _, at, factor, *_), *others = self.groups
        return not others and isinstance(at, slice) and factor is None

    def by_lag(self) -> _Pairs:
        """For a stationary kernel. On a grid, it is evaluated once for each lag that occurs."""
        groups = [(a, b, at, factor, x - x2, np.zeros(x.shape[1])) for a, b, at, factor, x, x2 in self.groups]
        a, b, at, factor, lags, origin = groups[0]
        if not self.is_whole or len(lags) < _FEW_PAIRS or a != b:
            return _Pairs(groups, self.count, self.index)
        # Lags that agree to rounding get one key.
        sizes = lags if any(a) else np.abs(lags)
        keys = np.round(sizes / (np.abs(lags).max(axis=0) + 1e-300) * 2.0**44) @ np.pi ** -np.arange(lags.shape[1])
        if len(np.unique(keys[:_FEW_PAIRS])) > _FEW_PAIRS / 1.5:
            return _Pairs(groups, self.count, self.index)
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        return _Pairs([(a, b, at, factor, lags[first], origin)], len(first), which[self.index])

    def entries(self, kernel: Kernel, thetas: Array) -> Array:
        """(s, count), for each row of thetas as the kernel's parameters."""
        if len(thetas) > 1 and not kernel.stationary:
            return np.vstack([self.entries(kernel, theta[None]) for theta in thetas])
        kernel = kernel.with_parameters(thetas.T[..., None] if len(thetas) > 1 else thetas[0])
        total = np.zeros((len(thetas), self.count))
        for a, b, at, factor, x, x2 in self.groups:
            values = kernel.between(x, x2)(a, b)
            if self.is_whole and values.size == total.size:
                return values.reshape(total.shape)
            total[:, at] += values if factor is None else values * factor
        return total

    def matrices(self, entries: Array) -> Array:
        return entries.take(self.index, axis=1)


@lru_cache(maxsize=8)
def _triangle(size: int) -> tuple[Array, Array, Array]:
    """The rows and the columns of a lower triangle, and where in it each entry of the symmetric matrix is."""
    below, beside = np.tril_indices(size)
    position = np.empty((size, size), int)
    position[below, beside] = position[beside, below] = np.arange(len(below))
    return below, beside, position
