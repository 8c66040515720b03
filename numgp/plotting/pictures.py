"""Pictures of a solution: curves with a band over one coordinate, and maps over two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator

from numgp.arrays import Array
from numgp.plotting.curves import Curve, add_legend
from numgp.plotting.styles import INK, PLAIN, STYLES, dots, limits_of
from numgp.plotting.views import Panel, Snapshot, View
from numgp.problem.clock import Clock
from numgp.problem.symbols import TIME


def layout(views: Sequence[View]) -> tuple[tuple[int, int], tuple[float, float]]:
    """The rows and columns of panels, and a size in inches for their figure."""
    view, rows = views[0], len(views) * len(views[0].expressions)
    if len(view.free) == 1:
        return (rows, 1), (7.2, 1.8 + 2.0 * rows)
    columns = 3 if view.truths else 2
    return (rows, columns), (3.7 * columns, 0.3 + 2.9 * rows)


class Picture:
    """Axes whose labels, limits and colour bars suit all of some snapshots, any of which can then be drawn."""

    def __init__(self, view: View, axes: Array, snapshots: Sequence[Snapshot], plane: str = "") -> None:
        self.axes, self._clock = axes, view.solution.clock
        snapshots = [_with_dates(snapshot, self._clock) for snapshot in snapshots]
        self.colours: dict[Axes, Any] = {}
        self._curves: dict[Axes, Curve] = {}
        self._contours: list[Any] = []
        for row, text in zip(axes, view.expressions, strict=True):
            panels = [snapshot.panels[text] for snapshot in snapshots]
            if len(view.free) == 1:
                self._curves[row[0]] = Curve(row[0], text, snapshots[0].grid, panels)
                continue
            for ax, kind in zip(row, ("mean", "std", "error"), strict=False):
                if kind == "error" and text not in view.truths:
                    ax.set_axis_off()
                    continue
                maps = [_maps(panel)[kind] for panel in panels]
                limits = limits_of(maps)
                bulk = limits_of(_bulk(each, snapshot.grid) for each, snapshot in zip(maps, snapshots, strict=True))
                self.colours[ax] = _colours(kind, limits, bulk)
                _prepare_map(ax, f"{kind} of {text}{plane}", snapshots[0].grid, self.colours[ax])
        if TIME in view.free and self._clock.unit:
            for ax in axes.flat:
                label_time(ax.yaxis if list(view.free).index(TIME) else ax.xaxis, self._clock)
        if len(view.free) == 1:
            add_legend(axes[0, 0], view.p, [panel for snapshot in snapshots for panel in snapshot.panels.values()])
        streams = [snapshot.stream for snapshot in snapshots if snapshot.stream is not None]
        # Cosine spacing keeps lines near the eye of a vortex and near the walls, where ψ changes slowly.
        shares = (1 - np.cos(np.pi * (np.arange(12) + 0.7) / 12.4)) / 2
        self.stream_levels = np.interp(shares, (0, 1), limits_of(streams)) if streams else np.empty(0)

    def draw(self, snapshot: Snapshot) -> list[Any]:
        """Draw a snapshot in place of the last, and return the artists that show it."""
        while self._contours:
            self._contours.pop().remove()
        artists, snapshot = [], _with_dates(snapshot, self._clock)
        for row, panel in zip(self.axes, snapshot.panels.values(), strict=True):
            if panel.band is not None:
                artists += self._curves[row[0]].show(next(iter(snapshot.grid.values())), panel)
            else:
                self._contours += self._draw_maps(row, snapshot, panel)
        return artists + self._contours

    def _draw_maps(self, row: Array, snapshot: Snapshot, panel: Panel) -> list[Any]:
        (x, y), artists = snapshot.grid.values(), []
        for ax, values in zip(row, _maps(panel).values(), strict=False):
            # contourf touches its norm, whereupon all that share it, the colour bar too, would be coloured anew.
            norm, cmap = deepcopy(self.colours[ax].norm), self.colours[ax].cmap
            artists.append(ax.contourf(x, y, values.T, levels=norm.boundaries, norm=norm, cmap=cmap, extend="both"))
        if snapshot.stream is not None:
            artists += _draw_streamlines(row[0], x, y, snapshot.stream, self.stream_levels)
        if count := panel.readings.shape[1]:
            style = STYLES["data"] | dots(count, 4.5) | {"color": INK}
            artists += [ax.plot(*panel.readings[:2], label="data", **style)[0] for ax in row[:2]]
        return artists


class Sheet:
    """The pictures of some views, in the same colours. `snapshots` has a row for each time, with one of each view."""

    def __init__(self, views: Sequence[View], axes: Array, snapshots: Sequence[Sequence[Snapshot]]) -> None:
        self.shared, self.pictures = [name for name in views[0].fixed if name in views[-1].fixed], []
        for number, view in enumerate(views):
            plane = "".join(
                f" at {name} = {value:.4g}" for name, value in view.fixed.items() if name not in self.shared
            )
            own_first = [item for row in snapshots for item in (*row[number:], *row[:number])]
            self.pictures.append(Picture(view, axes[number :: len(views)], own_first, plane))

    def fixed(self, snapshots: Sequence[Snapshot]) -> dict[str, float]:
        """What all views hold fixed."""
        return {name: snapshots[0].fixed[name] for name in self.shared}

    def draw(self, snapshots: Sequence[Snapshot]) -> list[Any]:
        return [artist for picture, item in zip(self.pictures, snapshots, strict=True) for artist in picture.draw(item)]


def _with_dates(snapshot: Snapshot, clock: Clock) -> Snapshot:
    """With a free time as Matplotlib's dates, so that users can draw their own dated series on the same axes."""
    if TIME not in snapshot.grid or not clock.origin:
        return snapshot
    row, panels = list(snapshot.grid).index(TIME), {}
    for text, panel in snapshot.panels.items():
        readings, artificial = panel.readings.copy(), panel.artificial.copy()
        for places in readings, artificial:
            places[row] = date2num(clock.dates(places[row]))
        panels[text] = replace(panel, readings=readings, artificial=artificial)
    return replace(snapshot, grid={**snapshot.grid, TIME: date2num(clock.dates(snapshot.grid[TIME]))}, panels=panels)


