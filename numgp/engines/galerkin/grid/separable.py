"""Steps on several axes by fast diagonalisation, where the equations nearly separate.

If M = M_x ⊗ M_y and J = J_x ⊗ M_y + M_x ⊗ J_y, the eigenvectors of each axis part a step into one small system for each
mode, and a solve costs a few dense products along the axes. Where that holds only roughly, it is a preconditioner.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.linalg

from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.grid.weak_form import Linearisation, WeakForm
from numgp.splines import along

# Iteration must shrink an error at least this much, or a factorisation is the better way.
_CONTRACTION = 0.3
_EXACT = 1e-9


@dataclass(frozen=True)
class _Block:
    """For each axis: the constraints on it, their rows in its splines, and the modes that meet them.

    `analyse` takes averages to modes and `synthesise` modes to weights. `inverses` solves each mode's stages.
    """

    constraints: list[list[int]]
    rows: list[Array]
    free: list[Array]
    analyse: list[Array]
    synthesise: list[Array]
    inverses: Array


def separable_stages(form: WeakForm, linear: Linearisation, a: Array) -> SeparableStages | None:
    """None unless each condition is a fixed one on one field across its side, and iteration converges quickly."""
    system, part = form.system, form.system.constraints
    is_plain = all(
        not program.inputs
        and len({jet.name for jet in held}) == 1
        and all(
            term.region[axis] is not None
            for jet in held
            for axis in np.flatnonzero(jet.orders(system.blocks.coordinates))
        )
        for term, held, program in zip(part.items, part.unknowns, part.by_unknown, strict=True)
    )
    if not is_plain or system.evolution.flow or system.evolution.velocities or not form.space.evolves.all():
        return None
    try:
        stages = SeparableStages(form, linear, a)
    except np.linalg.LinAlgError:
        return None
    return stages if stages.contraction < _CONTRACTION else None


class SeparableStages:
    def __init__(self, form: WeakForm, linear: Linearisation, a: Array) -> None:
        self.form, self.a = form, a
        self.boundary = form.pattern.constraint_matrix(linear.constraints[:, 0])
        self.blocks = [self._diagonalised(block, linear.rate.mean(axis=1)) for block in range(len(form.space.slices))]
        self.renewed(linear)

    def renewed(self, linear: Linearisation) -> SeparableStages:
        """Solve with these Jacobians from now on, and measure how fast iteration then converges."""
        self.jacobians = [self.form.pattern.matrix(entries) for entries in linear.rate.T]
        error = self._modal(np.random.default_rng(0).standard_normal((self.form.space.size, len(self.a), 1)))
        for _ in range(4):
            previous = error / np.linalg.norm(error)
            error = previous - self._modal(self._applied(previous))
            self.contraction = float(np.linalg.norm(error))
            if self.contraction < _EXACT:
                break
        return self

    def solve(self, right: Array, boundary: Array, tolerance: float = np.inf) -> Array:
        result = self._lifted(boundary) if boundary.any() else np.zeros_like(right)
        for sweep in range(60):
            change = self._modal(right - self._applied(result) if sweep or boundary.any() else right)
            result += change
            left = self.contraction * np.linalg.norm(change)
            if self.contraction < _EXACT or left <= min(max(tolerance, 1e-12), 0.05) * np.linalg.norm(result):
                return result
        raise StepFailure("the state changes too much within one step")

    def _applied(self, stages: Array) -> Array:
        rates = [self.jacobians[j % len(self.jacobians)] @ stages[:, j] for j in range(len(self.a))]
        return (self.form.mass @ stages.reshape(len(stages), -1)).reshape(stages.shape) - self.a @ np.stack(
            rates, axis=1
        )

    def _modal(self, right: Array) -> Array:
        result, space = np.empty_like(right), self.form.space
        for number, block in enumerate(self.blocks):
            modes = along(block.analyse, space.tensor(number, right))
            solved = block.inverses @ modes.reshape(-1, *right.shape[1:])
            result[space.slices[number]] = along(block.synthesise, solved.reshape(modes.shape)).real.reshape(
                -1, *right.shape[1:]
            )
        return result

    def _lifted(self, boundary: Array) -> Array:
        """Weights that meet the boundary data, axis by axis. At a corner, the earlier axis has the last word."""
        form, data = self.form, boundary.reshape(len(boundary), -1)
        space, weights = form.space, np.zeros((form.space.size, data.shape[1]))
        for number, block in enumerate(self.blocks):
            for axis, (constraints, rows) in enumerate(zip(block.constraints, block.rows, strict=True)):
                if not constraints:
                    continue
                missing, fits = data - self.boundary @ weights, []
                regions = [form.system.constraints.items[index].region for index in constraints]
                for other, rule in enumerate(space.rules(number, regions[0])):
                    free, root = block.free[other] if other < axis else np.eye(rule.axis.size), np.sqrt(rule.weights)
                    fits.append(
                        np.linalg.pinv(rows)
                        if other == axis
                        else free @ np.linalg.pinv(root[:, None] * (rule.trial(0) @ free)) * root
                    )
                sides = [
                    missing[form.pattern.points[index]].reshape(*space.shape(regions[0]), -1) for index in constraints
                ]
                weights[space.slices[number]] += along(fits, np.concatenate(sides, axis=axis)).reshape(
                    -1, data.shape[1]
                )
        return weights.reshape(-1, *boundary.shape[1:])

    def _diagonalised(self, number: int, rate: Array) -> _Block:
        form, part = self.form, self.form.system.constraints
        space, own = form.space, form.pattern.pairs[number, number]
        sizes, start = [axis.size for axis in space.mesh], space.slices[number].start
        places = [np.unravel_index(index[own] - start, sizes) for index in (form.pattern.rows, form.pattern.columns)]
        mass, rate = form.mass_entries[own, 0], rate[own]
        constraints, rows, free, analyse, synthesise, spectra = ([] for _ in range(6))  # type: ignore[var-annotated]
        for axis, size in enumerate(sizes):
            on_axis = [
                i for i, term in enumerate(part.items) if term.region[axis] is not None and number in term.leading
            ]
            conditions = np.zeros((len(on_axis), size))
            for row, index in zip(conditions, on_axis, strict=True):
                rule = space.rules(number, part.items[index].region)[axis]
                for jet, slope in zip(part.unknowns[index], part.by_unknown[index]({}), strict=True):
                    row[rule.indices[0]] += slope * rule.values(len(jet.by))[0]
            basis = (
                scipy.linalg.null_space(conditions / np.abs(conditions).max(axis=1, keepdims=True))
                if on_axis
                else np.eye(size)
            )
            # The splines of an axis sum to one, so summing over the others leaves the matrices of this one.
            pairs = places[0][axis] * size + places[1][axis]
            weight, jacobian = (
                basis.T @ np.bincount(pairs, entries, size**2).reshape(size, size) @ basis / mass.sum()
                for entries in (mass, rate)
            )
            values, vectors = np.linalg.eig(np.linalg.solve(weight, jacobian))
            constraints.append(on_axis)
            rows.append(conditions)
            free.append(basis)
            analyse.append(np.linalg.solve(weight @ vectors, basis.T))
            synthesise.append(basis @ vectors)
            spectra.append(values)
        rates = reduce(np.add.outer, spectra).ravel() - (len(sizes) - 1) * rate.sum() / mass.sum()
        inverses = np.linalg.inv(np.eye(len(self.a)) - rates[:, None, None] * self.a) / mass.sum()
        return _Block(constraints, rows, free, analyse, synthesise, inverses)
