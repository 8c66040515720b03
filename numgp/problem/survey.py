"""What no mesh and no step may pass over in a known function, and how to find it by sampling one that is no formula."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from numgp.arrays import Array

SAMPLES = 4096
_SLICES = 13
_SHORTEST_PIECE = 8
# No piece across an edge is a quintic, however short.
_SHORTEST_AT_EDGES = SAMPLES // 16


@dataclass(frozen=True)
class Survey:
    """Along one axis: where a function `jumps`, `breaks` that are as close as its features are narrow, and `poles`.

    It `has_edges` if it also jumps at places that differ with another coordinate, as on a circle.
    """

    jumps: Array
    breaks: Array
    poles: Array = field(default_factory=lambda: np.empty(0))
    has_edges: bool = False


def sampled_survey(
    function: Callable[[Mapping[str, Array]], Array], box: Mapping[str, Sequence[float]], axis: str, tolerance: float
) -> Survey:
    """Sample a function along one axis. Between breaks it is a quintic, to a tolerance relative to its range."""
    low, high = box[axis]
    others = [name for name in box if name != axis]
    count = _SLICES if others else 1
    # Irrational strides, so that the slices share no symmetry with the function.
    slices = {
        name: box[name][0] + (box[name][1] - box[name][0]) * ((0.5 + np.arange(count) * np.sqrt(prime)) % 1)
        for name, prime in zip(others, (2, 3, 5, 7), strict=False)
    }

    def along(x: Array) -> Array:
        values = np.broadcast_to(function({**slices, axis: x[:, None]}), (x.size, count))
        return np.nan_to_num(values, posinf=0, neginf=0)

    edges = np.linspace(low, high, SAMPLES + 1)
    x = (edges[1:] + edges[:-1]) / 2
    values = along(x)
    size = np.ptp(values, axis=0).max()
    if size <= 1e-12 * np.abs(values).max():
        return Survey(np.empty(0), np.array([low, high]))

    cells, jumps, has_edges = _jumps(along, x, values, size)
    breaks, pieces = [0, SAMPLES], list(zip([0, *(cells + 1)], [*(cells + 1), SAMPLES], strict=True))
    while pieces:
        start, stop = pieces.pop()
        if stop - start >= 2 * (_SHORTEST_AT_EDGES if has_edges else _SHORTEST_PIECE):
            basis, piece = _polynomials(stop - start), values[start:stop]
            if np.abs(piece - basis @ (basis.T @ piece)).max() > tolerance * size:
                breaks.append((start + stop) // 2)
                pieces += [(start, breaks[-1]), (breaks[-1], stop)]
    return Survey(jumps, np.union1d(edges[breaks], jumps), has_edges=has_edges)


def _jumps(along: Callable[[Array], Array], x: Array, values: Array, size: float) -> tuple[Array, Array, bool]:
    """The sample before each jump, its place by bisection, and whether any other moves from slice to slice."""
    rise = np.diff(values, axis=0)
    padded = np.concatenate([rise[1:2], rise, rise[-2:-1]])
    before, after = padded[:-2], padded[2:]
    excess = np.minimum(np.abs(rise - before), np.abs(rise - after))
    sudden = excess > 2 * np.abs(after - before) + 1e-6 * size
    cells = np.flatnonzero(sudden.sum(axis=1) >= min(2, values.shape[1]))
    # A kink is sudden too, but its excess is of the order of one sample's rise.
    has_edges = bool(np.delete(sudden & (excess > 50 * size / SAMPLES), cells, axis=0).any())
    if not cells.size:
        return cells, np.empty(0), has_edges
    rows, columns = np.arange(cells.size), excess[cells].argmax(axis=1)
    left, right = x[cells], x[cells + 1]
    at_left, at_right = values[cells, columns], values[cells + 1, columns]
    for _ in range(44):
        middle = (left + right) / 2
        at_middle = along(middle)[rows, columns]
        is_left = np.abs(at_middle - at_left) < np.abs(at_middle - at_right)
        left, at_left = np.where(is_left, middle, left), np.where(is_left, at_middle, at_left)
        right, at_right = np.where(is_left, right, middle), np.where(is_left, at_right, at_middle)
    height = np.abs(at_right - at_left) / excess[cells, columns]
    is_jump = (height > 0.5) & (height < 2)
    return cells[is_jump], right[is_jump], has_edges


@lru_cache(maxsize=64)
def _polynomials(count: int) -> Array:
    """An orthonormal basis of the polynomials up to degree 5 on equally spaced samples."""
    return np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, count), 5))[0]
