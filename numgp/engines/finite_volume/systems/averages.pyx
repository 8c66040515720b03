"""The averages of a system's coefficients over its cells."""

cimport cython
from libc.string cimport memset

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas

import numpy as np

from numgp.engines.finite_volume.features import cell_rule


@cython.final
cdef class CellAverages:
    """Of the `count` formulas of a program without fields, by a quadrature that breaks at the `cuts`."""

    def __init__(self, program, inputs, coordinate, edges, cuts):
        x, self.weights, self.node_cells = cell_rule(edges, cuts)
        self.members, self.cells, self.count = len(inputs.nominal), edges.size - 1, len(program.outputs)
        self.formulas = CellFormulas(program, (), inputs, coordinate, x)
        self.at_nodes = np.empty((self.count, x.size * self.members))

    cdef int write(self, double time, double* rows, Py_ssize_t stride) except -1 nogil:
        """Into rows that lie `stride` apart."""
        cdef Py_ssize_t members = self.members, points = self.at_nodes.shape[1], row, node, i
        cdef double* cell
        self.formulas.move_to(time)
        self.formulas.evaluate(rows, points, 0, points, &self.at_nodes[0, 0])
        for row in range(self.count):
            memset(rows + row * stride, 0, self.cells * members * sizeof(double))
            for node in range(self.weights.shape[0]):
                cell = rows + row * stride + self.node_cells[node] * members
                for i in range(members):
                    cell[i] += self.weights[node] * self.at_nodes[row, node * members + i]
        return 0
