"""Draws of a spline whose graph is moved sideways, each by its own piecewise linear displacement."""

from libc.math cimport floor
from scipy.linalg.cython_blas cimport dgemm

from numgp.splines.basis cimport USUAL_WIDTH

import numpy as np

# Where a draw folds over, its slope is infinite. This holds it to 20 times the slope before the shift.
cdef double LEAST_STRAIN = -0.95
# The polynomials of this many draws are worth a call of BLAS, and still fit in the cache.
cdef int BLOCK = 32


cdef struct Source:
    # The x that a draw moves to a place, with d(x) and d'(x).
    double x, move, strain


def add_shifted(
    double[:, ::1] out,
    const Py_ssize_t[::1] chosen,
    double factor,
    const double[::1] places,
    const double[::1] edges,
    bint periodic,
    const double[:, :, ::1] columns,
    const double[:, ::1] slope,
    int order,
    const double[:, ::1] latents,
    const double[:, ::1] moves,
):
    """Add `factor` times a derivative of n draws at the `places` to the `chosen` columns of `out` (n, p).

    A draw is u(x + d(x)) = g(x) + d(x) m'(x), where g = m + F ω. It has a row (1, ω) of `latents`, and its d on an
    even grid is a row of `moves`. `columns` (1 + r, intervals, powers) is the derivative of this `order` of m and of F,
    in powers of the distance from each of the `edges`. `slope` (intervals, powers) is that of m'.
    """
    cdef int size = slope.shape[0] * slope.shape[1], depth = columns.shape[0], count
    cdef Py_ssize_t draw
    cdef double one = 1, zero = 0
    cdef double[:, ::1] tangents = np.empty((BLOCK, size)), work = np.empty((places.shape[0], 3))
    cdef double[::1] targets = np.empty(moves.shape[1])
    cdef Source* sources = <Source*>&work[0, 0]
    with nogil:
        for draw in range(out.shape[0]):
            if draw % BLOCK == 0:
                count = min(BLOCK, out.shape[0] - draw)
                dgemm(
                    "N", "N", &size, &count, &depth, &one, <double*>&columns[0, 0, 0], &size,
                    <double*>&latents[draw, 0], &depth, &zero, &tangents[0, 0], &size,
                )
            _invert(&moves[draw, 0], targets, edges[0], edges[slope.shape[0]], periodic, places, sources)
            _add(
                &out[draw, 0], chosen, factor, sources, edges,
                &tangents[draw % BLOCK, 0], &columns[0, 0, 0], &slope[0, 0], slope.shape[1], order,
            )


cdef void _invert(
    const double* moves, double[::1] targets, double low, double high, bint periodic, const double[::1] places,
    Source* sources,
) noexcept nogil:
    """Solve x + d(x) = place. No node passes the next, an end of the axis, or its own next turn of a circle."""
    cdef Py_ssize_t cells = targets.shape[0] - 1, cell, point
    cdef double length = high - low, spacing = length / cells, first = moves[0] if periodic else 0, least = first
    cdef double left = 0, right = 0, rate = 0, node = 0, move = 0, strain = 0, wanted, back
    for cell in range(cells + 1):
        least = targets[cell] = min(max(cell * spacing + moves[cell], least), first + length)
    cell = 0
    for point in range(places.shape[0]):
        wanted = places[point] - low
        if not left <= wanted < right:
            if periodic and not first <= wanted < first + length:
                wanted -= length * floor((wanted - first) / length)
            cell = _locate(&targets[0], cells, wanted, cell)
            left, right, node, move = targets[cell], targets[cell + 1], low + (cell + 1) * spacing, moves[cell + 1]
            strain = (move - moves[cell]) / spacing
            # Nodes that were pushed against the upper end coincide there.
            rate = spacing / (right - left) if left < right else 0
        back = (right - wanted) * rate
        sources[point] = Source(node - back, move - back * strain, strain)


cdef void _add(
    double* out, const Py_ssize_t[::1] chosen, double factor, const Source* sources, const double[::1] edges,
    const double* tangent, const double* mean, const double* slope, Py_ssize_t width, int order,
) noexcept nogil:
    """(g⁽ᵏ⁾ + d m⁽ᵏ⁺¹⁾ + k d' m⁽ᵏ⁾) / (1 + d')ᵏ at the sources, given the polynomials of g⁽ᵏ⁾, m⁽ᵏ⁾ and m⁽ᵏ⁺¹⁾."""
    cdef Py_ssize_t interval = 0, start = 0, point, _
    cdef double left = 0, right = 0, offset, value, strain
    for point in range(chosen.shape[0]):
        if not left <= sources[point].x < right:
            interval = _locate(&edges[0], edges.shape[0] - 1, sources[point].x, interval)
            left, right, start = edges[interval], edges[interval + 1], interval * width
        offset = sources[point].x - left
        value = _series(tangent + start, width, offset)
        value += sources[point].move * _series(slope + start, width, offset)
        if order:
            strain = max(sources[point].strain, LEAST_STRAIN)
            value += order * strain * _series(mean + start, width, offset)
            for _ in range(order):
                value /= 1 + strain
        out[chosen[point]] += factor * value


cdef inline Py_ssize_t _locate(const double* ends, Py_ssize_t count, double x, Py_ssize_t last) noexcept nogil:
    """The last of `count` intervals that starts at or before x. As points come in order, it often follows `last`."""
    cdef Py_ssize_t low = 0, high = count - 1, middle
    if last < high and ends[last + 1] <= x < ends[last + 2]:
        return last + 1
    while low < high:
        middle = (low + high + 1) // 2
        if ends[middle] <= x:
            low = middle
        else:
            high = middle - 1
    return low


cdef inline double _series(const double* coefficients, Py_ssize_t width, double x) noexcept nogil:
    """Σ cₖ xᵏ. With the usual width as a constant, it unrolls."""
    return _horner(coefficients, USUAL_WIDTH, x) if width == USUAL_WIDTH else _horner(coefficients, width, x)


cdef inline double _horner(const double* coefficients, Py_ssize_t width, double x) noexcept nogil:
    cdef double total = coefficients[width - 1]
    cdef Py_ssize_t power
    for power in range(width - 2, -1, -1):
        total = total * x + coefficients[power]
    return total
