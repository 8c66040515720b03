from libc.stdlib cimport calloc

cdef enum:
    MAX_WIDTH = 12
    # The points of an interval, and the splines that meet there, at the default degree. A hot loop is an inline
    # function that is called with this constant where it applies, so that it unrolls into vector code.
    USUAL_WIDTH = 6


cdef inline void add_product(double* out, const double* row, const double* matrix, int width) noexcept nogil:
    """out += row @ matrix, for a square of this width."""
    cdef double total[MAX_WIDTH]
    cdef int i
    for i in range(width):
        total[i] = out[i]
    for i in range(width):
        add_scaled(total, row[i], matrix + i * width, width)
    for i in range(width):
        out[i] = total[i]


cdef inline void add_scaled(double* out, double factor, const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] += factor * values[i]


cdef inline double* zeros(Py_ssize_t count) except NULL nogil:
    """Scratch space, which the caller frees."""
    cdef double* memory = <double*>calloc(count + 1, sizeof(double))
    if not memory:
        with gil:
            raise MemoryError
    return memory


cdef inline Py_ssize_t folded(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    """The place of a spline when a circle is folded in two, which brings its ends together in a band matrix."""
    return min(2 * index, 2 * (size - index) - 1)


cdef Py_ssize_t first_spline(const double* breaks, Py_ssize_t count, double x, Py_ssize_t last) noexcept nogil

cdef void tabulate(const double* knots, int degree, int order, const double* x, int count, double* out) noexcept nogil

cdef void evaluate_into(
    const double[::1] knots, int degree, const double* weights, Py_ssize_t size, Py_ssize_t columns, const double* x,
    Py_ssize_t points, int order, double* out,
) noexcept nogil
