"""The error of steps and meshes, as further standard normal variables of a posterior."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from numgp.arrays import Array, Points
from numgp.posterior.distribution import Form
from numgp.posterior.trajectory import Trajectory, member_values, unit
from numgp.problem.symbols import Jet


class DiscretisationError(ABC):
    """It takes `count` variables. If it `is_linear` in them, it leaves the mean of balanced draws alone."""

    is_linear: ClassVar[bool]

    @property
    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def draw(self, batches: Sequence[Trajectory], members: Array, jet: Jet, points: Points, scores: Array) -> Array:
        """A jet in these members, each with the error that its row of scores (members, count) gives it."""

    def kept(self, times: Array) -> DiscretisationError:
        """The error for a solution that keeps only these times."""
        return self


@dataclass(frozen=True, eq=False)
class Difference(DiscretisationError):
    """The signed difference between the values of a `reference` run and of a `run`, times one variable."""

    run: Trajectory
    reference: Trajectory
    scales: Mapping[str, float] = field(default_factory=dict)

    is_linear: ClassVar[bool] = True

    @property
    def count(self) -> int:
        return 1

    def at(self, form: Form, points: Points) -> Array:
        """The factor of a form's error, shape (p, count)."""
        return np.column_stack([self.reference.mean(form, points) - self.run.mean(form, points)])

    def draw(self, batches: Sequence[Trajectory], members: Array, jet: Jet, points: Points, scores: Array) -> Array:
        return member_values(batches, members, jet, points) + scores @ self.at(unit(jet, points), points).T

    def kept(self, times: Array) -> Difference:
        run, reference = (item if item.kept_only else item.kept(times) for item in (self.run, self.reference))
        return replace(self, run=run, reference=reference)
