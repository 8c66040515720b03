"""What `solve` marches, as far as its inputs, its observations and its report need to know it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from sympy import Expr

from numgp.arrays import Box, Orders, Points
from numgp.problem.data import clip_to
from numgp.problem.known import Parameter
from numgp.problem.parser import Scope
from numgp.problem.problem import Condition
from numgp.problem.symbols import TIME, Jet

PLACE = "x"
"""The coordinate along a road."""
DENSITY = Jet("rho")
"""A road's own density, as its flux names it."""
STEADY = (0.0, 1.0)
"""The times of a steady problem, in which nothing varies."""
NOWHERE = "(space)"
"""The axis of ordinary differential equations, along which nothing varies."""


@dataclass(frozen=True)
class RoadMap:
    """The length of each road, and the incoming and outgoing roads of each junction.

    By road, it has the greatest density of a jam, and the texts of the flux and of the condition for a green signal.
    """

    lengths: Mapping[str, float]
    junctions: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...]
    jams: Mapping[str, float]
    fluxes: Mapping[str, str]
    signals: Mapping[str, str]

    def reach(self, road: str) -> Box:
        return {PLACE: (0.0, self.lengths[road])}

    def check(self, jets: Iterable[Jet], points: Points, what: str) -> None:
        """Refuse points beyond the end of a road among these jets."""
        for road in (jet.name for jet in jets if jet.name in self.lengths):
            clip_to(points[PLACE], self.reach(road)[PLACE], PLACE, what, repr(road))


@dataclass(frozen=True, eq=False, kw_only=True)
class Dynamics:
    """The user's `fields` on a `domain` in space. A subclass adds the law that moves them.

    `states` names all that needs an initial state, each with the jet that predicts it. The fields of a flow are
    derivatives of a `stream` function, by sign and orders. A parameter in `side_values` is the value of a field at a
    place. The fields of a network are its `roads`. Nothing depends on time if it `is_steady`.
    """

    scope: Scope
    params: Mapping[str, Parameter]
    domain: Box
    fields: tuple[str, ...]
    states: Mapping[str, Jet]
    bounds: Mapping[str, tuple[float, float]]
    periodic: frozenset[str] = frozenset()
    stream: Mapping[str, tuple[int, Orders]] = field(default_factory=dict)
    side_values: Mapping[str, tuple[str, Mapping[str, float]]] = field(default_factory=dict)
    roads: RoadMap | None = None
    is_steady: bool = False

    @property
    def space(self) -> tuple[str, ...]:
        return tuple(self.domain)

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The fields, and the time derivatives that are states."""
        return tuple(dict.fromkeys([*self.states, *self.fields]))

    @property
    def hidden(self) -> tuple[str, ...]:
        """The coordinates that an engine needs and the user has not named."""
        return (NOWHERE,) * (NOWHERE in self.domain) + (TIME,) * self.is_steady

    def reach(self, name: str) -> Box:
        """Where a field lives."""
        return self.roads.reach(name) if self.roads else self.domain

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """What the unknowns meet on the sides at every time."""
        return ()

    @property
    def stated_start(self) -> dict[str, Expr]:
        """The initial states that the problem itself gives."""
        return {}

    @property
    def order(self) -> int:
        """The highest derivative of an unknown along any one axis."""
        return 1

    @property
    def has_waves(self) -> bool:
        """Whether its form lets fine detail travel on splines, and not diffuse away."""
        return False

    @property
    def forceable(self) -> tuple[str, ...]:
        """The unknowns whose equations may be in error."""
        return self.fields

    def with_sources(self, sources: Mapping[str, Jet]) -> Dynamics:
        """With these inputs added to the equations of some unknowns."""
        raise NotImplementedError

    def is_linear_in(self, inputs: Collection[str]) -> bool:
        """Whether the law is known to be linear in the unknowns and these inputs together."""
        return False
