"""The quadratic programme of a junction, for a given set of binding constraints.

The fluxes q out of the n incoming roads have the greatest sum that 0 ≤ q ≤ demand and split·q ≤ supply allow. Among
those, Σ q²/priority is least, so that roads which compete share in proportion to their priorities. Together:

    minimise Σ q²/(2 priority) - K Σ q  for K → ∞,  subject to  G q ≤ h = (demand, supply, 0).

Once the set of binding constraints is known, q is linear in h and K, and so are the slacks and the multipliers.
"""

cimport cython
from libc.math cimport copysign, fabs
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dtrsv
from scipy.linalg.cython_lapack cimport dgeqr2, dorg2r, dpotf2, dpotrs

from numgp.splines.basis cimport add_scaled

import numpy as np

# For fluxes of order one, anything smaller is rounding.
cdef double ZERO = 1e-11
# Of the greatest. Rounding grows with the ratio of the priorities, and must stay far below any flux that matters.
cdef double LEAST_PRIORITY = 1e-5


@cython.final
cdef class BindingSet:
    """G has `count` rows, of which the `size` in `rows` bind. A set is passed as a flag for each row.

    The binding rows are `triangle` times the leading rows of an orthonormal `basis`. Its other rows are the directions
    in which q is free, and `reduced` is the Cholesky factor of the cost along them.
    """

    def __init__(self, exits, n):
        """The split is to be written into the `constraints`."""
        self.entries, self.count = n, 2 * n + exits
        self.constraints = np.vstack([np.eye(n), np.zeros((exits, n)), -np.eye(n)])
        self.basis, self.triangle, self.reduced = np.zeros((3, n, n))
        self.costs, self.pull, self.weights, self.work = np.empty((4, n))
        self.rows = np.empty(n, np.intc)

    cdef void prioritise(self, const double* priority) noexcept nogil:
        cdef double greatest = 0
        cdef int road
        for road in range(self.entries):
            greatest = max(greatest, priority[road])
        self.rounding = 0
        for road in range(self.entries):
            self.costs[road] = 1 / max(priority[road] / greatest, LEAST_PRIORITY) if greatest else 1
            self.rounding = max(self.rounding, ZERO / 100 * self.costs[road])

    cdef void pivot(self, unsigned char* binds, int row) noexcept nogil:
        """Mend a row's broken condition by the criss-cross rule, which ends for every convex quadratic programme."""
        cdef int place, other
        self._factorise(binds)
        if not binds[row] and self.size and self._free_part(&self.constraints[row, 0]) < ZERO:
            # The new constraint follows from the others, so the first that it can relieve must go.
            self._weigh(&self.constraints[row, 0])
            other = self.rows[0]
            for place in reversed(range(self.size)):
                if self.weights[place] > ZERO:
                    other = self.rows[place]
            binds[other] = False
            if other > row:
                return
        binds[row] = not binds[row]

    cdef void tabulate(self, const unsigned char* binds, double* table) noexcept nogil:
        """The map from (demand, supply, 1) to q, and to what must not be negative: each row's slack or multiplier.

        `table` has a line (n + count,) for each argument. Where a condition grows with K, only its sign counts.
        """
        cdef int n = self.entries, limits = self.count - n, width = n + self.count, limit, row
        cdef double* last = table + limits * width
        cdef double scale
        self._factorise(binds)
        for limit in range(limits + 1):
            self._column(limit if limit < limits else -1, table + limit * width, table + limit * width + n)
        for row in range(n, width):
            if fabs(last[row]) > ZERO + self.rounding:
                last[row] = copysign(1, last[row]) + self.rounding
                for limit in range(limits):
                    table[limit * width + row] = 0
            else:
                last[row], scale = self.rounding, 1
                for limit in range(limits):
                    scale = max(scale, fabs(table[limit * width + row]))
                for limit in range(limits):
                    table[limit * width + row] /= scale

    cdef void _column(self, int limit, double* fluxes, double* conditions) noexcept nogil:
        """The derivatives by one entry of h, or by K if `limit` is -1."""
        cdef int n = self.entries, size = self.size, free = n - size, one = 1, info, i
        cdef double push = limit < 0, greatest = 0
        memset(fluxes, 0, n * sizeof(double))
        for i in range(size):
            self.weights[i] = self.rows[i] == limit
        dtrsv("U", "T", "N", &size, &self.triangle[0, 0], &n, &self.weights[0], &one)
        for i in range(size):
            add_scaled(fluxes, self.weights[i], &self.basis[i, 0], n)
        self._pull(push, fluxes)
        # K would blow up a force that is only rounding.
        if self._free_part(&self.pull[0]) > push * ZERO:
            dpotrs("U", &free, &one, &self.reduced[0, 0], &n, &self.work[0], &n, &info)
            for i in range(free):
                add_scaled(fluxes, self.work[i], &self.basis[size + i, 0], n)
        for i in range(n):
            greatest = max(greatest, fabs(fluxes[i]))
        for i in range(self.count):
            conditions[i] = (i == limit) - _dot(&self.constraints[i, 0], fluxes, n)
            if push and greatest:
                conditions[i] /= greatest
        self._pull(push, fluxes)
        self._weigh(&self.pull[0])
        for i in range(size):
            conditions[self.rows[i]] = self.weights[i]

    cdef void _factorise(self, const unsigned char* binds) noexcept nogil:
        cdef int n = self.entries, size = 0, free, info, i, j, road
        for i in range(self.count):
            if binds[i]:
                memcpy(&self.basis[size, 0], &self.constraints[i, 0], n * sizeof(double))
                self.rows[size], size = i, size + 1
        self.size, free = size, n - size
        dgeqr2(&n, &size, &self.basis[0, 0], &n, &self.weights[0], &self.work[0], &info)
        memcpy(&self.triangle[0, 0], &self.basis[0, 0], n * n * sizeof(double))
        dorg2r(&n, &n, &size, &self.basis[0, 0], &n, &self.weights[0], &self.work[0], &info)
        for i in range(free):
            for road in range(n):
                self.work[road] = self.costs[road] * self.basis[size + i, road]
            for j in range(free):
                self.reduced[i, j] = _dot(&self.work[0], &self.basis[size + j, 0], n)
        dpotf2("U", &free, &self.reduced[0, 0], &n, &info)

    cdef void _pull(self, double push, const double* fluxes) noexcept nogil:
        """The objective's downhill gradient, where K is `push`."""
        cdef int road
        for road in range(self.entries):
            self.pull[road] = push - self.costs[road] * fluxes[road]

    cdef void _weigh(self, const double* vector) noexcept nogil:
        """The `weights` with which the binding rows come nearest to a vector."""
        cdef int one = 1, i
        for i in range(self.size):
            self.weights[i] = _dot(&self.basis[i, 0], vector, self.entries)
        dtrsv("U", "N", "N", &self.size, &self.triangle[0, 0], &self.entries, &self.weights[0], &one)

    cdef double _free_part(self, const double* vector) noexcept nogil:
        """Put a vector's components along the free directions into `work`, and return the greatest magnitude."""
        cdef double greatest = 0
        cdef int i
        for i in range(self.entries - self.size):
            self.work[i] = _dot(&self.basis[self.size + i, 0], vector, self.entries)
            greatest = max(greatest, fabs(self.work[i]))
        return greatest


cdef inline double _dot(const double* one, const double* other, int count) noexcept nogil:
    cdef double total = 0
    cdef int i
    for i in range(count):
        total += one[i] * other[i]
    return total
