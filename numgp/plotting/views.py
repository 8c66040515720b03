"""The numbers behind a picture: which slice of a solution it shows, on which grid, and which data belong to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.inputs.measurements import Dataset
from numgp.posterior.result import Result
from numgp.problem.data import Data, as_number
from numgp.problem.known import PythonFunction, as_known
from numgp.problem.parser import suggestion
from numgp.problem.symbols import TIME, names

Truth = Callable[[Mapping[str, Any]], Array]

_CURVE_POINTS, _MAP_POINTS = 257, 65
# Of the range of some readings: a few pixels.
_SAME = 0.005


def extent(solution: Result, name: str) -> tuple[float, float]:
    """The range of a coordinate: that of the box, or where the box has no end, that of the data."""
    low, high = solution.box[name]
    if np.isfinite(high - low):
        return low, high
    places = [dataset.coordinates[name] for dataset in solution.datasets.values() if name in dataset.coordinates]
    if not places or not np.ptp(measured := np.concatenate(places)):
        raise InputError(f"Neither a domain nor the data give a range for {name}. Give one: {name}=np.linspace(...).")
    return (low if np.isfinite(low) else measured.min()), (high if np.isfinite(high) else measured.max())


def even_grid(solution: Result, name: str, count: int) -> Array:
    """Evenly spaced values of a coordinate, or as many of the kept times if there is nothing between them."""
    grid = np.linspace(*extent(solution, name), count)
    if name == TIME and solution.times.size:
        points: dict[str, Any] = {axis: grid if axis == TIME else ends[0] for axis, ends in solution.box.items()}
        try:
            solution.predict(solution.fields[0], **points)
        except InputError:
            return np.unique(_spread(solution.times, count))
    return grid


def as_coordinates(solution: Result, coordinates: Mapping[str, Any]) -> dict[str, Array]:
    """The user's coordinates as numbers and flat arrays."""
    arrays = {}
    for name, value in coordinates.items():
        if name not in solution.box:
            raise InputError(
                f"{name!r} is no option, and no coordinate among {list(solution.box)}.{suggestion(name, solution.box)}"
            )
        array = solution.coordinate(name, value)
        if not array.size or array.size != max(array.shape, default=1) or not np.isfinite(array).all():
            raise InputError(
                f"Expected a finite number or a flat array of them for {name}, but got {value!r:.60} "
                f"of shape {array.shape}. The grid is made from one array for each coordinate."
            )
        arrays[name] = array.ravel() if array.ndim else array
    return arrays


def side_readings(solution: Result, text: str, fixed: Mapping[str, float]) -> Iterator[Dataset]:
    """The readings of each parameter that an expression equals on a side, placed on that side.

    A solution does not keep its conditions, so the two means are compared.
    """
    box = solution.box
    if not (names(solution.scope.expression(text)) & set(solution.fields) and np.isfinite([*box.values()]).all()):
        return
    for name, dataset in solution.datasets.items():
        if name != dataset.expression or name not in solution.scope.inputs:
            continue
        points: dict[str, Any] = {
            axis: _spread(solution.times if axis == TIME and solution.times.size else np.linspace(*ends))
            if axis in dataset.coordinates
            else fixed.get(axis, ends[1] if axis == TIME else np.mean(ends))
            for axis, ends in box.items()
        }
        for axis in box.keys() - dataset.coordinates.keys() - {TIME}:
            for side in box[axis]:
                on_side: dict[str, Any] = {**points, axis: side}
                ours, theirs = solution.predict([text, name], **on_side).mean
                # The median passes over a start that disagrees with the side.
                if np.median(np.abs(ours - theirs)) <= _SAME * np.ptp(dataset.values):
                    places = {**dataset.coordinates, axis: np.full(dataset.values.size, side)}
                    yield replace(dataset, coordinates=places)


def _spread(values: Array, count: int = 15) -> Array:
    return values[np.linspace(0, values.size - 1, count).round().astype(int)]


@dataclass(frozen=True)
class Panel:
    """One expression on a grid. A curve has a `band`, and `artificial` data as (places, values).

    `readings` has one row for each free coordinate and a last one for the values.
    """

    mean: Array
    std: Array
    band: tuple[Array, Array] | None
    truth: Array | None
    readings: Array
    artificial: Array


@dataclass(frozen=True)
class Snapshot:
    """All that one picture shows. Arrays have an axis for each coordinate of the `grid`, in its order."""

    fixed: Mapping[str, float]
    grid: Mapping[str, Array]
    panels: Mapping[str, Panel]
    stream: Array | None


