"""How far some members of one field lie from their repetition on half the cells, at every check and cell."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs

import numpy as np


def gaps(
    const double[:, :, ::1] probes,
    const double[:, :, ::1] repeats,
    const Py_ssize_t[:, ::1] framed,
    const double[::1] shares,
    fine,
    coarse,
    Py_ssize_t reach,
    bint periodic,
    const double[:, ::1] bends,
):
    """Compare `probes` and `repeats`, each (checks, cells, members), as curves at the centres of one field's cells.

    `fine` and `coarse` are the stencils of those curves. The probes are taken as they are shown, a `share` of the way
    between two `framed` checks. The repeats are mixed from three checks in a row, by `bends` (checks, 3).

    Of the gap between the two mean curves, the *rest* is what no shift within `reach` can close. Returns that gap
    without it, all curves' mean rise across a cell, and the rest, each (checks, cells); the members' mean gap; and the
    signed gap at the end (cells,).
    """
    cdef const Py_ssize_t[:, ::1] fine_cells = fine[0], coarse_cells = coarse[0]
    cdef const double[:, ::1] fine_weights = fine[1], coarse_weights = coarse[1]
    cdef Py_ssize_t checks = probes.shape[0], cells = fine_cells.shape[0], members = probes.shape[2]
    cdef Py_ssize_t check, cell, before, after, i
    cdef double[:, ::1] areas, rises, rests, shown, other
    cdef double[::1] own, repeated, own_low, own_high, repeated_low, repeated_high
    cdef double first, second, rise, gap, total = 0
    areas, rises, rests = results = np.empty((3, checks, cells))
    shown, other = np.empty((2, cells, members))
    own, repeated, own_low, own_high, repeated_low, repeated_high = np.empty((6, cells + 2 * reach))
    for check in range(checks):
        PyErr_CheckSignals()
        with nogil:
            shown[:], other[:] = 0, 0
            _add_curve(fine_cells, fine_weights, &probes[framed[check, 0], 0, 0], 1 - shares[check], shown)
            _add_curve(fine_cells, fine_weights, &probes[framed[check, 1], 0, 0], shares[check], shown)
            for i in range(max(check - 1, 0), min(check + 2, checks)):
                _add_curve(coarse_cells, coarse_weights, &repeats[i, 0, 0], bends[check, 1 + i - check], other)
            for cell in range(cells):
                before, after = _inside(cell - 1, cells, periodic), _inside(cell + 1, cells, periodic)
                first = second = rise = gap = 0
                for i in range(members):
                    first, second = first + shown[cell, i], second + other[cell, i]
                    rise += (fabs(shown[after, i] - shown[before, i]) + fabs(other[after, i] - other[before, i])) / 4
                    gap += fabs(shown[cell, i] - other[cell, i])
                own[cell], repeated[cell], rises[check, cell] = first / members, second / members, rise / members
                total += gap
            _greatest_nearby(-1, own, reach, periodic, &own_low[0])
            _greatest_nearby(1, own, reach, periodic, &own_high[0])
            _greatest_nearby(-1, repeated, reach, periodic, &repeated_low[0])
            _greatest_nearby(1, repeated, reach, periodic, &repeated_high[0])
            for cell in range(cells):
                first = max(own[cell] - repeated_high[cell], -own[cell] - repeated_low[cell])
                second = max(repeated[cell] - own_high[cell], -repeated[cell] - own_low[cell])
                rests[check, cell] = max(first, second, 0.0)
                areas[check, cell] = fabs(own[cell] - repeated[cell]) - rests[check, cell]
    return *results, total / (checks * cells * members), np.subtract(repeated[:cells], own[:cells])


cdef void _add_curve(
    const Py_ssize_t[:, ::1] cells,
    const double[:, ::1] weights,
    const double* averages,
    double factor,
    double[:, ::1] out,
) noexcept nogil:
    cdef Py_ssize_t members = out.shape[1], place, first, second, third, i
    cdef double a, b, c
    for place in range(cells.shape[0] if factor else 0):
        first, second, third = cells[place, 0] * members, cells[place, 1] * members, cells[place, 2] * members
        a, b, c = factor * weights[place, 0], factor * weights[place, 1], factor * weights[place, 2]
        for i in range(members):
            out[place, i] += a * averages[first + i] + b * averages[second + i] + c * averages[third + i]


cdef void _greatest_nearby(
    double sign, const double[::1] values, Py_ssize_t reach, bint periodic, double* out
) noexcept nogil:
    """The greatest of sign·values within `reach` cells. Both arrays have 2·reach entries to spare.

    Each pass joins two spans, so that a few passes cover the reach.
    """
    cdef Py_ssize_t count = values.shape[0], span = 1, shift, i
    for i in range(count):
        out[i] = sign * values[_inside(i - reach, count - 2 * reach, periodic)]
    while span <= 2 * reach:
        shift = min(span, 2 * reach + 1 - span)
        span, count = span + shift, count - shift
        for i in range(count):
            out[i] = max(out[i], out[i + shift])


cdef inline Py_ssize_t _inside(Py_ssize_t cell, Py_ssize_t cells, bint periodic) noexcept nogil:
    if 0 <= cell < cells:
        return cell
    return (cell % cells + cells) % cells if periodic else min(max(cell, 0), cells - 1)
