"""The states past one side of a system, which carry its conditions to the face there."""

cimport cython
from libc.math cimport fabs, isfinite
from scipy.linalg.cython_lapack cimport dgeev, dgesv

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.systems.spectrum cimport MOST
from numgp.engines.finite_volume.systems.states cimport GHOSTS, States

import numpy as np

from numgp.engines.finite_volume.sides import SLOW
from numgp.errors import InputError

cdef enum:
    # A shock's state has settled after so many rounds, as far as the next stage needs it.
    ROUNDS = 6
    # What is left of a wave after so many halvings is rounding.
    HALVINGS = 50
    # A captured shock and the ripple just behind it lie within so many cells.
    SHOCK_CELLS = 8

# Of the fastest wave. Across a smaller change of speed, the waves of the inner cell are exact to its square.
cdef double WEAK = 0.01
# A wave that a condition sends in makes the fastest so many times faster at most. Later stages send the rest.
cdef double FASTER = 2
# Of a condition's response to all waves, or of the terms in one. A smaller response is rounding.
cdef double UNMOVED = 1e-11
cdef double STANDING = SLOW


@cython.final
cdef class Ghosts:
    """On a ring they repeat the far cells, at a wall they mirror the near ones, and at an open end they copy the last.

    At any other side they differ from the last cell by the waves that enter, which are as strong as the conditions on
    `values` ask. Conditions on `slopes` count only where those are too few for the waves, and together just enough.
    `inner` is the first point of the last cell, and a step `outward` leads to the next.
    """

    def __init__(self, system, int end, States states, partition, inputs):
        law, side = system.law, system.law.sides[end]
        self.states, self.periodic, self.name = states, partition.periodic, law.coordinate + "-+"[end]
        self.inner = (GHOSTS + end * (states.cells - 1)) * states.members
        self.outward = (2 * end - 1) * states.members
        self.values, self.slopes, self.is_wall = len(side.values), len(side.slopes), bool(side.mirrored)
        self.is_open = not (self.periodic or self.values) and not 0 < self.slopes < states.fields
        self.parities = np.array([-1.0 if name in side.mirrored else 1.0 for name in law.fields])
        place = np.array([partition.ranges[law.fields[0]][end]], float)
        self.conditions = CellFormulas(system.conditions[end], law.fields, inputs, law.coordinate, place)
        self.found = np.empty((len(system.conditions[end].outputs), states.stride))
        self.between = np.empty((states.values.shape[0] + states.fields**2, states.members))
        self.holds_slope, self.work = np.zeros(states.members, np.uint8), np.empty(16 * MOST)

    cdef Py_ssize_t source_of(self, Py_ssize_t ghost) noexcept nogil:
        """The first point of the cell that a ghost repeats. The nearest is number 1."""
        cdef Py_ssize_t cells = self.states.cells
        if self.periodic:
            return self.inner - self.outward * (cells - 1 - (ghost - 1) % cells)
        return self.inner - self.outward * min(ghost - 1, cells - 1) * self.is_wall

    cdef void fill_coefficients(self) noexcept nogil:
        """Past an open end that `goes_on`, they keep their slope."""
        cdef Py_ssize_t row, ghost, i
        cdef double* values
        for row in range(self.states.fields, self.states.values.shape[0]):
            for i in range(self.states.members):
                values = &self.states.values[row, i]
                for ghost in range(1, GHOSTS + 1):
                    values[self.inner + ghost * self.outward] = values[self.source_of(ghost)] + self.goes_on * ghost * (
                        values[self.inner] - values[self.inner - self.outward]
                    )

    cdef int fill(self, double time) except -1 nogil:
        cdef Py_ssize_t field, ghost, source, i
        cdef bint is_given = not (self.periodic or self.is_wall or self.is_open)
        cdef double* row
        for ghost in range(1, GHOSTS + 1):
            source = self.inner + self.outward if is_given and ghost > 1 else self.source_of(ghost)
            for field in range(self.states.fields):
                row = &self.states.values[field, 0]
                for i in range(self.states.members):
                    row[self.inner + ghost * self.outward + i] = self.parities[field] * row[source + i]
            if is_given and ghost == 1:
                self._meet_conditions(time)
        return 0

    cdef void release_shocks(self, double* averages) noexcept nogil:
        """Let a shock that has reached an open end leave at once: the mean state behind it fills the last cells.

        The states within a captured shock are no true ones. Copied to the ghosts, they would send back a wave that no
        finer cells make smaller.
        """
        cdef Py_ssize_t members = self.states.members, member, field, cell
        cdef double* last
        cdef double behind
        for member in range(members * (self.is_open and self.states.cells > 2 * SHOCK_CELLS)):
            if self._has_shock(self.inner + member):
                for field in range(self.states.fields):
                    last = averages + (field * self.states.cells - GHOSTS) * members + self.inner + member
                    behind = 0
                    for cell in range(SHOCK_CELLS, 2 * SHOCK_CELLS):
                        behind += last[-cell * self.outward] / SHOCK_CELLS
                    for cell in range(SHOCK_CELLS):
                        last[-cell * self.outward] = behind

    cdef bint _has_shock(self, Py_ssize_t last) noexcept nogil:
        """Whether the speed of the most outward wave falls within a few cells, and most steeply in the last three.

        Such a jump is a shock, and no contact, if it travels about as fast as the waves that run into it.
        """
        cdef const double* speeds = &self.states.fastest[0] if self.outward > 0 else &self.states.slowest[0]
        cdef double sign = 1 if self.outward > 0 else -1, steepest = 0, fall, jump, change
        cdef Py_ssize_t behind = last - SHOCK_CELLS * self.outward, place = 0, cell, field
        for cell in range(SHOCK_CELLS):
            fall = sign * (speeds[last - (cell + 1) * self.outward] - speeds[last - cell * self.outward])
            if fall > steepest:
                steepest, place = fall, cell
        # In a smooth wave, the cells share the fall evenly. A weaker shock sends back next to nothing.
        fall = sign * (speeds[behind] - speeds[last])
        if place > 1 or not WEAK * fabs(speeds[behind]) < fall < SHOCK_CELLS / 2.0 * steepest:
            return False
        for field in range(self.states.fields):
            jump = self.states.values[field, behind] - self.states.values[field, last]
            change = sign * (self.states.results[field, behind] - self.states.results[field, last])
            if jump and not change / jump > max(sign * speeds[last] / 2, 0.0):
                return False
        return True

    cdef int _meet_conditions(self, double time) except -1 nogil:
        """Newton's method along the waves of the mean of the ghost and the last cell, which are those of a shock."""
        cdef Py_ssize_t members = self.states.members, rows = self.states.values.shape[0], _turn, row, i
        cdef Py_ssize_t ghost = self.inner + self.outward, stride = self.states.stride
        cdef const double* values
        self.conditions.move_to(time)
        self.states.evaluate(self.inner, members)
        self.conditions.evaluate(&self.states.values[0, ghost], stride, 0, members, &self.found[0, 0])
        for i in range(members):
            self._fill_if_empty(i, time)
        for _turn in range(ROUNDS):
            for row in range(rows):
                values = &self.states.values[row, 0]
                for i in range(members):
                    self.between[row, i] = (values[ghost + i] + values[self.inner + i]) / 2
            self.states.jacobian.evaluate(&self.between[0, 0], members, 0, members, &self.between[rows, 0])
            self.conditions.evaluate(&self.states.values[0, ghost], stride, 0, members, &self.found[0, 0])
            for i in range(members):
                if not self.states.is_empty(&self.states.values[0, ghost + i]):
                    self._send_waves(i)
            if self._retreat() < WEAK:
                break
        return 0

    cdef int _fill_if_empty(self, Py_ssize_t member, double time) except -1 nogil:
        """No wave leaves an empty cell, so what enters it must be given whole. Newton's method starts from 1."""
        cdef Py_ssize_t ghost = self.inner + self.outward + member, number
        cdef bint is_asked = False
        if not self.states.is_empty(&self.states.values[0, ghost]):
            return 0
        for number in range(self.values):
            is_asked |= fabs(self.found[number, member]) > self.states.vanished[0]
        if is_asked and self.values < self.states.fields:
            self._refuse(time)
        for number in range(self.states.divisors.shape[0] * is_asked):
            self.states.values[self.states.divisors[number], ghost] = 1
        return 0

    cdef int _refuse(self, double time) except -1 with gil:
        raise InputError(
            f"The flow enters at {self.name!r} at t = {time:.6g}, where the domain is empty. No wave leaves there, so "
            f"that side needs values for all {self.states.fields} fields."
        )

    cdef void _send_waves(self, Py_ssize_t member) noexcept nogil:
        """Solve the conditions, as linear about the ghost, for the most inward waves to which they respond."""
        cdef Py_ssize_t n = self.states.fields, stride = self.states.stride, count = self.values, entering = 0
        cdef Py_ssize_t total = self.values + self.slopes, row, other, wave, field, best
        cdef double speeds[MOST]
        cdef double vectors[MOST * MOST]
        cdef double jump[MOST]
        cdef double least[MOST]
        cdef double responses[MOST][MOST + 1]
        cdef Py_ssize_t pivots[MOST]
        cdef double* inner = &self.states.values[0, self.inner + member]
        cdef double* ghost = inner + self.outward
        cdef double factor, size, term
        self._waves_inward_first(member, speeds, vectors)
        for field in range(n):
            jump[field] = 0
            entering += speeds[field] > STANDING * max(speeds[0], -speeds[n - 1])
        self.holds_slope[member] = self.values < total == entering < n
        if self.holds_slope[member]:
            self._leaving(member, vectors, entering, jump)
        count = min(total if self.holds_slope[member] else self.values, n)

        for row in range(count):
            least[row], pivots[row] = 0, -1
            responses[row][n] = -self.found[row, member] if row < self.values else 0
            for field in range(n):
                term = (ghost[field * stride] - inner[field * stride]) * (row < self.values) - jump[field]
                responses[row][n] += self.found[total + row * n + field, member] * term
            for wave in range(n):
                responses[row][wave] = size = 0
                for field in range(n):
                    term = self.found[total + row * n + field, member] * vectors[wave * n + field]
                    responses[row][wave], size = responses[row][wave] + term, size + fabs(term)
                least[row] = max(least[row], UNMOVED * size)
        # Gauss–Jordan elimination, which takes the waves in their order.
        for wave in range(n):
            best, size = -1, 1
            for row in range(count):
                if pivots[row] < 0 and fabs(responses[row][wave]) > size * least[row]:
                    best, size = row, fabs(responses[row][wave]) / least[row]
            if best < 0:
                continue
            pivots[best] = wave
            for row in range(count):
                factor = responses[row][wave] / responses[best][wave] * (row != best)
                for other in range(n + 1):
                    responses[row][other] -= factor * responses[best][other]
        for row in range(count):
            if (wave := pivots[row]) >= 0:
                for field in range(n):
                    jump[field] += responses[row][n] / responses[row][wave] * vectors[wave * n + field]
        for field in range(n):
            ghost[field * stride] = inner[field * stride] + jump[field]

    cdef void _waves_inward_first(self, Py_ssize_t member, double* speeds, double* vectors) noexcept nogil:
        """The inward speeds, falling, and an eigenvector in each row. LAPACK must not see an undefined entry."""
        cdef double matrix[MOST * MOST]
        cdef double unsorted[MOST * MOST]
        cdef double real[MOST]
        cdef double imaginary[MOST]
        cdef int n = self.states.fields, room = self.work.shape[0], one = 1, info, i, j, rank
        cdef double entry
        for i in range(n):
            for j in range(n):
                entry = self.between[self.states.values.shape[0] + i * n + j, member]
                matrix[j * n + i] = (entry if self.outward < 0 else -entry) if isfinite(entry) else 0
        dgeev("N", "V", &n, matrix, &n, real, imaginary, NULL, &one, unsorted, &n, &self.work[0], &room, &info)
        for i in range(n):
            rank = 0
            for j in range(n):
                rank += real[j] > real[i] or (real[j] == real[i] and j < i)
            speeds[rank] = real[i]
            for j in range(n):
                vectors[rank * n + j] = unsorted[i * n + j]

    cdef void _leaving(self, Py_ssize_t member, const double* vectors, Py_ssize_t first, double* jump) noexcept nogil:
        """Add the part of the difference between the last two cells that is in the waves from the `first` on."""
        cdef double matrix[MOST * MOST]
        cdef double strengths[MOST]
        cdef int pivots[MOST]
        cdef int n = self.states.fields, one = 1, info, i, wave
        cdef Py_ssize_t last = self.inner + member
        for i in range(n * n):
            matrix[i] = vectors[i]
        for i in range(n):
            strengths[i] = self.states.values[i, last] - self.states.values[i, last - self.outward]
        dgesv(&n, &one, matrix, &n, pivots, strengths, &n, &info)
        for wave in range(first, 0 if info else n):
            for i in range(n):
                jump[i] += strengths[wave] * vectors[wave * n + i]

    cdef double _retreat(self) noexcept nogil:
        """Halve the waves that lead to an impossible state. Returns by what share they change the speeds at most."""
        cdef Py_ssize_t n = self.states.fields, stride = self.states.stride, inner, ghost, field, _turn
        cdef double change, strongest = 0, own, mean, square
        cdef double* row
        cdef double* values = &self.states.values[0, 0]
        cdef bint has_halved = False
        for _turn in range(HALVINGS):
            self.states.evaluate(self.inner + self.outward, self.states.members)
            has_halved, strongest = False, 0
            for inner in range(self.inner, self.inner + self.states.members):
                ghost, own = inner + self.outward, max(-self.states.slowest[inner], self.states.fastest[inner])
                change = max(
                    fabs(self.states.slowest[ghost] - self.states.slowest[inner]),
                    fabs(self.states.fastest[ghost] - self.states.fastest[inner]),
                )
                strongest = max(strongest, change / own if change else 0.0)
                mean, square = self.states.results[n, ghost], self.states.results[n + 1, ghost]
                if self.values >= n or change <= FASTER * own and self.states.is_possible(values + ghost, mean, square):
                    continue
                has_halved = True
                for field in range(n):
                    row = values + field * stride
                    row[ghost] = (row[ghost] + row[inner]) / 2
            if not has_halved:
                break
        return strongest
