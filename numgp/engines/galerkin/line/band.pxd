cimport cython

from numgp.engines.galerkin.line.border cimport Border
from numgp.splines.table cimport SplineTable


@cython.final
cdef class Jacobians:
    cdef SplineTable table
    cdef const unsigned char[:, ::1] coupled
    cdef const int[::1] ends
    cdef double[:, :, :, :, ::1] bands
    cdef double[:, :, :, ::1] sides

    cdef void clear(self, int stage) noexcept nogil
    cdef Py_ssize_t side_spline(self, int constraint, int local) noexcept nogil
    cdef void multiply(
        self, int stage, double factor, const double* columns, Py_ssize_t stride, Py_ssize_t count, double* out,
        Py_ssize_t out_stride,
    ) noexcept nogil
    cdef void add_magnitudes(
        self, int stage, const double[::1] factors, const double[::1] sizes, double[::1] out
    ) noexcept nogil


@cython.final
cdef class StageMatrix:
    cdef SplineTable table
    cdef Border border
    cdef int stages, half, rows, order, local
    cdef const int[::1] ends
    cdef const unsigned char[::1] evolves, constant
    cdef const unsigned char[:, ::1] leading
    cdef int[::1] places, pivots
    cdef double[::1] balance, sizes, factors
    cdef double[:, ::1] band, work

    cdef void lay_out(self) noexcept nogil
    cdef int factorise(
        self, Jacobians mass, Jacobians rates, const double[:, ::1] a, const double[::1] scale
    ) noexcept nogil
    cdef void magnitudes(
        self, Jacobians mass, Jacobians rates, const double[:, ::1] a, const double[::1] sizes, double[::1] out
    ) noexcept nogil
    cdef int solve(self, double[:, :, ::1] values, int first) except -1 nogil
    cdef inline void _add_blocks(
        self, Jacobians mass, Jacobians rates, const double[:, ::1] a, int row, int column, int stages
    ) noexcept nogil
    cdef void _add_constraints(self, Jacobians rates, const double[::1] scale) noexcept nogil
    cdef void _solve_band(self, double[:, ::1] columns, int count) noexcept nogil
    cdef inline double* _entry(self, Py_ssize_t row, Py_ssize_t column) noexcept nogil
    cdef inline Py_ssize_t _next_column(self, Py_ssize_t row, Py_ssize_t column) noexcept nogil
