"""What an engine leaves behind: columns of the fields, as functions of space and time."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from numgp.arrays import Array, Orders, Points, groups
from numgp.errors import InputError
from numgp.posterior.distribution import Form
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis

Mesh = tuple[Axis, ...]


@dataclass(frozen=True)
class BlockLayout:
    """How a vector of weights stands for the fields.

    The vector is a row of blocks, each the weights of a spline on the mesh, or one number if the block is `uniform`.
    Each of the `outputs` is a sum of (factor, block, derivative orders): u = ψ_y + U has two terms.
    """

    coordinates: tuple[str, ...]
    uniform: tuple[bool, ...]
    outputs: Mapping[str, tuple[tuple[float, int, Orders], ...]]

    @classmethod
    def plain(cls, coordinates: tuple[str, ...], fields: Sequence[str]) -> BlockLayout:
        """One block for each field."""
        outputs = {name: ((1.0, block, (0,) * len(coordinates)),) for block, name in enumerate(fields)}
        return cls(coordinates, (False,) * len(fields), outputs)

    def axes(self, block: int, mesh: Mesh) -> Mesh:
        return tuple(Axis(axis.breaks[[0, -1]], degree=0) for axis in mesh) if self.uniform[block] else mesh

    def slices(self, mesh: Mesh) -> list[slice]:
        size, start, slices = math.prod(axis.size for axis in mesh), 0, []
        for uniform in self.uniform:
            slices.append(slice(start, start := start + (1 if uniform else size)))
        return slices

    def terms(self, jet: Jet) -> list[tuple[float, int, Orders, int]]:
        """A jet as a sum of (factor, block, orders in space, order in time)."""
        name, in_time = jet.name, jet.by.count(TIME)
        if in_time and (velocity := str(Jet(name, (TIME,)))) in self.outputs:
            name, in_time = velocity, in_time - 1
        more = jet.orders(self.coordinates)
        return [
            (factor, block, tuple(a + b for a, b in zip(orders, more, strict=True)), in_time)
            for factor, block, orders in self.outputs[name]
        ]


class Trajectory(ABC):
    """The columns are a run's values and then their derivatives by the latents of a window, or else several members.

    If it is `kept_only`, a trajectory holds nothing between its `times`.
    """

    blocks: BlockLayout
    kept_only: bool

    @property
    @abstractmethod
    def times(self) -> Array:
        """The start and the end of each step, or the times that were kept."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns at the end."""

    @abstractmethod
    def columns(self, form: Form, points: Points) -> Iterator[tuple[int, Array, Array]]:
        """For each part of the points: its latent window, its indices, and a form there, shape (p, columns)."""

    @abstractmethod
    def last_columns(self) -> tuple[int, list[Array]]:
        """The window of the end, and the weights (n, columns) of each block there."""

    @abstractmethod
    def last_mesh(self, name: str) -> Mesh:
        """Splines that hold a field at the end."""

    @abstractmethod
    def first_column(self) -> Trajectory:
        """The values alone."""

    @abstractmethod
    def scaled(self, factor: float) -> Trajectory:
        """With all columns times a factor."""

    @abstractmethod
    def kept(self, times: Array) -> Trajectory:
        """The trajectory at these times and its last, and nothing between."""

    @abstractmethod
    def check(self, jets: Sequence[Jet], points: Points) -> None:
        """Raise `InputError` unless these jets are held at these points."""

    def artificial_points(self, time: float) -> Points:
        """Where the artificial data lie at this time, if they are worth showing."""
        return {}

    def breaks(self, axis: str, time: float) -> Array:
        """Places along a coordinate between which every field is smooth at this time."""
        if axis == TIME:
            return self.times
        if sites := self.artificial_points(time):
            return sites[axis]
        index = self.blocks.coordinates.index(axis)
        return np.concatenate([self.last_mesh(name)[index].edges for name in self.blocks.outputs])

    def values(self, form: Form, points: Points, chosen: Array) -> Array:
        """Some columns of a form that every step has, shape (chosen, p)."""
        values = np.zeros((len(points[TIME]), chosen.size))
        for _, rows, columns in self.columns(form, points):
            values[rows] = columns[:, chosen]
        return values.T

    def mean(self, form: Form, points: Points) -> Array:
        """Column 0 of a form, shape (p,)."""
        return self.values(form, points, np.zeros(1, int))[0]


def unit(jet: Jet, points: Points) -> Form:
    return {jet: np.ones(len(points[TIME]))}


def by_batch(batches: Sequence[Trajectory], members: Array) -> Iterator[tuple[Trajectory, Array, Array]]:
    """Members are numbered through the batches. For each batch in use: its members' places, and their columns."""
    firsts = np.cumsum([0, *(batch.width for batch in batches)])
    for number, places in groups(np.searchsorted(firsts, members, side="right") - 1):
        yield batches[number], places, members[places] - firsts[number]


def member_values(batches: Sequence[Trajectory], members: Array, jet: Jet, points: Points) -> Array:
    """A jet in these members, shape (members, p)."""
    values = np.empty((members.size, len(points[TIME])))
    for batch, places, columns in by_batch(batches, members):
        values[places] = batch.values(unit(jet, points), points, columns)
    return values


def refuse_unkept(times: Array) -> None:
    for time in times[:1]:
        raise InputError(f"t = {time:g} was not kept. The kept times are in solution.times; name it in keep=.")
