"""The jumps and narrow features of a problem's formulas, as places at which a step or a quadrature must break."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Box, bisected
from numgp.inputs.formula_survey import merged, survey_formulas
from numgp.inputs.latents import Inputs
from numgp.problem.program import Program
from numgp.problem.survey import Survey
from numgp.problem.symbols import Jet, Less, Stepwise, Where, names, solved_for
from numgp.splines import gauss_rule

# A survey's intervals are about as wide as their feature. Steps of second order hold its mass to 1e-3 on so many parts.
_PARTS = 8
# So many even cuts cost less than a survey of each member.
_EVEN_CUTS = 1024
# So many samples of a switch also cost less than those surveys, and so many halvings then find it to rounding.
_MOST_SAMPLES, _HALVINGS = 50_000, 50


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
        cuts, (low, high) = _cuts_of(self.survey), self.box[self.axis]
        if members is not None:
            cuts = np.union1d(cuts, self._uncertain_cuts(members))
        return cuts[(cuts > low) & (cuts < high)]

    def _uncertain_cuts(self, members: Inputs) -> Array:
        """The cuts of features whose place an uncertain scalar sets. A survey of each member is the last resort."""
        breaks, roots = self.survey.breaks, self._roots
        has_peaks = breaks.size > 2 and any(not isinstance(call, (Stepwise, Where)) for call in self._uncertain_calls)
        count = has_peaks * round(_PARTS * np.ptp(breaks) / np.diff(breaks).min())
        if roots is None and not has_peaks and (switches := self._switches(members)) is not None:
            return switches
        if roots is None or count > _EVEN_CUTS:
            return _cuts_of(merged([self._survey_at(members.at(row)) for row in members.nominal]))
        jumps = roots({jet: members.at_points(jet, {self.axis: np.zeros(1)}) for jet in roots.inputs})
        return np.concatenate([np.linspace(breaks[0], breaks[-1], count + 1), *map(np.ravel, jumps)])

    def _switches(self, members: Inputs) -> Array | None:
        """Those that recur, as a signal's do, by bisection for all members at once. None if they lie too close."""
        calls, gaps = [item for item in self._uncertain_calls if isinstance(item, Stepwise)], np.diff(self.survey.jumps)
        low, high = self.box[self.axis]
        if gaps.size < 2 or (count := round(_PARTS * (high - low) / gaps.min())) > _MOST_SAMPLES:
            return None
        if any(names(item) - {self.axis, *self.inputs.scalars} for item in calls):
            return None
        place, line = Jet(self.axis), np.linspace(low, high, count + 1)

        def changes(program: Program) -> Array:
            scalars = {jet: members.at_points(jet, {self.axis: line[:1]}) for jet in program.inputs if jet != place}
            (values,) = program({**scalars, place: line})
            rows, columns = np.nonzero(np.diff(values))
            own, before = {jet: item[rows, 0] for jet, item in scalars.items()}, values[rows, columns]
            return bisected(
                lambda at: program({**own, place: at})[0] == before, line[columns], line[columns + 1], _HALVINGS
            )

        found = np.concatenate([changes(Program([item])) for item in calls])
        return merged([Survey(found, np.array([low, high]))]).jumps

    def _survey_at(self, inputs: Inputs) -> Survey:
        varying = [item for item in self.formulas if self._varies(item)]
        return survey_formulas(varying, inputs, self.box)[self.axis]

    def _varies(self, formula: Expr) -> bool:
        return any(self.axis in self.inputs.coordinates(name) for name in names(formula) if name in self.inputs)

    @cached_property
    def _uncertain_calls(self) -> list[Expr]:
        calls = (call for formula in self.formulas for call in formula.atoms(sympy.Function))
        return [call for call in calls if self.axis in names(call) and names(call) & self.inputs.scalars.keys()]

    @cached_property
    def _roots(self) -> Program | None:
        """The places of the uncertain switches as formulas of the scalars, if each can be solved for its place."""
        roots = [
            solved_for(call.args[0] - call.args[1], Jet(self.axis)) if isinstance(call, Less) else None
            for call in self._uncertain_calls
            if isinstance(call, Stepwise) and names(call) <= {self.axis, *self.inputs.scalars}
        ]
        return None if None in roots else Program(roots)


def _cuts_of(survey: Survey) -> Array:
    """Its jumps, and its intervals in parts, unless the whole axis is the only one."""
    count = survey.breaks.size - 1
    shares = np.arange(count * _PARTS * (count > 1)) / _PARTS
    return np.union1d(survey.jumps, np.interp(shares, np.arange(count + 1), survey.breaks))


def cell_rule(edges: Array, cuts: Array) -> tuple[Array, Array, Array]:
    """Gauss points between the edges and the cuts, weights that sum to one in each cell, and the cell of each point."""
    pieces = np.union1d(edges, cuts)
    x, weights = gauss_rule(pieces, 3)
    cells = np.repeat(edges.searchsorted(pieces[:-1], side="right") - 1, 3)
    return x, weights / np.bincount(cells, weights)[cells], cells
