"""The interface of an engine: latents in; a trajectory, its derivative by them, and its error out.

Ensembles, probes, observations, Laplace, HMC, continuation and the report are written against this file alone. A new
engine implements the abstract methods, and gets one line in `numgp.solve.ENGINES`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.discretisation_error import Difference, DiscretisationError
from numgp.posterior.trajectory import Trajectory
from numgp.posterior.windows import LatentWindow
from numgp.problem.symbols import Jet
from numgp.schemes import Scheme

DEFAULT_RTOL = 1e-4
MAX_STEPS = 1_000_000
MAX_STORED_BYTES = 8e9
# A move that makes a run `_DEARER` times longer has gone too far. A shorter run counts as one of `_FEW_STEPS`.
_DEARER, _FEW_STEPS = 8, 100
MEMBERS = {1: 256, 2: 64, 3: 32}
"""The runs of an ensemble, by the number of axes. Each further axis makes a run far dearer."""


@dataclass(frozen=True)
class Options:
    """What the user has asked of the discretisation. `points` is by field, and empty if it was left out."""

    rtol: float | None = None
    scheme: Scheme | None = None
    dt: float | None = None
    points: Mapping[str, int] = field(default_factory=dict)
    propagate: str = "auto"


@dataclass(frozen=True)
class Goal:
    """What one pass asks of a run: its `rtol`, or None to follow the band, and the times to `keep`, or None for all."""

    rtol: float | None = None
    keep: Array | None = None


@dataclass(frozen=True)
class Resolution:
    """How to run. An engine's subclass adds its steps and meshes, or the rules that choose them."""

    goal: Goal

    @property
    def batch(self) -> int:
        """How many members make one task for an executor."""
        return 8


@dataclass(frozen=True, kw_only=True)
class Run:
    """The solution at the latents of the `inputs`.

    The columns of the `trajectory` are its values, and their derivatives by the latents of the `windows`. A run of
    members has no windows, and one column for each row of latents. One of several experiments has `each` of theirs,
    and their windows one after another.
    """

    inputs: Inputs
    resolution: Resolution
    trajectory: Trajectory
    windows: tuple[LatentWindow, ...] = ()
    each: tuple[Run, ...] = ()

    @property
    def parts(self) -> tuple[Run, ...]:
        return self.each or (self,)

    def windows_of(self, experiment: int) -> slice:
        first = sum(len(run.windows) for run in self.parts[:experiment])
        return slice(first, first + len(self.parts[experiment].windows))


@dataclass(frozen=True)
class Checked:
    """A run, its `error`, and the `size` of that relative to the spread over space and time."""

    run: Run
    error: Difference | None = None
    size: float = math.nan
    each: tuple[Checked, ...] = ()

    @property
    def parts(self) -> tuple[Checked, ...]:
        return self.each or (self,)


@dataclass(frozen=True)
class Pilot:
    """The `resolution` for all members of an ensemble, the `runs` of its first members, and the error of all.

    If the user's rtol is out of reach, the members still run, and the `miss` is raised with them.
    """

    resolution: Resolution
    runs: Sequence[Run] = ()
    error: DiscretisationError | None = None
    size: float = math.nan
    miss: Inaccurate | None = None
    each: tuple[Pilot, ...] = ()

    @property
    def parts(self) -> tuple[Pilot, ...]:
        return self.each or (self,)


class StepFailure(Exception):
    """A step has no solution that can be found. Among several, the `experiment` has this number."""

    experiment: int | None = None


class Discontinuity(StepFailure):
    """The solution has a jump that this engine cannot hold. The next engine gets its turn."""


class Declined(InputError):
    """A problem that this engine cannot start. The next gets its turn, and this is the error if none takes it."""


class Stopped(Exception):
    """A run that could not reach its end, with what it had solved."""

    def __init__(self, cause: BaseException, time: float, run: Run | None) -> None:
        super().__init__(cause, time, run)
        self.cause, self.time, self.run = cause, time, run

    @property
    def is_final(self) -> bool:
        """Whether it ends the whole attempt, and not just one trial run."""
        return isinstance(self.cause, (KeyboardInterrupt, Discontinuity))


class Inaccurate(Exception):
    """No run met the tolerance. `best` is the last, whose error stays above it from the time `onset` on."""

    def __init__(self, best: Checked, onset: float) -> None:
        super().__init__(best, onset)
        self.best, self.onset = best, onset


R = TypeVar("R", bound=Resolution)


