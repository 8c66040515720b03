"""A cheap stand-in for a log likelihood, interpolated between exact evaluations."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from numgp.arrays import Array
from numgp.gp.hyperprior import Hyperprior

_NUGGET = 1e-9  # keeps nodes that nearly coincide from amplifying rounding


@dataclass(frozen=True, eq=False)
class Interpolation:
    """Polyharmonic splines -|v - node|^5 plus a quadratic, in the coordinates v = unroot (y - centre).

    y is x, but Φ(x) where x is the score of a `bounded` prior: a likelihood is simpler in the parameter itself.
    `inverse` turns the basis functions into the share of each node. SciPy's RBFInterpolator has no gradient.
    """

    bounded: Array
    centre: Array
    unroot: Array
    nodes: Array
    powers: Array
    inverse: Array

    def basis(self, x: Array) -> Array:
        """The basis functions (..., m) at points (..., dim), which may be complex."""
        v = ((_warped(x, self.bounded) - self.centre) @ self.unroot.T)[..., None, :]
        padded = np.concatenate([v[..., 0, :], np.ones_like(v[..., 0, :1])], axis=-1)
        return np.concatenate([-(np.sum((v - self.nodes) ** 2, -1) ** 2.5), padded[..., self.powers].prod(-1)], axis=-1)

    def shares(self, x: Array) -> Array:
        """The weight (..., nodes) of each node's value in the interpolant at x."""
        return self.basis(x) @ self.inverse


def interpolation(points: Array, centre: Array, bounded: Array) -> Interpolation:
    """The interpolation between points (n, dim), whose own spread sets the metric."""
    count, dim = points.shape
    centre = _warped(centre, bounded)
    offsets = _warped(points, bounded) - centre
    unroot = np.linalg.inv(np.linalg.qr(offsets / np.sqrt(count))[1].T)
    powers = np.array(list(itertools.combinations_with_replacement(range(dim + 1), 2)))
    frame = bounded, centre, unroot, offsets @ unroot.T, powers
    top = Interpolation(*frame, np.zeros(0)).basis(points)
    matrix = np.block([[top], [top[:, count:].T, np.zeros((len(powers), len(powers)))]])
    matrix[range(count), range(count)] += _NUGGET
    return Interpolation(*frame, np.linalg.solve(matrix, np.eye(len(matrix), count)))


def _warped(x: Array, bounded: Array) -> Array:
    density = np.exp(-(x.real**2) / 2) / np.sqrt(2 * np.pi)
    return np.where(bounded, ndtr(x.real) + (x - x.real) * density, x)


@dataclass(frozen=True, eq=False)
class Emulator:
    """x -> the log density -|r(x)|² / 2 - rest(x) + log p(x), and its gradient.

    x holds standard normal scores, and then the logarithms of the noises that have the `noise_prior`.
    The whitened residuals r are interpolated, and not their norm: they stay nearly linear across a narrow ridge.
    `residuals` (m, k) and `rest` (m,) hold the coefficients of the basis functions.
    """

    interpolation: Interpolation
    residuals: Array
    rest: Array
    noise_prior: Hyperprior

    def log_likelihood(self, x: Array) -> float:
        values = self.interpolation.basis(x)
        return -float(np.sum((values @ self.residuals) ** 2) / 2 + values @ self.rest)

    def __call__(self, x: Array) -> tuple[float, Array]:
        # A tiny imaginary step gives the derivatives of the basis to rounding.
        basis = self.interpolation.basis(x + 1e-30j * np.eye(len(x)))
        values, slopes = basis[0].real, basis.imag * 1e30
        residuals, (scores, log_noises) = values @ self.residuals, np.split(x, [len(x) - len(self.noise_prior)])
        value = (
            (residuals @ residuals + scores @ scores) / 2 + values @ self.rest + self.noise_prior.penalty(log_noises)
        )
        of_prior = np.append(scores, self.noise_prior.penalty_slope(log_noises))
        return -float(value), -slopes @ (self.residuals @ residuals + self.rest) - of_prior
