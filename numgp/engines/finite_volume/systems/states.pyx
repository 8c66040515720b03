"""The state in each cell of a system, its flux, and bounds on the speeds of its waves."""

cimport cython

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.flow cimport largest
from numgp.engines.finite_volume.systems.spectrum cimport reach_of

import numpy as np

# Of a field's greatest value. In less than this, the rounding of its neighbours spoils a quotient such as q/h.
cdef double VANISHED = 1e-12


@cython.final
cdef class States:
    """`values` has a row for each field and then for each coefficient, with `GHOSTS` further cells past each side.

    `results` has the flux, the mean of the wave speeds, and that of their squares. A cell is *empty* if all the fields
    by which the flux divides have `vanished`, as on a dry bed. It has no flux and no waves.
    """

    def __init__(self, system, partition, inputs):
        names, bounds = system.law.fields, system.law.evolution.bounds
        self.fields, self.members, self.cells = len(names), len(inputs.nominal), partition.counts[names[0]]
        self.stride = (self.cells + 2 * GHOSTS) * self.members
        self.waves, self.speeds, self.jacobian = [
            CellFormulas(program, system.rows, inputs, system.law.coordinate, np.zeros(1))
            for program in (system.waves, system.speeds, system.jacobian)
        ]
        self.values = np.zeros((len(system.rows), self.stride))
        self.results = np.zeros((self.fields + 2, self.stride))
        self.slowest, self.fastest = np.zeros((2, self.stride))
        self.bounds = np.array([bounds.get(name, (-np.inf, np.inf)) for name in names], float)
        self.divisors = np.array([names.index(name) for name in system.divisors], np.intp)
        self.vanished = np.zeros(len(system.divisors))

    cdef void load(self, const double* averages) noexcept nogil:
        """A stage may pass a bound, which the step then restores. What flows and reacts has not passed it."""
        cdef Py_ssize_t size = self.cells * self.members, field, number, i
        cdef double low, high
        cdef double* row
        for field in range(self.fields):
            row, low, high = &self.values[field, GHOSTS * self.members], self.bounds[field, 0], self.bounds[field, 1]
            for i in range(size):
                row[i] = min(max(averages[field * size + i], low), high)
        for number in range(self.divisors.shape[0]):
            row, high = &self.values[self.divisors[number], GHOSTS * self.members], 0
            for i in range(size):
                high = max(high, row[i])
            self.vanished[number] = VANISHED * high

    cdef double speed(self) noexcept nogil:
        """Of the fastest wave."""
        return max(largest(&self.slowest[0], self.stride), largest(&self.fastest[0], self.stride))

    cdef double magnitude(self, Py_ssize_t field) noexcept nogil:
        """How much of a field the fastest wave would have to carry, to make its greatest flux."""
        cdef double speed = self.speed()
        return largest(&self.results[field, 0], self.stride) / speed if speed > 0 else 0

    cdef double share(self, Py_ssize_t face) noexcept nogil:
        """That of the cell behind a face in the contents of both. A force that is so shared flings no film away."""
        cdef const double* contents
        if not self.divisors.shape[0]:
            return 0.5
        contents = &self.values[self.divisors[0], face]
        return contents[0] / (contents[0] + contents[self.members]) if contents[0] + contents[self.members] > 0 else 0.5

    cdef void evaluate(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Fill `results`, `slowest` and `fastest` at these points."""
        cdef Py_ssize_t n = self.fields, row, i
        cdef double mean, reach
        self.waves.evaluate(&self.values[0, first], self.stride, 0, count, &self.results[0, first])
        for i in range(first, first + count * (self.divisors.shape[0] > 0)):
            if self.is_empty(&self.values[0, i]):
                for row in range(n + 2):
                    self.results[row, i] = 0
        for i in range(first, first + count):
            mean = self.results[n, i]
            reach = reach_of(n, self.results[n + 1, i] - mean * mean)
            self.slowest[i], self.fastest[i] = mean - reach, mean + reach
