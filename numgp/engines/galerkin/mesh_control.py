"""Who chooses the next mesh."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from numgp.arrays import Array
from numgp.engines.base import Discontinuity, StepFailure
from numgp.engines.galerkin.breakpoints import Breakpoints
from numgp.engines.galerkin.log import Log
from numgp.engines.galerkin.mesh_rules import MeshRules
from numgp.engines.galerkin.system import System
from numgp.errors import InputError
from numgp.posterior.trajectory import Mesh
from numgp.splines import Axis

MAX_POINTS = {1: 200_000, 2: 490_000, 3: 1_000_000}
MAX_ADAPTIVE_SPLINES = {1: 5_000, 2: 160_000, 3: 400_000}

_MESH_TARGET = 0.25
_TINY = 1e-8  # of an axis: across a narrower interval, rounding makes a long step gain or lose mass
_JUMP_WIDTH = {1: 4e-5, 2: 2e-3, 3: 1e-2}


class AxisError(NamedTuple):
    """The error of each interval of an axis, and its root mean square."""

    rules: MeshRules
    axis: Axis
    by_interval: Array
    total: float


@dataclass(frozen=True, kw_only=True)
class MeshControl(ABC):
    """Errors are in units of what is allowed, and `leeway` multiplies that.

    A mesh `is_given` if the user has fixed its size; its error is then exempt from the tolerance. Linear waves go
    everywhere, and a mesh that stays keeps its factorisation, so for them it `prefers_even` intervals.
    """

    breakpoints: Breakpoints
    is_given: bool = False
    prefers_even: bool = False

    @property
    @abstractmethod
    def first(self) -> Mesh:
        """The mesh on which the initial state is first looked at."""

    def planned(self, time: float) -> Mesh | None:
        """The mesh at this time, if it is known beforehand."""
        return None

    def errors(self, mesh: Mesh, by_interval: Sequence[Array]) -> list[AxisError]:
        triples = zip(self.breakpoints.mesh_rules, mesh, by_interval, strict=True)
        return [AxisError(rules, axis, errors, rules.total_error(axis, errors)) for rules, axis, errors in triples]

    def finer(self, mesh: Mesh, errors: list[AxisError], leeway: float) -> Mesh | None:
        """A mesh on which a step must be taken again, or None if the step may stand."""
        return None

    def next(self, mesh: Mesh, errors: list[AxisError], leeway: float = 1.0) -> Mesh:
        """The mesh for the next step: the very same object if it stays."""
        return mesh

    def for_start(self, mesh: Mesh, errors: list[AxisError]) -> Mesh:
        """A better mesh for the initial state, or the same."""
        return self.next(mesh, errors)


@dataclass(frozen=True, kw_only=True)
class AdaptiveMeshes(MeshControl):
    """As many intervals as the tolerance needs. In a problem that `is_hyperbolic`, a collapse of them is a jump."""

    is_hyperbolic: bool = False

    @cached_property
    def first(self) -> Mesh:
        pairs = zip(self.breakpoints.mesh_rules, self.breakpoints.at_start, strict=True)
        return tuple(rules.first_axis(start.breaks, None) for rules, start in pairs)

    def finer(self, mesh: Mesh, errors: list[AxisError], leeway: float) -> Mesh | None:
        if all(error.total <= leeway for error in errors):
            return None
        mesh = tuple(
            self._adapted(rules, axis, error, leeway) if total > 0.6 * leeway else axis
            for rules, axis, error, total in errors
        )
        if self.is_hyperbolic and any(
            axis.widths.min() < _JUMP_WIDTH[len(mesh)] * error.rules.length
            for axis, error in zip(mesh, errors, strict=True)
        ):
            raise Discontinuity(
                "the solution has a jump there, and the equation is no conservation law that numgp can read. Name each "
                "conserved quantity as a field, write u_t + diff(flux, x) = source, and give the rest as formulas"
            )
        if math.prod(axis.size for axis in mesh) > MAX_ADAPTIVE_SPLINES[len(mesh)]:
            cause = f"rtol would take more than {MAX_ADAPTIVE_SPLINES[len(mesh)]:,} points"
            if len(mesh) == 1:
                raise StepFailure(cause)
            raise Discontinuity(f"{cause}. The solution may be rough along a curve; loosen rtol, or give points")
        return mesh

    def next(self, mesh: Mesh, errors: list[AxisError], leeway: float = 1.0) -> Mesh:
        """An axis stays as it is unless it is nearly too coarse, or much too fine."""
        axes = []
        for rules, axis, error, total in errors:
            if total > 0.6 * leeway:
                axes.append(self._adapted(rules, axis, error, leeway))
            elif total < 0.4 * _MESH_TARGET and axis.edges.size > 2 * rules.fewest:
                leaner = self._adapted(rules, axis, error, 1.0)
                is_freed = 1.5 * axis.widths.min() < min(leaner.widths.min(), _TINY * rules.length)
                axes.append(leaner if leaner.size < 0.7 * axis.size or is_freed else axis)
            else:
                axes.append(axis)
        return mesh if tuple(axes) == mesh else tuple(axes)

    def for_start(self, mesh: Mesh, errors: list[AxisError]) -> Mesh:
        return self.finer(mesh, errors, 0.6) or mesh

    def _adapted(self, rules: MeshRules, axis: Axis, errors: Array, leeway: float) -> Axis:
        """On several axes, an even mesh on a circle takes Fourier features, and so may have more intervals."""
        evenness = math.inf if self.prefers_even else 1.0 + (axis.periodic and len(self.breakpoints.mesh_rules) > 1)
        return rules.adapted(axis, errors, _MESH_TARGET * leeway, evenness)


@dataclass(frozen=True, kw_only=True)
class CountedMeshes(MeshControl):
    """A fixed number of `intervals` on each axis, which move to where the error is."""

    intervals: tuple[int, ...]
    is_given: bool = True

    @cached_property
    def first(self) -> Mesh:
        marks = self.breakpoints
        return tuple(
            rules.even_axis(count) if self.prefers_even else rules.first_axis(start.breaks, count)
            for rules, start, count in zip(marks.mesh_rules, marks.at_start, self.intervals, strict=True)
        )

    def next(self, mesh: Mesh, errors: list[AxisError], leeway: float = 1.0) -> Mesh:
        axes = tuple(
            rules.rearranged(axis, error) if total > 1e-4 and not self.prefers_even else axis
            for rules, axis, error, total in errors
        )
        return mesh if axes == mesh else axes


@dataclass(frozen=True, kw_only=True)
class RepeatedMeshes(MeshControl):
    """The meshes of an earlier run."""

    log: Log

    @property
    def first(self) -> Mesh:
        return self.log.meshes[0]

    def planned(self, time: float) -> Mesh:
        return self.log.meshes[self.log.step_at(time)]

    def errors(self, mesh: Mesh, by_interval: Sequence[Array]) -> list[AxisError]:
        return []


def repeated(meshes: MeshControl, log: Log) -> RepeatedMeshes:
    """The meshes that this control chose in a run."""
    return RepeatedMeshes(breakpoints=meshes.breakpoints, is_given=meshes.is_given, log=log)


def conditions_by_axis(system: System) -> list[int]:
    """How many splines of a field along each axis the side conditions take, so that they stand for no datum."""
    evolution, fields = system.evolution, sum(unknown.measured is not None for unknown in system.unknowns)
    return [round(sum(item.axis == name for item in evolution.problem.conditions) / fields) for name in evolution.space]


def intervals_for(points: Mapping[str, int], system: System, mesh_rules: Sequence[MeshRules]) -> tuple[int, ...]:
    """The intervals on each axis that give this many artificial data. The fields share one mesh, so the most count."""
    left, taken, axes, intervals = max(points.values()), conditions_by_axis(system), len(mesh_rules), []
    if left > MAX_POINTS[axes]:
        raise InputError(f"points may be {MAX_POINTS[axes]:,} at most in {axes} dimensions, not {left:,}.")
    fewest = [
        max(1, 2 * rules.periodic + rules.layers.size - 1 - rules.intervals_for(0) - count)
        for rules, count in zip(mesh_rules, taken, strict=True)
    ]
    if left < math.prod(fewest):
        raise InputError(f"Expected points of at least {math.prod(fewest)} for this problem, but got {left}.")
    for axis, rules in enumerate(mesh_rules):
        even = round(left ** (1 / (axes - axis)))
        count = max(fewest[axis], min(even, left // math.prod(fewest[axis + 1 :])))
        intervals.append(rules.intervals_for(count + taken[axis]))
        left = round(left / count)
    return tuple(intervals)
