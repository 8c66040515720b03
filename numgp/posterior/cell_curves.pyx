"""The curve of cell averages at scattered points.

It is the quadratic spline whose weights are the averages, mirrored at the ends. So it is smooth, stays within their
range, and has exactly their integral.
"""

import numpy as np


cdef struct Stencil:
    Py_ssize_t cells[3]
    double weights[3]


def stencils(const double[::1] edges, bint periodic, const double[:] x):
    """The three cells that make the curve at each point, and their weights; each of shape (p, 3)."""
    results = np.empty((x.shape[0], 3), np.intp), np.empty((x.shape[0], 3))
    cdef Py_ssize_t[:, ::1] cells = results[0]
    cdef double[:, ::1] weights = results[1]
    cdef Stencil stencil
    cdef Py_ssize_t point, i
    for point in range(x.shape[0]):
        stencil = _stencil(edges, periodic, x[point], 0)
        for i in range(3):
            cells[point, i], weights[point, i] = stencil.cells[i], stencil.weights[i]
    return results


def add_curves(
    double[:, ::1] values,
    const double[:, :, :] frames,
    const double[::1] edges,
    bint periodic,
    const double[:] x,
    int order,
    const Py_ssize_t[:] index,
    const double[:, :] factors,
):
    """To `values` (p, columns), add a derivative of the curves of `frames` (knots, cells, columns) at x.

    A point takes the frame at its `index` and the next, each times its entry in `factors` (2, p), if there is one.
    """
    cdef Py_ssize_t width = values.shape[1], count = values.shape[0], point, side, knot, column
    if not (
        frames.shape[1] + 1 == edges.shape[0] > 1
        and frames.shape[2] == width
        and x.shape[0] == index.shape[0] == factors.shape[1] == count
    ):
        raise ValueError("the frames do not match their cells and points")
    cdef Stencil stencil
    cdef double a, b, c
    with nogil:
        for point in range(count):
            for side in range(2):
                knot = index[point] + side
                if not (0 <= knot < frames.shape[0] and factors[side, point]):
                    continue
                stencil = _stencil(edges, periodic, x[point], order)
                a, b, c = stencil.weights[0], stencil.weights[1], stencil.weights[2]
                for column in range(width):
                    values[point, column] += factors[side, point] * (
                        a * frames[knot, stencil.cells[0], column]
                        + b * frames[knot, stencil.cells[1], column]
                        + c * frames[knot, stencil.cells[2], column]
                    )


cdef inline Stencil _stencil(const double[::1] edges, bint periodic, double x, int order) noexcept nogil:
    """Of a derivative up to the second, between equally spaced edges. A point outside counts as the nearer end."""
    cdef Py_ssize_t count = edges.shape[0] - 1, last = count - 1
    cdef double per_width = count / (edges[count] - edges[0]), place = (x - edges[0]) * per_width, s
    cdef Py_ssize_t cell = <Py_ssize_t>min(place, <double>last) if place > 0 else 0
    cdef Stencil stencil
    # The second derivative jumps at an edge, so rounding must not choose the side.
    cell += (cell < last and x >= edges[cell + 1]) - (cell > 0 and x < edges[cell])
    s = min(max((x - edges[cell]) / (edges[cell + 1] - edges[cell]), 0.0), 1.0)
    stencil.cells[0] = cell - 1 if cell > 0 else last * periodic
    stencil.cells[1] = cell
    stencil.cells[2] = cell + 1 if cell < last else last * (not periodic)
    if order == 0:
        stencil.weights[:] = [(1 - s) * (1 - s) / 2, 0.5 + s * (1 - s), s * s / 2]
    elif order == 1:
        stencil.weights[:] = [(s - 1) * per_width, (1 - 2 * s) * per_width, s * per_width]
    else:
        stencil.weights[:] = [per_width * per_width, -2 * per_width * per_width, per_width * per_width]
    return stencil
