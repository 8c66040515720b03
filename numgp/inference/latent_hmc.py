"""Hamiltonian Monte Carlo on all latent variables and the learned noises.

An exact gradient is a run with its tangent. The residuals are often nearly quadratic in the inputs, so chains first try
that series. The members, which are exact runs at their draws, then show whether it was true. On either, the chains
first follow a normal approximation, and where that is too slow, the ridge of the posterior.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.linalg

from numgp.arrays import Array
from numgp.engines.base import MEMBERS, Engine, Pilot, Resolution, Run, Stopped
from numgp.errors import InputError, SolverError
from numgp.inference.discount import Discount
from numgp.inference.hmc import GOOD_R_HAT, Chains, sample_hmc
from numgp.inference.laplace import MAX_LATENTS, Laplace
from numgp.inference.members import Members, apportioned, even_picks, run_members
from numgp.inference.observations import is_gaussian
from numgp.inference.residuals import ExactResiduals, Model
from numgp.inference.ridge_hmc import sample_ridge
from numgp.inference.search import mode_shares
from numgp.inference.series import Series

EFFECTIVE_SAMPLE = 400
# Chains that have not mixed after so many runs, a hundred for each draw that is wanted, are given up.
_MOST_RUNS = 100 * EFFECTIVE_SAMPLE
# Following a ridge costs this many gradients at the least, so a normal approximation is given no more.
_MOST_NORMAL = 10 * EFFECTIVE_SAMPLE
# An error of this spread in the log posterior moves no mean further than its own sampling error.
_AGREEMENT = EFFECTIVE_SAMPLE**-0.5


@dataclass(frozen=True)
class LatentPosterior:
    """The log posterior of (latents, log noise factors). The model error's weights are integrated out.

    `model` gives the residuals, and the derivative of the predicted readings by the latents. `units` are the noise,
    with the sets one below another. `owners` (readings, learned sets) marks the readings whose noise is sampled.
    """

    model: Model
    discount: Discount
    units: Array
    owners: Array

    def __call__(self, point: Array) -> tuple[float, Array]:
        count = point.size - self.owners.shape[1]
        if (misses := self.misses(point[:count])) is None:
            return -np.inf, np.zeros_like(point)
        value, by_readings, by_logs = self.given(point, misses[:, 0])
        return value, np.concatenate([-by_readings @ misses[:, 1:] - point[:count], by_logs])

    def misses(self, latents: Array) -> Array | None:
        try:
            residuals, jacobian = self.model(latents)
        except (Stopped, InputError) as failure:
            if isinstance(failure, Stopped) and failure.is_final:
                raise
            return None
        return np.column_stack([residuals, -jacobian])

    def whitened(self, misses: Array, logs: Array) -> Array:
        return self.discount(misses / self._noise(logs)[:, None])

    def drawn_logs(self, residuals: Array, rng: np.random.Generator) -> Array:
        return np.log((residuals / self.units) ** 2 @ self.owners / rng.chisquare(self._freedoms)) / 2

    def given(self, point: Array, residuals: Array) -> tuple[float, Array, Array]:
        """The value with these residuals, and its derivatives by the predicted readings and by the log noises."""
        count = point.size - self.owners.shape[1]
        latents, logs = point[:count], point[count:]
        noise = self._noise(logs)
        white = self.discount((residuals / noise)[:, None])
        left, white = self.discount.transposed(white)[:, 0], white[:, 0]
        return (
            float(-(latents @ latents + white @ white) / 2 - self._freedoms @ logs),
            left / noise,
            left**2 @ self.owners - self._freedoms,
        )

    def _noise(self, logs: Array) -> Array:
        return self.units * np.exp(self.owners @ logs)

    @cached_property
    def _freedoms(self) -> Array:
        return self.owners.sum(axis=0) - 1


@dataclass(frozen=True)
class Sampled:
    """Chains, and the members at evenly spread draws of them, with their `residuals`.

    If the chains ran on the series, `series_error` is the spread of its error in the log posterior.
    """

    chains: Chains
    members: Members
    residuals: Array
    series_error: float | None


def _about_normal(target: LatentPosterior, mode: Laplace, **options: Any) -> Chains:
    noises, root = target.owners.sum(axis=0), mode.normal[1]
    start = np.append(mode.run.inputs.nominal, np.zeros(noises.size))
    covariance = scipy.linalg.block_diag(root @ root.T, np.diag(0.5 / noises))
    chains = sample_hmc(
        target, start, covariance, draws=75, warmup=40, min_ess=EFFECTIVE_SAMPLE, max_gradients=_MOST_NORMAL, **options
    )
    if chains.ess.min() < EFFECTIVE_SAMPLE or chains.r_hat.max() > GOOD_R_HAT:
        raise SolverError("the posterior is too far from its normal approximation")
    return chains


def _along_ridge(target: LatentPosterior, mode: Laplace, **options: Any) -> Chains:
    """The warm-up is longer, since most of the probability may lie far from the mode."""
    start = mode.run.inputs.nominal
    return sample_ridge(
        target, start, draws=75, warmup=80, min_ess=EFFECTIVE_SAMPLE, max_gradients=_MOST_RUNS, **options
    )


@dataclass(frozen=True)
class Sampler:
    """A way to run chains, and the resolution of their runs, given that at the mode."""

    sample: Callable[..., Chains]
    resolution: Callable[[Engine, Run], Resolution]


NORMAL = Sampler(_about_normal, lambda engine, run: engine.repeat(run))
"""It stays near the mode, whose steps it repeats, so that the runs are smooth in the latents."""
RIDGE = Sampler(_along_ridge, lambda engine, run: run.resolution)
"""It may go far, so each run chooses its own steps."""


def sample_members(
    engine: Engine,
    modes: Sequence[Laplace],
    samplers: Sequence[Sampler],
    pilot: Pilot,
    seed: int,
    executor: Executor | None,
) -> Sampled:
    """Chains about each mode, mixed in proportion to its share."""
    if (count := modes[0].run.inputs.count) > MAX_LATENTS:
        raise InputError(f"inference='hmc' takes {MAX_LATENTS} latent variables at most, not {count}. Use 'laplace'.")
    sizes = apportioned(mode_shares(modes), MEMBERS[1])
    parts = [
        _sample_mode(engine, mode, samplers, pilot, size, seed, executor)
        for mode, size in zip(modes, sizes, strict=True)
        if size
    ]
    if len(parts) == 1:
        return parts[0]
    rng, length = np.random.default_rng(seed), min(part.chains.draws.shape[1] for part in parts)
    owners = rng.permutation(np.arange(len(parts)).repeat(apportioned(sizes[sizes > 0], length)))
    chains = replace(
        parts[0].chains,
        draws=np.stack([parts[owner].chains.draws[:, draw] for draw, owner in enumerate(owners)], axis=1),
        r_hat=np.max([part.chains.r_hat for part in parts], axis=0),
        ess=np.min([part.chains.ess for part in parts], axis=0),
        divergences=sum(part.chains.divergences for part in parts),
        gradients=sum(part.chains.gradients for part in parts),
    )
    inputs = parts[0].members.inputs.at(np.vstack([part.members.inputs.nominal for part in parts]))
    members = Members(inputs, pilot, [outcome for part in parts for outcome in part.members.outcomes])
    errors = [part.series_error for part in parts if part.series_error is not None]
    return Sampled(chains, members, np.vstack([part.residuals for part in parts]), max(errors, default=None))


def _sample_mode(
    engine: Engine,
    mode: Laplace,
    samplers: Sequence[Sampler],
    pilot: Pilot,
    size: int,
    seed: int,
    executor: Executor | None,
) -> Sampled:
    inputs, sets, rng = mode.run.inputs, mode.evidence.sets, np.random.default_rng(seed)
    for target, chains, resolution in _attempts(engine, mode, samplers, seed, executor):
        draws, is_series = chains.draws.reshape(-1, chains.draws.shape[2]), isinstance(target.model, Series)
        points = draws[rng.permutation(even_picks(draws, np.full(len(draws), 1 / len(draws)), size))]
        members = run_members(
            engine, inputs.at(points[:, : inputs.count]), replace(pilot, resolution=resolution), executor
        )
        if members.stops and is_series:
            continue
        residuals = members.residuals(engine, sets)
        if is_series:
            gaps = [
                target.given(point, row)[0] - target(point)[0] for point, row in zip(points, residuals, strict=True)
            ]
            # The series of linear readings is exact, and the gaps are then those between two discretisations.
            if np.std(gaps) <= _AGREEMENT or is_gaussian(engine, sets):
                return Sampled(chains, members, residuals, float(np.std(gaps)))
    return Sampled(chains, members, residuals, None)


def _attempts(
    engine: Engine, mode: Laplace, samplers: Sequence[Sampler], seed: int, executor: Executor | None
) -> Iterator[tuple[LatentPosterior, Chains, Resolution]]:
    """The first chains that mix on the series, if there is one, and then those on the runs; with their resolution."""
    runs = partial(ExactResiduals, engine, mode.run.inputs, sets=mode.evidence.sets)

    def first_to_mix(series: Series | None) -> tuple[LatentPosterior, Chains, Resolution]:
        for sampler in samplers:
            resolution = sampler.resolution(engine, mode.run)
            target = _posterior(mode, series or runs(resolution))
            try:
                return target, sampler.sample(target, mode, rng=seed, executor=executor), resolution
            except SolverError as error:
                failure = error
        raise failure

    with suppress(SolverError):
        if series := Series.about(runs(engine.repeat(mode.run)), mode.run.inputs, mode.normal[1], mode.noise.size):
            yield first_to_mix(series)
    yield first_to_mix(None)


def _posterior(laplace: Laplace, model: Model) -> LatentPosterior:
    evidence = laplace.evidence
    sizes = [item.count for item in evidence.sets]
    # With a model error the noise stays at its mode, which saves a determinant in every gradient.
    is_sampled = [item.data.noise_std is None and not evidence.error and item.count > 3 for item in evidence.sets]
    owners = np.repeat(np.eye(len(sizes)), sizes, axis=0)[:, is_sampled]
    return LatentPosterior(model, laplace.discount, laplace.noise, owners)
