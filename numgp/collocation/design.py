"""Where conditions are imposed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np
from sympy import Expr

from numgp.arrays import Array, Box, Points
from numgp.problem.features import read_formula

_MOST_CELLS = 256  # So many show whether features are resolved, if there are more.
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


def at_features(formulas: Iterable[Expr], box: Box, constants: Mapping[str, float]) -> Points | None:
    """A point in each cell that the formulas' jumps and narrow peaks cut the box into, if there are any."""
    surveys = [read_formula(each, box, constants) for each in formulas]
    edges = {
        axis: np.unique(np.concatenate([ends, *(np.append(each[axis].jumps, each[axis].breaks) for each in surveys)]))
        for axis, ends in box.items()
    }
    shape = [len(each) - 1 for each in edges.values()]
    if (count := math.prod(shape)) == 1:
        return None
    cells = np.unravel_index(np.random.default_rng(0).choice(count, min(count, _MOST_CELLS), replace=False), shape)
    # Off the middle, where a symmetric formula may be singular.
    return {axis: x[i] + 0.47 * np.diff(x)[i] for (axis, x), i in zip(edges.items(), cells, strict=True)}


def _unit_points(axes: int, count: int, seed: int) -> Array:
    if axes == 1:
        return (1 - np.cos(np.pi * (np.arange(count)[:, None] + 0.5) / count)) / 2
    from scipy.stats.qmc import Sobol  # slow to import

    return Sobol(axes, rng=seed).random_base2(math.ceil(math.log2(count)))[:count]
