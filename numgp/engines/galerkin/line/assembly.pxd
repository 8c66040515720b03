cimport cython

from numgp.engines.galerkin.line.band cimport Jacobians
from numgp.problem.tape cimport Tape
from numgp.splines.table cimport SplineTable


@cython.final
cdef class KnownValues:
    cdef const double[:, :, ::1] uniform, varying
    cdef const double[:, :, :, ::1] uniform_changes, varying_changes


@cython.final
cdef class Integrals:
    cdef Integrals rest
    cdef Tape tape
    cdef int end, blocks
    cdef const int[:, ::1] sources, targets
    cdef double[:, ::1] jets

    cdef void add_values(
        self, SplineTable table, const double* weights, KnownValues known, int time, double* out
    ) noexcept nogil
    cdef void add_slopes(
        self, SplineTable table, const double* weights, KnownValues known, int time, Jacobians out
    ) noexcept nogil
    cdef void add_changes(
        self, SplineTable table, const double* weights, KnownValues known, int time, double[:, ::1] out
    ) noexcept nogil
    cdef void fill_values(
        self, SplineTable table, const double* weights, KnownValues known, int time, Py_ssize_t start, Py_ssize_t last,
        double[:, ::1] out,
    ) noexcept nogil
    cdef Py_ssize_t _run(
        self, SplineTable table, const double* weights, KnownValues known, int time, Py_ssize_t start, Py_ssize_t last
    ) noexcept nogil
    cdef Py_ssize_t _first_group(self, SplineTable table) noexcept nogil
    cdef Py_ssize_t _last_group(self, SplineTable table) noexcept nogil


@cython.final
cdef class LineForm:
    cdef readonly object terms, known
    cdef Integrals rates, masses, slopes, stored_by_input, rates_by_input, stored, steep
