"""What one step hands to the next."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.mesh import transfer
from numgp.engines.galerkin.step_formula import StepFormula
from numgp.engines.galerkin.system import System
from numgp.posterior.spline_trajectory import StepPolynomial
from numgp.posterior.trajectory import BlockLayout, Mesh


@dataclass(frozen=True)
class History:
    """Past states (size, past, columns), newest first, `lags` before now, and what is watched of the `last` step.

    All past states share their latent variables, so the covariance between them is kept.
    """

    mesh: Mesh
    lags: Array
    states: Array
    last: StepPolynomial | None

    def on_mesh(self, blocks: BlockLayout, mesh: Mesh) -> History:
        if mesh is self.mesh:
            return self
        arrays = [self.states] if self.last is None else [self.states, self.last.values]
        moved = transfer(blocks, np.hstack([array.reshape(len(array), -1) for array in arrays]), self.mesh, mesh)
        split = self.states[0].size
        last = self.last and replace(
            self.last, mesh=mesh, values=moved[:, split:].reshape(-1, *self.last.values.shape[1:])
        )
        return History(mesh, self.lags, moved[:, :split].reshape(-1, *self.states.shape[1:]), last)

    def with_columns(self, columns: int) -> History:
        """With zero columns for latents that have not acted yet."""
        missing = columns - self.states.shape[2]
        if not missing:
            return self
        return replace(self, states=np.concatenate([self.states, np.zeros((*self.states.shape[:2], missing))], axis=2))

    def polynomial(self, formula: StepFormula, stages: Array, start: float, dt: float) -> StepPolynomial:
        """The polynomial of a step, through past states and stages."""
        past = slice(formula.memory - 1, None, -1)
        nodes = np.append(-self.lags[past] / dt, formula.c[formula.dense])
        values = np.concatenate([self.states[:, past], stages[:, formula.dense]], axis=1)
        return StepPolynomial(self.mesh, start, dt, nodes, values)

    def after(self, polynomial: StepPolynomial, depth: int) -> History:
        states = np.concatenate([polynomial.values[:, -1:], self.states[:, : depth - 1]], axis=1)
        last = StepPolynomial(
            self.mesh, polynomial.start, polynomial.step, polynomial.nodes, polynomial.values[:, :, :2]
        )
        return History(self.mesh, np.append(0.0, self.lags[: depth - 1] + polynomial.step), states, last)

    def newest_only(self) -> History:
        """After a jump in a known function, the past says nothing of the future's shape."""
        return History(self.mesh, self.lags[:1], self.states[:, :1], None)

    def factors(self, system: System) -> list[Array]:
        """The factor of each block that evolves, with its past states one below another."""
        parts = zip(system.unknowns, system.blocks.slices(self.mesh), strict=True)
        return [np.concatenate(self.states[part, :, 2:]) for unknown, part in parts if unknown.evolves]

    def linked(self, link: Array) -> History:
        """In the latents linkᵀ z."""
        return replace(self, states=np.concatenate([self.states[:, :, :2], self.states[:, :, 2:] @ link], axis=2))
