"""A posterior between two steps, held by splines, so that it can be read at any point and saved."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from numgp.arrays import Array, grid_points
from numgp.posterior.trajectory import Mesh
from numgp.posterior.windows import padded
from numgp.splines import Axis, along, design_matrix

# The share of a field's range by which splines may miss it: a hundred steps add up to the default rtol.
_TOLERANCE = 1e-6
# k - qᵀ K⁻¹ q is dense among the splines of all fields. With these it takes about as long as a step's training.
_MOST_SPLINES, _MOST_IN_ALL = 800, 2400
# Of an axis. Halving never holds a jump, so it must end somewhere.
_NARROWEST = 1e-6


@dataclass(frozen=True)
class State:
    """The spline weights of each field, shape (weights, columns): its mean, and then a factor of its covariance."""

    mesh: Mesh
    weights: Mapping[str, Array]

    @classmethod
    def through(cls, mesh: Mesh, values: Mapping[str, Array]) -> State:
        """The splines with these values (weights, columns) at the `nodes` of the mesh."""
        matrices = [scipy.sparse.csc_array(axis.matrix(_nodes(axis))) for axis in mesh]
        solvers, shape = [scipy.sparse.linalg.splu(matrix).solve for matrix in matrices], [axis.size for axis in mesh]
        return cls(mesh, {name: along(solvers, v.reshape(*shape, -1)).reshape(v.shape) for name, v in values.items()})

    @property
    def width(self) -> int:
        return max(columns.shape[1] for columns in self.weights.values())

    @property
    def levels(self) -> dict[str, float]:
        """Of each field's mean, the value nearest to zero."""
        return {name: float(np.clip(0.0, w[:, 0].min(), w[:, 0].max())) for name, w in self.weights.items()}

    def at(self, name: str, x: Array) -> Array:
        """The columns of a field at points (n, d)."""
        return design_matrix(self.mesh, list(x.T), (0,) * len(self.mesh)) @ self.weights[name]

    def on(self, mesh: Mesh) -> State:
        """The same on a mesh that has all the breaks of this one."""
        if mesh is self.mesh:
            return self
        return State.through(mesh, {name: self.at(name, nodes(mesh)) for name in self.weights})

    def with_width(self, width: int) -> State:
        """With columns of zeros, for latents that have not acted yet."""
        return State(self.mesh, {name: padded(columns, width) for name, columns in self.weights.items()})

    def linked(self, link: Array) -> State:
        """In the latents linkᵀ z."""
        return State(self.mesh, {name: np.hstack([w[:, :1], w[:, 1:] @ link]) for name, w in self.weights.items()})


def nodes(mesh: Mesh) -> Array:
    """The points (weights, d) at which values decide a spline."""
    return grid_points([_nodes(axis) for axis in mesh])


def first_mesh(box: Array, periodic: Sequence[bool], points: int, fields: int) -> Mesh:
    """An even mesh that shows the variance between so many data, if it can: two intervals from each to the next."""
    most = math.floor(_most_splines(fields) ** (1 / len(box))) - Axis.degree
    # A quintic spline spans six intervals, and should not meet itself around a periodic axis.
    counts = [max(min(math.ceil(2 * points ** (1 / len(box))), most), 6 if wraps else 2) for wraps in periodic]
    return tuple(Axis(np.linspace(a, b, n + 1), wraps) for (a, b), n, wraps in zip(box, counts, periodic, strict=True))


def refined(mesh: Mesh, means: Callable[[Array], Mapping[str, Array]], allowed: Mapping[str, float]) -> Mesh:
    """The mesh with those intervals halved, again and again, in which its splines miss the mean (n, 1) of a field.

    A miss does not count if it is `allowed` for that field, or is within the tolerance.
    """
    while True:
        between = grid_points([_middles(axis) for axis in mesh])
        count, values = len(between), means(np.vstack([between, nodes(mesh)]))
        state = State.through(mesh, {name: column[count:] for name, column in values.items()})
        ranges = {name: np.ptp(v) + _TOLERANCE * np.abs(v).max() for name, v in values.items()}
        limits = {name: max(allowed.get(name, 0.0), _TOLERANCE * size) or 1.0 for name, size in ranges.items()}
        misses = [np.abs(state.at(name, between) - v[:count]) / limits[name] for name, v in values.items()]
        errors = np.max(misses, axis=0).reshape([axis.widths.size for axis in mesh])
        # The error of one interval spreads to its neighbours, so only the worst are halved at a time.
        places = np.nonzero(errors > max(1.0, errors.max() / 30))
        finer = tuple(
            Axis(np.union1d(axis.edges, _middles(axis)[place]), axis.periodic)
            for axis, place in zip(mesh, places, strict=True)
        )
        is_too_fine = any(axis.widths.min() < _NARROWEST * np.ptp(axis.edges) for axis in finer)
        if not places[0].size or is_too_fine or math.prod(axis.size for axis in finer) > _most_splines(len(values)):
            return mesh
        mesh = finer


def _most_splines(fields: int) -> int:
    return min(_MOST_SPLINES, _MOST_IN_ALL // fields)


def _middles(axis: Axis) -> Array:
    return axis.edges[:-1] + axis.widths / 2


def _nodes(axis: Axis) -> Array:
    # Just inside the sides, on which a formula such as sin(r)/r may have no value.
    margin = 1e-6 * axis.widths.min()
    return np.clip(axis.sites, axis.edges[0] + margin, axis.edges[-1] - margin)
