"""The junction rule, solved exactly. Each member remembers its set of binding constraints, which seldom changes."""

cimport cython
from libc.string cimport memset

from numgp.engines.finite_volume.roads.binding_set cimport ZERO, BindingSet
from numgp.splines.basis cimport add_scaled

import numpy as np

from numgp.errors import SolverError

cdef enum:
    # The rule ends in exact arithmetic, so this many pivots are a cycle that rounding has caused.
    MOST_PIVOTS = 5000


@cython.final
cdef class JunctionRule:
    """A junction with a `split` (m, n) and a `priority` (n,), for fluxes of the order of `unit`.

    `faces` numbers the ends of its incoming roads, and then the starts of its outgoing ones.
    """

    def __init__(self, split, priority, faces, members, unit):
        self.programme, self.entries, self.arms = BindingSet(split, priority), split.shape[1], sum(split.shape)
        self.faces, self.unit, width = np.array(faces, np.intp), unit, self.entries + self.programme.count
        self.limits, self.results = np.ones(self.arms + 1), np.empty(width)
        self.binds = np.zeros((members, self.programme.count), np.uint8)
        self.binds[:, : self.entries] = True
        self.tables = tables = np.empty((members, self.arms + 1, width))
        self.programme.tabulate(&self.binds[0, 0], &self.tables[0, 0, 0])
        tables[1:] = tables[0]

    cpdef int share(self, double[:, ::1] flux) except -1 nogil:
        """In `flux` (faces, members), replace the demands and the supplies at the junction by what passes."""
        cdef Py_ssize_t member, arm, road
        cdef double per_unit = 1 / self.unit, passed
        for member in range(flux.shape[1]):
            for arm in range(self.arms):
                self.limits[arm] = flux[self.faces[arm], member] * per_unit
            self._solve(member)
            for road in range(self.entries):
                self.results[road] = max(min(self.results[road], self.limits[road]), 0.0) * self.unit
                flux[self.faces[road], member] = self.results[road]
            for arm in range(self.entries, self.arms):
                passed = 0
                for road in range(self.entries):
                    passed += self.programme.constraints[arm, road] * self.results[road]
                flux[self.faces[arm], member] = passed
        return 0

    cdef int _solve(self, Py_ssize_t member) except -1 nogil:
        """Pivot on the first broken condition until none is left. The fluxes then lead the `results`."""
        cdef Py_ssize_t width = self.results.shape[0], arm, row, _pivot
        cdef double* results = &self.results[0]
        for _pivot in range(MOST_PIVOTS):
            memset(results, 0, width * sizeof(double))
            for arm in range(self.arms + 1):
                add_scaled(results, self.limits[arm], &self.tables[member, arm, 0], width)
            for row in range(self.entries, width):
                if results[row] < -ZERO:
                    break
            else:
                return 0
            self.programme.pivot(&self.binds[member, 0], row - self.entries)
            self.programme.tabulate(&self.binds[member, 0], &self.tables[member, 0, 0])
        return _give_up()


cdef int _give_up() except -1 with gil:
    raise SolverError("A junction's fluxes cannot be told apart from rounding. Bring its priorities closer together.")
