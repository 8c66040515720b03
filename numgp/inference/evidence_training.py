"""The noise of observations, the kernels of unknown functions and the spectra of the model error, by the evidence."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from numgp.arrays import Array
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.training import forward_differences, learn
from numgp.inference.evidence import Evidence, Hyperparameters
from numgp.kernels import Kernel

# Noises and shapes take turns until one gains less than this in log probability, which no band would show.
_TURNS, _SETTLED = 8, 0.1
# An unknown function may be of any unit. It is tried at these multiples of the size at which it equals the noise.
_AMPLITUDES = 10.0 ** np.arange(-2, 4)
# Observations may be far more exact than they are spread, and the run far from them at first.
_NOISES = 10.0 ** np.arange(-5, 2)
# A noise within this many of its standard errors of the best is left as it is.
_NOISE_STEPS, _NOISE_SETTLED = 4, 0.1


def first_guess(evidence: Evidence, kernels: Mapping[str, Kernel]) -> Hyperparameters:
    """Look over many decades for each amplitude of an unknown function, and for each noise that is to be learned."""
    inputs, windows = evidence.run.inputs, evidence.run.windows
    noise = np.array([0.1 if item.data.noise_std is None else 1.0 for item in evidence.sets])
    hyper, priors = Hyperparameters(noise, kernels, Hyperprior.joint([])), []
    for name, kernel in kernels.items():
        effect = max(
            np.abs(rows[:, inputs.owns(name, windows[window].ids)]).max() / unit.min()
            for comparison, unit in zip(evidence.comparisons, evidence.units, strict=True)
            for window, (_, rows) in comparison.rows.items()
        )
        is_amplitude = np.array(kernel.roles) == "amplitude"
        ladder = {
            spread: replace(
                hyper,
                kernels={
                    **hyper.kernels,
                    name: kernel.with_parameters(kernel.parameters + is_amplitude * np.log(spread)),
                },
            )
            for spread in (_AMPLITUDES / effect if effect else [1.0])
        }
        spread, hyper = min(ladder.items(), key=lambda rung: evidence.score(rung[1]))
        box = np.array([inputs.box[axis] for axis in inputs.coordinates(name)])
        priors.append(Hyperprior.of_kernel(hyper.kernels[name], box, spread))
    for number in _learned(evidence):
        noises = (np.where(np.arange(len(noise)) == number, factor, hyper.noise) for factor in _NOISES)
        hyper = min((replace(hyper, noise=noise) for noise in noises), key=evidence.score)
    return replace(hyper, prior=Hyperprior.joint(priors))


def train(evidence: Evidence, hyper: Hyperparameters) -> tuple[Hyperparameters, float]:
    """The best hyperparameters near these, and their score. A new noise costs a filter, so it has turns of its own."""
    hyper = _with_best_shapes(evidence, _with_best_noises(evidence, hyper))
    for _ in range(_TURNS if len(hyper.prior) and _learned(evidence) else 0):
        before, hyper = evidence.score(hyper), _with_best_noises(evidence, hyper)
        if before - evidence.score(hyper) < _SETTLED:
            break
        hyper = _with_best_shapes(evidence, hyper)
    return hyper, evidence.score(hyper)


def _with_best_noises(evidence: Evidence, hyper: Hyperparameters) -> Hyperparameters:
    if not (learned := _learned(evidence)):
        return hyper

    def unpacked(theta: Array) -> Hyperparameters:
        noise = hyper.noise.copy()
        noise[learned] = np.exp(theta)
        return replace(hyper, noise=noise)

    # The unit of a learned noise is the spread of its readings.
    prior, score = Hyperprior.of_noises(np.ones(len(learned))), lambda theta: evidence.score(unpacked(theta))
    with_slope, counts = forward_differences(score, 1e-4), np.array([evidence.sets[k].count for k in learned])
    # Where n readings far outnumber what they determine, the slope is n - χ², and a step or two bring it to zero.
    theta = np.log(hyper.noise[learned])
    for _ in range(_NOISE_STEPS):
        slope = with_slope(theta)[1] + prior.penalty_slope(theta)
        if np.all(slope**2 < _NOISE_SETTLED**2 * 2 * counts):
            return unpacked(theta)
        theta = prior.clip(theta + np.log(np.maximum(1 - slope / counts, 0.01)) / 2)
    return unpacked(learn(score, prior, [theta], with_slope=with_slope).theta)


def _with_best_shapes(evidence: Evidence, hyper: Hyperparameters) -> Hyperparameters:
    """The best kernels of the unknown functions and spectra of the model error."""
    if not len(hyper.prior):
        return hyper
    starts = [*(kernel.parameters for kernel in hyper.kernels.values()), np.log(hyper.spectra).ravel()]

    def unpacked(theta: Array) -> Hyperparameters:
        *shapes, spectra = np.split(theta, np.cumsum([start.size for start in starts])[:-1])
        pairs = zip(hyper.kernels.items(), shapes, strict=True)
        kernels = {name: kernel.with_parameters(shape) for (name, kernel), shape in pairs}
        return replace(hyper, kernels=kernels, spectra=np.exp(spectra).reshape(-1, 4))

    def score(theta: Array) -> float:
        return evidence.score(unpacked(theta))

    with_slope = forward_differences(score, 2e-3)
    return unpacked(learn(score, hyper.prior, [np.concatenate(starts)], with_slope=with_slope).theta)


def _learned(evidence: Evidence) -> list[int]:
    return [number for number, observed in enumerate(evidence.sets) if observed.data.noise_std is None]
