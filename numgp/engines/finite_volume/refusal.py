"""The refusal of a shock that cells cannot take, before splines spend long on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.finite_volume.cell_model import CLEAR_JUMP
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.problem.evolution import Evolution
from numgp.problem.symbols import TIME, Jet, at_zero, jets, names
from numgp.problem.symbols import partial as derivative

# Places in all at which a start is sampled. A jump that they miss is met by the splines.
_SAMPLES = 40_000
# Between two samples, so many halvings leave a millionth: no spline is that narrow.
_HALVINGS = 20

_ON_ONE_AXIS = (
    "numgp solves shocks on one axis only. Reduce the problem to one axis, such as the radius, or add a viscous term "
    "to each equation and smooth the start."
)
_AS_A_LAW = (
    "only a conservation law says how fast a shock moves. Name each conserved quantity as a field, and write its "
    "equation as u_t + diff(flux, x) = source, with no integral. A side takes conditions on values, or u_x = 0."
)


def refuse_shocks(ivp: InitialValueProblem) -> None:
    """Of equations of first order whose speeds depend on the fields, refuse a start that jumps or is sure to."""
    dynamics, inputs = ivp.dynamics, ivp.inputs
    if not isinstance(dynamics, Evolution) or dynamics.is_steady or dynamics.order != 1:
        return
    rates, fields = [dynamics.strong(item.rate) for item in dynamics.equations.values()], set(dynamics.fields)
    speeds = (derivative(rate, jet) for rate in rates for jet in jets(rate) if jet.by and jet.name in fields)
    if set(dynamics.evolving) != fields or not any(names(speed) & fields for speed in speeds):
        return
    cure, count = _ON_ONE_AXIS if len(dynamics.space) > 1 else _AS_A_LAW, round(_SAMPLES ** (1 / len(dynamics.space)))
    lines = [np.linspace(*inputs.box[name], 2 * count + 1)[1::2] for name in dynamics.space]
    grid = np.array(np.meshgrid(*lines, indexing="ij"))
    for name, start in ivp.start.items():
        if _has_jump(partial(_values, start, inputs, dynamics.space), grid):
            raise InputError(f"The initial state of {name!r} has a jump, and {cure}")
    if len(fields) == 1 and (time := inputs.span[0] + _breaking_time(ivp, rates[0], grid)) < inputs.span[1]:
        raise InputError(f"The solution steepens into a shock at about t = {time:.3g}, and {cure}")


def _has_jump(at: Callable[[Array], Array], grid: Array) -> bool:
    """Whether the greatest difference between neighbouring samples stays as they close in on it."""
    values = at(grid)
    for axis in range(len(grid)):
        rises = np.abs(np.diff(values, axis=axis))
        index = np.array(np.unravel_index(rises.argmax(), rises.shape))
        near, far = grid[:, *index], grid[:, *(index + (np.arange(len(grid)) == axis))]
        for _ in range(_HALVINGS):
            places = np.column_stack([near, (near + far) / 2, far])
            halves = np.abs(np.diff(at(places)))
            near, far = places.T[halves.argmax() :][:2]
        if halves.max() > CLEAR_JUMP * np.ptp(values):
            return True
    return False


def _breaking_time(ivp: InitialValueProblem, rate: Expr, grid: Array) -> float:
    """When two straight characteristics of u_t + a(u)·∇u = 0 first meet in the domain: at 1/(-div a). Else never."""
    dynamics, (field,) = ivp.dynamics, ivp.dynamics.fields
    slopes = [Jet(field, (axis,)) for axis in dynamics.space]
    speeds = [-derivative(rate, slope) for slope in slopes]
    if any(set(jets(speed)) - {Jet(field)} for speed in speeds) or at_zero(rate, slopes):
        return math.inf
    at_start = (speed.xreplace({Jet(field).symbol: ivp.start[field]}) for speed in speeds)
    values = [_values(speed, ivp.inputs, dynamics.space, grid) for speed in at_start]
    closing = -sum(np.gradient(values[k], axis=k) / np.gradient(grid[k], axis=k) for k in range(len(grid)))
    for axis, places, speed in zip(dynamics.space, grid, values, strict=True):
        if axis not in dynamics.periodic:
            (low, high), met = dynamics.domain[axis], places + speed / closing
            closing = np.where((low < met) & (met < high), closing, 0)
    return float(1 / max(np.max(closing), np.float64(0)))


def _values(start: Expr, inputs: Inputs, space: tuple[str, ...], places: Array) -> Array:
    return inputs.evaluate([start], {**dict(zip(space, places, strict=True)), TIME: np.array(inputs.span[0])})[0]
