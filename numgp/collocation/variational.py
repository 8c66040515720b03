"""Variational inference for nonlinear conditions, by natural gradients on the whitened latent values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from numgp.arrays import Array
from numgp.collocation.conditions import JITTER, CollocationModel, LearnedNoise, LinearConditions
from numgp.collocation.learning import Estimate
from numgp.errors import SolverError
from numgp.posterior.distribution import standard_normal
from numgp.posterior.fitted import Fitted, unit_rows
from numgp.posterior.prior import Rows
from numgp.problem.symbols import Jet

_DRAWS = 64
_STEPS = 30


def variational(model: CollocationModel, estimate: Estimate) -> Estimate:
    """The Gaussian q over the latent jets h at all points that maximises E_q log p(conditions | h) - KL(q, prior).

    With h = L v and v standard normal under the prior, a natural-gradient step of length one sets q's precision in
    v to I + L^T E[J^T J] L / s² and moves its mean along E[J^T F] / s², where F is a condition's residual, J its
    slope and s its noise. That is one conditioning, on rows R with R^T R = E[J^T J] at each point.

    No Gaussian lies on a curved constraint, so such a one has a virtual noise: what the Laplace posterior, from
    which the steps start, misses it by. Hyperparameters and scalars stay as they are.
    """
    if model.is_linear or not estimate.converged:
        return estimate
    setting, fitted = estimate.setting, estimate.fitted
    slack: dict[tuple[int, int], Array] = {}
    previous = None
    for _ in range(_STEPS):
        rows, targets, noises, means = [], [], [], []
        for index, (site, (latent, places)) in enumerate(zip(model.sites, model.latent, strict=True)):
            draws = _draws(fitted, latent, places)
            mean = {jet: each.mean(axis=0) for jet, each in draws.items()}
            means += [(mean[jet], draws[jet].std(axis=0)) for jet in latent]
            noise = setting.noise_std[site.noise.name] if isinstance(site.noise, LearnedNoise) else site.noise
            for number, (residual, slopes) in enumerate(model.residuals(index, draws, setting.scores)):
                if not (slopes and np.isfinite(residual).all()):
                    continue
                tangent = sum(c.mean(axis=0) * (draws[jet] - mean[jet]) for jet, c in slopes.items())
                curved = residual - tangent
                virtual = np.sqrt(np.mean(curved**2, axis=0)) if site.given else np.zeros(site.count)
                average = Rows(site.count, places, ({jet: c.mean(axis=0) for jet, c in slopes.items()},))
                floor = JITTER * setting.prior.variance(average)
                std = np.sqrt(noise**2 + slack.setdefault((index, number), virtual) ** 2 + floor)
                for form, value in _expected_rows(residual, slopes):
                    rows.append(Rows(site.count, places, (form,)))
                    targets.append(sum(c * (mean[j] - setting.prior.mean(j, places)) for j, c in form.items()) - value)
                    noises.append(std)
        current, spread = np.hstack(means)
        if previous is not None and np.all(np.abs(current - previous) <= 0.05 * spread + 1e-9 * np.abs(current)):
            return replace(estimate, fitted=fitted)
        previous = current
        fitted = LinearConditions(tuple(rows), np.concatenate(targets), tuple(noises), 0).condition(setting)
    raise SolverError(f"Variational inference did not converge in {_STEPS} steps. Use inference='laplace'.")


def _draws(fitted: Fitted, latent: list[Jet], places: Mapping[str, Array]) -> dict[Jet, Array]:
    """Balanced draws (draws, p) of the latent jets, jointly at each point."""
    values = {jet: np.tile(mean, (_DRAWS, 1)) for jet, mean in fitted.latent_mean(latent, places).items()}
    if random := [jet for jet in latent if fitted.prior.is_random(jet)]:
        rows = unit_rows(random, places)
        cov = np.einsum("ipjp->pij", fitted.latent_covariance([rows]).reshape((len(random), rows.count) * 2))
        scale = np.sqrt(np.abs(np.einsum("pii->pi", cov)))[..., None] + 1e-150
        variances, directions = np.linalg.eigh(cov / scale / scale.swapaxes(1, 2))
        root = scale * (directions * np.sqrt(np.maximum(variances, 0))[:, None]) @ directions.swapaxes(1, 2)
        for jet, change in zip(
            random, (root @ standard_normal(_DRAWS, len(random), None).T).swapaxes(0, 1), strict=True
        ):
            values[jet] = values[jet] + change.T
    return values


def _expected_rows(residual: Array, slopes: Mapping[Jet, Array]) -> Iterator[tuple[dict[Jet, Array], Array]]:
    """Rows R and values r with R^T R = E[J^T J] and R^T r = E[J^T F]: the means, and then a root of the rest."""
    yield {jet: slope.mean(axis=0) for jet, slope in slopes.items()}, residual.mean(axis=0)
    varying = {jet: slope - slope.mean(axis=0) for jet, slope in slopes.items() if np.ptp(slope, axis=0).any()}
    if varying:
        matrix = np.stack([*varying.values(), residual - residual.mean(axis=0)], axis=-1).swapaxes(0, 1)
        triangle = np.linalg.qr(matrix / np.sqrt(_DRAWS))[1]
        for row in triangle.swapaxes(0, 1)[:-1]:
            yield dict(zip(varying, row.T, strict=False)), row[:, -1]
