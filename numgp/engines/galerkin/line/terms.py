"""A system on one axis as tables and programs, which is all that the compiled step knows of an equation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.line.stand_ins import StandIn, with_stand_ins
from numgp.engines.galerkin.system import INVERSE_REACH, System, WeakTerm
from numgp.problem.program import Program
from numgp.problem.symbols import Jet, jets, partial

Place = tuple[Jet, int | None]
"""A known jet, and the end at which it is wanted, or None."""


class Kind(IntEnum):
    """A jet is a derivative of a block; or it is known, and then one number at a time, or one for each point."""

    UNKNOWN = 0
    UNIFORM = 1
    VARYING = 2


@dataclass(frozen=True)
class Formulas:
    """A program on the whole axis, or at one `end`.

    `sources` holds (kind, number, order) for each of its inputs: the number of a block, or a place in the list of that
    kind. `targets` holds (row, order of the test function) for each output, and then the source by which that output
    is a derivative, if it is one.
    """

    end: int | None
    program: Program
    sources: Array
    targets: Array


class LineTerms:
    """The rows are the blocks, and then the constraints, which count as rates that must vanish.

    `uniform` and `varying` list the known jets. Constraint i lies at `ends[i]`, and takes the place of equations of
    the blocks `leading[i]`. `struck` (blocks, 2) marks the ends at which a block leads any. `coupled` marks the pairs
    of blocks that meet, and `orders` exceeds every derivative. A block may be `constant` in space.
    """

    def __init__(self, system: System) -> None:
        self.system, blocks, constraints = system, len(system.unknowns), system.constraints.items
        self.uniform: list[Place] = []
        self.varying: list[Place] = []
        self.stand_ins: dict[Jet, StandIn] = {}
        stored, (axis,) = system.stored.items, system.evolution.space
        # Equal moments overshoot, which a source can bear and a diffusivity cannot.
        rates = [
            replace(item, integrand=with_stand_ins(item.integrand, axis, self.stand_ins))
            if (item.region, item.test) == ((None,), (0,))
            else item
            for item in system.rate.items
        ]
        rates += [replace(item, row=blocks + i, test=(0,)) for i, item in enumerate(constraints)]
        unknown, given = system.index.__contains__, system.evolution.scope.inputs.__contains__
        self.rates = self._formulas(rates, None)
        self.masses, self.slopes = (self._formulas(terms, unknown) for terms in (stored, rates))
        self.stored_by_input, self.rates_by_input = (self._formulas(terms, given) for terms in (stored, rates))
        self.stored = () if system.has_fixed_mass else self._formulas(stored, None)
        self.steep = self._formulas([WeakTerm((None,), item, 0, (0,)) for item in system.steep], None)
        self.evolves = np.array([item.evolves for item in system.unknowns] + [False] * len(constraints), np.uint8)
        self.measured = np.array([item.measured is not None for item in system.unknowns], np.uint8)
        self.constant = np.array([item.uniform for item in system.unknowns], np.uint8)
        self.ends = np.array([item.region[0] for item in constraints], np.intc)
        self.most_at_an_end = int(np.bincount(self.ends, minlength=1).max())
        self.leading = np.zeros((len(constraints), blocks), np.uint8)
        self.coupled = np.zeros((blocks, blocks), np.uint8)
        for row, item in zip(self.leading, constraints, strict=True):
            row[list(item.leading)] = True
        self.struck = np.column_stack([self.leading[self.ends == end].max(axis=0, initial=0) for end in (0, 1)])
        targets = np.vstack([item.targets for item in (*self.masses, *self.slopes)])
        self.coupled[tuple(targets[targets[:, 0] < blocks][:, [0, 3]].T)] = True
        held = (len(jet.by) for term in (*stored, *rates) for jet in jets(term.integrand) if unknown(jet.name))
        self.orders = 1 + max(0, *held, *(term.test[0] for term in (*stored, *rates)))

    def _formulas(self, terms: Sequence[WeakTerm], by: Callable[[str], bool] | None) -> tuple[Formulas, ...]:
        """The terms, or their derivatives by the jets of some names, as one program for each region."""
        found = []
        for end in (None, 0, 1):
            outputs = [
                ((term.row, *term.test, *(self._source(jet, end) if jet else (0, 0, 0))), expression)
                for term in terms
                if term.region == (end,)
                for jet in ([jet for jet in jets(term.integrand) if by(jet.name)] if by else [None])
                if (expression := partial(term.integrand, jet) if jet else term.integrand) != 0
            ]
            if outputs:
                targets, expressions = zip(*sorted(outputs, key=lambda output: output[0]), strict=True)
                program = Program(expressions)
                sources = np.array([self._source(jet, end) for jet in program.inputs], np.intc).reshape(-1, 3)
                found.append(Formulas(end, program, sources, np.array(targets, np.intc)))
        return tuple(found)

    def _source(self, jet: Jet, end: int | None) -> tuple[int, int, int]:
        if jet.name in self.system.index:
            return Kind.UNKNOWN, self.system.index[jet.name], len(jet.by)
        (axis,), scope = self.system.evolution.space, self.system.evolution.scope
        is_placed = jet in (*self.stand_ins, INVERSE_REACH) or axis in (jet.name, *scope.inputs.get(jet.name, ()))
        kind, places = (Kind.VARYING, self.varying) if is_placed and end is None else (Kind.UNIFORM, self.uniform)
        if (place := (jet, end if is_placed else None)) not in places:
            places.append(place)
        return kind, places.index(place), 0


line_terms = lru_cache(maxsize=8)(LineTerms)
