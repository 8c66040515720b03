"""`Experiment`, and the way from one or several to initial-value problems whose common inputs come first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from numgp.engines.finite_volume.roads.network import RoadNetwork
from numgp.errors import InputError
from numgp.inference.continuation import is_same_curve, with_earlier
from numgp.inference.observations import Observed, read_observations
from numgp.inputs.initial_value_problem import InitialValueProblem, with_parameters, without_inputs
from numgp.inputs.latents import Inputs
from numgp.inputs.start import with_start
from numgp.marching_options import kernels_by_field, run_clock
from numgp.posing import Posed, pose
from numgp.posterior.result import Result
from numgp.problem.clock import Clock
from numgp.problem.curves import Curve
from numgp.problem.dynamics import Dynamics
from numgp.problem.known import Unknown
from numgp.problem.priors import Uncertain, check_one_peak
from numgp.problem.problem import Problem

MAX_EXPERIMENTS = 200
# Importance weights were right for two normal peaks 4.4 standard deviations apart (6), and wrong at 5.7 (29).
_STEEPEST_PRIOR = 10


@dataclass(frozen=True, eq=False)
class Experiment:
    """One run of several that `solve` learns from together. The arguments are those of `solve`."""

    problem: Any
    initial: Any = None
    _: KW_ONLY
    t_start: Any = None
    t_end: Any = None
    observations: Any = None


@dataclass(frozen=True, eq=False)
class Counted:
    """An experiment with its times as numbers on a `clock`, and the `curves` of its unknown functions of a field."""

    problem: Any
    given: Mapping[str, Any]
    earlier: Result | None
    clock: Clock
    times: tuple[Any, Any]
    observations: Any
    curves: Mapping[str, Curve] = field(default_factory=dict)

    @classmethod
    def of(cls, experiment: Experiment) -> Counted:
        problem, initial = experiment.problem, experiment.initial
        if not isinstance(initial, (Mapping, Result, type(None))):
            raise InputError(
                f"Expected initial as a mapping from each field, such as {{'u': ...}}, but got {initial!r}."
            )
        earlier, given = (initial, {}) if isinstance(initial, Result) else (None, initial or {})
        clock = run_clock(
            problem.clock if isinstance(problem, (Problem, RoadNetwork)) else Clock(),
            experiment.t_start,
            given,
            earlier,
        )
        times = clock.count(experiment.t_start, "t_start"), clock.count(experiment.t_end, "t_end")
        given, observations = clock.counted(given, "initial"), clock.counted(experiment.observations, "observations")
        return cls(problem, given, earlier, clock, times, observations)

    def posed(self) -> Posed:
        return pose(self.problem, self.given, self.earlier, self.clock, self.times, self.curves)


@dataclass(frozen=True)
class Study:
    """The problems of some experiments, all their observations, and the common name of each `shared` input."""

    ivps: Sequence[InitialValueProblem]
    sets: Sequence[Observed]
    shared: Sequence[Mapping[str, str]]


def experiments_of(problem: Any, initial: Any, **own: Any) -> list[Experiment]:
    """From the arguments of `solve`."""
    listed = [problem] if isinstance(problem, Experiment) else problem
    if not isinstance(listed, (list, tuple)):
        return [Experiment(problem, initial, **own)]
    if not (0 < len(listed) <= MAX_EXPERIMENTS and all(isinstance(item, Experiment) for item in listed)):
        raise InputError(
            f"Expected a problem, or a list of 1 to {MAX_EXPERIMENTS} ng.Experiment, but got {problem!r:.200}."
        )
    for name in (name for name, value in {"initial": initial, **own}.items() if value is not None):
        raise InputError(f"Each Experiment has its own {name}, so solve takes none beside them.")
    return list(listed)


def study_of(experiments: Sequence[Counted], posed: Sequence[Posed], kernel: Any) -> Study:
    ivps, sets = [], list[Observed]()
    for number, (item, own) in enumerate(zip(experiments, posed, strict=True)):
        ivps.append(without_inputs(own.dynamics, own.span, kernels_by_field(kernel, own.dynamics.unknowns)))
        sets += [replace(observed, experiment=number) for observed in read_observations(item.observations, ivps[-1])]
    for own in posed if sets else ():
        check_one_peak(own.dynamics.params, _STEEPEST_PRIOR)
    ivps = [replace(ivp, read=[item.points for item in sets if item.experiment == k]) for k, ivp in enumerate(ivps)]
    ivps, shared = _with_shared(ivps)
    for number, (ivp, item, own) in enumerate(zip(ivps, experiments, posed, strict=True)):
        if item.earlier and len(ivps) > 1:
            ivp = _continued(ivp, item.earlier)
        ivp = with_parameters(with_earlier(ivp, item.earlier) if item.earlier and len(ivps) == 1 else ivp)
        ivp = ivp if item.earlier else with_start(ivp, own.given)
        ivps[number] = replace(ivp, datasets={**own.datasets, **ivp.datasets})
    return Study(ivps, sets, shared)


def _continued(ivp: InitialValueProblem, earlier: Result) -> InitialValueProblem:
    """Beside others, the end of an ensemble counts as normal."""
    for name in sorted(ivp.inputs.random.keys() & earlier.scope.inputs.keys()):
        raise InputError(
            f"An experiment starts from a solution in which {name!r} is uncertain too, so it cannot share that with "
            "others. Make the earlier run a part of the experiment, or give the parameter another name there."
        )
    return replace(with_earlier(ivp, earlier), design=None, lag=None)


def _with_shared(ivps: list[InitialValueProblem]) -> tuple[list[InitialValueProblem], list[dict[str, str]]]:
    """Every problem gets every shared input. One that it does not have itself bears a name that it cannot use."""
    shared: list[dict[str, str]] = [{} for _ in ivps]
    for group, (name, members) in enumerate(_groups([ivp.dynamics for ivp in ivps])):
        boxes = [ivps[number].inputs.box for number in members]
        box = {
            axis: (min(b[axis][0] for b in boxes if axis in b), max(b[axis][1] for b in boxes if axis in b))
            for axis in boxes[0]
        }
        read = [points for number in members for points in ivps[number].read]
        made = with_parameters(replace(ivps[members[0]], inputs=Inputs(box), untrained={}, read=read), [name])
        is_first = not any(name in names.values() for names in shared)
        common = {key: key if is_first else f"{key} ({group})" for key in (*made.inputs.random, name)}
        for number, ivp in enumerate(ivps):
            own = {key: key if number in members else f"shared {common[key]}" for key in common}
            inputs = ivp.inputs.with_random({own[key]: item for key, item in made.inputs.random.items()})
            untrained = {**ivp.untrained, **(made.untrained if number in members else {})}
            ivps[number] = replace(ivp, inputs=replace(inputs, shared=inputs.count), untrained=untrained)
            shared[number] |= {own[key]: common[key] for key in common}
    return ivps, shared


def _groups(each: Sequence[Dynamics]) -> list[tuple[str, list[int]]]:
    """The uncertain parameters that several problems have with the same prior, and the numbers of those problems."""
    groups: list[tuple[str, list[int]]] = []
    for number, dynamics in enumerate(each):
        for name in (name for name, item in dynamics.params.items() if isinstance(item, (Uncertain, Unknown))):
            alike = (members for key, members in groups if key == name and _is_same(name, each[members[0]], dynamics))
            if (members := next(alike, None)) is None:
                groups.append((name, members := []))
            members.append(number)
    return [(name, members) for name, members in groups if len(members) > 1]


def _is_same(name: str, first: Dynamics, second: Dynamics) -> bool:
    ours, theirs, curve = first.params[name], second.params[name], name.partition(" ")[0]
    if curve in first.scope.curves and not is_same_curve(first.scope.curves[curve], second.scope.curves.get(curve)):
        return False
    if isinstance(ours, Uncertain) and isinstance(theirs, Uncertain):
        return ours.has_quantiles(theirs.quantiles)
    return isinstance(ours, Unknown) and ours == theirs
