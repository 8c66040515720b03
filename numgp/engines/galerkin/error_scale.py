"""How large the fields and their band are, and so how large an error may be."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import DEFAULT_RTOL
from numgp.engines.galerkin.resolution import SplineResolution
from numgp.engines.galerkin.stepper import Allowed, Moments
from numgp.engines.galerkin.system import System

BAND_SHARE = 0.01
# A mesh's error moves fronts and seeds instabilities, and on one axis more splines cost little.
_MESH_SAFETY = {1: 0.07, 2: 0.15, 3: 0.7}


class BlockScale:
    """One block so far: its largest `spread`, its latest `band`, and the `rounding` below which errors mean nothing."""

    def __init__(self) -> None:
        self.spread = self.band = self.rounding = 0.0
        self._origin: float | None = None
        self._latest = self._integrals = (0.0, 0.0, 0.0)
        self._elapsed = 0.0

    def record(self, moments: Moments, step: float) -> None:
        """Take in an accepted state, a step after the last."""
        (shift, spread), (_, variance, band) = self._shift_and_spread(moments), moments
        self.spread, self.band = max(self.spread, spread), math.sqrt(band)
        (a, b, c), (x, y, z), self._latest = self._integrals, self._latest, (shift, shift * shift + variance, band)
        self._integrals = a + step * (x + shift) / 2, b + step * (y + self._latest[1]) / 2, c + step * (z + band) / 2
        self._elapsed += step

    def anticipate(self, moments: Moments) -> None:
        """A field at rest has no scale yet, so let a trial step give it one."""
        spread, band = self._shift_and_spread(moments)[1], math.sqrt(moments[2])
        self.spread = spread if self.spread < 1e-3 * spread else self.spread
        self.band = band if self.band < 1e-3 * band else self.band

    def overall(self) -> tuple[float, float]:
        """The spread and the band over space and time."""
        shift, square, band = (integral / (self._elapsed or 1.0) for integral in self._integrals)
        return math.sqrt(max(square - shift * shift, 0)), math.sqrt(band)

    def _shift_and_spread(self, moments: Moments) -> tuple[float, float]:
        mean, variance, _ = moments
        self._origin = mean if self._origin is None else self._origin
        self.rounding, shift = max(self.rounding, 1e-14 * abs(mean)), mean - self._origin
        return shift, math.sqrt(variance + shift * shift / 4)


class ErrorScale:
    """Follows a run. `in_time` is the error that one step may make, and `in_space` that of one mesh."""

    def __init__(self, system: System, resolution: SplineResolution) -> None:
        tolerance = resolution.tolerance
        self.rtol, self._bands, self.blocks = tolerance.rtol, tolerance.bands, [BlockScale() for _ in system.unknowns]
        safety = 0.3 if resolution.meshes.prefers_even else _MESH_SAFETY[len(system.evolution.space)]
        self._strictness = tolerance.in_time, tolerance.in_space * safety, tolerance.in_space * max(safety, 0.3)
        self._share = min(BAND_SHARE if system.is_linear else 3 * BAND_SHARE, 100 * (self.rtol or 1))
        self.in_time: Allowed = ()
        self.in_space: Allowed = ()
        self._update()

    def record(self, moments: Sequence[Moments], time: float, step: float) -> None:
        for block, item in zip(self.blocks, self._with_bands(moments, time), strict=True):
            block.record(item, step)
        self._update()

    def anticipate(self, moments: Sequence[Moments], time: float) -> None:
        for block, item in zip(self.blocks, self._with_bands(moments, time), strict=True):
            block.anticipate(item)
        self._update()

    def allow_rounding(self, sizes: Array) -> None:
        for block, size in zip(self.blocks, sizes.tolist(), strict=True):
            block.rounding = max(block.rounding, size)
        self._update()

    @property
    def rounding(self) -> Array:
        return np.array([block.rounding for block in self.blocks])

    def overall(self) -> tuple[Array, Array]:
        """The spread over space and time, and the error that the whole run may have, shape (blocks, 2)."""
        sizes = [block.overall() for block in self.blocks]
        return np.array(sizes)[:, 0], np.array([self._allowed(*item) for item in sizes]) + 1000 * self.rounding[:, None]

    def relative_band(self) -> float:
        """The widest band of a block over the whole run, relative to its spread."""
        return max(band / max(spread, 1e-300) for spread, band in map(BlockScale.overall, self.blocks))

    def _with_bands(self, moments: Sequence[Moments], time: float) -> Sequence[Moments]:
        """A run that carries no band takes that of an earlier one."""
        if self._bands is None:
            return moments
        bands = self._bands.bands[self._bands.step_at(time)]
        return [(mean, variance, band * band) for (mean, variance, _), band in zip(moments, bands, strict=True)]

    def _update(self) -> None:
        (in_time, of_mean, of_band), steps, meshes = self._strictness, [], []
        for block in self.blocks:
            (mean, band), floor = self._allowed(block.spread, block.band), block.rounding
            steps.append((in_time * mean + 10 * floor, in_time * band + 10 * floor))
            meshes.append((of_mean * mean + floor, of_band * band + floor))
        self.in_time, self.in_space = steps, meshes

    def _allowed(self, spread: float, band: float) -> tuple[float, float]:
        # A tangent that has outgrown the field says nothing of how coarse the mean may be.
        mean = self.rtol * spread if self.rtol else max(DEFAULT_RTOL * spread, BAND_SHARE * min(band, spread))
        return mean, max(mean, self._share * band)
