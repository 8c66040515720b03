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

from numgp.arrays import Array, split_by
from numgp.engines.base import DEFAULT_RTOL, Engine, Goal, Resolution, Run, unless_dearer
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.outliers import Forecast
from numgp.gp.training import cholesky, whiten
from numgp.inference.discount import Discount
from numgp.inference.evidence import Evidence, Hyperparameters
from numgp.inference.evidence_training import (
    first_guess,
    least_gain,
    train,
    train_error,
    train_roughly,
    with_first_error,
)
from numgp.inference.model_error import ModelError, model_error_about
from numgp.inference.observations import Observed, compare, is_gaussian, jacobian, linearised, part_of
from numgp.inference.patterns import has_pattern
from numgp.inputs.latents import Inputs
from numgp.inputs.unknown_functions import with_kernels
from numgp.posterior.linearised import Linearised
from numgp.posterior.windows import mean_latents
from numgp.problem.symbols import TIME

_ROUNDS = 30
# A round that promises to lower the misfit by less than this, or by less than a thousandth a reading, leaves the rest
# to its linear update.
_SETTLED = 0.3
# In prior standard deviations of a scalar. A tangent is rarely true any further.
_LONGEST_MOVE = 1.5
# A response is made anew if a scalar has moved by this share of its value, which changes it by about as much.
_RESPONSES, _MOVED = 3, 0.1
# An unknown function is fitted to ever longer stretches of the readings, so that no run is out by a cycle or a front.
_STRETCHES = (1 / 8, 1 / 4, 1 / 2, 1.0)
# A mode whose misfit is larger by this has no weight, however wide it is.
_HOPELESS = 100.0
CONVINCING = 4.0
"""The log evidence that a model error must gain before it is believed: odds of about 50 to 1."""
MAX_LATENTS = 1000
"""The most latents for which a posterior is held as one dense matrix, as importance weights and HMC need it."""
# With fewer degrees of freedom, a normal 95% interval holds under 92% of Student's distribution.
_SPARE_READINGS = 10
# A Student proposal in more latents has too light tails for that.
_MOST_WITH_NOISE = 8
# In the logarithm of a noise, whose posterior from those few readings is at least three times as wide.
_NOISE_GRID = 0.05


