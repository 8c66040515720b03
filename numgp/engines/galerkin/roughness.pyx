"""What the splines of an axis miss of a function, judged by the jumps of their highest derivative."""

from libc.math cimport M_PI, pow, sqrt

from numgp.splines.basis cimport MAX_WIDTH, add_scaled, tabulate
from numgp.splines.table cimport wrapped

import numpy as np

# The best quintic spline misses by 2.3e-5 h⁶ |u⁽⁶⁾| in the limit h → 0, and by several times that on coarse meshes.
cdef double ERROR_CONSTANT = 7e-5


cpdef top_jumps(axis, const double[:, ::1] weights):
    """The next derivative above the degree at the start of each interval, shape (intervals, k), by differences.

    It is 0 at the end of the axis and at a repeated break, where the splines may jump by right.
    """
    cdef const double[::1] knots = axis.knots, widths = axis.widths
    cdef int degree = axis.degree, spline
    cdef bint periodic = axis.periodic
    cdef Py_ssize_t count = widths.shape[0], columns = weights.shape[1], first, interval = 0, before, column
    cdef double[:, ::1] top = np.zeros((count, columns))
    result = np.zeros((count, columns))
    cdef double[:, ::1] jumps = result
    cdef double table[MAX_WIDTH]
    for first in range(knots.shape[0] - 2 * degree - 1):
        if knots[first + degree + 1] > knots[first + degree]:
            tabulate(&knots[first], degree, degree, &knots[first + degree], 1, table)
            for spline in range(degree + 1):
                add_scaled(&top[interval, 0], table[spline], &weights[wrapped(first + spline, weights.shape[0]), 0], columns)
            interval += 1
    cdef const unsigned char[::1] is_smooth = _smooth_starts(knots, degree, periodic, count)
    for interval in range(count):
        before = interval - 1 if interval else count - 1
        for column in range(columns * is_smooth[interval]):
            jumps[interval, column] = 2 * (top[interval, column] - top[before, column]) / (widths[interval] + widths[before])
    return result


cpdef errors_of_jumps(axis, const double[::1] squares, int derivative):
    """The root-mean-square error of a `derivative` in each interval, from the squares of those jumps."""
    cdef const double[::1] widths = axis.widths
    cdef Py_ssize_t count = widths.shape[0], interval, after
    cdef int degree = axis.degree
    cdef const unsigned char[::1] is_smooth = _smooth_starts(axis.knots, degree, axis.periodic, count)
    cdef double factor = ERROR_CONSTANT * pow(2 * M_PI, derivative), mean_square
    result = np.empty(count)
    cdef double[::1] errors = result
    for interval in range(count):
        after = interval + 1 if interval + 1 < count else 0
        mean_square = (squares[interval] + squares[after]) / max(1, is_smooth[interval] + is_smooth[after])
        errors[interval] = factor * sqrt(mean_square) * pow(widths[interval], degree + 1 - derivative)
    return result


cdef _smooth_starts(const double[::1] knots, int degree, bint periodic, Py_ssize_t count):
    """Whether each interval begins at a break that stands once, and is no end of the axis."""
    result = np.empty(count, np.uint8)
    cdef unsigned char[::1] is_smooth = result
    cdef Py_ssize_t index, interval = 0
    for index in range(degree, knots.shape[0] - degree - 1):
        if knots[index + 1] > knots[index]:
            is_smooth[interval] = periodic if index == degree else knots[index] > knots[index - 1]
            interval += 1
    return result
