"""Members that advance as one array on one partition, and the times at which they are kept."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from numgp import progress
from numgp.arrays import Array
from numgp.engines.base import Goal, Resolution, Run, StepFailure, Stopped
from numgp.engines.finite_volume.cell_model import CellModel
from numgp.engines.finite_volume.scheme import March
from numgp.inputs.formula_survey import rounding
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import CellTrajectory, Partition, locate

PROBES = 8
"""The first members, on which the error is measured."""
MAX_STORED = 24_000_000
"""The numbers in the frames of all members together."""

# Members go in batches whose arrays fit the processor's cache, and a usual ensemble has work for several cores.
_BATCH, _MOST_MEMBERS = 8000, 32
_CHECKS_PER_FRAME = 4
# A large network stores more, so that its frames do not grow rare: up to 0.6 GB.
_FIELDS_PER_SHARE, _MOST_SHARES = 8, 3
# A flow that enters for less than a twentieth of the run brings in little.
_SIDE_CHECKS = 20


@dataclass(frozen=True)
class CellResolution(Resolution):
    """Runs on a `partition` end a step at each of the `checks`, and are stored at those that are `stored`.

    Without `dt`, they take the `fewest` steps to a check or more. With two, the run on half the cells can take longer
    ones, and so show their error too.
    """

    partition: Partition
    checks: Array
    stored: Array
    dt: float | None
    fewest: int

    @property
    def batch(self) -> int:
        return min(max(PROBES, 2 ** round(math.log2(_BATCH / self.partition.widths.size))), _MOST_MEMBERS)


@dataclass(frozen=True, kw_only=True)
class CellRun(Run):
    """Its fastest wave has `crossed` so many cells. `magnitudes` are those of its flow, by field."""

    resolution: CellResolution
    trajectory: CellTrajectory
    steps: int
    longest_step: float
    crossed: float
    magnitudes: Array


def schedule(
    model: CellModel, goal: Goal, partition: Partition, runs: int, steps: float, dt: float | None
) -> CellResolution:
    """A frame every second step and at the features of the forcing, or as often as memory allows."""
    start, end = span = model.ivp.inputs.span
    if goal.keep is not None:
        times = np.union1d(goal.keep, span)
        return CellResolution(goal, partition, times, np.ones(times.size, bool), dt, model.fewest_steps)
    frames, most = most_frames(partition, runs), most_checks(partition, runs)
    count = min(max(math.ceil(steps / 2), 20), most)
    if dt:
        gap = dt * math.ceil((end - start) / dt / most)
        checks = np.append(start + gap * np.arange(math.ceil((end - start) / gap - 1e-6)), end)
    else:
        # A multiple of ten, so that round times are frames.
        checks = np.linspace(start, end, 10 * math.ceil(count / 10) + 1)
    stored = np.arange(checks.size) % math.ceil((checks.size - 1) / (frames + 10)) == 0
    stored[-1] = True
    cuts = model.in_time.cuts()
    index, shares = locate(checks, cuts)
    cuts = cuts[np.minimum(shares, 1 - shares) * np.diff(checks)[index] > rounding(start, end)]
    knots = np.append(checks[stored], cuts[:: math.ceil(cuts.size * _CHECKS_PER_FRAME / most) or 1])
    checks = np.union1d(checks, knots)
    return CellResolution(goal, partition, checks, np.isin(checks, knots), dt, model.fewest_steps)


def most_checks(partition: Partition, runs: int) -> int:
    """The probes and the measure of their error take as much room at a check as four runs."""
    return _CHECKS_PER_FRAME * most_frames(partition, max(runs, 4 * _CHECKS_PER_FRAME))


def most_frames(partition: Partition, runs: int) -> int:
    shares = min(max(1, len(partition.ranges) // _FIELDS_PER_SHARE), _MOST_SHARES)
    return max(8, shares * MAX_STORED // (partition.widths.size * runs))


def run_batch(model: CellModel, inputs: Inputs, resolution: CellResolution) -> CellRun:
    """One column for each row of latents."""
    return _run(model, inputs, resolution, 0)[0]


def run_probed(model: CellModel, inputs: Inputs, resolution: CellResolution) -> tuple[CellRun, Array]:
    """A batch, and its first members at every check. On those, the sides are checked from time to time."""
    return _run(model, inputs, resolution, PROBES)


def _run(model: CellModel, inputs: Inputs, resolution: CellResolution, probed: int) -> tuple[CellRun, Array]:
    partition, checks, knots = resolution.partition, resolution.checks, resolution.checks[resolution.stored]
    marched, cells = model.to_march(partition)
    march = March(marched, cells, inputs, checks, resolution.stored, resolution.dt, resolution.fewest, probed)
    due = [checks.size - 1, *range(0, checks.size - 1, math.ceil(checks.size / _SIDE_CHECKS))[::-1]] if probed else []

    def check_sides() -> None:
        while model.check_sides and due and due[-1] < march.reached:
            check = due.pop()
            model.check_sides(cells, inputs.at(inputs.nominal[:probed]), march.probes[check], checks[check])

    def so_far(with_present: bool = False) -> CellRun:
        times, frames = knots[: march.filled], march.frames[: march.filled]
        if with_present and march.time > times[-1]:
            times, frames = np.append(times, march.time), np.concatenate([frames, march.state[None]])
        frames = model.fields_of(frames, times, partition, inputs)
        trajectory = CellTrajectory(partition, times, frames, resolution.goal.keep is not None)
        return CellRun(
            inputs=inputs,
            resolution=resolution,
            trajectory=trajectory,
            steps=march.steps,
            longest_step=march.longest_step,
            crossed=march.crossed,
            magnitudes=_magnitudes(model, march, partition, inputs),
        )

    try:
        while not march.is_done:
            march.advance()
            check_sides()
            progress.advance(march, progress.at_share((march.time - inputs.span[0]) / inputs.duration))
    except StepFailure as failure:
        check_sides()
        raise Stopped(failure, march.time, so_far() if march.filled > 1 else None) from None
    except KeyboardInterrupt as interrupt:
        raise Stopped(interrupt, march.time, so_far(with_present=True) if march.time > checks[0] else None) from None
    return so_far(), model.fields_of(march.probes, checks, partition, inputs)


def _magnitudes(model: CellModel, march: March, partition: Partition, inputs: Inputs) -> Array:
    """By field: how much it typically changes if the marched averages grow by the magnitudes of their flow."""
    state, cells = march.state[:, :1], model.to_march(partition)[1]
    grown = (
        state + np.repeat(march.flow.magnitudes() * np.ones(len(cells.ranges)), list(cells.counts.values()))[:, None]
    )
    before, after = model.fields_of(np.array([state, grown]), np.full(2, march.time), partition, inputs)
    return np.array([np.median(np.abs(after - before)[part]) for part in partition.slices.values()])
