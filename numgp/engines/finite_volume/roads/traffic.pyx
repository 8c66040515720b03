"""The flow along the roads of a network, and through its junctions."""

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.flow cimport Flow
from numgp.engines.finite_volume.reconstruction cimport reconstruct
from numgp.engines.finite_volume.roads.junctions cimport JunctionRule

import numpy as np

from numgp.problem.dynamics import PLACE


@cython.final
cdef class Traffic(Flow):
    """Every face passes the lesser of the demand behind it and the supply ahead.

    A road has one face more than cells, so those of road r begin at `firsts[r] + r`. Past an end without an inflow
    stands the critical density, which limits nothing: a free end sends its whole demand, and a junction finds the
    demands and supplies that it shares out.
    """

    cdef CellFormulas diagram, inflow
    cdef double critical
    cdef Py_ssize_t[::1] firsts, inflow_rows
    cdef double[::1] widths, demand, supply
    cdef double[:, ::1] flux, upstream
    cdef tuple junctions
    cdef void** junction_items
    cdef Py_ssize_t junction_count

    def __init__(self, network, partition, inputs):
        diagram, parts, members = network.diagram, partition.slices, len(inputs.nominal)
        longest, cells = max(partition.counts.values()), partition.widths.size
        self.members, self.critical = members, diagram.critical
        # With limited slopes, an Euler step is safe while a wave crosses half a cell.
        self.pace = 2 * diagram.speed / partition.widths.min()
        self.diagram = CellFormulas(diagram.program, ("rho",), inputs, PLACE, np.zeros(longest + 1))
        self.inflow = CellFormulas(network.inflow_program, (), inputs, PLACE, np.zeros(1))
        rows = {road: row for row, road in enumerate(network.inflow)}
        self.inflow_rows = np.array([rows.get(road, len(rows)) for road in parts], np.intp)
        self.upstream = np.full((len(rows) + 1, members), diagram.critical)
        self.firsts = np.array([*(part.start for part in parts.values()), cells], np.intp)
        self.widths = partition.widths[[part.start for part in parts.values()]]
        self.demand, self.supply = np.empty((2, (longest + 1) * members))
        self.flux = np.empty((cells + len(parts), members))
        starts = {road: part.start + number for number, (road, part) in enumerate(parts.items())}
        rules = []
        for junction in network.junctions:
            faces = [starts[road] + partition.counts[road] for road in junction.incoming]
            faces += [starts[road] for road in junction.outgoing]
            rules.append(JunctionRule(junction.split, junction.priority, faces, members, diagram.capacity))
        self.junctions, self.junction_count = tuple(rules), len(rules)
        self.junction_items = <void**>PySequence_Fast_ITEMS(self.junctions)

    cdef int rate(self, const double* density, double time, double* out) except -1 nogil:
        cdef Py_ssize_t members = self.members, number, road, i
        cdef const double* flux
        cdef double per_width
        self.inflow.move_to(time)
        self.inflow.evaluate(density, members, 0, members, &self.upstream[0, 0])
        for road in range(self.widths.shape[0]):
            self._faces(road, density + self.firsts[road] * members)
        for number in range(self.junction_count):
            (<JunctionRule>self.junction_items[number]).share(self.flux)
        for road in range(self.widths.shape[0]):
            flux, per_width = &self.flux[road, 0], 1 / self.widths[road]
            for i in range(self.firsts[road] * members, self.firsts[road + 1] * members):
                out[i] = (flux[i] - flux[i + members]) * per_width
        return 0

    cdef void _faces(self, Py_ssize_t road, const double* density) noexcept nogil:
        """The flux through each face of one road. The demand is f(min(ρ, ρ*)), and the supply f(max(ρ, ρ*))."""
        cdef Py_ssize_t members = self.members, cells = self.firsts[road + 1] - self.firsts[road], i
        cdef Py_ssize_t count = (cells + 1) * members
        cdef double* demand = &self.demand[0]
        cdef double* supply = &self.supply[0]
        cdef double* flux = &self.flux[self.firsts[road] + road, 0]
        cdef double critical = self.critical
        reconstruct(density, cells, members, False, supply, demand + members)
        for i in range(members):
            demand[i], supply[cells * members + i] = max(self.upstream[self.inflow_rows[road], i], 0.0), critical
        for i in range(count):
            demand[i], supply[i] = min(demand[i], critical), max(supply[i], critical)
        self.diagram.evaluate(demand, count, 0, count, demand)
        self.diagram.evaluate(supply, count, 0, count, supply)
        for i in range(count):
            flux[i] = min(demand[i], supply[i])
