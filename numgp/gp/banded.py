"""The banded solver, for long records of a function of time, at a cost linear in their length.

The weights w of a uniform spline are a Markov chain, (1 - rho S)^q w = white noise with S the shift by one knot.
That is the discrete Matérn process with nu = q - 1/2, and its precision is banded, as is that of the posterior.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import scipy
from scipy import sparse
from scipy.linalg import cho_solve, cho_solve_banded, cholesky_banded, lapack
from scipy.special import binom

from numgp.arrays import Array
from numgp.gp.gaussian_model import GaussianModel, preferred
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.lasting import Lasting
from numgp.gp.process import EXACT
from numgp.gp.random_field import RandomField
from numgp.gp.readings import Readings
from numgp.gp.training import by_differences, cholesky, lapack_result, whiten
from numgp.kernels import Kernel, Matern
from numgp.kernels.base import rescaled
from numgp.splines import DEGREE, Axis

_ORDERS = (4, 2)  # the family: no chain is a squared exponential, so nu = 7/2 is the smooth member
_WORTH = 3.0  # Log evidence that it takes to add knots.
_BIAS = 0.3  # Of the band's variance. With more, a 95% band would hold under 92%.
_MOST_KNOTS = 400_000  # which bounds the memory of the factor
_TAIL = 1e-3  # A column of the factor ends where it falls below this share of the std.


class _Mesh:
    """Whitened readings y = A w + noise on uniform knots, reduced to what the likelihood needs of them."""

    def __init__(self, white: Readings, interval: Array, step: float) -> None:
        (start, end), times = interval, white.points[:, 0]
        if step < end - start:
            step = (end - start) / round((end - start) / step)
        first = math.floor(min(times[0] - start, 0) / step + 1e-9)
        last = math.ceil((max(times[-1], end) - start) / step - 1e-9)
        self.step, self.knots = step, start + step * np.arange(first - DEGREE, last + DEGREE + 1)
        design = self.design(white)
        self.count, self.size = design.shape
        self.normal = design.T @ design
        self.bands = np.array([np.pad(self.normal.diagonal(k), (k, 0)) for k in range(DEGREE, -1, -1)])
        self.moment = design.T @ white.values
        # Misfits are measured from the least-squares spline, as those from zero would lose all digits.
        ridge = np.zeros_like(self.bands)
        ridge[-1] = 1e-10 * self.bands[-1].max()
        self.reference = self.solve(ridge)[1]
        residual = white.values - design @ self.reference
        self.least, self.slope = float(residual @ residual), design.T @ residual
        spare = self.count - 1.2 * np.count_nonzero(self.bands[-1] > ridge[-1])
        self.cross_validation = self.count * self.least / spare**2 if spare > 0 else math.inf

    def design(self, white: Readings) -> sparse.csr_array:
        """A. The chain's splines are all alike: the inner ones of those that are clamped at its outermost knots."""
        return white.of_splines([np.pad(self.knots, DEGREE, mode="edge")])[:, DEGREE:-DEGREE]

    def solve(self, precision: Array) -> tuple[Array, Array]:
        """For the upper bands of Q: those of U with A^T A + Q = U^T U, and the mean w."""
        bands = self.bands + precision
        bands[-1] *= 1 + 1e-15
        upper = cholesky_banded(bands, check_finite=False)
        return upper, cho_solve_banded((upper, False), self.moment, check_finite=False)

    def misfit(self, weights: Array) -> float:
        """|y - A w|^2."""
        change = weights - self.reference
        return max(self.least + change @ (self.normal @ change - 2 * self.slope), 0.0)


