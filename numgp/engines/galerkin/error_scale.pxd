cimport cython

cdef enum:
    # Twelve fields, each with a velocity, and sixteen integrals or the mean flows.
    MAX_BLOCKS = 40

cdef struct BlockScale:
    # The largest spread so far, the latest band, and the error below which rounding has the last word.
    double spread, band, rounding
    # The first mean, from which shifts are counted, and the band of an earlier run.
    double origin, known_band
    # The shift, the mean square about the origin and the band's square: the latest, and their integrals in time.
    double latest[3]
    double integrals[3]


@cython.final
cdef class ErrorScale:
    cdef BlockScale blocks[MAX_BLOCKS]
    cdef int count
    cdef object log
    cdef bint has_log, has_begun
    cdef double rtol, default_rtol, band_share, elapsed, step_share
    cdef double mesh_shares[2]
    cdef double[:, ::1] moments, in_time, in_space

    cdef look_up(self, double time)
    cdef void anticipate(self) noexcept nogil
    cpdef void record(self, double step) noexcept
    cdef double _spread(self, int block) noexcept nogil
    cdef double _band(self, int block) noexcept nogil
    cdef (double, double) _allowed(self, double spread, double band) noexcept nogil
    cdef void _update(self) noexcept nogil
