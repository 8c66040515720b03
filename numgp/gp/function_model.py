"""The model of one function that is read through its derivatives, and its training."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.gp.blocks import Blocks, Level, Table, levels
from numgp.gp.compression import Summary
from numgp.gp.gaussian_model import FEW_ROWS, GaussianModel
from numgp.gp.sites import Sites
from numgp.gp.training import Mode, best_starts, by_scoring, with_best_periods
from numgp.threads import in_parallel

_ENTRIES = 100_000  # of the covariances in one likelihood of the search, which then takes a few milliseconds
_SMALLEST = 64, 100  # rows of a block, on one axis and on more: smaller ones would misjudge the long scales
_KEPT = 6_000_000  # entries whose places are kept between likelihoods, in about 200 MB


def as_table(conditions: Sequence[Summary], readings: Sequence[Summary], box: Array, trend_std: Array) -> Table:
    parts = [*conditions, *readings]
    kinds, learned = sorted({orders for part in parts for orders in part.terms}), [p for p in parts if p.learned]
    terms = {by: np.concatenate([part.terms.get(by, np.zeros(len(part.values))) for part in parts]) for by in kinds}
    values = np.concatenate([part.values for part in parts])
    shares = [np.concatenate([part.variance * (part is owner) for part in parts]) for owner in learned]
    return Table(
        Sites(box, np.vstack([part.points for part in parts]), terms, trend_std),
        values,
        np.concatenate([part.variance * (not part.learned) for part in parts]),
        np.reshape(shares, (len(learned), len(values))).T,
        np.array([part.leftover for part in learned]),
        np.array([part.misfit for part in learned]),
        sum(len(part.values) for part in conditions),
    )


@dataclass(frozen=True, eq=False)
class Sample:
    """Some of the blocks of a table. The blocks of each level stand for `weights` times as many."""

    table: Table
    levels: Sequence[Level]
    weights: Sequence[float]

    @classmethod
    def of(cls, table: Table) -> Sample:
        """All blocks. They are as large as keeps the cost of a likelihood near that of `_ENTRIES`."""
        count = len(table.values) - table.given
        size = max(_ENTRIES // (2 * count + 1), _SMALLEST[len(table.sites.box) > 1])
        found = levels(table, count if count**2 <= _ENTRIES / 1.5 else size)
        return cls(table, found, [1.0] * len(found))

    @property
    def entries(self) -> int:
        return sum(level.rows.size * level.rows.shape[1] for level in self.levels)

    def thinned(self, entries: float, weighted: bool = False) -> Sample:
        """With about so many entries, shared evenly among the levels."""
        if self.entries <= 1.3 * entries:
            return self
        counts, size = np.array([len(level.rows) for level in self.levels]), self.levels[-1].rows.shape[1]
        limits = np.arange(1, counts.max() + 1)
        most = max(np.searchsorted(np.minimum(counts, limits[:, None]).sum(axis=1), entries / size**2), 1)
        kept = [level.thinned(most) for level in self.levels]
        return Sample(self.table, kept, np.maximum(counts / most, 1) if weighted else self.weights)

    @cached_property
    def parts(self) -> list[tuple[float, Blocks]]:
        alike: dict[tuple[float, int], list[Level]] = {}
        for weight, level in zip(self.weights, self.levels, strict=True):
            alike.setdefault((weight, level.rows.shape[1]), []).append(level)
        joined = {
            key: Level(*map(np.vstack, zip(*((level.rows, level.own) for level in group), strict=True)))
            for key, group in alike.items()
        }
        return [(weight, part) for (weight, _), level in joined.items() for part in level.parts(self.table)]

    @cached_property
    def for_search(self) -> Sample:
        return self.thinned(_ENTRIES)

    @cached_property
    def for_glances(self) -> Sample:
        return self.thinned(_ENTRIES / 5)


@dataclass(frozen=True, eq=False)
class FunctionModel(GaussianModel):
    """One kernel for the rows of a table. The likelihood is that of the blocks in the search's part of the `sample`."""

    sample: Sample

    @property
    def table(self) -> Table:
        return self.sample.table

    @property
    def rows(self) -> int:
        return len(self.table.values)

    def likelihood(self, theta: Array) -> float:
        return float(self.likelihoods(theta[None])[0])

    def likelihoods(self, thetas: Array) -> Array:
        return self._likelihoods(self.sample.for_search, thetas)

    def scan(self) -> Array:
        """Length scales down to the spacing of the rows, with much and little noise unless the leftover tell it."""
        prior, table = with_best_periods(self._glance, self.hyperprior), self.table
        rungs = np.log2(self.rows) / len(table.sites.box)
        if not (len(table.leftover) and table.leftover.all()):
            return prior.scan(rungs)
        log_noise = np.log(table.misfit / table.leftover + 1e-200) / 2
        return prior.starting_at(np.append(prior.start[: self.kernel_parameters], log_noise)).scan(rungs, noises=[1])

    def _glance(self, thetas: Array) -> Array:
        """`likelihoods` by a few blocks."""
        return self._likelihoods(self.sample.for_glances, thetas)

    def train(self, starts: Iterable[Array] | None = None, bar: float = math.inf) -> Mode:
        """The mode, or what has been reached when there is no prospect of a score below the `bar`."""
        runs = 2 if starts is None and self.rows <= FEW_ROWS else 1
        chosen = best_starts(self._glance, self.hyperprior, self.scan() if starts is None else starts, runs)
        evaluate = partial(self._information, self.sample.for_search)
        modes = (
            by_scoring(evaluate, self.hyperprior, start, 0.05 + min(self.rows, 2000) / 8000, bar) for start in chosen
        )
        return min(modes, key=lambda mode: mode.score)

    def polished(self, mode: Mode) -> Mode:
        """The mode given all rows, from that of the search. A weighted sample leads the way, so that all rows are
        seldom needed twice. The likelihood grows with the rows, and so does the gain that is worth another step."""
        if self.sample.for_search is self.sample or not len(mode.theta):
            return mode
        for sample in dict.fromkeys([self.sample.thinned(10 * _ENTRIES, weighted=True), self.sample]):
            mode = by_scoring(partial(self._information, sample), self.hyperprior, mode.theta, self.rows / 300)
        return mode

    def _likelihoods(self, sample: Sample, thetas: Array) -> Array:
        log_noises, table = thetas[:, self.kernel_parameters :], self.table
        leftover = log_noises @ table.leftover + np.exp(-2 * log_noises) @ table.misfit / 2
        return leftover + sum(weight * part.likelihoods(self.kernels[0], thetas) for weight, part in sample.parts)

    def _information(self, sample: Sample, theta: Array) -> tuple[float, Array, Array]:
        is_free, is_large = np.ptp(self.hyperprior.bounds, axis=1) > 0, sample.entries > _KEPT

        def of(weight: float, part: Blocks) -> list[Any]:
            found = (replace(part) if is_large else part).information(self.kernels[0], theta, is_free)
            return [weight * each for each in found]

        tasks = [partial(of, *each) for each in sample.parts]
        results = in_parallel(tasks) if is_large else (task() for task in tasks)
        score, slope, information = (np.sum(each, axis=0) for each in zip(*results, strict=True))
        noises, table = np.arange(self.kernel_parameters, len(theta)), self.table
        squares = np.exp(-2 * theta[noises]) * table.misfit
        slope[noises] += table.leftover - squares
        information[noises, noises] += table.leftover + squares
        return score + theta[noises] @ table.leftover + squares.sum() / 2, slope, information
