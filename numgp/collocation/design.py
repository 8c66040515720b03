"""Where conditions are imposed."""

from __future__ import annotations

import math

import numpy as np

from numgp.arrays import Array, Box, Points

_EVEN = 64  # points at least: a few could be met exactly, and would hide how far a smooth function misses the rest


def interior(box: Box, count: int, seed: int = 0) -> Points:
    """Sobol points in the box; on a line, Chebyshev points. None is on a side, where terms may be singular."""
    unit = _unit_points(len(box), count, seed)
    return {name: low + (high - low) * unit[:, axis] for axis, (name, (low, high)) in enumerate(box.items())}


def on_side(box: Box, axis: str, end: int, count: int, seed: int = 0, even: bool = False) -> Points:
    """Points on one side, somewhat denser than `count` points in the box.

    Where a condition is met by least squares, they must be `even`: crowded ones would pull the fit their way.
    """
    count = 1 if len(box) == 1 else math.ceil((2.0 if len(box) == 2 else 1.0) * count ** (1 - 1 / len(box)))
    others = {name: ends for name, ends in box.items() if name != axis}
    if even and len(others) == 1:
        count = max(count, _EVEN)
        along = {name: np.linspace(*ends, 2 * count + 1)[1::2] for name, ends in others.items()}
        return {**along, axis: np.full(count, box[axis][end])}
    return {**(interior(others, count, seed) if others else {}), axis: np.full(count, box[axis][end])}


def _unit_points(axes: int, count: int, seed: int) -> Array:
    if axes == 1:
        return (1 - np.cos(np.pi * (np.arange(count)[:, None] + 0.5) / count)) / 2
    from scipy.stats.qmc import Sobol

    return Sobol(axes, seed=seed).random_base2(math.ceil(math.log2(count)))[:count]
