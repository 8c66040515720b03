"""Draws moved, point by point, to the nearest values that meet algebraic constraints."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Points, point_count
from numgp.errors import InputError
from numgp.posterior.ansatz import Tree, coordinate_values, evaluate, from_tree
from numgp.posterior.distribution import Posterior
from numgp.problem.symbols import Jet, is_affine, jets, partial, solved_for

_STEPS = 150
_BATCH = 50_000
_TOLERANCE = 1e-13  # of the size of a constraint's terms
_DIFFERENCES = (0.0, 1e-5, 3e-4, 3e-3, 1e-2)  # the step for each order of derivative, in widths of the box


@dataclass(frozen=True, eq=False)
class Constraints:
    """F_i(z) = 0 where `is_equation[i]`, else F_i(z) >= 0, for the values z of `fields` at one point.

    Distance is measured in `scales`, one for each field.
    """

    texts: tuple[str, ...]
    trees: tuple[Tree, ...]
    is_equation: Array
    fields: tuple[str, ...]
    scales: Array

    @cached_property
    def residuals(self) -> list[Expr]:
        return [from_tree(tree) for tree in self.trees]

    @cached_property
    def unknowns(self) -> list[Jet]:
        return [Jet(name) for name in self.fields]

    @cached_property
    def others(self) -> list[Jet]:
        """The coordinates and parameters that the constraints hold."""
        return sorted({jet for each in self.residuals for jet in jets(each)}.difference(self.unknowns))

    @property
    def is_curved(self) -> bool:
        return not all(is_affine(each, self.unknowns) for each in self.residuals)

    @property
    def has_norm(self) -> Array:
        """For each field, whether it stands in a sum of squares that an equation fixes."""
        pairs = zip(self.residuals, self.is_equation, strict=True)
        return np.any([is_equation & (square_factors(each, self.unknowns) > 0) for each, is_equation in pairs], axis=0)

    def nearest(self, values: Array, others: Mapping[Jet, Array]) -> Array:
        """Values (fields, ...) moved onto the constraints. `others` broadcast to the shape of one field."""
        moved = values.reshape(len(values), -1).copy()
        flat = {jet: np.broadcast_to(others[jet], values.shape[1:]).ravel() for jet in self.others}
        for start in range(0, moved.shape[1], _BATCH):
            part = slice(start, start + _BATCH)
            self._move(moved[:, part], {jet: each[part] for jet, each in flat.items()})
        return moved.reshape(values.shape)

    @cached_property
    def _limits(self) -> list[tuple[int, float, Expr]]:
        """The field, the sign and the limit of each constraint that reads field >= limit or field <= limit."""
        found = []
        for residual, is_equation in zip(self.residuals, self.is_equation, strict=True):
            jet, *more = (jet for jet in self.unknowns if jet in jets(residual))
            slope, limit = partial(residual, jet), solved_for(residual, jet)
            if not (is_equation or more) and limit is not None and slope.is_Number:
                found.append((self.unknowns.index(jet), math.copysign(1, slope), limit))
        return found

    def _move(self, z: Array, others: Mapping[Jet, Array]) -> None:
        """Newton's shortest steps onto the constraints that are broken or just met, in place. Equations go first.

        That is the exact projection onto a box, a simplex or a sphere, and exact to second order otherwise.
        """
        slopes = [partial(each, jet) for each in self.residuals for jet in self.unknowns]
        count, todo = len(self.residuals), np.arange(z.shape[1])
        if len(self._limits) == count:
            self._clip(z, others)
        for step in range(_STEPS + 1):
            inputs = {jet: each[todo] for jet, each in others.items()} | dict(
                zip(self.unknowns, z[:, todo], strict=True)
            )
            results = np.array(evaluate([*self.residuals, *slopes], inputs, todo.shape))
            normals = results[count:].reshape(count, len(z), -1) * self.scales[:, None]
            lengths = np.sqrt(np.sum(normals**2, axis=1)) + 1e-100
            normals, misses = normals / lengths[:, None], results[:count] / lengths
            slack = _TOLERANCE * (1 + np.sum(np.abs(normals * z[:, todo] / self.scales[:, None]), axis=1))
            broken = ~(np.where(self.is_equation[:, None], -np.abs(misses), misses) >= -slack)
            left = broken.any(axis=0)
            if not left.any():
                return self._clip(z, others)
            if step == _STEPS or not np.abs(misses).max() < 1e100:
                break
            waiting = step == 0 and self.is_equation.any()
            active = (self.is_equation[:, None] | ((misses < slack) & (not waiting)))[:, left]
            todo, normals = todo[left], normals[..., left] * active[:, None]
            gram = np.einsum("ikp,jkp->pij", normals, normals) + 1e-14 * np.eye(count)
            weights = np.linalg.solve(gram, (misses[:, left] * active).T[..., None])[..., 0]
            z[:, todo] -= self.scales[:, None] * np.einsum("ikp,pi->kp", normals, weights)
        blamed = broken.any(axis=1) | self.is_equation
        texts = dict.fromkeys(text for text, each in zip(self.texts, blamed, strict=True) if each)
        raise InputError(f"The constraints contradict each other: no values meet {' and '.join(map(repr, texts))}.")

    def _clip(self, z: Array, others: Mapping[Jet, Array]) -> None:
        """Put what is beyond a limit, or within rounding of it, exactly on it."""
        for index, sign, formula in self._limits:
            (limit,) = evaluate([formula], others, z.shape[1:])
            z[index] = np.where(sign * (z[index] - limit) < _TOLERANCE * self.scales[index], limit, z[index])


@dataclass(frozen=True, eq=False)
class Projected(Posterior):
    """Each draw of `base`, projected at every point. Derivatives are central differences of the projected draws."""

    base: Posterior
    constraints: Constraints
    widths: Mapping[str, float]

    @property
    def members(self) -> int:
        return self.base.members

    def draw(self, wanted: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        return self._projected(wanted, points, lambda jets, points: self.base.draw(jets, points, n, seed))

    def draw_apart(self, wanted: Sequence[Jet], points: Points, n: int) -> Array:
        if len({jet.name in self.constraints.fields for jet in wanted}) > 1 or any(jet.by for jet in wanted):
            return self.draw(wanted, points, n, None)
        return self._projected(wanted, points, lambda jets, points: self.base.draw_apart(jets, points, n))

    def centre(self, wanted: Sequence[Jet], points: Points) -> Array | None:
        if not any(jet.name in self.constraints.fields for jet in wanted):
            return self.base.centre(wanted, points)
        if not self.constraints.is_curved:
            return None
        return self._projected(wanted, points, lambda jets, points: mean_of(self.base, jets, points)[:, None])[:, 0]

    def _projected(
        self, wanted: Sequence[Jet], points: Points, free: Callable[[Sequence[Jet], Points], Array]
    ) -> Array:
        constraints, found = self.constraints, {}
        if rest := [jet for jet in wanted if jet.name not in constraints.fields]:
            found = dict(zip(rest, free(rest, points), strict=True))
        asked = [*constraints.unknowns, *(jet for jet in constraints.others if jet.name not in points)]
        for by in {jet.by for jet in wanted if jet not in found}:
            shifted, weights = stencil(points, by, self.widths)
            values = free(asked, shifted)
            others = coordinate_values(shifted) | dict(zip(asked, values, strict=True))
            moved = constraints.nearest(values[: len(constraints.fields)], others)
            moved = weights @ moved.reshape(*moved.shape[:2], len(weights), -1)
            found |= {Jet(name, by): each for name, each in zip(constraints.fields, moved, strict=True)}
        return np.array([found[jet] for jet in wanted])


def stencil(points: Points, by: Sequence[str], widths: Mapping[str, float]) -> tuple[Points, Array]:
    """s shifted copies of the points, one after the other, and the weights (s,) of a central difference."""
    step = _DIFFERENCES[min(len(by), len(_DIFFERENCES) - 1)]
    signs = np.array(list(itertools.product((1, -1), repeat=len(by))))
    along = {axis: signs[:, [each == axis for each in by]].sum(axis=1) * step * widths[axis] / 2 for axis in points}
    shifted = {axis: (x + along[axis][:, None]).ravel() for axis, x in points.items()}
    return shifted, signs.prod(axis=1) / math.prod(step * widths[axis] for axis in by)


def mean_of(posterior: Posterior, wanted: Sequence[Jet], points: Points) -> Array:
    """The mean of jets, shape (jets, p)."""
    count = point_count(points)
    if (centre := posterior.centre(wanted, points)) is not None:
        return centre
    if posterior.is_gaussian(wanted):
        return posterior.moments([{jet: np.ones(count)} for jet in wanted], points)[0]
    parts = ({axis: x[start : start + 512] for axis, x in points.items()} for start in range(0, count, 512))
    return np.hstack([posterior.draw(wanted, part, posterior.members, None).mean(axis=1) for part in parts])


def square_factors(residual: Expr, unknowns: Sequence[Jet]) -> Array:
    """The size of the constant factor of each unknown's square, or 0."""
    inner = [each.base for each in residual.atoms(sympy.Pow) if each.exp in (0.5, sympy.S.Half)]
    curvatures = [partial(partial(inner[0] if len(inner) == 1 else residual, jet), jet) for jet in unknowns]
    return np.array([abs(float(each)) if each.is_Number else 0.0 for each in curvatures])
