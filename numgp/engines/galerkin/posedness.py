"""Whether an evolution can be solved at all, from its symbol: the equations with coefficients frozen at a point.

A mode exp(λt + κ·x) solves them where det(λ M(κ) - J(κ)) = 0. The equations are ill posed if Re λ has no bound on
short waves. For a large λ, a side needs one condition for each root κ that decays into the domain.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from numgp.arrays import Array, Orders
from numgp.engines.galerkin.grid.weak_form import Sample
from numgp.engines.galerkin.system import Region
from numgp.errors import InputError
from numgp.problem.symbols import names

_POINTS = 9
# A coefficient below this share of its largest value may be a zero that the mesh has blurred.
_VANISHING = 1e-2


@dataclass(frozen=True)
class _Entry:
    """One term of M or J: `values` κ^`powers`, at some points."""

    is_mass: bool
    row: int
    column: int
    powers: Orders
    values: Array


def check_posedness(sample: Sample, duration: float) -> bool:
    """Refuse an ill-posed equation, or a side with too few or too many conditions, as seen at the initial state.

    Return whether it is hyperbolic: whether short waves travel at a finite speed, undamped.
    """
    system, space = sample.form.system, sample.form.space
    evolution = system.evolution
    blocks = [
        block for block, item in enumerate(system.unknowns) if not item.uniform and item.name != evolution.pressure
    ]
    lengths = np.array([np.ptp(axis.edges) for axis in space.mesh])
    evolves = np.array([system.unknowns[block].evolves for block in blocks])
    inside = list(_entries(sample, space.volume, blocks))
    if not all(np.isfinite(entry.values).all() for entry in inside):
        raise InputError("The equation is not finite at the start. Look for a division by zero or a negative root.")

    directions = np.array([d for d in itertools.product((0, 1, -1), repeat=len(lengths)) if any(d)]) / lengths
    long, short, shorter = (_rates(inside, evolves, 1j * waves * directions) for waves in (2 * np.pi, 1e7, 1e8))
    growth = np.where(shorter.real > 1e-6 * np.abs(shorter), shorter.real, 0).max(axis=-1, initial=0)
    if np.any(growth > 3 * np.maximum(short.real.max(axis=-1, initial=0), 10 / duration)):
        raise InputError(
            "The equation is ill posed: the shorter a wave, the faster it grows, as in backward heat flow. "
            "Check the sign of its highest derivative."
        )

    rate = 100 * max(np.abs(long).max(initial=0), 1 / duration)
    for axis, name in enumerate(evolution.space):
        for end in () if name in evolution.problem.periodic else (0, 1):
            region = tuple(end if other == axis else None for other in range(len(lengths)))
            entries = list(_entries(sample, region, blocks))
            if all(np.isfinite(entry.values).all() for entry in entries):
                _check_side(sample, name, end, *_needed(entries, evolves, rate, axis, end, lengths))
    is_damped = np.any(shorter.real < -1e-6 * np.abs(shorter).max(initial=0))
    return bool(not is_damped and np.abs(shorter).max(initial=0) <= 20 * np.abs(short).max(initial=0))


def _entries(sample: Sample, region: Region, blocks: list[int]) -> Iterator[_Entry]:
    system, space = sample.form.system, sample.form.space
    shape = (*space.shape(region), 1)
    count = min(math.prod(shape), 4 * _POINTS if region == space.volume else _POINTS)
    picks = np.arange(count) * (math.prod(shape) - 1) // max(count - 1, 1)
    for part in (system.stored, system.rate):
        for term, held, program in zip(part.items, part.unknowns, part.by_unknown, strict=True):
            if term.region == space.volume and term.row in blocks:
                for jet, slope, inside in zip(
                    held, program(sample[region]), program(sample[space.volume]), strict=True
                ):
                    if system.index[jet.name] in blocks:
                        values = np.full(shape, slope).ravel()[picks] * (-1) ** sum(term.test)
                        if part is system.rate:
                            values = np.where(np.abs(values) < _VANISHING * np.abs(inside).max(), 0.0, values)
                        powers = tuple(map(sum, zip(term.test, jet.orders(system.blocks.coordinates), strict=True)))
                        yield _Entry(
                            part is system.stored,
                            blocks.index(term.row),
                            blocks.index(system.index[jet.name]),
                            powers,
                            values,
                        )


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


def _needed(
    entries: list[_Entry], evolves: Array, rate: float, axis: int, end: int, lengths: Array
) -> tuple[int, int, set[int]]:
    """The fewest and the most conditions that points of a side can take, and the blocks that diffuse across it."""
    waves = [(1 if other == axis else 1j) / length for other, length in enumerate(lengths.tolist())]
    factors = [(rate if entry.is_mass else -1) * math.prod(map(pow, waves, entry.powers)) for entry in entries]

    def determinant(values: Sequence[float]) -> Array:
        matrix = np.zeros((len(evolves), len(evolves), 1 + max(entry.powers[axis] for entry in entries)), complex)
        for entry, factor, value in zip(entries, factors, values, strict=True):
            matrix[entry.row, entry.column, entry.powers[axis]] += factor * value
        coefficients = _determinant(matrix)
        return coefficients[: 1 + coefficients.nonzero()[0].max(initial=-1)]

    fullest = len(determinant([math.sqrt(2 + number) for number in range(len(entries))])) - 1
    fewest, most = [], []
    for values in set(zip(*(entry.values.tolist() for entry in entries), strict=True)):
        roots = np.roots(determinant(values)[::-1])
        fewest.append(int(np.sum(roots.real * (2 * end - 1) > 0)))
        most.append(fewest[-1] + fullest - len(roots))
    diffusing = {e.row for e in entries if e.row == e.column and e.powers[axis] >= 2 and e.values.all()}
    return min(fewest), max(most), diffusing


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


def _check_side(sample: Sample, axis: str, end: int, fewest: int, most: int, diffusing: set[int]) -> None:
    system, side = sample.form.system, axis + "-+"[end]
    given = [condition.relation for condition in system.evolution.problem.conditions if condition.side == side]
    count = f"{fewest}" if fewest == most else f"{fewest} to {most}"
    if len(given) < fewest:
        raise InputError(
            f"Too few boundary conditions at {side!r}: the equation needs {count} there, but has {len(given)}. "
            f"No condition is assumed, and an inflow side needs one. Add one such as "
            f"'{system.evolution.fields[0]} = 0' to boundary, or make {axis!r} 'periodic'."
        )
    if len(given) > most:
        raise InputError(
            f"Too many boundary conditions at {side!r}: the equation takes {count} there, but has {len(given)}."
            + (" It is an outflow side; give the condition where the flow enters." if not most else " Remove one.")
        )
    held = set().union(*(names(relation.residual) for relation in given))
    fields = [item.name for item in system.unknowns if not item.uniform and item.name != system.evolution.pressure]
    for name in (fields[row] for row in sorted(diffusing)):
        if name in system.evolution.fields and name not in held:
            raise InputError(f"Too few boundary conditions at {side!r}: none of them holds {name}.")
