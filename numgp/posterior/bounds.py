"""Draws of fields, held within constant bounds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from numgp.arrays import Array, stack
from numgp.problem.symbols import Jet


def within(bounds: Mapping[str, tuple[float, float]], draw: Callable[[Jet], Array], jets: Sequence[Jet]) -> Array:
    """Stack the draws of these jets. Where a field would pass a bound it lies on it, and its derivatives are zero."""
    draws = {jet: draw(jet) for jet in {*jets, *(Jet(jet.name) for jet in jets if jet.name in bounds)}}
    stacked = stack([draws[jet] for jet in jets])
    for row, jet in enumerate(jets):
        if jet.name in bounds:
            held = np.clip(draws[Jet(jet.name)], *bounds[jet.name])
            stacked[row] = np.where(held == draws[Jet(jet.name)], stacked[row], 0.0) if jet.by else held
    return stacked
