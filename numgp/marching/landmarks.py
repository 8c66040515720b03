"""What the known functions demand of every mesh and every step, found before a run starts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.marching.inputs import Inputs
from numgp.marching.mesh import Ruler
from numgp.marching.system import System
from numgp.problem.program import Program
from numgp.problem.survey import Survey, survey
from numgp.problem.symbols import TIME, jets, names
from numgp.splines import DEGREE

# Error control does the rest, once it has seen a feature at all.
_TOLERANCE = 0.05
_MOST_LAYERS = 200
_FEWEST = {1: (8, 48), 2: (4, 10), 3: (4, 4)}


@dataclass(frozen=True)
class Landmarks:
    """A ruler for each axis, the further guides that the initial state needs, and a survey in time."""

    rulers: tuple[Ruler, ...]
    first_guides: tuple[Array, ...]
    in_time: Survey


def find_landmarks(system: System, inputs: Inputs, initial: Mapping[str, Expr], is_fine: bool) -> Landmarks:
    """With `is_fine`, meshes have at least as many intervals as cost little more than the fewest do."""
    space, periodic = system.evolution.space, system.evolution.problem.periodic
    volume = [
        term.integrand for part in (system.stored, system.rate) for term in part.items if set(term.region) == {None}
    ]
    coefficients = set(_known_parts(volume, system))
    at_start = {**inputs.box, TIME: (inputs.box[TIME][0],) * 2}
    rulers = []
    for name in space:
        seen = _survey(coefficients, inputs, inputs.box, name)
        low, high = inputs.box[name]
        rulers.append(
            Ruler(
                layers=np.concatenate([[low], seen.jumps if seen.jumps.size <= _MOST_LAYERS else [], [high]]),
                repeats=DEGREE - system.continuity,
                periodic=name in periodic,
                seam=name in periodic and any(_jumps_at_seam(part, inputs, name) for part in coefficients),
                guides=seen.breaks,
                fewest=_FEWEST[len(space)][is_fine],
                narrowest=(high - low) * (1e-6 if len(space) == 1 else 1e-4) ** (1 / (1 + (system.continuity > 1) / 2)),
            )
        )
    guides = tuple(_survey(initial.values(), inputs, at_start, name).breaks for name in space)
    return Landmarks(
        tuple(rulers), guides, _survey(set(_known_parts(system.integrands, system)), inputs, inputs.box, TIME)
    )


def _known_parts(expressions: Iterable[Expr], system: System) -> Iterator[Expr]:
    """The largest subexpressions that hold no unknown."""
    for expression in expressions:
        if any(name.removesuffix("°") in system.index for name in names(expression)):
            yield from _known_parts(expression.args, system)
        elif jets(expression):
            yield expression


def _evaluate(program: Program, inputs: Inputs, points: Mapping[str, Array]) -> Array:
    return program({jet: inputs.at_points(jet, points) for jet in program.inputs})[0]


def _survey(parts: Iterable[Expr], inputs: Inputs, box: Mapping[str, tuple[float, float]], axis: str) -> Survey:
    jumps, breaks = np.empty(0), np.array(box[axis])
    for part in parts:
        used = {name for jet in jets(part) for name in inputs.coordinates(jet.name)}
        process = inputs.processes.get(jets(part)[0].name) if len(jets(part)) == 1 else None
        if axis in used and process and len(used) > 1 and axis != TIME:
            # A spline has no feature much narrower than its intervals, and is slow to sample on several axes.
            breaks = np.union1d(breaks, process.axes[process.coordinates.index(axis)].edges[:-2:3])
        elif axis in used and not (part.is_Symbol and names(part) == {axis}):
            program, own = Program([part]), {name: box[name] for name in box if name in used}
            seen = survey(lambda points: _evaluate(program, inputs, points), own, axis, _TOLERANCE)  # noqa: B023
            jumps, breaks = np.union1d(jumps, seen.jumps), np.union1d(breaks, seen.breaks)
    length = box[axis][1] - box[axis][0]
    jumps = jumps[np.diff(jumps, prepend=-np.inf) > 1e-9 * length]
    # A break that happens to lie beside a jump would ask for a sliver of an interval.
    clear = np.abs(breaks[1:-1, None] - jumps).min(axis=1, initial=np.inf) > 1e-3 * length
    return Survey(jumps, np.union1d(np.append(breaks[1:-1][clear], box[axis]), jumps))


def _jumps_at_seam(part: Expr, inputs: Inputs, axis: str) -> bool:
    shares = {name: np.array([0.3, 0.7])[:, None] for name in inputs.box} | {axis: np.array([1e-12, 0.37, 1 - 1e-12])}
    points = {name: low + (high - low) * shares[name] for name, (low, high) in inputs.box.items()}
    values = np.broadcast_to(_evaluate(Program([part]), inputs, points), (2, 3))
    return bool(np.abs(values[:, 0] - values[:, 2]).max() > 1e-3 * np.abs(values).max())
