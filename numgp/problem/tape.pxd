cimport cython

ctypedef void (*Loop)(char**, const Py_ssize_t*, const Py_ssize_t*, void*) noexcept nogil

cdef struct Cell:
    const double* values
    bint varies

cdef struct Call:
    Loop loop
    void* data
    int operands
    int cells[4]

cdef struct Polynomials:
    const double* breaks
    const double* coefficients
    Py_ssize_t count, width


@cython.final
cdef class Tape:
    cdef readonly Py_ssize_t capacity
    cdef Py_ssize_t length, count
    cdef Cell* cells
    cdef Call* calls
    cdef int* inputs
    cdef int* outputs
    cdef double* rows
    cdef Polynomials* polynomials
    cdef list held

    cdef void bind(self, Py_ssize_t number, const double* values, bint varies) noexcept nogil
    cdef void run(self, Py_ssize_t count) noexcept nogil
    cdef const double* result(self, Py_ssize_t number) noexcept nogil
