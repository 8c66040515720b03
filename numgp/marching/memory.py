"""What one step hands to the next, and how its covariance factor is kept narrow."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.marching.formula import Formula
from numgp.marching.mesh import transfer
from numgp.marching.system import System
from numgp.posterior.spline_trajectory import Blocks, Mesh, Segment

# A direction of the factor is dropped below this share of the largest.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Memory:
    """Past states (size, past, columns), newest first, `lags` before now; and the `last` step's mean and witness.

    All past states share their latent variables, so the covariance between them is kept.
    """

    mesh: Mesh
    lags: Array
    history: Array
    last: Segment | None

    def moved(self, blocks: Blocks, mesh: Mesh) -> Memory:
        if mesh is self.mesh:
            return self
        arrays = [self.history] if self.last is None else [self.history, self.last.values]
        moved = transfer(blocks, np.hstack([array.reshape(len(array), -1) for array in arrays]), self.mesh, mesh)
        split = self.history[0].size
        last = self.last and replace(
            self.last, mesh=mesh, values=moved[:, split:].reshape(-1, *self.last.values.shape[1:])
        )
        return Memory(mesh, self.lags, moved[:, :split].reshape(-1, *self.history.shape[1:]), last)

    def widened(self, columns: int) -> Memory:
        """With zero columns for latents that have not acted yet."""
        missing = columns - self.history.shape[2]
        if not missing:
            return self
        return replace(
            self, history=np.concatenate([self.history, np.zeros((*self.history.shape[:2], missing))], axis=2)
        )

    def segment(self, formula: Formula, stages: Array, start: float, dt: float) -> Segment:
        """The polynomial of a step, through past states and stages."""
        past = slice(formula.memory - 1, None, -1)
        nodes = np.append(-self.lags[past] / dt, formula.c[formula.dense])
        values = np.concatenate([self.history[:, past], stages[:, formula.dense]], axis=1)
        return Segment(self.mesh, start, dt, nodes, values)

    def advanced(self, segment: Segment, depth: int) -> Memory:
        history = np.concatenate([segment.values[:, -1:], self.history[:, : depth - 1]], axis=1)
        last = Segment(self.mesh, segment.start, segment.step, segment.nodes, segment.values[:, :, :2])
        return Memory(self.mesh, np.append(0.0, self.lags[: depth - 1] + segment.step), history, last)

    def restarted(self) -> Memory:
        """After a jump in a known function, the past says nothing of the future's shape."""
        return Memory(self.mesh, self.lags[:1], self.history[:, :1], None)


class Ledger:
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

    def add_spent(self, count: int) -> None:
        self.ids = np.append(self.ids, np.full(count, -1))

    def shrink(self, memory: Memory, system: System, time: float) -> tuple[Memory, Array] | None:
        """If it pays: the memory with fewer columns, and the orthonormal matrix that takes the old ones to them."""
        spent = np.append(self.lifetimes[:, 1], -np.inf)[self.ids] < time - memory.lags[-1]
        if self._settled is None:
            self._settled = int(np.sum(spent & (self.ids >= 0)))
        if spent.sum() <= 1.5 * self._settled + 32:
            return None
        factor, rows = memory.history[:, :, 2:], []
        for unknown, part in zip(system.unknowns, system.blocks.slices(memory.mesh), strict=True):
            if unknown.evolves and (size := np.linalg.norm(factor[part])):
                rows.append(factor[part].reshape(-1, spent.size)[:, spent] / size)
        _, strengths, directions = np.linalg.svd(np.vstack([np.zeros(spent.sum()), *rows]), full_matrices=False)
        self._settled = rank = int(np.sum(strengths > _NEGLIGIBLE))
        link = np.zeros((spent.size, rank + np.sum(~spent)))
        link[spent, :rank] = directions[:rank].T
        link[~spent, rank:] = np.eye(np.sum(~spent))
        self.ids = np.append(np.full(rank, -1), self.ids[~spent])
        return replace(memory, history=np.concatenate([memory.history[:, :, :2], factor @ link], axis=2)), link
