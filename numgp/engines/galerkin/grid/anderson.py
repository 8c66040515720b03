"""Anderson's acceleration of an iteration x ← x + correction(x). For a linear one it is GMRES."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.grid.grid_space import GridSpace

DEPTH = 20
"""How many corrections are remembered. A longer memory saves few iterations, and makes each dearer."""

# An iteration that has not halved its correction in so many rounds, and in the last third of all, has met its rounding
# errors or has failed.
_STALLED = 12
# Of the unit diagonal of the corrections' Gram matrix: a little above its rounding.
_RIDGE = 1e-12


class Unsettled(StepFailure):
    """The iteration has stalled at `rows`, or it is too slow."""

    def __init__(self, cause: str, rows: Array | None = None) -> None:
        super().__init__(cause)
        self.rows = rows


def fixed_point(
    space: GridSpace,
    correction: Callable[[Array], Array],
    start: Array,
    allowed: Callable[[Array], Array],
    patience: int,
) -> Array:
    """Rows (k, stages, size) that need no correction. The k of them are independent.

    `allowed` gives the error (k, blocks) that each block may keep at some rows.
    """
    rows, count, excesses, gain = start, len(start), list[float](), np.ones(len(start))
    memory: _Memory | None = None
    for iteration in range(1, patience + 1):
        change = correction(rows)
        ahead, moved = rows + change, space.largest(change)
        if not np.isfinite(moved).all():
            raise Unsettled("the solution is no longer finite")
        limits = np.maximum(allowed(ahead), 1e-300)
        excess = (moved / limits).max(axis=1)
        if not excess.any():
            return ahead
        if memory is None or np.any((limits > 10 * memory.limits) | (10 * limits < memory.limits)):
            memory = _Memory(limits, space.per_weight(1 / limits, axis=1)[:, None], rows.shape)
        rows = memory.extrapolate(change, ahead).reshape(count, *start.shape[1:])
        # Where the preconditioner is too stiff, a correction is smaller than the error, by the gain.
        gain = np.maximum(gain, memory.gain)
        excesses.append(float((gain * excess).max()))
        rate = max(np.divide(excesses[1:], excesses[:-1])[-2:], default=1.0)
        if excesses[-1] * (rate / (1 - rate) if rate < 0.5 else 1.0) <= 1:
            return rows
        if iteration > (span := max(_STALLED, iteration // 3)) and min(excesses[-span:]) > min(excesses[:-span]) / 2:
            raise Unsettled("Newton's method does not converge", rows)
    raise Unsettled("the state changes too much within one step")


class _Memory:
    """The last differences between corrections, in units of the `limits`, and between the rows that they lead to."""

    def __init__(self, limits: Array, weights: Array, shape: tuple[int, ...]) -> None:
        self.limits, self.weights, self.count, self.gain = limits, weights, 0, np.ones(shape[0])
        self.changes, self.results = np.empty((2, shape[0], DEPTH, shape[1] * shape[2]))
        self.gram = np.zeros((shape[0], DEPTH, DEPTH))
        self.last: tuple[Array, Array] | None = None

    def extrapolate(self, change: Array, result: Array) -> Array:
        """The mixture of the results whose correction would be least."""
        change, result = (change * self.weights).reshape(len(change), -1), result.reshape(len(result), -1)
        last, self.last = self.last, (change, result)
        if last is None:
            return result
        slot, self.count = self.count % DEPTH, self.count + 1
        newest = np.subtract(change, last[0], out=self.changes[:, slot])
        step = np.subtract(result, last[1], out=self.results[:, slot])
        step = (step.reshape(len(step), -1, self.weights.shape[2]) * self.weights).reshape(newest.shape) - newest
        changes, results, size = self.changes[:, : self.count], self.results[:, : self.count], min(self.count, DEPTH)
        self.gram[:, slot, :size] = self.gram[:, :size, slot] = (changes @ newest[..., None])[..., 0]
        scales = 1 / np.sqrt(np.diagonal(self.gram, axis1=1, axis2=2)[:, :size] + 1e-300)
        self.gain = np.sqrt(np.vecdot(step, step)) * scales[:, slot] * (self.gram[:, slot, slot] > 0)
        gram = self.gram[:, :size, :size] * scales[:, None] * scales[:, :, None] + _RIDGE * np.eye(size)
        shares = np.linalg.solve(gram, scales[..., None] * (changes @ change[..., None]))
        return result - ((scales * shares[..., 0])[:, None] @ results)[:, 0]
