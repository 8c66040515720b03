"""The end of an earlier solution on cells as the start of a new run, run by run."""

from __future__ import annotations

import numpy as np

from numgp.arrays import Array
from numgp.posterior.cell_trajectory import Cells
from numgp.posterior.process import InputProcess
from numgp.splines import Axis


def end_state(cells: Cells) -> tuple[dict[str, InputProcess], Array, Array]:
    """A process for each field, and the `design` and `lag` of a `Model`.

    The latents are the earlier ones, so that uncertain parameters keep theirs; then one for each run's deviation from
    the mean; and a last one, zero in every run, for the difference to the run on half the cells.
    """
    assert cells.error is not None
    end, (runs, count) = cells.frames[-1], cells.latents.shape
    mean = end.mean(axis=1)
    factor = np.column_stack([(end - mean[:, None]) / np.sqrt(runs), cells.error.lag])
    coordinates = (cells.partition.coordinate,)
    processes = {
        name: InputProcess(
            coordinates, (Axis(cells.partition.axes[name].edges, degree=0),), mean[part], factor[part], count
        )
        for name, part in cells.partition.slices.items()
    }
    design = np.hstack([cells.latents, np.sqrt(runs) * np.eye(runs), np.zeros((runs, 1))])
    return processes, design, np.eye(1, design.shape[1], design.shape[1] - 1)[0]
