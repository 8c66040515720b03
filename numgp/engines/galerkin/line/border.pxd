cimport cython


@cython.final
cdef class Border:
    cdef int size, inner
    cdef double[:, ::1] right, below
    cdef int[::1] pivots

    cdef void clear(self, int inner) noexcept nogil
    cdef double* entry(self, Py_ssize_t row, Py_ssize_t column) noexcept nogil
    cdef int factorise(self) noexcept nogil
    cdef void complete(self, double[:, ::1] columns, int count) noexcept nogil
