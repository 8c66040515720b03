"""Draws of one field on one axis moved to the nearest monotone spline, at a cost linear in the number of knots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.optimize import isotonic_regression

from numgp.arrays import Array, Points
from numgp.posterior.distribution import Posterior
from numgp.problem.symbols import Jet
from numgp.splines import Axis


@dataclass(frozen=True, eq=False)
class Monotone(Posterior):
    """The slope of `field` along the `coordinate` lies within `slopes`, of which one is infinite, and its value within
    `values`. Each weight of a draw on the `axis` moves in units of its `std`, by isotonic regression."""

    base: Posterior
    field: str
    coordinate: str
    axis: Axis
    std: Array
    slopes: tuple[float, float]
    values: tuple[float, float]

    @property
    def members(self) -> int:
        return 256

    def draw(self, wanted: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        rest = [jet for jet in wanted if jet.name != self.field]
        found = dict(zip(rest, self.base.draw(rest, points, n, seed), strict=True)) if rest else {}
        for jet in (jet for jet in wanted if jet.name == self.field):
            if (n, seed) not in self._last:
                (draws,) = self.base.draw([Jet(self.field)], {self.coordinate: self.axis.sites}, n, seed)
                self._last.clear()
                self._last[n, seed] = self.nearest(through(self.axis, draws.T))
            found[jet] = self.axis.evaluate(self._last[n, seed], points[self.coordinate], len(jet.by)).T
            found[jet] = found[jet] if jet.by else found[jet].clip(*self.values)
        return np.array([found[jet] for jet in wanted])

    def centre(self, wanted: Sequence[Jet], points: Points) -> Array | None:
        return None if any(jet.name == self.field for jet in wanted) else self.base.centre(wanted, points)

    def nearest(self, weights: Array) -> Array:
        """For weights (size, n). Those of a line are its values at the sites."""
        rises = bool(np.isfinite(self.slopes[0]))
        line = self.slopes[0 if rises else 1] * (self.axis.sites - self.axis.sites[0])
        moved = [isotonic_regression(each - line, weights=self.std**-2, increasing=rises).x for each in weights.T]
        return np.ascontiguousarray(np.clip(moved + line, *self.values).T)

    @cached_property
    def _last(self) -> dict[tuple[int, int | None], Array]:
        return {}


def through(axis: Axis, values: Array) -> Array:
    """The weights (size, n) of the splines that take these values (size, n) at the sites."""
    return np.ascontiguousarray(scipy.interpolate.make_interp_spline(axis.sites, values, axis.degree, axis.knots).c)