class Engine(ABC, Generic[R]):
    """Solves one problem, at any latents. It is pickled for an executor, and no call changes what it returns later.

    Where solutions have jumps, an engine is not `is_smooth`: a derivative then says little of other latents, so the
    default band is an ensemble. One whose derivative is only an approximation lacks the `has_gradient` that HMC needs.
    """

    is_smooth: bool = True
    has_gradient: bool = True

    def __init__(self, ivp: InitialValueProblem, options: Options) -> None:
        self.ivp, self.options = ivp, options

    @property
    def parts(self) -> tuple[Engine, ...]:
        """The engine of each experiment."""
        return (self,)

    @property
    def numbers(self) -> Sequence[Array]:
        """Which of the latents each experiment has."""
        return [np.arange(self.ivp.inputs.count)]

    def inputs_of(self, inputs: Inputs) -> list[Inputs]:
        """Those of each experiment."""
        return [inputs]

    @abstractmethod
    def resolve(self, goal: Goal) -> R:
        """The resolution for a run with its derivative."""

    @abstractmethod
    def run(self, inputs: Inputs, resolution: R) -> Run:
        """The run at one vector of latents, with its derivative. One that cannot go on raises `Stopped`."""

    @abstractmethod
    def error(self, run: Run) -> Checked:
        """Measure a run's error. Where that exceeds its goal, return a finer run, or raise `Inaccurate`."""

    @abstractmethod
    def describe(self, run: Run) -> dict[str, str]:
        """The lines "scheme" and "points" of a solution's summary, and any others."""

    def members(self, inputs: Inputs, resolution: R) -> list[Run | Stopped]:
        """The values alone, at each row of latents, in one run or several. Only a final stop is raised."""
        outcomes: list[Run | Stopped] = []
        for row in inputs.nominal:
            try:
                outcomes.append(as_member(self.values(inputs.at(row), resolution)))
            except Stopped as stop:
                outcomes.append(stopped_member(stop))
        return outcomes

    def values(self, inputs: Inputs, resolution: R) -> Run:
        """As `run`, but the derivative may be left out."""
        return self.run(inputs, resolution)

    @property
    def ensemble_size(self) -> int:
        return MEMBERS[len(self.ivp.dynamics.space)]

    def pilot(self, inputs: Inputs, goal: Goal, about: Run | None) -> Pilot:
        """Prepare an ensemble at these rows of latents, which lie `about` a run if there is one."""
        checked = about and self.error(about)
        return Pilot(self.resolve(goal), (), *((checked.error, checked.size) if checked else ()))

    def repeat(self, run: Run) -> Resolution:
        """A resolution with the very steps and meshes of a run, on which the solution is smooth in the latents."""
        return run.resolution

    def coarse(self, run: Run) -> tuple[Resolution, Mapping[str, float]]:
        """A resolution for probes, which need only be accurate beside a run's band, and their error in each field."""
        return run.resolution, {}

    @property
    def forceable(self) -> tuple[str, ...]:
        """The names of the equations that `forced` takes."""
        return self.ivp.dynamics.forceable

    def forced(self, inputs: Inputs, sources: Mapping[str, Jet]) -> Engine:
        """The engine of the problem with other inputs, among which are sources to add to some equations."""
        ivp = replace(self.ivp, inputs=inputs, dynamics=self.ivp.dynamics.with_sources(sources), untrained={})
        return type(self)(ivp, self.options)

    def with_one_window(self, run: Run) -> Run:
        """A run of values alone, as if it had a derivative by all its latents that is zero."""
        return replace(run, windows=(LatentWindow(np.arange(run.inputs.count)),))

    def check(self, inputs: Inputs) -> None:
        """Raise `InputError` if the problem is ill posed at these latents."""


MOST_TRIALS: ContextVar[float] = ContextVar("most trials", default=math.inf)
"""An engine with adaptive steps gives a run up after so many."""


def unless_dearer(work: Callable[[Inputs, R], Run], inputs: Inputs, resolution: R, than: Run) -> Run | None:
    """A trial run, or None if it cannot reach the end with a few times the steps of another."""
    token = MOST_TRIALS.set(_DEARER * max(_FEW_STEPS, *(len(part.trajectory.times) for part in than.parts)))
    try:
        return unless_stopped(work, inputs, resolution)
    finally:
        MOST_TRIALS.reset(token)


def unless_stopped(work: Callable[[Inputs, R], Run], inputs: Inputs, resolution: R) -> Run | None:
    """A trial run, or None if it cannot reach the end."""
    try:
        return work(inputs, resolution)
    except Stopped as stop:
        if stop.is_final:
            raise Stopped(stop.cause, stop.time, None) from None
        return None


def as_member(run: Run) -> Run:
    """A run at one vector of latents as a run of one member."""
    trajectory = run.trajectory if run.trajectory.width == 1 else run.trajectory.first_column()
    return replace(run, inputs=run.inputs.at(run.inputs.nominal[None]), trajectory=trajectory, windows=())


def stopped_member(stop: Stopped) -> Stopped:
    """The same for one that has stopped. A final stop is raised."""
    if stop.is_final:
        raise Stopped(stop.cause, stop.time, None) from None
    return Stopped(stop.cause, stop.time, stop.run and as_member(stop.run))


def value_range(values: Sequence[float] | Array, style: str) -> str:
    """The least and the greatest value, for a summary; one if they look the same."""
    return " to ".join(dict.fromkeys(format(value, style) for value in (min(values), max(values))))
