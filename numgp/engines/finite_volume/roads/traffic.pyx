"""The flow along the roads of a network, and through its junctions."""

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.string cimport memcpy

from numgp.engines.finite_volume.cell_formulas cimport CellFormulas
from numgp.engines.finite_volume.flow cimport Flow
from numgp.engines.finite_volume.roads.faces cimport Faces
from numgp.engines.finite_volume.roads.junctions cimport JunctionRule

import numpy as np

from numgp.problem.dynamics import PLACE


@cython.final
cdef class Traffic(Flow):
    """A road has one face more than cells, so those of road r begin at `firsts[r] + r`.

    What holds at its ends stands in some rows of the `settings`: the densities before and past it, and its signal.
    Where no density is given, a full road stands before it and an empty one past it, which limit nothing. So a free end
    sends its whole demand, and a junction finds the demands and supplies that it shares out.
    """

    cdef CellFormulas formulas
    cdef Py_ssize_t[::1] firsts
    cdef Py_ssize_t[:, ::1] ends
    cdef double[::1] widths
    cdef double[:, ::1] flux, settings
    cdef tuple diagrams, faces, junctions
    cdef void** diagram_items
    cdef void** face_items
    cdef void** junction_items
    cdef Py_ssize_t diagram_count, junction_count

    def __init__(self, network, partition, inputs):
        parts, members, cells = partition.slices, len(inputs.nominal), partition.widths.size
        rows, self.members, self.spans_step = network.settings, members, True
        self.formulas = CellFormulas(rows.program, (), inputs, PLACE, np.zeros(1))
        self.settings = settings = np.repeat(rows.values[:, None], members, axis=1)
        self.ends = rows.ends
        self.firsts = np.array([*(part.start for part in parts.values()), cells], np.intp)
        self.widths = partition.widths[[part.start for part in parts.values()]]
        self.flux = np.empty((cells + len(parts), members))
        faces, diagrams = {}, []
        for diagram, roads in network.alike:
            longest = max(roads, key=partition.counts.get)
            diagrams.append(Faces(diagram, inputs, partition.centres(longest), network.bounds[longest][1]))
            faces |= dict.fromkeys(roads, diagrams[len(diagrams) - 1])
        starts = {road: part.start + number for number, (road, part) in enumerate(parts.items())}
        rules = []
        for junction, split, priority in zip(network.junctions, rows.splits, rows.priorities, strict=True):
            arms = [starts[road] + partition.counts[road] for road in junction.incoming]
            rules.append(JunctionRule(settings, split, priority, arms + [starts[road] for road in junction.outgoing]))
        self.diagrams, self.faces, self.junctions = tuple(diagrams), tuple(map(faces.get, parts)), tuple(rules)
        self.diagram_count, self.junction_count = len(diagrams), len(rules)
        self.diagram_items = <void**>PySequence_Fast_ITEMS(self.diagrams)
        self.face_items = <void**>PySequence_Fast_ITEMS(self.faces)
        self.junction_items = <void**>PySequence_Fast_ITEMS(self.junctions)

    cdef int rate(self, const double* density, double time, double* out) except -1 nogil:
        cdef Py_ssize_t members = self.members, number, road, i
        cdef const double* flux
        cdef double per_width
        self.formulas.move_to(time)
        self.formulas.evaluate(density, members, 0, members, &self.settings[0, 0])
        for number in range(self.diagram_count):
            (<Faces>self.diagram_items[number]).move_to(time)
        self.pace = 0
        for road in range(self.widths.shape[0]):
            self._transmit(<Faces>self.face_items[road], road, density + self.firsts[road] * members)
        for number in range(self.junction_count):
            (<JunctionRule>self.junction_items[number]).share(self.flux)
        for road in range(self.widths.shape[0]):
            flux, per_width = &self.flux[road, 0], 1 / self.widths[road]
            for i in range(self.firsts[road] * members, self.firsts[road + 1] * members):
                out[i] = (flux[i] - flux[i + members]) * per_width
        return 0

    cdef void _transmit(self, Faces faces, Py_ssize_t road, const double* density) noexcept nogil:
        """The flux through each face of one road."""
        cdef Py_ssize_t members = self.members, cells = self.firsts[road + 1] - self.firsts[road], i
        cdef double* slots = &faces.table[0, 0]
        cdef double* flux = &self.flux[self.firsts[road] + road, 0]
        cdef const double* green = &self.settings[self.ends[road, 2], 0]
        memcpy(slots, &self.settings[self.ends[road, 0], 0], members * sizeof(double))
        memcpy(slots + members, density, cells * members * sizeof(double))
        memcpy(slots + (cells + 1) * members, &self.settings[self.ends[road, 1], 0], members * sizeof(double))
        faces.transmit(cells, self.length / self.widths[road], flux)
        for i in range(members):
            flux[cells * members + i] *= green[i] != 0
        # A whole step is safe while a wave crosses one cell, and it counts as two Euler steps.
        self.pace = max(self.pace, 2 * faces.speed / self.widths[road])
