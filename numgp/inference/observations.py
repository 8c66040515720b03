"""Later readings, and what a run or an ensemble says they should be."""

from __future__ import annotations

import reprlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sympy import Expr

from numgp.arrays import Array, Points
from numgp.engines.base import Engine, Run
from numgp.errors import InputError
from numgp.gp.outliers import Suspects
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.sensors import Layout
from numgp.posterior.discrepancy import Discrepancy, sensor_jet, summed
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.integrated import quadrature_for
from numgp.posterior.linearised import Linearised, Pieces
from numgp.posterior.trajectory import BlockLayout, unit
from numgp.posterior.windows import LatentWindow, window_moves
from numgp.problem.data import Data
from numgp.problem.dynamics import RoadMap
from numgp.problem.parser import Scope
from numgp.problem.problem import check_readable, real_readings
from numgp.problem.symbols import TIME, Jet, Nonlocal, flattened, hidden, is_affine, jets
from numgp.problem.unrolling import Term, Unrolled


@dataclass(frozen=True)
class Observed:
    """Readings of one expression, which holds the uncertain `jets`. The fields of a network are its `roads`.

    They are of the true solution, so where runs are known to fall short of that, the `shortfall` is taken off. One of a
    list has its `number` there, and each has that of its `experiment`. Runs across jumps `blur` the noise by factors.
    """

    text: str
    data: Data
    points: Points
    expression: Expr
    jets: tuple[Jet, ...]
    roads: RoadMap | None
    shortfall: Array | float = 0.0
    number: int | None = None
    experiment: int = 0
    blur: Array | float = 1.0

    @property
    def name(self) -> str:
        return self.text if self.number is None else f"{self.text}[{self.number}]"

    @property
    def targets(self) -> Array:
        """What a run should give."""
        return self.data.values - self.shortfall

    @property
    def count(self) -> int:
        return self.data.values.size

    @property
    def size(self) -> float:
        """A scale for the noise."""
        values = self.data.values
        return float(values.std() or np.abs(values).max() or 1.0)

    @property
    def last_time(self) -> float:
        return float(self.points[TIME].max())

    @cached_property
    def units(self) -> Array:
        """The given noise of each reading, or else their size. Exact ones get the noise of the discretisation."""
        given = self.data.noise
        return self.blur * (np.full(self.count, self.size) if given is None else np.maximum(given, 1e-6 * self.size))

    @cached_property
    def layout(self) -> Layout:
        return Layout({name: x for name, x in self.points.items() if name in (TIME, *self.data.coordinates)})

    @property
    def suspects(self) -> Suspects:
        return Suspects(self.data.values, np.column_stack([*self.points.values()]), self.data.noise)

    def without(self, wild: Array) -> Observed:
        if not wild.any():
            return self
        data = Data(np.where(wild, np.nan, self.data.values), noise_std=self.data.noise_std, **self.data.coordinates)
        points = {name: x[~wild] for name, x in self.points.items()}
        return replace(self, data=data, points=points, shortfall=np.broadcast_to(self.shortfall, wild.shape)[~wild])

    def unrolled(self, posterior: Linearised | Ensemble) -> Unrolled:
        inputs = posterior.inputs
        known = dict.fromkeys([*inputs.box, *inputs.functions], inputs.at_points)
        return quadrature_for(posterior, inputs.box, self.roads, known).unrolled(self.expression, self.points)


@dataclass(frozen=True)
class Comparison:
    """Readings less a run's values; the linearised expression; and for each window, which readings fall in it and
    their derivatives by its latents."""

    residuals: Array
    terms: Sequence[Term]
    rows: Mapping[int, tuple[Array, Array]]

    def added(self, observed: Observed, blocks: BlockLayout, discrepancies: Sequence[Discrepancy]) -> Array:
        """What a model error adds to the readings: a mean, and then a factor in its latents."""
        total = np.column_stack(
            summed(discrepancies, blocks, unit(sensor_jet(observed.name), observed.points), observed.points)
        )
        for term in self.terms:
            fields = {jet: factor for jet, factor in term.form.items() if jet.name in blocks.outputs}
            total += term.gathered(np.column_stack(summed(discrepancies, blocks, fields, term.points)))
        return total


def read_observations(observations: Any, ivp: InitialValueProblem) -> list[Observed]:
    """The user's mapping from expressions to `Data`, checked against a problem whose exact inputs are known."""
    if observations is None:
        return []
    dynamics, inputs, sets = ivp.dynamics, ivp.inputs, []
    for text, data, number in _listed(observations, dynamics.scope):
        expression = dynamics.scope.expression(text)
        check_readable(expression, text, dynamics.scope, dynamics.fields)
        uncertain = tuple(jet for jet in jets(expression) if jet.name in inputs.random or jet.name not in inputs)
        if not uncertain:
            raise InputError(
                f"The observed expression {text!r} holds no field. The fields are {list(dynamics.fields)}."
            )
        named = (dynamics.scope.coordinates_of(expression) | data.coordinates.keys()) - set(dynamics.hidden)
        box = {name: ends for name, ends in inputs.box.items() if name in named}
        points = {name: np.full(data.values.size, high) for name, (_, high) in inputs.box.items()}
        points |= dict(zip(box, data.points(box, text).T, strict=True))
        if dynamics.roads:
            dynamics.roads.check(jets(hidden(expression, Nonlocal)[0]), points, f"The data for {text!r}")
        sets.append(Observed(text, data, points, expression, uncertain, dynamics.roads, number=number))
    return sets


