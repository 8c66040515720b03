"""Linear inequalities in fields and their derivatives, as conditions on the weights of B-splines.

A spline lies between its least and its greatest weight, and its derivatives are splines too. So finitely many
conditions make an inequality hold at every point of the box.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from sympy import Expr

from numgp.arrays import Array, Points, point_count
from numgp.collocation.agreement import hidden_noise, read_places
from numgp.collocation.design import interior
from numgp.collocation.long_shapes import ALLOWED, FAR, contradiction, monotone, spacing_of
from numgp.collocation.statement import Statement
from numgp.errors import InputError
from numgp.posterior.ansatz import coordinate_values, evaluate
from numgp.posterior.distribution import Posterior
from numgp.posterior.monotone import Monotone
from numgp.posterior.shape_constrained import ShapeConstrained, SplineBasis
from numgp.problem.known import PythonFunction
from numgp.problem.parser import Relation
from numgp.problem.symbols import Jet, is_affine, jets, partial
from numgp.splines import Axis

_INTERVALS = {1: (32, 64, 128, 256), 2: (8, 11, 15, 20, 27), 3: (3, 5, 7)}  # to about 1000 splines
_MEMBERS = 512
_ROUGH = 3.0  # a weight's own move, in standard deviations of its posterior


def check_linear(statement: Statement, relation: Relation, reason: str) -> None:
    """Refuse an inequality that conditions on spline weights cannot express."""
    unknowns = _unknowns(statement, relation)
    fixed = [*statement.box, *(name for name, value in statement.params.items() if isinstance(value, PythonFunction))]
    linear = is_affine(relation.residual, unknowns) and all(partial(relation.residual, j).is_Number for j in unknowns)
    if not linear or any(jet not in unknowns and jet.name not in fixed for jet in jets(relation.residual)):
        raise InputError(
            f"fit cannot make {relation.text!r} hold everywhere. {reason}, an inequality must be linear in the fields, "
            "with constant factors and no uncertain parameter, such as 'u_x >= 0' or 'u - v <= sin(x)'."
        )
    if len(statement.box) not in _INTERVALS:
        raise InputError(
            f"fit cannot make {relation.text!r} hold everywhere. {reason}, it takes 3 coordinates at most."
        )


def shape_constrained(
    base: Posterior,
    statement: Statement,
    relations: Sequence[Relation],
    ranges: dict[Jet, tuple[float, float]],
    coupled: bool,
) -> ShapeConstrained | Monotone:
    """The posterior whose draws meet the inequalities among `relations`, and keep the linear equations among them.

    Draws move in the metric of the posterior covariance, which keeps whatever linear conditions the posterior meets.
    Unless differential equations have `coupled` them, the weights may also move on their own, each by its band:
    a smooth kernel alone could not lie flat along a bound, and would be pushed away from it.
    """
    fields, inequalities = statement.fields_in(*relations), [each for each in relations if not each.is_equation]
    # A spline through a flow has a divergence. So a flow stays as it is, and keeps clear by the spline's error.
    flowing = any(name in each.table for each in statement.potentials for name in fields)
    # Under equations a spline may be less exact than the fit. Plain bounds need none: what it overlooks is cut off.
    plain = all(len(held := jets(each.residual)) == 1 and held[0] in ranges and not held[0].by for each in relations)
    splined = not (flowing or (coupled and plain))
    order = max(len(jet.by) for each in inequalities for jet in _unknowns(statement, each))
    degree = max(5 if coupled or len(statement.box) == 1 else 3, order + 1)
    direct = all(each.expression.is_Symbol for each in statement.readings)
    alone = not coupled and (direct or len(fields) == len(statement.fields))
    draw = base.draw_once if alone else base.draw
    splines, weights, errors = _coarsest_splines(draw, statement, fields, degree, coupled and (flowing or splined))
    mean = weights.mean(axis=1)
    anomalies = (weights - mean[:, None]) / np.sqrt(_MEMBERS)
    std = np.linalg.norm(anomalies, axis=1)
    spreads = np.repeat(weights.reshape(len(fields), -1).std(axis=1), splines.size)

    bands = std.reshape(len(fields), -1).mean(axis=1)
    if alone and (fine := monotone(base, statement, relations, ranges, next(iter(splines.axes.values())))):
        return fine
    # Exact values and equations leave next to no band.
    if splined and np.any(errors > bands + (3e-3 if coupled or splines.pins else 1e-4) * spreads[:: splines.size]):
        raise InputError(
            f"fit cannot make {inequalities[0].text!r} hold everywhere: the fit has finer detail than {splines.size} "
            "splines can follow. Fit a smaller domain."
        )
    blocks = [_conditions(base, statement, splines, fields, each) for each in inequalities]
    if flowing:
        margins = [3 * _spline_error(base, statement, splines, fields, weights, each) for each in inequalities]
        blocks = [(matrix, limits + margin) for (matrix, limits), margin in zip(blocks, margins, strict=True)]
    conditions, limits = np.vstack([each for each, _ in blocks]), np.concatenate([each for _, each in blocks])
    texts = tuple(each.text for each, (_, rows) in zip(inequalities, blocks, strict=True) for _ in rows)

    own = (np.repeat(errors, splines.size) if coupled else _ROUGH * std) + 1e-9 * spreads
    rough = _rough(splines, fields, own * (not flowing), [each for each in relations if each.is_equation])
    moves = anomalies @ (conditions @ anomalies).T + rough @ conditions.T
    sizes = np.sqrt(np.abs(np.einsum("ij,ji->i", conditions, moves))) + 1e-12 * np.abs(conditions) @ spreads
    conditions, limits, moves = conditions / sizes[:, None], limits / sizes, moves / sizes
    carry = None if alone else (conditions @ anomalies).T / np.sqrt(_MEMBERS)
    result = ShapeConstrained(base, splines, fields, splined, conditions, limits, moves, carry, texts, ranges)

    _check_near(result, statement, weights)
    return result


def _check_near(result: ShapeConstrained, statement: Statement, weights: Array) -> None:
    """Refuse if the mean has to move far out of its band where there are readings."""
    mean = weights.mean(axis=1)
    multipliers, count = result.multipliers(mean), len(result.fields)
    for name, draws, move in zip(
        result.fields, np.split(weights, count), np.split(result.moves @ multipliers, count), strict=True
    ):
        matrix = result.splines.matrix(read_places(statement, [name]))
        values = matrix @ draws
        floor = max(hidden_noise(statement, name), ALLOWED) * values.std() + 1e-9 * np.abs(values).max() + 1e-300
        pinned = result.splines.matrix(result.splines.pins[name][0]) @ move if name in result.splines.pins else 0.0
        if np.sqrt(np.mean((matrix @ move / (values.std(axis=1) + floor)) ** 2)) > FAR or np.abs(pinned).max() > floor:
            text = result.texts[np.argmax(multipliers * (result.limits - result.conditions @ mean))]
            raise contradiction(text)


def _coarsest_splines(
    draw: Callable[..., Array], statement: Statement, fields: Sequence[str], degree: int, fine: bool
) -> tuple[SplineBasis, Array, Array]:
    """The coarsest splines that hold draws to a share of their band, the draws' weights, and each field's error."""
    pins = {}
    for name in fields:
        if (
            (read := statement.readings_of(name))
            and read.noise_std is not None
            and (exact := read.noise_std == 0).any()
        ):
            pins[name] = {axis: x[exact] for axis, x in read.points.items()}, read.values[exact]
    spacings = {name: spacing_of(statement, fields, name) for name in statement.box}
    # A point on a knot, as is the middle one of a line, would hide the splines' error. The power moves it off.
    probes = {name: spacings[name](x**1.05) for name, x in interior(dict.fromkeys(spacings, (0, 1)), 127).items()}
    share = 1e-3 if fine else 0.02 if pins else 0.1
    if len(statement.box) > 1 and not fine:
        # The cost of a projection grows with the cube of the number of splines.
        share *= 3
    for count in _INTERVALS[len(statement.box)]:
        breaks = {name: spacing(np.linspace(0, 1, count + 1)) for name, spacing in spacings.items()}
        splines = SplineBasis(
            {name: Axis(each, name in statement.periodic, degree) for name, each in breaks.items()}, pins
        )
        places = {name: np.append(x, probes[name]) for name, x in splines.sites.items()}
        at_sites, truth = np.split(draw([*map(Jet, fields)], places, _MEMBERS, None), [splines.size], axis=2)
        band, spread = np.sqrt(truth.var(axis=1).mean(axis=1)), truth.std(axis=(1, 2))
        weights = splines.weights(fields, at_sites)
        values = np.array([(splines.matrix(probes) @ each).T for each in np.split(weights, len(fields))])
        errors = np.sqrt(np.mean((values - truth) ** 2, axis=(1, 2)))
        if np.all(errors <= share * band + 1e-6 * spread):
            break
    return splines, weights, errors


def _conditions(
    base: Posterior, statement: Statement, splines: SplineBasis, fields: Sequence[str], relation: Relation
) -> tuple[Array, Array]:
    """C and b such that C w - b are the weights of the relation's residual, on splines that hold it exactly."""
    unknowns, axes = _unknowns(statement, relation), {}
    for name, axis in splines.axes.items():
        orders = [jet.by.count(name) for jet in unknowns]
        inner = np.repeat(axis.breaks[1:-1], 1 + max(orders) - min(orders))
        axes[name] = Axis(np.r_[axis.breaks[0], inner, axis.breaks[-1]], False, axis.degree - min(orders))
    target = SplineBasis(axes)
    matrix = target.through(_operator(splines, fields, relation, unknowns, target.sites))
    rest = relation.residual.subs({jet.symbol: 0 for jet in unknowns})
    offsets = target.through(_known(base, rest, target.sites)[:, None])[:, 0]
    probes = interior(statement.box, 4000)
    error = np.abs(target.matrix(probes) @ offsets - _known(base, rest, probes)).max() if jets(rest) else 0.0
    if not np.isfinite(error):
        raise InputError(f"{relation.text!r} is undefined in a part of the domain.")
    return np.where(np.abs(matrix) > 1e-13 * np.abs(matrix).max(), matrix, 0.0), 1.5 * error - offsets


