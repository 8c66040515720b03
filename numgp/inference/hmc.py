"""Hamiltonian Monte Carlo for densities whose gradient is expensive.

In coordinates where the target is nearly a standard normal, that normal's own flow is a rotation, which is followed
exactly; only the rest of the gradient kicks the momentum (the split HMC of Shahbaba, Lan, Johnson and Neal, 2014). A
quarter turn then gives an independent draw for one gradient. Warm-up looks for those coordinates, starting from the
Laplace approximation. The chains run in batches, each a pure function of its seed, and pool what they have learned
between batches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError, SolverError
from numgp.inference.diagnostics import effective_sample_size, split_r_hat
from numgp.threads import in_parallel

LogDensity = Callable[[Array], tuple[float, Array]]
"""Position (dim,) to the log density, up to a constant, and its gradient (dim,)."""

CHAINS = 4
WARMUP_SHARES = (0.1, 0.15, 0.2, 0.3, 0.25)
"""The windows of warm-up. The dynamics are renewed after each but the last, which tunes only the step."""
TARGET_ACCEPTANCE = 0.85
LARGEST_STEP = 2.4  # the longest trajectory of a normal target; near half a turn, kicks would add up
MOST_STEPS = 64
MOST_BATCHES = 30
DIVERGENT_ENERGY = 1000.0
GOOD_R_HAT, WORST_R_HAT = 1.02, 1.05


@dataclass(frozen=True)
class Chains:
    """Draws after warm-up, and how far to trust them."""

    draws: Array  # (chains, draws, dim)
    r_hat: Array  # (dim,), rank-normalised and split
    ess: Array  # (dim,), the bulk effective sample size
    divergences: int  # trajectories after warm-up that blew up or met a non-finite density
    gradients: int  # all evaluations, warm-up included


class Move(NamedTuple):
    """One trajectory: the chain's next point, a `note` from which the dynamics learn, the acceptance by which the
    step is judged, and the gradients used."""

    point: Any
    note: Array
    acceptance: float
    diverged: bool
    cost: int


@dataclass(frozen=True)
class Batch:
    """A stretch of one chain."""

    positions: Array
    notes: Array
    last: Any
    step_size: float
    divergences: int
    gradients: int


class Dynamics(Protocol):
    """How a chain moves between points of its own kind, each of which has a `position`."""

    def move(self, start: Any, step_size: float, rng: np.random.Generator) -> Move: ...

    def renewed(self, batches: Sequence[Batch], step_size: float) -> tuple[Dynamics, float]:
        """Fitted to a window of warm-up, with the step to go on from."""


@dataclass(frozen=True)
class _Point:
    position: Array
    log_density: float
    gradient: Array

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.log_density) and np.isfinite(self.gradient).all())


@dataclass(frozen=True)
class _Split:
    target: LogDensity
    centre: Array  # (dim,), of the normal whose flow is followed
    factor: Array  # (dim, dim); its covariance, and the inverse mass matrix, is factor @ factor.T
    duration: float = np.pi / 2

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.factor)

    def move(self, start: _Point, step_size: float, rng: np.random.Generator) -> Move:
        """One trajectory and its Metropolis test."""
        duration = self.duration * rng.uniform(0.5, 1.5)  # a fixed length could resonate with some direction
        steps = int(np.ceil(duration / step_size))
        angle, white = duration / steps, self.inverse @ (start.position - self.centre)
        cosine, sine = math.cos(angle), math.sin(angle)
        momentum = rng.standard_normal(start.position.size)
        start_energy = momentum @ momentum / 2 - start.log_density
        point, acceptance = start, 0.0
        for cost in range(1, min(steps, MOST_STEPS) + 1):
            momentum += angle / 2 * (point.gradient @ self.factor + white)
            white, momentum = cosine * white + sine * momentum, cosine * momentum - sine * white
            point = _evaluate(self.target, self.centre + self.factor @ white)
            if not point.finite:
                # No step size avoids the edge of the support, so the step is judged by the way there.
                return Move(start, start.gradient, acceptance, True, cost)
            with np.errstate(over="ignore", invalid="ignore"):
                momentum += angle / 2 * (point.gradient @ self.factor + white)
                energy_error = momentum @ momentum / 2 - point.log_density - start_energy
            if not energy_error < DIVERGENT_ENERGY:
                return Move(start, start.gradient, 0.0, True, cost)
            acceptance = float(np.exp(-np.clip(energy_error, 0, 100)))
        point = point if rng.random() < acceptance else start
        return Move(point, point.gradient, acceptance, False, cost)

    def renewed(self, batches: Sequence[Batch], step_size: float) -> tuple[_Split, float]:
        """Renew the inverse mass matrix S from S cov(gradients) S = cov(positions), and the duration to suit it.

        For a normal target this S is exact from any dim + 1 points, long before the chains have explored it. Both
        covariances lean slightly towards the current S, which so survives in directions that no chain has tried.
        """
        positions = np.vstack([batch.positions for batch in batches])
        count, dim = positions.shape
        middle = positions.mean(axis=0)
        positions = self.inverse @ (positions - middle).T
        gradients = np.vstack([batch.notes for batch in batches]) @ self.factor
        lean = 0.01 * np.eye(dim)
        spread = (positions @ positions.T + lean) / count
        if sum(batch.divergences for batch in batches) > count / 10:
            # Gradients do not see an edge.
            change = _power((count * spread + dim * np.eye(dim)) / (count + dim), 0.5)
        else:
            root = _power(spread, 0.5)
            curvature = np.cov(gradients.T, bias=True) + lean / count
            change = root @ _power(root @ curvature @ root, -0.25)
        # A target that is not normal stays wider than 1 somewhere; sampling alone would show the width `chance`.
        widest = np.linalg.norm(np.linalg.solve(change, positions), 2) / np.sqrt(count)
        chance = 1 + np.sqrt(dim / count)
        step_size = min(step_size / np.linalg.svd(change, compute_uv=False)[-1], LARGEST_STEP)
        # For a normal target, a Newton step from the mean of any points leads to its centre.
        centre = middle + self.factor @ change @ change.T @ gradients.mean(axis=0)
        return _Split(self.target, centre, self.factor @ change, np.pi / 2 * max(1, widest / chance)), step_size


def sample_hmc(
    log_density_and_gradient: LogDensity,
    mode: Array,
    covariance: Array,
    *,
    rng: np.random.Generator | int,
    chains: int = CHAINS,
    **options: Any,
) -> Chains:
    """Sample a density, given its `mode` (dim,) and a guess of its `covariance` (dim, dim).

    A non-finite density or gradient rejects its trajectory. The `options` are those of `run_chains`.
    """
    generator = np.random.default_rng(rng)
    split = _Split(log_density_and_gradient, np.asarray(mode, float), _covariance_factor(covariance))
    points, gradients = _starts(split.target, split.centre, split.factor, chains, generator)
    return run_chains(split, points, np.pi / 2, gradients, generator, **options)


def run_chains(
    dynamics: Dynamics,
    points: Sequence[Any],
    step_size: float,
    gradients: int,
    generator: np.random.Generator,
    *,
    draws: int = 250,
    warmup: int = 120,
    min_ess: float = 400,
    max_gradients: int = 100_000,
    executor: Executor | None = None,
) -> Chains:
    """A chain from each of the `points`, which have cost so many `gradients`.

    Each chain adds batches of `draws` until the effective sample size is `min_ess` and R-hat at most 1.02. No batch
    starts after the thirtieth, or after `max_gradients`; if R-hat is then above 1.05, or the effective sample size
    below a quarter of `min_ess`, SolverError is raised.
    """
    if (chains := len(points)) < 1 or draws < 10 or warmup < 20:
        raise InputError(f"HMC needs chains >= 1, draws >= 10 and warmup >= 20; received {chains}, {draws}, {warmup}")
    seeds = np.random.SeedSequence(generator.integers(2**63))

    def advance(length: int, adapt: bool) -> list[Batch]:
        nonlocal points, gradients
        run = partial(_run_batch, dynamics, step_size, length, adapt)
        batches = list(
            in_parallel([partial(run, *pair) for pair in zip(points, seeds.spawn(chains), strict=True)], executor)
        )
        points = [batch.last for batch in batches]
        gradients += sum(batch.gradients for batch in batches)
        return batches

    for window, share in enumerate(WARMUP_SHARES, start=1):
        batches = advance(round(share * warmup), adapt=True)
        step_size = float(np.exp(np.mean([np.log(batch.step_size) for batch in batches])))
        if window < len(WARMUP_SHARES):
            dynamics, step_size = dynamics.renewed(batches, step_size)

    kept, divergences = np.empty((chains, 0, points[0].position.size)), 0
    for _ in range(MOST_BATCHES):
        batches = advance(draws, adapt=False)
        kept = np.concatenate([kept, [batch.positions for batch in batches]], axis=1)
        divergences += sum(batch.divergences for batch in batches)
        r_hat, ess = split_r_hat(kept), effective_sample_size(kept)
        if (ess.min() >= min_ess and r_hat.max() <= GOOD_R_HAT) or gradients >= max_gradients:
            break
    if r_hat.max() > WORST_R_HAT or ess.min() < min_ess / 4:
        raise SolverError(
            f"the HMC chains have not mixed after {kept.shape[1]} draws each: R-hat is {r_hat.max():.3f} (expected at "
            f"most {WORST_R_HAT}) and the effective sample size {ess.min():.0f} (expected at least {min_ess / 4:.0f}), "
            f"with {divergences} divergences. The posterior may have several modes; narrower priors can single one out"
        )
    return Chains(kept, r_hat, ess, divergences, gradients)


def _covariance_factor(covariance: Array) -> Array:
    try:
        return np.linalg.cholesky(np.asarray_chkfinite(covariance, dtype=float))
    except ValueError as error:  # LinAlgError is one
        raise SolverError("HMC cannot start: the covariance at the mode is not finite and positive definite") from error


def _evaluate(target: LogDensity, position: Array) -> _Point:
    with np.errstate(all="ignore"):  # a trajectory may stray anywhere
        log_density, gradient = target(position)
    return _Point(position, float(log_density), np.array(gradient, dtype=float))


def _starts(
    target: LogDensity, mode: Array, factor: Array, chains: int, rng: np.random.Generator
) -> tuple[list[_Point], int]:
    """Overdispersed starts, drawn in where the density is far below a normal one's, and the gradients they cost."""
    peak = _evaluate(target, mode)
    if not peak.finite:
        raise SolverError(f"HMC cannot start: the log density or its gradient is not finite at the mode {mode}")
    points, gradients = [], 1
    for offset in 1.5 * rng.standard_normal((chains, mode.size)):
        for shrink in 0.5 ** np.arange(40):
            point = _evaluate(target, mode + shrink * factor @ offset)
            gradients += 1
            if point.finite and point.log_density > peak.log_density - offset @ offset - 10:
                break
        else:
            point = peak
        points.append(point)
    return points, gradients


def _run_batch(
    dynamics: Dynamics, step_size: float, length: int, adapt: bool, point: Any, seed: np.random.SeedSequence
) -> Batch:
    """`length` transitions of one chain. With `adapt`, the step follows Nesterov's dual averaging."""
    rng = np.random.default_rng(seed)
    positions, notes, divergences, gradients = [], [], 0, 0
    first = averaged = np.log(step_size)
    shortfall = 0.0
    for count in range(1, length + 1):
        point, note, acceptance, diverged, cost = dynamics.move(point, step_size, rng)
        positions.append(point.position)
        notes.append(note)
        divergences += diverged
        gradients += cost
        if adapt:
            shortfall += TARGET_ACCEPTANCE - acceptance
            log_step = min(first - 5 * shortfall * np.sqrt(count) / (count + 10), np.log(LARGEST_STEP))
            averaged += (log_step - averaged) * count**-0.75
            step_size = np.exp(log_step)
    return Batch(np.array(positions), np.array(notes), point, np.exp(averaged), divergences, gradients)


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-14 * values[-1]) ** exponent @ vectors.T
