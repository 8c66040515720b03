"""What a capacity stores, and the potential of a diffusivity.

A difference of ∫ c(u) du cannot pass over a peak of c, however narrow it is, and rises with u, however steep c is.
"""

from __future__ import annotations

import itertools
import math

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.galerkin.monotone.guards import Guards
from numgp.problem.curves import Curve, Pieces
from numgp.problem.features import read_formula
from numgp.problem.program import Program
from numgp.problem.symbols import Jet, Where, calls, jets, names

# The table reaches this many times as far as the field is large at the start.
_REACH = 2.0**20
# Each piece is a cubic that misses the formula by less than this share of it, which is below any error of a mesh.
_MISS = 1e-6
# A kink or a pole is never met to that. So many halvings leave it in a piece that holds nothing to speak of.
_HALVINGS = 40
# The tails of a peak fall for ever, and are followed to this share of its height.
_TAIL = 1e-6
# More are needed only by a formula that oscillates, and would take longer than the run.
_MOST_PIECES = 20_000
# Each layer has a table of its own, which is evaluated everywhere.
_MOST_TERMS = 12
_NODES = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
_TESTS = np.array([1e-6, 0.5, 1 - 1e-6])

Terms = list[tuple[Expr, Expr]]
"""Pairs of a factor without fields and a formula of one field alone. They stand for the sum of their products."""


def antiderivatives(formula: Expr, field: Jet, guards: Guards, has_peaks: bool) -> Terms | None:
    """None unless the formula is such a sum, in the field or in its distance from an input such as a melting point.

    If it `has_peaks`, they are searched for, and not just sampled.
    """
    for origin in (sympy.S.Zero, *(jet.symbol for jet in jets(formula) if jet.name not in guards.fields)):
        moved = guards.guarded(formula).xreplace({field.symbol: field.symbol + origin}) if origin else formula
        if (terms := _separated(moved, field, guards.fields)) is not None and len(terms) <= _MOST_TERMS:
            found = [_antiderivative(guards.guarded(own), field, guards, has_peaks) for _, own in terms]
            back = [own.xreplace({field.symbol: field.symbol - origin}) for own in found if own is not None]
            return [(term[0], own) for term, own in zip(terms, back, strict=True)] if None not in found else None
    return None


def _antiderivative(formula: Expr, field: Jet, guards: Guards, has_peaks: bool) -> Expr | None:
    factor, own = formula.as_independent(field.symbol, as_Add=False)
    base, power = (field.symbol, sympy.S.Zero) if own == 1 else own.as_base_exp()
    if (
        power.is_Number
        and power >= 0
        and (base == field.symbol or (base in guards.added and base.args[0] == field.symbol))
    ):
        return factor * base ** (power + 1) / (power + 1)
    low, high = guards.ranges.ends.get(field.name, (0.0, 0.0))
    centre, size = (low + high) / 2, max(-low, high) or 1.0
    ladder = size * 2.0 ** np.arange(-3, np.log2(_REACH) + 1)
    edges = [centre - ladder, np.array([centre]), centre + ladder]
    if has_peaks:
        seen = read_formula(formula, {field.name: (centre - ladder[-1], centre + ladder[-1])}, {})[field.name]
        edges += [seen.jumps, seen.breaks, seen.poles]
    if (rows := _cubics(Program([formula]), field, np.unique(np.concatenate(edges)), centre, size)) is None:
        return None
    guards.limits[1 - ((field.symbol - centre) / ladder[-1]) ** 2] = (
        "a million times as large as the start led to expect"
    )
    return Curve((field.name,), (_integrated(rows, centre),)).expression("(antiderivative)", [field.symbol])