def _innovations(size: int, order: int, memory: float) -> Array:
    """The lower triangular D that whitens a chain of unit variance, as D[i, i - k] in row k and column i.

    Row i of D is (1 - rho S)^min(i, q) over its stationary std, with rho = exp(-1 / memory).
    """
    rho = math.exp(-1 / memory)

    def variance(q: int) -> float:
        terms = sum(math.comb(q - 1, k) ** 2 * rho ** (2 * k) for k in range(q))
        return terms / (1 - rho**2) ** (2 * q - 1) if q else 1.0

    bands = np.zeros((order + 1, size))
    for i in range(order + 1):
        scale = math.sqrt(variance(order) / variance(order - i))
        bands[: i + 1, i : i + 1 if i < order else size] = [
            [scale * math.comb(i, k) * (-rho) ** k] for k in range(i + 1)
        ]
    return bands


@dataclass(frozen=True)
class _Chain:
    """The posterior N(weights, noise^2 (U^T U)^-1) under one chain, and the readings' negative log likelihood."""

    mesh: _Mesh
    kernel: Matern
    noise: float
    upper: Array
    weights: Array
    score: float


@dataclass(frozen=True, eq=False)
class BandedModel(GaussianModel):
    """A Matérn chain on a mesh, for a field of spread 1 that is read with about this `noise`.

    theta holds the length scale and the amplitude. With a `floor`, the noise is learned: a common factor of it and of
    the amplitude takes its likeliest value, in closed form, but leaves the noise above the floor.
    """

    mesh: _Mesh
    order: int
    noise: float
    floor: float | None

    @classmethod
    def of(cls, mesh: _Mesh, order: int, noise: float, floor: float | None) -> BandedModel:
        kernel, box = Matern(nu=order - 0.5), mesh.knots[None, [DEGREE, -DEGREE - 1]]
        # A memory of more knots would make the prior's precision singular in floating point.
        lengths = math.sqrt(2 * kernel.nu) * mesh.step * np.array([0.2, 10 ** (6 / order) / 2])
        prior = replace(Hyperprior.of_kernel(kernel, box, 1.0), bounds=np.log([lengths, (1e-3, 1e2)]))
        return cls((kernel,), prior, mesh, order, noise, floor)

    @property
    def rows(self) -> int:
        return self.mesh.size

    def likelihood(self, theta: Array) -> Any:
        return by_differences(lambda theta: self.condition(theta).score)(theta)

    def scan(self) -> Array:
        shortest, longest = self.hyperprior.bounds[0]
        return np.column_stack([np.linspace(shortest, longest, 5, endpoint=False) + 0.1, np.zeros(5)])

    def condition(self, theta: Array) -> _Chain:
        mesh, order, (length, amplitude) = self.mesh, self.order, np.exp(theta)
        size, count, ratio = mesh.size, mesh.count, amplitude / self.noise
        white = _innovations(size, order, length / (math.sqrt(2 * order - 1) * mesh.step)) / ratio
        precision = np.zeros_like(mesh.bands)
        for k in range(order + 1):
            for j in range(k + 1):
                precision[DEGREE - k + j, k - j : size - j] += white[j, k:] * white[k, k:]
        upper, weights = mesh.solve(precision)
        shocks = np.sum([white[k] * np.roll(weights, k) for k in range(order + 1)], axis=0)
        energy = mesh.misfit(weights) + shocks @ shocks
        noise = self.noise if self.floor is None else max(math.sqrt(energy / count), self.floor)
        score = energy / (2 * noise**2) + count * math.log(noise) + np.log(upper[-1] / white[0]).sum()
        kernel = Matern(nu=order - 0.5, lengthscale=length, amplitude=ratio * noise)
        return _Chain(mesh, kernel, noise, upper, weights, score)


