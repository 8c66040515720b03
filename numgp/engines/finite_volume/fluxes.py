"""The flow of a conservation law: Godunov's flux for one field, and Rusanov's for several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.ndimage

from numgp.arrays import Array
from numgp.engines.finite_volume.cell_model import Flow, formulas_at, inputs_at
from numgp.engines.finite_volume.law import ConservationLaw
from numgp.engines.finite_volume.scheme import reconstruct
from numgp.errors import InputError
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition
from numgp.problem.program import Program
from numgp.problem.symbols import Jet, partial

Values = Mapping[Jet, Any]

_SHARES = np.linspace(0, 1, 33)[:, None]
_LARGE_JUMP = 0.03  # of the range
_INFLECTION_CELLS = 8
_SLOW = 0.02  # of the fastest wave
# A source is held to steps of a quarter of its own time scale.
_SOURCE_PACE = 8


class Transport(Flow):
    """The flow of a law on one partition. States have the shape (fields, cells or faces, runs)."""

    def __init__(self, law: ConservationLaw, partition: Partition, inputs: Inputs) -> None:
        self.law, self.partition, self.fields = law, partition, [Jet(name) for name in law.fields]
        axis, edges = law.coordinate, partition.axes[law.fields[0]].edges
        self.width, self.shape = partition.widths[0], (len(self.fields), edges.size - 1, len(inputs.nominal))
        self.flux, self.carried = Program(law.flux), Program(law.carried)
        self.waves = Program([*law.flux, *(partial(part, field) for part in law.flux for field in self.fields)])
        self.source = Program([*law.source, *(partial(part, field) for part in law.source for field in self.fields)])
        self.has_source = any(part != 0 for part in law.source)
        self.bend = Program([partial(partial(law.flux[0], self.fields[0]), self.fields[0])])
        self.at_faces = inputs_at(inputs, (*self.waves.inputs, *self.carried.inputs), axis, edges)
        self.at_centres = inputs_at(inputs, self.source.inputs, axis, partition.centres(law.fields[0]))
        self.given = [
            [law.fields.index(name) for name, value in side.items() if value is not None] for side in law.sides
        ]
        self.at_sides = [
            formulas_at(inputs, [value for value in side.values() if value is not None], axis, edges[[end]])
            for side, end in zip(law.sides, (0, -1), strict=True)
        ]

    def __call__(self, averages: Array, time: float) -> tuple[Array, float]:
        state, values = averages.reshape(self.shape), self.at_faces(time)
        left, right = (side.reshape(self.shape) for side in reconstruct(averages, self.partition))
        if (flat := self._unsafe(state, left, right, values)) is not None:
            left, right = np.where(flat, state, left), np.where(flat, state, right)
        if self.partition.periodic:
            outside = [right[:, -1:], left[:, :1]]
        else:
            outside = [self._outside(inner, end, time) for end, inner in enumerate((left[:, :1], right[:, -1:]))]
        behind, ahead = np.concatenate([outside[0], right], axis=1), np.concatenate([left, outside[1]], axis=1)
        flux, speed = (self._godunov if len(state) == 1 else self._rusanov)(behind, ahead, values)
        if self.partition.periodic:
            flux[:, -1] = flux[:, 0]
        rate, pace = flux[:, :-1] - flux[:, 1:], 2 * speed / self.width
        if self.carried.inputs:
            for part, sign in ((slice(1, None), 1), (slice(-1), -1)):
                rate += sign * self._evaluate(self.carried, state, {jet: item[part] for jet, item in values.items()})
        rate /= self.width
        if self.has_source:
            source, slopes = np.split(self._evaluate(self.source, state, self.at_centres(time)), [len(state)])
            rate += source
            pace += _SOURCE_PACE * np.abs(slopes[np.isfinite(slopes)]).max(initial=0.0)
        return rate.reshape(averages.shape), pace

    def check_sides(self, averages: Array, time: float) -> None:
        """Refuse a side at which more waves enter than there are conditions."""
        state, values, count = averages.reshape(self.shape), self.at_faces(time), len(self.fields)
        beyond = 1.5 * state[:, [0, -1]] - 0.5 * state[:, [1, -2]]
        faces = np.concatenate([state[:, :1], state[:, 1:], state[:, -1:]], axis=1)
        speeds = self._speeds(faces, values)
        if np.abs(speeds.imag).max() > 1e-3 * np.abs(speeds).max():
            raise InputError(f"The equations have no real wave speeds at t = {time:g}, so they cannot be marched.")
        faces[:, [0, -1]] = beyond
        further, slow = self._speeds(faces, values).real, _SLOW * np.abs(speeds).max()
        for end, sign, side in zip((0, -1), (1, -1), self.law.sides, strict=True):
            entering = min((sign * item[end] > slow).sum(axis=-1).min() for item in (speeds.real, further))
            if entering > len(side) and not self.partition.periodic:
                name, missing = self.law.coordinate + "-+"[end], next(f for f in self.law.fields if f not in side)
                needs = "a value" if count == 1 else f"{entering} of the fields' values"
                raise InputError(
                    f"The flow enters at {name!r} at t = {time:.6g}, so that side needs {needs}: for instance "
                    f"boundary={{{name!r}: '{missing} = ...'}}."
                )

    def _unsafe(self, state: Array, left: Array, right: Array, values: Values) -> Array | None:
        """The cells that must go without a slope.

        Across an inflection of the flux, steep slopes lead to a shock that breaks the entropy condition. In a system,
        they can make a state that is far faster than its neighbours, as q/h is where h all but vanishes.
        """
        values = {jet: item[1:] for jet, item in values.items()}
        if len(state) > 1:
            centre, *faces = (
                _spectral_radius(self._evaluate(self.waves, item, values)[len(state) :], len(state))
                for item in (state, left, right)
            )
            return ~(np.maximum(*faces) <= 1.02 * scipy.ndimage.maximum_filter1d(centre, 3, axis=0))
        if self.fields[0] not in self.bend.inputs:
            return None
        (bend,) = self._evaluate(self.bend, state, values)
        if not bend.min() < 0 < bend.max():
            return None
        turns = (bend * np.roll(bend, 1, axis=0) < 0) & (
            np.abs(state[0] - np.roll(state[0], 1, axis=0)) > _LARGE_JUMP * np.ptp(state)
        )
        return scipy.ndimage.maximum_filter1d(turns, _INFLECTION_CELLS, axis=0, mode="wrap")

    def _outside(self, inner: Array, end: int, time: float) -> Array:
        """The state beyond a side. Unless all fields are given, they are mirrored, so that a wall is tight."""
        outside = inner.copy()
        for row, value in zip(self.given[end], self.at_sides[end](time), strict=True):
            if bounds := self.law.evolution.bounds.get(self.law.fields[row]):
                value = np.clip(value, *bounds)
            outside[row] = value if len(self.given[end]) == len(inner) else 2 * value - inner[row]
        return outside

    def _godunov(self, behind: Array, ahead: Array, values: Values) -> tuple[Array, float]:
        """The least f between the two states if they rise, else the greatest; and the fastest wave.

        That is f at one of the two, unless f' changes sign or the jump is large. There a search finds it.
        """
        (flux, speed), (other_flux, other_speed) = (self._evaluate(self.waves, s, values) for s in (behind, ahead))
        jump = ahead[0] - behind[0]
        result = np.where(jump >= 0, np.minimum(flux, other_flux), np.maximum(flux, other_flux))
        fastest = max(np.abs(speed).max(), np.abs(other_speed).max())
        large = np.abs(jump) > _LARGE_JUMP * (behind.max() - behind.min())
        if (chosen := np.nonzero((speed * other_speed < 0) | large))[0].size:
            local = {jet: np.broadcast_to(item, jump.shape)[chosen] for jet, item in values.items()}
            start, length = behind[0][chosen], jump[chosen]
            sign = np.where(length >= 0, 1.0, -1.0)
            between, speeds = self._evaluate(self.waves, [start + _SHARES * length], local)
            best = _SHARES[(sign * between).argmin(axis=0), 0]
            closer = (best + (2 * _SHARES - 1) * _SHARES[1]).clip(0, 1)
            result[chosen] = sign * (sign * self._evaluate(self.flux, [start + closer * length], local)[0]).min(axis=0)
            fastest = max(fastest, np.abs(speeds).max())
        return result[None], float(fastest)

    def _rusanov(self, behind: Array, ahead: Array, values: Values) -> tuple[Array, float]:
        """(f(uₗ) + f(uᵣ))/2 - s (uᵣ - uₗ)/2, with the speed s of the fastest wave on either side."""
        count = len(behind)
        one, other = (self._evaluate(self.waves, side, values) for side in (behind, ahead))
        speed = np.maximum(_spectral_radius(one[count:], count), _spectral_radius(other[count:], count))
        return (one[:count] + other[:count] - speed * (ahead - behind)) / 2, float(speed.max())

    def _speeds(self, state: Array, values: Values) -> Array:
        return _eigenvalues(self._evaluate(self.waves, state, values)[len(state) :], len(state))

    def _evaluate(self, program: Program, state: Sequence[Array] | Array, values: Values) -> Array:
        """The results, stacked. On a dry bed, q²/h is 0/0, which counts as 0."""
        results = program({**values, **dict(zip(self.fields, state, strict=True))})
        stacked = np.empty((len(results), *state[0].shape))
        for row, result in zip(stacked, results, strict=True):
            row[...] = result
        if len(state) > 1 and not np.isfinite(stacked.sum()):
            stacked[~np.isfinite(stacked) & (np.abs(state).max(axis=0) < 1e-100)] = 0.0
        return stacked


def _eigenvalues(entries: Array, count: int) -> Array:
    """Of the matrices whose entries, row by row, lie along the first axis; shape (..., count)."""
    matrices = np.moveaxis(np.nan_to_num(entries, posinf=0, neginf=0), 0, -1)
    return np.linalg.eigvals(matrices.reshape(*entries.shape[1:], count, count))


def _spectral_radius(entries: Array, count: int) -> Array:
    if count > 2:
        return np.abs(_eigenvalues(entries, count)).max(axis=-1)
    a, b, c, d = entries
    return np.abs(a + d) / 2 + np.sqrt(np.abs((a - d) ** 2 / 4 + b * c))
