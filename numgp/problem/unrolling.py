"""Expressions with integrals and values at a place, as sums over further points."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from sympy import Expr

from numgp.arrays import Array, Box, Points, groups, point_count
from numgp.errors import InputError
from numgp.problem.data import clip_to
from numgp.problem.features import read_formula
from numgp.problem.program import with_slopes
from numgp.problem.symbols import TIME, At, Jet, Nonlocal, hidden, jets, names
from numgp.splines.table import gauss_legendre

# In each interval. They are exact to degree 7, beyond that of the splines.
_GAUSS_POINTS = 4
_MOST_POINTS = 20_000_000

Values = Callable[[Sequence[Jet], Points], Sequence[Array] | Array]
"""Some jets at p points, each of the shape (..., p)."""


@dataclass(frozen=True)
class Term:
    """A linear form at some points, which the matrix `sums` adds up into fewer. None stands for the identity."""

    form: Mapping[Jet, Array]
    points: Points
    sums: Any = None

    def gathered(self, rows: Array, chosen: Array | slice = slice(None)) -> Array:
        """The sums of rows, one for each of the `chosen` points."""
        if self.sums is None and isinstance(chosen, slice):
            return rows
        sums = scipy.sparse.eye_array(len(self.points[TIME]), format="csc") if self.sums is None else self.sums
        return sums[:, chosen] @ rows


@dataclass(frozen=True)
class Unrolled:
    """An `expression` at `points`. Each jet among the `children` is a matrix times an expression at other points."""

    expression: Expr
    points: Points
    children: Mapping[Jet, tuple[Any, Unrolled]]

    @cached_property
    def own(self) -> tuple[Jet, ...]:
        return tuple(jet for jet in jets(self.expression) if jet not in self.children)

    @property
    def count(self) -> int:
        return point_count(self.points)

    @property
    def size(self) -> int:
        return self.count + sum(child.size for _, child in self.children.values())

    def evaluate(self, values: Values) -> Array:
        known = dict(zip(self.own, values(self.own, self.points), strict=True))
        known |= {jet: child.evaluate(values) @ sums.T for jet, (sums, child) in self.children.items()}
        (result,) = with_slopes(self.expression, ())(known)
        return np.broadcast_to(result, (*np.shape(result)[:-1], self.count))

    def linearise(self, values: Values, is_uncertain: Callable[[Jet], bool]) -> tuple[Array, list[Term]]:
        """The value, and the terms of its change with the uncertain jets."""
        known = dict(zip(self.own, values(self.own, self.points), strict=True))
        inner = {jet: child.linearise(values, is_uncertain) for jet, (_, child) in self.children.items()}
        known |= {jet: sums @ inner[jet][0] for jet, (sums, _) in self.children.items()}
        by = (*filter(is_uncertain, self.own), *self.children)
        value, *slopes = (np.broadcast_to(item, self.count) for item in with_slopes(self.expression, by)(known))
        form = dict(zip(by, slopes, strict=True))
        terms = []
        for jet, (sums, _) in self.children.items():
            outer = sums * form.pop(jet)[:, None]
            for term in inner[jet][1]:
                terms.append(Term(term.form, term.points, (outer if term.sums is None else outer @ term.sums).tocsc()))
        return value, [Term(form, self.points)] * bool(form) + terms


@dataclass(frozen=True)
class Quadrature:
    """Integrates an expression within its `reach`, between `breaks` that depend on the axis and the time.

    Limits and places are formulas of the jets that are `known`. No interval is longer than a `share` of its axis.
    """

    reach: Callable[[Expr], Box]
    breaks: Callable[[str, float], Array]
    known: Mapping[str, Callable[[Jet, Points], Array]]
    share: float

    def unrolled(self, expression: Expr, points: Points) -> Unrolled:
        plain, nodes = hidden(expression, Nonlocal)
        return Unrolled(plain, points, {jet: self._child(node, points) for jet, node in nodes.items()})

    def _child(self, node: Expr, points: Points) -> tuple[Any, Unrolled]:
        inner, axis, count = node.args[0], node.args[1].name, point_count(points)
        if (ends := self.reach(inner).get(axis)) is None:
            raise InputError(f"The solution does not depend on {axis}, so it has no integral or value along it.")
        limits = [self._place(place, points, axis, ends) for place in node.args[2:]]
        if isinstance(node, At):
            rows, places, weights = np.arange(count), limits[0], np.ones(count)
        else:
            rows, places, weights = self._rule(inner, axis, points, *(limits or np.outer(ends, np.ones(count))))
        sums = scipy.sparse.csr_array((weights, (rows, np.arange(rows.size))), shape=(count, rows.size))
        return sums, self.unrolled(inner, {**{name: line[rows] for name, line in points.items()}, axis: places})

    def _place(self, place: Expr, points: Points, axis: str, ends: Sequence[float]) -> Array:
        if not names(place) <= self.known.keys() or place.has(Nonlocal):
            raise InputError("A limit of an integral, or a place, may hold coordinates and exact parameters alone.")
        found = Unrolled(place, points, {}).evaluate(lambda own, at: [self.known[jet.name](jet, at) for jet in own])
        if not np.isfinite(found).all():
            raise InputError("A limit of an integral, or a place, is not finite at some of these points.")
        return (
            clip_to(found, ends, axis, "A limit or a place", "the solved range") if np.isfinite(ends).all() else found
        )

    def _rule(self, inner: Expr, axis: str, points: Points, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
        """For each Gauss point: the point whose integral it belongs to, its place, and its weight."""
        if not np.isfinite([lower, upper]).all():
            raise InputError(f"{axis} has no range here. Give the limits, as in integrate(u, {axis}, 0, 1).")
        low, high, (nodes, weights) = np.minimum(lower, upper), np.maximum(lower, upper), gauss_legendre(_GAUSS_POINTS)
        found = [(np.empty(0, int), np.empty(0), np.empty(0))]
        times = points[TIME] if axis != TIME and TIME in points else np.zeros(low.size)
        for time, chosen in groups(times):
            span = low[chosen].min(), high[chosen].max()
            marks = [np.linspace(*span, round(1 / self.share) + 1), self.breaks(axis, time)]
            if span[0] < span[1]:
                seen = read_formula(inner, {axis: span}, {TIME: time} if axis != TIME else {})[axis]
                halves = (seen.breaks[1:] + seen.breaks[:-1]) / 2
                marks += [seen.jumps, seen.breaks, halves]
            edges = np.clip(np.unique(np.concatenate(marks)), low[chosen, None], high[chosen, None])
            row, interval = np.nonzero(widths := np.diff(edges))
            starts, widths = edges[row, interval, None], widths[row, interval, None]
            rows = chosen[row].repeat(nodes.size)
            found.append((rows, (starts + widths * nodes).ravel(), (widths * weights).ravel()))
            if sum(part[0].size for part in found) > _MOST_POINTS:
                raise InputError(
                    f"These integrals would take over {_MOST_POINTS:,} points. Nest fewer, or ask for fewer."
                )
        rows, places, sizes = map(np.concatenate, zip(*found, strict=True))
        return rows, places, sizes * np.sign(upper - lower)[rows]
