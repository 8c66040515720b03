"""Which construction meets each constraint, and the projections that follow the Gaussian fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from numgp.arrays import Array
from numgp.collocation.agreement import Moments, check_agreement, check_exact_readings
from numgp.collocation.design import interior
from numgp.collocation.field_regression import Function
from numgp.collocation.shape import check_linear, shape_constrained
from numgp.collocation.statement import Statement
from numgp.collocation.symmetry import highest_order
from numgp.collocation.vectors import MAX_PLACES, vector_readings
from numgp.errors import InputError
from numgp.gp.shared import VectorReadings
from numgp.posterior.ansatz import to_tree
from numgp.posterior.distribution import Posterior
from numgp.posterior.projected import Constraints, Projected, square_factors
from numgp.problem.parser import Relation
from numgp.problem.potentials import Potential, potentials
from numgp.problem.symbols import TIME, Jet, Magnitude, is_affine, jets, names, partial, solved_for

Group = tuple[Relation, ...]
"""Constraints that are linked by the fields they hold."""


@dataclass(frozen=True)
class Plan:
    """The `statement` for the Gaussian fit, and the groups of constraints onto which its draws are then projected:
    as `whole` functions, or `pointwise`. `coupled` says that conditions on derivatives tie the values together.
    A plain `regression` needs no collocation: it holds independent functions, or all fields' readings as one vector.
    `warps` holds the bounds of the fields that are warped instead.
    """

    statement: Statement
    whole: tuple[Group, ...]
    pointwise: tuple[Group, ...]
    coupled: bool
    regression: Sequence[Function] | VectorReadings | None
    warps: Mapping[str, tuple[float, float]]

    @property
    def notes(self) -> dict[str, str]:
        statement = self.statement
        kinds = {
            "exact through a potential": [each for potential in statement.potentials for each in potential.relations],
            "exact": statement.sums,
            "by projecting whole draws": [each for group in self.whole for each in group if not each.is_equation],
            "by projecting each point": [
                each for group in self.pointwise for each in group if each not in statement.sums
            ],
        }
        notes = {kind: quoted(found) for kind, found in kinds.items() if found}
        return notes | ({"warped": ", ".join(self.warps)} if self.warps else {})


def quoted(relations: Sequence[Relation]) -> str:
    return " and ".join(dict.fromkeys(repr(each.text) for each in relations))


def plan_constraints(statement: Statement, symmetric: bool, warped: bool) -> Plan:
    """Sort the relations by their form. What cannot be made to hold, or contradicts itself, is refused."""
    equations = [each for each in statement.relations if each.is_equation]
    inequalities = [part for each in statement.relations if not each.is_equation for part in _without_abs(each)]
    for each in inequalities:
        if not statement.fields_in(each):
            raise InputError(f"{each.text!r} holds no field. To bound a parameter, give it a prior such as uniform.")
    if warped and not inequalities:
        raise InputError("bounds='warp' needs a bound such as 'u >= 0', but there is none. Leave the option out.")
    ranges = _ranges(inequalities)
    differential = [each for each in equations if _is_differential(statement, each)]
    axes = [axis for axis in statement.box if axis != TIME or len(differential) == 1]
    flows = [each for each in potentials(differential, axes) if set(each.table) <= set(statement.fields)]
    flowing = {name for each in flows for name in each.table}
    algebraic = [each for each in equations if each not in differential and statement.fields_in(each)]
    sums = _sums(statement, [each for each in algebraic if not names(each.residual) & flowing])
    curved = [
        each for each in algebraic if each not in sums and names(each.residual) <= {*statement.fields, *statement.box}
    ]
    left = [each for each in equations if each not in sums and not any(each in flow.relations for flow in flows)]
    coupled = symmetric or bool(flows) or any(each not in curved for each in left)
    coupled |= any(_is_differential(statement, side.relation) for side in statement.sides)
    if not coupled and all(_needs_no_points(statement, each) for each in curved):
        left = []

    regression = None if symmetric or left else _regression(statement, flows, sums, curved, inequalities)
    plain = regression is not None and not flows

    warps, whole, pointwise = {}, [], []
    for group in linked(statement, [*inequalities, *sums, *curved]):
        fields, limits = statement.fields_in(*group), [each for each in group if not each.is_equation]
        bent = [each for each in group if each in curved]
        if warped and limits:
            readings = statement.readings_of(fields[0])
            exact = readings and readings.noise_std is not None and not readings.noise_std.all()
            if exact or not (plain and all(_limit(each) and not _is_differential(statement, each) for each in group)):
                raise InputError(
                    f"bounds='warp' takes constant bounds on a field with noisy readings and no other condition, so it "
                    f"cannot meet {quoted(group)}. Leave the option out."
                )
            warps[fields[0]] = ranges[Jet(fields[0])]
        elif bent and (
            flowing & {*fields} or any(_is_differential(statement, each) for each in limits) or (limits and coupled)
        ):
            others = limits or [each for flow in flows for each in flow.relations]
            if not limits and all(is_affine(each.residual, [*map(Jet, fields)]) for each in bent):
                continue
            raise InputError(
                f"fit cannot make {quoted(bent)} hold together with {quoted(others)}. An equation that is not a plain "
                "sum combines with inequalities only where no derivative is constrained. Leave one of them out."
            )
        elif limits and (coupled or any(_is_differential(statement, each) for each in limits)):
            for each in limits:
                check_linear(statement, each, "Where derivatives are constrained")
            whole.append(group)
        elif limits or bent or plain:
            pointwise.append(group)
    statement = replace(statement, relations=tuple(left), potentials=tuple(flows), sums=tuple(sums))
    check_exact_readings(statement, [*inequalities, *sums, *curved])
    for group in pointwise:
        _check_consistent(statement, group)
    built = [*sums, *(each for flow in flows for each in flow.relations if not left)]
    check_agreement(statement, (inequalities if warps else []) if plain else built)
    return Plan(statement, tuple(whole), tuple(pointwise), coupled, regression, warps)


def impose(posterior: Posterior, plan: Plan, moments: Moments) -> Posterior:
    """The posterior whose draws meet the constraints that the fit has left. `moments` are its own, roughly."""
    statement = plan.statement

    def project(posterior: Posterior, group: Group) -> Projected:
        stds = moments([*map(Jet, statement.fields_in(*group))], interior(statement.box, 32))[1]
        constraints = pointwise_constraints(statement, group, np.sqrt(np.mean(stds**2, axis=1)))
        return Projected(posterior, constraints, statement.widths)

    relations = [each for group in plan.whole + plan.pointwise for each in group]
    check_agreement(statement, [each for each in relations if not _is_differential(statement, each)], moments)
    # Under equations a move of one field moves the others, so all must move at once.
    for group in [sum(plan.whole, ())] if plan.coupled and plan.whole else plan.whole:
        if plan.regression and (sums := tuple(each for each in group if each.is_equation)):
            posterior = project(posterior, sums)
        posterior = shape_constrained(posterior, statement, group, _ranges(group), plan.coupled)
    for group in plan.pointwise:
        posterior = project(posterior, group)
    return posterior


def _needs_no_points(statement: Statement, equation: Relation) -> bool:
    """Whether a projection alone serves. It would not let the readings of one field fill the gaps of another."""
    return vector_readings(statement, statement.fields_in(equation)) is not None


def _regression(
    statement: Statement,
    flows: Sequence[Potential],
    sums: Sequence[Relation],
    curved: Sequence[Relation],
    limits: Sequence[Relation],
) -> list[Function] | VectorReadings | None:
    """What there is to regress, if every field and nothing else is read, with those of a sum at the same places, and if
    each flow has a single potential."""
    readings = {name: each for name in statement.fields if (each := statement.readings_of(name))}
    if statement.sides or statement.periodic or statement.params:
        return None
    if flows and (sums or any(len(parts) > 1 for flow in flows for parts in flow.table.values())):
        return None
    if not len(statement.fields) == len(readings) == len(statement.readings):
        return None
    if not all(_at_common_places(statement, statement.fields_in(*group)) for group in linked(statement, sums)):
        return None
    groups, given = linked(statement, [*limits, *sums, *curved]), list(statement.kernels.values())
    is_vector = curved and len(groups) == 1 and statement.fields_in(*groups[0]) == statement.fields
    if (
        is_vector
        and given == given[:1] * len(readings)
        and (vector := _at_common_places(statement, statement.fields))
        and len(vector.x) <= MAX_PLACES
    ):
        return vector
    order = highest_order(*(each.residual for each in limits))
    alone = [name for name in readings if not any(name in flow.table for flow in flows)]
    return [
        *(Function.of_field(statement, name, order) for name in alone),
        *(Function.of_flow(statement, flow, order) for flow in flows),
    ]


def _at_common_places(statement: Statement, fields: Sequence[str]) -> VectorReadings | None:
    """The readings of fields at common places, if they can tell each field's level, amplitude and noise apart."""
    readings = vector_readings(statement, fields)
    trainable = all(each.roles.count("amplitude") == 1 for each in statement.kernels.values())
    return readings if readings and trainable and len(readings.x) > 3 else None


