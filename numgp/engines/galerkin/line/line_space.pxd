cimport cython

from numgp.splines.table cimport SplineTable


@cython.final
cdef class LineSpace:
    cdef readonly object mesh
    cdef readonly Py_ssize_t size
    cdef SplineTable table
    cdef const unsigned char[::1] measured

    cdef double _average(self, const double[:, ::1] columns, int block, int column, double centre, int power) noexcept
