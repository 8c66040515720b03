"""Hamiltonian Monte Carlo on all latent variables and the learned noises.

An exact gradient is a run with its tangent. Readings that pin down a few parameters leave them so little room that the
residuals are nearly quadratic in them, so chains first try that series. The members, which are exact runs at their
draws, then show whether it was true.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from numgp.arrays import Array
from numgp.engines.base import MEMBERS, Engine, Pilot, Stopped
from numgp.errors import InputError, SolverError
from numgp.gp.training import cholesky
from numgp.inference.hmc import Chains, sample_hmc
from numgp.inference.laplace import MAX_LATENTS, Laplace
from numgp.inference.members import Members, apportioned, run_members
from numgp.inference.observations import member_readings
from numgp.inference.residuals import ExactResiduals, QuadraticResiduals
from numgp.inference.search import mode_shares

EFFECTIVE_SAMPLE = 400
# Chains that have not mixed after so many runs, a hundred for each draw that is wanted, are given up.
_MOST_RUNS = 100 * EFFECTIVE_SAMPLE
# The series has latents² terms for each reading, and with more it is rarely true.
_MOST_SERIES_LATENTS = 16
# An error of this spread in the log posterior moves no mean further than its own sampling error.
_AGREEMENT = EFFECTIVE_SAMPLE**-0.5


@dataclass(frozen=True)
class LatentPosterior:
    """The log posterior of (latents, log noise factors). The model error's weights are integrated out.

    `model` gives the residuals, and the derivative of the predicted readings by the latents. `features` is Φ times the
    weights' prior scales, and `units` the noise, with the sets one below another. `owners` (readings, learned sets)
    marks the readings whose noise is sampled.
    """

    model: Callable[[Array], tuple[Array, Array]]
    features: Array
    units: Array
    owners: Array

    def __call__(self, point: Array) -> tuple[float, Array]:
        count = point.size - self.owners.shape[1]
        try:
            residuals, jacobian = self.model(point[:count])
        except (Stopped, InputError) as failure:
            if isinstance(failure, Stopped) and failure.is_final:
                raise
            return -np.inf, np.zeros_like(point)
        value, by_readings, by_logs = self.given(point, residuals)
        return value, np.concatenate([by_readings @ jacobian - point[:count], by_logs])

    def given(self, point: Array, residuals: Array) -> tuple[float, Array, Array]:
        """The value with these residuals, and its derivatives by the predicted readings and by the log noises."""
        count = point.size - self.owners.shape[1]
        latents, logs = point[:count], point[count:]
        noise, counts = self.units * np.exp(self.owners @ logs), self.owners.sum(axis=0) - 1
        white = left = residuals / noise
        if self.features.size:
            features = self.features / noise[:, None]
            precision = np.eye(self.features.shape[1]) + features.T @ features
            left = white - features @ scipy.linalg.cho_solve((cholesky(precision), True), features.T @ white)
        return (
            float(-(latents @ latents + white @ left) / 2 - counts @ logs),
            left / noise,
            left**2 @ self.owners - counts,
        )


@dataclass(frozen=True)
class Sampled:
    """Chains, and the members at evenly spaced draws of them, with their `residuals`.

    If the chains ran on the series, `series_error` is the spread of its error in the log posterior.
    """

    chains: Chains
    members: Members
    residuals: Array
    series_error: float | None


def sample_members(
    engine: Engine, modes: Sequence[Laplace], pilot: Pilot, seed: int, executor: Executor | None
) -> Sampled:
    """Chains about each mode, mixed in proportion to its share. Each repeats its mode's steps, and so is smooth."""
    if (count := modes[0].run.inputs.count) > MAX_LATENTS:
        raise InputError(f"inference='hmc' takes {MAX_LATENTS} latent variables at most, not {count}. Use 'laplace'.")
    sizes = apportioned(mode_shares(modes), MEMBERS[1])
    parts = [
        _about(engine, mode, replace(pilot, resolution=engine.repeat(mode.run)), size, seed, executor)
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


def _about(engine: Engine, mode: Laplace, pilot: Pilot, size: int, seed: int, executor: Executor | None) -> Sampled:
    inputs, sets = mode.run.inputs, mode.evidence.sets
    exact = _posterior(mode, ExactResiduals(engine, inputs, pilot.resolution, sets))
    values = np.concatenate([item.data.values for item in sets])
    for target, chains in _attempts(exact, inputs.nominal, mode.normal[1], seed, executor):
        draws = chains.draws.reshape(-1, chains.draws.shape[2])
        points = draws[np.linspace(0, len(draws) - 1, size).round().astype(int)]
        members = run_members(engine, inputs.at(points[:, : inputs.count]), pilot, executor)
        if members.stops and target is not exact:
            continue
        residuals = values - member_readings(sets, replace(members, pilot=Pilot(pilot.resolution)).ensemble(engine.ivp))
        if target is not exact:
            gaps = [exact.given(point, row)[0] - target(point)[0] for point, row in zip(points, residuals, strict=True)]
            if np.std(gaps) <= _AGREEMENT:
                return Sampled(chains, members, residuals, float(np.std(gaps)))
    return Sampled(chains, members, residuals, None)


def _attempts(
    exact: LatentPosterior, mode: Array, root: Array, seed: int, executor: Executor | None
) -> Iterator[tuple[LatentPosterior, Chains]]:
    """Chains on the series, where there is one and they mix, and then on the runs themselves."""
    noises = exact.owners.sum(axis=0)
    sample = partial(
        sample_hmc,
        mode=np.append(mode, np.zeros(noises.size)),
        covariance=scipy.linalg.block_diag(root @ root.T, np.diag(0.5 / noises)),
        rng=seed,
        draws=75,
        warmup=40,
        min_ess=EFFECTIVE_SAMPLE,
        executor=executor,
    )
    if mode.size <= _MOST_SERIES_LATENTS:
        with suppress(SolverError):
            if series := QuadraticResiduals.about(exact.model, mode, root):
                yield (target := replace(exact, model=series)), sample(target, max_gradients=10 * EFFECTIVE_SAMPLE)
    yield exact, sample(exact, max_gradients=_MOST_RUNS)


def _posterior(laplace: Laplace, model: ExactResiduals) -> LatentPosterior:
    evidence, hyper = laplace.evidence, laplace.hyper
    sizes, scales = [item.count for item in evidence.sets], evidence.prior_scales(hyper)
    # With a model error the noise stays at its mode, which saves a determinant in every gradient.
    is_sampled = [item.data.noise_std is None and hyper.splines is None and item.count > 3 for item in evidence.sets]
    owners = np.repeat(np.eye(len(sizes)), sizes, axis=0)[:, is_sampled]
    return LatentPosterior(model, np.vstack(evidence.features) * scales, laplace.noise, owners)
