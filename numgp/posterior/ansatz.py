"""Fields as formulas in latent functions, such as u = m(x, t) + d(x, t) g(x - t), and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Orders, Points, point_count
from numgp.problem.program import UFUNCS, Program
from numgp.problem.symbols import Atan2, Erfc, Jet, jets, partial

Tree = Any
"""An expression that can be saved: a number, a symbol's name, or (function name, *arguments)."""

_HEADS = {head.__name__: head for head in UFUNCS} | {"erfc": Erfc, "atan2": Atan2}
"""Files of version 1 have SymPy's names for these two."""


def to_tree(expression: Expr) -> Tree:
    if expression.is_Symbol:
        return expression.name
    if expression.is_Atom:
        return int(expression) if expression.is_Integer else float(expression)
    return (expression.func.__name__, *map(to_tree, expression.args))


def from_tree(tree: Tree) -> Expr:
    """A tree may come from a file. Exact arithmetic on 9**9**9 would not end, so only small numbers stay whole."""
    if isinstance(tree, str):
        return sympy.Symbol(tree)
    if not isinstance(tree, tuple):
        return sympy.Integer(tree) if isinstance(tree, int) and abs(tree) < 1000 else sympy.Float(float(tree))
    arguments = [from_tree(item) for item in tree[1:]]
    is_constant = all(item.is_number for item in arguments)
    expression: Expr = _HEADS[tree[0]](*(item.evalf(17) if is_constant else item for item in arguments))
    if any(number.is_finite and math.isinf(number) for number in expression.atoms(sympy.Number)):
        raise ValueError("a formula overflows")
    return expression


@lru_cache(maxsize=1024)
def compiled(expressions: tuple[Expr, ...]) -> Program:
    return Program(expressions)


def evaluate(expressions: Sequence[Expr], values: Mapping[Jet, Any], shape: tuple[int, ...]) -> list[Array]:
    """Each expression's values, broadcast to the shape."""
    return [np.broadcast_to(result, shape) for result in compiled(tuple(expressions))(values)]


def coordinate_values(points: Points) -> dict[Jet, Any]:
    return {Jet(name): values for name, values in points.items()}


@dataclass(frozen=True)
class Term:
    """A latent function, `source`, called with formulas in the coordinates. Its jets are by "0", "1", ..."""

    source: str
    inputs: tuple[Tree, ...]

    @cached_property
    def arguments(self) -> tuple[Expr, ...]:
        return tuple(map(from_tree, self.inputs))

    def places(self, points: Points) -> Array:
        """The arguments at p points, shape (p, inputs)."""
        count = point_count(points)
        values = evaluate(self.arguments, coordinate_values(points), (count,))
        return np.reshape(values, (len(self.inputs), count)).T

    def orders(self, jet: Jet) -> Orders:
        return jet.orders([str(index) for index in range(len(self.inputs))])


@dataclass(frozen=True, eq=False)
class Ansatz:
    """A formula for each field and each parameter that is a function, in coordinates, scalars and `terms`.

    What a formula builds in holds exactly, for every draw: boundary values, a symmetry, a potential, a warp.
    """

    formulas: Mapping[str, Tree]
    terms: Mapping[str, Term]

    @cached_property
    def _expressions(self) -> dict[Jet, Expr]:
        return {Jet(name): from_tree(tree) for name, tree in self.formulas.items()}

    def expression(self, jet: Jet) -> Expr:
        """A field's jet in the terms' jets, by the chain rule. Coordinates and scalars stand for themselves."""
        if jet.name not in self.formulas:
            return jet.symbol
        if jet not in self._expressions:
            lower, by = self.expression(Jet(jet.name, jet.by[:-1])), Jet(jet.by[-1])
            total = partial(lower, by)
            for latent in self.latent([lower]):
                for index, argument in enumerate(self.terms[latent.name].arguments):
                    total += partial(lower, latent) * partial(argument, by) * latent.derivative(str(index)).symbol
            self._expressions[jet] = total
        return self._expressions[jet]

    def latent(self, expressions: Sequence[Expr]) -> list[Jet]:
        """The jets of terms in these expressions."""
        return sorted({jet for expression in expressions for jet in jets(expression) if jet.name in self.terms})

    def places(self, latent: Sequence[Jet], points: Points) -> dict[str, Array]:
        """Where each of these jets' terms is evaluated."""
        return {name: self.terms[name].places(points) for name in sorted({jet.name for jet in latent})}
