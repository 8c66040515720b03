cimport cython

cdef enum:
    # Linear splines have no second derivative. In its place a lumped table has the value at the interval's other end.
    OPPOSITE = 2


@cython.final
cdef class SplineTable:
    cdef readonly object axis
    cdef int degree, width
    cdef bint periodic, is_lumped, is_filled, has_gram
    cdef Py_ssize_t room, size, intervals
    cdef const double[::1] knots, nodes, shares
    cdef int[::1] first
    cdef double[:, ::1] x, weights, gram
    cdef double[:, :, :, ::1] values, weighted

    cdef load(self, axis)
    cdef void fill(self) noexcept nogil
    cdef void evaluate(
        self, int order, const double* weights, Py_ssize_t stride, Py_ssize_t start, Py_ssize_t stop, double* out
    ) noexcept nogil
    cdef void integrate(
        self, int order, const double* values, Py_ssize_t start, Py_ssize_t stop, double* loads
    ) noexcept nogil
    cdef int transfer_into(
        self, const double[::1] knots, int degree, const double* weights, Py_ssize_t size, Py_ssize_t columns,
        double* out,
    ) except -1 nogil
    cdef int _project(self, const double* values, int columns, double* out) except -1 nogil
    cdef void _factorise_gram(self) noexcept nogil
    cdef Py_ssize_t _place(self, Py_ssize_t spline) noexcept nogil


cdef inline Py_ssize_t wrapped(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    """The number of a spline that may lie past the end of a circle."""
    return index if index < size else index % size
