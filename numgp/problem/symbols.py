"""The algebra of parsed text: jets, the functions with a kink or a jump, and total derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import sympy
import sympy.tensor.tensor  # SymPy loads it at the first sum; here it falls in the pause of the garbage collector.
from sympy import Expr, Symbol

from numgp.arrays import Orders
from numgp.errors import InputError

TIME = "t"
MAX_WRITTEN = 100_000


@dataclass(frozen=True, order=True)
class Jet:
    """A named quantity and the coordinates by which it is differentiated: u_xt is `Jet("u", ("t", "x"))`.

    Every symbol of a parsed expression is a jet; a coordinate or a parameter is one with an empty `by`.
    """

    name: str
    by: tuple[str, ...] = ()

    @property
    def symbol(self) -> Symbol:
        # No name that a user can type holds an apostrophe.
        return Symbol("'".join((self.name, *self.by)))

    def derivative(self, *coordinates: str) -> Jet:
        return Jet(self.name, tuple(sorted((*self.by, *coordinates))))

    def orders(self, coordinates: Sequence[str]) -> Orders:
        return tuple(map(self.by.count, coordinates))

    def __str__(self) -> str:
        return f"{self.name}_{''.join(self.by)}" if self.by else self.name


def jet_of(symbol: Symbol) -> Jet:
    name, *by = symbol.name.split("'")
    return Jet(name, tuple(by))


@lru_cache(maxsize=4096)
def jets(expression: Expr) -> tuple[Jet, ...]:
    """The jets in an expression, sorted."""
    return tuple(sorted(map(jet_of, expression.free_symbols)))


def names(expression: Expr) -> set[str]:
    return {jet.name for jet in jets(expression)}


@lru_cache(maxsize=4096)
def calls(expression: Expr, heads: type | tuple[type, ...] = sympy.Function) -> frozenset[Expr]:
    """The nodes of these kinds in an expression. SymPy's `atoms` would walk the whole tree on every call."""
    inner = frozenset().union(*(calls(argument, heads) for argument in expression.args))
    return inner | {expression} if isinstance(expression, heads) else inner


def curved_parts(expression: Expr) -> frozenset[Expr]:
    """What keeps an expression from being a polynomial, and so may bend on a scale of its own."""
    powers = (item for item in calls(expression, sympy.Pow) if not (item.exp.is_Integer and item.exp.is_positive))
    return calls(expression).union(powers)


def formulas_in(expression: Expr, is_allowed: Callable[[Jet], bool]) -> Iterator[Expr]:
    """The largest pieces that are no polynomials and hold only allowed jets."""
    if not curved_parts(expression):
        return
    if all(map(is_allowed, jets(expression))):
        yield expression
        return
    own = [item for item in expression.args if all(map(is_allowed, jets(item)))]
    joined = [expression.func(*own)] if expression.is_Mul or expression.is_Add else own
    for item in (*joined, *(item for item in expression.args if item not in own)):
        yield from formulas_in(item, is_allowed)


class Diff(sympy.Function):
    """`diff(expression, x)` as typed. It is kept whole so that a flux can be integrated by parts."""

    is_commutative = True


class Nonlocal(sympy.Function):
    """What an expression, the first argument, does elsewhere along a coordinate, the second."""

    is_commutative = True


class At(Nonlocal):
    """The value where the coordinate is the third argument."""


class IntegralOf(Nonlocal):
    """Between the third and the fourth argument, or without them over the whole axis."""


class Delta(sympy.Function):
    """Dirac's, of a coordinate less a place. At any single point it counts as zero."""

    is_commutative = True

    def fdiff(self, argindex: int = 1) -> Expr:
        raise InputError("A delta cannot be differentiated. Write two deltas of opposite sign, close together.")


class Stepwise(sympy.Function):
    """A function that is constant between its jumps. SymPy's own would bring in deltas and slow case analysis."""

    is_commutative = True

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.S.Zero


class Less(Stepwise):
    """1 where a < b, else 0."""


class Sign(Stepwise):
    """-1, 0 or 1."""


class Floor(Stepwise):
    """The greatest integer not above its argument."""


