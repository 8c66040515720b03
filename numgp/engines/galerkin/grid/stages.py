"""Which preconditioner serves a step: the modes, unless a factorisation would cost less than they waste.

Work is counted in iterations of one column, so that the choice is the same on every machine.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.grid.anderson import Unsettled
from numgp.engines.galerkin.grid.direct import DirectStages
from numgp.engines.galerkin.grid.pattern import Pattern
from numgp.engines.galerkin.grid.separable import ModalStages, NotSeparable, Separation
from numgp.engines.galerkin.grid.weak_form import Linearisation, Sample, WeakForm

T = TypeVar("T")
Stages = ModalStages | DirectStages

# The weights whose factors fill a few gigabytes, by the number of axes.
_MOST_FACTORISED = {2: 80_000, 3: 9_000}
# A factorisation of 700 weights costs about 100 iterations, and that grows with this power of the weights.
_GROWTH = {2: 1.3, 3: 1.7}
# What a column costs with factors at hand, if they are exact and if not. Exact ones also serve several steps.
_WITH_FACTORS, _REUSED = {True: 5, False: 25}, 3
# An iteration that needs more than this is better off with a shorter step, whatever factors would cost.
_MOST_PATIENCE = 1000
# Factors serve steps that are so many times longer or shorter.
_STRETCH = 1.7
# After a step whose iteration has failed, the next keep to this share of it. That limit recovers by a factor with each
# step, and faster while they take fewer iterations than the last figure.
_SHORT_OF_FAILURE, _RECOVERY, _EASY = 0.6, 1.03, 12
# By less, longer steps would not repay their factors.
_HELD_BACK = 5
# In factorisations.
_DEBT = 2


_TOO_MIXED = (
    "a side condition changes its kind along the side, or joins fields as equals. That takes a factorisation, which "
    f"holds {_MOST_FACTORISED[2]:,} weights on two axes or {_MOST_FACTORISED[3]:,} on three"
)


class NeedsSplines(Exception):
    """The step should be factorised, and only splines make its matrices sparse."""


@dataclass
class Account:
    """What a run carries from mesh to mesh: the `credit` that factors would have saved, or have saved.

    `pace` is the work of the modes for a unit of time, and `unpaid` their work on the trials since the last step.
    The next step should not be above the `longest`. If that `holds_back` the run, all work of the modes is waste.
    """

    credit: float = 0.0
    pace: float = 0.0
    unpaid: float = 0.0
    longest: float = math.inf
    holds_back: bool = False
    is_factorising: bool = False

    def limit(self, wanted: float) -> float:
        self.holds_back = wanted > _HELD_BACK * self.longest
        return min(wanted, self.longest)

    def refuse(self, dt: float) -> None:
        self.longest = _SHORT_OF_FAILURE * dt

    def accept(self, dt: float, iterations: int) -> None:
        easy = _EASY + _WITH_FACTORS[False] * self.is_factorising
        self.longest = max(_RECOVERY * self.longest, dt * easy / max(iterations, 1))


class Preconditioners:
    """`current` is that of the step that has begun, once there is one."""

    def __init__(self, form: WeakForm, account: Account) -> None:
        self.form, self.account, axes = form, account, len(form.space.mesh)
        self.size = sum(form.space.slices[row].stop - form.space.slices[row].start for row in form.terms.rows)
        self.price = max(40.0, 100 * (self.size / 700) ** _GROWTH[axes] / (_REUSED if form.terms.is_fixed else 1))
        # A pressure always separates.
        self._can_factorise = self.size <= _MOST_FACTORISED[axes] and 0 in form.terms.rows
        self.current: Stages | None = None
        self._a, self._can_shorten, self._separates = np.empty((0, 0)), False, True
        self._separation: Separation | None = None
        self._pattern: Pattern | None = None
        self._factorised: tuple[Array, DirectStages] | None = None
        self._ladder: Iterator[Stages]

    def begin(self, sample: Sample, a: Array, can_shorten: bool) -> None:
        """For a step near this state, with the tableau times the step `a`."""
        account, is_kept = self.account, self.form.terms.is_fixed and np.array_equal(self._a, a)
        if isinstance(self.current, DirectStages):
            account.credit += account.pace * np.abs(self._a).sum()
        elif self.current:
            account.pace, account.unpaid = account.unpaid / (np.abs(self._a).sum() or np.inf), 0.0
            is_kept &= not self._can_afford
        # Credit that is never spent would keep factors in use long after they have ceased to pay.
        account.credit = min(account.credit, 4 * self.price)
        self._a, self._can_shorten = a, can_shorten
        self.current, self._ladder = (
            self.current if is_kept else None,
            self._made(sample, not (is_kept and self.current)),
        )

    def renew(self, sample: Sample) -> None:
        """For the same step near another state."""
        self.current, self._ladder = None, self._made(sample, isinstance(self.current, ModalStages))

    def attempt(self, task: Callable[[Stages], T], columns: int = 1) -> T:
        """With the current one, and then with ever dearer ones."""
        failure = StepFailure(_TOO_MIXED)
        while stages := self.current or next(self._ladder, None):
            self.current = stages
            try:
                result = task(stages)
            except Unsettled as unsettled:
                self.current, failure = None, unsettled
                self._book(stages, 0)
            else:
                self._book(stages, columns * _WITH_FACTORS[self.form.terms.is_fixed])
                return result
        raise failure

    def patience_with(self, stages: Stages) -> int:
        if isinstance(stages, DirectStages):
            return _WITH_FACTORS[False]
        return int(min(self.price, _MOST_PATIENCE)) + 1 if self._can_factorise else _MOST_PATIENCE

    @property
    def _can_afford(self) -> bool:
        """Steps take a few factorisations to grow, so those that are under way may run into debt."""
        return self._can_factorise and self.account.credit >= self.price * (
            -_DEBT if self.account.is_factorising else 1
        )

    def _book(self, stages: Stages, with_factors: int) -> None:
        """Enter the work of the modes on a task that would have cost so much with factors."""
        self.account.is_factorising = isinstance(stages, DirectStages)
        if isinstance(stages, ModalStages):
            account, work = self.account, sum(stages.work)
            account.credit, account.unpaid = (
                max(min(account.credit, 0.0), account.credit + work - with_factors * (not account.holds_back)),
                account.unpaid + work,
            )
            account.pace = max(account.pace, work / (np.abs(self._a).sum() or np.inf))
            stages.work.clear()

    def _made(self, sample: Sample, tries_modes: bool) -> Iterator[Stages]:
        form, a = self.form, self._a
        linear = form.linearise(sample.averaged())
        if not all(np.isfinite(item.slope).all() for part in linear for item in part):
            raise StepFailure("the equation or a boundary condition is not finite")
        if tries_modes and not self._can_afford and (separation := self._separated(linear)):
            yield ModalStages(separation, linear, a)
            if self._can_shorten and not self._can_afford:
                return
        if self._factorised and not form.terms.is_fixed and self._is_near(self._factorised[0]):
            yield self._factorised[1]
        if self._can_factorise and form.space.waves:
            raise NeedsSplines
        if self._can_factorise:
            self._pattern = self._pattern or Pattern(form.space, [*form.mass.couplings, *linear.rate])
            self._factorised, self.account.credit = None, max(self.account.credit, -_DEBT * self.price) - self.price
            self._factorised = a, DirectStages(form, self._pattern, linear, a, self._scales(sample.weights))
            yield self._factorised[1]

    def _is_near(self, a: Array) -> bool:
        """Whether factors for that step may serve this one."""
        lengths = sorted(np.abs(item).max() for item in (a, self._a))
        return a.shape == self._a.shape and lengths[1] <= _STRETCH * lengths[0]

    def _separated(self, linear: Linearisation) -> Separation | None:
        if self._separates and not self._separation:
            try:
                self._separation = Separation(self.form, linear)
            except (NotSeparable, np.linalg.LinAlgError):
                self._separates = False
        return self._separation

    def _scales(self, weights: Array) -> Array:
        """How much each block varies. The mean flows share their conditions with the stream function, as equals."""
        space = self.form.space
        if self.form.system.evolution.flow:
            return np.ones(len(space.slices))
        firsts = space.spread_out(weights[0, [part.start for part in space.slices]])
        scales = space.largest(weights - firsts) + 1e-3 * space.largest(weights)
        return np.where(scales > 0, scales, scales.max() or 1.0)
