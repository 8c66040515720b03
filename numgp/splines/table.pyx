"""The splines of an axis at its Gauss points and at its ends: their values, their integrals, and projection on them."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memset
from scipy.linalg.cython_lapack cimport dpbtrf, dpbtrs

from numgp.splines.basis cimport MAX_WIDTH, USUAL_WIDTH, add_product, add_scaled, evaluate_into, folded, tabulate, zeros
from numgp.splines.lumped cimport project_lumped, transfer_lumped

from functools import lru_cache

import numpy as np


@lru_cache(maxsize=32)
def gauss_legendre(count):
    """Nodes in [0, 1], and weights that sum to one."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@cython.final
cdef class SplineTable:
    """The derivatives below `orders` of the splines that meet in each group of `width` points.

    The groups are the `intervals`, and then the lower and the upper end. `first` is the first spline of each. `values`
    is indexed by (order, group, spline, point). `weighted` is indexed by (order, group, point, spline), and holds the
    quadrature `weights` too: those of the intervals sum to one, and each end has 1 / length.

    A table of linear splines that `is_lumped` gives each of an interval's two points the values at the nearer
    break, so that the mass matrix is diagonal. The points themselves stay inside, where a coefficient is
    neither singular nor on a jump.
    """

    def __init__(self, axis, int orders=1, Py_ssize_t room=0, bint is_lumped=False):
        if is_lumped and not (axis.degree == 1 and axis.edges.size == axis.breaks.size):
            raise ValueError("only continuous linear splines can be lumped")
        self.is_lumped = is_lumped
        self.degree, self.width, self.periodic = axis.degree, axis.degree + 1, axis.periodic
        self.room, (self.nodes, self.shares) = max(room, axis.size), gauss_legendre(self.width)
        groups = self.room + 2
        self.first, (self.x, self.weights) = np.empty(groups, np.intc), np.empty((2, groups, self.width))
        self.values, self.weighted = np.empty((2, orders, groups, self.width, self.width))
        self.gram = np.empty((self.room, self.degree * (1 + self.periodic) + 1))
        self.load(axis)

    @property
    def points(self):
        """Those of the intervals, as the one line of a grid."""
        return (np.array(self.x[: self.intervals]).ravel(),)

    def project(self, const double[:, ::1] values):
        """The weights (size, k) of the nearest splines in L2, for columns of values at the `points`."""
        if values.shape[0] != self.intervals * self.width:
            raise ValueError(f"expected values at {self.intervals * self.width} points, but got {values.shape[0]}")
        result = np.zeros((self.size, values.shape[1]))
        cdef double[:, ::1] out = result
        self._project(&values[0, 0], values.shape[1], &out[0, 0])
        return result

    def transfer(self, source, const double[:, ::1] weights):
        """The same for splines on another axis. Their averages against the splines of this one stay as they were."""
        result = np.zeros((self.size, weights.shape[1]))
        cdef double[:, ::1] out = result
        self.transfer_into(source.knots, source.degree, &weights[0, 0], weights.shape[0], weights.shape[1], &out[0, 0])
        return result

    cdef load(self, axis):
        """Go over to an axis of the same kind that fits the `room`. Its splines are found at the next `fill`."""
        self.axis, self.knots, self.size = axis, axis.knots, axis.size
        self.is_filled = self.has_gram = False
        cdef const double* breaks = &self.knots[self.degree]
        cdef Py_ssize_t count = self.knots.shape[0] - 2 * self.degree - 1, index, group = 0
        cdef double length = breaks[count] - breaks[0], gap
        cdef int point, end
        for index in range(count):
            gap = breaks[index + 1] - breaks[index]
            if gap > 0:
                self.first[group] = index
                for point in range(self.width):
                    self.x[group, point] = breaks[index] + gap * self.nodes[point]
                    self.weights[group, point] = gap / length * self.shares[point]
                group += 1
        if not group:
            raise ValueError("the splines have no interval")
        self.intervals = group
        for end in range(2):
            self.first[group + end] = self.first[end * (group - 1)]
            for point in range(self.width):
                self.x[group + end, point] = breaks[end * count]
                self.weights[group + end, point] = (point == 0) / length

    cdef void fill(self) noexcept nogil:
        cdef Py_ssize_t group
        cdef int order, spline, point
        if self.is_filled:
            return
        for order in range(self.values.shape[0]):
            for group in range(self.intervals + 2):
                if self.is_lumped and order != 1:
                    for point in range(2):
                        spline = (point if group < self.intervals else group - self.intervals) ^ (order == OPPOSITE)
                        self.values[order, group, spline, point], self.values[order, group, 1 - spline, point] = 1, 0
                else:
                    tabulate(
                        &self.knots[self.first[group]], self.degree, order, &self.x[group, 0], self.width,
                        &self.values[order, group, 0, 0],
                    )
                for point in range(self.width):
                    for spline in range(self.width):
                        self.weighted[order, group, point, spline] = (
                            self.weights[group, point] * self.values[order, group, spline, point]
                        )
        self.is_filled = True

    cdef void evaluate(
        self, int order, const double* weights, Py_ssize_t stride, Py_ssize_t start, Py_ssize_t stop, double* out
    ) noexcept nogil:
        """A derivative of one spline function in some groups."""
        if self.width == USUAL_WIDTH:
            _evaluate(self, order, weights, stride, start, stop, out, USUAL_WIDTH)
        elif self.width == 2:
            _evaluate(self, order, weights, stride, start, stop, out, 2)
        else:
            _evaluate(self, order, weights, stride, start, stop, out, self.width)

    cdef void integrate(
        self, int order, const double* values, Py_ssize_t start, Py_ssize_t stop, double* loads
    ) noexcept nogil:
        """Add to `loads` the integrals over some groups of values against a derivative of each spline."""
        if self.width == USUAL_WIDTH:
            _integrate(self, order, values, start, stop, loads, USUAL_WIDTH)
        elif self.width == 2:
            _integrate(self, order, values, start, stop, loads, 2)
        else:
            _integrate(self, order, values, start, stop, loads, self.width)

    cdef int transfer_into(
        self, const double[::1] knots, int degree, const double* weights, Py_ssize_t size, Py_ssize_t columns,
        double* out,
    ) except -1 nogil:
        if self.is_lumped:
            return transfer_lumped(knots, weights, size, self.knots, self.size, columns, out)
        cdef Py_ssize_t points = self.intervals * self.width
        cdef double* values = zeros(points * columns)
        evaluate_into(knots, degree, weights, size, columns, &self.x[0, 0], points, 0, values)
        try:
            return self._project(values, columns, out)
        finally:
            free(values)

    cdef int _project(self, const double* values, int columns, double* out) except -1 nogil:
        """`out` starts at zero."""
        cdef int size = self.size, height = self.gram.shape[1], half = height - 1, width = self.width
        cdef int spline, point, info
        cdef Py_ssize_t group, index, column
        if self.is_lumped:
            return project_lumped(self.knots, self.size, values, columns, out)
        cdef double* sides = zeros(self.size * columns)
        self._factorise_gram()
        for group in range(self.intervals):
            for spline in range(width):
                index = wrapped(self.first[group] + spline, size)
                for point in range(width):
                    add_scaled(
                        out + index * columns, self.weighted[0, group, point, spline],
                        values + (group * width + point) * columns, columns,
                    )
        for index in range(size):
            for column in range(columns):
                sides[column * size + self._place(index)] = out[index * columns + column]
        dpbtrs("L", &size, &half, &columns, &self.gram[0, 0], &height, sides, &size, &info)
        for index in range(size):
            for column in range(columns):
                out[index * columns + column] = sides[column * size + self._place(index)]
        free(sides)
        return 0

    cdef void _factorise_gram(self) noexcept nogil:
        """Cholesky's factor of the splines' Gram matrix, in LAPACK's band storage."""
        cdef int size = self.size, height = self.gram.shape[1], half = height - 1, width = self.width
        cdef int spline, other, info
        cdef double products[MAX_WIDTH]
        cdef Py_ssize_t places[MAX_WIDTH]
        cdef Py_ssize_t group
        if self.has_gram:
            return
        self.fill()
        memset(&self.gram[0, 0], 0, self.size * self.gram.strides[0])
        for group in range(self.intervals):
            for spline in range(width):
                places[spline] = self._place(wrapped(self.first[group] + spline, size))
            for spline in range(width):
                memset(products, 0, sizeof(products))
                add_product(products, &self.values[0, group, spline, 0], &self.weighted[0, group, 0, 0], width)
                for other in range(width):
                    if places[other] >= places[spline]:
                        self.gram[places[spline], places[other] - places[spline]] += products[other]
        dpbtrf("L", &size, &half, &self.gram[0, 0], &height, &info)
        self.has_gram = True

    cdef Py_ssize_t _place(self, Py_ssize_t spline) noexcept nogil:
        return folded(spline, self.size) if self.periodic else spline


