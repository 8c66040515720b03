"""Later readings, and what a run or an ensemble says they should be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sympy import Expr

from numgp.arrays import Array, Points
from numgp.engines.base import Run
from numgp.errors import InputError
from numgp.gp.outliers import Suspects
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.posterior.distribution import Form
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.trajectory import unit
from numgp.posterior.windows import LatentWindow
from numgp.problem.data import Data
from numgp.problem.problem import check_names
from numgp.problem.program import Program, with_slopes
from numgp.problem.symbols import TIME, Jet, is_affine, jets


@dataclass(frozen=True)
class Observed:
    """Readings of one expression. `program` gives its value, and its derivative by each of the uncertain `jets`.

    `known` holds its other jets at the `points`.
    """

    text: str
    data: Data
    points: Points
    jets: tuple[Jet, ...]
    known: Mapping[Jet, Array]
    program: Program

    @property
    def expression(self) -> Expr:
        return self.program.expressions[0]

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

    @property
    def suspects(self) -> Suspects:
        return Suspects(self.data.values, np.column_stack([*self.points.values()]), self.data.noise)

    def without(self, wild: Array) -> Observed:
        if not wild.any():
            return self
        data = Data(np.where(wild, np.nan, self.data.values), noise_std=self.data.noise_std, **self.data.coordinates)
        known = {jet: np.broadcast_to(values, wild.shape)[~wild] for jet, values in self.known.items()}
        return replace(self, data=data, points={name: x[~wild] for name, x in self.points.items()}, known=known)


@dataclass(frozen=True)
class Comparison:
    """Readings less a run's values; the linearised expression; and for each window, which readings fall in it and
    their derivatives by its latents."""

    residuals: Array
    form: Form
    rows: Mapping[int, tuple[Array, Array]]


def read_observations(observations: Any, ivp: InitialValueProblem) -> list[Observed]:
    """The user's mapping from expressions to `Data`, checked against a problem whose exact inputs are known."""
    if observations is None:
        return []
    if not isinstance(observations, Mapping) or not all(isinstance(data, Data) for data in observations.values()):
        raise InputError(f"Expected observations such as {{'u': ng.Data(values, x=x, t=t)}}, but got {observations!r}.")
    dynamics, inputs, sets = ivp.dynamics, ivp.inputs, []
    for text, data in observations.items():
        expression = dynamics.scope.expression(text)
        check_names(expression, text, dynamics.scope, dynamics.fields)
        uncertain = tuple(jet for jet in jets(expression) if jet.name in inputs.random or jet.name not in inputs)
        if not uncertain:
            raise InputError(
                f"The observed expression {text!r} holds no field. The fields are {list(dynamics.fields)}."
            )
        points = dict(zip(inputs.box, data.points(inputs.box, text).T, strict=True))
        if dynamics.roads:
            dynamics.roads.check(uncertain, points, f"The data for {text!r}")
        program = with_slopes(expression, uncertain)
        known = {jet: inputs.at_points(jet, points) for jet in program.inputs if jet not in uncertain}
        sets.append(Observed(text, data, points, uncertain, known, program))
    return sets


def is_gaussian(ivp: InitialValueProblem, sets: Sequence[Observed]) -> bool:
    """Whether the formulas prove that solution and readings are linear in the latents."""
    return not ivp.inputs.count or (ivp.is_gaussian and all(is_affine(item.expression, item.jets) for item in sets))


def linearised(run: Run) -> Linearised:
    """A run with its derivative, before any reading has spoken. That of one member has none."""
    if not run.windows:
        return Linearised(run.trajectory, (LatentWindow(np.arange(0)),), run.inputs.at(run.inputs.nominal[0]))
    return Linearised(run.trajectory, run.windows, run.inputs)


def compare(sets: Sequence[Observed], run: Run) -> list[Comparison]:
    return [_compare(observed, linearised(run)) for observed in sets]


def residuals_of(sets: Sequence[Observed], run: Run | None) -> Array:
    """Readings less a run's values, with the sets side by side. NaN if there is no run, or it has no such values."""
    with suppress(InputError):
        if run is not None:
            return np.concatenate([item.residuals for item in compare(sets, run)])
    return np.full(sum(item.count for item in sets), np.nan)


def jacobian(comparisons: Sequence[Comparison], run: Run, directions: Array) -> Array:
    """The derivative of the predicted readings along rows of input latents, shape (readings, directions)."""
    moves, carried, padded = [], np.empty((0, len(directions))), np.vstack([directions.T, np.zeros(len(directions))])
    for window in run.windows:
        moves.append(np.vstack([carried, padded[window.ids[len(carried) :]]]))
        if window.link is not None:
            carried = window.link.T @ moves[-1]
    parts = [np.zeros((item.residuals.size, len(directions))) for item in comparisons]
    for part, item in zip(parts, comparisons, strict=True):
        for number, (chosen, rows) in item.rows.items():
            part[chosen] = rows @ moves[number]
    return np.vstack(parts)


def member_readings(sets: Sequence[Observed], ensemble: Ensemble) -> Array:
    """What each member would read, shape (members, readings), with the sets side by side."""
    parts = []
    for observed in sets:
        draws = ensemble.draw(observed.jets, observed.points, ensemble.members, None)
        values = observed.program({**observed.known, **dict(zip(observed.jets, draws, strict=True))})[0]
        if not np.isfinite(values).all():
            raise InputError(f"The observed expression {observed.text!r} is undefined for some values within the band.")
        parts.append(np.broadcast_to(values, (ensemble.members, observed.count)))
    return np.hstack(parts)


def _compare(observed: Observed, prior: Linearised) -> Comparison:
    points, values, pieces, warps = observed.points, dict(observed.known), {}, {}
    for jet in observed.jets:
        values[jet], pieces[jet] = prior.linear(unit(jet, points), points)
        if item := prior.inputs.random.get(jet.name):
            values[jet], warps[jet] = item.value(values[jet]), item.value(values[jet], order=1)
    value, *slopes = (np.broadcast_to(result, observed.count) for result in observed.program(values))
    if not all(np.isfinite(result).all() for result in (value, *slopes)):
        raise InputError(f"The observed expression {observed.text!r} is not finite at some of its readings.")
    chosen_in: dict[int, Array] = {}
    rows: dict[int, Any] = defaultdict(float)
    for jet, slope in zip(observed.jets, slopes, strict=True):
        for window, chosen, factor in pieces[jet]:
            chosen_in[window] = chosen
            rows[window] += (slope * warps.get(jet, 1.0))[chosen, None] * factor
    form = dict(zip(observed.jets, slopes, strict=True))
    return Comparison(observed.data.values - value, form, {key: (chosen_in[key], rows[key]) for key in rows})
