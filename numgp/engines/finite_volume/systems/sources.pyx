"""The sources of a system that act within each cell, and the step that they allow."""

cimport cython
from libc.math cimport fabs, isfinite, sqrt

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.flow cimport SOURCE_PACE, all_finite, largest
from numgp.engines.finite_volume.systems.states cimport GHOSTS, States

import numpy as np


@cython.final
cdef class Sources:
    """`results` holds the sources and then their Jacobian.

    A field `is_damped` if no other source holds it, as with friction. Where such a field relaxes faster than a step, it
    takes Newton's step to its balance instead. So the steps need not follow it in a thin film.
    """

    def __init__(self, system, States states, inputs):
        self.states = states
        self.formulas = CellFormulas(system.local, system.rows, inputs, system.law.coordinate, np.zeros(1))
        self.results = np.empty((states.fields * (1 + states.fields), states.stride))
        self.is_damped, self.taken = np.array(system.feeds_no_other, np.uint8), np.empty(states.stride)

    cdef void evaluate(self) noexcept nogil:
        cdef Py_ssize_t n = self.states.fields, stride = self.states.stride, row, i
        cdef const double* values = &self.states.values[0, 0]
        self.formulas.evaluate(values, stride, 0, stride, &self.results[0, 0])
        for row in range(self.results.shape[0]):
            for i in range(0 if all_finite(&self.results[row, 0], stride) else stride):
                # An infinite derivative, as of √u at 0, sets no scale.
                if not isfinite(self.results[row, i]) and (row >= n or self.states.is_empty(values + i)):
                    self.results[row, i] = 0

    cdef void take_over(self, double[:, ::1] supplied, double width) noexcept nogil:
        """Of what the slopes have `supplied` at each face, take the part that these sources cancel.

        Where friction balances a sloping bed, the flux does not, and waves of that imbalance would be false.
        """
        cdef Py_ssize_t members = self.states.members, row, i
        cdef double opposed, part, share
        for row in range(self.states.fields):
            for i in range(self.states.stride - members):
                opposed = -width * (self.results[row, i] + self.results[row, i + members]) / 2
                self.taken[i] = max(min(supplied[row, i], opposed), min(max(supplied[row, i], opposed), 0.0))
            for i in range(self.states.stride - members):
                if self.taken[i] and isfinite(self.taken[i]):
                    share, part = self.states.share(i), self.taken[i] / width
                    supplied[row, i] -= self.taken[i]
                    self.results[row, i] += share * part
                    self.results[row, i + members] += (1 - share) * part

    cdef double add(self, double pace, double* rate) noexcept nogil:
        """Add the sources to a rate that has this pace, and return the pace of both."""
        cdef Py_ssize_t n = self.states.fields, size = self.states.cells * self.states.members, row, i
        cdef Py_ssize_t first = GHOSTS * self.states.members
        cdef const double* slope
        pace += SOURCE_PACE * self._fastest()
        for row in range(n):
            slope = &self.results[n + row * (n + 1), first]
            for i in range(size):
                rate[row * size + i] += self.results[row, first + i]
                if -slope[i] > pace > 0:
                    rate[row * size + i] *= pace / -slope[i]
        return pace

    cdef double _fastest(self) noexcept nogil:
        """The greatest rate of a field by itself or of a pair, which has no unit but time.

        A damped field counts only as far as its source changes it, beside its greatest value or its magnitude.
        """
        cdef Py_ssize_t n = self.states.fields, size = self.states.cells * self.states.members, row, other, i
        cdef Py_ssize_t first = GHOSTS * self.states.members
        cdef double fastest = 0, scale, slope, product = 0
        for row in range(n):
            scale = max(largest(&self.states.values[row, first], size), self.states.magnitude(row))
            for i in range(first, first + size):
                slope = self.results[n + row * (n + 1), i]
                if self.is_damped[row] and fabs(self.results[row, i]) < -slope * scale:
                    slope = self.results[row, i] / scale
                fastest = max(fastest, fabs(slope))
            for other in range(row):
                for i in range(first, first + size):
                    slope = self.results[n + row * n + other, i]
                    product = max(product, fabs(slope * self.results[n + other * n + row, i]))
        return max(fastest, sqrt(product))
