"""A `Program` on rows of points, without the GIL.

Each call of a program is a ufunc, and the tape runs that ufunc's inner loop. So a function is written once for both,
and has the vector instructions that NumPy has chosen for this processor. A known function of a field has a loop here.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_SetInterrupt
from libc.math cimport NAN
from libc.stdlib cimport calloc, free

import numpy as np

cnp.import_array()

cdef extern from "numpy/ufuncobject.h":
    # As NumPy's C API documents it. Its Cython declarations differ from release to release.
    ctypedef struct Ufunc "PyUFuncObject":
        void** functions
        void** data


@cython.ufunc
cdef double is_less(double a, double b) noexcept nogil:
    """1 where a < b, else 0."""
    return a < b


@cython.ufunc
cdef double either(double condition, double then, double otherwise) noexcept nogil:
    """The second argument where the first is not 0, else the third."""
    return then if condition != 0 else otherwise


@cython.ufunc
cdef double nothing(double a) noexcept nogil:
    return 0


@cython.final
cdef class Tape:
    """Evaluates a program at up to `capacity` points at once. It owns its rows, so each thread needs its own.

    Bind each of `program.inputs`, `run`, and read each `result`. What does not vary is computed only once.
    """

    def __cinit__(self, program, Py_ssize_t capacity):
        cdef Py_ssize_t number, cells = len(program.cells)
        cdef Call* call
        self.capacity, self.length = capacity, len(program.calls)
        self.cells = <Cell*>_allocate(cells, sizeof(Cell))
        self.calls = <Call*>_allocate(self.length, sizeof(Call))
        self.inputs = <int*>_allocate(len(program.inputs), sizeof(int))
        self.outputs = <int*>_allocate(len(program.outputs), sizeof(int))
        self.rows = <double*>_allocate(cells * capacity, sizeof(double))
        for number, constant in enumerate(program.cells):
            self.cells[number].values = self.rows + number * capacity
            if constant is not None:
                self.rows[number * capacity] = constant
        self.polynomials, self.held = <Polynomials*>_allocate(self.length, sizeof(Polynomials)), [program]
        for number, (cell, function, operands) in enumerate(program.calls):
            call = self.calls + number
            if isinstance(function, np.ufunc):
                _find_loop(function, call)
            elif (pieces := function.pieces) is None:
                call.loop, call.data = _python_loop, <void*>function
            else:
                self.held.append(pieces)
                self.polynomials[number] = _polynomials(pieces.breaks, pieces.coefficients)
                call.loop, call.data = _polynomial_loop, self.polynomials + number
            call.operands = len(operands)
            for place, operand in enumerate((*operands, cell)):
                call.cells[place] = operand
        for number, cell in enumerate(program.input_cells.values()):
            self.inputs[number] = cell
        for number, cell in enumerate(program.outputs):
            self.outputs[number] = cell

    def __dealloc__(self):
        free(self.cells)
        free(self.calls)
        free(self.inputs)
        free(self.outputs)
        free(self.rows)
        free(self.polynomials)

    cdef void bind(self, Py_ssize_t number, const double* values, bint varies) noexcept nogil:
        """Let an input be these values, one for each point, or else the first of them at all points."""
        self.cells[self.inputs[number]] = Cell(values, varies)

    cdef void run(self, Py_ssize_t count) noexcept nogil:
        cdef char* arrays[4]
        cdef Py_ssize_t steps[4]
        cdef Py_ssize_t number, place, points
        cdef Call* call
        cdef bint varies
        self.count = count
        for number in range(self.length):
            call, varies = self.calls + number, False
            for place in range(call.operands):
                varies |= self.cells[call.cells[place]].varies
            self.cells[call.cells[call.operands]].varies = varies
            for place in range(call.operands + 1):
                arrays[place] = <char*>self.cells[call.cells[place]].values
                steps[place] = sizeof(double) if self.cells[call.cells[place]].varies else 0
            points = count if varies else 1
            call.loop(arrays, &points, steps, call.data)

    cdef const double* result(self, Py_ssize_t number) noexcept nogil:
        """One output at all points of the last run."""
        cdef Cell cell = self.cells[self.outputs[number]]
        cdef double* row = self.rows + self.outputs[number] * self.capacity
        cdef double value = cell.values[0]
        cdef Py_ssize_t point
        if cell.varies:
            return cell.values
        for point in range(self.count):
            row[point] = value
        return row


def polynomial_values(breaks, coefficients, const double[::1] values):
    """Those of `curves.Pieces`."""
    cdef Polynomials polynomials = _polynomials(breaks, coefficients)
    cdef double[::1] out = np.empty(values.shape[0])
    cdef Py_ssize_t point
    for point in range(values.shape[0]):
        out[point] = _polynomial_value(&polynomials, values[point])
    return np.asarray(out)


cdef Polynomials _polynomials(const double[::1] breaks, const double[:, ::1] coefficients) except *:
    return Polynomials(&breaks[0], &coefficients[0, 0], coefficients.shape[0], coefficients.shape[1])


cdef inline double _polynomial_value(const Polynomials* own, double x) noexcept nogil:
    cdef Py_ssize_t low = 0, left = own.count, half, power
    cdef double value = 0
    # Without a branch, which the processor would guess wrong every other time.
    while left > 1:
        half = left >> 1
        low, left = low + half * (own.breaks[low + half] <= x), left - half
    for power in range(own.width - 1, -1, -1):
        value = value * (x - own.breaks[low]) + own.coefficients[low * own.width + power]
    return value


cdef void _polynomial_loop(char** arrays, const Py_ssize_t* count, const Py_ssize_t* steps, void* own) noexcept nogil:
    """On lumped splines each value comes twice, one or three points apart."""
    cdef const double* x = <double*>arrays[0]
    cdef double* out = <double*>arrays[1]
    cdef Py_ssize_t point, stride = steps[0] // <Py_ssize_t>sizeof(double)
    for point in range(count[0]):
        if point > 0 and x[point * stride] == x[(point - 1) * stride]:
            out[point] = out[point - 1]
        elif point > 2 and x[point * stride] == x[(point - 3) * stride]:
            out[point] = out[point - 3]
        else:
            out[point] = _polynomial_value(<Polynomials*>own, x[point * stride])


cdef void _python_loop(char** arrays, const Py_ssize_t* count, const Py_ssize_t* steps, void* own) noexcept with gil:
    """A loop cannot raise. An error leaves no values, and so fails the step; an interrupt is sent again."""
    cdef Py_ssize_t place, operands = len((<object>own).curve.arguments)
    rows = [
        cnp.PyArray_SimpleNewFromData(steps[place] != 0, <cnp.npy_intp*>count, cnp.NPY_DOUBLE, arrays[place])
        for place in range(operands + 1)
    ]
    try:
        rows[operands][...] = (<object>own)(*rows[:operands])
    except BaseException as error:
        rows[operands][...] = NAN
        if isinstance(error, KeyboardInterrupt):
            PyErr_SetInterrupt()


cdef int _find_loop(function, Call* call) except -1:
    """That of a ufunc on doubles."""
    cdef Ufunc* fields = <Ufunc*><void*>function
    cdef int loop = function.types.index("d" * function.nin + "->d")
    call.loop, call.data = <Loop>fields.functions[loop], fields.data[loop] if fields.data else NULL
    return 0


cdef void* _allocate(size_t count, size_t size) except NULL:
    cdef void* memory = calloc(count + 1, size)
    if not memory:
        raise MemoryError
    return memory
