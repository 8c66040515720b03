from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.flow cimport Flow


cdef class Transport(Flow):
    cdef Py_ssize_t fields, cells, size, stride
    cdef bint periodic, has_carried, has_source
    cdef double width
    cdef CellFormulas waves, carried, source, lower, upper
    cdef double[:, ::1] state, behind, ahead, flux, results, bounds, at_nodes
    cdef double[::1] node_weights
    cdef Py_ssize_t[::1] lower_rows, upper_rows, node_cells

    cdef void flatten_unsafe(self) noexcept nogil
    cdef double solve_faces(self) noexcept nogil
    cdef void flatten(self, Py_ssize_t point) noexcept nogil
    cdef void _outside(
        self, CellFormulas side, Py_ssize_t[::1] rows, const double* inner, double* outside
    ) noexcept nogil
    cdef void _add(self, double factor, double* out) noexcept nogil
    cdef void _average_source(self) noexcept nogil
    cdef double _source_pace(self) noexcept nogil
    cdef int move_to(self, double time) except -1 nogil
