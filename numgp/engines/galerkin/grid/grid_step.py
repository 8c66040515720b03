"""One step on several axes. Its equations are only ever applied, and a preconditioner turns residuals into corrections.

The columns of the band go through the same iteration, a few at a time and on all cores.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.grid.account import Account
from numgp.engines.galerkin.grid.equations import StageEquations, mix_rates
from numgp.engines.galerkin.grid.operators import Operator
from numgp.engines.galerkin.grid.stages import Preconditioners, Stages
from numgp.engines.galerkin.grid.weak_form import Sample, WeakForm
from numgp.engines.galerkin.step_formula import StepFormula
from numgp.inputs.latents import Columns
from numgp.threads import in_parallel

_EPSILON = np.finfo(float).eps
# A preconditioner that leaves this share of any error is the solver itself.
_EXACT = 1e-9
# The numbers in the stages of the columns that go together. Their work then stays in the processor's cache.
_TOGETHER = 40_000
# Of a column's size. A column that hardly changes in a step is solved as if it had changed so much.
_LEAST_CHANGE = 0.05
# A block of a column that is this share of the others, in units of the tolerance, is solved no further.
_FAINT = 0.01
# Of what Newton's method may leave. A linear run often errs by far less than it may, and its band should show that.
_LINEAR = 0.03


class Tolerances(NamedTuple):
    """The fields of `stepper.Precision`."""

    absolute: Array
    relative: float
    tangent: float
    patient: bool


class GridStep:
    """Takes the steps of some blocks on one mesh, and takes the stages of all others as they stand."""

    def __init__(self, form: WeakForm, account: Account) -> None:
        self.form, self.preconditioners = form, Preconditioners(form, account)
        unknowns, self._is_own = form.system.unknowns, np.isin(range(len(form.space.slices)), form.terms.rows)
        is_measured = np.array([unknown.measured is not None for unknown in unknowns]) & self._is_own
        self._is_judged = is_measured if is_measured.any() else self._is_own
        # The error of a stream function is measured in its gradient.
        interval = min(np.median(axis.widths) for axis in form.space.mesh)
        self._lengths = np.array([interval if unknown.measured else 1.0 for unknown in unknowns])
        self._iterations = 0
        self._noise: Callable[[], Array]

    def step(
        self,
        formula: StepFormula,
        time: float,
        dt: float,
        columns: Columns | None,
        states: Array,
        stages: Array,
        precision: Tolerances,
    ) -> None:
        """Fill the stages (size, stages, columns) from the past states (size, past, columns), and from a guess."""
        form, space, a, past = self.form, self.form.space, dt * formula.a, states[:, : formula.depth]
        old = space.rows_of(past[:, :, 0])
        before = form.sample(time - dt * np.arange(formula.depth), old)
        right = form.mass(formula.p @ old)
        if formula.uses_rates:
            right += self._evolving(dt * formula.q @ form.rate(before))
        guess = form.sample(time + dt * formula.c, space.rows_of(stages[:, :, 0]))
        self.preconditioners.begin(guess, a, not precision.patient)
        precision = precision._replace(absolute=precision.absolute * self._lengths)
        account, self._iterations = self.preconditioners.account, 0
        try:
            sample = guess.moved_to(self._mean(guess, a, right, old[0], precision)[0])
        except StepFailure:
            account.refuse(dt)
            raise
        account.accept(dt, self._iterations)
        stages[:, :, 0] = space.columns_of(sample.weights)
        if columns is None:
            return
        linear = StageEquations.about(sample, a)
        earlier = Operator(form.space, form.linearise(before).rate) if formula.uses_rates else None
        stored = sample.moved_to(sample.weights - formula.p @ old)

        def solve_columns(part: slice, preconditioner: Stages) -> None:
            """Some of the columns after the mean's."""
            own, some = slice(part.start + 1, part.stop + 1), columns.part(part)
            carried = space.rows_of(past[:, :, own])
            right = form.mass(formula.p @ carried) - form.forcing(form.terms.stored, stored, some)
            if np.ndim(forcing := form.forcing(form.terms.rate, sample, some)):
                right += mix_rates(form, a, forcing)
            if earlier:
                right += self._evolving(
                    dt * formula.q @ (earlier(carried) + form.forcing(form.terms.rate, before, some))
                )
            equations = linear.with_forcing(right, form.side_forcing(sample, some))
            start = carried[:, :1].repeat(len(a), axis=1) if self._is_own[0] else space.rows_of(stages[:, :, own])
            allowed = partial(self._allowed_in_columns, start, a, precision)
            stages[:, :, own] = space.columns_of(equations.solve(preconditioner, start, allowed))

        count = -(-columns.count * sample.weights.size // _TOGETHER)
        count = min(columns.count, count + count % 2 * (count > 1))
        cuts = (np.arange(count + 1) * columns.count // count).tolist()
        parts = list(map(slice, cuts[:-1], cuts[1:]))
        self.preconditioners.attempt(
            lambda chosen: list(in_parallel([partial(solve_columns, part, chosen) for part in parts])), columns.count
        )
        if not np.isfinite(stages[:, -1].sum()):
            raise StepFailure("the band is no longer finite")

    def rounding(self) -> Array:
        """How far rounding errors in its residual move the last step, shape (size, 1)."""
        noise = self.form.space.columns_of(self._noise()[0])
        return noise[:, [np.abs(noise).sum(axis=0).argmax()]]

    def rate_operator(self, formula: StepFormula, time: float, state: Array) -> Callable[[Array], Array]:
        sample = self.form.sample(np.array([time]), state.T)
        linear = StageEquations.about(sample, formula.a)
        self.preconditioners.begin(sample, formula.a, can_shorten=False)

        def operator(columns: Array) -> Array:
            rows = np.ascontiguousarray(columns.T)[:, None]
            equations = replace(linear, right=self._evolving(linear.rate(rows)))
            allowed = partial(self._allowed_in_columns, 0 * rows, formula.a, Tolerances(np.zeros(1), 0.0, 1e-6, True))
            solve = partial(equations.solve, start=0 * rows, allowed=allowed)
            return self.preconditioners.attempt(solve)[:, 0].T

        return operator

    def _evolving(self, rates: Array) -> Array:
        return rates * self.form.space.per_weight([unknown.evolves for unknown in self.form.system.unknowns])

    def _mean(self, guess: Sample, a: Array, right: Array, old: Array, precision: Tolerances) -> Array:
        """Shape (1, stages, size)."""
        form, space, start = self.form, self.form.space, guess.weights[None]

        def rate(rows: Array) -> Array:
            self._iterations += 1
            return form.rate(guess.moved_to(rows[0]))[None]

        equations = StageEquations(form, a, right, rate, lambda rows: form.violation(guess.moved_to(rows[0])))

        def allowed(rows: Array) -> Array:
            limits = np.maximum(precision.absolute, precision.relative * space.largest(rows - old))
            limits *= _LINEAR if form.terms.is_linear and not precision.patient else 1
            return self._for_all(limits + 50 * _EPSILON * space.largest(rows), a)

        def solve(stages: Stages) -> Array:
            if form.terms.is_fixed and stages.origin.is_exact is None:
                stages.origin.is_exact = StageEquations.about(guess, a).left_by(stages) < _EXACT
            rows = equations.solve(stages, start, allowed)
            self._noise = partial(equations.noise, stages, rows)
            return rows

        if form.terms.is_linear or not (precision.patient or form.system.has_kinks):
            return self.preconditioners.attempt(solve)
        return self._by_newton(equations, guess, allowed, precision.patient)

    def _by_newton(
        self, equations: StageEquations, sample: Sample, allowed: Callable[[Array], Array], is_patient: bool
    ) -> Array:
        """With a new Jacobian at each iterate, for a far guess, or for a kink that an old one would hide."""
        form, rows, previous = self.form, sample.weights[None], np.inf
        kinked = form.system.has_kinks
        for iteration in range(60 if is_patient else 25):
            if iteration:
                self.preconditioners.renew(sample := sample.moved_to(rows[0]))
            if not np.isfinite(right := equations.residual(rows)).all():
                raise StepFailure("the equation or a boundary condition is not finite")
            inner = StageEquations.about(sample, equations.a).with_forcing(right, equations.violation(rows))
            enough = partial(_enough, form, allowed(rows))
            change = self.preconditioners.attempt(partial(inner.solve, start=np.zeros(rows.shape), allowed=enough))
            assert self.preconditioners.current is not None
            self._noise = partial(equations.noise, self.preconditioners.current, rows + change)
            moved, limits = form.space.largest(change), np.maximum(allowed(rows + change), 1e-300)
            size = float((moved / limits).max())
            ratio, previous = size / previous, size
            # A small change may only have reached a kink. It counts once a new Jacobian finds much less to do.
            left = (1.0 if ratio < 0.1 and iteration else np.inf) if kinked else min(1.0, 2 * ratio or 1.0)
            if not size or size * left <= 1:
                return rows + change
            if ratio > 0.25 and np.all(moved <= limits + form.space.largest(self._noise())):
                return rows + change
            rows = rows + change / (2 * ratio if ratio > 1 and not kinked else 1)
        raise StepFailure("Newton's method does not converge")

    def _allowed_in_columns(self, start: Array, a: Array, precision: Tolerances, rows: Array) -> Array:
        space, units = self.form.space, np.where(precision.absolute > 0, precision.absolute, 1.0)
        sizes = np.maximum(space.largest(rows - start), _LEAST_CHANGE * space.largest(rows)) * self._is_judged
        sizes = np.maximum(sizes, _FAINT * units * (sizes / units).max(axis=1, keepdims=True))
        return self._for_all(precision.tangent * sizes, a)

    def _for_all(self, limits: Array, a: Array) -> Array:
        """From the limits (k, blocks) of those that are judged. A rate and a mean flow count by what they move."""
        system, limits = self.form.system, np.where(self._is_judged, limits, np.inf)
        for name, rate in system.evolution.velocities.items():
            limits[:, system.index[rate]] = limits[:, system.index[name]] / max(np.abs(a).max(), 1e-100)
        for (_, stream, _), *means in map(system.blocks.outputs.__getitem__, system.evolution.flow):
            limits[:, [block for _, block, _ in means]] = limits[:, [stream]] / self._lengths[stream]
        return limits


def _enough(form: WeakForm, limits: Array, change: Array) -> Array:
    """What a change of Newton's method may err by: a hundredth of itself, or a part of what its result may."""
    return np.maximum(0.01 * form.space.largest(change), 0.1 * limits)
