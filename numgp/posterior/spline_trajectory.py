"""What marching leaves behind: spline weights that are polynomials in time over each step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from numgp.arrays import Array, Orders, Points
from numgp.posterior.distribution import Form
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis, design_matrix

Mesh = tuple[Axis, ...]


@dataclass(frozen=True)
class Blocks:
    """How a vector of weights stands for the fields.

    The vector is a row of blocks, each the weights of a spline on the mesh, or one number if the block is `uniform`.
    Each of the `outputs` is a sum of (factor, block, derivative orders): u = ψ_y + U has two terms.
    """

    coordinates: tuple[str, ...]
    uniform: tuple[bool, ...]
    outputs: Mapping[str, tuple[tuple[float, int, Orders], ...]]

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


@dataclass(frozen=True, eq=False)
class Segment:
    """One step, from `start` to `start + step`.

    `values` has the shape (weights, nodes, columns), and is interpolated between the times `start + step * nodes`.
    Column 0 is the mean. The others are a factor of the covariance, in the leading latent variables of an `epoch`.
    """

    mesh: Mesh
    start: float
    step: float
    nodes: Array
    values: Array
    epoch: int = 0

    def weights(self, times: Array, order: int = 0) -> Array:
        """The share of each node in a time derivative at these times, shape (times, nodes)."""
        return lagrange(self.nodes, (times - self.start) / self.step, order) / self.step**order

    def at(self, time: float, order: int = 0) -> Array:
        """The columns at one time, shape (weights, columns)."""
        return self.weights(np.array([time]), order)[0] @ self.values


@dataclass(frozen=True, eq=False)
class Track:
    """A run: its segments, and the time at which each ends."""

    blocks: Blocks
    segments: tuple[Segment, ...]
    ends: Array

    def locate(self, times: Array) -> Array:
        """The segment of each time. The end of a step, to within rounding, belongs to that step."""
        return np.minimum(np.searchsorted(self._limits, times), len(self.segments) - 1)

    def columns(self, form: Form, points: Points) -> Iterator[tuple[Segment, Array, Array]]:
        """For each segment in use: the indices of its points, and every column of a form there, shape (p, columns)."""
        for index, chosen in groups(self.locate(points[TIME])):
            segment = self.segments[index]
            times, places = points[TIME][chosen], [points[name][chosen] for name in self.blocks.coordinates]
            slices = self.blocks.slices(segment.mesh)
            total = np.zeros((chosen.size, segment.values.shape[2]))
            for jet, coefficient in form.items():
                for factor, block, orders, in_time in self.blocks.terms(jet):
                    matrix = design_matrix(self.blocks.axes(block, segment.mesh), places, orders)
                    values = segment.values[slices[block]]
                    if times.min() == times.max():
                        part = matrix @ (segment.weights(times[:1], in_time)[0] @ values)
                    else:
                        shares = segment.weights(times, in_time).T
                        part = sum(share[:, None] * (matrix @ values[:, node]) for node, share in enumerate(shares))
                    total += (factor * coefficient[chosen])[:, None] * part
            yield segment, chosen, total

    def mean(self, form: Form, points: Points) -> Array:
        """Column 0 of a form, shape (p,)."""
        mean = np.zeros(len(points[TIME]))
        for _, chosen, columns in self.columns(form, points):
            mean[chosen] = columns[:, 0]
        return mean

    @cached_property
    def _limits(self) -> Array:
        return self.ends + 1e-6 * np.array([segment.step for segment in self.segments])


def groups(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct label, with the indices at which it stands."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def lagrange(nodes: Array, at: Array, order: int = 0) -> Array:
    """A derivative of each Lagrange polynomial of the nodes, shape (at, nodes)."""
    coefficients = _lagrange_coefficients(tuple(nodes.tolist()), order)
    return (at[:, None] - 0.5) ** np.arange(len(coefficients)) @ coefficients


@lru_cache(maxsize=256)
def _lagrange_coefficients(nodes: Sequence[float], order: int) -> Array:
    # Powers about the middle of the step are far better conditioned than those about its start.
    inverse = np.linalg.inv(np.vander(np.array(nodes) - 0.5, increasing=True))
    return np.polynomial.polynomial.polyder(inverse, order)
