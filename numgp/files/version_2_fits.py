"""The tags of format version 2 that only `fit` writes, each with its type and the fields that its node holds."""

from numgp.files.version_1_widened import Widened
from numgp.gp.blends import Average, Patchwork
from numgp.gp.mixture import Mixture
from numgp.gp.sites import Sites
from numgp.posterior.ansatz import Ansatz, Term
from numgp.posterior.fitted import Fitted
from numgp.posterior.monotone import Monotone
from numgp.posterior.multi_output import Component, MultiOutput, Outputs
from numgp.posterior.prior import Prior, Process, Rows
from numgp.posterior.projected import Constraints, Projected
from numgp.posterior.scalars import KernelExpansion, LaplaceScalars, SampledScalars
from numgp.posterior.shape_constrained import ShapeConstrained, SplineBasis
from numgp.posterior.warped import Warped

TYPES: dict[str, tuple[type, str]] = {
    "fitted": (Fitted, "prior rows noise_variance weights scalars"),
    "laplace scalars": (LaplaceScalars, "fields secants"),
    "sampled scalars": (SampledScalars, "names table expansion shares secants"),
    "kernel expansion": (KernelExpansion, "prior rows weights"),
    "prior": (Prior, "ansatz sources tables"),
    "process": (Process, "kernel box level level_std"),
    "mixture": (Mixture, "kernel thetas weights sites values noise_variances centre mix"),
    "sites": (Sites, "box points terms trend_std"),
    "average": (Average, "members weights"),
    "patchwork": (Patchwork, "whole edges seams rows starts levels"),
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
    "monotone": (Monotone, "base field coordinate axis std slopes values"),
    "multi output": (MultiOutput, "widths mixtures products units"),
}
