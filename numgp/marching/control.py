"""Who chooses the next step and the next mesh."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from numgp.arrays import Array
from numgp.marching.algebra import Discontinuity, StepFailure
from numgp.marching.gauge import DEFAULT_RTOL
from numgp.marching.mesh import interval_errors, total_error
from numgp.marching.space import Space
from numgp.marching.task import Task
from numgp.posterior.spline_trajectory import Mesh, Segment, lagrange
from numgp.schemes import Multistep

MAX_STEPS = 1_000_000
MAX_ADAPTIVE_SPLINES = {1: 5_000, 2: 25_000, 3: 8_000}
_MESH_TARGET = 0.25
_JUMP_WIDTH = {1: 4e-5, 2: 2e-3, 3: 1e-2}


class FixedSteps:
    """The user's step, or the steps of an earlier run, which may be halved where they fail."""

    def __init__(self, task: Task) -> None:
        start, end = task.span
        if task.steps_of is not None:
            ends, steps = task.steps_of.ends, task.steps_of.steps
        else:
            dt = task.dt or _even_step(task)
            count = max(1, math.ceil(task.duration / dt - 1e-6))
            if count > MAX_STEPS:
                raise StepFailure(f"rtol would take more than {MAX_STEPS:,} steps of this scheme")
            ends, steps = np.append(start + dt * np.arange(1, count), end), np.full(count, dt)
            if abs(task.duration / dt - count) > 1e-6:
                steps[-1] = task.duration - (count - 1) * dt
        self._queue = list(zip(steps.tolist(), ends.tolist(), strict=True))[::-1]
        self._shortest = 1e-3 * steps.min()
        self.is_rigid = task.steps_of is None

    def propose(self, time: float) -> tuple[float, float]:
        """The next step, and its end."""
        return self._queue[-1]

    def shorten(self, factor: float) -> bool:
        step, end = self._queue[-1]
        self._queue[-1:] = [(step / 2, end), (step / 2, end - step / 2)]
        return not self.is_rigid and step > self._shortest

    def advance(self, factor: float) -> None:
        self._queue.pop()


def _even_step(task: Task) -> float:
    """For a multistep scheme, whose steps must be equal: a guess that shrinks as the check of the run demands."""
    tolerance = task.strictness[0] * (task.rtol or DEFAULT_RTOL)
    step = min(task.duration * min(1 / 32, tolerance ** (1 / (task.scheme.order + 1))), task.longest_step)
    return task.duration / math.ceil(task.duration / step)


def steps_for(task: Task) -> FixedSteps | AdaptiveSteps:
    is_free = task.dt is None and task.steps_of is None and not isinstance(task.scheme, Multistep)
    return AdaptiveSteps(task) if is_free else FixedSteps(task)


class AdaptiveSteps:
    """Steps that follow the error estimate, stop at each jump of a known function, and pass over no pulse in it."""

    is_rigid = False

    def __init__(self, task: Task) -> None:
        seen, self._step = task.landmarks.in_time, task.duration / 32
        self._origin, self._duration = task.span[0], task.duration
        self._shortest = self._shortest_at(task.span[1])
        self._longest = task.longest_step
        # Each stop lies just before its jump, so that no stage sees both sides.
        self._stops = np.append(seen.jumps - self._shortest, task.span[1])
        self._starts, self._widths = seen.breaks[:-1], np.diff(seen.breaks)
        # A step that stays the same keeps its factorisation.
        self._inertia = (1.3 if len(task.landmarks.rulers) == 1 else 2.0) if task.system.has_fixed_operator else 1.0

    def _shortest_at(self, time: float) -> float:
        return max(1e-12 * (time - self._origin), 1e-24 * self._duration, 4 * float(np.spacing(abs(time))))

    def propose(self, time: float) -> tuple[float, float]:
        self._shortest = self._shortest_at(time)
        self._step = max(min(self._step, self._longest), self._shortest)
        if self._starts.size > 1:
            ahead = slice(max(0, np.searchsorted(self._starts, time + self._shortest) - 1), None)
            self._step = min(self._step, np.maximum(self._starts[ahead] - time, self._widths[ahead]).min())
        stop = float(self._stops[np.searchsorted(self._stops, time, side="right")])
        if stop - time <= 1.05 * self._step:
            self._step = stop - time
            return self._step, stop
        self._step = min(self._step, (stop - time) / 2)
        if self._step < 1e8 * np.spacing(abs(time)):
            # Far from the origin of time, a short step must be one that the clock can show.
            self._step = (time + self._step) - time
        return self._step, time + self._step

    def shorten(self, factor: float) -> bool:
        """Whether there is a shorter step to try."""
        was_longer, self._step = self._step > 1.05 * self._shortest, self._step * min(max(factor, 0.1), 0.8)
        return was_longer

    def advance(self, factor: float) -> None:
        if not 1 / self._inertia**0.5 <= factor <= self._inertia:
            self._step = self._step * min(factor, 4.0)


