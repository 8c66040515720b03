"""The kernels' hyperparameters and the learned noises of a fit, as one vector."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import autograd.numpy as anp
import numpy as np

from numgp.arrays import Array
from numgp.gp.gaussian_model import kernels_at
from numgp.gp.hyperprior import Hyperprior
from numgp.posterior.prior import Prior

_PER_CELL = 2.0  # collocation points in a cell of one length scale: with fewer, the fit slips between them


@dataclass(frozen=True, eq=False)
class HyperparameterSpace:
    """theta holds the logarithms of each process's free hyperparameters, and then those of the named `noises`."""

    prior: Prior
    noises: tuple[str, ...]
    hyperprior: Hyperprior

    def sparseness(self, theta: Array, points: int) -> Any:
        """A penalty on length scales so short that equations at this many points would not hold between them."""
        total, used = 0.0, 0
        for process in self.prior.processes.values():
            kernel = process.kernel
            lengths = used + np.flatnonzero(np.array(kernel.roles) == "lengthscale")
            used += len(kernel.roles)
            if points and len(lengths) and "period" not in kernel.roles:
                # The typical length scale is a quarter of the box.
                in_widths = anp.mean(theta[lengths] - self.hyperprior.centres[lengths]) - np.log(4)
                per_cell = np.log(points) + len(process.box) * in_widths
                total = total + points * anp.maximum(np.log(_PER_CELL) - per_cell, 0.0) ** 2
        return total


@dataclass(frozen=True, eq=False)
class Setting:
    """What is learned: the hyperparameters theta, and the normal score of each scalar."""

    space: HyperparameterSpace
    theta: Array
    scores: Array

    @cached_property
    def prior(self) -> Prior:
        prior = self.space.prior
        return prior.with_kernels(kernels_at([process.kernel for process in prior.processes.values()], self.theta))

    @property
    def noise_std(self) -> dict[str, float]:
        return dict(zip(self.space.noises, np.exp(self.theta[self.space.hyperprior.roles == "noise"]), strict=True))
