"""Where the artificial data go: breaks that spread the error of the splines evenly, and so follow the fronts."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.space import Space
from numgp.posterior.trajectory import BlockLayout, Mesh
from numgp.splines import DEGREE, Axis, along

# The best spline misses a function by 2.3e-5 h⁶ |u⁽⁶⁾| in the limit h → 0, and by several times that on coarse meshes.
_ERROR_CONSTANT = 7e-5
_GRADING = 0.3
_MOST_EVEN = 2500
_POWER = 2 * (DEGREE + 1)


def interval_errors(space: Space, columns: Array) -> list[Array]:
    """For each axis and interval, the root-mean-square error of the worst column (size, k)."""
    errors = []
    for index, axis in enumerate(space.mesh):
        (sixth, after, sides), widths = _sixth_derivative(axis), axis.widths
        worst = np.zeros(widths.size)
        for block, unknown in enumerate(space.system.unknowns):
            if unknown.measured is not None:
                tensor = space.tensor(block, columns).swapaxes(0, index)
                squares = (
                    np.square(sixth @ tensor.reshape(len(tensor), -1)).reshape(-1, *tensor.shape[1:]).swapaxes(0, index)
                )
                for other in reversed(range(len(space.mesh))):
                    if other != index:
                        squares = np.tensordot(squares, space.mesh[other].integrals, (other, 0))
                at_edges = squares.max(axis=1)
                error = np.sqrt((at_edges + at_edges[after]) / sides) * widths ** (DEGREE + 1 - unknown.measured)
                worst = np.maximum(worst, _ERROR_CONSTANT * (2 * np.pi) ** unknown.measured * error)
        errors.append(worst)
    return errors


@lru_cache(maxsize=8)
def _sixth_derivative(axis: Axis) -> tuple[Any, Array, Array]:
    """From weights to the jump of the fifth derivative at the start of each interval, per length; each interval's
    successor; and how many of its two edges have such a jump, which an end or a repeated break has not."""
    starts, count = axis.edges[:-1], axis.widths.size
    fifth = axis.matrix(starts + axis.widths / 2, DEGREE)
    is_smooth = axis.breaks.searchsorted(starts, "right") - axis.breaks.searchsorted(starts) == 1
    is_smooth[0] &= axis.periodic
    before, after = np.arange(-1, count - 1), np.arange(1, count + 1) % count
    reach = is_smooth * 2 / (axis.widths + axis.widths[before])
    return (fifth - fifth[before]) * reach[:, None], after, np.maximum(1, 1 * is_smooth + is_smooth[after])


def total_error(axis: Axis, errors: Array) -> float:
    return math.sqrt(axis.widths @ errors**2 / (axis.edges[-1] - axis.edges[0]))


@dataclass(frozen=True, eq=False)
class MeshRules:
    """What every mesh along one axis must respect.

    `layers` holds the ends, and between them the places where a coefficient jumps. There a break stands `repeats`
    times, and so it does at a periodic end if `seam` is set. Between two `guides`, no interval is wider than their gap.
    """

    layers: Array
    repeats: int
    periodic: bool
    seam: bool
    guides: Array
    fewest: int
    narrowest: float

    @property
    def length(self) -> float:
        return float(self.layers[-1] - self.layers[0])

    def first_axis(self, guides: Array, count: int | None) -> Axis:
        """A mesh on which nothing that these further guides show is overlooked."""
        edges = np.union1d(np.union1d(self.guides, guides), self.even_breaks(self.fewest))
        widths = np.minimum(_gaps(guides, edges), self.length / self.fewest)
        return self._place(edges, self._limited(edges, widths), count)

    def even_breaks(self, count: int) -> Array:
        return np.linspace(self.layers[0], self.layers[-1], count + 1)

    def even_axis(self, count: int) -> Axis:
        return self._place(self.layers, np.ones(self.layers.size - 1), count)

    def adapted(self, axis: Axis, errors: Array, target: float, prefers_even: bool) -> Axis:
        """The mesh with the fewest intervals whose total error is near `target`."""
        widths = axis.widths
        loads = (widths * errors**2 / self.length + 1e-300) ** (1 / (_POWER + 1))
        level = (target**2 / loads.sum()) ** (1 / _POWER)
        wanted = self._limited(axis.edges, widths * np.clip(level / loads, 0.25, 2))
        even = (target**2 / (self._roughness(widths, errors) + 1e-300)) ** (1 / _POWER) * widths.mean()
        even = min(max(even, widths.min() / 4), 2 * widths.min(), self.length / self.fewest, np.diff(self.guides).min())
        # An even mesh need not move when a wave does.
        if self.length / even <= max(1.3 * np.sum(widths / wanted), prefers_even * _MOST_EVEN):
            wanted = np.full_like(widths, even)
        return self._place(axis.edges, wanted, None)

    def rearranged(self, axis: Axis, errors: Array) -> Axis:
        """The best mesh with as many intervals; the same one unless the new is clearly better."""
        widths = axis.widths
        loads = (widths * errors**2 / self.length + 1e-300) ** (1 / (_POWER + 1))
        wanted = widths * np.clip(loads.mean() / loads, 0.25, 2)
        for _ in range(2):
            wanted = self._graded(axis.edges, np.maximum(wanted, self.narrowest))
            wanted *= np.sum(widths / wanted) / widths.size
        if total_error(axis, errors * (wanted / widths) ** (DEGREE + 1)) >= 0.3 * total_error(axis, errors):
            return axis
        return self._place(axis.edges, wanted, widths.size)

    def refined(self, axis: Axis, factor: float) -> Axis:
        return self._place(axis.edges, axis.widths / factor, None)

    def intervals_for(self, splines: int) -> int:
        """How many intervals give this number of splines."""
        return splines - (0 if self.periodic else DEGREE) - (self.repeats - 1) * (self.layers.size - 2 + self.seam)

    def _roughness(self, widths: Array, errors: Array) -> float:
        return float(widths @ (errors * (widths.mean() / widths) ** (DEGREE + 1)) ** 2 / self.length)

    def _limited(self, edges: Array, widths: Array) -> Array:
        widest = np.minimum(_gaps(self.guides, edges), self.length / self.fewest)
        return self._graded(edges, np.maximum(np.minimum(widths, widest), self.narrowest))

    def _graded(self, edges: Array, widths: Array) -> Array:
        """h_i = min_j (h_j + g |x_i - x_j|), so that neighbours differ little."""
        count, rise = widths.size, _GRADING * ((edges[1:] + edges[:-1]) / 2 - edges[0])
        if self.periodic:
            widths, rise = np.tile(widths, 3), np.add.outer(_GRADING * self.length * np.arange(3), rise).ravel()
        forward = np.minimum.accumulate(widths - rise) + rise
        backward = np.minimum.accumulate((widths + rise)[::-1])[::-1] - rise
        graded = np.minimum(forward, backward)
        return graded[count : 2 * count] if self.periodic else graded

    def _place(self, edges: Array, widths: Array, count: int | None) -> Axis:
        """Breaks with about these widths between these edges; `count` intervals in all, if that is given."""
        ranks = np.append(0, np.cumsum((edges[1:] - edges[:-1]) / widths))
        limits = np.interp(self.layers, edges, ranks)
        if count is None:
            counts = np.maximum(3, np.ceil(np.diff(limits) - 1e-6)).astype(int)
        else:
            counts = 1 + np.diff(np.round(limits / limits[-1] * (count - limits.size + 1))).astype(int)
        pieces = []
        for layer, share in enumerate(counts):
            inner = limits[layer] + (limits[layer + 1] - limits[layer]) * np.arange(1, share) / share
            pieces += [
                np.full(self.repeats if layer or self.seam else 1, self.layers[layer]),
                np.interp(inner, ranks, edges),
            ]
        return Axis(np.concatenate([*pieces, self.layers[-1:]]), self.periodic)


def _gaps(guides: Array, edges: Array) -> Array:
    """The gap between the guides around the middle of each interval."""
    return np.diff(guides)[np.searchsorted(guides[1:-1], (edges[1:] + edges[:-1]) / 2)]


def transfer(blocks: BlockLayout, columns: Array, old: Mesh, new: Mesh) -> Array:
    """Columns (size, ...) on a new mesh, such that their averages against its splines stay what they were."""
    if old is new:
        return columns

    def mover(source: Axis, target: Axis) -> Callable[[Array], Array]:
        if source is target:
            return np.asarray
        return lambda weights: target.project(source.matrix(target.quadrature[0]) @ weights)

    movers, parts = [mover(*pair) for pair in zip(old, new, strict=True)], []
    for uniform, part in zip(blocks.uniform, blocks.slices(old), strict=True):
        block = columns[part]
        moved = block if uniform else along(movers, block.reshape(*(axis.size for axis in old), -1))
        parts.append(moved.reshape(-1, *columns.shape[1:]))
    return np.concatenate(parts)
