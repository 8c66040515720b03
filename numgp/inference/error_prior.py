"""The prior of a model error's weights, and its training.

Each source of error has a weight for each place and time, with the covariance K(x, x') (a² + b² exp(-|t - t'|/τ)).
So it has a lasting part a, a passing part b, a memory τ, and a length scale in K.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from numgp.arrays import Array
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.training import cholesky, lapack_result, learn, whiten
from numgp.inputs.forcings import nearest_times
from numgp.kernels import Kernel
from numgp.kernels.persistent import mean_covariance
from numgp.splines import Axis

LASTING, PASSING, MEMORY, LENGTH = range(4)
"""The columns of the logarithms `theta`, which have a row for each name."""

# Of a variance. It keeps every direction open, which the gradient needs.
_JITTER = 1e-7
# In a logarithm, for the central differences of the small covariances.
_STEP = 1e-3
# Training ends when less than this is left to gain in log probability, which no band would show.
_TOLERANCE = 0.1
# Of the variance of the forcing that is felt most. The response is no truer than this.
_UNFELT = 1e-8
# The typical size of a forcing that no reading feels at all.
UNSEEN = 1e-100

Roots = Sequence[tuple[Array, Array]]
"""For each source, the Cholesky factors of its covariance in space and in time."""


@dataclass(frozen=True, eq=False)
class Source:
    """Weights (places, times). Sources of one `name` share their sizes.

    The `sites` are in shares of the box, and a `kernel` of one length scale joins them. Without one they are
    independent. Without a `clock`, all lasts. A forcing has the mean of ΦᵀΦ for its `own` field, over that field's
    variance.
    """

    name: str
    sites: Array
    kernel: Kernel | None
    clock: Axis | None
    own: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sites), self.clock.size if self.clock else 1

    def variance(self, theta: Array, gram: Array) -> float:
        """tr(ΦᵀΦ C)."""
        by_place = np.einsum("ijkl,jl->ik", gram.reshape(self.shape * 2), self.in_time(theta))
        return float(np.sum(by_place * self.in_space(theta)))

    def in_space(self, theta: Array) -> Array:
        identity = np.eye(len(self.sites))
        if self.kernel is None:
            return identity
        return self.kernel.with_parameters(np.array([theta[LENGTH], 0]))(self.sites, self.sites) + _JITTER * identity

    def in_time(self, theta: Array) -> Array:
        """A weight is the mean of the passing part over the times nearest its knot."""
        lasting, passing, memory = np.exp(theta[:LENGTH])
        if self.clock is None:
            return np.full((1, 1), lasting**2)
        means = mean_covariance(nearest_times(self.clock), lasting, passing, memory)
        return means + _JITTER * (lasting**2 + passing**2) * np.eye(len(means))


@dataclass(frozen=True, eq=False)
class ErrorPrior:
    """The weights of all `sources`, one after another. They are L times standard normal variables."""

    sources: tuple[Source, ...]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(source.name for source in self.sources))

    @cached_property
    def slices(self) -> list[slice]:
        ends = np.cumsum([0, *(np.prod(source.shape) for source in self.sources)]).tolist()
        return [slice(start, end) for start, end in itertools.pairwise(ends)]

    @property
    def size(self) -> int:
        return self.slices[-1].stop

    def row(self, source: Source) -> int:
        return self.names.index(source.name)

    def roots(self, theta: Array) -> Roots:
        rows = (theta[self.row(source)] for source in self.sources)
        return [
            (cholesky(item.in_space(row)), cholesky(item.in_time(row)))
            for item, row in zip(self.sources, rows, strict=True)
        ]

    def times(self, roots: Roots, matrix: Array) -> Array:
        """L times a matrix (size, k)."""
        product = np.empty_like(matrix)
        for (in_space, in_time), part in zip(roots, self.slices, strict=True):
            tensor = in_time @ matrix[part].reshape(len(in_space), len(in_time), -1)
            product[part] = (in_space @ tensor.reshape(len(in_space), -1)).reshape(product[part].shape)
        return product

    def onto(self, matrix: Array, roots: Roots) -> Array:
        """A matrix (k, size) times L."""
        return self.times([(in_space.T, in_time.T) for in_space, in_time in roots], np.ascontiguousarray(matrix.T)).T

    def condition(self, roots: Roots, square: Array) -> tuple[Array, Array, float]:
        """From YᵀΣ⁻¹Y, with Y = [Φ, residuals]: the Cholesky factor of the precision of the standard variables, their
        whitened mean, and the misfit left."""
        half = self.onto(square[:, :-1], roots)
        lower = cholesky(np.eye(self.size) + self.onto(half[:-1].T, roots))
        white = whiten(lower, half[-1])
        return lower, white, float(square[-1, -1] - white @ white)

    def hyperprior(self, gram: Array, misfit: float) -> Hyperprior:
        """The memory may lie anywhere between the knots and the run. Each part is expected to explain half of the
        `misfit`, given ΦᵀΦ. But all forcings are expected to be the same share of their own fields, so one that the
        readings hardly feel explains less, and one that they cannot feel is left out."""
        ranges = np.tile([[1, 1, 1], [1, 1, 1], [1, 1, 1], [1e-3, 0.25, 10]], (len(self.names), 1, 1))
        for source, clock in ((item, item.clock) for item in self.sources if item.clock):
            duration = np.ptp(clock.breaks)
            typical = np.sqrt(np.median(clock.widths) * duration)
            ranges[self.row(source), MEMORY] = clock.widths.min() / 3, typical, 3 * duration
        for part, other in ((LASTING, PASSING), (PASSING, LASTING)):
            theta, (felt, own) = np.log(ranges[..., 1]), np.zeros((2, len(self.names)))
            theta[:, part], theta[:, other] = 0, -np.inf
            for source, rows in zip(self.sources, self.slices, strict=True):
                row = self.row(source)
                felt[row] += source.variance(theta[row], gram[rows, rows])
                own[row] = max(own[row], 0 if source.own is None else source.variance(theta[row], source.own))
            ratios = np.divide(felt, own, out=np.zeros_like(own), where=own > 0)
            shares = np.where(own > 0, ratios / (ratios.max() or 1), 1)
            weights = np.where(shares < _UNFELT, _UNFELT * shares, shares)
            sizes = np.sqrt(np.divide(misfit / 2 * weights, felt, out=np.full_like(own, UNSEEN), where=felt > 0))
            ranges[:, part] = sizes[:, None] * [1e-4, 1, 1e3]
        low, typical, high = ranges.reshape(-1, 3).T
        return replace(Hyperprior.of_sizes("shape", typical), bounds=np.log([low, high]).T)

    def starts(self, hyperprior: Hyperprior) -> list[Array]:
        """A forcing that lasts, or passes slowly or quickly, over long or short ways. None is faint, since training can
        lower a size that is of no use, but does not feel one that is too small. Each is also tried 20 times as strong,
        since a stiff equation damps the short waves that a misfit may consist of."""
        is_forcing = np.isin(self.names, [item.name for item in self.sources if item.kernel])[:, None]
        kinds = itertools.product(([0, -2, 1], [-1, 0, 2], [-2, 0, 0], [-2, 1, -2]), ((0, 1), (0, -1), (3, 0)))
        moves = ([a + gain, b + gain, memory, length] for (a, b, memory), (gain, length) in kinds)
        return [hyperprior.centres + np.where(is_forcing, move, [-1, 0, 0, 0]).ravel() for move in moves]

    def trained(
        self, square: Array, hyperprior: Hyperprior, starts: Sequence[Array], readings: int
    ) -> tuple[Array, float]:
        """The best theta near these starts. With `readings`, also a factor on the noise, as if Σ were only that."""
        prior = hyperprior + Hyperprior.of_sizes("shape", [1.0], (1e-3, 3) if readings else (1, 1))

        def with_slope(logs: Array, needs_slope: bool = True) -> tuple[float, Array]:
            theta, roots = logs[:-1].reshape(-1, 4), self.roots(logs[:-1].reshape(-1, 4))
            lower, white, misfit = self.condition(roots, square * np.exp(-2 * logs[-1]))
            score, slope = max(misfit, 0) / 2 + np.log(lower.diagonal()).sum() + readings * logs[-1], 0 * theta
            if not needs_slope:
                return score, slope
            # The slope along a change dC of the covariance is tr((I - E[ωωᵀ]) L⁻¹ dC L⁻ᵀ)/2.
            moments = lapack_result(*scipy.linalg.lapack.dpotri(lower, lower=True))
            mean, spare = whiten(lower, white, transposed=True), 0.0
            for source, part, (in_space, in_time) in zip(self.sources, self.slices, roots, strict=True):
                below = np.tril(moments[part, part])
                block = below + np.tril(below, -1).T + np.outer(mean[part], mean[part]) - np.eye(len(below))
                block, row, spare = block.reshape(source.shape * 2), self.row(source), spare - np.trace(block)
                by_space = _unwhitened(in_space, block.trace(axis1=1, axis2=3))
                by_time = _unwhitened(in_time, block.trace(axis1=0, axis2=2))
                for column, step in enumerate(_STEP * np.eye(4)):
                    covariance, weights = (source.in_space, by_space) if column == LENGTH else (source.in_time, by_time)
                    slope[row, column] -= np.sum(
                        weights * (covariance(theta[row] + step) - covariance(theta[row] - step))
                    ) / (4 * _STEP)
            return score, np.append(slope, readings - misfit - spare if readings else 0)

        def with_noise(start: Array) -> Array:
            """The noise that is left after a model error of this size."""
            misfit = self.condition(self.roots(start.reshape(-1, 4)), square)[2]
            return np.append(start, np.log(max(misfit / readings, 1e-6)) / 2 if readings else 0.0)

        mode = learn(
            lambda logs: with_slope(logs, needs_slope=False)[0],
            prior,
            list(map(with_noise, starts)),
            with_slope=with_slope,
            tolerance=_TOLERANCE,
        )
        return mode.theta[:-1].reshape(-1, 4), float(np.exp(mode.theta[-1]))


def _unwhitened(lower: Array, matrix: Array) -> Array:
    """L⁻ᵀ M L⁻¹ of a symmetric M."""
    return whiten(lower, whiten(lower, matrix, transposed=True).T, transposed=True)
