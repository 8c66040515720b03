"""Observations of a solution with jumps, taken in by an iterated ensemble smoother on the latents.

A reading is a step function of where a shock is, which no linear update follows. Where the latents are few, the
smoother's members therefore only propose, and importance weights decide.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy.special import logsumexp, softmax

from numgp.arrays import Array
from numgp.engines.base import Engine, Goal, Pilot
from numgp.errors import InputError
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.outliers import Forecast, without_outliers
from numgp.gp.training import cholesky, learn
from numgp.inference.importance import EFFECTIVE, Student, effective_sample
from numgp.inference.members import even_picks, normal_design, run_members
from numgp.inference.observations import Observed, member_readings
from numgp.inference.surrogate import MOST_CURVED
from numgp.posterior.distribution import standard_normal

MAX_READINGS = 50_000
_MOST_PASSES = 7
# The passes only move the latents, and count their own error as noise, so they can be rough.
_ROUGH = Goal(rtol=0.1)
# So many balanced draws have the exact covariance of the two latents of the error on cells.
_ERROR_DRAWS = 8
# A proposal is fitted to an effective sample of this size at least, which gives its width to an eighth.
_FITTED, _ROUNDS = 32, 4


def smooth_latents(
    engine: Engine, sets: Sequence[Observed], latents: Array, model_error: bool, seed: int, executor: Executor | None
) -> tuple[Array, list[float], list[Array]]:
    """Rows of latents given the readings, from those before them; and each set's learned noise and wild readings.

    The likelihood is taken in by shares that grow and sum to one, and the runs are repeated after each, so that no
    single linear update has to move a shock far. The resolution's error counts as noise, and so does a model error.
    """
    values = np.concatenate([item.data.values for item in sets])
    if values.size > MAX_READINGS:
        raise InputError(f"A run with jumps takes {MAX_READINGS:,} observations at most, not {values.size:,}.")
    ivp, ends = engine.ivp, np.cumsum([item.count for item in sets])[:-1]
    owners = np.repeat(np.arange(len(sets)), [item.count for item in sets])

    def predict(rows: Array, pilot: Pilot) -> tuple[Array, Array]:
        """What each run would read, and the variance that its discretisation adds to each reading."""
        members = run_members(engine, ivp.inputs.at(rows), pilot, executor)
        if members.stop:
            raise members.stop
        plain = member_readings(sets, replace(members, pilot=Pilot(pilot.resolution)).ensemble(ivp))
        drawn = member_readings(sets, members.ensemble(ivp)) if pilot.error else plain
        return plain, np.mean((drawn.reshape(-1, *plain.shape) - plain) ** 2, axis=(0, 1))

    pilot = engine.pilot(ivp.inputs.at(latents), _ROUGH, None)
    first, rough = predict(latents, pilot)
    given = np.concatenate([np.zeros(item.count) if item.data.noise is None else item.data.noise for item in sets])
    is_learned = np.array([item.data.noise is None or model_error for item in sets])

    def fit(wild: list[Array]) -> tuple[tuple[Array, Array], list[Forecast]]:
        sound, rows, predicted, left, share = ~np.concatenate(wild), latents, first, 1.0, 0.0
        parts = (sound & (owners == number) for number in range(len(sets)))
        scales = np.array([np.hypot(values[part].std(), (values - first)[:, part].std()) for part in parts])
        scales = np.where(scales > 0, scales, np.abs(values[sound]).max() or 1.0)
        known = rough + given**2 + (1e-4 * scales[owners]) ** 2
        for remaining in reversed(range(_MOST_PASSES)):
            misfit, anomalies = (values - predicted.mean(axis=0))[sound], _anomalies(predicted[:, sound])
            noises = _learn_noise(misfit, anomalies, known[sound], owners[sound], scales * is_learned)
            variance = known + noises[owners] ** 2
            if len(rows) == 1:
                break
            gentle = 0.5 / max(np.mean(anomalies**2 / variance[sound]) * len(rows), 2.0)
            share = min(left, max(gentle, 2 * share, left / 4**remaining))
            share = left if share > 0.7 * left else share
            moved = _update(np.hstack([rows, predicted]), misfit, anomalies, variance[sound] / share)
            rows, predicted = np.split(moved, [rows.shape[1]], axis=1)
            left -= share
            if left <= 0:
                break
            predicted = predict(rows, Pilot(pilot.resolution))[0]
        fitted = (np.split(item, ends) for item in (values - predicted.mean(axis=0), predicted.var(axis=0), variance))
        return (rows, noises), [Forecast.of_posterior(*parts) for parts in zip(*fitted, wild, strict=True)]

    (rows, noises), wild = without_outliers([item.suspects for item in sets], fit)
    if 0 < rows.shape[1] <= MOST_CURVED and ivp.design is None:
        noise = np.where(np.concatenate(wild), np.inf, np.hypot(given, noises[owners]))
        rows = _reweighted(engine, sets, rows, noise, np.random.default_rng(seed), executor)
    return rows, noises.tolist(), wild


def _reweighted(
    engine: Engine,
    sets: Sequence[Observed],
    rows: Array,
    noise: Array,
    rng: np.random.Generator,
    executor: Executor | None,
) -> Array:
    """As many rows from the posterior, by adaptive multiple importance sampling; or these, if the weights stay uneven.

    Each run counts its own discretisation error as noise. A wild reading has an infinite `noise`.
    """
    ivp, (size, count), sound = engine.ivp, rows.shape, np.isfinite(noise)
    values = np.concatenate([item.data.values for item in sets])
    pilot = replace(engine.pilot(ivp.inputs.at(rows), Goal(engine.options.rtol), None), runs=())
    errors = standard_normal(_ERROR_DRAWS, pilot.error.count, None) if pilot.error else np.empty((0, 0))
    used = [Student(1.0, rows.mean(axis=0), cholesky(np.atleast_2d(np.cov(rows.T))))]
    pool, logs = np.empty((0, count)), np.empty(0)
    for _ in range(_ROUNDS):
        drawn = used[-1].draw(normal_design(size, count, rng))
        members = run_members(engine, ivp.inputs.at(drawn), pilot, executor)
        if members.stop:
            break
        ensemble = members.ensemble(ivp)
        plain = member_readings(sets, replace(ensemble, error=None))
        erring = (member_readings(sets, replace(ensemble, extras=np.tile(row, (size, 1)))) for row in errors)
        variance = noise**2 + sum((item - plain) ** 2 for item in erring) / _ERROR_DRAWS
        misfits = np.sum((values - plain) ** 2 / variance + np.log(variance), axis=1, where=sound)
        pool, logs = np.vstack([pool, drawn]), np.append(logs, -(misfits + np.sum(drawn**2, axis=1)) / 2)
        ratios = logs - logsumexp([item.log_density(pool) for item in used], axis=0)
        if effective_sample(weights := softmax(ratios)) >= EFFECTIVE * size:
            return pool[rng.permutation(even_picks(pool, weights, size))]
        # A few heavy draws would give too narrow a proposal, so their weights are tempered.
        tempered = (softmax(ratios / 2**halvings) for halvings in range(64))
        used.append(used[-1].fitted(pool, next((w for w in tempered if effective_sample(w) >= _FITTED), weights)))
    return rows


def _anomalies(rows: Array) -> Array:
    return (rows - rows.mean(axis=0)) / np.sqrt(max(len(rows) - 1, 1))


def _update(latents: Array, misfit: Array, anomalies: Array, variance: Array) -> Array:
    """The square-root Kalman update. With Y R^(-1/2) = U S Vᵀ, the mean moves by Zᵀ U S (1 + S²)⁻¹ Vᵀ R^(-1/2) misfit,
    and the anomalies Z shrink by (1 + S²)^(-1/2) along U.

    Only the leading directions are trusted, since with many readings the others fit by chance; the rest is noise.
    """
    left, strengths, right = np.linalg.svd(anomalies / np.sqrt(variance), full_matrices=False)
    rank = len(latents) // 8
    rest = strengths[rank] ** 2 if strengths.size > rank else 0.0
    left, strengths, right = left[:, :rank], strengths[:rank], right[:rank]
    total, along = 1 + rest + strengths**2, left.T @ latents
    shift = (strengths / total * (right @ (misfit / np.sqrt(variance)))) @ along / np.sqrt(len(latents) - 1)
    return latents + shift - (left * (1 - np.sqrt((1 + rest) / total))) @ along


def _learn_noise(misfit: Array, anomalies: Array, known: Array, owners: Array, scales: Array) -> Array:
    """The further noise σ of each set, under misfit ~ N(0, YᵀY + known + σ²); 0 where its scale is."""
    learned, noises = np.flatnonzero(scales), np.zeros(scales.size)
    marks = owners[:, None] == learned

    def likelihood(theta: Array) -> Any:
        variance = known + anp.dot(marks, anp.exp(2 * theta))
        scaled = anomalies / variance
        precision, load = np.eye(len(anomalies)) + anp.dot(scaled, anomalies.T), anp.dot(scaled, misfit)
        square = anp.sum(misfit**2 / variance) - anp.dot(load, anp.linalg.solve(precision, load))
        return (square + anp.sum(anp.log(variance)) + anp.linalg.slogdet(precision)[1]) / 2

    if learned.size:
        prior = Hyperprior.of_noises(scales[learned])
        noises[learned] = np.exp(learn(likelihood, prior, [prior.start], tolerance=0.02).theta)
    return noises
