"""The splines of every block on one mesh of one axis. `stepper.Space` states what each method gives."""

cimport cython
from libc.math cimport sqrt

from numgp.engines.galerkin.roughness cimport errors_of_jumps, top_jumps
from numgp.splines.basis cimport MAX_WIDTH

import numpy as np


@cython.final
cdef class LineSpace:
    def __init__(self, terms, mesh):
        self.mesh, self.table, self.measured = mesh, SplineTable(mesh[0], terms.orders), terms.measured
        self.size = self.measured.shape[0] * self.table.size

    @property
    def points(self):
        return (self.table.points,)

    def project(self, values):
        return self.table.project(np.ascontiguousarray(values))

    def transfer(self, columns, mesh):
        blocks = self.measured.shape[0]
        side_by_side = columns.reshape(blocks, mesh[0].size, -1).swapaxes(0, 1).reshape(mesh[0].size, -1)
        moved = self.table.transfer(mesh[0], np.ascontiguousarray(side_by_side))
        return moved.reshape(self.table.size, blocks, -1).swapaxes(0, 1).reshape(self.size, *columns.shape[1:])

    def norms(self, columns):
        cdef const double[:, ::1] values = np.ascontiguousarray(columns)
        result = np.zeros((self.measured.shape[0], values.shape[1]))
        cdef double[:, ::1] norms = result
        cdef int block, column
        for block in range(norms.shape[0]):
            for column in range(norms.shape[1] * self.measured[block]):
                norms[block, column] = sqrt(self._average(values, block, column, 0, 2))
        return result

    def moments(self, columns):
        cdef const double[:, ::1] values = np.ascontiguousarray(columns)
        cdef int block
        cdef double mean, band
        moments = []
        for block in range(self.measured.shape[0]):
            if self.measured[block]:
                mean = self._average(values, block, 0, 0, 1)
                band = self._average(values, block, 1, 0, 2) if values.shape[1] > 1 else 0
                moments.append((mean, self._average(values, block, 0, mean, 2), band))
            else:
                moments.append((0.0, 0.0, 0.0))
        return moments

    def interval_errors(self, const double[:, :, :] columns, allowed):
        cdef Py_ssize_t splines = self.table.size, blocks = self.measured.shape[0], spline, block, node, column, place
        cdef double[:, ::1] scaled = np.zeros((splines, blocks * columns.shape[1] * columns.shape[2]))
        cdef double unit
        for block in range(blocks):
            for column in range(columns.shape[2] * self.measured[block]):
                unit = allowed[block][column]
                for node in range(columns.shape[1] * (unit > 0)):
                    place = (block * columns.shape[2] + column) * columns.shape[1] + node
                    for spline in range(splines):
                        scaled[spline, place] = columns[block * splines + spline, node, column] / unit
        cdef const double[:, ::1] jumps = top_jumps(self.mesh[0], scaled)
        cdef double[::1] worst = np.zeros(jumps.shape[0])
        for place in range(jumps.shape[0]):
            for column in range(jumps.shape[1]):
                worst[place] = max(worst[place], jumps[place, column] * jumps[place, column])
        return [errors_of_jumps(self.mesh[0], worst, 0)]

    cdef double _average(self, const double[:, ::1] columns, int block, int column, double centre, int power) noexcept:
        """The mean over the axis of u - centre, or with `power` 2 of its square."""
        cdef double values[MAX_WIDTH]
        cdef double total = 0, gap
        cdef Py_ssize_t group
        cdef int point
        for group in range(self.table.intervals):
            self.table.evaluate(0, &columns[block * self.table.size, column], columns.shape[1], group, group + 1, values)
            for point in range(self.table.width):
                gap = values[point] - centre
                total += self.table.weights[group, point] * (gap if power == 1 else gap * gap)
        return total
