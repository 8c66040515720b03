"""A plain problem as a model on cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from numgp.arrays import Array
from numgp.engines.finite_volume.cell_model import CLEAR_JUMP, CellModel
from numgp.engines.finite_volume.conserved import conserved, conserves_its_fields
from numgp.engines.finite_volume.features import Features
from numgp.engines.finite_volume.flow import Flow
from numgp.engines.finite_volume.godunov import Godunov
from numgp.engines.finite_volume.law import ConservationLaw, conservation_law, error_order
from numgp.engines.finite_volume.scalar import Scalar
from numgp.engines.finite_volume.sides import check_sides
from numgp.engines.finite_volume.systems.system import System, one_signed
from numgp.engines.finite_volume.systems.system_flow import SystemFlow
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition
from numgp.problem.evolution import Evolution
from numgp.problem.program import with_slopes
from numgp.problem.symbols import TIME, Jet, names

# The sign and the range of a start are read at so many places.
_SAMPLES = 1024
# Of a field's size. A formula may miss its exact value by so much.
_ROUNDING = 1e-9
# Measured: a step of n fields takes about 6n² times as long as that of one.
_COST_PER_FIELD = 6


def law_model(ivp: InitialValueProblem) -> CellModel | None:
    """None unless the problem is a conservation law on one axis."""
    evolution = ivp.dynamics
    if not isinstance(evolution, Evolution) or len(evolution.space) != 1 or evolution.is_steady or evolution.order != 1:
        return None
    if evolution.velocities or evolution.integrals or evolution.scope.lumped:
        return None
    if conserves_its_fields(evolution) and (model := _in_its_fields(ivp)):
        return model
    if (other := conserved(ivp, evolution)) is None or (inner := _in_its_fields(other.ivp)) is None:
        return None
    bounds = {name: ends for name, ends in inner.ivp.dynamics.bounds.items() if name in evolution.fields}
    return replace(inner, ivp=replace(ivp, dynamics=replace(evolution, bounds=bounds)), marched=(inner, other))


def _in_its_fields(ivp: InitialValueProblem) -> CellModel | None:
    assert isinstance(ivp.dynamics, Evolution)
    if (law := conservation_law(ivp.dynamics)) is None:
        return None
    features = partial(Features, inputs=ivp.inputs, box=ivp.inputs.box, axis=law.coordinate)
    if len(law.fields) == 1:
        return _model(ivp, law, partial(Godunov, Scalar(law), features(law.source)))
    law = replace(law, evolution=replace(law.evolution, bounds=_bounds(law, ivp)))
    system, coefficients = System(law), features(list(law.named.values()))
    model = _model(replace(ivp, dynamics=law.evolution), law, partial(SystemFlow, system, coefficients))
    # Where a coefficient of nonlinear waves switches, the fields have a jump or a kink that stays there.
    has_jumps = bool(model.coefficient_jumps.size) and not law.evolution.is_linear_in(())
    is_rough = has_jumps or _is_partly_empty(system, ivp) or _misses_a_side(law, ivp)
    return replace(
        model, cost=_COST_PER_FIELD * len(law.fields), starts_rough=is_rough, positive=tuple(system.divisors)
    )


def _model(ivp: InitialValueProblem, law: ConservationLaw, flow: Callable[[Partition, Inputs], Flow]) -> CellModel:
    order = error_order(law.flux, law.fields)
    return CellModel(ivp, law.forcing, flow, order, law.coefficients, partial(check_sides, law))


def _start(ivp: InitialValueProblem, name: str) -> Array:
    (axis,), inputs = ivp.dynamics.space, ivp.inputs
    edges = np.linspace(*inputs.box[axis], _SAMPLES + 1)
    return inputs.evaluate([ivp.start[name]], {axis: (edges[1:] + edges[:-1]) / 2, TIME: np.array(inputs.span[0])})[0]


def _misses_a_side(law: ConservationLaw, ivp: InitialValueProblem) -> bool:
    """Whether the start differs from what a side asks, which sends in a jump. Readings differ by their noise alone."""
    inputs, fields = ivp.inputs, [Jet(name) for name in law.fields]
    start = {jet.symbol: ivp.start[jet.name] for jet in fields}
    for place, side in zip(inputs.box[law.coordinate], law.sides, strict=True):
        for residual in side.values:
            terms = [item.xreplace(start) for item in with_slopes(residual, tuple(fields)).expressions]
            if any(inputs.random[name].axes for name in names(terms[0]) & inputs.random.keys()):
                continue
            miss, *slopes = inputs.evaluate(terms, {law.coordinate: np.array([place]), TIME: np.array(inputs.span[0])})
            starts = [_start(ivp, name) for name in law.fields]
            leeway = [CLEAR_JUMP * np.ptp(item) + _ROUNDING * (np.abs(item).max() or 1) for item in starts]
            if abs(miss) > leeway @ np.abs(slopes):
                return True
    return False


def _is_partly_empty(system: System, ivp: InitialValueProblem) -> bool:
    return any(_start(ivp, name).min() <= 0 for name in system.divisors)


def _bounds(law: ConservationLaw, ivp: InitialValueProblem) -> dict[str, tuple[float, float]]:
    """The stated ones, and 0 below each field that starts positive and cannot pass through it, such as a density."""
    bounds = dict(law.evolution.bounds)
    for name in one_signed(law):
        start, (low, high) = _start(ivp, name), bounds.get(name, (-np.inf, np.inf))
        if low >= 0 or start.max() <= 0 > start.min():
            continue
        if start.min() < -_ROUNDING * start.max() and not names(ivp.start[name]) & ivp.inputs.random.keys():
            raise InputError(
                f"The flux is not defined where {name} passes through zero, but its initial state runs from "
                f"{start.min():.3g} to {start.max():.3g}. If it is absent in places, write max(0, ...)."
            )
        bounds[name] = (0.0, high)
    return bounds
