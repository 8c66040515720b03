cdef enum:
    MAX_WIDTH = 12
    # The points of an interval, and the splines that meet there, at the default degree.
    USUAL_WIDTH = 6


cdef inline void add_product(double* out, const double* row, const double* matrix, int count, int width) noexcept nogil:
    """out += row (count,) @ matrix (count, width). With the usual sizes as constants, it unrolls into vector code."""
    if count == USUAL_WIDTH and width == USUAL_WIDTH:
        _product(out, row, matrix, USUAL_WIDTH, USUAL_WIDTH)
    else:
        _product(out, row, matrix, count, width)


cdef inline void _product(double* out, const double* row, const double* matrix, int count, int width) noexcept nogil:
    cdef double total[MAX_WIDTH]
    cdef int i, j
    for j in range(width):
        total[j] = out[j]
    for i in range(count):
        for j in range(width):
            total[j] += row[i] * matrix[i * width + j]
    for j in range(width):
        out[j] = total[j]


cdef inline void add_scaled_rows(double* out, const double* factors, const double* matrix, int width) noexcept nogil:
    """out += diag(factors) @ matrix, for squares of this width."""
    if width == USUAL_WIDTH:
        _scaled_rows(out, factors, matrix, USUAL_WIDTH)
    else:
        _scaled_rows(out, factors, matrix, width)


cdef inline void _scaled_rows(double* out, const double* factors, const double* matrix, int width) noexcept nogil:
    cdef int i
    for i in range(width):
        add_scaled(out + i * width, factors[i], matrix + i * width, width)


cdef inline void add_scaled(double* out, double factor, const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] += factor * values[i]


cdef inline Py_ssize_t folded(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    """The place of a spline when a circle is folded in two, which brings its ends together in a band matrix."""
    return min(2 * index, 2 * (size - index) - 1)


cdef void tabulate(const double* knots, int degree, int order, const double* x, int count, double* out) noexcept nogil

cdef void evaluate_into(
    const double[::1] knots, int degree, const double[:, ::1] weights, const double[::1] x, int order, double* out
) noexcept nogil
