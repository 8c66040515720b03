"""A trial of one step, from the history to the estimates of its errors. The GIL is let go once for all of it."""

cimport cython
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport fabs

from numgp.engines.galerkin.error_scale cimport MAX_BLOCKS, ErrorScale
from numgp.engines.galerkin.stepper cimport Precision, Stepper, Transfer

import numpy as np

from numgp.engines.base import StepFailure
from numgp.engines.galerkin.history import History
from numgp.engines.galerkin.step_formula import CONSISTENCY
from numgp.posterior.spline_trajectory import StepPolynomial

# Of what a step may err by. The rest is for the scheme.
cdef double NEWTON_SHARE = 0.1


def take(list runs):
    """Take the step that each of these `Trials` has prepared. Threads lose much time whenever they swap the GIL."""
    cdef PyObject** items = PySequence_Fast_ITEMS(runs)
    cdef Py_ssize_t done = 0, count = len(runs)
    while done < count:
        try:
            with nogil:
                while done < count:
                    done += 1
                    (<Trials>items[done - 1])._take()
        except StepFailure as failure:
            (<Trials>items[done - 1]).failure = failure


@cython.final
cdef class Trials:
    """Tries steps on the mesh that the `stepper` uses. Each is prepared, and then taken by `take`.

    It leaves a `polynomial` or else a `failure`, and the past on that mesh as its `history`. The `totals` are those
    of the history that follows it.

    Newton's method follows `rtol`. The user's step is exempt from that, so nothing tells how small its error is: it
    `is_rigid`, and is solved nearly to `rounding`.
    """

    cdef Stepper stepper
    cdef ErrorScale scale
    cdef double rtol, rounding
    cdef double absolute[MAX_BLOCKS]
    cdef bint is_linear, has_jumps, is_rigid, judges_steps, judges_meshes
    cdef double[:, ::1] norms
    cdef readonly object history, polynomial, failure, totals
    cdef readonly int order
    # Of the step that is prepared. Its polynomial has `values` at `nodes`, of which the first `memory` are past states.
    cdef const double[:, :, :] past
    cdef double[:, :, ::1] stages, values
    cdef double[:, :, :] guess
    cdef double[:, :] error
    cdef const double[::1] c, nodes
    cdef Transfer moved_history, moved_guess
    cdef Extension earlier, predictor
    cdef int memory
    cdef bint is_first

    def __init__(self, stepper, scale, system, *, rtol, rounding, is_rigid, judges_steps, judges_meshes):
        self.stepper, self.scale, self.rtol, self.rounding = stepper, scale, rtol, rounding
        self.is_linear, self.has_jumps, self.is_rigid = system.is_linear, system.has_jumps, is_rigid
        self.judges_steps, self.judges_meshes, self.order = judges_steps, judges_meshes, 1
        self.norms, self.error = np.zeros((self.scale.count, 2)), None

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
            self.stepper.find_errors(watched[:, None], self.scale.in_space, None)

    def amplify(self, values, const double[::1] gains):
        """Estimate the errors of the start or the last trial anew, from its values and with a gain for each weight."""
        if self.judges_steps and self.error is not None:
            self.stepper.find_norms(np.asarray(self.error) * np.asarray(gains)[:, None], self.norms)
        if self.judges_meshes:
            self.stepper.find_errors(values[:, self.memory :, :2], self.scale.in_space, gains)

    def completed(self, states, double time, columns):
        """A start (size, 1, columns) after a step of no length."""
        cdef Precision precision = self._precision()
        precision.patient, result = True, states.copy()
        self.stepper.prepare(CONSISTENCY, time, 0, columns)
        self.stepper.keep_totals(None)
        self.stepper.step(states, result, precision)
        return result

    def prepare(self, history, formula, double time, double dt, columns, guide, bint is_first):
        """Make room for a step. Newton's method starts from a `guide`: the polynomial of a try or a run, or None."""
        cdef Stepper stepper = self.stepper
        self.moved_history = self.moved_guess = self.predictor = self.failure = None
        last = history.last
        if history.mesh is not stepper.mesh:
            old, states = history, self._room(history.states)
            last = last and StepPolynomial(stepper.mesh, last.start, last.step, last.nodes, self._room(last.values))
            history = History(stepper.mesh, old.lags, states, last, old.totals)
            self.moved_history = Transfer(old.mesh, old.states, states, last and old.last.values, last and last.values)
        self.history, self.past, self.c, self.is_first = history, history.states, formula.c, is_first
        self.stages = room = np.zeros((stepper.size, self.c.shape[0], self.past.shape[2]))
        # By its length and not by the clock, whose rounding would make its end a further node beside a short step.
        self.guess, self.earlier = self.stages[:, :, :1], Extension(last, -last.step, dt) if last else None
        if guide is not None and not self.is_linear:
            self.predictor = Extension(guide, guide.start - time, dt)
            if guide.mesh is not stepper.mesh:
                self.guess = there = np.zeros((len(guide.values), self.c.shape[0], 1))
                self.moved_guess = Transfer(guide.mesh, there, room[:, :, :1])

        self.memory = min(formula.memory, self.past.shape[1])
        shares = [-history.lags[node] / dt for node in reversed(range(self.memory))] + formula.dense_nodes
        self.nodes = nodes = np.array(shares)
        self.values = values = np.empty((stepper.size, len(shares), self.past.shape[2]))
        self.polynomial = StepPolynomial(stepper.mesh, time, dt, nodes, values)
        self.error = np.zeros((stepper.size, min(self.past.shape[2], 2)))
        self.scale.look_up(time + dt)
        stepper.prepare(formula, time, dt, columns)
        self.totals = stepper.keep_totals(history.totals)

    cdef int _take(self) except -1 nogil:
        cdef Py_ssize_t nodes = self.nodes.shape[0], watched = self.error.shape[1]
        if self.moved_history is not None:
            self.stepper.transfer(self.moved_history)
        if self.predictor is not None:
            self.predictor.predict(self.c, 1, self.guess)
        elif self.earlier is not None and not (self.is_linear or self.is_rigid):
            self.earlier.predict(self.c, max(1, self.earlier.nodes.shape[0] // 2), self.guess)
        else:
            _repeat(self.past[:, 0, 0], self.stages[:, :, 0])
        if self.moved_guess is not None:
            self.stepper.transfer(self.moved_guess)
        self.stepper.step(self.past, self.stages, self._precision())
        _join(self.past[:, : self.memory], self.stages[:, self.c.shape[0] + self.memory - nodes :], self.values)

        self.stepper.find_moments(self.values[:, nodes - 1, :watched], self.scale.moments)
        if self.is_first:
            self.scale.anticipate()
        if self.judges_steps:
            self.order = _interpolation_error(self.nodes, self.values, self.earlier, self.has_jumps, self.error)
            self.stepper.find_norms(self.error, self.norms)
        if self.judges_meshes:
            self.stepper.find_errors(self.values[:, self.memory :, :watched], self.scale.in_space, None)
        return 0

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
    """The polynomial of a step that starts a `delay` after this one, with its `nodes` as shares of this one."""

    cdef double[::1] nodes
    cdef const double[:, :, :] values

    def __init__(self, polynomial, double delay, double dt):
        cdef double step = polynomial.step
        cdef Py_ssize_t node
        self.nodes, self.values = polynomial.nodes.copy(), polynomial.values
        for node in range(self.nodes.shape[0]):
            self.nodes[node] = (delay + step * self.nodes[node]) / dt

    cdef void predict(self, const double[::1] shares, Py_ssize_t stride, double[:, :, :] out) noexcept nogil:
        """Add the mean at these shares. Far from its nodes a low degree is safer, so some may be passed over."""
        cdef Py_ssize_t first = (self.nodes.shape[0] - 1) % stride, place
        for place in range(shares.shape[0]):
            _add_value(self.nodes[first::stride], self.values[:, first::stride], shares[place], 1, out[:, place])


cdef int _interpolation_error(
    const double[::1] nodes, const double[:, :, :] values, Extension earlier, bint has_jumps, double[:, :] out
) noexcept nogil:
    """Add how far the columns may lie from their polynomial within the step, and return the order of that in dt.

    It is the next term of Newton's interpolation formula, from one more node of the step before. A first step has only
    its own last term to go by, which overstates the error some three times.

    A rate that jumps early in a step leaves a smooth polynomial with a wrong slope. Only a node close by shows that.
    """
    cdef Py_ssize_t spare = -1, node
    cdef double factor, share
    if earlier is not None:
        for node in range(earlier.nodes.shape[0]):
            if earlier.nodes[node] < nodes[0] - 1e-9:
                spare = node
    if spare < 0:
        factor = 0.3 * _peak(nodes) / _product(nodes[1:], nodes[0])
        _add_value(nodes[:1], values, 0, factor, out)
        _add_value(nodes[1:], values[:, 1:], nodes[0], -factor, out)
        return nodes.shape[0] - 1
    share = earlier.nodes[spare]
    if has_jumps:
        share = max(share, nodes[0] - (nodes[1] - nodes[0]) / 2)
    factor = _peak(nodes) / _product(nodes, share)
    _add_value(earlier.nodes, earlier.values, share, factor, out)
    _add_value(nodes, values, share, -factor, out)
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
        for column in range(out.shape[1] if weight else 0):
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
