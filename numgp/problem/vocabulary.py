"""The functions and comparisons that may be typed. Each function has the number of its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable

import sympy
from sympy import Expr

from numgp.problem.complexes import angle, conjugate, modulus, parts
from numgp.problem.symbols import (
    Atan2,
    Delta,
    Erfc,
    Exp,
    Floor,
    Larger,
    Less,
    Sign,
    Where,
)

_UNARY = ("log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf")
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
FUNCTIONS: dict[str, tuple[int, Callable[..., Expr]]] = {
    **{name: (1, getattr(sympy, name)) for name in _UNARY},
    **{prefix + name: (1, getattr(sympy, "a" + name)) for name in _INVERSES for prefix in ("a", "arc")},
    **dict.fromkeys(("atan2", "arctan2"), (2, Atan2)),
    **dict.fromkeys(("max", "maximum"), (2, Larger)),
    **dict.fromkeys(("min", "minimum"), (2, lambda a, b: -Larger(-a, -b))),
    "exp": (1, Exp),
    "erfc": (1, Erfc),
    "ln": (1, sympy.log),
    "log10": (1, lambda a: sympy.log(a) / math.log(10)),
    "sech": (1, lambda a: 1 / sympy.cosh(a)),
    "abs": (1, modulus),
    "real": (1, lambda z: parts(z)[0]),
    "imag": (1, lambda z: parts(z)[1]),
    "conj": (1, conjugate),
    "angle": (1, angle),
    "delta": (1, Delta),
    "sign": (1, Sign),
    "floor": (1, Floor),
    "mod": (2, lambda a, b: a - b * Floor(a / b)),
    "heaviside": (1, lambda a: Where(Less(a, 0), 0, 1)),
    "where": (3, Where),
}
COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "<": Less,
    ">": lambda a, b: Less(b, a),
    "<=": lambda a, b: Where(Less(b, a), 0, 1),
    ">=": lambda a, b: Where(Less(a, b), 0, 1),
}