class Where(sympy.Function):
    """The second argument where the first is not 0, else the third."""

    is_commutative = True

    @classmethod
    def eval(cls, condition: Expr, then: Expr, otherwise: Expr) -> Expr | None:
        return then if then == otherwise else None

    def _eval_derivative(self, symbol: Symbol) -> Expr:
        condition, then, otherwise = self.args
        return Where(condition, then.diff(symbol), otherwise.diff(symbol))


class Magnitude(sympy.Function):
    """|a|."""

    is_commutative = True

    @classmethod
    def eval(cls, argument: Expr) -> Expr | None:
        return abs(argument) if argument.is_Number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return Sign(self.args[0])


class Larger(sympy.Function):
    """max(a, b)."""

    is_commutative = True

    def fdiff(self, argindex: int = 1) -> Expr:
        second_wins = Less(*self.args)
        return second_wins if argindex == 2 else 1 - second_wins


class Exp(sympy.Function):
    """SymPy's own would split exp(x - 720.0) into two factors that overflow."""

    is_commutative = True

    @classmethod
    def eval(cls, argument: Expr) -> Expr | None:
        return sympy.exp(argument.evalf()) if argument.is_Number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return self


class Erfc(sympy.Function):
    """SymPy's own would turn erfc(-x) into 2 - erfc(x), which has no digits in the tail."""

    is_commutative = True

    def fdiff(self, argindex: int = 1) -> Expr:
        return -2 / math.sqrt(math.pi) * Exp(-(self.args[0] ** 2))


class Erfcx(sympy.Function):
    """exp(a²) erfc(a)."""

    is_commutative = True


class Atan2(sympy.Function):
    """SymPy's own would decide between the quadrants by what it assumes of the symbols."""

    is_commutative = True

    def fdiff(self, argindex: int = 1) -> Expr:
        y, x = self.args
        return (x if argindex == 1 else -y) / (x**2 + y**2)


class Power(sympy.Function):
    """A high power by a number. SymPy's own would split (x/72)**200 into two factors that overflow."""

    is_commutative = True

    def fdiff(self, argindex: int = 1) -> Expr:
        base, exponent = self.args
        return exponent * Power(base, exponent - 1)


def at_zero(expression: Expr, held: Iterable[Jet]) -> Expr:
    return expression.xreplace({jet.symbol: sympy.S.Zero for jet in held})


@lru_cache(maxsize=4096)
def partial(expression: Expr, jet: Jet) -> Expr:
    """The derivative by one jet, with all others held fixed."""
    if jet not in jets(expression):
        return sympy.S.Zero
    # SymPy's own rules ask each part what it may be assumed to be, which takes most of the time of a short run.
    parts, changes = expression.args, (partial(part, jet) for part in expression.args)
    if expression.is_Add:
        return sympy.Add(*changes)
    if expression.is_Mul:
        return sympy.Add(*(sympy.Mul(*parts[:i], own, *parts[i + 1 :]) for i, own in enumerate(changes) if own != 0))
    if expression.is_Pow and jet not in jets(parts[1]):
        return sympy.Mul(parts[1], parts[0] ** (parts[1] - 1), next(changes))
    if isinstance(expression, Where):
        return Where(parts[0], partial(parts[1], jet), partial(parts[2], jet))
    if isinstance(expression, sympy.Function) and type(expression)._eval_derivative is sympy.Function._eval_derivative:
        return sympy.Add(*(expression.fdiff(i + 1) * own for i, own in enumerate(changes) if own != 0))
    return expression.diff(jet.symbol)


def total_derivative(expression: Expr, coordinate: str, arguments: Mapping[str, Sequence[str]]) -> Expr:
    """D_x f = ∂f/∂x + Σ u_x ∂f/∂u, summed over the jets u in f.

    `arguments` gives the coordinates on which a name depends. A name that it lacks is a field and depends on all.
    """
    total = sympy.S.Zero
    if calls(expression, Nonlocal):
        plain, nodes = hidden(expression, Nonlocal)
        total = total_derivative(plain, coordinate, {**arguments, **{jet.name: () for jet in nodes}})
        total += sum(
            partial(plain, jet) * _nonlocal_derivative(node, coordinate, arguments) for jet, node in nodes.items()
        )
        return total.xreplace({jet.symbol: node for jet, node in nodes.items()})
    for jet in jets(expression):
        if jet.name == coordinate:
            total += partial(expression, jet)
        elif coordinate in arguments.get(jet.name, (coordinate,)):
            total += partial(expression, jet) * jet.derivative(coordinate).symbol
    return total


