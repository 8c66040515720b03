"""The prior of all hyperparameters: independent Student distributions of their logarithms, by role."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.kernels import Kernel, RationalQuadratic

SCALES = {"lengthscale": 1.0, "amplitude": 1.0, "period": 2.0, "shape": 2.0, "rounding": 2.0, "noise": 1.2}
"""The scale of each role's logarithm. The box and the spread say more about the first two than about the others."""

_TAILS = 4  # degrees of freedom: a value that is 100 times off costs only 5 in log probability
_TYPICAL_NOISE = 0.3  # of the readings' spread: few readings are rather taken to be noisy than exact
_NOISE_REACH = (1e-7, 30.0)  # in spreads: from below the accuracy of exact data to readings that say nothing
_ROUNDING = 0.2  # of the spacing of the readings
_ALPHAS = np.log([0.5, 50])  # Below, a rational quadratic is a spike on a constant; above, nothing changes any more.
_MOST_CYCLES = 20  # of a period that is not given, across the box
_NEAR_PERIODS = np.arange(-15, 16) / 100  # a guess may be 15% off; a step slips by a third of a cycle in 30


@dataclass(frozen=True, eq=False)
class Hyperprior:
    """The prior of theta (p,), the logarithms of positive hyperparameters. `a + b` is that of both, a's first.

    Entry i is Student about `centres[i]`, with the scale of `roles[i]`, within `bounds[i]`. A length scale l has the
    further factor exp(-(floor / l)²), where `floors` holds log(floor), or -inf. `start` is where training begins.
    """

    roles: Array
    centres: Array
    bounds: Array
    floors: Array
    start: Array

    @classmethod
    def of_kernel(cls, kernel: Kernel, box: Array, spread: float, count: int | None = None) -> Hyperprior:
        """For the `parameters` of `kernel.scaled_to(box, spread)`, with a (d, 2) box and the field's typical size.

        With a `count` of readings, length scales below their spacing are unlikely: they pass noise off as signal.
        """
        scaled = kernel.scaled_to(box, spread)
        roles, start = np.array(scaled.roles, str), scaled.parameters
        centres, bounds = scaled.typical_parameters(box, spread), scaled.bounds(box, spread)
        # What was left unset follows the box.
        open_periods = (roles == "period") & (kernel.scaled_to(2 * box, spread).parameters != start)
        bounds[open_periods, 0] = centres[open_periods] - np.log(2 * _MOST_CYCLES)
        if isinstance(scaled, RationalQuadratic) and len(start):
            bounds[-1] = min(start[-1], _ALPHAS[0]), max(start[-1], _ALPHAS[1])
        floors = np.full(len(roles), -np.inf)
        if count is not None:
            # In typical length scales, which are a quarter of the box. Those themselves stay likely for any count.
            spacing = min(4 * (count + 1) ** (-1 / len(box)), 0.5)
            floors = np.where(roles == "lengthscale", centres + np.log(spacing), floors)
            bounds[:, 0] = np.where(roles == "lengthscale", np.minimum(bounds[:, 0], floors), bounds[:, 0])
            # The readings cannot tell finer roundings apart, which would only widen the band of a slope without end.
            centres = centres + (roles == "rounding") * np.log(_ROUNDING * spacing)
            bounds[roles == "rounding", 0] = centres[roles == "rounding"] - np.log(2)
        return cls(roles, centres, bounds, floors, start)

    @classmethod
    def of_noises(cls, spreads: Sequence[float] | Array) -> Hyperprior:
        """For the noise's standard deviation in sets of readings, each of which varies by its spread."""
        reach = (_NOISE_REACH[0] / _TYPICAL_NOISE, _NOISE_REACH[1] / _TYPICAL_NOISE)
        return cls.of_sizes("noise", _TYPICAL_NOISE * np.asarray(spreads, float), reach)

    @classmethod
    def of_sizes(
        cls, role: str, typical: Sequence[float] | Array, reach: tuple[float, float] = (1e-4, 1e3)
    ) -> Hyperprior:
        """For further positive numbers, each of which may lie between the factors `reach` times its typical value."""
        centres = np.log(np.asarray(typical, float))
        bounds = centres[:, None] + np.log(reach)
        return cls(np.full(len(centres), role), centres, bounds, np.full(len(centres), -np.inf), centres)

    @classmethod
    def joint(cls, parts: Iterable[Hyperprior]) -> Hyperprior:
        """The prior of all the parts' hyperparameters, in their order. There may be none."""
        parts = [cls.of_sizes("shape", []), *parts]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __add__(self, other: Hyperprior) -> Hyperprior:
        return Hyperprior.joint([self, other])

    def __len__(self) -> int:
        return len(self.roles)

    @cached_property
    def scales(self) -> Array:
        return np.array([SCALES[role] for role in self.roles])

    def penalty(self, theta: Array) -> Any:
        """-log p(theta) up to a constant, for theta (p,) or for each row of (s, p)."""
        student = (_TAILS + 1) / 2 * np.log1p(((theta - self.centres) / self.scales) ** 2 / _TAILS)
        return (student + np.exp(2 * (self.floors - theta))).sum(axis=-1)

    def penalty_slope(self, theta: Array) -> Array:
        offset = theta - self.centres
        return (_TAILS + 1) * offset / (_TAILS * self.scales**2 + offset**2) - 2 * np.exp(2 * (self.floors - theta))

    def penalty_curvature(self, theta: Array) -> Array:
        """Of the parabola about the centre that has the penalty's slope. Unlike the penalty's own, it is positive."""
        student = (_TAILS + 1) / (_TAILS * self.scales**2 + (theta - self.centres) ** 2)
        return student + 4 * np.exp(2 * (self.floors - theta))

    def select(self, mask: Array) -> Hyperprior:
        """The prior of some of the hyperparameters."""
        return Hyperprior(*(getattr(self, field.name)[mask] for field in fields(self)))

    def clip(self, theta: Array) -> Array:
        return np.clip(theta, *self.bounds.T)

    def starting_at(self, theta: Array) -> Hyperprior:
        return replace(self, start=self.clip(theta))

    def ladder(self, theta: Array, **factors: Sequence[float] | Array) -> Array:
        """Rows of theta with the hyperparameters of each named role times each of its factors, in all combinations."""
        masks = np.array([self.roles == role for role in factors])
        logs = [np.log(values) if mask.any() else [0.0] for values, mask in zip(factors.values(), masks, strict=True)]
        return self.clip(theta + np.array(list(itertools.product(*logs))) @ masks)

    def scan(self, rungs: float = 4, noises: Sequence[float] = (1.5, 0.5, 0.1, 1e-3)) -> Array:
        """Starts (s, p) for training: the given one; a faint field; and length scales that halve about `rungs` times
        from the width of the box. Each is tried with the starting noises times `noises`."""
        typical = np.where((self.roles == "period") | (self.roles == "noise"), self.start, self.centres)
        if (is_length := self.roles == "lengthscale").any():
            # Length scales that are given keep their ratios.
            offsets = (self.start - self.centres)[is_length]
            typical[is_length] += offsets - offsets.min()
        faint = self.ladder(typical, amplitude=[0.25], noise=[3 if len(noises) > 1 else 1])
        lengths = self.ladder(typical, lengthscale=0.5 ** np.arange(-1, rungs - 0.5), noise=noises)
        return np.vstack([self.ladder(self.start, noise=noises), faint, lengths])

    def finer_scan(self, theta: Array, size: float, rungs: float) -> Array:
        """Starts that take for signal what theta leaves over, of this size: with less noise, each term of the kernel in
        turn has length scales that halve about `rungs` times, and its own amplitude or that size."""
        quiet, is_length = self.ladder(theta, noise=[0.2])[0], self.roles == "lengthscale"
        terms = np.cumsum(self.roles == "amplitude") - (self.roles == "amplitude")
        starts = []
        for term, rung in itertools.product(np.unique(terms[is_length]), np.arange(1, rungs)):
            short = np.where(is_length & (terms == term), self.centres - rung * np.log(2), quiet)
            starts += [short, np.where((self.roles == "amplitude") & (terms == term), np.log(size), short)]
        return np.array([quiet, *starts])

    def period_scan(self) -> Array:
        """The start with other periods: those that were not given at even frequencies, so close that none is missed, or
        else those that were given a little longer and shorter."""
        is_period = self.roles == "period"
        is_open = is_period & (self.bounds[:, 0] < self.centres - np.log(_MOST_CYCLES))
        if is_open.any():
            return self.start - np.log(np.arange(0.6, _MOST_CYCLES, 0.08))[:, None] * is_open
        return self.start + _NEAR_PERIODS[:, None] * is_period if is_period.any() else self.start[None]
