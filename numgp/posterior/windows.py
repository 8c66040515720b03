"""The latent variables of a run: a Gauss–Markov chain of standard normal vectors, one for each stretch of steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numgp.arrays import Array
from numgp.posterior.distribution import standard_normal


@dataclass(frozen=True, eq=False)
class LatentWindow:
    """The factors of some steps refer to the latents `shift + root @ ω`, where ω is standard normal.

    Both are None until observations have spoken. With a model error, `root` has further columns, for latents that all
    windows share; they then follow ω. `ids` gives the input latent that each stands for, or -1. `link` is
    the covariance of ω with the leading entries of the next window's ω; the others are independent of it.
    """

    ids: Array
    link: Array | None = None
    shift: Array | None = None
    root: Array | None = None

    @property
    def width(self) -> int:
        return self.ids.size if self.root is None else self.root.shape[1]

    def resolve(self, columns: Array) -> tuple[Array, Array]:
        """From a value and its derivatives by the leading latents, (p, 1 + r), to its mean and its factor in ω."""
        mean, factor = columns[:, 0], columns[:, 1:]
        if self.shift is None or self.root is None:
            return mean, padded(factor, self.ids.size)
        return mean + factor @ self.shift[: factor.shape[1]], factor @ self.root[: factor.shape[1]]

    @cached_property
    def renewal(self) -> Array:
        """(I - linkᵀ link)^½: the part of the next window's leading entries that this one does not decide."""
        assert self.link is not None
        values, vectors = np.linalg.eigh(np.eye(self.link.shape[1]) - self.link.T @ self.link)
        return vectors * np.sqrt(np.where(values > 1e-12, values, 0)) @ vectors.T


def padded(matrix: Array, width: int) -> Array:
    """With columns of zeros up to this width."""
    return matrix if matrix.shape[1] == width else np.hstack([matrix, np.zeros((len(matrix), width - matrix.shape[1]))])


def chained(windows: Sequence[LatentWindow], independent: list[Array], shared: Array) -> list[Array]:
    """Turn independent standard variables (n, ids) for each window into the chain's ω, followed by the shared ones."""
    for window, earlier, later in zip(windows, independent, independent[1:], strict=False):
        assert window.link is not None
        kept = later[:, : window.link.shape[1]]
        kept[:] = earlier @ window.link + kept @ window.renewal
    return [
        np.hstack([own, shared[:, : window.width - window.ids.size]])
        for window, own in zip(windows, independent, strict=True)
    ]


def draw_chain(windows: Sequence[LatentWindow], extra: int, n: int, seed: int | None) -> tuple[list[Array], Array]:
    """n draws of the chain, and of `extra` further variables, of which the leading are those that the windows share."""
    own = windows[0].ids.size
    first = standard_normal(n, own + extra, seed)
    later = [standard_normal(n, window.ids.size, [seed or 0, 1 + number]) for number, window in enumerate(windows[1:])]
    return chained(windows, [first[:, :own], *later], first[:, own:]), first[:, own:]


def input_latents(windows: Sequence[LatentWindow], draws: Sequence[Array], count: int) -> Array:
    """The input latents that go with draws of the chain, shape (n, count)."""
    latents = np.zeros((len(draws[0]), count))
    for window, omega in zip(windows, draws, strict=True):
        values = omega if window.root is None else window.shift + omega @ window.root.T
        latents[:, window.ids[window.ids >= 0]] = values[:, window.ids >= 0]
    return latents


def mean_latents(windows: Sequence[LatentWindow], count: int) -> Array:
    return input_latents(windows, [np.zeros((1, window.width)) for window in windows], count)[0]


def window_moves(windows: Sequence[LatentWindow], moves: Array) -> list[Array]:
    """For columns of moves of the input latents (count, k), those of each window's latents."""
    found, carried, with_zero = [], moves[:0], np.vstack([moves, np.zeros(moves.shape[1])])
    for window in windows:
        found.append(np.vstack([carried, with_zero[window.ids[len(carried) :]]]))
        if window.link is not None:
            carried = window.link.T @ found[-1]
    return found
