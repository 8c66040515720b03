"""Sources whose jumps move along the axis, and so lie inside the intervals of any mesh; and values at a place.

At Gauss points alone, their integrals would jump whenever an edge passes a point, and error control would chase that.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.posterior.spline_trajectory import lagrange
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Delta, Jet, Stepwise, calls, names
from numgp.splines import Axis
from numgp.splines.table import gauss_legendre

# The midpoint rule on these places a jump some hundred times more closely than the Gauss points do.
_POINTS = 2048

StandIn = Callable[[Axis, Array], Array]
"""Values (times, points) at the Gauss points that have a formula's own moments in each interval."""


class MovingJumps:
    """A formula of the place and the time."""

    def __init__(self, formula: Expr, coordinate: str) -> None:
        self.formula, self.switches = Program([formula]), Program(calls(formula, Stepwise))
        self.coordinate = coordinate

    def __call__(self, axis: Axis, times: Array) -> Array:
        count, points = axis.degree + 1, axis.quadrature[0].reshape(axis.widths.size, -1)
        (values,) = self._at(self.formula, points, times[:, None, None])
        states = self._at(
            self.switches, np.column_stack([axis.edges[:-1], points, axis.edges[1:]]), times[:, None, None]
        )
        stages, intervals = np.nonzero((states != states[..., :1]).any(axis=(0, 3)))
        shares, to_gauss = _fine_rule(count)
        fine = axis.edges[intervals, None] + axis.widths[intervals, None] * shares
        values[stages, intervals] = self._at(self.formula, fine, times[stages, None])[0] @ to_gauss
        return values.reshape(times.size, -1)

    def _at(self, program: Program, x: Array, t: Array) -> Array:
        return np.array(np.broadcast_arrays(x, t, *program({Jet(self.coordinate): x, Jet(TIME): t}))[2:])


class DeltaAt:
    """The delta at a place, which may be a formula of the time. Its integral against a spline is exact."""

    def __init__(self, place: Expr) -> None:
        self.place = Program([place])

    def __call__(self, axis: Axis, times: Array) -> Array:
        places = np.broadcast_to(self.place({Jet(TIME): times})[0], times.shape)
        intervals = np.searchsorted(axis.edges[1:-1], places, side="right")
        nodes, weights = gauss_legendre(axis.degree + 1)
        values, widths = np.zeros((times.size, axis.widths.size, nodes.size)), axis.widths[intervals]
        # The points of linear splines have the values at the breaks.
        shares = lagrange(nodes.round() if axis.degree == 1 else nodes, (places - axis.edges[intervals]) / widths)
        values[np.arange(times.size), intervals] = shares / np.outer(widths, weights)
        return values.reshape(times.size, -1)


def with_stand_ins(integrand: Expr, coordinate: str, found: dict[Jet, StandIn]) -> Expr:
    """With a new jet, entered in `found`, for each term or factor that is such a formula."""
    box = {coordinate, TIME}
    for delta in sorted(calls(integrand, Delta), key=str):
        found[jet := Jet(f"(place {len(found)})")] = DeltaAt(Jet(coordinate).symbol - delta.args[0])
        integrand = integrand.xreplace({delta: jet.symbol})
    if not any(names(switch) == box for switch in calls(integrand, Stepwise)):
        return integrand
    if names(integrand) == box:
        jet = Jet(f"(moving {len(found)})")
        found[jet] = MovingJumps(integrand, coordinate)
        return jet.symbol
    if not (integrand.is_Add or integrand.is_Mul):
        return integrand
    known = [part for part in integrand.args if names(part) <= box]
    parts = [integrand.func(*known), *(part for part in integrand.args if part not in known)]
    return integrand.func(*(with_stand_ins(part, coordinate, found) for part in parts))


@cache
def _fine_rule(count: int) -> tuple[Array, Array]:
    nodes, weights = gauss_legendre(count)
    shares = (np.arange(_POINTS) + 0.5) / _POINTS
    return shares, lagrange(nodes, shares) / (_POINTS * weights)
