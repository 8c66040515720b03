"""A stand-in for the runs: residuals that are quadratic in the fields' latents and in the *values* of the scalars.

A prior's bend from normal score to value is known, and so is left out of the series. That is then exact where scalars
and fields enter as sums and products, as an uncertain gain and the source that it scales do.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from numgp.arrays import Array
from numgp.inference.residuals import Model, QuadraticResiduals
from numgp.inputs.latents import Inputs
from numgp.problem.priors import SCORES

# Beyond so many terms, latents² for each reading, a series costs as much as a run.
_MOST_TERMS = 4_000_000
# The curvature is read this share of a posterior standard deviation away, where the values stay within their priors.
_NEAR = 0.1


@dataclass(frozen=True)
class _Values:
    """Coordinates that equal the latents of the `inputs` to first order, and in which each scalar's value is linear."""

    inputs: Inputs

    def __call__(self, latents: Array) -> tuple[Array, Array]:
        """The coordinates, and their derivative by the latents."""
        rows, columns, means = self._scores
        scores, (centres, values, slopes) = means + rows @ latents, self._centre
        new_values, new_slopes = self._warps(scores)
        bends = (new_values - values) / slopes - (scores - centres)
        return latents + columns @ bends, np.eye(latents.size) + columns * (new_slopes / slopes - 1) @ rows

    def latents(self, coordinates: Array) -> Array:
        """The inverse, by Newton's method. Near the centre, three rounds reach rounding."""
        latents = coordinates
        for _ in range(3):
            found, slopes = self(latents)
            latents = latents + np.linalg.lstsq(slopes, coordinates - found)[0]
        return latents

    @cached_property
    def _scores(self) -> tuple[Array, Array, Array]:
        """The scalars' scores are means + rows @ latents. Between those two stands the pseudo-inverse of the rows."""
        scalars = self.inputs.scalars.values()
        rows = self.inputs.scalar_directions * np.array([np.linalg.norm(item.factor) for item in scalars])[:, None]
        return rows, np.linalg.pinv(rows), np.array([item.mean[0] for item in scalars])

    @cached_property
    def _centre(self) -> tuple[Array, Array, Array]:
        scores = self._scores[2] + self._scores[0] @ self.inputs.nominal
        values, slopes = self._warps(scores)
        # A prior is flat only where it has reached the end of its support.
        return scores, values, np.where(slopes > 0, slopes, np.inf)

    @cached_property
    def _spline(self) -> scipy.interpolate.PchipInterpolator:
        quantiles = np.array([item.quantiles for item in self.inputs.scalars.values()])
        return scipy.interpolate.PchipInterpolator(SCORES, quantiles.reshape(-1, SCORES.size).T)

    def _warps(self, scores: Array) -> tuple[Array, Array]:
        scores = scores.clip(SCORES[0], SCORES[-1])
        return self._spline(scores).diagonal(), self._spline(scores, 1).diagonal()


@dataclass(frozen=True)
class Series:
    values: _Values
    quadratic: QuadraticResiduals

    @classmethod
    def about(cls, model: Model, inputs: Inputs, root: Array, readings: int) -> Series | None:
        """About the latents of the inputs, whose covariance has this root. None if it is too large, or a run fails."""
        values = _Values(inputs)

        def in_values(coordinates: Array) -> tuple[Array, Array]:
            residuals, jacobian = model(latents := values.latents(coordinates))
            return residuals, jacobian @ np.linalg.pinv(values(latents)[1])

        if readings * inputs.count**2 > _MOST_TERMS:
            return None
        quadratic = QuadraticResiduals.about(in_values, inputs.nominal, _NEAR * root)
        return cls(values, quadratic) if quadratic else None

    def __call__(self, latents: Array) -> tuple[Array, Array]:
        coordinates, slopes = self.values(latents)
        residuals, jacobian = self.quadratic(coordinates)
        return residuals, jacobian @ slopes