@dataclass(frozen=True)
class View:
    """Expressions over one or two `free` coordinates, each with the user's grid or None, the others being `fixed`."""

    solution: Result
    expressions: tuple[str, ...]
    free: Mapping[str, Array | None]
    fixed: Mapping[str, float]
    truths: Mapping[str, Truth]
    p: float

    def snapshot(self, time: float | None = None, window: float = 0.0) -> Snapshot:
        """The view, moved to another time if one is given, with the readings taken within `window` of it."""
        fixed = {**self.fixed} if time is None else {**self.fixed, TIME: time}
        steps = self.solution.times
        sites = self.solution.posterior.artificial_points(fixed.get(TIME, steps[-1])) if steps.size else {}
        grid = {
            name: self._grid(name, np.unique(sites.get(name, []))) if given is None else given
            for name, given in self.free.items()
        }
        points: dict[str, Any] = {**fixed, **dict(zip(grid, np.ix_(*grid.values()), strict=True))}
        panels = {}
        for text in self.expressions:
            prediction, band, artificial = self.solution.predict(text, **points), None, np.empty((2, 0))
            if len(grid) == 1:
                ((name, places),), band = grid.items(), prediction.interval(self.p)
                if list(sites) == [name] and text in self.solution.fields:
                    inside = sites[name][(places[0] <= sites[name]) & (sites[name] <= places[-1])]
                    artificial = np.array([inside, np.interp(inside, places, prediction.mean)])
            truth = np.broadcast_to(self.truths[text](points), prediction.mean.shape) if text in self.truths else None
            readings = self._readings(text, fixed, window)
            panels[text] = Panel(prediction.mean, prediction.std, band, truth, readings, artificial)
        return Snapshot(fixed, grid, panels, self._stream(grid, points))

    def _grid(self, name: str, sites: Array) -> Array:
        """An even grid, and more points where the artificial data crowd more closely, as they do at a front."""
        is_curve = len(self.free) == 1
        grid = even_grid(self.solution, name, _CURVE_POINTS if is_curve else _MAP_POINTS)
        if name == TIME and is_curve:
            return np.union1d(grid, self.solution.times)
        if sites.size < 2:
            return grid
        between = np.interp(np.arange(0, sites.size - 1, 0.25 if is_curve else 0.5), np.arange(sites.size), sites)
        crowded = between[np.diff(between, append=sites[-1]) < 0.7 * (grid[1] - grid[0])]
        return np.unique(np.concatenate([grid, crowded, sites if is_curve else []]))

    def _readings(self, text: str, fixed: Mapping[str, float], window: float) -> Array:
        """The readings in this slice, without the outliers, which would set the scale."""
        parts = [np.empty((len(self.free) + 1, 0))]
        for dataset in self._datasets[text]:
            chosen = ~np.isin(np.arange(dataset.values.size), dataset.outliers)
            for name in fixed.keys() & dataset.coordinates.keys():
                places = dataset.coordinates[name]
                length = np.ptp(self.solution.box[name])
                slack = 1e-6 * (length if np.isfinite(length) else np.ptp(places)) + (window if name == TIME else 0.0)
                chosen &= np.abs(places - fixed[name]) <= slack
            for name, given in self.free.items():
                low, high = self.solution.box[name] if given is None else given[[0, -1]]
                chosen &= (low <= dataset.coordinates[name]) & (dataset.coordinates[name] <= high)
            parts.append(np.array([*(dataset.coordinates[name] for name in self.free), dataset.values])[:, chosen])
        return np.hstack(parts)

    @cached_property
    def _datasets(self) -> dict[str, list[Dataset]]:
        """The data that go with each expression: its own and its sides', and for a map those of any of its fields."""

        def is_related(text: str, dataset: Dataset) -> bool:
            shown, measured = map(self.solution.scope.expression, (text, dataset.expression))
            if len(self.free) == 1:
                return measured == shown
            return bool((names(measured) & names(shown)) - {*self.solution.box})

        found = {}
        for text in self.expressions:
            related = [dataset for dataset in self.solution.datasets.values() if is_related(text, dataset)]
            related += side_readings(self.solution, text, self.fixed)
            found[text] = [dataset for dataset in related if self.free.keys() <= dataset.coordinates.keys()]
        return found

    def _stream(self, grid: Mapping[str, Array], points: Mapping[str, Any]) -> Array | None:
        """The mean flow's stream function, ψ(x, y) = ∫ u(x, y) dy - ∫ v(x, y₀) dx."""
        if self._velocity is None:
            return None
        from scipy.integrate import cumulative_trapezoid

        (x, y), (u, v) = grid.values(), self.solution.predict(self._velocity, **points).mean
        return cumulative_trapezoid(u, y, initial=0) - cumulative_trapezoid(v[:, 0], x, initial=0)[:, None]

    @cached_property
    def _velocity(self) -> tuple[str, str] | None:
        """Two fields whose divergence vanishes in this plane, and which therefore have a stream function."""
        solution, fields = self.solution, self.solution.fields
        if len(self.free) != 2 or TIME in self.free or len(fields) < 2:
            return None
        points: dict[str, Any] = {name: self.fixed.get(name, 0.0) for name in solution.box}
        if solution.times.size:  # A flow may start from rest.
            points[TIME] = solution.times[-1]
        for (name, given), stride in zip(self.free.items(), (0.755, 0.570), strict=True):
            ends = extent(solution, name) if given is None else given[[0, -1]]
            points[name] = np.interp(stride * np.arange(1, 33) % 1, (0, 1), ends)
        try:
            slopes = [solution.predict([f"diff({field}, {name})" for field in fields], **points) for name in self.free]
            along_x, along_y = (slope.mean for slope in slopes)
        except InputError:  # The kernel is too rough to have a slope.
            return None
        for u, v in permutations(range(len(fields)), 2):
            if np.linalg.norm(along_x[u] + along_y[v]) < 0.01 * np.linalg.norm([along_x[u], along_y[v]]):
                return fields[u], fields[v]
        return None


