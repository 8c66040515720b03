"""Format version 1: the band of normalised readings, which such a file gives as draws scaled about their mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from numgp.arrays import Array, Points
from numgp.posterior.distribution import Posterior
from numgp.posterior.projected import mean_of
from numgp.problem.symbols import Jet


@dataclass(frozen=True, eq=False)
class Widened(Posterior):
    """`base`, with the band of some fields times their `factors`."""

    base: Posterior
    factors: Mapping[str, float]

    def draw(self, wanted: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        mean, factors = self.centre(wanted, points)[:, None], [self.factors.get(jet.name, 1.0) for jet in wanted]
        return mean + np.reshape(factors, (-1, 1, 1)) * (self.base.draw(wanted, points, n, seed) - mean)

    def centre(self, wanted: Sequence[Jet], points: Points) -> Array:
        return mean_of(self.base, wanted, points)


def widen(base: Posterior, factors: Mapping[str, float]) -> Posterior:
    factors = {name: factor for name, factor in factors.items() if factor != 1}
    return Widened(base, factors) if factors else base
