"""The error of a run, as a few of its members show it when they are repeated on half the cells."""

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
from numgp.posterior.cell_trajectory import locate

# At a shock or a fan the error is the difference, and at a contact 1.7 times that, as it falls with the width to the
# power ⅔. With a standard deviation of so many differences, the first is the median error, and the second a usual one.
_DEVIATIONS = 1.5
# To each side, cells spread a shock over a fixed number, and a contact over more: so many times ∛steps.
_SHOCK_CELLS, _CONTACT_CELLS = 4, 1.5
# Of a field's size. A smaller rise across a cell is rounding.
_ROUNDING = 1e-13


def repeated(model: CellModel, inputs: Inputs, resolution: CellResolution) -> CellRun:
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
    coarse = repeated(model, run.inputs, replace(run.resolution, stored=np.ones(checks.size, bool), fewest=1))
    index, shares = locate(checks[stored], checks)
    is_joined = not run.trajectory.kept_only
    # Between frames, a front travels up to a cell a step.
    travel = round(is_joined * run.steps * np.diff(checks[stored]).max() / np.ptp(checks))
    smear = round(_SHOCK_CELLS + _CONTACT_CELLS * run.steps ** (1 / 3))
    shifts, levels = np.empty((2, checks.size, fine.widths.size))
    sizes, lag, mode = np.empty(len(fine.ranges)), np.empty(fine.widths.size), "wrap" if fine.periodic else "reflect"
    for number, (name, part) in enumerate(fine.slices.items()):
        reach = min(smear + travel, fine.counts[name])
        areas, rises, rests, sizes[number], lag[part] = gaps(
            probes,
            coarse.trajectory.frames,
            stored[index[:, None] + [0, 1]],
            shares,
            fine.stencil(name, fine.centres(name)),
            coarse.resolution.partition.stencil(name, fine.centres(name)),
            reach,
            fine.periodic,
            _bends(checks, is_joined),
        )
        for _ in range(2):
            areas, rises = scipy.ndimage.uniform_filter1d([areas, rises], smear // 2 * 2 + 1, mode=mode)
        flat = _ROUNDING * max(np.abs(probes[-1, part]).max(), rises.max()) or 1.0
        shifts[:, part] = (_DEVIATIONS * areas / (np.abs(rises) + flat)).clip(0, reach / 2)
        # A curve rests on three cells, so a coarse one is blind to where a peak lies within five.
        levels[:, part] = scipy.ndimage.maximum_filter1d(rests, 5, mode=mode)
    halves = zip(fine.slices.values(), coarse.resolution.partition.slices.values(), strict=True)
    blur = max(_blur(probes[:, own], coarse.trajectory.frames[:, half]) for own, half in halves)
    return Displacement(fine, model.ivp.dynamics.bounds, checks, lag, shifts, levels, model.is_closed), sizes, blur


def _blur(fine: Array, coarse: Array) -> float:
    """The share of a field's range that half the cells lose, as the median over the times at which it has one."""
    ranges, halved = np.ptp(fine, axis=1), np.ptp(coarse, axis=1)
    is_there = ranges > max(0.01 * ranges.max(), 1e4 * _ROUNDING * np.abs(fine).max())
    return float(np.median(1 - halved[is_there] / ranges[is_there])) if is_there.any() else 0.0


def _bends(times: Array, is_joined: bool) -> Array:
    """Weights of three times in a row that add what a straight line between two misses: ⅛ of the second difference."""
    shares = np.pad(np.diff(times)[:-1] / (times[2:] - times[:-2]), 1)
    return [0, 1, 0] + (is_joined * shares * (1 - shares))[:, None] * np.column_stack(
        [1 - shares, -np.ones(times.size), shares]
    )
