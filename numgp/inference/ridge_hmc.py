"""Hamiltonian Monte Carlo that follows a thin, curved ridge or a funnel, in steps that do not shrink with the noise.

With residuals r in units of the noise, the posterior is exp(-|F|²/2) for F(z) = (z, r(z)): a standard normal on the
surface that F sweeps out. However sharply the posterior bends in z, that surface bends gently. So the chains move on
it, and Newton's method brings each step back to it, as in the RATTLE integrator. The surface has the metric
G = I + JᵀJ, and the density on it the further factor det(G)^(-1/2). The gradient of that factor would take second
derivatives, so a regression from warm-up stands in for it along the way. The Metropolis test has the factor itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy.linalg

from numgp.arrays import Array
from numgp.errors import SolverError
from numgp.inference.hmc import CHAINS, MOST_STEPS, Batch, Chains, Move, run_chains

# A step that misses its aim by this share of its length along one axis errs by less than the chains' sampling error.
_ON_SURFACE = 0.03
# Newton's method takes two to four rounds for a step that is short enough.
_ROUNDS = 8
# In prior standard deviations: short beside the bends of a posterior, and long beside the error of a run.
_DIFFERENCE = 0.01


class LeastSquares(Protocol):
    """A posterior of latents z and log noises, which is exp(-(|z|² + |r|²)/2) in z."""

    def misses(self, latents: Array) -> Array | None:
        """The residuals, and beside them their derivatives, shape (readings, 1 + latents). None if there are none."""

    def whitened(self, misses: Array, logs: Array) -> Array:
        """Those in units of the noise."""

    def drawn_logs(self, residuals: Array, rng: np.random.Generator) -> Array:
        """A draw of the log noises, given the residuals."""


@dataclass(frozen=True)
class _Point:
    latents: Array
    logs: Array
    misses: Array
    white: Array

    @property
    def position(self) -> Array:
        return np.append(self.latents, self.logs)

    @property
    def jacobian(self) -> Array:
        return self.white[:, 1:]

    @cached_property
    def root(self) -> Array:
        """The lower factor of G. A QR factorisation keeps the I, which JᵀJ may exceed by more than rounding."""
        return np.transpose(np.linalg.qr(np.vstack([self.jacobian, np.eye(self.latents.size)]), mode="r"))

    @property
    def log_volume(self) -> float:
        """log det(G) / 2."""
        return float(np.log(np.abs(self.root.diagonal())).sum())

    def secant(self, other: _Point) -> Array:
        """The change in the latents, and last that in the log volume."""
        return np.append(other.latents - self.latents, other.log_volume - self.log_volume)

    def chord(self, other: _Point) -> Array:
        """From here to another point of the surface, projected on the tangent here."""
        return other.latents - self.latents + (other.white[:, 0] - self.white[:, 0]) @ self.jacobian

    def square(self, momentum: Array) -> float:
        """pᵀG⁻¹p."""
        white = scipy.linalg.blas.dtrsv(self.root, momentum, lower=True)
        return float(white @ white)

    def energy(self, momentum: Array) -> float:
        """Without the determinant."""
        return float(self.latents @ self.latents + self.white[:, 0] @ self.white[:, 0] + self.square(momentum)) / 2


@dataclass(frozen=True)
class _Ridge:
    """`slope` stands for the gradient of log det(G) / 2."""

    target: LeastSquares
    slope: Array

    def at(self, latents: Array, logs: Array) -> _Point | None:
        misses = self.target.misses(latents)
        return None if misses is None else _Point(latents, logs, misses, self.target.whitened(misses, logs))

    def move(self, start: _Point, step_size: float, rng: np.random.Generator) -> Move:
        """Kicks of tan(a/2) about a drift of sin(a) turn by the angle a, exactly so where the surface is flat."""
        if (logs := self.target.drawn_logs(start.misses[:, 0], rng)).size:
            start = replace(start, logs=logs, white=self.target.whitened(start.misses, logs))
        # Where the surface bends most, only a shorter step than the usual one can follow it.
        duration, step_size = np.pi / 2 * rng.uniform(0.5, 1.5), step_size * rng.uniform(0.5, 1)
        steps = math.ceil(duration / step_size)
        kick, drift = math.tan(duration / steps / 2), math.sin(duration / steps)
        momentum = start.root @ rng.standard_normal(start.latents.size)
        energy, path, tried = start.energy(momentum), [start], list[Array]()
        for _ in range(min(steps, MOST_STEPS)):
            if not (point := self._end_of_chord(path[-1], drift * (momentum - kick * self._force(path[-1])), tried)):
                return Move(start, start.secant(path[-1]), 0.0, True, len(tried))
            momentum = -point.chord(path[-1]) / drift - kick * self._force(point)
            path.append(point)
        end, secant = path[-1], start.secant(path[-1])
        error = end.energy(momentum) - energy
        # No shorter step would mend the regression, so the step is judged without its error.
        acceptance = math.exp(-np.clip(error + self.slope @ secant[:-1], 0, 100))
        if not error + secant[-1] < rng.standard_exponential():
            return Move(start, secant, acceptance, False, len(tried))
        # Newton's method may find another point on the way back, or none. The move would then not be reversible.
        for after, before in zip(path[1:], path, strict=False):
            if self._end_of_chord(after, after.chord(before), tried, before) is not before:
                return Move(start, secant, 0.0, True, len(tried))
        return Move(end, secant, acceptance, False, len(tried))

    def renewed(self, batches: Sequence[Batch], step_size: float) -> tuple[_Ridge, float]:
        """The slope that fits the trajectories, rejected ones too. The present one counts as one in each direction."""
        secants = np.vstack([batch.notes for batch in batches])
        moves, left = secants[:, :-1], secants @ np.append(-self.slope, 1)
        change = np.linalg.solve(moves.T @ moves + np.eye(self.slope.size), left @ moves)
        return replace(self, slope=self.slope + change), step_size

    def _force(self, point: _Point) -> Array:
        return point.latents + point.white[:, 0] @ point.jacobian + self.slope

    def _end_of_chord(
        self, start: _Point, chord: Array, tried: list[Array], known: _Point | None = None
    ) -> _Point | None:
        """The point at the end of a chord, by Newton's method, which stops where it leads to a `known` one.

        It adds the latents that it has `tried` to that list.
        """
        point, identity, miss = start, np.eye(chord.size), chord
        for _ in range(_ROUNDS):
            try:
                latents = point.latents + np.linalg.solve(identity + start.jacobian.T @ point.jacobian, miss)
            except np.linalg.LinAlgError:
                return None
            if known and np.linalg.norm((latents - known.latents) @ known.root) < 1:
                return known
            tried.append(latents)
            if not (found := self.at(latents, start.logs)):
                return None
            point, miss = found, chord - start.chord(found)
            if start.square(miss) < _ON_SURFACE**2 * start.square(chord) / chord.size:
                return point
        return None


def sample_ridge(target: LeastSquares, mode: Array, *, rng: int, **options: Any) -> Chains:
    """Chains of the latents and the log noises, from the latents of a `mode`. The `options` are `run_chains`'."""
    generator, ridge = np.random.default_rng(rng), _Ridge(target, np.zeros(mode.size))
    if (misses := target.misses(mode)) is None:
        raise SolverError("HMC cannot start: the readings cannot be predicted at the mode")
    logs = target.drawn_logs(misses[:, 0], generator)
    start = _Point(mode, logs, misses, target.whitened(misses, logs))
    beside = (ridge.at(mode + move, logs) or start for move in _DIFFERENCE * np.eye(mode.size))
    slope = np.array([point.log_volume - start.log_volume for point in beside]) / _DIFFERENCE
    return run_chains(replace(ridge, slope=slope), [start] * CHAINS, 0.5, 1 + mode.size, generator, **options)
