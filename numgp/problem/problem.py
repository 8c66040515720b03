"""`Problem`: equations, domain, boundary conditions and parameters, parsed and checked."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sympy import Expr

from numgp.errors import InputError
from numgp.problem.clock import Clock, clock_in
from numgp.problem.complexes import part_names
from numgp.problem.data import Data, as_floats
from numgp.problem.dates import read_dates
from numgp.problem.known import Parameter, Unknown, as_parameter, coordinates_of, in_parts, is_complex
from numgp.problem.known_curves import arguments_of, as_curve
from numgp.problem.parser import Relation, Scope, suggestion
from numgp.problem.symbols import TIME, Delta, calls, jets, names

MAX_EQUATIONS = 50


@dataclass(frozen=True)
class Condition:
    """A relation that holds on one side: where `axis` is at its lower (`end` 0) or upper (`end` 1) limit."""

    axis: str
    end: int
    relation: Relation

    @property
    def side(self) -> str:
        return self.axis + "-+"[self.end]


class Problem:
    """Equations on a box, as text: `Problem("u_t = k*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, ...)`.

    `domain` maps each coordinate to its interval. `boundary` maps a side ("x-", "x+", or "x" for both) to
    "periodic", an equation or a list of equations. `params` maps a name to a number, a formula, a function of
    coordinates or of fields, `Data`, a frozen `scipy.stats` distribution, an `Unknown`, or a kernel for one of
    space. With a `time_unit`, such as "h", any time may be a date or a duration; `clock` counts them.

    After parsing, `relations` holds the equations and inequalities, `conditions` those on the sides, and `periodic`
    the periodic axes. `of_fields` holds the functions of a field, and `params` every other parameter, a complex one in
    its parts; `scope.inputs` names those that are no number or formula.
    """

    def __init__(
        self,
        equations: str | Sequence[str],
        *,
        domain: Mapping[str, Sequence[Any]],
        boundary: Mapping[str, str | Sequence[str]] | None = None,
        params: Mapping[str, Any] | None = None,
        time_unit: str | None = None,
    ) -> None:
        self.clock, intervals = clock_in(time_unit), _named(domain, "domain", "{'x': (0, 1)}")
        if np.iterable(times := intervals.get(TIME)) and len(pair := list(times)) == 2:
            self.clock = self.clock.set_to(read_dates(pair[0], "the domain of t"))
            intervals[TIME] = tuple(self.clock.count(end, "the domain of t") for end in pair)
        self.domain = {name: _interval(name, ends) for name, ends in intervals.items()}
        self.equations, self._boundary = _texts(equations, "equations"), {} if boundary is None else boundary
        self._read_params(_named({} if params is None else params, "params", "{'k': 0.1}"))

    def with_params(self, changes: Mapping[str, Any]) -> Problem:
        """The same texts, with other values for some parameters."""
        problem = copy(self)
        problem._read_params({**self.given, **changes})
        return problem

    def _read_params(self, given: Mapping[str, Any]) -> None:
        self.given = given
        for name in given.keys() & self.domain.keys():
            raise InputError(f"{name!r} is both a coordinate and a parameter. Rename one.")
        coordinates = tuple(dict.fromkeys([*self.domain, *([] if TIME in given else [TIME])]))
        self.of_fields = {name: item for name, item in given.items() if set(arguments_of(item)) - set(coordinates)}
        self.params: dict[str, Parameter] = {}
        complex_names = []
        for name in (name for name in given if name not in self.of_fields):
            known = as_parameter(given[name], name, coordinates)
            complex_names += [name] * is_complex(known, self.domain)
            self.params |= in_parts(name, known) if name in complex_names else {name: known}
        definitions = {name: value for name, value in self.params.items() if isinstance(value, (float, str))}
        inputs = {name: coordinates_of(value) for name, value in self.params.items() if name not in definitions}
        curves = {name: as_curve(item, name, coordinates) for name, item in self.of_fields.items()}
        self._parse(Scope(coordinates, definitions, inputs, curves, complex=tuple(complex_names)))
        self._boundary = dict(self._boundary)
        self._check_curves()
        self._check_kernels()

    def in_scope(self, scope: Scope) -> Problem:
        """The same texts, where some names mean more."""
        problem = copy(self)
        problem._parse(scope)
        return problem

    def fields(self, with_data: Iterable[str] = ()) -> tuple[str, ...]:
        """The unknown functions: the names that are differentiated somewhere or have data. Any other is refused."""
        relations = (*self.relations, *(condition.relation for condition in self.conditions))
        found = [jet.name for relation in relations for jet in jets(relation.residual) if jet.by]
        fields = tuple(name for name in dict.fromkeys([*with_data, *found]) if name not in self.scope.arguments)
        for relation in relations:
            check_names(relation.residual, relation.text, self.scope, fields)
        return fields

    def on(self, clock: Clock) -> Problem:
        """The same problem with all its times as numbers on this clock."""
        problem = copy(self)
        problem.clock, problem.params = clock, clock.counted(self.params, "params")
        if TIME in self.domain and (start := self.clock.start):
            (low, high), shift = self.domain[TIME], float(clock.count(start, "the domain of t"))
            problem.domain = {**self.domain, TIME: (low + shift, high + shift)}
        return problem

    def __repr__(self) -> str:
        return f"Problem({list(self.equations)}, domain={self.domain})"

    def _parse(self, scope: Scope) -> None:
        """The field that leads a complex equation is complex, which may make other equations so."""
        self.scope = scope
        self.relations = tuple(relation for text in self.equations for relation in scope.relations(text))
        self.periodic, self.conditions = self._read_boundary(self._boundary)
        leaders, known = set(), {*scope.arguments, *(part for name in scope.complex for part in part_names(name))}
        relations = [
            item for item in (*self.relations, *(side.relation for side in self.conditions)) if item.is_complex
        ]
        for text in {item.text for item in relations}:
            held = {jet for item in relations if item.text == text for jet in jets(item.residual)}
            ranks = {jet: (jet.by.count(TIME), len(jet.by)) for jet in held if jet.name not in scope.arguments}
            first = {jet.name for jet in ranks if ranks[jet] == max(ranks.values())}
            # A side condition may well join a complex field to a real one.
            leaders |= first - known if text in self.equations or first.isdisjoint(known) else set()
        if leaders:
            self._parse(replace(scope, complex=(*scope.complex, *sorted(leaders))))

    def _check_curves(self) -> None:
        """An argument that stands nowhere in the problem's texts is a mistake, and no field."""
        texts = [*self.equations, *(side.relation.text for side in self.conditions), *self.scope.definitions.values()]
        words = {word for text in texts for word in re.findall(r"\w+", str(text))}
        known = {*words, *(word.rpartition("_")[0] for word in words), *self.scope.arguments, *self.of_fields}
        for name, curve in self.scope.curves.items():
            is_called = any(re.search(rf"\b{name}\s*\(", str(text)) for text in texts)
            for argument in (item for item in curve.arguments if item not in known and not is_called):
                first, is_unknown = self.scope.coordinates[0], isinstance(self.given.get(name), Unknown)
                raise InputError(
                    f"{name!r} depends on {argument!r}, which is no field and no coordinate among "
                    f"{list(self.scope.coordinates)}. Write for instance "
                    + (f"ng.Unknown({first!r})." if is_unknown else f"lambda {first}: ...")
                )

    def _check_kernels(self) -> None:
        """A kernel is a function of space, which on the side of a line is one number."""
        sides = {name for item in self.conditions if item.axis != TIME for name in names(item.relation.residual)}
        inside = set().union(*(names(item.residual) for item in self.relations))
        for name in sorted(sides - inside) if len(self.domain.keys() - {TIME}) == 1 else ():
            if hasattr(self.given.get(name), "with_parameters") and TIME in self.scope.coordinates:
                raise InputError(
                    f"A kernel makes {name!r} an unknown function of space, which on a side is constant in time. For a "
                    f"function of time, write ng.Unknown('t', kernel=...); for a constant, give a distribution."
                )

    def _read_boundary(self, boundary: Any) -> tuple[frozenset[str], tuple[Condition, ...]]:
        if not isinstance(boundary, Mapping):
            raise InputError(f"Expected boundary as a mapping such as {{'x': 'u = 0'}}, but got {boundary!r}.")
        ends = {"": (0, 1), "-": (0,), "+": (1,)}
        sides = {axis + sign: (axis, ends[sign]) for axis in self.scope.coordinates for sign in ends}
        periodic, conditions = [], []
        for side, texts in boundary.items():
            if side not in sides:
                raise InputError(f"The boundary names the side {side!r}, but the sides are {list(sides)}.")
            axis, at = sides[side]
            for text in _texts(texts, f"the boundary at {side!r}"):
                if text.strip().lower() == "periodic":
                    periodic += [(axis, end) for end in at]
                elif text.strip().isalpha():
                    raise InputError(
                        f"Expected 'periodic' or an equation such as 'u = 0' or 'u_{axis} = 0' at {side!r}, "
                        f"but got {text!r}. An outflow side needs no entry."
                    )
                else:
                    conditions += [Condition(axis, end, item) for end in at for item in self.scope.relations(text)]
        for axis, end in periodic:
            if (axis, 1 - end) not in periodic or any(condition.axis == axis for condition in conditions):
                raise InputError(
                    f"'periodic' joins both sides and takes no other condition: write {axis!r}: 'periodic'."
                )
        for condition in conditions:
            if not condition.relation.is_equation:
                raise InputError(f"Expected an equation at {condition.side!r}, but got {condition.relation.text!r}.")
        return frozenset(axis for axis, _ in periodic), tuple(conditions)


