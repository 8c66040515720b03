"""Observations of a solution with jumps, taken in by an iterated ensemble smoother on the latents.

A reading is a step function of where a shock is, which no linear update follows. Where the latents are few, the
smoother's members therefore only propose, and importance weights decide.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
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
from numgp.inference.evidence import Evidence
from numgp.inference.evidence_training import first_guess, train, train_error, with_first_error
from numgp.inference.importance import EFFECTIVE, Student, effective_sample
from numgp.inference.laplace import CONVINCING, Laplace
from numgp.inference.members import Members, even_picks, normal_design, run_members
from numgp.inference.model_error import model_error_about
from numgp.inference.observations import Observed, compare, member_readings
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
# A further noise of this share of a given one widens no band by over 5%.
_INFLATED = 0.3
# Of the members' widest spread. A regression along narrower directions would be one on rounding.
_FAINT = 1e-6

Whitener = Callable[[Array], Array]
"""It takes columns of residuals to ones whose squares sum to their misfit."""


@dataclass(frozen=True)
class Smoothed:
    """Rows of latents given the readings, each set's noise and wild readings, and the linear model about the rows.

    Under a model error, the rows have `residuals`.
    """

    rows: Array
    noise_std: Sequence[float]
    wild: Sequence[Array]
    mode: Laplace
    residuals: Array | None = None


@dataclass(frozen=True)
class Smoother:
    """Moves rows of `latents` from the prior.

    The likelihood is taken in by shares that grow and sum to one, and the runs are repeated after each, so that no
    single linear update has to move a shock far. The resolution's error counts as noise.
    """

    engine: Engine
    sets: Sequence[Observed]
    latents: Array
    seed: int
    executor: Executor | None

    def smoothed(self, model_error: bool) -> Smoothed:
        """A model error is learned about members that were free to miss the readings by more than their noise."""
        if self.values.size > MAX_READINGS:
            raise InputError(f"A run with jumps takes {MAX_READINGS:,} observations at most, not {self.values.size:,}.")
        is_learned = np.array([item.data.noise is None for item in self.sets])
        fit = partial(self._fit, is_learned | model_error)
        (rows, predicted, noises), wild = without_outliers([item.suspects for item in self.sets], fit)
        mode, sound = self._linearised(rows, predicted, noises * is_learned, wild), ~np.concatenate(wild)
        if model_error and mode.has_pattern and (found := self._with_model_error(mode)):
            rows = self._passes(sound, lambda *_: lambda columns: found.discount(columns / found.noise[:, None]))[0]
            # With nothing else uncertain, one run stands for all members.
            rows = rows if len(rows) > 1 else rows.repeat(self.engine.ensemble_size, axis=0)
            return Smoothed(rows, found.noise_std, wild, found, (self.values - self._predicted(rows))[:, sound])
        if np.any(noises[~is_learned] > _INFLATED * np.array([item.units.mean() for item in self.sets])[~is_learned]):
            rows, predicted, noises = self._fit(is_learned, wild)[0]
        if 0 < rows.shape[1] <= MOST_CURVED and self.engine.ivp.design is None:
            rows = self._reweighted(
                rows, np.where(sound, np.hypot(self.given, (noises * is_learned)[self.owners]), np.inf)
            )
        return Smoothed(rows, noises.tolist(), wild, mode)

    @cached_property
    def values(self) -> Array:
        return np.concatenate([item.data.values for item in self.sets])

    @cached_property
    def given(self) -> Array:
        return np.concatenate(
            [np.zeros(item.count) if item.data.noise is None else item.data.noise for item in self.sets]
        )

    @cached_property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.sets)), [item.count for item in self.sets])

    @cached_property
    def _pilot(self) -> Pilot:
        return self.engine.pilot(self.engine.ivp.inputs.at(self.latents), _ROUGH, None)

    @cached_property
    def _first(self) -> tuple[Array, Array]:
        """What the rows of the prior would read, and the variance that their discretisation adds to each reading."""
        members = self._members(self.latents, self._pilot)
        plain = members.readings(self.engine, self.sets)
        drawn = member_readings(self.sets, members.ensembles(self.engine))
        return plain, np.mean((drawn.reshape(-1, *plain.shape) - plain) ** 2, axis=(0, 1))

    def _members(self, rows: Array, pilot: Pilot) -> Members:
        members = run_members(self.engine, self.engine.ivp.inputs.at(rows), pilot, self.executor)
        if members.stop:
            raise members.stop
        return members

    def _predicted(self, rows: Array) -> Array:
        return self._members(rows, Pilot(self._pilot.resolution)).readings(self.engine, self.sets)

    def _fit(self, is_learned: Array, wild: Sequence[Array]) -> tuple[tuple[Array, Array, Array], list[Forecast]]:
        """The rows, what they would read, and the further noise that some sets are given in each pass."""
        values, (first, rough), owners, sound = self.values, self._first, self.owners, ~np.concatenate(wild)
        parts = (sound & (owners == number) for number in range(len(self.sets)))
        scales = np.array([np.hypot(values[part].std(), (values - first)[:, part].std()) for part in parts])
        scales = np.where(scales > 0, scales, np.abs(values[sound]).max() or 1.0)
        known, noises = rough + self.given**2 + (1e-4 * scales[owners]) ** 2, np.zeros(len(scales))

        def whitener(misfit: Array, anomalies: Array) -> Whitener:
            noises[:] = _learn_noise(misfit, anomalies, known[sound], owners[sound], scales * is_learned)
            return lambda columns: columns / np.sqrt(known + noises[owners] ** 2)[sound, None]

        rows, predicted = self._passes(sound, whitener)
        fitted = values - predicted.mean(axis=0), predicted.var(axis=0), known + noises[owners] ** 2
        by_set = (np.split(item, np.flatnonzero(np.diff(owners)) + 1) for item in fitted)
        return (rows, predicted, noises), [Forecast.of_posterior(*each) for each in zip(*by_set, wild, strict=True)]

    def _passes(self, sound: Array, whitener: Callable[[Array, Array], Whitener]) -> tuple[Array, Array]:
        """The last rows, and what they would read by the last linear update."""
        rows, predicted, left, share = self.latents, self._first[0], 1.0, 0.0
        for remaining in reversed(range(_MOST_PASSES)):
            misfit, anomalies = (self.values - predicted.mean(axis=0))[sound], _anomalies(predicted[:, sound])
            white = whitener(misfit, anomalies)(np.column_stack([misfit, anomalies.T]))
            if len(rows) == 1:
                break
            gentle = 0.5 / max(np.mean(white[:, 1:] ** 2) * len(rows), 2.0)
            share = min(left, max(gentle, 2 * share, left / 4**remaining))
            share = left if share > 0.7 * left else share
            moved = _update(np.hstack([rows, predicted]), np.sqrt(share) * white[:, 0], np.sqrt(share) * white[:, 1:].T)
            rows, predicted = np.split(moved, [rows.shape[1]], axis=1)
            if (left := left - share) <= 0:
                break
            predicted = self._predicted(rows)
        return rows, predicted

    def _linearised(self, rows: Array, predicted: Array, noises: Array, wild: Sequence[Array]) -> Laplace:
        """The regression of the readings on the rows. What it leaves, and the error of the runs, blur each reading."""
        centre, engine = rows.mean(axis=0), self.engine
        slopes = np.linalg.lstsq(rows - centre, predicted - predicted.mean(axis=0), rcond=_FAINT)[0].T
        blur = self._first[1] + np.var(predicted - rows @ slopes.T, axis=0)
        run = engine.values(engine.ivp.inputs.at(centre), self._pilot.resolution)
        run, sets, comparisons = engine.with_one_window(run), [], []
        for number, (observed, mask) in enumerate(zip(self.sets, wild, strict=True)):
            own = np.flatnonzero(self.owners == number)[~mask]
            white = np.maximum(np.hypot(self.given[own], noises[number]), 1e-3 * observed.size)
            sets.append(replace(observed.without(mask), blur=np.sqrt(1 + blur[own] / white**2)))
            (comparison,) = compare(sets[-1:], run)
            window, columns = run.windows_of(observed.experiment).start, engine.numbers[observed.experiment]
            derivative = {window: (np.arange(own.size), slopes[np.ix_(own, columns)])}
            comparisons.append(
                replace(comparison, residuals=(self.values - predicted.mean(axis=0))[own], rows=derivative)
            )
        evidence = Evidence(sets, run, comparisons)
        return Laplace(evidence, train(evidence, first_guess(evidence, {})), True)

    def _with_model_error(self, mode: Laplace) -> Laplace | None:
        plain = mode.evidence
        if (error := model_error_about(self.engine, plain.sets, plain.run)) is None:
            return None
        evidence = plain.with_error(error)
        hyper, score = train_error(evidence, with_first_error(plain, evidence, mode.hyper))
        return Laplace(evidence, hyper, True) if score < mode.score - CONVINCING else None

    def _reweighted(self, rows: Array, noise: Array) -> Array:
        """As many rows from the posterior, by adaptive multiple importance sampling; or these, if weights stay uneven.

        Each run counts its own discretisation error as noise. A wild reading has an infinite `noise`.
        """
        engine, (size, count), rng = self.engine, rows.shape, np.random.default_rng(self.seed)
        pilot = replace(engine.pilot(engine.ivp.inputs.at(rows), Goal(engine.options.rtol), None), runs=())
        errors = standard_normal(_ERROR_DRAWS, max(item.error.count if item.error else 1 for item in pilot.parts), None)
        used = [Student(1.0, rows.mean(axis=0), cholesky(np.atleast_2d(np.cov(rows.T))))]
        pool, logs = np.empty((0, count)), np.empty(0)
        for _ in range(_ROUNDS):
            drawn = used[-1].draw(normal_design(size, count, rng))
            members = run_members(engine, engine.ivp.inputs.at(drawn), pilot, self.executor)
            if members.stop:
                break
            ensembles, plain = members.ensembles(engine), members.readings(engine, self.sets)
            erring = (
                [replace(item, extras=np.tile(row[: item.extras.shape[1]], (size, 1))) for item in ensembles]
                for row in errors
            )
            variance = noise**2 + sum((member_readings(self.sets, each) - plain) ** 2 for each in erring) / _ERROR_DRAWS
            misfits = np.sum((self.values - plain) ** 2 / variance + np.log(variance), axis=1, where=np.isfinite(noise))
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


def _update(latents: Array, misfit: Array, anomalies: Array) -> Array:
    """The square-root Kalman update. With whitened Y = U S Vᵀ, the mean moves by Zᵀ U S (1 + S²)⁻¹ Vᵀ misfit,
    and the anomalies Z shrink by (1 + S²)^(-1/2) along U.

    Only the leading directions are trusted, since with many readings the others fit by chance; the rest is noise.
    """
    left, strengths, right = np.linalg.svd(anomalies, full_matrices=False)
    rank = len(latents) // 8
    rest = strengths[rank] ** 2 if strengths.size > rank else 0.0
    left, strengths, right = left[:, :rank], strengths[:rank], right[:rank]
    total, along = 1 + rest + strengths**2, left.T @ latents
    shift = (strengths / total * (right @ misfit)) @ along / np.sqrt(len(latents) - 1)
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
