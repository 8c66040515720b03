"""The priors among which a regression chooses, and one of them as it is trained. docs/regression.md states them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from numgp.arrays import Array
from numgp.gp.function_model import FunctionModel, Sample
from numgp.gp.periods import Season
from numgp.gp.training import Mode
from numgp.kernels import Kernel, Logarithmic, SquaredExponential
from numgp.kernels.base import plain, stretches


@dataclass(frozen=True)
class Family:
    """The user's `kernel` alone, or else the default priors, with so many `derivatives` at least.

    None of those is rough below this many spacings of the readings, the `finest`.
    """

    kernel: Kernel | None = None
    derivatives: int = 0
    periodic: Sequence[bool] = ()
    finest: float = 0.0

    @property
    def is_fixed(self) -> bool:
        return self.kernel is not None and not self.kernel.roles

    @property
    def periods(self) -> list[float]:
        """Those that the user's kernel starts from."""
        kernel = self.kernel or SquaredExponential()
        return np.exp(kernel.parameters[np.array(kernel.roles) == "period"]).tolist() if kernel.roles else []

    def first(self, box: Array) -> Kernel:
        return (self.kernel or SquaredExponential()).periodic_on(box, self.periodic)


# The readings that have fixed a period narrow its doubt once more. Of so many times its variance they leave 0.8,
# and more would let the wave wander within the record.
_SEEN_AGAIN = 4


@dataclass(frozen=True, eq=False)
class Member:
    """A trained model, and its prior's `cost` in log odds."""

    model: FunctionModel
    mode: Mode
    cost: float = 0.0

    @cached_property
    def kernel(self) -> Kernel:
        return self.model.kernels_at(self.mode.theta)[0]

    @cached_property
    def score(self) -> float:
        """-log p(member | readings), up to a constant. By Laplace's approximation, each hyperparameter costs as much as
        the readings narrow it."""
        widths = self.model.hyperprior.scales
        narrowing = np.eye(len(widths)) + widths[:, None] * self.information * widths
        return self.mode.score + np.linalg.slogdet(narrowing)[1] / 2 + self.cost

    @property
    def information(self) -> Array:
        assert self.mode.information is not None
        return self.mode.information

    @property
    def log_noise(self) -> Array:
        return self.mode.theta[self.model.kernel_parameters :]

    @property
    def terms(self) -> tuple[Kernel, ...]:
        return (self.kernel.kernel if isinstance(self.kernel, Logarithmic) else self.kernel).terms

    def on(self, sample: Sample) -> Member:
        """The same member, trained on other rows."""
        model = replace(self.model, sample=sample)
        return replace(self, model=model, mode=model.train([self.mode.theta]))

    def with_drift(self, trained: Member, seasons: Sequence[Season]) -> Kernel:
        """The kernel as it was `trained` in the end, averaged over the doubt that blocks leave in its periods.

        A wave whose frequency has the variance 1 / l² has the covariance cos(ω τ) exp(-τ² / (2 l²)). Blocks share their
        errors in a period, so these may be far larger than their information says. They are at most those of one block,
        and the distance from the periodogram's line shows how large.
        """
        sample, terms = self.model.sample.for_search, []
        blocks, widths = sum(len(level.rows) for level in sample.levels), np.ptp(self.model.table.sites.points, axis=0)
        if blocks == 1:
            return trained.kernel
        for term, part in stretches(trained.kernel.terms):
            is_period = np.array(term.roles) == "period"
            if is_period.any() and not any(getattr(factor, "wrap", None) for factor in term.factors):
                period = np.exp(term.parameters[is_period].min())
                variance = 1 / (self.information.diagonal()[part][is_period].min() + 1)
                apart = min((np.log(each.period / period) ** 2 for each in seasons), default=np.inf)
                doubt = np.sqrt(_SEEN_AGAIN * variance + min(2 * apart, (blocks - 1) * variance))
                lengths = np.maximum(period / (2 * np.pi * doubt), widths / 2)
                term = term * SquaredExponential(lengthscale=plain(lengths), amplitude=1).fixed()
            terms.append(term)
        return reduce(operator.add, terms)
