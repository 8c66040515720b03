"""What a `Solution` asks of the distribution behind it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import scipy.special

from numgp.arrays import Array, Points
from numgp.errors import InputError
from numgp.problem.symbols import Jet

Form = Mapping[Jet, Array]
"""A linear expression: the factor of each jet at each of the p points."""

MEMBERS = 1024
MAX_SAMPLE_SIZE = 500_000_000


class Posterior(ABC):
    """A joint distribution of fields, uncertain functions and uncertain scalars. All are asked for as jets.

    A subclass is a frozen dataclass. One that a `Solution` holds has only fields that `numgp.files` can store.
    """

    @property
    def of_solution(self) -> Posterior:
        """Itself, unless it was made for one prediction from the posterior of a solution."""
        return self

    @abstractmethod
    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        """n whole solutions, shape (jets, n, p). Draw i depends on `n` and `seed` alone, not on jets or points.

        With `seed` None the draws are a fixed, balanced design, as `standard_normal` gives it.
        """

    def draw_apart(self, jets: Sequence[Jet], points: Points, n: int) -> Array:
        """Balanced draws that need to be right only at each point by itself, which may be far cheaper."""
        return self.draw(jets, points, n, None)

    def draw_once(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        """As `draw`, for fields that will be drawn at no other points, which may be cheaper."""
        return self.draw(jets, points, n, seed)

    @property
    def members(self) -> int:
        """How many balanced draws stand for the distribution where it is not Gaussian."""
        return MEMBERS

    def is_gaussian(self, jets: Sequence[Jet]) -> bool:
        """Whether `moments` and `covariance` describe these jets in full."""
        return False

    def moments(self, forms: Sequence[Form], points: Points) -> tuple[Array, Array]:
        """Mean and variance of Gaussian forms, each of shape (forms, p)."""
        raise NotImplementedError

    def covariance(self, forms: Sequence[Form], points: Points) -> Array:
        """The covariance of Gaussian forms, shape (forms * p, forms * p)."""
        raise NotImplementedError

    def slope_of(self, jet: Jet) -> float | None:
        """For a scalar that `covariance` takes as its normal score: its standard deviation over that of the score."""
        return None

    def for_means(self) -> Posterior:
        """Without an error that moves the draws. It has no sign that is known, so it must not move a mean."""
        return self

    def centre(self, jets: Sequence[Jet], points: Points) -> Array | None:
        """Under a curved constraint, the point on it that stands for the mean of these jets, shape (jets, p)."""
        return None

    def check(self, jets: Sequence[Jet], points: Points) -> None:  # noqa: B027
        """Raise `InputError` if these jets cannot be predicted at these points, although they lie in the box."""

    def breaks(self, axis: str, time: float) -> Array:
        """Places along a coordinate between which the fields are smooth, as far as they are known."""
        return np.empty(0)

    def artificial_points(self, time: float) -> Points:
        """Where the artificial data of a marching solution lie at this time."""
        return {}


def standard_normal(n: int, dimension: int, seed: int | Sequence[int] | None) -> Array:
    """Latent variables, shape (n, dimension): random, or with `seed` None quasi-random in opposite pairs."""
    if n * dimension > MAX_SAMPLE_SIZE:
        raise InputError(
            f"{n:,} draws of {dimension:,} latent variables exceed {MAX_SAMPLE_SIZE:,} numbers. Ask for fewer draws."
        )
    if seed is None:
        return _balanced_normal(n, dimension)
    return np.random.default_rng(seed).standard_normal((dimension, n)).T


@lru_cache(maxsize=8)
def _balanced_normal(n: int, dimension: int) -> Array:
    """A Latin hypercube and its mirror image, whitened so that the leading variables have exact mean and covariance."""
    half = (n + 1) // 2
    rng = np.random.default_rng(0)
    scores = scipy.special.ndtri((np.arange(half) + 0.5) / half)
    points = rng.permuted(np.tile(scores, (dimension, 1)), axis=1).T
    whitened = min(dimension, half // 2)
    basis, triangle = np.linalg.qr(points[:, :whitened])
    points[:, :whitened] = basis * np.sign(np.diag(triangle)) * np.sqrt(half)
    design = np.concatenate([points, -points])[:n]
    design.setflags(write=False)
    return design
