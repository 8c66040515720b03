"""Whether a run on lumped splines has stayed where its guarded formulas are the user's own."""

from __future__ import annotations

import numpy as np

from numgp.engines.base import StepFailure
from numgp.engines.galerkin.system import System
from numgp.inputs.latents import Inputs
from numgp.posterior.spline_trajectory import StepPolynomial
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, names

# Of its largest value so far. The error of a step takes a field a little past the zero on which it comes to rest.
_UNDERSHOOT = 0.03


class Limits:
    """Follows one run."""

    def __init__(self, system: System, inputs: Inputs) -> None:
        self.system, self.inputs, self.program = system, inputs, Program(system.limits)
        self.sizes = np.zeros(len(system.limits))

    def check(self, polynomial: StepPolynomial) -> None:
        system, (axis,), (coordinate,) = self.system, polynomial.mesh, self.system.evolution.space
        ends = dict(zip(map(Jet, system.index), polynomial.values[:, -1, 0].reshape(-1, axis.size), strict=True))
        points = {coordinate: axis.breaks[: axis.size], TIME: np.array([polynomial.start + polynomial.step])}
        known = {jet: self.inputs.at_points(jet, points) for jet in self.program.inputs if jet not in ends}
        for number, (limit, values) in enumerate(zip(system.limits, self.program(ends | known), strict=True)):
            self.sizes[number] = max(self.sizes[number], values.max())
            if values[worst := values.argmin()] < -_UNDERSHOOT * self.sizes[number] < 0:
                state = ", ".join(f"{jet} = {own[worst]:.3g}" for jet, own in ends.items() if jet.name in names(limit))
                raise StepFailure(
                    f"{state} at {coordinate} = {axis.breaks[worst]:.4g} is {system.limits[limit]}. "
                    "Say with where(...) what holds beyond, or add a bound"
                )