def markov_process(record: Readings, box: Array, spread: float, lasting: Lasting) -> tuple[RandomField, Kernel, float]:
    """For a sorted, centred record: the posterior on the (1, 2) box, the like kernel, and the learned noise.

    The chain is trained on what least squares leaves beside the `lasting` functions, and conditioned along with them.
    """
    functions = np.reshape(record.terms[(0,)], (-1, 1)) * lasting(record.points)
    guess = np.linalg.lstsq(functions, record.values, rcond=1e-3)[0]
    if len(guess):
        record = replace(record, values=record.values - functions @ guess)
        spread = max(float(np.std(record.values / record.gain(box))), EXACT * spread)
    sizes = spread * record.gain(box)
    learn, floor = record.noise_std is None, 0.1 * EXACT
    if record.noise_std is None:
        unit = np.full(len(record), np.median(sizes))
    else:
        unit = np.maximum(record.noise_std, 0.3 * EXACT * sizes)
        # The chain's parameters are for a field of spread 1, whose noise is then this.
        floor = float(np.median(unit / sizes))
        unit = unit / floor
    white = replace(record, terms={o: c * spread / unit for o, c in record.terms.items()}, values=record.values / unit)

    times = np.unique(record.points)
    span = np.ptp(np.append(times, box))
    coarsest = (np.ptp(times) or span) / 4
    gaps = np.diff(times) if len(times) > 1 else np.array([coarsest])
    # Exact readings may need a knot each, also where they crowd.
    spacing = np.median(gaps) if learn or floor > EXACT else max(gaps.min(), np.median(gaps) / 8)
    finest = max(spacing / 1.5, span / _MOST_KNOTS)
    steps = finest * np.sqrt(2) ** np.arange(max(int(2 * np.log2(coarsest / finest)), 0), -1, -1)
    guides = np.array([_Mesh(white, box[0], step).cross_validation for step in steps[::2]])
    guide = int(np.argmin(guides + floor**2 * (1 + 0.01 * np.arange(len(guides)))))
    noise = float(np.clip(math.sqrt(guides[guide]), floor, 1)) if learn else floor

    @cache
    def best_at(rung: int) -> _Chain:
        mesh = _Mesh(white, box[0], steps[rung])
        models = [BandedModel.of(mesh, order, noise, floor if learn else None) for order in _ORDERS]
        modes = [model.train() for model in models]
        chosen = preferred([mode.score for mode in modes], 1)
        return models[chosen].condition(modes[chosen].theta)

    def enough(rung: int) -> float:
        """The score to which fewer knots are held. The bias that it admits is a small part of the band."""
        return best_at(rung).score + _WORTH + best_at(rung).mesh.size / 50

    rung, last = 2 * guide, len(steps) - 1
    while rung < last and enough(min(rung + 2, last)) < best_at(rung).score:
        rung = min(rung + 2, last)
    limit = enough(rung)
    while rung > 0 and best_at(rung - 1).score < limit:
        rung -= 1
    # Few knots also cut off a spectrum that is too rich, and what the evidence gains by that can hide their bias.
    chain = best_at(rung)
    if rung < last and _apart(chain, best_at(rung + 1), white) > _BIAS * chain.mesh.size:
        chain = best_at(rung + 1)

    knots, restriction = _clamp(*_halved(chain.mesh.knots, max(lasting.step, 2 * span / _MOST_KNOTS)), *box[0])
    mean = spread * (restriction @ chain.weights)
    factor = restriction @ _sparse_inverse(chain.upper) * (spread * chain.noise)
    if len(guess):
        functions, design = functions / unit[:, None], chain.mesh.design(white)
        followed = cho_solve_banded((chain.upper, False), design.T @ functions)
        # By the Schur complement: the functions are judged by what the chain does not follow of them.
        lower = cholesky(functions.T @ (functions - design @ followed) / chain.noise**2 + np.eye(len(guess)))
        shift = cho_solve((lower, True), (white.values - design @ chain.weights) @ functions / chain.noise**2 - guess)
        sites = Axis(knots[DEGREE:-DEGREE]).sites
        own = scipy.interpolate.make_interp_spline(sites, lasting(sites[:, None]), DEGREE, knots).c
        moves = own - spread * (restriction @ followed)
        mean, factor = mean + own @ guess + moves @ shift, sparse.hstack([whiten(lower, moves.T).T, factor])
    factor = sparse.csc_array(factor)
    factor = factor[:, np.flatnonzero(np.diff(factor.indptr))].sorted_indices()
    kernel = sum(lasting.terms, rescaled(chain.kernel, 1, spread))
    return RandomField.on_knots((knots,), mean, factor), kernel, float(chain.noise * unit[0])


