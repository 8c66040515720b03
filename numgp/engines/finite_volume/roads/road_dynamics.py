"""A network as `solve` marches it, with all that holds at the ends of its roads as formulas of the inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.finite_volume.roads.diagram import Diagram
from numgp.engines.finite_volume.roads.junction import Junction
from numgp.engines.finite_volume.roads.network import RoadNetwork
from numgp.errors import InputError
from numgp.problem.clock import Clock
from numgp.problem.data import Data
from numgp.problem.dynamics import PLACE, Dynamics, RoadMap
from numgp.problem.known import PythonFunction
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, names


@dataclass(frozen=True, eq=False)
class Settings:
    """What holds at the ends of roads, in rows. The `program` gives the first, and the others are constant `values`.

    `ends` has for each road the rows of the density before it, of that past it, and of its signal. The `splits` and the
    `priorities` are those of each junction.
    """

    program: Program
    values: Array
    ends: Array
    splits: Sequence[Array]
    priorities: Sequence[Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Network(Dynamics):
    """Its jam densities, and with them its upper bounds, are infinite until its inputs are known."""

    roads: RoadMap
    diagrams: Mapping[str, Diagram]
    junctions: tuple[Junction, ...]
    inflow: Mapping[str, Expr]
    outflow: Mapping[str, Expr]
    settings: Settings
    sources: Mapping[str, Jet] = field(default_factory=dict)

    def with_sources(self, sources: Mapping[str, Jet]) -> Network:
        inputs = {**self.scope.inputs, **{jet.name: (PLACE, TIME) for jet in sources.values()}}
        return replace(self, sources=sources, scope=replace(self.scope, inputs=inputs))

    @cached_property
    def alike(self) -> list[tuple[Diagram, list[str]]]:
        """Each diagram with the roads that have it. One that varies along a road stands for that road alone."""
        groups: dict[tuple[Diagram, str], list[str]] = {}
        for road, diagram in self.diagrams.items():
            is_placed = any(PLACE in self.scope.coordinates_of(item) for item in diagram.coefficients.values())
            groups.setdefault((diagram, road * is_placed), []).append(road)
        return [(diagram, roads) for (diagram, _), roads in groups.items()]


def network_dynamics(network: RoadNetwork, initial: Mapping[str, Any], clock: Clock) -> Network:
    """Each road is a field, and a function or `Data` at the end of one is a parameter."""
    network.by_road(initial, "initial")
    scope, params, side_values = network.stated.scope, dict[str, Any](network.stated.params), {}
    signals = {road: known for junction in network.junctions for road, known in junction.green.items()}
    functions = {f"{road}_signal": known for road, known in signals.items() if isinstance(known, PythonFunction)}
    scope = replace(scope, inputs={**scope.inputs, **dict.fromkeys(functions, (TIME,))})
    texts = {road: known if isinstance(known, str) else f"{road}_signal > 0.5" for road, known in signals.items()}

    def of_time(known: Any) -> Expr:
        expression = network.formula(known, scope) if isinstance(known, str) else sympy.Float(known)
        if PLACE in scope.coordinates_of(expression):
            raise InputError(f"What holds at the end of a road may depend on t, but {known!r} depends on x.")
        return expression

    def densities(given: Mapping[str, Any], what: str, share: float) -> dict[str, Expr]:
        found = {}
        for road, known in given.items():
            if isinstance(known, (Data, PythonFunction)):
                name, place = f"{what} {road}", {PLACE: share * network.roads[road]}
                found[road], params[name], side_values[name] = Jet(name).symbol, known, (road, place)
            else:
                found[road] = of_time(known)
        return found

    inflow, outflow = densities(network.inflow, "inflow", 0), densities(network.outflow, "outflow", 1)
    green = {road: of_time(text) for road, text in texts.items()}
    ends = [(inflow.get(road, np.inf), outflow.get(road, 0), green.get(road, 1)) for road in network.roads]
    parsed = np.vectorize(lambda entry: of_time(entry) if isinstance(entry, str) else entry, [object])
    tables = [parsed(table) for junction in network.junctions for table in (junction.split, junction.priority)]
    return Network(
        scope=scope,
        params=clock.counted(params | functions, "params"),
        domain=network.stated.domain,
        fields=tuple(network.roads),
        states={road: Jet(road) for road in network.roads},
        bounds=dict.fromkeys(network.roads, (0.0, np.inf)),
        side_values=side_values,
        roads=RoadMap(
            network.roads,
            tuple((junction.incoming, junction.outgoing) for junction in network.junctions),
            dict.fromkeys(network.roads, np.inf),
            {road: diagram.text for road, diagram in network.diagrams.items()},
            texts,
        ),
        diagrams=network.diagrams,
        junctions=network.junctions,
        inflow=inflow,
        outflow=outflow,
        settings=_settings([np.array(ends, object), *tables]),
    )


def _settings(tables: Sequence[Array]) -> Settings:
    """From tables of numbers and formulas: that of the ends, and then each junction's split and priority."""
    entries = dict.fromkeys(entry for table in tables for entry in table.flat)
    varying = [entry for entry in entries if isinstance(entry, Expr) and names(entry)]
    ordered = list(dict.fromkeys([*varying, *entries]))
    rows = {entry: row for row, entry in enumerate(ordered)}
    values = np.array([np.nan] * len(varying) + [_number(entry) for entry in ordered[len(varying) :]])
    ends, *others = (np.vectorize(rows.get, [np.intp])(table) for table in tables)
    return Settings(Program(varying), values, ends, others[::2], others[1::2])


def _number(entry: Any) -> float:
    return float(Program([entry])({})[0] if isinstance(entry, Expr) else entry)
