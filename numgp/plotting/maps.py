"""Pictures of a road network: its map, coloured by density, beside the profile and the band of each road."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from scipy.interpolate import make_interp_spline
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.plotting.pictures import Picture
from numgp.plotting.styles import INK, PLAIN
from numgp.plotting.views import view_of
from numgp.posterior.projected import mean_of
from numgp.posterior.result import Result
from numgp.problem.data import as_number
from numgp.problem.dynamics import PLACE, RoadMap
from numgp.problem.symbols import TIME, Jet, names

MAX_PROFILES = 12
_PIECES, _SEGMENTS, _CURVE_POINTS = 4, 60, 301
_MIDDLES = (np.arange(_SEGMENTS) + 0.5) / _SEGMENTS
_GREEN, _RED = "#00e676", "#ff1744"
# Of a road of average length. A signal stands so far to the right of its stop line, and so far before it.
_LAMP = np.array([[-0.17, -0.09], [0.09, -0.17]])
# How strongly the layout prefers traffic that runs from left to right.
_DRIFT = 0.25


def on_roads(solution: Result, expression: str | Sequence[str]) -> Result:
    """The solution with x cut to the shortest road in the expression."""
    assert solution.roads is not None
    lengths, texts = solution.roads.lengths, [expression] if isinstance(expression, str) else expression
    used = [lengths[name] for text in texts for name in names(solution.scope.expression(text)) if name in lengths]
    return replace(solution, box={**solution.box, PLACE: (0.0, min(used or [max(lengths.values())]))})


def plot_network(solution: Result, *, t: Any = None, truth: Any = None, p: Any = None, **unknown: Any) -> Array:
    """Draw the network at a time, by default the last. Return the axes: the map first, then the roads."""
    import matplotlib.pyplot as plt

    time = solution.times[-1] if t is None else as_number(solution.clock.count(t, TIME), TIME)
    frames = network_frames(solution, np.array([time]), truth, p, unknown, plt.figure, animated=False)
    return np.array(next(frames).axes)


def network_frames(
    solution: Result, times: Array, truth: Any, p: Any, unknown: Mapping[str, Any], new_figure: Any, *, animated: bool
) -> Iterator[Figure]:
    """One figure, redrawn for each time. Of a large network, the profiles are those of the least certain roads."""
    for name in unknown:
        raise InputError(f"The picture of a whole network takes no {name}=. Name a road to draw it alone.")
    network = solution.roads
    assert network is not None
    if not (truth is None or (isinstance(truth, Mapping) and truth.keys() <= set(solution.fields))):
        raise InputError(f"Expected truth as a mapping from some of {list(solution.fields)}, but got {truth!r:.80}.")
    roads = _least_certain(solution, network)
    views = [
        view_of(
            solution,
            road,
            {PLACE: np.linspace(0, network.lengths[road], _CURVE_POINTS), TIME: times[0]},
            (truth or {}).get(road),
            p,
        )
        for road in roads
    ]
    window = np.abs(np.diff(times)).min() / 2 if times.size > 1 else 0.0
    snapshots = [[view.snapshot(time, window) for time in times.tolist()] for view in views]

    columns = math.ceil(len(roads) / 4 if len(roads) > 4 else len(roads) / 2)
    rows = math.ceil(len(roads) / columns)
    figure = new_figure(figsize=(4.4 + 2.6 * columns, max(4.2, 1.6 * rows)), layout="constrained")
    grid = figure.add_gridspec(rows, 1 + columns, width_ratios=[1.8] + [1] * columns)
    chart = _Map(figure.add_subplot(grid[:, 0]), network, solution)
    pictures = []
    for index, (road, view, taken) in enumerate(zip(roads, views, snapshots, strict=True)):
        ax = figure.add_subplot(grid[index % rows, 1 + index // rows])
        pictures.append(Picture(view, np.array([[ax]]), taken))
        ax.set(xlim=ax.get_xlim(), ylim=np.array([-0.03, 1.03]) * network.jams[road])
        if index == rows * (columns - 1):
            ax.get_legend().set_in_layout(False)
        else:
            ax.get_legend().remove()
    figure.suptitle(" ")  # Room for the legend and the time.
    caption = figure.text(0.02, 0.95, "", fontsize="large")

    for frame, time in enumerate(times):
        caption.set_text(solution.clock.text(time) if solution.clock.origin else f"t = {time:.4g}")
        artists = [*chart.draw(time), caption]
        artists += [
            item for picture, taken in zip(pictures, snapshots, strict=True) for item in picture.draw(taken[frame])
        ]
        for artist in artists:
            artist.set_animated(animated)
        yield figure


class _Map:
    """The roads as lines, each with its name and an arrow beside it, and its signal at its end."""

    def __init__(self, ax: Any, network: RoadMap, solution: Result) -> None:
        self.network, self.solution = network, solution
        paths = road_paths(network)
        shares, small = np.linspace(0, 1, _SEGMENTS + 1), len(paths) > MAX_PROFILES
        lines = np.array([path(shares) for path in paths.values()])
        segments = np.stack([lines[:, :-1], lines[:, 1:]], axis=2).reshape(-1, 2, 2)
        self.colours = ScalarMappable(BoundaryNorm(np.linspace(0, 1, 26), 256), "RdYlGn_r")
        width = 4 if small else 9
        ax.add_collection(LineCollection(list(lines), colors=INK, linewidths=width + 2, capstyle="round"))
        self.traffic: Any = LineCollection(list(segments), linewidths=width, capstyle="round")
        ax.add_collection(self.traffic, autolim=False)
        for road, path in paths.items():
            along = path(0.5, 1) / np.hypot(*path(0.5, 1))
            aside, place = np.array([-along[1], along[0]]), {"xy": path(0.5), "textcoords": "offset points"}
            turned = {"rotation": np.degrees(np.arctan2(along[1], along[0])), "ha": "center", "va": "center"}
            ax.annotate("→", xytext=-(width / 2 + 7) * aside, color=INK, **turned, **place)
            turned["rotation"] = (turned["rotation"] + 90) % 180 - 90 if len(road) > 2 else 0
            size = "x-small" if small else "large"
            ax.annotate(road, xytext=(width + 5) * aside, fontsize=size, **turned, **place, **PLAIN)
        ends = [(paths[road](1), paths[road](1, 1)) for road in network.signals]
        lamps = np.reshape([end + _PIECES * along / np.hypot(*along) @ _LAMP for end, along in ends], (-1, 2))
        self.lamps = ax.scatter(*lamps.T, s=(width + 1) ** 2, edgecolors=INK, linewidths=1.2, zorder=3)
        ax.margins(0.08)
        ax.autoscale_view()
        ax.set_aspect("equal", adjustable="datalim")
        ax.set_axis_off()
        ticks = np.linspace(0, 1, 6)
        bar = ax.figure.colorbar(
            self.colours, cax=ax.inset_axes((0.15, -0.04, 0.7, 0.03)), ticks=ticks, orientation="horizontal"
        )
        bar.minorticks_off()
        bar.set_label("mean density, as a share of a jam")

    def draw(self, time: float) -> list[Any]:
        posterior, times = self.solution.posterior, np.full(_SEGMENTS, time)
        density = [
            mean_of(posterior, [Jet(road)], {PLACE: _MIDDLES * length, TIME: times})[0] / self.network.jams[road]
            for road, length in self.network.lengths.items()
        ]
        self.traffic.set_color(self.colours.to_rgba(np.concatenate(density)))
        if conditions := [f"where({text}, 1, 0)" for text in self.network.signals.values()]:
            self.lamps.set_facecolor(np.where(self.solution.predict(conditions, t=time).mean > 0.5, _GREEN, _RED))
        return [self.traffic, self.lamps]


def road_paths(network: RoadMap) -> dict[str, Any]:
    """A curve in the plane for each road, as a function of the share of its length.

    Each road is a chain of points, placed so that distances in the plane are near those along the roads. That also
    bends loops and parallel roads apart.
    """
    roads, junctions = list(network.lengths), network.junctions
    nodes = {
        (road, end): k
        for k, sides in enumerate(junctions)
        for end, side in zip((_PIECES, 0), sides, strict=True)
        for road in side
    }
    keys = [
        [nodes.get((road, piece), len(junctions) + index * (_PIECES + 1) + piece) for piece in range(_PIECES + 1)]
        for index, road in enumerate(roads)
    ]
    chains = np.unique(keys, return_inverse=True)[1].reshape(len(roads), -1)
    lengths = np.array(list(network.lengths.values()))
    # A very short road still needs room for its name.
    lengths = np.maximum(lengths / lengths.mean(), 0.4).repeat(_PIECES)
    count, tails, heads = chains.max() + 1, chains[:, :-1].ravel(), chains[:, 1:].ravel()
    graph = scipy.sparse.csr_matrix((lengths, (tails, heads)), shape=(count, count))
    distances = shortest_path(graph, directed=False)
    distances[np.isinf(distances)] = 0.7 * distances[np.isfinite(distances)].max()
    weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    drift = _DRIFT * (np.bincount(heads, minlength=count) - np.bincount(tails, minlength=count))

    def stress(flat: Array) -> tuple[float, Array]:
        places = flat.reshape(count, 2)
        apart = cdist(places, places) + 1e-12
        pull = 2 * weights * (1 - distances / apart)
        slope = pull.sum(axis=1)[:, None] * places - pull @ places
        slope[:, 0] -= drift
        return np.sum(weights * (apart - distances) ** 2) / 2 - drift @ places[:, 0], slope.ravel()

    squares = distances**2
    values, vectors = np.linalg.eigh(
        (squares.mean(axis=0) + squares.mean(axis=1)[:, None] - squares.mean() - squares) / 2
    )
    leading, rng = vectors[:, :-5:-1] * np.sqrt(values[:-5:-1].clip(0)), np.random.default_rng(0)
    starts = [leading[:, :2]] + [leading @ rng.normal(0, 0.7, (4, 2)) for _ in range(8 * (count < 200))]
    tries = [
        scipy.optimize.minimize(
            stress,
            (start + rng.normal(0, 0.05, start.shape)).ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": 200},
        )
        for start in starts
    ]
    places = min(tries, key=lambda result: result.fun).x.reshape(count, 2)
    shares = np.linspace(0, 1, _PIECES + 1)
    return {road: make_interp_spline(shares, places[chain]) for road, chain in zip(roads, chains, strict=True)}


def _least_certain(solution: Result, network: RoadMap) -> list[str]:
    if len(network.lengths) <= MAX_PROFILES:
        return list(network.lengths)
    spread = {
        road: solution.predict(road, t=solution.times[-1], x=_MIDDLES * length).std.mean()
        for road, length in network.lengths.items()
    }
    chosen = sorted(spread, key=lambda road: -spread[road])[:MAX_PROFILES]
    return [road for road in network.lengths if road in chosen]
