"""Posteriors that are blended: those of several kernels by their probability, and those of patches by place."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from numgp.arrays import Array, Orders, last_of
from numgp.gp.mixture import Mixture, Normal, Regressed, Sampler
from numgp.gp.sites import Sites, local_order
from numgp.kernels.base import Blocks
from numgp.kernels.calculus import Jet, leibniz
from numgp.threads import in_parallel

_RISE = np.polynomial.Polynomial([0, 0, 0, 0, 35, -84, 70, -20])  # from 0 to 1, with three derivatives of 0 at each end
_HELD = 40_000_000  # entries of the factors of patches that are kept, in 320 MB
_NOISES = 8192  # that the rows of a patchwork share in a draw: so many that two rows of a patch seldom have one
_AT_ONCE = 16_384  # points whose patches are looked up together


@dataclass(frozen=True, eq=False)
class Share:
    """A posterior that has a say at some `rows` of the points x, with the jet of its `weight` there."""

    posterior: Regressed
    rows: Array
    x: Array
    weight: Jet
    level: float = 0.0

    @cached_property
    def mean(self) -> Jet:
        return cache(lambda orders: self.posterior.mean(self.x, orders) + (0.0 if any(orders) else self.level))


class Blend(Regressed):
    """The mean is Σ w m, for weights w that sum to 1 at each point. The covariance is Σ √w √w' (k + d d'), where k is
    the covariance of one posterior and d is how far its mean lies from the blend's: their disagreement is in the
    band."""

    @abstractmethod
    def _shares(self, x: Array) -> dict[int, Share]:
        """The posteriors that have a say at some of the points, by number."""

    def mean(self, x: Array, orders: Orders) -> Array:
        total = np.zeros(len(x))
        for share in self._at(x).values():
            total[share.rows] += leibniz(share.weight, share.mean, orders)
        return total

    def blocks(self, x: Array, x2: Array, paired: bool) -> Blocks:
        left, right, plain = self._at(x), self._at(x2), (0,) * len(self.box)
        own = {key: left[key].posterior.blocks(left[key].x, right[key].x, paired) for key in left.keys() & right.keys()}

        def block(a: Orders, b: Orders) -> Array:
            total, means = np.zeros(len(x) if paired else (len(x), len(x2))), (self.mean(x, a), self.mean(x2, b))
            product: Callable[[Array, Array], Array] = np.multiply if paired else np.outer
            for key, cov in own.items():
                one, other = left[key], right[key]
                scatter = product(one.mean(a) - means[0][one.rows], other.mean(b) - means[1][other.rows])
                weight = np.sqrt(product(one.weight(plain), other.weight(plain)))
                total[one.rows if paired else np.ix_(one.rows, other.rows)] += weight * (cov(a, b) + scatter)
            return total

        return block

    @cached_property
    def _at(self) -> Callable[[Array], dict[int, Share]]:
        return last_of(self._shares)

    def __getstate__(self) -> dict[str, Any]:
        """What is remembered stays behind when a solution goes to another process."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True, eq=False)
class Average(Blend):
    """The posteriors under several kernels, with their probabilities."""

    members: tuple[Regressed, ...]
    weights: Array

    @property
    def box(self) -> Array:
        return self.members[0].box

    @property
    def places(self) -> Array | None:
        return None if any(member.places is None for member in self.members) else self.members[0].places

    def at_once(self, count: int) -> int:
        return min(member.at_once(count) for member in self.members)

    def prior_variance(self, x: Array) -> Array:
        return self.weights @ [member.prior_variance(x) for member in self.members]

    def moments(self, x: Array, intervals: Array | None = None) -> tuple[Array, Array, float]:
        means, covs, variances = zip(*(member.moments(x, intervals) for member in self.members), strict=True)
        mean = self.weights @ means
        apart = np.sqrt(self.weights)[:, None] * (np.array(means) - mean)
        return mean, np.tensordot(self.weights, covs, 1) + apart.T @ apart, max(variances)

    def sampler(self, normal: Normal) -> Sampler:
        """A draw is the sum over the members of √w times its own draw less its mean, plus a normal multiple of d."""
        count = len(self.members)
        own = [member.sampler(partial(_dealt, normal, count, k)) for k, member in enumerate(self.members)]

        def draws(x: Array, orders: Orders) -> Array:
            apart = np.transpose([share.mean(orders) - self.mean(x, orders) for share in self._at(x).values()])
            roots = np.sqrt(self.weights)
            return (apart * roots) @ normal(count) + sum(
                root * each(x, orders) for root, each in zip(roots, own, strict=True)
            )

        return draws

    def _shares(self, x: Array) -> dict[int, Share]:
        rows, plain = np.arange(len(x)), (0,) * len(self.box)
        pairs = enumerate(zip(self.members, self.weights, strict=True))
        return {k: Share(member, rows, x, {plain: np.full(len(x), weight)}.get) for k, (member, weight) in pairs}


