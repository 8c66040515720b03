cimport cython

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas


@cython.final
cdef class Faces:
    cdef CellFormulas coefficients, flux, sloped
    cdef double[:, ::1] table, fresh, results, roots, waves
    cdef double[::1] capacity
    cdef Py_ssize_t members, stride, distinct
    cdef double most, speed
    cdef bint moves

    cdef int move_to(self, double time) except -1 nogil
    cdef void transmit(self, Py_ssize_t cells, double ratio, double* out) noexcept nogil
    cdef void _fluxes(self, Py_ssize_t count) noexcept nogil
    cdef void _survey(self) noexcept nogil
    cdef void _locate(self, int row) noexcept nogil
    cdef void _evaluate(self, int row, double factor, double shift) noexcept nogil
    cdef void _repeat(self, double* row) noexcept nogil