@dataclass(frozen=True)
class Laplace:
    """The evidence at a mode of the latents."""

    evidence: Evidence
    hyper: Hyperparameters
    is_settled: bool

    @property
    def run(self) -> Run:
        return self.evidence.run

    @property
    def noise_std(self) -> list[float]:
        """Of the white part."""
        return [
            float(factor * (item.units / item.blur)[0])
            for factor, item in zip(self.hyper.noise, self.evidence.sets, strict=True)
        ]

    @property
    def passing(self) -> list[float]:
        """The standard deviation of the part of each set's noise that is correlated in time."""
        return [
            float(factor * item.passing) for factor, item in zip(self.hyper.noise, self.discount.noises, strict=True)
        ]

    @cached_property
    def noise(self) -> Array:
        """The white part of each reading's, with the sets side by side."""
        return np.concatenate(
            [factor * item.units for factor, item in zip(self.hyper.noise, self.evidence.sets, strict=True)]
        )

    @cached_property
    def discount(self) -> Discount:
        return Discount(self.evidence, self.hyper)

    @cached_property
    def residuals(self) -> Array:
        return np.concatenate([item.residuals for item in self.evidence.comparisons])

    @cached_property
    def score(self) -> float:
        """The negative log of the posterior's mass about this mode."""
        return self.evidence.score(self.hyper)

    @property
    def constant(self) -> float:
        """The negative log of prior times likelihood is half the `misfits`, this, and a standard normal's constant."""
        return self.score - self.evidence.least_misfit(self.hyper) / 2 - np.linalg.slogdet(self.precision)[1] / 2

    @cached_property
    def posterior(self) -> Linearised:
        return self.evidence.posterior(self.hyper, linearised(self.run))

    def part(self, experiment: int, posterior: Linearised | None = None) -> Linearised:
        """What its posterior, or another on the same run, says of one experiment."""
        posterior, error = posterior or self.posterior, self.evidence.error
        own = part_of(posterior, self.run, experiment)
        return replace(own, discrepancies=error.of(posterior.discrepancies, experiment)) if error else own

    @cached_property
    def move(self) -> Array:
        """From the latents of the run to their mean under its tangent."""
        return mean_latents(self.posterior.windows, self.run.inputs.count)

    @cached_property
    def precision(self) -> Array:
        """I + JᵀΣ⁻¹J, where Σ holds the noise and the model error."""
        identity = np.eye(self.run.inputs.count)
        white = self.discount(self.jacobian(identity) / self.noise[:, None])
        return identity + white.T @ white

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
            or self.evidence.error is not None
            or any(noise > 0.3 * item.size for noise, item in noises if item.data.noise_std is None)
            or self.evidence.least_misfit(self.hyper) > 20 + 2 * self.noise.size
        )

    @property
    def has_pattern(self) -> bool:
        parts = zip(self.evidence.sets, self.evidence.leftovers(self.hyper), self.hyper.noise, strict=True)
        return any(has_pattern(observed, left[:, 0] / (factor * observed.units)) for observed, left, factor in parts)

    def on(self, run: Run) -> Laplace:
        """The same hyperparameters, for a more accurate run."""
        return self if run is self.run else replace(self, evidence=self.evidence.at(run))

    def jacobian(self, directions: Array) -> Array:
        return jacobian(self.evidence.comparisons, self.run, directions)

    def misfits(self, latents: Array, residuals: Array) -> Array:
        """Twice the negative log posterior, up to a constant, of rows of latents with their rows of residuals."""
        return np.sum(latents**2, axis=1) + np.sum(self.discount((residuals / self.noise).T) ** 2, axis=0)

    @cached_property
    def loose_noises(self) -> list[int]:
        """The sets whose learned noise rests on so few spare readings that it must be integrated out."""
        sets, count = self.evidence.sets, self.run.inputs.count
        few = [k for k, item in enumerate(sets) if item.data.noise is None and item.count < _SPARE_READINGS + count]
        if not few or self.evidence.error or count > _MOST_WITH_NOISE:
            return []
        white = self.jacobian(np.eye(count)) / self.noise[:, None]
        leverages = np.sum(white * np.linalg.solve(self.precision, white.T).T, axis=1)
        spare = split_by(1 - leverages, [item.count for item in sets])
        return [number for number in few if spare[number].sum() < _SPARE_READINGS]

    def log_noise_factors(self, residuals: Array) -> Array:
        """The likelihood of each row of residuals with the loose noises integrated out, over that at their mode."""
        sets, prior, logs = self.evidence.sets, Hyperprior.of_noises([1.0]), np.zeros(len(residuals))
        theta = np.arange(prior.bounds[0, 0], prior.bounds[0, 1], _NOISE_GRID)[:, None]
        squares = split_by((residuals / self.noise) ** 2, [item.count for item in sets], axis=1)
        for number in self.loose_noises:
            ratios = np.exp(theta) / self.hyper.noise[number]
            gains = squares[number].sum(axis=1) * (1 - ratios**-2) / 2 - sets[number].count * np.log(ratios)
            logs += np.logaddexp.reduce(gains - prior.penalty(theta)[:, None], axis=0)
        return logs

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
        parts = zip(old.comparisons, split_by(pulled, [item.count for item in old.sets]), strict=True)
        evidence = Evidence(old.sets, old.run, [replace(item, residuals=part) for item, part in parts], old.error)
        return evidence.posterior(self.hyper, linearised(old.run))

    def suited_extras(self, residuals: Array, extras: Array) -> Array:
        """From independent `extras`, those under which each member has a model error that suits its own residuals."""
        if self.evidence.error is None:
            return extras
        found, weights = self.posterior.discrepancies, self.discount.weights((residuals / self.noise).T, extras.T)
        centre, root = np.concatenate([item.mean for item in found]), np.vstack([item.root for item in found])
        return np.linalg.solve(root, weights - centre[:, None]).T

    def _linear_residuals(self, run: Run) -> Array:
        return self.residuals - self.jacobian((run.inputs.nominal - self.run.inputs.nominal)[None])[:, 0]

    def forecast(self, number: int, observed: Observed, wild: Array) -> Forecast:
        """Of each reading from the others, in a set that the evidence holds under this number, but for the `wild`."""
        posterior = self.posterior
        comparison = compare([observed], self.run)[0] if wild.any() else self.evidence.comparisons[number]
        own = self.part(observed.experiment)
        added = comparison.added(observed, own.trajectory.blocks, own.discrepancies)
        residuals, shared, variances = comparison.residuals - added[:, 0], added[:, 1:], np.zeros(observed.count)
        for key, (chosen, rows) in comparison.rows.items():
            window = posterior.windows[key]
            change, factor = window.resolve(np.column_stack([np.zeros(len(rows)), rows]))
            alone, common = np.split(factor, [window.ids.size], axis=1)
            residuals[chosen] -= change
            variances[chosen] = np.sum(alone**2, axis=1)
            shared[chosen, : common.shape[1]] += common
        noise = self.noise_std[number] if observed.data.noise is None else observed.data.noise
        return Forecast.of_posterior(
            residuals, variances + np.sum(shared**2, axis=1), noise**2 + self.passing[number] ** 2, wild
        )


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
        evidence = Evidence(self.sets, run, compare(self.sets, run))
        hyper = first_guess(evidence, self.engine.ivp.untrained)
        if hyper.kernels and not is_gaussian(self.engine, self.sets):
            for share in _STRETCHES:
                run, hyper = self._approach(run, hyper, share)
            evidence = evidence.at(run)
        return self._settle(evidence, hyper, train)

    def _approach(self, run: Run, hyper: Hyperparameters, share: float) -> tuple[Run, Hyperparameters]:
        """Towards this earliest share of the readings, for as long as a round gains a tenth of the misfit."""
        sets = [item.without(item.points[TIME] > np.quantile(item.points[TIME], share)) for item in self.sets]
        evidence = Evidence(sets, run, compare(sets, run))
        for _ in range(_ROUNDS):
            hyper = train_roughly(evidence, hyper)
            found, here = Laplace(evidence, hyper, False), with_kernels(run.inputs, run.inputs.nominal, hyper.kernels)
            misfit = float(found.misfits(here.nominal[None], found.residuals[None])[0])
            promise = misfit - evidence.least_misfit(hyper)
            if promise < max(misfit / 10, 1) or not (
                moved := self._line_search(found, run.resolution, misfit, promise)
            ):
                break
            evidence, run = moved, moved.run
            if found.misfits(run.inputs.nominal[None], replace(found, evidence=moved).residuals[None]) > 0.9 * misfit:
                break
        return run, hyper

    def with_model_error(self, found: Laplace, like: Laplace | None = None) -> Laplace:
        """The mode under a model error, if the evidence speaks for one. Its response follows the mode as that moves.

        It starts from that of a mode `like` this one, for nearly the same readings, if there is one.
        """
        if not self.model_error or not found.has_pattern:
            return found
        start = like if like and like.evidence.error else found
        if (evidence := self._with_error(about := start.run, start.evidence.error)) is None:
            return found
        first = with_first_error(found.evidence, evidence, found.hyper) if start is found else start.hyper
        hyper, score = train_error(evidence, first)
        if score > found.score - CONVINCING:
            return found
        for _ in range(_RESPONSES):
            mode = self._settle(evidence, hyper, train)
            renewed = self._with_error(mode.run) if has_moved(about.inputs, mode.run.inputs) else None
            about, evidence = mode.run, mode.evidence
            if renewed and renewed.features[0].shape == evidence.features[0].shape:
                evidence = renewed
            hyper, score = train_error(evidence, mode.hyper)
            if evidence is mode.evidence and mode.score - score < 2 * least_gain(evidence):
                break
        return self._settle(evidence, hyper, train)

    def _with_error(self, run: Run, earlier: ModelError | None = None) -> Evidence | None:
        if (error := earlier or model_error_about(self.engine, self.sets, run)) is None:
            return None
        return Evidence(self.sets, run, compare(self.sets, run)).with_error(error)

    def under(self, best: Laplace, run: Run) -> Laplace:
        """The mode that is reached from a run, with the hyperparameters of the `best` one."""
        if kernels := best.hyper.kernels:
            run = self.engine.run(with_kernels(run.inputs, run.inputs.nominal, kernels), run.resolution)
        goal = best.evidence.least_misfit(best.hyper) + _HOPELESS
        return self._settle(best.evidence.at(run), best.hyper, lambda _, hyper: hyper, goal)

    def _settle(
        self,
        evidence: Evidence,
        hyper: Hyperparameters,
        trained: Callable[[Evidence, Hyperparameters], Hyperparameters],
        goal: float = math.inf,
    ) -> Laplace:
        """It gives up once its pace would not bring the misfit down to the `goal`."""
        last = math.inf
        for round_number in range(_ROUNDS):
            run, before = evidence.run, hyper
            hyper = trained(evidence, hyper)
            score = evidence.score(hyper)
            keeps_kernels = not hyper.kernels or (round_number > 0 and evidence.score(before) < score + 0.5)
            found = Laplace(evidence, replace(hyper, kernels=before.kernels) if keeps_kernels else hyper, True)
            hyper, rtol = found.hyper, self._tolerance(found)
            here = with_kernels(run.inputs, run.inputs.nominal, hyper.kernels)
            resolution = self.engine.resolve(Goal(rtol))
            is_current = keeps_kernels and (run.resolution.goal.rtol or 1.0) <= 3 * rtol
            misfit = float(found.misfits(here.nominal[None], found.residuals[None])[0])
            promise = misfit - evidence.least_misfit(hyper)
            is_close = promise < max(_SETTLED, 1e-3 * self.readings)
            if is_close and is_current:
                return found
            if (last - misfit) * (_ROUNDS - round_number) < misfit - goal:
                break
            last = misfit
            moved = None if is_close else self._line_search(found, resolution, misfit, promise)
            if moved is None and is_current:
                # What is left may be no more than the roughness that adaptive steps give the misfit.
                return replace(found, is_settled=promise < 10 + 0.05 * misfit)
            evidence = moved or evidence.at(self.engine.run(here, resolution))
        return Laplace(evidence, hyper, False)

    def _tolerance(self, found: Laplace) -> float:
        """The band ends far narrower than it began, so a run must be accurate beside the noise instead."""
        quietest = min(
            noise / item.size for noise, item in zip(np.hypot(found.noise_std, found.passing), self.sets, strict=True)
        )
        return self.engine.options.rtol or float(np.clip(0.03 * quietest, 1e-7, DEFAULT_RTOL))

    def _line_search(self, found: Laplace, resolution: Resolution, misfit: float, promise: float) -> Evidence | None:
        """Under a run at the smoothed mean, or as far towards it as lowers the misfit."""
        inputs, move = found.run.inputs, found.move
        share = _LONGEST_MOVE / np.abs(inputs.scalar_directions @ move).max(initial=_LONGEST_MOVE)
        for _ in range(6):
            moved = with_kernels(inputs, inputs.nominal + share * move, found.hyper.kernels)
            if run := unless_dearer(self.engine.run, moved, resolution, found.run):
                trial = found.on(run)
                if found.misfits(moved.nominal[None], trial.residuals[None])[0] < misfit - 0.1 * share * promise:
                    return trial.evidence
            share /= 3
            if share * promise < _SETTLED / 3:
                break
        return None


def has_moved(before: Inputs, after: Inputs) -> bool:
    """A scalar near zero is measured by the width of its prior."""
    for name, item in before.scalars.items():
        old, new = (item.value(inputs.weights[name]).item() for inputs in (before, after))
        if abs(new - old) > _MOVED * max(abs(old), _MOVED * item.value(before.weights[name], 1).item()):
            return True
    return False
