"""What the splines of an axis miss of a function, judged by the jumps of their highest derivative."""

from libc.math cimport pow, sqrt

from numgp.splines.basis cimport MAX_WIDTH, add_scaled, tabulate
from numgp.splines.table cimport wrapped

import numpy as np

# The best quintic spline misses by 2.3e-5 h⁶ |u⁽⁶⁾| in the limit h → 0, and by several times that on coarse meshes.
cdef double ERROR_CONSTANT = 7e-5
# A straight line between two values misses by h² |u''| / 12 on average.
cdef double LINEAR_CONSTANT = 1.0 / 12
# That error makes one wave in each interval.
cdef double WAVE_NUMBER = 2 * np.pi


def top_jumps(axis, const double[:, ::1] weights):
    """The next derivative above the degree at the start of each interval, shape (intervals, k), by differences.

    It is 0 at the end of the axis and at a repeated break, where the splines may jump by right.
    """
    result = np.zeros((axis.widths.size, weights.shape[1]))
    cdef double[:, ::1] jumps = result
    fill_jumps(axis.knots, axis.degree, axis.periodic, &weights[0, 0], weights.shape[1], &jumps[0, 0])
    return result


def errors_of_jumps(axis, const double[::1] squares, int derivative):
    """The root-mean-square error of a `derivative` in each interval, from the squares of those jumps."""
    result = np.empty(axis.widths.size)
    fill_errors(axis.knots, axis.degree, axis.periodic, &squares[0], derivative, result)
    return result


cdef void fill_jumps(
    const double[::1] knots, int degree, bint periodic, const double* weights, Py_ssize_t columns, double* out
) noexcept nogil:
    """`out` starts at zero. Each interval's highest derivative enters the jump before it and the one after it."""
    cdef const double* breaks = &knots[degree]
    cdef Py_ssize_t count = knots.shape[0] - 2 * degree - 1, size = count if periodic else count + degree
    cdef Py_ssize_t index, interval = 0, after
    cdef double table[MAX_WIDTH]
    cdef double before_share, after_share
    cdef const double* row
    cdef int spline
    for index in range(count):
        if breaks[index + 1] > breaks[index]:
            tabulate(&knots[index], degree, degree, &breaks[index], 1, table)
            before_share = _reach(breaks, count, periodic, index)
            after_share = _reach(breaks, count, periodic, index + 1)
            after = interval + 1 if breaks[index + 1] < breaks[count] else 0
            for spline in range(degree + 1):
                row = weights + wrapped(index + spline, size) * columns
                add_scaled(out + interval * columns, before_share * table[spline], row, columns)
                add_scaled(out + after * columns, -after_share * table[spline], row, columns)
            interval += 1


cdef void fill_errors(
    const double[::1] knots, int degree, bint periodic, const double* squares, int derivative, double[::1] out
) noexcept nogil:
    cdef const double* breaks = &knots[degree]
    cdef Py_ssize_t count = knots.shape[0] - 2 * degree - 1, index, interval = 0, sides
    cdef double factor = (LINEAR_CONSTANT if degree == 1 else ERROR_CONSTANT) * pow(WAVE_NUMBER, derivative), total
    for index in range(count):
        if breaks[index + 1] > breaks[index]:
            sides = (_reach(breaks, count, periodic, index) > 0) + (_reach(breaks, count, periodic, index + 1) > 0)
            total = squares[interval] + squares[wrapped(interval + 1, out.shape[0])]
            out[interval] = factor * sqrt(total / max(sides, 1))
            for _ in range(degree + 1 - derivative):
                out[interval] *= breaks[index + 1] - breaks[index]
            interval += 1


cdef inline double _reach(const double* breaks, Py_ssize_t count, bint periodic, Py_ssize_t index) noexcept nogil:
    """1 / the distance between the middles of the intervals beside a break; 0 at an end or if it is repeated."""
    if not (periodic or 0 < index < count) or not breaks[index - 1] < breaks[index] < breaks[index + 1]:
        return 0
    return 2 / (breaks[index + 1] - breaks[index - 1])