def interpolation_error(segment: Segment, earlier: Segment | None) -> tuple[Array, int]:
    """How far the mean and the witness may lie from their polynomial within a step, and the order of that in dt.

    It is the next term of Newton's interpolation formula, from one more node of the step before. A first step has only
    its own last term to go by.
    """
    nodes, values = segment.nodes, segment.values[:, :, :2]
    if earlier is not None:
        spare = (earlier.nodes - 1) * earlier.step / segment.step
        if (unused := np.flatnonzero(spare < nodes[0] - 1e-9)).size:
            node = spare[unused[-1:]]
            missed = earlier.values[:, unused[-1], :2] - lagrange(nodes, node)[0] @ values
            return missed * (_peak(tuple(nodes)) / np.prod(node - nodes)), len(nodes)
    missed = values[:, 0] - lagrange(nodes[1:], nodes[:1])[0] @ values[:, 1:]
    return missed * (0.3 * _peak(tuple(nodes)) / np.prod(nodes[0] - nodes[1:])), len(nodes) - 1


@lru_cache(maxsize=64)
def _peak(nodes: tuple[float, ...]) -> float:
    """The largest value of Π (τ - node) within the step."""
    return float(np.abs(np.prod(np.linspace(0, 1, 41)[:, None] - nodes, axis=1)).max())


def refined_mesh(task: Task, space: Space, errors: list[Array], leeway: float = 1.0) -> Mesh | None:
    """A finer mesh if the splines miss by more than is allowed, else None."""
    totals = [total_error(axis, error) for axis, error in zip(space.mesh, errors, strict=True)]
    if max(totals) <= leeway:
        return None
    mesh = tuple(
        ruler.adapted(axis, error, _MESH_TARGET * leeway, task.prefers_even) if total > 0.6 * leeway else axis
        for ruler, axis, error, total in zip(task.landmarks.rulers, space.mesh, errors, totals, strict=True)
    )
    if task.is_hyperbolic and any(axis.widths.min() < _JUMP_WIDTH[len(mesh)] * np.ptp(axis.edges) for axis in mesh):
        raise Discontinuity(
            "the solution has a jump there, and the equation is no conservation law that numgp can read"
        )
    if math.prod(axis.size for axis in mesh) > MAX_ADAPTIVE_SPLINES[len(mesh)]:
        raise StepFailure(f"rtol would take more than {MAX_ADAPTIVE_SPLINES[len(mesh)]:,} points")
    return mesh


def next_mesh(task: Task, space: Space, all_errors: list[Array], leeway: float = 1.0) -> Mesh:
    """The mesh for the next step. It stays as it is unless it is nearly too coarse, or much too fine."""
    axes = []
    for ruler, axis, errors in zip(task.landmarks.rulers, space.mesh, all_errors, strict=True):
        total = total_error(axis, errors)
        if task.intervals is not None:
            axes.append(ruler.rearranged(axis, errors) if total > 1e-4 and not task.prefers_even else axis)
        elif total > 0.6 * leeway:
            axes.append(ruler.adapted(axis, errors, _MESH_TARGET * leeway, task.prefers_even))
        elif total < 0.4 * _MESH_TARGET and axis.edges.size > 2 * ruler.fewest:
            leaner = ruler.adapted(axis, errors, _MESH_TARGET, task.prefers_even)
            axes.append(leaner if leaner.size < 0.7 * axis.size else axis)
        else:
            axes.append(axis)
    return space.mesh if all(new is old for new, old in zip(axes, space.mesh, strict=True)) else tuple(axes)


def mesh_errors(task: Task, space: Space, columns: Array, allowed: Array) -> list[Array]:
    """What each interval misses of the mean and the witness (size, nodes, 1 or 2), in units of what is allowed."""
    units = space.spread_out(np.where(allowed > 0, allowed, np.inf))
    errors = interval_errors(space, (columns / units[:, None, : columns.shape[2]]).reshape(space.size, -1))
    for ruler, axis, error in zip(task.landmarks.rulers, space.mesh, errors, strict=True):
        # What the narrowest intervals miss is left for the check of the whole run to judge.
        if (is_narrowest := axis.widths < 2 * ruler.narrowest).any():
            np.minimum(error, 0.1 * np.sqrt(ruler.length / axis.widths), out=error, where=is_narrowest)
    return errors
