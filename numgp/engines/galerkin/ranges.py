"""The values that the fields take, as far as they are known, and what formulas do along them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.problem.evolution import Evolution
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, jets, solved_for

# The start and the side values are sampled at so many points. What these miss, a run finds later.
_SAMPLES = 1025
# From one of them to the next, as a share of the range. A start that rises as a root does is as steep.
_JUMP = 0.05
# A run that cannot get over a switch comes to rest far closer to it than this share of the range.
_AHEAD = 0.01
# Coefficients are tried at these shares of the axis, which lie in different layers if there are a few.
_PLACES = np.array([0.03, 0.37, 0.63, 0.97])


@dataclass(frozen=True)
class Ranges:
    """The least and the greatest value of some fields. Any other counts as zero."""

    evolution: Evolution
    inputs: Inputs
    ends: Mapping[str, tuple[float, float]]

    @classmethod
    def spanning(cls, evolution: Evolution, inputs: Inputs, values: Mapping[str, Array]) -> Ranges:
        finite = {name: own[np.isfinite(own)] for name, own in values.items()}
        return cls(
            evolution, inputs, {name: (float(own.min()), float(own.max())) for name, own in finite.items() if own.size}
        )

    @classmethod
    def of(cls, ivp: InitialValueProblem) -> Ranges:
        """Those of the start, and of the values that conditions give the fields in the course of the run."""
        assert isinstance(ivp.dynamics, Evolution)
        return cls.spanning(ivp.dynamics, ivp.inputs, _given(ivp, np.linspace(*ivp.inputs.span, _SAMPLES)))

    @property
    def padded(self) -> Ranges:
        """With the values that a field is about to reach."""
        ends = {
            name: (low - _AHEAD * (high - low), high + _AHEAD * (high - low)) for name, (low, high) in self.ends.items()
        }
        return replace(self, ends=ends)

    def along(self, formulas: Sequence[Expr], count: int, name: str | None = None) -> Array:
        """Shape (formulas, places, count), as this field or else all go from their least value to their greatest.

        The others are in the middle of their range, and a gradient is that of a line across the range.
        """
        ((axis, (low, high)),), program = self.evolution.domain.items(), Program(formulas)
        points = {axis: low + (high - low) * _PLACES[:, None], TIME: np.mean(self.inputs.span, keepdims=True)}

        def values(jet: Jet) -> Array | float:
            if jet.name in self.inputs:
                return self.inputs.at_points(jet, points)
            least, most = self.ends.get(jet.name, (0.0, 0.0))
            if jet.by:
                return np.float64((most - least) / (high - low) ** len(jet.by))
            return np.linspace(least, most, count) if name in (None, jet.name) else np.float64((least + most) / 2)

        results = program({jet: values(jet) for jet in program.inputs})
        return np.reshape([np.broadcast_to(item, (_PLACES.size, count)) for item in results], (-1, _PLACES.size, count))


def starts_with_jump(ivp: InitialValueProblem) -> bool:
    """Within the start, or between it and a side value."""
    lines = _given(ivp, np.array(ivp.inputs.span[:1])).values()
    return any(
        np.abs(np.diff(line)).max(initial=0) > _JUMP * np.ptp(line) + 1e-9 * np.abs(line).max() for line in lines
    )


def _given(ivp: InitialValueProblem, times: Array) -> dict[str, Array]:
    """For each field: its values on the lower side at these times, its start, and its values on the upper side."""
    evolution, inputs, start = ivp.dynamics, ivp.inputs, ivp.bounded_start
    ((axis, ends),) = evolution.domain.items()
    points = {axis: np.linspace(*ends, _SAMPLES), TIME: times[:1]}
    found = dict(zip(start, inputs.evaluate(list(start.values()), points), strict=True))
    for side in evolution.conditions:
        held = [jet for jet in jets(side.relation.residual) if jet.name in evolution.unknowns]
        if len(held) == 1 and not held[0].by and (value := solved_for(side.relation.residual, held[0])) is not None:
            name = held[0].name
            values = inputs.evaluate([value], {axis: np.array([ends[side.end]]), TIME: times})[0]
            parts = [values.clip(*evolution.bounds.get(name, (-np.inf, np.inf))), found.get(name, np.empty(0))]
            found[name] = np.concatenate(parts[:: 1 - 2 * side.end])
    return found
