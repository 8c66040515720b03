"""Format version 1: the error of a run on cells, as such a file gives it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from numgp.arrays import Array
from numgp.posterior.cell_error import CellError

_WAVELENGTH, _REACH, _LEEWAY = 10, 19, 3


@dataclass(frozen=True, eq=False)
class Ripple(CellError):
    """A wave of the size `values` that keeps the integral. `extremes` says how far it may pass the nearby ones."""

    values: Array
    extremes: Array

    def perturbed(self, averages: Array, knot: int, name: str, scores: Array) -> Array:
        part, mode = self.partition.slices[name], "wrap" if self.partition.periodic else "nearest"
        phases = 2 * np.pi / _WAVELENGTH * np.arange(len(averages))
        wave = self.values[knot, part, None] * (np.column_stack([np.cos(phases), np.sin(phases)]) @ scores.T)
        slack = _LEEWAY * self.extremes[knot, part, None]
        low = scipy.ndimage.minimum_filter1d(averages, _REACH, axis=0, mode=mode) - slack
        high = scipy.ndimage.maximum_filter1d(averages, _REACH, axis=0, mode=mode) + slack
        change = (averages + wave).clip(low, high).clip(*self.bounds.get(name, (-np.inf, np.inf))) - averages
        parts = np.array([change.clip(min=0), change.clip(max=0)])
        totals = np.abs(parts.sum(axis=1, keepdims=True))
        return averages + (parts * (totals.min(axis=0) / np.where(totals > 0, totals, 1))).sum(axis=0)
