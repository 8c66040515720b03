cimport cython

from numgp.engines.finite_volume.roads.binding_set cimport BindingSet


@cython.final
cdef class JunctionRule:
    cdef BindingSet programme
    cdef Py_ssize_t entries, arms
    cdef Py_ssize_t[::1] faces, rows
    cdef const double[:, ::1] settings
    cdef unsigned char[:, ::1] binds
    cdef double[:, :, ::1] tables
    cdef double[:, ::1] held
    cdef double[::1] limits, results

    cpdef int share(self, double[:, ::1] flux) except -1 nogil
    cdef void _read_split(self, Py_ssize_t member) noexcept nogil
    cdef bint _scale_demands(self) noexcept nogil
    cdef void _prepare(self, Py_ssize_t member) noexcept nogil
    cdef int _solve(self, Py_ssize_t member) except -1 nogil
