"""The junction rule, solved exactly for many junctions and runs at once.

The fluxes q out of the incoming roads have the greatest sum that 0 ≤ q ≤ demand and split·q ≤ supply allow. Among
those, Σ q²/priority is least, so that roads which compete share in proportion to their priorities. Together:

    minimise Σ q²/(2 priority) - K Σ q  for K → ∞,  subject to  G q ≤ h = (demand, supply, 0).

Once the set of binding constraints is known, q is linear in h. Each junction in each run remembers its set, which
seldom changes. When it does, the criss-cross rule, which ends for every convex quadratic programme, leads to the next.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numgp.arrays import Array
from numgp.errors import SolverError

_ZERO = 1e-11
_LEAST_PRIORITY = 1e-5
_MOST_PIVOTS = 5000


class JunctionRule:
    """Junctions of one shape, with `splits` (junctions, m, n) and `priorities` (junctions, n), in a number of runs."""

    def __init__(self, splits: Array, priorities: Array, runs: int) -> None:
        count, self.exits, self.entries = splits.shape
        identity = np.broadcast_to(np.eye(self.entries), (count, self.entries, self.entries))
        self.splits, self._constraints = splits, np.concatenate([identity, splits, -identity], axis=1)
        self._costs = 1 / np.maximum(priorities / priorities.max(axis=1, keepdims=True), _LEAST_PRIORITY)
        self._sets: list[tuple[int, tuple[int, ...]]] = []
        self._numbers: dict[tuple[int, tuple[int, ...]], int] = {}
        self._pivots: dict[tuple[int, int], int] = {}
        self._tables = np.empty((16, 3 * self.entries + self.exits, self.entries + self.exits + 1))
        self._state = np.repeat([self._number(junction, range(self.entries)) for junction in range(count)], runs)
        self._current = self._tables[self._state]
        self._limits = np.ones((count, runs, self.entries + self.exits + 1))

    def __call__(self, demand: Array, supply: Array) -> tuple[Array, Array]:
        """The fluxes that leave (junctions, n, runs) and enter (junctions, m, runs), for limits of order one."""
        n = self.entries
        self._limits[:, :, :n], self._limits[:, :, n:-1] = demand.swapaxes(1, 2), supply.swapaxes(1, 2)
        limits = self._limits.reshape(self._state.size, -1)
        results = np.einsum("kij,kj->ki", self._current, limits)
        if results[:, n:].min() < -_ZERO:
            self._walk(limits, results)
        leaving = results[:, :n].reshape(len(demand), -1, n).swapaxes(1, 2)
        leaving = np.maximum(np.minimum(leaving, demand), 0.0)
        return leaving, self.splits @ leaving

    def _walk(self, limits: Array, results: Array) -> None:
        """Pivot on the first broken condition until none is left."""
        wrong = np.arange(len(limits))
        for _ in range(_MOST_PIVOTS):
            broken = results[wrong, self.entries :] < -_ZERO
            some = broken.any(axis=1)
            if not some.any():
                return
            wrong = wrong[some]
            moves = zip(self._state[wrong].tolist(), broken[some].argmax(axis=1).tolist(), strict=True)
            self._state[wrong] = [self._pivot(move) for move in moves]
            self._current[wrong] = self._tables[self._state[wrong]]
            results[wrong] = np.einsum("kij,kj->ki", self._current[wrong], limits[wrong])
        raise SolverError(
            "A junction's fluxes cannot be told apart from rounding. Bring its priorities closer together."
        )

    def _pivot(self, move: tuple[int, int]) -> int:
        if move not in self._pivots:
            (junction, binding), row = self._sets[move[0]], move[1]
            rows, changed = self._constraints[junction], {row}
            if row not in binding and binding:
                weights = np.linalg.lstsq(rows[list(binding)].T, rows[row])[0]
                if np.abs(weights @ rows[list(binding)] - rows[row]).max() < _ZERO:
                    # The new constraint follows from the others, so the first that it can relieve must go.
                    other = binding[np.argmax(weights > _ZERO)]
                    changed = {other} if other > row else {other, row}
            self._pivots[move] = self._number(junction, sorted(changed.symmetric_difference(binding)))
        return self._pivots[move]

    def _number(self, junction: int, binding: Sequence[int]) -> int:
        key = (junction, tuple(binding))
        if key not in self._numbers:
            number = self._numbers[key] = len(self._sets)
            self._sets.append(key)
            if number == len(self._tables):
                self._tables = np.concatenate([self._tables, self._tables])
            self._tables[number] = _table(self._constraints[junction], self._costs[junction], list(binding))
        return self._numbers[key]


def _table(rows: Array, costs: Array, binding: list[int]) -> Array:
    """The matrix from (demand, supply, 1) to q, and to what must not be negative: each slack or multiplier.

    Where one of those grows with K, only its sign counts.
    """
    count, n = rows.shape
    limits = np.eye(count, count - n + 1)
    limits[:, -1] = 0.0
    pull = np.zeros((n, limits.shape[1]))
    pull[:, -1] = 1.0
    # Until the end, the last column is the factor of K.
    inverse = np.linalg.pinv(rows[binding])
    free = np.linalg.svd(rows[binding])[2][len(binding) :].T
    fluxes = inverse @ limits[binding]
    force = free.T @ (pull - costs[:, None] * fluxes)
    force[:, -1] *= np.abs(force[:, -1]).max(initial=0.0) > _ZERO
    fluxes += free @ np.linalg.solve(free.T @ (costs[:, None] * free), force)
    conditions = limits - rows @ fluxes
    conditions[:, -1] /= np.abs(fluxes[:, -1]).max() or 1.0
    conditions[binding] = inverse.T @ (pull - costs[:, None] * fluxes)
    # Rounding grows with the ratio of the priorities, and must not pass for a broken condition.
    rounding = _ZERO / 100 * costs.max()
    grows = np.abs(conditions[:, -1]) > _ZERO + rounding
    conditions[:, -1] = np.sign(conditions[:, -1]) * grows
    conditions[grows, :-1] = 0.0
    conditions /= np.maximum(np.abs(conditions).max(axis=1, keepdims=True), 1.0)
    conditions[:, -1] += rounding
    return np.vstack([fluxes, conditions])
