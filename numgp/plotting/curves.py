"""A function of a field, drawn over the values of that field."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from numgp.arrays import Array
from numgp.inputs.unknown_functions import curve_range
from numgp.plotting.pictures import BAND, PLAIN, STYLES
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


def plot_curve(solution: Result, text: str, name: str, values: Array, truth: Any, ax: Any, p: Any) -> Axes:
    given: dict[str, Any] = {name: values}
    found, share = solution.predict(text, **given), 0.95 if p is None else p
    lower, upper = found.interval(share)
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=(7.2, 3.8), layout="constrained").subplots()
    ax.plot(values, found.mean, label="mean", **STYLES["mean"])
    ax.fill_between(values, lower, upper, label=f"{share:.0%} band", **BAND)
    if truth is not None:
        true = (
            solution.predict(truth, **given).mean
            if isinstance(truth, str)
            else as_function(truth, "truth", [name])(given)
        )
        ax.plot(values, true, label="truth", **STYLES["truth"])
    ax.set_xlabel(name, **PLAIN)
    ax.set_ylabel(text, **PLAIN)
    ax.legend(frameon=False)
    return ax
