"""The error of steps and meshes, as further standard normal variables of a posterior."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from numgp.arrays import Array, Box, Points
from numgp.posterior.distribution import Form
from numgp.posterior.spline_trajectory import SplineTrajectory
from numgp.posterior.trajectory import BlockLayout, Trajectory, member_values, unit
from numgp.problem.symbols import TIME, Jet

# They give a mean square to a few percent.
_SAMPLES = 2000


class DiscretisationError(ABC):
    """It takes `count` variables. If it `is_linear` in them, it leaves the mean of balanced draws alone."""

    is_linear: ClassVar[bool]

    @property
    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def draw(self, batches: Sequence[Trajectory], members: Array, jet: Jet, points: Points, scores: Array) -> Array:
        """A jet in these members, each with the error that its row of scores (members, count) gives it."""

    def kept(self, times: Array) -> DiscretisationError:
        """The error for a solution that keeps only these times."""
        return self


@dataclass(frozen=True, eq=False)
class Difference(DiscretisationError):
    """The error z₀ d + Σ z_k w_k ∂_k d, where d is the difference between the values of a `reference` and of a `run`.

    So it has the shape of d, with an uncertain size, and an uncertain place along each coordinate in `shifts`. There,
    w is a quadratic in the share of an interval, given as (low, high, *coefficients). It would carry fields past
    the `limits` beyond which the equation has no meaning.
    """

    run: Trajectory
    reference: Trajectory
    shifts: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    limits: Box = field(default_factory=dict)

    is_linear: ClassVar[bool] = True

    @property
    def count(self) -> int:
        return 1 + len(self.shifts)

    def at(self, form: Form, points: Points) -> Array:
        """The factor of a form's error, shape (p, count)."""
        shifted = [self._by_block.at(self._shifted(form, points, axis), points) for axis in self.shifts]
        return np.column_stack([self.reference.mean(form, points) - self.run.mean(form, points), *shifted])

    def with_shifts(self, box: Box, periodic: Collection[str]) -> Difference:
        """With a place as uncertain as the size: together, the shifts have the mean square of d.

        They vanish on the sides and at the start, so that what is exact there stays so.
        """
        shares = np.random.default_rng(0).random((len(box), _SAMPLES))
        points = {name: low + (high - low) * own for (name, (low, high)), own in zip(box.items(), shares, strict=True)}
        if self.run.kept_only:
            points[TIME] = np.resize(self.run.times, _SAMPLES)
        shapes = {name: (0, 1, 0) if name == TIME else (1, 0, 0) if name in periodic else (0, 4, -4) for name in box}
        whole = replace(self, shifts={name: (*box[name], *np.ptp(box[name]) * np.array(shapes[name])) for name in box})
        squares = np.array(
            [np.mean(whole.at(unit(Jet(name), points), points) ** 2, 0) for name in self.run.blocks.outputs]
        )
        if not (squares := squares[squares[:, 0] > 0]).size:
            return self
        effects = dict(zip(box, np.mean(squares[:, 1:] / squares[:, :1], axis=0), strict=True))
        # Along an axis on which d hardly varies, no shift within the box can do its part. Time does what is left.
        in_space = sum(min(effect, 1) for name, effect in effects.items() if name != TIME)
        shifts = {}
        for name, (low, high, *shape) in whole.shifts.items():
            if (share := 1 - in_space if name == TIME else 1 / max(in_space, 1)) > 0:
                shifts[name] = (low, high, *(np.sqrt(share / max(effects[name], 1)) * np.array(shape)).tolist())
        return replace(self, shifts=shifts)

    def _shifted(self, form: Form, points: Points, axis: str) -> Form:
        """The form of w ∂d by Leibniz's rule, on the blocks, so that a flow stays free of divergence."""
        low, high, *coefficients = self.shifts[axis]
        shift, blocks = np.polynomial.Polynomial(coefficients, domain=(low, high), window=(0, 1)), self.run.blocks
        result: dict[Jet, Array] = {}
        for jet, factor in form.items():
            for sign, block, orders, in_time in blocks.terms(jet):
                counts = {**dict(zip(blocks.coordinates, orders, strict=True)), TIME: in_time}
                for k in range(min(counts[axis], 2) + 1):
                    by = (name for name, count in counts.items() for _ in range(count + (1 - k) * (name == axis)))
                    term = Jet(str(block)).derivative(*by)
                    part = sign * math.comb(counts[axis], k) * factor * shift.deriv(k)(points[axis])
                    result[term] = result.get(term, 0) + part
        return result

    @cached_property
    def _by_block(self) -> Difference:
        blocks = self.run.blocks
        names = [str(block) for block in range(len(blocks.uniform))]
        layout = replace(blocks, outputs=BlockLayout.plain(blocks.coordinates, names).outputs)
        assert isinstance(self.run, SplineTrajectory) and isinstance(self.reference, SplineTrajectory)
        return Difference(replace(self.run, blocks=layout), replace(self.reference, blocks=layout))

    def draw(self, batches: Sequence[Trajectory], members: Array, jet: Jet, points: Points, scores: Array) -> Array:
        return member_values(batches, members, jet, points) + scores @ self.at(unit(jet, points), points).T

    def kept(self, times: Array) -> Difference:
        run, reference = (item if item.kept_only else item.kept(times) for item in (self.run, self.reference))
        return replace(self, run=run, reference=reference)


def bounds_with(error: DiscretisationError | None, bounds: Box) -> Box:
    """Those within which draws with this error are held."""
    return {**error.limits, **bounds} if isinstance(error, Difference) else bounds
