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
    # A correction is at most so many times the wave upwind. Where a queue dissolves there is none, and none is needed.
    FED = 100

cdef double BRACKET = 0.5**HALVINGS
# A formula such as ρ log(1/ρ) has no greatest slope. It is cut at a little over that of a chord so short, in jams.
cdef double CHORD = 1.0 / 1024, STEEPEST = 1.05


@cython.final
cdef class Faces:
    """Those of a road with a `diagram`, whose density is `most` at most.

    The first row of the `table` takes the densities before the road, in its cells, and past it. The others hold the
    coefficients there. If those do not depend on the place, only the first members' points are `distinct`, and it
    serves any road that has no more cells.
    """

    def __init__(self, diagram, inputs, centres, double most):
        coefficients, flux, sloped = diagram.programs
        varied = {axis for jet in coefficients.inputs for axis in inputs.coordinates(jet.name)}
        inset = 1e-6 * centres[0]
        x = np.hstack([inset, centres, centres.max() + centres[0] - inset])
        places, members = x if PLACE in varied else x[:1], len(inputs.nominal)
        self.members, self.stride, self.distinct = members, x.size * members, places.size * members
        self.most, self.moves = most, TIME in varied
        self.coefficients = CellFormulas(coefficients, (), inputs, PLACE, places)
        self.flux = CellFormulas(flux, diagram.operands, inputs, PLACE, x[:1])
        self.sloped = CellFormulas(sloped, diagram.operands, inputs, PLACE, x[:1])
        self.table, self.fresh = np.full((2, len(diagram.operands), self.stride), np.nan)
        self.results, self.roots, self.waves = np.zeros((3, 2, self.stride))
        self.capacity, self.speed = np.empty(self.stride), -1

    cdef int move_to(self, double time) except -1 nogil:
        """Bring the coefficients to a time, with the `roots`, the `capacity` and the greatest `speed` of a wave."""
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

    cdef void transmit(self, Py_ssize_t cells, double ratio, double* out) noexcept nogil:
        """The mean flux through each face of a road during a step, which is `ratio` times the width of a cell.

        Godunov's flux is the lesser of the demand behind and the supply ahead. What it lacks of the flux of either cell
        is a wave into that cell, and each wave corrects it by a share of itself.
        """
        cdef Py_ssize_t members = self.members, last = cells * members, i
        cdef const double* density = &self.table[0, 0]
        cdef const double* critical = &self.roots[CRITICAL, 0]
        cdef const double* capacity = &self.capacity[0]
        cdef double* flux = &self.results[0, 0]
        cdef double* forward = &self.waves[0, 0]
        cdef double* backward = &self.waves[1, 0]
        cdef double per_ratio = 1 / ratio if ratio else 0, behind, ahead, most, own, moved, courant
        self._fluxes(last + 2 * members)
        for i in range(last + members):
            own, most = flux[i], capacity[i]
            out[i] = own if density[i] < critical[i] else most
        for i in range(last + members):
            own, most = flux[i + members], capacity[i + members]
            out[i] = min(out[i], own if density[i + members] > critical[i + members] else most)
        for i in range(members, last):
            forward[i], backward[i] = flux[i + members] - out[i], flux[i] - out[i]
        memset(backward + last, 0, members * sizeof(double))
        for i in range(members, last):
            behind, ahead = density[i], density[i + members]
            moved = ratio * (fabs(forward[i]) + fabs(backward[i]))
            courant = moved / max(fabs(ahead - behind) + 1e-300, moved)
            out[i] += _correction(
                forward[i], forward[i - members], (behind - density[i - members]) * per_ratio, courant
            ) + _correction(backward[i], backward[i + members], (density[i + 2 * members] - ahead) * per_ratio, courant)

    cdef void _fluxes(self, Py_ssize_t count) noexcept nogil:
        """Those of the densities. One that is negative past a jam, or has no value at its very end, is 0 there."""
        cdef const double* density = &self.table[0, 0]
        cdef const double* jam = &self.roots[JAM, 0]
        cdef double* flux = &self.results[0, 0]
        cdef double speed = self.speed, cut
        cdef Py_ssize_t i
        self.flux.evaluate(density, self.stride, 0, count, flux)
        for i in range(count):
            cut = min(flux[i], speed * min(density[i], jam[i] - density[i]))
            flux[i] = cut if cut > 0 else 0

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
        memcpy(&self.table[0, 0], &self.roots[CRITICAL, 0], self.distinct * sizeof(double))
        self._fluxes(self.distinct)
        memcpy(&self.capacity[0], &self.results[0, 0], self.distinct * sizeof(double))
        self._repeat(&self.capacity[0])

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


cdef inline double _correction(double wave, double upwind, double full, double courant) noexcept nogil:
    """That of third order in space and time (Leonard's), from a wave and the one upwind of it.

    It is never more than the wave. With the one upwind it is never more than `full`, at which the cell between them
    would reach its neighbour's density in this step. So no new extreme arises while a wave crosses one cell at most.
    """
    cdef double exact = (1 - courant) * ((2 - courant) * wave + (1 + courant) * upwind) * (1.0 / 6.0)
    cdef double room = full - upwind, fed = FED * upwind
    return max(min(min(wave, exact), min(room, fed)), min(max(max(wave, exact), max(room, fed)), 0.0))
