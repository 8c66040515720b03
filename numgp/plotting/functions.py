"""A function of a field, drawn over the values of that field."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from numgp.arrays import Array
from numgp.inputs.unknown_functions import curve_range
from numgp.plotting.curves import Curve, add_legend, tell_apart
from numgp.plotting.views import Panel
from numgp.posterior.result import Result
from numgp.problem.curves import Lookup, Pieces
from numgp.problem.known import as_function
from numgp.problem.symbols import calls

_POINTS = 201


def over_a_field(solution: Result, text: str, coordinates: Mapping[str, Any]) -> tuple[str, Array] | None:
    """The field over which to draw an expression, with its values: those given, or else those of an unknown curve."""
    for curve in (item.args[0].curve for item in calls(solution.scope.expression(text), Lookup)):
        name = curve.arguments[0]
        if list(coordinates) == [name] and name in solution.fields:
            return name, np.sort(solution.coordinate(name, coordinates[name]), axis=None)
        if not coordinates and curve.is_unknown and name in solution.fields and isinstance(curve.columns[0], Pieces):
            return name, np.linspace(*curve_range(curve), _POINTS)
    return None


def plot_function(solution: Result, text: str, name: str, values: Array, truth: Any, ax: Any, p: Any) -> Axes:
    given: dict[str, Any] = {name: values}
    found, share = solution.predict(text, **given), 0.95 if p is None else p
    if truth is not None:
        is_formula = isinstance(truth, str)
        truth = solution.predict(truth, **given).mean if is_formula else as_function(truth, "truth", [name])(given)
    table, readings = solution.datasets.get(text), np.empty((2, 0))
    if table and name in table.coordinates:
        readings = np.array([table.coordinates[name], table.values])
        readings = readings[:, (values[0] <= readings[0]) & (readings[0] <= values[-1])]
    panel = Panel(found.mean, found.std, found.interval(share), truth, readings, np.empty((2, 0)))
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=(7.2, 3.8), layout="constrained").subplots()
    Curve(ax, text, given, [panel]).show(values, panel)
    add_legend(ax, share, [panel])
    tell_apart(ax, "", None)
    return ax
