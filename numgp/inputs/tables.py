"""A user's Python function as a spline, so that a solution predicts with it and can be saved without it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np

from numgp.gp.random_field import RandomField
from numgp.problem.known import PythonFunction
from numgp.problem.known_curves import PythonCurve
from numgp.problem.survey import Survey, sampled_survey
from numgp.splines import DEGREE, Axis, along

_TOLERANCES = (1e-9, 1e-7, 1e-5, 1e-3, 1e-1, 1.0)
_MAX_SAMPLES = 2_000_000
# Smooth splines miss a smooth function by less than this multiple of the survey's tolerance.
_RINGING = 100


def tabulate(function: PythonFunction | PythonCurve, domain: Mapping[str, Sequence[float]]) -> RandomField:
    """The function on the domain, with its jumps, as finely as a bounded number of samples allows.

    Smooth splines ring far from a kink. Where they do, the table is only continuous at the breaks of the survey.
    """
    box = {name: domain[name] for name in function.coordinates}
    for tolerance in _TOLERANCES:
        surveys = [sampled_survey(function, box, name, tolerance) for name in box]
        if np.prod([_axis(seen, 0).quadrature[0].size for seen in surveys]) <= _MAX_SAMPLES:
            break
    points = [_axis(seen, 0).quadrature[0] for seen in surveys]
    grid = dict(zip(box, np.meshgrid(*points, indexing="ij", sparse=True), strict=True))
    values = np.nan_to_num(function(grid), posinf=0, neginf=0)[..., None]
    for kinks in product((0, DEGREE - 1), repeat=len(box)):
        axes = tuple(map(_axis, surveys, kinks))
        weights = along([axis.project for axis in axes], values)
        found = along([partial(axis.evaluate, x=x) for axis, x in zip(axes, points, strict=True)], weights)
        if np.abs(found - values).max() <= tolerance * (_RINGING * np.ptp(values) + np.abs(values).max()):
            break
    return RandomField.known(function.coordinates, axes, weights.ravel())


def _axis(seen: Survey, kinks: int) -> Axis:
    """Smooth splines have fewer weights than the separate polynomials of the survey, so its pieces are halved."""
    halved = np.union1d(seen.breaks, (seen.breaks[1:] + seen.breaks[:-1]) / 2)
    inner = np.setdiff1d(seen.breaks[1:-1], seen.jumps)
    return Axis(np.sort(np.concatenate([halved, seen.jumps.repeat(DEGREE), inner.repeat(kinks)])))
