"""How large the fields and their band are, and so how large an error may be."""

from __future__ import annotations

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import DEFAULT_RTOL
from numgp.engines.galerkin.resolution import SplineResolution
from numgp.engines.galerkin.space import Space
from numgp.engines.galerkin.system import System

BAND_SHARE = 0.01
# A mesh's error moves fronts and seeds instabilities, and on one axis more splines cost little.
_MESH_SAFETY = {1: 0.07, 2: 0.15, 3: 0.7}


class ErrorScale:
    """Follows a run. Every array has one entry for each block."""

    def __init__(self, system: System, resolution: SplineResolution) -> None:
        tolerance = resolution.tolerance
        self.rtol, self.bands = tolerance.rtol, tolerance.bands
        safety = 0.3 if resolution.meshes.prefers_even else _MESH_SAFETY[len(system.evolution.space)]
        self._strictness = tolerance.in_time, tolerance.in_space * np.array([safety, max(safety, 0.3)])
        self._share = BAND_SHARE if system.is_linear else 3 * BAND_SHARE
        self._shifts = np.array([unknown.measured == 0 for unknown in system.unknowns])
        self.spread, self.band, self.rounding = np.zeros((3, len(self._shifts)))
        self._origin: Array | None = None
        self._moments = self._integrals = np.zeros((3, len(self._shifts)))
        self._elapsed = 0.0

    def measure(self, space: Space, time: float, columns: Array) -> Array:
        """From mean and test direction (size, 1 or 2): the field's shift, its variance in space, the band squared."""
        means = space.means(columns[:, :1])[:, 0] * self._shifts
        self._origin = means if self._origin is None else self._origin
        self.rounding = np.maximum(self.rounding, 1e-14 * np.abs(means))
        centred = columns[:, :2].copy()
        centred[:, 0] -= space.spread_out(means)
        norms = space.norms(centred)
        band = norms[:, 1] if columns.shape[1] > 1 else np.zeros_like(means)
        if self.bands is not None:
            band = self.bands.bands[self.bands.step_at(time)]
        return np.array([means - self._origin, norms[:, 0] ** 2, band**2])

    def record(self, sizes: Array, step: float) -> None:
        """Take in an accepted state, a step after the last."""
        self.spread, self.band = np.maximum(self.spread, _spread(sizes)), np.sqrt(sizes[2])
        moments = np.array([sizes[0], sizes[0] ** 2 + sizes[1], sizes[2]])
        self._integrals = self._integrals + step * (moments + self._moments) / 2
        self._moments, self._elapsed = moments, self._elapsed + step

    def anticipate(self, sizes: Array) -> None:
        """A field at rest has no scale yet, so let a trial step give it one."""
        self.spread = np.where(self.spread < 1e-3 * _spread(sizes), _spread(sizes), self.spread)
        self.band = np.where(self.band < 1e-3 * np.sqrt(sizes[2]), np.sqrt(sizes[2]), self.band)

    @property
    def in_time(self) -> Array:
        """The error that one step may make in the mean and in the test direction, shape (blocks, 2)."""
        return self._strictness[0] * self._allowed(self.spread, self.band) + 10 * self.rounding[:, None]

    @property
    def in_space(self) -> Array:
        """The same for one mesh."""
        return self._strictness[1] * self._allowed(self.spread, self.band) + self.rounding[:, None]

    def overall(self) -> tuple[Array, Array]:
        """The spread over space and time, and the error that the whole run may have, shape (blocks, 2)."""
        shift, square, band = self._integrals / (self._elapsed or 1.0)
        spread = np.sqrt(np.maximum(square - shift**2, 0))
        return spread, self._allowed(spread, np.sqrt(band)) + 1000 * self.rounding[:, None]

    def relative_band(self) -> float:
        """The widest band of a block over the whole run, relative to its spread."""
        band = np.sqrt(self._integrals[2] / (self._elapsed or 1.0))
        return float(np.max(band / np.maximum(self.overall()[0], 1e-300)))

    def _allowed(self, spread: Array, band: Array) -> Array:
        # A tangent that has outgrown the field says nothing of how coarse the mean may be.
        mean = (
            np.maximum(DEFAULT_RTOL * spread, BAND_SHARE * np.minimum(band, spread))
            if self.rtol is None
            else self.rtol * spread
        )
        return np.column_stack([mean, np.maximum(mean, min(self._share, 100 * (self.rtol or 1)) * band)])


def _spread(sizes: Array) -> Array:
    return np.sqrt(sizes[1] + sizes[0] ** 2 / 4)
