"""A Gaussian read as a shift of the fronts.

Where a front's place is uncertain, the tangent F is a spike -d m' on the mean m, and m + F ω overshoots instead of
moving. So each column is split as F = -d m' + r, with a smooth displacement d, and a draw is the function with

    u(x + d(x) ω) = m(x) + r(x) ω.

To first order in ω that is still m + F ω.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, lru_cache, partial

import numpy as np

from numgp.arrays import Array, Points, groups
from numgp.posterior.shifted import add_shifted
from numgp.posterior.spline_trajectory import SplineTrajectory, StepPolynomial
from numgp.posterior.windows import LatentWindow
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis
from numgp.threads import in_parallel

_INTERVALS = 64
# A slope counts as a front from about this many spreads of the field over the length of the domain.
_STEEP = 20.0
# The displacement bends over about this share of the domain, so that it carries a front's flanks along.
_STIFFNESS = 0.15
# This many values take about a millisecond, which is several times the start of a thread.
_SHARE = 100_000


def shifted_draws(
    trajectory: SplineTrajectory, windows: Sequence[LatentWindow], jet: Jet, points: Points, omegas: Sequence[Array]
) -> Array:
    """A jet for the latents of each window, shape (n, p). Derivatives in time are central differences."""
    ((_, block, (order,), in_time),) = trajectory.blocks.terms(jet)
    (places,) = (points[name] for name in trajectory.blocks.coordinates)
    times, labels = np.unique(points[TIME], return_inverse=True)
    draws = np.zeros((len(omegas[0]), labels.size))

    def add(factor: float, step: StepPolynomial, time: float, chosen: Array) -> None:
        (axis,), columns = step.mesh, np.column_stack(windows[step.window].resolve(step.at(time)))
        fields, omega = [columns[part] for part in trajectory.blocks.slices(step.mesh)], omegas[step.window]
        series, (slope,) = _taylor(axis, fields[block], order), _taylor(axis, fields[block][:, :1], order + 1)
        latents = np.ascontiguousarray(np.column_stack([np.ones(len(omega)), omega]))
        x, edges = (np.ascontiguousarray(each, float) for each in (places[chosen], axis.edges))
        moves = omega @ displacements(axis, fields).T
        shared = chosen, factor, x, edges, axis.periodic, series, slope, order
        size = math.ceil(len(omega) / max(1, len(omega) * x.size // _SHARE))
        shares = (slice(start, start + size) for start in range(0, len(omega), size))
        list(in_parallel([partial(add_shifted, draws[rows], *shared, latents[rows], moves[rows]) for rows in shares]))

    for (_, chosen), time, index in zip(groups(labels), times, trajectory.locate(times), strict=True):
        step = trajectory.polynomials[index]
        gap = 1e-3 * step.step
        for k in range(in_time + 1):
            share = (-1) ** (in_time - k) * math.comb(in_time, k)
            add(share / gap**in_time, step, time + gap * (k - in_time / 2), chosen)
    return draws


def displacements(axis: Axis, fields: Sequence[Array]) -> Array:
    """d for the columns (size, 1 + r) of some fields: piecewise linear on an even grid, shape (nodes, r).

    It minimises Σ ∫ w (F + d m')² + ∫ d'² + s² d''², where the weight w is near 1 on fronts and near 0 elsewhere.
    """
    points, weights = axis.quadrature
    length = axis.edges[-1] - axis.edges[0]
    hats, normal = _hats(axis), _roughness(axis.periodic)
    loads = np.zeros((len(normal), fields[0].shape[1] - 1))
    for columns in fields:
        values = axis.evaluate(columns, points)
        spread = math.sqrt(weights @ (values[:, 0] - weights @ values[:, 0]) ** 2)
        if spread > 1e-9 * np.abs(values[:, 0]).max():
            slope = axis.evaluate(columns[:, :1], points, 1)[:, 0] * length / spread
            pull = 10 * weights * slope * slope**2 / (slope**2 + _STEEP**2)
            normal = normal + hats.T * (pull * slope) @ hats
            loads -= hats.T @ (pull[:, None] * values[:, 1:]) * length / spread
    if axis.periodic:
        return np.linalg.solve(normal + np.eye(_INTERVALS) / _INTERVALS, loads)[np.arange(_INTERVALS + 1) % _INTERVALS]
    moves = np.zeros_like(loads)
    moves[1:-1] = np.linalg.solve(normal[1:-1, 1:-1], loads[1:-1])
    return moves


@lru_cache(maxsize=1)
def _hats(axis: Axis) -> Array:
    """The hat function of each node at the quadrature points. Times in a row often share their axis."""
    grid = Axis(np.linspace(axis.edges[0], axis.edges[-1], _INTERVALS + 1), axis.periodic, degree=1)
    return grid.matrix(axis.quadrature[0])


@cache
def _roughness(periodic: bool) -> Array:
    """The matrix of ∫ d'² + s² d''² in the values of d at the nodes."""
    identity = np.eye(_INTERVALS + (not periodic))
    ring = np.vstack([identity, identity[:2]]) if periodic else identity
    slopes, bends = np.diff(ring[: _INTERVALS + 1], axis=0), np.diff(ring, 2, axis=0)
    return _INTERVALS * (slopes.T @ slopes + (_STIFFNESS * _INTERVALS) ** 2 * bends.T @ bends)


def _taylor(axis: Axis, columns: Array, order: int) -> Array:
    """A derivative of columns (size, k), in powers of the distance from each edge; shape (k, intervals, powers)."""
    series = np.zeros((columns.shape[1], axis.widths.size, axis.degree + 1))
    for power in range(axis.degree + 1 - order):
        series[:, :, power] = axis.evaluate(columns, axis.edges[:-1], order + power).T / math.factorial(power)
    return series
