"""`RoadNetwork`: what the user states, checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sympy import Expr

from numgp.engines.finite_volume.roads.diagram import Diagram, check_density
from numgp.engines.finite_volume.roads.junction import Junction
from numgp.errors import InputError
from numgp.problem.data import as_number
from numgp.problem.dynamics import DENSITY, PLACE
from numgp.problem.known import Unknown, as_known
from numgp.problem.known_curves import arguments_of
from numgp.problem.parser import Scope, suggestion
from numgp.problem.priors import is_distribution
from numgp.problem.problem import Problem, check_names
from numgp.problem.symbols import TIME, Delta, Jet, Nonlocal, calls, jets, names

MAX_ROADS = 10_000
_BARE = Scope((PLACE, TIME))


class RoadNetwork:
    """Roads on which the density obeys rho_t + diff(flux, x) = 0, joined by junctions. `solve` takes it as a problem.

    `roads` maps each name to a length; x runs from 0 along the traffic. `flux` is a concave formula of rho, or one for
    each road, and may hold x, t and the `params`. `inflow` gives the density upstream of each road that begins at no
    junction, and `outflow` may give that past one that ends at none: a number, a formula or a function of t, or `Data`
    in t. `params` and `time_unit` are as in a `Problem`, and `stated` is one that has them and no equation.
    """

    def __init__(
        self,
        roads: Mapping[str, float],
        junctions: Sequence[Junction] = (),
        inflow: Mapping[str, Any] | None = None,
        flux: str | Mapping[str, str] = "rho*(1 - rho)",
        *,
        outflow: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        time_unit: str | None = None,
    ) -> None:
        if not isinstance(roads, Mapping) or not roads:
            raise InputError(
                f"Expected roads as a mapping from names to lengths, such as {{'a': 1.0}}, but got {roads!r}."
            )
        if len(roads) > MAX_ROADS:
            raise InputError(f"A network may have {MAX_ROADS:,} roads at most, but has {len(roads):,}.")
        self.roads = {name: _length(name, length) for name, length in roads.items()}
        for name, item in params.items() if isinstance(params, Mapping) else ():
            self._check_parameter(name, item)
        self.stated = Problem([], domain={PLACE: (0, max(self.roads.values()))}, params=params, time_unit=time_unit)
        self.clock = self.stated.clock
        self.junctions = tuple(junctions) if isinstance(junctions, Iterable) else (junctions,)
        if not all(isinstance(junction, Junction) for junction in self.junctions):
            raise InputError(f"Expected junctions as a list of ng.Junction, but got {junctions!r}.")
        drained = self._joined_roads("end", [road for junction in self.junctions for road in junction.incoming])
        fed = self._joined_roads("start", [road for junction in self.junctions for road in junction.outgoing])
        self.flux, self.diagrams = flux, self._diagrams(flux)
        jams = {
            item: item.checked_jams(np.empty((0, 1)))[0] for item in {*self.diagrams.values()} if not item.coefficients
        }
        self.inflow = self._densities(inflow, "inflow", fed, jams)
        self.outflow = self._densities(outflow, "outflow", drained, jams)
        for road in (road for road in self.roads if road not in fed and road not in self.inflow):
            raise InputError(
                f"Road {road!r} begins at no junction, so it needs an inflow: the density upstream, such as "
                f"inflow={{{road!r}: 0}} for no traffic."
            )

    def by_road(self, mapping: Any, what: str, values: str = "densities") -> dict[str, Any]:
        """A mapping whose keys must be roads."""
        if not isinstance(mapping, Mapping):
            raise InputError(f"Expected {what} as a mapping from roads to {values}, but got {mapping!r}.")
        self._check_known(mapping, what)
        return dict(mapping)

    def formula(self, text: str, scope: Scope, fields: Sequence[str] = ()) -> Expr:
        """One of the inputs and of these fields, at one place and time."""
        expression = scope.expression(text)
        for road in sorted((names(expression) - set(fields)) & self.roads.keys()):
            raise InputError(f"{text!r} holds the road {road!r}. Only a flux may hold a density: its road's, as rho.")
        check_names(expression, text, scope, fields)
        if calls(expression, (Nonlocal, Delta)):
            raise InputError(f"A network's formula may hold no integral, delta or value elsewhere, but {text!r} does.")
        return expression

    def __repr__(self) -> str:
        flux = repr(self.flux) if isinstance(self.flux, str) else "by road"
        return f"RoadNetwork({len(self.roads)} roads, {len(self.junctions)} junctions, flux={flux})"

    def _check_parameter(self, name: str, item: Any) -> None:
        if name in self.roads or name in (DENSITY.name, TIME):
            raise InputError(f"A parameter cannot be named {name!r}, which is a road, the density or the time.")
        if others := sorted(set(arguments_of(item)) - {PLACE, TIME}):
            raise InputError(f"A network's parameter may depend on x and t, but {name!r} depends on {others[0]!r}.")
        if isinstance(item, Unknown) and item.mean is None:
            raise InputError(f"In a network, the Unknown {name!r} needs mean=, a first guess at its value.")

    def _diagrams(self, flux: Any) -> dict[str, Diagram]:
        texts = dict.fromkeys(self.roads, flux) if isinstance(flux, str) else self.by_road(flux, "flux", "formulas")
        made: dict[str, Diagram] = {}
        for road in self.roads:
            if not isinstance(text := texts.get(road), str):
                raise InputError(
                    f"Expected a formula such as 'rho*(1 - rho)' as the flux of {road!r}, but got {text!r}."
                )
            if text not in made:
                expression = self.formula(text, self.stated.scope, [DENSITY.name])
                if [jet for jet in jets(expression) if jet.name == DENSITY.name] != [DENSITY]:
                    raise InputError(f"Expected the flux as a formula of rho, without its slopes, but got {text!r}.")
                made[text] = Diagram.of(text, expression)
        return {road: made[texts[road]] for road in self.roads}

    def _densities(self, given: Any, what: str, joined: set[str], jams: Mapping[Diagram, float]) -> dict[str, Any]:
        found = {}
        for road, value in self.by_road({} if given is None else given, what).items():
            if road in joined:
                end = "begins" if what == "inflow" else "ends"
                raise InputError(f"Road {road!r} {end} at a junction, so it takes no {what}.")
            if is_distribution(value):
                raise InputError(f"Give the uncertain {what} of {road!r} a name, and its distribution in params.")
            found[road] = as_known(value, f"the {what} of {road}", [TIME])
            if isinstance(found[road], float) and self.diagrams[road] in jams:
                check_density(np.array(found[road]), jams[self.diagrams[road]], f"The {what} of road {road!r}")
        return found

    def _check_known(self, roads: Iterable[str], what: str) -> None:
        for road in roads:
            if road not in self.roads:
                raise InputError(
                    f"{what} names the unknown road {road!r}. The roads are {list(self.roads)}."
                    + suggestion(str(road), self.roads)
                )

    def _joined_roads(self, end: str, roads: list[str]) -> set[str]:
        self._check_known(roads, "A junction")
        seen = set()
        for road in roads:
            if road in seen:
                raise InputError(
                    f"The {end} of road {road!r} lies in two junctions, or twice in one. It can lie in one."
                )
            seen.add(road)
        return seen


def _length(name: Any, length: Any) -> float:
    is_name = isinstance(name, str) and name.isidentifier() and name not in _BARE.coordinates
    if not is_name or _BARE.expression(name) != Jet(name).symbol:
        raise InputError(
            f"A road's name stands in formulas, so it must be a word such as 'main_street' or 'A1', and not x, t, pi "
            f"or a derivative such as a_x, but got {name!r}."
        )
    if (value := as_number(length, f"the length of road {name!r}")) <= 0:
        raise InputError(f"Expected a positive length for road {name!r}, but got {length!r}.")
    return value
