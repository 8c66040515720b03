"""The dense rows and columns around a band matrix A: those of the blocks that are constant in space.

    | A  B | | x |   | r |
    | C  D | | y | = | s |      gives      y = (D - C A⁻¹B)⁻¹ (s - C A⁻¹r),    x = A⁻¹r - A⁻¹B y.
"""

cimport cython
from libc.string cimport memset
from scipy.linalg.cython_blas cimport dgemm
from scipy.linalg.cython_lapack cimport dgetrf, dgetrs

import numpy as np

cdef double ONE = 1, MINUS_ONE = -1


@cython.final
cdef class Border:
    """`size` unknowns after the `inner` ones of the band. `right` holds the columns of B over D, and `below` of C."""

    def __init__(self, int size, Py_ssize_t room):
        self.size, self.pivots = size, np.empty(size, np.intc)
        self.right, self.below = np.empty((size, room)), np.empty((room, size))

    cdef void clear(self, int inner) noexcept nogil:
        cdef int column
        self.inner = inner
        memset(&self.below[0, 0], 0, inner * self.below.strides[0])
        for column in range(self.size):
            memset(&self.right[column, 0], 0, (inner + self.size) * sizeof(double))

    cdef double* entry(self, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
        return &self.below[column, row - self.inner] if column < self.inner else &self.right[column - self.inner, row]

    cdef int factorise(self) noexcept nogil:
        """Once B has become A⁻¹B. 0 unless singular."""
        cdef int length = self.right.shape[1], info
        dgemm(
            "N", "N", &self.size, &self.size, &self.inner, &MINUS_ONE, &self.below[0, 0], &self.size,
            &self.right[0, 0], &length, &ONE, &self.right[0, self.inner], &length,
        )
        dgetrf(&self.size, &self.size, &self.right[0, self.inner], &length, &self.pivots[0], &info)
        return info

    cdef void complete(self, double[:, ::1] columns, int count) noexcept nogil:
        """Turn (A⁻¹r, s) into (x, y)."""
        cdef int length = self.right.shape[1], stride = columns.shape[1], info
        cdef double* outer = &columns[0, self.inner]
        dgemm(
            "N", "N", &self.size, &count, &self.inner, &MINUS_ONE, &self.below[0, 0], &self.size,
            &columns[0, 0], &stride, &ONE, outer, &stride,
        )
        dgetrs("N", &self.size, &count, &self.right[0, self.inner], &length, &self.pivots[0], outer, &stride, &info)
        dgemm(
            "N", "N", &self.inner, &count, &self.size, &MINUS_ONE, &self.right[0, 0], &length,
            outer, &stride, &ONE, &columns[0, 0], &stride,
        )
