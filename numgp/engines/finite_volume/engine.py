"""The finite-volume engine behind the common interface: how many cells it takes, and what it gives."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import Checked, Engine, Goal, Options, Pilot, Run, StepFailure, Stopped, value_range
from numgp.engines.finite_volume import batches, scheme
from numgp.engines.finite_volume.batches import PROBES, CellResolution, CellRun, run_batch, run_probed
from numgp.engines.finite_volume.cell_model import CellModel, is_curve_of_cells
from numgp.engines.finite_volume.godunov import Godunov
from numgp.engines.finite_volume.half_cells import displacement_of, repeated
from numgp.engines.finite_volume.law import conservation_law
from numgp.engines.finite_volume.roads.network import Network
from numgp.engines.finite_volume.roads.road_model import traffic_model
from numgp.engines.finite_volume.rusanov import Rusanov
from numgp.engines.finite_volume.sides import check_sides
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.windows import LatentWindow
from numgp.problem.evolution import Evolution

MAX_CELLS = 200_000

_RUNS = 128
_FEWEST_CELLS, _SCOUT_CELLS, _ENSEMBLE_CELLS, _SINGLE_CELLS = 20, 50, 100, 500
# Without rtol, the error may be this share of the spread or of the band.
_USUAL_ERROR, _SHARE_OF_BAND = 0.005, 0.25
# Work is counted in updates of one cell. A step has a fixed cost too.
_STEP_WORK, _MOST_WORK = 4000, 1e8
# The step of central differences in a latent: far below its standard deviation, and far above rounding.
_DIFFERENCE = 1e-3


class FiniteVolumeEngine(Engine[CellResolution]):
    is_smooth = False

    def __init__(self, model: CellModel, options: Options) -> None:
        super().__init__(model.ivp, options)
        self.model, self.is_network = model, model.ivp.dynamics.roads is not None

    @property
    def ensemble_size(self) -> int:
        return _RUNS

    def resolve(self, goal: Goal) -> CellResolution:
        runs = 1 + 2 * self.ivp.inputs.count
        return self._first_resolution(goal, self._nominal_distance, runs)

    def run(self, inputs: Inputs, resolution: CellResolution) -> CellRun:
        """The derivative is by central differences. Both ends of each go in one batch, and so take the same steps."""
        run = self.values(inputs, resolution)
        columns, moves = [run.trajectory.frames], _DIFFERENCE * np.eye(inputs.count)
        for first in range(0, inputs.count, resolution.batch // 2):
            part = moves[first : first + resolution.batch // 2]
            try:
                both = run_batch(self.model, inputs.at(inputs.nominal + np.vstack([part, -part])), resolution)
            except Stopped as stop:
                raise Stopped(stop.cause, stop.time, run) from None
            columns.append(np.subtract(*np.split(both.trajectory.frames, 2, axis=2)) / (2 * _DIFFERENCE))
        trajectory = replace(run.trajectory, frames=np.concatenate(columns, axis=2))
        return replace(run, trajectory=trajectory, windows=(LatentWindow(np.arange(inputs.count)),))

    def values(self, inputs: Inputs, resolution: CellResolution) -> CellRun:
        run = run_batch(self.model, inputs.at(inputs.nominal[None]), resolution)
        return replace(run, inputs=inputs, windows=(LatentWindow(np.arange(0)),))

    def members(self, inputs: Inputs, resolution: CellResolution) -> list[Run | Stopped]:
        try:
            return [run_batch(self.model, inputs, resolution)]
        except Stopped as stop:
            if stop.is_final:
                raise
            return [stop]

    def error(self, run: Run) -> Checked:
        assert isinstance(run, CellRun)
        centre = run.inputs.at(run.inputs.nominal[None])
        pilot = self._refined(centre, run.resolution, self._nominal_distance, 1 + 2 * run.inputs.count)
        assert isinstance(pilot.resolution, CellResolution)
        run = run if pilot.resolution is run.resolution else self.run(run.inputs, pilot.resolution)
        reference = repeated(self.model, centre, run.resolution)
        return Checked(run, Difference(run.trajectory, reference.trajectory), pilot.size)

    def pilot(self, inputs: Inputs, goal: Goal, about: Run | None) -> Pilot:
        runs, distance = len(inputs.nominal), self._distance(inputs.at(inputs.nominal[:PROBES]))
        resolution = self._first_resolution(goal, distance, runs)
        try:
            return self._refined(inputs, resolution, distance, runs)
        except Stopped as stop:
            if stop.is_final:
                raise
            # The members will meet the same stop, and keep what lies before it.
            return Pilot(stop.run.resolution if stop.run else resolution)

    def describe(self, run: Run) -> dict[str, str]:
        assert isinstance(run, CellRun)
        counts = list(run.resolution.partition.counts.values())
        return {
            "scheme": f"{scheme.NAME}, {run.steps} steps of at most {run.longest_step:.3g}",
            "points": f"{value_range(counts, 'd')} cell averages for each field",
            "error measure": "the mean absolute difference to a run on half the cells",
        }

    def _first_resolution(self, goal: Goal, distance: float, runs: int) -> CellResolution:
        """That of `points`. Otherwise the usual one, or a coarser where the run is long or a given dt needs it."""
        model, options = self.model, self.options
        cells = (_ENSEMBLE_CELLS if runs > 1 else _SINGLE_CELLS) * (
            1 if self.is_network and len(model.ranges) > 1 else 2
        )
        while cells > _FEWEST_CELLS and (
            _work(model.partition(cells), distance, runs) > _MOST_WORK
            or 1.1 * _steps(model.partition(cells), distance) * (options.dt or 0.0) > self.ivp.inputs.duration
        ):
            cells = max(_FEWEST_CELLS, round(0.8 * cells))
        partition = model.partition(cells)
        if options.points:
            counts = dict.fromkeys(model.ranges, max(options.points.values()))
            partition = replace(partition, counts={**counts, **(options.points if self.is_network else {})})
        _check_size(partition, runs, distance, goal.keep)
        return self._schedule(goal, partition, distance, runs)

    def _schedule(self, goal: Goal, partition: Partition, distance: float, runs: int) -> CellResolution:
        return batches.schedule(
            goal, partition, self.ivp.inputs.span, runs, _steps(partition, distance), self.options.dt
        )

    def _refined(self, inputs: Inputs, resolution: CellResolution, distance: float, runs: int) -> Pilot:
        """The first batch and its error, on more and more cells until the error is small or the work is large."""
        model, options, goal = self.model, self.options, resolution.goal
        while True:
            partition = resolution.partition
            run, probes = run_probed(model, inputs.at(inputs.nominal[: resolution.batch]), resolution)
            if run.steps > 2 * max(_steps(partition, distance), 2 * len(probes)) and not (
                options.dt or run.trajectory.kept_only
            ):
                # The scout missed a fast and narrow wave, so the frames are too far apart.
                distance = run.steps * partition.widths.min()
                resolution = self._schedule(goal, partition, distance, runs)
                continue
            try:
                displacement, sizes = displacement_of(model, run, probes)
            except Stopped as stop:
                raise Stopped(stop.cause, inputs.span[1] if stop.is_final else stop.time, run) from None
            except KeyboardInterrupt as interrupt:
                raise Stopped(interrupt, inputs.span[1], run) from None
            error, band = self._relative(run, sizes)
            wanted = goal.rtol or max(_SHARE_OF_BAND * band, _USUAL_ERROR)
            affordable = math.sqrt(_MOST_WORK / (2 if goal.rtol else 3) / _work(partition, distance, runs))
            if options.points or options.dt or error <= wanted or affordable < 1.5:
                return Pilot(resolution, [run], displacement, error)
            factor = min(max(1.1 * error / wanted, 1.5), 4, affordable)
            partition = model.partition(round(factor * partition.widths.size / len(model.ranges), -1))
            resolution = self._schedule(goal, partition, distance, runs)
            del run, probes, displacement

    @cached_property
    def _nominal_distance(self) -> float:
        return self._distance(self.ivp.inputs.at(self.ivp.inputs.nominal[None]))

    def _distance(self, inputs: Inputs) -> float:
        """How far the fastest wave travels during the run, as these members show it on a few cells."""
        partition, times = self.model.partition(_SCOUT_CELLS), np.linspace(*inputs.span, 9)
        march = scheme.March(self.model, partition, inputs, times, np.zeros(times.size, bool))
        distance = march.speed(partition.widths.min()) * inputs.duration
        if np.isfinite(distance):
            _check_size(partition, 1, distance, None)
        if self.is_network:
            return distance
        try:
            while not march.is_done:
                march.advance()
        except StepFailure:
            return 1.1 * max(march.steps, _SCOUT_CELLS) * partition.widths.min()
        return 1.1 * march.steps * partition.widths.min()

    def _relative(self, run: CellRun, errors: Array) -> tuple[float, float]:
        """The mean size of the error and of the band, relative to the spread of a network, or else of each field."""
        cells, ratios = run.trajectory, []
        frames = cells.frames[:: max(1, len(cells.knots) // 10)]
        parts = list(cells.partition.slices.values())
        if self.is_network:
            parts, errors = [slice(None)], np.average(errors, weights=[part.stop - part.start for part in parts])
        for part, error in zip(parts, np.atleast_1d(errors), strict=True):
            spread = max(frames[:, part].std(), 1e-9 * np.abs(frames[:, part]).max(), 1e-300)
            ratios.append([error / spread, frames[:, part].std(axis=2).mean() / spread])
        error, band = np.max(ratios, axis=0)
        return float(error), float(band)


def _steps(partition: Partition, distance: float) -> float:
    return distance / partition.widths.min()


def _work(partition: Partition, distance: float, runs: int) -> float:
    """Updates of one cell, for each four fields, so that the resolution does not fall as a network grows."""
    return _steps(partition, distance) * (_STEP_WORK + runs * partition.widths.size) / max(1, len(partition.ranges) / 4)


def _check_size(partition: Partition, runs: int, distance: float, keep: Array | None) -> None:
    counts = list(partition.counts.values())
    if min(counts) < 2 or max(counts) > MAX_CELLS:
        raise InputError(f"Expected points from 2 to {MAX_CELLS:,}, but got {value_range(counts, 'd')}.")
    if (steps := _steps(partition, distance)) > scheme.MAX_STEPS:
        raise InputError(
            f"The run would take {steps:.2g} steps, since a wave may cross only one cell in each, and "
            f"{scheme.MAX_STEPS:,} is the limit. Check the units of time, length and speed, or take fewer points."
        )
    frames = 10 if keep is None else keep.size + 2
    if frames * sum(counts) * runs > 6 * batches.MAX_STORED:
        raise InputError(f"{frames} frames of {runs} runs on {sum(counts):,} cells are too many. Keep fewer.")


def for_roads(ivp: InitialValueProblem, options: Options) -> Engine | None:
    if not isinstance(ivp.dynamics, Network):
        return None
    if options.scheme or options.propagate == "frozen":
        raise InputError(
            "A road network is marched on cells by one explicit scheme. Leave out scheme= and propagate='frozen'."
        )
    return FiniteVolumeEngine(traffic_model(ivp), options)


def for_shocks(ivp: InitialValueProblem, options: Options) -> FiniteVolumeEngine | None:
    law = conservation_law(ivp.dynamics) if isinstance(ivp.dynamics, Evolution) else None
    if law is None:
        return None
    flow = partial(Godunov if len(law.fields) == 1 else Rusanov, law)
    return FiniteVolumeEngine(CellModel(ivp, law.forcing, flow, partial(check_sides, law)), options)


def for_initial_shocks(ivp: InitialValueProblem, options: Options) -> Engine | None:
    """A start with a jump, or one that a run on cells has left, needs no smooth engine to find that out.

    A linear wave keeps its jumps as they are, so splines that the user has counted may carry it.
    """
    engine, is_linear = for_shocks(ivp, options), ivp.dynamics.is_linear_in(())
    if engine is None or any(map(is_curve_of_cells, ivp.inputs.random.values())):
        return engine
    return engine if engine.model.starts_with_jump and not (is_linear and options.points) else None
