"""The polynomial of a step beyond its nodes: a guess for the next step, and an estimate of its own error."""

from libc.math cimport fabs

import numpy as np


def polynomial_at(const double[::1] nodes, const double[:, :, :] values, const double[::1] shares):
    """The polynomial through `values` (size, nodes, k) at some shares of its step, shape (size, shares, k)."""
    result = np.zeros((values.shape[0], shares.shape[0], values.shape[2]))
    cdef double[:, :, :] out = result
    cdef Py_ssize_t place
    for place in range(shares.shape[0]):
        _add_value(nodes, values, shares[place], 1, out[:, place])
    return result


def interpolation_error(polynomial, earlier):
    """How far the mean and the test direction may lie from their polynomial within a step, and the order of that in dt.

    It is the next term of Newton's interpolation formula, from one more node of the step before. A first step has only
    its own last term to go by, which overstates the error some three times.
    """
    cdef const double[::1] nodes = polynomial.nodes, before
    cdef const double[:, :, :] values = polynomial.values, known = values
    cdef Py_ssize_t index = 0, first = 1, node, row, column, columns = min(values.shape[2], 2)
    cdef double share = nodes[0], factor = 0.3, ratio
    if earlier is not None:
        before, ratio = earlier.nodes, earlier.step / polynomial.step
        for node in range(before.shape[0]):
            if (before[node] - 1) * ratio < nodes[0] - 1e-9:
                index, first, share, factor = node, 0, (before[node] - 1) * ratio, 1
        if not first:
            known = earlier.values
    factor *= _peak(nodes) / _product(nodes[first:], share)
    result = np.empty((values.shape[0], columns))
    cdef double[:, :] error = result
    for row in range(error.shape[0]):
        for column in range(columns):
            error[row, column] = factor * known[row, index, column]
    _add_value(nodes[first:], values[:, first:], share, -factor, error)
    return result, nodes.shape[0] - first


cdef void _add_value(
    const double[::1] nodes, const double[:, :, :] values, double share, double factor, double[:, :] out
) noexcept:
    """By Lagrange's formula."""
    cdef Py_ssize_t node, other, row, column
    cdef double weight
    for node in range(nodes.shape[0]):
        weight = factor
        for other in range(nodes.shape[0]):
            if other != node:
                weight *= (share - nodes[other]) / (nodes[node] - nodes[other])
        for column in range(out.shape[1]):
            for row in range(out.shape[0]):
                out[row, column] += weight * values[row, node, column]


cdef double _product(const double[::1] nodes, double share) noexcept:
    cdef double product = 1
    cdef Py_ssize_t node
    for node in range(nodes.shape[0]):
        product *= share - nodes[node]
    return product


cdef double _peak(const double[::1] nodes) noexcept:
    """The largest value of Π (τ - node) within the step."""
    cdef double peak = 0
    cdef int place
    for place in range(41):
        peak = max(peak, fabs(_product(nodes, place / 40.0)))
    return peak
