from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.flow cimport Flow


cdef class Transport(Flow):
    cdef Py_ssize_t cells, size, stride
    cdef bint periodic, has_carried, has_source
    cdef double width, low, high
    cdef CellFormulas waves, carried, source, lower, upper
    cdef double[::1] state, behind, ahead, flux, node_weights
    cdef double[:, ::1] results, at_nodes
    cdef Py_ssize_t[::1] node_cells

    cdef void flatten_unsafe(self) noexcept nogil
    cdef double solve_faces(self) noexcept nogil
    cdef void flatten(self, Py_ssize_t point) noexcept nogil
    cdef void _outside(self, CellFormulas side, const double* inner, double* outside) noexcept nogil
    cdef void _average_source(self) noexcept nogil
    cdef double _source_pace(self) noexcept nogil
    cdef int move_to(self, double time) except -1 nogil
