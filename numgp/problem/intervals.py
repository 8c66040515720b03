"""Interval arithmetic: bounds on all values that a formula takes in a box."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.problem import symbols
from numgp.problem.curves import Lookup
from numgp.problem.program import UFUNCS

Interval = tuple[Any, Any]
"""Lower and upper bounds, as arrays that broadcast."""

_DOMAINS = {
    sympy.log: (0, np.inf),
    sympy.acosh: (1, np.inf),
    **dict.fromkeys((sympy.asin, sympy.acos, sympy.atanh), (-1, 1)),
}


def enclosure(expression: Expr, box: Mapping[Expr, Interval]) -> Interval:
    """Bounds over the values at which it is defined, given an interval for each symbol.

    They are tight where each symbol occurs once, and else become so as the box shrinks. Rounding is not counted.
    """
    found = dict(box)

    def bounds(node: Expr) -> Interval:
        if node not in found:
            if node.is_Atom:
                found[node] = (np.float64(node if node.is_real else np.nan),) * 2
            elif isinstance(node, Lookup):
                found[node] = node.args[0].bounds(*map(bounds, node.args[1:]))
            elif node.func in _RULES:
                found[node] = _RULES[node.func](*map(bounds, node.args))
            else:
                found[node] = _monotone(node.func, bounds(node.args[0]))
        return found[node]

    with np.errstate(all="ignore"):
        low, high = bounds(expression)
    return np.fmax(low, -np.inf), np.fmin(high, np.inf)


def _hull(*values: Any) -> Interval:
    """These pass over a NaN, such as 0 · inf."""
    return reduce(np.fmin, values), reduce(np.fmax, values)


def _monotone(head: type, a: Interval) -> Interval:
    return _hull(*(UFUNCS[head](np.clip(end, *_DOMAINS[head]) if head in _DOMAINS else end) for end in a))


def _sum(*terms: Interval) -> Interval:
    return sum(term[0] for term in terms), sum(term[1] for term in terms)


def _product(*factors: Interval) -> Interval:
    def times(a: Interval, b: Interval) -> Interval:
        if a[0] is a[1]:
            return _hull(a[0] * b[0], a[0] * b[1])
        return _hull(a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])

    return reduce(times, factors)


def _magnitude(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])


def _power(base: Interval, exponent: Interval) -> Interval:
    power = exponent[0]
    if power is not exponent[1] or power % 1:
        return _hull(*(np.maximum(a, 0) ** b for a in base for b in exponent))
    if power % 2 == 0:
        return _hull(*(a**power for a in _magnitude(base)))
    has_pole = (power < 0) & (base[0] < 0) & (base[1] >= 0)
    return _unless(has_pole, np.inf, _hull(base[0] ** power, base[1] ** power))


def _unless(condition: Any, reach: float, a: Interval) -> Interval:
    return np.where(condition, -reach, a[0]), np.where(condition, reach, a[1])


def _passes(a: Interval, phase: float, period: float) -> Any:
    return np.floor((a[1] - phase) / period) * period + phase >= a[0]


def _wave(function: np.ufunc, crest: float) -> Callable[[Interval], Interval]:
    def rule(a: Interval) -> Interval:
        low, high = _hull(function(a[0]), function(a[1]))
        return np.where(_passes(a, crest + np.pi, 2 * np.pi), -1, low), np.where(_passes(a, crest, 2 * np.pi), 1, high)

    return rule


def _angle(y: Interval, x: Interval) -> Interval:
    is_cut = (x[0] <= 0) & (y[0] <= 0) & (y[1] >= 0)
    return _unless(is_cut, np.pi, _hull(*(np.arctan2(a, b) for a in y for b in x)))


def _where(condition: Interval, then: Interval, otherwise: Interval) -> Interval:
    may_hold, may_fail = (condition[0] != 0) | (condition[1] != 0), (condition[0] <= 0) & (condition[1] >= 0)
    return _hull(*(np.where(may_hold, a, np.nan) for a in then), *(np.where(may_fail, a, np.nan) for a in otherwise))


_RULES: dict[type, Callable[..., Interval]] = {
    sympy.Add: _sum,
    sympy.Mul: _product,
    sympy.Pow: _power,
    sympy.sin: _wave(np.sin, np.pi / 2),
    sympy.cos: _wave(np.cos, 0.0),
    sympy.tan: lambda a: _unless(_passes(a, np.pi / 2, np.pi), np.inf, _monotone(sympy.tan, a)),
    sympy.cosh: lambda a: _monotone(sympy.cosh, _magnitude(a)),
    symbols.Power: _power,
    symbols.Atan2: _angle,
    symbols.Magnitude: _magnitude,
    symbols.Larger: lambda a, b: (np.maximum(a[0], b[0]), np.maximum(a[1], b[1])),
    symbols.Less: lambda a, b: (1.0 * (a[1] < b[0]), 1.0 * (a[0] < b[1])),
    symbols.Where: _where,
}
"""Every other function is monotone."""
