"""A plain `Problem` with shocks, solved on cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from numgp.arrays import Array
from numgp.marching.cells.continuation import end_state
from numgp.marching.cells.fluxes import Transport
from numgp.marching.cells.law import ConservationLaw
from numgp.marching.cells.model import Model
from numgp.marching.cells.pipeline import Options, solve_model
from numgp.marching.continuation import shared_processes
from numgp.marching.givens import Givens
from numgp.posterior.cell_trajectory import Cells
from numgp.posterior.result import Result


def solve_on_cells(
    law: ConservationLaw,
    givens: Givens,
    *,
    rtol: float | None = None,
    dt: float | None = None,
    points: Any = None,
    keep: Array | None = None,
    observations: Any = None,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
    model_error: bool = True,
    design: Array | None = None,
    earlier: Result | None = None,
) -> Result:
    """The entropy solution.

    Where `givens` continue an `earlier` solution, `design` holds the latents of its runs. One that is on cells itself
    is taken over cell by cell, so that its shocks stay sharp and its integral exact.
    """
    inputs, initial, lag = givens.inputs, {name: givens.initial[name] for name in law.fields}, None
    if earlier is not None and isinstance(earlier.posterior, Cells):
        states, design, lag = end_state(earlier.posterior)
        processes = shared_processes(givens, earlier.posterior)  # type: ignore[arg-type]
        processes |= {f"({name})": state for name, state in states.items()}
        for name in inputs.processes:
            if name not in processes:
                first = replace(inputs, processes=processes).count
                processes[name] = replace(inputs.processes[name], first=first)
        inputs = replace(inputs, processes=processes)
    model = Model(
        coordinate=law.coordinate,
        ranges=dict.fromkeys(law.fields, givens.space[law.coordinate]),
        periodic=law.coordinate in givens.problem.periodic,
        bounds=law.evolution.bounds,
        scope=givens.problem.scope,
        inputs=inputs,
        initial=initial,
        forcing=[*law.flux, *law.source, *(item for side in law.sides for item in side.values() if item is not None)],
        flow=partial(Transport, law),
        datasets=givens.datasets,
        check=lambda partition, draws: Transport(law, partition, draws).check_sides,
        design=design,
        lag=lag,
    )
    return solve_model(model, Options(rtol, dt, points, keep, observations, model_error, seed, progress))
