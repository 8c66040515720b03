"""The step. Conditioning features of degree 0 on their own cell averages is the finite-volume update."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import StepFailure, Stopped
from numgp.engines.finite_volume.cell_model import CellModel, Flow
from numgp.errors import InputError
from numgp.inputs.latents import Inputs
from numgp.posterior.cell_trajectory import Partition

NAME = "SSP Runge–Kutta of order 2 in 3 stages"
EULER_STEPS = 2
"""A step is as long as this many safe Euler steps."""

MAX_STEPS = 2_000_000
_SLACK = 1e-9


@lru_cache(maxsize=8)
def filled(shape: tuple[int, ...], value: float) -> Array:
    """A constant array. NumPy's minimum and maximum are several times faster against it than against a number."""
    array = np.full(shape, value)
    array.setflags(write=False)
    return array


def reconstruct(averages: Array, partition: Partition) -> tuple[Array, Array]:
    """The values at the left and right face of each cell, by the monotonised central slope.

    With the differences a and b to the neighbours, half the slope is minmod(a, b, (a + b)/4); at an end it is 0.
    """
    first, last = partition.ends
    ahead = np.empty_like(averages)
    np.subtract(averages[1:], averages[:-1], out=ahead[:-1])
    ahead[last] = averages[first] - averages[last] if partition.periodic else 0.0
    behind = np.empty_like(averages)
    behind[1:], behind[first] = ahead[:-1], ahead[last]
    half = ahead + behind
    half *= 0.25
    zero = filled(half.shape, 0.0)
    np.minimum(half, np.maximum(np.minimum(ahead, behind), zero), out=half)
    np.maximum(half, np.minimum(np.maximum(ahead, behind, out=ahead), zero, out=ahead), out=half)
    return np.subtract(averages, half, out=ahead), np.add(averages, half, out=half)


def step(flow: Flow, averages: Array, rate: Array, time: float, length: float) -> tuple[Array, float]:
    """uⁿ = uⁿ⁻¹/3 + 2/3 E(E(E(uⁿ⁻¹))) with Euler half steps E, and the greatest pace met on the way.

    As a convex mixture of Euler steps, it keeps every bound that they keep.
    """
    stage, pace = averages + length / 2 * rate, 0.0
    for share in (0.5, 1 - _SLACK):
        change, stage_pace = flow(stage, time + share * length)
        change *= length / 2
        stage += change
        pace = stage_pace if not stage_pace <= pace else pace
    stage -= averages
    stage *= 2 / 3
    stage += averages
    return stage, pace


def march(
    model: CellModel, partition: Partition, inputs: Inputs, times: Array, dt: float | None = None, fewest: int = 1
) -> Iterator[tuple[Array, list[float]]]:
    """The averages (cells, runs) at each of the times, which begin with the start, and the steps since the last.

    Without `dt`, those are at least `fewest`.
    """
    flow, averages, bounds = model.flow(partition, inputs), model.start(partition, inputs), model.ivp.dynamics.bounds
    limits = np.repeat(
        [bounds.get(name, (-np.inf, np.inf)) for name in model.ranges], list(partition.counts.values()), axis=0
    )
    low, high = (np.repeat(limit[:, None], averages.shape[1], axis=1) for limit in limits.T)
    time, duration = times[0], times[-1] - times[0]
    shortest = max(duration / MAX_STEPS / 100, 8 * np.spacing(np.abs(times).max()))
    stops = np.union1d(times, model.jumps[(model.jumps > time) & (model.jumps < times[-1])])
    steps: list[float] = []
    for stop, wanted in zip(stops, np.isin(stops, times), strict=True):
        # Slow waves alone would allow steps that pass over what a source or a boundary value does.
        longest = np.clip((stop - time) / fewest, shortest, 4 * duration / min(max(partition.counts.values()), 1000))
        while time < stop:
            # A jump of the forcing lies at the very end of a step, so the stages keep a little inside.
            rate, pace = flow(averages, time + _SLACK * min(stop - time, duration / 1000))
            while True:
                if not pace * shortest < 1:
                    cause = StepFailure("the solution blows up, or leaves the range in which its flux is defined")
                    raise Stopped(cause, time, None)
                if dt and min(dt, stop - time) * pace > EULER_STEPS * (1 + 1e-6):
                    raise _too_long(dt, EULER_STEPS / pace)
                count = max(
                    1, math.ceil((stop - time) * (1 / dt if dt else max(pace / EULER_STEPS, 1 / longest)) - 1e-6)
                )
                length = (stop - time) / count
                new, met = step(flow, averages, rate, time, length)
                if met * length <= EULER_STEPS * (1 + 1e-6) and np.isfinite(new.sum()):
                    break
                pace = 1.05 * met if pace < met < 4 * EULER_STEPS / length else 4 * EULER_STEPS / length
            averages = np.minimum(np.maximum(new, low, out=new), high, out=new) if bounds else new
            time = stop if count == 1 else time + length
            steps.append(length)
        if wanted:
            yield averages, steps
            steps = []


def _too_long(dt: float, longest: float) -> InputError:
    unit = 10.0 ** (math.floor(math.log10(0.95 * longest)) - 1)
    return InputError(
        f"With dt = {dt:g}, waves cross more than one cell in a step. Take dt = "
        f"{math.floor(0.95 * longest / unit) * unit:g} or less, take fewer points, or leave dt out."
    )
