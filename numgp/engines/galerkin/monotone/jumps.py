"""The error of a field that jumps, as an enthalpy does at the melting point, or that has a front beside a limit.

There two runs differ by a spike as high as the jump. A normal multiple of that would overshoot it on both sides, and a
formula that is level across the jump, as the temperature is, would get an error that neither run shows.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from numgp.arrays import Array, Box, split_by
from numgp.engines.galerkin.accuracy import RunPair
from numgp.engines.galerkin.recorder import SplineRun
from numgp.engines.galerkin.system import System
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.spline_trajectory import SplineTrajectory, StepPolynomial
from numgp.posterior.trajectory import unit
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, jets, partial, solved_for

# The standard deviations out to which draws matter, and how many times the change of a formula may exceed proportion.
_REACH, _BEND = 3.0, 2.0
# They take the spike below any tolerance.
_HALVINGS = 16
# A front that nears a limit does so in most steps, so it is looked for in a few. Shifts add to a multiple of the error.
_LOOKS, _FAR = 32, 3 * _REACH


def error_of(answer: SplineRun, pair: RunPair) -> Difference:
    """Its difference to the pair's other run, cut where multiples would move a kinked formula out of proportion."""
    system, frame, other = pair.system, pair.reference.watched, pair.run if answer is pair.reference else pair.reference
    limits = _limits_in_reach(system, *(run.watched for run in (answer, other)))
    if not system.kinked:
        return Difference(answer.trajectory, other.watched.first_column(), limits=limits)
    steps, program, (axis,) = frame.polynomials, Program(system.kinked), system.evolution.space
    own, others = (np.hstack([_on(step, run) for step in steps]) for run in (answer, other))
    gaps, sizes = others - own, [step.mesh[0].size * step.nodes.size for step in steps]
    places = np.concatenate([step.mesh[0].breaks[: step.mesh[0].size].repeat(step.nodes.size) for step in steps])
    points = {axis: places, TIME: frame.ends.repeat(sizes)}

    def formulas(chosen: Array, multiple: float) -> Array:
        values = dict(zip(map(Jet, system.index), own[:, chosen] + multiple * gaps[:, chosen], strict=True))
        there = {name: line[chosen] for name, line in points.items()}
        values |= {jet: answer.inputs.at_points(jet, there) for jet in program.inputs if jet not in values}
        return np.array(program(values))

    chosen = np.arange(places.size)
    centre = formulas(chosen, 0)
    allowed = _REACH * _BEND * np.abs(formulas(chosen, 1) - centre) + 1e-9 * np.ptp(centre, axis=1, keepdims=True)
    for _ in range(_HALVINGS):
        moves = np.maximum(*(np.abs(formulas(chosen, sign * _REACH) - centre[:, chosen]) for sign in (-1, 1)))
        chosen = chosen[np.any(moves > allowed[:, chosen], axis=0)]
        gaps[:, chosen] /= 2
    parts = zip(steps, split_by(own + gaps, sizes, axis=1), strict=True)
    cut = (replace(step, values=part.reshape(-1, step.nodes.size, 1), window=0) for step, part in parts)
    return Difference(answer.trajectory, replace(frame, polynomials=tuple(cut)), limits=limits)


def _limits_in_reach(system: System, own: SplineTrajectory, other: SplineTrajectory) -> Box:
    """The values at which a formula of one field ends, if multiples of the difference of two runs pass them."""
    found, steps = dict[str, tuple[float, float]](), own.polynomials[:: 1 + len(own.polynomials) // _LOOKS]
    places = [step.mesh[0].edges for step in steps]
    times = np.repeat([step.start + step.step for step in steps], [item.size for item in places])
    points = {system.evolution.space[0]: np.concatenate(places), TIME: times}
    for formula in (item for item in system.limits if len(jets(item)) == 1):
        (jet,) = jets(formula)
        base = formula.base if formula.is_Pow and formula.exp.is_odd else formula
        if not jet.by and (end := solved_for(base, jet)) is not None:
            sign, (low, high) = np.sign(float(partial(base, jet))), found.get(jet.name, (-np.inf, np.inf))
            values, others = (item.mean(unit(jet, points), points) for item in (own, other))
            if np.any(sign * (values - float(end)) < _FAR * np.abs(values - others)):
                found[jet.name] = (max(low, float(end)), high) if sign > 0 else (low, min(high, float(end)))
    return found


def _on(step: StepPolynomial, run: SplineRun) -> Array:
    """A run's mean at the breaks and nodes of a step that lies in one of its own, shape (blocks, breaks · nodes)."""
    (axis,), own, count = step.mesh, run.watched.step_at(step.start + step.step), step.nodes.size
    if own is step:
        return step.values[:, :, 0].reshape(-1, axis.size * count)
    (source,), shares = own.mesh, own.weights(step.start + step.step * step.nodes)
    values = (own.values[:, :, 0] @ shares.T).reshape(-1, source.size, count)
    found = source.evaluate(values.swapaxes(0, 1).reshape(source.size, -1), axis.breaks[: axis.size])
    return found.reshape(axis.size, len(values), -1).swapaxes(0, 1).reshape(len(values), -1)
