"""The passes of one solve on cells: choose the resolution, take in the observations, run, measure the error."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from numgp.arrays import Array
from numgp.errors import InputError, SolverError
from numgp.inputs.tables import tabulate
from numgp.marching.cells import scheme
from numgp.marching.cells.ensemble import MAX_STORED, PROBES, beyond_band, plan, run, with_error
from numgp.marching.cells.model import Draws, Model
from numgp.marching.cells.smoother import Observation, read_observations, smooth
from numgp.marching.givens import dataset
from numgp.marching.options import by_field
from numgp.posterior.cell_trajectory import Cells, Partition
from numgp.posterior.result import Result
from numgp.problem.data import as_count

MAX_CELLS = 200_000
_RUNS, _RUNS_WITH_OBSERVATIONS = 128, 256
_FEWEST_CELLS, _PILOT_CELLS, _ENSEMBLE_CELLS, _SINGLE_CELLS = 20, 50, 100, 500
# Without rtol, the error may be this share of the spread or of the band.
_USUAL_ERROR, _SHARE_OF_BAND = 0.005, 0.25
# Work is counted in updates of one cell. A step has a fixed cost too.
_STEP_WORK, _MOST_WORK = 4000, 1e8


@dataclass(frozen=True)
class Options:
    """The options of `solve` that apply to cells. `rtol`, `dt` and `keep` have been checked."""

    rtol: float | None
    dt: float | None
    points: Any
    keep: Array | None
    observations: Any
    model_error: bool
    seed: int
    progress: Callable[[float], None] | None


def solve_model(model: Model, options: Options) -> Result:
    observations = read_observations(model, options.observations)
    try:
        return _solve(model, options, observations)
    except scheme.Unstable as unstable:
        raise InputError(
            f"With dt = {options.dt:g}, waves cross more than one cell in a step. Take dt = "
            f"{_rounded_down(0.95 * unstable.longest):g} or less, take fewer points, or leave dt out."
        ) from None
    except scheme.Breakdown as stop:
        message = f"The run stopped at t = {stop.time:.8g}: {stop.cause}."
        raise SolverError(message, _up_to(model, options, stop.time)) from None


def _solve(model: Model, options: Options, observations: list[Observation]) -> Result:
    latents = _latents(model, _RUNS_WITH_OBSERVATIONS if observations else _RUNS, options.seed)
    budget = _Budget(model, len(latents), _distance(model, latents))
    partition = budget.first_partition(options)
    _check_size(partition.counts, len(latents), budget.steps(partition), options.keep)
    start = model.start(partition, Draws(model.inputs, latents[:PROBES]))
    _check_states(model, partition, latents, start[None], np.array(model.span[:1]))

    datasets = dict(model.datasets)
    if observations:
        layout = plan(model, partition, len(latents), budget.steps(partition), options.dt, None)
        rerun = partial(run, model, layout, progress=options.progress)
        latents, noises = smooth(
            model,
            observations,
            with_error(model, layout, rerun(latents))[0],
            lambda rows: rerun(rows).cells,
            options.model_error,
        )
        for item, noise in zip(observations, noises, strict=True):
            datasets[item.text + " (observed)" * (item.text in datasets)] = dataset(item.text, item.data, noise)

    posterior, steps, error = _refined(budget, partition, latents, options)
    summary = {
        "scheme": f"{scheme.NAME}, {len(steps)} steps of at most {max(steps):.3g}",
        "points": f"{_range(posterior.partition.counts.values())} cell averages for each field",
        "band": (f"an ensemble of {len(latents)} runs, and " if len(latents) > 1 else "") + "a run on half the cells",
        "estimated error": f"{error:.2g} of the spread, in L1"
        + ("; rtol is out of reach, and the rest is in the band" if error > (options.rtol or math.inf) else ""),
    }
    box = model.inputs.box
    tables = {name: tabulate(item, box) for name, item in model.inputs.functions.items() if name in model.scope.inputs}
    times = posterior.times if options.keep is None else options.keep
    return Result(posterior, model.scope, tuple(model.ranges), dict(box), summary, datasets, tables, times)


@dataclass(frozen=True)
class _Budget:
    """What a resolution costs, if the fastest wave travels this `distance` in each of the `runs`."""

    model: Model
    runs: int
    distance: float

    def steps(self, partition: Partition) -> float:
        return self.distance / partition.widths.min()

    def work(self, partition: Partition) -> float:
        """Updates of one cell, for each four fields, so that the resolution does not fall as a network grows."""
        updates = self.steps(partition) * (_STEP_WORK + self.runs * partition.widths.size)
        return updates / max(1, len(partition.ranges) / 4)

    def first_partition(self, options: Options) -> Partition:
        """That of `points`. Otherwise the usual one, or a coarser where the run is long or a given dt needs it."""
        model = self.model
        given = by_field(options.points, "points", model.ranges)
        if given := {name: as_count(count, "points") for name, count in given.items()}:
            counts = dict.fromkeys(model.ranges, max(given.values())) | ({} if model.junctions is None else given)
            return Partition(model.coordinate, model.ranges, counts, model.periodic)
        cells = _ENSEMBLE_CELLS if self.runs > 1 else _SINGLE_CELLS
        cells *= 2 if len(model.ranges) == 1 or model.junctions is None else 1
        while cells > _FEWEST_CELLS and (
            self.work(model.partition(cells)) > _MOST_WORK
            or 1.1 * self.steps(model.partition(cells)) * (options.dt or 0.0) > np.ptp(model.span)
        ):
            cells = max(_FEWEST_CELLS, round(0.8 * cells))
        return model.partition(cells)


def _refined(
    budget: _Budget, partition: Partition, latents: Array, options: Options
) -> tuple[Cells, list[float], float]:
    """The ensemble, its steps and its error, on more and more cells until the error is small or the work is large."""
    model = budget.model
    while True:
        layout = plan(model, partition, len(latents), budget.steps(partition), options.dt, options.keep)
        runs = run(model, layout, latents, options.progress)
        _check_states(model, partition, latents, runs.probes, layout.checks)
        if len(runs.steps) > 2 * max(budget.steps(partition), 2 * layout.checks.size) and not (
            options.dt or layout.kept_only
        ):
            # The pilot missed a fast and narrow wave, so the frames are too far apart.
            budget = replace(budget, distance=len(runs.steps) * partition.widths.min())
            continue
        posterior, sizes = with_error(model, layout, runs)
        error, band = _relative(posterior, sizes)
        wanted = options.rtol or max(_SHARE_OF_BAND * band, _USUAL_ERROR)
        affordable = math.sqrt(_MOST_WORK / (2 if options.rtol else 3) / budget.work(partition))
        if options.points is not None or options.dt or error <= wanted or affordable < 1.5:
            return beyond_band(posterior), runs.steps, error
        factor = min(max(1.1 * error / wanted, 1.5), 4, affordable)
        partition = model.partition(round(factor * partition.widths.size / len(model.ranges), -1))
        del runs, posterior


def _latents(model: Model, runs: int, seed: int) -> Array:
    """Scrambled Sobol points in opposite pairs, after those that an earlier ensemble fixes; shape (runs, latents)."""
    fixed = np.empty((1, 0)) if model.design is None else model.design
    count = model.inputs.count - fixed.shape[1]
    if not count:
        return fixed
    from scipy.stats import qmc

    runs, rng = runs if len(fixed) == 1 else len(fixed), np.random.default_rng(seed)
    half = rng.standard_normal((runs // 2, count))
    leading = min(count, qmc.Sobol.MAXDIM)
    half[:, :leading] = scipy.special.ndtri(qmc.Sobol(leading, rng=rng).random(runs // 2).clip(1e-9, 1 - 1e-9))
    half /= np.sqrt(np.mean(half**2, axis=0))
    fresh = np.stack([half, -half], axis=1).reshape(runs, count)
    if len(fixed) > 1:
        # The earlier runs were Sobol points too, with which these must not line up.
        fresh = rng.permutation(fresh)
    return np.hstack([np.broadcast_to(fixed, (runs, fixed.shape[1])), fresh])


def _distance(model: Model, latents: Array) -> float:
    """How far the fastest wave travels during the run, as a few coarse runs show it."""
    partition = model.partition(_PILOT_CELLS)
    start = model.start(partition, draws := Draws(model.inputs, latents[:PROBES]))
    pace = model.flow(partition, draws)(start, model.span[0])[1]
    if np.isfinite(pace):
        _check_size(partition.counts, 1, pace * np.ptp(model.span) / scheme.EULER_STEPS, None)
    if model.junctions is not None:
        return pace * np.ptp(model.span) / scheme.EULER_STEPS * partition.widths.min()
    times = np.linspace(*model.span, 9)
    steps = sum(len(taken) for _, taken in scheme.march(model, partition, latents[:PROBES], times))
    return 1.1 * steps * partition.widths.min()


def _check_states(model: Model, partition: Partition, latents: Array, states: Array, times: Array) -> None:
    if model.check:
        check, stride = model.check(partition, Draws(model.inputs, latents[:PROBES])), math.ceil(times.size / 20)
        for averages, time in zip(states[::-stride][::-1], times[::-stride][::-1], strict=True):
            check(averages, time)


def _check_size(counts: Mapping[str, int], runs: int, steps: float, keep: Array | None) -> None:
    size = sum(counts.values())
    if min(counts.values()) < 2 or max(counts.values()) > MAX_CELLS:
        raise InputError(f"Expected points from 2 to {MAX_CELLS:,}, but got {_range(counts.values())}.")
    if steps > scheme.MAX_STEPS:
        raise InputError(
            f"The run would take {steps:.2g} steps, since a wave may cross only one cell in each, and "
            f"{scheme.MAX_STEPS:,} is the limit. Check the units of time, length and speed, or take fewer points."
        )
    frames = 10 if keep is None else keep.size + 2
    if frames * size * runs > 6 * MAX_STORED:
        raise InputError(f"{frames} frames of {runs} runs on {size:,} cells are too many. Keep fewer.")


def _relative(cells: Cells, errors: Array) -> tuple[float, float]:
    """The mean size of the error and of the band, relative to the spread of a network, or else of each field."""
    parts = [slice(None)] if cells.junctions is not None else list(cells.partition.slices.values())
    frames = cells.frames[:: max(1, len(cells.times) // 10), :, :32]
    ratios = []
    for part in parts:
        spread = max(frames[:, part].std(), 1e-9 * np.abs(frames[:, part]).max(), 1e-300)
        ratios.append([errors[part].mean() / spread, frames[:, part].std(axis=2).mean() / spread])
    error, band = np.max(ratios, axis=0)
    return float(error), float(band)


def _up_to(model: Model, options: Options, time: float) -> Result | None:
    """The solution until shortly before a breakdown."""
    start = model.span[0]
    for share in (0.9, 0.5) if time > start else ():
        end = start + share * (time - start)
        shorter = replace(model, inputs=replace(model.inputs, box={**model.inputs.box, "t": (start, end)}))
        try:
            return _solve(shorter, replace(options, rtol=None, keep=None), [])
        except (scheme.Breakdown, scheme.Unstable):
            continue
    return None


def _rounded_down(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.floor(value / unit) * unit


def _range(counts: Any) -> str:
    return " to ".join(dict.fromkeys(str(count) for count in (min(counts), max(counts))))
