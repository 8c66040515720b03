"""Readings of a function and of its derivatives."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from numgp.arrays import Array, Orders
from numgp.errors import InputError
from numgp.gp.process import basis


@dataclass(frozen=True)
class Readings:
    """values_i = sum over terms of coefficient_i * D^orders f(points_i) + noise_i.

    `points` is (n, d) and `values` (n,). `noise_std` is (n,), with zeros for exact values, or None to learn one.
    """

    points: Array
    terms: Mapping[Orders, Array | float]
    values: Array
    noise_std: Array | None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_exact(self) -> bool:
        return self.noise_std is not None and not self.noise_std.any()

    def select(self, rows: Array) -> Readings:
        """Some of the readings, with one coefficient and one noise for each."""

        def pick(column: Array | float) -> Array:
            return np.broadcast_to(np.asarray(column, float), len(self))[rows]

        terms = {orders: pick(coefficient) for orders, coefficient in self.terms.items()}
        noise_std = None if self.noise_std is None else pick(self.noise_std)
        return Readings(np.asarray(self.points, float)[rows], terms, pick(self.values), noise_std)

    def gain(self, box: Array) -> Array:
        """How large each reading is for a field of size 1 that varies over a quarter of the box."""
        lengths = np.ptp(box, axis=1) / 4
        gain = sum((np.abs(c) / np.prod(lengths**orders) for orders, c in self.terms.items()), np.zeros(len(self)))
        return np.where(gain > 0, gain, gain.max(initial=0) or 1.0)

    def of_trend(self, box: Array) -> Array:
        """The readings (n, 1 + d) of each function in `trend`."""
        return np.sum([np.reshape(c, (-1, 1)) * trend(self.points, box, o) for o, c in self.terms.items()], axis=0)

    def of_splines(self, knots: Sequence[Array]) -> sparse.csr_array:
        """The readings (n, m) of each B-spline."""
        return reduce(operator.add, (basis(knots, self.points, o, c) for o, c in self.terms.items()))


def trend(points: Array, box: Array, orders: Orders = ()) -> Array:
    """D^orders of the constant 1 and of each coordinate, in quarters of the box from its middle: (n, 1 + d)."""
    lengths = np.ptp(box, axis=1) / 4
    if not any(orders):
        return np.column_stack([np.ones(len(points)), (points - box.mean(axis=1)) / lengths])
    return np.tile(np.append(0, (sum(orders) == 1) * np.array(orders) / lengths), (len(points), 1))


def tidy(readings: Readings) -> Readings:
    """The readings in an order of their own, so that the given one cannot matter, and each exact one only once."""
    return readings.select(tidy_rows(readings))


def tidy_rows(readings: Readings) -> Array:
    readings = readings.select(np.arange(len(readings)))
    what = np.column_stack([readings.points, *readings.terms.values()])
    noise_std = np.ones(len(readings)) if readings.noise_std is None else readings.noise_std
    order = np.lexsort([readings.values, noise_std, *what.T[::-1]])
    values, what = readings.values[order], what[order]
    repeated = np.all(what[1:] == what[:-1], axis=1) & (noise_std[order][1:] == 0)
    for index in np.flatnonzero(repeated & (np.diff(values) > 1e-4 * np.ptp(values)))[:1]:
        raise InputError(
            f"The readings contradict each other: expected one exact value at {readings.points[order[index]].tolist()}"
            f", received {values[index]:g} and {values[index + 1]:g}. Give their noise_std, or None to learn it."
        )
    return order[np.append(True, ~repeated)]
