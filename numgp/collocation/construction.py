"""The prior: a formula for each field that builds in what can hold exactly."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.fft
import sympy
from scipy.sparse import csc_array
from sympy import Expr

from numgp.arrays import Array, Box, Points
from numgp.collocation.design import at_features
from numgp.collocation.statement import Statement
from numgp.collocation.symmetry import Canonical
from numgp.errors import InputError
from numgp.gp.gaussian_model import OFFSET_STD
from numgp.gp.random_field import RandomField
from numgp.inputs.measurements import dataset, measured_field
from numgp.inputs.tables import tabulate
from numgp.inputs.unknown_functions import DEFAULT_KERNEL
from numgp.kernels import Kernel, as_kernel
from numgp.posterior.ansatz import Ansatz, Term, coordinate_values, evaluate, to_tree
from numgp.posterior.prior import Prior, Process, Source
from numgp.problem.data import Data
from numgp.problem.known import PythonFunction, Unknown
from numgp.problem.priors import Uncertain
from numgp.problem.problem import Condition
from numgp.problem.symbols import TIME, Jet, Stepwise, jets, names, partial, solved_for

Values = Mapping[tuple[str, int], Expr]
"""A field's value on some sides, each named by its axis and end."""

_SAMPLES = 128
_ROUGH = 1e-6  # of the range of side values: a larger tail of their series is a kink, and not rounding


@dataclass(frozen=True)
class Construction:
    """The prior, and the side conditions that it leaves to be observed: `exact` ones, and `rough` ones that no
    smooth function can meet. `final` is the ansatz to predict with. The processes take the `kernel_fields`' kernels."""

    prior: Prior
    exact: tuple[Condition, ...]
    rough: tuple[Condition, ...]
    final: Ansatz
    kernel_fields: Sequence[str]


@dataclass
class Draft:
    """A prior in the making, with lines for the summary."""

    box: Box
    formulas: dict[str, Expr] = field(default_factory=dict)
    terms: dict[str, Term] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    tables: dict[str, RandomField] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def call(self, source: str, arguments: Sequence[Expr]) -> Expr:
        """The symbol for a source at these arguments."""
        term = Term(source, tuple(map(to_tree, arguments)))
        name = next((name for name, other in self.terms.items() if other == term), f"#{len(self.terms)}")
        self.terms[name] = term
        return Jet(name).symbol

    def at(self, expression: Expr, axis: str, end: int) -> Expr:
        """The expression on a side."""
        pin = {Jet(axis).symbol: sympy.Float(self.box[axis][end])}
        calls = {}
        for jet in jets(expression):
            if term := self.terms.get(jet.name):
                name = self.call(term.source, [argument.xreplace(pin) for argument in term.arguments]).name
                calls[jet.symbol] = Jet(name, jet.by).symbol
        return expression.xreplace(pin | calls)

    def ansatz(self) -> Ansatz:
        return Ansatz({name: to_tree(formula) for name, formula in self.formulas.items()}, dict(self.terms))

    def prior(self) -> Prior:
        return Prior(self.ansatz(), dict(self.sources), dict(self.tables))


def parameter_functions(statement: Statement) -> Draft:
    """A draft that holds the parameters that are Python functions, `Data` or unknown functions."""
    draft = Draft(statement.box)
    for name, value in statement.params.items():
        axes = statement.scope.inputs[name]
        if isinstance(value, Uncertain) or not set(axes) <= set(statement.box):
            continue
        if isinstance(value, PythonFunction):
            draft.tables[name] = tabulate(value, statement.box)
            if not axes:
                draft.formulas[name] = sympy.Float(draft.tables[name].mean.item())
                continue
        elif isinstance(value, Data):
            measured, noise_std, wild = measured_field(name, value, _holding(statement, value), statement.periodic)
            draft.sources[name] = replace(measured, factor=csc_array(measured.factor).toarray())
            axes = measured.coordinates
            if wild.any():
                draft.notes[f"outliers of {name}"] = dataset(name, value, noise_std, wild=wild).name_outliers()
        elif isinstance(value, Unknown):
            box = np.array([statement.box[axis] for axis in axes])
            periodic = [axis in statement.periodic for axis in axes]
            if value.mean:
                raise InputError(f"fit takes no mean for {name!r}. Add it in the equation, and leave the rest unknown.")
            draft.sources[name] = Process(as_kernel(value.kernel or DEFAULT_KERNEL).periodic_on(box, periodic), box)
        draft.formulas[name] = draft.call(name, [Jet(axis).symbol for axis in axes])
    return draft


