"""Format version 2: each stored type under a tag of its own, with the fields that its node holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numgp.files import version_2_fits
from numgp.files.version_1_discrepancy import AddedProcess
from numgp.files.version_1_ripple import Ripple
from numgp.gp.random_field import RandomField
from numgp.inputs.forcings import Forcing
from numgp.inputs.latents import Inputs
from numgp.inputs.measurements import Dataset, Sensors
from numgp.kernels import (
    Linear,
    Logarithmic,
    Matern,
    NeuralNetwork,
    Periodic,
    Product,
    RationalQuadratic,
    SquaredExponential,
    Sum,
)
from numgp.kernels.persistent import Persistent
from numgp.posterior.cell_error import Displacement
from numgp.posterior.cell_trajectory import CellTrajectory, Partition
from numgp.posterior.discrepancy import Offsets, Response
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.result import Result
from numgp.posterior.spline_trajectory import SplineTrajectory, StepPolynomial
from numgp.posterior.trajectory import BlockLayout
from numgp.posterior.windows import LatentWindow
from numgp.problem.clock import Clock
from numgp.problem.curves import Curve, Pieces
from numgp.problem.dynamics import RoadMap
from numgp.problem.parser import Scope
from numgp.problem.symbols import Jet
from numgp.splines import Axis

_TYPES: dict[str, tuple[type, str]] = {
    "solution": (
        Result,
        "posterior scope fields box summary datasets tables times chains diagnostics roads clock hidden log_evidence "
        "forcings",
    ),
    "clock": (Clock, "unit origin zone"),
    "dataset": (Dataset, "expression values coordinates noise_std outliers present group sensors residuals"),
    "sensors": (Sensors, "jet places spread passing"),
    "scope": (Scope, "coordinates definitions inputs curves lumped complex"),
    "curve": (Curve, "arguments columns is_unknown"),
    "pieces": (Pieces, "breaks coefficients"),
    "jet": (Jet, "name by"),
    "axis": (Axis, "breaks periodic degree"),
    "random field": (RandomField, "coordinates axes mean factor quantiles"),
    "road map": (RoadMap, "lengths junctions jams fluxes signals"),
    # Runs
    "inputs": (Inputs, "box random firsts count latents"),
    "linearised": (Linearised, "trajectory windows inputs bounds error discrepancies shifts bends"),
    "ensemble": (Ensemble, "batches inputs extras bounds error discrepancies"),
    "latent window": (LatentWindow, "ids link shift root"),
    "response": (Response, "trajectory windows names axes mean root"),
    "forcing": (Forcing, "name axes in_space sizes"),
    "offsets": (Offsets, "jet places mean root"),
    "added process": (AddedProcess, "block mesh clock seen unseen amplitudes mean root"),
    "difference": (Difference, "run reference shifts"),
    "displacement": (Displacement, "partition bounds times lag shifts levels is_closed"),
    "ripple": (Ripple, "partition bounds times lag values extremes"),
    "spline trajectory": (SplineTrajectory, "blocks polynomials ends kept_only"),
    "step polynomial": (StepPolynomial, "mesh start step nodes values window sites"),
    "block layout": (BlockLayout, "coordinates uniform outputs"),
    "cell trajectory": (CellTrajectory, "partition knots frames kept_only"),
    "partition": (Partition, "coordinate ranges counts periodic"),
    **version_2_fits.TYPES,
    # Kernels
    "squared exponential": (SquaredExponential, "trainable lengthscale amplitude wrap"),
    "matern": (Matern, "trainable lengthscale amplitude wrap nu rounding"),
    "linear": (Linear, "trainable lengthscale amplitude centre"),
    "logarithmic": (Logarithmic, "trainable kernel scale"),
    "rational quadratic": (RationalQuadratic, "trainable lengthscale amplitude wrap alpha"),
    "periodic": (Periodic, "trainable lengthscale amplitude wrap period"),
    "neural network": (NeuralNetwork, "trainable bias_variance weight_variance amplitude centre"),
    "persistent": (Persistent, "trainable widths has_time apart wrap reach lasting passing memory"),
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
