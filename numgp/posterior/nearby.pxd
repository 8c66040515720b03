"""The extremes that cell averages reach about each cell."""

cdef enum:
    # The number of cells over which a captured shock and its error are spread.
    REACH = 19


cdef inline void greatest_nearby(
    double sign, const double* values, Py_ssize_t cells, Py_ssize_t members, bint periodic, double* out
) noexcept nogil:
    """The greatest of sign·values (cells, members) within REACH. `out` needs room for REACH cells more.

    Each pass joins two spans, so that a few passes cover the reach.
    """
    cdef Py_ssize_t count = cells + REACH - 1, span = 1, place, cell, shift, i
    for place in range(count):
        cell = place - REACH // 2
        cell = (cell + REACH * cells) % cells if periodic else min(max(cell, 0), cells - 1)
        for i in range(members):
            out[place * members + i] = sign * values[cell * members + i]
    while span < REACH:
        shift = min(span, REACH - span)
        span, count = span + shift, count - shift
        for i in range(count * members):
            out[i] = max(out[i], out[i + shift * members])
