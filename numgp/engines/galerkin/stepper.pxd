cimport cython

cdef struct Precision:
    # Newton's method stops at a change below `absolute` (one for each block) or `relative` to the step's own.
    const double* absolute
    double relative
    # The tangent is found to this relative error.
    double tangent
    # Many and damped iterations are allowed, since the step cannot be shortened.
    bint patient

cdef enum:
    # The moments of a block over the domain. The band is that of the test direction.
    MEAN, VARIANCE, BAND_SQUARE


@cython.final
cdef class Transfer:
    cdef object mesh
    cdef const double[::1] knots
    cdef const double[:, :, :] source, second_source
    cdef double[:, :, :] target, second_target


cdef class Stepper:
    cdef readonly object mesh, space, errors
    cdef readonly Py_ssize_t size

    cpdef use(self, mesh)
    cdef prepare(self, formula, double time, double dt, columns)
    cdef keep_totals(self, totals)
    cdef int transfer(self, Transfer job) except -1 nogil
    cdef int step(self, const double[:, :, :] past, double[:, :, ::1] stages, Precision precision) except -1 nogil
    cdef int find_moments(self, const double[:, :] state, double[:, ::1] out) except -1 nogil
    cdef int find_norms(self, const double[:, :] columns, double[:, ::1] out) except -1 nogil
    cdef int find_errors(
        self, const double[:, :, :] columns, const double[:, ::1] allowed, const double[::1] gains
    ) except -1 nogil
