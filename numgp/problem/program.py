"""Evaluation of parsed expressions on arrays, as a list of ufuncs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.special
import sympy
from sympy import Expr

from numgp.problem import symbols
from numgp.problem.curves import Column, Lookup
from numgp.problem.overflow import without_overflow
from numgp.problem.symbols import Jet, partial
from numgp.problem.tape import either, is_less, nothing

UFUNCS: dict[type, np.ufunc] = {
    sympy.Add: np.add,
    sympy.Mul: np.multiply,
    sympy.Pow: np.power,
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.sin: np.sin,
    sympy.cos: np.cos,
    sympy.tan: np.tan,
    sympy.asin: np.arcsin,
    sympy.acos: np.arccos,
    sympy.atan: np.arctan,
    sympy.sinh: np.sinh,
    sympy.cosh: np.cosh,
    sympy.tanh: np.tanh,
    sympy.asinh: np.arcsinh,
    sympy.acosh: np.arccosh,
    sympy.atanh: np.arctanh,
    sympy.erf: scipy.special.erf,
    symbols.Exp: np.exp,
    symbols.Erfc: scipy.special.erfc,
    symbols.Erfcx: scipy.special.erfcx,
    symbols.Atan2: np.arctan2,
    symbols.Power: np.power,
    symbols.Less: is_less,
    symbols.Sign: np.sign,
    symbols.Floor: np.floor,
    symbols.Where: either,
    symbols.Magnitude: np.abs,
    symbols.Larger: np.maximum,
    symbols.Delta: nothing,
}
# np.power is slow, above all for negative numbers.
_POWERS: dict[float, np.ufunc] = {-1.0: np.reciprocal, 0.5: np.sqrt, 2.0: np.square}


class Program:
    """Several expressions without `Diff`, evaluated together so that a shared part is computed once.

    Calling it with float arrays for `inputs` gives one result for each expression. A result has the broadcast shape
    of the inputs that it uses, so a constant is a float. Undefined values come back as NaN or infinity, in silence:
    the branch that `where` discards is often undefined. Compiled code runs the same `calls` as a `Tape`.
    """

    def __init__(self, expressions: Iterable[Expr]) -> None:
        self.cells: list[Any] = []
        self.calls: list[tuple[int, np.ufunc | Column, tuple[int, ...]]] = []
        self.input_cells: dict[Jet, int] = {}
        self.expressions, seen = tuple(expressions), dict[Expr, int]()
        self.outputs = [self._compile(without_overflow(item), seen) for item in self.expressions]
        self.inputs = tuple(self.input_cells)

    def __call__(self, values: Mapping[Jet, Any]) -> list[Any]:
        cells = self.cells.copy()
        for jet, cell in self.input_cells.items():
            cells[cell] = values[jet]
        if self.calls:
            with np.errstate(all="ignore"):
                for cell, function, operands in self.calls:
                    cells[cell] = function(*[cells[operand] for operand in operands])
        return [cells[cell] for cell in self.outputs]

    def given(self, values: Mapping[Jet, Any]) -> Program:
        """The same for its other inputs, with all that these decide worked out once."""
        rest = copy(self)
        rest.cells, rest.calls = self.cells.copy(), []
        rest.input_cells = {jet: cell for jet, cell in self.input_cells.items() if jet not in values}
        rest.inputs = tuple(rest.input_cells)
        for jet in self.input_cells.keys() & values.keys():
            rest.cells[self.input_cells[jet]] = values[jet]
        with np.errstate(all="ignore"):
            for cell, function, operands in self.calls:
                if any(rest.cells[operand] is None for operand in operands):
                    rest.calls.append((cell, function, operands))
                else:
                    rest.cells[cell] = function(*[rest.cells[operand] for operand in operands])
        needed = {*rest.outputs, *(operand for _, _, operands in rest.calls for operand in operands)}
        rest.cells = [value if cell in needed else None for cell, value in enumerate(rest.cells)]
        return rest

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.expressions,)

    def _cell(self, value: Any = None) -> int:
        self.cells.append(value)
        return len(self.cells) - 1

    def _call(self, function: np.ufunc | Column, *operands: int) -> int:
        self.calls.append((self._cell(), function, operands))
        return self.calls[-1][0]

    def _compile(self, node: Expr, seen: dict[Expr, int]) -> int:
        if node in seen:
            return seen[node]
        if node.is_Symbol:
            cell = self.input_cells[symbols.jet_of(node)] = self._cell()
        elif node.is_Atom:
            cell = self._cell(np.float64(node if node.is_real else np.nan))
        elif node.is_Pow and node.exp.is_Number and float(node.exp) in _POWERS:
            cell = self._call(_POWERS[float(node.exp)], self._compile(node.base, seen))
        elif node.is_Pow and node.exp.is_Number and float(node.exp) == 3:
            base = self._compile(node.base, seen)
            cell = self._call(np.multiply, self._call(np.square, base), base)
        elif node.is_Pow and node.exp.is_Number and -float(node.exp) in (0.5, 2, 3):
            cell = self._call(np.reciprocal, self._compile(node.base**-node.exp, seen))
        elif isinstance(node, Lookup):
            cell = self._call(node.args[0], *(self._compile(argument, seen) for argument in node.args[1:]))
        elif node.is_Add:
            cell = self._compile(node.args[0], seen)
            for term in node.args[1:]:
                is_subtracted = term.is_Mul and term.args[0] == -1
                operand = self._compile(sympy.Mul(*term.args[1:]) if is_subtracted else term, seen)
                cell = self._call(np.subtract if is_subtracted else np.add, cell, operand)
        elif node.is_Mul and node.args[0] == -1 and isinstance(larger := -node, symbols.Larger):
            cell = self._call(np.minimum, *(self._compile(-argument, seen) for argument in larger.args))
        elif node.is_Mul:
            cell, *others = (self._compile(argument, seen) for argument in node.args)
            for other in others:
                cell = self._call(UFUNCS[node.func], cell, other)
        else:
            cell = self._call(UFUNCS[node.func], *(self._compile(argument, seen) for argument in node.args))
        seen[node] = cell
        return cell


@lru_cache(maxsize=256)
def with_slopes(expression: Expr, by: tuple[Jet, ...]) -> Program:
    """An expression, and its derivative by each of these jets."""
    return Program([expression, *(partial(expression, jet) for jet in by)])
