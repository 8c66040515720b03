"""The jumps and narrow features of formulas of the inputs. What is typed is read, and the rest is sampled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from sympy import Expr, Float

from numgp.arrays import Box
from numgp.inputs.latents import Inputs
from numgp.problem.features import read_formula
from numgp.problem.survey import Survey, sampled_survey
from numgp.problem.symbols import TIME, jets, names

# Error control does the rest, once it has seen a feature at all.
_TOLERANCE = 0.05


def survey_formulas(formulas: Iterable[Expr], inputs: Inputs, box: Box) -> dict[str, Survey]:
    """A survey along each axis of the box, at one vector of latents. Jumps are exact, and are not among the breaks."""
    found = {name: [Survey(np.empty(0), np.array(ends, float))] for name, ends in box.items()}
    scalars = {name: item.value(inputs.weights[name]).item() for name, item in inputs.scalars.items()}
    for formula in formulas:
        fields = {jet.symbol: Float(np.euler_gamma) for jet in jets(formula) if jet.name not in inputs}
        for name, seen in read_formula(formula.xreplace(fields), box, scalars).items():
            found[name].append(seen)
        if any(name in inputs and name not in box and name not in scalars for name in names(formula)):
            used = {axis for name in names(formula) if name in inputs for axis in inputs.coordinates(name)}
            own = {name: ends for name, ends in box.items() if name in used}
            for name in (name for name, (low, high) in own.items() if low < high):
                found[name].append(_survey_by_samples(formula, inputs, own, name))
    return {name: merged(surveys) for name, surveys in found.items()}


def merged(surveys: Sequence[Survey]) -> Survey:
    """All their jumps and breaks. Those that only rounding tells apart count as one."""
    if not any(item.jumps.size or item.breaks.size > 2 or item.has_edges for item in surveys):
        return surveys[0]
    jumps = np.unique(np.concatenate([item.jumps for item in surveys]))
    breaks = np.unique(np.concatenate([item.breaks for item in surveys]))
    near = rounding(breaks[0], breaks[-1])
    inner = breaks[(np.diff(breaks, prepend=-np.inf) > near) & (breaks < breaks[-1] - near)]
    has_edges = any(item.has_edges for item in surveys)
    return Survey(jumps[np.diff(jumps, prepend=-np.inf) > near], np.append(inner, breaks[-1]), has_edges=has_edges)


def rounding(low: float, high: float) -> float:
    """The shortest length in an interval that Gauss points can still divide."""
    return 1e3 * float(np.spacing(max(abs(low), abs(high))))


def _survey_by_samples(formula: Expr, inputs: Inputs, box: Box, axis: str) -> Survey:
    """Its breaks halve the axis again and again, as those of a formula do, so that no two lie close by chance."""
    (low, high), process = box[axis], inputs.random.get(jets(formula)[0].name) if len(jets(formula)) == 1 else None
    if process and len(box) > 1 and axis != TIME:
        # A spline has no feature much narrower than its intervals, and is slow to sample on several axes.
        count = max(1, process.axes[process.coordinates.index(axis)].widths.size // 3)
        return Survey(np.empty(0), np.linspace(low, high, 1 + 2 ** round(np.log2(count))))
    seen = sampled_survey(inputs.function_of(formula), box, axis, _TOLERANCE)
    # A pulse between two jumps is a polynomial, but must not fall between the points of a mesh either.
    gaps = np.diff(seen.jumps)
    widths = (high - low) / 2 ** np.floor(np.log2((high - low) / gaps[gaps > 0]))
    starts = low + widths * np.floor((seen.jumps[:-1][gaps > 0] - low) / widths)
    around = (starts + widths * np.arange(3)[:, None]).ravel()
    return replace(seen, breaks=np.union1d(np.setdiff1d(seen.breaks, seen.jumps), around[around < high]))
