"""Uncertain scalars in a fit, and how they move its latent functions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy.special import ndtr

from numgp.arrays import Array
from numgp.gp.random_field import RandomField
from numgp.posterior.prior import Prior, Rows
from numgp.problem.symbols import Jet


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """k(., rows) weights: how far conditioning moves the latent functions' mean. `weights` is (rows,) or (rows, m)."""

    prior: Prior
    rows: tuple[Rows, ...]
    weights: Array

    def __call__(self, functionals: Rows) -> Array:
        return self.prior.covariance([functionals], self.rows) @ self.weights


Secants = tuple[tuple[KernelExpansion, KernelExpansion], ...]


@dataclass(frozen=True, eq=False)
class LaplaceScalars:
    """Scalars that are random fields of the same standard normal latents e.

    To first order, e_j moves the latent functions by half the difference between the two means in `secants[j]`.
    """

    fields: Mapping[str, RandomField] = field(default_factory=dict)
    secants: Secants = ()
    is_normal: ClassVar[bool] = True

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.fields)

    @property
    def count(self) -> int:
        return len(self.secants)

    def values(self, normal: Array) -> dict[Jet, Array]:
        """Each scalar, shape (n, 1), for e of shape (secants, n)."""
        return {Jet(name): each.value(each.mean + (each.factor @ normal).T) for name, each in self.fields.items()}

    def moves(self, normal: Array) -> Array:
        """The factors (secants, n) of the `shifts`."""
        return normal

    def shifts(self, rows: Rows) -> Array:
        halves = [(ahead(rows) - behind(rows)) / 2 for ahead, behind in self.secants]
        return np.reshape(halves, (len(halves), len(rows))).T


@dataclass(frozen=True, eq=False)
class SampledScalars:
    """Scalars as a table (draws, names), of which one standard normal variable picks a line.

    Draw i moves the latent functions by the m shifts times `shares[i]`, with shares (draws, m). The shifts are the
    columns of the `expansion`, and then those of the `secants`.
    """

    names: tuple[str, ...]
    table: Array
    expansion: KernelExpansion
    shares: Array
    secants: Secants = ()
    count: ClassVar[int] = 1
    is_normal: ClassVar[bool] = False

    def values(self, normal: Array) -> dict[Jet, Array]:
        return {Jet(name): self.table[self._lines(normal), index, None] for index, name in enumerate(self.names)}

    def moves(self, normal: Array) -> Array:
        return self.shares[self._lines(normal)].T

    def shifts(self, rows: Rows) -> Array:
        return np.hstack([self.expansion(rows), LaplaceScalars(secants=self.secants).shifts(rows)])

    def _lines(self, normal: Array) -> Array:
        return np.minimum(ndtr(normal[0]) * len(self.table), len(self.table) - 1).astype(int)
