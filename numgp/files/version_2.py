"""Format version 2: each stored type under a tag of its own, with the fields that its node holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numgp.gp.function_model import Derivatives
from numgp.gp.mixture import Mixture
from numgp.gp.random_field import RandomField
from numgp.inputs.latents import Inputs
from numgp.inputs.measurements import Dataset
from numgp.kernels import Matern, NeuralNetwork, Periodic, Product, RationalQuadratic, SquaredExponential, Sum
from numgp.posterior.ansatz import Ansatz, Term
from numgp.posterior.cell_trajectory import CellTrajectory, Partition
from numgp.posterior.discrepancy import Discrepancy
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.fitted import Fitted
from numgp.posterior.linearised import Linearised
from numgp.posterior.multi_output import Component, MultiOutput, Outputs
from numgp.posterior.prior import Prior, Process, Rows
from numgp.posterior.projected import Constraints, Projected
from numgp.posterior.result import Result
from numgp.posterior.ripple import Ripple
from numgp.posterior.scalars import KernelExpansion, LaplaceScalars, SampledScalars
from numgp.posterior.shape_constrained import ShapeConstrained, SplineBasis
from numgp.posterior.spline_trajectory import SplineTrajectory, StepPolynomial
from numgp.posterior.trajectory import BlockLayout
from numgp.posterior.warped import Warped
from numgp.posterior.widened import Widened
from numgp.posterior.windows import LatentWindow
from numgp.problem.dynamics import RoadMap
from numgp.problem.parser import Scope
from numgp.problem.symbols import Jet
from numgp.splines import Axis

_TYPES: dict[str, tuple[type, str]] = {
    "solution": (Result, "posterior scope fields box summary datasets tables times chains diagnostics roads"),
    "dataset": (Dataset, "expression values coordinates noise_std"),
    "scope": (Scope, "coordinates definitions inputs"),
    "jet": (Jet, "name by"),
    "axis": (Axis, "breaks periodic degree"),
    "random field": (RandomField, "coordinates axes mean factor quantiles"),
    "road map": (RoadMap, "lengths junctions jam"),
    # Runs
    "inputs": (Inputs, "box random firsts count latents"),
    "linearised": (Linearised, "trajectory windows inputs bounds error discrepancies shifts bends"),
    "ensemble": (Ensemble, "batches inputs extras bounds error discrepancies"),
    "latent window": (LatentWindow, "ids link shift root"),
    "discrepancy": (Discrepancy, "block mesh clock seen unseen amplitudes mean root"),
    "difference": (Difference, "run reference"),
    "ripple": (Ripple, "partition bounds times values extremes lag"),
    "spline trajectory": (SplineTrajectory, "blocks polynomials ends kept_only"),
    "step polynomial": (StepPolynomial, "mesh start step nodes values window sites"),
    "block layout": (BlockLayout, "coordinates uniform outputs"),
    "cell trajectory": (CellTrajectory, "partition knots frames kept_only"),
    "partition": (Partition, "coordinate ranges counts periodic"),
    # Fits
    "fitted": (Fitted, "prior rows noise_variance weights scalars"),
    "laplace scalars": (LaplaceScalars, "fields secants"),
    "sampled scalars": (SampledScalars, "names table shifts shares"),
    "kernel expansion": (KernelExpansion, "prior rows weights"),
    "prior": (Prior, "ansatz sources tables"),
    "process": (Process, "kernel box level level_std"),
    "mixture": (Mixture, "kernel thetas weights functionals mix values noise_variances noise_std centre"),
    "derivatives": (Derivatives, "box sites trend_std"),
    "rows": (Rows, "count places forms"),
    "ansatz": (Ansatz, "formulas terms"),
    "term": (Term, "source inputs"),
    "projected": (Projected, "base constraints widths"),
    "constraints": (Constraints, "texts trees is_equation fields scales"),
    "spline basis": (SplineBasis, "axes pins"),
    "component": (Component, "outputs column probability"),
    "outputs": (Outputs, "kernel box x pattern levels amplitudes ratios weights offset"),
    "warped": (Warped, "base formulas"),
    "widened": (Widened, "base factors"),
    "shape constrained": (ShapeConstrained, "base splines fields splined conditions limits moves carry texts ranges"),
    "multi output": (MultiOutput, "widths mixtures products units"),
    # Kernels
    "squared exponential": (SquaredExponential, "trainable lengthscale amplitude wrap"),
    "matern": (Matern, "trainable lengthscale amplitude wrap nu"),
    "rational quadratic": (RationalQuadratic, "trainable lengthscale amplitude wrap alpha"),
    "periodic": (Periodic, "trainable lengthscale amplitude wrap period"),
    "neural network": (NeuralNetwork, "trainable bias_variance weight_variance amplitude centre"),
    "sum": (Sum, "trainable first second"),
    "product": (Product, "trainable first second"),
}

BUILDERS: dict[str, Callable[..., Any]] = {tag: kind for tag, (kind, _) in _TYPES.items()}


def tag_and_fields(value: Any) -> tuple[str, dict[str, Any]] | None:
    """What a node holds of an object, or None if the format has no tag for it."""
    for tag, (kind, names) in _TYPES.items():
        if type(value) is kind:
            return tag, {name: getattr(value, name) for name in names.split()}
    return None
