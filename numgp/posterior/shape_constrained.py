"""Draws moved, as whole functions, to the nearest splines that meet linear inequalities everywhere in a box."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from numgp.arrays import Array, Points, flat_grid
from numgp.errors import InputError, SolverError
from numgp.gp.training import cholesky, whiten
from numgp.posterior.distribution import Posterior
from numgp.problem.symbols import Jet
from numgp.splines import Axis, along, design_matrix

_RIDGE = 1e-13
_TOLERANCE = 1e-11  # of a condition's standard deviation
_REMEMBERED = 3
_FEW = 120  # conditions, onto which a thousand draws are projected in half a second


@dataclass(frozen=True, eq=False)
class SplineBasis:
    """Tensor-product splines on a box, with one `Axis` for each coordinate. `pins` holds, by field, the places and
    values of exact readings, through which its draws are made to pass."""

    axes: Mapping[str, Axis]
    pins: Mapping[str, tuple[Points, Array]] = field(default_factory=dict)

    @cached_property
    def sites(self) -> Points:
        return flat_grid({name: axis.sites for name, axis in self.axes.items()})

    @property
    def size(self) -> int:
        return int(np.prod([axis.size for axis in self.axes.values()]))

    def matrix(self, points: Points, by: Sequence[str] = ()) -> Array:
        """A derivative of each spline at p points, shape (p, size). It may be sparse."""
        orders = tuple(map(list(by).count, self.axes))
        return design_matrix(list(self.axes.values()), [points[name] for name in self.axes], orders)

    def through(self, values: Array) -> Array:
        """The weights (size, k) of the splines that take these values (size, k) at the sites."""
        axes = self.axes.values()
        inverses = [np.linalg.inv(axis.matrix(axis.sites) @ np.eye(axis.size)) for axis in axes]
        return along(inverses, values.reshape(*(axis.size for axis in axes), -1)).reshape(values.shape)

    def weights(self, fields: Sequence[str], draws: Array) -> Array:
        """Draws (fields, n, size) at the sites as splines, shape (fields * size, n)."""
        weights = {name: self.through(each.T) for name, each in zip(fields, draws, strict=True)}
        for name, (points, values) in self.pins.items():
            matrix = self.matrix(points) @ np.eye(self.size)
            weights[name] += np.linalg.lstsq(matrix, values[:, None] - matrix @ weights[name], rcond=1e-2)[0]
        return np.vstack(list(weights.values()))


@dataclass(frozen=True, eq=False)
class ShapeConstrained(Posterior):
    """Each draw of `base`, as spline weights w of the `fields`, moved to w + M Cᵀ λ so that C w >= b.

    That is the nearest such w in the metric of M⁻¹. C is `conditions`, b `limits`, and M Cᵀ `moves`, scaled so that
    C M Cᵀ has a unit diagonal. `texts` names each row. Any jet but those of `splined` fields moves by the balanced
    draws of it, weighted by `carry` λ, which keeps every linear equation. Constant `ranges` cut off what is left.
    """

    base: Posterior
    splines: SplineBasis
    fields: tuple[str, ...]
    splined: bool
    conditions: Array
    limits: Array
    moves: Array
    carry: Array | None
    texts: tuple[str, ...]
    ranges: Mapping[Jet, tuple[float, float]]

    @property
    def members(self) -> int:
        # The cost of a projection grows with the cube of the number of conditions.
        return self.base.members if len(self.splines.axes) == 1 and len(self.limits) <= _FEW else 256

    def draw(self, wanted: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        own = [jet for jet in wanted if self.splined and jet.name in self.fields]
        found = {}
        if rest := [jet for jet in wanted if jet not in own]:
            values = self.base.draw(rest, points, n, seed)
            if self.carry is not None and (multipliers := self._projection(n, seed)[1]).any():
                values = values + (self.carry @ multipliers).T @ self.base.draw(rest, points, len(self.carry), None)
            found = dict(zip(rest, values, strict=True))
        for jet in own:
            weights = self._projection(n, seed)[0].reshape(len(self.fields), -1, n)[self.fields.index(jet.name)]
            found[jet] = (self.splines.matrix(points, jet.by) @ weights).T
        return np.array([np.clip(found[jet], *self.ranges.get(jet, (-np.inf, np.inf))) for jet in wanted])

    def centre(self, wanted: Sequence[Jet], points: Points) -> Array | None:
        return None if any(jet.name in self.fields for jet in wanted) else self.base.centre(wanted, points)

    def multipliers(self, weights: Array) -> Array:
        """The λ >= 0 that minimises λᵀ C M Cᵀ λ / 2 - λᵀ (b - C w), on a growing set of broken conditions."""
        gram, needed = self._gram, self.limits - self.conditions @ weights
        multipliers, missing = np.zeros(len(needed)), needed
        for _ in range(50):
            # With a NaN no row would be chosen, and SciPy's nnls does not survive an empty problem.
            if not missing.max() > _TOLERANCE:
                break
            rows = np.flatnonzero((multipliers > 0) | (missing > -0.05))
            lower = cholesky(gram[np.ix_(rows, rows)] + _RIDGE * len(rows) * np.eye(len(rows)))
            # Rounding and the ridge are taken out by asking for what the last round left.
            asked = needed[rows] + _RIDGE * len(rows) * multipliers[rows]
            try:
                multipliers[rows] = nnls(lower.T, whiten(lower, asked), maxiter=30 * len(rows))[0]
            except RuntimeError as error:
                raise SolverError(f"The projection of a draw onto {self.texts[rows[0]]!r} did not converge.") from error
            missing = needed - multipliers[rows] @ gram[rows]
        if missing.max() > 1e-6:
            texts = dict.fromkeys(np.array(self.texts)[multipliers > 1e-3 * multipliers.max()].tolist())
            raise InputError(
                f"The constraints contradict each other, the equations or exact values: no function meets "
                f"{' and '.join(map(repr, texts))}."
            )
        return multipliers

    @cached_property
    def _gram(self) -> Array:
        return self.conditions @ self.moves

    @cached_property
    def _memory(self) -> dict[tuple[int, int | None], tuple[Array, Array]]:
        return {}

    def _projection(self, n: int, seed: int | None) -> tuple[Array, Array]:
        """The moved weights (weights, n) and the multipliers (conditions, n). The last few are remembered."""
        found = self._memory.pop((n, seed), None)
        if found is None:
            draw = self.base.draw_once if self.carry is None else self.base.draw
            weights = self.splines.weights(self.fields, draw([*map(Jet, self.fields)], self.splines.sites, n, seed))
            multipliers = np.column_stack([self.multipliers(each) for each in weights.T])
            found = weights + self.moves @ multipliers, multipliers
        self._memory[n, seed] = found
        for key in list(self._memory)[:-_REMEMBERED]:
            del self._memory[key]
        return found
