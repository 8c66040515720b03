"""Hamiltonian Monte Carlo on all latent variables and the learned noises. Each gradient is a run with its tangent."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from numgp.arrays import Array
from numgp.engines.base import MEMBERS, Engine, Pilot, Resolution, Run, Stopped
from numgp.errors import InputError
from numgp.inference.hmc import Chains, sample_hmc
from numgp.inference.laplace import Laplace
from numgp.inference.members import Members, run_members
from numgp.inference.observations import Observed, compare, member_readings
from numgp.inputs.latents import Inputs
from numgp.posterior.discrepancy import Discrepancy, latent_count
from numgp.posterior.distribution import standard_normal

MAX_LATENTS = 1000


@dataclass(frozen=True)
class LatentPosterior:
    """The log posterior of (latents, log noise factors). The model error's weights are integrated out.

    `features` is Φ times the weights' prior `scales`, and `units` the noise, with the sets one below another. `owners`
    (readings, learned sets) marks the readings whose noise is sampled.
    """

    engine: Engine
    inputs: Inputs
    resolution: Resolution
    sets: list[Observed]
    features: Array
    scales: Array
    units: Array
    owners: Array

    def linearised(self, latents: Array) -> tuple[Array, Array]:
        """Residuals, and the derivative of the run's values by the latents."""
        run = self.engine.run(self.inputs.at(latents), self.resolution)
        comparisons, bases = compare(self.sets, run), _origins(run)
        jacobians = [np.zeros((item.residuals.size, latents.size)) for item in comparisons]
        for jacobian, item in zip(jacobians, comparisons, strict=True):
            for window, (chosen, rows) in item.rows.items():
                jacobian[chosen] = rows @ bases[window]
        return np.concatenate([item.residuals for item in comparisons]), np.vstack(jacobians)

    def explained(self, noise: Array, columns: Array) -> tuple[Array, Array, Array]:
        """Whitened Φ, the Cholesky factor of the weights' precision, and their mean for these whitened residuals."""
        features = self.features / noise[:, None]
        lower = np.linalg.cholesky(np.eye(features.shape[1]) + features.T @ features)
        return features, lower, scipy.linalg.cho_solve((lower, True), features.T @ columns)

    def __call__(self, point: Array) -> tuple[float, Array]:
        latents, logs = np.split(point, [point.size - self.owners.shape[1]])
        try:
            residuals, jacobian = self.linearised(latents)
        except (Stopped, InputError) as failure:
            if isinstance(failure, Stopped) and failure.is_final:
                raise
            return -np.inf, np.zeros_like(point)
        noise = self.units * np.exp(self.owners @ logs)
        white = left = residuals / noise
        if self.scales.size:
            features, _, weights = self.explained(noise, white)
            left = white - features @ weights
        counts = self.owners.sum(axis=0) - 1
        value = -(latents @ latents + white @ left) / 2 - counts @ logs
        return float(value), np.append(jacobian.T @ (left / noise) - latents, left**2 @ self.owners - counts)


def sample_members(
    engine: Engine,
    laplace: Laplace,
    discrepancies: Sequence[Discrepancy],
    pilot: Pilot,
    seed: int,
    executor: Executor | None,
) -> tuple[Chains, Members, Array]:
    """Chains, the members at evenly spaced draws of them, and the latents of each member's model error.

    All run on the pilot's resolution, which must be fixed, so that the posterior is smooth.
    """
    inputs = laplace.run.inputs
    chains, target = _sample(engine, laplace, pilot.resolution, seed, executor)
    draws = chains.draws.reshape(-1, chains.draws.shape[2])
    latents = draws[np.linspace(0, len(draws) - 1, MEMBERS[1]).round().astype(int), : inputs.count]
    members = run_members(engine, inputs.at(latents), pilot, executor)
    extras = np.random.default_rng(seed).permutation(standard_normal(len(latents), latent_count(discrepancies), None))
    if discrepancies:
        readings = member_readings(target.sets, replace(members, pilot=Pilot(pilot.resolution)).ensemble(engine.ivp))
        extras = _suited(target, discrepancies, readings, extras)
    return chains, members, extras


def _sample(
    engine: Engine, laplace: Laplace, resolution: Resolution, seed: int, executor: Executor | None
) -> tuple[Chains, LatentPosterior]:
    evidence, hyper, mode = laplace.evidence, laplace.hyper, laplace.run.inputs.nominal
    if mode.size > MAX_LATENTS:
        raise InputError(
            f"inference='hmc' takes {MAX_LATENTS} latent variables at most, not {mode.size}. Use 'laplace'."
        )
    sizes = [len(unit) for unit in evidence.units]
    # With a model error the noise stays at its mode, which saves a determinant in every gradient.
    is_sampled = [
        item.data.noise_std is None and hyper.splines is None and size > 3
        for item, size in zip(evidence.sets, sizes, strict=True)
    ]
    target = LatentPosterior(
        engine,
        laplace.run.inputs,
        resolution,
        list(evidence.sets),
        np.vstack(evidence.features) * evidence.prior_scales(hyper),
        evidence.prior_scales(hyper),
        np.concatenate(evidence.units) * np.repeat(hyper.noise, sizes),
        np.repeat(np.eye(len(sizes)), sizes, axis=0)[:, is_sampled],
    )
    jacobian = target.linearised(mode)[1] / target.units[:, None]
    features, _, weights = target.explained(target.units, jacobian)
    precision = np.eye(mode.size) + jacobian.T @ (jacobian - features @ weights)
    covariance = scipy.linalg.block_diag(np.linalg.inv(precision), np.diag(0.5 / target.owners.sum(axis=0)))
    start = np.append(mode, np.zeros(target.owners.shape[1]))
    rng = np.random.default_rng(seed)
    return sample_hmc(
        target, start, (covariance + covariance.T) / 2, rng=rng, draws=35, warmup=20, min_ess=400, executor=executor
    ), target


def _suited(target: LatentPosterior, discrepancies: Sequence[Discrepancy], readings: Array, extras: Array) -> Array:
    """From independent `extras`, those under which each member has a model error that suits its own residuals."""
    residuals = np.concatenate([item.data.values for item in target.sets]) - readings
    _, lower, means = target.explained(target.units, residuals.T / target.units[:, None])
    spread = scipy.linalg.solve_triangular(lower.T, extras[:, : len(lower)].T)
    centre, root = (np.concatenate([getattr(item, name) for item in discrepancies]) for name in ("mean", "root"))
    shared = scipy.linalg.solve_triangular(root, target.scales[:, None] * (means + spread) - centre[:, None])
    return np.hstack([shared.T, extras[:, len(lower) :]])


def _origins(run: Run) -> list[Array]:
    """Each window's latents as combinations of the input latents."""
    count, bases = run.inputs.count, []
    carried = np.empty((0, count))
    for window in run.windows:
        bases.append(np.vstack([carried, window.ids[len(carried) :, None] == np.arange(count)]))
        if window.link is not None:
            carried = window.link.T @ bases[-1]
    return bases
