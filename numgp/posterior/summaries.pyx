"""Moments and quantiles of draws, point by point and without a copy of the draws."""

from libc.math cimport ceil

import numpy as np

from numgp.splines.basis cimport add_scaled


def sample_moments(const double[:, :, ::1] draws):
    """Mean and variance of draws (expressions, n, p), each of shape (expressions, p)."""
    cdef Py_ssize_t n = draws.shape[1], count = draws.shape[2], row, draw, point
    means, variances = np.zeros((2, draws.shape[0], count))
    cdef double[:, ::1] mean = means, variance = variances
    cdef double deviation
    with nogil:
        for row in range(draws.shape[0]):
            for draw in range(n):
                add_scaled(&mean[row, 0], 1, &draws[row, draw, 0], count)
            for point in range(count):
                mean[row, point] /= n
            for draw in range(n):
                for point in range(count):
                    deviation = draws[row, draw, point] - mean[row, point]
                    variance[row, point] += deviation * deviation
    return means, variances / n


def tail_quantiles(const double[:, ::1] draws, const double[::1] scores, const double[::1] std, double level):
    """The quantiles at `level` ≤ ½ and at 1 - `level` of draws (n, p) plus scores (n,) × std (p,), shape (2, p).

    They are Hazen's: the k-th least of n stands for the level (k - ½) / n, and levels between are interpolated.
    """
    cdef Py_ssize_t n = draws.shape[0], draw, point, side
    cdef double rank = max(n * level - 0.5, 0), inner, outer
    cdef Py_ssize_t size = <Py_ssize_t>ceil(rank) + 1
    result = np.empty((2, draws.shape[1]))
    cdef double[:, ::1] quantiles = result, values = np.empty((2, n))
    cdef Py_ssize_t[:, ::1] orders = np.tile(np.arange(n, dtype=np.intp), (2, 1))
    with nogil:
        for point in range(draws.shape[1]):
            for draw in range(n):
                values[0, draw] = draws[draw, point] + scores[draw] * std[point]
                values[1, draw] = -values[0, draw]
            for side in range(2):
                # Neighbouring points have much the same draws in their tails, so the last order is nearly right.
                _gather_least(&values[side, 0], &orders[side, 0], size, n)
                inner = values[side, orders[side, 0]]
                outer = max(values[side, orders[side, min(1, size - 1)]], values[side, orders[side, min(2, size - 1)]])
                quantiles[side, point] = (1 - 2 * side) * (inner + (size - 1 - rank) * (outer - inner))
    return result


cdef inline void _gather_least(const double* values, Py_ssize_t* order, Py_ssize_t size, Py_ssize_t n) noexcept nogil:
    """Permute `order` so that it starts with the `size` least of the values, as a heap with their greatest on top."""
    cdef Py_ssize_t index
    for index in range(size // 2 - 1, -1, -1):
        _sink(values, order, size, index)
    cdef double top = values[order[0]]
    for index in range(size, n):
        if values[order[index]] < top:
            order[0], order[index] = order[index], order[0]
            _sink(values, order, size, 0)
            top = values[order[0]]


cdef inline void _sink(const double* values, Py_ssize_t* heap, Py_ssize_t size, Py_ssize_t parent) noexcept nogil:
    cdef Py_ssize_t child = 2 * parent + 1
    while child < size:
        child += child + 1 < size and values[heap[child + 1]] > values[heap[child]]
        if values[heap[child]] <= values[heap[parent]]:
            return
        heap[parent], heap[child] = heap[child], heap[parent]
        parent, child = child, 2 * child + 1
