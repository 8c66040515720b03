"""A conservation law of one field, as the programs that its flow runs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from numgp.engines.finite_volume.coefficients import depends_on
from numgp.engines.finite_volume.law import ConservationLaw
from numgp.problem.program import Program
from numgp.problem.symbols import Jet, is_affine, partial, solved_for


@dataclass(frozen=True, eq=False)
class Scalar:
    law: ConservationLaw

    @property
    def field(self) -> Jet:
        return Jet(self.law.fields[0])

    @property
    def is_placed(self) -> bool:
        """Whether it differs from place to place."""
        law = self.law
        return any(depends_on(item, law.coordinate, law.evolution.arguments) for item in (*law.flux, *law.source))

    @cached_property
    def source(self) -> Program:
        """With its derivative by the field."""
        return Program([*self.law.source, partial(self.law.source[0], self.field)])

    @cached_property
    def carried(self) -> Program:
        return Program(self.law.carried)

    @cached_property
    def sides(self) -> tuple[Program, ...]:
        """The value at each end, if it has one."""
        return tuple(Program(solved_for(item, self.field) for item in side.values[-1:]) for side in self.law.sides)

    @cached_property
    def bend(self) -> Program | None:
        """f'', unless the flux is a parabola or a line."""
        speed = partial(self.law.flux[0], self.field)
        return None if is_affine(speed, [self.field]) else Program([partial(speed, self.field)])
