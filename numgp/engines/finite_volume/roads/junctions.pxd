cimport cython

from numgp.engines.finite_volume.roads.binding_set cimport BindingSet


@cython.final
cdef class JunctionRule:
    cdef BindingSet programme
    cdef Py_ssize_t entries, arms
    cdef Py_ssize_t[::1] faces
    cdef unsigned char[:, ::1] binds
    cdef double[:, :, ::1] tables
    cdef double[::1] limits, results
    cdef double unit

    cpdef int share(self, double[:, ::1] flux) except -1 nogil
    cdef int _solve(self, Py_ssize_t member) except -1 nogil