def check_names(expression: Expr, text: str, scope: Scope, fields: Iterable[str]) -> None:
    """Refuse a name that is no coordinate, parameter or field."""
    known = [*fields, *scope.arguments, *scope.definitions, *scope.curves]
    for name in sorted(names(expression).difference(known)):
        base, _, suffix = name.rpartition("_")
        cure = "If it is a parameter, give its value in params."
        if base in known:
            cure = f"For a derivative of {base}, {suffix!r} must spell coordinates among {list(scope.coordinates)}."
        elif respelling := scope.respelling(text, known):
            cure += respelling.replace("Write", "Otherwise write", 1)
        else:
            cure += suggestion(name, known)
        raise InputError(f"The name {name!r} in {text!r} is no coordinate, parameter or field. {cure}")


def real_readings(sets: Mapping[str, Data], scope: Scope) -> dict[str, Data]:
    """With two sets for each whose readings or whose expression is complex."""
    real: dict[str, Data] = {}
    for text, data in sets.items():
        real |= in_parts(text, data) if is_complex(data, {}) or scope.is_complex(text) else {text: data}
    return real


def check_readable(expression: Expr, text: str, scope: Scope, fields: Iterable[str]) -> None:
    """Refuse what cannot be predicted or observed."""
    check_names(expression, text, scope, fields)
    if calls(expression, Delta):
        raise InputError(f"{text!r} holds a delta, which has no value. For the value at a place, write u(x=0.3).")


def _named(mapping: Any, what: str, example: str) -> dict[str, Any]:
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) and key.isidentifier() for key in mapping):
        raise InputError(f"Expected {what} as a mapping from names, such as {example}, but got {mapping!r}.")
    return dict(mapping)


def _interval(name: str, ends: Any) -> tuple[float, float]:
    array = as_floats(ends, name).ravel()
    if array.size != 2 or not np.isfinite(array).all() or array[0] >= array[1]:
        raise InputError(f"Expected the domain of {name} as two finite numbers, the lower first, but got {ends!r}.")
    return float(array[0]), float(array[1])


def _texts(value: Any, what: str) -> tuple[str, ...]:
    texts = tuple(value) if isinstance(value, (list, tuple)) else (value,)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"Expected text such as 'u = 0', or a list of texts, for {what}, but got {value!r}.")
    if len(texts) > MAX_EQUATIONS:
        raise InputError(f"Expected {MAX_EQUATIONS} texts at most for {what}, but got {len(texts)}.")
    return texts
