"""What one step hands to the next."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.system import System
from numgp.posterior.spline_trajectory import StepPolynomial
from numgp.posterior.trajectory import Mesh


@dataclass(frozen=True)
class History:
    """Past states (size, past, columns), newest first, `lags` before now, and what is watched of the `last` step.

    All past states share their latent variables, so the covariance between them is kept. A transfer keeps the
    integral of a field, but not that of a formula. So the `totals` (past, blocks) of such a one may be carried too.
    """

    mesh: Mesh
    lags: list[float]
    states: Array
    last: StepPolynomial | None
    totals: Array | None = None

    def with_columns(self, columns: int) -> History:
        """With zero columns for latents that have not acted yet."""
        missing = columns - self.states.shape[2]
        if not missing:
            return self
        return replace(self, states=np.pad(self.states, ((0, 0), (0, 0), (0, missing))).copy())

    def after(self, polynomial: StepPolynomial, depth: int, totals: Array | None) -> History:
        states = polynomial.values[:, -1:]
        if depth > 1:
            states = np.concatenate([states, self.states[:, : depth - 1]], axis=1).copy()
        last = StepPolynomial(
            self.mesh, polynomial.start, polynomial.step, polynomial.nodes, polynomial.values[:, :, :2]
        )
        lags = [0.0, *(lag + polynomial.step for lag in self.lags[: depth - 1])]
        return History(self.mesh, lags, states, last, totals)

    def newest_only(self) -> History:
        """After a jump in a known function, the past says nothing of the future's shape."""
        return History(self.mesh, self.lags[:1], self.states[:, :1], None, self.totals)

    def factors(self, system: System) -> list[Array]:
        """The factor of each block that evolves, with its past states one below another."""
        parts = zip(system.unknowns, system.blocks.slices(self.mesh), strict=True)
        return [
            self.states[part, :, 2:].reshape(-1, self.states.shape[2] - 2) for unknown, part in parts if unknown.evolves
        ]

    def linked(self, link: Array) -> History:
        """In the latents linkᵀ z."""
        return replace(
            self, states=np.concatenate([self.states[:, :, :2], self.states[:, :, 2:] @ link], axis=2).copy()
        )
