"""Format version 1: the nodes that `fit` wrote. The arguments of each builder are the fields of its node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.files.version_1_widened import widen
from numgp.gp.random_field import RandomField
from numgp.kernels import Matern, NeuralNetwork, Periodic, Product, RationalQuadratic, SquaredExponential, Sum
from numgp.posterior.ansatz import Ansatz, Term
from numgp.posterior.distribution import Posterior
from numgp.posterior.fitted import Fitted
from numgp.posterior.multi_output import Component, MultiOutput, Outputs
from numgp.posterior.prior import Prior, Process, Rows
from numgp.posterior.projected import Constraints, Projected
from numgp.posterior.scalars import KernelExpansion, LaplaceScalars, SampledScalars
from numgp.posterior.shape_constrained import ShapeConstrained, SplineBasis
from numgp.posterior.warped import Warped
from numgp.problem.priors import SCORES

_SCORES = np.linspace(-8, 8, 1601)  # at which a scalar's quantiles are stored


def _scalars(
    names: tuple[str, ...], quantiles: Array, mixing: Array, secants: tuple[tuple[Fitted, Fitted], ...]
) -> LaplaceScalars:
    fields = {
        name: RandomField((), (), np.zeros(1), row[None], np.interp(SCORES, _SCORES, table))
        for name, row, table in zip(names, mixing, quantiles, strict=True)
    }
    return LaplaceScalars(fields, tuple((ahead.expansion, behind.expansion) for ahead, behind in secants))


def _draws(
    names: tuple[str, ...], table: Array, prior: Prior, rows: tuple[Rows, ...], weights: Array, shares: Array
) -> SampledScalars:
    return SampledScalars(names, table, KernelExpansion(prior, rows, weights), shares)


def _measured(knots: tuple[Array, ...], weights: Array, factor: Array) -> RandomField:
    return RandomField.on_knots(knots, weights, factor)


def _shared(widening: Mapping[str, float], **fields: Any) -> Posterior:
    return widen(MultiOutput(**fields), widening)


BUILDERS: dict[str, Callable[..., Any]] = {
    "Fitted": Fitted,
    "Scalars": _scalars,
    "Draws": _draws,
    "Prior": Prior,
    "Process": Process,
    "Measured": _measured,
    "Rows": Rows,
    "Ansatz": Ansatz,
    "Term": Term,
    "Projected": Projected,
    "Constraints": Constraints,
    "Splines": SplineBasis,
    "Component": Component,
    "Outputs": partial(Outputs, offset=1.0),
    "Warped": Warped,
    "Shaped": ShapeConstrained,
    "Shared": _shared,
    "SquaredExponential": SquaredExponential,
    "Matern": Matern,
    "RationalQuadratic": RationalQuadratic,
    "Periodic": Periodic,
    "NeuralNetwork": NeuralNetwork,
    "Sum": Sum,
    "Product": Product,
}
