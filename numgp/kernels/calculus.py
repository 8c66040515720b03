"""The product and chain rules to any order.

A *jet* is a function from derivative orders to that derivative's values, or to None where it is identically zero.
Jets remember what they have computed, so many derivatives at the same points share their work.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from numgp.arrays import Orders

Jet = Callable[[Orders], Any]


class Memo:
    """A memo of function(memo, *key). Unlike a cached recursive closure, it frees its arrays once it is dropped."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.known: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *key: Any) -> Any:
        if key not in self.known:
            self.known[key] = self.function(self, *key)
        return self.known[key]


def leibniz(first: Jet, second: Jet, orders: Orders) -> Any:
    """D^a (f g) = sum over b <= a of C(a, b) D^b f D^(a-b) g. `second` is not asked where `first` vanishes."""
    total = None
    for part in itertools.product(*(range(order + 1) for order in orders)):
        left = first(part)
        right = None if left is None else second(tuple(a - b for a, b in zip(orders, part, strict=True)))
        if right is not None:
            count = math.prod(map(math.comb, orders, part))
            term = (left if count == 1 else count * left) * right
            total = term if total is None else total + term
    return total


def compose(outer: Callable[[int], Any], inner: Jet) -> Jet:
    """The jet of f(s(x)), given outer(k) = f^(k)(s) and the jet of s, by D^(a+e) f^(k) = D^a (D^e s f^(k+1))."""

    def derivative(memo: Memo, k: int, orders: Orders) -> Any:
        if not any(orders):
            return outer(k)
        axis = next(axis for axis, order in enumerate(orders) if order)

        def moved(orders: Orders, step: int) -> Orders:
            return (*orders[:axis], orders[axis] + step, *orders[axis + 1 :])

        return leibniz(lambda part: inner(moved(part, 1)), lambda rest: memo(k + 1, rest), moved(orders, -1))

    memo = Memo(derivative)
    return lambda orders: memo(0, orders)
