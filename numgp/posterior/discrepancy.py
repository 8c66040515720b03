"""What a model error adds to the solution of the equations, and to the readings of sensors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numgp.arrays import Array, Points
from numgp.gp.random_field import RandomField
from numgp.inputs.forcings import forcing_jet
from numgp.posterior.distribution import Form
from numgp.posterior.trajectory import BlockLayout, Trajectory
from numgp.posterior.windows import LatentWindow, window_moves
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis


class Discrepancy(ABC):
    """It is linear in weights, which are `mean + root @ ω` in latents that all windows share."""

    mean: Array
    root: Array

    @property
    def free(self) -> int:
        """How many latents it has to itself."""
        return 0

    @abstractmethod
    def at(self, blocks: BlockLayout, form: Form, points: Points) -> tuple[Array, Array, Array]:
        """The mean of a form of it, its factor in the shared latents, and that in its `free` ones."""


@dataclass(frozen=True, eq=False)
class Response(Discrepancy):
    """What a forcing does to the fields. The weights are those of the forcing, and the latents of the `trajectory`.

    The equations of these `names` have one each, on splines along the `axes`.
    """

    trajectory: Trajectory
    windows: tuple[LatentWindow, ...]
    names: tuple[str, ...]
    axes: Mapping[str, Axis]
    mean: Array
    root: Array

    def at(self, blocks: BlockLayout, form: Form, points: Points) -> tuple[Array, Array, Array]:
        total, fields = np.zeros((len(points[TIME]), 1 + self.root.shape[1])), of_fields(form)
        for window, chosen, columns in self.trajectory.columns(fields, points) if fields else ():
            total[chosen] = columns[:, 1:] @ self._moves[window][: columns.shape[1] - 1]
        for jet, rows in zip(
            map(forcing_jet, self.names), np.split(np.arange(self.mean.size), len(self.names)), strict=True
        ):
            if jet in form:
                basis = RandomField.known(tuple(self.axes), tuple(self.axes.values()), self.mean[rows]).basis(points)
                total += form[jet][:, None] * (basis @ np.column_stack([self.mean[rows], self.root[rows]]))
        return total[:, 0], total[:, 1:], total[:, :0]

    @cached_property
    def _moves(self) -> list[Array]:
        return window_moves(self.windows, np.column_stack([self.mean, self.root]))


@dataclass(frozen=True, eq=False)
class Offsets(Discrepancy):
    """The `jet` that the sensors at these `places` add to their readings. Elsewhere it is zero."""

    jet: Jet
    places: Points
    mean: Array
    root: Array

    def at(self, blocks: BlockLayout, form: Form, points: Points) -> tuple[Array, Array, Array]:
        total = np.zeros((len(points[TIME]), 1 + self.root.shape[1]))
        if self.jet in form and self.mean.size:
            sensors = sensor_at(self.places, points)
            total = (form[self.jet] * (sensors >= 0))[:, None] * np.column_stack([self.mean, self.root])[sensors]
        return total[:, 0], total[:, 1:], total[:, :0]


def sensor_jet(name: str) -> Jet:
    """The offsets of the sensors of a set of readings. No name that a user can type has a space in it."""
    return Jet("offsets of " + name.replace("'", ""))


def of_fields(form: Form) -> Form:
    others = sensor_jet("").name, forcing_jet("").name
    return {jet: factor for jet, factor in form.items() if not jet.name.startswith(others)}


def sensor_at(places: Points, points: Points) -> Array:
    """For each point, the number of the place at which it lies but for rounding, or -1."""
    is_there = np.ones((len(points[TIME]), max(map(len, places.values()), default=1)), bool)
    for name, line in places.items():
        is_there &= np.abs(points[name][:, None] - line) <= 1e-7 * (np.ptp(line) or np.abs(line).max())
    return np.where(is_there.any(axis=1), is_there.argmax(axis=1), -1)


def latent_count(discrepancies: Sequence[Discrepancy]) -> int:
    """The latents that the discrepancies share, and then the free ones of each."""
    return sum(item.root.shape[1] for item in discrepancies[:1]) + sum(item.free for item in discrepancies)


def summed(
    discrepancies: Sequence[Discrepancy], blocks: BlockLayout, form: Form, points: Points
) -> tuple[Array, Array]:
    """What they add to a form: a mean, and a factor in their latents."""
    count = len(points[TIME])
    offset, factor = np.zeros(count), np.zeros((count, latent_count(discrepancies)))
    start = factor.shape[1] - sum(item.free for item in discrepancies)
    for item in discrepancies:
        added, seen, free = item.at(blocks, form, points)
        offset += added
        factor[:, : seen.shape[1]] += seen
        factor[:, start : (start := start + item.free)] = free
    return offset, factor
