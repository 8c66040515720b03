"""The integrals of a system on one axis, and their derivatives by the weights and along the tangent columns.

Every method takes the weights of one stage, and the number of its `time` among those of the known values.
"""

cimport cython
from libc.string cimport memcpy

from numgp.splines.basis cimport MAX_WIDTH, USUAL_WIDTH, add_product, add_scaled
from numgp.splines.table cimport wrapped

import numpy as np

cdef enum:
    # As `terms.Kind` numbers them.
    UNKNOWN, UNIFORM, VARYING

cdef enum:
    # The entries of a source in `terms.Formulas`.
    KIND, NUMBER, ORDER

cdef enum:
    # The entries of a target.
    ROW, TEST, BY_KIND, BY_NUMBER, BY_ORDER, TARGET_SIZE

cdef enum:
    # The points of one run of a tape: enough to hide the cost of its calls, and few enough for the fastest cache.
    CHUNK = 384


@cython.final
cdef class KnownValues:
    """Jets, indexed by (jet, time, point), and their changes, with a further index for the tangent column.

    What is the same at all times has only one, and `uniform` has only one point. With no columns, nothing is random.
    """

    def __init__(self, uniform, uniform_changes, varying, varying_changes):
        self.uniform, self.uniform_changes = uniform, uniform_changes
        self.varying, self.varying_changes = varying, varying_changes


@cython.final
cdef class LineForm:
    """The tapes of one run, and its `known` jets. They serve each of its meshes in turn."""

    def __init__(self, terms, known):
        self.terms, self.known = terms, known
        self.rates, self.masses, self.slopes, self.stored_by_input, self.rates_by_input, self.stored, self.steep = [
            Integrals(formulas, len(terms.coupled)) if formulas else None
            for formulas in (
                terms.rates, terms.masses, terms.slopes, terms.stored_by_input, terms.rates_by_input, terms.stored,
                terms.steep,
            )
        ]