def view_of(solution: Result, expression: Any, coordinates: Mapping[str, Any], truth: Any, p: Any) -> View:
    """Check a user's arguments, and choose for the coordinates that they leave out."""
    if "p" in solution.box and p is not None:  # The user's names win.
        coordinates, p = {**coordinates, "p": p}, None
    texts, given = _texts(solution, expression), as_coordinates(solution, coordinates)
    used = {*given, *_coordinates_in(solution, texts)}
    fixed = {name: float(array.item()) for name, array in given.items() if np.ptp(array) == 0}
    varying = [name for name in sorted(solution.box, key=TIME.__eq__) if name in used and name not in fixed]
    if TIME in varying[1:] and TIME not in given:
        fixed[varying.pop()] = float(solution.times[-1] if solution.times.size else extent(solution, TIME)[1])
    if not 1 <= len(varying) <= 2:
        raise InputError(
            f"A picture needs one or two free coordinates, but {', '.join(texts)} has {varying or 'none'} here. "
            "A number, as in x=0.5, holds a coordinate fixed; an array, or leaving it out, frees it."
        )
    free = {name: np.unique(given[name]) if name in given else None for name in varying}
    truths = _truths(solution, truth, texts, [name for name in solution.box if name in used])
    return View(solution, tuple(dict.fromkeys(texts)), free, fixed, truths, 0.95 if p is None else as_number(p, "p"))


def views_of(solution: Result, expression: Any, coordinates: Mapping[str, Any], truth: Any, p: Any) -> list[View]:
    """The one view; or if three axes of space are left free, the three planes through their middle."""
    given = as_coordinates(solution, coordinates)
    used = {*given, *_coordinates_in(solution, _texts(solution, expression))} - {TIME}
    free = [name for name in solution.box if name in used and (name not in given or np.ptp(given[name]))]
    if len(free) != 3:
        return [view_of(solution, expression, coordinates, truth, p)]
    middles = {name: np.median(given[name] if name in given else extent(solution, name)) for name in reversed(free)}
    return [view_of(solution, expression, {**coordinates, name: middle}, truth, p) for name, middle in middles.items()]


def _texts(solution: Result, expression: Any) -> tuple[str, ...]:
    if expression is None:
        expression = [name for name in solution.fields if name not in solution.scope.lumped] or solution.fields
    return tuple(expression) if isinstance(expression, (list, tuple)) else (expression,)


def _coordinates_in(solution: Result, texts: Sequence[str]) -> set[str]:
    """The coordinates on which these expressions depend."""
    nowhere: dict[str, Any] = dict.fromkeys(solution.box, ())
    solution.predict(list(texts), **nowhere)  # Refuses what is no expression.
    return solution.coordinates_of([solution.scope.expression(text) for text in texts])


def _truths(solution: Result, truth: Any, texts: Sequence[str], coordinates: Sequence[str]) -> dict[str, Truth]:
    if truth is None:
        return {}
    if not isinstance(truth, Mapping) and len(texts) == 1:
        truth = {texts[0]: truth}
    if not isinstance(truth, Mapping) or not truth.keys() <= set(texts):
        raise InputError(f"Expected truth as a mapping from some of {list(texts)}, but got {truth!r:.80}.")
    return {text: _truth(solution, value, coordinates) for text, value in truth.items()}


def _truth(solution: Result, value: Any, coordinates: Sequence[str]) -> Truth:
    known = as_known(value, "truth", coordinates)
    if isinstance(known, PythonFunction):
        return known
    if isinstance(known, Data) or names(solution.scope.expression(str(known))) & set(solution.fields):
        raise InputError(f"Expected truth as a formula or a function of {list(coordinates)}, but got {value!r}.")
    return lambda points: solution.predict(str(known), **points).mean
