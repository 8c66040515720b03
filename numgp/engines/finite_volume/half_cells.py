"""The error of a run, as a few of its members show it when they are repeated on other numbers of cells."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy

from numgp.arrays import Array
from numgp.engines.finite_volume.batches import PROBES, CellResolution, CellRun, run_batch
from numgp.engines.finite_volume.cell_model import CellModel
from numgp.engines.finite_volume.gaps import gaps
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_error import Displacement
from numgp.posterior.cell_trajectory import Partition, locate

BLURRED = 0.3
"""Half the cells lose up to 1 - 2^-¾ of a pulse. Beyond this, their difference says little of what the run lost."""
AT_REST = 0.01
"""Of the magnitude that its flux shows. A field that varies by less, as in a lake, is not worth much further work."""

# With a standard deviation of so many measured errors, that error is the median one.
_DEVIATIONS = 1.5
# To each side, cells spread a shock over a fixed number, and a contact over more: so many times ∛steps.
_SHOCK_CELLS, _CONTACT_CELLS = 4, 1.5
# Of the axis. A dip in the difference that is wider than this is taken for a truly small error.
_DIP = 0.2
# Of a field's size. A smaller rise across a cell is rounding.
_ROUNDING = 1e-13


def run_on_half_cells(model: CellModel, inputs: Inputs, resolution: CellResolution) -> CellRun:
    """The first members on half the cells, from where the run on half the cells of an earlier solution left them."""
    latents, partition = inputs.nominal[:PROBES].copy(), resolution.partition
    if model.ivp.lag is not None:
        latents[:, : model.ivp.lag.size] += model.ivp.lag
    halved = replace(partition, counts={name: (count + 1) // 2 for name, count in partition.counts.items()})
    return run_batch(model, inputs.at(latents), replace(resolution, partition=halved, dt=None))


def displacement_of(model: CellModel, run: CellRun, probes: Array) -> tuple[Displacement, Array, float]:
    """The error of a batch, its mean size by field, and its `_blur`. `probes` are the first members at every check.

    Those members are repeated on half the cells. The area between the two curves, over the height that they climb
    nearby, is how far one lies beside the other. What no shift explains, as at a peak, is an error of the level.
    Only the error that the members share is taken: the part in which they differ is in their spread already.
    """
    fine, checks, stored = run.resolution.partition, run.resolution.checks, np.flatnonzero(run.resolution.stored)
    coarse = run_on_half_cells(model, run.inputs, _at_every_check(run.resolution))
    richardson = 1 / (2**model.order - 1)
    index, shares = locate(checks[stored], checks)
    framed = stored[index[:, None] + [0, 1]], shares
    unmixed = np.arange(checks.size).repeat(2).reshape(-1, 2), np.zeros(checks.size)
    is_system = len(fine.ranges) > 1 and not model.is_network
    is_joined = not run.trajectory.kept_only
    bends = _bends(checks, is_joined)
    # Between frames, a front travels up to a cell a step.
    travel = round(is_joined * run.steps * np.diff(checks[stored]).max() / np.ptp(checks))
    shifts, levels = np.empty((2, checks.size, fine.widths.size))
    sizes, lag = np.empty(len(fine.ranges)), np.empty(fine.widths.size)
    for number, (name, part) in enumerate(fine.slices.items()):
        reach, x = min(_smear(run) + travel, fine.counts[name]), fine.centres(name)
        own, halved = fine.stencil(name, x), coarse.resolution.partition.stencil(name, x)
        areas, rises, rests, size, lag[part] = gaps(
            probes, coarse.trajectory.frames, *unmixed, own, halved, reach, fine.periodic, bends
        )
        areas *= richardson
        rests *= richardson
        sizes[number] = richardson * size
        if stored.size < checks.size:
            # Frames smear a front as coarser cells do, so in one difference the two errors would cancel.
            between = gaps(probes, probes, *framed, own, own, reach, fine.periodic, bends)
            areas, rests, sizes[number] = areas + between[0], rests + between[2], sizes[number] + between[3]
        for table in (areas, rises) * 2:
            scipy.ndimage.uniform_filter1d(table, _smear(run) // 2 * 2 + 1, mode=_mode(fine), output=table)
        rises = np.abs(rises, out=rises)
        rises += _ROUNDING * max(np.abs(probes[-1, part]).max(), rises.max()) or 1.0
        areas = _DEVIATIONS * (_without_dips(areas, rises, fine) if is_system else areas)
        shifts[:, part] = (areas / rises).clip(0, reach / 2)
        levels[:, part] = _about_peaks(rests, fine) + (areas - reach / 2 * rises).clip(min=0)
        if is_system:
            levels[:, part] = _with_shed_waves(levels[:, part])
    blur = _blur(probes, fine, coarse.trajectory.frames, coarse.resolution.partition, run.magnitudes)
    bounds = dict(model.ivp.dynamics.bounds)
    for name in bounds.keys() & model.positive:
        # A draw keeps half the least that the run has, so that a quotient such as m/rho is defined where the run's is.
        bounds[name] = (max(bounds[name][0], float(probes[:, fine.slices[name]].min()) / 2), bounds[name][1])
    return Displacement(fine, bounds, checks, lag, shifts, levels, model.is_closed), sizes, blur


def with_lost_heights(
    model: CellModel, run: CellRun, probes: Array, error: Displacement, doublings: int
) -> Displacement:
    """For a run that has blurred a pulse. No coarser run can tell how high that was, so finer ones are asked.

    The cells are doubled until they hold the pulse, at most so many times.
    """
    own, inputs, resolution = run.resolution.partition, run.inputs.at(run.inputs.nominal[:PROBES]), run.resolution
    frames, partition = probes, own
    for _ in range(doublings):
        before, partition = (frames, partition), partition.doubled
        frames = run_batch(model, inputs, replace(_at_every_check(resolution), partition=partition)).trajectory.frames
        if _blur(frames, partition, *before, run.magnitudes) <= BLURRED:
            break
    levels, within = error.levels.copy(), frames.mean(axis=2).reshape(*error.levels.shape, -1)
    for part in own.slices.values():
        for sign in (1, -1):
            shown = sign * probes[:, part].mean(axis=2)
            nearby = scipy.ndimage.maximum_filter1d(shown, 2 * _smear(run) + 1, mode=_mode(own))
            lost = (sign * within[:, part]).max(axis=2) - nearby
            levels[:, part] = np.maximum(levels[:, part], _about_peaks(lost, own))
    return replace(error, levels=levels)


def _at_every_check(resolution: CellResolution) -> CellResolution:
    return replace(resolution, stored=np.ones(resolution.checks.size, bool), dt=None, fewest=1)


def _smear(run: CellRun) -> int:
    return round(_SHOCK_CELLS + _CONTACT_CELLS * run.steps ** (1 / 3))


def _mode(partition: Partition) -> str:
    return "wrap" if partition.periodic else "reflect"


def _without_dips(areas: Array, rises: Array, partition: Partition) -> Array:
    """Where two runs of a system cross, their difference vanishes, but not the errors that its other waves bring.

    Such dips are filled to their rims, but not beyond what the field's mean shift at that time would make.
    """
    filled = areas.copy()
    for extreme in (scipy.ndimage.maximum_filter1d, scipy.ndimage.minimum_filter1d):
        extreme(filled, round(_DIP * areas.shape[1]) | 1, mode=_mode(partition), output=filled)
    return filled.clip(areas, np.maximum(areas, rises * (areas.sum(axis=1) / rises.sum(axis=1))[:, None]), out=filled)


def _with_shed_waves(levels: Array) -> Array:
    """A shock in a system sheds small waves that do not shrink with the cells, so two runs may agree on them by chance.

    Between its outermost errors, a field's level is therefore uncertain by its mean at that time at least.
    """
    rims = np.minimum(np.maximum.accumulate(levels, axis=1), np.maximum.accumulate(levels[:, ::-1], axis=1)[:, ::-1])
    return np.maximum(levels, np.minimum(rims, levels.mean(axis=1, keepdims=True)))


def _about_peaks(levels: Array, partition: Partition) -> Array:
    """A curve rests on three cells, so a coarse one is blind to where a peak lies within five."""
    return scipy.ndimage.maximum_filter1d(levels, 5, mode=_mode(partition))


def _blur(fine: Array, partition: Partition, coarse: Array, halved: Partition, magnitudes: Array) -> float:
    """The greatest share of a field's range that half the cells lose, as the median over the times when it has one."""
    shares = [0.0]
    for (name, part), magnitude in zip(partition.slices.items(), magnitudes, strict=True):
        ranges, left = np.ptp(fine[:, part], axis=1), np.ptp(coarse[:, halved.slices[name]], axis=1)
        is_there = ranges > max(0.01 * ranges.max(), 1e4 * _ROUNDING * np.abs(fine[:, part]).max(), AT_REST * magnitude)
        shares += [float(np.median(1 - left[is_there] / ranges[is_there]))] if is_there.any() else []
    return max(shares)


def _bends(times: Array, is_joined: bool) -> Array:
    """Weights of three times in a row that add what a straight line between two misses: ⅛ of the second difference."""
    shares = np.pad(np.diff(times)[:-1] / (times[2:] - times[:-2]), 1)
    return [0, 1, 0] + (is_joined * shares * (1 - shares))[:, None] * np.column_stack(
        [1 - shares, -np.ones(times.size), shares]
    )
