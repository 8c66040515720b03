"""Vectors under curved constraints: fields that are read at the same places, and share a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.special import betaln

from numgp.arrays import Array
from numgp.collocation.statement import Statement
from numgp.gp.gaussian_model import OFFSET_STD, default_kernels, train_family
from numgp.gp.outliers import Forecast, without_outliers
from numgp.gp.shared import MOST_PLACES, SharedModel, Spectrum, VectorReadings
from numgp.kernels import Kernel
from numgp.posterior.multi_output import Component, MultiOutput, Outputs, lifted, recovered
from numgp.posterior.projected import Constraints
from numgp.problem.symbols import Jet

MAX_PLACES = 2000
"""An eigendecomposition of this size takes seconds."""

_BETTER = 0.9  # a ratio of squared errors that chance seldom gives
_CLEAR = 3.0  # a gain in log evidence, at odds of 20 to 1


@dataclass(frozen=True, eq=False)
class _VectorFit:
    """The outputs, their solver, and the prediction (n, k) of each reading from all others."""

    outputs: Outputs
    spectrum: Spectrum
    left_out: Array

    @property
    def scores(self) -> Array:
        """The negative log evidence of each output."""
        return self.spectrum.scores


def vector_readings(statement: Statement, fields: Sequence[str]) -> VectorReadings | None:
    """The readings of these fields, if all are at the same places and their given noises are in proportion."""
    readings = [each for name in fields if (each := statement.readings_of(name))]
    places = [np.column_stack(list(each.points.values())) for each in readings]
    if len(readings) < len(fields) or not all(np.array_equal(each, places[0]) for each in places):
        return None
    given = [each.noise_std for each in readings if each.noise_std is not None and each.noise_std.any()]
    pattern = given[0] / np.sqrt(np.mean(given[0] ** 2)) if given else np.ones(len(places[0]))
    if not (pattern.all() and all(np.allclose(each / each.max(), pattern / pattern.max()) for each in given)):
        return None
    noise = np.array([np.nan if each.noise_std is None else each.noise_std[0] / pattern[0] for each in readings])
    values = np.column_stack([each.values for each in readings])
    return VectorReadings(np.array(list(statement.box.values())), places[0], values, pattern, noise)


def on_one_kernel(
    statement: Statement, readings: VectorReadings, constraints: Constraints
) -> tuple[MultiOutput, list[Array], dict[str, str]]:
    """The posterior of a vector's entries, before their projection; the outliers of each; and what was chosen.

    The mean comes from the lift to products if that predicts left-out readings clearly better. The band is that of
    the fields: the 21 products of a line are not 21 independent readings.
    """
    kernels, notes, units = list(statement.kernels.values())[:1] or default_kernels(), {}, constraints.scales
    turned = None
    if _is_even(constraints) and (signs := _signs(readings, units)).min() < 0:
        turned = replace(readings, values=readings.values * signs[:, None])
    common, wild = _regress_sound(turned or readings, kernels)
    if turned is not None:
        plain_score = _regress(readings.select(~np.any(wild, axis=0)), kernels).scores.sum()
        if common.scores.sum() < plain_score - 10 * _CLEAR:
            readings, notes = turned, {"readings with the opposite sign": str(np.sum(signs < 0))}
        else:
            common, wild = _regress_sound(readings, kernels)
    readings = readings.select(~np.any(wild, axis=0))
    components, left_out = [Component(common.outputs, j, 1.0) for j in range(len(units))], common.left_out.copy()
    for column in _misfits(readings, common.outputs.kernel):
        own = _retrain(readings.column(column), common.outputs.kernel)
        if own.scores[0] < common.scores[column] - _CLEAR:
            components[column], left_out[:, column] = Component(own.outputs, 0, 1.0), own.left_out[:, 0]

    values = lifted(readings.values / units)
    noise = np.full(values.shape[1], np.nan if readings.noise.any() else 0.0)
    products = _retrain(replace(readings, values=values, noise=noise), common.outputs.kernel)
    places = {Jet(axis): x for axis, x in zip(statement.box, readings.x.T, strict=True)}
    plain, lift = (
        np.sum(((constraints.nearest(each.T, places).T - readings.values) / units) ** 2)
        for each in (left_out, units * recovered(products.left_out, left_out / units))
    )
    better = lift < _BETTER * plain
    notes["mean"] = f"recovered from {len(noise)} products" if better else "of the fields themselves"
    mixtures = {name: (each,) for name, each in zip(statement.fields, components, strict=True)}
    return MultiOutput(statement.widths, mixtures, products.outputs if better else None, units), wild, notes


def _regress_sound(readings: VectorReadings, kernels: Sequence[Kernel]) -> tuple[_VectorFit, list[Array]]:
    """The fit without the vectors that have a wild entry, and the mask of the wild readings of each field."""

    def fit(wild: list[Array]) -> tuple[_VectorFit, list[Forecast]]:
        places = np.any(wild, axis=0)
        fitted = _regress(readings.select(~places), kernels)
        return fitted, fitted.spectrum.forecasts(fitted.outputs.kernel, readings, places)

    return without_outliers(readings.suspects, fit)


def _regress(readings: VectorReadings, kernels: Sequence[Kernel]) -> _VectorFit:
    """The fit with the kernel of a family that the evidence prefers."""
    models = [SharedModel.of(readings, kernel).for_training() for kernel in kernels]
    chosen, mode = train_family(models, len(readings.box))
    return _condition(readings, models[chosen].kernels_at(mode.theta)[0])


def _retrain(readings: VectorReadings, kernel: Kernel) -> _VectorFit:
    """The fit at the mode that is nearest to a trained kernel."""
    model = SharedModel.of(readings, kernel).for_training()
    return _condition(readings, model.kernels_at(model.train([model.hyperprior.start]).theta)[0])


def _condition(readings: VectorReadings, kernel: Kernel) -> _VectorFit:
    spectrum = Spectrum(readings, kernel(readings.x, readings.x))
    amplitudes, ratios, weights, left_out = spectrum.condition()
    outputs = Outputs(
        kernel, readings.box, readings.x, readings.pattern, spectrum.levels, amplitudes, ratios, weights, OFFSET_STD**2
    )
    return _VectorFit(outputs, spectrum, left_out)


def _misfits(readings: VectorReadings, kernel: Kernel) -> list[int]:
    """The outputs whose evidence rises clearly if one length scale is longer or shorter."""
    small = readings.subset(MOST_PLACES)
    steps = np.eye(len(kernel.roles))[np.array(kernel.roles) == "lengthscale"] * 0.5
    thetas = kernel.parameters + np.vstack([np.zeros(len(kernel.roles)), steps, -steps])
    scores = np.array([Spectrum(small, kernel.with_parameters(each)(small.x, small.x)).scores for each in thetas])
    return np.flatnonzero(scores.min(axis=0) < scores[0] - _CLEAR).tolist()


def _is_even(constraints: Constraints) -> bool:
    """Whether the constraints cannot tell a vector from its opposite, so that an instrument may report either."""
    mirror = {jet.symbol: -jet.symbol for jet in constraints.unknowns}
    return all(sympy.expand(each - each.xreplace(mirror)) == 0 for each in constraints.residuals)


def _signs(readings: VectorReadings, units: Array) -> Array:
    """Signs that make each vector agree with its neighbour in the shortest tree through the places.

    Either readings change their sign each by itself, or the field reverses across some edges of the tree, and then
    the signs are its own. Both rates are unknown, and uniform.
    """
    x, vectors = readings.x / np.ptp(readings.box, axis=1), readings.values / units
    order, parents = breadth_first_order(minimum_spanning_tree(cdist(x, x) + 1.0), 0, directed=False)
    signs, count = np.ones(len(x)), len(x)
    for index in order[1:]:
        signs[index] = signs[parents[index]] * (-1 if vectors[index] @ vectors[parents[index]] < 0 else 1)
    turned, edges = np.sum(signs < 0), np.sum(signs[order[1:]] != signs[parents[order[1:]]])
    if betaln(1 + edges, count - edges) > betaln(1 + turned, 1 + count - turned) + _CLEAR:
        return np.ones(count)
    return signs if signs.sum() >= 0 else -signs
