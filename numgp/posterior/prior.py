"""Independent latent functions, and the covariance of linear functionals of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import autograd.numpy as anp
import numpy as np

from numgp.arrays import Array, Orders, last_of
from numgp.gp.mixture import Normal, Regressed, Sampler
from numgp.gp.random_field import RandomField
from numgp.kernels.base import Blocks, Kernel
from numgp.kernels.waves import waves
from numgp.posterior.ansatz import Ansatz
from numgp.problem.symbols import Jet
from numgp.splines import sparse_design

Features = Callable[[Orders], Any]


@dataclass(frozen=True, eq=False)
class Process:
    """A Gaussian process on a (d, 2) box, plus a constant that is normal about `level`."""

    kernel: Kernel
    box: Array
    level: float = 0.0
    level_std: float = 0.0

    def prior_variance(self, x: Array) -> Array:
        return self.kernel.diagonal(x) + self.level_std**2

    def mean(self, x: Array, orders: Orders) -> Array:
        return np.full(len(x), 0.0 if any(orders) else self.level)

    def blocks(self, x: Array, x2: Array, paired: bool) -> Blocks:
        """(orders, orders2) -> the covariance of those derivatives: (n, m), or (n,) point by point if `paired`."""
        block = self.kernel.between(x, x2) if paired else self.kernel.blocks(x, x2)
        return lambda a, b: block(a, b) if any(a + b) else block(a, b) + self.level_std**2

    def sampler(self, normal: Normal) -> Sampler:
        """Of random waves, whose covariance is near the kernel."""
        jet = last_of(lambda x: waves(self.kernel, x))

        def draws(x: Array, orders: Orders) -> Array:
            features = np.column_stack([jet(x)(orders), np.full(len(x), 0.0 if any(orders) else self.level_std)])
            return features @ normal(features.shape[1])

        return draws


Source = Process | Regressed | RandomField
"""A latent function: a process that is yet to be conditioned, the posterior of a regression, or one on splines."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Linear functionals at p points. Each form gives p rows: the sum over its latent jets of factor (p,) times jet.

    They act on the latent functions less their prior means. `places` holds the arguments of each term.
    """

    count: int
    places: Mapping[str, Array]
    forms: tuple[Mapping[Jet, Array], ...]

    def __len__(self) -> int:
        return self.count * len(self.forms)


@dataclass(frozen=True, eq=False)
class Prior:
    """The ansatz, and what its terms call: random `sources`, or known `tables`."""

    ansatz: Ansatz
    sources: Mapping[str, Source]
    tables: Mapping[str, RandomField]

    @property
    def processes(self) -> dict[str, Process]:
        return {name: source for name, source in self.sources.items() if isinstance(source, Process)}

    def with_processes(self, processes: Mapping[str, Process]) -> Prior:
        return replace(self, sources={**self.sources, **processes})

    def with_kernels(self, kernels: Sequence[Kernel]) -> Prior:
        """With one kernel for each of the `processes`."""
        pairs = zip(self.processes.items(), kernels, strict=True)
        return self.with_processes({name: replace(process, kernel=kernel) for (name, process), kernel in pairs})

    def source_of(self, jet: Jet) -> str:
        return self.ansatz.terms[jet.name].source

    def is_random(self, jet: Jet) -> bool:
        return jet.name in self.ansatz.terms and self.source_of(jet) in self.sources

    def mean(self, jet: Jet, places: Mapping[str, Array]) -> Array:
        term, x = self.ansatz.terms[jet.name], places[jet.name]
        source, orders = self.sources.get(term.source) or self.tables[term.source], term.orders(jet)
        return _basis(source, x, orders) @ source.mean if isinstance(source, RandomField) else source.mean(x, orders)

    def covariance(self, rows: Sequence[Rows], others: Sequence[Rows] | None = None) -> Array:
        """L L'^T k between two lists of functionals, or of one with itself. Autograd differentiates it."""
        if others is not None:
            empty = [np.zeros((len(a), 0)) for a in rows]
            return _joined([[edge, *(self._block(a, b) for b in others)] for a, edge in zip(rows, empty, strict=True)])
        lower = [[self._block(a, b) for b in rows[: i + 1]] for i, a in enumerate(rows)]
        return _joined([[*line, *(below[i].T for below in lower[i + 1 :])] for i, line in enumerate(lower)])

    def variance(self, rows: Rows) -> Array:
        """The diagonal of `covariance`."""
        between = self._between(rows, rows, paired=True)
        return np.concatenate([between(form, form) for form in rows.forms])

    def _block(self, rows: Rows, others: Rows) -> Array:
        between = self._between(rows, others, paired=False)
        return _joined([[between(form, other) for other in others.forms] for form in rows.forms])

    def _between(self, rows: Rows, others: Rows, paired: bool) -> Callable[..., Array]:
        """(form, form') -> their covariance. All forms share the kernel's derivatives."""
        terms = self.ansatz.terms
        blocks = {
            (a, b): _blocks(self.sources[terms[a].source], rows.places[a], others.places[b], paired)
            for a, b in itertools.product(rows.places, others.places)
            if terms[a].source == terms[b].source and terms[a].source in self.sources
        }

        def between(form: Mapping[Jet, Array], other: Mapping[Jet, Array]) -> Array:
            parts = []
            for a, left in form.items():
                inner = [
                    blocks[a.name, b.name](terms[a.name].orders(a), terms[b.name].orders(b)) * right
                    for b, right in other.items()
                    if (a.name, b.name) in blocks
                ]
                if inner:
                    parts.append(sum(inner[1:], inner[0]) * (left if paired else left[:, None]))
            shape = (rows.count,) if paired else (rows.count, others.count)
            return sum(parts[1:], parts[0]) if parts else np.zeros(shape)

        return between

    def sampler(self, name: str, normal: Normal) -> Sampler:
        """Of a source's draws less its mean."""
        if isinstance(source := self.sources[name], RandomField):
            return lambda x, orders: _features(source, x)(orders) @ normal(source.factor.shape[1])
        return source.sampler(normal)

    def rough_draws(self, rows: Rows, samplers: Callable[[str], Sampler], n: int) -> Array:
        """The functionals (rows, n) of draws from each source's sampler."""
        draws = np.zeros((len(rows.forms), rows.count, n))
        for name, x in rows.places.items():
            term = self.ansatz.terms[name]
            if term.source in self.sources:
                own = cache(partial(samplers(term.source), x))
                for total, form in zip(draws, rows.forms, strict=True):
                    total += sum(c[:, None] * own(term.orders(jet)) for jet, c in form.items() if jet.name == name)
        return draws.reshape(-1, n)


def _basis(field: RandomField, x: Array, orders: Orders) -> Any:
    return sparse_design(field.axes, x.T, orders) if field.axes else np.ones((len(x), 1))


def _features(source: RandomField, x: Array) -> Features:
    return lambda orders: _basis(source, x, orders) @ source.factor


def _blocks(source: Source, x: Array, x2: Array, paired: bool) -> Blocks:
    if not isinstance(source, RandomField):
        return source.blocks(x, x2, paired)
    one, other = _features(source, x), _features(source, x2)
    return lambda a, b: np.sum(one(a) * other(b), axis=1) if paired else one(a) @ other(b).T


def _joined(blocks: Sequence[Sequence[Array]]) -> Array:
    lines = [line[0] if len(line) == 1 else anp.concatenate(line, axis=1) for line in blocks]
    return lines[0] if len(lines) == 1 else anp.concatenate(lines) if lines else np.zeros((0, 0))
