"""What one step hands to the next, and how its covariance factor is kept narrow."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.system import System
from numgp.posterior.spline_trajectory import StepPolynomial
from numgp.posterior.trajectory import Mesh

# A direction of the factor is dropped below this share of the largest.
_NEGLIGIBLE = 1e-6
# Fewer spent columns than this cost less to carry than to merge.
_SPARE = 32


@dataclass(frozen=True)
class History:
    """Past states (size, past, columns), newest first, `lags` before now, and what is watched of the `last` step.

    All past states share their latent variables, so the covariance between them is kept.
    """

    mesh: Mesh
    lags: list[float]
    states: Array
    last: StepPolynomial | None

    def with_columns(self, columns: int) -> History:
        """With zero columns for latents that have not acted yet."""
        missing = columns - self.states.shape[2]
        if not missing:
            return self
        return replace(self, states=np.pad(self.states, ((0, 0), (0, 0), (0, missing))).copy())

    def after(self, polynomial: StepPolynomial, depth: int) -> History:
        states = polynomial.values[:, -1:]
        if depth > 1:
            states = np.concatenate([states, self.states[:, : depth - 1]], axis=1).copy()
        last = StepPolynomial(
            self.mesh, polynomial.start, polynomial.step, polynomial.nodes, polynomial.values[:, :, :2]
        )
        return History(self.mesh, [0.0, *(lag + polynomial.step for lag in self.lags[: depth - 1])], states, last)

    def newest_only(self) -> History:
        """After a jump in a known function, the past says nothing of the future's shape."""
        return History(self.mesh, self.lags[:1], self.states[:, :1], None)


class ActiveLatents:
    """Which latent each column of the factor stands for.

    A latent of a long record gets a column when it begins to act. Those that have ceased to act are from time to time
    merged into as few columns as hold their effect, so the cost of a run is linear in its length.
    """

    def __init__(self, lifetimes: Array) -> None:
        self.lifetimes = lifetimes
        self._waiting = np.argsort(lifetimes[:, 0], kind="stable")
        self.ids = np.empty(0, int)
        self._settled: int | None = None

    def admit(self, time: float) -> None:
        if self._waiting.size and self.lifetimes[self._waiting[0], 0] <= time:
            count = np.searchsorted(self.lifetimes[self._waiting, 0], time, side="right")
            self.ids, self._waiting = np.append(self.ids, self._waiting[:count]), self._waiting[count:]

    def shrink(self, history: History, system: System, time: float) -> tuple[History, Array] | None:
        """If it pays: the history with fewer columns, and the orthonormal matrix that takes the old ones to them."""
        if self.ids.size <= _SPARE:
            return None
        spent = np.append(self.lifetimes[:, 1], -np.inf)[self.ids] < time - history.lags[-1]
        if self._settled is None:
            self._settled = int(np.sum(spent & (self.ids >= 0)))
        if spent.sum() <= 1.5 * self._settled + _SPARE:
            return None
        factor, rows = history.states[:, :, 2:], []
        for unknown, part in zip(system.unknowns, system.blocks.slices(history.mesh), strict=True):
            if unknown.evolves and (size := np.linalg.norm(factor[part])):
                rows.append(factor[part].reshape(-1, spent.size)[:, spent] / size)
        _, strengths, directions = np.linalg.svd(np.vstack([np.zeros(spent.sum()), *rows]), full_matrices=False)
        self._settled = rank = int(np.sum(strengths > _NEGLIGIBLE))
        link = np.zeros((spent.size, rank + np.sum(~spent)))
        link[spent, :rank] = directions[:rank].T
        link[~spent, rank:] = np.eye(link.shape[1] - rank)
        self.ids = np.append(np.full(rank, -1), self.ids[~spent])
        return replace(history, states=np.concatenate([history.states[:, :, :2], factor @ link], axis=2).copy()), link