def construct(statement: Statement, known: Draft, default: Kernel, canonical: Canonical | None = None) -> Construction:
    """Each field is a process in the coordinates, or in canonical ones, with its known side values built in.

    Fields that a potential or a sum makes have their side values observed.
    """
    box = statement.box
    draft = Draft(box, dict(known.formulas), dict(known.terms), dict(known.sources), dict(known.tables))
    arguments = canonical.invariants if canonical else [Jet(axis).symbol for axis in box]
    extent = _extent(arguments, box)
    periodic = [axis in statement.periodic for axis in box]
    values, exact, rough = _sort_sides(statement, known.prior())
    kernel_fields: list[str] = []

    def process(source: str, name: str) -> Expr:
        kernel = statement.kernels.get(name, default)
        kernel_fields.append(name)
        draft.sources[source] = Process(kernel.periodic_on(extent, periodic), extent)
        return draft.call(source, arguments)

    made = _flows(statement, draft, process) | _summands(statement, known, process)
    draft.formulas |= made
    exact += tuple(
        side for side in statement.sides if side not in exact + rough and names(side.relation.residual) & {*made}
    )
    for name in (name for name in statement.fields if name not in made):
        latent = process(name, name)
        if canonical:
            draft.formulas[name] = canonical.fields[name].xreplace({Jet(name).symbol: latent})
        elif values[name]:
            draft.formulas[name] = _blend(draft, values[name], sympy.S.Zero) + _distance(box, values[name]) * latent
        else:
            draft.formulas[name] = latent
    prior = draft.prior()
    if not canonical:
        return Construction(prior, exact, rough, prior.ansatz, kernel_fields)
    # A distance function would break the symmetry. So the sides are observed, and what they miss is blended in last.
    for name in statement.fields:
        draft.formulas[name] = _blend(draft, values[name], draft.formulas[name])
    prior = replace(prior, ansatz=Ansatz(prior.ansatz.formulas, draft.terms))
    return Construction(
        prior, tuple(side for side in statement.sides if side not in rough), rough, draft.ansatz(), kernel_fields
    )


def _flows(statement: Statement, draft: Draft, process: Callable[[str, str], Expr]) -> dict[str, Expr]:
    """Derivatives of potentials, plus an uncertain constant, so that a uniform stream costs the potential nothing."""
    formulas = {}
    for potential in statement.potentials:
        fields = list(potential.table)
        indices = sorted({index for parts in potential.table.values() for _, index, _ in parts})
        latents, several = {}, len(indices) > 1
        for index in indices:
            # Each potential follows the kernel of one field that it makes, and the three of a curl follow one each.
            made = [name for name in fields if any(each == index for _, each, _ in potential.table[name])]
            name = next((name for name in (made[index % 2], *made) if name in statement.kernels), made[index % 2])
            latents[index] = process(f"potential {f'{index + 1} ' * several}of ({', '.join(fields)})", name)
        for name, parts in potential.table.items():
            level, spread = _level(statement, name)
            draft.sources[f"level of {name}"] = RandomField(
                (), (), np.array([level]), np.array([[OFFSET_STD * spread]])
            )
            formulas[name] = draft.call(f"level of {name}", [])
            for factor, index, axis in parts:
                formulas[name] += factor * Jet(latents[index].name, (str(list(statement.box).index(axis)),)).symbol
    return formulas


