"""What all kernels share; their sums and products; and kernels from a user's function."""

from __future__ import annotations

import copy
import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, reduce
from typing import TYPE_CHECKING, Any, ClassVar

import autograd.numpy as anp
import numpy as np
from autograd import elementwise_grad

from numgp.arrays import Array, Orders
from numgp.errors import InputError
from numgp.kernels.calculus import Jet, leibniz
from numgp.kernels.tracing import is_traced

if TYPE_CHECKING:
    from typing import Self

Blocks = Callable[..., Array]
"""(orders=None, orders2=None) -> that derivative of a kernel, at points chosen before."""

# How far training may take a hyperparameter from its typical value, as factors.
_REACH = {
    "lengthscale": (2e-3, 1e2),
    "amplitude": (1e-4, 1e3),
    "period": (0.5, 2.0),
    "shape": (1e-3, 1e4),
    "rounding": (1e-4, 1e2),
}
_PRECISE = ("period", "centre")  # An error in the one adds up over the cycles; the other may lie far from zero.


@dataclass(frozen=True, repr=False)
class Kernel:
    """A covariance function k(x, x').

    A subclass is a frozen dataclass. It lists its positive hyperparameters in `_roles` and implements `_jet`.
    """

    trainable: bool = field(default=True, kw_only=True)
    _roles: ClassVar[dict[str, str]] = {}

    def __post_init__(self) -> None:
        for name, role in self._roles.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, positive(name, getattr(self, name), several=role != "amplitude"))

    def _jet(self, x: Array, x2: Array) -> Jet:
        """Derivatives at pairs of points (..., d) that broadcast, by 2d orders: those in x, then those in x2."""
        raise NotImplementedError

    def _typical(self, box: Array, spread: float) -> dict[str, Any]:
        """Hyperparameters that suit a field of this spread on this (d, 2) box."""
        return {}

    @property
    def smoothness(self) -> float:
        """How many derivatives the process has."""
        return math.inf

    @property
    def stationary(self) -> bool:
        """Whether the kernel is known to depend only on the distance along each axis."""
        return False

    @property
    def terms(self) -> tuple[Kernel, ...]:
        """The kernels whose sum it is, in the order of its `parameters`."""
        return (self,)

    @property
    def factors(self) -> tuple[Kernel, ...]:
        """The kernels whose product it is, in the order of its `parameters`."""
        return (self,)

    def __call__(self, x: Any, x2: Any, orders: Orders | None = None, orders2: Orders | None = None) -> Array:
        """The (n, m) matrix of D^orders_x D^orders2_x2 k(x, x2), for points of shape (n,) or (n, d)."""
        return self.blocks(x, x2)(orders, orders2)

    def blocks(self, x: Any, x2: Any) -> Blocks:
        """(orders, orders2) -> self(x, x2, orders, orders2), sharing work between calls. Do not write to a block."""
        return self.between(_points(x)[:, None], _points(x2)[None])

    def for_each(
        self, thetas: Array, x: Any, x2: Any, orders: Orders | None = None, orders2: Orders | None = None
    ) -> Array:
        """The matrices (s, n, m) of this kernel with each row of thetas (s, p) as its `parameters`."""
        if self.stationary and self.roles and len(thetas) > 1:
            return self.with_parameters(thetas.T[:, :, None, None])(x, x2, orders, orders2)
        each = [self.with_parameters(theta)(x, x2, orders, orders2) for theta in thetas]
        return np.array(each) if len(each) > 1 else each[0][None]

    def diagonal(self, x: Any, orders: Orders | None = None, orders2: Orders | None = None) -> Array:
        """The diagonal of self(x, x, orders, orders2), of shape (n,)."""
        return self.between(_points(x), _points(x))(orders, orders2)

    def between(self, x: Array, x2: Array) -> Blocks:
        """As `blocks`, for pairs of points (..., d) that broadcast against each other."""
        axes = x.shape[-1]
        if x2.shape[-1] != axes:
            raise InputError(f"Expected points with the same number of axes, received {axes} and {x2.shape[-1]}.")
        jet = self._jet(x, x2)

        def block(orders: Orders | None = None, orders2: Orders | None = None) -> Array:
            first, second = _orders(orders, axes), _orders(orders2, axes)
            needed = max(sum(first), sum(second))
            if needed > self.smoothness:
                raise InputError(
                    f"{self!r} has {self.smoothness} derivative(s), but orders {first} and {second} were asked for. "
                    f"Use a smoother kernel, such as Matern(nu={needed + 0.5})."
                )
            return jet(first + second)

        return block

    def _value(self, name: str) -> Any:
        return 1.0 if getattr(self, name) is None else getattr(self, name)

    def _by_axis(self, name: str, axes: int) -> list[Any]:
        value = self._value(name)
        if not isinstance(value, tuple):
            return [value] * axes
        if len(value) != axes:
            raise InputError(f"Expected one {name}, or one for each of the {axes} axes; received {len(value)}.")
        return list(value)

    def _with(self, **changes: Any) -> Self:
        """Like dataclasses.replace, but unchecked, so that autograd's traced values pass."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _free(self) -> list[tuple[str, int]]:
        """Name and number of entries of each hyperparameter that training may move."""
        values = {name: self._value(name) for name in self._roles if self.trainable}
        return [(name, len(value) if isinstance(value, tuple) else 1) for name, value in values.items()]

    def fixed(self) -> Self:
        """The same function, which training leaves alone. Unset hyperparameters stay 1."""
        return self._with(trainable=False)

    def scaled_to(self, box: Array, spread: float) -> Self:
        """Fill the unset hyperparameters, for a field of this spread on this (d, 2) box."""
        typical = self._typical(np.asarray(box, float), float(spread)) if self.trainable else {}
        return self._with(**{name: plain(value) for name, value in typical.items() if getattr(self, name) is None})

    def periodic_on(self, box: Array, periodic: Sequence[bool]) -> Self:
        """The kernel made periodic over the (d, 2) box, along the axes marked true."""
        if any(periodic):
            raise InputError(f"Expected a stationary kernel on a periodic domain, such as Matern; received {self!r}.")
        return self

    @property
    def parameters(self) -> Array:
        """The logarithms of the free hyperparameters, flat."""
        return np.log([entry for name, _ in self._free() for entry in np.atleast_1d(self._value(name))])

    @property
    def roles(self) -> tuple[str, ...]:
        """What each of `parameters` is: "lengthscale", "amplitude", "period", "shape" or "rounding"."""
        return tuple(self._roles[name] for name, size in self._free() for _ in range(size))

    def typical_parameters(self, box: Array, spread: float) -> Array:
        """The `parameters` to expect for a field of this spread on this box, whatever the starting values are."""
        typical = self._typical(np.asarray(box, float), float(spread))
        centres: list[float] = []
        for name, size in self._free():
            logs = np.log(np.atleast_1d(typical.get(name, self._value(name))))
            centres.extend(logs if len(logs) == size else [logs.mean()] * size)
        return np.array(centres)

    def bounds(self, box: Array, spread: float) -> Array:
        """Unit-free limits for `parameters`, of shape (p, 2). They always hold the present values."""
        reach = np.log([_REACH[role] for role in self.roles]).reshape(-1, 2)
        lower, upper = self.typical_parameters(box, spread) + reach.T
        return np.column_stack([np.minimum(lower, self.parameters), np.maximum(upper, self.parameters)])

    def with_parameters(self, theta: Array) -> Self:
        """The kernel whose `parameters` are theta. Autograd differentiates through it."""
        changes, start = {}, 0
        for name, size in self._free():
            entries = [anp.exp(theta[index]) for index in range(start, start + size)]
            entries = entries if is_traced(theta) or np.ndim(theta) > 1 else [float(entry) for entry in entries]
            changes[name] = tuple(entries) if isinstance(getattr(self, name), tuple) else entries[0]
            start += size
        return self._with(**changes)

    def __add__(self, other: Any) -> Kernel:
        return Sum(self, as_kernel(other))

    def __mul__(self, other: Any) -> Kernel:
        return Product(self, as_kernel(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        values = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "trainable"}
        shown = ", ".join(
            f"{name}={short(value, name in _PRECISE)}" for name, value in values.items() if value is not None
        )
        return f"{type(self).__name__}({shown})" + ("" if self.trainable else ".fixed()")


@dataclass(frozen=True, repr=False)
class _Pair(Kernel):
    first: Kernel
    second: Kernel

    def _second_spread(self, spread: float) -> float:
        raise NotImplementedError

    @property
    def smoothness(self) -> float:
        return min(self.first.smoothness, self.second.smoothness)

    @property
    def stationary(self) -> bool:
        return self.first.stationary and self.second.stationary

    def fixed(self) -> Self:
        return self._with(first=self.first.fixed(), second=self.second.fixed(), trainable=False)

    def scaled_to(self, box: Array, spread: float) -> Self:
        second = self.second.scaled_to(box, self._second_spread(spread))
        return self._with(first=self.first.scaled_to(box, spread), second=second)

    def periodic_on(self, box: Array, periodic: Sequence[bool]) -> Self:
        return self._with(first=self.first.periodic_on(box, periodic), second=self.second.periodic_on(box, periodic))

    @property
    def parameters(self) -> Array:
        return np.concatenate([self.first.parameters, self.second.parameters])

    @property
    def roles(self) -> tuple[str, ...]:
        return self.first.roles + self.second.roles

    def typical_parameters(self, box: Array, spread: float) -> Array:
        second = self.second.typical_parameters(box, self._second_spread(spread))
        return np.concatenate([self.first.typical_parameters(box, spread), second])

    def with_parameters(self, theta: Array) -> Self:
        split = len(self.first.roles)
        first, second = self.first.with_parameters(theta[:split]), self.second.with_parameters(theta[split:])
        return self._with(first=first, second=second)


@dataclass(frozen=True, repr=False)
class Sum(_Pair):
    """first + second."""

    def _second_spread(self, spread: float) -> float:
        # Two like terms that started equal would stay equal in training.
        return spread / 3

    @property
    def terms(self) -> tuple[Kernel, ...]:
        return self.first.terms + self.second.terms

    def for_each(
        self, thetas: Array, x: Any, x2: Any, orders: Orders | None = None, orders2: Orders | None = None
    ) -> Array:
        return reduce(
            np.add, (term.for_each(thetas[:, part], x, x2, orders, orders2) for term, part in stretches(self.terms))
        )

    def _jet(self, x: Array, x2: Array) -> Jet:
        first, second = self.first._jet(x, x2), self.second._jet(x, x2)
        return lambda orders: first(orders) + second(orders)

    def __repr__(self) -> str:
        return f"{self.first!r} + {self.second!r}"


@dataclass(frozen=True, repr=False)
class Product(_Pair):
    """first * second."""

    def _second_spread(self, spread: float) -> float:
        # The first factor carries the field's unit.
        return 1.0

    @property
    def factors(self) -> tuple[Kernel, ...]:
        return self.first.factors + self.second.factors

    def _jet(self, x: Array, x2: Array) -> Jet:
        first, second = cache(self.first._jet(x, x2)), cache(self.second._jet(x, x2))
        return lambda orders: leibniz(first, second, orders)

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if isinstance(part, Sum) else repr(part) for part in (self.first, self.second))


@dataclass(frozen=True, repr=False, init=False)
class Custom(Kernel):
    """k = function(x, x2, **hyperparameters), written with autograd.numpy, which differentiates it.

    x and x2 are n pairs of points, both of shape (n, d), and the function returns their n covariances.
    Hyperparameters are positive numbers, and are trained.
    """

    function: Callable[..., Any]
    names: tuple[str, ...]
    values: tuple[float, ...]
    _roles: ClassVar[dict[str, str]] = {"values": "shape"}

    def __init__(self, function: Callable[..., Any], **hyperparameters: float) -> None:
        if not callable(function):
            raise InputError(f"Expected a function of two arrays of points, received {function!r}.")
        values = tuple(positive(name, value) for name, value in hyperparameters.items())
        vars(self).update(function=function, names=tuple(hyperparameters), values=values, trainable=True)

    def _evaluate(self, pairs: Array) -> Array:
        count, axes = pairs.shape[0], pairs.shape[1] // 2
        values = self.function(pairs[:, :axes], pairs[:, axes:], **dict(zip(self.names, self.values, strict=True)))
        if anp.shape(values) not in [(count,), (count, 1)]:
            raise InputError(
                f"Expected a kernel function to return shape ({count},) for two arrays of shape ({count}, {axes}), "
                f"received {anp.shape(values)}. Take coordinates as x[:, 0], and sum over them with axis=-1."
            )
        return anp.reshape(values, count)

    def _jet(self, x: Array, x2: Array) -> Jet:
        pairs = anp.concatenate([x + 0 * x2, x2 + 0 * x], axis=-1)

        def along(function: Callable[[Array], Array], axis: int) -> Callable[[Array], Array]:
            return lambda pairs: elementwise_grad(function)(pairs)[:, axis]

        def derivative(orders: Orders) -> Array:
            function: Callable[[Array], Array] = self._evaluate
            for axis in np.repeat(range(len(orders)), orders):
                function = along(function, axis)
            try:
                with warnings.catch_warnings(), np.errstate(all="ignore"):
                    warnings.filterwarnings("ignore", "Output seems independent of input")
                    values = function(anp.reshape(pairs, (-1, len(orders))))
            except TypeError as error:
                raise InputError(
                    f"Expected {self!r} to take (x, x2, **hyperparameters) and to use autograd.numpy in place of "
                    f"numpy and math. It raised: {error}"
                ) from error
            if not anp.all(anp.isfinite(values)):
                raise InputError(f"{self!r} is not finite at derivative orders {orders}. Avoid sqrt and abs of x - x2.")
            return anp.reshape(values, pairs.shape[:-1])

        return derivative

    def __repr__(self) -> str:
        shown = "".join(f", {name}={short(value)}" for name, value in zip(self.names, self.values, strict=True))
        return f"Custom({getattr(self.function, '__name__', 'function')}{shown})" + (
            "" if self.trainable else ".fixed()"
        )


def stretches(kernels: Sequence[Kernel], start: int = 0) -> list[tuple[Kernel, slice]]:
    """Each kernel, with its stretch among their `parameters` one after the other."""
    ends = list(itertools.accumulate((len(kernel.roles) for kernel in kernels), initial=start))
    return list(zip(kernels, map(slice, ends, ends[1:]), strict=True))


def rescaled(kernel: Kernel, length: float, amplitude: float) -> Kernel:
    """The kernel with its free length scales and amplitudes times these factors."""
    factors = [{"lengthscale": length, "amplitude": amplitude}.get(role, 1.0) for role in kernel.roles]
    return kernel.with_parameters(kernel.parameters + np.log(factors))


def as_kernel(kernel: Any) -> Kernel:
    """A kernel as it is, or a plain function as a `Custom` kernel."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, type) or not callable(kernel):
        raise InputError(
            f"Expected a kernel such as kernels.Matern(nu=2.5), or a function of two arrays of points; "
            f"received {kernel!r}."
        )
    return Custom(kernel)


