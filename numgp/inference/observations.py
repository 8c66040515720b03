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
from numgp.posterior.discrepancy import summed
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.integrated import quadrature_for
from numgp.posterior.linearised import Linearised, Pieces
from numgp.posterior.trajectory import unit
from numgp.posterior.windows import LatentWindow
from numgp.problem.data import Data
from numgp.problem.dynamics import RoadMap
from numgp.problem.problem import check_readable, real_readings
from numgp.problem.symbols import TIME, Jet, Nonlocal, flattened, hidden, is_affine, jets
from numgp.problem.unrolling import Term, Unrolled


@dataclass(frozen=True)
class Observed:
    """Readings of one expression, which holds the uncertain `jets`. The fields of a network are its `roads`.

    They are of the true solution, so where runs are known to fall short of that, the `shortfall` is taken off.
    """

    text: str
    data: Data
    points: Points
    expression: Expr
    jets: tuple[Jet, ...]
    roads: RoadMap | None
    shortfall: Array | float = 0.0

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

    def model_error(self, posterior: Linearised) -> tuple[Array, Array]:
        """What it adds to the readings: a mean, and a factor in its latents."""
        blocks, found = posterior.trajectory.blocks, posterior.discrepancies
        total = sum(
            term.gathered(np.column_stack(summed(found, blocks, term.form, term.points))) for term in self.terms
        )
        return np.asarray(total)[:, 0], np.asarray(total)[:, 1:]


def read_observations(observations: Any, ivp: InitialValueProblem) -> list[Observed]:
    """The user's mapping from expressions to `Data`, checked against a problem whose exact inputs are known."""
    if observations is None:
        return []
    if not isinstance(observations, Mapping) or not all(isinstance(data, Data) for data in observations.values()):
        raise InputError(f"Expected observations such as {{'u': ng.Data(values, x=x, t=t)}}, but got {observations!r}.")
    dynamics, inputs, sets = ivp.dynamics, ivp.inputs, []
    for text, data in real_readings(observations, dynamics.scope).items():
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
        sets.append(Observed(text, data, points, expression, uncertain, dynamics.roads))
    return sets


def is_gaussian(ivp: InitialValueProblem, sets: Sequence[Observed]) -> bool:
    """Whether the formulas prove that solution and readings are linear in the latents."""
    return not ivp.inputs.count or (
        ivp.is_gaussian and all(is_affine(flattened(item.expression), item.jets) for item in sets)
    )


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

        def drawn(own: Sequence[Jet], points: Points, uncertain: Sequence[Jet] = observed.jets) -> list[Array]:
            return [
                ensemble.draw([jet], points, ensemble.members, None)[0]
                if jet in uncertain
                else ensemble.inputs.at_points(jet, points)
                for jet in own
            ]

        values = observed.unrolled(ensemble).evaluate(drawn)
        if not np.isfinite(values).all():
            raise InputError(f"The observed expression {observed.text!r} is undefined for some values within the band.")
        parts.append(np.broadcast_to(values, (ensemble.members, observed.count)))
    return np.hstack(parts)


def _compare(observed: Observed, prior: Linearised) -> Comparison:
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
    return Comparison(observed.targets - value, terms, {key: (chosen_in[key], rows[key]) for key in rows})
