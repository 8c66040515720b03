"""Format version 1: the nodes that `fit` wrote. The arguments of each builder are the fields of its node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numgp.kernels import Matern, NeuralNetwork, Periodic, Product, RationalQuadratic, SquaredExponential, Sum
from numgp.posterior.ansatz import Ansatz, Term
from numgp.posterior.fitted import Fitted, Scalars
from numgp.posterior.multi_output import Component, MultiOutput, Outputs
from numgp.posterior.prior import Measured, Prior, Process, Rows
from numgp.posterior.projected import Constraints, Projected
from numgp.posterior.scalars import Draws
from numgp.posterior.shape_constrained import ShapeConstrained, Splines
from numgp.posterior.warped import Warped

BUILDERS: dict[str, Callable[..., Any]] = {
    "Fitted": Fitted,
    "Scalars": Scalars,
    "Draws": Draws,
    "Prior": Prior,
    "Process": Process,
    "Measured": Measured,
    "Rows": Rows,
    "Ansatz": Ansatz,
    "Term": Term,
    "Projected": Projected,
    "Constraints": Constraints,
    "Splines": Splines,
    "Component": Component,
    "Outputs": Outputs,
    "Warped": Warped,
    "Shaped": ShapeConstrained,
    "Shared": MultiOutput,
    "SquaredExponential": SquaredExponential,
    "Matern": Matern,
    "RationalQuadratic": RationalQuadratic,
    "Periodic": Periodic,
    "NeuralNetwork": NeuralNetwork,
    "Sum": Sum,
    "Product": Product,
}
