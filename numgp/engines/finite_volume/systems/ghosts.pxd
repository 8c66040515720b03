cimport cython

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.systems.states cimport States


@cython.final
cdef class Ghosts:
    cdef States states
    cdef CellFormulas conditions
    cdef Py_ssize_t inner, outward, values, slopes
    cdef bint periodic, is_wall, is_open, goes_on
    cdef double[::1] parities, work
    cdef double[:, ::1] found, between
    cdef unsigned char[::1] holds_slope
    cdef str name

    cdef Py_ssize_t source_of(self, Py_ssize_t ghost) noexcept nogil
    cdef void fill_coefficients(self) noexcept nogil
    cdef int fill(self, double time) except -1 nogil
    cdef void release_shocks(self, double* averages) noexcept nogil
    cdef bint _has_shock(self, Py_ssize_t last) noexcept nogil
    cdef int _meet_conditions(self, double time) except -1 nogil
    cdef int _fill_if_empty(self, Py_ssize_t member, double time) except -1 nogil
    cdef int _refuse(self, double time) except -1 with gil
    cdef void _send_waves(self, Py_ssize_t member) noexcept nogil
    cdef void _waves_inward_first(self, Py_ssize_t member, double* speeds, double* vectors) noexcept nogil
    cdef void _leaving(self, Py_ssize_t member, const double* vectors, Py_ssize_t first, double* jump) noexcept nogil
    cdef double _retreat(self) noexcept nogil