def _apart(one: _Chain, other: _Chain, white: Readings) -> float:
    """The squared distance of two means at the readings. In its unit, each knot adds about 1 to the band's."""
    gaps = one.mesh.design(white) @ one.weights - other.mesh.design(white) @ other.weights
    return float(gaps @ gaps) / other.noise**2


def _halved(knots: Array, step: float) -> tuple[Array, sparse.csr_array]:
    """Uniform knots halved until they are no further apart than the step, and the matrix that takes weights to them."""
    matrix = sparse.eye_array(len(knots) - DEGREE - 1, format="csr")
    mask = binom(DEGREE + 1, range(DEGREE + 2)) / 2**DEGREE
    while knots[1] - knots[0] > step:
        knots, size = np.interp(np.arange(2 * len(knots) - 1) / 2, np.arange(len(knots)), knots), matrix.shape[0]
        rows = 2 * np.arange(size)[:, None] + np.arange(DEGREE + 2)
        matrix = (
            sparse.csc_array((np.tile(mask, size), rows.ravel(), (DEGREE + 2) * np.arange(size + 1))).tocsr() @ matrix
        )
    return knots, matrix


def _sparse_inverse(upper: Array) -> sparse.csc_array:
    """U^-1 for a banded upper triangular U, each column cut where its exponential tail has died away."""
    size, width, reach = upper.shape[1], 128, 32
    values, rows, lengths = [], [], []
    for first in range(0, size, width):
        last = min(first + width, size)
        while True:
            top = max(first - reach, 0)
            block = lapack_result(*lapack.dtbtrs(upper[:, top:last], np.eye(last - top, last - first, top - first)))
            # 1 / U_ii is the std of a weight given all the later ones, and so no more than its std.
            std = np.maximum(np.linalg.norm(block, axis=1), 1 / upper[-1, top:last])
            matters = np.abs(block) > _TAIL * std[:, None]
            if top == 0 or not matters[: 2 * DEGREE].any():
                break
            reach *= 2
        index = np.arange(top, last)[:, None]
        kept = np.maximum.accumulate(matters | (index == np.arange(first, last))) & (index <= np.arange(first, last))
        values.append(block.T[kept.T])
        rows.append(top + np.nonzero(kept.T)[1])
        lengths.append(kept.sum(axis=0))
        reach = max(32, int(lengths[-1].max()) + 4 * DEGREE)
    starts = np.append(0, np.cumsum(np.concatenate(lengths)))
    return sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), shape=(size, size))


def _clamp(knots: Array, restriction: sparse.csr_array, start: float, end: float) -> tuple[Array, sparse.csr_array]:
    """The clamped knots on [start, end], and the matrix that gives weights on the knots taken to them, by insertion."""
    knots = np.where(np.abs(knots - end) < 1e-6 * min(knots[1] - knots[0], end - start), end, knots)
    for side in (start, end):
        for _ in range(DEGREE + 1 - np.count_nonzero(knots == side)):
            size = len(knots) - DEGREE - 1
            low, high = knots[: size + 1], knots[DEGREE:]
            share = np.clip(np.divide(side - low, high - low, out=1.0 * (low < side), where=high > low), 0, 1)
            insertion = sparse.diags_array([share[:-1], 1 - share[1:]], offsets=[0, -1], shape=(size + 1, size))
            restriction = insertion.tocsr() @ restriction
            knots = np.insert(knots, np.searchsorted(knots, side), side)
    first, last = np.searchsorted(knots, start), np.searchsorted(knots, end)
    return knots[first : last + DEGREE + 1], restriction[first:last]
