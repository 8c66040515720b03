"""Readings less their prediction, and the prediction's derivative, as a function of the latents."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import Engine, Resolution, Stopped
from numgp.errors import InputError
from numgp.inference.observations import Observed, compare, jacobian
from numgp.inputs.latents import Inputs
from numgp.threads import in_parallel

Model = Callable[[Array], tuple[Array, Array]]
"""Latents to the residuals, and to the derivative of the predicted readings."""


@dataclass(frozen=True)
class ExactResiduals:
    """Each call is a run."""

    engine: Engine
    inputs: Inputs
    resolution: Resolution
    sets: Sequence[Observed]

    def __call__(self, latents: Array) -> tuple[Array, Array]:
        run = self.engine.run(self.inputs.at(latents), self.resolution)
        comparisons = compare(self.sets, run)
        residuals = np.concatenate([item.residuals for item in comparisons])
        return residuals, jacobian(comparisons, run, np.eye(latents.size))


@dataclass(frozen=True)
class QuadraticResiduals:
    """r - J d - dᵀH d / 2 at the distance d from a `centre`; J is (readings, latents), and H has a further axis."""

    centre: Array
    residuals: Array
    jacobian: Array
    hessian: Array

    @classmethod
    def about(cls, model: Model, centre: Array, root: Array) -> QuadraticResiduals | None:
        """H is from the Jacobians at ± each column of `root`. None if a run fails there."""
        try:
            (residuals, jacobian), *others = in_parallel(
                [partial(model, centre + move) for move in (0 * centre, *root.T, *-root.T)]
            )
        except (Stopped, InputError) as failure:
            if isinstance(failure, Stopped) and failure.is_final:
                raise
            return None
        ahead, behind = np.split(np.stack([slopes for _, slopes in others], axis=2), 2, axis=2)
        hessian = (ahead - behind) / 2 @ np.linalg.inv(root)
        return cls(centre, residuals, jacobian, (hessian + hessian.swapaxes(1, 2)) / 2)

    def __call__(self, latents: Array) -> tuple[Array, Array]:
        move = latents - self.centre
        change = (self.hessian.reshape(-1, move.size) @ move).reshape(self.jacobian.shape)
        return self.residuals - (self.jacobian + change / 2) @ move, self.jacobian + change