def _operator(
    splines: SplineBasis, fields: Sequence[str], relation: Relation, unknowns: Sequence[Jet], points: Points
) -> Array:
    """The matrix that takes the weights of all fields to the linear part of the residual at the points."""
    matrix = np.zeros((point_count(points), len(fields), splines.size))
    for jet in unknowns:
        factor = float(partial(relation.residual, jet))
        matrix[:, fields.index(jet.name)] += splines.matrix(points, jet.by) @ (factor * np.eye(splines.size))
    return matrix.reshape(len(matrix), -1)


def _known(base: Posterior, expression: Expr, points: Points) -> Array:
    """A formula in coordinates and known functions."""
    values = coordinate_values(points)
    if tables := [jet for jet in jets(expression) if jet not in values]:
        values |= dict(zip(tables, base.draw(tables, points, 1, 0)[:, 0], strict=True))
    return np.array(evaluate([expression], values, next(iter(points.values())).shape)[0])


def _spline_error(
    base: Posterior,
    statement: Statement,
    splines: SplineBasis,
    fields: Sequence[str],
    weights: Array,
    relation: Relation,
) -> float:
    """The most by which the splines miss the relation's residual, in any draw."""
    probes, unknowns = interior(statement.box, 512), _unknowns(statement, relation)
    factors = [float(partial(relation.residual, jet)) for jet in unknowns]
    truth = np.tensordot(factors, base.draw(unknowns, probes, _MEMBERS, None), 1)
    return float(np.abs(_operator(splines, fields, relation, unknowns, probes) @ weights - truth.T).max())


def _rough(splines: SplineBasis, fields: Sequence[str], std: Array, sums: Sequence[Relation]) -> Array:
    """The covariance of independent moves of the weights, given that they keep the exact readings and the sums."""
    cov = np.diag(std**2)
    if not std.any():
        return cov
    for name, (points, _) in splines.pins.items():
        cov = _given(cov, np.kron(np.array(fields) == name, splines.matrix(points) @ np.eye(splines.size)), 1e-7)
    for each in sums:
        factors = [float(partial(each.residual, Jet(name))) for name in fields]
        cov = _given(cov, np.kron(factors, np.eye(splines.size)), 1e-15)
    return cov


def _given(cov: Array, rows: Array, noise: float) -> Array:
    cross = rows @ cov
    gram = cross @ rows.T
    return cov - cross.T @ np.linalg.solve(gram + noise * np.diag(gram.diagonal()), cross)


def _unknowns(statement: Statement, relation: Relation) -> list[Jet]:
    return [jet for jet in jets(relation.residual) if jet.name in statement.fields]
