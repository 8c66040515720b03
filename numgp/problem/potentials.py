"""Fields without divergence or without curl, written as derivatives of potentials."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from numgp.problem.parser import Relation
from numgp.problem.symbols import Jet, at_zero, jets, partial


@dataclass(frozen=True)
class Potential:
    """field = Σ factor ∂ψ[index]/∂axis, over the (factor, index, axis) in `table[field]`.

    That meets the `relations` for any potentials ψ, and so does adding a constant to a field.
    """

    relations: tuple[Relation, ...]
    table: Mapping[str, tuple[tuple[float, int, str], ...]]


def divergence(relation: Relation, axes: Sequence[str]) -> dict[Jet, float]:
    """The factor of each jet, in the order of the axes, if the relation is a u_x + b v_y + ... = 0; else nothing."""
    held = jets(relation.residual)
    terms = [jet for axis in axes for jet in held if jet.by == (axis,)]
    distinct = len(held) == len({jet.name for jet in terms}) == len({jet.by for jet in terms})
    if not (relation.is_equation and distinct and len(held) > 1):
        return {}
    factors = {jet: partial(relation.residual, jet) for jet in terms}
    rest = at_zero(relation.residual, terms)
    linear = all(factor.is_Number and factor for factor in factors.values())
    return {jet: float(factor) for jet, factor in factors.items()} if linear and not rest else {}


def stream(relation: Relation, axes: Sequence[str]) -> Potential | None:
    """For Σ a_i ∂_i u_i = 0: a_i u_i = Σ_j ∂_j ψ_ij, with ψ antisymmetric. None for any other relation.

    On two axes that is u = ψ_y and v = -ψ_x, which also serves v_x - u_y = 0. On three it is a curl.
    """
    factors = divergence(relation, axes)
    table: dict[str, tuple[tuple[float, int, str], ...]] = {jet.name: () for jet in factors}
    for index, (one, other) in enumerate(itertools.combinations(factors, 2)):
        unit = next(iter(factors.values()))
        table[one.name] += ((unit / factors[one], index, other.by[0]),)
        table[other.name] += ((-unit / factors[other], index, one.by[0]),)
    return Potential((relation,), table) if factors else None


def potentials(relations: Sequence[Relation], axes: Sequence[str]) -> list[Potential]:
    """Potentials for as many of the relations as possible, no two of them for one field."""
    streams = [found for relation in relations if (found := stream(relation, axes))]
    planar = [each for each in streams if len(each.table) == 2]
    chosen: list[Potential] = []
    for each in [*filter(None, map(_gradient, itertools.combinations(planar, 3))), *streams]:
        if not any(each.table.keys() & other.table.keys() for other in chosen):
            chosen.append(each)
    return chosen


def _gradient(parts: Sequence[Potential]) -> Potential | None:
    """The scalar potential, if these are the three components of one curl."""
    table = dict(parts[0].table)
    for part in parts[1:]:
        shared = next((name for name in part.table if name in table), None)
        if shared is None:
            return None
        ratio = table[shared][0][0] / part.table[shared][0][0]
        for name, ((factor, _, axis),) in part.table.items():
            ((known, _, along),) = table.setdefault(name, ((ratio * factor, 0, axis),))
            if along != axis or abs(known - ratio * factor) > 1e-12 * abs(known):
                return None
    whole = len(table) == len({frozenset(part.table) for part in parts}) == 3
    return Potential(tuple(part.relations[0] for part in parts), table) if whole else None
