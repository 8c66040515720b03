"""An uncertain input: a Gaussian function of some coordinates, or a scalar with any prior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.interpolate import PchipInterpolator

from numgp.arrays import Array, Points
from numgp.splines import Axis, design_matrix

SCORES = np.linspace(-8, 8, 3201)


@dataclass(frozen=True, eq=False)
class InputProcess:
    """f = B (mean + factor z), with tensor-product splines B and the standard normal latents z from `first` on.

    A scalar has no axes. Its f is a normal score, and `quantiles` holds the scalar's value at each of `SCORES`.
    """

    coordinates: tuple[str, ...]
    axes: tuple[Axis, ...]
    mean: Array
    factor: Any
    first: int = 0
    quantiles: Array | None = None

    @property
    def latents(self) -> slice:
        return slice(self.first, self.first + self.factor.shape[1])

    def basis(self, points: Points, by: Sequence[str]) -> Any:
        """A derivative of B, shape (p, weights)."""
        if not self.axes:
            return np.ones((len(next(iter(points.values()))), 1))
        orders = tuple(by.count(name) for name in self.coordinates)
        return design_matrix(self.axes, [points[name] for name in self.coordinates], orders)

    def owns(self, ids: Array) -> Array:
        """The places in a list of latents' numbers at which this process's own stand."""
        return np.flatnonzero((ids >= self.latents.start) & (ids < self.latents.stop))

    def columns(self, ids: Array, rows: slice = slice(None)) -> Array:
        """Dense columns of the factor, for some of its own latents."""
        chosen = self.factor[:, ids - self.first][rows]
        return chosen.toarray() if scipy.sparse.issparse(chosen) else chosen

    def value(self, score: Array, order: int = 0) -> Array:
        """The input's value where f is `score`, or its derivative by the score."""
        if self.quantiles is None:
            return np.ones_like(score) if order else score
        return self._warp(np.clip(score, SCORES[0], SCORES[-1]), order)

    @cached_property
    def _warp(self) -> PchipInterpolator:
        return PchipInterpolator(SCORES, self.quantiles)
