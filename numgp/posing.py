"""From a user's problem, start and times to the dynamics of a run, with every name real."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from numgp.engines.finite_volume.roads.network import RoadNetwork
from numgp.engines.finite_volume.roads.road_dynamics import network_dynamics
from numgp.errors import InputError
from numgp.inputs.curves import with_curves
from numgp.inputs.measurements import Dataset
from numgp.marching_options import Span, time_span
from numgp.posterior.result import Result
from numgp.problem.clock import Clock
from numgp.problem.complexes import part_names
from numgp.problem.curves import Curve
from numgp.problem.dynamics import STEADY, Dynamics
from numgp.problem.evolution import evolution
from numgp.problem.impulses import problem_with_impulses
from numgp.problem.known import as_start, coordinates_of, in_parts, is_complex
from numgp.problem.problem import Problem
from numgp.problem.symbols import TIME, jets


@dataclass(frozen=True)
class Posed:
    """`given` is the start or the guess by real names, and `datasets` are the readings of functions of a field."""

    dynamics: Dynamics
    span: Span
    given: Mapping[str, Any]
    datasets: Mapping[str, Dataset] = field(default_factory=dict)


def pose(
    problem: Any,
    given: Mapping[str, Any],
    earlier: Result | None,
    clock: Clock,
    times: tuple[Any, Any],
    unknown: Mapping[str, Curve],
) -> Posed:
    """`times` are t_start and t_end as they were given, and `unknown` the curves of unknown functions of a field."""
    t_start, t_end = times
    before = earlier.box.get(TIME) if earlier else None
    if isinstance(problem, RoadNetwork):
        return Posed(network_dynamics(problem, given, clock), time_span(None, t_start, t_end, before), given)
    if not isinstance(problem, Problem):
        raise InputError(f"Expected an ng.Problem, but got {problem!r}.")
    problem, given = _in_real_parts(problem.on(clock), given, earlier)
    problem, datasets = with_curves(problem, unknown)
    is_steady = t_end is None and not _has_time(problem)
    span = STEADY if is_steady else time_span(problem.domain.get(TIME), t_start, t_end, before)
    named = earlier.fields if earlier else list(given)
    level = earlier.scope.lumped if earlier else [name for name in given if _is_level(problem, name, given[name])]
    dynamics = evolution(problem_with_impulses(problem, span), named, level)
    return Posed(replace(dynamics, is_steady=is_steady), span, given, datasets)


def _has_time(problem: Problem) -> bool:
    relations = (*problem.relations, *(item.relation for item in problem.conditions))
    held = (jet for relation in relations for jet in jets(relation.residual))
    if any(TIME in (jet.name, *jet.by, *problem.scope.inputs.get(jet.name, ())) for jet in held):
        return True
    return TIME in problem.domain or not problem.domain or any(item.axis == TIME for item in problem.conditions)


def _is_level(problem: Problem, name: str, value: Any) -> bool:
    """Whether a start is the same everywhere."""
    if isinstance(value, str):
        return problem.scope.coordinates_of(problem.scope.typed(value)) <= {TIME}
    return set(coordinates_of(value)) <= {TIME}


def _in_real_parts(
    problem: Problem, given: Mapping[str, Any], earlier: Result | None
) -> tuple[Problem, dict[str, Any]]:
    """A complex start makes its field complex. So does one that was complex in the earlier solution."""
    scope, coordinates = problem.scope, list(dict.fromkeys([*problem.domain, TIME]))
    known = {key: as_start(value, key, coordinates) for key, value in given.items()}
    fields = {key: str(key).removesuffix("_" + TIME) for key in known}
    added = {
        fields[key]
        for key, value in known.items()
        if (scope.is_complex(value) if isinstance(value, str) else is_complex(value, problem.domain))
    }
    added |= {name for name in earlier.scope.complex if part_names(name)[0] in earlier.fields} if earlier else set()
    if added := added - set(scope.complex):
        problem = problem.in_scope(replace(scope, complex=(*scope.complex, *sorted(added))))
    real: dict[str, Any] = {}
    for key, value in known.items():
        if fields[key] in problem.scope.complex:
            suffix = key.removeprefix(fields[key])
            real |= {name + suffix: part for name, part in in_parts(fields[key], value).items()}
        else:
            real[key] = value
    return problem, real
