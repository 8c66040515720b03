"""The flow of one field: slopes, sides, the balance of fluxes, and sources."""

from libc.math cimport NAN, fabs, isfinite
from libc.string cimport memcpy

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.flow cimport SOURCE_PACE, Flow
from numgp.engines.finite_volume.reconstruction cimport reconstruct
from numgp.splines.basis cimport add_scaled

import numpy as np

from numgp.engines.finite_volume.features import cell_rule


cdef class Transport(Flow):
    """A law on one partition. A subclass says which slopes are unsafe, and what passes a face.

    `state` holds the averages, and `behind` and `ahead` the values on the two sides of each face. The cells take `size`
    numbers and the faces `stride`. `sources` are the features of the source in space.
    """

    def __init__(self, scalar, sources, partition, inputs):
        law = scalar.law
        (name,), axis = law.fields, law.coordinate
        edges = partition.axes[name].edges
        self.cells, self.members = partition.counts[name], len(inputs.nominal)
        self.size, self.stride = self.cells * self.members, (self.cells + 1) * self.members
        self.periodic, self.width = partition.periodic, partition.widths[0]
        self.has_carried, self.has_source = bool(scalar.carried.inputs), law.source[0] != 0
        self.waves = CellFormulas(law.waves, law.fields, inputs, axis, edges)
        if self.has_carried:
            self.carried = CellFormulas(scalar.carried, law.fields, inputs, axis, edges)
        if self.has_source:
            cuts, centres = sources.cuts(inputs), (partition.centres(name), np.ones(self.cells), np.arange(self.cells))
            x, self.node_weights, self.node_cells = cell_rule(edges, cuts) if cuts.size else centres
            self.source = CellFormulas(scalar.source, law.fields, inputs, axis, x)
            self.at_nodes = np.empty((3, x.size * self.members))
        self.lower = CellFormulas(scalar.sides[0], (), inputs, axis, edges[:1])
        self.upper = CellFormulas(scalar.sides[1], (), inputs, axis, edges[self.cells :])
        self.low, self.high = law.evolution.bounds.get(name, (-np.inf, np.inf))
        self.state, self.behind, self.ahead, self.flux = np.empty((4, self.stride))
        self.results = np.empty((2, self.stride))

    cdef int rate(self, const double* averages, double time, double* out) except -1 nogil:
        cdef Py_ssize_t members = self.members, size = self.size, i
        cdef double per_width = 1 / self.width, low = self.low, high = self.high
        cdef double* state = &self.state[0]
        cdef double* flux = &self.flux[0]
        self.move_to(time)
        # A stage may pass a bound, which the step then restores. What flows and reacts has not passed it.
        for i in range(size):
            state[i] = min(max(averages[i], low), high)
        reconstruct(state, self.cells, members, self.periodic, &self.ahead[0], &self.behind[members])
        self.flatten_unsafe()
        if self.periodic:
            memcpy(&self.behind[0], &self.behind[size], members * sizeof(double))
            memcpy(&self.ahead[size], &self.ahead[0], members * sizeof(double))
        else:
            self._outside(self.lower, &self.ahead[0], &self.behind[0])
            self._outside(self.upper, &self.behind[size], &self.ahead[size])
        # With limited slopes, an Euler step is safe while a wave crosses half a cell.
        self.pace = 2 * self.solve_faces() * per_width
        if self.periodic:
            memcpy(flux + size, flux, members * sizeof(double))
        for i in range(size):
            out[i] = (flux[i] - flux[i + members]) * per_width
        if self.has_carried:
            for i in range(2):
                self.carried.evaluate(state, self.stride, i * members, size, &self.results[0, 0])
                add_scaled(out, per_width if i else -per_width, &self.results[0, 0], size)
        if self.has_source:
            self._average_source()
            add_scaled(out, 1, &self.results[0, 0], size)
            self.pace += self._source_pace()
        return 0

    cdef int move_to(self, double time) except -1 nogil:
        self.waves.move_to(time)
        self.lower.move_to(time)
        self.upper.move_to(time)
        if self.has_carried:
            self.carried.move_to(time)
        if self.has_source:
            self.source.move_to(time)
        return 0

    cdef void flatten_unsafe(self) noexcept nogil:
        """`flatten` the cells that must go without a slope."""

    cdef double solve_faces(self) noexcept nogil:
        """Fill `flux`, and return the speed of the fastest wave, or NaN if anything is undefined."""
        return NAN

    cdef void flatten(self, Py_ssize_t point) noexcept nogil:
        self.ahead[point] = self.behind[point + self.members] = self.state[point]

    cdef void _outside(self, CellFormulas side, const double* inner, double* outside) noexcept nogil:
        """The state beyond a side: its value, or without one that within."""
        cdef Py_ssize_t member
        memcpy(outside, inner, self.members * sizeof(double))
        side.evaluate(inner, self.stride, 0, self.members, outside)
        for member in range(self.members):
            outside[member] = min(max(outside[member], self.low), self.high)

    cdef void _average_source(self) noexcept nogil:
        """Put the source and its derivative into `results`, averaged over the nodes of each cell at its state."""
        cdef Py_ssize_t members = self.members, count = self.at_nodes.shape[1], row, node
        if count == self.size:
            self.source.evaluate(&self.state[0], self.stride, 0, count, &self.results[0, 0])
            return
        for node in range(self.node_cells.shape[0]):
            memcpy(
                &self.at_nodes[0, node * members], &self.state[self.node_cells[node] * members],
                members * sizeof(double),
            )
        self.source.evaluate(&self.at_nodes[0, 0], count, 0, count, &self.at_nodes[1, 0])
        self.results[:] = 0
        for row in range(2):
            for node in range(self.node_cells.shape[0]):
                add_scaled(
                    &self.results[row, self.node_cells[node] * members], self.node_weights[node],
                    &self.at_nodes[1 + row, node * members], members,
                )

    cdef double _source_pace(self) noexcept nogil:
        """From the source's derivative. An infinite one, as of √u at 0, sets no scale."""
        cdef Py_ssize_t i
        cdef double steepest = 0, slope
        for i in range(self.size):
            slope = fabs(self.results[1, i])
            if slope > steepest and isfinite(slope):
                steepest = slope
        return SOURCE_PACE * steepest
