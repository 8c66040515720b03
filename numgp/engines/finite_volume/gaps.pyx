"""How far some members lie from their repetition on half the cells, at every check and cell."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs, sqrt

from numgp.posterior.nearby cimport REACH, greatest_nearby

import numpy as np


def gaps(
    const double[:, :, ::1] probes,
    const double[:, :, ::1] repeats,
    const Py_ssize_t[:, ::1] framed,
    const double[::1] shares,
    fine,
    coarse,
    bint periodic,
    bint is_joined,
):
    """Compare `probes` and `repeats`, each (checks, cells, members), as curves at the centres of the probes' cells.

    `fine` and `coarse` are the stencils of those curves. A check is shown a `share` of the way between two `framed`
    ones, and if it `is_joined` to the next, so are the times between. Returns the root mean square gap of the values
    and of the nearby extremes (checks, cells), the mean gap (cells,), and the signed gap at the end (cells,).
    """
    cdef Py_ssize_t checks = probes.shape[0], cells = probes.shape[1], members = probes.shape[2], check, cell, i
    cdef const Py_ssize_t[:, ::1] fine_cells = fine[0], coarse_cells = coarse[0]
    cdef const double[:, ::1] fine_weights = fine[1], coarse_weights = coarse[1]
    cdef double[:, ::1] values, extremes, line, shown, own, other, shown_low, shown_high, other_low, other_high
    cdef double[::1] sizes, lag
    cdef double between, gap, reached, total, drift, gap_squares, between_squares, reached_squares
    results = *np.empty((2, checks, cells)), *np.zeros((2, cells))
    values, extremes, sizes, lag = results
    line, shown, own, other, shown_low, shown_high, other_low, other_high = np.empty((8, cells + REACH, members))
    for check in range(checks):
        PyErr_CheckSignals()
        with nogil:
            _blend(probes[framed[check, 0]], probes[framed[check, 1]], shares[check], &line[0, 0])
            _curve(fine_cells, fine_weights, &line[0, 0], shown)
            _curve(fine_cells, fine_weights, &probes[check, 0, 0], own)
            _curve(coarse_cells, coarse_weights, &repeats[check, 0, 0], other)
            greatest_nearby(-1, &shown[0, 0], cells, members, periodic, &shown_low[0, 0])
            greatest_nearby(1, &shown[0, 0], cells, members, periodic, &shown_high[0, 0])
            greatest_nearby(-1, &other[0, 0], cells, members, periodic, &other_low[0, 0])
            greatest_nearby(1, &other[0, 0], cells, members, periodic, &other_high[0, 0])
            for cell in range(cells):
                total = drift = gap_squares = between_squares = reached_squares = 0
                for i in range(members):
                    between = shown[cell, i] - own[cell, i]
                    gap = fabs(other[cell, i] - own[cell, i]) + fabs(between)
                    reached = fabs(shown_low[cell, i] - other_low[cell, i])
                    reached += fabs(shown_high[cell, i] - other_high[cell, i])
                    total, drift = total + gap, drift + (other[cell, i] - own[cell, i])
                    gap_squares += gap * gap
                    between_squares += between * between
                    reached_squares += reached * reached
                values[check, cell] = sqrt(gap_squares / members)
                extremes[check, cell] = sqrt(between_squares / members) + sqrt(reached_squares / members)
                sizes[cell], lag[cell] = sizes[cell] + total / (members * checks), drift / members
                if is_joined and 0 < check < checks - 1:
                    values[check, cell] += _sag(&probes[check, cell, 0], cells * members, members)
    return results


cdef inline double _sag(const double* values, Py_ssize_t apart, Py_ssize_t members) noexcept nogil:
    """A straight line between two checks misses by an eighth of the second difference."""
    cdef double squares = 0, difference
    cdef Py_ssize_t i
    for i in range(members):
        difference = values[i - apart] - 2 * values[i] + values[i + apart]
        squares += difference * difference
    return sqrt(squares / members) / 8


cdef void _blend(const double[:, ::1] before, const double[:, ::1] after, double share, double* out) noexcept nogil:
    cdef const double* one = &before[0, 0]
    cdef const double* other = &after[0, 0]
    cdef Py_ssize_t i
    for i in range(before.shape[0] * before.shape[1]):
        out[i] = (1 - share) * one[i] + share * other[i]


cdef void _curve(
    const Py_ssize_t[:, ::1] cells, const double[:, ::1] weights, const double* averages, double[:, ::1] out
) noexcept nogil:
    cdef Py_ssize_t members = out.shape[1], place, first, second, third, i
    cdef double a, b, c
    for place in range(cells.shape[0]):
        first, second, third = cells[place, 0] * members, cells[place, 1] * members, cells[place, 2] * members
        a, b, c = weights[place, 0], weights[place, 1], weights[place, 2]
        for i in range(members):
            out[place, i] = a * averages[first + i] + b * averages[second + i] + c * averages[third + i]
