"""What the known functions demand of every mesh and every step, found before a run starts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from sympy import Expr

from numgp.engines.galerkin.mesh_rules import BisectionRules, MeshRules
from numgp.engines.galerkin.system import System
from numgp.inputs.formula_survey import merged, rounding, survey_formulas
from numgp.inputs.latents import Inputs
from numgp.posterior.trajectory import Mesh
from numgp.problem.survey import Survey
from numgp.problem.symbols import TIME, calls, jets, names
from numgp.splines import DEGREE

_MOST_LAYERS = 200
# A jump inside the narrowest interval then misplaces less than the default rtol of the narrowest feature's mass.
_FINER_THAN_FEATURES = 1e-5
# A curved edge would draw the narrowest intervals across all of its width. So those are this share of two or of three
# axes, which a run of a minute can afford; but a small shape gets so many.
_ACROSS_EDGES, _WITHIN_EDGES = {2: 1 / 128, 3: 1 / 32}, 16


@dataclass(frozen=True)
class Breakpoints:
    """The rules of each axis, and surveys of the initial state along each axis and of all else in time.

    They `move` with the latents if an uncertain scalar may set the place of a jump or of a narrow feature. On
    several axes, a problem `has_edges` if something jumps along a curve that no mesh can follow.
    """

    mesh_rules: tuple[MeshRules, ...]
    at_start: tuple[Survey, ...]
    in_time: Survey
    move: bool
    has_edges: bool

    def are_passed_over(self, step: float | None, meshes: Iterable[Mesh]) -> bool:
        """Whether a step or meshes that the user has fixed may not see a feature at all."""
        seen, pairs = self.in_time, zip(self.mesh_rules, self.at_start, strict=True)
        finest = [min(np.diff(rules.guides).min(), np.diff(start.breaks).min()) for rules, start in pairs]
        in_space = any(axis.widths.max() > gap for mesh in meshes for axis, gap in zip(mesh, finest, strict=True))
        return in_space or bool(step and (seen.jumps.size or step > np.diff(seen.breaks).min()))


def find_breakpoints(
    system: System, inputs: Inputs, initial: Mapping[str, Expr], fewest: int, has_edges: bool
) -> Breakpoints:
    """No mesh has fewer than `fewest` intervals along an axis. A run may have shown that the problem `has_edges`."""
    space, periodic = system.evolution.space, system.evolution.periodic
    volume = [
        term.integrand for part in (system.stored, system.rate) for term in part.items if set(term.region) == {None}
    ]
    coefficients = set(_known_parts(volume, system))
    others = set(_known_parts(system.integrands, system)) - coefficients
    functions = {call for item in system.integrands for call in calls(item)}
    # Where a field shares a function with a coordinate, an arbitrary value of it shows how narrow that function is.
    others |= {call for call in functions if not system.is_known(call) and names(call) & inputs.box.keys()}
    inside, beside = (survey_formulas(parts, inputs, inputs.box) for parts in (coefficients, others))
    at_start = survey_formulas(initial.values(), inputs, {**inputs.box, TIME: (inputs.span[0],) * 2})
    mesh_rules, repeats = [], 1 if system.is_monotone else DEGREE - system.continuity
    has_edges |= len(space) > 1 and any(found[name].has_edges for found in (inside, beside, at_start) for name in space)
    for name in space:
        # On several axes the data of a side may jump along it.
        along_sides = beside[name] if len(space) > 1 else Survey(np.empty(0), beside[name].breaks)
        (low, high), seen = inputs.box[name], merged([inside[name], along_sides])
        layers = seen.jumps[(seen.jumps - low > rounding(low, high)) & (high - seen.jumps > rounding(low, high))]
        finest = min(np.diff(item.breaks).min() for item in (seen, at_start[name])) * _FINER_THAN_FEATURES
        share = min(1e-6, finest / (high - low)) if len(space) == 1 else min(1e-4, 1e3 * finest / (high - low))
        share = share ** (1 / (1 + (system.continuity > 1) / 2))
        if has_edges:
            share = max(
                share, min(_ACROSS_EDGES[len(space)], finest / _FINER_THAN_FEATURES / (high - low) / _WITHIN_EDGES)
            )
        mesh_rules.append(
            (BisectionRules if system.is_monotone else MeshRules)(
                layers=np.concatenate([[low], layers if layers.size <= _MOST_LAYERS else [], [high]]),
                repeats=repeats,
                periodic=name in periodic,
                seam=name in periodic
                and repeats > 1
                and any(_jumps_at_seam(part, inputs, name) for part in coefficients),
                guides=seen.breaks,
                fewest=fewest,
                narrowest=max((high - low) * share, rounding(low, high)),
            )
        )
    surveys = [item for found in (inside, beside, at_start) for item in found.values()]
    has_features = any(item.jumps.size or item.breaks.size > fewest for item in surveys)
    functions |= {call for item in initial.values() for call in calls(item)}
    is_placed = any(names(call) & inputs.scalars.keys() and names(call) & inputs.box.keys() for call in functions)
    in_time = merged([inside[TIME], beside[TIME]])
    return Breakpoints(
        tuple(mesh_rules), tuple(at_start[name] for name in space), in_time, has_features and is_placed, has_edges
    )


def _known_parts(expressions: Iterable[Expr], system: System) -> Iterator[Expr]:
    """The largest subexpressions that hold no unknown."""
    for expression in expressions:
        if system.is_known(expression):
            yield from [expression] if jets(expression) else []
        elif expression.is_Add or expression.is_Mul:
            rest = [part for part in expression.args if not system.is_known(part)]
            yield from _known_parts([expression.func(*(p for p in expression.args if p not in rest)), *rest], system)
        else:
            yield from _known_parts(expression.args, system)


def _jumps_at_seam(part: Expr, inputs: Inputs, axis: str) -> bool:
    shares = {name: np.array([0.3, 0.7])[:, None] for name in inputs.box} | {axis: np.array([1e-12, 0.37, 1 - 1e-12])}
    points = {name: low + (high - low) * shares[name] for name, (low, high) in inputs.box.items()}
    values = np.broadcast_to(inputs.evaluate([part], points)[0], (2, 3))
    return bool(np.abs(values[:, 0] - values[:, 2]).max() > 1e-3 * np.abs(values).max())
