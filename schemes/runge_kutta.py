"""Runge–Kutta schemes, given by their Butcher tableaux."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from numgp.schemes.coefficients import TOLERANCE, Array, bounded_on_left_half_plane, coefficients, store_read_only

HIGHEST_CHECKED_ORDER = 12
"""The conditions nearly triple with each order; up to this one there are 7813."""


@dataclass(frozen=True, eq=False, init=False)
class RungeKutta:
    """The scheme U_i = u^{n-1} + dt sum_j a_ij f(U_j), u^n = u^{n-1} + dt sum_j b_j f(U_j).

    `a` is (stages, stages); `b` and `c` are (stages,). Stage U_i lies at the time t^{n-1} + c_i dt.
    """

    a: Array = field(repr=False)
    b: Array = field(repr=False)
    c: Array = field(repr=False)
    name: str

    def __init__(self, a: ArrayLike, b: ArrayLike, c: ArrayLike, name: str = "runge-kutta") -> None:
        a, b, c = coefficients(a, "a", 2), coefficients(b, "b", 1), coefficients(c, "c", 1)
        if a.shape != (b.size, b.size) or c.shape != b.shape:
            raise ValueError(
                "a tableau of s stages needs a, b, c of shapes (s, s), (s,), (s,); "
                f"received {a.shape}, {b.shape}, {c.shape}"
            )
        if abs(b.sum() - 1) > TOLERANCE:
            raise ValueError(f"the weights b must sum to 1, within {TOLERANCE:g}; they sum to {b.sum():.12g}")
        if np.abs(a.sum(axis=1) - c).max() > TOLERANCE:
            raise ValueError(
                f"c must hold the row sums of a, {a.sum(axis=1).tolist()}, within {TOLERANCE:g}; received {c.tolist()}"
            )
        store_read_only(self, a=a, b=b, c=c)
        object.__setattr__(self, "name", name)

    @property
    def stages(self) -> int:
        return self.b.size

    @cached_property
    def order(self) -> int:
        """The largest p, up to 12, with b . Phi(tree) = 1 / gamma(tree) for all rooted trees of at most p nodes.

        A tree is a smaller one with a branch grafted on its root. Grafting branches only in rising rank builds each
        tree once. It is held as its stage weights Phi, its density gamma and the rank of its last branch.
        """
        trees = {1: [(np.ones(self.stages), 1.0, (0, 0))]}
        for nodes in range(2, HIGHEST_CHECKED_ORDER + 1):
            trees[nodes] = [
                (weights * (self.a @ branch_weights), density * branch_density * nodes / (nodes - size), (size, index))
                for size in range(1, nodes)
                for index, (branch_weights, branch_density, _) in enumerate(trees[size])
                for weights, density, last_branch in trees[nodes - size]
                if last_branch <= (size, index)
            ]
            if any(
                abs(density * (self.b @ weights) - 1) > nodes**2 * TOLERANCE for weights, density, _ in trees[nodes]
            ):
                return nodes - 1
        return HIGHEST_CHECKED_ORDER

    def stability_function(self, z: ArrayLike) -> Array:
        """R(z) = det(I - z (a - 1 b^T)) / det(I - z a): one step multiplies u by R(lambda dt) if u' = lambda u."""
        z = np.asarray(z, dtype=complex)[..., None]
        inverse_zeros, inverse_poles = np.linalg.eigvals(self.a - self.b), np.linalg.eigvals(self.a)
        with np.errstate(all="ignore"):
            ratio = np.prod((1 - z * inverse_zeros) / (1 - z * inverse_poles), axis=-1)
        return np.where(np.isfinite(ratio), ratio, np.inf)

    def amplification(self, z: ArrayLike) -> Array:
        """|R(z)|, in the shape of z; infinite at a pole."""
        return np.abs(self.stability_function(z))

    @cached_property
    def a_stable(self) -> bool:
        """Whether no decaying mode grows, at any step."""
        return bounded_on_left_half_plane(self.amplification, np.linalg.eigvals(self.a))