def _summands(statement: Statement, known: Draft, process: Callable[[str, str], Expr]) -> dict[str, Expr]:
    """Fields f with A f + b = 0: f = g - S Aᵀ (A S Aᵀ)⁺ (A g + b), with S the variances of the readings.

    g is a process for each field, or 0 for one that has no readings and follows from the others.
    """
    fields = statement.fields_in(*statement.sums)
    if not fields:
        return {}
    residuals = [each.residual for each in statement.sums]
    matrix = np.array([[float(partial(each, Jet(name))) for name in fields] for each in residuals])
    levels, spreads = np.array([_level(statement, name) for name in fields]).T
    unread = np.array([statement.readings_of(name) is None for name in fields])
    spreads = np.where(spreads > 0, spreads, 1e-6 * np.abs(matrix * spreads).max() / np.abs(matrix).max(axis=0))
    spreads = spreads if spreads.any() else 1 / np.abs(matrix).max(axis=0)
    gain = _least_change(matrix, spreads * np.where(unread, 1e5, 1.0))
    keep = np.eye(len(fields)) - gain @ matrix
    follows = np.abs(keep * spreads / spreads[:, None]).max(axis=0) < 1e-8
    free = {
        Jet(name).symbol: sympy.Float(level) + (0 if idle else process(name, name))
        for name, level, idle in zip(fields, levels, follows, strict=True)
    }
    given = {jet.symbol: known.ansatz().expression(jet) for each in residuals for jet in jets(each)}
    misses = [each.xreplace(given | free) for each in residuals]
    return {name: free[Jet(name).symbol] - row @ misses for name, row in zip(fields, gain, strict=True)}


def _least_change(matrix: Array, spreads: Array) -> Array:
    """S Aᵀ (A S Aᵀ)⁺, with S = diag(spreads²)."""
    sizes = np.linalg.norm(matrix * spreads, axis=1)
    return spreads[:, None] * np.linalg.pinv(matrix * spreads / sizes[:, None], rcond=1e-12) / sizes


def _level(statement: Statement, name: str) -> tuple[float, float]:
    """The mean and spread of a field's readings. Without any, 0 and the largest spread of other readings."""
    if readings := statement.readings_of(name):
        return float(readings.values.mean()), float(readings.values.std())
    return 0.0, max((float(each.values.std()) for each in statement.readings), default=0.0)


def _blend(draft: Draft, values: Values, base: Expr) -> Expr:
    """Transfinite interpolation: base, corrected along each axis in turn so that it takes the values on the sides."""
    for axis in draft.box:
        ends = [end for end in (0, 1) if (axis, end) in values]
        weights = [_gap(draft.box, axis, 1 - end) if len(ends) == 2 else 1 for end in ends]
        misses = [draft.at(values[axis, end], axis, end) - draft.at(base, axis, end) for end in ends]
        base += sum(weight * miss for weight, miss in zip(weights, misses, strict=True))
    return base


def _gap(box: Box, axis: str, end: int) -> Expr:
    """The distance from one side, in widths of the box."""
    return (Jet(axis).symbol - box[axis][end]) / (box[axis][1 - end] - box[axis][end])


def _distance(box: Box, values: Values) -> Expr:
    return sympy.Mul(*(_gap(box, axis, end) for axis, end in values))


