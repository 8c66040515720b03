"""Fourier features, in which a step works along an even periodic axis.

Each spline of such a mesh is a sum of as many waves as there are splines, and of fainter aliases. The step takes the
waves alone: 1, √2 cos θ, -√2 sin θ, √2 cos 2θ, ... Derivatives are then exact, and a product costs one transform.
"""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np
import scipy.fft
import scipy.fftpack

from numgp.arrays import Array
from numgp.engines.galerkin.grid.kronecker import Tiles
from numgp.engines.galerkin.grid.quadrature import Density, Quadrature
from numgp.splines import Axis

# With fewer features, a dense product is faster than a transform.
_TRANSFORMED = 40


def is_even_circle(axis: Axis) -> bool:
    widths = axis.widths
    return axis.periodic and axis.size == widths.size and bool(np.ptp(widths) < 1e-6 * widths[0])


class Waves(Quadrature):
    """The features at evenly spaced points, or at one end. A `uniform` block has the first alone."""

    def __init__(self, mesh_axis: Axis, uniform: bool, end: int | None, density: Density) -> None:
        super().__init__(mesh_axis, uniform, end, density)
        self.low, self.length = mesh_axis.breaks[0], np.ptp(mesh_axis.breaks)
        if end is None:
            count = scipy.fft.next_fast_len(int(density.waves * mesh_axis.size) + 1, real=True)
            self.points, self.weights = self.low + self.length * np.arange(count) / count, np.full(count, 1 / count)
        self.numbers = (np.arange(self.axis.size) + 1) // 2

    def matrix(self, order: int, scale: Array | None = None) -> Array:
        waves = np.exp(2j * np.pi * np.outer((self.points - self.low) / self.length, self.numbers))
        return (waves * self._phases * self._slopes**order).real * (1 if scale is None else scale[:, None])

    def pairs(self, test: int, other: Quadrature, trial: int, factor: Array | None = None) -> Tiles:
        if factor is not None:
            return super().pairs(test, other, trial, factor)
        if (key := (test, other.axis.degree, trial)) not in self._matrices:
            assert isinstance(other, Waves)
            if self.end is not None:
                matrix = self.matrix(test, self.weights).T @ other.matrix(trial)
            else:
                own, theirs = self._phases * self._slopes**test, other._phases * other._slopes**trial
                is_met = self.numbers[:, None] == other.numbers
                matrix = np.outer(own.conj(), theirs).real * is_met / np.where(other.numbers, 2, 1)
            self._matrices[key] = Tiles(matrix)
        return self._matrices[key]

    @cached_property
    def from_weights(self) -> Tiles:
        """The waves of each spline. Spline j is centred on break j - 2."""
        size, centres = self.axis.size, np.arange(self.axis.size) - (self.axis.degree - 1) / 2
        waves = np.exp(2j * np.pi * np.outer(self.numbers, centres) / size) * self._phases[:, None]
        return Tiles(waves.real * np.sinc(self.numbers / size)[:, None] ** (self.axis.degree + 1) / size)

    @cached_property
    def to_weights(self) -> Tiles:
        matrix = self.from_weights.matrix
        return Tiles(matrix.T / np.sum(matrix**2, axis=1))

    @cached_property
    def _phases(self) -> Array:
        return np.where(self.numbers, np.sqrt(2) * np.where(np.arange(self.axis.size) % 2, 1, 1j), 1)

    @cached_property
    def _slopes(self) -> Array:
        return 2j * np.pi * self.numbers / self.length

    def _tiles(self, order: int, is_test: bool) -> Tiles:
        if self.end is not None or self.axis.size < _TRANSFORMED:
            return super()._tiles(order, is_test)
        return _Transform(self, order, is_test)


class _Transform(Tiles):
    """From features to a derivative at the points, or its adjoint, by a real transform in FFTPACK's order."""

    def __init__(self, rule: Waves, order: int, is_test: bool) -> None:
        size, count = rule.axis.size, len(rule.points)
        self.rule, self.order, self.is_test = rule, order, is_test
        self.shape = (size, count) if is_test else (count, size)
        # An odd derivative turns each cosine into its sine, which the last of an even number lacks.
        packed = np.arange(size + (order % 2 and not size % 2))
        numbers, phases = (packed + 1) // 2, np.where(packed % 2, 1, 1j)
        shares = np.outer(np.where(numbers, phases.conj() / 2, 1), rule._phases * rule._slopes**order).real
        shares *= numbers[:, None] == rule.numbers
        self.shares = Tiles(shares.T * np.where(numbers, 2, 1) / count if is_test else shares * count)

    @cached_property
    def matrix(self) -> Array:  # type: ignore[override]
        return self.rule.matrix(self.order, self.rule.weights).T if self.is_test else self.rule.matrix(self.order)

    def along(self, array: Array, axis: int) -> Array:
        if not self.is_test:
            return scipy.fftpack.irfft(self.shares.along(array, axis), self.shape[0], axis, overwrite_x=True)
        if array.shape[axis] < self.shape[1]:
            return super().along(array, axis)
        kept = (..., slice(self.shares.shape[1]), *[slice(None)] * (-1 - axis))
        return self.shares.along(scipy.fftpack.rfft(array, axis=axis)[kept], axis)


waves = lru_cache(maxsize=64)(Waves)