cdef inline void _evaluate(
    SplineTable table, int order, const double* weights, Py_ssize_t stride, Py_ssize_t start, Py_ssize_t stop,
    double* out, int width,
) noexcept nogil:
    cdef const double* values = &table.values[order, 0, 0, 0]
    cdef double total[MAX_WIDTH]
    cdef Py_ssize_t group, size = table.size
    cdef int spline, point
    for group in range(start, stop):
        for point in range(width):
            total[point] = 0
        for spline in range(width):
            add_scaled(
                total, weights[stride * wrapped(table.first[group] + spline, size)],
                values + (group * width + spline) * width, width,
            )
        for point in range(width):
            out[(group - start) * width + point] = total[point]


cdef inline void _integrate(
    SplineTable table, int order, const double* values, Py_ssize_t start, Py_ssize_t stop, double* loads, int width
) noexcept nogil:
    cdef const double* weighted = &table.weighted[order, 0, 0, 0]
    cdef double total[MAX_WIDTH]
    cdef Py_ssize_t group, size = table.size
    cdef int spline
    for group in range(start, stop):
        for spline in range(width):
            total[spline] = 0
        add_product(total, values + (group - start) * width, weighted + group * width * width, width)
        for spline in range(width):
            loads[wrapped(table.first[group] + spline, size)] += total[spline]
