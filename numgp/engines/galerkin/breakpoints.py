"""What the known functions demand of every mesh and every step, found before a run starts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.galerkin.mesh_rules import MeshRules
from numgp.engines.galerkin.system import System
from numgp.inputs.latents import Inputs
from numgp.problem.survey import Survey, survey
from numgp.problem.symbols import TIME, jets, names
from numgp.splines import DEGREE

# Error control does the rest, once it has seen a feature at all.
_TOLERANCE = 0.05
_MOST_LAYERS = 200


@dataclass(frozen=True)
class Breakpoints:
    """The rules of each axis, the further guides that the initial state needs, and a survey in time."""

    mesh_rules: tuple[MeshRules, ...]
    first_guides: tuple[Array, ...]
    in_time: Survey


def find_breakpoints(system: System, inputs: Inputs, initial: Mapping[str, Expr], fewest: int) -> Breakpoints:
    """No mesh has fewer than `fewest` intervals along an axis."""
    space, periodic = system.evolution.space, system.evolution.problem.periodic
    volume = [
        term.integrand for part in (system.stored, system.rate) for term in part.items if set(term.region) == {None}
    ]
    coefficients = set(_known_parts(volume, system))
    at_start = {**inputs.box, TIME: (inputs.box[TIME][0],) * 2}
    mesh_rules = []
    for name in space:
        seen = _survey(coefficients, inputs, inputs.box, name)
        low, high = inputs.box[name]
        mesh_rules.append(
            MeshRules(
                layers=np.concatenate([[low], seen.jumps if seen.jumps.size <= _MOST_LAYERS else [], [high]]),
                repeats=DEGREE - system.continuity,
                periodic=name in periodic,
                seam=name in periodic and any(_jumps_at_seam(part, inputs, name) for part in coefficients),
                guides=seen.breaks,
                fewest=fewest,
                narrowest=(high - low) * (1e-6 if len(space) == 1 else 1e-4) ** (1 / (1 + (system.continuity > 1) / 2)),
            )
        )
    guides = tuple(_survey(initial.values(), inputs, at_start, name).breaks for name in space)
    return Breakpoints(
        tuple(mesh_rules), guides, _survey(set(_known_parts(system.integrands, system)), inputs, inputs.box, TIME)
    )


def _known_parts(expressions: Iterable[Expr], system: System) -> Iterator[Expr]:
    """The largest subexpressions that hold no unknown."""
    for expression in expressions:
        if any(name in system.index for name in names(expression)):
            yield from _known_parts(expression.args, system)
        elif jets(expression):
            yield expression


def _survey(parts: Iterable[Expr], inputs: Inputs, box: Mapping[str, tuple[float, float]], axis: str) -> Survey:
    jumps, breaks = np.empty(0), np.array(box[axis])
    for part in parts:
        used = {name for jet in jets(part) for name in inputs.coordinates(jet.name)}
        process = inputs.random.get(jets(part)[0].name) if len(jets(part)) == 1 else None
        if axis in used and process and len(used) > 1 and axis != TIME:
            # A spline has no feature much narrower than its intervals, and is slow to sample on several axes.
            breaks = np.union1d(breaks, process.axes[process.coordinates.index(axis)].edges[:-2:3])
        elif axis in used and not (part.is_Symbol and names(part) == {axis}):
            seen = survey(inputs.function_of(part), {name: box[name] for name in box if name in used}, axis, _TOLERANCE)
            jumps, breaks = np.union1d(jumps, seen.jumps), np.union1d(breaks, seen.breaks)
    length = box[axis][1] - box[axis][0]
    jumps = jumps[np.diff(jumps, prepend=-np.inf) > 1e-9 * length]
    # A break that happens to lie beside a jump would ask for a sliver of an interval.
    clear = np.abs(breaks[1:-1, None] - jumps).min(axis=1, initial=np.inf) > 1e-3 * length
    return Survey(jumps, np.union1d(np.append(breaks[1:-1][clear], box[axis]), jumps))


def _jumps_at_seam(part: Expr, inputs: Inputs, axis: str) -> bool:
    shares = {name: np.array([0.3, 0.7])[:, None] for name in inputs.box} | {axis: np.array([1e-12, 0.37, 1 - 1e-12])}
    points = {name: low + (high - low) * shares[name] for name, (low, high) in inputs.box.items()}
    values = np.broadcast_to(inputs.evaluate([part], points)[0], (2, 3))
    return bool(np.abs(values[:, 0] - values[:, 2]).max() > 1e-3 * np.abs(values).max())
