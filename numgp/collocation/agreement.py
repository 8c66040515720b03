"""The refusal of constraints that the readings plainly contradict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from numgp.arrays import Array, Points, point_count
from numgp.collocation.design import interior
from numgp.collocation.field_regression import Function, joint, quick_posterior
from numgp.collocation.statement import Statement
from numgp.collocation.symmetry import magnitude
from numgp.errors import InputError
from numgp.gp.family import Family
from numgp.posterior.ansatz import coordinate_values, evaluate
from numgp.posterior.distribution import Posterior
from numgp.posterior.multi_output import MultiOutput
from numgp.problem.parser import Relation
from numgp.problem.symbols import Jet, is_affine, jets, names, partial

Moments = Callable[[Sequence[Jet], Points], tuple[Array, Array]]
"""The mean and the standard deviation of jets at points, each of shape (jets, p)."""

_PROBES = 128


def marginals(posterior: Posterior) -> Moments:
    def moments(wanted: Sequence[Jet], points: Points) -> tuple[Array, Array]:
        if isinstance(posterior, MultiOutput):
            return posterior.typical(wanted, points)
        if posterior.is_gaussian(wanted):
            ones = np.ones(point_count(points))
            means, variances = posterior.moments([{jet: ones} for jet in wanted], points)
            return means, np.sqrt(np.abs(variances))
        draws = posterior.draw(wanted, points, 64, None)
        return draws.mean(axis=1), draws.std(axis=1)

    return moments


def check_agreement(statement: Statement, relations: Sequence[Relation], moments: Moments | None = None) -> None:
    """Refuse a relation that a fit without it misses at many readings, by four standard deviations plus a share of
    the variation of its terms. Without `moments`, that fit is a regression of each field on its readings."""
    if moments is None:
        measured = {*statement.box, *filter(statement.readings_of, statement.fields)}
        relations = [each for each in relations if names(each.residual) <= measured]
        moments = _regression(statement, statement.fields_in(*relations))
    for relation in relations:
        residual = relation.residual
        wanted = [jet for jet in jets(residual) if jet.name not in statement.box]
        points = read_places(statement, statement.fields_in(relation))
        if not point_count(points):
            continue
        means, stds = moments(wanted, points)
        values = coordinate_values(points) | dict(zip(wanted, means, strict=True))
        formulas = [residual, magnitude(residual), *(partial(residual, jet) for jet in wanted)]
        miss, size, *slopes = evaluate(formulas, values, means[0].shape)
        variations = [np.sqrt(np.mean(x**2)) if jet.by else x.std() for jet, x in zip(wanted, means, strict=True)]
        share, many = (0.3, 0.25) if any(jet.by for jet in wanted) else (0.15, 0.1)
        share += 5 * max(hidden_noise(statement, jet.name) for jet in wanted)
        allowed = 4 * np.linalg.norm(slopes * stds, axis=0) + share * (variations @ np.abs(slopes)) + 1e-9 * size
        if not is_affine(residual, wanted):
            # The mean of values on a curved constraint lies off it.
            allowed += 0.1 * size.mean()
            if (read := _at_readings(statement, relation)) and np.median(read[0]) < 0.1 * read[1].mean():
                continue
        if (far := np.mean(_broken(relation, miss) > allowed)) > many:
            raise InputError(
                f"The data contradict {relation.text!r}: a fit without it is far from meeting it at {far:.0%} of the "
                "places. Check its signs and the units of the data, or leave it out."
            )


def hidden_noise(statement: Statement, name: str) -> float:
    """An allowance, in spreads of a field, for few readings whose noise happens to look like smooth detail."""
    readings = statement.readings_of(name)
    return min(12 / len(readings.values) ** 2, 0.12) if readings and readings.noise_std is None else 0.0


def check_exact_readings(statement: Statement, relations: Sequence[Relation]) -> None:
    """Refuse an algebraic relation that readings without noise break by more than their rounding."""
    for relation in relations:
        if read := _at_readings(statement, relation):
            noises = [each.noise_std for name in statement.fields_in(relation) if (each := statement.readings_of(name))]
            exact = np.all([np.zeros(len(read[0]), bool) if each is None else each == 0 for each in noises], axis=0)
            size = read[1].mean() if relation.is_equation else np.ptp(read[0]) + 1e-9 * read[1].mean()
            if np.any(exact & (read[0] > 1e-3 * size)):
                raise InputError(
                    f"Readings with noise_std=0 contradict {relation.text!r}, by up to {read[0][exact].max():.3g}. "
                    "Leave out noise_std to learn their noise."
                )


def _broken(relation: Relation, residual: Array) -> Array:
    return np.abs(residual) if relation.is_equation else -residual


def _at_readings(statement: Statement, relation: Relation) -> tuple[Array, Array] | None:
    """How far readings at common places break an algebraic relation, and the size of its terms."""
    fields, residual = statement.fields_in(relation), relation.residual
    readings = [each for name in fields if (each := statement.readings_of(name))]
    if len(readings) < len(fields) or not {*jets(residual)} <= {*map(Jet, [*fields, *statement.box])}:
        return None
    points = readings[0].points
    if not all(np.array_equal(each.points[axis], points[axis]) for each in readings for axis in points):
        return None
    values = coordinate_values(points) | {Jet(name): each.values for name, each in zip(fields, readings, strict=True)}
    miss, size = evaluate([residual, magnitude(residual)], values, readings[0].values.shape)
    return _broken(relation, miss), size


def read_places(statement: Statement, fields: Sequence[str]) -> Points:
    """Some places of the readings of these fields, within the range of them all, or else of the box."""
    readings = [each for each in statement.readings if names(each.expression) & {*fields}]
    if not readings:
        return interior(statement.box, _PROBES)
    points = {axis: np.concatenate([each.points[axis] for each in readings]) for axis in statement.box}
    inside = [
        (x >= each.points[axis].min()) & (x <= each.points[axis].max())
        for each in readings
        for axis, x in points.items()
    ]
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(np.all(inside, axis=0)))[:_PROBES]
    return {axis: x[chosen] for axis, x in points.items()}


def _regression(statement: Statement, fields: Sequence[str]) -> Moments:
    functions = [replace(Function.of_field(statement, name), family=Family()) for name in fields]
    return marginals(joint(statement.box, functions, [quick_posterior(statement, each) for each in functions]))
