"""The preconditioner for steps that do not nearly separate: a factorisation of the assembled equations.

Stage i of a linearised step, with mass M, Jacobian J and constraints C, reads

    M x_i - dt Σ_j a_ij J x_j + Fᵀ λ_i = r_i,    C x_i = d_i,

as in `line/band.pyx`, which says what the multipliers λ and their forces F are.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from scipy.linalg import lapack

from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.grid.lifting import constraint_matrix, precedence
from numgp.engines.galerkin.grid.operators import Sides
from numgp.engines.galerkin.grid.pattern import Pattern
from numgp.engines.galerkin.grid.weak_form import Linearisation, WeakForm

# The precision of boundary data, relative to that of the averages beside them. It balances their error, 1/_PENALTY,
# against the rounding that they cause, _PENALTY times the machine's.
_PENALTY = 1e8
_DENSE_SIZE = 700


class DirectStages:
    """The Schur form of the tableau times the step, `a`, parts the stages. `scale` is the typical size of each block.

    Boundary conditions are met by least squares, as very precise data, which also settles corners where they disagree.
    """

    understates = 1.0
    # An iteration that needs more is better off with new factors, or with a shorter step.
    patience = 25
    is_exact: bool | None = None

    @property
    def origin(self) -> DirectStages:
        """That of which it is known whether it `is_exact`. The penalty may cost too many digits for that."""
        return self

    def __init__(self, form: WeakForm, pattern: Pattern, linear: Linearisation, a: Array, scale: Array) -> None:
        space, self.size = form.space, pattern.size
        blocks = space.per_weight(range(len(space.slices)))
        evolves = np.array([unknown.evolves for unknown in form.system.unknowns])[blocks[pattern.rows]]
        rate, scale = pattern.entries(linear.rate), scale[blocks[: self.size]]
        instant, timed = pattern.entries(form.mass.couplings) - rate * ~evolves, rate * evolves
        own = blocks[pattern.rows] == blocks[pattern.columns]
        sizes = np.bincount(pattern.rows, own * (np.abs(instant) + np.abs(a).max() * np.abs(timed)), self.size)
        items = form.terms.constraints.items
        led = [
            item._replace(slope=item.slope * (item.column in items[item.row].leading)) for item in linear.constraints
        ]
        constraints, forces = (constraint_matrix(space, each)[:, : self.size] for each in (linear.constraints, led))
        # Measuring each block by its scale keeps a condition that joins several free of their units.
        forces = forces @ scipy.sparse.diags_array(scale**2)
        give = (constraints * forces) @ (1 / np.where(sizes > 0, sizes, np.inf))
        precision = _PENALTY * precedence(space, linear.constraints) / np.where(give > 0, give, np.inf)
        self.push = (scipy.sparse.diags_array(precision) @ forces).T.tocsr()
        instant, self.timed = pattern.matrix(instant) + self.push @ constraints, pattern.matrix(timed)
        spread = _spread(form, self.size)
        self.triangle, self.rotation = t, _ = scipy.linalg.schur(a)
        # A 2 × 2 block of the triangle is one complex system.
        starts = [row for row in range(len(t)) if not (row and t[row, row - 1])]
        self.parts, solvers = [], dict[complex, Callable[[Array], Array]]()
        for first, last in zip(starts, [*(row - 1 for row in starts[1:]), len(t) - 1], strict=True):
            ratio = np.sqrt(-t[first, last] / t[last, first]) if first < last else 0.0
            if (shift := t[last, last] + 1j * ratio * t[last, first] if ratio else t[last, last]) not in solvers:
                solvers[shift] = _reduced_solver(instant - shift * self.timed, scale, spread)
            self.parts.append((first, last, ratio, solvers[shift]))

    def correction(self, rows: Array, residual: Callable[[Array], Array], missing: Callable[[Array], Sides]) -> Array:
        """`residual` gives what the equations lack at some rows, and `missing` what the boundary data do."""
        right, change = residual(rows)[..., : self.size], np.zeros(rows.shape)
        if sides := missing(rows):
            data = np.hstack([item.reshape(right[..., 0].size, -1) for item in sides])
            right = right + (self.push @ data.T).T.reshape(right.shape)
        rotated = np.ascontiguousarray(np.moveaxis(self.rotation.T @ right, 0, 2))
        for first, last, ratio, solve in reversed(self.parts):
            if first == last:
                rotated[last] = solve(rotated[last])
            else:
                pair = solve(rotated[first] + 1j * ratio * rotated[last])
                rotated[first], rotated[last] = pair.real, pair.imag / ratio
            for stage in range(first, last + 1) if first else ():
                rotated[:first] += self.triangle[:first, stage, None, None] * (self.timed @ rotated[stage])
        change[..., : self.size] = self.rotation @ np.ascontiguousarray(np.moveaxis(rotated, 2, 0))
        return change


def _spread(form: WeakForm, size: int) -> Any:
    """From the free weights to all: a block that is level along an axis has one there. None if no block is."""
    if not any(unknown.level for unknown in form.system.unknowns):
        return None
    blocks = []
    for block, unknown in enumerate(form.system.unknowns):
        sizes = enumerate(axis.size for axis in form.system.blocks.axes(block, form.space.mesh))
        factors = (
            scipy.sparse.coo_array(np.ones((count, 1))) if axis in unknown.level else scipy.sparse.eye_array(count)
            for axis, count in sizes
        )
        blocks += [reduce(scipy.sparse.kron, factors)] * (form.space.slices[block].stop <= size)
    return scipy.sparse.csr_array(scipy.sparse.block_diag(blocks))


def _reduced_solver(matrix: Any, scale: Array, spread: Any) -> Callable[[Array], Array]:
    if spread is None:
        return _sparse_solver(matrix, scale)
    solve = _sparse_solver(spread.T @ matrix @ spread, spread.T @ scale / spread.sum(axis=0))
    return lambda right: spread @ solve(spread.T @ right)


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
