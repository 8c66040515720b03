"""The schemes that have names. The number in a name is always the order."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import cache, partial
from math import comb

import numpy as np
from numpy.polynomial import legendre

from numgp.schemes.coefficients import Array
from numgp.schemes.multistep import Multistep
from numgp.schemes.runge_kutta import RungeKutta
from numgp.schemes.stability import Scheme

ORDERS = {
    "gauss-legendre": range(2, 41, 2),
    "radau": range(1, 40, 2),
    "bdf": range(1, 7),
    "adams-moulton": range(1, 13),
    "adams-bashforth": range(1, 13),
}


def named(text: str) -> Scheme:
    """The scheme called, for instance, "trapezoidal", "radau-5" or "bdf-2". Case and separators are free."""
    name = "-".join(str(text).lower().replace("_", " ").replace("–", " ").replace("-", " ").split())
    if name not in _BUILDERS:
        forms = ", ".join([*map(repr, _SINGLES), *map(_form, ORDERS)])
        hint = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, _BUILDERS, n=1, cutoff=0.5))
        raise ValueError(f"unknown scheme {text!r}.{hint} Expected one of {forms}, where N is the order.")
    return _BUILDERS[name]()


@cache
def gauss_legendre(order: int) -> RungeKutta:
    """Collocation at the roots of the Legendre polynomial P_s, of order 2s <= 40. It keeps quadratic invariants."""
    _require("gauss-legendre", order)
    return _collocation(legendre.leggauss(order // 2)[0], "gauss-legendre", order)


@cache
def radau(order: int) -> RungeKutta:
    """Radau IIA: collocation at the roots of P_s - P_{s-1}, of order 2s - 1 <= 39. It damps stiff modes fully."""
    _require("radau", order)
    polynomial = legendre.Legendre([0] * (order // 2) + [-1, 1])
    nodes = polynomial.roots().real
    nodes -= polynomial(nodes) / polynomial.deriv()(nodes)  # one Newton step recovers the last digits
    nodes[-1] = 1
    return _collocation(nodes, "radau", order)


@cache
def bdf(order: int) -> Multistep:
    """Backward differentiation: sum_{k=1}^{order} nabla^k u^n / k = dt f^n."""
    alpha = [(-1) ** j * sum(comb(k, j) / k for k in range(1, order + 1)) for j in range(order + 1)]
    return Multistep(alpha, [1], f"bdf-{order}")


@cache
def adams_moulton(order: int) -> Multistep:
    """u^n - u^{n-1} is the integral of the polynomial through f^n, ..., f^{n-order+1}."""
    return Multistep([1, -1], _adams_weights(-np.arange(order)), f"adams-moulton-{order}")


@cache
def adams_bashforth(order: int) -> Multistep:
    """u^n - u^{n-1} is the integral of the polynomial through f^{n-1}, ..., f^{n-order}."""
    return Multistep([1, -1], [0, *_adams_weights(-1 - np.arange(order))], f"adams-bashforth-{order}")


def _adams_weights(times: Array) -> Array:
    return _lagrange_integrals(times, -1, np.zeros(1))[0]


def _collocation(nodes: Array, family: str, order: int) -> RungeKutta:
    """a_ij and b_j integrate the j-th Lagrange polynomial from 0 to c_i and to 1; `nodes` are 2c - 1."""
    c = (nodes + 1) / 2
    integrals = _lagrange_integrals(c, 0, np.append(c, 1))
    scheme = RungeKutta(integrals[:-1], integrals[-1], c, f"{family}-{order}")
    object.__setattr__(scheme, "order", order)  # theory gives it, also where the trees are too many to check
    return scheme


def _lagrange_integrals(nodes: Array, start: float, ends: Array) -> Array:
    """The integral of each Lagrange polynomial of `nodes` from `start` to each end: shape (ends, nodes).

    Gauss quadrature of the product form is exact, and avoids an ill-conditioned Vandermonde matrix.
    """
    points, weights = legendre.leggauss(nodes.size)
    half = (ends[:, None] - start) / 2
    times = (start + half * (points + 1))[..., None]
    others = [np.delete(nodes, j) for j in range(nodes.size)]
    basis = [np.prod((times - rest) / (node - rest), axis=-1) for node, rest in zip(nodes, others, strict=True)]
    return half * (np.array(basis) * weights).sum(axis=-1).T


def _form(family: str) -> str:
    orders = ORDERS[family]
    return f"'{family}-N' (N = {orders[0]}, {orders[1]}, ..., {orders[-1]})"


def _require(family: str, order: int) -> None:
    if order not in ORDERS[family]:
        raise ValueError(f"expected {_form(family)}; received the order {order!r}")


_SINGLES: dict[str, Callable[[], Scheme]] = {
    "backward-euler": cache(lambda: RungeKutta([[1]], [1], [1], "backward-euler")),
    "forward-euler": cache(lambda: RungeKutta([[0]], [1], [0], "forward-euler")),
    "trapezoidal": cache(lambda: RungeKutta([[0.0, 0.0], [0.5, 0.5]], [0.5, 0.5], [0, 1], "trapezoidal")),
}
_FAMILIES: list[Callable[[int], Scheme]] = [gauss_legendre, radau, bdf, adams_moulton, adams_bashforth]
_BUILDERS = _SINGLES | {
    f"{family}-{order}": partial(build, order)
    for family, build in zip(ORDERS, _FAMILIES, strict=True)
    for order in ORDERS[family]
}
