"""Laplace's approximation, checked and corrected by importance weights.

Members are drawn from a Student distribution about each mode, and weighted by the true posterior over that proposal.
While the weights are too uneven, the proposal is fitted to them and more are drawn; all rounds are pooled, as in
adaptive multiple importance sampling. Where no such proposal fits, a surrogate of the runs makes one. The members of
the answer are picked in proportion to their weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from numgp.arrays import Array
from numgp.engines.base import Engine, Pilot, Run, Stopped
from numgp.gp.training import cholesky, whiten
from numgp.inference.laplace import Laplace
from numgp.inference.members import Members, apportioned, even_picks, normal_design, run_members
from numgp.inference.observations import Observed, residuals_of
from numgp.inference.search import mode_shares
from numgp.inference.surrogate import Surrogate, curved_directions

_ROUNDS = 4
# Above this Pareto shape of the largest weights, no number of draws can be trusted (Vehtari et al., 2024).
_WORST_SHAPE = 0.7
# The shape says nothing of the scale. It is harmless while no draw stands for more than this many members.
_HARMLESS = 3.0
# The effective sample, as a share of an ensemble, that leaves the sampling error within a fifth of that ensemble's.
EFFECTIVE = 0.7
# A surrogate has no heavy tails, and weights cannot show the parts of a ridge that it leaves out. So it is trusted only
# where it is true: at this effective share, its log density errs by less than a quarter.
_TRUE = 0.95


@dataclass(frozen=True)
class Student:
    """A `share` of a proposal, about `mean` with the lower factor `root` of its scale."""

    share: float
    mean: Array
    root: Array

    @cached_property
    def freedom(self) -> float:
        """Tails that cost about a tenth of the effective sample where the posterior is normal, in any dimension."""
        return 3.0 + 2 * self.mean.size

    def draw(self, scores: Array) -> Array:
        """Normal scores (n, latents), each moved along its radius to the same quantile of this distribution."""
        count, squares = self.mean.size, np.sum(scores**2, axis=1, keepdims=True) + 1e-300
        radii = count * special.fdtri(count, self.freedom, special.chdtr(count, squares).clip(max=1 - 1e-9))
        return self.mean + np.sqrt(radii / squares) * scores @ self.root.T

    def log_density(self, rows: Array) -> Array:
        """With its share, and without the factor of a standard normal density."""
        squares = np.sum(whiten(self.root, (rows - self.mean).T) ** 2, axis=0)
        scale = np.log(self.share) - np.log(self.root.diagonal()).sum()
        half, count = self.freedom / 2, self.mean.size
        scale += special.gammaln(half + count / 2) - special.gammaln(half) - count / 2 * np.log(half)
        return scale - (self.freedom + self.mean.size) / 2 * np.log1p(squares / self.freedom)

    def fitted(self, rows: Array, weights: Array) -> Student:
        """To weighted rows. The present moments count as one draw for each latent, which keeps every direction open."""
        share = weights.sum() + 1e-300
        effective = share**2 / (weights @ weights + 1e-300)
        trust = effective / (effective + self.mean.size + 1)
        mean = self.mean + trust * (weights @ rows / share - self.mean)
        spread = (rows - mean).T * weights @ (rows - mean) / share
        return Student(max(share, 1e-3), mean, cholesky(trust * spread + (1 - trust) * self.root @ self.root.T))


@dataclass(frozen=True)
class Weighted:
    """The `members` picked from so many `draws`, with the `effective` sample of their weights.

    If any weight is large, `shape` is the Pareto shape of the largest. Their sum may give the `log_evidence`.
    """

    members: Members
    residuals: Array
    draws: int
    effective: float
    shape: float | None
    log_evidence: float | None = None


@dataclass(frozen=True)
class Draws:
    """Rows of latents, with the `outcomes` of their runs and those runs' `residuals`."""

    rows: Array
    outcomes: Sequence[Run | Stopped]
    residuals: Array

    def __add__(self, other: Draws) -> Draws:
        rows, residuals = np.vstack([self.rows, other.rows]), np.vstack([self.residuals, other.residuals])
        return Draws(rows, [*self.outcomes, *other.outcomes], residuals)


