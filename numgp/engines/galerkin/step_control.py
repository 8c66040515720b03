"""Who chooses the next step."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import MAX_STEPS, StepFailure
from numgp.engines.galerkin.log import Log
from numgp.engines.galerkin.step_formula import UnevenBdf
from numgp.problem.survey import Survey
from numgp.schemes import Multistep, Scheme

# An estimate of the error is not true any further.
_MOST_GROWTH = 4.0
# A front that crosses a thousand intervals in one step takes about so many.
_MOST_RETREATS = 100
# Of a given step. A dose lasts 1e-9 of a run, which has a million steps at most.
_INSTANT = 2e-3


@dataclass(frozen=True)
class FreeSteps:
    """Steps that follow the tolerance, up to the `longest` that is stable."""

    longest: float = math.inf


@dataclass(frozen=True)
class GivenStep:
    """The user's step, whose error is exempt from the tolerance."""

    dt: float


@dataclass(frozen=True)
class RepeatedSteps:
    """The steps of an earlier run, which are halved where they fail."""

    log: Log


StepRule = FreeSteps | GivenStep | RepeatedSteps


def step_control(
    rule: StepRule, scheme: Scheme, tolerance: float, span: tuple[float, float], seen: Survey, inertia: float
) -> StepQueue | AdaptiveSteps:
    """The control of one run. `seen` surveys the known functions in time."""
    if isinstance(rule, RepeatedSteps):
        return StepQueue(rule.log.steps, rule.log.ends, is_rigid=False)
    if isinstance(rule, GivenStep):
        return _even_steps(rule.dt, span, seen.jumps)
    if isinstance(scheme, UnevenBdf):
        return AdaptiveSteps(span, rule.longest, seen, inertia, scheme.MOST_GROWTH)
    if not isinstance(scheme, Multistep):
        return AdaptiveSteps(span, rule.longest, seen, inertia, _MOST_GROWTH)
    # The steps of a multistep scheme must be equal. This guess shrinks as the check of the run demands.
    duration = span[1] - span[0]
    step = min(duration * min(1 / 32, tolerance ** (1 / (scheme.order + 1))), rule.longest)
    step = min(step, np.diff(seen.breaks).min() / 4, np.diff(seen.jumps).min(initial=np.inf) / 4)
    return _even_steps(duration / math.ceil(duration / step), span, seen.jumps)


def _even_steps(dt: float, span: tuple[float, float], jumps: Array) -> StepQueue:
    """A dose is an instant to such steps, and would fall between their stages. So it gets a step of its own."""
    (start, end), duration = span, span[1] - span[0]
    count = max(1, math.ceil(duration / dt - 1e-6))
    if count > MAX_STEPS:
        raise StepFailure(f"rtol would take more than {MAX_STEPS:,} steps of this scheme")
    steps = np.full(count, dt)
    if abs(duration / dt - count) > 1e-6:
        steps[-1] = duration - (count - 1) * dt
    ends, edges, gap = np.append(start + dt * np.arange(1, count), end), np.union1d(start, jumps), _gap(span)
    if (is_instant := np.diff(edges) < _INSTANT * dt).any():
        first, last = edges[:-1][is_instant], edges[1:][is_instant]
        nearest = np.searchsorted(last + _INSTANT * dt, ends[:-1])
        is_apart = ends[:-1] < np.append(first - _INSTANT * dt, np.inf)[nearest]
        cuts = np.union1d(first, last)
        ends = np.union1d(
            ends[np.append(is_apart, True)], cuts[(start < cuts - 8 * gap) & (cuts + 8 * gap < end)] - gap
        )
        steps = np.diff(ends, prepend=start)
    return StepQueue(steps.tolist(), ends.tolist(), is_rigid=True)


def _gap(span: tuple[float, float]) -> float:
    """A step stops so far before a jump, so that no stage sees both sides."""
    return 8 * math.ulp(max(map(abs, span)))


