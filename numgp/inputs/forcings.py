"""The forcing of a model error, as it goes on after the run that learned it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.gp.random_field import RandomField
from numgp.kernels.persistent import mean_covariance
from numgp.problem.symbols import TIME, Jet
from numgp.splines import Axis

# It goes on with two knots in its memory, in so many steps at most, and without directions of this share of its
# variance, which no band would show.
_MOST_STEPS, _FAINT = 12, 1e-4


@dataclass(frozen=True, eq=False)
class Forcing:
    """The prior of the forcing in the equation of this `name`.

    Its weights on the `axes` have the covariance `in_space` times that of the `sizes`: lasting, passing and memory.
    """

    name: str
    axes: Mapping[str, Axis]
    in_space: Array
    sizes: Array

    @property
    def carried(self) -> Jet:
        """The input that it is in a later run."""
        return Jet("earlier " + forcing_jet(self.name).name)

    def extended(self, old: RandomField, start: float, end: float) -> tuple[Forcing, RandomField, Array]:
        """Over later times: its prior, its regression on the `old` values, and a factor of what that leaves open."""
        before, (lasting, passing, memory) = self.axes.get(TIME), self.sizes
        clock = Axis(np.linspace(start, end, 1 + int(np.clip(2 * (end - start) / memory, 1, _MOST_STEPS))), degree=1)
        earlier = nearest_times(before) - before.breaks[-1] if before else np.array([-1.0, 0.0])
        sizes = np.array([lasting, passing if before else 0.0, memory])
        cov = mean_covariance(np.append(earlier, nearest_times(clock)[1:] - start), *sizes)
        past, future = slice(None, -clock.size), slice(-clock.size, None)
        gain = cov[future, past] @ np.linalg.pinv(cov[past, past], 1e-10, hermitian=True)
        variances, directions = np.linalg.eigh(np.kron(self.in_space, cov[future, future] - gain @ cov[past, future]))
        is_kept = variances > _FAINT * max(variances[-1], _FAINT * cov.max())
        weights = gain @ np.column_stack([old.mean, old.factor]).reshape(len(self.in_space), gain.shape[1], -1)
        weights, axes = weights.reshape(-1, weights.shape[2]), {**self.axes, TIME: clock}
        return (
            replace(self, axes=axes, sizes=sizes),
            RandomField(tuple(axes), tuple(axes.values()), weights[:, 0], weights[:, 1:]),
            directions[:, is_kept] * np.sqrt(variances[is_kept]),
        )


def nearest_times(clock: Axis) -> Array:
    """The edges of the times that are nearest to each knot."""
    return np.concatenate([clock.breaks[:1], (clock.breaks[1:] + clock.breaks[:-1]) / 2, clock.breaks[-1:]])


def forcing_jet(name: str) -> Jet:
    return Jet("forcing of " + name)