@dataclass(frozen=True)
class Weighting:
    """Draws members of the true posterior about these `modes`, on the resolution of the `pilot`."""

    engine: Engine
    modes: Sequence[Laplace]
    pilot: Pilot
    rng: np.random.Generator
    executor: Executor | None

    def members(self) -> Weighted | None:
        """None if the weights stay too uneven."""
        found = self._from_students()
        return self._from_surrogate(found) if isinstance(found, Draws) else found

    def _from_students(self) -> Weighted | Draws:
        """The members, or else all that was drawn in vain."""
        size, count = self.engine.ensemble_size, self.modes[0].run.inputs.count
        proposal = [
            Student(share, *mode.normal) for share, mode in zip(mode_shares(self.modes), self.modes, strict=True)
        ]
        pool, used = self._run(np.empty((0, count))), list[Student]()
        for done in range(1, _ROUNDS + 1):
            counts = apportioned(np.array([item.share for item in proposal]), size)
            drawn = [replace(item, share=share) for item, share in zip(proposal, counts, strict=True) if share]
            pool += self._run(np.vstack([item.draw(normal_design(int(item.share), count, self.rng)) for item in drawn]))
            used += drawn
            logs = self._log_weights(pool, special.logsumexp([item.log_density(pool.rows) for item in used], axis=0))
            if weighted := self._resample(pool, weights := self._weights(pool, logs), len(pool.rows)):
                return replace(weighted, log_evidence=special.logsumexp(logs) - self.modes[0].constant)
            if effective_sample(weights) * _ROUNDS / done < EFFECTIVE * size:
                break
            owners = special.softmax([item.log_density(pool.rows) for item in proposal], axis=0)
            proposal = [item.fitted(pool.rows, weights * own) for item, own in zip(proposal, owners, strict=True)]
        return pool

    def _from_surrogate(self, pool: Draws) -> Weighted | None:
        size, inputs = self.engine.ensemble_size, self.modes[0].run.inputs
        # A surrogate holds the noise fixed.
        if self.modes[0].loose_noises or not (curved := curved_directions(self.modes[0])).size:
            return None
        pool += self._run(
            inputs.nominal + (normal_design(size // 2, len(curved), self.rng) - curved @ inputs.nominal) @ curved
        )
        for remaining in reversed(range(_ROUNDS)):
            if not (is_whole := np.isfinite(pool.residuals).all(axis=1)).any():
                break
            surrogate = Surrogate.fitted(self.modes[0], pool.rows[is_whole], pool.residuals[is_whole], self.rng)
            rows, proposal = surrogate.draw(size, self.rng)
            pool += (draws := self._run(rows))
            weights = self._weights(draws, self._log_weights(draws, proposal))
            if (share := effective_sample(weights) / size) >= _TRUE:
                return self._resample(draws, weights, len(pool.rows))
            # A further round seldom more than doubles it.
            if share * 2**remaining < _TRUE:
                break
        return None

    def _run(self, rows: Array) -> Draws:
        best = self.modes[0]
        members = run_members(self.engine, best.run.inputs.at(rows), Pilot(self.pilot.resolution), self.executor)
        residuals = [_residuals(best.evidence.sets, outcome) for outcome in members.outcomes]
        return Draws(rows, members.outcomes, np.reshape(residuals, (len(rows), best.noise.size)))

    def _log_weights(self, draws: Draws, log_proposal: Array) -> Array:
        logs = -self.modes[0].misfits(draws.rows, draws.residuals) / 2 - log_proposal
        return np.where(np.isfinite(logs), logs, -np.inf)

    def _weights(self, draws: Draws, logs: Array) -> Array:
        """From their logarithms with the noises at their mode, where the evidence has them."""
        if self.modes[0].loose_noises:
            logs = logs + self.modes[0].log_noise_factors(np.nan_to_num(draws.residuals))
        return np.nan_to_num(special.softmax(logs))

    def _resample(self, draws: Draws, weights: Array, runs: int) -> Weighted | None:
        size, effective = self.engine.ensemble_size, effective_sample(weights)
        if effective < EFFECTIVE * size:
            return None
        shape = pareto_shape(weights) if weights.max() * size > _HARMLESS else None
        if shape is not None and shape > _WORST_SHAPE:
            return None
        picks = self.rng.permutation(even_picks(draws.rows, weights, size))
        inputs, outcomes = self.modes[0].run.inputs.at(draws.rows[picks]), [draws.outcomes[pick] for pick in picks]
        return Weighted(Members(inputs, self.pilot, outcomes), draws.residuals[picks], runs, effective, shape)


def pareto_shape(weights: Array) -> float:
    """That of a generalised Pareto distribution fitted to the 3√n largest weights. From ½ on they have no variance."""
    from scipy.stats import genpareto

    edge, *tail = np.sort(weights)[-1 - min(weights.size // 5, int(3 * np.sqrt(weights.size))) :]
    excess = np.array(tail) - edge
    return float(genpareto.fit(excess / excess.mean(), floc=0)[0]) if excess.any() else -np.inf


def effective_sample(weights: Array) -> float:
    return float(weights.sum() / (weights @ weights + 1e-300))


def _residuals(sets: Sequence[Observed], outcome: Run | Stopped) -> Array:
    """NaN, and so no weight, for a member that cannot have given the readings: it stops before the last of them."""
    if isinstance(outcome, Run):
        return residuals_of(sets, outcome)
    return residuals_of(sets, outcome.run if outcome.time >= max(item.last_time for item in sets) else None)
