"""The options of `solve`, checked."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import MAX_STEPS
from numgp.errors import InputError
from numgp.kernels import Kernel, as_kernel
from numgp.posterior.result import Result
from numgp.problem.clock import Clock, first_date
from numgp.problem.data import as_count, as_floats, as_number, clip_to
from numgp.problem.dates import read_dates
from numgp.problem.dynamics import NOWHERE, Dynamics
from numgp.problem.options import by_field
from numgp.problem.symbols import TIME

Span = tuple[float, float]

TIGHTEST_RTOL = 1e-13


def run_clock(stated: Clock, t_start: Any, initial: Any, earlier: Result | None) -> Clock:
    """The start has the date of an earlier solution's end, or else of the domain, `t_start` or the initial readings."""
    clock, time = Clock(stated.unit), 0.0
    if earlier and TIME in earlier.box:
        clock, time = clock.continuing(earlier.clock), earlier.box[TIME][1]
    return clock.set_to(
        stated.start or (first_date(initial) if t_start is None else read_dates(t_start, "t_start")), time
    )


def time_span(stated: Span | None, t_start: Any, t_end: Any, earlier: Span | None) -> Span:
    """The start and the end of a run. An `earlier` solution may end within the times that the domain has `stated`."""
    start, end = (
        None if value is None else as_number(value, name) for name, value in (("t_start", t_start), ("t_end", t_end))
    )
    low, high = stated or (None, None)
    low, source = (earlier[1], "the earlier solution") if earlier else (low, "the domain")
    for name, given, fixed, origin in (("t_start", start, low, source), ("t_end", end, high, "the domain")):
        if given is not None and fixed is not None and not math.isclose(given, fixed, rel_tol=1e-12):
            raise InputError(f"{name} = {given:g} conflicts with {origin}, which has {fixed:g}. Give only one.")
    start, end = next(value for value in (low, start, 0.0) if value is not None), end if high is None else high
    if end is None:
        raise InputError("solve needs t_end, or an interval for 't' in the domain.")
    if end - start <= 1e-11 * max(abs(start), abs(end)):
        raise InputError(f"Expected t_end after the start at {start:.12g}, but got {end:.12g}.")
    return start, end


def refuse_idle(dynamics: Dynamics, **options: Any) -> None:
    """Options for a coordinate that the problem does not have."""
    for name in (name for name, value in options.items() if value is not None):
        if name != "points" and dynamics.is_steady:
            raise InputError(f"With no time derivative and no t_end the problem is steady, so it takes no {name}.")
        if name == "points" and NOWHERE in dynamics.hidden:
            raise InputError(
                "Ordinary differential equations have no space, so they take no points. For steps, give dt."
            )


def tolerance(rtol: Any) -> float | None:
    if rtol is not None and not TIGHTEST_RTOL <= as_number(rtol, "rtol") < 1:
        raise InputError(f"Expected rtol from {TIGHTEST_RTOL:g} to below 1, but got {rtol!r}.")
    return None if rtol is None else as_number(rtol, "rtol")


def fixed_step(dt: Any, span: Span) -> float | None:
    if dt is None:
        return None
    step = as_number(dt, "dt")
    if step <= 0 or (span[1] - span[0]) / step > MAX_STEPS:
        raise InputError(f"Expected a positive dt that takes {MAX_STEPS:,} steps at most, but got {dt!r}.")
    return step


def kept_times(keep: Any, span: Span) -> Array | None:
    if keep is None:
        return None
    times = as_floats(keep, "keep").ravel()
    if times.size > MAX_STEPS:
        raise InputError(f"keep may name {MAX_STEPS:,} times at most, but has {times.size:,}.")
    if isinstance(keep, bool) or not times.size or not np.isfinite(times).all():
        raise InputError(f"Expected the times to keep as finite numbers, but got {keep!r}.")
    return np.unique(clip_to(times, span, TIME, "keep", "the run"))


def point_counts(points: Any, fields: Collection[str]) -> dict[str, int]:
    return {name: as_count(count, "points") for name, count in by_field(points, "points", fields).items()}


def kernels_by_field(kernel: Any, fields: Collection[str]) -> dict[str, Kernel]:
    return {name: as_kernel(item) for name, item in by_field(kernel, "kernel", fields).items()}
