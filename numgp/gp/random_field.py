"""A function that is known up to standard normal latent variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from numgp.arrays import Array, Points, point_count
from numgp.problem.priors import IS_ACCURATE, Uncertain
from numgp.splines import DEGREE, Axis, design_matrix


@dataclass(frozen=True, eq=False)
class RandomField:
    """f = B (mean + factor z), with tensor-product splines B on the `axes` and standard normal latents z.

    `mean` is (weights,) in C order, and `factor` (weights, latents), dense or sparse. A known function has no latents.
    A scalar has no axes; with `quantiles`, f is its normal score, and they hold its value at each of `SCORES`.
    """

    coordinates: tuple[str, ...]
    axes: tuple[Axis, ...]
    mean: Array
    factor: Any
    quantiles: Array | None = None

    @classmethod
    def on_knots(cls, knots: Sequence[Array], mean: Array, factor: Any) -> RandomField:
        """The field on clamped quintic splines with these full knot vectors. Its coordinates are "0", "1", ..."""
        axes = tuple(Axis(line[DEGREE:-DEGREE]) for line in knots)
        return cls(tuple(map(str, range(len(axes)))), axes, mean, factor)

    @classmethod
    def known(cls, coordinates: tuple[str, ...], axes: tuple[Axis, ...], weights: Array) -> RandomField:
        return cls(coordinates, axes, weights, np.empty((len(weights), 0)))

    @classmethod
    def scalar(cls, quantiles: Array) -> RandomField:
        """A scalar with one latent of its own, from its values at `SCORES`."""
        return cls((), (), np.zeros(1), np.ones((1, 1)), quantiles)

    @property
    def knots(self) -> tuple[Array, ...]:
        return tuple(axis.knots for axis in self.axes)

    @property
    def is_normal(self) -> bool:
        """Whether the value is linear in the score, but for the rounding of Φ far out in the tails."""
        if self.quantiles is None:
            return True
        inner = self.quantiles[IS_ACCURATE]
        return bool(np.abs(inner - np.linspace(inner[0], inner[-1], inner.size)).max() <= 1e-6 * np.ptp(inner))

    def __call__(self, points: Points, by: Sequence[str] = (), latents: Array | None = None) -> Array:
        """A derivative at p points: (p,) with the latents at zero or at one vector, (n, p) for n rows of them."""
        weights = self.mean if latents is None else (self.factor @ latents.T).T + self.mean
        return self.value(self.combine(weights.T, points, by).T)

    def combine(self, weights: Array, points: Points, by: Sequence[str] = ()) -> Array:
        """A derivative of B times weights, (weights,) or (weights, k), at p points."""
        if len(self.axes) != 1:
            return self.basis(points, by) @ weights
        (name,), (axis,) = self.coordinates, self.axes
        values = axis.evaluate(weights.reshape(len(weights), -1), points[name], by.count(name))
        return values.reshape(len(values), *weights.shape[1:])

    def basis(self, points: Points, by: Sequence[str] = ()) -> Any:
        """A derivative of B, shape (p, weights)."""
        if not self.axes:
            return np.ones((point_count(points), 1))
        orders = tuple(by.count(name) for name in self.coordinates)
        return design_matrix(self.axes, [points[name] for name in self.coordinates], orders)

    def value(self, score: Array, order: int = 0) -> Array:
        """The value where f is `score`, or its derivative by the score."""
        if self.quantiles is None:
            return np.ones_like(score) if order else score
        return self._prior.value(score, order)

    @cached_property
    def _prior(self) -> Uncertain:
        assert self.quantiles is not None
        return Uncertain(self.quantiles)
