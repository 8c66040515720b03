"""The first artificial data: averages of the initial state, on a mesh that holds it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from numgp.arrays import Array
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.weak_form import WeakForm
from numgp.engines.galerkin.resolution import WeakProblem
from numgp.engines.galerkin.stepper import Stepper
from numgp.engines.galerkin.system import STREAM
from numgp.errors import InputError
from numgp.inputs.latents import Columns, Inputs
from numgp.posterior.spline_trajectory import lagrange
from numgp.problem.integrals import is_running
from numgp.problem.program import Program, with_slopes
from numgp.problem.survey import Survey
from numgp.problem.symbols import TIME, At, jets
from numgp.splines import Axis, along
from numgp.splines.axis import gauss_rule
from numgp.splines.table import gauss_legendre


def initial_weights(problem: WeakProblem, inputs: Inputs, stepper: Stepper, columns: Columns | None) -> Array:
    """Mean and tangent columns of the initial state, shape (size, columns).

    The blocks that do not evolve hold a guess, or zero.
    """
    system, flow, space = problem.system, problem.system.evolution.flow, stepper.space
    rules = [_split_rule(*pair) for pair in zip(stepper.mesh, problem.breakpoints.at_start, strict=True)]
    points, to_gauss = zip(*rules, strict=True)
    values = {name: along(to_gauss, _initial_values(problem, inputs, name, points, columns)) for name in problem.start}
    weights = np.zeros((stepper.size, 1 + (columns.count if columns else 0)))
    for name in values.keys() - set(flow):
        weights[system.blocks.slices(stepper.mesh)[system.index[name]]] = space.project(values[name])
    if set(flow) & values.keys():
        assert isinstance(space, GridSpace)
        loads = np.zeros((*(axis.size for axis in space.mesh), weights.shape[1]))
        for name in flow:
            (sign, stream, orders), *means = system.blocks.outputs[name]
            loads += sign * space.integrate(stream, orders, space.volume, values[name]).reshape(loads.shape)
            for _, block, zero in means:
                weights[space.slices[block]] = space.integrate(block, zero, space.volume, values[name])
        weights[space.slices[system.index[STREAM]]] = _poisson(space, loads).reshape(-1, weights.shape[1])
    if system.evolution.integrals:
        _guess_integrals(WeakForm(system, inputs, stepper.mesh), weights[:, :1])
    return weights


def _guess_integrals(form: WeakForm, weights: Array) -> None:
    """Newton's method finds them exactly, but the equations may not be finite where they are zero."""
    evolution, space, (axis,) = form.system.evolution, form.space, form.space.mesh
    (points, shares), start = axis.quadrature, np.array(form.inputs.span[:1])
    for name, node in evolution.integrals.items():
        program = Program([evolution.strong(node.args[0]), *node.args[2:3]])
        if name in evolution.states or any(TIME in jet.by for jet in program.inputs):
            continue
        values, *place = program(form.sample(start, weights)[space.volume])
        values = np.nan_to_num(np.broadcast_to(values, (points.size, 1)))[:, 0]
        sums = np.ptp(axis.edges) * np.cumsum(shares * values)
        if isinstance(node, At):
            sums[-1] = np.interp(np.ravel(place)[0], points, values)
        weights[space.slices[form.system.index[name]]] = space.project(sums[:, None]) if is_running(node) else sums[-1]


def check_divergence(problem: WeakProblem, inputs: Inputs, space: GridSpace, weights: Array) -> None:
    """Refuse an initial flow that the stream function does not hold."""
    missed = size = 0.0
    for name in problem.start.keys() & set(problem.system.evolution.flow):
        given = _initial_values(problem, inputs, name, space.points, None)
        terms = problem.system.blocks.outputs[name]
        held = sum(sign * space.evaluate(block, orders, space.volume, weights[:, :1]) for sign, block, orders in terms)
        missed, size = missed + np.sum((given - held) ** 2), size + np.sum(given**2)
    if missed > 0.1**2 * size:
        raise InputError(
            f"The initial velocity must have no divergence, but {np.sqrt(missed / size):.0%} of it is a gradient. "
            "Check its signs, or give it as Data, whose nearest flow is then taken."
        )


def _split_rule(axis: Axis, start: Survey) -> tuple[Array, Any]:
    """Gauss points on each side of every jump, and the map to values at the axis's own that have the same moments."""
    points, weights = axis.quadrature
    if not start.jumps.size:
        return points, np.asarray
    count, edges = axis.degree + 1, np.union1d(axis.edges, start.jumps)
    fine, fine_weights = gauss_rule(edges, count)
    intervals = np.repeat(np.searchsorted(axis.edges, edges[:-1], side="right") - 1, count)
    rows = intervals[:, None] * count + np.arange(count)
    shares = lagrange(gauss_legendre(count)[0], (fine - axis.edges[intervals]) / axis.widths[intervals])
    entries, columns = shares * fine_weights[:, None] / weights[rows], np.repeat(np.arange(fine.size), count)
    return fine, scipy.sparse.csr_array((entries.ravel(), (rows.ravel(), columns)))


def _initial_values(
    problem: WeakProblem, inputs: Inputs, name: str, points: Sequence[Array], columns: Columns | None
) -> Array:
    """One field and its tangent columns at the quadrature points, shape (*points, columns)."""
    expression = problem.start[name]
    grid = {**dict(zip(problem.system.evolution.space, points, strict=True)), TIME: np.array(inputs.span[:1])}
    uncertain = tuple(jet for jet in jets(expression) if columns and jet.name in inputs.random)
    program = with_slopes(expression, uncertain)
    mean, *slopes = program({jet: inputs.on_grid(jet, grid) for jet in program.inputs})
    values = np.zeros((*map(len, grid.values()), 1 + (columns.count if columns else 0)))
    values[..., 0] = mean
    for jet, slope in zip(uncertain, slopes, strict=True):
        assert columns is not None
        moved, change = inputs.tangent(jet, grid, columns)
        values[..., 1 + moved] += np.asarray(slope)[..., None] * change
    if not np.isfinite(values).all():
        index = np.argwhere(~np.isfinite(values))[0]
        place = ", ".join(f"{axis} = {line[i]:.6g}" for (axis, line), i in zip(grid.items(), index, strict=False))
        raise InputError(f"The initial state of {name} is not finite at {place}.")
    return values[..., 0, :]


def _poisson(space: GridSpace, loads: Array) -> Array:
    """ψ with ∫ ∇φ · ∇ψ = loads and mean zero, in the eigenvectors of each axis."""
    spectra = []
    for rule in space.rules(space.system.index[STREAM], space.volume):
        mass, stiffness = (scipy.sparse.coo_array(rule.test(order) @ rule.trial(order)).toarray() for order in (0, 1))
        spectra.append(scipy.linalg.eigh(stiffness, mass))
    values = np.add.outer(spectra[0][0], spectra[1][0])
    values[0, 0] = np.inf
    vectors = [vectors for _, vectors in spectra]
    return along(vectors, along([matrix.T for matrix in vectors], loads) / values[..., None])
