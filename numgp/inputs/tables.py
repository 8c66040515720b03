"""A user's Python function as a spline, so that a solution predicts with it and can be saved without it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from numgp.arrays import Array
from numgp.gp.random_field import RandomField
from numgp.problem.known import PythonCurve, PythonFunction
from numgp.problem.survey import sampled_survey
from numgp.splines import DEGREE, Axis, along

_TOLERANCES = (1e-9, 1e-7, 1e-5, 1e-3, 1e-1, 1.0)
_MAX_SAMPLES = 2_000_000


def tabulate(function: PythonFunction | PythonCurve, domain: Mapping[str, Sequence[float]]) -> RandomField:
    """The function on the domain, with its jumps, as finely as a bounded number of samples allows."""
    box = {name: domain[name] for name in function.coordinates}
    for tolerance in _TOLERANCES:
        surveys = [sampled_survey(function, box, name, tolerance) for name in box]
        axes = tuple(Axis(np.sort(np.append(_halved(seen.breaks), np.repeat(seen.jumps, DEGREE)))) for seen in surveys)
        if np.prod([axis.quadrature[0].size for axis in axes]) <= _MAX_SAMPLES:
            break
    grid = np.meshgrid(*(axis.quadrature[0] for axis in axes), indexing="ij", sparse=True)
    values = np.nan_to_num(function(dict(zip(box, grid, strict=True))), posinf=0, neginf=0)
    return RandomField.known(
        function.coordinates, axes, along([axis.project for axis in axes], values[..., None]).ravel()
    )


def _halved(breaks: Array) -> Array:
    # Smooth splines have fewer weights than the separate polynomials that the survey fitted.
    return np.union1d(breaks, (breaks[1:] + breaks[:-1]) / 2)
