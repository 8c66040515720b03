cimport cython

from numgp.problem.tape cimport Tape


@cython.final
cdef class CellFormulas:
    cdef Tape tape
    cdef Py_ssize_t outputs, operands, members, spline_count
    cdef Py_ssize_t[::1] roles
    cdef double[:, ::1] given
    cdef double time
    cdef object inputs, places
    cdef tuple splines
    cdef list called
    cdef void** spline_items
    cdef bint calls_python

    cdef int move_to(self, double time) except -1 nogil
    cdef void evaluate(
        self, const double* state, Py_ssize_t stride, Py_ssize_t first, Py_ssize_t count, double* out
    ) noexcept nogil
    cdef void scan(self, Py_ssize_t point, const double* states, Py_ssize_t count, double* out) noexcept nogil
    cdef void _run(
        self, const double* state, Py_ssize_t stride, Py_ssize_t first, bint spread, Py_ssize_t count, double* out
    ) noexcept nogil
    cdef int _call_inputs(self) except -1 with gil
    cdef _fill(self, Py_ssize_t number, jet)
