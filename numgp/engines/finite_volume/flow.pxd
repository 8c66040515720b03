from libc.math cimport fabs, isfinite
from scipy.linalg.cython_blas cimport dasum, idamax

cdef enum:
    # A source is held to steps of a quarter of its own time scale.
    SOURCE_PACE = 8


cdef class Flow:
    cdef Py_ssize_t members
    cdef double pace, length
    cdef bint spans_step

    cdef int rate(self, const double* averages, double time, double* out) except -1 nogil
    cdef void settle(self, double* averages) noexcept nogil


cdef inline bint all_finite(const double* values, int count) noexcept nogil:
    # C compilers may not reorder a sum or a search, so those vectorise only in BLAS.
    cdef int stride = 1
    return isfinite(dasum(&count, <double*>values, &stride))


cdef inline double largest(const double* values, int count) noexcept nogil:
    """The greatest magnitude among finite values."""
    cdef int stride = 1
    return fabs(values[idamax(&count, <double*>values, &stride) - 1])
