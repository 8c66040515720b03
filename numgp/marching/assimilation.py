"""Learning from observations: an iterated smoother, which is Gauss–Newton on all latent variables.

Each round marches at the present latents, filters and smooths the observations under that run's tangent, and moves to
the smoothed mean. The last round's Gaussian is Laplace's approximation.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.special

from numgp.arrays import Array
from numgp.kernels import Kernel
from numgp.marching.algebra import StepFailure
from numgp.marching.evidence import Evidence, Hyperparameters, noise_units
from numgp.marching.gauge import DEFAULT_RTOL
from numgp.marching.hyperparameters import first_guess, trained, with_model_error
from numgp.marching.march import Progress, Stopped, march, march_or_none
from numgp.marching.observations import Observed, compare
from numgp.marching.recorder import Run
from numgp.marching.task import Task
from numgp.marching.unknown_functions import with_kernels
from numgp.posterior.linearised import Marched
from numgp.posterior.windows import input_latents

_ROUNDS = 30
# A round that promises to lower the misfit by less than this, or by less than a thousandth a reading, leaves the rest
# to its linear update.
_SETTLED = 0.3
_LONGEST_MOVE = 1.5


@dataclass(frozen=True)
class Learned:
    """The run at the most probable latents, with the evidence there.

    If there is a model error, `best_fit` holds the latents that fitted best without it.
    """

    evidence: Evidence
    hyper: Hyperparameters
    is_settled: bool
    best_fit: Array | None = None

    @property
    def run(self) -> Run:
        return self.evidence.run

    def on(self, run: Run) -> Learned:
        """The same hyperparameters, for a more accurate run."""
        sets = self.evidence.sets
        return (
            self
            if run is self.run
            else replace(self, evidence=Evidence(sets, run, compare(sets, run), self.hyper.splines))
        )

    def posterior(self, prior: Marched) -> Marched:
        return self.evidence.posterior(self.hyper, prior)

    def hedged(self, posterior: Marched) -> Marched:
        """The posterior, averaged over two readings of what the scalars mean when the model is wrong.

        The evidence takes the model error to be independent of them, and so trusts whichever time scales it finds
        quiet. The other reading is that they are the values that fit best. No data can tell the two apart, so the mean
        moves halfway, and one more latent spans the gap; all else follows by its regression on the scalars.
        """
        directions = self.run.task.inputs.scalar_directions
        if self.best_fit is None or not directions.size:
            return posterior
        padded, epochs = np.pad(directions, ((0, 0), (0, 1))), []
        for epoch in posterior.epochs:
            assert epoch.shift is not None and epoch.root is not None
            scalars = padded[:, epoch.ids]
            gap = directions @ (self.best_fit - self.run.task.inputs.nominal) - scalars @ epoch.shift
            towards = np.linalg.lstsq(scalars @ epoch.root, gap / 2)[0]
            change = epoch.root @ towards
            epochs.append(replace(epoch, shift=epoch.shift + change, root=np.column_stack([epoch.root, change])))
        changes = ((item, item.root @ towards[epoch.ids.size :]) for item in posterior.discrepancies)
        moved = (
            replace(item, mean=item.mean + change, root=np.column_stack([item.root, change]))
            for item, change in changes
        )
        return replace(posterior, epochs=tuple(epochs), discrepancies=tuple(moved))

    def misfit(self, run: Run) -> float:
        """Twice the negative log posterior of a run's latents, up to a constant."""
        return float(np.sum(run.task.inputs.nominal**2)) + self.evidence.misfit(
            self.hyper, compare(self.evidence.sets, run)
        )

    @property
    def noise_std(self) -> list[float]:
        return [
            float(factor * noise_units(item)[0])
            for factor, item in zip(self.hyper.noise, self.evidence.sets, strict=True)
        ]


