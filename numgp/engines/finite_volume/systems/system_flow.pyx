"""The flow of a system: waves of third order, and plain fluxes about each cell that those would make impossible."""

cimport cython
from libc.math cimport NAN, fabs
from libc.string cimport memcpy, memset

from numgp.engines.finite_volume.flow cimport Flow, all_finite, largest
from numgp.engines.finite_volume.systems.averages cimport CellAverages
from numgp.engines.finite_volume.systems.ghosts cimport Ghosts
from numgp.engines.finite_volume.systems.sources cimport Sources
from numgp.engines.finite_volume.systems.spectrum cimport reach_of
from numgp.engines.finite_volume.systems.states cimport GHOSTS, States
from numgp.engines.finite_volume.systems.waves cimport Waves

import numpy as np

# Of the spread of the speeds about a cell. An Euler step of a smooth wave takes them less far out of that range.
cdef double OVERSHOOT = 0.05
# Of a speed: the root of rounding, by which a double one may seem to move.
cdef double ROUNDING = 1e-6
# Averages split a jump between two faces at most. A jump at the seam of a ring so many times any other is no such one.
cdef double SEAM = 4


@cython.final
cdef class SystemFlow(Flow):
    """`features` are those of the coefficients in space. `trial` holds an Euler step, which `is_due` in some cells.

    Fields that are `still` have no flux. `sloped` are the rows of the coefficients whose slopes the equations hold, and
    `is_bare` says which of those the flux does not hold.
    """

    cdef States states
    cdef Waves waves
    cdef Sources sources
    cdef Ghosts lower, upper
    cdef CellAverages moving
    cdef double[:, ::1] trial, speeds
    cdef Py_ssize_t[::1] still, sloped
    cdef unsigned char[::1] is_due, is_bare
    cdef Py_ssize_t first, size
    cdef bint has_moving, has_source, has_begun

    def __init__(self, system, features, partition, inputs):
        cdef CellAverages steady
        law, edges, cuts = system.law, partition.axes[system.law.fields[0]].edges, features.cuts(inputs)
        self.states = States(system, partition, inputs)
        self.members, self.size = self.states.members, self.states.cells * self.states.members
        self.first = GHOSTS * self.members
        self.waves, self.sources = Waves(system, self.states, partition, inputs), Sources(system, self.states, inputs)
        self.lower, self.upper = [Ghosts(system, end, self.states, partition, inputs) for end in (0, 1)]
        self.has_moving, self.has_source = bool(system.moving.outputs), bool(any(system.local.expressions))
        self.trial, self.speeds = np.zeros_like(self.states.values), np.empty((2, self.states.stride))
        self.is_due = np.zeros(self.states.cells + 1, np.uint8)
        self.still = np.array([number for number, flux in enumerate(law.flux) if flux == 0], np.intp)
        self.sloped = np.array([system.rows.index(name) for name in system.slopes.values()], np.intp)
        in_flux = {jet.name for jet in system.waves.inputs}
        self.is_bare = np.array([name not in in_flux for name in system.slopes.values()], np.uint8)
        if self.has_moving:
            self.moving = CellAverages(system.moving, inputs, law.coordinate, edges, cuts)
        if system.steady.outputs:
            steady = CellAverages(system.steady, inputs, law.coordinate, edges, cuts)
            steady.write(inputs.span[0], &self.states.values[self.states.fields, self.first], self.states.stride)
        self._spread_coefficients()

    cdef int rate(self, const double* averages, double time, double* out) except -1 nogil:
        cdef Py_ssize_t stride = self.states.stride, rows = self.states.values.shape[0]
        self.states.load(averages)
        if self.has_moving:
            self.moving.write(time, &self.states.values[rows - self.moving.count, self.first], stride)
            self._spread_coefficients()
        if not self.has_begun:
            self._choose_open_ends(time)
        self._measure(time)
        if not all_finite(&self.states.results[0, 0], (self.states.fields + 2) * stride):
            self.pace = NAN
            return 0
        if self.has_source:
            self.sources.evaluate()
            if self.waves.is_balanced:
                self.sources.take_over(self.waves.sources, self.waves.width)
        self.waves.split()
        self._keep_slopes(self.lower)
        self._keep_slopes(self.upper)
        # With limited waves, an Euler step is safe while a wave crosses half a cell.
        self.pace = 2 * max(self.waves.fastest, self.states.speed()) / self.waves.width
        self._keep_possible(out)
        if self.has_source:
            self.pace = self.sources.add(self.pace, out)
        return 0

    cdef void settle(self, double* averages) noexcept nogil:
        self.lower.release_shocks(averages)
        self.upper.release_shocks(averages)

    def magnitudes(self):
        return np.nan_to_num([self.states.magnitude(field) for field in range(self.states.fields)], posinf=0)

    cdef int _measure(self, double time) except -1 nogil:
        self.lower.fill(time)
        self.upper.fill(time)
        self.states.evaluate(0, self.states.stride)
        self.waves.measure()
        return 0

    cdef void _spread_coefficients(self) noexcept nogil:
        """To the ghosts, the trial, and the slopes at the faces. A ring that is tilted has no step at its seam."""
        cdef Py_ssize_t n = self.states.fields, rows = self.states.values.shape[0], members = self.members, number, i
        cdef Py_ssize_t seam = self.first - members
        cdef const double* values
        cdef double* slopes
        cdef double steepest
        self.lower.fill_coefficients()
        self.upper.fill_coefficients()
        if rows > n:
            memcpy(&self.trial[n, 0], &self.states.values[n, 0], (rows - n) * self.states.stride * sizeof(double))
        for number in range(self.sloped.shape[0]):
            values, slopes = &self.states.values[self.sloped[number], 0], &self.waves.means[rows + number, 0]
            for i in range(self.waves.points):
                slopes[i] = (values[i + members] - values[i]) / self.waves.width
            if self.lower.periodic and self.is_bare[number]:
                steepest = largest(slopes + self.first, self.size - members)
                for i in range(seam, self.first):
                    if fabs(slopes[i]) > SEAM * steepest:
                        slopes[i] = slopes[i + self.size] = (slopes[i + members] + slopes[i + self.size - members]) / 2

    cdef int _choose_open_ends(self, double time) except -1 nogil:
        """Past an open end, a sloping bed may go on or level out. It does what leaves the start more nearly as it is.

        So a uniform flow down a slope stays uniform, and a lake stays at rest.
        """
        self.has_begun = True
        if not self.waves.is_balanced:
            return 0
        self.lower.goes_on, self.upper.goes_on = self.lower.is_open, self.upper.is_open
        self._spread_coefficients()
        self._measure(time)
        self.lower.goes_on &= self._continues(self.lower.inner - self.members, self.lower.inner)
        self.upper.goes_on &= self._continues(self.upper.inner, self.upper.inner - self.members)
        self._spread_coefficients()
        return 0

    cdef bint _continues(self, Py_ssize_t face, Py_ssize_t inner) noexcept nogil:
        """Whether the imbalance at a side is nearer to that of the next face than none would be."""
        cdef double gain = 0, within
        cdef Py_ssize_t field, i
        for field in range(self.states.fields):
            for i in range(self.members):
                within = self.waves.imbalance(field, inner + i)
                gain += fabs(within) - fabs(self.waves.imbalance(field, face + i) - within)
        return gain > 0

    cdef void _keep_slopes(self, Ghosts side) noexcept nogil:
        """A condition on a slope holds for the last cell only if the waves at both its faces are of first order."""
        cdef Py_ssize_t i, face
        for i in range(self.members):
            for face in range(2 * side.holds_slope[i]):
                if not self.waves.is_plain[side.inner - face * self.members + i]:
                    self.waves.to_first_order(side.inner - face * self.members + i)

    cdef void _keep_possible(self, double* out) noexcept nogil:
        """Write the rate. Both faces of a cell that the longest step would spoil are made plain, until none is left.

        The possible states form a convex set, so every shorter step keeps to them too.
        """
        cdef Py_ssize_t cells = self.states.cells, start, stop
        cdef bint is_settled = False
        memset(&self.is_due[0], 1, cells)
        while not is_settled:
            is_settled, stop = True, 0
            while stop < cells:
                start = stop
                while self.is_due[stop]:
                    self.is_due[stop], stop = False, stop + 1
                if stop > start:
                    is_settled = False
                    self._try(start * self.members, (stop - start) * self.members, out)
                else:
                    stop += 1

    cdef void _try(self, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        """The rate at these points of the cells, and the trial of it."""
        cdef Py_ssize_t members = self.members, first = self.first + start, field, i
        cdef double per_width = 1 / self.waves.width, step = 1 / self.pace if self.pace else 0
        cdef const double* behind
        cdef const double* ahead
        cdef const double* values
        cdef double* rate
        cdef double* trial
        for field in range(self.states.fields):
            behind, ahead = &self.waves.to_right[field, first - members], &self.waves.to_left[field, first]
            rate = out + field * self.size + start
            for i in range(count):
                rate[i] = -(behind[i] + ahead[i]) * per_width
        for field in range(self.still.shape[0]):
            values, rate = &self.waves.sources[self.still[field], first], out + self.still[field] * self.size + start
            for i in range(count):
                rate[i] = (values[i - members] + values[i]) * per_width / 2
        for field in range(self.states.fields):
            values, trial = &self.states.values[field, first], &self.trial[field, first]
            rate = out + field * self.size + start
            for i in range(count):
                trial[i] = values[i] + step * rate[i]
        self.states.speeds.evaluate(&self.trial[0, first], self.states.stride, 0, count, &self.speeds[0, first])
        for i in range(first, first + count):
            if not self._is_sound(i):
                self._make_plain(i - members)
                self._make_plain(i)

    cdef inline bint _is_sound(self, Py_ssize_t point) noexcept nogil:
        """Whether the trial is possible, and not far faster than the cells about it, as q/h is if h all but ends."""
        cdef Py_ssize_t before = point - self.members, after = point + self.members
        cdef double mean = self.speeds[0, point], square = self.speeds[1, point], low, high, room
        if not self.states.is_possible(&self.trial[0, point], mean, square):
            return False
        low = min(self.states.slowest[before], self.states.slowest[point], self.states.slowest[after])
        high = max(self.states.fastest[before], self.states.fastest[point], self.states.fastest[after])
        room = OVERSHOOT * (high - low) + ROUNDING * fabs(mean) - reach_of(self.states.fields, square - mean * mean)
        return low - room <= mean <= high + room or self.states.is_empty(&self.trial[0, point])

    cdef void _make_plain(self, Py_ssize_t face) noexcept nogil:
        """The cells beside it are then due again. On a ring, the first face is also the last."""
        cdef Py_ssize_t ahead = face // self.members + 1 - GHOSTS, cells = self.states.cells
        if self.waves.is_plain[face]:
            return
        self.waves.make_plain(face)
        self.is_due[max(ahead - 1, 0)] = self.is_due[min(ahead, cells - 1)] = True
        if self.lower.periodic and ahead % cells == 0:
            self._make_plain(face + (-self.size if ahead else self.size))
