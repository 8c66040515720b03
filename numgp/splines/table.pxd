cimport cython


@cython.final
cdef class SplineTable:
    cdef readonly object points
    cdef int degree, width
    cdef bint periodic
    cdef Py_ssize_t size, intervals
    cdef const double[::1] knots
    cdef int[::1] first
    cdef double[:, ::1] x, weights
    cdef double[:, :, :, ::1] values, weighted

    cdef void evaluate(
        self, int order, const double* weights, Py_ssize_t stride, Py_ssize_t start, Py_ssize_t stop, double* out
    ) noexcept nogil
    cdef void integrate(
        self, int order, const double* values, Py_ssize_t start, Py_ssize_t stop, double* loads
    ) noexcept nogil
    cdef void _tabulate(self, const double[::1] nodes, const double[::1] shares) noexcept nogil
    cdef void _project(self, const double* values, double[:, ::1] out, double[:, ::1] work) noexcept nogil


cdef inline Py_ssize_t wrapped(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    """The number of a spline that may lie past the end of a circle."""
    return index if index < size else index % size