def _sort_sides(
    statement: Statement, known: Prior
) -> tuple[dict[str, Values], tuple[Condition, ...], tuple[Condition, ...]]:
    """The side values that can be built in, by field; the other conditions; and the values that are too rough.

    A kink in a built-in value would run through the whole box, as would a jump at a corner.
    """
    box, scalars = statement.box, [name for name, value in statement.params.items() if isinstance(value, Uncertain)]

    def sample(value: Expr, points: Points) -> Array:
        latent = known.ansatz.latent([value])
        places = known.ansatz.places(latent, points)
        inputs = coordinate_values(points) | {jet: known.mean(jet, places) for jet in latent}
        inputs |= {Jet(name): statement.params[name].value(0.3) for name in scalars}  # type: ignore[union-attr]
        return evaluate([value], inputs, next(iter(points.values())).shape)[0]

    def lines(axis: str, pins: Mapping[str, int]) -> Points:
        """Three lines along an axis, at Chebyshev points or, around a circle, at even ones."""
        unit = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
        unit = unit if axis in statement.periodic else (1 - np.cos(np.pi * unit)) / 2
        at = {name: np.tile(unit, 3) if name == axis else np.repeat([0.21, 0.57, 0.83], _SAMPLES) for name in box}
        at |= {name: np.full(3 * _SAMPLES, end) for name, end in pins.items()}
        return {name: low + (high - low) * at[name] for name, (low, high) in box.items()}

    given: dict[Condition, tuple[str, Expr, Array]] = {}
    for side in statement.sides:
        residual = side.relation.residual
        unknown = [jet for jet in jets(residual) if jet.name in statement.fields]
        is_value = len(unknown) == 1 and not unknown[0].by and partial(residual, unknown[0]).is_Number
        if is_value and (value := solved_for(residual, unknown[0])) is not None:
            value = value.xreplace({jet.symbol: known.ansatz.expression(jet) for jet in jets(value)})
            if not any(map(known.is_random, jets(value))):
                samples = np.array([sample(value, lines(axis, {side.axis: side.end})) for axis in box])
                if not np.isfinite(samples).all():
                    raise InputError(f"The condition {side.relation.text!r} is undefined on the side {side.side!r}.")
                given[side] = unknown[0].name, value, samples.reshape(len(box), 3, _SAMPLES)

    values: dict[str, dict[tuple[str, int], Expr]] = {name: {} for name in statement.fields}
    rough = []
    for side in sorted(given, key=lambda side: side.axis == TIME):
        name, value, samples = given[side]
        every = np.array([each for other, _, each in given.values() if other == name])
        tolerance = _ROUGH * np.ptp(every) + 1e-12 * np.abs(every).max()
        misses = [
            (scipy.fft.rfft if axis in statement.periodic else scipy.fft.dct)(along)[:, -16:] / _SAMPLES
            for axis, along in zip(box, samples, strict=True)
        ]
        for ((axis, end), other), along in itertools.product(values[name].items(), box):
            if axis != side.axis or end == side.end:
                corner = lines(along, {axis: end, side.axis: side.end})
                misses.append(sample(value, corner) - sample(other, corner))
                if axis == side.axis and np.abs(misses[-1]).max() > tolerance:
                    raise InputError(f"The side {side.side!r} has two different values for {name}.")
        # A pulse may lie between the samples.
        is_smooth = not (value.has(Stepwise) and side_features(statement, side))
        if is_smooth and all(np.abs(miss).max() <= tolerance for miss in misses):
            values[name][side.axis, side.end] = value
        else:
            rough.append(side)
    return dict(values), tuple(side for side in statement.sides if side not in given), tuple(rough)


def side_features(statement: Statement, side: Condition) -> Points | None:
    """Points on a side, between the jumps and in the narrow peaks of its condition."""
    end = statement.box[side.axis][side.end]
    others = {axis: ends for axis, ends in statement.box.items() if axis != side.axis}
    points = at_features([side.relation.residual], others, statement.medians | {side.axis: end}) if others else None
    return points and {**points, side.axis: np.full_like(next(iter(points.values())), end)}


def _extent(arguments: Sequence[Expr], box: Box) -> Array:
    """The range (k, 2) of formulas over the box."""
    grid = np.meshgrid(*(np.linspace(*ends, 9) for ends in box.values()))
    values = evaluate(arguments, coordinate_values(dict(zip(box, grid, strict=True))), grid[0].shape)
    return np.array([(each.min(), each.max()) for each in values])


def _holding(statement: Statement, data: Data) -> Box:
    """The box of a fit, widened to hold a parameter's readings. It is often only the extent of some other readings."""
    box = dict(statement.box)
    for axis, places in data.coordinates.items():
        if axis not in statement.periodic:
            box[axis] = min(box[axis][0], places.min()), max(box[axis][1], places.max())
    return box
