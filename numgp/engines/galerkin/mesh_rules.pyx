"""Where the artificial data go: breaks that spread the error of the splines evenly, and so follow the fronts.

An interval of width h errs by c h^(degree + 1). The fewest intervals for a given total then have equal *loads*,
(h error²)^(1 / (2 degree + 3)).
"""

cimport cython
from libc.math cimport INFINITY, cbrt, ceil, pow, rint, sqrt

import numpy as np

from numgp.splines import DEGREE, Axis

# How fast widths may grow along the axis. Neighbours that differ more spoil the estimate of the error.
cdef double GRADING = 0.3
# A front crosses about one linear interval a step, and so needs several fine ones ahead if a mesh is to last.
cdef double LINEAR_GRADING = 0.1
# An even mesh for linear waves is given up beyond so many intervals.
cdef double MOST_EVEN = 2500
# The square of the error that the narrowest intervals may claim together: too little to call for another mesh.
cdef double MOST_CAPPED = 0.16
# One change of mesh may quarter or double a width. The estimate is not true any further.
cdef double LEAST_CHANGE = 0.25, MOST_CHANGE = 2


cdef class MeshRules:
    """What every mesh along one axis must respect.

    `layers` holds the ends, and between them the places where a coefficient jumps. There a break stands `repeats`
    times, and so it does at a periodic end if `seam` is set. Between two `guides`, no interval is wider than their gap.
    """

    cdef readonly object layers, guides
    cdef readonly int repeats, fewest, degree
    cdef readonly bint periodic, seam
    cdef readonly double narrowest, length
    cdef double widest_even, grading

    def __init__(self, *, layers, repeats, periodic, seam, guides, fewest, narrowest):
        self.layers, self.repeats, self.periodic, self.seam = layers, repeats, periodic, seam
        self.guides, self.fewest, self.narrowest = guides, fewest, narrowest
        self.degree, self.grading = DEGREE, GRADING
        self.length = layers[len(layers) - 1] - layers[0]
        self.widest_even = min(self.length / fewest, np.diff(guides).min())

    def first_axis(self, guides, count):
        """A mesh on which nothing that these further guides show is overlooked."""
        even = np.linspace(self.layers[0], self.layers[len(self.layers) - 1], self.fewest + 1)
        edges = np.unique(np.concatenate([self.guides, guides, even]))
        widths = np.full(edges.size - 1, INFINITY)
        _cap(edges, guides, widths)
        self._limit(edges, widths)
        return self._place(edges, widths, count or 0)

    def even_axis(self, int count):
        return self._place(self.layers, np.ones(len(self.layers) - 1), count)

    def refined(self, axis, double factor):
        return self._place(axis.edges, axis.widths / factor, 0)

    def intervals_for(self, int splines):
        """How many intervals give this number of splines."""
        return splines - (0 if self.periodic else self.degree) - (self.repeats - 1) * (len(self.layers) - 2 + self.seam)

    def total_error(self, axis, double[::1] errors):
        """The root mean square of the intervals' errors, which are first capped in the narrowest ones.

        What those miss is left for the check of the whole run to judge.
        """
        cdef const double[::1] widths = axis.widths
        cdef double total = 0, narrow = 0
        cdef Py_ssize_t i
        for i in range(widths.shape[0]):
            narrow += widths[i] < 2 * self.narrowest
        for i in range(widths.shape[0]):
            if widths[i] < 2 * self.narrowest:
                errors[i] = min(errors[i], sqrt(min(0.01, MOST_CAPPED / narrow) * self.length / widths[i]))
            total += widths[i] * errors[i] * errors[i]
        return sqrt(total / self.length)

    def adapted(self, axis, const double[::1] errors, double target, double evenness):
        """The mesh with the fewest intervals whose total error is near `target`.

        An even one may have `evenness` times as many.
        """
        cdef const double[::1] edges = axis.edges, widths = axis.widths
        cdef double[::1] wanted = np.empty(widths.shape[0])
        cdef int power = 2 * (axis.degree + 1)
        cdef double level = pow(target * target / self._loads(widths, errors, power, wanted), 1.0 / power)
        cdef double mean = self.length / widths.shape[0], least = INFINITY, roughness = 1e-300, count = 0, even
        cdef Py_ssize_t i
        for i in range(widths.shape[0]):
            wanted[i] = widths[i] * min(max(level / wanted[i], LEAST_CHANGE), MOST_CHANGE)
            roughness += widths[i] / self.length * errors[i] * errors[i] * pow(mean / widths[i], power)
            least = min(least, widths[i])
        self._limit(edges, wanted)
        for i in range(widths.shape[0]):
            count += widths[i] / wanted[i]
        even = mean * pow(target * target / roughness, 1.0 / power)
        even = min(max(even, LEAST_CHANGE * least), MOST_CHANGE * least, self.widest_even)
        # An even mesh need not move when a wave does.
        if self.length / even <= max(1.3 * count, min(evenness * count, MOST_EVEN)):
            wanted[:] = even
        return self._place(edges, wanted, 0)

    def rearranged(self, axis, const double[::1] errors):
        """The best mesh with as many intervals; the same one unless the new cuts the error to 0.3 of what it is."""
        cdef const double[::1] edges = axis.edges, widths = axis.widths
        cdef Py_ssize_t count = widths.shape[0], i
        cdef double[::1] wanted = np.empty(count)
        cdef int power = 2 * (axis.degree + 1)
        cdef double level = self._loads(widths, errors, power, wanted) / count, taken, before = 0, after = 0
        for i in range(count):
            wanted[i] = widths[i] * min(max(level / wanted[i], LEAST_CHANGE), MOST_CHANGE)
        for _ in range(2):
            self._grade(edges, wanted)
            taken = 0
            for i in range(count):
                taken += widths[i] / wanted[i]
            for i in range(count):
                wanted[i] *= taken / count
        for i in range(count):
            before += widths[i] * errors[i] * errors[i]
            after += widths[i] * errors[i] * errors[i] * pow(wanted[i] / widths[i], power)
        return axis if after >= 0.3**2 * before else self._place(edges, wanted, count)

    cdef double _loads(self, const double[::1] widths, const double[::1] errors, int power, double[::1] loads) noexcept:
        """Fill in the loads, and return their sum."""
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(widths.shape[0]):
            loads[i] = pow(widths[i] * errors[i] * errors[i] / self.length + 1e-300, 1.0 / (power + 1))
            total += loads[i]
        return total

    cdef _limit(self, const double[::1] edges, double[::1] widths):
        cdef Py_ssize_t i
        _cap(edges, self.guides, widths)
        for i in range(widths.shape[0]):
            widths[i] = min(widths[i], self.length / self.fewest)
        self._grade(edges, widths)

    cdef void _grade(self, const double[::1] edges, double[::1] widths) noexcept:
        """h_i = min_j (h_j + g |x_i - x_j|), by a sweep each way; twice around a circle."""
        cdef Py_ssize_t count = widths.shape[0], steps = 2 * count if self.periodic else count - 1, step, i, j
        cdef double gap
        for i in range(count):
            widths[i] = max(widths[i], self.narrowest)
        for step in range(2 * steps):
            if step < steps:
                j, i = step % count, (step + 1) % count
            else:
                i, j = (2 * steps - step - 1) % count, (2 * steps - step) % count
            gap = (edges[i + 1] - edges[i] + edges[j + 1] - edges[j]) / 2
            widths[i] = min(widths[i], widths[j] + self.grading * gap)

    cdef _place(self, const double[::1] edges, const double[::1] widths, Py_ssize_t count):
        """Breaks with about these widths between these edges; `count` intervals in all, unless that is 0.

        The *rank* of a place is the number of such intervals before it.
        """
        cdef const double[::1] layers = self.layers
        cdef Py_ssize_t last = layers.shape[0] - 1, i, layer, share, source = 0
        cdef double[::1] ranks = np.zeros(edges.shape[0]), limits = np.empty(last + 1)
        cdef double low, high, spare
        for i in range(widths.shape[0]):
            ranks[i + 1] = ranks[i] + (edges[i + 1] - edges[i]) / widths[i]
        for layer in range(last + 1):
            limits[layer] = _interpolate(layers[layer], edges, ranks, &source)
        breaks, source, spare = [], 0, (count - last) / limits[last]
        for layer in range(last):
            low, high = limits[layer], limits[layer + 1]
            if count:
                share = 1 + <Py_ssize_t>(rint(high * spare) - rint(low * spare))
            else:
                share = max(3, <Py_ssize_t>ceil(high - low - 1e-6))
            breaks += [layers[layer]] * (self.repeats if layer or self.seam else 1)
            for i in range(1, share):
                breaks.append(_interpolate(low + (high - low) * i / share, ranks, edges, &source))
        breaks.append(layers[last])
        return Axis(np.array(breaks), self.periodic, self.degree)


