"""Random plane waves whose covariance is a stationary kernel (Bochner's theorem), for draws that have no edge."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import chdtri, gammaincinv, ndtri

from numgp.arrays import Array, Orders, lattice
from numgp.kernels.base import Kernel, Product, Sum
from numgp.kernels.calculus import compose
from numgp.kernels.linear import Linear
from numgp.kernels.logarithmic import Logarithmic
from numgp.kernels.persistent import Persistent
from numgp.kernels.stationary import Matern, RationalQuadratic, Stationary

WAVES = 1024
Phase = Callable[[Orders], Array]


def waves(kernel: Kernel, x: Array) -> Callable[[Orders], Array]:
    """orders -> that derivative of features (n, m) at x (n, d), whose inner products are near the kernel.

    The waves are the same at every call. Linear terms have features of their own, and other parts that are not
    stationary are left out. A hyperparameter may have one value for each wave, and the features then stand for the
    average kernel.
    """
    if isinstance(kernel, Logarithmic):
        return kernel.chained(waves(kernel.kernel, kernel.mapped(x)), x[:, None])
    jets = [_of_term(term, x, np.random.default_rng(number)) for number, term in enumerate(kernel.terms)]
    return lambda orders: np.hstack([jet(orders) for jet in jets])


def _of_term(term: Kernel, x: Array, rng: np.random.Generator) -> Callable[[Orders], Array]:
    if isinstance(term, Linear):
        return lambda orders: np.sqrt(np.mean(term._value("amplitude") ** 2)) * term.features(x, orders)
    variances, phase = _spectrum(term, x, rng)
    wave = np.sqrt(variances / WAVES) * np.exp(1j * phase((0,) * x.shape[1]))
    jet = compose(lambda k: 1j**k * wave, phase)
    return lambda orders: np.hstack([jet(orders).real, jet(orders).imag])


@cache
def _even(count: int) -> Array:
    """Points (count, WAVES) that fill the unit cube evenly, each coordinate with the middles of equal steps."""
    return (lattice(WAVES, count).T * WAVES + 0.25) / WAVES


def _variance(kernel: Kernel) -> Array | float:
    """That of the kernel's stationary part."""
    if isinstance(kernel, (Sum, Product)):
        first, second = _variance(kernel.first), _variance(kernel.second)
        return first * second if isinstance(kernel, Product) else first + second
    return kernel._value("amplitude") ** 2 if isinstance(kernel, Stationary) else 0.0


def _spectrum(kernel: Kernel, x: Array, rng: np.random.Generator) -> tuple[Array, Phase]:
    """Variances v (WAVES,) and phases p (n, WAVES) with k(x, x') = E v cos(p(x) - p(x'))."""
    if isinstance(kernel, Persistent):
        return _spectrum(kernel.expanded, x, rng)
    if isinstance(kernel, (Sum, Product)):
        (first, one), (second, other) = _spectrum(kernel.first, x, rng), _spectrum(kernel.second, x, rng)
        if isinstance(kernel, Product):
            variances = first * second
            exact = np.mean(_variance(kernel))
            return variances * exact / (variances.mean() or 1), lambda orders: one(orders) + other(orders)
        half = rng.permutation(WAVES) % 2 == 0
        first, second = (v * part * v.mean() / ((v * part).mean() or 1) for v, part in [(first, half), (second, ~half)])
        return first + second, lambda orders: np.where(half, one(orders), other(orders))
    if not isinstance(kernel, Stationary):
        return np.zeros(WAVES), lambda orders: np.zeros((len(x), WAVES))

    lengths, periods = kernel._geometry(x.shape[1])
    is_used = np.array([[True, period is not None] for period in periods])
    level, radius, *angles = _even(2 + is_used.sum())[:, rng.permutation(WAVES)]
    # Each radial kernel is a mixture of squared exponentials of many widths.
    weights, sharpness = np.ones(WAVES), np.ones(WAVES)
    if isinstance(kernel, Matern):
        # The rare short waves are all that is left near data, so they are drawn more often and weigh less.
        power = np.clip(4 * kernel.nu, 3, 10)
        sharpness, weights = (gammaincinv(kernel.nu, level**power) / kernel.nu) ** -0.5, level ** (power - 1)
        if kernel.rounding is not None:
            weights = weights * np.exp(-((sharpness * kernel.relative_rounding) ** 2) / 2)
    elif isinstance(kernel, RationalQuadratic):
        sharpness = np.sqrt(gammaincinv(kernel._value("alpha"), level) / kernel._value("alpha"))
    # So is the tail of each squared exponential.
    normal, shares = np.zeros((x.shape[1], 2, WAVES)), radius**2
    normal[is_used] = (directions := ndtri(angles)) / np.linalg.norm(directions, axis=0)
    frequencies = sharpness * normal * np.sqrt(chdtri(len(angles), radius**3))

    def along(axis: int, order: int) -> Array:
        (a, b), at = frequencies[axis] / lengths[axis], x[:, axis, None]
        if periods[axis] is None:
            return a * (at if order == 0 else np.full_like(at, order == 1))
        rate = 2 * np.pi / periods[axis]
        angle = rate * at + order * np.pi / 2
        return rate ** (order - 1) * (a * np.cos(angle) + b * np.sin(angle))

    def phase(orders: Orders) -> Array:
        parts = (along(axis, order) for axis, order in enumerate(orders) if order == sum(orders))
        return sum(parts, np.zeros((len(x), WAVES)))

    variances = kernel._value("amplitude") ** 2 * weights * shares
    return variances * np.mean(_variance(kernel)) / variances.mean(), phase
