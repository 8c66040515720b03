"""Laplace's approximation, checked and corrected by importance weights.

Members are drawn from a Student distribution about each mode, and weighted by the true posterior over that proposal.
While the weights are too uneven, the proposal is fitted to them and more are drawn; all rounds are pooled, as in
adaptive multiple importance sampling. The members of the answer are then picked in proportion to their weights.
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
from numgp.errors import InputError
from numgp.gp.training import cholesky, whiten
from numgp.inference.laplace import Laplace
from numgp.inference.members import Members, normal_design, run_members
from numgp.inference.observations import compare
from numgp.inference.search import mode_shares

_ROUNDS = 4
# Above this Pareto shape of the largest weights, no number of draws can be trusted (Vehtari et al., 2024).
_WORST_SHAPE = 0.7
# The shape says nothing of the scale. Weights up to this many times their mean are harmless whatever it is.
_HARMLESS = 3.0
# The effective sample, as a share of an ensemble, that leaves the sampling error within a fifth of that ensemble's.
_EFFECTIVE = 0.7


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
        """With its share, and up to a constant that depends on the dimension alone."""
        squares = np.sum(whiten(self.root, (rows - self.mean).T) ** 2, axis=0)
        scale = np.log(self.share) - np.log(self.root.diagonal()).sum()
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
    """The `members` picked from so many `draws`, whose weights had this `effective` sample and Pareto `shape`."""

    members: Members
    residuals: Array
    draws: int
    effective: float
    shape: float


def weighted_members(
    engine: Engine, modes: Sequence[Laplace], pilot: Pilot, seed: int, executor: Executor | None
) -> Weighted | None:
    """Members of the true posterior, or None if the weights stay too uneven."""
    best, size, rng = modes[0], engine.ensemble_size, np.random.default_rng(seed)
    inputs, outcomes, residuals = best.run.inputs, list[Run | Stopped](), list[Array]()
    proposal = [Student(share, *mode.normal) for share, mode in zip(mode_shares(modes), modes, strict=True)]
    rows, used = np.empty((0, inputs.count)), list[Student]()
    for done in range(1, _ROUNDS + 1):
        counts = apportioned(np.array([item.share for item in proposal]), size)
        drawn = [replace(item, share=count) for item, count in zip(proposal, counts, strict=True) if count]
        more = np.vstack([item.draw(normal_design(int(item.share), inputs.count, rng)) for item in drawn])
        added = run_members(engine, inputs.at(more), Pilot(pilot.resolution), executor).outcomes
        rows, used, outcomes = np.vstack([rows, more]), used + drawn, [*outcomes, *added]
        residuals += [_residuals(best, outcome) for outcome in added]
        logs = -best.misfits(rows, np.array(residuals)) / 2
        logs -= special.logsumexp([item.log_density(rows) for item in used], axis=0)
        if not np.isfinite(logs).any():
            return None
        weights = special.softmax(np.nan_to_num(logs, nan=-np.inf))
        effective, shape = float(1 / (weights @ weights)), pareto_shape(weights)
        if effective >= _EFFECTIVE * size and (shape < _WORST_SHAPE or weights.max() * weights.size < _HARMLESS):
            # In their order along the widest direction, the picks keep the even spread of the draws.
            centred = rows - weights @ rows
            order = np.argsort(rows @ np.linalg.eigh(centred.T * weights @ centred)[1][:, -1])
            picks = rng.permutation(order.repeat(apportioned(weights[order], size)))
            members = Members(inputs.at(rows[picks]), pilot, [outcomes[pick] for pick in picks])
            return Weighted(members, np.array(residuals)[picks], len(rows), effective, shape)
        if done > 1 and effective * (_ROUNDS - 1) / (done - 1) < _EFFECTIVE * size:
            break
        owners = special.softmax([item.log_density(rows) for item in proposal], axis=0)
        proposal = [item.fitted(rows, weights * own) for item, own in zip(proposal, owners, strict=True)]
    return None


def pareto_shape(weights: Array) -> float:
    """That of a generalised Pareto distribution fitted to the 3√n largest weights. From ½ on they have no variance."""
    from scipy.stats import genpareto

    edge, *tail = np.sort(weights)[-1 - min(weights.size // 5, int(3 * np.sqrt(weights.size))) :]
    excess = np.array(tail) - edge
    return float(genpareto.fit(excess / excess.mean(), floc=0)[0]) if excess.any() else -np.inf


def apportioned(shares: Array, total: int) -> Array:
    """Whole numbers with this total, of which every running sum is the nearest to that of the shares."""
    return np.diff(np.round(total * np.cumsum(shares) / shares.sum()), prepend=0).astype(int)


def _residuals(mode: Laplace, outcome: Run | Stopped) -> Array:
    """NaN, and so no weight, for a member that cannot have given the readings: it stops before the last of them."""
    sets, none = mode.evidence.sets, np.full(mode.noise.size, np.nan)
    run = outcome.run if isinstance(outcome, Stopped) else outcome
    if run is None or (run is not outcome and run.trajectory.times[-1] < max(item.last_time for item in sets)):
        return none
    try:
        return np.concatenate([item.residuals for item in compare(sets, run)])
    except InputError:
        return none
