"""The modes of one axis: splines that meet its side conditions, and that diagonalise its part of the equations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from numgp.arrays import Array
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.kronecker import Tiles
from numgp.engines.galerkin.grid.operators import Coupling

# The eigenvectors of strong advection are nearly parallel. Up to this condition they keep ten digits.
_MOST_CONDITION = 1e6


class Modes:
    """`synthesise` takes modes to weights, and `analyse` takes averages against the splines to modes.

    They are eigenvectors of the block's own `rate` along the axis, as far as that is known beforehand, or else of
    diffusion. The rows of `conditions` vanish on them. A block that is level along the axis has the one mode 1.
    """

    def __init__(
        self,
        space: GridSpace,
        block: int,
        axis: int,
        conditions: Array,
        mass: Sequence[Coupling],
        rate: Sequence[Coupling],
    ) -> None:
        self.space, self.axis, self._diagonals = space, axis, dict[Any, Array]()
        rule = space.rules(block, space.volume)[axis]
        masses = [item for item in mass if item.row == item.column == block and not any(item.test + item.trial)]
        weight = self._summed(masses) if masses else dense(rule.pairs(0, rule, 0))
        weight = weight * np.sign(weight.trace())
        free = free_weights(conditions, np.abs(weight.diagonal()))
        if axis in space.system.unknowns[block].level:
            free = np.linalg.solve(dense(rule.pairs(0, rule, 0)), rule.test(0).matrix.sum(axis=1))[:, None]
        weight, own = free.T @ weight @ free, [item for item in rate if item.row == item.column == block]
        own = [item for item in own if item.is_known and _lies_along(item, axis)]
        found = None
        if any(item.test[axis] + item.trial[axis] for item in own):
            found = _eigenvectors(weight, free.T @ self._summed(own) @ free)
        if found is None:
            order = 1 + (len(conditions) > 2)
            found = _symmetric_modes(weight, free.T @ dense(rule.pairs(order, rule, order)) @ free)
        self.left, self.right = found[0] @ free.T, free @ found[1]
        self.analyse, self.synthesise = Tiles(self.left), Tiles(self.right)
        values = rule.trial(0).matrix @ self.right
        self.is_constant = np.abs(values - values[0]).max(axis=0) < 1e-5 * np.abs(values[0])

    def diagonal(self, coupling: Coupling, weight: Array | None) -> Array:
        """That of a coupling's matrix on this axis, between the modes."""
        key = coupling.test[self.axis], coupling.region[self.axis], coupling.trial[self.axis]
        if weight is None and key in self._diagonals:
            return self._diagonals[key]
        found = np.einsum("ij,ji->i", self.left, coupling.factor(self.space, self.axis, weight).along(self.right, -2))
        return self._diagonals.setdefault(key, found) if weight is None else found

    def _summed(self, couplings: Sequence[Coupling]) -> Array:
        """On this axis, for what is constant along the others."""
        total = np.zeros(())
        for item in couplings:
            profile, varies = item.profile(self.space, self.axis), self.axis in item.varying
            total = total + dense(item.factor(self.space, self.axis, profile if varies else None)) * (varies or profile)
        return total


def dense(tiles: Tiles) -> Array:
    return tiles.matrix.toarray() if scipy.sparse.issparse(tiles.matrix) else tiles.matrix


def free_weights(conditions: Array, sizes: Array) -> Array:
    """A basis of the weights that meet the conditions. Scaled by their `sizes`, it loses no digits to grading."""
    scale = 1 / np.sqrt(sizes)
    if not len(conditions):
        return np.diag(scale)
    rows = conditions * scale
    is_held = rows.any(axis=0)
    held = scipy.linalg.null_space(rows[:, is_held] / np.abs(rows).max(axis=1, keepdims=True))
    basis = np.eye(len(sizes))
    return scale[:, None] * np.hstack([basis[:, ~is_held], basis[:, is_held] @ held])


def _lies_along(item: Coupling, axis: int) -> bool:
    """Whether it has no derivative along another axis, and no side on one."""
    others = [other for other in range(len(item.test)) if other != axis]
    return not any(item.test[other] or item.trial[other] or item.region[other] is not None for other in others)


def _eigenvectors(mass: Array, rate: Array) -> tuple[Array, Array] | None:
    """The left ones as rows, and the right ones as columns."""
    scale = np.sqrt(np.abs(rate.diagonal()))
    if np.all(np.abs(rate - rate.T) <= 1e-7 * np.outer(scale, scale)):
        return _symmetric_modes(mass, (rate + rate.T) * np.sign(rate.trace()))
    vectors = np.linalg.eig(np.linalg.solve(mass, rate))[1]
    left = np.linalg.inv(mass @ vectors)
    return (left, vectors) if np.linalg.norm(left, 2) < _MOST_CONDITION else None


def _symmetric_modes(mass: Array, stiffness: Array) -> tuple[Array, Array]:
    """On a graded mesh the eigenvalues span more digits than a number has. A shift to their middle keeps both ends."""
    if Tiles(np.abs(mass) + np.abs(stiffness)).diagonal is not None:
        return (np.diag(mass.diagonal() ** -0.5),) * 2
    quotients = np.abs(stiffness.diagonal() / mass.diagonal())
    shift = max(np.sqrt(quotients.max() * quotients.min()), 1e-8 * quotients.max()) or 1.0
    try:
        vectors = scipy.linalg.eigh(mass, stiffness + shift * mass, check_finite=False)[1]
    except np.linalg.LinAlgError:
        # Some mode grows faster than the shift.
        vectors = scipy.linalg.eigh(stiffness, mass, check_finite=False)[1]
    vectors = vectors / np.sqrt(np.einsum("ij,ij->j", vectors, mass @ vectors))
    return vectors.T, vectors