def plain(value: Any) -> Any:
    """A float, or a tuple of floats where there are several."""
    entries = tuple(np.asarray(value, float).ravel().tolist())
    return entries[0] if len(entries) == 1 else entries


def positive(name: str, value: Any, *, several: bool = False) -> Any:
    """A checked hyperparameter: one positive number or, where there may be several, one an axis."""
    return finite(name, value, several=several, above=0)


def finite(name: str, value: Any, *, several: bool = True, above: float = -math.inf) -> Any:
    entries = np.asarray(value)
    numeric = entries.dtype.kind in "iuf" and entries.size > 0 and entries.ndim <= several
    if not (numeric and np.all(np.isfinite(entries) & (entries > above))):
        expected = f"a {'positive' if above == 0 else 'finite'} number" + (", or one for each axis" if several else "")
        raise InputError(f"Expected {name} to be {expected}; received {value!r}.")
    return plain(entries)


def _points(x: Any) -> Array:
    points = x if is_traced(x) else np.asarray(x, float)
    if points.ndim > 2:
        raise InputError(f"Expected points of shape (n,) or (n, d), received shape {points.shape}.")
    return points if points.ndim == 2 else anp.reshape(points, (-1, 1))


def _orders(orders: Any, axes: int) -> Orders:
    if orders is None:
        return (0,) * axes
    entries = tuple(orders) if isinstance(orders, tuple | list | np.ndarray) else (orders,)
    if len(entries) != axes or not all(isinstance(order, int | np.integer) and order >= 0 for order in entries):
        raise InputError(f"Expected {axes} derivative order(s), whole and not negative; received {orders!r}.")
    return tuple(map(int, entries))


def short(value: Any, is_precise: bool = False) -> str:
    """A hyperparameter as a user would type it."""
    if isinstance(value, tuple):
        return f"({', '.join(short(entry, is_precise) for entry in value)})"
    return f"{value:.{8 if is_precise else 4}g}" if isinstance(value, float) else str(value)
