"""The covariance of an infinitely wide layer of error-function units."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import autograd.numpy as anp
import numpy as np

from numgp.arrays import Array, Orders
from numgp.kernels.base import Kernel, finite, positive
from numgp.kernels.calculus import Jet, Memo, compose, leibniz


@dataclass(frozen=True, repr=False, kw_only=True)
class NeuralNetwork(Kernel):
    """k = amplitude^2 (2 / pi) asin(2 (b + w x x') / sqrt((1 + 2 (b + w x^2)) (1 + 2 (b + w x'^2)))).

    b = sigma_0^2 is `bias_variance`, and w = sigma^2 is `weight_variance`: one, or one an axis. x is measured from
    `centre`. That is 0, unless both it and `weight_variance` are left to training, which takes the middle of the box.
    """

    bias_variance: float | None = None
    weight_variance: Any = None
    amplitude: float | None = None
    centre: Any = None
    _roles: ClassVar[dict[str, str]] = {"bias_variance": "shape", "weight_variance": "shape", "amplitude": "amplitude"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bias_variance is not None:
            positive("bias_variance", self.bias_variance)
        if self.centre is not None:
            object.__setattr__(self, "centre", finite("centre", self.centre))

    def _typical(self, box: Array, spread: float) -> dict[str, Any]:
        typical = {"bias_variance": 1.0, "weight_variance": (2 / np.ptp(box, axis=1)) ** 2, "amplitude": spread}
        return typical | ({"centre": box.mean(axis=1)} if self.weight_variance is None else {})

    def _features(self, x: Array) -> list[Jet]:
        """The jets of u = (sqrt(2 b), sqrt(2 w) x) / sqrt(1 + 2 (b + w x^2)), so that k is a function of u . u'."""
        axes = x.shape[-1]
        bias, weights = self._value("bias_variance"), self._by_axis("weight_variance", axes)
        x = x if self.centre is None else x - np.array(self._by_axis("centre", axes))

        def along(axis: int, *derivatives: Any) -> dict[Orders, Any]:
            return {tuple(k * (a == axis) for a in range(axes)): value for k, value in enumerate(derivatives)}

        norm = 1 + 2 * bias + 2 * sum(weight * x[..., axis] ** 2 for axis, weight in enumerate(weights))
        slopes: dict[Orders, Any] = {}
        numerators = [along(0, anp.sqrt(2 * bias))]
        for axis, weight in enumerate(weights):
            slopes |= along(axis, None, 4 * weight * x[..., axis], 4 * weight)
            numerators.append(along(axis, anp.sqrt(2 * weight) * x[..., axis], anp.sqrt(2 * weight)))
        root = compose(lambda k: math.prod(-0.5 - j for j in range(k)) * norm ** (-0.5 - k), slopes.get)
        return [cache(lambda orders, top=top: leibniz(top.get, root, orders)) for top in numerators]

    def _jet(self, x: Array, x2: Array) -> Jet:
        axes = x.shape[-1]
        pairs = list(zip(self._features(x), self._features(x2), strict=True))
        cosine = cache(lambda orders: sum(u(orders[:axes]) * v(orders[axes:]) for u, v in pairs))
        z = anp.clip(cosine((0,) * 2 * axes), -1 + 1e-16, 1 - 1e-16)

        def arcsine(memo: Memo, k: int) -> Array:
            """From (1 - z^2) f'' = z f', differentiated k - 2 times."""
            if k < 2:
                return (1 - z**2) ** -0.5 if k else anp.arcsin(z)
            return ((2 * k - 3) * z * memo(k - 1) + (k - 2) ** 2 * memo(k - 2)) / (1 - z**2)

        jet = compose(Memo(arcsine), cosine)
        return lambda orders: (2 / np.pi * self._value("amplitude") ** 2) * jet(orders)
