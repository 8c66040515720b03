"""The options of `solve`, checked."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.kernels import Kernel, as_kernel
from numgp.marching.control import MAX_STEPS
from numgp.marching.march import Progress
from numgp.marching.mesh import Ruler
from numgp.marching.system import System
from numgp.problem.data import as_count, as_floats, as_number, clip_to
from numgp.problem.options import shows_progress
from numgp.problem.parser import suggestion
from numgp.problem.symbols import TIME

MAX_POINTS = {1: 200_000, 2: 40_000, 3: 8_000}
TIGHTEST_RTOL = 1e-13


def time_span(
    domain: Mapping[str, tuple[float, float]], t_start: Any, t_end: Any, resumed: float | None
) -> tuple[float, float]:
    """The start and the end of a run. An earlier solution that ends at `resumed` may lie within the domain's times."""
    start, end = (
        None if value is None else as_number(value, name) for name, value in (("t_start", t_start), ("t_end", t_end))
    )
    low, high = domain.get(TIME, (None, None))
    source = "the domain" if resumed is None else "the earlier solution"
    low = low if resumed is None else resumed
    for name, given, stated, origin in (("t_start", start, low, source), ("t_end", end, high, "the domain")):
        if given is not None and stated is not None and not math.isclose(given, stated, rel_tol=1e-12):
            raise InputError(f"{name} = {given:g} conflicts with {origin}, which has {stated:g}. Give only one.")
    start, end = next(value for value in (low, start, 0.0) if value is not None), end if high is None else high
    if end is None:
        raise InputError("solve needs t_end, or an interval for 't' in the domain.")
    if end - start <= 1e-11 * max(abs(start), abs(end)):
        raise InputError(f"Expected t_end after the start at {start:.12g}, but got {end:.12g}.")
    return start, end


def tolerance(rtol: Any) -> float | None:
    if rtol is not None and not TIGHTEST_RTOL <= as_number(rtol, "rtol") < 1:
        raise InputError(f"Expected rtol from {TIGHTEST_RTOL:g} to below 1, but got {rtol!r}.")
    return None if rtol is None else as_number(rtol, "rtol")


def fixed_step(dt: Any, span: tuple[float, float]) -> float | None:
    if dt is None:
        return None
    step = as_number(dt, "dt")
    if step <= 0 or (span[1] - span[0]) / step > MAX_STEPS:
        raise InputError(f"Expected a positive dt that takes {MAX_STEPS:,} steps at most, but got {dt!r}.")
    return step


def kept_times(keep: Any, span: tuple[float, float]) -> Array | None:
    if keep is None:
        return None
    times = as_floats(keep, "keep").ravel()
    if isinstance(keep, bool) or not times.size or not np.isfinite(times).all():
        raise InputError(f"Expected the times to keep as finite numbers, but got {keep!r}.")
    return np.unique(clip_to(times, span, TIME, "keep", "the run"))


def by_field(value: Any, name: str, fields: Collection[str]) -> dict[str, Any]:
    """An option that is given once for all fields, or as a mapping by field."""
    if not isinstance(value, Mapping):
        return {} if value is None else dict.fromkeys(fields, value)
    for key in value.keys() - set(fields):
        raise InputError(f"{name} names {key!r}, but the fields are {list(fields)}.{suggestion(str(key), fields)}")
    return dict(value)


def kernels_by_field(kernel: Any, system: System) -> dict[str, Kernel]:
    return {name: as_kernel(item) for name, item in by_field(kernel, "kernel", system.blocks.outputs).items()}


def intervals_for(points: Any, system: System, rulers: Sequence[Ruler]) -> tuple[int, ...] | None:
    """The intervals on each axis that give this many artificial data: one for each spline that no condition takes.

    The fields share one mesh, so the largest number counts.
    """
    counts = [as_count(count, "points") for count in by_field(points, "points", system.blocks.outputs).values()]
    if not counts:
        return None
    left, evolution, intervals = max(counts), system.evolution, []
    if left > MAX_POINTS[len(rulers)]:
        raise InputError(
            f"points may be {MAX_POINTS[len(rulers)]:,} at most in {len(rulers)} dimensions, not {left:,}."
        )
    fields = len(evolution.fields) - (2 if evolution.pressure else bool(evolution.flow))
    taken = [
        round(sum(item.axis == name for item in evolution.problem.conditions) / fields) for name in evolution.space
    ]
    fewest = [
        max(1, 2 * r.periodic + r.layers.size - 1 - r.intervals_for(0) - count)
        for r, count in zip(rulers, taken, strict=True)
    ]
    if left < math.prod(fewest):
        raise InputError(f"Expected points of at least {math.prod(fewest)} for this problem, but got {left}.")
    for axis, ruler in enumerate(rulers):
        even = round(left ** (1 / (len(rulers) - axis)))
        count = max(fewest[axis], min(even, left // math.prod(fewest[axis + 1 :])))
        intervals.append(ruler.intervals_for(count + taken[axis]))
        left = round(left / count)
    return tuple(intervals)


@contextmanager
def progress_bar(progress: bool | None, span: tuple[float, float]) -> Iterator[Progress | None]:
    """A bar over the run's time, which each pass fills anew."""
    if not shows_progress(progress):
        yield None
        return
    from tqdm.auto import tqdm

    layout, (start, end) = "solve {percentage:3.0f}%|{bar}| {elapsed}", span
    with tqdm(total=1.0, bar_format=layout, leave=False, delay=0.0 if progress else 1.0, miniters=0) as bar:
        yield lambda time: bar.update(min((time - start) / (end - start), 1.0) - bar.n)
