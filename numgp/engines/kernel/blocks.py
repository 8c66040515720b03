"""Outputs at points, and the blocks of their covariance."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType
from typing import Any

import numpy as np
from autograd.extend import defvjp, primitive
from sympy import Expr

from numgp.arrays import Array, Orders, Points
from numgp.engines.kernel.freezing import ONE
from numgp.engines.kernel.outputs import Output
from numgp.errors import InputError
from numgp.inputs.latents import Inputs
from numgp.kernels import Kernel
from numgp.problem.symbols import TIME, Jet

NO_LATENTS = np.empty(0, int)


@dataclass(frozen=True)
class PointOutputs:
    """n outputs, each at its point: Σ factors[prior][orders][:, copy] D^orders f_copy(points[index]) + known.

    The `points` (m, d) are distinct. `known` (n, 1 + r) is what no prior gives, and its derivative by r latents.
    """

    points: Array
    index: Array
    factors: Mapping[str, Mapping[Orders, Array]]
    known: Array


def at_points(
    sets: Sequence[tuple[Output, Array]],
    inputs: Inputs,
    time: float,
    ids: Array = NO_LATENTS,
    levels: Mapping[str, float] = MappingProxyType({}),
) -> PointOutputs:
    """Outputs at their points (n_i, d), one below the other, for the step that ends at `time` and the latents `ids`.

    `levels` are the constant means of priors, and else zero.
    """
    space, ends = [name for name in inputs.box if name != TIME], np.cumsum([len(x) for _, x in sets])
    shape = (ends[-1], 1 + max((term.copy for output, _ in sets for term in output), default=0))
    factors: dict[str, dict[Orders, Array]] = defaultdict(lambda: defaultdict(lambda: np.zeros(shape)))
    known = np.zeros((ends[-1], 1 + ids.size))
    for (output, x), end in zip(sets, ends, strict=True):

        def points(lag: float, x: Array = x) -> Points:
            return {**dict(zip(space, x.T, strict=True)), TIME: np.full(len(x), time - lag)}

        coefficient, rows = cache(lambda formula, lag: _finite(inputs, formula, points(lag))), slice(end - len(x), end)
        for term in output:
            values = term.weight * np.prod([np.ones(len(x)), *(coefficient(*item) for item in term.coefficients)], 0)
            if term.jet == ONE:
                known[rows, 0] += values
            elif term.jet.name in inputs:
                own = inputs.owns(term.jet.name, ids)
                known[rows, 1 + own] += values[:, None] * _deviations(inputs, term.jet, points(term.lag), ids[own])
            else:
                factors[term.jet.name][term.jet.orders(space)][rows, term.copy] += values
                known[rows, 0] += 0.0 if term.jet.by else values * levels.get(term.jet.name, 0.0)
    distinct, index = np.unique(np.vstack([x for _, x in sets]), axis=0, return_inverse=True)
    return PointOutputs(distinct, index.ravel(), factors, known)


def covariance(kernels: Mapping[str, Kernel], left: PointOutputs, right: PointOutputs) -> Any:
    """Σ a(x) b(x') D^α_x D^β_x' k(x, x'), over the terms a D^α f and b D^β f of one draw f; shape (left, right).

    Autograd differentiates it by the kernels' hyperparameters.
    """
    total, is_symmetric = np.zeros((left.index.size, right.index.size)), left is right
    pairs = left.index[:, None] * len(right.points) + right.index
    for name in (name for name in left.factors if name in right.factors):
        derivative = kernels[name].blocks(left.points, right.points)
        for (orders, a), (orders2, b) in itertools.product(left.factors[name].items(), right.factors[name].items()):
            if is_symmetric and orders > orders2:
                continue
            copies, share = min(a.shape[1], b.shape[1]), 0.5 if is_symmetric and orders == orders2 else 1.0
            if (weights := np.dot(share * a[:, :copies], b[:, :copies].T)).any():
                total = total + _weighted(derivative(orders, orders2), pairs, weights)
    return total + total.T if is_symmetric else total


@primitive
def _weighted(block: Array, pairs: Array, weights: Array) -> Array:
    """The entries of a block at flat indices, times weights. Autograd's own rule for indexing is many times slower."""
    return weights * block.take(pairs)


def _weighted_vjp(_: Array, block: Array, pairs: Array, weights: Array) -> Callable[[Array], Array]:
    return lambda g: np.bincount(pairs.ravel(), (g * weights).ravel(), block.size).reshape(block.shape)


defvjp(_weighted, _weighted_vjp)


def _finite(inputs: Inputs, formula: Expr, points: Points) -> Array:
    (values,) = inputs.evaluate([formula], points)
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        place = ", ".join(f"{name} = {line[row]:.6g}" for name, line in points.items())
        raise InputError(f"A coefficient of the equation is not finite at {place}.")
    return values


def _deviations(inputs: Inputs, jet: Jet, points: Points, ids: Array) -> Array:
    """The derivative of a random input by some of its latents, shape (points, ids)."""
    item = inputs.random[jet.name]
    slope = 1.0 if item.axes else item.value(inputs.weights[jet.name], order=1)
    return slope * (item.basis(points, jet.by) @ inputs.columns(jet.name, ids))
