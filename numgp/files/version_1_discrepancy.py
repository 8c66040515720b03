"""The model error of format version 1: a Gaussian process that is added to one block."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from numgp.arrays import Array, Points
from numgp.posterior.discrepancy import Discrepancy
from numgp.posterior.distribution import Form
from numgp.posterior.trajectory import BlockLayout, Mesh
from numgp.problem.symbols import TIME
from numgp.splines import Axis, design_matrix


@dataclass(frozen=True, eq=False)
class AddedProcess(Discrepancy):
    """δ = Σ w_ij X_i(x) T_j(t). The X_i are splines, T_j is a cosine on the `clock`, and w_ij ~ N(0, amplitudes_j²).

    The orthonormal columns of `seen` are the combinations of the X_i on which readings bear. Their weights are
    `mean + root @ ω`, in the latents that all windows share. The weights of the `unseen` ones keep their prior.
    """

    block: int
    mesh: Mesh
    clock: Axis
    seen: Array
    unseen: Array
    amplitudes: Array
    mean: Array
    root: Array

    @property
    def free(self) -> int:
        return self.unseen.shape[1] * self.amplitudes.size

    def at(self, blocks: BlockLayout, form: Form, points: Points) -> tuple[Array, Array, Array]:
        pairs = _spline_pairs(blocks, self.block, self.mesh, self.clock, form, points)
        seen = _features(pairs, self.seen, len(points[TIME]), self.amplitudes.size)
        unseen = _features(pairs, self.unseen, len(points[TIME]), self.amplitudes.size)
        return seen @ self.mean, seen @ self.root, unseen * np.tile(self.amplitudes, self.unseen.shape[1])


def _spline_pairs(
    blocks: BlockLayout, block: int, mesh: Mesh, clock: Axis, form: Form, points: Points
) -> list[tuple[Array, Array]]:
    """For each term of a form that holds the block: the X_i and the T_j at the points, as dense matrices."""
    pairs, places = [], [points[name] for name in blocks.coordinates]
    cosines = np.cos(np.pi * np.outer(np.arange(clock.size) + 0.5, np.arange(clock.size)) / clock.size)
    for jet, coefficient in form.items():
        for factor, owner, orders, in_time in blocks.terms(jet) if jet.name in blocks.outputs else ():
            if owner == block:
                matrices = design_matrix(mesh, places, orders), clock.matrix(points[TIME], in_time)
                space, time = (matrix.toarray() if scipy.sparse.issparse(matrix) else matrix for matrix in matrices)
                pairs.append(((factor * coefficient)[:, None] * space, time @ cosines))
    return pairs


def _features(pairs: list[tuple[Array, Array]], combinations: Array, count: int, in_time: int) -> Array:
    """The products of combinations of the X_i with the T_j, shape (count, combinations * in_time)."""
    total = np.zeros((count, combinations.shape[1], in_time))
    for space, time in pairs:
        total += (space @ combinations)[:, :, None] * time[:, None]
    return total.reshape(count, -1)
