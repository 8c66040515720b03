cimport cython

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas

cdef enum:
    # The limiter at a side's face looks one face further out, and the entropy fix there one more.
    GHOSTS = 3


@cython.final
cdef class States:
    cdef Py_ssize_t fields, members, cells, stride
    cdef CellFormulas waves, speeds, jacobian
    cdef double[:, ::1] values, results, bounds
    cdef double[::1] slowest, fastest, vanished
    cdef Py_ssize_t[::1] divisors

    cdef void load(self, const double* averages) noexcept nogil
    cdef double speed(self) noexcept nogil
    cdef double magnitude(self, Py_ssize_t field) noexcept nogil
    cdef double share(self, Py_ssize_t face) noexcept nogil
    cdef void evaluate(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil

    cdef inline bint is_empty(self, const double* values) noexcept nogil:
        """Of one point in rows that are laid out like `values`."""
        cdef Py_ssize_t number
        for number in range(self.divisors.shape[0]):
            if values[self.divisors[number] * self.stride] > self.vanished[number]:
                return False
        return self.divisors.shape[0] > 0

    cdef inline bint is_possible(self, const double* values, double mean, double square) noexcept nogil:
        """Whether a point keeps its bounds and has real speeds, which a gas has not at a negative pressure."""
        cdef Py_ssize_t field
        for field in range(self.fields):
            if not self.bounds[field, 0] <= values[field * self.stride] <= self.bounds[field, 1]:
                return False
        # Rounding splits a double speed into a complex pair that is far closer than this allows.
        return square >= (1 - 1e-12) * mean * mean or self.is_empty(values)
