"""The engines on adaptive splines, in the order in which they are offered a problem."""

from __future__ import annotations

from numgp.engines.base import Engine, Options
from numgp.engines.galerkin.engine import GalerkinEngine
from numgp.engines.galerkin.monotone.engine import MonotoneEngine
from numgp.engines.galerkin.ranges import Ranges, starts_with_jump
from numgp.engines.galerkin.signs import Signs, find_signs
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.problem.evolution import Evolution
from numgp.problem.symbols import names


def for_rough_start(ivp: InitialValueProblem, options: Options) -> Engine | None:
    """No smooth engine need find out that the start spans a switch, jumps across a steep diffusivity, or was rough.

    A corner is enough beside a band. Only an ensemble holds its uncertain place, and linear splines suffice for that.
    """
    if (signs := _signs(ivp, options)) is None:
        return None
    earlier = (ivp.inputs.random.get(name) for item in ivp.start.values() for name in names(item))
    is_continued = any(axis.degree == 1 for item in earlier if item for axis in item.axes)
    ranges = Ranges.of(ivp)
    is_rough = (
        is_continued
        or signs.show_switch(ranges)
        or (signs.show_steepness(ranges) and starts_with_jump(ivp))
        or (ivp.inputs.count and signs.show_degeneracy(ranges))
    )
    return MonotoneEngine(ivp, options) if is_rough else None


def for_smooth(ivp: InitialValueProblem, options: Options) -> Engine | None:
    if not isinstance(ivp.dynamics, Evolution):
        return None
    signs = _signs(ivp, options)
    try:
        return GalerkinEngine(ivp, options, signs)
    except InputError:
        # The splines of the start may have rung past the zero of a diffusivity or a root. Linear ones do not, and
        # they have a better guess for a field without a start.
        if signs and (signs.show_corner((ranges := Ranges.of(ivp)).padded) or ranges.ends.keys() - ivp.start.keys()):
            return None
        raise


def for_rough(ivp: InitialValueProblem, options: Options) -> Engine | None:
    return MonotoneEngine(ivp, options) if _signs(ivp, options) else None


def _signs(ivp: InitialValueProblem, options: Options) -> Signs | None:
    """A diffusivity without a bound leaves no step that an explicit scheme could take."""
    return find_signs(ivp.dynamics) if options.scheme is None or options.scheme.a_stable else None


BY_DEGREE = (for_rough_start, for_smooth, for_rough)
