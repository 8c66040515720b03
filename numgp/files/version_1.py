"""Format version 1. The arguments of each builder are the fields of its node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.files import version_1_fits
from numgp.files.version_1_discrepancy import AddedProcess
from numgp.files.version_1_ripple import Ripple
from numgp.gp.random_field import RandomField
from numgp.inputs.latents import Inputs
from numgp.inputs.measurements import Dataset
from numgp.posterior.cell_trajectory import CellTrajectory, Partition
from numgp.posterior.discrepancy import Discrepancy
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.distribution import standard_normal
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.result import Result
from numgp.posterior.spline_trajectory import SplineTrajectory, StepPolynomial, inner_sites
from numgp.posterior.trajectory import BlockLayout, Mesh
from numgp.posterior.windows import LatentWindow
from numgp.problem.dynamics import RoadMap
from numgp.problem.parser import Scope
from numgp.problem.symbols import Jet
from numgp.splines import Axis

_CELL_DRAWS = 64  # the fewest members that a solution on cells drew its statistics from


def _solution(posterior: Any, **rest: Any) -> Result:
    if isinstance(posterior, SimpleNamespace):
        return Result(posterior.ensemble, roads=posterior.roads, **rest)
    return Result(posterior, **rest)


def _segment(mesh: Mesh, start: float, step: float, nodes: Array, values: Array, epoch: int) -> StepPolynomial:
    return StepPolynomial(mesh, start, step, nodes, values, epoch)


def _track(blocks: BlockLayout, segments: tuple[StepPolynomial, ...], ends: Array) -> SplineTrajectory:
    return SplineTrajectory(blocks, segments, ends)


def _inputs(processes: Mapping[str, Any], count: int, latents: Array | None = None) -> Inputs:
    """Each process held the number of its own first latent."""
    random = {
        name: RandomField(item.coordinates, item.axes, item.mean, item.factor, item.quantiles)
        for name, item in processes.items()
    }
    return Inputs({}, {}, random, {name: item.first for name, item in processes.items()}, count, latents)


def _marched(
    track: SplineTrajectory,
    epochs: tuple[LatentWindow, ...],
    meshes: tuple[Mesh, ...],
    reference: SplineTrajectory | None,
    processes: Mapping[str, Any],
    bounds: Mapping[str, tuple[float, float]],
    moments_only: bool,
    shifts: bool,
    bends: bool,
    discrepancies: tuple[Discrepancy, ...],
) -> Linearised:
    """A step could be stored on a finer mesh than that of its artificial data."""
    polynomials = (
        step
        if [axis.size for axis in mesh] == [axis.size for axis in step.mesh]
        else replace(step, sites=np.column_stack(list(inner_sites(track.blocks.coordinates, mesh).values())))
        for step, mesh in zip(track.polynomials, meshes, strict=True)
    )
    track = replace(track, polynomials=tuple(polynomials), kept_only=moments_only)
    inputs = _inputs(processes, 1 + max(int(epoch.ids.max(initial=-1)) for epoch in epochs))
    error = None if reference is None else Difference(track, replace(reference, kept_only=moments_only))
    return Linearised(track, epochs, inputs, bounds, error, discrepancies, shifts, bends)


def _ensemble(central: Linearised, runs: tuple[SplineTrajectory, ...], latents: Array, extras: Array) -> Ensemble:
    """The members' latents were deviations from the central run, whose inputs held its own in their means."""
    inputs = replace(central.inputs, count=latents.shape[1], latents=latents)
    if central.trajectory.kept_only:
        runs = tuple(run.kept(central.trajectory.times) for run in runs)
    return Ensemble(runs, inputs, extras, central.bounds, central.error, central.discrepancies)


def _cells(
    partition: Partition,
    times: Array,
    frames: Array,
    latents: Array,
    processes: Mapping[str, Any],
    bounds: Mapping[str, tuple[float, float]],
    error: Any,
    kept_only: bool,
    junctions: Any,
) -> SimpleNamespace:
    """The map of a network was part of its posterior."""
    ensemble = Ensemble(
        (CellTrajectory(partition, times, frames, kept_only),),
        _inputs(processes, latents.shape[1], latents),
        standard_normal(max(len(latents), _CELL_DRAWS), Ripple.count, None),
        bounds,
        error and Ripple(partition, bounds, error.times, error.lag, error.values, error.extremes),
    )
    lengths = {name: high for name, (_, high) in partition.ranges.items()}
    jams = {name: high for name, (_, high) in bounds.items()}
    roads = None if junctions is None else RoadMap(lengths, junctions, jams, {}, {})
    return SimpleNamespace(ensemble=ensemble, roads=roads)


BUILDERS: dict[str, Callable[..., Any]] = {
    "Solution": _solution,
    "Dataset": Dataset,
    "Scope": Scope,
    "Jet": Jet,
    "Axis": Axis,
    "Table": RandomField.known,
    "InputProcess": SimpleNamespace,
    "Blocks": BlockLayout,
    "Segment": _segment,
    "Track": _track,
    "Epoch": LatentWindow,
    "Discrepancy": AddedProcess,
    "Marched": _marched,
    "Ensemble": _ensemble,
    "Partition": Partition,
    "Error": SimpleNamespace,
    "Cells": _cells,
    **version_1_fits.BUILDERS,
}
