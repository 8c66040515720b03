"""The equations of the stages of one step, as functions of rows, and their solution under a preconditioner."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.grid.anderson import Unsettled, fixed_point
from numgp.engines.galerkin.grid.operators import Operator, Sides, side_values
from numgp.engines.galerkin.grid.stages import Stages
from numgp.engines.galerkin.grid.weak_form import Sample, WeakForm


@dataclass(frozen=True)
class StageEquations:
    """M x_i - Σ_j a_ij rate(x_j) = right_i, where blocks that do not evolve have no sum; and violation(x) = 0."""

    form: WeakForm
    a: Array
    right: Array | float
    rate: Callable[[Array], Array]
    violation: Callable[[Array], Sides]

    def residual(self, rows: Array) -> Array:
        return self.form.mass(-rows, mix_rates(self.form, self.a, self.rate(rows)) + self.right)

    def missing(self, rows: Array) -> Sides:
        space, items = self.form.space, self.form.terms.constraints.items
        pairs = zip(self.violation(rows), items, strict=True)
        return [np.broadcast_to(-each, rows.shape[:2] + space.shape(item.region)) for each, item in pairs]

    def correction(self, stages: Stages, rows: Array) -> Array:
        return stages.correction(rows, self.residual, self.missing)

    @classmethod
    def about(cls, sample: Sample, a: Array) -> StageEquations:
        """Those of a deviation from a state."""
        space, (rate, constraints) = sample.form.space, sample.form.linearise(sample)
        return cls(sample.form, a, 0.0, Operator(space, rate), partial(side_values, space, constraints))

    def with_forcing(self, right: Array, data: Sides) -> StageEquations:
        """With this right side, and with these data added to the violation."""
        return replace(self, right=right, violation=lambda rows: list(map(np.add, self.violation(rows), data)))

    def solve(self, stages: Stages, start: Array, allowed: Callable[[Array], Array]) -> Array:
        """`allowed` gives the error (k, blocks) that may remain at some rows. Rounding may leave more."""
        space, correction = self.form.space, partial(self.correction, stages)
        if stages.origin.is_exact:
            return start + correction(start)

        def limits(rows: Array) -> Array:
            return allowed(rows) / stages.understates

        try:
            return fixed_point(space, correction, start, limits, stages.patience)
        except Unsettled as stall:
            if (rows := stall.rows) is None:
                raise
            if np.all(space.largest(correction(rows)) <= limits(rows) + space.largest(self.noise(stages, rows))):
                return rows
            raise

    def left_by(self, stages: Stages) -> float:
        """The share of a random error that a correction leaves, once a first has rid it of what is free or fixed."""
        space = self.form.space
        is_own = space.per_weight(np.isin(range(len(space.slices)), self.form.terms.rows))
        error = self.correction(stages, np.random.default_rng(0).standard_normal((1, len(self.a), space.size)) * is_own)
        return float(np.linalg.norm(error + self.correction(stages, error)) / np.linalg.norm(error))

    def noise(self, stages: Stages, rows: Array) -> Array:
        """Ten times what a correction changes by when the last digits of the rows do."""
        moved = rows * (1 + 2 * np.finfo(float).eps * np.random.default_rng(0).choice([-1.0, 1.0], rows.shape))
        return 10 * (self.correction(stages, moved) - self.correction(stages, rows))


def mix_rates(form: WeakForm, a: Array, rates: Array) -> Array:
    """dt Σ_j a_ij f_j on the blocks that evolve, and f_i on the others."""
    result = a @ rates
    for unknown, part in zip(form.system.unknowns, form.space.slices, strict=True):
        if not unknown.evolves:
            result[..., part] = rates[..., part]
    return result
