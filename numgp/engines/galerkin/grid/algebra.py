"""The linear algebra of a step on several axes.

Stage i of a linearised step, with mass M, Jacobians J_j and constraints C_i, reads

    M x_i - dt Σ_j a_ij J_j x_j + Fᵀ λ_i = r_i,    C_i x_i = d_i,

as in `line/band.pyx`, which says what the multipliers λ and their forces F are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from scipy.linalg import lapack

from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.grid.pattern import Pattern
from numgp.engines.galerkin.grid.weak_form import Linearisation

# The precision of boundary data, relative to that of the averages beside them. It balances their error, 1/_PENALTY,
# against the rounding that they cause, _PENALTY times the machine's.
_PENALTY = 1e8
_DENSE_SIZE = 700


class Stages(Protocol):
    def solve(self, right: Array, boundary: Array, tolerance: float = np.inf) -> Array:
        """x from r (size, stages, k) and d (constraints, stages, k), to a relative tolerance."""

    def renewed(self, linear: Linearisation) -> Stages:
        """The same step with other Jacobians."""


def factorise(pattern: Pattern, mass: Array, linear: Linearisation, a: Array, scale: Array) -> Stages:
    """`a` is the tableau times the step, and `scale` the typical size of each weight."""
    if not (np.isfinite(linear.rate).all() and np.isfinite(linear.constraints).all()):
        raise StepFailure("the equation or a boundary condition is not finite")
    return DecoupledStages(pattern, mass, linear, a, scale)


def _forces(pattern: Pattern, constraints: Array, scale: Array) -> Array:
    """F. Measuring each block by its scale keeps a condition that joins several free of their units."""
    return constraints * (pattern.leads * scale[pattern.constraint_columns] ** 2)[:, None]


class DecoupledStages:
    """The Schur form of the tableau parts the stages, and iteration restores how their Jacobians differ.

    Boundary conditions are met by least squares, as very precise data, which also settles corners where they disagree.
    """

    def __init__(self, pattern: Pattern, mass: Array, linear: Linearisation, a: Array, scale: Array) -> None:
        self.pattern, self.a, self.scale = pattern, a, scale
        self.mean = Linearisation(linear.rate.mean(axis=1), linear.constraints.mean(axis=1))
        instant, timed = mass[:, 0] - self.mean.rate * ~pattern.evolves, self.mean.rate * pattern.evolves
        own = pattern.blocks[pattern.rows] == pattern.blocks[pattern.columns]
        sizes = np.bincount(pattern.rows, own * (np.abs(instant) + np.abs(a).max() * np.abs(timed)), pattern.size)
        forces = _forces(pattern, self.mean.constraints[:, None], scale)[:, 0]
        give = self.mean.constraints * forces / np.where(sizes > 0, sizes, np.inf)[pattern.constraint_columns]
        give = np.bincount(pattern.constraint_rows, give, pattern.constraint_count)
        precision = _PENALTY / np.where(give > 0, give, np.inf)
        self.push = pattern.constraint_matrix(forces * precision[pattern.constraint_rows]).T.tocsr()
        instant = pattern.matrix(instant) + self.push @ pattern.constraint_matrix(self.mean.constraints)
        # What follows from the rest without acting back, as a pressure does, is found afterwards and for all stages.
        self.split = split = pattern.followers
        self.instant, self.timed = instant[:split, :split], pattern.matrix(timed)[:split, :split]
        self.lead = instant[split:, :split]
        self.follow = _sparse_solver(instant[split:, split:], scale[split:]) if split < pattern.size else None
        self.triangle, self.rotation = scipy.linalg.schur(a)
        self.solvers: dict[complex, Callable[[Array], Array]] = {}
        self.renewed(linear)

    def renewed(self, linear: Linearisation) -> DecoupledStages:
        """Solve with these Jacobians from now on; the factors that are there become a preconditioner."""
        pattern, rates, constraints = (
            self.pattern,
            linear.rate.T - self.mean.rate,
            linear.constraints.T - self.mean.constraints,
        )
        self.excess = [pattern.matrix(entries) for entries in rates] if rates.any() else []
        differs = np.abs(constraints).max(initial=0) > 1e-14 * np.abs(self.mean.constraints).max(initial=0)
        self.constraint_excess = [pattern.constraint_matrix(entries) for entries in constraints] if differs else []
        return self

    def solve(self, right: Array, boundary: Array, tolerance: float = np.inf) -> Array:
        result, evolves = self._averaged(right, boundary), self.pattern.evolving
        if np.isinf(tolerance) or not (self.excess or self.constraint_excess):
            return result
        previous_move = np.inf
        for _ in range(60):
            rates, held = np.zeros_like(right), boundary.copy()
            for stage in range(len(self.a)):
                if self.excess:
                    rates[:, stage] = self.excess[stage % len(self.excess)] @ result[:, stage]
                if self.constraint_excess:
                    held[:, stage] -= self.constraint_excess[stage] @ result[:, stage]
            previous = result
            result = self._averaged(right + np.where(evolves[:, None, None], self.a @ rates, rates), held)
            move, size = (
                np.linalg.norm(x[evolves] / self.scale[evolves, None, None]) for x in (result - previous, result)
            )
            # The penalty leaves rounding errors near 1e-8, below which the iteration stalls.
            if move <= tolerance * size or previous_move <= move <= 1e-6 * size:
                return result
            previous_move = float(move)
        raise StepFailure("the state changes too much within one step")

    def _averaged(self, right: Array, boundary: Array) -> Array:
        """Solve with the stages' mean Jacobian, by back substitution. A 2 × 2 block is one complex system."""
        if boundary.size:
            right = right + (self.push @ boundary.reshape(len(boundary), -1)).reshape(right.shape)
        rotated, t = np.ascontiguousarray((self.rotation.T @ right[: self.split]).swapaxes(0, 1)), self.triangle
        last = len(t) - 1
        while last >= 0:
            first = last - 1 if last and t[last, last - 1] else last
            if first == last:
                rotated[last] = self._solver(t[last, last])(rotated[last])
            else:
                ratio = np.sqrt(-t[first, last] / t[last, first])
                pair = self._solver(t[last, last] + 1j * ratio * t[last, first])(
                    rotated[first] + 1j * ratio * rotated[last]
                )
                rotated[first], rotated[last] = pair.real, pair.imag / ratio
            for stage in range(first, last + 1) if first else ():
                rotated[:first] += t[:first, stage, None, None] * (self.timed @ rotated[stage])
            last = first - 1
        result = self.rotation @ rotated.swapaxes(0, 1)
        if self.follow is None:
            return result
        rest = self.follow(right[self.split :].reshape(-1, result[0].size) - self.lead @ result.reshape(self.split, -1))
        return np.concatenate([result, rest.reshape(-1, *result.shape[1:])])

    def _solver(self, shift: complex) -> Callable[[Array], Array]:
        if shift not in self.solvers:
            self.solvers[shift] = _sparse_solver(self.instant - shift * self.timed, self.scale[: self.split])
        return self.solvers[shift]


def _sparse_solver(matrix: Any, scale: Array) -> Callable[[Array], Array]:
    sums = abs(matrix) @ scale
    balance = 1 / np.where(sums > 0, sums, 1.0)[:, None]
    matrix = scipy.sparse.diags_array(balance[:, 0]) @ matrix
    if len(scale) <= _DENSE_SIZE:
        factor, substitute = lapack.get_lapack_funcs(("getrf", "getrs"), dtype=matrix.dtype)
        lu, pivots, info = factor(matrix.toarray(order="F"), overwrite_a=True)
        if info:
            raise StepFailure("the equations of the step are singular")
        return lambda right: substitute(lu, pivots, balance * right)[0]
    try:
        sparse_lu = scipy.sparse.linalg.splu(
            matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=1e-3, options={"SymmetricMode": True}
        )
    except RuntimeError as error:
        raise StepFailure("the equations of the step are singular") from error
    return lambda right: sparse_lu.solve(balance * right)
