"""How large the fields and their band are, and so how large an error may be."""

cimport cython
from libc.math cimport fabs, sqrt

from numgp.engines.galerkin.stepper cimport BAND_SQUARE, MEAN, VARIANCE

import numpy as np

from numgp.engines.base import DEFAULT_RTOL
from numgp.engines.galerkin.log import RunScale

cdef double BAND_SHARE = 0.01, UNWATCHED = 1e30
# No choice of units makes one field this share of another. Below it, a field has yet to leave zero.
cdef double NOTHING = 1e-60
# A mesh's error moves fronts and seeds instabilities, and on one axis more splines cost little.
_MESH_SAFETY = {1: 0.07, 2: 0.15, 3: 0.7}


@cython.final
cdef class ErrorScale:
    """Follows a run through the `moments` of its latest trial.

    `in_time` (blocks, 2) is the error that one step may make in the mean and in the test direction, and `in_space` that
    of one mesh. A run that carries no band takes that of an earlier one, from its `log`.
    """

    def __init__(self, system, resolution):
        tolerance, self.count = resolution.tolerance, len(system.unknowns)
        if self.count > MAX_BLOCKS:
            raise ValueError(f"a system has {MAX_BLOCKS} blocks at most")
        self.rtol, self.default_rtol = tolerance.rtol or 0, DEFAULT_RTOL
        self.log, self.has_log = tolerance.bands, tolerance.bands is not None
        safety = 0.3 if resolution.meshes.prefers_even else _MESH_SAFETY[len(system.evolution.space)]
        self.step_share = tolerance.in_time
        self.mesh_shares = [tolerance.in_space * safety, tolerance.in_space * max(safety, 0.3)]
        self.band_share = min(BAND_SHARE if system.is_linear else 3 * BAND_SHARE, 100 * (self.rtol or 1))
        if system.is_monotone:
            # The tangent of a jump is a spike on every mesh, so only the mean is held to the tolerance.
            self.band_share, self.mesh_shares = UNWATCHED, [tolerance.in_space] * 2
        self.moments = np.zeros((self.count, 3))
        self.in_time, self.in_space = np.zeros((self.count, 2)), np.zeros((self.count, 2))

    @property
    def bands(self):
        return [self.blocks[block].band for block in range(self.count)]

    @property
    def spreads(self):
        return [self.blocks[block].spread for block in range(self.count)]

    @property
    def allowed(self):
        return [self.in_time[block, 0] for block in range(self.count)]

    cpdef void record(self, double step) noexcept:
        """Take in an accepted state, a step after the last."""
        cdef BlockScale* scale
        cdef double[3] now
        cdef int block, moment
        for block in range(self.count):
            scale = &self.blocks[block]
            if not self.has_begun:
                scale.origin = self.moments[block, MEAN]
            scale.spread, scale.band = max(scale.spread, self._spread(block)), self._band(block)
            now[0] = self.moments[block, MEAN] - scale.origin
            now[1], now[2] = now[0] * now[0] + self.moments[block, VARIANCE], scale.band * scale.band
            for moment in range(3):
                scale.integrals[moment] += step * (now[moment] + scale.latest[moment]) / 2
                scale.latest[moment] = now[moment]
        self.elapsed, self.has_begun = self.elapsed + step, True
        self._update()

    def allow_rounding(self, sizes):
        for block in range(self.count):
            self.blocks[block].rounding = sizes[block]
        self._update()

    def overall(self):
        """The scale over space and time."""
        cdef double shift, square, spread, band, floor
        rows = []
        for block in range(self.count):
            shift, square, band = [self.blocks[block].integrals[i] / (self.elapsed or 1) for i in range(3)]
            spread, floor = sqrt(max(square - shift * shift, 0)), 1000 * self.blocks[block].rounding
            of_mean, of_band = self._allowed(spread, sqrt(band))
            rows.append((spread, sqrt(band), floor, of_mean + floor, of_band + floor))
        table = np.array(rows)
        return RunScale(self.rtol or self.default_rtol, table[:, 0], table[:, 1], table[:, 2], table[:, 3:])

    cdef look_up(self, double time):
        """The next moments are those of this time."""
        if self.has_log:
            for block, band in enumerate(self.log.bands[self.log.step_at(time)]):
                self.blocks[block].known_band = band

    cdef void anticipate(self) noexcept nogil:
        """A field at rest has no scale yet, so let a trial step give it one."""
        cdef int block
        for block in range(self.count):
            if self.blocks[block].spread < 1e-3 * self._spread(block):
                self.blocks[block].spread = self._spread(block)
            if self.blocks[block].band < 1e-3 * self._band(block):
                self.blocks[block].band = self._band(block)
        self._update()

    cdef double _spread(self, int block) noexcept nogil:
        """In space, and from the first state to this one."""
        cdef double shift = self.moments[block, MEAN] - self.blocks[block].origin
        return sqrt(self.moments[block, VARIANCE] + shift * shift / 4)

    cdef double _band(self, int block) noexcept nogil:
        return self.blocks[block].known_band if self.has_log else sqrt(self.moments[block, BAND_SQUARE])

    cdef (double, double) _allowed(self, double spread, double band) noexcept nogil:
        # A tangent that has outgrown the field says nothing of how coarse the mean may be.
        cdef double mean = max(self.default_rtol * spread, BAND_SHARE * min(band, spread))
        if self.rtol:
            mean = self.rtol * spread
        return mean, max(mean, self.band_share * band)

    cdef void _update(self) noexcept nogil:
        cdef double[2] allowed
        cdef BlockScale* scale
        cdef int block, column
        cdef double largest = 0
        for block in range(self.count):
            largest = max(largest, self.blocks[block].spread, fabs(self.moments[block, MEAN]))
        for block in range(self.count):
            scale = &self.blocks[block]
            scale.rounding = max(scale.rounding, 1e-14 * fabs(self.moments[block, MEAN]), NOTHING * largest)
            allowed[0], allowed[1] = self._allowed(scale.spread, scale.band)
            for column in range(2):
                self.in_time[block, column] = self.step_share * allowed[column] + 10 * scale.rounding
                self.in_space[block, column] = self.mesh_shares[column] * allowed[column] + scale.rounding
