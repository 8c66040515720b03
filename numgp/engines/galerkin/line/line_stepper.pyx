"""The `Stepper` on one axis: the splines of every block on the present mesh, their norms, and transfer to them."""

cimport cython
from libc.math cimport fabs, sqrt
from libc.stdlib cimport free
from libc.string cimport memset

from numgp.engines.galerkin.line.assembly cimport LineForm
from numgp.engines.galerkin.line.newton cimport Newton
from numgp.engines.galerkin.roughness cimport fill_errors, fill_jumps
from numgp.engines.galerkin.stepper cimport BAND_SQUARE, MEAN, VARIANCE, Precision, Stepper, Transfer
from numgp.splines.basis cimport zeros
from numgp.splines.table cimport SplineTable, wrapped

import numpy as np

# Arrays are made for at least so many splines, and then for half as many again, so that few meshes outgrow them.
cdef Py_ssize_t LEAST_ROOM = 160


@cython.final
cdef class LineStepper(Stepper):
    cdef LineForm form
    cdef SplineTable table
    cdef Newton newton
    cdef const unsigned char[::1] measured
    cdef double[::1] values, densities, interval_errors

    def __init__(self, LineForm form):
        self.form, self.measured = form, form.terms.measured

    cpdef use(self, mesh):
        (axis,) = mesh
        if self.table is None or axis.size > self.table.room:
            terms, room = self.form.terms, max(LEAST_ROOM, 3 * axis.size // 2)
            self.table = self.space = SplineTable(axis, terms.orders, room, terms.system.is_monotone)
            self.newton, self.values = Newton(self.form, self.table), np.empty(self.table.room * self.table.width)
            self.densities = np.empty(self.measured.shape[0] * self.table.room)
        else:
            self.table.load(axis)
        self.newton.forget()
        self.mesh, self.size = mesh, self.measured.shape[0] * self.table.size
        self.errors = [np.empty(self.table.intervals)]
        self.interval_errors = self.errors[0]

    cdef prepare(self, formula, double time, double dt, columns):
        self.newton.prepare(formula, time, dt, columns)

    cdef keep_totals(self, totals):
        return self.newton.keep_totals(totals)

    cdef int step(self, const double[:, :, :] past, double[:, :, ::1] stages, Precision precision) except -1 nogil:
        return self.newton.step(past, stages, precision)

    cdef int transfer(self, Transfer job) except -1 nogil:
        """All blocks and columns lie side by side, so that the old splines are evaluated once."""
        cdef Py_ssize_t blocks = self.measured.shape[0], old = job.source.shape[0] // blocks
        cdef Py_ssize_t first = blocks * job.source.shape[1] * job.source.shape[2], width = first
        if job.second_source is not None:
            width += blocks * job.second_source.shape[1] * job.second_source.shape[2]
        cdef double* before = zeros((old + self.table.size) * width)
        cdef double* after = before + old * width
        try:
            _pack(job.source, old, before, width)
            if job.second_source is not None:
                _pack(job.second_source, old, before + first, width)
            self.table.transfer_into(job.knots, self.table.degree, before, old, width, after)
            _unpack(after, width, self.table.size, job.target)
            if job.second_source is not None:
                _unpack(after + first, width, self.table.size, job.second_target)
        finally:
            free(before)
        return 0

    cdef int find_moments(self, const double[:, :] state, double[:, ::1] out) except -1 nogil:
        cdef int block
        for block in range(out.shape[0]):
            if self.measured[block]:
                out[block, MEAN], out[block, VARIANCE] = self._moments(state[:, 0], block, True)
                out[block, BAND_SQUARE] = self._moments(state[:, 1], block, False)[1] if state.shape[1] > 1 else 0
        return 0

    cdef int find_norms(self, const double[:, :] columns, double[:, ::1] out) except -1 nogil:
        cdef int block, column
        for block in range(out.shape[0]):
            for column in range(columns.shape[1] * self.measured[block]):
                out[block, column] = sqrt(self._moments(columns[:, column], block, False)[1])
        return 0

    cdef int find_errors(
        self, const double[:, :, :] columns, const double[:, ::1] allowed, const double[::1] gains
    ) except -1 nogil:
        cdef Py_ssize_t blocks = allowed.shape[0], count = columns.shape[1] * columns.shape[2], width = blocks * count
        cdef Py_ssize_t intervals = self.table.intervals, interval, place, middle
        cdef double* weights = zeros((self.table.size + intervals) * width + intervals)
        cdef double* jumps = weights + self.table.size * width
        cdef double* worst = jumps + intervals * width
        cdef double unit, gain = 1
        _pack(columns, self.table.size, weights, width)
        fill_jumps(self.table.knots, self.table.degree, self.table.periodic, weights, width, jumps)
        for place in range(width):
            unit = allowed[place // count, place % columns.shape[2]] * self.measured[place // count]
            for interval in range(intervals * (unit > 0)):
                if gains is not None:
                    middle = wrapped(self.table.first[interval] + self.table.degree // 2, self.table.size)
                    gain = gains[place // count * self.table.size + middle]
                worst[interval] = max(worst[interval], (gain * jumps[interval * width + place] / unit) ** 2)
        if self.table.is_lumped and self.newton.is_factorised and not self.newton.has_fixed_mass:
            self._watch_stored(columns[:, columns.shape[1] - 1, 0], allowed[:, 0], worst)
        fill_errors(self.table.knots, self.table.degree, self.table.periodic, worst, 0, self.interval_errors)
        free(weights)
        return 0

    def rounding(self):
        norms = np.zeros((self.measured.shape[0], 1))
        self.find_norms(self.newton.rounding(), norms)
        return norms[:, 0]

    def rate_operator(self, formula, double time, state):
        return self.newton.rate_operator(formula, time, state)

    cdef (double, double) _moments(self, const double[:] weights, int block, bint is_central) noexcept nogil:
        """The mean, or else 0, and the squared norm about that. On lumped splines that is the mean absolute value."""
        cdef Py_ssize_t stride = weights.strides[0] // <Py_ssize_t>sizeof(double), point
        cdef const double* shares = &self.table.weights[0, 0]
        cdef double mean = 0, variance = 0
        self.table.fill()
        self.table.evaluate(0, &weights[block * self.table.size], stride, 0, self.table.intervals, &self.values[0])
        for point in range(self.table.intervals * self.table.width * is_central):
            mean += shares[point] * self.values[point]
        if self.table.is_lumped:
            for point in range(self.table.intervals * self.table.width):
                variance += shares[point] * fabs(self.values[point] - mean)
            return mean, variance * variance
        for point in range(self.table.intervals * self.table.width):
            variance += shares[point] * (self.values[point] - mean) ** 2
        return mean, variance

    cdef int _watch_stored(self, const double[:] weights, const double[:] allowed, double* worst) except -1 nogil:
        """Hold what is stored to the same share of its spread as its field, which may only kink where that jumps."""
        cdef Py_ssize_t size = self.table.size, spline, interval, block
        cdef const double* knots = &self.table.knots[0]
        cdef double* jumps = zeros(self.table.intervals)
        cdef double unit
        for block in range(allowed.shape[0]):
            for spline in range(size):
                self.densities[block * size + spline] = (
                    self.newton.stored[block * size + spline] / (knots[spline + 2] - knots[spline])
                )
            unit = self._moments(self.densities, block, True)[1] / self._moments(weights, block, True)[1]
            unit = sqrt(unit) * allowed[block] * self.measured[block]
            if unit > 0:
                memset(jumps, 0, self.table.intervals * sizeof(double))
                fill_jumps(self.table.knots, 1, self.table.periodic, &self.densities[block * size], 1, jumps)
                for interval in range(self.table.intervals):
                    worst[interval] = max(worst[interval], (jumps[interval] / unit) ** 2)
        free(jumps)
        return 0


cdef void _pack(const double[:, :, :] columns, Py_ssize_t splines, double* out, Py_ssize_t width) noexcept nogil:
    """Into one row of this width for each spline, by block, node and column."""
    cdef Py_ssize_t block, spline, node, column, nodes = columns.shape[1], count = columns.shape[2]
    for block in range(columns.shape[0] // splines):
        for spline in range(splines):
            for node in range(nodes):
                for column in range(count):
                    out[spline * width + (block * nodes + node) * count + column] = (
                        columns[block * splines + spline, node, column]
                    )


cdef void _unpack(const double* rows, Py_ssize_t width, Py_ssize_t splines, double[:, :, :] out) noexcept nogil:
    cdef Py_ssize_t block, spline, node, column, nodes = out.shape[1], count = out.shape[2]
    for block in range(out.shape[0] // splines):
        for spline in range(splines):
            for node in range(nodes):
                for column in range(count):
                    out[block * splines + spline, node, column] = (
                        rows[spline * width + (block * nodes + node) * count + column]
                    )
