"""Keeps Newton's method on lumped splines from leaping over the steep part of a formula.

From either flat side of a latent heat, a tangent sees nothing of it, and the iterates jump to and fro. So the change of
each weight is cut where a formula has moved by much more than its tangent foretold. The next tangent is then taken in
the steep part, from which the method converges.
"""

cimport cython
from libc.math cimport INFINITY, fabs

from numgp.splines.table cimport wrapped

import numpy as np

# A formula may move by so many times what its tangent says, and by this share of its range along the axis. Neither
# then cuts the small changes by which the method converges. The share falls with each iteration, since one that has not
# converged soon is circling around a kink.
cdef double MOST_MOVE = 2, FREE_SHARE = 0.03, TIGHTER = 0.2
# The tangent is a difference over this share of the change, about the root of the rounding.
cdef double NUDGE = 1e-8
# So many halvings place a jump far within the width to which `monotone/guards.py` spreads it.
cdef int HALVINGS = 44
# Where a formula levels out, as the water of a drying soil does, a tangent may throw a weight without end. So no change
# leaves the range of its block by more than this share of the block's size, times the number of the iteration.
cdef double BEYOND = 0.5


@cython.final
cdef class Limiter:
    """The `formulas` hold no derivative, so the value of each at a point depends on the weights of one spline alone."""

    def __init__(self, Integrals formulas, SplineTable table, constant):
        self.constant, blocks = constant, len(constant)
        self.formulas, self.table, self.blocks, self.count = formulas, table, blocks, formulas.targets.shape[0]
        self.trial, self.shares, self.floors = np.empty(blocks * table.room), np.empty(table.room), np.empty(self.count)
        self.before, self.after, self.limits = np.empty((3, self.count, 2 * table.room))
        self.is_over = np.empty(2 * table.room, np.uint8)

    cdef bint cut(
        self, const double* weights, double* change, Py_ssize_t stride, KnownValues known, int time, int iteration
    ) noexcept nogil:
        """Shorten the `change` of some splines' weights, and say whether there were any."""
        cdef Py_ssize_t size = self.table.size, groups = self.table.intervals, point, group, spline, row, number
        cdef double low, high, excess, rounding, share = BEYOND * (1 + iteration)
        cdef bint is_large = False, is_cut = False
        for row in range(self.blocks):
            is_cut |= _keep_near(&weights[row * size], &change[row * size * stride], stride, size, share)
        self.formulas.fill_values(self.table, weights, known, time, 0, groups, self.before)
        for row in range(self.blocks * size):
            self.trial[row] = weights[row] + change[row * stride]
        self.formulas.fill_values(self.table, &self.trial[0], known, time, 0, groups, self.after)
        for number in range(self.count):
            low, high, excess = INFINITY, -INFINITY, 0
            for point in range(2 * groups):
                low, high = min(low, self.before[number, point]), max(high, self.before[number, point])
                excess = max(excess, fabs(self.after[number, point] - self.before[number, point]))
            self.floors[number] = FREE_SHARE * TIGHTER**iteration * (high - low) + 1e-300
            is_large |= excess > self.floors[number]
        if not is_large:
            return is_cut

        for row in range(self.blocks * size):
            self.trial[row] = weights[row] + NUDGE * change[row * stride]
        self.formulas.fill_values(self.table, &self.trial[0], known, time, 0, groups, self.limits)
        for number in range(self.count):
            for point in range(2 * groups):
                excess = fabs(self.limits[number, point] - self.before[number, point]) / NUDGE
                rounding = 10 * NUDGE * fabs(self.before[number, point])
                self.limits[number, point] = MOST_MOVE * excess + self.floors[number] + rounding
        for spline in range(size):
            self.shares[spline] = 1
        for point in range(2 * groups):
            self.is_over[point] = self._excess(point) > 1
        for point in range(2 * groups):
            if not self.is_over[point]:
                continue
            group, spline = point // 2, wrapped((point + 1) // 2, size)
            is_cut, low, high = True, 0, self.shares[spline]
            for number in range(HALVINGS):
                # The other point of this spline may have cut it enough already.
                share = (low + high) / 2 if number else high
                for row in range(self.blocks):
                    self.trial[row * size + spline] = (
                        weights[row * size + spline] + share * change[(row * size + spline) * stride]
                    )
                self.formulas.fill_values(self.table, &self.trial[0], known, time, group, group + 1, self.after)
                excess = self._excess(point)
                if excess < 0.5 and number:
                    low = share
                    continue
                high = share
                if excess <= 1:
                    break
            self.shares[spline] = high
        for row in range(self.blocks * size):
            change[row * stride] *= 1 if self.constant[row // size] else self.shares[row % size]
        return is_cut

    cdef double _excess(self, Py_ssize_t point) noexcept nogil:
        cdef double worst = 0, move
        cdef Py_ssize_t number
        for number in range(self.count):
            move = fabs(self.after[number, point] - self.before[number, point])
            worst = max(worst, move / self.limits[number, point])
        return worst


cdef bint _keep_near(
    const double* weights, double* change, Py_ssize_t stride, Py_ssize_t size, double share
) noexcept nogil:
    """Whether any change had to be shortened. A level block shows no range, and is left alone."""
    cdef double low = INFINITY, high = -INFINITY, room, held
    cdef bint is_cut = False
    cdef Py_ssize_t spline
    for spline in range(size):
        low, high = min(low, weights[spline]), max(high, weights[spline])
    room = share * max(high - low, fabs(low), fabs(high))
    for spline in range(size * (high > low)):
        held = min(max(change[spline * stride], low - room - weights[spline]), high + room - weights[spline])
        is_cut |= held != change[spline * stride]
        change[spline * stride] = held
    return is_cut
