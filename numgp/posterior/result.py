"""A posterior with its names, its box and its data: all of a `Solution` but its pictures and files."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Points, rms
from numgp.errors import InputError
from numgp.gp.random_field import RandomField
from numgp.inputs.forcings import Forcing
from numgp.inputs.measurements import Dataset
from numgp.posterior.discrepancy import sensor_at
from numgp.posterior.distribution import Posterior
from numgp.posterior.html_tables import table
from numgp.posterior.integrated import Integrated, quadrature_for
from numgp.posterior.journeys import TRAVEL_TIME, Journeys, as_route
from numgp.posterior.prediction import Labels, Prediction
from numgp.posterior.suggestions import best_readings
from numgp.problem.clock import Clock
from numgp.problem.data import as_floats, check_paired, clip_to
from numgp.problem.dynamics import RoadMap
from numgp.problem.parser import Scope
from numgp.problem.problem import check_readable
from numgp.problem.symbols import TIME, Jet, Nonlocal, hidden, jets

MAX_POINTS = 50_000_000
MAX_EXPRESSIONS = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The distribution of the fields over a box, and what was learned on the way to it.

    `box` maps each coordinate to the range in which it can be predicted; the ends are infinite where there is no
    limit. `times` holds the step times. `summary` is what `repr` shows. The `posterior` answers for the `fields` and
    for every input of the `scope` but the `tables`. Of two `datasets` with one expression, the later gives the noise
    of a new reading. `chains` holds each uncertain scalar's HMC draws, shape (chains, draws), and `diagnostics` how
    well they mixed. The fields of a network are its `roads`. All times are numbers on the `clock`. The
    posterior also has the `hidden` coordinates, on which nothing depends. `log_evidence` is the log probability
    density of the observations. A run that continues this one takes on its `forcings`.
    """

    posterior: Posterior
    scope: Scope
    fields: tuple[str, ...]
    box: Mapping[str, tuple[float, float]]
    summary: Mapping[str, str]
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    tables: Mapping[str, RandomField] = field(default_factory=dict)
    times: Array = field(default_factory=lambda: np.empty(0))
    chains: Mapping[str, Array] = field(default_factory=dict)
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    roads: RoadMap | None = None
    clock: Clock = field(default_factory=Clock)
    hidden: tuple[str, ...] = ()
    log_evidence: float | None = None
    forcings: tuple[Forcing, ...] = ()

    def predict(self, expression: str | Sequence[str], /, *, noise: bool = False, **coordinates: Any) -> Prediction:
        """The distribution of an expression such as "u" or "v_x - u_y" at coordinates that broadcast as in NumPy.

        A list of expressions adds a leading axis. `noise=True` predicts a new reading, with the noise at its place.
        """
        texts: list[Any] = list(expression) if isinstance(expression, (list, tuple)) else [expression]
        if not 0 < len(texts) <= MAX_EXPRESSIONS:
            raise InputError(
                f"Expected at least one expression to predict and {MAX_EXPRESSIONS:,} at most, but got {len(texts):,}."
            )
        expressions = [self._parse(text) for text in texts]
        points, shape = self._points(coordinates, expressions, MAX_POINTS // len(texts))
        noise_std = np.zeros((len(texts), math.prod(shape) if noise else 1))
        for number, dataset in enumerate(map(self._dataset_of, texts if noise else [])):
            noise_std[number] = dataset.noise_at(points)
            if sensors := dataset.sensors:
                expressions[number] += sensors.jet.symbol
                is_new = sensor_at(sensors.places, points) < 0
                noise_std[number] = np.hypot(noise_std[number], np.hypot(sensors.passing, is_new * sensors.spread))
        (plain, nodes), posterior = hidden(sympy.Tuple(*expressions), Nonlocal), self.posterior
        used, exact = jets(plain), dict.fromkeys([*points, *self.tables], self._exact)
        if nodes:
            posterior = Integrated(posterior, nodes, quadrature_for(posterior, self.box, self.roads, exact))
        if self.roads:
            self.roads.check(used, points, "The prediction")
        known = {jet: self._exact(jet, points) for jet in used if jet.name in exact}
        shape = shape if isinstance(expression, str) else (len(texts), *shape)
        return Prediction(
            posterior, plain.args, points, known, noise_std, shape, Labels(texts, list(coordinates), self.clock)
        )

    def travel_time(self, route: str | Sequence[str], *, t: Any) -> Prediction:
        """How long a car takes that enters the first of these roads at `t`, until it leaves the last."""
        legs, (start, end) = as_route(route, self.roads), self.box[TIME]
        assert self.roads is not None
        points, shape = self._points({TIME: t}, [], MAX_POINTS)
        known, times = dict.fromkeys([*points, *self.tables], self._exact), np.union1d(self.times, (start, end))
        journeys = Journeys(self.posterior, legs, self.roads, self.scope, times, known)
        labels = Labels(["travel time"], [TIME], self.clock)
        prediction = Prediction(journeys, [TRAVEL_TIME.symbol], points, {}, np.zeros((1, 1)), shape, labels)
        _ = prediction.std  # A car that does not arrive is an error of this call.
        return prediction

    def suggest(
        self, expression: str, /, *, target: str | Prediction, noise_std: Any, n: int = 1, **coordinates: Any
    ) -> dict[str, Array]:
        """Where to take `n` further readings of an expression, so as to narrow a parameter or a prediction most.

        The candidates are the broadcast coordinates, and `noise_std` is one number or one for each. Returns `n` values
        of each coordinate, and under "std" the target's standard deviation after each reading.
        """
        if isinstance(target, str) and target in self.params:
            target = self.params[target]
        if not (isinstance(target, Prediction) and isinstance(expression, str)):
            raise InputError(
                f"Expected one expression, and as the target a Prediction or one of the parameters "
                f"{list(self.params)}, but got {expression!r} and {target!r}."
            )
        picks, stds = best_readings(self.predict(expression, **coordinates), target, noise_std, n)
        given = np.broadcast_arrays(*(np.asarray(value) for value in coordinates.values()))
        return {name: line.ravel()[picks] for name, line in zip(coordinates, given, strict=True)} | {"std": stds}

    @property
    def params(self) -> dict[str, Prediction]:
        """The distribution of each uncertain scalar parameter."""
        scalars = (name for name, coordinates in self.scope.inputs.items() if not coordinates)
        return {name: self.predict(name) for name in scalars if name not in self.tables and name.isidentifier()}

    @property
    def noise_std(self) -> dict[str, Any]:
        """The noise of each data set, learned or given. A list of `Data` has a list."""
        return self._by_name(lambda dataset: dataset.noise_std)

    @property
    def residuals(self) -> Mapping[str, Any]:
        """Each data set's readings less the mean, in the shape of its values. A list of `Data` has a list."""
        return self._by_name(lambda dataset: dataset.as_given(self.residuals_of(dataset)))

    def residuals_of(self, dataset: Dataset) -> Array:
        """Flat. They are NaN where the solution does not reach, as for a record that is longer than the run."""
        if dataset.residuals is not None:
            return dataset.residuals
        found, places = np.full(dataset.values.size, np.nan), dict(dataset.coordinates)
        is_inside = np.ones(found.size, bool)
        for name in places.keys() & self.box.keys():
            (low, high), slack = self.box[name], 1e-6 * min(np.ptp(self.box[name]), np.abs(places[name]).max())
            is_inside &= (low - slack <= places[name]) & (places[name] <= high + slack)
        with suppress(InputError):
            inside: dict[str, Any] = {name: line[is_inside] for name, line in places.items()}
            found[is_inside] = dataset.values[is_inside] - self.predict(dataset.expression, **inside).mean
        return found

    @property
    def dates(self) -> Array:
        """The dates of the `times`, in UTC if they have a zone."""
        return self.clock.dates(self.times)

    def coordinates_of(self, expressions: Sequence[Expr]) -> set[str]:
        """Those of the box on which some expressions depend."""
        return set().union(*map(self.scope.coordinates_of, expressions)) & self.box.keys()

    def coordinate(self, name: str, value: Any) -> Array:
        """A user's values of a coordinate, as numbers."""
        return as_floats(self.clock.count(value, name) if name == TIME else value, name)

    def __repr__(self) -> str:
        title, lines = self._report()
        return "\n".join([title, *(f"  {name}: {text}" for name, text in lines.items())])

    def _repr_html_(self) -> str:
        title, lines = self._report()
        return table(title, lines.items())

    def _report(self) -> tuple[str, dict[str, str]]:
        ranges = ", ".join(f"{name} in [{low:.12g}, {high:.12g}]" for name, (low, high) in self.box.items())
        lines = dict(self.summary)
        if self.clock.unit:
            lines["time"] = f"in {self.clock.unit}" + (f" from {self.clock.text(0)}" if self.clock.origin else "")
        if noises := {name: dataset.noise_std for name, dataset in self.datasets.items()}:
            lines["noise"] = ", ".join(f"{name} {rms(std):.3g}" for name, std in noises.items())
        if wild := [f"{name} {each.name_outliers()}" for name, each in self.datasets.items() if each.outliers]:
            lines["outliers"] = "; ".join(wild)
        if self.log_evidence is not None:
            lines["log evidence"] = f"{self.log_evidence:.2f}"
        if params := self.params:
            lines["parameters"] = ", ".join(f"{name} {p.mean:.6g} ± {p.std:.2g}" for name, p in params.items())
        return f"Solution for {', '.join(self.fields)} on {ranges}", lines

    def _parse(self, text: str) -> Expr:
        expression = self.scope.expression(text)
        check_readable(expression, text, self.scope, self.fields)
        return expression

    def _exact(self, jet: Jet, points: Points) -> Array:
        return self.tables[jet.name](points, jet.by) if jet.name in self.tables else points[jet.name]

    def _points(
        self, coordinates: Mapping[str, Any], expressions: Sequence[Expr], most: int
    ) -> tuple[dict[str, Array], tuple[int, ...]]:
        """Flat arrays for every coordinate of the box and each given value of a function's field, and their shape."""
        arguments = {name for curve in self.scope.curves.values() for name in curve.arguments} & {*self.fields}
        values = {name: as_floats(coordinates[name], name) for name in arguments & coordinates.keys()}
        stand_ins = {Jet(name).symbol: sympy.EulerGamma for name in values}
        needed = self.coordinates_of([item.xreplace(stand_ins) for item in expressions] if values else expressions)
        named = {name for item in expressions for jet in jets(item) for name in (jet.name, *jet.by)}
        needed |= (named & set(self.scope.coordinates)) - self.box.keys()
        if not needed <= coordinates.keys() - values.keys() <= self.box.keys():
            raise InputError(f"Expected the coordinates {list(self.box)} as keywords, but got {list(coordinates)}.")
        check_paired(coordinates)
        arrays = {name: self.coordinate(name, value) for name, value in coordinates.items()}
        try:
            shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        except ValueError:
            shapes = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
            raise InputError(
                f"The coordinates must broadcast, but {shapes}. For a grid, write x=x[:, None], t=t."
            ) from None
        if np.prod(shape, dtype=float) > most:
            raise InputError(f"This prediction may have {most:,} points at most, but has the shape {shape}.")
        points = {name: np.broadcast_to(array, shape).ravel() for name, array in values.items()}
        for name, (low, high) in self.box.items():
            array = arrays.get(name, np.array(high if np.isfinite(high) else 0.0))
            if not np.isfinite(array).all():
                raise InputError(f"Expected finite values for {name}, but got NaN or infinity.")
            if np.isfinite(high - low):
                array = clip_to(array, (low, high), name, "The prediction", "the solved range")
            points[name] = np.broadcast_to(array, shape).ravel()
        return points | {name: np.ones(math.prod(shape)) for name in self.hidden}, shape

    def _by_name(self, value: Callable[[Dataset], Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, dataset in self.datasets.items():
            if dataset.group is None:
                found[name] = value(dataset)
            else:
                found.setdefault(dataset.group, []).append(value(dataset))
        return found

    def _dataset_of(self, text: str) -> Dataset:
        for dataset in reversed(list(self.datasets.values())):
            if self._parse(dataset.expression) == self._parse(text):
                return dataset
        held = f"only of {list(self.datasets)}" if self.datasets else "none"
        raise InputError(f"noise=True needs readings of {text!r}, but there are {held}.")
