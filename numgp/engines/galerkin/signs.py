"""The signs of a front that smooth splines cannot hold: what the formulas do over the values that the fields span."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.galerkin.ranges import Ranges
from numgp.engines.galerkin.system import KINKS, split_fluxes
from numgp.problem.dynamics import NOWHERE, Dynamics
from numgp.problem.evolution import Evolution
from numgp.problem.symbols import Jet, Stepwise, at_zero, calls, is_affine, jets, names, partial

_PARTS = 2048
# A formula is abrupt if, within so many of those parts of a field's range, it makes this share of its change: it jumps,
# or it has a step or a peak of under a hundredth of the range, which would take as many splines as all the rest.
_ABRUPT = {1: 0.1, 16: 0.4}
# A front's toe is narrower than its body by the ratio of the diffusivities. Beyond this it is a corner on any mesh.
_DEGENERATE = 1e4
# Splines overshoot a jump by a tenth of its height. From about this ratio on, the diffusivity then leaves its range.
_STEEP = 20.0


@dataclass(frozen=True)
class Signs:
    """The `diffusivities` of a problem, its sources that may `jump`, and its other `sharp` sources and side terms.

    Each test is of fields that span some ranges along the axis.
    """

    diffusivities: tuple[Expr, ...]
    jumps: tuple[Expr, ...]
    sharp: tuple[Expr, ...]

    def show_switch(self, ranges: Ranges) -> bool:
        """Whether a diffusivity or a source switches somewhere. No smooth splines can follow that place."""
        return any(map(_is_abrupt, _curves(self.diffusivities + self.jumps, ranges)))

    def show_steepness(self, ranges: Ranges, ratio: float = _STEEP) -> bool:
        """Whether a diffusivity varies by more than a ratio, or is not finite."""
        sizes = map(np.abs, _curves(self.diffusivities, ranges))
        return any(not np.all(ratio * own.min(axis=1) > own.max(axis=1)) for own in sizes)

    def show_degeneracy(self, ranges: Ranges) -> bool:
        return self.show_steepness(ranges, _DEGENERATE)

    def show_corner(self, ranges: Ranges) -> bool:
        """Whether the solution has at least a corner. Smooth splines can follow a mild one."""
        is_sharp = any(_is_abrupt(own) or not np.isfinite(own).all() for own in _curves(self.sharp, ranges))
        return is_sharp or self.show_degeneracy(ranges) or self.show_switch(ranges)


def _curves(formulas: Sequence[Expr], ranges: Ranges) -> Iterator[Array]:
    """Each formula along each of its fields, shape (places, values)."""
    for name in ranges.ends:
        yield from ranges.along([item for item in formulas if Jet(name) in jets(item)], _PARTS, name)


def _is_abrupt(values: Array) -> bool:
    """A change by 1e-9 of the size may be rounding."""
    whole, rounding = np.ptp(values, axis=1), 1e-9 * np.abs(values).max(axis=1)
    changes = ((np.abs(values[:, gap:] - values[:, :-gap]).max(axis=1), share) for gap, share in _ABRUPT.items())
    return any(np.any(change > share * whole + rounding) for change, share in changes)


def find_signs(dynamics: Dynamics) -> Signs | None:
    """None unless it is a diffusion on one axis that linear splines can hold, with a formula that may make it rough.

    Ordinary equations count if their rate jumps.
    """
    if not isinstance(dynamics, Evolution) or len(dynamics.space) > 1:
        return None
    if (dynamics.velocities and dynamics.order) or (dynamics.order != 2 and NOWHERE not in dynamics.domain):
        return None
    fields, diffusivities, sources = set(dynamics.unknowns), [], []
    for name, equation in dynamics.equations.items():
        fluxes, rest = split_fluxes(equation.rate)
        rest = dynamics.strong(rest)
        seconds = [jet for jet in jets(rest) if jet.name in fields and len(jet.by) == 2]
        pairs = [(dynamics.strong(flux.args[0]), factor) for flux, factor in fluxes.items()]
        pairs += [(Jet(jet.name, jet.by[1:]).symbol, partial(rest, jet)) for jet in seconds]
        driving = {jet for flux, _ in pairs for jet in _gradients(flux, fields)}
        is_driven = any(jet.name == name or jet.name not in dynamics.states for jet in driving)
        is_plain = is_affine(rest, seconds) and not _gradients(equation.stored, fields)
        if not is_plain or (driving and equation.evolves and not is_driven):
            return None
        if any(_gradients(factor, fields) and _gradients(flux, fields) for flux, factor in pairs):
            return None
        for flux, factor in pairs:
            for jet in (jet for jet in _gradients(flux, fields) if jet.name == name or jet.name not in dynamics.states):
                # A conductivity may be steep though it cancels against the capacity.
                slope = partial(flux, jet)
                diffusivities.append(factor * slope if names(factor * slope) & fields else slope)
        rest = at_zero(rest, seconds)
        if equation.evolves or driving:
            sources += sympy.Add.make_args(rest)
        else:
            # What ties a field to others is their capacity.
            diffusivities += [
                partial(rest, Jet(other))
                for other in names(rest) & fields
                if any(_diffuses(dynamics, item) for item in names(rest) & fields - dynamics.states.keys())
            ]
    jumps = tuple(item for item in sources if any(names(part) & fields for part in calls(item, Stepwise)))
    for condition in dynamics.conditions:
        if any(len(jet.by) > 1 for jet in _gradients(condition.relation.residual, fields)):
            return None
        sources += sympy.Add.make_args(condition.relation.residual)
    signs = Signs(
        tuple(item for item in diffusivities if names(item) & fields),
        jumps,
        tuple(item for item in sources if any(names(part) & fields for part in _sharp_parts(item))),
    )
    return signs if (signs.diffusivities or signs.sharp if dynamics.order else signs.jumps) else None


def _diffuses(evolution: Evolution, name: str) -> bool:
    return any(jet.name == name and jet.by for item in evolution.equations.values() for jet in jets(item.rate))


def _gradients(formula: Expr, fields: set[str]) -> list[Jet]:
    return [jet for jet in jets(formula) if jet.name in fields and jet.by]


def _sharp_parts(formula: Expr) -> Iterator[Expr]:
    """Switches, tables, and the bases of roots and denominators."""
    yield from calls(formula, KINKS)
    yield from (item.base for item in calls(formula, sympy.Pow) if not (item.exp.is_Integer and item.exp > 0))
