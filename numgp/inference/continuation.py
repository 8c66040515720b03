"""An earlier solution as the start of a new run, with all its uncertainty."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import scipy.sparse
import sympy
from scipy.linalg import block_diag

from numgp.arrays import Array, Box, Points, flat_grid, split_by
from numgp.engines.base import MEMBERS
from numgp.errors import InputError
from numgp.gp.random_field import RandomField
from numgp.inputs.forcings import Forcing, forcing_jet
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.inputs.measurements import Dataset
from numgp.inputs.start import start_of, with_guess
from numgp.posterior.cell_error import CellError
from numgp.posterior.cell_trajectory import CellTrajectory
from numgp.posterior.distribution import Posterior
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.result import Result
from numgp.posterior.trajectory import Mesh, Trajectory, unit
from numgp.posterior.windows import padded
from numgp.problem.curves import Curve, Pieces
from numgp.problem.data import Data
from numgp.problem.dynamics import STEADY, Dynamics
from numgp.problem.priors import SCORES, Uncertain
from numgp.problem.symbols import TIME, Jet
from numgp.splines import DEGREE, Axis, along

Columns = Callable[[Jet, Points], Array]
"""The mean of a jet at p points and its factor in the earlier solution's latents, shape (p, 1 + latents)."""

# Members on splines have no mesh in common, so they are put on an even one, as fine as memory allows on so many axes.
_INTERVALS = {1: 512, 2: 32, 3: 8}
# Directions in which all fields vary by less than this share of their band are dropped.
_NEGLIGIBLE = 1e-5


def with_earlier(ivp: InitialValueProblem, earlier: Result) -> InitialValueProblem:
    """With the earlier end state as its start, jointly with the uncertain parameters that the two problems share.

    A Gaussian is taken over as it is. Any other solution is taken over as its members, whose latents are the `design`.
    For a steady problem, the mean is only the guess.
    """
    dynamics, posterior, inputs = ivp.dynamics, earlier.posterior, ivp.inputs
    _check_same_fields(dynamics, earlier)
    end = {**inputs.box, TIME: earlier.box.get(TIME, STEADY)[::-1]}
    if dynamics.is_steady:
        return _with_guess(ivp, posterior, end)
    shared = _shared_inputs(ivp, earlier, posterior.inputs) if isinstance(posterior, (Linearised, Ensemble)) else {}
    states = {name: jet for name, jet in dynamics.states.items() if _holds(earlier, jet)}
    for name, curve in dynamics.scope.curves.items():
        if not is_same_curve(curve, earlier.scope.curves.get(name)):
            shared = {key: item for key, item in shared.items() if key not in curve.latents(name)}
    if isinstance(posterior, Linearised) and not dynamics.bounds and not posterior.inputs.count:
        # The new run finds for itself what limits its error has.
        posterior = replace(posterior, bounds={})
    is_gaussian = isinstance(posterior, Linearised) and posterior.is_gaussian(list(dynamics.states.values()))
    if isinstance(posterior, Linearised) and is_gaussian:
        members, columns = 0, _gaussian_columns(posterior)
    else:
        members, columns = _member_columns(posterior, shared, MEMBERS[len(dynamics.space)])
    fields = {
        start_of(name).name: _projected(columns, jet, dynamics.space, _mesh(dynamics, posterior, jet, is_gaussian), end)
        for name, jet in states.items()
    }
    for name, old in shared.items():
        fields[name] = replace(_projected(columns, Jet(name), old.coordinates, old.axes, end), quantiles=old.quantiles)
    forcings = [item for item in earlier.forcings if item.name in dynamics.forceable]
    sources, innovations = {item.name: item.carried for item in forcings}, []
    for number, item in enumerate(forcings):
        forcings[number], fields[item.carried.name], fresh = item.extended(
            _total_forcing(item, posterior, columns), *inputs.span
        )
        innovations.append(fresh)
    stacked = np.vstack([item.factor / (np.linalg.norm(item.factor) or 1.0) for item in fields.values()])
    _, strengths, directions = np.linalg.svd(stacked, full_matrices=False)
    directions = directions[strengths > _NEGLIGIBLE].T
    # The forcings are the last fields.
    news = block_diag(np.zeros((len(stacked) - sum(map(len, innovations)), 0)), *innovations)
    parts = zip(fields.items(), split_by(news, [item.mean.size for item in fields.values()]), strict=True)
    return replace(
        ivp,
        dynamics=dynamics.with_sources(sources) if sources else dynamics,
        forcings=tuple(forcings),
        inputs=inputs.with_random(
            {name: replace(item, factor=np.hstack([item.factor @ directions, new])) for (name, item), new in parts}
        ),
        start={name: start_of(name).symbol if name in states else sympy.S.Zero for name in dynamics.states},
        datasets={
            name: _with_new_sensors(item)
            for name, item in earlier.datasets.items()
            if item.expression in dynamics.states or name in shared
        },
        design=np.sqrt(members) * directions[:members] if members else None,
        lag=directions[members] if members else None,
    )


