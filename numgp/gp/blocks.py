"""The likelihood of more readings than can be factorised at each step of training."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.gp.compression import MOST_ROWS
from numgp.gp.dense import Noise
from numgp.gp.function_model import FunctionModel
from numgp.gp.gaussian_model import GaussianModel
from numgp.gp.training import best_starts

_BLOCK = 200  # readings at most: a factorisation then takes about as long as making the matrix
_SCATTERED = 100  # readings that carry the long scales from block to block
_SCANNED = 4  # blocks, which are enough to rank the starts
_STARTS = 4


@dataclass(frozen=True, eq=False)
class BlockModel(GaussianModel):
    """p(y) ≈ p(y₀) Π p(y_b | y₀), for scattered readings y₀ and blocks y_b of neighbours, as in Vecchia's method.

    Every reading counts once. The blocks see the finest scales, and y₀ the longest.
    """

    parts: tuple[GaussianModel, ...]
    x: Array

    @classmethod
    def of(cls, model: GaussianModel, x: Array, part: Callable[[Array, Array], GaussianModel]) -> BlockModel:
        """For readings at the places x (n, d). `part(given, own)` is the model of some rows given others."""
        scattered, rest = np.split(np.random.default_rng(0).permutation(len(x)), [_SCATTERED])
        widths = np.ptp(x, axis=0)
        blocks = _halved(x / np.where(widths > 0, widths, 1), rest)
        parts = (part(scattered[:0], scattered), *(part(scattered, block) for block in blocks))
        return cls(model.kernels, model.hyperprior, parts, x)

    @property
    def rows(self) -> int:
        return len(self.x)

    def likelihood(self, theta: Array) -> Any:
        return sum(part.likelihood(theta) for part in self.parts)

    def likelihoods(self, thetas: Array) -> Array:
        return np.sum([part.likelihoods(thetas) for part in self.parts], axis=0)

    def scan(self) -> list[Array]:
        some, prior = replace(self, parts=self.parts[:: max(len(self.parts) // _SCANNED, 1)]), self.hyperprior
        prior = prior.starting_at(best_starts(some.likelihoods, prior, prior.period_scan())[0])
        rungs = np.log2(self.rows) / self.x.shape[1]
        return best_starts(some.likelihoods, prior, prior.scan(rungs), _STARTS)


def for_training(model: FunctionModel) -> GaussianModel:
    """The model itself, or in blocks if it has too many rows and they are values of the function."""
    is_plain = model.mix is None and not model.given and len(model.functionals.sites) == 1
    if not is_plain or model.rows <= MOST_ROWS:
        return model
    ((orders, x),) = model.functionals.sites.items()

    def part(given: Array, own: Array) -> FunctionModel:
        rows = np.append(given, own)
        functionals = replace(model.functionals, sites={orders: x[rows]})
        noise = Noise(model.noise.known[rows], model.noise.shares[rows])
        return replace(model, functionals=functionals, values=model.values[rows], noise=noise, given=len(given))

    return BlockModel.of(model, x, part)


def _halved(x: Array, rows: Array) -> list[Array]:
    """The rows in blocks, by halving along the widest axis."""
    if len(rows) <= _BLOCK:
        return [rows]
    ordered = rows[np.argsort(x[rows, np.argmax(np.ptp(x[rows], axis=0))])]
    return [block for half in np.array_split(ordered, 2) for block in _halved(x, half)]
