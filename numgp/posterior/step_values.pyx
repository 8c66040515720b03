"""The polynomials of a trajectory at scattered places and times, on any number of axes."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memset

from numgp.splines.basis cimport MAX_WIDTH, add_scaled, evaluate_into, first_spline, tabulate, zeros
from numgp.splines.table cimport wrapped

cdef enum:
    MAX_AXES = 3

cdef struct Local:
    # The splines of one axis, and the `width` of them that are not zero at a point.
    const double* knots
    Py_ssize_t breaks, size, first
    int width, order
    double values[MAX_WIDTH]


def add_derivative(
    polynomials, const Py_ssize_t[::1] steps, const Py_ssize_t[::1] chosen, const double[:, ::1] points,
    const double[:] factors, layout, int block, orders, int in_time, double[:, ::1] out,
):
    """Add factors × a derivative of one block to `out`, which has a row for each of the `chosen` points.

    Those are in the order of time. `steps` and `factors` have an entry for every point, and `points` a row for each
    axis and then for time.
    """
    cdef Py_ssize_t start = 0, stop, axes = points.shape[0] - 1
    cdef const double[::1] times = points[axes]
    cdef StepBlock step = None
    while start < chosen.shape[0]:
        if step is None or steps[chosen[start]] != steps[chosen[start - 1]]:
            step = StepBlock(polynomials[steps[chosen[start]]], layout, block, orders)
            if step.values.shape[2] > out.shape[1] or step.axes != axes:
                raise ValueError("a step does not fit its trajectory")
        stop = start + 1
        while stop < chosen.shape[0] and times[chosen[stop]] == times[chosen[start]]:
            stop += 1
        step.add_at(times[chosen[start]], in_time, chosen[start:stop], points, factors, out[start:stop])
        start = stop


@cython.final
cdef class StepBlock:
    """One block of one step. Axes that it lacks hold a single spline that is 1."""

    cdef const double[:, :, :] values
    cdef const double[::1] nodes
    cdef double start, length
    cdef Local local[MAX_AXES]
    cdef Py_ssize_t axes, splines
    cdef object mesh
    cdef double times_seen
    cdef double* found_at
    cdef double* weights

    def __init__(self, polynomial, layout, int block, orders):
        cdef const double[::1] knots
        self.mesh, self.nodes = layout.axes(block, polynomial.mesh), polynomial.nodes
        self.values = polynomial.values[layout.slices(polynomial.mesh)[block]]
        self.start, self.length, self.axes, self.splines = polynomial.start, polynomial.step, len(self.mesh), 1
        for number in range(MAX_AXES):
            self.local[number].size, self.local[number].width, self.local[number].values[0] = 1, 1, 1
        for number, axis in enumerate(self.mesh[:MAX_AXES]):
            knots, self.splines = axis.knots, self.splines * axis.size
            self.local[number].knots, self.local[number].breaks = &knots[0], knots.shape[0] - 2 * axis.degree
            self.local[number].size, self.local[number].width = axis.size, axis.degree + 1
            self.local[number].order = orders[number]
        if self.axes > MAX_AXES or (self.values.shape[0], self.values.shape[1]) != (self.splines, self.nodes.shape[0]):
            raise ValueError("the weights of a step do not fit its mesh")
        self.found_at = zeros(self.splines * (1 + self.values.shape[2]))
        self.weights = self.found_at + self.splines

    def __dealloc__(self):
        free(self.found_at)

    cdef add_at(
        self, double time, int in_time, const Py_ssize_t[::1] chosen, const double[:, ::1] points,
        const double[:] factors, double[:, ::1] out,
    ):
        """The weights at this time are found as they are needed, and kept for the next points."""
        cdef Py_ssize_t columns = self.values.shape[2], count = self.nodes.shape[0], row, axis, i, j, k, spline
        cdef double* weights = self.weights
        cdef double* shares = zeros(count + in_time + 1)
        cdef Local* x = self.local
        self.times_seen += 1
        _lagrange(self.nodes, (time - self.start) / self.length, in_time, self.length**-in_time, shares)
        if self.axes == 1 and chosen.shape[0] > self.splines:
            self._add_along_line(shares, chosen, points[0], factors, out)
            free(shares)
            return
        for row in range(chosen.shape[0]):
            for axis in range(self.axes):
                _locate(x + axis, points[axis, chosen[row]])
            for i in range(x[0].width):
                for j in range(x[1].width):
                    for k in range(x[2].width):
                        spline = wrapped(x[0].first + i, x[0].size) * x[1].size + wrapped(x[1].first + j, x[1].size)
                        spline = spline * x[2].size + wrapped(x[2].first + k, x[2].size)
                        if self.found_at[spline] != self.times_seen:
                            self.found_at[spline] = self.times_seen
                            self._mix(spline, shares, weights + spline * columns)
                        add_scaled(
                            &out[row, 0], factors[chosen[row]] * x[0].values[i] * x[1].values[j] * x[2].values[k],
                            weights + spline * columns, columns,
                        )
        free(shares)

    cdef _add_along_line(
        self, const double* shares, const Py_ssize_t[::1] chosen, const double[::1] places, const double[:] factors,
        double[:, ::1] out,
    ):
        """Several times faster where neighbouring points share their intervals."""
        cdef Py_ssize_t columns = self.values.shape[2], count = chosen.shape[0], row
        cdef const double[::1] knots = self.mesh[0].knots
        cdef double* x = zeros(count * (1 + columns))
        cdef double* values = x + count
        for row in range(self.splines):
            self._mix(row, shares, self.weights + row * columns)
        for row in range(count):
            x[row] = places[chosen[row]]
        evaluate_into(
            knots, self.local[0].width - 1, self.weights, self.splines, columns, x, count, self.local[0].order, values
        )
        for row in range(count):
            add_scaled(&out[row, 0], factors[chosen[row]], values + row * columns, columns)
        free(x)

    cdef void _mix(self, Py_ssize_t spline, const double* shares, double* out) noexcept:
        cdef Py_ssize_t node, column
        memset(out, 0, self.values.shape[2] * sizeof(double))
        for node in range(self.values.shape[1]):
            for column in range(self.values.shape[2] * (shares[node] != 0)):
                out[column] += shares[node] * self.values[spline, node, column]


cdef inline void _locate(Local* axis, double x) noexcept:
    axis.first = first_spline(axis.knots + axis.width - 1, axis.breaks, x, axis.first)
    tabulate(axis.knots + axis.first, axis.width - 1, axis.order, &x, 1, axis.values)


cdef void _lagrange(const double[::1] nodes, double share, int order, double scale, double* out) noexcept:
    """A derivative of each Lagrange polynomial, by Leibniz's rule. `out` has order + 1 further places to work in."""
    cdef double* derivatives = out + nodes.shape[0]
    cdef Py_ssize_t node, other, k
    for node in range(nodes.shape[0]):
        memset(derivatives, 0, (order + 1) * sizeof(double))
        derivatives[0] = scale
        for other in range(nodes.shape[0]):
            if other != node:
                for k in range(order, -1, -1):
                    derivatives[k] = (share - nodes[other]) * derivatives[k] + (k * derivatives[k - 1] if k else 0)
                    derivatives[k] /= nodes[node] - nodes[other]
        out[node] = derivatives[order]
