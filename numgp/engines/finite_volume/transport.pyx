"""The flow of a conservation law: slopes, sides, the balance of fluxes, and sources."""

from libc.math cimport NAN, fabs, isfinite
from libc.string cimport memcpy

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.flow cimport Flow
from numgp.engines.finite_volume.reconstruction cimport reconstruct
from numgp.splines.basis cimport add_scaled

import numpy as np

from numgp.engines.finite_volume.features import cell_rule

# A source is held to steps of a quarter of its own time scale.
cdef double SOURCE_PACE = 8


cdef class Transport(Flow):
    """A law on one partition. A subclass says which slopes are unsafe, and what passes a face.

    `state` holds the averages, and `behind` and `ahead` the values on the two sides of each face. Each has a row for
    each field, of which the cells take `size` numbers and the faces all `stride`. `sources` are the features of
    the source in space.
    """

    def __init__(self, law, sources, partition, inputs):
        name, axis, programs = law.fields[0], law.coordinate, law.programs
        edges, bounds = partition.axes[name].edges, law.evolution.bounds
        self.fields, self.cells, self.members = len(law.fields), partition.counts[name], len(inputs.nominal)
        self.size, self.stride = self.cells * self.members, (self.cells + 1) * self.members
        self.periodic, self.width = partition.periodic, partition.widths[0]
        self.has_carried, self.has_source = bool(programs.carried.inputs), any([term != 0 for term in law.source])
        self.waves = CellFormulas(programs.waves, law.fields, inputs, axis, edges)
        if self.has_carried:
            self.carried = CellFormulas(programs.carried, law.fields, inputs, axis, edges)
        if self.has_source:
            cuts, centres = sources.cuts(inputs), (partition.centres(name), np.ones(self.cells), np.arange(self.cells))
            x, self.node_weights, self.node_cells = cell_rule(edges, cuts) if cuts.size else centres
            self.source = CellFormulas(programs.source, law.fields, inputs, axis, x)
            self.at_nodes = np.empty((self.fields * (2 + self.fields), x.size * self.members))
        self.lower = CellFormulas(programs.sides[0], (), inputs, axis, edges[:1])
        self.upper = CellFormulas(programs.sides[1], (), inputs, axis, edges[self.cells :])
        self.lower_rows, self.upper_rows = [np.array(rows, np.intp) for rows in law.given_rows]
        self.bounds = np.array([bounds.get(name, (-np.inf, np.inf)) for name in law.fields], float)
        self.state, self.behind, self.ahead, self.flux = np.empty((4, self.fields, self.stride))
        self.results = np.empty((self.fields * (1 + self.fields), self.stride))

    cdef int rate(self, const double* averages, double time, double* out) except -1 nogil:
        cdef Py_ssize_t members = self.members, size = self.size, field, i
        cdef double per_width = 1 / self.width, low, high
        cdef double* state
        cdef double* flux
        self.move_to(time)
        for field in range(self.fields):
            # A stage may pass a bound, which the step then restores. What flows and reacts has not passed it.
            state, low, high = &self.state[field, 0], self.bounds[field, 0], self.bounds[field, 1]
            for i in range(size):
                state[i] = min(max(averages[field * size + i], low), high)
            reconstruct(
                &self.state[field, 0], self.cells, members, self.periodic, &self.ahead[field, 0],
                &self.behind[field, members],
            )
        self.flatten_unsafe()
        if self.periodic:
            for field in range(self.fields):
                memcpy(&self.behind[field, 0], &self.behind[field, size], members * sizeof(double))
                memcpy(&self.ahead[field, size], &self.ahead[field, 0], members * sizeof(double))
        else:
            self._outside(self.lower, self.lower_rows, &self.ahead[0, 0], &self.behind[0, 0])
            self._outside(self.upper, self.upper_rows, &self.behind[0, size], &self.ahead[0, size])
        # With limited slopes, an Euler step is safe while a wave crosses half a cell.
        self.pace = 2 * self.solve_faces() * per_width
        for field in range(self.fields):
            flux = &self.flux[field, 0]
            if self.periodic:
                memcpy(flux + size, flux, members * sizeof(double))
            for i in range(size):
                out[field * size + i] = (flux[i] - flux[i + members]) * per_width
        if self.has_carried:
            for i in range(2):
                self.carried.evaluate(&self.state[0, 0], self.stride, i * members, size, &self.results[0, 0])
                self._add(per_width if i else -per_width, out)
        if self.has_source:
            self._average_source()
            self._add(1, out)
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
        cdef Py_ssize_t field
        for field in range(self.fields):
            self.ahead[field, point] = self.behind[field, point + self.members] = self.state[field, point]

    cdef void _outside(
        self, CellFormulas side, Py_ssize_t[::1] rows, const double* inner, double* outside
    ) noexcept nogil:
        """The state beyond a side. Unless all fields are given, those are mirrored, so that a wall is tight."""
        cdef Py_ssize_t field, number, member, place
        cdef double value
        for field in range(self.fields):
            memcpy(outside + field * self.stride, inner + field * self.stride, self.members * sizeof(double))
        side.evaluate(inner, self.stride, 0, self.members, &self.results[0, 0])
        for number in range(rows.shape[0]):
            field = rows[number]
            for member in range(self.members):
                value = min(max(self.results[number, member], self.bounds[field, 0]), self.bounds[field, 1])
                place = field * self.stride + member
                outside[place] = value if rows.shape[0] == self.fields else 2 * value - inner[place]

    cdef void _add(self, double factor, double* out) noexcept nogil:
        cdef Py_ssize_t field
        for field in range(self.fields):
            add_scaled(out + field * self.size, factor, &self.results[field, 0], self.size)

    cdef void _average_source(self) noexcept nogil:
        """Put the source and its derivatives into `results`, averaged over the nodes of each cell at its state."""
        cdef Py_ssize_t members = self.members, count = self.at_nodes.shape[1], row, node
        if count == self.size:
            self.source.evaluate(&self.state[0, 0], self.stride, 0, count, &self.results[0, 0])
            return
        for row in range(self.fields):
            for node in range(self.node_cells.shape[0]):
                memcpy(
                    &self.at_nodes[row, node * members], &self.state[row, self.node_cells[node] * members],
                    members * sizeof(double),
                )
        self.source.evaluate(&self.at_nodes[0, 0], count, 0, count, &self.at_nodes[self.fields, 0])
        self.results[:] = 0
        for row in range(self.results.shape[0]):
            for node in range(self.node_cells.shape[0]):
                add_scaled(
                    &self.results[row, self.node_cells[node] * members], self.node_weights[node],
                    &self.at_nodes[self.fields + row, node * members], members,
                )

    cdef double _source_pace(self) noexcept nogil:
        """From the source's derivatives, which follow its values. An infinite one, as of √u at 0, sets no scale."""
        cdef Py_ssize_t row, i
        cdef double steepest = 0, slope
        for row in range(self.fields, self.results.shape[0]):
            for i in range(self.size):
                slope = fabs(self.results[row, i])
                if slope > steepest and isfinite(slope):
                    steepest = slope
        return SOURCE_PACE * steepest
