cimport cython

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.systems.states cimport States


@cython.final
cdef class Waves:
    cdef States states
    cdef CellFormulas balanced
    cdef Py_ssize_t groups, points
    cdef double width, fastest
    cdef bint is_balanced
    cdef double[:, ::1] means, jacobian, sources, spectra, forward, backward, to_left, to_right
    cdef unsigned char[::1] is_plain

    cdef void measure(self) noexcept nogil
    cdef double imbalance(self, Py_ssize_t field, Py_ssize_t face) noexcept nogil
    cdef void split(self) noexcept nogil
    cdef void to_first_order(self, Py_ssize_t face) noexcept nogil
    cdef void make_plain(self, Py_ssize_t face) noexcept nogil
