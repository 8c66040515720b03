"""How the covariance factor of a long run is kept narrow."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from numgp.arrays import Array

# Fewer spent columns than this cost less to carry than to merge.
_SPARE = 32
# The same where they are dear. There a merger must leave the share `_WORTH` at most, since each drops some variance.
_FEW, _WORTH = 4, 0.8


class ActiveLatents:
    """Which latent each column of the factor stands for.

    A latent of a long record gets a column when it begins to act. Those that have ceased to act are from time to time
    merged into as few columns as hold their effect, so the cost of a run is linear in its length. A direction
    is then dropped if it is below the share `negligible` of the whole factor.

    Where columns `are_dear`, that is tried at every step, and the share is that of all dropped directions together.
    """

    def __init__(self, lifetimes: Array, negligible: float = 1e-6, are_dear: bool = False) -> None:
        self.lifetimes, self.negligible, self.are_dear = lifetimes, negligible, are_dear
        self._waiting = np.argsort(lifetimes[:, 0], kind="stable")
        self.ids = np.empty(0, int)
        self._merged_rank: int | None = None

    def admit(self, time: float) -> None:
        if self._waiting.size and self.lifetimes[self._waiting[0], 0] <= time:
            count = np.searchsorted(self.lifetimes[self._waiting, 0], time, side="right")
            self.ids, self._waiting = np.append(self.ids, self._waiting[:count]), self._waiting[count:]

    def add(self, count: int) -> None:
        """Columns for latents that are no input's, and act in one step only."""
        self.ids = np.append(self.ids, np.full(count, -1))

    def shrink(self, factors: Callable[[], Iterable[Array]], time: float) -> Array | None:
        """If it pays, merge the latents that ceased to act before this time. `factors` gives one (n, ids) a field.

        Returns the orthonormal matrix that takes the old columns to the new.
        """
        if self.ids.size <= (_FEW if self.are_dear else _SPARE):
            return None
        spent = np.append(self.lifetimes[:, 1], -np.inf)[self.ids] < time
        if self._merged_rank is None:
            self._merged_rank = int(np.sum(spent & (self.ids >= 0)))
        if spent.sum() <= (_FEW if self.are_dear else 1.5 * self._merged_rank + _SPARE):
            return None
        if self.are_dear:
            grams = (factor.T @ factor for factor in factors())
            gram = sum((item / item.trace() for item in grams if item.any()), np.zeros((spent.size,) * 2))
            variances, vectors = np.linalg.eigh(gram[np.ix_(spent, spent)])
            rank, directions = int(np.sum(np.cumsum(variances) > self.negligible**2)), vectors.T[::-1]
            if rank > _WORTH * spent.sum():
                return None
        else:
            rows = [factor[:, spent] / size for factor in factors() if (size := np.linalg.norm(factor))]
            _, strengths, directions = np.linalg.svd(np.vstack([np.zeros(spent.sum()), *rows]), full_matrices=False)
            self._merged_rank = rank = int(np.sum(strengths > self.negligible))
        alive = int(np.sum(~spent))
        link = np.zeros((spent.size, rank + alive))
        link[spent, :rank] = directions[:rank].T
        link[~spent, rank:] = np.eye(alive)
        self.ids = np.append(np.full(rank, -1), self.ids[~spent])
        return link