def _listed(observations: Any, scope: Scope) -> Iterator[tuple[str, Data, int | None]]:
    """Each real set, with its place in a list if it has one."""
    for text, given in observations.items() if isinstance(observations, Mapping) else [("", None)]:
        is_list = isinstance(given, (list, tuple))
        for number, data in enumerate(given if is_list and given else [given]):
            if not isinstance(data, Data):
                raise InputError(
                    "Expected observations such as {'u': ng.Data(values, x=x, t=t)}, or with a list of Data, but got "
                    f"{reprlib.repr(observations)}."
                )
            for part, real in real_readings({text: data}, scope).items():
                yield part, real, number if is_list else None


def sets_of(sets: Sequence[Observed], experiment: int) -> list[Observed]:
    """Those of one experiment, as if it were alone."""
    return [replace(item, experiment=0) if experiment else item for item in sets if item.experiment == experiment]


def is_gaussian(engine: Engine, sets: Sequence[Observed]) -> bool:
    """Whether the formulas prove that solution and readings are linear in the latents."""
    return not engine.ivp.inputs.count or (
        all(part.ivp.is_gaussian for part in engine.parts)
        and all(is_affine(flattened(item.expression), item.jets) for item in sets)
    )


def linearised(run: Run) -> Linearised:
    """A run with its derivative, before any reading has spoken. That of one member has none."""
    if not run.windows:
        return Linearised(run.trajectory, (LatentWindow(np.arange(0)),), run.inputs.at(run.inputs.nominal[0]))
    return Linearised(run.trajectory, run.windows, run.inputs)


def part_of(posterior: Linearised, run: Run, experiment: int) -> Linearised:
    """Of the windows of a run of several experiments, those of one."""
    if not run.each:
        return posterior
    own = linearised(run.parts[experiment])
    pairs = zip(posterior.windows[run.windows_of(experiment)], own.windows, strict=True)
    return replace(
        own,
        windows=tuple(
            replace(window, ids=plain.ids, link=plain.link if plain.link is None else window.link)
            for window, plain in pairs
        ),
    )


def compare(sets: Sequence[Observed], run: Run) -> list[Comparison]:
    return [
        _compare(observed, linearised(run.parts[observed.experiment]), run.windows_of(observed.experiment).start)
        for observed in sets
    ]


def residuals_of(sets: Sequence[Observed], run: Run | None) -> Array:
    """Readings less a run's values, with the sets side by side. NaN if there is no run, or it has no such values."""
    with suppress(InputError):
        if run is not None:
            return np.concatenate([item.residuals for item in compare(sets, run)])
    return np.full(sum(item.count for item in sets), np.nan)


def jacobian(comparisons: Sequence[Comparison], run: Run, directions: Array) -> Array:
    """The derivative of the predicted readings along rows of input latents, shape (readings, directions)."""
    moves = window_moves(run.windows, directions.T)
    parts = [np.zeros((item.residuals.size, len(directions))) for item in comparisons]
    for part, item in zip(parts, comparisons, strict=True):
        for number, (chosen, rows) in item.rows.items():
            part[chosen] = rows @ moves[number]
    return np.vstack(parts)


def member_readings(sets: Sequence[Observed], ensembles: Sequence[Ensemble]) -> Array:
    """What each member of the experiments' ensembles would read, shape (members, readings)."""
    parts = []
    for observed, ensemble in ((item, ensembles[item.experiment]) for item in sets):
        values = observed.unrolled(ensemble).evaluate(partial(_drawn, ensemble, observed.jets))
        if not np.isfinite(values).all():
            raise InputError(f"The observed expression {observed.text!r} is undefined for some values within the band.")
        parts.append(np.broadcast_to(values, (ensemble.members, observed.count)))
    return np.hstack(parts)


def _drawn(ensemble: Ensemble, uncertain: Sequence[Jet], own: Sequence[Jet], points: Points) -> list[Array]:
    return [
        ensemble.draw([jet], points, ensemble.members, None)[0]
        if jet in uncertain
        else ensemble.inputs.at_points(jet, points)
        for jet in own
    ]


def _compare(observed: Observed, prior: Linearised, first_window: int) -> Comparison:
    factors: dict[tuple[Jet, int], tuple[Pieces, Array | float]] = {}

    def value_of(jet: Jet, points: Points) -> Array:
        if jet not in observed.jets:
            return prior.inputs.at_points(jet, points)
        (mean, pieces), item = prior.linear(unit(jet, points), points), prior.inputs.random.get(jet.name)
        factors[jet, id(points)] = pieces, item.value(mean, order=1) if item else 1.0
        return item.value(mean) if item else mean

    unrolled = observed.unrolled(prior)
    value, terms = unrolled.linearise(lambda own, at: [value_of(jet, at) for jet in own], observed.jets.__contains__)
    if not all(np.isfinite(item).all() for item in (value, *(slope for term in terms for slope in term.form.values()))):
        raise InputError(f"The observed expression {observed.text!r} is not finite at some of its readings.")
    chosen_in: dict[int, Array] = {}
    rows: dict[int, Any] = defaultdict(float)
    for term in terms:
        for jet, slope in term.form.items():
            pieces, warp = factors[jet, id(term.points)]
            for window, chosen, factor in pieces:
                change = (slope * warp)[chosen, None] * factor
                if unrolled.children:
                    change, chosen = term.gathered(change, chosen), np.arange(observed.count)
                chosen_in[window] = chosen
                rows[window] += change
    if unrolled.children and len(rows) > 1:
        chosen_in = {key: np.flatnonzero(item.any(axis=1)) for key, item in rows.items()}
        rows = {key: rows[key][chosen] for key, chosen in chosen_in.items()}
        if np.bincount(np.concatenate(list(chosen_in.values())), minlength=1).max() > 1:
            raise InputError(
                f"{observed.text!r} reaches over time, which a run with a long noisy record cannot observe."
            )
    return Comparison(
        observed.targets - value, terms, {first_window + key: (chosen_in[key], rows[key]) for key in rows}
    )
