"""A `Program` on rows of points, without the GIL.

Each call of a program is a ufunc, and the tape runs that ufunc's inner loop. So a function is written once for both,
and has the vector instructions that NumPy has chosen for this processor.
"""

cimport cython
cimport numpy as cnp
from libc.stdlib cimport calloc, free

cnp.import_array()


@cython.ufunc
cdef double is_less(double a, double b) noexcept nogil:
    """1 where a < b, else 0."""
    return a < b


@cython.ufunc
cdef double either(double condition, double then, double otherwise) noexcept nogil:
    """The second argument where the first is not 0, else the third."""
    return then if condition != 0 else otherwise


@cython.final
cdef class Tape:
    """Evaluates a program at up to `capacity` points at once. It owns its rows, so each thread needs its own.

    Bind each of `program.inputs`, `run`, and read each `result`. What does not vary is computed only once.
    """

    def __cinit__(self, program, Py_ssize_t capacity):
        cdef Py_ssize_t number, cells = len(program.cells)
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
        for number, (cell, function, operands) in enumerate(program.calls):
            self.calls[number] = _call(function, (*operands, cell))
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


cdef Call _call(cnp.ufunc function, tuple cells) except *:
    """The loop of a ufunc on doubles, from the leading cells to the last."""
    cdef Call call
    cdef int loop, place, matches, arguments = function.nargs
    for loop in range(function.ntypes):
        matches = 0
        for place in range(arguments):
            matches += function.types[loop * arguments + place] == cnp.NPY_DOUBLE
        if matches == arguments:
            call.loop, call.operands = <Loop><void*>function.functions[loop], arguments - 1
            call.data = function.data[loop] if function.data else NULL
            for place in range(arguments):
                call.cells[place] = cells[place]
            return call
    raise TypeError(f"{function} has no loop on doubles")


cdef void* _allocate(size_t count, size_t size) except NULL:
    cdef void* memory = calloc(count + 1, size)
    if not memory:
        raise MemoryError
    return memory
