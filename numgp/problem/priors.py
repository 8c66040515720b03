"""A scalar's prior, from any continuous distribution of `scipy.stats`, as a table of its quantiles."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy.special import ndtr, ndtri

from numgp.arrays import Array
from numgp.errors import InputError

SCORES = np.linspace(-8, 8, 3201)
"""The normal scores at which a scalar's quantiles are tabulated. Beyond 8, Φ is 1 to rounding."""
IS_ACCURATE = np.abs(SCORES) < 5
"""Further out, a quantile that was found from 1 - Φ has lost digits."""


@dataclass(frozen=True, eq=False)
class Uncertain:
    """A scalar as the function F⁻¹(Φ(z)) of one standard normal variable. `quantiles` holds it at the `SCORES`."""

    quantiles: Array
    is_bounded: bool = False

    def value(self, z: Any, order: int = 0) -> Array:
        """Or its derivative of that `order` by z."""
        return self._interpolant(np.clip(z, SCORES[0], SCORES[-1]), order)

    def has_quantiles(self, quantiles: Array) -> bool:
        """Whether that is the same prior, but for the error of inverting F."""
        ours, theirs = self.quantiles[IS_ACCURATE], quantiles[IS_ACCURATE]
        return np.allclose(ours, theirs, rtol=1e-7, atol=1e-7 * np.ptp(self.value([-1, 1])))

    @cached_property
    def _interpolant(self) -> scipy.interpolate.PchipInterpolator:
        return scipy.interpolate.PchipInterpolator(SCORES, self.quantiles)


def check_one_peak(params: Mapping[str, Any], steepest: float) -> None:
    """Refuse a prior with a valley between two peaks. Its quantiles leap there, and no tangent sees across.

    In its middle 90%, they may rise `steepest` times as fast as they do half a standard deviation to either side.
    """
    half = np.searchsorted(SCORES, SCORES[0] + 0.5)
    for name, prior in params.items():
        rises = np.diff(prior.quantiles[np.abs(SCORES) < 1.65 + 0.5]) if isinstance(prior, Uncertain) else np.empty(0)
        if np.any(rises[half:-half] > steepest * np.maximum(rises[: -2 * half], rises[2 * half :])):
            raise InputError(
                f"The prior of {name!r} has separate peaks, between which readings cannot be weighed in one call. "
                "Make one call with each peak as the prior, and weigh them by exp(log_evidence) times their shares."
            )


def is_distribution(value: Any) -> bool:
    """Of either of SciPy's families, as `norm(0, 1)` and `Normal(mu=0, sigma=1)` are, whether it can serve or not."""
    return hasattr(value, "rvs") or hasattr(value, "pdf")


def as_uncertain(distribution: Any, name: str) -> Uncertain:
    is_frozen = hasattr(getattr(distribution, "dist", None), "pdf")
    is_newer = hasattr(distribution, "icdf") and not isinstance(distribution, type)
    shares = np.array([[0.25], [0.75]])
    quartiles = distribution.ppf(shares) if is_frozen else distribution.icdf(shares) if is_newer else np.empty(0)
    # Only a discrete distribution has an infinite density at both.
    if quartiles.size != 2 or not np.isfinite(quartiles).all() or np.isinf(distribution.pdf(quartiles)).all():
        raise InputError(
            f"The prior of {name!r} must be a continuous scipy.stats distribution of one variable, frozen with valid "
            "arguments, such as scipy.stats.norm(1, 0.1) or scipy.stats.Normal(mu=1, sigma=0.1). A histogram is "
            "frozen by a call: rv_histogram(...)()."
        )
    with np.errstate(all="ignore"):
        if is_newer:
            quantiles = _from_tails(distribution.icdf, distribution.iccdf, SCORES)
        elif type(distribution.dist)._ppf is scipy.stats.rv_continuous._ppf:  # the hook for a closed form is not used
            quantiles = _inverted_cdf(distribution)
        else:
            quantiles = _from_tails(distribution.ppf, distribution.isf, SCORES)
    return Uncertain(quantiles, bool(np.isfinite(distribution.support()).all()))


def _from_tails(below: Any, above: Any, scores: Array) -> Array:
    """F⁻¹(Φ(z)), taken from the nearer tail so that it stays accurate and inside the support."""
    return np.append(below(ndtr(scores[scores < 0])), above(ndtr(-scores[scores >= 0])))


def _inverted_cdf(distribution: Any) -> Array:
    """SciPy would seek a root for each quantile. A fiftieth of them give a guess, whose true scores F tells at once."""
    few = SCORES[::50]
    rough = np.maximum.accumulate(_from_tails(distribution.ppf, distribution.isf, few))
    guess = scipy.interpolate.PchipInterpolator(few, rough)(SCORES)
    scores = np.append(ndtri(distribution.cdf(guess[SCORES < 0])), -ndtri(distribution.sf(guess[SCORES >= 0])))
    guess, scores = guess[np.isfinite(scores)], scores[np.isfinite(scores)]
    rises = np.diff(np.maximum.accumulate(scores), prepend=-np.inf) > 0
    return scipy.interpolate.PchipInterpolator(scores[rises], guess[rises])(SCORES.clip(*scores[rises][[0, -1]]))
