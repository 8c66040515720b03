cimport cython

from numgp.engines.galerkin.line.assembly cimport Integrals, KnownValues
from numgp.splines.table cimport SplineTable


@cython.final
cdef class Limiter:
    cdef Integrals formulas
    cdef SplineTable table
    cdef Py_ssize_t blocks, count
    cdef double[::1] trial, shares, floors
    cdef double[:, ::1] before, after, limits
    cdef unsigned char[::1] is_over
    cdef const unsigned char[::1] constant

    cdef bint cut(
        self, const double* weights, double* change, Py_ssize_t stride, KnownValues known, int time, int iteration
    ) noexcept nogil
    cdef double _excess(self, Py_ssize_t point) noexcept nogil
