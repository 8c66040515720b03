"""A Gaussian read as a shift of the fronts.

Where a front's place is uncertain, the tangent F is a spike -d m' on the mean m, and m + F ω overshoots instead of
moving. So each column is split as F = -d m' + r, with a smooth displacement d, and a draw is the function with

    u(x + d(x) ω) = m(x) + r(x) ω.

To first order in ω that is still m + F ω.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from numgp.arrays import Array, Points
from numgp.posterior.spline_trajectory import SplineTrajectory, StepPolynomial
from numgp.posterior.trajectory import groups
from numgp.posterior.windows import LatentWindow
from numgp.problem.symbols import TIME, Jet
from numgp.splines import DEGREE, Axis

_INTERVALS = 64
# A slope counts as a front from about this many spreads of the field over the length of the domain.
_STEEP = 20.0
# The displacement bends over about this share of the domain, so that it carries a front's flanks along.
_STIFFNESS = 0.15


def shifted_draws(
    trajectory: SplineTrajectory, windows: Sequence[LatentWindow], jet: Jet, points: Points, omegas: Sequence[Array]
) -> Array:
    """A jet for the latents of each window, shape (n, p). Derivatives in time are central differences."""
    ((_, block, (order,), in_time),) = trajectory.blocks.terms(jet)
    (places,) = (points[name] for name in trajectory.blocks.coordinates)

    def at(step: StepPolynomial, time: float, chosen: Array) -> Array:
        (axis,), columns = step.mesh, np.column_stack(windows[step.window].resolve(step.at(time)))
        fields, omega = [columns[part] for part in trajectory.blocks.slices(step.mesh)], omegas[step.window]
        return Shifted(axis, omega @ displacements(axis, fields).T, places[chosen]).values(fields[block], omega, order)

    times, labels = np.unique(points[TIME], return_inverse=True)
    draws = np.empty((len(omegas[0]), labels.size))
    for (_, chosen), time, index in zip(groups(labels), times, trajectory.locate(times), strict=True):
        step = trajectory.polynomials[index]
        gap = 1e-3 * step.step
        nearby = [at(step, time + gap * (k - in_time / 2), chosen) for k in range(in_time + 1)]
        draws[:, chosen] = np.diff(nearby, in_time, axis=0)[0] / gap**in_time
    return draws


def displacements(axis: Axis, fields: Sequence[Array]) -> Array:
    """d for the columns (size, 1 + r) of some fields: piecewise linear on an even grid, shape (nodes, r).

    It minimises Σ ∫ w (F + d m')² + ∫ d'² + s² d''², where the weight w is near 1 on fronts and near 0 elsewhere.
    """
    points, weights = axis.quadrature
    length = axis.edges[-1] - axis.edges[0]
    hats = Axis(np.linspace(axis.edges[0], axis.edges[-1], _INTERVALS + 1), axis.periodic, degree=1).matrix(points)
    identity = np.eye(hats.shape[1])
    ring = np.vstack([identity, identity[:2]]) if axis.periodic else identity
    slopes, bends = np.diff(ring[: _INTERVALS + 1], axis=0), np.diff(ring, 2, axis=0)
    normal = _INTERVALS * (slopes.T @ slopes + (_STIFFNESS * _INTERVALS) ** 2 * bends.T @ bends)
    loads = np.zeros((len(normal), fields[0].shape[1] - 1))
    for columns in fields:
        values = axis.matrix(points) @ columns
        spread = math.sqrt(weights @ (values[:, 0] - weights @ values[:, 0]) ** 2)
        if spread > 1e-9 * np.abs(values[:, 0]).max():
            slope = axis.matrix(points, 1) @ columns[:, 0] * length / spread
            pull = 10 * weights * slope**3 / (slope**2 + _STEEP**2)
            normal += hats.T * (pull * slope) @ hats
            loads -= hats.T * pull @ values[:, 1:] * length / spread
    if axis.periodic:
        return np.linalg.solve(normal + identity / _INTERVALS, loads)[np.arange(_INTERVALS + 1) % _INTERVALS]
    return np.pad(np.linalg.solve(normal[1:-1, 1:-1], loads[1:-1]), ((1, 1), (0, 0)))


class Shifted:
    """n draws at p places, given the displacement of each at the nodes, shape (n, nodes)."""

    def __init__(self, axis: Axis, moves: Array, places: Array) -> None:
        low, high = axis.edges[[0, -1]]
        nodes, length = np.linspace(low, high, _INTERVALS + 1), high - low
        targets = np.maximum.accumulate(nodes + moves - low, axis=1)
        wanted = places - low
        if axis.periodic:
            targets = np.minimum(targets, targets[:, :1] + length)
            wanted = targets[:, :1] + (wanted - targets[:, :1]) % length
        else:
            targets = np.clip(targets, 0, length)
        # Stacking the draws end to end lets one interpolation invert them all.
        offsets = 2 * length * np.arange(len(moves))[:, None] - targets[:, :1]
        ranks = np.interp(
            wanted + offsets, (targets + offsets).ravel(), np.tile(np.arange(_INTERVALS + 1.0), len(moves))
        )
        sources = low + ranks * (length / _INTERVALS)
        cells = np.minimum(ranks.astype(int), _INTERVALS - 1)
        rises = np.take_along_axis(np.diff(moves, axis=1), cells, axis=1)
        self.move = np.take_along_axis(moves, cells, axis=1) + (ranks - cells) * rises
        self.strain = np.maximum(rises * (_INTERVALS / length), -0.95)
        self.axis, self.interval = axis, np.searchsorted(axis.edges[1:-1], sources, side="right")
        self.offset = sources - axis.edges[self.interval]

    def values(self, columns: Array, omega: Array, order: int) -> Array:
        """A derivative of one field, from its columns (size, 1 + r) and the latents (n, r); shape (n, p)."""
        taylor = np.array([self.axis.matrix(self.axis.edges[:-1], k) @ columns for k in range(DEGREE + 1)])
        mean = taylor[:, :, 0]
        draws = (mean[:, None] + omega @ taylor[:, :, 1:].swapaxes(1, 2)).reshape(DEGREE + 1, -1)
        own = self.interval + mean.shape[1] * np.arange(len(omega))[:, None]
        total = self._series(draws[order:], own) + self.move * self._series(mean[order + 1 :], self.interval)
        if order:
            total = (total + order * self.strain * self._series(mean[order:], self.interval)) / (
                1 + self.strain
            ) ** order
        return total

    def _series(self, derivatives: Array, index: Array) -> Array:
        total = np.zeros(index.shape)
        for power in reversed(range(len(derivatives))):
            total *= self.offset
            total += (derivatives[power] / math.factorial(power)).take(index)
        return total
