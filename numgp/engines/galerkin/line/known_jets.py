"""Coefficients, sources and side values for the compiled step. A user's Python function is called from here."""

from __future__ import annotations

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.line.assembly import KnownValues
from numgp.engines.galerkin.line.terms import LineTerms, Place
from numgp.engines.galerkin.system import INVERSE_REACH
from numgp.inputs.latents import Columns, Inputs
from numgp.problem.symbols import TIME
from numgp.splines import Axis
from numgp.splines.table import SplineTable

_TOWARDS_OTHER_END = np.array([1.0, -1.0])


class KnownJets:
    """Those of one run. What does not vary in time is evaluated once for each mesh, or once in all."""

    def __init__(self, terms: LineTerms, inputs: Inputs) -> None:
        self.terms, self.inputs, (self.coordinate,) = terms, inputs, terms.system.evolution.space
        places = [*terms.uniform, *terms.varying]
        given = {jet for jet, _ in places if jet.name in inputs}
        self._moving = {*terms.stand_ins, *(jet for jet in given if TIME in inputs.coordinates(jet.name))}
        self._is_random = any(jet.name in inputs.random for jet, _ in places)
        self._steady: dict[Place, tuple[Array, Array]] = {}
        self._last: KnownValues | None = None
        self._axis: Axis | None = None
        self._ids: Array | None = None

    def at(self, table: SplineTable, time: float, dt: float, shares: Array, columns: Columns | None) -> KnownValues:
        """The jets at a table's points and some shares of a step, and their changes along the tangent columns."""
        terms, columns = self.terms, columns if self._is_random else None
        if (ids := columns.ids if columns else None) is not self._ids:
            self._steady, self._last, self._ids = {}, None, ids
        if (terms.varying or terms.system.is_monotone) and table.axis is not self._axis:
            self._steady = {place: item for place, item in self._steady.items() if self._stays(place)}
            self._last, self._axis = None, table.axis
        if self._moving or self._last is None:
            (points,), times = table.points, time + dt * shares
            count, width, arrays = times.size if self._moving else 1, columns.count if columns else 0, []
            for places, size in ((terms.uniform, 1), (terms.varying, points.size)):
                values, changes = np.empty((len(places), count, size)), np.empty((len(places), count, size, width))
                for row, place in enumerate(places):
                    values[row], changes[row] = self._steady.get(place) or self._evaluate(place, points, times, columns)
                arrays += [values, changes]
            self._last = KnownValues(*arrays)
        return self._last

    def _stays(self, place: Place) -> bool:
        """Whether it is the same on every mesh."""
        return place in self.terms.uniform and place[0] != INVERSE_REACH

    def _evaluate(self, place: Place, points: Array, times: Array, columns: Columns | None) -> tuple[Array, Array]:
        """Arrays that broadcast to (times, points) and (times, points, columns)."""
        (jet, end), inputs = place, self.inputs
        grid = {self.coordinate: points if end is None else np.array([inputs.box[self.coordinate][end]]), TIME: times}
        if self._axis and jet == INVERSE_REACH:
            inverses = (_TOWARDS_OTHER_END / self._axis.widths[:, None]).ravel()
            values = inverses if end is None else inverses[-end, None]
        elif self._axis and jet in self.terms.stand_ins:
            values = self.terms.stand_ins[jet](self._axis, times)
        else:
            values = inputs.on_grid(jet, grid).T
        changes = np.zeros((*values.shape, columns.count if columns else 0))
        if columns and jet.name in inputs.random:
            moved, change = inputs.tangent(jet, grid, columns)
            changes[..., moved] = change.swapaxes(0, 1)
        if jet not in self._moving:
            self._steady[place] = values, changes
        return values, changes