@cython.final
cdef class Integrals:
    """The first of some `terms.Formulas`, with the `rest` chained to it."""

    def __init__(self, formulas, int blocks):
        first = formulas[0]
        self.rest = Integrals(formulas[1:], blocks) if formulas[1:] else None
        self.end, self.blocks = -1 if first.end is None else first.end, blocks
        capacity = CHUNK if first.end is None else MAX_WIDTH
        self.tape, self.jets = Tape(first.program, capacity), np.empty((len(first.sources), capacity))
        self.sources, self.targets = first.sources, first.targets

    cdef void add_values(
        self, SplineTable table, const double* weights, KnownValues known, int time, double* out
    ) noexcept nogil:
        """Add ∫ D^test φ_i f to the row of each spline φ_i, and each constraint's value to its own row."""
        cdef Py_ssize_t start = self._first_group(table), stop
        cdef int output, row, test
        while start < self._last_group(table):
            stop = self._run(table, weights, known, time, start, self._last_group(table))
            for output in range(self.targets.shape[0]):
                row, test = self.targets[output, ROW], self.targets[output, TEST]
                if row < self.blocks:
                    table.integrate(test, self.tape.result(output), start, stop, out + row * table.size)
                else:
                    out[self.blocks * (table.size - 1) + row] += self.tape.result(output)[0]
            start = stop
        if self.rest is not None:
            self.rest.add_values(table, weights, known, time, out)

    cdef void add_slopes(
        self, SplineTable table, const double* weights, KnownValues known, int time, Jacobians out
    ) noexcept nogil:
        """Add ∫ D^test φ_i ∂f/∂(D^k u) D^k φ_j to the Jacobian of that stage, and likewise for the constraints."""
        cdef const double* slopes[MAX_WIDTH]
        cdef Py_ssize_t start = self._first_group(table), stop
        cdef int output, count, row, block, term, order, spline
        while start < self._last_group(table):
            stop, output = self._run(table, weights, known, time, start, self._last_group(table)), 0
            while output < self.targets.shape[0]:
                # The derivatives of one term by one block differ only in k, and share the product with φ_i.
                row, block, count = self.targets[output, ROW], self.targets[output, BY_NUMBER], 0
                while output + count < self.targets.shape[0] and count < MAX_WIDTH and _share_product(
                    &self.targets[output, 0], &self.targets[output + count, 0]
                ):
                    slopes[count] = self.tape.result(output + count)
                    count += 1
                if row < self.blocks:
                    _add_products(
                        table, start, stop, slopes, &self.targets[output, 0], count, &out.bands[time, row, block, 0, 0]
                    )
                else:
                    for term in range(count):
                        order = self.targets[output + term, BY_ORDER]
                        for spline in range(table.width):
                            out.sides[time, row - self.blocks, block, spline] += (
                                slopes[term][0] * table.values[order, start, spline, 0]
                            )
                output += count
            start = stop
        if self.rest is not None:
            self.rest.add_slopes(table, weights, known, time, out)

    cdef void add_changes(
        self, SplineTable table, const double* weights, KnownValues known, int time, double[:, ::1] out
    ) noexcept nogil:
        """Add to `out` (rows, columns) how the terms change along each tangent column, through the known jets alone."""
        cdef Py_ssize_t start = self._first_group(table), stop, columns = out.shape[1]
        cdef int output, row, number, moment = min(time, known.uniform.shape[1] - 1)
        cdef bint varies
        cdef const double* change
        while start < self._last_group(table):
            stop = self._run(table, weights, known, time, start, self._last_group(table))
            for output in range(self.targets.shape[0]):
                row, number = self.targets[output, ROW], self.targets[output, BY_NUMBER]
                varies = self.targets[output, BY_KIND] == VARYING
                if varies:
                    change = &known.varying_changes[number, moment, start * table.width, 0]
                else:
                    change = &known.uniform_changes[number, moment, 0, 0]
                if row < self.blocks:
                    _add_changes(
                        table, self.targets[output, TEST], start, stop, self.tape.result(output), change, varies,
                        &out[row * table.size, 0], columns,
                    )
                else:
                    row += self.blocks * (table.size - 1)
                    add_scaled(&out[row, 0], self.tape.result(output)[0], change, columns)
            start = stop
        if self.rest is not None:
            self.rest.add_changes(table, weights, known, time, out)

    cdef void fill_values(
        self, SplineTable table, const double* weights, KnownValues known, int time, Py_ssize_t start, Py_ssize_t last,
        double[:, ::1] out,
    ) noexcept nogil:
        """Put each formula into its row of `out`, at the points of the groups from `start` up to `last`."""
        cdef Py_ssize_t stop, output
        while start < last:
            stop = self._run(table, weights, known, time, start, last)
            for output in range(self.targets.shape[0]):
                memcpy(
                    &out[output, start * table.width], self.tape.result(output),
                    (stop - start) * table.width * sizeof(double),
                )
            start = stop

    cdef Py_ssize_t _run(
        self, SplineTable table, const double* weights, KnownValues known, int time, Py_ssize_t start, Py_ssize_t last
    ) noexcept nogil:
        """Run the tape on as many groups of points from `start` on as it holds, and return where they stop."""
        cdef Py_ssize_t stop = min(start + self.tape.capacity // table.width, last)
        cdef int jet, number, order, moment = min(time, known.uniform.shape[1] - 1)
        for jet in range(self.sources.shape[0]):
            number = self.sources[jet, NUMBER]
            if self.sources[jet, KIND] == UNKNOWN:
                order = self.sources[jet, ORDER]
                table.evaluate(order, weights + number * table.size, 1, start, stop, &self.jets[jet, 0])
                self.tape.bind(jet, &self.jets[jet, 0], True)
            elif self.sources[jet, KIND] == VARYING:
                self.tape.bind(jet, &known.varying[number, moment, start * table.width], True)
            else:
                self.tape.bind(jet, &known.uniform[number, moment, 0], False)
        self.tape.run((stop - start) * table.width)
        return stop

    cdef Py_ssize_t _first_group(self, SplineTable table) noexcept nogil:
        return 0 if self.end < 0 else table.intervals + self.end

    cdef Py_ssize_t _last_group(self, SplineTable table) noexcept nogil:
        """One past it."""
        return table.intervals + self.end + 1


cdef inline bint _share_product(const int* target, const int* other) noexcept nogil:
    return target[ROW] == other[ROW] and target[TEST] == other[TEST] and target[BY_NUMBER] == other[BY_NUMBER]


cdef void _add_products(
    SplineTable table, Py_ssize_t start, Py_ssize_t stop, const double** slopes, const int* targets, int count,
    double* band,
) noexcept nogil:
    """Add to the band of one pair of blocks, for `count` slopes with their targets."""
    if table.width == USUAL_WIDTH:
        _products(table, start, stop, slopes, targets, count, band, USUAL_WIDTH)
    elif table.width == 2:
        _products(table, start, stop, slopes, targets, count, band, 2)
    else:
        _products(table, start, stop, slopes, targets, count, band, table.width)


cdef inline void _products(
    SplineTable table, Py_ssize_t start, Py_ssize_t stop, const double** slopes, const int* targets, int count,
    double* band, int width,
) noexcept nogil:
    cdef double trial[MAX_WIDTH * MAX_WIDTH]
    cdef const double* weighted
    cdef const double* test
    cdef Py_ssize_t group, row
    cdef int term, spline, point
    for group in range(start, stop):
        for point in range(width):
            for spline in range(width):
                trial[point * width + spline] = 0
            for term in range(count):
                weighted = &table.weighted[targets[term * TARGET_SIZE + BY_ORDER], group, point, 0]
                add_scaled(trial + point * width, slopes[term][(group - start) * width + point], weighted, width)
        for spline in range(width):
            row = wrapped(table.first[group] + spline, table.size)
            test = &table.values[targets[TEST], group, spline, 0]
            add_product(band + row * (2 * width - 1) + width - 1 - spline, test, trial, width)


cdef void _add_changes(
    SplineTable table, int test, Py_ssize_t start, Py_ssize_t stop, const double* slopes, const double* changes,
    bint varies, double* out, Py_ssize_t columns,
) noexcept nogil:
    """`changes` has a row of columns for each point if it `varies`, and else one for all."""
    cdef Py_ssize_t group, offset
    cdef int point, spline, width = table.width
    cdef double total, share
    cdef double* row
    for group in range(start, stop):
        offset = (group - start) * width
        for spline in range(width):
            row, total = out + wrapped(table.first[group] + spline, table.size) * columns, 0
            for point in range(width):
                share = table.weighted[test, group, point, spline] * slopes[offset + point]
                total += share
                if varies:
                    add_scaled(row, share, changes + (offset + point) * columns, columns)
            if not varies:
                add_scaled(row, total, changes, columns)
