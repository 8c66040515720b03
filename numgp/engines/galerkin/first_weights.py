"""The first artificial data: averages of the initial state, on a mesh that holds it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from sympy import Expr

from numgp.arrays import Array, Orders
from numgp.engines.galerkin.grid.grid_space import GridSpace
from numgp.engines.galerkin.grid.modes import dense
from numgp.engines.galerkin.grid.quadrature import divided, parts_within
from numgp.engines.galerkin.grid.weak_form import WeakForm
from numgp.engines.galerkin.resolution import WeakProblem
from numgp.engines.galerkin.stepper import Stepper
from numgp.engines.galerkin.system import STREAM
from numgp.errors import InputError
from numgp.inputs.latents import Columns, Grid, Inputs, mapped
from numgp.posterior.spline_trajectory import lagrange
from numgp.posterior.trajectory import Mesh
from numgp.problem.integrals import is_running
from numgp.problem.program import Program, with_slopes
from numgp.problem.survey import Survey
from numgp.problem.symbols import TIME, At, jets
from numgp.splines import Axis, along, along_axis, gauss_rule
from numgp.splines.table import gauss_legendre

# The points at which a start is evaluated together. On three axes, all of them would fill the memory.
_AT_ONCE = 2**20
# Those that a start with a curved edge gets in all, which takes about half a second.
_ACROSS_EDGES = 4e7


def initial_weights(problem: WeakProblem, inputs: Inputs, stepper: Stepper, columns: Columns | None) -> Array:
    """Mean and tangent columns of the initial state, shape (size, columns).

    The blocks that do not evolve hold a guess, or zero.
    """
    system, flow, mesh = problem.system, problem.system.evolution.flow, stepper.mesh
    rules = [_split_rule(*pair, mesh) for pair in zip(mesh, problem.breakpoints.at_start, strict=True)]
    weights, parts = np.zeros((stepper.size, 1 + (columns.count if columns else 0))), system.blocks.slices(mesh)

    def through(name: str, maps: Sequence[Any]) -> Array:
        """The maps take values at the Gauss points of each axis."""
        composed = [partial(_in_turn, to_gauss, own) for (_, to_gauss), own in zip(rules, maps, strict=True)]
        return _initial_values(problem, inputs, name, [points for points, _ in rules], composed, columns)

    def tests(block: int, orders: Orders) -> list[Any]:
        rules = GridSpace(system, mesh).rules(block, (None,) * len(mesh))
        return [rule.test(order).matrix for rule, order in zip(rules, orders, strict=True)]

    for name in problem.start.keys() - set(flow):
        block = system.index[name]
        maps = [stepper.space.project] if len(mesh) == 1 else [axis.project for axis in mesh]
        weights[parts[block]] = through(name, maps).reshape(-1, weights.shape[1])
    if set(flow) & problem.start.keys():
        loads = np.zeros((*(axis.size for axis in mesh), weights.shape[1]))
        for name in flow:
            (sign, stream, orders), *means = system.blocks.outputs[name]
            loads += sign * through(name, tests(stream, orders))
            for _, block, zero in means:
                weights[parts[block]] = through(name, tests(block, zero)).ravel()
        weights[parts[system.index[STREAM]]] = _poisson(GridSpace(system, mesh), loads).reshape(-1, weights.shape[1])
    if system.evolution.integrals:
        _guess_integrals(WeakForm(system, inputs, mesh), weights[:, :1])
    return weights


def _in_turn(first: Any, second: Any, values: Array) -> Array:
    return along_axis(second, along_axis(first, values, 0), 0)


def _guess_integrals(form: WeakForm, weights: Array) -> None:
    """Newton's method finds them exactly, but the equations may not be finite where they are zero."""
    evolution, space, axis = form.system.evolution, form.space, form.space.mesh[0]
    (points, shares), start = axis.quadrature, np.array(form.inputs.span[:1])
    for name, node in evolution.integrals.items():
        program = Program([evolution.strong(node.args[0]), *node.args[2:3]])
        if name in evolution.states or any(TIME in jet.by for jet in program.inputs):
            continue
        values, *place = program(form.sample(start, weights.T)[space.volume])
        if len(space.mesh) > 1:
            length = 1.0 if isinstance(node, At) else np.ptp(evolution.domain[node.args[1].name])
            weights[space.slices[form.system.index[name]]] = length * np.nan_to_num(values).mean()
            continue
        values = np.nan_to_num(np.broadcast_to(values, (1, points.size)))[0]
        sums = np.ptp(axis.edges) * np.cumsum(shares * values)
        if isinstance(node, At):
            sums[-1] = np.interp(np.ravel(place)[0], points, values)
        weights[space.slices[form.system.index[name]]] = axis.project(sums[:, None]) if is_running(node) else sums[-1]


