"""One step on one axis: Newton's method for the mean, and the tangent columns through the same band matrix."""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite
from libc.string cimport memcpy, memset

from numgp.splines.basis cimport add_scaled

import numpy as np

from numgp.engines.base import StepFailure

# The matrix holds the square of a scale, which must not underflow.
cdef double LEAST_SCALE = 1e-100


@cython.final
cdef class Newton:
    """Steps on the mesh that a table holds. It keeps the factorisation for as long as that stays exact.

    Every vector has the `size` weights and then the constraints, `rows` in all, and room for a larger mesh. `values`
    (rows, stages, columns) is first the right side of the step, and then its tangent. `a` is the transposed tableau
    times the step.
    """

    def __init__(self, LineForm form, SplineTable table):
        terms = form.terms
        self.form, self.table, self.measured, self.block_evolves = form, table, terms.measured, terms.evolves
        self.is_linear, self.is_fixed = terms.system.is_linear, terms.system.has_fixed_operator
        self.is_polynomial, self.has_kinks = terms.system.is_polynomial, terms.system.has_kinks
        self.blocks, self.mass, self.constant = self.measured.shape[0], Jacobians(terms, table, 1), terms.constant
        room = self.blocks * table.room + len(terms.ends)
        self.evolves, self.vector, self.other = np.empty(room, np.uint8), np.zeros(room), np.zeros(room)
        self.scale, self.moved, self.allowed = np.ones((3, self.blocks))

    cdef void forget(self) noexcept:
        """The table holds another mesh now."""
        self.is_laid_out = self.is_factorised = False
        self.size = self.blocks * self.table.size
        self.rows = self.size + self.mass.ends.shape[0]

    cdef prepare(self, formula, double time, double dt, columns):
        cdef Py_ssize_t room = self.vector.shape[0], width = 1 + columns.count if columns else 1, i, j
        terms = self.form.terms
        if formula.uses_rates:
            self.known_before = self.form.known.at(self.table, time, -dt, formula.lags, columns)
        self.known = self.form.known.at(self.table, time, dt, formula.c, columns)
        if formula is not self.formula:
            self.formula, self.dt, self.is_laid_out, self.values = formula, INFINITY, False, None
            self.stages, self.tableau, self.p, self.q = len(formula.c), formula.a, formula.p, formula.q
            self.slopes = Jacobians(terms, self.table, self.stages)
            self.earlier = Jacobians(terms, self.table, formula.depth) if formula.uses_rates else None
            self.matrix = StageMatrix(terms, self.table, self.stages)
            self.a, self.weights = np.empty((self.stages, self.stages)), np.empty((self.stages, room))
            self.residual, self.noise = np.empty((2, room, self.stages, 1))
        if self.values is None or width != self.values.shape[2]:
            self.values, self.changes = np.empty((room, self.stages, width)), np.empty((room, width - 1))
        if dt != self.dt:
            self.dt, self.is_factorised = dt, False
            for i in range(self.stages):
                for j in range(self.stages):
                    self.a[j, i] = dt * self.tableau[i, j]

    cdef int step(self, const double[:, :, :] past, double[:, :, ::1] stages, Precision precision) except -1 nogil:
        cdef Py_ssize_t row, stage, block, first
        self._lay_out()
        for block in range(self.blocks):
            first = block * self.table.size
            for row in range(first, first + self.table.size):
                for stage in range(self.stages):
                    # No change of a constant block could remove the rounding errors by which its weights differ.
                    self.weights[stage, row] = stages[first if self.constant[block] else row, stage, 0]
        self._carry(past)
        if self.earlier is not None:
            self._carry_rates(past)
        self._iterate(past, precision)
        if stages.shape[2] > 1:
            self._tangent(past)
            memcpy(&stages[0, 0, 0], &self.values[0, 0, 0], self.size * self.stages * stages.shape[2] * sizeof(double))
        for row in range(self.size):
            for stage in range(self.stages):
                stages[row, stage, 0] = self.weights[stage, row]
        return 0

    cdef rounding(self):
        """How far rounding errors in its residual move the stage of the last step that they move most; (size, 1)."""
        self._rounding()
        moved = np.asarray(self.noise)[: self.size]
        return moved[:, np.abs(moved).sum(axis=(0, 2)).argmax()]

    def rate_operator(self, formula, double time, state):
        self.prepare(formula, time, 0, None)
        np.asarray(self.weights)[0, : self.size] = state[:, 0]
        self._lay_out()
        self._factorise()
        return lambda columns: np.column_stack([self._rate_of_change(column.copy()) for column in columns.T])

    def _rate_of_change(self, const double[::1] direction):
        cdef Py_ssize_t row
        self.vector[:] = 0
        self.slopes.multiply(0, 1, &direction[0], 1, 1, &self.vector[0], 1)
        for row in range(self.rows):
            self.residual[row, 0, 0] = self.vector[row] * self.evolves[row]
        self.matrix.solve(self.residual, 0)
        return np.array(self.residual[: self.size, 0, 0])

    cdef void _lay_out(self) noexcept nogil:
        """What depends on the mesh alone. What is stored is linear, so its Jacobian is the same at any state."""
        cdef Py_ssize_t block
        if self.is_laid_out:
            return
        self.table.fill()
        self.matrix.lay_out()
        memset(&self.evolves[0], 0, self.rows)
        for block in range(self.blocks):
            memset(&self.evolves[block * self.table.size], self.block_evolves[block], self.table.size)
        self.mass.clear(0)
        if self.form.masses is not None:
            self.form.masses.add_slopes(self.table, &self.other[0], self.known, 0, self.mass)
        self.is_laid_out = True

    cdef void _carry(self, const double[:, :, :] states) noexcept nogil:
        """Σ_k p_ik M y_k: the artificial data, and their tangent columns."""
        cdef Py_ssize_t columns = states.shape[2], stride = states.strides[0] // <Py_ssize_t>sizeof(double), row
        cdef int stage, past
        memset(&self.values[0, 0, 0], 0, self.rows * self.stages * columns * sizeof(double))
        for stage in range(self.stages):
            # The stages of a Runge–Kutta scheme all start from the same state.
            if stage and self.p.shape[1] == 1 and self.p[stage, 0] == self.p[0, 0]:
                for row in range(self.size):
                    add_scaled(&self.values[row, stage, 0], 1, &self.values[row, 0, 0], columns)
                continue
            for past in range(self.p.shape[1]):
                self.mass.multiply(
                    0, self.p[stage, past], &states[0, past, 0], stride, columns,
                    &self.values[0, stage, 0], self.stages * columns,
                )

    cdef void _carry_rates(self, const double[:, :, :] states) noexcept nogil:
        """dt Σ_k q_ik f(y_k), and its tangent."""
        cdef Py_ssize_t columns = states.shape[2] - 1, stride = states.strides[0] // <Py_ssize_t>sizeof(double), row
        cdef int stage, past
        cdef double share
        for past in range(self.q.shape[1]):
            for row in range(self.size):
                self.other[row] = states[row, past, 0]
            self._rate(&self.other[0], self.known_before, past)
            if columns:
                self._linearise(&self.other[0], self.known_before, past, self.earlier)
                self._input_changes(self.form.rates_by_input, &self.other[0], self.known_before, past)
                self.earlier.multiply(past, 1, &states[0, past, 1], stride, columns, &self.changes[0, 0], columns)
            for row in range(self.size):
                for stage in range(self.stages * self.evolves[row]):
                    share = self.dt * self.q[stage, past]
                    self.values[row, stage, 0] += share * self.vector[row]
                    if columns:
                        add_scaled(&self.values[row, stage, 1], share, &self.changes[row, 0], columns)

    cdef int _iterate(self, const double[:, :, :] states, Precision precision) except -1 nogil:
        """Bring the `weights` to the solution, and leave a factorisation that is fit for the tangent."""
        cdef double size, ratio, left, previous = INFINITY, drift = 0
        cdef int iteration, age = 0
        if not (self.is_factorised and self.is_fixed):
            self._factorise()
        for iteration in range(60 if precision.patient else 25 if self.has_kinks else 10):
            self._residual()
            self.matrix.solve(self.residual, 0)
            self._move(1)
            self._measure(states, precision)
            if self.is_linear:
                return 0
            size = self._excess()
            ratio, drift, age = size / previous, drift + size, age + 1
            if self.has_kinks:
                # A small change may only have reached a kink. It counts once a new Jacobian finds much less to do.
                left = 0 if size == 0 else 1 if iteration and ratio < 0.1 else INFINITY
            elif iteration:
                left = ratio / (1 - ratio) if ratio < 0.5 else 1
            else:
                # A first change with an exact Jacobian leaves an error of about its square, unless the equation
                # bends on a finer scale than the field varies.
                left = min(1, 30 * size * precision.relative) if self.is_polynomial else 1
            if size * left <= 1 or (ratio > 0.25 and self._is_rounding()):
                if self.values.shape[2] > 1 and drift * precision.relative > precision.tangent:
                    self._factorise()
                return 0
            if ratio > 1 and age == 1 and not self.has_kinks:
                if not precision.patient:
                    break
                self._move(1 / (2 * ratio) - 1)
            # A band matrix is cheap to renew, so any correction of a hundredth of the step already earns a new one.
            if self.has_kinks or ratio > 0.25 or size * precision.relative > 0.01:
                self._factorise()
                drift, age = 0, 0
            previous = size
        return _fail("Newton's method does not converge")

    cdef int _tangent(self, const double[:, :, :] states) except -1 nogil:
        """The columns after the first: add what the uncertain inputs force, and solve."""
        cdef Py_ssize_t columns = self.values.shape[2] - 1, row, column
        cdef int stage, past
        cdef double total = 0
        for stage in range(self.stages * (self.known.uniform_changes.shape[3] > 0)):
            self._input_changes(self.form.rates_by_input, &self.weights[stage, 0], self.known, stage)
            self._mix(stage, &self.changes[0, 0], columns, self.values, 1)
            if self.form.stored_by_input is not None:
                for row in range(self.size):
                    self.other[row] = self.weights[stage, row]
                    for past in range(self.p.shape[1]):
                        self.other[row] -= self.p[stage, past] * states[row, past, 0]
                self._input_changes(self.form.stored_by_input, &self.other[0], self.known, stage)
                for row in range(self.size):
                    add_scaled(&self.values[row, stage, 1], -1, &self.changes[row, 0], columns)
        self.matrix.solve(self.values, 1)
        for row in range(self.size):
            for column in range(columns):
                total += self.values[row, self.stages - 1, 1 + column]
        return 0 if isfinite(total) else _fail("the band is no longer finite")

    cdef int _residual(self) except -1 nogil:
        """The right side - M U_i + dt Σ_j a_ij f(U_j) in the rows that evolve, and f(U_i) in the others."""
        cdef Py_ssize_t row
        cdef int stage
        cdef double total = 0
        for row in range(self.rows):
            for stage in range(self.stages):
                self.residual[row, stage, 0] = self.values[row, stage, 0]
        for stage in range(self.stages):
            self.mass.multiply(0, -1, &self.weights[stage, 0], 1, 1, &self.residual[0, stage, 0], self.stages)
            self._rate(&self.weights[stage, 0], self.known, stage)
            self._mix(stage, &self.vector[0], 1, self.residual, 0)
            for row in range(self.rows):
                total += self.residual[row, stage, 0]
        return 0 if isfinite(total) else _fail("the equation or a boundary condition is not finite")

    cdef void _mix(
        self, int stage, const double* rates, Py_ssize_t columns, double[:, :, ::1] out, int first
    ) noexcept nogil:
        """Add the rates (rows, columns) of one stage where they act: on all stages by the tableau, or on their own."""
        cdef Py_ssize_t row
        cdef int other
        for row in range(self.rows):
            if self.evolves[row]:
                for other in range(self.stages):
                    add_scaled(&out[row, other, first], self.a[stage, other], rates + row * columns, columns)
            else:
                add_scaled(&out[row, stage, first], 1, rates + row * columns, columns)

    cdef void _rate(self, const double* weights, KnownValues known, int time) noexcept nogil:
        """Into `vector`."""
        memset(&self.vector[0], 0, self.rows * sizeof(double))
        if self.form.rates is not None:
            self.form.rates.add_values(self.table, weights, known, time, &self.vector[0])

    cdef void _linearise(self, const double* weights, KnownValues known, int time, Jacobians out) noexcept nogil:
        out.clear(time)
        if self.form.slopes is not None:
            self.form.slopes.add_slopes(self.table, weights, known, time, out)

    cdef void _input_changes(self, Integrals terms, const double* weights, KnownValues known, int time) noexcept nogil:
        """Into `changes`."""
        memset(&self.changes[0, 0], 0, self.rows * self.changes.shape[1] * sizeof(double))
        if terms is not None and known.uniform_changes.shape[3]:
            terms.add_changes(self.table, weights, known, time, self.changes)

    cdef int _factorise(self) except -1 nogil:
        cdef int stage
        for stage in range(self.stages):
            self._linearise(&self.weights[stage, 0], self.known, stage, self.slopes)
        if self.blocks > 1:
            _block_scales(self.weights, self.table.size, self.scale)
        self.is_factorised = self.matrix.factorise(self.mass, self.slopes, self.a, self.scale) == 0
        return 0 if self.is_factorised else _fail("the equations of the step are singular")

    cdef void _move(self, double share) noexcept nogil:
        """Add a share of Newton's change, which `residual` holds, to the weights."""
        cdef Py_ssize_t row, stage
        for stage in range(self.stages):
            for row in range(self.size):
                self.weights[stage, row] += share * self.residual[row, stage, 0]

    cdef int _measure(self, const double[:, :, :] states, Precision precision) except -1 nogil:
        """How far that change has `moved` each block, and how much is `allowed` to remain."""
        cdef Py_ssize_t block, row, stage, splines = self.table.size
        cdef double moved, whole, largest, total = 0
        for block in range(self.blocks):
            moved = whole = largest = 0
            for row in range(block * splines, (block + 1) * splines):
                for stage in range(self.stages):
                    total += self.residual[row, stage, 0]
                    moved = max(moved, fabs(self.residual[row, stage, 0]))
                    whole = max(whole, fabs(self.weights[stage, row] - states[row, 0, 0]))
                    largest = max(largest, fabs(self.weights[stage, row]))
            self.moved[block] = moved
            self.allowed[block] = max(precision.absolute[block], precision.relative * whole)
            self.allowed[block] += 50 * DBL_EPSILON * largest
        return 0 if isfinite(total) else _fail("the solution is no longer finite")

    cdef double _excess(self) noexcept nogil:
        cdef double worst = 0
        cdef int block
        for block in range(self.blocks):
            if self.measured[block]:
                worst = max(worst, self.moved[block] / max(self.allowed[block], 1e-300))
        return worst

    cdef bint _is_rounding(self) except -1 nogil:
        """Whether the last change is no more than rounding explains."""
        cdef Py_ssize_t block, row, stage, splines = self.table.size
        cdef double largest
        self._rounding()
        for block in range(self.blocks):
            largest = 0
            for row in range(block * splines, (block + 1) * splines):
                for stage in range(self.stages):
                    largest = max(largest, fabs(self.noise[row, stage, 0]))
            self.allowed[block] += 10 * largest
        return self._excess() <= 1

    cdef int _rounding(self) except -1 nogil:
        """Into `noise`: the change that errors of ten units in the last place of each term would cause."""
        cdef Py_ssize_t row, stage
        cdef unsigned int bits = 1
        cdef double units
        for row in range(self.size):
            self.other[row] = fabs(self.weights[self.stages - 1, row])
        self.matrix.magnitudes(self.mass, self.slopes, self.a, self.other, self.vector)
        for row in range(self.rows):
            for stage in range(self.stages):
                # The signs come from a linear congruential generator, and are the same on every call.
                bits = 1664525u * bits + 1013904223u
                units = 0 if row >= self.size else 10 if bits >> 31 else -10
                self.noise[row, stage, 0] = units * DBL_EPSILON * self.vector[row]
        return self.matrix.solve(self.noise, 0)


cdef void _block_scales(const double[:, ::1] weights, Py_ssize_t splines, double[::1] scale) noexcept nogil:
    """How much each block varies, and a thousandth of its size, as a share of the largest; 1 if it is zero."""
    cdef Py_ssize_t block, row, stage
    cdef double variation, size, largest = 0
    for block in range(scale.shape[0]):
        variation = size = 0
        for stage in range(weights.shape[0]):
            for row in range(block * splines, (block + 1) * splines):
                variation = max(variation, fabs(weights[stage, row] - weights[0, block * splines]))
                size = max(size, fabs(weights[stage, row]))
        scale[block] = variation + 1e-3 * size
        largest = max(largest, scale[block])
    for block in range(scale.shape[0]):
        scale[block] = max(scale[block] / largest, LEAST_SCALE) if scale[block] > 0 else 1


cdef int _fail(const char* cause) except -1 with gil:
    raise StepFailure(cause.decode())
