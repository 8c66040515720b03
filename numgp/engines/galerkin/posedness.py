"""Whether an evolution can be solved at all, from its symbol: the equations with coefficients frozen at a point.

A mode exp(λt + κ·x) solves them where det(λ M(κ) - J(κ)) = 0. The equations are ill posed if Re λ has no bound on
short waves. For a large λ, a side needs one condition for each root κ that decays into the domain. Roots that
stay bounded as λ grows belong to equations in space alone, and on one axis their conditions may stand on either side.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from numgp.arrays import Array, Orders
from numgp.engines.base import Declined
from numgp.engines.galerkin.grid.weak_form import Sample
from numgp.engines.galerkin.system import Region, System
from numgp.errors import InputError
from numgp.problem.program import Program
from numgp.problem.symbols import names

_POINTS = 9
# A coefficient below this share of its largest value may be a zero that the mesh has blurred.
_VANISHING = 1e-2
_NOT_FINITE = "The equation is not finite at the start. Look for a division by zero or a negative root."
# Between these multiples of a large λ, each coefficient of the determinant grows by a whole power of their ratio.
_LARGER = (1e3, 1e6)
# The wave number along a side, in units of its length. Waves that a mesh can hold may travel undamped, as in
# Helmholtz's equation, and so belong to neither side.
_ALONG_A_SIDE = 1e3


@dataclass(frozen=True)
class _Entry:
    """One term of M or J: `values` κ^`powers`, at some points."""

    is_mass: bool
    row: int
    column: int
    powers: Orders
    values: Array


@dataclass(frozen=True)
class _Need:
    """The `fewest` and the `most` conditions of a side's own, and those that are `free` to stand on the other too.

    The rows that are `diffusing` have a second derivative across it.
    """

    fewest: int
    most: int
    free: int
    diffusing: set[int]


def check_posedness(sample: Sample, duration: float) -> bool:
    """Refuse an ill-posed equation, or a side with too few or too many conditions, as seen at the initial state.

    Return whether it is hyperbolic: whether short waves travel at a finite speed, undamped.
    """
    system, space = sample.form.system, sample.form.space
    evolution = system.evolution
    others = {evolution.pressure, *(evolution.integrals.keys() - evolution.states.keys())}
    blocks = [
        block for block, item in enumerate(system.unknowns) if not (item.uniform or item.level or item.name in others)
    ]
    if not all(np.isfinite(program(sample[space.volume])[0]).all() for program in _lumped_rates(system)):
        raise _refusal(system)(_NOT_FINITE)
    if not blocks:
        return False
    lengths = np.array([np.ptp(axis.edges) for axis in space.mesh])
    evolves = np.array([system.unknowns[block].evolves for block in blocks])
    inside = list(_entries(sample, space.volume, blocks))
    if not all(np.isfinite(entry.values).all() for entry in inside):
        raise _refusal(system)(_NOT_FINITE)

    directions = np.array([d for d in itertools.product((0, 1, -1), repeat=len(lengths)) if any(d)]) / lengths
    longest = 2 * np.pi * (1 if len(lengths) == 1 else _ALONG_A_SIDE)
    long, short, shorter = (_rates(inside, evolves, 1j * waves * directions) for waves in (longest, 1e7, 1e8))
    growth = np.where(shorter.real > 1e-6 * np.abs(shorter), shorter.real, 0).max(axis=-1, initial=0)
    if np.any(growth > 3 * np.maximum(short.real.max(axis=-1, initial=0), 10 / duration)):
        raise InputError(
            "The equation is ill posed: the shorter a wave, the faster it grows, as in backward heat flow. "
            "Check the sign of its highest derivative."
        )

    rate = 100 * max(np.abs(long).max(initial=0), 1 / duration)
    for axis, name in enumerate(evolution.space):
        needs = {}
        for end in () if name in evolution.periodic else (0, 1):
            region = tuple(end if other == axis else None for other in range(len(lengths)))
            entries = list(_entries(sample, region, blocks))
            if all(np.isfinite(entry.values).all() for entry in entries):
                needs[name + "-+"[end]] = _needed(entries, evolves, rate, axis, end, lengths)
        _check_counts(system, [system.unknowns[block].name for block in blocks], name, needs)
    is_damped = np.any(shorter.real < -1e-6 * np.abs(shorter).max(initial=0))
    return bool(evolves.any() and not is_damped and np.abs(shorter).max(initial=0) <= 20 * np.abs(short).max(initial=0))


def _refusal(system: System) -> type[InputError]:
    """On cells, a system of waves takes from its conditions what enters, and a field may vanish."""
    return Declined if len(system.evolution.fields) > 1 and system.evolution.order == 1 else InputError


def _lumped_rates(system: System) -> list[Program]:
    pairs = zip(system.rate.items, system.rate.values, strict=True)
    return [program for term, program in pairs if system.unknowns[term.row].uniform and term.region == (None,)]


def _entries(sample: Sample, region: Region, blocks: list[int]) -> Iterator[_Entry]:
    system, space = sample.form.system, sample.form.space
    shape = (1, *space.shape(region))
    count = min(math.prod(shape), 4 * _POINTS if region == space.volume else _POINTS)
    picks = np.arange(count) * (math.prod(shape) - 1) // max(count - 1, 1)
    for part in (system.stored, system.rate):
        for term, held, program in zip(part.items, part.unknowns, part.by_unknown, strict=True):
            if term.region == space.volume and term.row in blocks:
                for jet, slope, inside in zip(
                    held, program(sample[region]), program(sample[space.volume]), strict=True
                ):
                    if system.index[jet.name] in blocks:
                        values = np.broadcast_to(slope, shape).flat[picks] * (-1) ** sum(term.test)
                        if part is system.rate:
                            values = np.where(np.abs(values) < _VANISHING * np.abs(inside).max(), 0.0, values)
                        powers = tuple(map(sum, zip(term.test, jet.orders(system.blocks.coordinates), strict=True)))
                        row, column = blocks.index(term.row), blocks.index(system.index[jet.name])
                        yield _Entry(part is system.stored, row, column, powers, values)


def _rates(entries: list[_Entry], evolves: Array, waves: Array) -> Array:
    """Every λ for each point and wave vector κ; none where the equations do not determine them."""
    mass, jacobian = np.zeros((2, len(entries[0].values), len(waves), len(evolves), len(evolves)), complex)
    for entry in entries:
        (mass if entry.is_mass else jacobian)[..., entry.row, entry.column] += np.outer(
            entry.values, np.prod(waves**entry.powers, axis=1)
        )
    with contextlib.suppress(np.linalg.LinAlgError):
        # A state is what is stored; the rows that do not evolve give the rest of it.
        state = np.linalg.inv(np.where(evolves[:, None], mass, jacobian))[..., evolves]
        return np.linalg.eigvals(jacobian[..., evolves, :] @ state)
    return np.empty((*mass.shape[:2], 0), complex)


def _needed(entries: list[_Entry], evolves: Array, rate: float, axis: int, end: int, lengths: Array) -> _Need:
    waves = [(1 if other == axis else 1j * _ALONG_A_SIDE) / length for other, length in enumerate(lengths.tolist())]
    factors = [math.prod(map(pow, waves, entry.powers)) for entry in entries]

    def determinant(values: Sequence[float], rate: float = rate) -> Array:
        matrix = np.zeros((len(evolves), len(evolves), 1 + max(entry.powers[axis] for entry in entries)), complex)
        for entry, factor, value in zip(entries, factors, values, strict=True):
            matrix[entry.row, entry.column, entry.powers[axis]] += (rate if entry.is_mass else -1) * factor * value
        coefficients = _determinant(matrix)
        return coefficients[: 1 + coefficients.nonzero()[0].max(initial=-1)]

    fullest = len(determinant([math.sqrt(2 + number) for number in range(len(entries))])) - 1
    fewest, most, free = [], [], 0
    for values in set(zip(*(entry.values.tolist() for entry in entries), strict=True)):
        roots = np.roots(determinant(values)[::-1])
        if len(lengths) == 1 and roots.size:
            near, far = (np.abs(determinant(values, more * rate)) for more in _LARGER)
            powers = np.rint(np.nan_to_num(np.log(far / near), nan=-np.inf) / np.log(_LARGER[1] / _LARGER[0]))
            free = int(np.flatnonzero(powers == powers.max())[-1])
        fewest.append(int(np.sum(roots[np.abs(roots).argsort()[free:]].real * (2 * end - 1) > 0)))
        most.append(fewest[-1] + fullest - len(roots))
    diffusing = {e.row for e in entries if e.row == e.column and e.powers[axis] >= 2 and e.values.all()}
    return _Need(min(fewest), max(most), free, diffusing)


def _determinant(matrix: Array) -> Array:
    """Of a matrix of polynomials (n, n, coefficients), by minors, so that a coefficient that is zero is exactly so."""
    size = len(matrix)

    @cache
    def minor(columns: tuple[int, ...]) -> Array:
        total = np.zeros(1 + len(columns) * (matrix.shape[2] - 1), complex) + (not columns)
        for place, column in enumerate(columns):
            if (entry := matrix[size - len(columns), column]).any():
                total += (-1) ** place * np.convolve(entry, minor(columns[:place] + columns[place + 1 :]))
        return total

    return minor(tuple(range(size)))


def _check_counts(system: System, rows: Sequence[str], axis: str, needs: Mapping[str, _Need]) -> None:
    """A side at which a coefficient is singular has no entry in `needs`, and may take what it likes."""
    evolution = system.evolution
    given = {side: [item.relation for item in evolution.sides if item.side == side] for side in needs}
    limits = [(repr(side), len(given[side]), need.fewest, need.most + need.free) for side, need in needs.items()]
    if len(needs) == 2:
        (first, second), both = needs.values(), " and ".join(map(repr, needs)) + " together"
        fewest = first.fewest + second.fewest + min(first.free, second.free)
        most = first.most + second.most + min(first.free, second.free)
        limits.append((both, sum(map(len, given.values())), fewest, most))
    for where, count, fewest, most in limits:
        wanted = f"{fewest}" if fewest == most else f"{fewest} to {most}"
        if count < fewest:
            raise _refusal(system)(
                f"Too few boundary conditions at {where}: the equation needs {wanted} there, but has {count}. "
                f"No condition is assumed, and an inflow side needs one. Add one such as "
                f"'{evolution.fields[0]} = 0' to boundary, or make {axis!r} 'periodic'."
            )
        if count > most:
            raise _refusal(system)(
                f"Too many boundary conditions at {where}: the equation takes {wanted} there, but has {count}."
                + (" It is an outflow side; give the condition where the flow enters." if not most else " Remove one.")
            )
    for side, need in needs.items():
        # A condition on a field that an equation in space alone gives holds no wave that enters.
        slaved = {rows[row] for row in need.diffusing} - evolution.states.keys() if need.free else set()
        own = [item for item in given[side] if names(item.residual) & {*evolution.unknowns} - slaved]
        if len(own) < need.fewest:
            raise _refusal(system)(
                f"Too few boundary conditions at {side!r}: beside those on {', '.join(sorted(slaved))}, the equations "
                f"need {need.fewest} there, but have {len(own)}. An inflow side needs one."
            )
        held = set().union(*(names(relation.residual) for relation in given[side]))
        for name in (rows[row] for row in sorted(need.diffusing)):
            if name in evolution.fields and name not in held:
                raise InputError(f"Too few boundary conditions at {side!r}: none of them holds {name}.")
