"""Lie symmetries: the invariant surface condition, the prolongation, and canonical coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Box
from numgp.collocation.design import interior
from numgp.collocation.statement import Statement
from numgp.errors import InputError
from numgp.posterior.ansatz import coordinate_values, evaluate
from numgp.posterior.prior import Prior
from numgp.problem.data import as_number
from numgp.problem.priors import Uncertain
from numgp.problem.problem import check_names
from numgp.problem.symbols import Jet, Magnitude, at_zero, jets, partial, total_derivative

_TRIALS = 32
_TOLERANCE = 1e-4  # Generators are typed with rounded numbers.


class Symmetry:
    """The generator of a Lie symmetry: one formula for each coordinate or field that it moves.

    `Symmetry(t="1", x="c")` is ∂_t + c ∂_x, under which a wave of speed c is invariant.
    """

    def __init__(self, **components: Any) -> None:
        if not components:
            raise InputError("A Symmetry needs at least one component, as in Symmetry(t='1', x='2').")
        self.components = {
            name: value if isinstance(value, str) else repr(as_number(value, name))
            for name, value in components.items()
        }

    def __repr__(self) -> str:
        return f"Symmetry({', '.join(f'{name}={text!r}' for name, text in self.components.items())})"


@dataclass(frozen=True)
class Generator:
    """Σ ξ_x ∂_x + Σ η_u ∂_u, with an entry for every coordinate and every field."""

    name: str
    xi: Mapping[str, Expr]
    eta: Mapping[str, Expr]

    def characteristic(self, field: str) -> Expr:
        """Q = η - Σ ξ_x u_x. An invariant solution has Q = 0, the invariant surface condition."""
        return self.eta[field] - sum(xi * Jet(field, (axis,)).symbol for axis, xi in self.xi.items())

    def prolonged(self, jet: Jet, arguments: Mapping[str, Sequence[str]]) -> Expr:
        """The component along a jet: η^(J, x) = D_x η^J - Σ_y u_(J, y) D_x ξ_y."""
        if jet.name in self.xi:
            return self.xi[jet.name]
        if jet.name not in self.eta:
            return sum(xi * total_derivative(jet.symbol, axis, arguments) for axis, xi in self.xi.items())
        if not jet.by:
            return self.eta[jet.name]
        lower, by = Jet(jet.name, jet.by[:-1]), jet.by[-1]
        drift = sum(lower.derivative(axis).symbol * total_derivative(xi, by, arguments) for axis, xi in self.xi.items())
        return total_derivative(self.prolonged(lower, arguments), by, arguments) - drift


@dataclass(frozen=True)
class Canonical:
    """Every invariant solution is `fields`, where each field's own symbol stands for a function of the `invariants`."""

    generator: Generator
    invariants: tuple[Expr, ...]
    fields: Mapping[str, Expr]


def read_generators(symmetries: Any, statement: Statement) -> list[Generator]:
    listed = [symmetries] if isinstance(symmetries, Symmetry) else symmetries
    if not isinstance(listed, (list, tuple)) or not all(isinstance(each, Symmetry) for each in listed):
        raise InputError(f"Expected symmetries such as [ng.Symmetry(t='1', x='2')], but got {symmetries!r}.")
    generators, movable = [], [*statement.box, *statement.fields]
    for symmetry in listed:
        parts = dict.fromkeys(movable, sympy.S.Zero)
        for name, text in symmetry.components.items():
            if name not in parts:
                raise InputError(f"{symmetry!r} moves {name!r}, but the coordinates and fields are {movable}.")
            parts[name] = statement.scope.expression(text)
            check_names(parts[name], text, statement.scope, statement.fields)
            for jet in jets(parts[name]):
                if (jet.by and jet.name in statement.fields) or jet.name in {*statement.scope.coordinates} - {*movable}:
                    raise InputError(f"{symmetry!r} may depend on {movable} and parameters, but holds {jet}.")
        xi, eta = ({name: parts[name] for name in group} for group in (statement.box, statement.fields))
        if all(each.is_zero for each in xi.values()):
            raise InputError(f"{symmetry!r} moves no coordinate, so it does not relate one point to another.")
        generators.append(Generator(repr(symmetry), xi, eta))
    return generators