def check_divergence(problem: WeakProblem, inputs: Inputs, space: GridSpace, weights: Array) -> None:
    """Refuse an initial flow that the stream function does not hold."""
    missed = size = 0.0
    for name in problem.start.keys() & {*problem.system.evolution.flow} & problem.system.evolution.states.keys():
        points = [rule.points for rule in space.rules(0, space.volume)]
        given = _initial_values(problem, inputs, name, points, [np.asarray] * len(points), None)[..., 0]
        terms = problem.system.blocks.outputs[name]
        held = sum(sign * space.evaluate(block, orders, space.volume, weights) for sign, block, orders in terms)
        missed, size = missed + np.sum((given - held) ** 2), size + np.sum(given**2)
    if missed > 0.1**2 * size:
        raise InputError(
            f"The initial velocity must have no divergence, but {np.sqrt(missed / size):.0%} of it is a gradient. "
            "Check its signs, or give it as Data, whose nearest flow is then taken."
        )


def _split_rule(axis: Axis, start: Survey, mesh: Mesh) -> tuple[Array, Any]:
    """Gauss points on each side of every jump, or many across a curved one.

    With them comes the map to values at the axis's own points that have the same moments.
    """
    points, weights = axis.quadrature
    parts = parts_within(_ACROSS_EDGES, mesh) if start.has_edges and len(mesh) > 1 else 1
    if not start.jumps.size and parts == 1:
        return points, np.asarray
    count, edges = axis.degree + 1, np.union1d(divided(axis.edges, parts), start.jumps)
    fine, fine_weights = gauss_rule(edges, count)
    intervals = np.repeat(np.searchsorted(axis.edges, edges[:-1], side="right") - 1, count)
    rows = intervals[:, None] * count + np.arange(count)
    shares = lagrange(gauss_legendre(count)[0], (fine - axis.edges[intervals]) / axis.widths[intervals])
    entries, columns = shares * fine_weights[:, None] / weights[rows], np.repeat(np.arange(fine.size), count)
    return fine, scipy.sparse.csr_array((entries.ravel(), (rows.ravel(), columns)))


def _initial_values(
    problem: WeakProblem,
    inputs: Inputs,
    name: str,
    points: Sequence[Array],
    maps: Sequence[Any],
    columns: Columns | None,
) -> Array:
    """One field and its tangent columns at these points of each axis, after a map along each: shape (..., columns)."""
    expression, axes = problem.start[name], problem.system.evolution.space
    grid = {**dict(zip(axes, points, strict=True)), TIME: np.array(inputs.span[:1])}
    then = dict(zip(axes, maps, strict=True))
    uncertain = tuple(jet for jet in jets(expression) if columns and jet.name in inputs.random)

    def evaluated(formula: Expr, grid: Grid) -> Array:
        program = with_slopes(formula, ())
        values = np.atleast_1d(program({jet: inputs.on_grid(jet, grid) for jet in program.inputs})[0])
        if not np.isfinite(values).all():
            index = np.argwhere(~np.isfinite(np.broadcast_to(values, tuple(map(len, grid.values())))))[0]
            place = ", ".join(f"{axis} = {line[i]:.6g}" for (axis, line), i in zip(grid.items(), index, strict=True))
            raise InputError(f"The initial state of {name} is not finite at {place}.")
        return values

    slabs, (first, *others) = [], axes
    for line in np.array_split(grid[first], -(-math.prod(map(len, points)) // _AT_ONCE)):
        slab = mapped(
            evaluated(expression, grid | {first: line})[..., None], grid, {axis: then[axis] for axis in others}
        )
        slabs.append(np.broadcast_to(slab, (len(line), *slab.shape[1:])))
    mean = along_axis(then[first], np.concatenate(slabs), 0)
    slopes = [evaluated(formula, grid) for formula in with_slopes(expression, uncertain).expressions[1:]]
    values = np.zeros((*mean.shape[:-1], 1 + (columns.count if columns else 0)))
    values[..., :1] = mean
    for jet, slope in zip(uncertain, slopes, strict=True):
        assert columns is not None
        moved, change = inputs.tangent(jet, grid, columns, then if slope.size == 1 else None)
        values[..., 1 + moved] += (
            slope.item() * change if slope.size == 1 else mapped(slope[..., None] * change, grid, then)
        )
    return values[..., 0, :]


def _poisson(space: GridSpace, loads: Array) -> Array:
    """ψ with ∫ ∇φ · ∇ψ = loads and mean zero, in the eigenvectors of each axis."""
    spectra = []
    for rule in space.rules(space.system.index[STREAM], space.volume):
        mass, stiffness = (dense(rule.pairs(order, rule, order)) for order in (0, 1))
        spectra.append(scipy.linalg.eigh(stiffness, mass))
    values = np.add.outer(spectra[0][0], spectra[1][0])
    values[0, 0] = np.inf
    vectors = [vectors for _, vectors in spectra]
    return along(vectors, along([matrix.T for matrix in vectors], loads) / values[..., None])
