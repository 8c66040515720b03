"""The covariance of a model error, which has a lasting and a passing part: K(x, x') (a² + b² exp(-|t - t'|/τ))."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from numgp.arrays import Array
from numgp.kernels.base import Kernel
from numgp.kernels.calculus import Jet
from numgp.kernels.stationary import Matern, SquaredExponential

if TYPE_CHECKING:
    from typing import Self

IN_SPACE = Matern(nu=2.5, lengthscale=1.0, amplitude=1.0)
"""K of a forcing. Between sensors, K is the identity."""

# Of the box. Places nearer than this are one sensor's.
_SAME_PLACE = 1e-7


@dataclass(frozen=True, repr=False, kw_only=True)
class Persistent(Kernel):
    """On some axes of space with these `widths`, and then on time if it `has_time`. Else all of it lasts.

    `reach` is the length scale of K in shares of the widths. If the places are `apart`, K is the identity.
    """

    widths: tuple[float, ...]
    has_time: bool
    apart: bool = False
    wrap: Any = None
    reach: float | None = None
    lasting: float | None = None
    passing: float | None = None
    memory: float | None = None
    _roles: ClassVar[dict[str, str]] = {
        "reach": "lengthscale",
        "lasting": "amplitude",
        "memory": "lengthscale",
        "passing": "amplitude",
    }

    def _free(self) -> list[tuple[str, int]]:
        used = {"reach": bool(self.widths) and not self.apart, "memory": self.has_time, "passing": self.has_time}
        return [(name, size) for name, size in super()._free() if used.get(name, True)]

    def _typical(self, box: Array, spread: float) -> dict[str, Any]:
        return {"reach": 0.25, "lasting": spread, "passing": spread, "memory": np.ptp(box[-1]) / 4}

    def periodic_on(self, box: Array, periodic: Sequence[bool]) -> Self:
        return self._with(wrap=IN_SPACE.periodic_on(box, periodic).wrap)

    @property
    def expanded(self) -> Kernel:
        """The same in stationary kernels, each of which is constant along the axes that are not its own."""
        reach, flat = _SAME_PLACE if self.apart else self._value("reach"), (math.inf,) * len(self.widths)
        lengths = (*(reach * width for width in self.widths), *[math.inf] * self.has_time)
        in_space = IN_SPACE._with(lengthscale=lengths, wrap=self.wrap)
        if not self.has_time:
            return in_space._with(amplitude=self._value("lasting"))
        lasting = SquaredExponential()._with(lengthscale=math.inf, amplitude=self._value("lasting"))
        lengths = (*flat, self._value("memory"))
        in_time = lasting + Matern(nu=0.5)._with(lengthscale=lengths, amplitude=self._value("passing"), wrap=self.wrap)
        return in_space * in_time if self.widths else in_time

    def _jet(self, x: Array, x2: Array) -> Jet:
        return self.expanded._jet(x, x2)

    @property
    def smoothness(self) -> float:
        return 0

    def __repr__(self) -> str:
        return sizes_in_words(*map(self._value, ("lasting", "passing", "memory")[: 1 + 2 * self.has_time]))


def sizes_in_words(lasting: float, passing: float = 0.0, memory: float = 0.0) -> str:
    return f"{lasting:.2g} lasting" + f" and {passing:.2g} passing in {memory:.2g}" * bool(memory)


def mean_covariance(edges: Array, lasting: float, passing: float, memory: float) -> Array:
    """Of the means of the part in time over the intervals between some edges, so that a short memory averages out."""
    edges = edges / memory
    widths, shares = np.diff(edges), -np.expm1(-np.diff(edges)) / np.diff(edges)
    gaps = np.maximum(edges[:-1, None] - edges[1:], edges[:-1] - edges[1:, None]).clip(0)
    means = np.outer(shares, shares) * np.exp(-gaps)
    np.fill_diagonal(means, np.where(widths < 1e-4, 1 - widths / 3, 2 * (1 - shares) / widths))
    return lasting**2 + passing**2 * means
