"""What ends a run before its time, though each single step goes well."""

from __future__ import annotations

import numpy as np

from numgp.engines.base import MOST_TRIALS, Discontinuity, StepFailure
from numgp.engines.galerkin.grid.grid_space import spline_integrals
from numgp.engines.galerkin.limits import Limits
from numgp.engines.galerkin.obstacles import BoundPassed
from numgp.engines.galerkin.pace import Pace
from numgp.engines.galerkin.ranges import Ranges
from numgp.engines.galerkin.resolution import WeakProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.spline_trajectory import StepPolynomial

# A test of the limits costs about as much as a trial, and a field crosses no more than a few intervals between two.
_BETWEEN_TESTS = 8
# A mesh whose widths differ by more than this has gathered at something.
_UNEVEN = 8
# Of the spread. A sound run changes by more than this in a few steps, and half of its trials have passed.
_STILL = 0.03
# Short runs need not pay for those moments.
_FIRST_MOMENTS = 128

_ON_A_JUMP = ". The rate jumps with a field, and the solution may have come to rest on that jump, as under dry friction"


class Lookout:
    """Follows the trials of one run. A pace says something only if the steps `are_adaptive`."""

    def __init__(self, problem: WeakProblem, inputs: Inputs, are_adaptive: bool) -> None:
        self.system, self.signs, self.inputs, self.are_adaptive = problem.system, problem.signs, inputs, are_adaptive
        self.pace, self.limits = Pace(inputs.span), Limits(self.system, inputs) if self.system.limits else None
        self.tried: StepPolynomial | None = None
        self.accepted: StepPolynomial | None = None
        self.moments = np.zeros(())

    def note(self, time: float, polynomial: StepPolynomial | None, refusal: str | None) -> None:
        """Take in a trial. Raise if the run shows a front that smooth splines cannot hold, or will never end."""
        self.tried, self.accepted = polynomial or self.tried, self.accepted if refusal else polynomial
        pace, signs = self.pace, self.signs
        is_due = pace.note(time, refusal) and self.are_adaptive
        if pace.trials > MOST_TRIALS.get():
            raise StepFailure("it takes far more steps than the run before")
        if self.limits and self.accepted and pace.trials % _BETWEEN_TESTS == 0:
            self.limits.check(self.accepted)
        if is_due and signs and self.tried and (pace.chatters or pace.is_slow):
            ranges = self._ranges(self.tried)
            if pace.is_hopeless or signs.show_switch(ranges) or (pace.is_slow and signs.show_degeneracy(ranges)):
                raise Discontinuity("the solution has a front there that is too sharp for smooth splines")
        if is_due and pace.trials >= _FIRST_MOMENTS and pace.has_stalled(self._is_still()):
            raise StepFailure(pace.verdict() + self._whereabouts() + _ON_A_JUMP * self.system.has_jumps)

    def final_cause(self, cause: BaseException | None) -> BaseException | None:
        """Why the run has ended, if not at its end.

        One in the tails of its inputs may fail for good reasons, and hands on only with a sign of a front.
        """
        if isinstance(cause, BoundPassed):
            return cause
        if self.signs and cause:
            is_rough = self.inputs.latents is None or (self.tried and self.signs.show_corner(self._ranges(self.tried)))
            return Discontinuity(str(cause)) if is_rough else cause
        try:
            if self.limits and self.accepted:
                self.limits.check(self.accepted)
        except StepFailure as failure:
            return failure
        return cause

    def _is_still(self) -> bool:
        """Whether the mean and the spread of each block are as they were when this was last asked."""
        if self.accepted is None:
            return True
        mesh, values, rows = self.accepted.mesh, self.accepted.values[:, -1, 0], []
        for block, part in enumerate(self.system.blocks.slices(mesh)):
            shares = spline_integrals(self.system.blocks.axes(block, mesh))
            rows.append((mean := shares @ values[part], np.sqrt(shares @ (values[part] - mean) ** 2)))
        before, self.moments = self.moments, np.array(rows)
        return bool(np.all(np.abs(self.moments - before) <= _STILL * self.moments[:, 1:] + 1e-9 * np.abs(self.moments)))

    def _ranges(self, polynomial: StepPolynomial) -> Ranges:
        """What the fields span at the end of a step."""
        system, (axis,) = self.system, polynomial.mesh
        values = axis.evaluate(polynomial.values[:, -1, 0].reshape(-1, axis.size).T, axis.edges)
        return Ranges.spanning(system.evolution, self.inputs, dict(zip(system.index, values.T, strict=True))).padded

    def _whereabouts(self) -> str:
        pairs = zip(self.system.evolution.space, self.tried.mesh if self.tried else (), strict=False)
        places = [
            f"{name} = {axis.edges[axis.widths.argmin()]:.4g}"
            for name, axis in pairs
            if _UNEVEN * axis.widths.min() < axis.widths.max()
        ]
        return f". The solution is roughest near {', '.join(places)}" if places else ""
