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
from numgp.inference.hmc import Chains, sample_hmc
from numgp.inference.laplace import Laplace
from numgp.inference.members import Members, run_members
from numgp.inference.observations import member_readings
from numgp.inference.residuals import ExactResiduals, QuadraticResiduals
from numgp.posterior.discrepancy import Discrepancy, latent_count
from numgp.posterior.distribution import standard_normal

MAX_LATENTS = 1000
EFFECTIVE_SAMPLE = 400
# The series has latents² terms for each reading, and with more it is rarely true.
_MOST_SERIES_LATENTS = 16
# An error of this spread in the log posterior moves no mean further than its own sampling error.
_AGREEMENT = EFFECTIVE_SAMPLE**-0.5


@dataclass(frozen=True)
class LatentPosterior:
    """The log posterior of (latents, log noise factors). The model error's weights are integrated out.

    `model` gives the residuals, and the derivative of the predicted readings by the latents. `features` is Φ times the
    weights' prior `scales`, and `units` the noise, with the sets one below another. `owners` (readings, learned sets)
    marks the readings whose noise is sampled.
    """

    model: Callable[[Array], tuple[Array, Array]]
    features: Array
    scales: Array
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
        if self.scales.size:
            features, _, weights = self.explained(noise, white)
            left = white - features @ weights
        return (
            float(-(latents @ latents + white @ left) / 2 - counts @ logs),
            left / noise,
            left**2 @ self.owners - counts,
        )

    def explained(self, noise: Array, columns: Array) -> tuple[Array, Array, Array]:
        """Whitened Φ, the Cholesky factor of the weights' precision, and their mean for these whitened residuals."""
        features = self.features / noise[:, None]
        lower = np.linalg.cholesky(np.eye(features.shape[1]) + features.T @ features)
        return features, lower, scipy.linalg.cho_solve((lower, True), features.T @ columns)

    def covariance(self, mode: Array) -> Array:
        """That of the latents under the linearisation about their mode."""
        jacobian = self.model(mode)[1] / self.units[:, None]
        features, _, weights = self.explained(self.units, jacobian)
        covariance = np.linalg.inv(np.eye(mode.size) + jacobian.T @ (jacobian - features @ weights))
        return (covariance + covariance.T) / 2


@dataclass(frozen=True)
class Sampled:
    """Chains, the members at evenly spaced draws of them, and the latents of each member's model error.

    If the chains ran on the series, `series_error` is the spread of its error in the log posterior.
    """

    chains: Chains
    members: Members
    extras: Array
    series_error: float | None


def sample_members(
    engine: Engine,
    laplace: Laplace,
    discrepancies: Sequence[Discrepancy],
    pilot: Pilot,
    seed: int,
    executor: Executor | None,
) -> Sampled:
    """All runs take the pilot's resolution, which must be fixed, so that the posterior is smooth."""
    inputs, sets = laplace.run.inputs, laplace.evidence.sets
    if inputs.count > MAX_LATENTS:
        raise InputError(
            f"inference='hmc' takes {MAX_LATENTS} latent variables at most, not {inputs.count}. Use 'laplace'."
        )
    exact = _posterior(laplace, ExactResiduals(engine, inputs, pilot.resolution, sets))
    values, series_error = np.concatenate([item.data.values for item in sets]), None
    for target, chains in _attempts(exact, inputs.nominal, seed, executor):
        draws = chains.draws.reshape(-1, chains.draws.shape[2])
        points = draws[np.linspace(0, len(draws) - 1, MEMBERS[1]).round().astype(int)]
        try:
            members = run_members(engine, inputs.at(points[:, : inputs.count]), pilot, executor)
        except Stopped as stop:
            if target is exact or stop.is_final:
                raise
            continue
        residuals = values - member_readings(sets, replace(members, pilot=Pilot(pilot.resolution)).ensemble(engine.ivp))
        if target is not exact and not members.stop:
            gaps = [exact.given(point, row)[0] - target(point)[0] for point, row in zip(points, residuals, strict=True)]
            if np.std(gaps) <= _AGREEMENT:
                series_error = float(np.std(gaps))
                break
    extras = np.random.default_rng(seed).permutation(standard_normal(len(points), latent_count(discrepancies), None))
    return Sampled(chains, members, _suited(exact, discrepancies, residuals, extras), series_error)


def _attempts(
    exact: LatentPosterior, mode: Array, seed: int, executor: Executor | None
) -> Iterator[tuple[LatentPosterior, Chains]]:
    """Chains on the series, where there is one and they mix, and then on the runs themselves."""
    covariance, noises = exact.covariance(mode), exact.owners.sum(axis=0)
    sample = partial(
        sample_hmc,
        mode=np.append(mode, np.zeros(noises.size)),
        covariance=scipy.linalg.block_diag(covariance, np.diag(0.5 / noises)),
        rng=seed,
        draws=75,
        warmup=40,
        min_ess=EFFECTIVE_SAMPLE,
        executor=executor,
    )
    if mode.size <= _MOST_SERIES_LATENTS:
        with suppress(SolverError):
            if series := QuadraticResiduals.about(exact.model, mode, np.linalg.cholesky(covariance)):
                yield (target := replace(exact, model=series)), sample(target, max_gradients=10 * EFFECTIVE_SAMPLE)
    yield exact, sample(exact)


def _posterior(laplace: Laplace, model: ExactResiduals) -> LatentPosterior:
    evidence, hyper = laplace.evidence, laplace.hyper
    sizes, scales = [item.count for item in evidence.sets], evidence.prior_scales(hyper)
    # With a model error the noise stays at its mode, which saves a determinant in every gradient.
    is_sampled = [item.data.noise_std is None and hyper.splines is None and item.count > 3 for item in evidence.sets]
    units = np.concatenate(evidence.units) * np.repeat(hyper.noise, sizes)
    owners = np.repeat(np.eye(len(sizes)), sizes, axis=0)[:, is_sampled]
    return LatentPosterior(model, np.vstack(evidence.features) * scales, scales, units, owners)


def _suited(target: LatentPosterior, discrepancies: Sequence[Discrepancy], residuals: Array, extras: Array) -> Array:
    """From independent `extras`, those under which each member has a model error that suits its own residuals."""
    if not discrepancies:
        return extras
    _, lower, means = target.explained(target.units, residuals.T / target.units[:, None])
    spread = scipy.linalg.solve_triangular(lower.T, extras[:, : len(lower)].T)
    centre, root = (np.concatenate([getattr(item, name) for item in discrepancies]) for name in ("mean", "root"))
    shared = scipy.linalg.solve_triangular(root, target.scales[:, None] * (means + spread) - centre[:, None])
    return np.hstack([shared.T, extras[:, len(lower) :]])
