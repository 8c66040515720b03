"""The loop of `Displacement` over all cells and members."""

from libc.math cimport fabs

import numpy as np

# Cells smear a jump like a normal distribution whose deviation is 1.4 shifts. So many shifts are four of those.
cdef double FOOT = 6


def displaced(
    const double[:, ::1] averages,
    const double[:] shifts,
    const double[:] levels,
    const double[:, :] scores,
    bint periodic,
):
    """u, steepened over |z₂| s, plus z₂ σ, at x + z₁ s.

    The averages u have the shape (cells, members), `shifts` s and `levels` σ (cells,), and `scores` z (members, 2).
    No place overtakes its neighbour, so a field that falls is drawn as one that falls.
    """
    cdef Py_ssize_t cells = averages.shape[0], members = averages.shape[1], turn, cell, i
    if not (shifts.shape[0] == levels.shape[0] == cells > 0 and scores.shape[0] == members and scores.shape[1] == 2):
        raise ValueError("the error does not match its cells and members")
    result = np.empty((cells, members))
    cdef double[:, ::1] out = result
    cdef double[::1] plain = np.empty(cells + 1), steep = np.empty(cells + 1), own = np.empty(cells)
    cdef double shift, room
    cdef Py_ssize_t start = 0
    with nogil:
        for i in range(members):
            # No front passes the highest cell, so a ring is cut open there.
            for cell in range(cells if periodic else 0):
                start = cell if not cell or averages[cell, i] > averages[start, i] else start
            for turn in range(cells + periodic):
                plain[turn] = averages[start + turn - cells * (start + turn >= cells), i]
            _steepen(&plain[0], shifts, FOOT * fabs(scores[i, 1]), start, periodic, &steep[0])
            for turn in range(cells):
                cell = start + turn - cells * (start + turn >= cells)
                own[cell] = steep[turn] + scores[i, 1] * levels[cell]
            room = cells
            # Against the direction of the shift; on a ring twice, to carry the order across the seam.
            for turn in range(cells * (1 + periodic)):
                cell = turn - cells * (turn >= cells)
                cell = cells - 1 - cell if scores[i, 0] > 0 else cell
                shift = min(max(scores[i, 0] * shifts[cell], -room), room)
                room = fabs(shift) + 1
                out[cell, i] = _at(&own[0], cells, cell + shift, periodic)
    return result


cdef void _steepen(
    const double* values, const double[:] shifts, double multiple, Py_ssize_t start, bint periodic, double* out
) noexcept nogil:
    """Undo the smearing of each *front*: a stretch in which the values keep their direction and their slope peaks once.

    With the front's values a `multiple` of the shift to each side, u becomes 3u - before - after, and stays between
    those. That leaves a straight line alone, makes a front three times as steep, and cuts off its feet. The `values`
    begin at the cell `start`, and on a ring they end there too.
    """
    cdef Py_ssize_t cells = shifts.shape[0], count = cells + periodic, first = 0, last, i
    cdef double rise, following, reach, before, after, value, sign
    cdef bint has_peaked
    out[0] = values[0]
    while first < count - 1:
        last, rise, has_peaked = first + 1, values[first + 1] - values[first], False
        sign = 1 if rise > 0 else -1
        while last < count - 1:
            following = values[last + 1] - values[last]
            if not following * rise > 0 or (has_peaked and fabs(following) > fabs(rise)):
                break
            last, rise, has_peaked = last + 1, following, fabs(following) < fabs(rise)
        for i in range(first + 1, last):
            reach = multiple * shifts[start + i - cells * (start + i >= cells)]
            before, after = sign * _along(values, first, last, i - reach), sign * _along(values, first, last, i + reach)
            value = min(max(3 * sign * values[i] - before - after, before), after)
            out[i] = sign * min(max(value, sign * out[i - 1]), sign * values[last])
        out[last], first = values[last], last


cdef inline double _along(const double* values, Py_ssize_t first, Py_ssize_t last, double place) noexcept nogil:
    """The line through the values from `first` to `last`, which goes straight on past those."""
    cdef Py_ssize_t cell = <Py_ssize_t>min(max(place, <double>first), last - 1.0)
    return values[cell] + (place - cell) * (values[cell + 1] - values[cell])


cdef inline double _at(const double* values, Py_ssize_t cells, double place, bint periodic) noexcept nogil:
    """The line through the values, which goes round a ring, and else stays level past the ends."""
    cdef Py_ssize_t cell
    if not 0 <= place < cells - 1:
        place = place % cells + cells * (place < 0) if periodic else min(place, cells - 1.0)
        place = place if 0 < place < cells else 0
    cell = <Py_ssize_t>place
    return values[cell] + (place - cell) * (values[cell + 1 if cell + 1 < cells else 0] - values[cell])
