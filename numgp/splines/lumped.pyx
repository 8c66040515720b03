"""Functions brought onto linear splines so that they keep their integral and gain no new extreme.

The nearest spline in L2 overshoots beside a front. Here each interval takes the function's values at its two ends, and
shares out what these miss of its mean. A weight is then the average of the two ends that meet at its break.
"""

from libc.math cimport INFINITY, fabs, isnan, sqrt
from libc.stdlib cimport free

from numgp.splines.basis cimport add_scaled, zeros


cdef int project_lumped(
    const double[::1] knots, Py_ssize_t size, const double* values, Py_ssize_t columns, double* out
) except -1 nogil:
    """From columns of values at the two Gauss points of each interval. `out` starts at zero."""
    cdef Py_ssize_t count = knots.shape[0] - 3, interval, column
    cdef double* parts = zeros(3 * count * columns)
    cdef double* part
    cdef double mean, rise
    for interval in range(count):
        for column in range(columns):
            part = parts + 3 * interval * columns + column
            mean = (values[2 * interval * columns + column] + values[(2 * interval + 1) * columns + column]) / 2
            rise = sqrt(3) * (mean - values[2 * interval * columns + column])
            part[0], part[columns], part[2 * columns] = mean - rise, mean + rise, mean
    _join(&knots[1], count, size, parts, values, 2 * count, columns, out)
    free(parts)
    return 0


cdef int transfer_lumped(
    const double[::1] old_knots, const double* weights, Py_ssize_t old_size, const double[::1] knots, Py_ssize_t size,
    Py_ssize_t columns, double* out,
) except -1 nogil:
    """From columns of weights on other linear splines. It is exact wherever the new breaks hold the old ones."""
    cdef const double* old = &old_knots[1]
    cdef const double* new = &knots[1]
    cdef Py_ssize_t count = knots.shape[0] - 3, last = old_knots.shape[0] - 4, interval, source = 0
    cdef double* parts = zeros(3 * count * columns)
    cdef double* part
    cdef double low, high
    for interval in range(count):
        part, low = parts + 3 * interval * columns, new[interval]
        while source < last and old[source + 1] <= low:
            source += 1
        _add_value(old, weights, old_size, source, low, 1, columns, part)
        while True:
            high = min(old[source + 1], new[interval + 1]) if source < last else new[interval + 1]
            _add_value(
                old, weights, old_size, source, (low + high) / 2, (high - low) / (new[interval + 1] - new[interval]),
                columns, part + 2 * columns,
            )
            if high == new[interval + 1]:
                break
            low, source = high, source + 1
        _add_value(old, weights, old_size, source, high, 1, columns, part + columns)
    _join(new, count, size, parts, weights, old_size, columns, out)
    free(parts)
    return 0


cdef double restore_total(const double[::1] knots, double[::1] loads, double total) noexcept nogil:
    """Bring the sum of a function's integrals against the splines to a `total`, unless that is NaN; and return it.

    A transfer errs where the function bends, so the difference goes there, as far as it makes no new extreme.
    """
    cdef Py_ssize_t spline
    cdef double low = INFINITY, high = -INFINITY, found = 0, room = 0, before, change = 0
    for spline in range(loads.shape[0]):
        found += loads[spline]
        low, high = min(low, _density(knots, loads, spline)), max(high, _density(knots, loads, spline))
    cdef double limit = low if total < found else high
    for spline in range(1, loads.shape[0] - 1):
        room += _room(knots, loads, spline, limit)
    if isnan(total) or not room:
        return found
    for spline in range(1, loads.shape[0] - 1):
        # Each change waits until the next spline has seen the old load.
        before, change = change, (total - found) * _room(knots, loads, spline, limit) / room
        loads[spline - 1] += before
    loads[loads.shape[0] - 2] += change
    return total


cdef inline double _density(const double[::1] knots, const double[::1] loads, Py_ssize_t spline) noexcept nogil:
    return loads[spline] / (knots[spline + 2] - knots[spline])


cdef inline double _room(
    const double[::1] knots, const double[::1] loads, Py_ssize_t spline, double limit
) noexcept nogil:
    cdef double own = _density(knots, loads, spline), width = knots[spline + 2] - knots[spline]
    cdef double share = (knots[spline + 1] - knots[spline]) / width
    cdef double line = (1 - share) * _density(knots, loads, spline - 1) + share * _density(knots, loads, spline + 1)
    return width * min(fabs(own - line), fabs(own - limit))


cdef inline void _add_value(
    const double* breaks, const double* weights, Py_ssize_t size, Py_ssize_t interval, double x, double factor,
    Py_ssize_t columns, double* out,
) noexcept nogil:
    cdef double share = (x - breaks[interval]) / (breaks[interval + 1] - breaks[interval])
    add_scaled(out, factor * (1 - share), weights + interval * columns, columns)
    add_scaled(out, factor * share, weights + (interval + 1) % size * columns, columns)


cdef void _join(
    const double* breaks, Py_ssize_t count, Py_ssize_t size, const double* parts, const double* given, Py_ssize_t rows,
    Py_ssize_t columns, double* out,
) noexcept nogil:
    """`parts` (intervals, 3, columns) holds the two ends and the mean. The result stays in the range of `given`."""
    cdef Py_ssize_t column, row, interval, side, spline
    cdef double[2] ends
    cdef double low, high, mean, limit, room, width, beside
    for column in range(columns):
        low, high = INFINITY, -INFINITY
        for row in range(rows):
            low, high = min(low, given[row * columns + column]), max(high, given[row * columns + column])
        for interval in range(count):
            for side in range(2):
                ends[side] = min(max(parts[(3 * interval + side) * columns + column], low), high)
            mean, width = parts[(3 * interval + 2) * columns + column], breaks[interval + 1] - breaks[interval]
            # Each end moves by the same share of its distance from the extreme on that side.
            limit = low if 2 * mean < ends[0] + ends[1] else high
            room = (limit - ends[0]) + (limit - ends[1])
            room = (2 * mean - ends[0] - ends[1]) / room if room else 0
            for side in range(2):
                spline = (interval + side) % size
                # The knots go on past the ends, and give the other interval at a break the width zero there.
                beside = breaks[interval + 2 * side] - breaks[interval + 2 * side - 1]
                out[spline * columns + column] += width / (width + beside) * (ends[side] + room * (limit - ends[side]))
