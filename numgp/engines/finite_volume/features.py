"""The jumps and narrow features of a problem's formulas, as places at which a step or a quadrature must break."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Box
from numgp.inputs.formula_survey import merged, survey_formulas
from numgp.inputs.latents import Inputs
from numgp.problem.survey import Survey
from numgp.problem.symbols import Stepwise, names
from numgp.splines import gauss_rule

# A survey's intervals are about as wide as their feature. Steps of second order hold its mass to 1e-3 on so many parts.
_PARTS = 8


@dataclass(frozen=True, eq=False)
class Features:
    """Those of some `formulas` of the `inputs` in a `box`, along one `axis` of it."""

    formulas: Sequence[Expr]
    inputs: Inputs
    box: Box
    axis: str

    @cached_property
    def survey(self) -> Survey:
        return self._survey_at(self.inputs)

    def cuts(self, members: Inputs | None = None) -> Array:
        """Places inside the axis, between which the formulas are plain for all these members."""
        seen, (low, high) = self.survey, self.box[self.axis]
        if members is not None and self._move:
            seen = merged([self._survey_at(members.at(row)) for row in members.nominal])
        count = seen.breaks.size - 1
        parts = np.interp(np.arange(count * _PARTS * (count > 1)) / _PARTS, np.arange(count + 1), seen.breaks)
        cuts = np.union1d(seen.jumps, parts)
        return cuts[(cuts > low) & (cuts < high)]

    def _survey_at(self, inputs: Inputs) -> Survey:
        varying = [item for item in self.formulas if self._varies(item)]
        return survey_formulas(varying, inputs, self.box)[self.axis]

    def _varies(self, formula: Expr) -> bool:
        return any(self.axis in self.inputs.coordinates(name) for name in names(formula) if name in self.inputs)

    @cached_property
    def _move(self) -> bool:
        """Whether an uncertain scalar may set the place of a jump or of a narrow feature."""
        kind = sympy.Function if self.survey.breaks.size > 2 else Stepwise
        calls = (names(call) for formula in self.formulas for call in formula.atoms(kind))
        return any(self.axis in held and held & self.inputs.scalars.keys() for held in calls)


def cell_rule(edges: Array, cuts: Array) -> tuple[Array, Array, Array]:
    """Gauss points between the edges and the cuts, weights that sum to one in each cell, and the cell of each point."""
    pieces = np.union1d(edges, cuts)
    x, weights = gauss_rule(pieces, 3)
    cells = np.repeat(edges.searchsorted(pieces[:-1], side="right") - 1, 3)
    return x, weights / np.bincount(cells, weights)[cells], cells
