"""Uncertain scalars in a fit, and how they move its latent functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import ndtr

from numgp.arrays import Array
from numgp.posterior.prior import Prior, Rows
from numgp.problem.symbols import Jet


@dataclass(frozen=True, eq=False)
class Draws:
    """Scalars as a table (draws, names), of which one standard normal variable picks a line.

    Draw i moves the latent functions by k(., rows) weights shares[i], with weights (rows, m) and shares (draws, m).
    """

    names: tuple[str, ...]
    table: Array
    prior: Prior
    rows: tuple[Rows, ...]
    weights: Array
    shares: Array
    count: ClassVar[int] = 1
    is_normal: ClassVar[bool] = False

    def values(self, normal: Array) -> dict[Jet, Array]:
        return {Jet(name): self.table[self._lines(normal), index, None] for index, name in enumerate(self.names)}

    def moves(self, normal: Array) -> Array:
        return self.shares[self._lines(normal)].T

    def shifts(self, rows: Rows) -> Array:
        return self.prior.covariance([rows], self.rows) @ self.weights

    def _lines(self, normal: Array) -> Array:
        return np.minimum(ndtr(normal[0]) * len(self.table), len(self.table) - 1).astype(int)
