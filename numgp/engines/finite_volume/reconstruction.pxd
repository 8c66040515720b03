"""The values at the faces of a cell, from its average and those of its neighbours."""


cdef inline void reconstruct(
    const double* averages, Py_ssize_t cells, Py_ssize_t members, bint periodic, double* left, double* right
) noexcept nogil:
    """The values at the left and the right face of each of one field's cells. A cell at an end has no slope."""
    cdef Py_ssize_t last = (cells - 1) * members, apart = min(members, last)
    cdef const double* end = averages + last
    _limit(end if periodic else averages, averages, averages + apart, members, left, right)
    _limit(averages, averages + apart, averages + 2 * apart, last - apart, left + apart, right + apart)
    _limit(end - apart, end, averages if periodic else end, members, left + last, right + last)


cdef inline void _limit(
    const double* before, const double* own, const double* after, Py_ssize_t count, double* left, double* right
) noexcept nogil:
    cdef double average, a, b
    cdef Py_ssize_t i
    for i in range(count):
        average = own[i]
        a, b = average - before[i], after[i] - average
        left[i], right[i] = average - to_face(b, a), average + to_face(a, b)


cdef inline double to_face(double behind, double across) noexcept nogil:
    """The change from a cell's average to a face, from the difference `across` that face and the one `behind` it.

    It is that of the parabola with the three averages, but never more than either difference (Koren's limiter).
    """
    cdef double parabola = (behind + 2 * across) * (1.0 / 6.0)
    return max(min(min(behind, across), parabola), min(max(max(behind, across), parabola), 0.0))
