"""From text to expressions, by recursive descent. Nothing that a user types is ever run."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

import sympy
from sympy import Expr

from numgp.errors import InputError
from numgp.problem.complexes import part_names, parts
from numgp.problem.curves import Curve
from numgp.problem.program import Program
from numgp.problem.spellings import respelled
from numgp.problem.symbols import (
    TIME,
    At,
    Diff,
    IntegralOf,
    Jet,
    Larger,
    Power,
    check_size,
    expand_derivatives,
    jet_of,
    varies_along,
    written_size,
)
from numgp.problem.vocabulary import COMPARISONS, FUNCTIONS

MAX_TOKENS = 5000
MAX_NESTING = 40
MAX_DERIVATIVES = 6

# Up to this power, the factors of a product stay finite one by one in any units within 1e±30.
_HIGHEST_PLAIN_POWER = 10
_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?:[jJ]\b)?|[^\W\d]\w*|\*\*|[<>=]=|\S")
_LOOKALIKES = str.maketrans("\u2212\u00d7\u00b7", "-**")


@dataclass(frozen=True)
class Relation:
    """`residual = 0` if `is_equation`, else `residual >= 0`. `typed` is the residual with each `Diff` still whole.

    It may be one of the two parts of a text that `is_complex`.
    """

    text: str
    residual: Expr
    typed: Expr
    is_equation: bool
    is_complex: bool = False


@dataclass(frozen=True)
class Scope:
    """What the names in a text mean. A name that is none of these may be a field.

    `definitions` are numbers and formulas, which are put in at once. `inputs` are the parameters that stay symbols,
    each with the coordinates on which it depends, and `curves` those that are functions of a field. The `lumped` fields
    depend on time alone. A name that is `complex` stands for its two parts.
    """

    coordinates: tuple[str, ...]
    definitions: Mapping[str, float | str] = field(default_factory=dict)
    inputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    curves: Mapping[str, Curve] = field(default_factory=dict)
    lumped: tuple[str, ...] = ()
    complex: tuple[str, ...] = ()

    @property
    def arguments(self) -> dict[str, tuple[str, ...]]:
        """The coordinates on which each name depends that is no field, as `total_derivative` takes them."""
        return {**dict.fromkeys(self.coordinates, ()), **self.inputs}

    def coordinates_of(self, expression: Expr) -> set[str]:
        """Those on which an expression depends."""
        known = {**dict.fromkeys(self.lumped, (TIME,)), **self.inputs, **{name: (name,) for name in self.coordinates}}
        return varies_along(expression, lambda name: known.get(name, self.coordinates))

    def expression(self, text: str) -> Expr:
        """Parse a formula, and carry out its derivatives."""
        return expand_derivatives(self.typed(text), self.arguments)

    def typed(self, text: str) -> Expr:
        """Parse a real formula, and keep each `Diff` whole."""
        real, imaginary = parts(_Parser(text, self).formula())
        if imaginary != 0:
            raise InputError(f"{text!r} is complex. Ask for 'real({text})', 'imag({text})' or 'abs({text})'.")
        return real

    def is_complex(self, text: str) -> bool:
        return parts(_Parser(text, self).formula())[1] != 0

    def relations(self, text: str) -> list[Relation]:
        """Parse an equation, an inequality, or a chain such as `0 <= c <= 1`. A complex equation gives two."""
        found = []
        for whole, is_equation in _Parser(text, self).relations():
            real, imaginary = parts(whole)
            if imaginary != 0 and not is_equation:
                raise InputError(f"{text!r} compares complex values. Take their real(), imag() or abs().")
            for typed in (real, imaginary) if imaginary != 0 else (real,):
                residual = expand_derivatives(typed, self.arguments)
                found.append(Relation(text, residual, typed, is_equation, imaginary != 0))
        return found

    def respelling(self, text: str, fields: Iterable[str] = ()) -> str:
        """A sentence with the text to write in the place of a faulty one, if that can be told."""
        taken = {*self.arguments, *self.definitions, *self.curves, *fields}
        better = respelled(text, self.coordinates, taken)
        if better == text or respelled(better, self.coordinates, taken) != better:
            return ""
        try:
            _Parser(better if "=" in better else f"{better} = 0", self).relations()
        except InputError:
            return ""
        return f" Write {better!r}."


def suggestion(name: str, candidates: Iterable[str], likeness: float = 0.5) -> str:
    """A sentence that offers the nearest candidate, to end a message with; empty if none is near."""
    nearest = difflib.get_close_matches(name, list(candidates), n=1, cutoff=likeness)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


class _Parser:
    """One method for each level of precedence, loosest first."""

    def __init__(self, text: str, scope: Scope, outer: _Parser | None = None, defining: tuple[str, ...] = ()) -> None:
        if not isinstance(text, str):
            raise InputError(f"Expected mathematics as text, such as 'u_t = u_xx', but got {text!r}.")
        if len(text) > 20 * MAX_TOKENS:
            raise InputError(f"A text may have {20 * MAX_TOKENS} characters at most, but one has {len(text)}.")
        self.text, self.scope, self.defining = text, scope, defining
        self.tokens = [(match[0], match.start()) for match in _TOKEN.finditer(text.translate(_LOOKALIKES))]
        self.tokens.append(("", len(text)))
        self.position = 0
        self.root: _Parser = outer.root if outer else self
        self.size = self.depth = 0
        self.root.size += len(self.tokens)
        if self.root.size > MAX_TOKENS:
            raise InputError(
                f"A text may have {MAX_TOKENS} symbols at most, its formula parameters included, but "
                f"{self.root.text[:40]!r}... has more. Pass a long coefficient as a Python function."
            )

    @property
    def token(self) -> str:
        return self.tokens[self.position][0]

    def take(self) -> str:
        self.position += 1
        return self.tokens[self.position - 1][0]

    def fail(self, cause: str, position: int | None = None, cure: str = "") -> NoReturn:
        """The `cure` is a guess, for a text that is in no other known spelling."""
        cause += self.scope.respelling(self.text) or cure
        column = self.tokens[self.position if position is None else position][1]
        start = max(0, column - 60)
        excerpt = re.sub(r"\s", " ", self.text[start : column + 40])
        raise InputError(f"{cause}\n    {excerpt}\n    {' ' * (column - start)}^")

    def expect(self, token: str) -> None:
        if self.token != token:
            starts_value = self.token[:1].isalnum() or self.token == "("
            self.fail(
                f"Expected {repr(token) if token else 'the end of the text'}, "
                f"but found {repr(self.token) if self.token else 'the end of the text'}.",
                cure=" Write * for a product." * starts_value,
            )
        self.take()

    def formula(self) -> Expr:
        result = self.logic()
        self.expect("")
        return self.finite(result, 0)

    def relations(self) -> list[tuple[Expr, bool]]:
        result, left = [], self.sum()
        while self.token in ("=", "==", *COMPARISONS):
            sign, right = self.take(), self.sum()
            result.append((self.finite(right - left if sign[0] == "<" else left - right, 0), sign[0] == "="))
            left = right
        if not result and not self.token:
            self.fail("Expected an equation or an inequality, but found no '='. Write '... = 0'.")
        self.expect("")
        return result

    def logic(self) -> Expr:
        items = [self.conjunction()]
        while self.token in ("|", "or"):
            self.take()
            items.append(self.conjunction())
        # In pairs, so that a long list is not nested deeply.
        while len(items) > 1:
            items = [*map(Larger, items[::2], items[1::2]), *items[len(items) // 2 * 2 :]]
        return items[0]

    def conjunction(self) -> Expr:
        result = self.comparison()
        while self.token in ("&", "and"):
            self.take()
            result *= self.comparison()
        return result

    def comparison(self) -> Expr:
        left, links = self.sum(), []
        while self.token in COMPARISONS:
            compare, right = COMPARISONS[self.take()], self.sum()
            links.append(compare(left, right))
            left = right
        return sympy.Mul(*links) if links else left

    def sum(self) -> Expr:
        terms = [self.product()]
        while self.token in ("+", "-"):
            terms.append(self.product() if self.take() == "+" else -self.product())
        return sympy.Add(*terms)

    def product(self) -> Expr:
        factors = [self.signed()]
        while self.token in ("*", "/", "%"):
            position, sign, factor = self.position, self.take(), self.signed()
            if sign == "%":
                factors = [self.applied("mod", [sympy.Mul(*factors), factor], position - 1)]
            else:
                factors.append(factor if sign == "*" else self.finite(1 / factor, position))
        return sympy.Mul(*factors)

    def signed(self) -> Expr:
        self.root.depth += 1
        if self.root.depth > MAX_NESTING:
            self.fail(f"A text may be nested {MAX_NESTING} deep at most.")
        result = {"+": 1, "-": -1}[self.take()] * self.signed() if self.token in ("+", "-") else self.power()
        self.root.depth -= 1
        return result

    def power(self) -> Expr:
        base = self.atom()
        if self.token not in ("**", "^"):
            return base
        position = self.position
        self.take()
        exponent = self.signed()
        # Floats, since exact arithmetic on 9**9**9 would not end.
        if base.is_Number and exponent.is_Number:
            result = sympy.Pow(sympy.Float(base), sympy.Float(exponent))
            return self.finite(result if result.is_real else sympy.nan, position)
        if exponent.is_Number:
            small_integer = abs(exponent) <= 32 and float(exponent).is_integer()
            exponent = sympy.Integer(exponent) if small_integer else sympy.Float(exponent)
            if abs(exponent) > _HIGHEST_PLAIN_POWER:
                return Power(base, exponent)
        return self.finite(base**exponent, position)

    def atom(self) -> Expr:
        token, position = self.token, self.position
        if token == "(":
            self.take()
            result = self.logic()
            self.expect(")")
            return self.suffixed(result)
        if re.match(r"\.?[0-9]", token):
            number = self.finite(_number(float(self.take().rstrip("jJ"))), position)
            return number * sympy.I if token[-1] in "jJ" else number
        if not token.isidentifier():
            self.fail(f"Expected a number, a name or '(', but found {repr(token) if token else 'the end of the text'}.")
        self.take()
        if self.token != "(" or self.is_at_a_place():
            return self.suffixed(self.name(token, position))
        return self.suffixed(self.call(token, position))

    def is_at_a_place(self) -> bool:
        return [token for token, _ in self.tokens[self.position : self.position + 3 : 2]] == ["(", "="]

    def suffixed(self, expression: Expr) -> Expr:
        """A derivative, as in (k*u_x)_x, and then a place, as in u(x=1)."""
        if self.token.startswith("_") and (coordinates := self.spelled(self.token[1:])):
            self.take()
            expression = self.differentiated(expression, coordinates, self.position - 1)
        if self.is_at_a_place():
            while self.take() != ")":
                if (axis := self.token) not in self.scope.coordinates:
                    self.fail(f"Expected a place such as u(x=1), with one of {list(self.scope.coordinates)}.")
                self.take()
                self.expect("=")
                expression = At(expression, Jet(axis).symbol, self.sum())
                if self.token != ",":
                    self.expect(")")
                    break
        return expression

    def call(self, name: str, position: int) -> Expr:
        if name not in (*FUNCTIONS, "diff", "integrate", *self.scope.curves):
            self.refuse_call(name, position)
        arguments: list[Expr] = []
        while not arguments or self.token == ",":
            self.take()
            arguments.append(self.logic())
        self.expect(")")
        if name in self.scope.curves:
            curve = self.scope.curves[name]
            self.check_count(name, len(curve.arguments), arguments, position)
            return curve.expression(name, arguments)
        if name == "diff":
            return self.differentiated(arguments[0], self.diff_coordinates(arguments[1:], position), position)
        if name == "integrate":
            return self.integral(arguments[0], arguments[1:], position)
        return self.applied(name, arguments, position)

    def refuse_call(self, name: str, position: int) -> NoReturn:
        """u(x, t) is u itself, and u(1, t) its value at a place."""
        inside = re.match(r"\(([-\w.\s,]+)\)", self.text[self.tokens[self.position][1] :])
        arguments = [item.strip() for item in inside[1].split(",")] if inside else []
        axes = self.scope.inputs.get(name) or self.scope.coordinates
        places = {axis: item for axis, item in zip(axes, arguments, strict=False) if item not in self.scope.coordinates}
        cure = suggestion(name, ["diff", "integrate", *FUNCTIONS], 0.8)
        if cure or not arguments or name in self.scope.coordinates:
            cure = cure or " Write * for a product."
        elif not places:
            cure = f" Write {name!r} without arguments. Unless it is a field, give it in params."
        elif name not in self.scope.inputs and len(name) > 2 and f"{name}_" not in self.text:
            cure = " Give it in params as a Python function."
        elif all(re.fullmatch(r"-?[\d.]+", item) or item in self.scope.definitions for item in places.values()):
            place = ", ".join(f"{axis}={item}" for axis, item in places.items())
            cure = (
                f" Write '{name}({place})' for its value at that place, or just {name!r} in a condition on that side."
            )
        elif all(map(str.isidentifier, arguments)):
            cure = f" Write * for a product, or give it in params, as {name!r}: lambda {', '.join(arguments)}: ..."
        self.fail(f"{name!r} is no known function.", position, cure)

    def is_coordinate(self, expression: Expr) -> bool:
        return expression.is_Symbol and expression.name in self.scope.coordinates

    def check_count(self, name: str, count: int, arguments: list[Expr], position: int) -> None:
        if len(arguments) != count:
            self.fail(f"{name} takes {count} argument{'s' * (count > 1)}, but got {len(arguments)}.", position)

    def applied(self, name: str, arguments: list[Expr], position: int) -> Expr:
        count, function = FUNCTIONS[name]
        while name in ("max", "min") and len(arguments) > count:
            arguments = [*arguments[2:], self.applied(name, arguments[:2], position)]
        self.check_count(name, count, arguments, position)
        if all(argument.is_Number for argument in arguments):
            stand_ins = [Jet(str(index)) for index in range(count)]
            program = Program([function(*(jet.symbol for jet in stand_ins))])
            (value,) = program(dict(zip(stand_ins, map(float, arguments), strict=True)))
            return self.finite(_number(float(value)), position)
        check_size(written_size(result := function(*arguments))[0])
        return result

    def integral(self, integrand: Expr, arguments: list[Expr], position: int) -> Expr:
        axes, limits = arguments, []
        if len(arguments) == 3 and (len(set(arguments)) < 3 or not all(map(self.is_coordinate, arguments))):
            axes, limits = arguments[:1], arguments[1:]
        if not axes or not all(map(self.is_coordinate, axes)):
            self.fail(
                "Expected integrate(expression, coordinate) or integrate(expression, coordinate, lower, upper), with "
                f"one of {list(self.scope.coordinates)}. There is no dummy variable: take what depends on the outer "
                "point out of the integral, as in exp(-x)*integrate(exp(x)*u, x, 0, x).",
                position,
            )
        for axis in axes:
            integrand = IntegralOf(integrand, axis, *limits)
        return integrand

    def diff_coordinates(self, arguments: list[Expr], position: int) -> list[str]:
        if len(arguments) == 2 and arguments[1].is_Integer and 0 < arguments[1] <= MAX_DERIVATIVES:
            arguments = [arguments[0]] * int(arguments[1])
        if not arguments or not all(map(self.is_coordinate, arguments)):
            self.fail(f"Expected diff(expression, coordinate), with one of {list(self.scope.coordinates)}.", position)
        return [argument.name for argument in arguments]

    def differentiated(self, expression: Expr, coordinates: list[str], position: int) -> Expr:
        if _derivative_depth(expression) + len(coordinates) > MAX_DERIVATIVES:
            self.fail(f"Derivatives may be nested {MAX_DERIVATIVES} deep at most.", position)
        for coordinate in coordinates:
            if all(part.is_Symbol or part.is_Number for part in parts(expression)):
                expression = expand_derivatives(Diff(expression, Jet(coordinate).symbol), self.scope.arguments)
            else:
                expression = Diff(expression, Jet(coordinate).symbol)
        return expression

    def name(self, name: str, position: int) -> Expr:
        if name in self.defining:
            self.fail(f"The parameter {name!r} is defined through itself.", position)
        if name in self.scope.definitions:
            value = self.scope.definitions[name]
            if isinstance(value, str):
                return _Parser(value, self.scope, self, (*self.defining, name)).formula()
            return _number(value)
        if name in self.scope.complex:
            real, imaginary = (Jet(part).symbol for part in part_names(name))
            return real + sympy.I * imaginary
        if name in self.scope.curves:
            curve = self.scope.curves[name]
            within = (*self.defining, name)
            return curve.expression(
                name, [_Parser(text, self.scope, self, within).formula() for text in curve.arguments]
            )
        if name in self.scope.arguments:
            return Jet(name).symbol
        if name in ("pi", "π"):
            return sympy.Float(math.pi)
        base, _, suffix = name.rpartition("_")
        if base and (coordinates := self.spelled(suffix)):
            if name.count("_") > MAX_NESTING:
                self.fail(f"A name may have {MAX_NESTING} underscores at most.", position)
            return self.differentiated(self.name(base, position), coordinates, position)
        return Jet(name).symbol

    def spelled(self, suffix: str) -> list[str]:
        """The coordinates that make up a suffix, or none."""
        spelling = "|".join(sorted(map(re.escape, self.scope.coordinates), key=len, reverse=True))
        coordinates = re.findall(spelling, suffix)
        return coordinates if suffix and "".join(coordinates) == suffix else []

    def finite(self, expression: Expr, position: int) -> Expr:
        undefined = expression.has(sympy.nan, sympy.zoo)
        if undefined or not math.isfinite(expression.as_coeff_Mul()[0]):
            self.fail("This is no finite real number.", position)
        return expression


def _number(value: float) -> Expr:
    return sympy.Integer(int(value)) if value.is_integer() and abs(value) < 1000 else sympy.Float(value)


def _derivative_depth(expression: Expr) -> int:
    if expression.is_Symbol:
        return len(jet_of(expression).by)
    return isinstance(expression, Diff) + max(map(_derivative_depth, expression.args), default=0)
