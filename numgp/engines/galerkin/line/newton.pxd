cimport cython

from numgp.engines.galerkin.line.assembly cimport Integrals, KnownValues, LineForm
from numgp.engines.galerkin.line.band cimport Jacobians, StageMatrix
from numgp.engines.galerkin.line.limiter cimport Limiter
from numgp.engines.galerkin.stepper cimport Precision
from numgp.splines.table cimport SplineTable


@cython.final
cdef class Newton:
    cdef LineForm form
    cdef SplineTable table
    cdef KnownValues known, known_before
    cdef Jacobians mass, slopes, earlier
    cdef StageMatrix matrix
    cdef Limiter limiter
    cdef object formula
    cdef double dt
    cdef bint is_linear, is_polynomial, has_kinks, is_fixed, has_fixed_mass, is_laid_out, is_factorised
    cdef Py_ssize_t blocks, size, rows, stages
    cdef const unsigned char[::1] measured, block_evolves, constant
    cdef const unsigned char[:, ::1] struck
    cdef unsigned char[::1] evolves
    cdef const double[:, :] tableau, p, q
    cdef double[::1] scale, moved, allowed, vector, other, stored, turnover, worth
    cdef double[:, ::1] a, weights, changes, totals, given_totals
    cdef double[:, :, ::1] values, residual, noise

    cdef void forget(self) noexcept
    cdef prepare(self, formula, double time, double dt, columns)
    cdef keep_totals(self, totals)
    cdef int step(self, const double[:, :, :] past, double[:, :, ::1] stages, Precision precision) except -1 nogil
    cdef rounding(self)
    cdef void _lay_out(self) noexcept nogil
    cdef void _carry(self, const double[:, :, :] states) noexcept nogil
    cdef void _carry_stored(self, const double[:, :, :] states) noexcept nogil
    cdef void _carry_rates(self, const double[:, :, :] states) noexcept nogil
    cdef int _iterate(self, const double[:, :, :] states, Precision precision) except -1 nogil
    cdef int _iterate_lumped(self, const double[:, :, :] states, Precision precision) except -1 nogil
    cdef double _merit(self) noexcept nogil
    cdef double _imbalance(self, double relative, bint allows_rounding) noexcept nogil
    cdef int _tangent(self, const double[:, :, :] states) except -1 nogil
    cdef int _residual(self) except -1 nogil
    cdef void _mix(
        self, int stage, const double* rates, Py_ssize_t columns, double[:, :, ::1] out, int first
    ) noexcept nogil
    cdef void _rate(self, const double* weights, KnownValues known, int time) noexcept nogil
    cdef void _store(self, const double* weights) noexcept nogil
    cdef void _find_mass(self, const double* weights, int stage) noexcept nogil
    cdef void _linearise(self, const double* weights, KnownValues known, int time, Jacobians out) noexcept nogil
    cdef void _input_changes(self, Integrals terms, const double* weights, KnownValues known, int time) noexcept nogil
    cdef int _factorise(self) except -1 nogil
    cdef void _move(self, const double[:, :, ::1] change, double share) noexcept nogil
    cdef int _measure(self, const double[:, :, :] states, Precision precision) except -1 nogil
    cdef double _excess(self) noexcept nogil
    cdef bint _is_rounding(self) except -1 nogil
    cdef int _rounding(self) except -1 nogil
