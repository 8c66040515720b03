"""`RoadNetwork` and `Junction`: what the user states, checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sympy import Expr

from numgp.engines.finite_volume.roads.diagram import Diagram, diagram
from numgp.errors import InputError
from numgp.problem.data import Data, as_floats, as_number
from numgp.problem.dynamics import PLACE, Dynamics, RoadMap
from numgp.problem.known import PythonFunction, as_known
from numgp.problem.parser import Scope, suggestion
from numgp.problem.problem import check_names
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet

SCOPE = Scope((PLACE, TIME))
MAX_ARMS = 24
MAX_ROADS = 10_000


class Junction:
    """Where the `incoming` roads end and the `outgoing` roads begin.

    `split[j][i]` is the share of incoming road i that takes exit j; with one exit it may be left out. The junction
    passes the greatest total flux that it can. Where that leaves a choice, the incoming roads share in proportion to
    their `priority`, which is equal by default.
    """

    def __init__(
        self, incoming: str | Sequence[str], outgoing: str | Sequence[str], split: Any = None, *, priority: Any = None
    ) -> None:
        self.incoming, self.outgoing = _names(incoming, "incoming"), _names(outgoing, "outgoing")
        n, m = len(self.incoming), len(self.outgoing)
        if n + m > MAX_ARMS:
            raise InputError(f"A junction may join {MAX_ARMS} roads at most, but {self} joins {n + m}.")
        if split is None and m > 1:
            raise InputError(f"{self} needs split=, where split[j][i] is the share of incoming road i for exit j.")
        shares = np.ones((1, n)) if split is None else as_floats(split, "split")
        shares = shares.reshape(m, n) if shares.ndim < 2 and shares.size == m * n and 1 in (m, n) else shares
        if shares.shape != (m, n):
            raise InputError(
                f"The split of {self} needs a row for each exit and a column for each incoming road, shape {(m, n)}, "
                f"but has shape {shares.shape}."
            )
        for road, column in zip(self.incoming, shares.T, strict=True):
            if not (column.min() >= 0 and abs(column.sum() - 1) <= 1e-6):
                raise InputError(
                    f"In the split of {self}, the shares of road {road!r} must be at least 0 and sum to one, but are "
                    f"{column.tolist()}, with the sum {column.sum():.7g}. They are a column of split."
                )
        self.split = shares / shares.sum(axis=0)
        if isinstance(priority, Mapping) and set(priority) == set(self.incoming):
            priority = [priority[road] for road in self.incoming]
        self.priority = np.ones(n) if priority is None else as_floats(priority, "priority").ravel()
        if self.priority.size != n or not (self.priority.min() >= 0 and 0 < self.priority.max() < np.inf):
            raise InputError(
                f"The priority of {self} needs one weight for each incoming road, none negative and not all 0, "
                f"but is {priority!r}."
            )

    def __repr__(self) -> str:
        return f"Junction({list(self.incoming)}, {list(self.outgoing)})"


class RoadNetwork:
    """Roads on which the density obeys rho_t + diff(flux, x) = 0, joined by junctions. `solve` takes it as a problem.

    `roads` maps each name to a length; x runs from 0 along the traffic. `inflow` gives the density upstream of each
    road that begins at no junction: a number, a formula or a function of t, or `Data` in t. `flux` is a concave
    formula of rho.
    """

    def __init__(
        self,
        roads: Mapping[str, float],
        junctions: Sequence[Junction] = (),
        inflow: Mapping[str, Any] | None = None,
        flux: str = "rho*(1 - rho)",
    ) -> None:
        if not isinstance(roads, Mapping) or not roads:
            raise InputError(
                f"Expected roads as a mapping from names to lengths, such as {{'a': 1.0}}, but got {roads!r}."
            )
        if len(roads) > MAX_ROADS:
            raise InputError(f"A network may have {MAX_ROADS:,} roads at most, but has {len(roads):,}.")
        self.roads = {name: _length(name, length) for name, length in roads.items()}
        self.junctions = tuple(junctions) if isinstance(junctions, Iterable) else (junctions,)
        if not all(isinstance(junction, Junction) for junction in self.junctions):
            raise InputError(f"Expected junctions as a list of ng.Junction, but got {junctions!r}.")
        self._joined("end", [road for junction in self.junctions for road in junction.incoming])
        fed = self._joined("start", [road for junction in self.junctions for road in junction.outgoing])
        given = self.by_road({} if inflow is None else inflow, "inflow")
        for road in self.roads:
            if road in fed and road in given:
                raise InputError(f"Road {road!r} begins at a junction, so it takes no inflow.")
            if road not in fed and road not in given:
                raise InputError(
                    f"Road {road!r} begins at no junction, so it needs an inflow: the density upstream, such as "
                    f"inflow={{{road!r}: 0}} for no traffic."
                )
        self.inflow = {road: as_known(value, f"the inflow of {road}", [TIME]) for road, value in given.items()}
        self.flux, self.diagram = flux, diagram(flux)
        for road, value in self.inflow.items():
            if isinstance(value, float):
                self.diagram.check_density(np.array(value), f"The inflow of road {road!r}")

    def by_road(self, mapping: Any, what: str) -> dict[str, Any]:
        """A mapping whose keys must be roads."""
        if not isinstance(mapping, Mapping):
            raise InputError(f"Expected {what} as a mapping from roads to densities, but got {mapping!r}.")
        self._check_known(mapping, what)
        return dict(mapping)

    def __repr__(self) -> str:
        return f"RoadNetwork({len(self.roads)} roads, {len(self.junctions)} junctions, flux={self.flux!r})"

    def _check_known(self, roads: Iterable[str], what: str) -> None:
        for road in roads:
            if road not in self.roads:
                raise InputError(
                    f"{what} names the unknown road {road!r}. The roads are {list(self.roads)}."
                    + suggestion(str(road), self.roads)
                )

    def _joined(self, end: str, roads: list[str]) -> set[str]:
        self._check_known(roads, "A junction")
        seen = set()
        for road in roads:
            if road in seen:
                raise InputError(
                    f"The {end} of road {road!r} lies in two junctions, or twice in one. It can lie in one."
                )
            seen.add(road)
        return seen


@dataclass(frozen=True, eq=False, kw_only=True)
class Network(Dynamics):
    """A network as `solve` marches it. `inflow` holds the upstream densities as formulas of the inputs."""

    diagram: Diagram
    junctions: tuple[Junction, ...]
    inflow: Mapping[str, Expr]
    sources: Mapping[str, Jet] = field(default_factory=dict)

    def with_sources(self, sources: Mapping[str, Jet]) -> Network:
        inputs = {**self.scope.inputs, **{jet.name: (PLACE, TIME) for jet in sources.values()}}
        return replace(self, sources=sources, scope=replace(self.scope, inputs=inputs))

    @cached_property
    def inflow_program(self) -> Program:
        return Program(self.inflow.values())


def network_dynamics(network: RoadNetwork, initial: Mapping[str, Any]) -> Network:
    """Each road is a field, and an inflow that is a function or `Data` is a parameter."""
    inflow, params, side_values = {}, dict[str, Any](), {}
    for road, known in network.inflow.items():
        if isinstance(known, (Data, PythonFunction)):
            name = f"inflow {road}"
            inflow[road], params[name], side_values[name] = Jet(name).symbol, known, (road, {PLACE: 0.0})
        else:
            inflow[road] = SCOPE.expression(known if isinstance(known, str) else repr(known))
            check_names(inflow[road], str(known), SCOPE, ())
    for road, known in (*network.inflow.items(), *network.by_road(initial, "initial").items()):
        if isinstance(known, Data):
            _check_readings(network.diagram, road, known)
    junctions = tuple((junction.incoming, junction.outgoing) for junction in network.junctions)
    return Network(
        scope=SCOPE,
        params=params,
        domain={PLACE: (0.0, max(network.roads.values()))},
        fields=tuple(network.roads),
        states={road: Jet(road) for road in network.roads},
        bounds=dict.fromkeys(network.roads, (0.0, network.diagram.jam)),
        side_values=side_values,
        roads=RoadMap(network.roads, junctions, network.diagram.jam),
        diagram=network.diagram,
        junctions=network.junctions,
        inflow=inflow,
    )


def _check_readings(diagram: Diagram, road: str, data: Data) -> None:
    if data.noise is not None and not data.noise.all():
        diagram.check_density(data.values[data.noise == 0], f"An exact reading of road {road!r}")
    if not -diagram.jam / 2 < (middle := float(np.median(data.values))) < 1.5 * diagram.jam:
        raise InputError(
            f"The readings for road {road!r} lie around {middle:.4g}, far outside [0, {diagram.jam:g}]. "
            "Check their units, and the flux."
        )


def _names(roads: Any, what: str) -> tuple[str, ...]:
    names = tuple(roads) if isinstance(roads, Iterable) and not isinstance(roads, str) else (roads,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"Expected the names of a junction's {what} roads, one at least, but got {roads!r}.")
    return tuple(map(str, names))


def _length(name: Any, length: Any) -> float:
    is_name = isinstance(name, str) and name.isidentifier() and name not in SCOPE.coordinates
    if not is_name or SCOPE.expression(name) != Jet(name).symbol:
        raise InputError(
            f"A road's name stands in formulas, so it must be a word such as 'main_street' or 'A1', and not x, t, pi "
            f"or a derivative such as a_x, but got {name!r}."
        )
    if (value := as_number(length, f"the length of road {name!r}")) <= 0:
        raise InputError(f"Expected a positive length for road {name!r}, but got {length!r}.")
    return value
