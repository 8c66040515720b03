"""The covariance of a straight line or a plane with unknown slopes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from numgp.arrays import Array, Orders
from numgp.kernels.base import Kernel, finite, positive
from numgp.kernels.calculus import Jet


@dataclass(frozen=True, repr=False, kw_only=True)
class Linear(Kernel):
    """k = amplitude^2 sum over axes of (x - centre) (x' - centre) / lengthscale^2.

    Each slope has the standard deviation amplitude / lengthscale, so only the amplitude is trained. The other two are
    0 and 1, unless they are left to training, which takes the middle of the box and a quarter of its width.
    """

    lengthscale: Any = None
    amplitude: float | None = None
    centre: Any = None
    _roles: ClassVar[dict[str, str]] = {"amplitude": "amplitude"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lengthscale is not None:
            object.__setattr__(self, "lengthscale", positive("lengthscale", self.lengthscale, several=True))
        if self.centre is not None:
            object.__setattr__(self, "centre", finite("centre", self.centre))

    def _typical(self, box: Array, spread: float) -> dict[str, Any]:
        return {"lengthscale": np.ptp(box, axis=1) / 4, "amplitude": spread, "centre": box.mean(axis=1)}

    def features(self, x: Array, orders: Orders) -> Array:
        """A derivative of the features (..., d) at x (..., d), whose inner product is the kernel over amplitude^2."""
        axes = x.shape[-1]
        lengths = np.array(self._by_axis("lengthscale", axes))
        if any(orders):
            return np.broadcast_to((sum(orders) == 1) * np.array(orders) / lengths, x.shape)
        return (x if self.centre is None else x - np.array(self._by_axis("centre", axes))) / lengths

    def _jet(self, x: Array, x2: Array) -> Jet:
        axes = x.shape[-1]

        def derivative(orders: Orders) -> Array:
            left, right = self.features(x, orders[:axes]), self.features(x2, orders[axes:])
            return self._value("amplitude") ** 2 * sum(left[..., axis] * right[..., axis] for axis in range(axes))

        return derivative
