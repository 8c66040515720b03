"""Many runs on one partition, and the error that a few of them show on half the cells."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.ndimage
import scipy.sparse

from numgp.arrays import Array
from numgp.marching.cells.model import Model
from numgp.marching.cells.scheme import march
from numgp.posterior.cell_trajectory import REACH, Cells, Error, Partition

PROBES = 8
MAX_STORED = 24_000_000
# Runs go in batches whose arrays fit the processor's cache.
_BATCH = 16_000
_CHECKS_PER_FRAME = 4
# In a fan and at a contact, the error falls more slowly than the cells' width, so it exceeds the difference.
_CAUTION = 1.5
_EXTREMES = (scipy.ndimage.minimum_filter1d, scipy.ndimage.maximum_filter1d)


@dataclass(frozen=True)
class Plan:
    """Runs on a `partition` end a step at each of the `checks`, and are stored at those that are `stored`."""

    partition: Partition
    checks: Array
    stored: Array
    dt: float | None
    kept_only: bool


@dataclass(frozen=True)
class Runs:
    """An ensemble, the first runs of it at every check, shape (checks, cells, probes), and the steps of those."""

    cells: Cells
    probes: Array
    steps: list[float]


def plan(model: Model, partition: Partition, runs: int, steps: float, dt: float | None, keep: Array | None) -> Plan:
    """A frame every second step, or as often as memory allows."""
    start, end = model.span
    if keep is not None:
        times = np.union1d(keep, model.span)
        return Plan(partition, times, np.ones(times.size, bool), dt, True)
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
    return Plan(partition, checks, stored, dt, False)


def run(model: Model, plan: Plan, latents: Array, progress: Callable[[float], None] | None = None) -> Runs:
    """One run for each row of latents."""
    size, count = plan.partition.widths.size, len(latents)
    frames = np.empty((plan.stored.sum(), size, count))
    probes, steps = np.empty((plan.checks.size, size, min(PROBES, count))), []
    width, places = max(PROBES, 2 ** round(math.log2(_BATCH / size))), np.cumsum(plan.stored) - 1
    for first in range(0, count, width):
        batch = latents[first : first + width]
        # With two steps to a check, the run on half the cells can take longer ones, and so show their error too.
        for check, (averages, taken) in enumerate(march(model, plan.partition, batch, plan.checks, plan.dt, 2)):
            if plan.stored[check]:
                frames[places[check], :, first : first + width] = averages
            if not first:
                probes[check] = averages[:, :PROBES]
                steps += taken
            if progress:
                done = (first + len(batch) * check / (plan.checks.size - 1)) / count
                progress(model.span[0] + done * np.ptp(model.span))
    processes = {name: item for name, item in model.inputs.processes.items() if name in model.scope.inputs}
    times = plan.checks[plan.stored]
    cells = Cells(
        plan.partition, times, frames, latents, processes, model.bounds, None, plan.kept_only, model.junctions
    )
    return Runs(cells, probes, steps)


def with_error(model: Model, plan: Plan, runs: Runs) -> tuple[Cells, Array]:
    """The ensemble with its error, and the mean size of that error in each cell.

    It is the difference to the first runs repeated on half the cells, and between frames that to their own state.
    """
    fine, cells = plan.partition, runs.cells
    coarse = replace(fine, counts={name: (count + 1) // 2 for name, count in fine.counts.items()})
    latents = cells.latents[:PROBES].copy()
    if model.lag is not None:
        latents[:, : model.lag.size] += model.lag
    smooth, refine = (
        scipy.sparse.block_diag([source.curve(name, fine.centres(name)) for name in fine.ranges], format="csr")
        for source in (fine, coarse)
    )
    few = replace(cells, frames=cells.frames[:, :, :PROBES])
    values, extremes = np.empty((2, plan.checks.size, fine.widths.size))
    sizes, mode = np.zeros(fine.widths.size), "wrap" if fine.periodic else "nearest"
    for check, (averages, _) in enumerate(march(model, coarse, latents, plan.checks)):
        shown, other = smooth @ few.averages(plan.checks[check]), refine @ averages
        between = shown - smooth @ runs.probes[check]
        lag = other - shown + between
        gap = np.abs(lag) + np.abs(between)
        values[check], sizes = _rms(gap), sizes + gap.mean(axis=1) / plan.checks.size
        reached = [f(shown, REACH, axis=0, mode=mode) - f(other, REACH, axis=0, mode=mode) for f in _EXTREMES]
        extremes[check] = _rms(between) + _rms(np.abs(reached).sum(axis=0))
        if not plan.kept_only and 0 < check < plan.checks.size - 1:
            # A straight line between two checks misses by an eighth of the second difference.
            values[check] += _rms(np.diff(runs.probes[check - 1 : check + 2], 2, axis=0)[0]) / 8
    # A difference passes through zero where the error need not.
    for part in fine.slices.values():
        for array in (values, extremes):
            widest = scipy.ndimage.maximum_filter1d(array[:, part], 5, axis=1, mode=mode)
            average = scipy.ndimage.uniform_filter1d(array[:, part], 9, axis=1, mode=mode)
            array[:, part] = _CAUTION * (widest + average.clip(0)) / 2
    return replace(cells, error=Error(plan.checks, values, extremes, lag.mean(axis=1))), sizes


def beyond_band(cells: Cells) -> Cells:
    """Keep only as much of the error as the spread of the runs does not hold already.

    Where a shock's place is uncertain, the error of each run lies within the spread, and adding it counts it twice.
    """
    assert cells.error is not None
    variances = np.array([cells.averages(time).var(axis=1) for time in cells.error.times])
    return replace(cells, error=replace(cells.error, values=np.sqrt((cells.error.values**2 - variances).clip(0))))


def _rms(values: Array) -> Array:
    return np.sqrt(np.mean(values**2, axis=1))