def _separated(formula: Expr, field: Jet, fields: set[str]) -> Terms | None:
    if set(jets(formula)) <= {field}:
        return [(sympy.S.One, formula)]
    if not names(formula) & fields:
        return [(formula, sympy.S.One)]
    # Layers come first, since each factor would else have its own, and their products multiply.
    if layers := {item.args[0] for item in calls(formula, Where) if not names(item.args[0]) & fields}:
        return (
            _by_cases(formula, min(layers, key=sympy.default_sort_key), field, fields)
            if len(layers) < _MOST_TERMS
            else None
        )
    if isinstance(formula, Where) and jets(formula.args[0]) == (field,):
        return _by_cases(formula, formula.args[0], field, fields)
    if not (formula.is_Add or formula.is_Mul):
        return None
    parts = [part for item in formula.args if (part := _separated(item, field, fields)) is not None]
    if len(parts) < len(formula.args) or math.prod(map(len, parts)) > _MOST_TERMS**2:
        return None
    if formula.is_Mul:
        return [tuple(map(math.prod, zip(*choice, strict=True))) for choice in itertools.product(*parts)]
    return list(itertools.chain(*parts))


def _by_cases(formula: Expr, condition: Expr, field: Jet, fields: set[str]) -> Terms | None:
    """With a condition, of known things or else of the field alone, taken to hold and then to fail."""
    found = []
    for branch, order in ((1, 1), (2, -1)):
        if (terms := _separated(_chosen(formula, condition, branch), field, fields)) is None:
            return None
        for factor, own in terms:
            if jets(condition) == (field,):
                found.append((factor, Where(condition, *(own, sympy.S.Zero)[::order])))
            else:
                found.append((Where(condition, *(factor, sympy.S.Zero)[::order]), own))
    return found if len(found) <= _MOST_TERMS else None


def _chosen(formula: Expr, condition: Expr, branch: int) -> Expr:
    return formula.replace(
        lambda item: isinstance(item, Where) and item.args[0] == condition, lambda item: item.args[branch]
    )


def _cubics(program: Program, field: Jet, edges: Array, centre: float, size: float) -> Array | None:
    """Rows of a start, a width, and the rising powers of the share of that width."""
    to_powers = np.linalg.inv(np.vander(_NODES, increasing=True)).T
    to_tests = np.vander(_TESTS, _NODES.size, increasing=True).T
    starts, widths, height, done = edges[:-1], np.diff(edges), None, list[Array]()
    while starts.size:
        values = program({field: starts[:, None] + widths[:, None] * np.append(_NODES, _TESTS)})[0]
        values = np.nan_to_num(values, posinf=0, neginf=0)
        powers, sizes = values[:, : _NODES.size] @ to_powers, np.abs(values).max(axis=1)
        height = sizes[np.abs(starts + widths / 2 - centre) <= size].max() if height is None else height
        misses = np.abs(powers @ to_tests - values[:, _NODES.size :]).max(axis=1)
        is_open = (misses > _MISS * np.maximum(sizes, _TAIL * height)) & (widths > 1e3 * np.spacing(np.abs(starts)))
        is_open &= len(done) < _HALVINGS
        done.append(np.column_stack([starts, widths, powers])[~is_open])
        starts, widths = np.append(starts[is_open], (starts + widths / 2)[is_open]), np.tile(widths[is_open] / 2, 2)
        if starts.size > _MOST_PIECES:
            return None
    rows = np.vstack(done)
    return rows[rows[:, 0].argsort()]


def _integrated(rows: Array, centre: float) -> Pieces:
    """It is zero at the centre, so that its far pieces cost no digits where the field is. It ends in straight lines."""
    starts, widths, powers, degrees = rows[:, 0], rows[:, 1:2], rows[:, 2:], np.arange(1, _NODES.size + 1)
    rises, middle = (powers / degrees * widths).sum(axis=1), starts.searchsorted(centre)
    levels = np.concatenate([-np.cumsum(rises[:middle][::-1])[::-1], [0], np.cumsum(rises[middle:])])
    inner = np.column_stack([levels[:-1], powers / degrees / widths ** (degrees - 1)])
    first, last = [levels[0], powers[0, 0], 0, 0, 0], [levels[-1], powers[-1].sum(), 0, 0, 0]
    return Pieces(np.concatenate([starts[:1], starts, starts[-1] + widths[-1]]), np.vstack([first, inner, last]))
