"""The noise of a set of readings: white, and for sensors that are read in series also with a part that passes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from numgp.arrays import Array
from numgp.gp.training import lapack_result
from numgp.inference.observations import Observed


@dataclass(frozen=True, eq=False)
class Noise:
    """In the `units` of the readings. Each sensor adds an Ornstein–Uhlenbeck process, `ratio` times a typical unit.

    Along the readings of a sensor, y_i - decay_i y_(i-1) has a tridiagonal covariance C Cᵀ. So W = C⁻¹B whitens them,
    with two bidiagonal matrices.
    """

    observed: Observed
    ratio: float = 0.0
    memory: float = 1.0

    @property
    def passing(self) -> float:
        return self.ratio * float(np.median(self.observed.units))

    @property
    def log_determinant(self) -> float:
        """Of W⁻¹."""
        return float(np.log(self._bands[0] if self.ratio else self.observed.units).sum())

    def whitened(self, rows: Array) -> Array:
        """W times rows (readings, k). Each stays in the place of its reading."""
        if not self.ratio:
            return rows / self.observed.units[:, None]
        changes = rows[self._order]
        changes[1:] -= self._decay[1:, None] * changes[:-1]
        return _solve_bidiagonal(self._bands, changes, "N")[self._ranks]

    def transposed(self, rows: Array) -> Array:
        """Wᵀ times rows."""
        if not self.ratio:
            return self.whitened(rows)
        solved = _solve_bidiagonal(self._bands, rows[self._order], "T")
        solved[:-1] -= self._decay[1:, None] * solved[1:]
        return solved[self._ranks]

    def by_window(
        self, rows: Mapping[int, tuple[Array, Array]], links: Sequence[Array | None]
    ) -> Iterator[tuple[int, Array, Array]]:
        """Whiten derivatives that are given window by window. Of earlier readings, they keep what the links do."""
        if not self.ratio:
            yield from ((key, own, block / self.observed.units[own, None]) for key, (own, block) in rows.items())
            return
        sensors, bands, decay = self.observed.layout.numbers, self._bands, np.append(self._decay, 0)
        carried = np.zeros((sensors.max() + 1, 0))
        for window in range(min(rows, default=0), max(rows, default=-1) + 1):
            if window in rows:
                chosen, block = (item[self._ranks[rows[window][0]].argsort()] for item in rows[window])
                ranks, own = self._ranks[chosen], sensors[chosen]
                carried = np.pad(carried, ((0, 0), (0, block.shape[1] - carried.shape[1])))
                is_last = np.diff(own, append=-1) != 0
                changes = block - np.where(
                    np.roll(is_last, 1)[:, None], carried[own], decay[ranks, None] * np.roll(block, 1, axis=0)
                )
                white = _solve_bidiagonal(bands[:, ranks] * [np.ones(ranks.size), ~is_last], changes, "N")
                carried[own[is_last]] = (decay[ranks + 1, None] * block + bands[1, ranks, None] * white)[is_last]
                yield window, chosen, white
            if (link := links[window]) is not None:
                carried = carried @ link[: carried.shape[1]]

    @cached_property
    def _order(self) -> Array:
        return self.observed.layout.order

    @cached_property
    def _ranks(self) -> Array:
        return self._order.argsort()

    @cached_property
    def _decay(self) -> Array:
        return np.exp(-self.observed.layout.gaps / self.memory)

    @cached_property
    def _bands(self) -> Array:
        """Those of C."""
        white, decay = self.observed.units[self._order] ** 2, self._decay
        diagonal = white + decay**2 * np.roll(white, 1) + self.passing**2 * (1 - decay**2)
        return lapack_result(*lapack.dpbtrf(np.array([diagonal, -np.roll(decay, -1) * white]), lower=True))


def _solve_bidiagonal(bands: Array, rows: Array, transposition: str) -> Array:
    # Without columns, SciPy's dtbtrs writes outside its arrays.
    return lapack_result(*lapack.dtbtrs(bands, rows, uplo="L", trans=transposition)) if rows.size else rows