@cython.final
cdef class BisectionRules(MeshRules):
    """For linear splines. Their error is a mean absolute one, which a jump can meet.

    A change of all breaks would smear a front every time. So each interval is a layer halved some number of times, and
    two meshes agree wherever they are equally fine.
    """

    def __init__(self, **rules):
        super().__init__(**rules)
        self.degree, self.grading = 1, LINEAR_GRADING

    def refined(self, axis, double factor):
        count = axis.widths.size
        ranks = np.arange(count * ceil(factor) + 1) / ceil(factor)
        return Axis(np.interp(ranks, np.arange(count + 1), axis.edges), self.periodic, 1)

    def total_error(self, axis, double[::1] errors):
        cdef const double[::1] widths = axis.widths
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(widths.shape[0]):
            if widths[i] < 2 * self.narrowest:
                errors[i] = min(errors[i], 0.1 * self.length / widths[i])
            total += widths[i] * errors[i]
        return total / self.length

    def adapted(self, axis, const double[::1] errors, double target, double evenness):
        """In this norm, the fewest intervals have equal loads (h error)^(1/3)."""
        cdef const double[::1] edges = axis.edges, widths = axis.widths
        cdef double[::1] wanted = np.empty(widths.shape[0])
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(widths.shape[0]):
            wanted[i] = cbrt(widths[i] * errors[i] / self.length + 1e-300)
            total += wanted[i]
        for i in range(widths.shape[0]):
            wanted[i] = widths[i] * min(max(sqrt(target / total) / wanted[i], LEAST_CHANGE), MOST_CHANGE**2)
        self._limit(edges, wanted)
        return self._place(edges, wanted, 0)

    cdef _place(self, const double[::1] edges, const double[::1] widths, Py_ssize_t count):
        if count:
            return MeshRules._place(self, edges, widths, count)
        cdef const double[::1] layers = self.layers
        cdef Py_ssize_t layer, source = 0
        breaks = [layers[0]]
        for layer in range(layers.shape[0] - 1):
            _halve(layers[layer], layers[layer + 1], edges, widths, &source, breaks)
        return Axis(np.array(breaks), self.periodic, 1)


