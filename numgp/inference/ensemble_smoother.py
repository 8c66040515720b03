"""Observations of a solution with jumps, taken in by an iterated ensemble smoother on the latents."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from numgp.arrays import Array
from numgp.engines.base import Engine, Goal, Pilot
from numgp.errors import InputError
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.outliers import Forecast, without_outliers
from numgp.gp.training import learn
from numgp.inference.members import run_members
from numgp.inference.observations import Observed, member_readings

MAX_READINGS = 50_000
_MOST_PASSES = 7
# The passes only move the latents, and count their own error as noise, so they can be rough.
_ROUGH = Goal(rtol=0.1)


def smooth_latents(
    engine: Engine, sets: Sequence[Observed], latents: Array, model_error: bool, executor: Executor | None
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
    return rows, noises.tolist(), wild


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
