"""The linear algebra of a step on one axis: all stages and multipliers in one band matrix.

Stage i of a linearised step, with mass M and Jacobians J_j, reads

    M x_i - dt Σ_j a_ij J_j x_j + Fᵀ λ_i = r_i   in the rows that evolve,      -J_i x_i + Fᵀ λ_i = r_i   in the others.

The constraints are among the others. Their multipliers λ strike out the averages whose weight functions break them, so
that the boundary data take the place of those; F is the constraints' Jacobian on their leading blocks.

All splines of a block that is constant in space share one place, in the `Border`. So their weights move as one, and
their equations are summed.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs
from libc.string cimport memset
from scipy.linalg.cython_lapack cimport dgbtrf, dgbtrs

from numgp.splines.basis cimport add_scaled, folded
from numgp.splines.table cimport wrapped

import numpy as np

# In unknowns times the half width. From here on a solve takes milliseconds, so fewer columns go through it at once, and
# it listens for an interrupt after each.
cdef Py_ssize_t LONG_WORK = 1_000_000


@cython.final
cdef class Jacobians:
    """The derivative of all rows by all weights, at each stage.

    `bands` is indexed by (stage, row block, column block, spline, degree + offset of the other spline), and `sides` by
    (stage, constraint, block, spline at that end).
    """

    def __init__(self, terms, SplineTable table, int stages):
        self.table, self.coupled, self.ends = table, terms.coupled, terms.ends
        blocks = self.coupled.shape[0]
        self.bands = np.empty((stages, blocks, blocks, table.room, 2 * table.degree + 1))
        self.sides = np.zeros((stages, self.ends.shape[0], blocks, table.width))

    cdef void clear(self, int stage) noexcept nogil:
        cdef int row, column
        for row in range(self.coupled.shape[0]):
            for column in range(self.coupled.shape[0]):
                memset(&self.bands[stage, row, column, 0, 0], 0, self.table.size * self.bands.strides[3])
        if self.ends.shape[0]:
            memset(&self.sides[stage, 0, 0, 0], 0, self.sides.strides[0])

    cdef Py_ssize_t side_spline(self, int constraint, int local) noexcept nogil:
        return wrapped(self.table.first[self.table.intervals + self.ends[constraint]] + local, self.table.size)

    cdef void multiply(
        self, int stage, double factor, const double* columns, Py_ssize_t stride, Py_ssize_t count, double* out,
        Py_ssize_t out_stride,
    ) noexcept nogil:
        """Add factor times the rows of the blocks, applied to `count` adjacent columns, to those of `out`."""
        cdef Py_ssize_t size = self.table.size, spline, other
        cdef int row, column, offset, degree = self.table.degree
        cdef const double* entries
        cdef const double* weights
        cdef double* target
        cdef double total
        for row in range(self.coupled.shape[0]):
            for column in range(self.coupled.shape[0]):
                if not self.coupled[row, column]:
                    continue
                weights = columns + column * size * stride
                for spline in range(size):
                    entries = &self.bands[stage, row, column, spline, 0]
                    target = out + (row * size + spline) * out_stride
                    if count == 1 and degree <= spline < size - degree:
                        total = 0
                        for offset in range(2 * degree + 1):
                            total += entries[offset] * weights[(spline + offset - degree) * stride]
                        target[0] += factor * total
                        continue
                    for offset in range(2 * degree + 1):
                        other = _neighbour(self.table, spline, offset)
                        if other >= 0:
                            add_scaled(target, factor * entries[offset], weights + other * stride, count)

    cdef void add_magnitudes(
        self, int stage, const double[::1] factors, const double[::1] sizes, double[::1] out
    ) noexcept nogil:
        """Add |J| sizes to `out`, with each block of rows times its factor."""
        cdef Py_ssize_t size = self.table.size, blocks = self.coupled.shape[0], spline, other
        cdef int row, column, offset
        cdef double total
        for column in range(blocks):
            for row in range(blocks):
                for spline in range(size * self.coupled[row, column]):
                    total = 0
                    for offset in range(self.bands.shape[4]):
                        other = _neighbour(self.table, spline, offset)
                        if other >= 0:
                            total += fabs(self.bands[stage, row, column, spline, offset]) * sizes[column * size + other]
                    out[row * size + spline] += factors[row] * total
            for row in range(self.ends.shape[0]):
                for offset in range(self.table.width):
                    other = column * size + self.side_spline(row, offset)
                    out[blocks * size + row] += fabs(self.sides[stage, row, column, offset]) * sizes[other]


@cython.final
cdef class StageMatrix:
    """The unknowns are ordered by their `places` along the axis, and within a place by stage."""

    def __init__(self, terms, SplineTable table, int stages):
        cdef Py_ssize_t blocks = len(terms.coupled), room = blocks * table.room + len(terms.ends)
        self.table, self.stages, self.constant = table, stages, terms.constant
        self.local = blocks - np.count_nonzero(terms.constant)
        length = stages * (room - (blocks - self.local) * (table.room - 1))
        self.border = Border(stages * (blocks - self.local), length) if self.local < blocks else None
        self.evolves, self.leading, self.ends = terms.evolves, terms.leading, terms.ends
        # At a clamped end, a derivative of order k holds only k + 1 splines.
        inside = self.local * (table.degree * (1 + table.periodic) + 1)
        at_ends = terms.most_at_an_end + (inside if table.periodic else self.local * min(terms.orders, table.width))
        self.half = stages * max(inside, at_ends, 1) - 1
        self.places, self.pivots = np.empty(room, np.intc), np.empty(length, np.intc)
        self.band = np.empty((length, 3 * self.half + 1))
        self.work = np.empty((min(max(32 * LONG_WORK // (length * (self.half or 1)), 1), 32), length))
        self.balance, self.sizes, self.factors = np.empty(room), np.empty(room), np.empty(blocks)

    cdef void lay_out(self) noexcept nogil:
        """For the mesh that the table holds. The multipliers of each end lie beyond its splines."""
        cdef Py_ssize_t blocks = self.factors.shape[0], size = self.table.size, block, spline, constraint, end
        cdef Py_ssize_t inner = self.local * size + self.ends.shape[0], outer = 0
        cdef int[2] counts = [0, 0]
        self.rows = blocks * size + self.ends.shape[0]
        self.order = inner * self.stages
        for constraint in range(self.ends.shape[0]):
            end = self.ends[constraint]
            self.places[blocks * size + constraint] = inner - 1 - counts[1] if end else counts[0]
            counts[end] += 1
        for block in range(blocks):
            for spline in range(size):
                self.places[block * size + spline] = inner + outer if self.constant[block] else (
                    counts[0] + block - outer + self.local * (folded(spline, size) if self.table.periodic else spline)
                )
            outer += self.constant[block]

    cdef int factorise(
        self, Jacobians mass, Jacobians rates, const double[:, ::1] a, const double[::1] scale
    ) noexcept nogil:
        """`a` is the transposed tableau times the step, and `scale` the size of each block. 0 unless singular."""
        cdef int row, column, height = self.band.shape[1], info
        cdef Py_ssize_t index
        # Pivoting compares rows, so each is brought to the size one.
        for index in range(scale.shape[0] * self.table.size):
            self.sizes[index] = scale[index // self.table.size]
        self.magnitudes(mass, rates, a, self.sizes, self.balance)
        memset(&self.sizes[0], 0, self.rows * sizeof(double))
        for index in range(self.rows):
            self.sizes[self.places[index]] += self.balance[index]
        for index in range(self.rows):
            self.balance[index] = 1 / (self.sizes[self.places[index]] or 1)
        memset(&self.band[0, 0], 0, self.order * self.band.strides[0])
        if self.border is not None:
            self.border.clear(self.order)
        for row in range(scale.shape[0]):
            for column in range(scale.shape[0]):
                if not mass.coupled[row, column]:
                    continue
                # With a constant, the loops over the stages unroll.
                if self.stages == 1:
                    self._add_blocks(mass, rates, a, row, column, 1)
                elif self.stages == 3:
                    self._add_blocks(mass, rates, a, row, column, 3)
                elif self.stages == 4:
                    self._add_blocks(mass, rates, a, row, column, 4)
                else:
                    self._add_blocks(mass, rates, a, row, column, self.stages)
        self._add_constraints(rates, scale)
        dgbtrf(&self.order, &self.order, &self.half, &self.half, &self.band[0, 0], &height, &self.pivots[0], &info)
        if info or self.border is None:
            return info
        self._solve_band(self.border.right, self.border.size)
        return self.border.factorise()

    cdef void magnitudes(
        self, Jacobians mass, Jacobians rates, const double[:, ::1] a, const double[::1] sizes, double[::1] out
    ) noexcept nogil:
        """How large the terms of each row are, for weights of these sizes."""
        cdef double reach = 0
        cdef int block, stage
        for stage in range(self.stages):
            reach += fabs(a[stage, self.stages - 1])
        memset(&out[0], 0, self.rows * sizeof(double))
        for block in range(self.factors.shape[0]):
            self.factors[block] = 1
        mass.add_magnitudes(0, self.factors, sizes, out)
        for block in range(self.factors.shape[0]):
            self.factors[block] = reach if self.evolves[block] else 1
        rates.add_magnitudes(self.stages - 1, self.factors, sizes, out)

    cdef int solve(self, double[:, :, ::1] values, int first) except -1 nogil:
        """Turn r (rows, stages, columns) into x and λ, in the columns from `first` on."""
        cdef int count, stage, column
        cdef Py_ssize_t row, place
        while first < values.shape[2]:
            count = min(values.shape[2] - first, self.work.shape[0])
            for column in range(count):
                memset(&self.work[column, 0], 0, min(self.rows * self.stages, self.work.shape[1]) * sizeof(double))
            for row in range(self.rows):
                for stage in range(self.stages):
                    place = self.places[row] * self.stages + stage
                    for column in range(count):
                        self.work[column, place] += self.balance[row] * values[row, stage, first + column]
            self._solve_band(self.work, count)
            if self.border is not None:
                self.border.complete(self.work, count)
            for row in range(self.rows):
                for stage in range(self.stages):
                    place = self.places[row] * self.stages + stage
                    for column in range(count):
                        values[row, stage, first + column] = self.work[column, place]
            first += count
            if self.order * self.half > LONG_WORK:
                with gil:
                    PyErr_CheckSignals()
        return 0

    cdef inline void _add_blocks(
        self, Jacobians mass, Jacobians rates, const double[:, ::1] a, int row, int column, int stages
    ) noexcept nogil:
        cdef Py_ssize_t size = self.table.size, spline, other, down = self._next_column(row * size, column * size)
        cdef Py_ssize_t next_stage = rates.bands.strides[0] // <Py_ssize_t>sizeof(double)
        # A mass that does not depend on the state is held once for all stages.
        cdef Py_ssize_t next_mass = next_stage * (mass.bands.shape[0] > 1)
        cdef const double* tableau = &a[0, 0]
        cdef const double* slopes
        cdef const double* masses
        cdef double* entries
        cdef double balance
        cdef bint evolves = self.evolves[row]
        cdef int offset, stage
        for spline in range(size):
            slopes, masses = &rates.bands[0, row, column, spline, 0], &mass.bands[0, row, column, spline, 0]
            balance = self.balance[row * size + spline]
            for offset in range(mass.bands.shape[4]):
                other = _neighbour(self.table, spline, offset)
                if other < 0:
                    continue
                entries = self._entry(row * size + spline, column * size + other)
                for stage in range(stages):
                    if evolves:
                        add_scaled(
                            entries, -balance * slopes[stage * next_stage + offset], tableau + stage * stages, stages
                        )
                        entries[stage] += balance * masses[stage * next_mass + offset]
                    else:
                        entries[stage] -= balance * slopes[stage * next_stage + offset]
                    entries += down

    cdef void _add_constraints(self, Jacobians rates, const double[::1] scale) noexcept nogil:
        """In F each block is measured by its scale, which keeps a condition that joins several free of their units."""
        cdef Py_ssize_t size = self.table.size, row, weight, diagonal, distance
        cdef int constraint, block, local, stage
        cdef double slope, force
        for constraint in range(rates.ends.shape[0]):
            row = scale.shape[0] * size + constraint
            for block in range(scale.shape[0]):
                for local in range(self.table.width):
                    weight = block * size + rates.side_spline(constraint, local)
                    distance = abs(self.places[row] - self.places[weight]) * self.stages
                    if distance > self.half and not self.constant[block]:
                        continue
                    diagonal = 1 + self._next_column(row, weight)
                    for stage in range(self.stages):
                        slope = rates.sides[stage, constraint, block, local]
                        self._entry(row, weight)[stage * diagonal] -= self.balance[row] * slope
                        if self.leading[constraint, block]:
                            force = slope * scale[block] ** 2
                            self._entry(weight, row)[stage * diagonal] += self.balance[weight] * force

    cdef void _solve_band(self, double[:, ::1] columns, int count) noexcept nogil:
        cdef int height = self.band.shape[1], length = columns.shape[1], info
        dgbtrs(
            "N", &self.order, &self.half, &self.half, &count, &self.band[0, 0], &height, &self.pivots[0],
            &columns[0, 0], &length, &info,
        )

    cdef inline double* _entry(self, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
        """Where the first stages of a row and a column meet, in LAPACK's band storage or in the border."""
        row, column = self.stages * self.places[row], self.stages * self.places[column]
        if max(row, column) >= self.order:
            return self.border.entry(row, column)
        return &self.band[column, 2 * self.half + row - column]

    cdef inline Py_ssize_t _next_column(self, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
        """How far from there the entry of the column's next stage lies."""
        if self.stages * self.places[column] >= self.order:
            return self.border.right.shape[1]
        return self.border.size if self.stages * self.places[row] >= self.order else self.band.shape[1] - 1


cdef inline Py_ssize_t _neighbour(SplineTable table, Py_ssize_t spline, int offset) noexcept nogil:
    """The spline to which an entry of a band refers, or -1 past the end of the axis."""
    cdef Py_ssize_t other = spline + offset - table.degree
    if 0 <= other < table.size:
        return other
    return (other + table.degree * table.size) % table.size if table.periodic else -1
