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
    """A junction whose `split` (m, n) and `priority` (n,) are rows of the `settings` (rows, members), which may change.

    `faces` numbers the ends of its incoming roads, and then the starts of its outgoing ones. A member's table is that
    of the settings which it has `held`.
    """

    def __init__(self, settings, split, priority, faces):
        self.programme, self.entries, self.arms = BindingSet(*split.shape), split.shape[1], sum(split.shape)
        self.settings, self.rows = settings, np.append(priority, split).astype(np.intp)
        self.faces, members, width = np.array(faces, np.intp), settings.shape[1], self.entries + self.programme.count
        self.limits, self.results = np.ones(self.arms + 1), np.empty(width)
        self.binds = np.empty((members, self.programme.count), np.uint8)
        self.tables, self.held = np.empty((members, self.arms + 1, width)), np.full((members, len(self.rows)), np.nan)

    cpdef int share(self, double[:, ::1] flux) except -1 nogil:
        """In `flux` (faces, members), replace the demands and the supplies at the junction by what passes."""
        cdef Py_ssize_t member, arm, road
        cdef double passed
        for member in range(flux.shape[1]):
            for arm in range(self.arms):
                self.limits[arm] = flux[self.faces[arm], member]
            self._read_split(member)
            if not self._scale_demands():
                self._prepare(member)
                self._solve(member)
            for road in range(self.entries):
                flux[self.faces[road], member] = self.results[road]
            for arm in range(self.entries, self.arms):
                passed = 0
                for road in range(self.entries):
                    passed += self.programme.constraints[arm, road] * self.results[road]
                flux[self.faces[arm], member] = passed
        return 0

    cdef void _read_split(self, Py_ssize_t member) noexcept nogil:
        """A share that a draw makes negative counts as 0."""
        cdef Py_ssize_t n = self.entries, count = n * (self.arms - n), road, i
        cdef double* shares = &self.programme.constraints[n, 0]
        cdef double total
        for i in range(count):
            shares[i] = max(self.settings[self.rows[n + i], member], 0.0)
        for road in range(n):
            total = 0
            for i in range(self.arms - n):
                total += shares[i * n + road]
            for i in range(self.arms - n if total != 1 else 0):
                shares[i * n + road] /= total

    cdef bint _scale_demands(self) noexcept nogil:
        """Put the fluxes into the `results`, if no roads compete: all that they send fits, or only one sends."""
        cdef Py_ssize_t senders = 0, arm, road
        cdef double factor = 1, load
        for arm in range(self.entries, self.arms):
            load = 0
            for road in range(self.entries):
                load += self.programme.constraints[arm, road] * self.limits[road]
            if factor * load > self.limits[arm]:
                factor = self.limits[arm] / load
        for road in range(self.entries):
            self.results[road] = factor * self.limits[road]
            senders += self.limits[road] > 0
        return factor == 1 or senders == 1

    cdef void _prepare(self, Py_ssize_t member) noexcept nogil:
        """Under new settings, a member begins again from the set in which every demand binds."""
        cdef bint has_changed = False
        cdef Py_ssize_t i
        for i in range(self.rows.shape[0]):
            has_changed |= self.held[member, i] != self.settings[self.rows[i], member]
            self.held[member, i] = self.settings[self.rows[i], member]
        self.programme.prioritise(&self.held[member, 0])
        if has_changed:
            for i in range(self.programme.count):
                self.binds[member, i] = i < self.entries
            self.programme.tabulate(&self.binds[member, 0], &self.tables[member, 0, 0])

    cdef int _solve(self, Py_ssize_t member) except -1 nogil:
        """Pivot on the first broken condition until none is left. The fluxes then lead the `results`."""
        cdef Py_ssize_t width = self.results.shape[0], arm, row, _pivot
        cdef double* results = &self.results[0]
        cdef double unit = 0
        for arm in range(self.entries):
            unit = max(unit, self.limits[arm])
        for arm in range(self.arms):
            # In units of the greatest demand, no greater supply can bind.
            self.limits[arm] = min(self.limits[arm] / unit, self.entries + 1.0)
        for _pivot in range(MOST_PIVOTS):
            memset(results, 0, width * sizeof(double))
            for arm in range(self.arms + 1):
                add_scaled(results, self.limits[arm], &self.tables[member, arm, 0], width)
            for row in range(self.entries, width):
                if results[row] < -ZERO:
                    break
            else:
                for arm in range(self.entries):
                    results[arm] = max(min(results[arm], self.limits[arm]), 0.0) * unit
                return 0
            self.programme.pivot(&self.binds[member, 0], row - self.entries)
            self.programme.tabulate(&self.binds[member, 0], &self.tables[member, 0, 0])
        return _give_up()


cdef int _give_up() except -1 with gil:
    raise SolverError("A junction's fluxes cannot be told apart from rounding. Bring its priorities closer together.")
