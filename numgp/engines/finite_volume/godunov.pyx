"""Godunov's flux, which is exact for one field and any flux function."""

cimport cython
from libc.math cimport NAN, fabs

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.flow cimport all_finite, largest
from numgp.engines.finite_volume.transport cimport Transport

import numpy as np

cdef enum:
    # Two searches on this many states place an extreme to 1/1000 of the jump, and so its value to 1e-6.
    TRIALS = 33
    # A captured shock is spread over about this many cells to each side.
    SHOCK_CELLS = 4

# Of the field's range. Within a smaller jump, f' is taken to change its sign once at most.
cdef double LARGE_JUMP = 0.03
# In a smooth fan a cell rises by as much as the lesser difference to a neighbour, and beside a jump by twice that.
cdef double STEEP = 1.5


@cython.final
cdef class Godunov(Transport):
    """`results` and `others` hold f and f' behind and ahead of each face. Only an f that `may_inflect` has a `bend`."""

    cdef CellFormulas bend
    cdef double[:, ::1] others
    cdef bint may_inflect, is_placed

    def __init__(self, scalar, sources, partition, inputs):
        Transport.__init__(self, scalar, sources, partition, inputs)
        self.others, self.may_inflect = np.empty((2, self.stride)), scalar.bend is not None
        self.is_placed = scalar.is_placed
        if self.may_inflect:
            law, edges = scalar.law, partition.axes[scalar.field.name].edges
            self.bend = CellFormulas(scalar.bend, law.fields, inputs, law.coordinate, edges)

    cdef int move_to(self, double time) except -1 nogil:
        if self.may_inflect:
            self.bend.move_to(time)
        return Transport.move_to(self, time)

    cdef void flatten_unsafe(self) noexcept nogil:
        if self.may_inflect:
            self._flatten_inflections()
        if self.is_placed:
            self._flatten_expansions()

    cdef void _flatten_expansions(self) noexcept nogil:
        """Beside a jump that a coefficient holds in place, one steep cell can hold waves that should fan out."""
        cdef Py_ssize_t members = self.members, size = self.size, i
        cdef const double* state = &self.state[0]
        cdef double rise, before, after
        self.waves.evaluate(&self.ahead[0], self.stride, 0, size, &self.results[0, 0])
        self.waves.evaluate(&self.behind[members], self.stride, members, size, &self.others[0, 0])
        for i in range(size):
            if self.results[1, i] < 0 < self.others[1, i]:
                rise = fabs(self.behind[i + members] - self.ahead[i])
                before, after = state[(i + size - members) % size], state[(i + members) % size]
                if rise > STEEP * min(fabs(state[i] - before), fabs(state[i] - after)):
                    self.flatten(i)

    cdef void _flatten_inflections(self) noexcept nogil:
        """Across an inflection of the flux, steep slopes lead to a shock that breaks the entropy condition."""
        cdef const double* state = &self.state[0]
        cdef double* bend = &self.results[0, 0]
        cdef double large = LARGE_JUMP * _range(state, self.size)
        cdef Py_ssize_t members = self.members, size = self.size, i, before, cell
        self.bend.evaluate(state, self.stride, members, size, bend)
        for i in range(size):
            before = i - members if i >= members else i - members + size
            if bend[i] * bend[before] < 0 and fabs(state[i] - state[before]) > large:
                for cell in range(1 - SHOCK_CELLS, 1 + SHOCK_CELLS):
                    self.flatten((i + cell * members + SHOCK_CELLS * size) % size)

    cdef double solve_faces(self) noexcept nogil:
        """The least f between the two states if they rise, else the greatest.

        That is f at one of the two, unless f' changes its sign between them. Where it may, a search finds it.
        """
        cdef Py_ssize_t count = self.stride, i
        cdef const double* behind = &self.behind[0]
        cdef const double* ahead = &self.ahead[0]
        cdef double* one = &self.results[0, 0]
        cdef double* other = &self.others[0, 0]
        cdef double* flux = &self.flux[0]
        cdef double fastest, least, greatest, large = LARGE_JUMP * _range(behind, count) if self.may_inflect else 0
        self.waves.evaluate(behind, count, 0, count, one)
        self.waves.evaluate(ahead, count, 0, count, other)
        if not (all_finite(one, 2 * count) and all_finite(other, 2 * count)):
            return NAN
        fastest = max(largest(one + count, count), largest(other + count, count))
        for i in range(count):
            least, greatest = min(one[i], other[i]), max(one[i], other[i])
            flux[i] = least if ahead[i] >= behind[i] else greatest
        for i in range(count):
            if one[count + i] * other[count + i] < 0 or (self.may_inflect and fabs(ahead[i] - behind[i]) > large):
                if not self._search(i, &fastest):
                    return NAN
        return fastest

    cdef bint _search(self, Py_ssize_t point, double* fastest) noexcept nogil:
        """Find the flux at one point, on a grid and then on a finer one about its best. False if f is undefined."""
        cdef double states[TRIALS]
        cdef double shares[TRIALS]
        cdef double waves[2 * TRIALS]
        cdef double start = self.behind[point], jump = self.ahead[point] - start
        cdef double sign = 1 if jump >= 0 else -1, centre = 0.5, reach = 0.5
        cdef int trial, best = 0, _level
        for _level in range(2):
            for trial in range(TRIALS):
                shares[trial] = min(max(centre + reach * (2.0 * trial / (TRIALS - 1) - 1), 0.0), 1.0)
                states[trial] = start + shares[trial] * jump
            self.waves.scan(point, states, TRIALS, waves)
            if not all_finite(waves, 2 * TRIALS):
                return False
            fastest[0], best = max(fastest[0], largest(waves + TRIALS, TRIALS)), 0
            for trial in range(TRIALS):
                if sign * waves[trial] < sign * waves[best]:
                    best = trial
            centre, reach = shares[best], 2 * reach / (TRIALS - 1)
        self.flux[point] = waves[best]
        return True


cdef double _range(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double low = values[0], high = values[0]
    cdef Py_ssize_t i
    for i in range(count):
        low, high = min(low, values[i]), max(high, values[i])
    return high - low