def _nonlocal_derivative(node: Expr, coordinate: str, arguments: Mapping[str, Sequence[str]]) -> Expr:
    """Leibniz's rule."""
    inner, axis, *places = node.args
    change = sympy.S.Zero if axis.name == coordinate else total_derivative(inner, coordinate, arguments)
    total = node.func(change, axis, *places) if change != 0 else change
    edge = total_derivative(inner, axis.name, arguments) if isinstance(node, At) else inner
    for sign, place in zip((1, -1), reversed(places), strict=False):
        total += (
            sign * total_derivative(place, coordinate, arguments) * (edge if place == axis else At(edge, axis, place))
        )
    return total


@lru_cache(maxsize=1024)
def hidden(expression: Expr, heads: type | tuple[type, ...]) -> tuple[Expr, dict[Jet, Expr]]:
    """With a jet for each outermost node of these kinds, and the node that each stands for."""
    nodes = sorted(calls(expression, heads), key=sympy.default_sort_key)
    stand_ins = {node: Jet(f"({index})") for index, node in enumerate(nodes)}
    plain = expression.xreplace({node: jet.symbol for node, jet in stand_ins.items()})
    return plain, {jet: node for node, jet in stand_ins.items() if jet in jets(plain)}


def flattened(expression: Expr) -> Expr:
    """A local expression that bends as this one does: each integral or value is a multiple of what it holds."""
    if not calls(expression, Nonlocal):
        return expression
    return expression.replace(lambda node: isinstance(node, Nonlocal), lambda node: math.e * node.args[0])


def varies_along(expression: Expr, coordinates_of: Callable[[str], Iterable[str]]) -> set[str]:
    """The coordinates on which an expression depends, given those of each name."""
    plain, nodes = hidden(expression, Nonlocal)
    found = {axis for jet in jets(plain) if jet not in nodes for axis in coordinates_of(jet.name)}
    for inner, axis, *places in (node.args for node in nodes.values()):
        found |= varies_along(inner, coordinates_of) - {axis.name}
        found.update(*(varies_along(place, coordinates_of) for place in places))
    return found


def expand_derivatives(expression: Expr, arguments: Mapping[str, Sequence[str]]) -> Expr:
    """The expression with every `Diff` carried out."""

    def carried_out(inner: Expr, coordinate: Expr) -> Expr:
        check_size(written_size(inner)[1])
        return total_derivative(inner, coordinate.name, arguments)

    if not calls(expression, Diff):
        return expression
    return expression.replace(Diff, carried_out)


@lru_cache(maxsize=4096)
def written_size(expression: Expr) -> tuple[int, int]:
    """The symbols of an expression with every repeat written out, and about how many its derivative has."""
    parts = [written_size(item) for item in expression.args]
    size = 1 + sum(own for own, _ in parts)
    # By the rules for chains and products, each argument that varies brings another copy of the whole.
    derived = [more + (0 if expression.is_Add else size) for _, more in parts if more]
    return size, sum(derived) + expression.is_Symbol


def check_size(size: int) -> None:
    if size > MAX_WRITTEN:
        raise InputError(
            f"A formula may have {MAX_WRITTEN:,} symbols at most once its functions and derivatives are written out. "
            "Nest fewer of them, or pass it as a Python function."
        )


def is_affine(expression: Expr, unknowns: Sequence[Jet]) -> bool:
    """Whether the expression is a sum of the unknowns, each times a factor that holds none of them, and a rest."""
    present = set(unknowns) & set(jets(expression))
    switches = (*calls(expression, (Stepwise, Atan2)), *(where.args[0] for where in calls(expression, Where)))
    return not any(present & set(jets(part)) for part in (*switches, *(partial(expression, jet) for jet in present)))


def solved_for(residual: Expr, jet: Jet) -> Expr | None:
    """The value of a jet at which the residual is zero, or None unless the residual is affine in that jet."""
    if jet not in jets(residual) or not is_affine(residual, [jet]):
        return None
    return -at_zero(residual, [jet]) / partial(residual, jet)


def clip(expression: Expr, low: float, high: float) -> Expr:
    """The expression held between two bounds, either of which may be infinite."""
    expression = Larger(expression, low) if math.isfinite(low) else expression
    return -Larger(-expression, -high) if math.isfinite(high) else expression
