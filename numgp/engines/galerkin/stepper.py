"""One step: the Gaussian conditioning of the stages on boundary data and on the artificial data of the last step.

With spline weights w for the stages, the scheme makes the artificial data and the boundary data y = A w. There are as
many data as splines, and the prior on the splines is vague, so the slides' formulas become

    mean = qᵀK⁻¹ y = A⁻¹ y,    covariance = qᵀK⁻¹ Σ K⁻¹q = (A⁻¹L)(A⁻¹L)ᵀ,  where Σ = L Lᵀ.

The term k - qᵀK⁻¹q vanishes, since the data determine the weights. What the splines cannot hold is part of the run's
error. A nonlinear equation is linearised about the new mean, which Newton's method finds.

This file is what the march asks of a step. `line/` gives it on one axis, and `grid/` on several.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from numgp.arrays import Array
from numgp.engines.galerkin.step_formula import StepFormula
from numgp.inputs.latents import Columns
from numgp.posterior.trajectory import Mesh

Moments = tuple[float, float, float]
"""Of one block over the domain: the mean of the field, its variance, and the mean square of the test direction."""

Allowed = Sequence[tuple[float, float]]
"""For each block, the error that the mean and the test direction may have."""


class Precision(NamedTuple):
    """When Newton's method stops: at a change below `absolute` (one for each block) or `relative` to the step's own.

    The tangent is found to `tangent`. `patient` allows many and damped iterations, where the step cannot be shortened.
    """

    absolute: Array
    relative: float
    tangent: float
    patient: bool


class Space(Protocol):
    """The splines of every block on one mesh. Columns have `size` rows. A block that is not measured has the norm 0."""

    mesh: Mesh
    size: int

    @property
    def points(self) -> Sequence[Array]:
        """The quadrature points of each axis."""

    def project(self, values: Array) -> Array:
        """The weights (splines, k) of one block, from its values (*points, k)."""

    def transfer(self, columns: Array, mesh: Mesh) -> Array:
        """Columns (size, ...) from another mesh, such that their averages against these splines stay what they were."""

    def norms(self, columns: Array) -> Array:
        """The root mean square of each block of columns (size, k), or of a stream function's gradient; (blocks, k)."""

    def moments(self, columns: Array) -> list[Moments]:
        """From the mean, and the test direction if there is a second column."""

    def interval_errors(self, columns: Array, allowed: Allowed) -> list[Array]:
        """For each axis and interval, what it misses of the worst column (size, nodes, 1 or 2), in allowed units."""


class Stepper(Protocol):
    """Takes steps on one mesh. One that fails raises `StepFailure`."""

    @property
    def space(self) -> Space: ...

    def step(
        self,
        formula: StepFormula,
        time: float,
        dt: float,
        past: Array,
        guess: Array,
        columns: Columns | None,
        precision: Precision,
        /,
    ) -> Array:
        """The stages (size, stages, columns) from the past states (size, past, columns). Column 0 is the mean."""

    def rounding(self) -> Array:
        """How far rounding errors in its residual move the last step, shape (size, 1)."""

    def rate_operator(self, formula: StepFormula, time: float, state: Array) -> Callable[[Array], Array]:
        """δu → δu_t about a state (size, 1), as a function of columns (size, k). `formula` is a step of no length."""
