"""Regression of fields on their own readings, with one factorisation for all that share a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval, isbox
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.special import softmax

from numgp.arrays import Array
from numgp.collocation.statement import Statement
from numgp.gp.training import importance_points, train
from numgp.kernels import Kernel, Matern, SquaredExponential
from numgp.posterior.multi_output import Component, MultiOutput, Outputs, lifted, recovered
from numgp.posterior.projected import Constraints
from numgp.problem.symbols import Jet

MAX_PLACES = 2000
_TRAINING = 400
_FEW = 300
_HANDICAPS = {1.0: 2.0, 2.0: 1.0}  # in log evidence, of the Matérn kernels in a mixture, by their derivatives
_RATIOS = np.exp(np.arange(-27.5, 6, 0.5))  # of the noise's variance to the kernel's
_BETTER = 0.9  # a ratio of squared errors
_CLEAR = 3.0  # a gain in log evidence


@dataclass(frozen=True, eq=False)
class Table:
    """Values (n, k) at places x (n, d). Reading i of output j has the noise `pattern[i] * noise[j]`; NaN learns it."""

    box: Array
    x: Array
    values: Array
    pattern: Array
    noise: Array

    def some(self, count: int) -> Table:
        rows = np.random.default_rng(0).permutation(len(self.x))[:count]
        return replace(self, x=self.x[rows], values=self.values[rows], pattern=self.pattern[rows])

    def column(self, index: int) -> Table:
        return replace(self, values=self.values[:, [index]], noise=self.noise[[index]])


@dataclass(frozen=True, eq=False)
class Regression:
    """The outputs, the negative log evidence of each, the negative log posterior density of the kernel, and the
    prediction of each reading from all others, with its variance less the noise."""

    outputs: Outputs
    scores: Array
    score: float
    left_out: Array
    left_out_variance: Array


def as_table(statement: Statement, fields: Sequence[str]) -> Table | None:
    """The readings of these fields, if all are at the same places and their given noises are in proportion."""
    readings = [each for name in fields if (each := statement.readings_of(name))]
    places = [np.column_stack(list(each.points.values())) for each in readings]
    if len(readings) < len(fields) or not all(np.array_equal(each, places[0]) for each in places):
        return None
    given = [each.noise_std for each in readings if each.noise_std is not None and each.noise_std.any()]
    pattern = given[0] / np.sqrt(np.mean(given[0] ** 2)) if given else np.ones(len(places[0]))
    if not (pattern.all() and all(np.allclose(each / each.max(), pattern / pattern.max()) for each in given)):
        return None
    noise = np.array([np.nan if each.noise_std is None else each.noise_std[0] / pattern[0] for each in readings])
    values = np.column_stack([each.values for each in readings])
    return Table(np.array(list(statement.box.values())), places[0], values, pattern, noise)


def on_one_kernel(
    statement: Statement, table: Table, constraints: Constraints, lines: bool
) -> tuple[MultiOutput, dict[str, str]]:
    """The posterior of a vector's entries, before their projection, and what was chosen.

    The mean comes from the lift to products if that predicts left-out readings clearly better. The band is that of
    the fields: the 21 products of a line are not 21 independent readings. `lines` may come with either sign.
    """
    kernel, notes, units = next(iter(statement.kernels.values()), None), {}, constraints.scales
    common = regress(table, kernel)[0]
    if lines and (signs := _signs(table, units)).min() < 0:
        turned = replace(table, values=table.values * signs[:, None])
        if (other := regress(turned, kernel)[0]).score < common.score - 10 * _CLEAR:
            table, common, notes = turned, other, {"readings with the opposite sign": str(np.sum(signs < 0))}
    components, left_out = [Component(common.outputs, j, 1.0) for j in range(len(units))], common.left_out.copy()
    for column in _misfits(table, common.outputs.kernel):
        own = _trained(table.column(column), common.outputs.kernel, scan=False)
        if own.score < common.scores[column] - _CLEAR:
            components[column], left_out[:, column] = Component(own.outputs, 0, 1.0), own.left_out[:, 0]

    values = lifted(table.values / units)
    noise = np.full(values.shape[1], np.nan if table.noise.any() else 0.0)
    products = _trained(replace(table, values=values, noise=noise), common.outputs.kernel, scan=False)
    places = {Jet(axis): x for axis, x in zip(statement.box, table.x.T, strict=True)}
    plain, lift = (
        np.sum(((constraints.nearest(each.T, places).T - table.values) / units) ** 2)
        for each in (left_out, units * recovered(products.left_out, left_out / units))
    )
    better = lift < _BETTER * plain
    notes["mean"] = f"recovered from {len(noise)} products" if better else "of the fields themselves"
    mixtures = {name: (each,) for name, each in zip(statement.fields, components, strict=True)}
    return MultiOutput(statement.widths, mixtures, {}, products.outputs if better else None, units), notes


def mixture(table: Table, kernel: Kernel | None, order: int) -> tuple[Component, ...]:
    """One output with `order` derivatives, averaged over kernels and their length scales.

    A constraint cuts the band where it binds, often at a kink, and there the likeliest kernel alone is too sure.
    """
    fits, found = regress(table, kernel, sorted({max(order, each) + 0.5 for each in _HANDICAPS})), []
    if len(table.x) > _FEW:
        return (Component(fits[0].outputs, 0, 1.0),)
    handicaps = [_HANDICAPS.get(each.outputs.kernel.smoothness, 0.0) for each in fits]
    for fit, share in zip(fits, softmax(-np.add(handicaps, [each.score for each in fits])), strict=True):
        kernel = fit.outputs.kernel
        steps = np.eye(len(kernel.roles))[np.array(kernel.roles) == "lengthscale"]

        @cache
        def at(*shift: float, kernel: Kernel = kernel, steps: Array = steps) -> Regression:
            return conditioned(table, kernel.with_parameters(kernel.parameters + shift @ steps))

        def scores(shifts: Array, at: Callable[..., Regression] = at) -> Array:
            return np.array([at(*each).score for each in shifts])

        shifts, weights = importance_points(scores, np.zeros(len(steps)), np.tile([-2.5, 2.5], (len(steps), 1)), 8)
        found += [(share * weight, at(*shift).outputs) for shift, weight in zip(shifts, weights, strict=True)]
    found = sorted((each for each in found if each[0] > 0.01), key=lambda each: -each[0])
    return tuple(Component(outputs, 0, weight / sum(each for each, _ in found)) for weight, outputs in found)


def regress(table: Table, kernel: Kernel | None = None, nus: Sequence[float] = (2.5,)) -> list[Regression]:
    """Fits, the best first: of the kernel, or of a squared exponential and the Matérn ones that a scan favours."""
    if len(table.x) > _TRAINING:
        return [conditioned(table, regress(table.some(_TRAINING), kernel, nus)[0].outputs.kernel)]
    if kernel is not None:
        return [_trained(table, kernel)]
    smooth = _trained(table, SquaredExponential())
    lengths = np.atleast_1d(smooth.outputs.kernel.lengthscale)  # type: ignore[attr-defined]
    fits = [smooth]
    for nu in nus:
        rough = [Matern(nu=nu, lengthscale=factor * lengths, amplitude=1.0) for factor in (1.5, 4)]
        scores = [conditioned(table, each).score for each in rough]
        if min(scores) < smooth.score + 2 * _CLEAR:
            fits.append(_trained(table, rough[np.argmin(scores)], scan=False))
    return sorted(fits, key=lambda each: each.score)


def _penalty(kernel: Kernel, box: Array, theta: Array) -> Any:
    """A weak normal prior on the logarithms of the hyperparameters."""
    widths = np.where(np.array(kernel.roles) == "period", 10.0, 1.5)
    return anp.sum(((theta - kernel.typical_parameters(box, 1.0)) / widths) ** 2) / 2


def _trained(table: Table, kernel: Kernel, scan: bool = True) -> Regression:
    small = table.some(_TRAINING)
    kernel = kernel.scaled_to(table.box, 1.0)
    roles = np.array(kernel.roles)
    # Each output has an amplitude of its own, so the kernel's first one stays at 1.
    pinned = np.arange(len(roles)) == [*roles, "amplitude"].index("amplitude")
    start = np.where(pinned, 0.0, kernel.parameters)
    bounds = np.where(pinned[:, None], 0.0, kernel.bounds(table.box, 1.0))

    def objective(theta: Array) -> Any:
        cov = kernel.with_parameters(theta)(small.x, small.x)
        evidence = _Evidence(small, getval(cov))
        score = evidence.scores.sum() + _penalty(kernel, table.box, theta)
        return score + anp.sum(evidence.slope() * (cov - getval(cov))) if isbox(cov) else score

    if scan:
        start = min(
            (start + (roles == "lengthscale") * np.log(factor) for factor in (1, 3, 9, 0.4, 0.15)), key=objective
        )
    return conditioned(table, kernel.with_parameters(train(objective, [start], bounds, tolerance=0.1)[0]))


class _Evidence:
    """With K + 1 = U Λ Uᵀ, output j has the covariance a_j² U (Λ + r_j) Uᵀ, so one U serves every amplitude and noise.

    r is summed over a grid. a² is the given noise over r, or else takes its most likely value.
    """

    def __init__(self, table: Table, cov: Array) -> None:
        count, self.pattern = len(cov), table.pattern[:, None]
        self.levels = table.values.mean(axis=0)
        self.spreads = table.values.std(axis=0) + 1e-12 * np.abs(self.levels) + 1e-50
        eigenvalues, self.vectors = np.linalg.eigh((cov + 1) / self.pattern / self.pattern.T)
        self.eigenvalues = np.maximum(eigenvalues, 0)[:, None]
        self.rotated = self.vectors.T @ ((table.values - self.levels) / self.spreads / self.pattern)
        self.inverses = 1 / (self.eigenvalues + _RATIOS)
        misfits = self.rotated.T**2 @ self.inverses + 1e-30
        noise = (table.noise / self.spreads)[:, None]
        self.variances = np.where(noise > 0, np.minimum(noise, 1e50) ** 2 / _RATIOS, misfits / max(count - 3, 1))
        scores = (misfits / self.variances + count * np.log(self.variances) - np.log(self.inverses).sum(axis=0)) / 2
        # Weak priors: the amplitude is near the spread, and a learned noise near a tenth of it.
        scores += (np.log(self.variances) / 5) ** 2 / 2 + np.isnan(noise) * (
            np.log(100 * self.variances * _RATIOS) / 8
        ) ** 2 / 2
        scores = np.where((noise == 0) & (np.arange(len(_RATIOS)) > 0), np.inf, scores)
        least = scores.min(axis=1, keepdims=True)
        shares = np.exp(least - scores)
        self.shares = shares / shares.sum(axis=1, keepdims=True)
        self.scores = least[:, 0] - np.log(shares.sum(axis=1)) + count * np.log(self.spreads)

    def slope(self) -> Array:
        """The derivative of the sum of the scores by K."""
        j, r = np.nonzero(self.shares > 1e-4)
        solved = self.rotated[:, j] * self.inverses[:, r] * np.sqrt(self.shares[j, r] / self.variances[j, r])
        inner = np.diag(self.inverses @ self.shares.sum(axis=0)) - solved @ solved.T
        return (self.vectors / self.pattern) @ inner @ (self.vectors / self.pattern).T / 2


def conditioned(table: Table, kernel: Kernel) -> Regression:
    evidence = _Evidence(table, kernel(table.x, table.x))
    variances = np.exp(np.sum(evidence.shares * np.log(evidence.variances), axis=1))
    ratios = np.maximum(np.sum(evidence.shares * evidence.variances * _RATIOS, axis=1) / variances, _RATIOS[0])
    vectors, inverses = evidence.vectors / evidence.pattern, 1 / (evidence.eigenvalues + ratios)
    weights = vectors @ (evidence.rotated * inverses) * evidence.spreads
    amplitudes = evidence.spreads * np.sqrt(variances)
    outputs = Outputs(kernel, table.box, table.x, table.pattern, evidence.levels, amplitudes, ratios, weights)
    score = evidence.scores.sum() + _penalty(kernel, table.box, kernel.parameters)
    precisions = vectors**2 @ inverses
    unexplained = amplitudes**2 * np.maximum(1 / precisions - ratios * evidence.pattern**2, 1e-12)
    return Regression(outputs, evidence.scores, score, table.values - weights / precisions, unexplained)


def _misfits(table: Table, kernel: Kernel) -> list[int]:
    """The outputs whose evidence rises clearly if one length scale is longer or shorter."""
    small = table.some(_TRAINING)
    steps = np.eye(len(kernel.roles))[np.array(kernel.roles) == "lengthscale"] * 0.5
    thetas = kernel.parameters + np.vstack([np.zeros(len(kernel.roles)), steps, -steps])
    scores = np.array([_Evidence(small, kernel.with_parameters(each)(small.x, small.x)).scores for each in thetas])
    return np.flatnonzero(scores.min(axis=0) < scores[0] - _CLEAR).tolist()


def _signs(table: Table, units: Array) -> Array:
    """Signs that make each vector agree with its neighbour in the shortest tree through the places."""
    x, vectors = table.x / np.ptp(table.box, axis=1), table.values / units
    order, parents = breadth_first_order(minimum_spanning_tree(cdist(x, x) + 1.0), 0, directed=False)
    signs = np.ones(len(x))
    for index in order[1:]:
        signs[index] = signs[parents[index]] * (-1 if vectors[index] @ vectors[parents[index]] < 0 else 1)
    return signs if signs.sum() >= 0 else -signs
