"""Exact values on a large uniform grid, for which conditioning comes down to spline interpolation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy

from numgp.arrays import Array
from numgp.gp.compression import MOST_ROWS
from numgp.gp.process import grid, through_values
from numgp.gp.random_field import RandomField
from numgp.gp.readings import Readings
from numgp.splines import DEGREE


def is_exact_grid(readings: Readings, box: Array) -> bool:
    """Whether tidy readings are many exact values of f, on a uniform grid that fills the box."""
    if not readings.is_exact or len(readings) <= MOST_ROWS / 2:
        return False
    lines = [np.unique(line) for line in readings.points.T]
    if list(readings.terms) != [(0,) * len(box)] or math.prod(map(len, lines)) != len(readings):
        return False
    return np.ptp(readings.terms[(0,) * len(box)]) == 0 and all(
        len(line) > 2 * DEGREE
        and np.diff(line).max() < 1.1 * np.diff(line).min()
        and np.abs(line[[0, -1]] - side).max() < 1.1 * np.diff(line).min()
        for line, side in zip(lines, box, strict=True)
    )


def grid_process(readings: Readings, box: Array, periodic: Sequence[bool], spread: float) -> RandomField:
    """The quintic interpolant, which is the posterior mean under a Matérn-5/2 kernel of long length scale.

    The factor has a column for each axis: how far a cubic interpolant along that axis would differ.
    """
    lines = [np.unique(line) for line in readings.points.T]
    steps = np.ptp(box, axis=1) / [np.diff(line).mean() for line in lines]
    aligned = np.abs([line[0] for line in lines] - box[:, 0]) < 1e-6 * np.ptp(box, axis=1)
    intervals = np.round(steps * np.where(aligned, 1, 2)).astype(int)

    def interpolant(cubic_axis: int | None) -> Array:
        values = (readings.values / readings.terms[(0,) * len(box)]).reshape([len(line) for line in lines])
        for axis, line in enumerate(lines):
            closed = any(periodic) and periodic[axis]
            if closed:
                line = np.append(line, line[0] + np.ptp(box[axis]))
                values = values.take(np.arange(len(line)), axis, mode="wrap")
            degree = 3 if axis == cubic_axis else DEGREE
            spline = scipy.interpolate.make_interp_spline(
                line, values, degree, bc_type="periodic" if closed else None, axis=axis
            )
            values = spline(grid(box[[axis]], intervals[[axis]])[:, 0])
        return values

    mean = interpolant(None)
    return through_values(np.stack([mean, *(interpolant(axis) - mean for axis in range(len(box)))], -1), box, spread)
