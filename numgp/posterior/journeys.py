"""A posterior that answers for the time that a car takes along a route."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from numgp.arrays import Array, Points, bisected
from numgp.errors import InputError
from numgp.posterior.cars import drive
from numgp.posterior.cell_trajectory import locate
from numgp.posterior.distribution import Posterior
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.trajectory import Trajectory
from numgp.problem.dynamics import DENSITY, PLACE, RoadMap
from numgp.problem.parser import Scope, suggestion
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet

TRAVEL_TIME = Jet("travel time")
MAX_LEGS = 10_000

Draws = Callable[[Sequence[Jet], Points], Array]

# The numbers that one array of frames may hold.
_CHUNK = 1_000_000
# Of a jam. On a road so empty, a car has its free speed.
_EMPTY = 1e-7
_INSET = 1e-6
# A signal is looked at so many times at once, and its switch is then found to 1e-9 of the time between two looks.
_LOOKS, _HALVINGS = 32, 30


@dataclass(frozen=True, eq=False)
class Journeys(Posterior):
    """Each draw of the `base` drives a car along the `route` from each t. It is never saved.

    The base has frames at the `times`. The formulas of the `roads` are in a `scope`, some of whose names are `known`.
    """

    base: Posterior
    route: Sequence[str]
    roads: RoadMap
    scope: Scope
    times: Array
    known: Mapping[str, Callable[[Jet, Points], Array]]

    @property
    def of_solution(self) -> Posterior:
        return self.base

    @property
    def members(self) -> int:
        return self.base.members

    def for_means(self) -> Journeys:
        return self if (base := self.base.for_means()) is self.base else replace(self, base=base)

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        if self._run.kept_only:
            raise InputError("A travel time needs the times that were not kept. Solve without keep=.")

    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        clocks, draws = np.tile(points[TIME], (n, 1)), partial(self.base.draw, n=n, seed=seed)
        for road in self.route:
            clocks = self._exit_times(road, clocks, draws)
            if (is_late := np.isinf(clocks)).any():
                car = np.argmin(np.where(is_late.any(axis=0), points[TIME], np.inf))
                share = "" if is_late[:, car].all() else f" in {is_late[:, car].sum()} of {n} draws"
                raise InputError(
                    f"A car that sets out at t = {points[TIME][car]:.6g} has not arrived when the run ends at "
                    f"t = {self.times[-1]:.6g}: it is still on road {road!r}{share}. Solve to a later t_end."
                )
        return (clocks - points[TIME])[None]

    @property
    def _run(self) -> Trajectory:
        assert isinstance(self.base, (Ensemble, Linearised))
        return self.base.batches[0] if isinstance(self.base, Ensemble) else self.base.trajectory

    def _exit_times(self, road: str, entries: Array, draws: Draws) -> Array:
        """When the cars leave a road, or infinity."""
        edges, flux = self._run.last_mesh(road)[0].edges, Program([self.scope.expression(self.roads.fluxes[road])])
        moves = any(TIME in self.scope.inputs.get(jet.name, (jet.name,)) for jet in flux.inputs)
        x, clocks, places = (edges[1:] + edges[:-1]) / 2, entries.copy(), np.zeros(entries.shape)
        count, most, fastest = 8, max(2, _CHUNK // (len(clocks) * x.size)), 0.0
        while (is_on_way := (places < x.size) & (clocks < self.times[-1])).any():
            first = locate(self.times, clocks[is_on_way].min(keepdims=True))[0][0]
            times, count = self.times[first : first + min(count, most)], 2 * count
            if moves:
                # A jump of the flux in time lies at a frame, so each side of that gets a frame of its own.
                times = (times[:-1, None] + np.diff(times)[:, None] * [_INSET, 1 - _INSET]).ravel()
            grid = {PLACE: np.tile(x, times.size), TIME: times.repeat(x.size)}
            density = np.maximum(draws([Jet(road)], grid)[0], _EMPTY * self.roads.jams[road])
            values = {jet: density if jet == DENSITY else self._input(jet, grid, draws) for jet in flux.inputs}
            flows = np.fmax(flux(values)[0], 0) / (edges[1] - edges[0])
            shape = len(clocks), times.size, x.size
            times = self.times[first : first + times.size // 2 + 1].repeat(2)[1:-1] if moves else times
            drive(
                np.ascontiguousarray(density).reshape(shape),
                np.ascontiguousarray(flows).reshape(shape),
                times,
                clocks,
                places,
            )
            fastest = max(fastest, (flows / density).max())
        clocks[places < x.size] = np.inf
        return self._at_green(road, clocks, 1 / fastest, draws) if road in self.roads.signals and fastest else clocks

    def _at_green(self, road: str, arrivals: Array, gap: float, draws: Draws) -> Array:
        """A car that no queue holds back must wait too. It looks at the signal as often as it would cross a cell."""
        program = Program([self.scope.expression(self.roads.signals[road])])
        frames = {PLACE: np.zeros(self.times.size), TIME: self.times}
        drawn = {jet: draws([jet], frames)[0] for jet in program.inputs if jet.name not in self.known}

        def is_red(members: Array, times: Array) -> Array:
            index, share = locate(self.times, times)
            values = {
                jet: (1 - share) * item[members, index] + share * item[members, index + 1]
                for jet, item in drawn.items()
            }
            for jet in (jet for jet in program.inputs if jet not in drawn):
                values[jet] = self.known[jet.name](jet, {TIME: times.ravel()}).reshape(times.shape)
            return np.broadcast_to(program(values)[0] == 0, times.shape)

        departures, members = arrivals.copy(), np.arange(len(arrivals))[:, None]
        is_waiting = np.isfinite(arrivals) & is_red(members, arrivals.clip(max=self.times[-1]))
        (members, cars), red = np.nonzero(is_waiting), arrivals[is_waiting]
        while members.size:
            looks = (red[:, None] + gap * np.arange(_LOOKS + 1)).clip(max=self.times[-1])
            seen = ~is_red(members[:, None], looks)
            low, high = np.take_along_axis(looks, seen.argmax(axis=1)[:, None] + np.array([-1, 0]), axis=1).T
            switches = bisected(partial(is_red, members), low, high, _HALVINGS if seen.any() else 0)
            departures[members, cars] = np.where(seen.any(axis=1), switches, np.inf)
            is_waiting = ~seen.any(axis=1) & (looks[:, -1] < self.times[-1])
            members, cars, red = members[is_waiting], cars[is_waiting], looks[is_waiting, -1]
        return departures

    def _input(self, jet: Jet, points: Points, draws: Draws) -> Array:
        return self.known[jet.name](jet, points) if jet.name in self.known else draws([jet], points)[0]


def as_route(route: Any, roads: RoadMap | None) -> list[str]:
    """Roads that follow one another through junctions."""
    if roads is None:
        raise InputError("Only the solution of a RoadNetwork has travel times.")
    if not roads.fluxes:
        raise InputError("This solution was saved by release 0.1.0, without its flux. Solve again for travel times.")
    legs = list(route) if np.iterable(route) and not isinstance(route, str) else [route]
    if not 0 < len(legs) <= MAX_LEGS:
        raise InputError(f"Expected a route of 1 to {MAX_LEGS:,} roads, but it has {len(legs):,}.")
    for road in (road for road in legs if not isinstance(road, str) or road not in roads.lengths):
        raise InputError(f"The route names the unknown road {road!r}." + suggestion(str(road), roads.lengths))
    exits = {road: outgoing for incoming, outgoing in roads.junctions for road in incoming}
    for road, following in (pair for pair in pairwise(legs) if pair[1] not in exits.get(pair[0], ())):
        onward = f"leads to {list(exits[road])}" if road in exits else "ends at no junction"
        raise InputError(f"The route goes from {road!r} to {following!r}, but {road!r} {onward}.")
    return legs