@dataclass(frozen=True, eq=False)
class Patchwork(Blend):
    """Patch i is the `whole` given only its `rows[starts[i]:starts[i + 1]]`, so what it leaves out widens its band.

    Its weight is 1 within its `edges[i]` (d, 2), and passes to its neighbours' within `seams[i]` to either side of
    them. Where only derivatives are read, each patch has a constant of its own, and `levels[i]` brings it to that of
    the others.
    """

    whole: Mixture
    edges: Array
    seams: Array
    rows: Array
    starts: Array
    levels: Array | None = None

    @property
    def box(self) -> Array:
        return self.whole.box

    @property
    def places(self) -> None:
        return None

    def prior_variance(self, x: Array) -> Array:
        return self.whole.prior_variance(x)

    def patch(self, number: int) -> Mixture:
        return self.whole.select(self._rows_of(number))

    def at_once(self, count: int) -> int:
        # A point may lie in two patches along each axis.
        return max(count * self._held // len(self.edges) // 2 ** len(self.box), self._held // 2 ** len(self.box), 1)

    def marginals(self, sites: Sites) -> Array:
        """As `Mixture.marginals`, but each row from the patch that it lies in, and not from the blend."""
        order, found = local_order(sites.points), np.empty((2, len(sites)))

        def fill(some: Array) -> None:
            for number, rows in self._within(sites.points[some], self.edges):
                found[:, np.sort(some[rows])] = self.patch(number).marginals(sites.select(np.sort(some[rows])))

        list(in_parallel([partial(fill, order[start : start + _AT_ONCE]) for start in range(0, len(sites), _AT_ONCE)]))
        return found

    def sampler(self, normal: Normal) -> Sampler:
        """All patches condition the same waves and the same noise, so neighbours agree."""
        plain, count = (0,) * len(self.box), len(self.whole.values)
        width = self.whole.features(self.box.T, plain).shape[1]
        on_features, noises = np.split(normal(width + min(count, _NOISES)), [width])
        slots = np.random.default_rng(0).permutation(count) % _NOISES

        @lru_cache(maxsize=32)
        def of_patch(number: int) -> Sampler:
            own = self._patches(number).conditioned(on_features, noises[slots[self._rows_of(number)]])
            level = 0.0 if self.levels is None else own(self.middles[[number]], plain)
            return lambda x, orders: own(x, orders) - (0.0 if any(orders) else level)

        def draws(x: Array, orders: Orders) -> Array:
            total = np.zeros((len(x), noises.shape[1]))
            for number, share in self._at(x).items():
                own = partial(of_patch(number), share.x)
                total[share.rows] += leibniz(share.weight, lambda by, own=own: own(by).T, orders).T  # type: ignore[misc]
            return total

        return draws

    @cached_property
    def middles(self) -> Array:
        return np.clip(self.edges, self.box[:, :1], self.box[:, 1:]).mean(axis=2)

    def _rows_of(self, number: int) -> Array:
        return self.rows[self.starts[number] : self.starts[number + 1]]

    @cached_property
    def _patches(self) -> Callable[[int], Mixture]:
        return lru_cache(maxsize=self._held)(self.patch)

    @cached_property
    def _held(self) -> int:
        return max(int(_HELD / np.mean(np.diff(self.starts) ** 2)), 16)

    def _within(self, x: Array, boxes: Array) -> Iterator[tuple[int, Array]]:
        """Each of the boxes (patches, d, 2) that holds some of the points, with their rows."""
        for number in np.flatnonzero(
            np.all((boxes[..., 0] <= x.max(axis=0)) & (x.min(axis=0) < boxes[..., 1]), axis=1)
        ):
            if len(rows := np.flatnonzero(np.all((boxes[number, :, 0] <= x) & (x < boxes[number, :, 1]), axis=1))):
                yield int(number), rows

    def _shares(self, x: Array) -> dict[int, Share]:
        levels, found = np.zeros(len(self.edges)) if self.levels is None else self.levels, {}
        for number, rows in self._within(x, self.edges + self.seams * [-1, 1]):
            weight = cache(partial(_window, x[rows], self.edges[number], self.seams[number]))
            found[number] = Share(self._patches(number), rows, x[rows], weight, levels[number])
        if new := [partial(share.mean, (0,) * len(self.box)) for share in found.values()]:
            list(in_parallel(new))  # This factorises them, on all cores.
        return found


def _dealt(normal: Normal, count: int, member: int, size: int) -> Array:
    """A member's own numbers, which follow the first `count`."""
    return normal(count * (size + 1))[count + member :: count]


def _window(x: Array, edges: Array, seams: Array, orders: Orders) -> Array | None:
    """A derivative of a patch's weight, or None where it is 0 at all points. Opposite seams never meet."""
    factors = []
    for line, (low, high), (below, above), order in zip(x.T, edges, seams, orders, strict=True):
        factor = np.full(len(x), float(not order))
        for depth, rate in [(line - low + below, 1 / (2 * below)), (high + above - line, -1 / (2 * above))]:
            if (inside := depth * abs(rate) < 1).any():
                factor[inside] = _RISE.deriv(order)(depth[inside] * abs(rate)) * rate**order
        factors.append(factor if order else np.maximum(factor, 0))
    total = np.prod(factors, axis=0)
    return total if not any(orders) or total.any() else None