def pointwise_constraints(statement: Statement, group: Group, scales: Array) -> Constraints:
    """The fields of a sum of squares pool their scales, so that a vector is projected along itself."""
    fields = statement.fields_in(*group)
    scales = np.maximum(scales, 1e-40)
    for each in group:
        squares = square_factors(each.residual, [*map(Jet, fields)])
        if (held := squares > 0).any():
            scales[held] = np.sqrt(np.mean((squares * scales**2)[held]) / squares[held])
    trees, kinds = tuple(to_tree(each.residual) for each in group), np.array([each.is_equation for each in group])
    return Constraints(tuple(each.text for each in group), trees, kinds, fields, scales)


def _check_consistent(statement: Statement, group: Group) -> None:
    """Refuse constraints on values that have no point in common, by projecting a few points near the readings."""
    readings = [statement.readings_of(name) for name in statement.fields_in(*group)]
    sizes = np.array([(np.sqrt(np.mean(each.values**2)) or 1.0) if each else 1.0 for each in readings])
    constraints = pointwise_constraints(statement, group, sizes)
    if not constraints.is_curved and all(jet.name in statement.box for jet in constraints.others):
        places = {Jet(axis): x for axis, x in interior(statement.box, 32).items()}
        constraints.nearest(np.zeros((len(sizes), 32)), places)


