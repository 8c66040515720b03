"""Exact values on a uniform grid, for which conditioning comes down to spline interpolation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.gp.process import MOST_NODES, grid, through_values
from numgp.gp.random_field import RandomField
from numgp.gp.readings import Readings
from numgp.splines import DEGREE, along_axis

# Rough values have as much in their shortest waves as in any. A quintic loses over 1% of those under three cells
# long, and this degree of those under two and a half.
_ROUGH_DEGREE = 9
# Values that are added beyond each end. The interpolant forgets an end by a factor of 0.6 with each, or less.
_GHOSTS = 24
# On several axes. No mesh of a run is nearly as fine.
_MOST_VALUES = 8_000_000


def is_exact_grid(readings: Readings, box: Array) -> bool:
    """Whether tidy readings are exact values of f on a uniform grid that fills the box: many, or a rough picture."""
    lines = [np.unique(line) for line in readings.points.T]
    if (
        not readings.is_exact
        or list(readings.terms) != [(0,) * len(box)]
        or math.prod(map(len, lines)) != len(readings)
    ):
        return False
    is_even = np.ptp(readings.terms[(0,) * len(box)]) == 0 and all(
        len(line) > DEGREE + 1
        and np.diff(line).max() < 1.1 * np.diff(line).min()
        and np.abs(line[[0, -1]] - side).max() < 1.1 * np.diff(line).min()
        for line, side in zip(lines, box, strict=True)
    )
    if not is_even or len(readings) > MOST_NODES[1] / 2:
        return bool(is_even)
    values = readings.values.reshape([len(line) for line in lines])
    return len(box) > 1 and any(
        np.ptp(values, axis).any() and not _smoothness(values, axis) for axis in range(len(box))
    )


def grid_process(readings: Readings, box: Array, periodic: Sequence[bool], spread: float) -> RandomField:
    """The spline interpolant, which is the posterior mean under a Matérn kernel of long length scale.

    The factor has a column for each axis: how far a cubic interpolant along that axis would differ.
    """
    lines = [np.unique(line) for line in readings.points.T]
    steps = np.ptp(box, axis=1) / [np.diff(line).mean() for line in lines]
    aligned = np.abs([line[0] for line in lines] - box[:, 0]) < 1e-6 * np.ptp(box, axis=1)
    intervals = np.round(steps * np.where(aligned, 1, 2)).astype(int)
    if len(box) > 1 and math.prod(intervals.tolist()) > _MOST_VALUES:
        raise InputError(
            f"A grid of {' × '.join(str(len(line)) for line in lines)} exact values is more than a run can hold. "
            "Average it over blocks first."
        )
    given = (readings.values / readings.terms[(0,) * len(box)]).reshape([len(line) for line in lines])

    def interpolant(cubic_axis: int | None) -> Array:
        values = given
        for axis, line in enumerate(lines):
            order, ends = _smoothness(given, axis), None
            degree = 3 if axis == cubic_axis else DEGREE if order else _ROUGH_DEGREE
            if any(periodic) and periodic[axis]:
                line, ends = np.append(line, line[0] + np.ptp(box[axis])), "periodic"
                values = values.take(np.arange(len(line)), axis, mode="wrap")
            elif order < DEGREE:
                line, values = _continued(line, values, axis, order, aligned[axis])
            spline = scipy.interpolate.make_interp_spline(line, values, degree, bc_type=ends, axis=axis)
            values = spline(grid(box[[axis]], intervals[[axis]])[:, 0])
        return values

    mean = interpolant(None)
    return through_values(np.stack([mean, *(interpolant(axis) - mean for axis in range(len(box)))], -1), box, spread)


def _smoothness(values: Array, axis: int) -> int:
    """The degree of the polynomial that best predicts a value from those before it."""
    return int(np.argmin([np.mean(np.diff(values, 1 + degree, axis) ** 2) for degree in range(DEGREE + 1)]))


def _continued(line: Array, values: Array, axis: int, degree: int, is_aligned: bool) -> tuple[Array, Array]:
    """Beyond both ends by such polynomials. Those of degree 0 give way to a mirror, which keeps the mean of cells."""
    widths = [(_GHOSTS * (other == axis),) * 2 for other in range(values.ndim)]
    line = np.pad(line, _GHOSTS, "reflect", reflect_type="odd")
    if not degree:
        return line, np.pad(values, widths, "reflect" if is_aligned else "symmetric")
    beyond = np.vander(np.arange(-_GHOSTS, 0), degree + 1) @ np.linalg.inv(np.vander(np.arange(degree + 1)))
    before, after = (
        along_axis(beyond, end.take(range(degree + 1), axis), axis) for end in (values, np.flip(values, axis))
    )
    return line, np.concatenate([before, values, np.flip(after, axis)], axis)