def label_time(axis: Any, clock: Clock) -> None:
    if not clock.origin:
        axis.set_label_text(f"{TIME} ({clock.unit})", **PLAIN)
        return
    limits = {"xlim": axis.axes.get_xlim(), "ylim": axis.axes.get_ylim()}
    axis.axis_date(clock.tzinfo)  # A new zone forgets the limits.
    axis.axes.set(**limits)
    axis.set_major_locator(locator := AutoDateLocator(clock.tzinfo))
    axis.set_major_formatter(ConciseDateFormatter(locator, clock.tzinfo))
    axis.set_label_text(f"{TIME} ({clock.tzinfo})" if clock.zone else TIME, **PLAIN)


def _maps(panel: Panel) -> dict[str, Array]:
    return {"mean": panel.mean, "std": panel.std} | ({} if panel.truth is None else {"error": panel.mean - panel.truth})


def _bulk(values: Array, grid: Mapping[str, Array]) -> Array:
    """The range of a map without the 1% of its area at either extreme."""
    area, finite = np.outer(*map(np.gradient, grid.values())), np.isfinite(values)
    if not finite.any():
        return values
    return np.quantile(values[finite], [0.01, 0.99], weights=area[finite], method="inverted_cdf")


def _colours(kind: str, limits: tuple[float, float], bulk: tuple[float, float]) -> ScalarMappable:
    """Steps of colour, which also keep a GIF small. Values of both signs get a scale that is pale at zero.

    A spike, as in a singular corner, runs off the end of the scale rather than leave the rest blank.
    """
    spiked = 1e-4 * np.ptp(limits) < np.ptp(bulk) < 0.2 * np.ptp(limits)
    low, high = bulk if spiked else limits
    if kind == "error" or (kind == "mean" and min(-low, high) > 0.1 * max(-low, high)):
        cmap, high = "PuOr_r" if kind == "error" else "RdBu_r", max(-low, high)
        levels = np.linspace(-high, high, 22)
    else:
        cmap, levels = "Purples" if kind == "std" else "YlOrRd", np.linspace(0 if kind == "std" else low, high, 21)
    extend: Any = "neither" if not spiked else "max" if kind == "std" else "both"
    return ScalarMappable(BoundaryNorm(levels, 256, extend=extend), cmap)


def _prepare_map(ax: Any, title: str, grid: Mapping[str, Array], colours: ScalarMappable) -> None:
    (across, x), (up, y) = grid.items()
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    if TIME not in grid and 0.5 <= np.ptp(x) / np.ptp(y) <= 2:
        ax.set_aspect("equal")
    ax.set_title(title, fontsize="medium", loc="left", **PLAIN)
    ax.set_xlabel(across, **PLAIN)
    ax.set_ylabel(up, **PLAIN)
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.04, 0, 0.05, 1)), ticks=MaxNLocator(6, steps=[1, 2, 5, 10]))
    bar.minorticks_off()
    bar.formatter.set_powerlimits((-3, 4))
    bar.ax.yaxis.set_offset_position("left")


def _draw_streamlines(ax: Any, x: Array, y: Array, stream: Array, levels: Array) -> list[Any]:
    """Level lines of ψ, which move smoothly from frame to frame, each with an arrowhead along (ψ_y, -ψ_x)."""
    lines = ax.contour(x, y, stream.T, levels=levels, colors=INK, linewidths=0.6, linestyles="solid", alpha=0.75)
    middle = np.array([x[0] + x[-1], y[0] + y[-1]]) / 2
    pieces = [piece for level in lines.allsegs[::2] for piece in level if len(piece) > 12]
    if not pieces:
        return [lines]
    # The lowest point of a closed line, and the most central of an open one, hardly move either.
    tips = np.array(
        [
            piece[np.argmin(piece[:, 1] if np.all(piece[0] == piece[-1]) else np.hypot(*(piece - middle).T))]
            for piece in pieces
        ]
    )
    cells = np.searchsorted(x, tips[:, 0]).clip(max=x.size - 1), np.searchsorted(y, tips[:, 1]).clip(max=y.size - 1)
    along_x, along_y = (slope[cells] for slope in np.gradient(stream, x, y))
    turn = np.arctan2(-along_x / np.ptp(y), along_y / np.ptp(x))
    head = {"units": "inches", "scale": 14, "width": 0.014, "headwidth": 4.5, "headlength": 5, "minshaft": 1}
    return [lines, ax.quiver(*tips.T, np.cos(turn), np.sin(turn), pivot="middle", color=INK, **head)]
