"""The preconditioner of a step on several axes: fast diagonalisation.

If M = M_x ⊗ M_y and J = J_x ⊗ M_y + M_x ⊗ J_y, the modes of each axis part a step into one small system for each mode,
and a solve costs a few dense products along the axes. Any other step is taken for its diagonal between those modes,
with the mean of each coefficient, and iteration restores the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from numgp.arrays import Array
from numgp.engines.galerkin.grid.kronecker import product
from numgp.engines.galerkin.grid.lifting import Across, AxisLifting, FrameLifting
from numgp.engines.galerkin.grid.modes import Modes, dense
from numgp.engines.galerkin.grid.operators import Coupling, Sides
from numgp.engines.galerkin.grid.weak_form import Linearisation, WeakForm
from numgp.engines.galerkin.system import STREAM

# The modes of an axis cost the cube of its splines. A domain with more is thin, and cheap to factorise.
_MOST_SPLINES = 700
# A condition whose leading term changes by more along its side is of two kinds, as a switch from value to flux is.
_MOST_CONTRAST = 4


class NotSeparable(Exception):
    """The side conditions part into no modes."""


@dataclass
class _Family:
    """The `blocks` that share their modes, of which some may be `idle`: (blocks, *modes)."""

    blocks: list[int]
    modes: list[Modes]
    idle: Array

    @cached_property
    def is_plain(self) -> bool:
        """Whether the modes are the features themselves, as waves are."""
        return all(
            item.synthesise.diagonal is not None and np.allclose(item.synthesise.diagonal, 1, 0, 1e-14)
            for item in self.modes
        )


class Separation:
    """The modes of a form, and the liftings of its boundary data. They serve all steps on its mesh.

    Whether it `is_exact` for a fixed operator does not depend on the step.
    """

    is_exact: bool | None = None

    def __init__(self, form: WeakForm, linear: Linearisation) -> None:
        self.form, self.families, self.liftings = form, list[_Family](), list[AxisLifting | FrameLifting]()
        system, space, items = form.system, form.space, form.terms.constraints.items[: form.terms.sides]
        stream = system.index.get(STREAM)
        flow = {block for name in system.evolution.flow for _, block, _ in system.blocks.outputs[name]}
        if max(axis.size for axis in space.mesh) > _MOST_SPLINES:
            raise NotSeparable
        if any(len(item.leading) > 1 and not item.leading <= flow for item in items):
            raise NotSeparable
        owned = [
            item for item in linear.constraints if item.row < len(items) and item.column in items[item.row].leading
        ]
        if on_flow := [item for item in owned if item.column in flow]:
            self.liftings.append(FrameLifting(space, on_flow))
        shared: dict[bytes, tuple[list[Across], list[int]]] = {}
        for block in form.terms.rows:
            if not (block in flow - {stream} and on_flow):
                across = [self._across(block, axis, owned) for axis in range(len(space.mesh))]
                if block != stream and any(item.numbers for item in across):
                    self.liftings.append(AxisLifting(space, block, across))
                is_alone = block == stream or system.unknowns[block].name in system.evolution.integrals
                kind = bytes([is_alone * (1 + block), *system.unknowns[block].level])
                shared.setdefault(kind + _signature(across), (across, []))[1].append(block)
        for across, blocks in shared.values():
            self.families += self._families(blocks, across, linear.rate, blocks == [stream])

    def lift(self, missing: Sides, total: Array) -> None:
        for lifting in self.liftings if any(item.any() for item in missing) else ():
            lifting.add(missing, total)

    def _across(self, block: int, axis: int, owned: Sequence[Coupling]) -> Across:
        """Of each condition, the terms with the fewest derivatives along its side, averaged over that side."""
        space, numbers, rows, is_tangential = self.form.space, list[int](), list[Array](), list[bool]()
        own = [item for item in owned if item.column == block and item.region[axis] is not None]
        size = space.rules(block, space.volume)[axis].axis.size
        for number in dict.fromkeys(item.row for item in own):
            terms = [(sum(item.trial) - item.trial[axis], item) for item in own if item.row == number]
            least = min(order for order, _ in terms)
            kept = [item for order, item in terms if order == least and item.slope.any()]
            leading = max(kept, key=lambda item: item.trial[axis], default=None)
            if leading is None or np.ptp(leading.slope) > (_MOST_CONTRAST - 1) * np.abs(leading.slope).min():
                raise NotSeparable
            rule, row = space.rules(block, leading.region)[axis], np.zeros(size)
            for item in kept:
                row += item.profile(space, None) * dense(rule.trial(item.trial[axis]))[0]
            numbers, rows, is_tangential = [*numbers, number], [*rows, row], [*is_tangential, least > 0]
        return Across(numbers, np.reshape(rows, (-1, size)), np.array(is_tangential, bool))

    def _families(
        self, blocks: list[int], across: Sequence[Across], rate: Sequence[Coupling], is_stream: bool
    ) -> Iterator[_Family]:
        """A stream function is fixed along each wall, but in a channel its flux is free, and has modes of its own."""
        form, mesh = self.form, self.form.space.mesh
        walls = [0 if axis.periodic or not is_stream else 2 for axis in mesh]
        if [item.is_tangential.sum() for item in across] != walls:
            raise NotSeparable

        def modes(axis: int, rows: Array) -> Modes:
            known = (item for item in rate if item.row == item.column and item.is_known and item.trial[axis])
            leader = next((item.row for item in known if item.row in blocks), blocks[0])
            return Modes(form.space, leader, axis, rows, form.mass.couplings, rate)

        def family(own: list[Modes], is_idle: Sequence[Array]) -> _Family:
            is_constant = reduce(np.logical_and.outer, (item.is_constant for item in own))
            is_floating = np.logical_and.outer(np.isin(blocks, form.system.floating), is_constant)
            return _Family(blocks, own, is_floating | reduce(np.logical_or.outer, is_idle))

        first = [modes(axis, item.rows) for axis, item in enumerate(across)]
        is_round = [sorted(walls) == [0, 2] and not count for count in walls]
        yield family(first, [item.is_constant & flag for item, flag in zip(first, is_round, strict=True)])
        if any(is_round):
            pairs = zip(first, across, is_round, strict=True)
            second = [own if flag else modes(own.axis, item.rows[~item.is_tangential]) for own, item, flag in pairs]
            yield family(second, [~item.is_constant & flag for item, flag in zip(second, is_round, strict=True)])


class ModalStages:
    """Solves the stages of one step in the modes. `a` is the tableau times the step.

    Its corrections may understate an error by the factor `understates`, where a coefficient is far below its mean.
    `work` lists the columns of each, and `patience` is how many one task may take.
    """

    def __init__(self, separation: Separation, linear: Linearisation, a: Array, patience: int) -> None:
        self.patience = patience
        self.origin, self.form, self.understates = separation, separation.form, 1.0
        self.work: list[int] = []
        self.inverses = [self._inverse(family, linear, a) for family in separation.families]

    def correction(self, rows: Array, residual: Callable[[Array], Array], missing: Callable[[Array], Sides]) -> Array:
        """`residual` gives what the equations lack at some rows, and `missing` what the boundary data do.

        Integrals go first and one by one, so that all else sees them as they follow from the fields.
        """
        change, system, later = np.zeros(rows.shape), self.form.system, []
        for family, inverse in zip(self.origin.families, self.inverses, strict=True):
            if system.unknowns[family.blocks[0]].name in system.evolution.integrals:
                self._add(family, inverse, residual(rows + change), change)
            else:
                later.append((family, inverse))
        if len(later) < len(self.inverses) or self.origin.liftings:
            self.origin.lift(missing(rows + change), change)
            rows = rows + change
        right = residual(rows)
        for family, inverse in later:
            self._add(family, inverse, right, change)
        self.work.append(len(rows))
        return change

    def _add(self, family: _Family, inverse: Array, right: Array, change: Array) -> None:
        space = self.form.space
        tensors = np.stack([space.tensor(block, right) for block in family.blocks], axis=1)
        modes = tensors if family.is_plain else product([item.analyse for item in family.modes], tensors)
        solved = np.einsum("ijn,kjn->kin", inverse, modes.reshape(len(right), len(inverse), -1))
        weights = solved.reshape(modes.shape)
        weights = weights if family.is_plain else product([item.synthesise for item in family.modes], weights).real
        for place, block in enumerate(family.blocks):
            space.tensor(block, change)[...] += weights[:, place]

    def _inverse(self, family: _Family, linear: Linearisation, a: Array) -> Array:
        """Shape (blocks × stages, blocks × stages, modes)."""
        count, stages, unknowns = len(family.blocks), len(a), self.form.system.unknowns
        kind = np.result_type(*(item.right for item in family.modes))
        mass, rate = np.zeros((2, count, count, family.idle[0].size), kind)
        uneven = []
        for total, couplings in ((mass, self.form.mass.couplings), (rate, linear.rate)):
            for item in couplings:
                if item.row in family.blocks and item.column in family.blocks:
                    place = family.blocks.index(item.row), family.blocks.index(item.column)
                    total[place] += (diagonal := self._diagonal(family, item))
                    if item.varying and item.region == self.form.space.volume:
                        uneven.append((place, total is rate, item, diagonal))
        reach = np.array([np.abs(a).max() if unknowns[block].evolves else 1.0 for block in family.blocks])
        for place, is_rate, item, diagonal in uneven:
            whole = np.abs(mass[place]) + reach[place[0]] * np.abs(rate[place]) + 1e-300
            share = min(1.0, (np.abs(diagonal) / whole).max() * (reach[place[0]] if is_rate else 1.0))
            least = min(1.0, np.abs(item.slope).min() / (abs(item.profile(self.form.space, None)) or np.inf) + 1e-4)
            self.understates = max(self.understates, 1 / (1 - share * (1 - least)) if place[0] == place[1] else 1)
        mixing = np.array([a if unknowns[block].evolves else np.eye(stages) for block in family.blocks])
        matrix = -mixing[:, :, None, :, None] * rate[:, None, :, None]
        for stage in range(stages):
            matrix[:, stage, :, stage] += mass
        return _inverted(
            matrix.reshape(count * stages, count * stages, -1), family.idle.reshape(count, -1).repeat(stages, 0)
        )

    def _diagonal(self, family: _Family, item: Coupling) -> Array:
        """A slope that varies along one axis is taken as it is, and any other by its mean."""
        space, axis = self.form.space, item.varying[0] if len(item.varying) == 1 else None
        profile = item.profile(space, axis)
        factors = (own.diagonal(item, profile if own.axis == axis else None) for own in family.modes)
        return reduce(np.multiply.outer, factors, profile if axis is None else np.ones(())).ravel()


def _inverted(matrix: Array, is_idle: Array) -> Array:
    """Small matrices (n, n, modes), by Gauss and Jordan on all at once. The inverse is zero for the idle (n, modes)."""
    for index, idle in enumerate(is_idle):
        matrix[index, :, idle] = matrix[:, index, idle] = 0
        matrix[index, index, idle] = np.inf
    for index in range(len(matrix)):
        column, pivot = matrix[:, index].copy(), 1 / matrix[index, index]
        matrix[:, index] = 0
        matrix[index, index], column[index] = 1, 0
        matrix[index] *= pivot
        for row, factor in zip(matrix, column, strict=True):
            row -= factor * matrix[index]
    return matrix


def _signature(across: Sequence[Across]) -> bytes:
    """The same for blocks whose conditions are the same, in any order and units."""
    found = []
    for rows in (item.rows for item in across):
        units = np.take_along_axis(rows, np.abs(rows).round(9).argmax(axis=1)[:, None], 1)
        found.append(repr((rows.shape, sorted(((rows / units).round(9) + 0.0).tolist()))))
    return repr(found).encode()
