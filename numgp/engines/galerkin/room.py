"""The memory that a run needs, known before it is asked for."""

from __future__ import annotations

import math

from numgp.engines.base import MAX_STORED_BYTES, StepFailure
from numgp.engines.galerkin.grid.anderson import DEPTH
from numgp.engines.galerkin.step_formula import StepFormula
from numgp.engines.galerkin.system import System
from numgp.posterior.trajectory import Mesh

# The arrays that a nonlinear term has at the quadrature points, and those points for each weight along an axis.
_ARRAYS, _POINTS = 6, 3


def check_room(system: System, mesh: Mesh, formula: StepFormula, rank: int, kept: int = 0) -> None:
    """Refuse a step on several axes that would not fit, with a band of this `rank`, beside so many `kept` means."""
    if len(mesh) == 1:
        return
    weights, stages = len(system.unknowns) * math.prod(axis.size for axis in mesh), len(formula.c)
    # Each column has its stages, its polynomial, and a copy of that for the record.
    numbers = (2 + rank) * (3 * stages + 3) + kept * (stages + 1)
    if not system.has_fixed_operator:
        numbers += stages * (2 * DEPTH + _ARRAYS * _POINTS ** len(mesh))
    if (needed := 8 * weights * numbers) > MAX_STORED_BYTES:
        what = " × ".join(str(axis.size) for axis in mesh) + " points"
        what += f" with a band of rank {rank}" * bool(rank) + f" in {kept:,} steps" * bool(kept)
        raise StepFailure(
            f"{what} would fill {needed / 1e9:.3g} GB, and the limit is {MAX_STORED_BYTES / 1e9:g} GB. Give fewer "
            "points or a looser rtol" + ", or name the times to keep with keep=" * bool(kept)
        )
