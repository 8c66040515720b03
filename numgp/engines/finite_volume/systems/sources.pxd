cimport cython

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.systems.states cimport States


@cython.final
cdef class Sources:
    cdef States states
    cdef CellFormulas formulas
    cdef double[:, ::1] results
    cdef double[::1] taken
    cdef unsigned char[::1] is_damped

    cdef void evaluate(self) noexcept nogil
    cdef void take_over(self, double[:, ::1] supplied, double width) noexcept nogil
    cdef double add(self, double pace, double* rate) noexcept nogil
    cdef double _fastest(self) noexcept nogil
