"""Learning from observations: an iterated smoother, which is Gauss–Newton on all latent variables.

Each round runs at the present latents, filters and smooths the observations under that run's tangent, and moves to the
smoothed mean. The last round's Gaussian is Laplace's approximation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.special

from numgp.arrays import Array
from numgp.engines.base import DEFAULT_RTOL, Engine, Goal, Resolution, Run, StepFailure, Stopped, unless_stopped
from numgp.inference.evidence import Evidence, Hyperparameters
from numgp.inference.evidence_training import first_guess, train
from numgp.inference.model_error import with_model_error
from numgp.inference.observations import Observed, compare, linearised
from numgp.inputs.latents import Inputs
from numgp.inputs.unknown_functions import with_kernels
from numgp.posterior.windows import input_latents
from numgp.threads import in_parallel

_ROUNDS = 30
# A round that promises to lower the misfit by less than this, or by less than a thousandth a reading, leaves the rest
# to its linear update.
_SETTLED = 0.3
# In prior standard deviations of a scalar. A tangent is rarely true any further.
_LONGEST_MOVE = 1.5


@dataclass(frozen=True)
class Laplace:
    """The evidence at the most probable latents.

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

    def on(self, run: Run) -> Laplace:
        """The same hyperparameters, for a more accurate run."""
        return self if run is self.run else replace(self, evidence=self.evidence.at(run))

    def misfit(self, run: Run) -> float:
        """Twice the negative log posterior of a run's latents, up to a constant."""
        return float(np.sum(run.inputs.nominal**2)) + self.evidence.misfit(self.hyper, compare(self.evidence.sets, run))

    def is_plausible(self, run: Run) -> bool:
        """Whether a draw fits about as well as one should: its misfit exceeds the least by a χ² of the latents."""
        return self.misfit(run) < self.misfit(self.run) + 2 * run.inputs.count + 10


@dataclass(frozen=True)
class GaussNewton:
    engine: Engine
    sets: Sequence[Observed]
    model_error: bool

    def laplace(self, run: Run) -> Laplace:
        """The approximation about the mode, which is looked for from this run, and if need be from one more."""
        found = self._from(run)
        if self._is_poor(found) and (start := self._other_start(run.inputs, found)):
            other = self._from(self.engine.run(start, run.resolution))
            found = min(found, other, key=lambda item: (not item.is_settled, item.evidence.score(item.hyper)))
        if not found.is_settled:
            cause = "the fit to the observations does not settle; solve a shorter stretch, and continue from it"
            raise Stopped(StepFailure(cause), run.inputs.span[1], found.run)
        return found

    @property
    def _readings(self) -> int:
        return sum(item.count for item in self.sets)

    def _from(self, run: Run) -> Laplace:
        evidence = Evidence(self.sets, run, compare(self.sets, run), None)
        found = self._settle(evidence, first_guess(evidence, self.engine.ivp.untrained))
        if self.model_error and evidence.blocks:
            evidence, hyper = with_model_error(self.engine.ivp.dynamics, found.evidence, found.hyper)
            if hyper.splines is not None:
                return replace(self._settle(evidence, hyper), best_fit=found.run.inputs.nominal)
        return found

    def _settle(self, evidence: Evidence, hyper: Hyperparameters) -> Laplace:
        for round_number in range(_ROUNDS):
            run, before = evidence.run, hyper
            hyper, score = train(evidence, hyper)
            keeps_kernels = not hyper.kernels or (round_number > 0 and evidence.score(before) < score + 0.5)
            found = Laplace(evidence, replace(hyper, kernels=before.kernels) if keeps_kernels else hyper, True)
            hyper, rtol = found.hyper, self._tolerance(found)
            here, resolution = (
                with_kernels(run.inputs, run.inputs.nominal, hyper.kernels),
                self.engine.resolve(Goal(rtol)),
            )
            is_current = keeps_kernels and (run.resolution.goal.rtol or 1.0) <= 3 * rtol
            misfit = float(np.sum(here.nominal**2)) + evidence.misfit(hyper, evidence.comparisons)
            promise = misfit - evidence.least_misfit(hyper)
            is_close = promise < max(_SETTLED, 1e-3 * self._readings)
            if is_close and is_current:
                return found
            trial = None if is_close else self._moved(found, resolution, misfit, promise)
            if trial is None and is_current:
                # What is left may be no more than the roughness that adaptive steps give the misfit.
                return replace(found, is_settled=promise < 10 + 0.05 * misfit)
            evidence = evidence.at(trial or self.engine.run(here, resolution))
        return Laplace(evidence, hyper, False)

    def _tolerance(self, found: Laplace) -> float:
        """The band ends far narrower than it began, so a run must be accurate beside the noise instead."""
        quietest = min(noise / item.size for noise, item in zip(found.noise_std, self.sets, strict=True))
        return self.engine.options.rtol or float(np.clip(0.03 * quietest, 1e-7, DEFAULT_RTOL))

    def _moved(self, found: Laplace, resolution: Resolution, misfit: float, promise: float) -> Run | None:
        """A run at the smoothed mean, or as far towards it as lowers the misfit."""
        inputs, windows = found.run.inputs, found.evidence.posterior(found.hyper, linearised(found.run)).windows
        move = input_latents(windows, [np.zeros((1, window.width)) for window in windows], inputs.count)[0]
        share = _LONGEST_MOVE / np.abs(inputs.scalar_directions @ move).max(initial=_LONGEST_MOVE)
        for _ in range(6):
            moved = with_kernels(inputs, inputs.nominal + share * move, found.hyper.kernels)
            trial = unless_stopped(self.engine.run, moved, resolution)
            if trial and found.misfit(trial) < misfit - 0.1 * share * promise:
                return trial
            share /= 3
            if share * promise < _SETTLED / 3:
                break
        return None

    def _is_poor(self, found: Laplace) -> bool:
        noises = zip(found.noise_std, self.sets, strict=True)
        return (
            not found.is_settled
            or found.hyper.splines is not None
            or any(noise > 0.3 * item.size for noise, item in noises if item.data.noise_std is None)
            or found.evidence.least_misfit(found.hyper) > 20 + 2 * self._readings
        )

    def _other_start(self, inputs: Inputs, found: Laplace) -> Inputs | None:
        """A poor fit may be a local one, as when a wave speed is off by a cycle. So look over the scalars' priors."""
        from scipy.stats import qmc

        directions, rough = inputs.scalar_directions, self.engine.resolve(Goal(1e-2))
        if not directions.size:
            return None

        def misfit(scores: Array) -> float:
            if (run := unless_stopped(self.engine.values, inputs.at(scores @ directions), rough)) is None:
                return np.inf
            pairs = zip(compare(self.sets, run), found.evidence.units, strict=True)
            return sum(unit.size * np.log(np.mean((item.residuals / unit) ** 2) + 1e-30) for item, unit in pairs)

        present = directions @ found.run.inputs.nominal
        candidates = scipy.special.ndtri(qmc.Sobol(len(directions), scramble=False).random(16) + 1 / 32)
        *misfits, least = in_parallel([partial(misfit, scores) for scores in (*candidates, present)])
        best = candidates[np.argmin(misfits)]
        if np.abs(best - present).max() < 0.2 or min(misfits) > least + 0.2 * self._readings:
            return None
        return inputs.at(best @ directions)
