"""Later readings, and what a run says they should be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numgp.arrays import Array, Points
from numgp.errors import InputError
from numgp.marching.inputs import Inputs
from numgp.marching.recorder import Run
from numgp.marching.system import System
from numgp.posterior.distribution import Form
from numgp.posterior.linearised import Marched, unit
from numgp.problem.data import Data
from numgp.problem.known import PythonFunction
from numgp.problem.problem import check_names
from numgp.problem.program import Program
from numgp.problem.symbols import Jet, jets, partial


@dataclass(frozen=True)
class Observed:
    """Readings of one expression. `program` gives its value, and its derivative by each of the uncertain `jets`."""

    text: str
    data: Data
    points: Points
    jets: tuple[Jet, ...]
    program: Program

    @property
    def size(self) -> float:
        """A scale for the noise."""
        values = self.data.values
        return float(values.std() or np.abs(values).max() or 1.0)


@dataclass(frozen=True)
class Comparison:
    """Readings less a run's values; the linearised expression; and for each epoch, which readings fall in it and
    their derivatives by its latents."""

    residuals: Array
    form: Form
    rows: Mapping[int, tuple[Array, Array]]


def read_observations(observations: Any, system: System, box: Mapping[str, tuple[float, float]]) -> list[Observed]:
    if observations is None:
        return []
    if not isinstance(observations, Mapping) or not all(isinstance(data, Data) for data in observations.values()):
        raise InputError(f"Expected observations such as {{'u': ng.Data(values, x=x, t=t)}}, but got {observations!r}.")
    problem, fields, sets = system.evolution.problem, system.evolution.fields, []
    for text, data in observations.items():
        expression = problem.scope.expression(text)
        check_names(expression, text, problem.scope, fields)
        known = {*box, *(name for name, item in problem.params.items() if isinstance(item, PythonFunction))}
        uncertain = tuple(jet for jet in jets(expression) if jet.name not in known)
        if not uncertain:
            raise InputError(f"The observed expression {text!r} holds no field. The fields are {list(fields)}.")
        points = dict(zip(box, data.points(box, text).T, strict=True))
        sets.append(
            Observed(
                text, data, points, uncertain, Program([expression, *(partial(expression, jet) for jet in uncertain)])
            )
        )
    return sets


def compare(sets: Sequence[Observed], run: Run) -> list[Comparison]:
    posterior = run.posterior()
    return [_compare(observed, posterior, run.task.inputs) for observed in sets]


def _compare(observed: Observed, posterior: Marched, inputs: Inputs) -> Comparison:
    points, count = observed.points, observed.data.values.size
    values = {jet: inputs.at_points(jet, points) for jet in observed.program.inputs if jet not in observed.jets}
    pieces, warps = {}, {}
    for jet in observed.jets:
        values[jet], pieces[jet] = posterior.linear(unit(jet, points), points)
        if process := posterior.processes.get(jet.name):
            values[jet], warps[jet] = process.value(values[jet]), process.value(values[jet], order=1)
    value, *slopes = (np.broadcast_to(result, count) for result in observed.program(values))
    if not all(np.isfinite(result).all() for result in (value, *slopes)):
        raise InputError(f"The observed expression {observed.text!r} is not finite at some of its readings.")
    chosen_in: dict[int, Array] = {}
    rows: dict[int, Any] = defaultdict(float)
    for jet, slope in zip(observed.jets, slopes, strict=True):
        for epoch, chosen, factor in pieces[jet]:
            chosen_in[epoch] = chosen
            rows[epoch] += (slope * warps.get(jet, 1.0))[chosen, None] * factor
    form = dict(zip(observed.jets, slopes, strict=True))
    return Comparison(observed.data.values - value, form, {epoch: (chosen_in[epoch], rows[epoch]) for epoch in rows})