def _total_forcing(forcing: Forcing, posterior: Posterior, columns: Columns) -> RandomField:
    """What a run has learned of a forcing, and what it had taken over."""
    assert isinstance(posterior, (Linearised, Ensemble))
    jets = [forcing_jet(forcing.name), *[forcing.carried] * (forcing.carried.name in posterior.inputs)]

    def total(_: Jet, points: Points) -> Array:
        return np.sum([columns(jet, points) for jet in jets], axis=0)

    return _projected(total, jets[0], tuple(forcing.axes), tuple(forcing.axes.values()), posterior.inputs.box)


def _with_new_sensors(read: Dataset) -> Dataset:
    """The offsets are no part of the state, so each counts as that of a new sensor."""
    if (old := read.sensors) is None:
        return read
    return replace(read, sensors=replace(old, spread=0.0, passing=float(np.hypot(old.spread, old.passing))))


def _holds(earlier: Result, jet: Jet) -> bool:
    """An integral in time that is new begins at zero."""
    run = _trajectory(earlier.posterior)
    return jet.name in earlier.fields or bool(run and jet.name in run.blocks.outputs)


def _trajectory(posterior: Posterior) -> Trajectory | None:
    if isinstance(posterior, Ensemble):
        return posterior.batches[0]
    return posterior.trajectory if isinstance(posterior, Linearised) else None


def _check_same_fields(dynamics: Dynamics, earlier: Result) -> None:
    space = {name: ends for name, ends in earlier.box.items() if name != TIME}
    held = {name: earlier.roads.reach(name) if earlier.roads else space for name in earlier.fields}
    wanted = {
        name: {axis: ends for axis, ends in dynamics.reach(name).items() if axis not in dynamics.hidden}
        for name in dynamics.fields
    }
    if TIME not in (*earlier.box, *earlier.hidden) or held != wanted:
        raise InputError(
            "To continue, the earlier solution must be one in time or a steady one from solve, with the same fields or "
            f"roads on the same ranges: {wanted}. It has {held}."
        )


def _with_guess(ivp: InitialValueProblem, posterior: Posterior, end: Box) -> InitialValueProblem:
    def mean(jet: Jet, points: Points) -> Array:
        return posterior.draw([jet], points, 2, None)[0].mean(axis=0)[:, None]

    dynamics, is_one_run = ivp.dynamics, isinstance(posterior, Linearised)
    meshes = {name: _mesh(dynamics, posterior, Jet(name), is_one_run) for name in dynamics.fields}
    return with_guess(
        ivp, {name: _projected(mean, Jet(name), dynamics.space, mesh, end) for name, mesh in meshes.items()}
    )


def _shared_inputs(ivp: InitialValueProblem, earlier: Result, inputs: Inputs) -> dict[str, RandomField]:
    """The earlier inputs that the new problem has too, with the same prior."""
    shared, coordinates = {}, ivp.dynamics.scope.inputs
    for name, old in inputs.random.items():
        new = ivp.dynamics.params.get(name)
        goes_on = TIME not in old.coordinates or _goes_on(old, earlier.datasets.get(name), new, ivp.inputs.span[1])
        if name in coordinates and name not in ivp.inputs and goes_on:
            same_prior = old.quantiles is None or (isinstance(new, Uncertain) and new.has_quantiles(old.quantiles))
            if same_prior and set(coordinates[name]) == set(old.coordinates):
                shared[name] = old
    return shared


