"""How much of a run's work is done. Steps that grow leave far less than the time that is left suggests."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numgp.engines.galerkin.mesh_control import RepeatedMeshes
from numgp.engines.galerkin.resolution import SplineResolution
from numgp.posterior.trajectory import Mesh

# The check of a run has a stage more and a finer mesh, but no refused trials, and two columns at most.
_CHECK = 1.8
# The first steps say nothing of how fast the next will grow.
_FEWEST = 5


def outlook(
    taken: Sequence[tuple[float, float, Mesh, object]], end: float, resolution: SplineResolution, rank: int
) -> tuple[float, float]:
    """As `progress.Outlook`, from the end, the length and the mesh of each step so far."""
    if len(taken) < _FEWEST:
        return 0.0, 0.0
    (time, step, mesh, _), done = taken[-1], sum(_size(item[2]) for item in taken)
    if isinstance(meshes := resolution.meshes, RepeatedMeshes):
        return done / (done + sum(map(_size, meshes.log.meshes[meshes.log.step_at(time) + 1 :]))), 0.0
    half = len(taken) // 2
    growth = max(math.log(step / taken[-1 - half][1]) / half, 1e-9)
    steps = math.log1p((end - time) / step * -math.expm1(-growth)) / growth
    return done / (done + steps * _size(mesh)), _CHECK * 2 / (2 + rank)


def _size(mesh: Mesh) -> int:
    return math.prod(axis.size for axis in mesh)
