"""Products of exponentials, arranged so that they overflow only where their value does.

The derivative of 1/(1 + exp(z)) is -exp(z)/(1 + exp(z))², which is inf/inf from z = 710 on. Here each factor is split
as m·exp(s) with a moderate m, and the exponents are added before one exponential is taken.
"""

from __future__ import annotations

from functools import lru_cache

import sympy
from sympy import Expr

from numgp.problem.symbols import Erfc, Erfcx, Exp, Larger, Magnitude, Power, Sign

_GROWING = (Exp, sympy.exp, sympy.cosh, sympy.sinh, Power, Erfc)
# The logarithm of zero would make the difference of two exponents undefined.
_TINY = 1e-300


@lru_cache(maxsize=1024)
def without_overflow(expression: Expr) -> Expr:
    """The same function. It changes only where growing factors meet each other, a root or a logarithm."""
    if not expression.args or not expression.has(*_GROWING):
        return expression
    growing = sum(map(_grows, expression.args))
    is_root = expression.is_Pow and expression.exp.is_Number and abs(expression.exp) < 1
    if growing and expression.func is sympy.log:
        mantissa, exponent = _split(expression.args[0])
        return sympy.log(mantissa) + exponent
    if (growing > 1 and expression.is_Mul) or (growing and is_root):
        mantissa, exponent = _split(expression)
        return mantissa * Exp(exponent)
    return expression.func(*map(without_overflow, expression.args))


@lru_cache(maxsize=1024)
def _grows(expression: Expr) -> bool:
    is_algebraic = expression.is_Add or expression.is_Mul or (expression.is_Pow and expression.exp.is_Number)
    return isinstance(expression, _GROWING) or (is_algebraic and any(map(_grows, expression.args)))


@lru_cache(maxsize=1024)
def _split(expression: Expr) -> tuple[Expr, Expr]:
    """m and s with expression = m·exp(s)."""
    if not _grows(expression):
        return without_overflow(expression), sympy.S.Zero
    if isinstance(expression, _GROWING):
        inner = without_overflow(expression.args[0])
        if isinstance(expression, Power):
            power = expression.args[1]
            return Power(Sign(inner), power), power * sympy.log(Larger(Magnitude(inner), _TINY))
        if isinstance(expression, (Exp, sympy.exp)):
            return sympy.S.One, inner
        if isinstance(expression, Erfc):
            tail = Larger(inner, 0)
            return Erfcx(tail) * Erfc(-Larger(-inner, 0)), -(tail**2)
        of_cosh = (1 + Exp(-2 * Magnitude(inner))) / 2
        return of_cosh * (sympy.tanh(inner) if expression.func is sympy.sinh else 1), Magnitude(inner)
    if expression.is_Pow:
        mantissa, exponent = _split(expression.base)
        return mantissa**expression.exp, exponent * expression.exp
    mantissas, exponents = zip(*map(_split, expression.args), strict=True)
    if expression.is_Mul:
        return sympy.Mul(*mantissas), sympy.Add(*exponents)
    largest, *others = dict.fromkeys(exponents)
    for other in others:
        largest = Larger(largest, other)
    return sympy.Add(*(m * Exp(s - largest) for m, s in zip(mantissas, exponents, strict=True))), largest
