"""A user's Python function of a field as a spline, over the values that a solution gives that field."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from numgp.errors import InputError
from numgp.inputs.tables import tabulate
from numgp.posterior.result import Result
from numgp.problem.known_curves import PythonCurve
from numgp.problem.symbols import TIME

# The range is that of so many draws at so many places and times, and half as much again on each side.
_DRAWS, _POINTS, _MARGIN = 32, 2000, 0.5


def with_tabulated_curves(result: Result) -> Result:
    curves = dict(result.scope.curves)
    for name, curve in result.scope.curves.items():
        if isinstance(function := curve.columns[0], PythonCurve):
            try:
                box = {argument: _range(result, argument) for argument in curve.arguments}
            except InputError:  # Its arguments name nothing, so the equations call it with others.
                del curves[name]
            else:
                curves[name] = replace(curve, columns=(tabulate(function, box),))
    return replace(result, scope=replace(result.scope, curves=curves)) if result.scope.curves else result


def _range(result: Result, text: str) -> tuple[float, float]:
    if text in result.box:
        return result.box[text]
    # Multiples of irrational numbers spread evenly, and a field often has its extremes on the sides.
    shares = np.clip(1.2 * (np.outer(np.sqrt([2, 3, 7, 11]), np.arange(_POINTS)) % 1) - 0.1, 0, 1)
    points: dict[str, Any] = {
        name: np.interp(own, (0, 1), ends) for (name, ends), own in zip(result.box.items(), shares, strict=False)
    }
    if result.times.size:
        points[TIME] = result.times[np.arange(_POINTS) * result.times.size // _POINTS]
    draws = result.predict(text, **points).sample(_DRAWS)
    margin = _MARGIN * (np.ptp(draws) or np.abs(draws).max() or 1.0)
    return draws.min() - margin, draws.max() + margin
