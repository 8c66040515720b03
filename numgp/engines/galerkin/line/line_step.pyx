"""One step on one axis: Newton's method for the mean, and the tangent columns through the same band matrix.

`stepper.Stepper` states what a step is. Here the constraints are further rows of every vector, after the weights.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, isfinite
from libc.string cimport memset

from numgp.engines.galerkin.line.assembly cimport Integrals, KnownValues, LineForm
from numgp.engines.galerkin.line.band cimport Jacobians, StageMatrix
from numgp.engines.galerkin.line.line_space cimport LineSpace
from numgp.splines.basis cimport add_scaled
from numgp.splines.table cimport SplineTable

import numpy as np

from numgp.engines.base import StepFailure


@cython.final
cdef class LineStepper:
    """Takes steps on one mesh, and keeps the factorisation for as long as it stays exact."""

    cdef readonly LineSpace space
    cdef LineForm form
    cdef SplineTable table
    cdef KnownValues known
    cdef Jacobians mass, slopes, earlier
    cdef StageMatrix matrix
    cdef object formula
    cdef double dt, relative, tangent
    cdef bint is_linear, is_fixed, is_factorised, patient
    cdef Py_ssize_t blocks, size, stages
    cdef const unsigned char[::1] measured
    cdef unsigned char[::1] evolves
    cdef const double[::1] absolute
    cdef const double[:, ::1] p, q
    cdef double[::1] scale, moved, allowed, vector, other
    cdef double[:, ::1] a, weights, changes
    cdef double[:, :, ::1] residual, noise

    def __init__(self, LineForm form, LineSpace space):
        self.form, self.space, self.table, self.measured = form, space, space.table, space.measured
        self.is_linear, self.is_fixed = form.terms.system.is_linear, form.terms.system.has_fixed_operator
        self.blocks, self.size = space.measured.shape[0], space.size

    def step(self, formula, double time, double dt, past, guess, columns, precision):
        """The stages (size, stages, columns) from the `past` states (size, past, columns). Column 0 is the mean."""
        cdef const double[:, :, ::1] states = np.ascontiguousarray(past)
        cdef KnownValues before = None
        points = self.table.points
        if formula.uses_rates:
            before = self.form.known.at(points, time - dt * np.arange(formula.depth), columns)
        self.known = self.form.known.at(points, time + dt * formula.c, columns)
        self._prepare(formula, dt, states.shape[2])
        self.weights = np.array(guess.T, order="C")
        self.absolute, self.relative, self.tangent, self.patient = precision
        result = np.zeros((self.vector.shape[0], self.stages, states.shape[2]))
        cdef double[:, :, ::1] values = result
        with nogil:
            self._carry(states, values)
            if before is not None:
                self._carry_rates(states, before, values)
            self._newton(states, values)
            if values.shape[2] > 1:
                self._tangent(states, values)
        return result[: self.size]

    def rounding(self):
        """How far rounding errors in its residual move the last step, shape (size, 1)."""
        self._rounding()
        moved = np.asarray(self.noise)[: self.size]
        return moved[:, np.abs(moved).sum(axis=(0, 2)).argmax()].copy()

    def rate_operator(self, formula, double time, state):
        """δu → δu_t about a state (size, 1), as a function of columns (size, k). `formula` is a step of no length."""
        self.known = self.form.known.at(self.table.points, np.array([time]), None)
        self._prepare(formula, 0.0, 1)
        self.weights = np.array(state.T, order="C")
        self._factorise()
        return lambda columns: np.column_stack([self._rate_of_change(column.copy()) for column in columns.T])

    cdef _rate_of_change(self, const double[::1] direction):
        cdef Py_ssize_t row
        self.vector[:] = 0
        self.slopes.multiply(0, 1, &direction[0], 1, 1, &self.vector[0], 1)
        for row in range(self.vector.shape[0]):
            self.residual[row, 0, 0] = self.vector[row] * self.evolves[row]
        self.matrix.solve(self.residual, 0)
        return np.array(self.residual[: self.size, 0, 0])

    cdef _prepare(self, formula, double dt, Py_ssize_t columns):
        """Make room for this formula and so many columns."""
        terms, stages = self.form.terms, len(formula.c)
        if self.mass is None:
            counts = [self.table.size] * self.blocks + [1] * len(terms.ends)
            self.evolves, self.mass = terms.evolves.repeat(counts), Jacobians(terms, self.table, 1)
            self.vector, self.other = np.zeros((2, self.evolves.shape[0]))
            self.scale, self.moved, self.allowed = np.ones((3, self.blocks))
            if self.form.masses is not None:
                self.form.masses.add_slopes(self.table, &self.vector[0], self.known, 0, self.mass)
        if formula is not self.formula:
            self.formula, self.dt, self.stages, self.p, self.q = formula, INFINITY, stages, formula.p, formula.q
            self.slopes, self.matrix = Jacobians(terms, self.table, stages), StageMatrix(terms, self.table, stages)
            self.earlier = Jacobians(terms, self.table, formula.depth) if formula.uses_rates else None
            self.residual, self.noise = np.empty((2, self.vector.shape[0], stages, 1))
        if columns > 1:
            self.changes = np.empty((self.vector.shape[0], columns - 1))
            self.matrix.reserve(columns)
        if dt != self.dt:
            self.dt, self.a, self.is_factorised = dt, np.multiply(dt, formula.a, order="C"), False

    cdef void _carry(self, const double[:, :, ::1] states, double[:, :, ::1] right) noexcept nogil:
        """Σ_k p_ik M y_k: the artificial data, and their tangent columns."""
        cdef Py_ssize_t columns = states.shape[2], row
        cdef int stage, past
        for stage in range(self.stages):
            # The stages of a Runge–Kutta scheme all start from the same state.
            if stage and self.p.shape[1] == 1 and self.p[stage, 0] == self.p[0, 0]:
                for row in range(self.size):
                    add_scaled(&right[row, stage, 0], 1, &right[row, 0, 0], columns)
                continue
            for past in range(self.p.shape[1]):
                self.mass.multiply(
                    0, self.p[stage, past], &states[0, past, 0], states.shape[1] * columns, columns,
                    &right[0, stage, 0], self.stages * columns,
                )

    cdef void _carry_rates(self, const double[:, :, ::1] states, KnownValues before, double[:, :, ::1] right) noexcept nogil:
        """dt Σ_k q_ik f(y_k), and its tangent."""
        cdef Py_ssize_t columns = states.shape[2] - 1, row
        cdef int stage, past
        for past in range(self.q.shape[1]):
            for row in range(self.size):
                self.other[row] = states[row, past, 0]
            self._rate(&self.other[0], before, past)
            if columns:
                self._linearise(&self.other[0], before, past, self.earlier)
                self._input_changes(self.form.rates_by_input, &self.other[0], before, past)
                self.earlier.multiply(
                    past, 1, &states[0, past, 1], states.shape[1] * (columns + 1), columns, &self.changes[0, 0], columns
                )
            for row in range(self.size):
                for stage in range(self.stages * self.evolves[row]):
                    right[row, stage, 0] += self.dt * self.q[stage, past] * self.vector[row]
                    if columns:
                        add_scaled(&right[row, stage, 1], self.dt * self.q[stage, past], &self.changes[row, 0], columns)

    cdef int _newton(self, const double[:, :, ::1] states, double[:, :, ::1] values) except -1 nogil:
        """Replace column 0, the right side, by the solution, and leave a factorisation that is fit for the tangent."""
        cdef double size, ratio, left, previous = INFINITY, drift = 0
        cdef int iteration, age = 0
        if not (self.is_factorised and self.is_fixed):
            self._factorise()
        for iteration in range(60 if self.patient else 10):
            self._residual(values)
            self.matrix.solve(self.residual, 0)
            self._move(1)
            self._measure(states)
            if self.is_linear:
                return self._store(values)
            size = self._excess()
            ratio, drift, age = size / previous, drift + size, age + 1
            if iteration:
                left = ratio / (1 - ratio) if ratio < 0.5 else 1
            else:
                # A first change with an exact Jacobian leaves an error of about its square.
                left = min(1, 30 * size * self.relative)
            if size * left <= 1 or (ratio > 0.25 and self._is_rounding()):
                if values.shape[2] > 1 and drift * self.relative > self.tangent:
                    self._factorise()
                return self._store(values)
            if ratio > 1 and age == 1:
                if not self.patient:
                    break
                self._move(1 / (2 * ratio) - 1)
            # A band matrix is cheap to renew, so any correction of a hundredth of the step already earns a new one.
            if ratio > 0.25 or size * self.relative > 0.01:
                self._factorise()
                drift, age = 0, 0
            previous = size
        return _fail("Newton's method does not converge")

    cdef int _tangent(self, const double[:, :, ::1] states, double[:, :, ::1] values) except -1 nogil:
        """The columns after the first: add what the uncertain inputs force, and solve."""
        cdef Py_ssize_t columns = values.shape[2] - 1, row, column
        cdef int stage, past
        cdef double total = 0
        for stage in range(self.stages * (self.known.uniform_changes.shape[3] > 0)):
            self._input_changes(self.form.rates_by_input, &self.weights[stage, 0], self.known, stage)
            self._mix(stage, &self.changes[0, 0], columns, values, 1)
            if self.form.stored_by_input is not None:
                for row in range(self.size):
                    self.other[row] = self.weights[stage, row]
                    for past in range(self.p.shape[1]):
                        self.other[row] -= self.p[stage, past] * states[row, past, 0]
                self._input_changes(self.form.stored_by_input, &self.other[0], self.known, stage)
                for row in range(self.size):
                    add_scaled(&values[row, stage, 1], -1, &self.changes[row, 0], columns)
        self.matrix.solve(values, 1)
        for row in range(self.size):
            for column in range(columns):
                total += values[row, self.stages - 1, 1 + column]
        return 0 if isfinite(total) else _fail("the band is no longer finite")

    cdef int _residual(self, const double[:, :, ::1] right) except -1 nogil:
        """right - M U_i + dt Σ_j a_ij f(U_j) in the rows that evolve, and f(U_i) in the others."""
        cdef Py_ssize_t row
        cdef int stage
        cdef double total = 0
        for row in range(right.shape[0]):
            for stage in range(self.stages):
                self.residual[row, stage, 0] = right[row, stage, 0]
        for stage in range(self.stages):
            self.mass.multiply(0, -1, &self.weights[stage, 0], 1, 1, &self.residual[0, stage, 0], self.stages)
            self._rate(&self.weights[stage, 0], self.known, stage)
            self._mix(stage, &self.vector[0], 1, self.residual, 0)
            for row in range(right.shape[0]):
                total += self.residual[row, stage, 0]
        return 0 if isfinite(total) else _fail("the equation or a boundary condition is not finite")

    cdef inline void _mix(
        self, int stage, const double* rates, Py_ssize_t columns, double[:, :, ::1] out, int first
    ) noexcept nogil:
        """Add the rates (rows, columns) of one stage where they act: on all stages by the tableau, or on their own."""
        cdef Py_ssize_t row
        cdef int other
        for row in range(out.shape[0]):
            if self.evolves[row]:
                for other in range(self.stages):
                    add_scaled(&out[row, other, first], self.a[other, stage], rates + row * columns, columns)
            else:
                add_scaled(&out[row, stage, first], 1, rates + row * columns, columns)

    cdef void _rate(self, const double* weights, KnownValues known, int time) noexcept nogil:
        """Into `vector`."""
        memset(&self.vector[0], 0, self.vector.shape[0] * sizeof(double))
        if self.form.rates is not None:
            self.form.rates.add_values(self.table, weights, known, time, &self.vector[0])

    cdef void _linearise(self, const double* weights, KnownValues known, int time, Jacobians out) noexcept nogil:
        out.clear(time)
        if self.form.slopes is not None:
            self.form.slopes.add_slopes(self.table, weights, known, time, out)

    cdef void _input_changes(self, Integrals terms, const double* weights, KnownValues known, int time) noexcept nogil:
        """Into `changes`."""
        memset(&self.changes[0, 0], 0, self.changes.shape[0] * self.changes.shape[1] * sizeof(double))
        if terms is not None and known.uniform_changes.shape[3]:
            terms.add_changes(self.table, weights, known, time, self.changes)

    cdef int _factorise(self) except -1 nogil:
        cdef int stage
        for stage in range(self.stages):
            self._linearise(&self.weights[stage, 0], self.known, stage, self.slopes)
        if self.blocks > 1:
            _block_scales(self.weights, self.scale)
        self.is_factorised = self.matrix.factorise(self.mass, self.slopes, self.a, self.scale) == 0
        return 0 if self.is_factorised else _fail("the equations of the step are singular")

    cdef void _move(self, double share) noexcept nogil:
        """Add a share of Newton's change, which `residual` holds, to the weights."""
        cdef Py_ssize_t row, stage
        for stage in range(self.stages):
            for row in range(self.size):
                self.weights[stage, row] += share * self.residual[row, stage, 0]

    cdef int _measure(self, const double[:, :, ::1] states) except -1 nogil:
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
            self.allowed[block] = max(self.absolute[block], self.relative * whole) + 50 * DBL_EPSILON * largest
        return 0 if isfinite(total) else _fail("the solution is no longer finite")

    cdef double _excess(self) noexcept nogil:
        cdef double worst = 0
        cdef int block
        for block in range(self.blocks):
            if self.measured[block]:
                worst = max(worst, self.moved[block] / max(self.allowed[block], 1e-300))
        return worst

    cdef bint _is_rounding(self) noexcept nogil:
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

    cdef void _rounding(self) noexcept nogil:
        """Into `noise`: the change that errors of ten units in the last place of each term would cause."""
        cdef Py_ssize_t row, stage
        cdef unsigned int bits = 1
        for row in range(self.size):
            self.other[row] = fabs(self.weights[self.stages - 1, row])
        self.matrix.magnitudes(self.mass, self.slopes, self.a, self.other, self.vector)
        for row in range(self.vector.shape[0]):
            for stage in range(self.stages):
                # The signs come from a linear congruential generator, and are the same on every call.
                bits = 1664525u * bits + 1013904223u
                self.noise[row, stage, 0] = (row < self.size) * (10 if bits >> 31 else -10) * DBL_EPSILON * self.vector[row]
        self.matrix.solve(self.noise, 0)

    cdef int _store(self, double[:, :, ::1] values) noexcept nogil:
        cdef Py_ssize_t row, stage
        for row in range(self.size):
            for stage in range(self.stages):
                values[row, stage, 0] = self.weights[stage, row]
        return 0


cdef void _block_scales(const double[:, ::1] weights, double[::1] scale) noexcept nogil:
    """How much each block varies, and a thousandth of its size; one that is zero takes the largest of the others."""
    cdef Py_ssize_t splines = weights.shape[1] // scale.shape[0], block, row, stage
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
        if not scale[block] > 0:
            scale[block] = largest if largest > 0 else 1


cdef int _fail(const char* cause) except -1 with gil:
    raise StepFailure(cause.decode())
