"""The splines of an axis at its Gauss points and at its ends: their values, their integrals, and projection on them."""

cimport cython
from libc.string cimport memset
from scipy.linalg.cython_lapack cimport dpbsv

from numgp.splines.basis cimport MAX_WIDTH, add_product, add_scaled, evaluate_into, folded, tabulate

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
    """

    def __init__(self, axis, int orders=1):
        cdef const double[::1] nodes, shares
        cdef Py_ssize_t index, groups = 2
        self.knots, self.degree, self.periodic, self.size = axis.knots, axis.degree, axis.periodic, axis.size
        self.width = self.degree + 1
        for index in range(self.degree, self.knots.shape[0] - self.width):
            groups += self.knots[index + 1] > self.knots[index]
        if groups == 2:
            raise ValueError("the splines have no interval")
        self.intervals, self.first = groups - 2, np.empty(groups, np.intc)
        x = np.empty((groups, self.width))
        self.x, self.weights, self.points = x, np.empty_like(x), x[: self.intervals].ravel()
        self.values = np.empty((orders, groups, self.width, self.width))
        self.weighted = np.empty((orders, groups, self.width, self.width))
        nodes, shares = gauss_legendre(self.width)
        with nogil:
            self._tabulate(nodes, shares)

    def project(self, const double[:, ::1] values):
        """The weights (size, k) of the nearest splines in L2, for columns of values at the `points`."""
        result = np.zeros((self.size, values.shape[1]))
        self._project(&values[0, 0], result, np.zeros((values.shape[1] + 2 * self.width, self.size)))
        return result

    def transfer(self, source, const double[:, ::1] weights):
        """The same for splines on another axis. Their averages against the splines of this one stay as they were."""
        result = np.zeros((self.size, weights.shape[1]))
        cdef double[:, ::1] out = result, work = np.zeros((weights.shape[1] + 2 * self.width, self.size))
        cdef double[:, ::1] values = np.zeros((self.intervals * self.width, weights.shape[1]))
        cdef const double[::1] knots = source.knots, points = self.points
        cdef int degree = source.degree
        with nogil:
            evaluate_into(knots, degree, weights, points, 0, &values[0, 0])
            self._project(&values[0, 0], out, work)
        return result

    cdef void evaluate(
        self, int order, const double* weights, Py_ssize_t stride, Py_ssize_t start, Py_ssize_t stop, double* out
    ) noexcept nogil:
        """A derivative of one spline function in some groups."""
        cdef double local[MAX_WIDTH]
        cdef Py_ssize_t group
        cdef int spline, width = self.width
        memset(out, 0, (stop - start) * width * sizeof(double))
        for group in range(start, stop):
            for spline in range(width):
                local[spline] = weights[stride * wrapped(self.first[group] + spline, self.size)]
            add_product(out + (group - start) * width, local, &self.values[order, group, 0, 0], width, width)

    cdef void integrate(
        self, int order, const double* values, Py_ssize_t start, Py_ssize_t stop, double* loads
    ) noexcept nogil:
        """Add to `loads` the integrals over some groups of values against a derivative of each spline."""
        cdef double local[MAX_WIDTH]
        cdef Py_ssize_t group
        cdef int spline, width = self.width
        for group in range(start, stop):
            memset(local, 0, sizeof(local))
            add_product(local, values + (group - start) * width, &self.weighted[order, group, 0, 0], width, width)
            for spline in range(width):
                loads[wrapped(self.first[group] + spline, self.size)] += local[spline]

    cdef void _tabulate(self, const double[::1] nodes, const double[::1] shares) noexcept nogil:
        cdef const double* breaks = &self.knots[self.degree]
        cdef Py_ssize_t count = self.knots.shape[0] - 2 * self.degree - 1, index, group = 0
        cdef double length = breaks[count] - breaks[0], gap
        cdef int order, spline, point, end
        for index in range(count):
            gap = breaks[index + 1] - breaks[index]
            if gap > 0:
                self.first[group] = index
                for point in range(self.width):
                    self.x[group, point] = breaks[index] + gap * nodes[point]
                    self.weights[group, point] = gap / length * shares[point]
                group += 1
        for end in range(2):
            self.first[group + end] = self.first[end * (group - 1)]
            for point in range(self.width):
                self.x[group + end, point] = breaks[end * count]
                self.weights[group + end, point] = (point == 0) / length
        for order in range(self.values.shape[0]):
            for group in range(self.intervals + 2):
                tabulate(
                    &self.knots[self.first[group]], self.degree, order, &self.x[group, 0], self.width,
                    &self.values[order, group, 0, 0],
                )
                for point in range(self.width):
                    for spline in range(self.width):
                        self.weighted[order, group, point, spline] = (
                            self.weights[group, point] * self.values[order, group, spline, point]
                        )

    cdef void _project(self, const double* values, double[:, ::1] out, double[:, ::1] work) noexcept nogil:
        """`out` and `work` start at zero. `work` holds a row for each column, and then the band of the Gram matrix."""
        cdef int size = self.size, columns = out.shape[1], width = self.width, info
        cdef int half = self.degree * (1 + self.periodic), height = half + 1, spline, other, point
        cdef double* gram = &work[columns, 0]
        cdef double local[MAX_WIDTH]
        cdef Py_ssize_t places[MAX_WIDTH]
        cdef Py_ssize_t group, index, place, column
        for group in range(self.intervals):
            for spline in range(width):
                index = wrapped(self.first[group] + spline, size)
                places[spline] = folded(index, size) if self.periodic else index
                for point in range(width):
                    add_scaled(
                        &out[index, 0], self.weighted[0, group, point, spline], values + (group * width + point) * columns,
                        columns,
                    )
            for spline in range(width):
                memset(local, 0, sizeof(local))
                add_product(local, &self.values[0, group, spline, 0], &self.weighted[0, group, 0, 0], width, width)
                for other in range(width):
                    if places[other] >= places[spline]:
                        gram[places[spline] * half + places[other]] += local[other]
        for index in range(size):
            place = folded(index, size) if self.periodic else index
            for column in range(columns):
                work[column, place] = out[index, column]
        dpbsv("L", &size, &half, &columns, gram, &height, &work[0, 0], &size, &info)
        for index in range(size):
            place = folded(index, size) if self.periodic else index
            for column in range(columns):
                out[index, column] = work[column, place]
