"""Rusanov's flux, which needs nothing of a system but the speed of its fastest wave."""

cimport cython
from libc.math cimport NAN, fabs, hypot, isfinite, sqrt
from scipy.linalg.cython_lapack cimport dgeev

from numgp.engines.finite_volume.flow cimport all_finite, largest
from numgp.engines.finite_volume.transport cimport Transport

import numpy as np

# In a smooth extreme, a face may be this much faster than the cells about it.
cdef double OVERSHOOT = 1.02


@cython.final
cdef class Rusanov(Transport):
    """`speeds` has three rows of scratch, and `matrix` and `work` serve LAPACK."""

    cdef double[:, ::1] speeds
    cdef double[::1] matrix, work

    def __init__(self, law, sources, partition, inputs):
        Transport.__init__(self, law, sources, partition, inputs)
        self.speeds = np.empty((3, self.stride))
        self.matrix, self.work = np.empty(self.fields * self.fields), np.empty(6 * self.fields)

    cdef void flatten_unsafe(self) noexcept nogil:
        """Slopes can make a state that is far faster than its neighbours, as q/h is where h all but vanishes."""
        cdef Py_ssize_t members = self.members, size = self.size, i
        cdef double* centre = &self.speeds[0, 0]
        cdef double* left = &self.speeds[1, 0]
        cdef double* right = &self.speeds[2, 0]
        cdef double limit
        self._waves(&self.state[0, 0], members, size, centre)
        self._waves(&self.ahead[0, 0], members, size, left)
        self._waves(&self.behind[0, members], members, size, right)
        for i in range(size):
            limit = max(centre[i], centre[i - members if i >= members else i])
            limit = OVERSHOOT * max(limit, centre[i + members if i + members < size else i])
            if not (left[i] <= limit and right[i] <= limit):
                self.flatten(i)

    cdef double solve_faces(self) noexcept nogil:
        """(f(uₗ) + f(uᵣ))/2 - s (uᵣ - uₗ)/2, with the speed s of the fastest wave on either side."""
        cdef Py_ssize_t count = self.stride, i
        cdef const double* behind = &self.behind[0, 0]
        cdef const double* ahead = &self.ahead[0, 0]
        cdef const double* values = &self.results[0, 0]
        cdef double* speed = &self.speeds[0, 0]
        cdef double* other = &self.speeds[1, 0]
        cdef double* flux = &self.flux[0, 0]
        cdef Py_ssize_t field, first
        self._waves(behind, 0, count, speed)
        for i in range(self.fields * count):
            flux[i] = values[i]
        self._waves(ahead, 0, count, other)
        if not all_finite(speed, 2 * count):
            return NAN
        for i in range(count):
            speed[i] = max(speed[i], other[i])
        for field in range(self.fields):
            first = field * count
            for i in range(first, first + count):
                flux[i] = (flux[i] + values[i] - speed[i - first] * (ahead[i] - behind[i])) / 2
        return largest(speed, count)

    cdef void _waves(self, const double* state, Py_ssize_t first, Py_ssize_t count, double* speed) noexcept nogil:
        """The flux and its Jacobian into `results`, and the Jacobian's spectral radius into `speed`."""
        cdef const double* jacobian = &self.results[self.fields, 0]
        cdef Py_ssize_t stride = self.stride, i
        cdef double a, b, c, d
        self.waves.evaluate(state, stride, first, count, &self.results[0, 0])
        if self.fields > 2:
            for i in range(count):
                speed[i] = self._spectral_radius(jacobian + i)
            return
        for i in range(count):
            a, b, c, d = jacobian[i], jacobian[stride + i], jacobian[2 * stride + i], jacobian[3 * stride + i]
            speed[i] = fabs(a + d) / 2 + sqrt(fabs((a - d) * (a - d) / 4 + b * c))

    cdef double _spectral_radius(self, const double* entries) noexcept nogil:
        """LAPACK must not see an entry that is undefined, so that counts as 0."""
        cdef int n = self.fields, room = 4 * n, one = 1, info, i
        cdef double* real = &self.work[room]
        cdef double* imaginary = real + n
        cdef double radius = 0
        for i in range(n * n):
            self.matrix[i] = entries[i * self.stride] if isfinite(entries[i * self.stride]) else 0
        dgeev("N", "N", &n, &self.matrix[0], &n, real, imaginary, NULL, &one, NULL, &one, &self.work[0], &room, &info)
        for i in range(n):
            radius = max(radius, hypot(real[i], imaginary[i]))
        return NAN if info else radius
