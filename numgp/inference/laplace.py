"""Learning from observations: an iterated smoother, which is Gauss–Newton on all latent variables.

Each round runs at the present latents, filters and smooths the observations under that run's tangent, and moves to the
smoothed mean. The last round's Gaussian is Laplace's approximation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import DEFAULT_RTOL, Engine, Goal, Resolution, Run, unless_stopped
from numgp.gp.outliers import Forecast
from numgp.gp.training import cholesky, whiten
from numgp.inference.evidence import Evidence, Hyperparameters
from numgp.inference.evidence_training import first_guess, train
from numgp.inference.model_error import with_model_error
from numgp.inference.observations import Observed, compare, jacobian, linearised
from numgp.inputs.unknown_functions import with_kernels
from numgp.posterior.linearised import Linearised
from numgp.posterior.windows import input_latents

_ROUNDS = 30
# A round that promises to lower the misfit by less than this, or by less than a thousandth a reading, leaves the rest
# to its linear update.
_SETTLED = 0.3
# In prior standard deviations of a scalar. A tangent is rarely true any further.
_LONGEST_MOVE = 1.5
MAX_LATENTS = 1000
"""The most latents for which a posterior is held as one dense matrix, as importance weights and HMC need it."""


@dataclass(frozen=True)
class Laplace:
    """The evidence at a mode of the latents.

    If there is a model error, `best_fit` holds the latents that fitted best without it.
    """

    evidence: Evidence
    hyper: Hyperparameters
    is_settled: bool
    best_fit: Array | None = None

    @property
    def run(self) -> Run:
        return self.evidence.run

    @property
    def noise_std(self) -> list[float]:
        return [float(factor * units[0]) for factor, units in zip(self.hyper.noise, self.evidence.units, strict=True)]

    @cached_property
    def noise(self) -> Array:
        return self.evidence.noise(self.hyper)

    @cached_property
    def residuals(self) -> Array:
        return np.concatenate([item.residuals for item in self.evidence.comparisons])

    @cached_property
    def score(self) -> float:
        """The negative log of the posterior's mass about this mode, up to a constant."""
        return self.evidence.score(self.hyper)

    @cached_property
    def posterior(self) -> Linearised:
        return self.evidence.posterior(self.hyper, linearised(self.run))

    @cached_property
    def move(self) -> Array:
        """From the latents of the run to their mean under its tangent."""
        windows = self.posterior.windows
        return input_latents(windows, [np.zeros((1, window.width)) for window in windows], self.run.inputs.count)[0]

    @cached_property
    def precision(self) -> Array:
        """I + JᵀΣ⁻¹J, where Σ holds the noise and the model error."""
        identity = np.eye(self.run.inputs.count)
        white = self.jacobian(identity) / self.noise[:, None]
        return identity + white.T @ self.evidence.unexplained(self.hyper, white)

    @property
    def normal(self) -> tuple[Array, Array]:
        """The mean of the input latents, and the lower factor of their covariance."""
        reversed_root = whiten(cholesky(self.precision[::-1, ::-1]), np.eye(len(self.precision))).T
        return self.run.inputs.nominal + self.move, reversed_root[::-1, ::-1]

    @property
    def is_poor(self) -> bool:
        """Whether the fit suggests a better mode elsewhere, as when a wave speed is off by a cycle."""
        noises = zip(self.noise_std, self.evidence.sets, strict=True)
        return (
            not self.is_settled
            or self.hyper.splines is not None
            or any(noise > 0.3 * item.size for noise, item in noises if item.data.noise_std is None)
            or self.evidence.least_misfit(self.hyper) > 20 + 2 * self.noise.size
        )

    def on(self, run: Run) -> Laplace:
        """The same hyperparameters, for a more accurate run."""
        return self if run is self.run else replace(self, evidence=self.evidence.at(run))

    def jacobian(self, directions: Array) -> Array:
        return jacobian(self.evidence.comparisons, self.run, directions)

    def misfits(self, latents: Array, residuals: Array) -> Array:
        """Twice the negative log posterior, up to a constant, of rows of latents with their rows of residuals."""
        white = (residuals / self.noise).T
        return np.sum(latents**2, axis=1) + np.sum(white * self.evidence.unexplained(self.hyper, white), axis=0)

    def distance(self, run: Run) -> float:
        """To the latents of another run, in posterior standard deviations."""
        misfit = self.misfits(run.inputs.nominal[None], self._linear_residuals(run)[None])[0]
        return math.sqrt(max(misfit - self.evidence.least_misfit(self.hyper), 0))

    def log_weight(self, run: Run, residuals: Array) -> float:
        """The true posterior over this approximation, at the latents of a run that has these residuals."""
        linear, true = self.misfits(run.inputs.nominal[None], np.array([self._linear_residuals(run), residuals]))
        return float(linear - true) / 2

    def pulled_by(self, run: Run, residuals: Array) -> Linearised:
        """The posterior if the readings departed from the tangent as they do in this run.

        A true draw lies where the run's does, moved by as much as this mean is from the unpulled one.
        """
        old, pulled = self.evidence, self.residuals + residuals - self._linear_residuals(run)
        parts = zip(old.comparisons, np.split(pulled, np.cumsum([item.count for item in old.sets])[:-1]), strict=True)
        evidence = Evidence(old.sets, old.run, [replace(item, residuals=part) for item, part in parts], old.splines)
        return evidence.posterior(self.hyper, linearised(old.run))

    def _linear_residuals(self, run: Run) -> Array:
        return self.residuals - self.jacobian((run.inputs.nominal - self.run.inputs.nominal)[None])[:, 0]

    def forecast(self, number: int, observed: Observed, wild: Array) -> Forecast:
        """Of each reading from the others, in a set that the evidence holds under this number, but for the `wild`."""
        posterior = self.posterior
        comparison = compare([observed], self.run)[0] if wild.any() else self.evidence.comparisons[number]
        offset, shared = comparison.model_error(posterior)
        residuals, variances = comparison.residuals - offset, np.zeros(observed.count)
        for key, (chosen, rows) in comparison.rows.items():
            window = posterior.windows[key]
            change, factor = window.resolve(np.column_stack([np.zeros(len(rows)), rows]))
            own, common = np.split(factor, [window.ids.size], axis=1)
            residuals[chosen] -= change
            variances[chosen] = np.sum(own**2, axis=1)
            shared[chosen, : common.shape[1]] += common
        noise = self.noise_std[number] if observed.data.noise is None else observed.data.noise
        return Forecast.of_posterior(residuals, variances + np.sum(shared**2, axis=1), noise**2, wild)


