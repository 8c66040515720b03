"""One step on several axes: Newton's method with one Jacobian for all stages, and the tangent by iteration."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.grid.algebra import Stages, factorise
from numgp.engines.galerkin.grid.separable import separable_stages
from numgp.engines.galerkin.grid.weak_form import Linearisation, Sample, WeakForm
from numgp.engines.galerkin.step_formula import StepFormula
from numgp.inputs.latents import Columns

_EPSILON = np.finfo(float).eps


class Tolerances(NamedTuple):
    """The fields of `stepper.Precision`."""

    absolute: Array
    relative: float
    tangent: float
    patient: bool


class GridStep:
    """Takes steps on one mesh, and keeps the factorisation for as long as it stays exact."""

    def __init__(self, form: WeakForm) -> None:
        self.form = form
        self._starts = np.array([part.start for part in form.space.slices])
        self._measured = np.array([unknown.measured is not None for unknown in form.system.unknowns])
        self._key: tuple[StepFormula, float] | None = None
        self._linear: Linearisation
        self._a: Array
        self.stages: Stages
        self.sample: Sample

    def step(
        self,
        formula: StepFormula,
        time: float,
        dt: float,
        columns: Columns | None,
        states: Array,
        guess: Array,
        precision: Tolerances,
    ) -> Array:
        """The stages (size, stages, columns) from the past states (size, past, columns). Column 0 is the mean."""
        form, past = self.form, states[:, : formula.depth]
        carried = formula.p @ past
        right = (form.mass @ carried.reshape(len(past), -1)).reshape(carried.shape)
        if formula.uses_rates:
            before = form.sample(time - dt * np.arange(past.shape[1]), past[:, :, 0])
            right += dt * formula.q @ self._rates(before, past, columns) * form.space.evolves[:, None, None]

        self._newton(
            formula, dt, form.sample(time + dt * formula.c, guess), states[:, 0, :1], right[:, :, 0], columns, precision
        )
        mean = self.sample.weights[:, :, None]
        if columns is None:
            return mean
        right, boundary = right[:, :, 1:], form.forcing(form.system.constraints, self.sample, columns)
        if (
            stored := form.forcing(form.system.stored, self.sample.moved_to(mean[..., 0] - carried[..., 0]), columns)
        ) is not None:
            right = right - stored
        if (rate := form.forcing(form.system.rate, self.sample, columns)) is not None:
            right = right + self.mixed(rate)
        boundary = np.zeros((form.pattern.constraint_count, *right.shape[1:])) if boundary is None else -boundary
        values = np.concatenate([mean, self.stages.solve(right, boundary, precision.tangent)], axis=2)
        if not np.isfinite(values).all():
            raise StepFailure("the band is no longer finite")
        return values

    def mixed(self, rates: Array) -> Array:
        """dt Σ_j a_ij f_j on the blocks that evolve and f_i on the others, for rates (size, stages, k)."""
        evolves = self.form.space.evolves
        return self._a @ rates if evolves.all() else np.where(evolves[:, None, None], self._a @ rates, rates)

    def rounding(self) -> Array:
        """How far rounding errors in its residual move the last step, shape (size, 1)."""
        pattern, weights = self.form.pattern, np.abs(self.sample.weights[:, -1])
        reach = np.where(pattern.evolves, np.abs(self._a).sum(axis=1).max(), 1.0)
        sizes = (
            pattern.matrix(np.abs(self.form.mass_entries[:, 0]) + reach * np.abs(self._linear.rate[:, -1])) @ weights
        )
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(sizes), len(self._a), 1))
        boundary = np.zeros((pattern.constraint_count, len(self._a), 1))
        moved = self.stages.solve(10 * _EPSILON * sizes[:, None, None] * signs, boundary)
        return moved[:, np.abs(moved).sum(axis=(0, 2)).argmax()]

    def rate_operator(self, formula: StepFormula, time: float, state: Array) -> Callable[[Array], Array]:
        form, size = self.form, self.form.space.size
        linear = form.linearise(form.sample(np.array([time]), state))
        jacobian = form.pattern.matrix(linear.rate[:, 0] * form.pattern.evolves)
        inverse = factorise(form.pattern, form.mass_entries, linear, formula.a, np.ones(size))

        def operator(columns: Array) -> Array:
            boundary = np.zeros((form.pattern.constraint_count, 1, columns.shape[1]))
            return inverse.solve((jacobian @ columns)[:, None], boundary)[:, 0]

        return operator

    def _rates(self, sample: Sample, past: Array, columns: Columns | None) -> Array:
        """f and its tangent at the past states."""
        form, rates = self.form, np.empty_like(past)
        rates[:, :, 0] = form.rate(sample)
        if columns is not None:
            is_known = self._key is not None and form.system.has_fixed_operator
            entries = (self._linear if is_known else form.linearise(sample)).rate
            for index in range(past.shape[1]):
                rates[:, index, 1:] = form.pattern.matrix(entries[:, index % entries.shape[1]]) @ past[:, index, 1:]
            if (forcing := form.forcing(form.system.rate, sample, columns)) is not None:
                rates[:, :, 1:] += forcing
        return rates

    def _factorise(self, formula: StepFormula, dt: float, rough: bool) -> None:
        form = self.form
        if self._key == (formula, dt) and form.system.has_fixed_operator:
            return
        self._key = None
        self._linear, self._a = form.linearise(self.sample.averaged() if rough else self.sample), dt * formula.a
        scale = np.ones(len(self._starts))
        if len(scale) > 1 and not form.system.evolution.flow:
            weights = self.sample.weights
            scale = self._largest(weights - form.space.spread_out(weights[self._starts, 0])[:, None])
            scale += 1e-3 * self._largest(weights)
            scale = np.where(scale > 0, scale, scale.max() or 1.0)
        separable = separable_stages(form, self._linear, self._a)
        self.stages = separable or factorise(
            form.pattern, form.mass_entries, self._linear, self._a, form.space.spread_out(scale)
        )
        self._key = (formula, dt)

    def _largest(self, columns: Array) -> Array:
        return np.maximum.reduceat(np.abs(columns).max(axis=1), self._starts)

    def _newton(
        self,
        formula: StepFormula,
        dt: float,
        sample: Sample,
        old: Array,
        right: Array,
        columns: Columns | None,
        precision: Tolerances,
    ) -> None:
        """Leave the solution in `sample`, and in `stages` a factorisation that is fit for the tangent."""
        form, self.sample = self.form, sample
        kinked = form.system.has_kinks
        # Assembling costs so much that Newton's method makes do with one Jacobian for all stages.
        rough = not (form.system.is_linear or precision.patient or kinked)
        self._factorise(formula, dt, rough)
        previous, drift, age = np.inf, 0.0, 0
        for iteration in range(60 if precision.patient else 16 if rough else 25 if kinked else 10):
            weights = self.sample.weights
            residual = right - form.mass @ weights + self.mixed(form.rate(self.sample)[:, :, None])[:, :, 0]
            violation = form.violation(self.sample)
            if not (np.isfinite(residual).all() and np.isfinite(violation).all()):
                raise StepFailure("the equation or a boundary condition is not finite")
            tolerance = precision.relative if form.system.is_linear else np.inf if rough else 1e-2
            change = self.stages.solve(residual[:, :, None], -violation[:, :, None], tolerance)[:, :, 0]
            self.sample = self.sample.moved_to(weights + change)
            moved = self._largest(change)
            if not np.isfinite(moved).all():
                raise StepFailure("the solution is no longer finite")
            if form.system.is_linear:
                return

            whole = self._largest(self.sample.weights - old)
            allowed = np.maximum(precision.absolute, precision.relative * whole) + 50 * _EPSILON * self._largest(
                weights
            )
            size = self._excess(moved, allowed)
            ratio, drift, age = size / previous, drift + size, age + 1
            if kinked:
                # A small change may only have reached a kink. It counts once a new Jacobian finds much less to do.
                left = 0.0 if size == 0 else 1.0 if iteration and ratio < 0.1 else np.inf
            elif iteration:
                left = ratio / (1 - ratio) if ratio < 0.5 else 1.0
            else:
                # A first change with an exact Jacobian leaves an error of about its square, unless the equation
                # bends on a finer scale than the field varies.
                left = 1.0 if rough or not form.system.is_polynomial else min(1.0, 30 * size * precision.relative)
            is_close = size * left <= 1
            if is_close or (ratio > 0.25 and self._excess(moved, allowed + 10 * self._largest(self.rounding())) <= 1):
                if columns is not None and (rough or drift * precision.relative > precision.tangent):
                    self._linear = form.linearise(self.sample)
                    self.stages = self.stages.renewed(self._linear)
                return
            if ratio > 1 and age == 1 and not kinked:
                if not precision.patient:
                    break
                self.sample = self.sample.moved_to(weights + change / (2 * ratio))
            if kinked or ratio > (0.5 if rough else 0.25):
                self._factorise(formula, dt, rough)
                drift, age = 0.0, 0
            previous = size
        raise StepFailure("Newton's method does not converge")

    def _excess(self, moved: Array, allowed: Array) -> float:
        return float((moved / np.maximum(allowed, 1e-300))[self._measured].max())
