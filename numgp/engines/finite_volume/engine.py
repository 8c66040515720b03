"""The finite-volume engine behind the common interface: how many cells it takes, and what it gives."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import Checked, Engine, Goal, Inaccurate, Options, Pilot, Run, StepFailure, Stopped, value_range
from numgp.engines.finite_volume import batches, scheme
from numgp.engines.finite_volume.batches import PROBES, CellResolution, CellRun, run_batch, run_probed
from numgp.engines.finite_volume.cell_model import CellModel, is_curve_of_cells
from numgp.engines.finite_volume.half_cells import (
    AT_REST,
    BLURRED,
    displacement_of,
    run_on_half_cells,
    with_lost_heights,
)
from numgp.engines.finite_volume.law_model import law_model
from numgp.engines.finite_volume.refusal import refuse_shocks
from numgp.engines.finite_volume.roads.road_dynamics import Network
from numgp.engines.finite_volume.roads.road_model import traffic_model
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.windows import LatentWindow
from numgp.problem.symbols import Jet

MAX_CELLS = 200_000
MAX_UPDATES = 1e12
"""Of one cell in one run. They take hours."""

_RUNS = 128
_FEWEST_CELLS, _SCOUT_CELLS, _ENSEMBLE_CELLS, _SINGLE_CELLS = 20, 50, 100, 500
# Without rtol, the error may be this share of the spread or of the band.
_USUAL_ERROR, _SHARE_OF_BAND = 0.003, 0.25
# An error that grows as that of a contact ends at 7/4 of its mean. Over this mean it ends above 1% of the spread, which
# shows in a plot. That is worth the most work for a lone run, and the usual work for many.
_COARSE_ERROR = 0.01 / 1.75
# Work is counted in updates of one cell. A step has a fixed cost too. The usual work takes about a second, and a given
# rtol may ask for the most.
_STEP_WORK, _USUAL_WORK, _MOST_WORK = 4000, 1e8, 1e9
# For further runs that nobody has asked for.
_SPARE_WORK = _USUAL_WORK / 3
# A smaller growth of the cells is not worth a run, and a larger one trusts the order of the error too far.
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 4
# With more steps than this between checks, the straight lines between frames undo what finer cells gain.
_MOST_TRAVEL = 8
_MAX_NUMBERS = 8 * batches.MAX_STORED
# The step of central differences in a latent: far below its standard deviation, and far above rounding.
_DIFFERENCE = 1e-3


class FiniteVolumeEngine(Engine[CellResolution]):
    is_smooth = False

    def __init__(self, model: CellModel, options: Options) -> None:
        super().__init__(model.ivp, options)
        self.model = model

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
        pilot = self._refine(centre, run.resolution, self._nominal_distance, 1 + 2 * run.inputs.count)
        assert isinstance(pilot.resolution, CellResolution)
        run = run if pilot.resolution is run.resolution else self.run(run.inputs, pilot.resolution)
        reference = run_on_half_cells(self.model, centre, run.resolution)
        checked = Checked(run, Difference(run.trajectory, reference.trajectory), pilot.size)
        if pilot.miss:
            raise Inaccurate(checked, pilot.miss.onset)
        return checked

    def pilot(self, inputs: Inputs, goal: Goal, about: Run | None) -> Pilot:
        runs, distance = len(inputs.nominal), self._distance(inputs.at(inputs.nominal[:PROBES]))
        resolution = self._first_resolution(goal, distance, runs)
        try:
            return self._refine(inputs, resolution, distance, runs)
        except Stopped as stop:
            if stop.is_final:
                raise
            # The members mostly meet the same stop, and keep what lies before it. If not, their error is unknown.
            miss = Inaccurate(Checked(stop.run, None, math.inf), stop.time) if stop.run else None
            return Pilot(stop.run.resolution if stop.run else resolution, miss=miss)

    @property
    def forceable(self) -> tuple[str, ...]:
        return (self.model.marched[0] if self.model.marched else self.model).ivp.dynamics.fields

    def forced(self, inputs: Inputs, sources: Mapping[str, Jet]) -> Engine:
        return FiniteVolumeEngine(self.model.forced(inputs, sources), self.options)

    def describe(self, run: Run) -> dict[str, str]:
        assert isinstance(run, CellRun)
        counts = list(run.resolution.partition.counts.values())
        return {
            "scheme": f"{self.model.scheme_name}, {run.steps} steps of at most {run.longest_step:.3g}",
            "points": f"{value_range(counts, 'd')} cell averages for each field",
            "error measure": "the mean absolute error, from a run on half the cells",
        }

    def _first_resolution(self, goal: Goal, distance: float, runs: int) -> CellResolution:
        """That of `points`, or else the usual one. Either must show the narrowest feature of a coefficient."""
        model, points, fewest = self.model, self.options.points, self.model.fewest_cells
        if points:
            counts = {**dict.fromkeys(model.ranges, max(points.values())), **(points if model.is_network else {})}
            partition = replace(model.partition(_FEWEST_CELLS), counts=counts)
            # On half the fewest, the run that measures the error still has a cell within the feature.
            is_blind = fewest // 2 > max(_FEWEST_CELLS, *partition.counts.values())
        else:
            usual = self._usual_cells(goal, distance, runs)
            partition = model.partition(max(usual, min(fewest, MAX_CELLS)))
            is_blind = fewest > usual and (fewest > MAX_CELLS or self._work(partition, distance, runs) > _MOST_WORK)
        if is_blind:
            cure = f"Give points={fewest // 2} or more, or widen" if fewest // 2 <= MAX_CELLS else "Widen"
            raise InputError(
                f"A coefficient of the fields has a feature so narrow that it takes {fewest // 2:,} cells to show it. "
                f"{cure} the feature."
            )
        _check_size(partition, runs, distance, goal.keep)
        return self._schedule(goal, partition, distance, runs)

    def _usual_cells(self, goal: Goal, distance: float, runs: int) -> int:
        """For each field. There are fewer in a large run, where frames are rare, or if a given dt needs wider ones."""
        cells = (_ENSEMBLE_CELLS if runs > 1 else _SINGLE_CELLS) * (1 + (len(self.model.ranges) == 1))
        while cells > _FEWEST_CELLS:
            partition = self.model.partition(cells)
            is_framed = _steps(partition, distance) <= _MOST_TRAVEL * batches.most_frames(partition, runs)
            if (is_framed or goal.keep is not None) and self._room(partition, goal, distance, runs, _USUAL_WORK) >= 1:
                break
            cells = max(_FEWEST_CELLS, round(0.8 * cells))
        return cells

    def _schedule(self, goal: Goal, partition: Partition, distance: float, runs: int) -> CellResolution:
        return batches.schedule(self.model, goal, partition, runs, _steps(partition, distance), self.options.dt)

    def _room(self, partition: Partition, goal: Goal, distance: float, runs: int, work: float) -> float:
        """How many times the cells this much work, the limits on sizes, and a given dt allow."""
        return min(
            math.sqrt(work / self._work(partition, distance, runs)),
            MAX_CELLS / max(partition.counts.values()),
            _MAX_NUMBERS / _numbers(partition, runs, goal.keep),
            self._room_for_dt(partition, distance),
        )

    def _work(self, partition: Partition, distance: float, runs: int) -> float:
        """Updates of one cell, for each four fields, so that the resolution does not fall as a network grows."""
        return (
            max(_steps(partition, distance), 1)
            * (_STEP_WORK + self.model.cost * runs * partition.widths.size)
            / max(1, len(partition.ranges) / 4)
        )

    def _most_doublings(self, partition: Partition, distance: float, probes: Array) -> int:
        """How often the cells of the probes can be doubled within the spare work, and their frames still be stored."""
        doublings, finer = 0, partition.doubled
        while (
            self._work(finer, distance, probes.shape[2]) < _SPARE_WORK
            and 2 ** (doublings + 1) * probes.size < batches.MAX_STORED
        ):
            doublings, finer = doublings + 1, finer.doubled
        return doublings

    def _room_for_dt(self, partition: Partition, distance: float) -> float:
        crossed = 1.1 * _steps(partition, distance) * (self.options.dt or 0.0) / self.ivp.inputs.duration
        return 1 / crossed if crossed else math.inf

    def _refine(self, inputs: Inputs, resolution: CellResolution, distance: float, runs: int) -> Pilot:
        """The first batch and its error, on more and more cells until the error is small or the work is large."""
        model, options, goal, run = self.model, self.options, resolution.goal, None
        is_promised = goal.rtol is not None and goal.rtol == options.rtol and not options.points
        may_blur, pilots = bool(options.points or options.dt) or model.always_blurs, list[Pilot]()
        while True:
            partition = resolution.partition
            try:
                run, probes = run_probed(model, inputs.at(inputs.nominal[: resolution.batch]), resolution)
                steps = max(run.crossed, 1)
                if steps > 2 * max(_steps(partition, distance), 2 * len(probes)) and not (
                    options.dt or run.trajectory.kept_only
                ):
                    # The scout missed a fast and narrow wave, so the frames are too far apart.
                    distance = steps * partition.widths.min()
                    resolution = self._schedule(goal, partition, distance, runs)
                    continue
                displacement, sizes, blur = displacement_of(model, run, probes)
                if blur > BLURRED and may_blur:
                    doublings = self._most_doublings(partition, distance, probes)
                    displacement = with_lost_heights(model, run, probes, displacement, doublings)
            except Stopped as stop:
                if run is None:
                    raise
                raise Stopped(stop.cause, inputs.span[1] if stop.is_final else stop.time, run) from None
            except KeyboardInterrupt as interrupt:
                raise Stopped(interrupt, inputs.span[run is not None], run) from None
            error, band = self._relative(run, sizes)
            visible = 0.0 if goal.rtol or model.is_network else self._relative(run, sizes, AT_REST)[0]
            excess = error / (goal.rtol or max(_SHARE_OF_BAND * band, _USUAL_ERROR))
            is_blurred = blur > BLURRED and not may_blur
            work = _MOST_WORK if is_promised or is_blurred else _SPARE_WORK
            room = self._room(partition, goal, distance, runs, work)
            if (coarseness := visible / max(_SHARE_OF_BAND * band, _COARSE_ERROR)) > 1:
                wanted = max(1.1 * coarseness ** (1 / model.order), _LEAST_GROWTH)
                work = _MOST_WORK if runs == 1 else _USUAL_WORK
                room = max(room, min(wanted, self._room(partition, goal, distance, runs, work)))
            if goal.keep is None:
                room = min(room, math.sqrt(_MOST_TRAVEL * batches.most_checks(partition, runs) / steps))
            # No error falls faster than the square of the cells' width.
            is_hopeless = is_promised and not options.dt and excess > room**2
            pilots.append(Pilot(resolution, [run], displacement, error))
            # On very many cells the frames lie far apart, and the error between them grows.
            is_hopeless |= error > pilots[0].size
            pilots = [min(pilots, key=lambda pilot: pilot.size)]
            if is_blurred:
                excess, is_hopeless, pilots = _MOST_GROWTH, False, []
            if options.points or excess <= 1 or room < _LEAST_GROWTH or is_hopeless:
                if is_blurred:
                    miss = Inaccurate(Checked(run, None, blur), inputs.span[0])
                    return Pilot(resolution, [run], displacement, error, miss)
                is_missed = is_promised and excess > 1 and self._room_for_dt(partition, distance) >= _LEAST_GROWTH
                miss = Inaccurate(Checked(run, None, pilots[0].size), inputs.span[0])
                return replace(pilots[0], miss=miss if is_missed else None)
            factor = min(max(1.1 * excess ** (1 / model.order), _LEAST_GROWTH), room)
            # Growth in two equal stages makes the run on the way cheap beside the last.
            factor = min(factor if is_blurred or factor <= _MOST_GROWTH else math.sqrt(factor), _MOST_GROWTH)
            partition = model.partition(10 * (factor * partition.widths.size / len(model.ranges) // 10))
            resolution = self._schedule(goal, partition, distance, runs)
            del probes

    @cached_property
    def _nominal_distance(self) -> float:
        return self._distance(self.ivp.inputs.at(self.ivp.inputs.nominal[None]))

    def _distance(self, inputs: Inputs) -> float:
        """How far the fastest wave travels during the run, as these members show it on a few cells."""
        partition, times = self.model.partition(_SCOUT_CELLS), np.linspace(*inputs.span, 9)
        march = scheme.March(*self.model.to_march(partition), inputs, times, np.zeros(times.size, bool))
        distance = march.speed(partition.widths.min()) * inputs.duration
        if np.isfinite(distance):
            _check_size(partition, 1, distance, None)
        if self.model.is_network:
            return distance
        try:
            while not march.is_done:
                march.advance()
        except StepFailure:
            return 1.1 * max(march.crossed, _SCOUT_CELLS) * partition.widths.min()
        # A fixed step must suit the wave at its fastest.
        crossed = march.greatest_pace * inputs.duration if self.options.dt else march.crossed
        return 1.1 * max(crossed, 1) * partition.widths.min()

    def _relative(self, run: CellRun, errors: Array, least: float = 1e-9) -> tuple[float, float]:
        """The mean size of the error and of the band, relative to the spread of a network, or else of each field.

        A spread counts as this share of the field's magnitude at `least`.
        """
        cells, ratios = run.trajectory, []
        frames = cells.frames[:: max(1, len(cells.knots) // 10)]
        parts = list(cells.partition.slices.values())
        if self.model.is_network:
            parts, errors = [slice(None)], np.average(errors, weights=[part.stop - part.start for part in parts])
        for part, error, magnitude in zip(parts, np.atleast_1d(errors), run.magnitudes, strict=False):
            spread = max(frames[:, part].std(), 1e-9 * np.abs(frames[:, part]).max(), least * magnitude, 1e-300)
            ratios.append([error / spread, frames[:, part].std(axis=2).mean() / spread])
        error, band = np.max(ratios, axis=0)
        return float(error), float(band)


def _steps(partition: Partition, distance: float) -> float:
    return distance / partition.widths.min()


def _check_size(partition: Partition, runs: int, distance: float, keep: Array | None) -> None:
    counts = list(partition.counts.values())
    if min(counts) < 2 or max(counts) > MAX_CELLS:
        raise InputError(f"Expected points from 2 to {MAX_CELLS:,}, but got {value_range(counts, 'd')}.")
    if (steps := _steps(partition, distance)) > scheme.MAX_STEPS:
        raise InputError(
            f"The run would take {steps:.2g} steps, since a wave may cross only one cell in each, and "
            f"{scheme.MAX_STEPS:,} is the limit. Check the units of time, length and speed, or take fewer points."
        )
    if (updates := steps * sum(counts) * runs) > MAX_UPDATES:
        raise InputError(
            f"{runs} runs on {sum(counts):,} cells would take {updates:.2g} updates of a cell, and {MAX_UPDATES:g} is "
            "the limit. Take fewer points, or a shorter time."
        )
    if (numbers := _numbers(partition, runs, keep)) > _MAX_NUMBERS:
        raise InputError(
            f"{runs} runs on {sum(counts):,} cells would store {numbers:.2g} numbers, and {_MAX_NUMBERS:.2g} is the "
            "limit. Take fewer points, or keep fewer times."
        )


def _numbers(partition: Partition, runs: int, keep: Array | None) -> int:
    """What the fewest frames hold. The measure of their error counts as ten more runs."""
    return (10 if keep is None else keep.size + 2) * sum(partition.counts.values()) * (runs + 10)


def for_roads(ivp: InitialValueProblem, options: Options) -> Engine | None:
    if not isinstance(ivp.dynamics, Network):
        return None
    if options.scheme or options.propagate == "frozen":
        raise InputError(
            "A road network is marched on cells by one explicit scheme. Leave out scheme= and propagate='frozen'."
        )
    return FiniteVolumeEngine(traffic_model(ivp), options)


def for_shocks(ivp: InitialValueProblem, options: Options) -> Engine | None:
    model = law_model(ivp)
    return _on_cells(model, options) if model else None


def for_initial_shocks(ivp: InitialValueProblem, options: Options) -> Engine | None:
    """A start with a jump, or one that a run on cells has left, needs no smooth engine to find that out.

    A linear wave keeps its jumps as they are, so splines that the user has counted may carry it.
    """
    if (model := law_model(ivp)) is None:
        refuse_shocks(ivp)
        return None
    has_jump = (model.starts_rough or model.starts_with_jump) and not (options.points and ivp.dynamics.is_linear_in(()))
    return _on_cells(model, options) if has_jump or any(map(is_curve_of_cells, ivp.inputs.random.values())) else None


def _on_cells(model: CellModel, options: Options) -> Engine | None:
    """Cells have a scheme of their own. Splines can carry a linear wave's jumps by any other."""
    if options.scheme and model.ivp.dynamics.is_linear_in(()):
        return None
    if options.scheme:
        raise InputError(
            "The solution has a jump, so it is marched on cells by one explicit scheme. Leave out scheme=."
        )
    return FiniteVolumeEngine(model, options)
