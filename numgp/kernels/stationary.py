"""Kernels that depend on x - x' alone: k = amplitude^2 f(s), with s = r^2 / 2 and r the distance in length scales."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import TYPE_CHECKING, Any, ClassVar

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from scipy.special import kve

from numgp.arrays import Array, Orders
from numgp.errors import InputError
from numgp.kernels.base import Kernel, plain, positive
from numgp.kernels.calculus import Jet, compose
from numgp.kernels.tracing import untraced

if TYPE_CHECKING:
    from typing import Self

_LARGEST_NU = 50
# In length scales. The kernel is then as good as a squared exponential, and far beyond it underflows.
_LARGEST_ROUNDING = 20


@dataclass(frozen=True, repr=False, kw_only=True)
class Stationary(Kernel):
    """A radial kernel. `wrap` holds the length of each axis that is bent into a circle, and 0 for the others.

    On such an axis distance is the chord (P / pi) sin(pi (x - x') / P), which keeps any radial kernel positive
    definite and as smooth as it was.
    """

    lengthscale: Any = None
    amplitude: float | None = None
    wrap: Any = None
    _roles: ClassVar[dict[str, str]] = {"lengthscale": "lengthscale", "amplitude": "amplitude"}

    def _profile(self, s: Array, variance: Any) -> Callable[[int], Array]:
        """k -> the k-th derivative of variance * f at s."""
        raise NotImplementedError

    @property
    def stationary(self) -> bool:
        return True

    def _geometry(self, axes: int) -> tuple[list[Any], list[Any]]:
        """The length scale and the period (or None) of each axis."""
        wraps = [0.0] * axes if self.wrap is None else self._by_axis("wrap", axes)
        return self._by_axis("lengthscale", axes), [wrap or None for wrap in wraps]

    def _typical(self, box: Array, spread: float) -> dict[str, Any]:
        return {"lengthscale": (box[:, 1] - box[:, 0]) / 4, "amplitude": spread}

    def periodic_on(self, box: Array, periodic: Sequence[bool]) -> Self:
        return self._with(wrap=plain(np.ptp(box, axis=1) * np.asarray(periodic, bool))) if any(periodic) else self

    def _jet(self, x: Array, x2: Array) -> Jet:
        axes = x.shape[-1]
        parts = [
            _straight(x[..., axis] - x2[..., axis], length)
            if period is None
            else _bent(x[..., axis], x2[..., axis], length, period)
            for axis, (length, period) in enumerate(zip(*self._geometry(axes), strict=True))
        ]

        def distance(orders: Orders) -> Any:
            axis = orders.index(max(orders))
            return parts[axis](orders[axis]) if orders[axis] == sum(orders) else None

        s = sum((part(0) for part in parts[1:]), parts[0](0))
        by_lag = compose(self._profile(s, self._value("amplitude") ** 2), distance)

        def derivative(orders: Orders) -> Array:
            values = by_lag(tuple(a + b for a, b in zip(orders[:axes], orders[axes:], strict=True)))
            return -values if sum(orders[axes:]) % 2 else values

        return derivative


def _straight(lag: Array, length: Any) -> Callable[[int], Any]:
    """order -> that derivative in the lag of (lag / length)^2 / 2."""
    curvature = length**-2

    def derivative(order: int) -> Any:
        if order < 2:
            return lag * curvature if order else lag**2 * (curvature / 2)
        return curvature if order == 2 else None

    return cache(derivative)


def _bent(x: Array, x2: Array, length: Any, period: Any) -> Callable[[int], Any]:
    """order -> that derivative in x of (chord / length)^2 / 2, on a circle whose circumference is the period."""
    rate, curvature = np.pi / period, length**-2

    def sine_at(shift: float) -> Array:
        """Of a whole matrix by the addition theorem, which takes sines of each point and not of each pair."""
        if anp.size(x) + anp.size(x2) > np.broadcast(untraced(x), untraced(x2)).size:
            return anp.sin(rate * (x - x2) + shift)
        return anp.sin(rate * x + shift) * anp.cos(rate * x2) - anp.cos(rate * x + shift) * anp.sin(rate * x2)

    sine = sine_at(0.0)

    def derivative(order: int) -> Any:
        if order == 0:
            return sine**2 * (curvature / (2 * rate**2))
        wave = 2 * sine * sine_at(np.pi / 2) if order % 2 else 1 - 2 * sine**2
        return wave * ((-1) ** ((order - 1) // 2) * (2 * rate) ** (order - 2) * curvature)

    return cache(derivative)


@dataclass(frozen=True, repr=False, kw_only=True)
class SquaredExponential(Stationary):
    """k = amplitude^2 exp(-r^2 / 2)."""

    def _profile(self, s: Array, variance: Any) -> Callable[[int], Array]:
        values = variance * anp.exp(-s)
        return lambda k: -values if k % 2 else values


@dataclass(frozen=True, repr=False)
class RationalQuadratic(Stationary):
    """k = amplitude^2 (1 + r^2 / (2 alpha))^-alpha."""

    alpha: float | None = field(default=None, kw_only=True)
    _roles: ClassVar[dict[str, str]] = {**Stationary._roles, "alpha": "shape"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is not None:
            positive("alpha", self.alpha)

    def _profile(self, s: Array, variance: Any) -> Callable[[int], Array]:
        alpha = self._value("alpha")
        logarithm = anp.log1p(s / alpha)
        return lambda k: variance * math.prod(-1 - j / alpha for j in range(k)) * anp.exp(-(alpha + k) * logarithm)


@dataclass(frozen=True, repr=False)
class Periodic(SquaredExponential):
    """k = amplitude^2 exp(-2 sum over axes of sin^2(pi (x - x') / period) / lengthscale^2).

    As is usual for this kernel, its length scale is an angle and has no unit.
    """

    period: Any = None
    _roles: ClassVar[dict[str, str]] = {**Stationary._roles, "period": "period"}

    def _typical(self, box: Array, spread: float) -> dict[str, Any]:
        period = box[:, 1] - box[:, 0] if self.period is None else self.period
        return {"lengthscale": np.ones(len(box)), "amplitude": spread, "period": period}

    def _geometry(self, axes: int) -> tuple[list[Any], list[Any]]:
        angles, wraps = super()._geometry(axes)
        # A whole number of periods must fit around a circle.
        periods = [
            wrap / anp.maximum(1.0, anp.round(wrap / period)) if wrap else period
            for period, wrap in zip(self._by_axis("period", axes), wraps, strict=True)
        ]
        return [angle * period / (2 * np.pi) for angle, period in zip(angles, periods, strict=True)], periods


@dataclass(frozen=True, repr=False)
class Matern(Stationary):
    """k = amplitude^2 2^(1 - nu) / Gamma(nu) z^nu K_nu(z), with z = sqrt(2 nu) r. nu is not trained.

    With a `rounding`, which is a length, r^2 gains its square in length scales, and k is scaled back to amplitude^2 at
    r = 0 (Shkarofsky's kernel). The field is then as rough as before down to that length, and smooth below. Of several
    length scales, their geometric mean is the unit.
    """

    nu: float = 2.5
    rounding: float | None = field(default=None, kw_only=True)
    _roles: ClassVar[dict[str, str]] = {**Stationary._roles, "rounding": "rounding"}

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "nu", positive("nu", self.nu))
        if self.nu > _LARGEST_NU:
            raise InputError(f"Expected nu up to {_LARGEST_NU}, received {self.nu:g}. Use SquaredExponential.")
        if self.rounding is not None:
            positive("rounding", self.rounding)

    @property
    def smoothness(self) -> float:
        return math.ceil(self.nu) - 1 if self.rounding is None else math.inf

    def _free(self) -> list[tuple[str, int]]:
        return [(name, size) for name, size in super()._free() if name != "rounding" or self.rounding is not None]

    def _typical(self, box: Array, spread: float) -> dict[str, Any]:
        typical = super()._typical(box, spread)
        return typical | ({"rounding": np.exp(np.log(typical["lengthscale"]).mean())} if self.rounding else {})

    @property
    def relative_rounding(self) -> Any:
        """In length scales."""
        lengths = self._value("lengthscale")
        unit = math.prod(lengths) ** (1 / len(lengths)) if isinstance(lengths, tuple) else lengths
        return anp.minimum(self.rounding / unit, _LARGEST_ROUNDING)

    def _profile(self, s: Array, variance: Any) -> Callable[[int], Array]:
        nu = self.nu
        w, scale = 2 * nu * s, variance * 2 ** (1 - nu) / math.gamma(nu)
        if self.rounding is not None:
            least = nu * self.relative_rounding**2
            w, scale = w + least, variance / _bessel_power(least, nu)
        return lambda k: scale * (-2 * nu) ** k * _bessel_power(w, nu - k)


@primitive
def _bessel_power(w: Array, mu: float) -> Array:
    """g_mu(w) = z^mu K_mu(z) at z = sqrt(2 w), whose derivative is -g_(mu - 1).

    For mu <= 0 it is infinite at 0. There it only ever multiplies a higher power of the lag, so 0 stands for it.
    """
    z = np.sqrt(2 * w)
    if mu > 0 and mu % 1 == 0.5:
        return _bessel_polynomial(z, int(mu)) * np.exp(-z)
    # Below this, K_mu overflows and the limit is reached to rounding.
    touching = z < max(1e-30, 10 ** (-200 / max(abs(2 * mu if mu < 0 else mu), 1)))
    z = np.where(touching, 1.0, np.minimum(z, 1e3))
    if mu % 1 == 0.5:
        values = _bessel_polynomial(z, int(-mu)) * z ** (2 * mu) * np.exp(-z)
    else:
        values = z**mu * kve(mu, z) * np.exp(-z)
    return np.where(touching, 2 ** (mu - 1) * math.gamma(mu) if mu > 0 else 0.0, values)


defvjp(_bessel_power, lambda _, w, mu: lambda g: -g * _bessel_power(w, mu - 1))


def _bessel_polynomial(z: Array, n: int) -> Any:
    """exp(z) z^(n + 1/2) K_(n + 1/2)(z), a polynomial of degree n."""
    factors = (math.sqrt(math.pi / 2) * math.perm(n + j, j) * math.comb(n, j) / 2**j for j in range(n + 1))
    return reduce(lambda total, factor: total * z + factor, factors)
