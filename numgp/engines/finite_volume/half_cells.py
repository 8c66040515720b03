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
from numgp.posterior.cell_trajectory import Partition, locate
from numgp.posterior.ripple import Ripple

# In a fan and at a contact, the error falls more slowly than the cells' width, so it exceeds the difference.
_CAUTION = 1.5


def repeated(model: CellModel, inputs: Inputs, resolution: CellResolution) -> CellRun:
    """The first members on half the cells, from where the run on half the cells of an earlier solution left them."""
    latents, partition = inputs.nominal[:PROBES].copy(), resolution.partition
    if model.ivp.lag is not None:
        latents[:, : model.ivp.lag.size] += model.ivp.lag
    halved = replace(partition, counts={name: (count + 1) // 2 for name, count in partition.counts.items()})
    return run_batch(model, inputs.at(latents), replace(resolution, partition=halved, dt=None))


def ripple_of(model: CellModel, run: CellRun, probes: Array) -> tuple[Ripple, Array]:
    """The error of a batch, and its mean size in each cell. `probes` are the first members at every check.

    It is the difference to those members repeated on half the cells, and between frames that to their own state.
    """
    fine, checks, stored = run.resolution.partition, run.resolution.checks, np.flatnonzero(run.resolution.stored)
    coarse = repeated(model, run.inputs, replace(run.resolution, stored=np.ones(checks.size, bool), fewest=1))
    index, shares = locate(checks[stored], checks)
    values, extremes, sizes, lag = gaps(
        probes,
        coarse.trajectory.frames,
        stored[index[:, None] + [0, 1]],
        shares,
        _stencil(fine, fine),
        _stencil(coarse.resolution.partition, fine),
        fine.periodic,
        not run.trajectory.kept_only,
    )
    # A difference passes through zero where the error need not.
    mode = "wrap" if fine.periodic else "nearest"
    for part in fine.slices.values():
        for array in (values, extremes):
            widest = scipy.ndimage.maximum_filter1d(array[:, part], 5, axis=1, mode=mode)
            average = scipy.ndimage.uniform_filter1d(array[:, part], 9, axis=1, mode=mode)
            array[:, part] = _CAUTION * (widest + average.clip(0)) / 2
    return Ripple(fine, model.ivp.dynamics.bounds, checks, values, extremes, lag), sizes


def _stencil(source: Partition, target: Partition) -> tuple[Array, Array]:
    """The three cells of `source` that make its curve at each centre of `target`, and their weights."""
    cells, weights = zip(*(source.stencil(name, target.centres(name)) for name in target.ranges), strict=True)
    return np.vstack(cells), np.vstack(weights)