@dataclass(frozen=True)
class GaussNewton:
    engine: Engine
    sets: Sequence[Observed]
    model_error: bool

    @property
    def readings(self) -> int:
        return sum(item.count for item in self.sets)

    def descend(self, run: Run) -> Laplace:
        """The mode that is reached from a run, without a model error."""
        evidence = Evidence(self.sets, run, compare(self.sets, run), None)
        return self._settle(evidence, first_guess(evidence, self.engine.ivp.untrained), train)

    def with_model_error(self, found: Laplace) -> Laplace:
        if self.model_error and found.evidence.blocks:
            evidence, hyper = with_model_error(self.engine.ivp.dynamics, found.evidence, found.hyper)
            if hyper.splines is not None:
                return replace(self._settle(evidence, hyper, train), best_fit=found.run.inputs.nominal)
        return found

    def under(self, best: Laplace, run: Run) -> Laplace:
        """The mode that is reached from a run, with the hyperparameters of the `best` one."""
        if kernels := best.hyper.kernels:
            run = self.engine.run(with_kernels(run.inputs, run.inputs.nominal, kernels), run.resolution)
        return self._settle(best.evidence.at(run), best.hyper, lambda evidence, hyper: (hyper, evidence.score(hyper)))

    def _settle(
        self,
        evidence: Evidence,
        hyper: Hyperparameters,
        trained: Callable[[Evidence, Hyperparameters], tuple[Hyperparameters, float]],
    ) -> Laplace:
        for round_number in range(_ROUNDS):
            run, before = evidence.run, hyper
            hyper, score = trained(evidence, hyper)
            keeps_kernels = not hyper.kernels or (round_number > 0 and evidence.score(before) < score + 0.5)
            found = Laplace(evidence, replace(hyper, kernels=before.kernels) if keeps_kernels else hyper, True)
            hyper, rtol = found.hyper, self._tolerance(found)
            here, resolution = (
                with_kernels(run.inputs, run.inputs.nominal, hyper.kernels),
                self.engine.resolve(Goal(rtol)),
            )
            is_current = keeps_kernels and (run.resolution.goal.rtol or 1.0) <= 3 * rtol
            misfit = float(found.misfits(here.nominal[None], found.residuals[None])[0])
            promise = misfit - evidence.least_misfit(hyper)
            is_close = promise < max(_SETTLED, 1e-3 * self.readings)
            if is_close and is_current:
                return found
            moved = None if is_close else self._moved(found, resolution, misfit, promise)
            if moved is None and is_current:
                # What is left may be no more than the roughness that adaptive steps give the misfit.
                return replace(found, is_settled=promise < 10 + 0.05 * misfit)
            evidence = moved or evidence.at(self.engine.run(here, resolution))
        return Laplace(evidence, hyper, False)

    def _tolerance(self, found: Laplace) -> float:
        """The band ends far narrower than it began, so a run must be accurate beside the noise instead."""
        quietest = min(noise / item.size for noise, item in zip(found.noise_std, self.sets, strict=True))
        return self.engine.options.rtol or float(np.clip(0.03 * quietest, 1e-7, DEFAULT_RTOL))

    def _moved(self, found: Laplace, resolution: Resolution, misfit: float, promise: float) -> Evidence | None:
        """Under a run at the smoothed mean, or as far towards it as lowers the misfit."""
        inputs, move = found.run.inputs, found.move
        share = _LONGEST_MOVE / np.abs(inputs.scalar_directions @ move).max(initial=_LONGEST_MOVE)
        for _ in range(6):
            moved = with_kernels(inputs, inputs.nominal + share * move, found.hyper.kernels)
            if run := unless_stopped(self.engine.run, moved, resolution):
                trial = found.on(run)
                if found.misfits(moved.nominal[None], trial.residuals[None])[0] < misfit - 0.1 * share * promise:
                    return trial.evidence
            share /= 3
            if share * promise < _SETTLED / 3:
                break
        return None
