"""Members that advance as one array on one partition, and the error that a few of them show on half the cells."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.ndimage
import scipy.sparse

from numgp import progress
from numgp.arrays import Array
from numgp.engines.base import Goal, Resolution, Run, Stopped
from numgp.engines.finite_volume.cell_model import CellModel
from numgp.engines.finite_volume.scheme import march
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import CellTrajectory, Partition
from numgp.posterior.ripple import REACH, Ripple

PROBES = 8
MAX_STORED = 24_000_000

# Members go in batches whose arrays fit the processor's cache.
_BATCH = 16_000
_CHECKS_PER_FRAME = 4
# In a fan and at a contact, the error falls more slowly than the cells' width, so it exceeds the difference.
_CAUTION = 1.5
_EXTREMES = (scipy.ndimage.minimum_filter1d, scipy.ndimage.maximum_filter1d)


@dataclass(frozen=True)
class CellResolution(Resolution):
    """Runs on a `partition` end a step at each of the `checks`, and are stored at those that are `stored`."""

    partition: Partition
    checks: Array
    stored: Array
    dt: float | None

    @property
    def batch(self) -> int:
        return max(PROBES, 2 ** round(math.log2(_BATCH / self.partition.widths.size)))


@dataclass(frozen=True, kw_only=True)
class CellRun(Run):
    resolution: CellResolution
    trajectory: CellTrajectory
    steps: list[float]


def schedule(
    goal: Goal, partition: Partition, span: tuple[float, float], runs: int, steps: float, dt: float | None
) -> CellResolution:
    """A frame every second step, or as often as memory allows."""
    start, end = span
    if goal.keep is not None:
        times = np.union1d(goal.keep, span)
        return CellResolution(goal, partition, times, np.ones(times.size, bool), dt)
    frames = max(8, MAX_STORED // (partition.widths.size * max(runs, 16)))
    count = min(max(math.ceil(steps / 2), 20), frames * _CHECKS_PER_FRAME)
    if dt:
        gap = dt * math.ceil((end - start) / dt / (frames * _CHECKS_PER_FRAME))
        checks = np.append(start + gap * np.arange(math.ceil((end - start) / gap - 1e-6)), end)
    else:
        # A multiple of ten, so that round times are frames.
        checks = np.linspace(start, end, 10 * math.ceil(count / 10) + 1)
    stored = np.arange(checks.size) % math.ceil((checks.size - 1) / (frames + 10)) == 0
    stored[-1] = True
    return CellResolution(goal, partition, checks, stored, dt)


def run_batch(
    model: CellModel, inputs: Inputs, resolution: CellResolution, watch: Callable[[Array], object] | None = None
) -> CellRun:
    """One column for each row of latents. `watch` sees the averages at every check."""
    partition, knots = resolution.partition, resolution.checks[resolution.stored]
    frames, steps, filled = np.empty((knots.size, partition.widths.size, len(inputs.nominal))), list[float](), 0

    def so_far() -> CellRun:
        trajectory = CellTrajectory(partition, knots[:filled], frames[:filled], resolution.goal.keep is not None)
        return CellRun(inputs=inputs, resolution=resolution, trajectory=trajectory, steps=steps)

    try:
        # With two steps to a check, the run on half the cells can take longer ones, and so show their error too.
        for check, (averages, taken) in enumerate(march(model, partition, inputs, resolution.checks, resolution.dt, 2)):
            if resolution.stored[check]:
                frames[filled], filled = averages, filled + 1
            if watch:
                watch(averages)
            steps += taken
            progress.advance_to(resolution.checks[check])
    except (Stopped, KeyboardInterrupt) as stop:
        cause, time = (stop.cause, stop.time) if isinstance(stop, Stopped) else (stop, knots[max(filled - 1, 0)])
        raise Stopped(cause, time, so_far() if filled > 1 else None) from None
    return so_far()


def halved(partition: Partition) -> Partition:
    return replace(partition, counts={name: (count + 1) // 2 for name, count in partition.counts.items()})


def lagging(model: CellModel, inputs: Inputs) -> Inputs:
    """The first members, as the run on half the cells of an earlier solution left them."""
    latents = inputs.nominal[:PROBES].copy()
    if model.ivp.lag is not None:
        latents[:, : model.ivp.lag.size] += model.ivp.lag
    return inputs.at(latents)


def ripple_of(model: CellModel, run: CellRun, probes: Array) -> tuple[Ripple, Array]:
    """The error of a batch, and its mean size in each cell. `probes` are the first members at every check.

    It is the difference to those members repeated on half the cells, and between frames that to their own state.
    """
    resolution, fine, coarse = run.resolution, run.resolution.partition, halved(run.resolution.partition)
    smooth, refine = (
        scipy.sparse.block_diag([source.curve(name, fine.centres(name)) for name in fine.ranges], format="csr")
        for source in (fine, coarse)
    )
    few = replace(run.trajectory, frames=run.trajectory.frames[:, :, :PROBES])
    values, extremes = np.empty((2, resolution.checks.size, fine.widths.size))
    sizes, mode = np.zeros(fine.widths.size), "wrap" if fine.periodic else "nearest"
    for check, (averages, _) in enumerate(march(model, coarse, lagging(model, run.inputs), resolution.checks)):
        shown, other = smooth @ few.averages(resolution.checks[check]), refine @ averages
        between = shown - smooth @ probes[check]
        lag = other - shown + between
        gap = np.abs(lag) + np.abs(between)
        values[check], sizes = _rms(gap), sizes + gap.mean(axis=1) / resolution.checks.size
        reached = [f(shown, REACH, axis=0, mode=mode) - f(other, REACH, axis=0, mode=mode) for f in _EXTREMES]
        extremes[check] = _rms(between) + _rms(np.abs(reached).sum(axis=0))
        if not few.kept_only and 0 < check < resolution.checks.size - 1:
            # A straight line between two checks misses by an eighth of the second difference.
            values[check] += _rms(np.diff(probes[check - 1 : check + 2], 2, axis=0)[0]) / 8
    # A difference passes through zero where the error need not.
    for part in fine.slices.values():
        for array in (values, extremes):
            widest = scipy.ndimage.maximum_filter1d(array[:, part], 5, axis=1, mode=mode)
            average = scipy.ndimage.uniform_filter1d(array[:, part], 9, axis=1, mode=mode)
            array[:, part] = _CAUTION * (widest + average.clip(0)) / 2
    return Ripple(fine, model.ivp.dynamics.bounds, resolution.checks, values, extremes, lag.mean(axis=1)), sizes


def _rms(values: Array) -> Array:
    return np.sqrt(np.mean(values**2, axis=1))
