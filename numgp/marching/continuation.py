"""An earlier solution as the start of a new run, with all its uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from numgp.arrays import Array, Points
from numgp.errors import InputError
from numgp.marching.givens import Givens
from numgp.marching.propagation import MEMBERS
from numgp.posterior.linearised import Ensemble, Marched, unit
from numgp.posterior.process import SCORES, InputProcess
from numgp.posterior.result import Result
from numgp.posterior.spline_trajectory import Mesh
from numgp.problem.known import Uncertain
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis, along

_INTERVALS = {1: 512, 2: 32, 3: 8}


def continue_from(givens: Givens, earlier: Result) -> Array | None:
    """Give the earlier end state, and the uncertain parameters that the two problems share, joint processes.

    A Gaussian is taken over as it is. Any other solution is taken over as its members, and the latents that give
    each of them are returned.
    """
    evolution, posterior, time = givens.evolution, earlier.posterior, givens.box[TIME][0]
    ranges = {name: ends for name, ends in earlier.box.items() if name != TIME}
    if TIME not in earlier.box or set(earlier.fields) != set(evolution.fields) or ranges != givens.space:
        raise InputError(
            f"To continue, the earlier solution must have the fields {list(evolution.fields)} on {givens.space} and "
            f"in time, but has {list(earlier.fields)} on {dict(earlier.box)}."
        )
    states = {name: Jet(name) for name in evolution.evolving} | {
        rate: Jet(name, (TIME,)) for name, rate in evolution.velocities.items()
    }
    central = posterior.central if isinstance(posterior, Ensemble) else posterior
    carried = shared_processes(givens, central) if isinstance(central, Marched) else {}
    is_gaussian = isinstance(posterior, Marched) and posterior.is_gaussian(list(states.values()))
    members = MEMBERS[len(ranges)]

    def columns(jet: Jet, points: Points) -> Array:
        if is_gaussian:
            assert isinstance(posterior, Marched)
            mean, ((_, _, factor),), extra = posterior.gaussian(unit(jet, points), points)
            return np.column_stack([mean, factor, extra])
        draws = posterior.draw([jet], points, members, None)[0]
        if jet.name in carried and (quantiles := carried[jet.name].quantiles) is not None:
            draws = np.interp(draws, quantiles, SCORES)
        return np.column_stack([draws.mean(axis=0), (draws - draws.mean(axis=0)).T / np.sqrt(members)])

    if is_gaussian:
        assert isinstance(posterior, Marched)
        mesh = posterior.track.segments[-1].mesh
    else:
        mesh = tuple(Axis(np.linspace(*givens.space[name], _INTERVALS[len(ranges)] + 1)) for name in evolution.space)
    for name, jet in states.items():
        givens.processes[f"({name})"] = _process(columns, jet, evolution.space, mesh, givens, time)
        givens.initial[name] = Jet(f"({name})").symbol
    for name, old in carried.items():
        givens.processes[name] = _process(columns, Jet(name), old.coordinates, old.axes, givens, time, old.quantiles)
    givens.datasets.update({name: item for name, item in earlier.datasets.items() if item.expression in states})
    directions = _narrow(givens.processes)
    return None if is_gaussian else np.sqrt(members) * directions


def _narrow(processes: dict[str, InputProcess]) -> Array:
    """Write processes that share all their latents in as few as hold them. Return the new ones in terms of the old."""
    stacked = np.vstack([item.factor / (np.linalg.norm(item.factor) or 1.0) for item in processes.values()])
    _, strengths, directions = np.linalg.svd(stacked, full_matrices=False)
    directions = directions[strengths > 1e-5].T
    processes.update({name: replace(item, factor=item.factor @ directions) for name, item in processes.items()})
    return directions


def shared_processes(givens: Givens, earlier: Marched) -> dict[str, InputProcess]:
    """The earlier inputs that do not vary in time and that the new problem has too, with the same prior."""
    shared = {}
    for name, process in earlier.processes.items():
        item, inputs = givens.problem.params.get(name), givens.problem.scope.inputs
        if name in inputs and name not in givens.functions and TIME not in process.coordinates:
            same_prior = process.quantiles is None or (
                isinstance(item, Uncertain) and np.allclose(item.value(SCORES), process.quantiles, rtol=1e-9, atol=0)
            )
            if same_prior and set(inputs[name]) == set(process.coordinates):
                shared[name] = process
    return shared


def _process(
    columns: Callable[[Jet, Points], Array],
    jet: Jet,
    coordinates: tuple[str, ...],
    mesh: Mesh,
    givens: Givens,
    time: float,
    quantiles: Array | None = None,
) -> InputProcess:
    lines = {name: np.array(ends[:1]) for name, ends in givens.space.items() if name not in coordinates} | {
        TIME: np.array([time])
    }
    lines = {name: axis.quadrature[0] for name, axis in zip(coordinates, mesh, strict=True)} | lines
    points = {name: grid.ravel() for name, grid in zip(lines, np.meshgrid(*lines.values(), indexing="ij"), strict=True)}
    values = columns(jet, points)
    weights = along([axis.project for axis in mesh], values.reshape(*(axis.quadrature[0].size for axis in mesh), -1))
    weights = weights.reshape(-1, values.shape[1])
    return InputProcess(coordinates, mesh, weights[:, 0], weights[:, 1:], 0, quantiles)
