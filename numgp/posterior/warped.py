"""Fields that are a function of latent ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from numgp.arrays import Array, Points
from numgp.posterior.ansatz import Tree, evaluate, from_tree
from numgp.posterior.distribution import Posterior
from numgp.problem.symbols import Jet, jets, total_derivative


@dataclass(frozen=True, eq=False)
class Warped(Posterior):
    """Each field in `formulas` is that formula in the field of the same name in `base`."""

    base: Posterior
    formulas: Mapping[str, Tree]

    def draw(self, wanted: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        expressions = [
            reduce(
                lambda each, by: total_derivative(each, by, {}),
                jet.by,
                from_tree(self.formulas.get(jet.name, jet.name)),
            )
            for jet in wanted
        ]
        latent = sorted({jet for each in expressions for jet in jets(each)})
        draws = self.base.draw(latent, points, n, seed)
        return np.array(evaluate(expressions, dict(zip(latent, draws, strict=True)), draws[0].shape))
