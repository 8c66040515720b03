"""What passes between two densities under a fundamental diagram that may differ by place, time and member."""

cimport cython
from libc.math cimport INFINITY, fabs
from libc.string cimport memcmp, memcpy, memset

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas

import numpy as np

from numgp.problem.dynamics import PLACE
from numgp.problem.symbols import TIME

cdef enum:
    # The rows of `roots`. The flux ceases to be positive at the first, and its slope at the second.
    JAM = 0
    CRITICAL = 1
    HALVINGS = 40

cdef double BRACKET = 0.5**HALVINGS
# A formula such as ρ log(1/ρ) has no greatest slope. It is cut at a little over that of a chord so short, in jams.
cdef double CHORD = 1.0 / 1024, STEEPEST = 1.05


@cython.final
cdef class Faces:
    """A `diagram` behind and then ahead of each face of a road, whose density is `most` at most.

    The first row of the `table` takes the densities there, and the others hold the coefficients. If those do not depend
    on the place, only the first members' points are `distinct`, and it serves any road that has no more faces.
    """

    def __init__(self, diagram, inputs, edges, double most):
        coefficients, flux, sloped = diagram.programs
        varied = {axis for jet in coefficients.inputs for axis in inputs.coordinates(jet.name)}
        # A jump of a coefficient on a face leaves each side its own diagram.
        inset = 1e-6 * (edges[1] - edges[0])
        x = np.append(edges - inset, edges + inset).clip(inset, edges[edges.size - 1] - inset)
        places, members = x if PLACE in varied else x[:1], len(inputs.nominal)
        self.stride, self.distinct, self.most, self.moves = x.size * members, places.size * members, most, TIME in varied
        self.coefficients = CellFormulas(coefficients, (), inputs, PLACE, places)
        self.flux = CellFormulas(flux, diagram.operands, inputs, PLACE, x[:1])
        self.sloped = CellFormulas(sloped, diagram.operands, inputs, PLACE, x[:1])
        self.table, self.fresh = np.full((2, len(diagram.operands), self.stride), np.nan)
        self.results, self.roots = np.zeros((2, 2, self.stride))
        self.speed = -1

    cdef int move_to(self, double time) except -1 nogil:
        """Bring the coefficients to a time, and with them the `roots` and the greatest `speed` of a wave."""
        cdef Py_ssize_t size = self.distinct * sizeof(double), row
        cdef bint has_changed = self.speed < 0
        if not (self.moves or has_changed):
            return 0
        self.coefficients.move_to(time)
        self.coefficients.evaluate(NULL, self.stride, 0, self.distinct, &self.fresh[0, 0])
        for row in range(1, self.table.shape[0]):
            if memcmp(&self.table[row, 0], &self.fresh[row - 1, 0], size):
                memcpy(&self.table[row, 0], &self.fresh[row - 1, 0], size)
                self._repeat(&self.table[row, 0])
                has_changed = True
        if has_changed:
            self._survey()
        return 0

    cdef void transmit(self, Py_ssize_t count, double* out) noexcept nogil:
        """The lesser of the demand f(min(ρ, ρ*)) at `count` points, and the supply f(max(ρ, ρ*)) at as many more."""
        cdef double* density = &self.table[0, 0]
        cdef double* flux = &self.results[0, 0]
        cdef const double* critical = &self.roots[CRITICAL, 0]
        cdef const double* jam = &self.roots[JAM, 0]
        cdef double speed = self.speed, demand, supply, room
        cdef Py_ssize_t i
        for i in range(count):
            density[i] = min(density[i], critical[i])
        for i in range(count, 2 * count):
            density[i] = max(density[i], critical[i])
        self.flux.evaluate(density, self.stride, 0, 2 * count, flux)
        for i in range(count):
            # So written, a flux that has no value at its very end is 0 there.
            demand, supply = flux[i] if flux[i] > 0 else 0, flux[count + i] if flux[count + i] > 0 else 0
            room = max(min(density[i], jam[count + i] - density[count + i]), 0.0)
            out[i] = min(min(demand, supply), speed * room)

    cdef void _survey(self) noexcept nogil:
        cdef double slope = 0, chord = 0, found
        cdef Py_ssize_t end, i
        self._locate(JAM)
        self._locate(CRITICAL)
        for end in range(2):
            self._evaluate(JAM, 1 - CHORD if end else CHORD, 0)
            for i in range(self.distinct):
                if self.roots[JAM, i]:
                    chord = max(chord, self.results[0, i] / (CHORD * self.roots[JAM, i]))
            self._evaluate(JAM, 1 if end else BRACKET, 0)
            for i in range(self.distinct):
                if self.roots[JAM, i]:
                    found = fabs(self.results[1, i])
                    slope = max(slope, found if found == found else INFINITY)
        self.speed = min(slope, STEEPEST * chord)

    cdef void _locate(self, int row) noexcept nogil:
        """One of the roots by bisection, from below, unless all are still where they were."""
        cdef double* roots = &self.roots[row, 0]
        cdef const double* flux = &self.results[0, 0]
        cdef const double* sign = &self.results[row, 0]
        cdef double width = self.most
        cdef Py_ssize_t side, i, _halving
        cdef bint has_moved = False
        for side in range(2):
            self._evaluate(row, 1, side * BRACKET * width)
            for i in range(self.distinct):
                has_moved |= side == 1 if flux[i] > 0 and sign[i] > 0 else side == 0 and roots[i] > 0
        if not has_moved:
            return
        memset(roots, 0, self.distinct * sizeof(double))
        for _halving in range(HALVINGS):
            width /= 2
            self._evaluate(row, 1, width)
            for i in range(self.distinct):
                roots[i] += width * ((flux[i] > 0) & (sign[i] > 0))
        self._repeat(roots)

    cdef void _evaluate(self, int row, double factor, double shift) noexcept nogil:
        """The flux and its slope near one of the roots."""
        cdef double* density = &self.table[0, 0]
        cdef const double* roots = &self.roots[row, 0]
        cdef Py_ssize_t i
        for i in range(self.distinct):
            density[i] = factor * roots[i] + shift
        self.sloped.evaluate(density, self.stride, 0, self.distinct, &self.results[0, 0])

    cdef void _repeat(self, double* row) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.distinct, self.stride):
            row[i] = row[i - self.distinct]