def _is_differential(statement: Statement, relation: Relation) -> bool:
    return any(jet.by and jet.name in statement.fields for jet in jets(relation.residual))


def _without_abs(relation: Relation) -> Iterator[Relation]:
    """a - |b| >= 0 as the two linear inequalities a - b >= 0 and a + b >= 0."""
    for term in sympy.Add.make_args(relation.residual):
        factor, rest = term.as_coeff_Mul()
        if isinstance(rest, Magnitude) and factor < 0:
            for sign in (1, -1):
                yield from _without_abs(
                    replace(relation, residual=relation.residual - term + sign * factor * rest.args[0])
                )
            return
    yield relation


def _limit(relation: Relation) -> tuple[Jet, bool, float] | None:
    """The jet, whether it is bounded below, and by what, if the relation is a constant bound on one."""
    jet, *others = jets(relation.residual)
    if relation.is_equation or others or (limit := solved_for(relation.residual, jet)) is None:
        return None
    return jet, bool(partial(relation.residual, jet) > 0), float(limit) + 0.0


def _ranges(relations: Sequence[Relation]) -> dict[Jet, tuple[float, float]]:
    """The constant bounds of each jet that has any."""
    ranges: dict[Jet, tuple[float, float]] = {}
    limits = {each: found for each in relations if (found := _limit(each))}
    for jet, below, value in limits.values():
        low, high = ranges.get(jet, (-np.inf, np.inf))
        ranges[jet] = low, high = (max(low, value), high) if below else (low, min(high, value))
        if low > high:
            blamed = [each for each, (other, _, limit) in limits.items() if other == jet and limit in (low, high)]
            raise InputError(f"The constraints contradict each other: no value of {jet} meets {quoted(blamed)}.")
    return ranges


def _sums(statement: Statement, equations: Sequence[Relation]) -> list[Relation]:
    """The equations that are linear in the fields with constant factors, if they leave the fields some freedom."""
    unknowns = [*map(Jet, statement.fields)]
    sums = [each for each in equations if is_affine(each.residual, unknowns)]
    sums = [each for each in sums if all(partial(each.residual, jet).is_Number for jet in unknowns)]
    kept: list[Relation] = []
    for group in linked(statement, sums):
        held = [*map(Jet, statement.fields_in(*group))]
        matrix = np.array([[float(partial(each.residual, jet)) for jet in held] for each in group])
        offsets = sympy.Matrix([each.residual.subs({jet.symbol: 0 for jet in held}) for each in group])
        left, values, _ = np.linalg.svd(matrix / np.abs(matrix).max(axis=0))
        rank = int(np.sum(values > 1e-12 * values[0]))
        for weights in left.T[rank:]:
            rest = sympy.expand(offsets.dot(weights)).as_coefficients_dict().values()
            size = max(abs(c) for each in offsets for c in sympy.expand(each).as_coefficients_dict().values())
            if max(map(abs, rest), default=0) > 1e-10 * size:
                blamed = [each for each, weight in zip(group, weights, strict=True) if abs(weight) > 1e-12]
                raise InputError(f"The constraints contradict each other: no values meet {quoted(blamed)}.")
        kept += group if rank < len(held) else ()
    return kept


def linked(statement: Statement, relations: Sequence[Relation]) -> list[Group]:
    groups: list[Group] = []
    for relation in relations:
        joined = [each for each in groups if {*statement.fields_in(*each)} & names(relation.residual)]
        groups = [*(each for each in groups if each not in joined), (*sum(joined, ()), relation)]
    return groups