def _goes_on(old: RandomField, read: Dataset | None, new: object, end: float) -> bool:
    """Whether a record is the same and reaches the new end. A long one has latents that the earlier run has not met."""
    if read is None or not isinstance(new, Data) or scipy.sparse.issparse(old.factor):
        return False
    is_same = np.array_equal(read.values, new.values) and np.array_equal(read.coordinates[TIME], new.coordinates[TIME])
    return is_same and end <= old.axes[old.coordinates.index(TIME)].breaks[-1]


def is_same_curve(curve: Curve, earlier: Curve | None) -> bool:
    """Whether both come from the same readings, so that their latents mean the same."""
    first, second = curve.columns[0], earlier and earlier.columns[0]
    return curve is earlier or (
        isinstance(first, Pieces)
        and isinstance(second, Pieces)
        and np.array_equal(first.coefficients, second.coefficients)
        and np.array_equal(first.breaks, second.breaks)
    )


def _gaussian_columns(posterior: Linearised) -> Columns:
    """Of an earlier window, they hold what the links carry to the last."""
    last = posterior.trajectory.last_columns()[0]

    def columns(jet: Jet, points: Points) -> Array:
        mean, pieces, extra = posterior.gaussian(unit(jet, points), points)
        factor = np.zeros((mean.size, posterior.windows[last].ids.size))
        for window, chosen, own in pieces:
            for link in (item.link for item in posterior.windows[window:last]):
                assert link is not None
                own = padded(own, len(link)) @ link
            factor[chosen, : own.shape[1]] = own
        return np.column_stack([mean, factor, extra])

    return columns


def _member_columns(posterior: Posterior, shared: Mapping[str, RandomField], members: int) -> tuple[int, Columns]:
    """The number of members, and their deviations from the mean. A last column, zero in every member, is the lag.

    The error of cells is no part of a run. It is left out of the members and carried as that lag.
    """
    error = None
    if isinstance(posterior, Ensemble) and isinstance(posterior.error, CellError):
        error, members, posterior = posterior.error, posterior.runs, replace(posterior, error=None)

    def columns(jet: Jet, points: Points) -> Array:
        draws = posterior.draw([jet], points, members, None)[0]
        if jet.name in shared and (quantiles := shared[jet.name].quantiles) is not None:
            draws = np.interp(draws, quantiles, SCORES)
        mean = draws.mean(axis=0)
        lag = error.last_lag(jet.name, points) if error and jet.name in error.partition.ranges else 0 * mean
        return np.column_stack([mean, (draws - mean).T / np.sqrt(members), lag])

    return members, columns


def _mesh(dynamics: Dynamics, posterior: Posterior, jet: Jet, is_gaussian: bool) -> Mesh:
    """The earlier run's own splines, where they hold all its draws. On cells, that keeps shocks sharp."""
    degree, count = DEGREE, _INTERVALS[len(dynamics.space)]
    if trajectory := _trajectory(posterior):
        if is_gaussian or isinstance(trajectory, CellTrajectory):
            return trajectory.last_mesh(jet.name)
        degree = trajectory.last_mesh(jet.name)[0].degree
    return tuple(Axis(np.linspace(*ends, count + 1), degree=degree) for ends in dynamics.domain.values())


def _projected(columns: Columns, jet: Jet, coordinates: tuple[str, ...], mesh: Mesh, box: Box) -> RandomField:
    """A jet on these splines, where the other coordinates have their first value in the box."""
    lines = {name: axis.quadrature[0] for name, axis in zip(coordinates, mesh, strict=True)}
    values = columns(jet, flat_grid(lines | {name: ends[:1] for name, ends in box.items() if name not in lines}))
    weights = along([axis.project for axis in mesh], values.reshape(*(line.size for line in lines.values()), -1))
    weights = weights.reshape(-1, values.shape[1])
    return RandomField(coordinates, mesh, weights[:, 0], weights[:, 1:])
