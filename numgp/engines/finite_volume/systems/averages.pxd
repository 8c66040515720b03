cimport cython

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas


@cython.final
cdef class CellAverages:
    cdef CellFormulas formulas
    cdef Py_ssize_t members, cells, count
    cdef double[:, ::1] at_nodes
    cdef double[::1] weights
    cdef Py_ssize_t[::1] node_cells

    cdef int write(self, double time, double* rows, Py_ssize_t stride) except -1 nogil
