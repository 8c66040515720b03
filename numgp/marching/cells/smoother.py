"""Later readings, taken in by an iterated ensemble smoother on the latents of the inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.marching.cells.model import Model
from numgp.posterior.cell_trajectory import Cells
from numgp.posterior.distribution import standard_normal
from numgp.problem.data import Data, clip_to
from numgp.problem.problem import check_names
from numgp.problem.program import Program

MAX_READINGS = 50_000
_MOST_PASSES = 7


@dataclass(frozen=True)
class Observation:
    """Readings of an expression at points."""

    text: str
    program: Program
    data: Data
    points: Mapping[str, Array]

    def predicted(self, model: Model, cells: Cells, *, disturbed: bool = False) -> Array:
        """What each run would read, shape (runs, readings)."""
        runs = np.arange(cells.members if disturbed else len(cells.latents)) % len(cells.latents)
        scores = standard_normal(runs.size, 2, None) if disturbed else None
        values = {
            jet: cells.realise(jet, self.points, runs, scores)
            if jet.name in (*model.ranges, *cells.processes)
            else model.inputs.at_points(jet, self.points)
            for jet in self.program.inputs
        }
        predicted = np.broadcast_to(self.program(values)[0], (runs.size, self.data.values.size))
        if not np.isfinite(predicted).all():
            raise InputError(f"The observed expression {self.text!r} is undefined for some values within the band.")
        return predicted


def read_observations(model: Model, observations: Any) -> list[Observation]:
    if not isinstance(observations, (Mapping, type(None))):
        raise InputError(f"Expected observations as a mapping from expressions to Data, but got {observations!r}.")
    found = []
    for text, data in (observations or {}).items():
        if not isinstance(data, Data):
            raise InputError(f"Expected ng.Data with t= for the observations of {text!r}, but got {data!r}.")
        expression = model.scope.expression(text)
        check_names(expression, text, model.scope, model.ranges)
        program, box = Program([expression]), model.inputs.box
        points = dict(zip(box, data.points(box, text).T, strict=True))
        for jet in program.inputs:
            if jet.name in model.ranges:
                clip_to(
                    points[model.coordinate],
                    model.ranges[jet.name],
                    model.coordinate,
                    f"The data for {text!r}",
                    repr(jet.name),
                )
        found.append(Observation(text, program, data, points))
    if (count := sum(item.data.values.size for item in found)) > MAX_READINGS:
        raise InputError(f"A run on cells takes {MAX_READINGS:,} observations at most, not {count:,}. Average them.")
    return found


def smooth(
    model: Model, observations: Sequence[Observation], cells: Cells, rerun: Callable[[Array], Cells], model_error: bool
) -> tuple[Array, list[float]]:
    """The latents given the readings, and the learned noise of each set. `cells` holds the runs before them.

    The likelihood is taken in by shares that grow and sum to one, and the runs are repeated after each, so that no
    single linear update has to move a shock far. The error of the resolution counts as noise.
    """
    values = np.concatenate([item.data.values for item in observations])
    sets = np.repeat(np.arange(len(observations)), [item.data.values.size for item in observations])
    given = np.concatenate(
        [np.zeros(o.data.values.size) if o.data.noise is None else o.data.noise for o in observations]
    )
    free = np.array([item.data.noise is None or model_error for item in observations])
    predicted = np.hstack([item.predicted(model, cells) for item in observations])
    disturbed = np.hstack([item.predicted(model, cells, disturbed=True) for item in observations])
    scales = np.array(
        [np.hypot(values[sets == k].std(), (values - predicted)[:, sets == k].std()) for k in range(len(free))]
    )
    scales = np.where(scales > 0, scales, np.abs(values).max() or 1.0)
    known = given**2 + np.mean((disturbed - predicted) ** 2, axis=0) + (1e-4 * scales[sets]) ** 2

    latents, left, share = cells.latents, 1.0, 0.0
    for remaining in reversed(range(_MOST_PASSES)):
        misfit, anomalies = values - predicted.mean(axis=0), _anomalies(predicted)
        learned = _learn_noise(misfit, anomalies, known, sets, scales * free)
        if len(latents) == 1:
            break
        variance = known + learned[sets] ** 2
        gentle = 0.5 / max(np.mean(anomalies**2 / variance) * len(latents), 2.0)
        share = min(left, max(gentle, 2 * share, left / 4**remaining))
        share = left if share > 0.7 * left else share
        latents = _update(latents, misfit, anomalies, variance / share)
        left -= share
        if left <= 0:
            break
        cells = rerun(latents)
        predicted = np.hstack([item.predicted(model, cells) for item in observations])
    return latents, learned.tolist()


def _anomalies(rows: Array) -> Array:
    return (rows - rows.mean(axis=0)) / np.sqrt(max(len(rows) - 1, 1))


def _update(latents: Array, misfit: Array, anomalies: Array, variance: Array) -> Array:
    """The square-root Kalman update. With Y R^(-1/2) = U S Vᵀ, the mean moves by Zᵀ U S (1 + S²)⁻¹ Vᵀ R^(-1/2) misfit,
    and the anomalies Z shrink by (1 + S²)^(-1/2) along U.

    Only the leading directions are trusted, since with many readings the others fit by chance; the rest is noise.
    """
    left, strengths, right = np.linalg.svd(anomalies / np.sqrt(variance), full_matrices=False)
    rank = len(latents) // 8
    rest = strengths[rank] ** 2 if strengths.size > rank else 0.0
    left, strengths, right = left[:, :rank], strengths[:rank], right[:rank]
    total, along = 1 + rest + strengths**2, left.T @ latents
    shift = (strengths / total * (right @ (misfit / np.sqrt(variance)))) @ along / np.sqrt(len(latents) - 1)
    return latents + shift - (left * (1 - np.sqrt((1 + rest) / total))) @ along


def _learn_noise(misfit: Array, anomalies: Array, known: Array, sets: Array, scales: Array) -> Array:
    """The further noise σ of each set that makes misfit ~ N(0, YᵀY + known + σ²) likeliest; 0 if its scale is."""

    def cost(logs: Array) -> tuple[float, Array]:
        extra = (scales * np.exp(logs))[sets] ** 2
        variance = known + extra
        scaled = anomalies / variance
        lower = np.linalg.cholesky(np.eye(len(anomalies)) + scaled @ anomalies.T)
        half = scipy.linalg.solve_triangular(lower, scaled, lower=True)
        weights = misfit / variance - half.T @ (half @ misfit)
        slope = (1 / variance - np.sum(half**2, axis=0) - weights**2) * extra
        value = (misfit @ weights + np.log(variance).sum()) / 2 + np.log(np.diag(lower)).sum()
        return value, np.bincount(sets, slope)

    if not scales.any():
        return scales
    bounds = [(-10.0, 10.0)] * scales.size
    return scales * np.exp(
        scipy.optimize.minimize(cost, np.full(scales.size, -1.0), jac=True, bounds=bounds, tol=1e-4).x
    )
