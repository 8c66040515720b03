"""Formulas of the fields and the inputs, at fixed places and for all members, without the GIL."""

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.string cimport memcpy, memset

from numgp.problem.tape cimport Tape
from numgp.splines.basis cimport evaluate_into

import numpy as np

from numgp.problem.symbols import TIME, Jet

cdef enum:
    # Long enough to hide the cost of a call, and short enough that a tape's rows stay in the nearest cache.
    BLOCK = 512
    # The role of a program's input is the number of a field, or one of these.
    GIVEN = -1
    CLOCK = -2


@cython.final
cdef class CellFormulas:
    """A program at the places `x`. A *point* is one member at one place, and the members of a place are adjacent.

    The GIL is taken only for an input that moves and is no spline in time alone, such as a Python function of t.
    """

    def __init__(self, program, fields, inputs, coordinate, x):
        self.inputs, self.places, self.time = inputs, {coordinate: x}, inputs.span[0]
        self.outputs, self.members = len(program.outputs), len(inputs.nominal)
        self.tape, self.operands = Tape(program, BLOCK), len(program.inputs)
        self.roles = np.full(self.operands, GIVEN, np.intp)
        self.given = np.empty((self.operands, x.size * self.members))
        self.called, splines = [], []
        cdef Py_ssize_t number
        for number, jet in enumerate(program.inputs):
            if jet.name in fields or jet == Jet(TIME):
                self.roles[number] = CLOCK if jet.name == TIME else fields.index(jet.name)
            elif jet.name in inputs.random and inputs.coordinates(jet.name) == (TIME,):
                splines.append(_TimeSpline(inputs, jet, self.given[number]))
            elif TIME in inputs.coordinates(jet.name):
                self.called.append((number, jet))
            else:
                self._fill(number, jet)
        self.splines, self.spline_count, self.calls_python = tuple(splines), len(splines), bool(self.called)
        self.spline_items = <void**>PySequence_Fast_ITEMS(self.splines)

    cdef int move_to(self, double time) except -1 nogil:
        """Bring the inputs to a time. It must come before the first evaluation."""
        cdef Py_ssize_t number
        self.time = time
        for number in range(self.spline_count):
            (<_TimeSpline>self.spline_items[number]).move_to(time)
        return self._call_inputs() if self.calls_python else 0

    cdef void evaluate(
        self, const double* state, Py_ssize_t stride, Py_ssize_t first, Py_ssize_t count, double* out
    ) noexcept nogil:
        """The formulas at `count` points, with the inputs from point `first` on.

        `state` has a row for each field and `out` for each formula, `stride` apart. They may be the same row.
        """
        cdef Py_ssize_t done = 0
        while done < count:
            self._run(state + done, stride, first + done, True, min(count - done, BLOCK), out + done)
            done += BLOCK

    cdef void scan(self, Py_ssize_t point, const double* states, Py_ssize_t count, double* out) noexcept nogil:
        """The formulas, shape (formulas, count), for a few states of a single field at one point."""
        self._run(states, count, point, False, count, out)

    cdef void _run(
        self, const double* state, Py_ssize_t stride, Py_ssize_t first, bint spread, Py_ssize_t count, double* out
    ) noexcept nogil:
        cdef Py_ssize_t number
        for number in range(self.operands):
            if self.roles[number] == CLOCK:
                self.tape.bind(number, &self.time, False)
            elif self.roles[number] == GIVEN:
                self.tape.bind(number, &self.given[number, first], spread)
            else:
                self.tape.bind(number, state + self.roles[number] * stride, True)
        self.tape.run(count)
        for number in range(self.outputs):
            memcpy(out + number * stride, self.tape.result(number), count * sizeof(double))

    cdef int _call_inputs(self) except -1 with gil:
        for number, jet in self.called:
            self._fill(number, jet)
        return 0

    cdef _fill(self, Py_ssize_t number, jet):
        (x,) = self.places.values()
        values = self.inputs.at_points(jet, {**self.places, TIME: np.full(x.size, self.time)})
        self.given.base[number].reshape(x.size, self.members).T[...] = values


@cython.final
cdef class _TimeSpline:
    """A random field of time alone, such as `Data` at a side, which fills a `row` of points."""

    cdef const double[::1] knots
    cdef const double[:, ::1] weights
    cdef double[::1] time, row
    cdef int degree, order

    def __init__(self, inputs, jet, row):
        (axis,) = inputs.random[jet.name].axes
        self.knots, self.degree, self.order = axis.knots, axis.degree, len(jet.by)
        self.weights, self.time, self.row = np.ascontiguousarray(inputs.weights[jet.name]), np.empty(1), row

    cdef void move_to(self, double time) noexcept nogil:
        cdef Py_ssize_t members = self.weights.shape[1], point
        self.time[0] = time
        memset(&self.row[0], 0, members * sizeof(double))
        evaluate_into(
            self.knots, self.degree, &self.weights[0, 0], self.weights.shape[0], members, &self.time[0], 1, self.order,
            &self.row[0],
        )
        for point in range(members, self.row.shape[0]):
            self.row[point] = self.row[point - members]