class StepQueue:
    """Steps that are known beforehand. A step that `is_rigid` cannot be shortened."""

    def __init__(self, steps: Sequence[float], ends: Sequence[float], is_rigid: bool) -> None:
        self._queue = list(zip(steps, ends, strict=True))[::-1]
        self._shortest, self.is_rigid = 1e-3 * min(steps), is_rigid

    def propose(self, time: float) -> tuple[float, float]:
        """The next step, and its end."""
        return self._queue[-1]

    def shorten(self, factor: float) -> bool:
        step, end = self._queue[-1]
        self._queue[-1:] = [(step / 2, end), (step / 2, end - step / 2)]
        return not self.is_rigid and step > self._shortest

    def advance(self, factor: float) -> None:
        self._queue.pop()


class AdaptiveSteps:
    """Steps that follow the error estimate, stop at each jump of a known function, and pass over no pulse in it.

    A step stays as it is unless it could grow by the factor `inertia`, and never grows by more than `growth`.
    """

    is_rigid = False

    def __init__(self, span: tuple[float, float], longest: float, seen: Survey, inertia: float, growth: float) -> None:
        self._growth = growth
        self._origin, self._duration = span[0], span[1] - span[0]
        self._step, self._shortest, self._longest = self._duration / 32, self._shortest_at(span[1]), longest
        # The stages before the end keep that gap too.
        gap = _gap(span)
        early = seen.jumps < span[1] - 8 * gap
        self._stops, self._last_gap = [*(seen.jumps[early] - gap).tolist(), span[1]], 0.0 if early.all() else 9 * gap
        self._starts, self._widths, self._inertia = seen.breaks[:-1], np.diff(seen.breaks), inertia

    def _shortest_at(self, time: float) -> float:
        return max(1e-12 * (time - self._origin), 1e-24 * self._duration, 4 * math.ulp(time))

    def propose(self, time: float) -> tuple[float, float]:
        self._shortest = self._shortest_at(time)
        self._step = max(min(self._step, self._longest), self._shortest)
        if self._starts.size > 1:
            ahead = slice(max(0, np.searchsorted(self._starts, time + self._shortest) - 1), None)
            self._step = min(self._step, float(np.maximum(self._starts[ahead] - time, self._widths[ahead]).min()))
        stop = self._stops[bisect_right(self._stops, time)]
        if stop - time <= 1.05 * self._step:
            self._step = stop - time - (min(self._last_gap, (stop - time) / 2) if stop == self._stops[-1] else 0)
            return self._step, stop
        self._step = min(self._step, (stop - time) / 2)
        if self._step < 1e8 * math.ulp(time):
            # Far from the origin of time, a short step must be one that the clock can show.
            self._step = (time + self._step) - time
        return self._step, time + self._step

    def shorten(self, factor: float) -> bool:
        """Whether there is a shorter step to try."""
        was_longer, self._step = self._step > 1.05 * self._shortest, self._step * min(max(factor, 0.1), 0.8)
        return was_longer

    def advance(self, factor: float) -> None:
        if not 1 / self._inertia**0.5 <= factor <= self._inertia:
            self._step = self._step * min(factor, self._growth)


class Approach:
    """A given step that Newton's method cannot take at once. The end of a `share` is the guess for a larger one."""

    def __init__(self) -> None:
        self.share, self._reached, self._tries = 1.0, 0.0, 0

    def retreat(self) -> bool:
        """After a failure. Whether there is a share left to try."""
        self.share, self._tries = self._reached + (self.share - self._reached) / 4, self._tries + 1
        return self._tries <= _MOST_RETREATS

    def arrives(self) -> bool:
        """After a success. Whether that was the whole step."""
        if self.share == 1:
            self._reached, self._tries = 0.0, 0
            return True
        self.share, self._reached = min(1.0, 3 * self.share - 2 * self._reached), self.share
        return False