cdef _halve(double low, double high, const double[::1] edges, const double[::1] widths, Py_ssize_t* start, list breaks):
    """Append the ends of the pieces that are within √2 of the `widths` wanted there, or narrower. Calls must rise."""
    while start[0] + 2 < edges.shape[0] and edges[start[0] + 1] <= low:
        start[0] += 1
    cdef Py_ssize_t i = start[0]
    while i < widths.shape[0] and edges[i] < high:
        if high - low > sqrt(2) * widths[i]:
            _halve(low, (low + high) / 2, edges, widths, start, breaks)
            return _halve((low + high) / 2, high, edges, widths, start, breaks)
        i += 1
    breaks.append(high)


cdef void _cap(const double[::1] edges, const double[::1] guides, double[::1] widths) noexcept:
    """Hold each width to the gap between the guides around the middle of its interval."""
    cdef Py_ssize_t i, guide = 0
    for i in range(widths.shape[0]):
        while guide + 2 < guides.shape[0] and guides[guide + 1] < (edges[i] + edges[i + 1]) / 2:
            guide += 1
        widths[i] = min(widths[i], guides[guide + 1] - guides[guide])


cdef double _interpolate(double x, const double[::1] xs, const double[::1] ys, Py_ssize_t* start) noexcept:
    """Linearly, for a rising sequence of calls: the search begins at `start`, and moves it on."""
    while start[0] + 2 < xs.shape[0] and xs[start[0] + 1] <= x:
        start[0] += 1
    cdef Py_ssize_t i = start[0]
    return ys[i] + (ys[i + 1] - ys[i]) * (x - xs[i]) / (xs[i + 1] - xs[i])
