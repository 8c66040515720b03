"""`Solution.plot`: from its arguments to a picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from numgp.errors import InputError
from numgp.plotting.captions import caption, caption_style
from numgp.plotting.curves import tell_apart
from numgp.plotting.functions import over_a_field, plot_function
from numgp.plotting.pictures import Sheet, layout
from numgp.plotting.views import views_of
from numgp.posterior.result import Result


def plot(
    solution: Result,
    expression: str | Sequence[str] | None = None,
    /,
    *,
    truth: Any = None,
    ax: Any = None,
    p: Any = None,
    **coordinates: Any,
) -> Any:
    """Draw an expression, a list of them, or else every field. Return the axes, as an array if there are several.

    A coordinate given as a number is held fixed, and one given as an array is the grid. Those left out run over their
    range, except that time stands at its end while any other is free. One free coordinate gives the mean, the band
    that holds the probability `p` (0.95 unless given), the data of this slice and the artificial data. Two give maps
    of the mean, the standard deviation and the error, with the places of the data and the streamlines of a flow.
    Three give those maps on the three planes through their middle.

    `truth` is a formula or a function of the coordinates, or a mapping of these by expression. `ax` holds the axes to
    draw on, one for each panel; curves on the same axes get a colour each. A road network, unless an expression is
    named, gives its map beside its roads. A function of a field is drawn over the values of that field, unless a
    coordinate is given.
    """
    if solution.roads:
        from numgp.plotting import maps

        if expression is None and ax is None:
            return maps.plot_network(solution, truth=truth, p=p, **coordinates)
        solution = maps.on_roads(solution, expression or solution.fields)
    if isinstance(expression, str) and (curve := over_a_field(solution, expression, coordinates)):
        return plot_function(solution, expression, *curve, truth, ax, p)
    views = views_of(solution, expression, coordinates, truth, p)
    shape, size = layout(views)
    if ax is not None and (np.size(ax) != np.prod(shape) or not all(isinstance(each, Axes) for each in np.ravel(ax))):
        raise InputError(f"Expected ax as {np.prod(shape)} Matplotlib axes, one for each panel, but got {ax!r:.80}.")
    snapshots = [view.snapshot() for view in views]
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=size, layout="constrained").subplots(*shape)
    sheet = Sheet(views, np.reshape(ax, shape), [snapshots])
    sheet.draw(snapshots)
    (first, *others), where = np.ravel(ax), caption(sheet.fixed(snapshots), solution.clock)
    tell_apart(first, where, first.text(s=where, **caption_style(first, views[0])))
    for other in others:
        tell_apart(other, where, None)
    return first if shape == (1, 1) else np.asarray(ax)
