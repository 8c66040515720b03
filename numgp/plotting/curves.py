"""A mean with its band and its readings over one coordinate, alone or beside others on the same axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon
from matplotlib.ticker import ScalarFormatter

from numgp.arrays import Array
from numgp.plotting.styles import BAND, CYCLE, PLAIN, STYLES, dots, limits_of
from numgp.plotting.views import Panel


class Curve(Polygon):
    """The band of an expression, which keeps its `lines`. Moving them is several times quicker than making them anew.

    The axes get labels and limits that suit all the panels. `where` says which slice is shown, such as "t = 1".
    """

    def __init__(self, ax: Any, text: str, grid: Mapping[str, Array], panels: Sequence[Panel]) -> None:
        super().__init__(np.empty((0, 2)), **BAND)
        ax.add_patch(self)
        self.text, self.where, self.caption = text, "", None
        self.lines = {label: ax.plot([], [], label=label, **STYLES[label])[0] for label in _labels(panels)}
        ((name, places),) = grid.items()
        shown = (each for panel in panels for each in (panel.mean, panel.band, panel.truth, panel.readings[1]))
        heights = limits_of(np.array(each) for each in shown if each is not None)
        ax.update_datalim(np.column_stack([places[[0, -1]], heights]))
        # A logarithmic axis ends at the least value that is positive.
        ax.update_datalim(np.hstack([[places, panels[0].mean], panels[0].readings]).T)
        ax.margins(x=0.01, y=0.06)
        ax.set_xlabel(name, **PLAIN)
        ax.set_ylabel(text, **PLAIN)
        if isinstance(formatter := ax.yaxis.get_major_formatter(), ScalarFormatter):
            formatter.set_useOffset(False)
        ax.spines[["top", "right"]].set_visible(False)

    def show(self, places: Array, panel: Panel) -> list[Any]:
        """Move to a panel, and return the artists."""
        assert panel.band is not None
        lower, upper = (np.column_stack([places, edge]) for edge in panel.band)
        self.set_xy(np.vstack([lower, upper[::-1]]))
        shown: dict[str, Any] = {"mean": (places, panel.mean), "truth": (places, panel.truth)}
        shown |= {"data": panel.readings, "artificial data": panel.artificial}
        for label, line in self.lines.items():
            line.set_data(*shown[label])
            line.set_visible(shown[label][0].size > 0)
        if panel.readings.size:
            self.lines["data"].set(**dots(panel.readings.shape[1], 6))
        return [self, *self.lines.values()]


def add_legend(ax: Any, p: float, panels: Sequence[Panel]) -> None:
    handles: list[Any] = [Line2D([], [], label=label, **STYLES[label]) for label in _labels(panels)]
    handles.insert(1, Patch(label=f"{100 * p:g}% band", **BAND))
    _legend_above(ax, handles, [handle.get_label() for handle in handles])


def tell_apart(ax: Any, where: str, caption: Any) -> None:
    """Note the slice and caption of the newest curve. If there are several, each gets a colour and a legend entry."""
    if not (curves := _curves(ax)):
        return
    curves[-1].where, curves[-1].caption = where, caption
    if len(curves) == 1:
        return
    for curve, colour in zip(curves, cycle(CYCLE)):
        for artist in (curve, *(line for label, line in curve.lines.items() if label != "truth")):
            artist.set_color(colour)
        if curve.caption:
            curve.caption = curve.caption.remove()
    texts = list(dict.fromkeys(curve.text for curve in curves))
    names = [" at ".join(filter(None, [curve.text * (len(texts) > 1), curve.where])) or curve.text for curve in curves]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    ax.set_ylabel(", ".join(texts), **PLAIN)
    _legend_above(ax, [(curve, curve.lines["mean"]) for curve in curves], names)


def _curves(ax: Any) -> list[Curve]:
    return [patch for patch in ax.patches if isinstance(patch, Curve)]


def _labels(panels: Sequence[Panel]) -> list[str]:
    """The lines that any of these curves has."""
    present = {
        "mean": True,
        "truth": any(panel.truth is not None for panel in panels),
        "data": any(panel.readings.size for panel in panels),
        "artificial data": any(panel.artificial.size for panel in panels),
    }
    return [label for label in present if present[label]]


def _legend_above(ax: Any, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Rows above the axes, where they can hide nothing. What the user has drawn and labelled follows."""
    own = [line for curve in _curves(ax) for line in curve.lines.values()]
    theirs = [pair for pair in zip(*ax.get_legend_handles_labels(), strict=True) if pair[0] not in own]
    handles, labels = zip(*zip(handles, labels, strict=True), *theirs, strict=True)
    spacing = {"handlelength": 1.5, "handletextpad": 0.4, "columnspacing": 1.0, "borderaxespad": 0}
    place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 5 if max(map(len, labels)) < 16 else 3}
    for label in ax.legend(handles, labels, frameon=False, fontsize="small", **place, **spacing).get_texts():
        label.set(**PLAIN)
