"""How the covariance factor of a long run is kept narrow."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from numgp.arrays import Array

# Fewer spent columns than this cost less to carry than to merge.
_SPARE = 32


class ActiveLatents:
    """Which latent each column of the factor stands for.

    A latent of a long record gets a column when it begins to act. Those that have ceased to act are from time to time
    merged into as few columns as hold their effect, so the cost of a run is linear in its length. A direction
    is then dropped if it is below the share `negligible` of the whole factor.
    """

    def __init__(self, lifetimes: Array, negligible: float = 1e-6) -> None:
        self.lifetimes, self.negligible = lifetimes, negligible
        self._waiting = np.argsort(lifetimes[:, 0], kind="stable")
        self.ids = np.empty(0, int)
        self._settled: int | None = None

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
        if self.ids.size <= _SPARE:
            return None
        spent = np.append(self.lifetimes[:, 1], -np.inf)[self.ids] < time
        if self._settled is None:
            self._settled = int(np.sum(spent & (self.ids >= 0)))
        if spent.sum() <= 1.5 * self._settled + _SPARE:
            return None
        rows = [factor[:, spent] / size for factor in factors() if (size := np.linalg.norm(factor))]
        _, strengths, directions = np.linalg.svd(np.vstack([np.zeros(spent.sum()), *rows]), full_matrices=False)
        self._settled = rank = int(np.sum(strengths > self.negligible))
        alive = int(np.sum(~spent))
        link = np.zeros((spent.size, rank + alive))
        link[spent, :rank] = directions[:rank].T
        link[~spent, rank:] = np.eye(alive)
        self.ids = np.append(np.full(rank, -1), self.ids[~spent])
        return link
