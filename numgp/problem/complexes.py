"""Complex expressions as pairs of real ones. Every symbol is real: a complex name stands for two."""

from __future__ import annotations

from functools import lru_cache, reduce

import sympy
from sympy import Expr

from numgp.errors import InputError
from numgp.problem.symbols import Atan2, Diff, Exp, Magnitude, Nonlocal, Power, Where, check_size, written_size

Pair = tuple[Expr, Expr]

PARTS = ("real", "imag")
# Under the root of a modulus, so that its slope at zero is finite.
_TINY = 1e-300


def part_names(name: str) -> list[str]:
    """What a user would type for the two parts."""
    return [f"{part}({name})" for part in PARTS]


@lru_cache(maxsize=1024)
def parts(z: Expr) -> Pair:
    """The real and the imaginary part."""
    if not z.has(sympy.I):
        return z, sympy.S.Zero
    if z is sympy.I:
        return sympy.S.Zero, sympy.S.One
    pair = _parts_of_call(z)
    check_size(written_size(sympy.Tuple(*pair))[0])
    return pair


def modulus(z: Expr) -> Expr:
    a, b = parts(z)
    return Magnitude(a) if b == 0 else sympy.sqrt(a**2 + b**2 + _TINY)


def conjugate(z: Expr) -> Expr:
    a, b = parts(z)
    return a - sympy.I * b


def angle(z: Expr) -> Expr:
    return Atan2(*reversed(parts(z)))


def _parts_of_call(z: Expr) -> Pair:
    head, (a, b), others = z.func, parts(z.args[0]), z.args[1:]
    if z.is_Add:
        real, imaginary = zip(*map(parts, z.args), strict=True)
        return sympy.Add(*real), sympy.Add(*imaginary)
    if z.is_Mul:
        return reduce(_times, map(parts, z.args))
    if isinstance(z, (Diff, Nonlocal)) and not any(item.has(sympy.I) for item in others):
        real, imaginary = (head(part, *others) if part != 0 else part for part in (a, b))
        return real, imaginary
    if head is Where and b == 0:
        real, imaginary = (Where(a, *branches) for branches in zip(*map(parts, others), strict=True))
        return real, imaginary
    if z.is_Pow and z.exp.is_Integer:
        base = (a, b) if z.exp > 0 else (a / (a**2 + b**2), -b / (a**2 + b**2))
        return reduce(_times, [base] * abs(int(z.exp)))
    if z.is_Pow or head is Power:
        return parts(Exp(others[0] * (sympy.log(a) if b == 0 else _logarithm(a, b))))
    if head is sympy.log:
        return parts(_logarithm(a, b))
    if head in (Exp, sympy.exp):
        return Exp(a) * sympy.cos(b), Exp(a) * sympy.sin(b)
    if head in (sympy.sin, sympy.cos):
        return head(a) * sympy.cosh(b), (sympy.cos(a) if head is sympy.sin else -sympy.sin(a)) * sympy.sinh(b)
    if head in (sympy.sinh, sympy.cosh):
        return head(a) * sympy.cos(b), (sympy.cosh(a) if head is sympy.sinh else sympy.sinh(a)) * sympy.sin(b)
    if head in (sympy.tan, sympy.tanh):
        above, below = (sympy.sin, sympy.cos) if head is sympy.tan else (sympy.sinh, sympy.cosh)
        return parts(above(z.args[0]) / below(z.args[0]))
    raise InputError(
        "A complex value may stand in arithmetic, derivatives, integrals, exp, log, sqrt and the circular and "
        "hyperbolic functions. For a comparison or any other function, take its real(), imag() or abs() first."
    )


def _times(first: Pair, second: Pair) -> Pair:
    (a, b), (c, d) = first, second
    return a * c - b * d, a * d + b * c


def _logarithm(a: Expr, b: Expr) -> Expr:
    return sympy.log(a**2 + b**2 + _TINY) / 2 + sympy.I * Atan2(b, a)
