"""B-splines of any degree at given points, by the recurrence of Cox and de Boor."""

import numpy as np

MAX_DEGREE = MAX_WIDTH - 1


def knots_edges_widths(const double[::1] breaks, bint periodic, int degree):
    """See `Axis`. A march makes a new one at most steps, where NumPy's calls would cost more than the work."""
    cdef Py_ssize_t count = breaks.shape[0] - 1, index, turns, found = 0, length = count + 1 + 2 * degree
    result = np.empty(length + 2 * count + 1)
    cdef double[::1] knots = result, edges = knots[length:], widths = edges[count + 1 :]
    for index in range(-degree, count + degree + 1):
        if periodic and not 0 <= index <= count:
            turns = (index + degree * count) // count - degree
            knots[degree + index] = breaks[index - turns * count] + turns * (breaks[count] - breaks[0])
        else:
            knots[degree + index] = breaks[min(max(index, 0), count)]
    edges[0] = breaks[0]
    for index in range(count):
        if breaks[index + 1] > breaks[index]:
            edges[found + 1], widths[found] = breaks[index + 1], breaks[index + 1] - breaks[index]
            found += 1
    return result[:length], result[length : length + found + 1], result[length + count + 1 :][:found]


def evaluate(const double[::1] knots, int degree, const double[:, ::1] weights, const double[::1] x, int order):
    """A derivative of the splines with these columns of weights (size, k) at the points x, shape (points, k)."""
    result = np.zeros((x.shape[0], weights.shape[1]))
    cdef double[:, ::1] values = result
    evaluate_into(
        knots, degree, &weights[0, 0], weights.shape[0], weights.shape[1], &x[0], x.shape[0], order, &values[0, 0]
    )
    return result


def local_values(const double[::1] knots, int degree, const double[::1] x, int order):
    """A derivative of the splines that are not zero at each point, shape (points, degree + 1)."""
    result = np.empty((x.shape[0], degree + 1))
    cdef double[:, ::1] values = result
    cdef double table[MAX_WIDTH * MAX_WIDTH]
    cdef Py_ssize_t start = 0, first = 0
    cdef int count, local, point
    while start < x.shape[0]:
        count = _tabulate_next(knots, degree, order, &x[start], x.shape[0] - start, &first, table)
        for point in range(count):
            for local in range(degree + 1):
                values[start + point, local] = table[local * count + point]
        start += count
    return result


cdef void evaluate_into(
    const double[::1] knots, int degree, const double* weights, Py_ssize_t size, Py_ssize_t columns, const double* x,
    Py_ssize_t points, int order, double* out,
) noexcept nogil:
    """Add what `evaluate` gives to `out`."""
    cdef double table[MAX_WIDTH * MAX_WIDTH]
    cdef Py_ssize_t start = 0, first = 0, spline
    cdef int count, local, point
    while start < points:
        count = _tabulate_next(knots, degree, order, x + start, points - start, &first, table)
        for local in range(degree + 1):
            spline = first + local if first + local < size else (first + local) % size
            if columns == 1:
                add_scaled(out + start, weights[spline], table + local * count, count)
                continue
            for point in range(count):
                add_scaled(
                    out + (start + point) * columns, table[local * count + point], weights + spline * columns, columns
                )
        start += count


cdef inline int _tabulate_next(
    const double[::1] knots, int degree, int order, const double* x, Py_ssize_t points, Py_ssize_t* first, double* out
) noexcept nogil:
    """Tabulate the leading points that share an interval, and count them. `first` becomes its first spline."""
    cdef int count = 1
    first[0] = first_spline(&knots[degree], knots.shape[0] - 2 * degree, x[0], first[0])
    while count < min(MAX_WIDTH, points) and knots[first[0] + degree] <= x[count] < knots[first[0] + degree + 1]:
        count += 1
    tabulate(&knots[first[0]], degree, order, x, count, out)
    return count


cdef void tabulate(const double* knots, int degree, int order, const double* x, int count, double* out) noexcept nogil:
    """A derivative of the degree + 1 splines that begin at `knots`, at points of the interval that they share.

    `out` has the shape (degree + 1, count). The degree is raised from 0, and its last `order` steps differentiate.
    """
    cdef double carried[MAX_WIDTH]
    cdef double left, right, slope, share
    cdef double* row
    cdef int level, spline, point
    for point in range(count):
        out[point] = order <= degree
    for level in range(1, degree + 1):
        for point in range(count):
            carried[point] = 0
        for spline in range(level):
            left, right, row = knots[degree + 1 + spline - level], knots[degree + 1 + spline], out + spline * count
            slope = 1 / (right - left)
            if level <= degree - order:
                for point in range(count):
                    share = slope * row[point]
                    row[point] = carried[point] + (right - x[point]) * share
                    carried[point] = (x[point] - left) * share
            else:
                for point in range(count):
                    share = level * slope * row[point]
                    row[point] = carried[point] - share
                    carried[point] = share
        for point in range(count):
            out[level * count + point] = carried[point]


cdef Py_ssize_t first_spline(const double* breaks, Py_ssize_t count, double x, Py_ssize_t last) noexcept nogil:
    """The first spline that is not zero at x. Points often come in order, so `last` and the next are tried first."""
    cdef Py_ssize_t low = 0, high = count - 2, middle
    for middle in range(last, min(last + 1, high) + 1):
        if breaks[middle] <= x < breaks[middle + 1]:
            return middle
    while low < high:
        middle = (low + high + 1) // 2
        if breaks[middle] <= x:
            low = middle
        else:
            high = middle - 1
    return low
