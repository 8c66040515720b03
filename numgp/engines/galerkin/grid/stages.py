"""Which preconditioner serves a step: the modes, unless a factorisation would cost less than they waste."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from numgp.arrays import Array, T
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.grid.account import Account
from numgp.engines.galerkin.grid.anderson import Unsettled
from numgp.engines.galerkin.grid.direct import DirectStages
from numgp.engines.galerkin.grid.pattern import Pattern
from numgp.engines.galerkin.grid.separable import ModalStages, NotSeparable, Separation
from numgp.engines.galerkin.grid.weak_form import Linearisation, Sample, WeakForm

Stages = ModalStages | DirectStages

# The weights whose factors fill a few gigabytes, by the number of axes.
_MOST_FACTORISED = {2: 80_000, 3: 9_000}
# A factorisation of 700 weights costs about 100 iterations, and that grows with this power of the weights.
_GROWTH = {2: 1.3, 3: 1.7}
# What a column costs with factors at hand, if they are exact and if not. Exact ones also serve several steps.
_WITH_FACTORS, _REUSED = {True: 5, False: DirectStages.patience}, 3
# An iteration that needs more than this is better off with a shorter step, whatever factors would cost.
_MOST_PATIENCE = 1000
# Factors serve steps that are so many times longer or shorter.
_STRETCH = 1.7

_TOO_MIXED = (
    "a side condition changes its kind along the side, or joins fields as equals. That takes a factorisation, which "
    f"holds {_MOST_FACTORISED[2]:,} weights on two axes or {_MOST_FACTORISED[3]:,} on three"
)


class NeedsSplines(Exception):
    """The step should be factorised, and only splines make its matrices sparse."""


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
        self._untried: Iterator[Stages]

    def begin(self, sample: Sample, a: Array, can_shorten: bool) -> None:
        """For a step near this state, with the tableau times the step `a`."""
        if self.current:
            self.account.close_step(np.abs(self._a).sum(), self.price)
        is_dear = isinstance(self.current, ModalStages) and self._can_afford
        kept = self.current if self.form.terms.is_fixed and np.array_equal(self._a, a) and not is_dear else None
        self._a, self._can_shorten = a, can_shorten
        self.current, self._untried = kept, self._candidates(sample, tries_modes=kept is None)

    def renew(self, sample: Sample) -> None:
        """For the same step near another state."""
        self.current, self._untried = None, self._candidates(sample, isinstance(self.current, ModalStages))

    def attempt(self, task: Callable[[Stages], T], columns: int = 1) -> T:
        """With the current one, and then with ever dearer ones."""
        failure = StepFailure(_TOO_MIXED)
        while stages := self.current or next(self._untried, None):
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

    @property
    def _can_afford(self) -> bool:
        return self._can_factorise and self.account.can_afford(self.price)

    def _book(self, stages: Stages, with_factors: int) -> None:
        self.account.is_factorising = isinstance(stages, DirectStages)
        if isinstance(stages, ModalStages):
            self.account.book(sum(stages.work), with_factors, np.abs(self._a).sum())
            stages.work.clear()

    def _candidates(self, sample: Sample, tries_modes: bool) -> Iterator[Stages]:
        form, a = self.form, self._a
        linear = form.linearise(sample.averaged())
        if not all(np.isfinite(item.slope).all() for part in linear for item in part):
            raise StepFailure("the equation or a boundary condition is not finite")
        if tries_modes and not self._can_afford and (separation := self._find_separation(linear)):
            patience = int(min(self.price, _MOST_PATIENCE)) + 1 if self._can_factorise else _MOST_PATIENCE
            yield ModalStages(separation, linear, a, patience)
            if self._can_shorten and not self._can_afford:
                return
        if self._factorised and not form.terms.is_fixed and self._is_near(self._factorised[0]):
            yield self._factorised[1]
        if self._can_factorise and form.space.waves:
            raise NeedsSplines
        if self._can_factorise:
            self._pattern = self._pattern or Pattern(form.space, [*form.mass.couplings, *linear.rate])
            self._factorised = None
            self.account.spend(self.price)
            self._factorised = a, DirectStages(form, self._pattern, linear, a, self._scales(sample.weights))
            yield self._factorised[1]

    def _is_near(self, a: Array) -> bool:
        """Whether factors for that step may serve this one."""
        lengths = sorted(np.abs(item).max() for item in (a, self._a))
        return a.shape == self._a.shape and lengths[1] <= _STRETCH * lengths[0]

    def _find_separation(self, linear: Linearisation) -> Separation | None:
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
        firsts = space.per_weight(weights[0, [part.start for part in space.slices]])
        scales = space.largest(weights - firsts) + 1e-3 * space.largest(weights)
        return np.where(scales > 0, scales, scales.max() or 1.0)
