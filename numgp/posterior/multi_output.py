"""Outputs that share a kernel and one factorisation of it, and the recovery of a vector from its products."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from numgp.arrays import Array, Orders, Points
from numgp.gp.training import cholesky, whiten
from numgp.kernels import Kernel
from numgp.posterior.distribution import Posterior, standard_normal
from numgp.posterior.projected import stencil
from numgp.problem.symbols import Jet

_ANCHORS = (192, 600, 1000, 1000)  # by the number of axes
_CHUNK = 2048


@dataclass(frozen=True, eq=False)
class Outputs:
    """k processes, each `levels[j] + amplitudes[j] g` with g ~ GP(0, kernel + offset), read at the same n places x.

    The mean of output j is levels[j] + (kernel(., x) + offset) weights[:, j]. The noise of g at reading i has the
    variance `ratios[j] * pattern[i]²`.
    """

    kernel: Kernel
    box: Array
    x: Array
    pattern: Array
    levels: Array
    amplitudes: Array
    ratios: Array
    weights: Array
    offset: float

    def mean(self, x: Array, orders: Orders | None = None) -> Array:
        """Shape (p, k)."""
        return self._covariance(x, self.x, orders) @ self.weights + (0 if any(orders or ()) else self.levels)

    def std(self, x: Array, orders: Orders, output: int) -> Array:
        """The standard deviation (p,) of one output."""
        lower = cholesky(self._covariance(self.x, self.x) + np.diag(self.ratios[output] * self.pattern**2))
        explained = np.sum(whiten(lower, self._covariance(x, self.x, orders).T) ** 2, axis=0)
        prior = self.kernel.diagonal(x, orders, orders) + self.offset * (not any(orders))
        return self.amplitudes[output] * np.sqrt(np.abs(prior - explained))

    def deviations(self, x: Array, orders: Orders, output: int, normal: Array) -> Array:
        """Draws (n, p) of one output less its mean, for standard normal variables (n, rank)."""
        anchors, lower, directions, seen = self._features
        features = solve_triangular(lower, self._covariance(x, anchors, orders).T, lower=True, check_finite=False)
        std = self.amplitudes[output] / np.sqrt(1 + seen / self.ratios[output])
        return (normal * std) @ (directions.T @ features)

    @property
    def rank(self) -> int:
        return len(self._features[0])

    def _covariance(self, x: Array, x2: Array, orders: Orders | None = None) -> Array:
        return self.kernel(x, x2, orders) + self.offset * (not any(orders or ()))

    @cached_property
    def _features(self) -> tuple[Array, Array, Array, Array]:
        """Nyström's features L⁻¹ k(anchors, .), and the eigenvectors and eigenvalues of the readings' information."""
        from scipy.stats.qmc import Halton

        unit = 1.04 * Halton(len(self.box), scramble=False).random(_ANCHORS[len(self.box) - 1]) - 0.02
        anchors = np.vstack([self.x, self.box[:, 0] + unit * np.ptp(self.box, axis=1)])
        cov = self._covariance(anchors, anchors)
        lower, pivots, rank, _ = lapack.dpstrf(cov, tol=max(min(1e-4 * self.ratios.min(), 1e-6), 1e-14), lower=True)
        kept, lower = anchors[pivots[:rank] - 1], np.tril(lower[:rank, :rank])
        read = solve_triangular(lower, self._covariance(kept, self.x), lower=True) / self.pattern
        directions, values, _ = np.linalg.svd(read)
        return kept, lower, directions, np.pad(values**2, (0, rank - len(values)))


@dataclass(frozen=True, eq=False)
class Component:
    """One column of some `Outputs`, and the probability that a field is that process."""

    outputs: Outputs
    column: int
    probability: float

    def mean(self, x: Array, orders: Orders | None = None) -> Array:
        return self.outputs.mean(x, orders)[:, self.column]

    @property
    def noise_variance(self) -> float:
        return float(self.outputs.amplitudes[self.column] ** 2 * self.outputs.ratios[self.column])


@dataclass(frozen=True, eq=False)
class MultiOutput(Posterior):
    """Independent fields, each one process, or in files of version 1 a mixture of them with the likeliest first.

    With `products`, the outputs for the upper triangle of z zᵀ, where z holds the fields in `units`, the mean is
    recovered from theirs.
    """

    widths: Mapping[str, float]
    mixtures: Mapping[str, tuple[Component, ...]]
    products: Outputs | None = None
    units: Array | None = None

    def draw(self, wanted: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        fields, axes, x = list(self.mixtures), list(self.widths), self._places(points)
        rank = max(each.outputs.rank for mixture in self.mixtures.values() for each in mixture)
        normal = standard_normal(n, rank * len(fields), seed)
        draws = np.repeat(self._lift(wanted, points)[:, None], n, axis=1)
        for jet, values in zip(wanted, draws, strict=True):
            index, orders = fields.index(jet.name), jet.orders(axes)
            chosen = self._choices(jet.name, n, seed)
            for number, each in enumerate(self.mixtures[jet.name]):
                rows = np.flatnonzero(chosen == number)
                own = normal[rows, index :: len(fields)][:, : each.outputs.rank]
                for part in _chunks(len(x)) if len(rows) else ():
                    deviations = each.outputs.deviations(x[part], orders, each.column, own)
                    values[rows, part] += each.mean(x[part], orders) + deviations
        return draws

    def centre(self, wanted: Sequence[Jet], points: Points) -> Array:
        return self._means(wanted, self._places(points)) + self._lift(wanted, points)

    def typical(self, wanted: Sequence[Jet], points: Points) -> tuple[Array, Array]:
        """The mean and standard deviation (jets, p) of the likeliest process of each field."""
        x, found = self._places(points), []
        for jet in wanted:
            first, orders = self.mixtures[jet.name][0], jet.orders(list(self.widths))
            found.append((first.mean(x, orders), first.outputs.std(x, orders, first.column)))
        means, stds = np.swapaxes(found, 0, 1)
        return means, stds

    def noise_std(self, name: str) -> float:
        return float(np.sqrt(sum(each.probability * each.noise_variance for each in self.mixtures[name])))

    def _choices(self, name: str, n: int, seed: int | None) -> Array:
        """The component of each draw. Balanced draws are stratified, and opposite ones share theirs."""
        rng, half = np.random.default_rng([seed or 0, 1 + list(self.mixtures).index(name)]), (n + 1) // 2
        levels = np.tile((rng.permutation(half) + 0.5) / half, 2)[:n] if seed is None else rng.random(n)
        return np.searchsorted(np.cumsum([each.probability for each in self.mixtures[name]])[:-1], levels)

    def _places(self, points: Points) -> Array:
        return np.column_stack([points[axis] for axis in self.widths])

    def _means(self, wanted: Sequence[Jet], x: Array) -> Array:
        means = np.zeros((len(wanted), len(x)))
        for (jet, mean), part in itertools.product(zip(wanted, means, strict=True), _chunks(len(x))):
            for each in self.mixtures[jet.name]:
                mean[part] += each.probability * each.mean(x[part], jet.orders(list(self.widths)))
        return means

    def _lift(self, wanted: Sequence[Jet], points: Points) -> Array:
        """What the recovery from products adds to the mean, shape (jets, p)."""
        if self.products is None or self.units is None:
            return np.zeros((len(wanted), len(self._places(points))))
        found: dict[Jet, Array] = {}
        for by in {jet.by for jet in wanted}:
            shifted, weights = stencil(points, by, self.widths)
            x = self._places(shifted)
            plain = self._means([*map(Jet, self.mixtures)], x).T
            products = np.vstack([self.products.mean(x[part]) for part in _chunks(len(x))])
            change = self.units * recovered(products, plain / self.units) - plain
            change = weights @ change.T.reshape(len(self.mixtures), len(weights), -1)
            found |= {Jet(name, by): each for name, each in zip(self.mixtures, change, strict=True)}
        return np.array([found[jet] for jet in wanted])


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]


def lifted(vectors: Array) -> Array:
    """The upper triangle of z zᵀ, shape (p, k (k + 1) / 2), for each row z. Quadratic constraints are linear in it."""
    i, j = np.triu_indices(vectors.shape[1])
    return vectors[:, i] * vectors[:, j]


def recovered(products: Array, guide: Array) -> Array:
    """The z whose z zᵀ is nearest to each row of products: √σ₁ v₁, with the sign that the continuous `guide` has."""
    i, j = np.triu_indices(guide.shape[1])
    matrices = np.zeros((*guide.shape, guide.shape[1]))
    matrices[:, j, i] = products
    values, vectors = np.linalg.eigh(matrices)
    leading = vectors[..., -1] * np.sqrt(np.abs(values[:, -1:]))
    return np.where(np.sum(leading * guide, axis=1, keepdims=True) < 0, -leading, leading)
