"""Names for the array types in annotations, and small helpers for arrays and points."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

T = TypeVar("T")
Array = NDArray[Any]
Orders = tuple[int, ...]
"""How often a function is differentiated along each axis."""
Box = Mapping[str, tuple[float, float]]
"""The range of each coordinate."""
Points = Mapping[str, Array]
"""Each coordinate at p points, as flat arrays."""


def flat_grid(lines: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Every combination of the values along each coordinate, in C order."""
    return {name: grid.ravel() for name, grid in zip(lines, np.meshgrid(*lines.values(), indexing="ij"), strict=True)}


def grid_points(lines: Sequence[ArrayLike]) -> Array:
    """The same by axis, shape (points, axes)."""
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def point_count(points: Points) -> int:
    return len(next(iter(points.values())))


def split_by(array: ArrayLike, sizes: ArrayLike, axis: int = 0) -> list[Array]:
    return np.split(np.asarray(array), np.cumsum(sizes)[:-1], axis)


def rms(values: ArrayLike) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def stack(arrays: Sequence[Array]) -> Array:
    """Contiguous floats with a new leading axis. One array alone is not copied if it is such already."""
    return np.ascontiguousarray(arrays[0][None] if len(arrays) == 1 else arrays, float)


def groups(labels: Array) -> Iterator[tuple[Any, Array]]:
    """Each distinct label, with the indices at which it stands."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def last_of(function: Callable[[Array], T]) -> Callable[[Array], T]:
    """The function, remembering its result for the last array."""
    last: list[tuple[Array, T]] = []

    def remembering(x: Array) -> T:
        if not (known := last[:]) or not np.array_equal(known[0][0], x):
            last[:] = known = [(x.copy(), function(x))]
        return known[0][1]

    return remembering


def bisected(is_before: Callable[[Array], Array], low: Array, high: Array, halvings: int) -> Array:
    """For each pair of ends, a place just past that at which a condition, true at `low`, ceases to hold."""
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = np.where(is_before(middle), (middle, high), (low, middle))
    return high


def lattice(count: int, axes: int) -> Array:
    """A Latin hypercube (count, axes) ordered like Roberts' Kronecker sequence. Importing scipy.stats.qmc costs ten
    regressions."""
    ratio = np.abs(np.roots([1, *[0] * (axes - 1), -1, -1])).max()
    sequence = (0.5 + np.arange(1, count + 1)[:, None] * ratio ** -np.arange(1.0, axes + 1)) % 1
    return (sequence.argsort(axis=0).argsort(axis=0) + 0.25) / count
