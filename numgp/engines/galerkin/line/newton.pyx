"""One step on one axis: Newton's method for the mean, and the tangent columns through the same band matrix."""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isfinite
from libc.string cimport memcpy, memset

from numgp.splines.basis cimport add_scaled
from numgp.splines.lumped cimport restore_total

import numpy as np

from numgp.engines.base import StepFailure

# The matrix holds the square of a scale, which must not underflow.
cdef double LEAST_SCALE = 1e-100
# Where nothing diffuses ahead of a front, an iteration moves it by one interval, and each cut costs a further one.
cdef int LUMPED_ITERATIONS = 30
# After so many, an iteration that has not been cut must lower the residual, if need be with this share of its change.
# Any sooner, that would hold up a front which is still on its way.
cdef int FREE_ITERATIONS = 4
cdef double LEAST_SHARE = 0.1
# Of what is stored. A step that rounding spoils by more is shortened.
cdef double MOST_ROUNDING = 1e-6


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
        self.has_fixed_mass, self.struck = terms.system.has_fixed_mass, terms.struck
        self.limiter = None if form.steep is None else Limiter(form.steep, table, terms.constant)
        room = self.blocks * table.room + len(terms.ends)
        self.evolves, self.vector, self.other = np.empty(room, np.uint8), np.zeros(room), np.zeros(room)
        self.worth = np.ones(self.blocks)
        self.stored, (self.scale, self.moved, self.allowed, self.turnover) = np.zeros(room), np.ones((4, self.blocks))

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
            self.formula, self.dt, self.tableau, self.p, self.q = formula, INFINITY, formula.a, formula.p, formula.q
            self.earlier = Jacobians(terms, self.table, formula.depth) if formula.uses_rates else None
        if self.stages != self.p.shape[0]:
            self.stages, self.is_laid_out, self.values = self.p.shape[0], False, None
            self.slopes = Jacobians(terms, self.table, self.stages)
            self.mass = self.mass if self.has_fixed_mass else Jacobians(terms, self.table, self.stages)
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

    cdef keep_totals(self, totals):
        """Those of the past states of the next step, as far as they are known. Return room for them and the new one."""
        if self.has_fixed_mass or not self.table.is_lumped:
            return None
        self.totals = room = np.zeros((1 + self.p.shape[1], self.blocks))
        self.given_totals = room[:0] if totals is None else totals
        return room

    cdef int step(self, const double[:, :, :] past, double[:, :, ::1] stages, Precision precision) except -1 nogil:
        cdef Py_ssize_t row, stage, block, first
        self._lay_out()
        for block in range(self.blocks):
            first = block * self.table.size
            for row in range(first, first + self.table.size):
                for stage in range(self.stages):
                    # No change of a constant block could remove the rounding errors by which its weights differ.
                    self.weights[stage, row] = stages[first if self.constant[block] else row, stage, 0]
        if self.has_fixed_mass:
            self._carry(past)
        else:
            self._carry_stored(past)
        if self.earlier is not None:
            self._carry_rates(past)
        if self.table.is_lumped:
            self._iterate_lumped(past, precision)
            for row in range(self.size * (not self.has_fixed_mass)):
                self.totals[0, row // self.table.size] += self.stored[row]
        else:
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
        """What depends on the mesh alone."""
        cdef Py_ssize_t block
        if self.is_laid_out:
            return
        self.table.fill()
        self.matrix.lay_out()
        memset(&self.evolves[0], 0, self.rows)
        for block in range(self.blocks):
            memset(&self.evolves[block * self.table.size], self.block_evolves[block], self.table.size)
        if self.has_fixed_mass:
            self._find_mass(&self.other[0], 0)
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

    cdef void _carry_stored(self, const double[:, :, :] states) noexcept nogil:
        """Σ_k p_ik m(y_k), and its tangent, where what is stored is not linear."""
        cdef Py_ssize_t columns = states.shape[2] - 1, stride = states.strides[0] // <Py_ssize_t>sizeof(double), row
        cdef Py_ssize_t block, splines = self.table.size
        cdef int stage, past
        memset(&self.values[0, 0, 0], 0, self.rows * self.stages * (1 + columns) * sizeof(double))
        for past in range(self.p.shape[1]):
            for row in range(self.size):
                self.other[row] = states[row, past, 0]
            self._store(&self.other[0])
            for block in range(self.blocks * self.table.is_lumped):
                self.totals[1 + past, block] = restore_total(
                    self.table.knots, self.stored[block * splines : (block + 1) * splines],
                    self.given_totals[past, block] if past < self.given_totals.shape[0] else NAN,
                )
            if columns:
                self._find_mass(&self.other[0], 0)
                self._input_changes(self.form.stored_by_input, &self.other[0], self.known, 0)
                self.mass.multiply(0, 1, &states[0, past, 1], stride, columns, &self.changes[0, 0], columns)
            for row in range(self.size):
                for stage in range(self.stages):
                    self.values[row, stage, 0] += self.p[stage, past] * self.stored[row]
                    if columns:
                        add_scaled(&self.values[row, stage, 1], self.p[stage, past], &self.changes[row, 0], columns)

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
            self._move(self.residual, 1)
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
                self._move(self.residual, 1 / (2 * ratio) - 1)
            # A band matrix is cheap to renew, so any correction of a hundredth of the step already earns a new one.
            if self.has_kinks or ratio > 0.25 or size * precision.relative > 0.01:
                self._factorise()
                drift, age = 0, 0
            previous = size
        return _fail("Newton's method does not converge")

    cdef int _iterate_lumped(self, const double[:, :, :] states, Precision precision) except -1 nogil:
        """The same on lumped splines, where a small change may hide a large one in what is stored.

        So the residual must be small too. In a monotone scheme its absolute sum bounds the error of what is stored.
        """
        cdef double merit, share
        cdef int iteration, stage
        cdef Py_ssize_t block, row, splines = self.table.size
        cdef bint is_cut
        # The guess for a given step is never a line through the past.
        for block in range(self.blocks * (not precision.patient)):
            _hold_within(states[block * splines : (block + 1) * splines, 0, 0], self.weights[:, block * splines :])
        self._residual()
        for iteration in range(LUMPED_ITERATIONS + precision.patient * self.table.size):
            self._factorise()
            if iteration == FREE_ITERATIONS:
                for block in range(self.blocks):
                    self.worth[block] = 0
                    for row in range(block * splines + 1, (block + 1) * splines - 1):
                        self.worth[block] += 1 / self.matrix.balance[row]
            merit = self._merit()
            self.matrix.solve(self.residual, 0)
            is_cut = False
            for stage in range(self.stages * (self.limiter is not None)):
                is_cut |= self.limiter.cut(
                    &self.weights[stage, 0], &self.residual[0, stage, 0], self.stages, self.known, stage, iteration
                )
            memcpy(&self.noise[0, 0, 0], &self.residual[0, 0, 0], self.rows * self.stages * sizeof(double))
            self._move(self.noise, 1)
            self._residual()
            share = 1
            while iteration >= FREE_ITERATIONS and not is_cut and share > LEAST_SHARE and self._merit() > merit:
                share /= 2
                self._move(self.noise, -share)
                self._residual()
            if is_cut:
                continue
            if self._imbalance(precision.relative, iteration > 0) <= 1:
                self.matrix.solve(self.residual, 0)
                self._measure(states, precision)
                if self._excess() <= 1 or (iteration > 3 and self._is_rounding()):
                    return self._factorise() if self.values.shape[2] > 1 else 0
                self._residual()
        return _fail("Newton's method does not converge")

    cdef double _merit(self) noexcept nogil:
        """The absolute sum of the residuals, each block's relative to the `worth` of its terms."""
        cdef Py_ssize_t block, row, stage, splines = self.table.size
        cdef double total = 0
        for block in range(self.blocks):
            for row in range(block * splines + self.struck[block, 0], (block + 1) * splines - self.struck[block, 1]):
                for stage in range(self.stages * (not self.constant[block])):
                    total += fabs(self.residual[row, stage, 0]) / self.worth[block]
        return total

    cdef double _imbalance(self, double relative, bint allows_rounding) noexcept nogil:
        """The absolute sum of a block's residuals, in units of this share of its `turnover`.

        Rows that a multiplier may take up are left out, and so are those that count only in their sum.
        """
        cdef Py_ssize_t block, row, stage, splines = self.table.size
        cdef double worst = 0, total, size, rounding
        if allows_rounding:
            for row in range(self.size):
                self.other[row] = fabs(self.weights[self.stages - 1, row])
            self.matrix.magnitudes(self.mass, self.slopes, self.a, self.other, self.vector)
        for block in range(self.blocks):
            total = size = rounding = 0
            for row in range(block * splines + self.struck[block, 0], (block + 1) * splines - self.struck[block, 1]):
                for stage in range(self.stages * self.evolves[row] * (not self.constant[block])):
                    total += fabs(self.residual[row, stage, 0])
                    size += fabs(self.values[row, stage, 0])
                    rounding += allows_rounding * self.vector[row]
            # An iterate that has run away has large terms too, and must not pass for that.
            rounding = min(50 * DBL_EPSILON * (size + rounding), MOST_ROUNDING * size)
            worst = max(worst, total / (relative * self.turnover[block] + rounding + 1e-300))
        return worst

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
                    for past in range(self.p.shape[1] * self.has_fixed_mass):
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
        """The right side - m(U_i) + dt Σ_j a_ij f(U_j) in the rows that evolve, and f(U_i) in the others.

        The `turnover` of a block is the absolute sum of the first two.
        """
        cdef Py_ssize_t row
        cdef int stage, block
        cdef double total = 0
        for row in range(self.rows):
            for stage in range(self.stages):
                self.residual[row, stage, 0] = self.values[row, stage, 0]
        for stage in range(self.stages):
            if self.has_fixed_mass:
                self.mass.multiply(0, -1, &self.weights[stage, 0], 1, 1, &self.residual[0, stage, 0], self.stages)
                continue
            self._store(&self.weights[stage, 0])
            for row in range(self.size):
                self.residual[row, stage, 0] -= self.stored[row]
        for block in range(self.blocks * self.table.is_lumped):
            self.turnover[block] = 0
            for row in range(block * self.table.size, (block + 1) * self.table.size):
                self.turnover[block] += fabs(self.residual[row, self.stages - 1, 0])
        for stage in range(self.stages):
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

    cdef void _store(self, const double* weights) noexcept nogil:
        """Into `stored`. Nothing in it varies with time."""
        memset(&self.stored[0], 0, self.size * sizeof(double))
        self.form.stored.add_values(self.table, weights, self.known, 0, &self.stored[0])

    cdef void _find_mass(self, const double* weights, int stage) noexcept nogil:
        self.mass.clear(stage)
        if self.form.masses is not None:
            self.form.masses.add_slopes(self.table, weights, self.known, stage, self.mass)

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
            if not self.has_fixed_mass:
                self._find_mass(&self.weights[stage, 0], stage)
        if self.blocks > 1:
            _block_scales(self.weights, self.table.size, self.scale)
        self.is_factorised = self.matrix.factorise(self.mass, self.slopes, self.a, self.scale) == 0
        return 0 if self.is_factorised else _fail("the equations of the step are singular")

    cdef void _move(self, const double[:, :, ::1] change, double share) noexcept nogil:
        cdef Py_ssize_t row, stage
        for stage in range(self.stages):
            for row in range(self.size):
                self.weights[stage, row] += share * change[row, stage, 0]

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


cdef void _hold_within(const double[:] state, double[:, ::1] guess) noexcept nogil:
    """Bring the leading columns into the range of a state. A line through a front's past overshoots it by far."""
    cdef double low = INFINITY, high = -INFINITY
    cdef Py_ssize_t row, stage
    for row in range(state.shape[0]):
        low, high = min(low, state[row]), max(high, state[row])
    for stage in range(guess.shape[0]):
        for row in range(state.shape[0]):
            guess[stage, row] = min(max(guess[stage, row], low), high)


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
