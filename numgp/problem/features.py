"""The jumps, peaks and periods of a formula, found from the formula itself however narrow they are.

Interval arithmetic bounds a formula in a box. Where the bounds allow values that a few samples do not show, the box is
halved. A box is *blind* if its descendants do find such values, and the halves of blind boxes are the survey's breaks.
A monotone front needs none: samples show both its sides, and so does error control.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Box
from numgp.errors import InputError
from numgp.problem.intervals import Interval, enclosure
from numgp.problem.overflow import without_overflow
from numgp.problem.program import Program
from numgp.problem.survey import Survey
from numgp.problem.symbols import Jet, Stepwise, Where, calls, names

MAX_JUMPS = 100_000
MAX_SAMPLES = 3_000_000

# Samples show a feature once they reach within this share of its height, which takes boxes of about its own width.
SHOWN = 0.25
# Samples reach into the neighbouring boxes, so that a front on the border between two is seen from both.
_REACH = 0.4
# One sample may hit a narrow peak by luck, so each is a cluster that must agree, over this share of their range.
_CLUSTER, _CLUSTER_WIDTH = 4, 0.1
# At a side of the domain they stop this share of the box short, as the outermost points of a mesh do.
_MARGIN = 0.03
# Below this share of the bounds, a variation may be rounding.
_ROUNDING = 1e-10
# Samples that move by this share of their box get new rounding errors, and hardly change otherwise.
_NUDGE = 1e-12
# So many halvings of the domain reach the rounding of its coordinates.
_DEEPEST = 44
# Past MAX_SAMPLES on one level, so many boxes are followed to tell a real feature from bounds that are merely loose.
_SCOUTS = 500


@np.errstate(all="ignore")
def read_formula(
    expression: Expr, box: Box, constants: Mapping[str, float], negligible: float = 0.0
) -> dict[str, Survey]:
    """A survey along each axis of the box. Parts that hold other names than those and `constants` are passed over.

    So is a feature that is lower than a `negligible` share of the part that it lies on.
    """
    fixed = {**constants, **{name: low for name, (low, high) in box.items() if low == high}}
    free = {name: ends for name, ends in box.items() if name not in fixed}
    jumps, breaks = {name: [np.empty(0)] for name in box}, {name: [np.array(box[name], float)] for name in box}
    poles = {name: [np.empty(0)] for name in box}

    for switch in calls(expression, Stepwise):
        if len(axes := names(switch) - fixed.keys()) == 1 and (name := axes.pop()) in box:
            jumps[name].append(_switching_points(switch, name, box[name], fixed))
    for power in calls(expression, sympy.Pow):
        if power.base.is_Symbol and power.exp.is_negative and (ends := free.get(power.base.name)):
            poles[power.base.name].append(np.zeros(int(ends[0] < 0 < ends[1])))
    for part in set(_features(expression, set(free), set(fixed), is_own=True)):
        places, are_poles = _Search(part, {n: free[n] for n in free if n in names(part)}, fixed).places(negligible)
        for name, found in places.items():
            (poles if are_poles else breaks)[name].append(found)
    held = (names(switch) - fixed.keys() for switch in calls(expression, Stepwise))
    edged = {name for axes in held if len(axes) > 1 and axes <= free.keys() for name in axes}
    found_in = {name: [np.unique(np.concatenate(item[name])) for item in (jumps, breaks, poles)] for name in box}
    return {name: Survey(own[0], own[1], own[2], name in edged) for name, own in found_in.items()}


def _features(expression: Expr, axes: set[str], fixed: set[str], is_own: bool) -> Iterator[Expr]:
    """The whole, and each term and argument, so that a low peak counts beside a high one.

    A branch counts only with its condition, and a factor with the others on its axes: a wave packet needs no breaks
    where it is zero. Sums of products of plain powers have no narrow feature.
    """
    is_plain = not calls(expression) and all(item.base.is_Symbol for item in calls(expression, sympy.Pow))
    if is_plain or not names(expression) & axes:
        return
    varying = [argument for argument in expression.args if not names(argument) <= fixed]
    if (expression.is_Add or expression.is_Mul) and len(varying) == 1:
        yield from _features(varying[0], axes, fixed, is_own)
        return
    is_readable = names(expression) <= axes | fixed
    if expression.is_Mul:
        groups: dict[frozenset[str], Expr] = {}
        for factor in expression.args:
            own = frozenset(names(factor) - fixed)
            for other in [key for key in groups if key & own and key | own <= axes]:
                own, factor = own | other, factor * groups.pop(other)
            groups[own] = groups.get(own, 1) * factor
        if len([key for key in groups if key]) > 1:
            for product_of_group in groups.values():
                yield from _features(product_of_group, axes, fixed, is_own or not is_readable)
            return
    if is_own and is_readable:
        yield expression
    for argument in expression.args:
        yield from _features(argument, axes, fixed, not (is_readable and isinstance(expression, (sympy.Mul, Where))))


def _intervals(fixed: Mapping[str, float], free: Mapping[str, Interval]) -> dict[Expr, Interval]:
    points = {name: (np.float64(value),) * 2 for name, value in fixed.items()}
    return {Jet(name).symbol: ends for name, ends in {**points, **free}.items()}


def _switching_points(switch: Expr, name: str, ends: tuple[float, float], fixed: Mapping[str, float]) -> Array:
    """Where a stepwise function of one coordinate changes, to rounding. The ends of the axis count."""

    def bounds(low: Array, high: Array) -> Interval:
        return enclosure(switch, _intervals(fixed, {name: (low, high)}))

    rounding = 2 * np.spacing(max(map(abs, ends)))
    low, high, shares = np.array([ends[0] - rounding]), np.array([ends[1] + rounding]), np.arange(33) / 32
    is_loose = False
    while low.size and (high - low).max() > rounding / 2**10 and (high > np.nextafter(low, np.inf)).any():
        edges, was_loose = low[:, None] + (high - low)[:, None] * shares, is_loose
        edges[:, -1] = high
        low, high = edges[:, :-1].ravel(), edges[:, 1:].ravel()
        may_change = np.not_equal(*bounds(low, high))
        if is_loose := is_loose or may_change.sum() > MAX_JUMPS:
            # Around a double root the bounds stay loose and rounding flickers, so only certain changes are followed.
            changes = (bounds(low, low)[0] != bounds(high, high)[0]).reshape(len(edges), -1)
            may_change = (changes & (changes.cumsum(axis=1) <= (1 if was_loose else 32))).ravel()
        if may_change.sum() > MAX_JUMPS:
            raise InputError(f"A formula may switch {MAX_JUMPS:,} times along {name} at most. Give its average.")
        low, high = low[may_change], high[may_change]
    return np.clip(high[bounds(low, low)[0] != bounds(high, high)[0]], *ends)


class _Search:
    """Boxes are given by their `corners` and `widths` (n, d), as shares of the domain."""

    def __init__(self, expression: Expr, box: Box, fixed: Mapping[str, float]) -> None:
        self.expression, self.program = without_overflow(expression), Program([expression])
        self.fixed, self.axes = fixed, list(box)
        self.origin, self.lengths = np.array([(low, high - low) for low, high in box.values()]).T

    def places(self, negligible: float) -> tuple[dict[str, Array], bool]:
        """The breaks along each axis, or else the poles; and whether they are poles."""
        corners, widths = np.zeros((1, len(self.axes))), np.ones((1, len(self.axes)))
        levels: list[tuple[Array, ...]] = []
        least, most, floor, cut_at = np.inf, -np.inf, 0.0, _DEEPEST
        while len(corners) and len(levels) < _DEEPEST:
            low, high = self.bounds(corners, widths)
            values, is_inside = self.samples(corners, widths)
            shown = np.column_stack([np.fmin.reduce(values.max(axis=2), 1), np.fmax.reduce(values.min(axis=2), 1)])
            height = most - least
            least, most = min(least, np.fmin.reduce(values, None)), max(most, np.fmax.reduce(values, None))
            floor = floor or max(self.rounding(corners, widths, (low, high), values), negligible * max(least, -most))
            allowed = max(SHOWN * (most - least), floor)
            is_open = ((shown[:, 0] - low > allowed) | (high - shown[:, 1] > allowed)) & (low < high)
            chosen = np.flatnonzero(is_open)
            if chosen.size > (MAX_SAMPLES / values[0].size / 2 if cut_at == _DEEPEST else _SCOUTS):
                chosen, cut_at = chosen[:: chosen.size // _SCOUTS + 1], min(cut_at, len(levels))
            is_halved = self.axes_to_halve(corners[chosen], widths[chosen], (high - low)[chosen])
            inner = np.where(is_inside, values, np.nan).reshape(len(values), -1)
            found = np.column_stack([np.fmin.reduce(inner, axis=1), np.fmax.reduce(inner, axis=1)])
            middles = np.where(is_halved, corners[chosen] + widths[chosen] / 2, 0.0)
            corners, widths, parents = _halves(corners[chosen], widths[chosen], is_halved)
            levels.append((shown, found, chosen, middles, chosen[parents]))

        if len(levels) == _DEEPEST and most - least > 1.01 * height:
            # A pole, as at the centre of a sphere, has no top to be found.
            return self.coordinates(corners), True
        allowed, breaks = max(SHOWN * (most - least), floor), []
        below, has_blind = np.full((len(corners), 2), np.nan), np.zeros(len(corners), bool)
        for depth, (shown, found, chosen, middles, parents) in reversed(list(enumerate(levels))):
            np.fmin.at(found[:, 0], parents, below[:, 0])
            np.fmax.at(found[:, 1], parents, below[:, 1])
            is_blind = (shown[:, 0] - found[:, 0] > allowed) | (found[:, 1] - shown[:, 1] > allowed)
            is_blind[parents[has_blind]] = True
            if depth >= cut_at and is_blind[chosen].any():
                raise InputError(
                    f"A formula of {', '.join(self.axes)} has narrow features in more places than {MAX_SAMPLES:,} "
                    "samples can show. Widen them, or give their average."
                )
            breaks.append(middles[is_blind[chosen]])
            below, has_blind = found, is_blind
        return self.coordinates(np.vstack(breaks)), False

    def rounding(self, corners: Array, widths: Array, bounds: Interval, values: Array) -> float:
        """A variation that may be rounding. The bounds show large terms that cancel, but may also be merely loose."""
        by_bounds = _ROUNDING * np.nan_to_num(np.abs(bounds), posinf=0).max()
        flicker = np.abs(self.samples(corners, widths * (1 - _NUDGE))[0] - values)
        by_samples = np.nan_to_num(_ROUNDING * np.abs(values) + 1e3 * flicker).max()
        return float(min(by_bounds, by_samples or np.inf))

    def coordinates(self, shares: Array) -> dict[str, Array]:
        return dict(zip(self.axes, np.moveaxis(self.origin + self.lengths * shares, -1, 0), strict=True))

    def bounds(self, corners: Array, widths: Array) -> Interval:
        low, high = (self.origin + self.lengths * item for item in (corners, corners + widths))
        free = {name: (low[..., axis], high[..., axis]) for axis, name in enumerate(self.axes)}
        return enclosure(self.expression, _intervals(self.fixed, free))

    def values(self, shares: Array) -> Array:
        places = self.coordinates(shares)
        (values,) = self.program({jet: {**self.fixed, **places}[jet.name] for jet in self.program.inputs})
        return np.where(np.isfinite(values), values, np.nan)

    def samples(self, corners: Array, widths: Array) -> tuple[Array, Array]:
        """The values (n, clusters, samples) in and around each box, and which of them lie in it."""
        corners, widths = corners[:, None, None], widths[:, None, None]
        low = np.maximum(corners - _REACH * widths, _MARGIN * widths)
        high = np.minimum(corners + (1 + _REACH) * widths, 1 - _MARGIN * widths)
        shares = low + (high - low) * _pattern(len(self.axes))
        return self.values(shares), ((shares >= corners) & (shares <= corners + widths)).all(axis=3)

    def axes_to_halve(self, corners: Array, widths: Array, spread: Array) -> Array:
        """Those that cause the spread of the bounds: the fewest that halve it if they are held fixed."""
        if len(self.axes) == 1:
            return np.ones(corners.shape, bool)
        subsets = np.array(list(product((1, 0), repeat=len(self.axes)))[:-1])
        held = subsets * widths[:, None]
        low, high = self.bounds(corners[:, None] + 0.5**0.5 * held, widths[:, None] - held)
        sizes = np.where(high - low < spread[:, None] / 2, subsets.sum(axis=1), len(self.axes))
        return (sizes == sizes.min(axis=1, keepdims=True)) @ subsets > 0


def _halves(corners: Array, widths: Array, is_halved: Array) -> tuple[Array, Array, Array]:
    """The corners and widths of the children, and the parent of each."""
    widths, parents = np.where(is_halved, widths / 2, widths), np.arange(len(corners))
    for axis, unit in enumerate(np.eye(corners.shape[1])):
        rows = np.flatnonzero(is_halved[parents, axis])
        corners = np.vstack([corners, corners[rows] + unit * widths[parents[rows]]])
        parents = np.append(parents, parents[rows])
    return corners, widths[parents], parents


@cache
def _pattern(dimensions: int) -> Array:
    """Clusters in [0, 1]^d by irrational strides, which share no line with each other and no period with a formula."""
    count = 8 * 3 ** (dimensions - 1)
    points = np.outer(np.arange(count * (1 + _CLUSTER)) + 0.5, np.sqrt([1.25, 2, 3, 7][:dimensions]) + 0.5) % 1
    centres, offsets = points[:count, None], points[count:].reshape(count, _CLUSTER, dimensions)
    return (1 - _CLUSTER_WIDTH) * centres + _CLUSTER_WIDTH * offsets
