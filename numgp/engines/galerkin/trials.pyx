"""A trial of one step, from the history to the estimates of its errors. The GIL is let go once for all of it."""

cimport cython
from libc.math cimport fabs

from numgp.engines.galerkin.error_scale cimport MAX_BLOCKS, ErrorScale
from numgp.engines.galerkin.stepper cimport Precision, Stepper, Transfer

import numpy as np

from numgp.engines.galerkin.history import History
from numgp.engines.galerkin.step_formula import CONSISTENCY
from numgp.posterior.spline_trajectory import StepPolynomial

# Of what a step may err by. The rest is for the scheme.
cdef double NEWTON_SHARE = 0.1


@cython.final
cdef class Trials:
    """Tries steps on the mesh that the `stepper` uses. After each, `history` is the past on that mesh.

    Newton's method follows `rtol`. The user's step is exempt from that, so nothing tells how small its error is: it
    `is_rigid`, and is solved nearly to `rounding`.
    """

    cdef Stepper stepper
    cdef ErrorScale scale
    cdef double rtol, rounding
    cdef double absolute[MAX_BLOCKS]
    cdef bint is_linear, is_rigid, judges_steps, judges_meshes
    cdef double[:, ::1] norms
    cdef readonly object history
    cdef readonly int order

    def __init__(self, stepper, scale, *, rtol, rounding, is_linear, is_rigid, judges_steps, judges_meshes):
        self.stepper, self.scale, self.rtol, self.rounding = stepper, scale, rtol, rounding
        self.is_linear, self.is_rigid = is_linear, is_rigid
        self.judges_steps, self.judges_meshes, self.order = judges_steps, judges_meshes, 1
        self.norms = np.zeros((self.scale.count, 2))

    @property
    def excess(self):
        """The error of the last step in units of what is allowed. Its `order` is that in dt."""
        cdef double worst = 0
        cdef int block, column
        for block in range(self.scale.count):
            for column in range(2):
                worst = max(worst, self.norms[block, column] / max(self.scale.in_time[block, column], 1e-300))
        return worst

    def begin(self, watched, double time):
        """Take in the mean and the test direction of the start, and estimate what the mesh misses of them."""
        self.scale.look_up(time)
        self.stepper.find_moments(watched, self.scale.moments)
        self.scale.record(0)
        if self.judges_meshes:
            self.stepper.find_errors(watched[:, None], self.scale.in_space)

    def completed(self, states, double time, columns):
        """A start (size, 1, columns) after a step of no length."""
        cdef Precision precision = self._precision()
        precision.patient, result = True, states.copy()
        self.stepper.prepare(CONSISTENCY, time, 0, columns)
        self.stepper.step(states, result, precision)
        return result

    def attempt(self, history, formula, double time, double dt, columns, guide, bint is_first):
        """The polynomial of a step. Newton's method starts from a `guide`: that of an earlier try or run, or None."""
        cdef Stepper stepper = self.stepper
        cdef Transfer moved_history = None, moved_guess = None
        last = history.last
        if history.mesh is not stepper.mesh:
            old, states = history, self._room(history.states)
            last = last and StepPolynomial(stepper.mesh, last.start, last.step, last.nodes, self._room(last.values))
            history = History(stepper.mesh, old.lags, states, last)
            moved_history = Transfer(old.mesh, old.states, states, last and old.last.values, last and last.values)
        cdef const double[:, :, :] past = history.states
        room = np.zeros((stepper.size, len(formula.c), past.shape[2]))
        cdef double[:, :, ::1] stages = room
        cdef double[:, :, :] guess = stages[:, :, :1]
        cdef Extension earlier = Extension(last, time, dt) if last else None, predictor = None
        if guide is not None and not self.is_linear:
            predictor = Extension(guide, time, dt)
            if guide.mesh is not stepper.mesh:
                guess = there = np.zeros((len(guide.values), stages.shape[1], 1))
                moved_guess = Transfer(guide.mesh, there, room[:, :, :1])

        cdef int memory = min(formula.memory, past.shape[1]), dense = len(formula.dense_nodes), node
        shares = [-history.lags[node] / dt for node in reversed(range(memory))] + formula.dense_nodes
        polynomial = StepPolynomial(
            stepper.mesh, time, dt, np.array(shares), np.empty((stepper.size, memory + dense, past.shape[2]))
        )
        cdef double[:, :, ::1] values = polynomial.values
        cdef const double[::1] nodes = polynomial.nodes, c = formula.c
        cdef int watched = min(past.shape[2], 2)
        cdef double[:, :] error = np.zeros((stepper.size, watched))
        self.history = history
        self.scale.look_up(time + dt)
        stepper.prepare(formula, time, dt, columns)
        with nogil:
            if moved_history is not None:
                stepper.transfer(moved_history)
            if predictor is not None:
                predictor.predict(c, 1, guess)
            elif earlier is not None and not (self.is_linear or self.is_rigid):
                earlier.predict(c, max(1, earlier.nodes.shape[0] // 2), guess)
            else:
                _repeat(past[:, 0, 0], stages[:, :, 0])
            if moved_guess is not None:
                stepper.transfer(moved_guess)
            stepper.step(past, stages, self._precision())
            _join(past[:, :memory], stages[:, stages.shape[1] - dense :], values)

            stepper.find_moments(values[:, values.shape[1] - 1, :watched], self.scale.moments)
            if is_first:
                self.scale.anticipate()
            if self.judges_steps:
                self.order = _interpolation_error(nodes, values, earlier, error)
                stepper.find_norms(error, self.norms)
            if self.judges_meshes:
                stepper.find_errors(values[:, memory:, :watched], self.scale.in_space)
        return polynomial

    cdef _room(self, columns):
        return np.empty((self.stepper.size, *columns.shape[1:]))

    cdef Precision _precision(self) noexcept nogil:
        cdef int block
        for block in range(self.scale.count):
            if self.is_rigid:
                self.absolute[block] = self.rounding * self.scale.blocks[block].spread
            else:
                self.absolute[block] = NEWTON_SHARE * self.scale.in_time[block, 0]
        if self.is_rigid:
            return Precision(&self.absolute[0], self.rounding, 1e3 * self.rounding, True)
        return Precision(&self.absolute[0], NEWTON_SHARE * self.rtol, min(1e-3, 10 * self.rtol), False)


@cython.final
cdef class Extension:
    """The polynomial of another step, with its `nodes` as shares of this one."""

    cdef double[::1] nodes
    cdef const double[:, :, :] values

    def __init__(self, polynomial, double time, double dt):
        cdef double start = polynomial.start, step = polynomial.step
        cdef Py_ssize_t node
        self.nodes, self.values = polynomial.nodes.copy(), polynomial.values
        for node in range(self.nodes.shape[0]):
            self.nodes[node] = (start - time + step * self.nodes[node]) / dt

    cdef void predict(self, const double[::1] shares, Py_ssize_t stride, double[:, :, :] out) noexcept nogil:
        """Add the mean at these shares. Far from its nodes a low degree is safer, so some may be passed over."""
        cdef Py_ssize_t first = (self.nodes.shape[0] - 1) % stride, place
        for place in range(shares.shape[0]):
            _add_value(self.nodes[first::stride], self.values[:, first::stride], shares[place], 1, out[:, place])


cdef int _interpolation_error(
    const double[::1] nodes, const double[:, :, :] values, Extension earlier, double[:, :] out
) noexcept nogil:
    """Add how far the columns may lie from their polynomial within the step, and return the order of that in dt.

    It is the next term of Newton's interpolation formula, from one more node of the step before. A first step has only
    its own last term to go by, which overstates the error some three times.
    """
    cdef Py_ssize_t spare = -1, node
    cdef double factor
    if earlier is not None:
        for node in range(earlier.nodes.shape[0]):
            if earlier.nodes[node] < nodes[0] - 1e-9:
                spare = node
    if spare < 0:
        factor = 0.3 * _peak(nodes) / _product(nodes[1:], nodes[0])
        _add_value(nodes[:1], values, 0, factor, out)
        _add_value(nodes[1:], values[:, 1:], nodes[0], -factor, out)
        return nodes.shape[0] - 1
    factor = _peak(nodes) / _product(nodes, earlier.nodes[spare])
    _add_value(nodes[:1], earlier.values[:, spare:], 0, factor, out)
    _add_value(nodes, values, earlier.nodes[spare], -factor, out)
    return nodes.shape[0]


cdef void _add_value(
    const double[:] nodes, const double[:, :, :] values, double share, double factor, double[:, :] out
) noexcept nogil:
    """Add a multiple of the polynomial through the values at these nodes, by Lagrange's formula."""
    cdef Py_ssize_t node, other, row, column
    cdef double weight
    for node in range(nodes.shape[0]):
        weight = factor
        for other in range(nodes.shape[0]):
            if other != node:
                weight *= (share - nodes[other]) / (nodes[node] - nodes[other])
        for column in range(out.shape[1]):
            for row in range(out.shape[0]):
                out[row, column] += weight * values[row, node, column]


cdef double _product(const double[::1] nodes, double share) noexcept nogil:
    cdef double product = 1
    cdef Py_ssize_t node
    for node in range(nodes.shape[0]):
        product *= share - nodes[node]
    return product


cdef double _peak(const double[::1] nodes) noexcept nogil:
    """The largest value of Π (τ - node) within the step."""
    cdef double peak = 0
    cdef int place
    for place in range(41):
        peak = max(peak, fabs(_product(nodes, place / 40.0)))
    return peak


cdef void _repeat(const double[:] state, double[:, :] out) noexcept nogil:
    cdef Py_ssize_t row, stage
    for row in range(out.shape[0]):
        for stage in range(out.shape[1]):
            out[row, stage] = state[row]


cdef void _join(const double[:, :, :] past, const double[:, :, :] stages, double[:, :, ::1] out) noexcept nogil:
    """Past states, which come newest first, and then stages, in the order of time."""
    cdef Py_ssize_t row, node, column, memory = past.shape[1]
    for row in range(out.shape[0]):
        for column in range(out.shape[2]):
            for node in range(memory):
                out[row, node, column] = past[row, memory - 1 - node, column]
            for node in range(stages.shape[1]):
                out[row, memory + node, column] = stages[row, node, column]