@dataclass(frozen=True)
class Assimilation:
    """`kernels` are those of the unknown functions, to be trained. `rtol` is the user's, if one was given."""

    sets: Sequence[Observed]
    kernels: Mapping[str, Kernel]
    model_error: bool
    rtol: float | None
    progress: Progress | None

    def learn(self, run: Run) -> Learned:
        learned = self._learn_from(run)
        if self._is_poor(learned) and (start := self._other_start(run.task, learned)):
            other = self._learn_from(march(start, self.progress))
            learned = min(learned, other, key=lambda item: (not item.is_settled, item.evidence.score(item.hyper)))
        if not learned.is_settled:
            cause = "the fit to the observations does not settle; solve a shorter stretch, and continue from it"
            raise Stopped(StepFailure(cause), run.task.span[1], learned.run)
        return learned

    def _learn_from(self, run: Run) -> Learned:
        evidence = Evidence(self.sets, run, compare(self.sets, run), None)
        noise = np.array([0.1 if item.data.noise_std is None else 1.0 for item in self.sets])
        learned = self._settle(evidence, first_guess(evidence, Hyperparameters(noise, self.kernels)))
        if self.model_error and evidence.blocks:
            evidence, hyper = with_model_error(learned.evidence, learned.hyper)
            if hyper.splines is not None:
                return replace(self._settle(evidence, hyper), best_fit=learned.run.task.inputs.nominal)
        return learned

    def _settle(self, evidence: Evidence, hyper: Hyperparameters) -> Learned:
        for round_number in range(_ROUNDS):
            run, before = evidence.run, hyper
            hyper, score = trained(evidence, hyper)
            keeps_kernels = not hyper.kernels or (round_number > 0 and evidence.score(before) < score + 0.5)
            learned = Learned(evidence, replace(hyper, kernels=before.kernels) if keeps_kernels else hyper, True)
            hyper, rtol = learned.hyper, self._tolerance(learned)
            here = replace(
                run.task, inputs=with_kernels(run.task.inputs, run.task.inputs.nominal, hyper.kernels), rtol=rtol
            )
            is_current = keeps_kernels and (run.task.rtol or 1.0) <= 3 * rtol
            misfit = float(np.sum(here.inputs.nominal**2)) + evidence.misfit(hyper, evidence.comparisons)
            promise = misfit - evidence.least_misfit(hyper)
            is_close = promise < max(_SETTLED, 1e-3 * sum(item.data.values.size for item in self.sets))
            if is_close and is_current:
                return learned
            trial = None if is_close else self._moved(learned, here, misfit, promise)
            if trial is None and is_current:
                # What is left may be no more than the roughness that adaptive steps give the misfit.
                return replace(learned, is_settled=promise < 10 + 0.05 * misfit)
            trial = trial or march(here, self.progress)
            evidence = Evidence(self.sets, trial, compare(self.sets, trial), hyper.splines)
        return Learned(evidence, hyper, False)

    def _tolerance(self, learned: Learned) -> float:
        """The band ends far narrower than it began, so a run must be accurate beside the noise instead."""
        quietest = min(noise / item.size for noise, item in zip(learned.noise_std, self.sets, strict=True))
        return self.rtol or float(np.clip(0.03 * quietest, 1e-7, DEFAULT_RTOL))

    def _moved(self, learned: Learned, task: Task, misfit: float, promise: float) -> Run | None:
        """A run at the smoothed mean, or as far towards it as lowers the misfit."""
        run, inputs = learned.run, learned.run.task.inputs
        epochs = learned.posterior(run.posterior()).epochs
        move = input_latents(epochs, [np.zeros((1, epoch.width)) for epoch in epochs], inputs.count)[0]
        share = _LONGEST_MOVE / np.abs(task.inputs.scalar_directions @ move).max(initial=_LONGEST_MOVE)
        for _ in range(6):
            moved = with_kernels(inputs, inputs.nominal + share * move, learned.hyper.kernels)
            trial = march_or_none(replace(task, inputs=moved), self.progress)
            if trial and learned.misfit(trial) < misfit - 0.1 * share * promise:
                return trial
            share /= 3
            if share * promise < _SETTLED / 3:
                break
        return None

    def _is_poor(self, learned: Learned) -> bool:
        noises = zip(learned.noise_std, self.sets, strict=True)
        return (
            not learned.is_settled
            or learned.hyper.splines is not None
            or any(noise > 0.3 * item.size for noise, item in noises if item.data.noise_std is None)
            or learned.evidence.least_misfit(learned.hyper) > 20 + 2 * sum(item.data.values.size for item in self.sets)
        )

    def _other_start(self, task: Task, learned: Learned) -> Task | None:
        """A poor fit may be a local one, as when a wave speed is off by a cycle. So look over the scalars' priors."""
        from scipy.stats import qmc

        directions = task.inputs.scalar_directions
        if not directions.size:
            return None

        def misfit(scores: Array) -> float:
            inputs = task.inputs.at(scores @ directions)
            run = march_or_none(replace(task, inputs=inputs, carry="nothing", kernels=None, rtol=1e-2))
            if run is None:
                return np.inf
            pairs = zip(compare(self.sets, run), learned.evidence.units, strict=True)
            return sum(unit.size * np.log(np.mean((item.residuals / unit) ** 2) + 1e-30) for item, unit in pairs)

        found = directions @ learned.run.task.inputs.nominal
        candidates = scipy.special.ndtri(qmc.Sobol(len(directions), scramble=False).random(16) + 1 / 32)
        misfits = [misfit(scores) for scores in candidates]
        best, readings = candidates[np.argmin(misfits)], sum(item.data.values.size for item in self.sets)
        if np.abs(best - found).max() < 0.2 or min(misfits) > misfit(found) + 0.2 * readings:
            return None
        return replace(task, inputs=task.inputs.at(best @ directions))
