"""Any kernel on logarithmic axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from numgp.arrays import Array, Orders
from numgp.errors import InputError
from numgp.kernels.base import Kernel, as_kernel, plain, short
from numgp.kernels.calculus import Jet, Memo, compose

if TYPE_CHECKING:
    from typing import Self

_DECADES = 3  # that a box from zero is taken to span, if no scale is given


@dataclass(frozen=True, repr=False)
class Logarithmic(Kernel):
    """k = kernel(s, s'), with s = asinh(x / scale). That is log x up to a constant, and linear below the `scale`.

    `scale` is one number or one for each axis, and is not trained. An axis whose scale is 0 stays as it is.
    """

    kernel: Kernel
    scale: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernel", as_kernel(self.kernel))
        if self.scale is not None:
            scales = np.asarray(self.scale)
            if scales.dtype.kind not in "iuf" or scales.ndim > 1 or not np.all(np.isfinite(scales) & (scales >= 0)):
                raise InputError(f"Expected a scale of 0 or more, or one for each axis; received {self.scale!r}.")
            object.__setattr__(self, "scale", plain(scales))

    def mapped(self, x: Array) -> Array:
        """s at points (..., d)."""
        scales = np.array(self._by_axis("scale", x.shape[-1]))
        return np.where(scales > 0, np.arcsinh(x / np.where(scales > 0, scales, 1)), x)

    def unmapped(self, s: Array) -> Array:
        """The inverse of `mapped`."""
        scales = np.array(self._by_axis("scale", s.shape[-1]))
        return np.where(scales > 0, scales * np.sinh(s * (scales > 0)), s)

    def chained(self, by_s: Jet, *points: Array) -> Jet:
        """The jet in x of a function of some points (..., d), from its jet in s, by Faà di Bruno's formula."""
        scales = self._by_axis("scale", points[0].shape[-1])
        factors = [_bell(x[..., axis], scale) for x in points for axis, scale in enumerate(scales)]

        def derivative(orders: Orders) -> Any:
            lower = itertools.product(*(range(min(n, 1), n + 1) for n in orders))
            return sum(
                by_s(ks) * math.prod(b(n, k) for b, n, k in zip(factors, orders, ks, strict=True)) for ks in lower
            )

        return derivative

    def _jet(self, x: Array, x2: Array) -> Jet:
        return self.chained(cache(self.kernel._jet(self.mapped(x), self.mapped(x2))), x, x2)

    @property
    def smoothness(self) -> float:
        return self.kernel.smoothness

    def fixed(self) -> Self:
        return self._with(kernel=self.kernel.fixed(), trainable=False)

    def scaled_to(self, box: Array, spread: float) -> Self:
        box, scaled = np.asarray(box, float), self
        if self.scale is None and self.trainable:
            scaled = self._with(scale=plain(np.where(box[:, 0] > 0, box[:, 0] / 2, np.ptp(box, axis=1) / 10**_DECADES)))
        return scaled._with(kernel=self.kernel.scaled_to(scaled.mapped(box.T).T, spread))

    def periodic_on(self, box: Array, periodic: Sequence[bool]) -> Self:
        if any(wraps and scale for wraps, scale in zip(periodic, self._by_axis("scale", len(box)), strict=False)):
            raise InputError(f"A periodic axis cannot be logarithmic, as it is in {self!r}.")
        return self._with(kernel=self.kernel.periodic_on(box, periodic))

    @property
    def parameters(self) -> Array:
        return self.kernel.parameters

    @property
    def roles(self) -> tuple[str, ...]:
        return self.kernel.roles

    def typical_parameters(self, box: Array, spread: float) -> Array:
        return self.kernel.typical_parameters(self.mapped(np.transpose(box)).T, spread)

    def with_parameters(self, theta: Array) -> Self:
        return self._with(kernel=self.kernel.with_parameters(theta))

    def __repr__(self) -> str:
        return f"Logarithmic({self.kernel!r}{f', scale={short(self.scale)}' * (self.scale is not None)})"


def _bell(x: Array, scale: float) -> Callable[[int, int], Any]:
    """(n, k) -> the factor of d^k/ds^k in d^n/dx^n, which is Bell's polynomial in the derivatives of s."""
    if not scale:
        return lambda n, k: float(n == k)
    square: dict[Orders, Any] = {(1,): 2 * x, (2,): 2.0}
    slope = compose(lambda k: math.prod(-0.5 - j for j in range(k)) * (x**2 + scale**2) ** (-0.5 - k), square.get)

    def polynomial(memo: Memo, n: int, k: int) -> Any:
        if not (n and k):
            return float(n == k)
        return sum(math.comb(n - 1, i) * slope((i,)) * memo(n - 1 - i, k - 1) for i in range(n - k + 1))

    return Memo(polynomial)
