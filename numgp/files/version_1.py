"""Format version 1. The arguments of each builder are the fields of its node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numgp.files import version_1_fits
from numgp.gp.random_field import RandomField
from numgp.posterior.cell_trajectory import Cells, Error, Partition
from numgp.posterior.discrepancy import Discrepancy
from numgp.posterior.linearised import Ensemble, Marched
from numgp.posterior.process import InputProcess
from numgp.posterior.result import Dataset, Result
from numgp.posterior.spline_trajectory import Blocks, Segment, Track
from numgp.posterior.windows import Epoch
from numgp.problem.parser import Scope
from numgp.problem.symbols import Jet
from numgp.splines import Axis

BUILDERS: dict[str, Callable[..., Any]] = {
    "Solution": Result,
    "Dataset": Dataset,
    "Scope": Scope,
    "Jet": Jet,
    "Axis": Axis,
    "Marched": Marched,
    "Ensemble": Ensemble,
    "Track": Track,
    "Blocks": Blocks,
    "Segment": Segment,
    "Epoch": Epoch,
    "InputProcess": InputProcess,
    "Discrepancy": Discrepancy,
    "Cells": Cells,
    "Partition": Partition,
    "Error": Error,
    "Table": RandomField.known,
    **version_1_fits.BUILDERS,
}
