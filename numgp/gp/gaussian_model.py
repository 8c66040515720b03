"""The one Gaussian model, the default kernels, and the choice between them. docs/kernels.md states all three."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.training import Mode, learn, one_by_one
from numgp.kernels import Kernel, Matern, SquaredExponential
from numgp.kernels.base import stretches

OFFSET_STD = 3.0
"""The prior standard deviation of a field's unknown constant, in spreads: so wide that the readings decide."""

FEW_ROWS = 150
"""So few often leave two modes, one of which takes noise for detail; and a second run of training costs little."""

_ROUGHER = 1.5  # log evidence, on one axis


@dataclass(frozen=True, eq=False)
class GaussianModel(ABC):
    """values = L f + noise, for linear functionals L of independent processes f with these `kernels`.

    theta holds each kernel's `parameters`, and then the logarithm of each noise that is learned. A subclass is a
    solver: it holds L, the values and the noise in the form that makes the likelihood cheap.
    """

    kernels: tuple[Kernel, ...]
    hyperprior: Hyperprior

    @property
    @abstractmethod
    def rows(self) -> int:
        """How many values there are."""

    @abstractmethod
    def likelihood(self, theta: Array) -> Any:
        """-log p(values | theta), for autograd."""

    def likelihoods(self, thetas: Array) -> Array:
        """`likelihood` at each row of thetas."""
        return one_by_one(self.likelihood)(thetas)

    @abstractmethod
    def scan(self) -> Iterable[Array]:
        """Starts for training."""

    @cached_property
    def kernel_parameters(self) -> int:
        return sum(len(kernel.roles) for kernel in self.kernels)

    def kernels_at(self, theta: Array) -> list[Kernel]:
        return kernels_at(self.kernels, theta)

    def best_of(self, starts: Iterable[Array]) -> Mode:
        """The likeliest of some hyperparameters, as they are."""
        thetas = np.unique(self.hyperprior.clip(np.array(list(starts))), axis=0)
        scores = self.likelihoods(thetas) + self.hyperprior.penalty(thetas)
        return Mode(thetas[np.argmin(scores)], float(scores.min()))

    def train(self, starts: Iterable[Array] | None = None) -> Mode:
        starts = self.scan() if starts is None else starts
        # The likelihood grows with the rows, and so does the gain that is worth another step.
        tolerance = max(0.1, self.rows / 1000)
        runs = 2 if self.rows <= FEW_ROWS else 1
        return learn(self.likelihood, self.hyperprior, starts, runs=runs, tolerance=tolerance, batch=self.likelihoods)


def kernels_at(kernels: Sequence[Kernel], theta: Array) -> list[Kernel]:
    """The kernels whose parameters, one after the other, begin theta."""
    return [kernel.with_parameters(theta[part]) for kernel, part in stretches(kernels)]


def default_kernels(derivatives: int = 0) -> list[Kernel]:
    """The default family: a smooth kernel, and a rough one with at least two derivatives and as many as are asked."""
    return [SquaredExponential(), Matern(nu=max(derivatives, 2) + 0.5)]


def margin(axes: int) -> float:
    """The log evidence that it takes to leave the smooth kernel. A rough field needs many more knots on more axes."""
    return _ROUGHER * axes


def preferred(scores: Sequence[float], axes: int) -> int:
    """The rule of choice in a family: the first member, unless a later one's score is lower by the `margin`."""
    return int(np.argmin([score + margin(axes) * bool(index) for index, score in enumerate(scores)]))


def train_family(models: Sequence[GaussianModel], axes: int) -> tuple[int, Mode]:
    """Which of the models of one family is preferred, and its mode. Those that have no chance are not trained."""
    modes = [models[0].train()]
    for model in models[1:]:
        # A Matérn kernel that looks like a squared exponential has a longer length scale.
        near = model.hyperprior.ladder(modes[0].theta, lengthscale=[1.3, 2, 3, 6], amplitude=[1.2], noise=[1, 0.7])
        glance = model.best_of(near)
        # From the best of those starts, training gains about a fiftieth for each row at most.
        has_chance = glance.score - model.rows / 50 < modes[0].score - margin(axes)
        modes.append(model.train([glance.theta]) if has_chance else glance)
    chosen = preferred([mode.score for mode in modes], axes)
    return chosen, modes[chosen]
