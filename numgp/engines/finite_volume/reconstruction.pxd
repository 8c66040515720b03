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
    """The monotonised central slope: with the differences a and b, half of it is minmod(a, b, (a + b)/4)."""
    cdef double average, a, b, central, half
    cdef Py_ssize_t i
    for i in range(count):
        average = own[i]
        a, b = average - before[i], after[i] - average
        central = (a + b) / 4
        half = max(min(min(a, b), central), min(max(max(a, b), central), 0.0))
        left[i], right[i] = average - half, average + half
