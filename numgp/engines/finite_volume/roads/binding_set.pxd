cimport cython

cdef double ZERO


@cython.final
cdef class BindingSet:
    cdef int entries, count, size
    cdef double[:, ::1] constraints, basis, triangle, reduced
    cdef double[::1] costs, pull, weights, work
    cdef int[::1] rows
    cdef double rounding

    cdef void prioritise(self, const double* priority) noexcept nogil
    cdef void pivot(self, unsigned char* binds, int row) noexcept nogil
    cdef void tabulate(self, const unsigned char* binds, double* table) noexcept nogil
    cdef void _column(self, int limit, double* fluxes, double* conditions) noexcept nogil
    cdef void _factorise(self, const unsigned char* binds) noexcept nogil
    cdef void _pull(self, double push, const double* fluxes) noexcept nogil
    cdef void _weigh(self, const double* vector) noexcept nogil
    cdef double _free_part(self, const double* vector) noexcept nogil
