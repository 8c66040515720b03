"""The loop of `Displacement` over all cells and members."""

from libc.math cimport fabs

import numpy as np

# The foot that cells give a front is down to rounding within so many times its shift.
cdef int FOOT = 6


def displaced(
    const double[:, ::1] averages,
    const double[:] shifts,
    const double[:] levels,
    const double[:, :] scores,
    bint periodic,
):
    """u + z₂ σ at x + z₁ s, for averages u (cells, members), `shifts` s, `levels` σ and `scores` z (members, 2).

    No place overtakes its neighbour, so a field that falls is drawn as one that falls.
    """
    cdef Py_ssize_t cells = averages.shape[0], members = averages.shape[1], turn, cell, i
    if not (shifts.shape[0] == levels.shape[0] == cells > 0 and scores.shape[0] == members and scores.shape[1] == 2):
        raise ValueError("the error does not match its cells and members")
    result = np.empty((cells, members))
    cdef double[:, ::1] out = result
    cdef double[::1] own = np.empty(cells)
    cdef double shift, room
    with nogil:
        for i in range(members):
            for cell in range(cells):
                own[cell] = averages[cell, i] + scores[i, 1] * levels[cell]
            room = cells
            # Against the direction of the shift; on a ring twice, to carry the order across the seam.
            for turn in range(cells * (1 + periodic)):
                cell = turn - cells * (turn >= cells)
                cell = cells - 1 - cell if scores[i, 0] > 0 else cell
                shift = min(max(_past_foot(&own[0], cells, cell, scores[i, 0] * shifts[cell], periodic), -room), room)
                room = fabs(shift) + 1
                out[cell, i] = _at(&own[0], cells, cell + shift, periodic)
    return result


cdef inline double _past_foot(
    const double* values, Py_ssize_t cells, Py_ssize_t cell, double shift, bint periodic
) noexcept nogil:
    """The shift, or a multiple of it where the values level out, so that a front takes its smeared foot along.

    It grows while the values keep their direction, and change by no more than they do under the opposite shift.
    """
    cdef double allowed = values[cell] - _at(values, cells, cell - shift, periodic), change, reached = 0
    cdef int multiple
    for multiple in range(1, FOOT if allowed else 0):
        change = (_at(values, cells, cell + (multiple + 1) * shift, periodic) - values[cell]) / allowed
        if not reached <= change <= 1:
            return multiple * shift
        reached = change
    return FOOT * shift if allowed else shift


cdef inline double _at(const double* values, Py_ssize_t cells, double place, bint periodic) noexcept nogil:
    """The line through the values, which goes round a ring, and else stays level past the ends."""
    cdef Py_ssize_t cell
    if not 0 <= place < cells - 1:
        place = place % cells + cells * (place < 0) if periodic else min(place, cells - 1.0)
        place = place if 0 < place < cells else 0
    cell = <Py_ssize_t>place
    return values[cell] + (place - cell) * (values[cell + 1 if cell + 1 < cells else 0] - values[cell])