def check_prolongation(generator: Generator, statement: Statement, known: Prior) -> None:
    """Refuse a generator X unless pr X (F) = 0 wherever the equations F = 0 hold, which is tried at random jets."""
    arguments, box = statement.scope.arguments, statement.box
    equations = [relation.residual for relation in statement.relations]
    images = [
        sum((partial(f, j) * generator.prolonged(j, arguments) for j in jets(f)), sympy.S.Zero) for f in equations
    ]
    # An equation of lower order, such as a vanishing divergence, also holds differentiated.
    top, holding = highest_order(*equations), list(equations)
    for equation in holding:
        if highest_order(equation) < top:
            derivatives = (total_derivative(equation, axis, arguments) for axis in box)
            holding += list(filter(jets, derivatives))[: 200 - len(holding)]

    rng, points = np.random.default_rng(0), interior(box, _TRIALS)
    values, sizes = coordinate_values(points), {}
    for jet in sorted({jet for each in [*images, *holding] for jet in jets(each)} - set(values)):
        if isinstance(scalar := statement.params.get(jet.name), Uncertain):
            values[jet] = scalar.value(rng.standard_normal(_TRIALS))
        elif jet.name in known.ansatz.formulas and jet.name not in known.sources:
            formula = known.ansatz.expression(jet)
            latent = known.ansatz.latent([formula])
            places = known.ansatz.places(latent, points)
            (values[jet],) = evaluate([formula], {each: known.mean(each, places) for each in latent}, (_TRIALS,))
        else:
            size = 1 / np.prod([np.ptp(box[axis]) for axis in jet.by])
            values[jet] = size * rng.uniform(0.2, 1.0, _TRIALS)
            if jet.name in statement.fields:
                sizes[jet] = size
    solved = _project(holding, values, sizes)
    for relation, image in zip(statement.relations, images, strict=True):
        rate = sum(magnitude(xi) / np.ptp(box[axis]) for axis, xi in generator.xi.items())
        miss, size, floor = evaluate([image, magnitude(image), rate * magnitude(relation.residual)], values, (_TRIALS,))
        if np.sum(solved & (np.abs(miss) > _TOLERANCE * size + 1e-7 * floor)) > solved.sum() / 8:
            raise InputError(
                f"{generator.name} is no symmetry of {relation.text!r}: its prolongation does not vanish on the "
                "solutions. Check the signs and the factors, and whether it must move a field too."
            )


def magnitude(expression: Expr) -> Expr:
    """The size that an expression would have if no terms cancelled."""
    if expression.is_Add or expression.is_Mul:
        return expression.func(*map(magnitude, expression.args))
    return abs(expression) if expression.is_Number else Magnitude(expression)


def highest_order(*expressions: Expr) -> int:
    return max((len(jet.by) for each in expressions for jet in jets(each)), default=0)


def _project(equations: Sequence[Expr], values: dict[Jet, Array], sizes: Mapping[Jet, float]) -> Array:
    """Move the fields' jets onto the equations by Newton's method. Returns the trials in which that worked."""
    if not (equations and sizes):
        return np.ones(_TRIALS, bool)
    # Undifferentiated fields move least, so that they stay where roots and logarithms are defined.
    scale = np.array([size * (1.0 if jet.by else 1e-3) for jet, size in sizes.items()])
    slopes = [partial(equation, jet) for equation in equations for jet in sizes]
    for _ in range(20):
        residual = np.nan_to_num(evaluate(equations, values, (_TRIALS,)), posinf=0, neginf=0).T
        jacobian = np.nan_to_num(evaluate(slopes, values, (_TRIALS,)), posinf=0, neginf=0).T
        jacobian = jacobian.reshape(_TRIALS, len(equations), -1) * scale
        norms = np.abs(jacobian).max(axis=2, keepdims=True) + 1e-300
        steps = (np.linalg.pinv(jacobian / norms, rcond=1e-10) @ (residual[..., None] / norms))[..., 0] * scale
        values.update({jet: values[jet] - step for jet, step in zip(sizes, steps.T, strict=True)})
    miss, size = (np.array(evaluate(each, values, (_TRIALS,))) for each in (equations, [*map(magnitude, equations)]))
    return np.all(np.abs(miss) <= 1e-9 * size + 1e-14, axis=0)


def canonical_form(generator: Generator, box: Box) -> Canonical | None:
    """Canonical coordinates for a translation, a scaling, a mix of the two, or a rotation. None for all others."""
    parts = {**generator.xi, **generator.eta}
    symbols = {name: Jet(name).symbol for name in parts}
    moved = [axis for axis in box if not parts[axis].is_zero]
    if len(box) < 2:
        return None

    if len(moved) == 2 and all(eta.is_zero for eta in generator.eta.values()):
        x, y = moved
        along_x, along_y = _line(parts[x], y), _line(parts[y], x)
        if along_x and along_y and along_x[0] * along_y[0] < 0:
            # The square of the radius, in which a field that is smooth at the centre is smooth too.
            square = (symbols[x] + along_y[1] / along_y[0]) ** 2
            square -= along_x[0] / along_y[0] * (symbols[y] + along_x[1] / along_x[0]) ** 2
            others = (symbols[axis] for axis in box if axis not in moved)
            return Canonical(generator, (square, *others), {name: symbols[name] for name in generator.eta})

    lines = {name: line for name, part in parts.items() if (line := _line(part, name))}
    if len(lines) < len(parts):
        return None
    # The flow's time is measured on an axis along which the flow never stops, t if possible.
    clocks = [axis for axis in moved if np.prod(np.polyval(lines[axis], box[axis])) > 0]
    if not clocks:
        return None
    clock = "t" if "t" in clocks else clocks[-1]
    (a, b), middle = lines[clock], float(np.mean(box[clock]))
    time = sympy.log((a * symbols[clock] + b) / (a * middle + b)) / a if a else (symbols[clock] - middle) / b

    def flowed(name: str, duration: Expr) -> Expr:
        a, b = lines[name]
        return (symbols[name] + b / a) * sympy.exp(a * duration) - b / a if a else symbols[name] + b * duration

    invariants = tuple(flowed(axis, -time) for axis in box if axis != clock)
    return Canonical(generator, invariants, {name: flowed(name, time) for name in generator.eta})


def _line(expression: Expr, name: str) -> tuple[float, float] | None:
    """(a, b) if the expression is a * name + b."""
    slope, intercept = partial(expression, Jet(name)), at_zero(expression, [Jet(name)])
    return (float(slope), float(intercept)) if slope.is_Number and intercept.is_Number else None
