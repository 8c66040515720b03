"""The noise of observations, the kernels of unknown functions and the sizes of a model error, by the evidence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from numgp.arrays import Array, split_by
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.training import central_differences, forward_differences, learn, one_by_one
from numgp.inference.evidence import Evidence, Hyperparameters
from numgp.inference.noise import Noise
from numgp.inference.observations import Observed
from numgp.inputs.unknown_functions import Untrained
from numgp.problem.symbols import TIME

# Noises and shapes take turns until one gains less than this in log probability, which no band would show.
_TURNS, _SETTLED = 8, 0.1
# An unknown function may be of any unit. It is tried at these multiples of the size at which it equals the noise.
_AMPLITUDES = 10.0 ** np.arange(-2, 4)
# Observations may be far more exact than they are spread, and the run far from them at first.
_NOISES = 10.0 ** np.arange(-5, 2)
# On the way to the readings, the factors on a kernel that each round tries. A run that misses them by this share of
# their size is near enough for its tangent.
_SCALES, _NEAR = 2.0 ** np.arange(-2, 5), 0.01
# A noise within this many of its standard errors of the best is left as it is.
_NOISE_STEPS, _NOISE_SETTLED = 4, 0.1
# A gain of this share of the readings moves a size by about 2%, and so many draws give an expectation as well as that.
_SETTLED_SHARE, _DRAWS = 5e-4, 32
# Expectation and maximisation always falls short, and twice its way may overshoot by as much.
_FIRST_STRIDE = 1.4


def first_guess(evidence: Evidence, kernels: Mapping[str, Untrained]) -> Hyperparameters:
    """Look over many decades for each amplitude of an unknown function, and for each noise that is to be learned."""
    inputs, windows = evidence.run.inputs, evidence.run.windows
    noise = np.array([0.1 if item.data.noise_std is None else 1.0 for item in evidence.sets])
    hyper = Hyperparameters(noise, kernels, Hyperprior.joint([]))
    for name, function in kernels.items():
        effect = max(
            np.abs(rows[:, inputs.owns(function.fields[0], windows[window].ids)]).max(initial=0) / observed.units.min()
            for comparison, observed in zip(evidence.comparisons, evidence.sets, strict=True)
            for window, (_, rows) in comparison.rows.items()
        )
        hyper = _with_best_scale(evidence, hyper, name, _AMPLITUDES / effect if effect else np.ones(1))
    for number in _learned(evidence):
        is_own = np.arange(len(noise)) == number
        trials = [replace(hyper, noise=np.where(is_own, factor, hyper.noise)) for factor in _NOISES]
        # Readings that the latents can meet exactly leave the choice to the hyperprior.
        penalties = Hyperprior.of_noises([1.0]).penalty(np.log(_NOISES)[:, None])
        hyper = trials[np.argmin(penalties + [evidence.score(trial) for trial in trials])]
    return hyper


def train(evidence: Evidence, hyper: Hyperparameters) -> Hyperparameters:
    """The best hyperparameters near these. A new noise costs a filter, so it has turns of its own.

    Beside a model error, it is left to `train_error`.
    """
    if evidence.error:
        return _with_best_kernels(evidence, hyper)
    hyper = _with_best_kernels(evidence, _with_best_noises(evidence, hyper))
    for _ in range(_TURNS if len(hyper.prior) and _learned(evidence) else 0):
        before, hyper = evidence.score(hyper), _with_best_noises(evidence, hyper)
        if before - evidence.score(hyper) < _SETTLED:
            break
        hyper = _with_best_kernels(evidence, hyper)
    return hyper


def train_roughly(evidence: Evidence, hyper: Hyperparameters) -> Hyperparameters:
    """Far from the readings, a tangent would pass its own error off as fine detail. So each noise is half of what its
    set misses, and the kernels are only scaled."""
    noise = []
    for comparison, observed in zip(evidence.comparisons, evidence.sets, strict=True):
        missed = np.hypot(comparison.residuals / 2, _NEAR * observed.size) / observed.units
        noise.append(max(np.sqrt(np.mean(missed**2)), observed.data.noise is not None))
    hyper = replace(hyper, noise=np.array(noise))
    for name in hyper.kernels:
        hyper = _with_best_scale(evidence, hyper, name, _SCALES)
    return hyper


def _with_best_scale(evidence: Evidence, hyper: Hyperparameters, name: str, factors: Array) -> Hyperparameters:
    """With the best of these factors on the sizes of a function, about which their hyperprior then lies."""
    function = hyper.kernels[name]
    scaled = (function.with_parameters(function.parameters + function.is_size * np.log(item)) for item in factors)
    hyper = min((replace(hyper, kernels={**hyper.kernels, name: item}) for item in scaled), key=evidence.score)
    return replace(hyper, prior=Hyperprior.joint(item.hyperprior for item in hyper.kernels.values()))


def with_first_error(plain: Evidence, evidence: Evidence, hyper: Hyperparameters) -> Hyperparameters:
    """Those of a model error that has just been added.

    The misfit may be mostly the forcing's or mostly a correlated noise's. Training seldom gets from one to the other,
    so each is given the first turn.
    """
    assert evidence.error is not None
    prior, series = evidence.error.prior, evidence.error.series
    sizes_prior = prior.hyperprior(evidence.gram(hyper), max(plain.least_misfit(hyper), 1.0))
    readings = sum(item.count for item in evidence.sets) * (len(_learned(evidence)) == len(hyper.noise))

    def with_sizes(hyper: Hyperparameters, starts: Sequence[Array], readings: int = 0) -> Hyperparameters:
        sizes, factor = prior.trained(evidence.square(hyper), sizes_prior, starts, readings)
        return replace(hyper, sizes=sizes, sizes_prior=sizes_prior, noise=factor * hyper.noise)

    def correlated(hyper: Hyperparameters, leftovers: Sequence[Array]) -> Hyperparameters:
        memories = {number: np.exp(_noise_prior(evidence.sets[number], True).centres[2]) for number in series}
        guess = {number: (1.0, float(memory)) for number, memory in memories.items()}
        return _with_expected_noises(evidence, replace(hyper, correlations=guess), leftovers, 1)

    forced = with_sizes(hyper, prior.starts(sizes_prior), readings)
    if not series:
        return forced
    forced = with_sizes(correlated(forced, evidence.leftovers(forced, _DRAWS)), [forced.sizes.ravel()])
    score = evidence.score(forced)
    noisy = with_sizes(correlated(hyper, plain.leftovers(hyper)), prior.starts(sizes_prior))
    return forced if score < evidence.score(noisy) else noisy


def train_error(evidence: Evidence, hyper: Hyperparameters) -> tuple[Hyperparameters, float]:
    """The best model error and noise near these. A trial of the noise is dear, so it moves by
    expectation and maximisation, in strides that grow."""
    assert evidence.error is not None and hyper.sizes_prior is not None
    prior, stride = hyper.sizes_prior, _FIRST_STRIDE
    score, least = evidence.score(hyper), least_gain(evidence)
    for _ in range(_TURNS):
        trial = _with_expected_noises(evidence, hyper, evidence.leftovers(hyper, _DRAWS), stride)
        sizes = evidence.error.prior.trained(evidence.square(trial), prior, [hyper.sizes.ravel()], 0)[0]
        trial = replace(trial, sizes=sizes)
        if (gain := score - evidence.score(trial)) > 0:
            hyper, score = trial, score - gain
        if gain < least and (gain > -least or stride <= 1):
            break
        stride = 2 * stride if gain > 0 else 1
    return hyper, score


def least_gain(evidence: Evidence) -> float:
    """In the score, for which the training of a model error goes on."""
    return max(_SETTLED, _SETTLED_SHARE * sum(item.count for item in evidence.sets))


def _with_expected_noises(
    evidence: Evidence, hyper: Hyperparameters, leftovers: Sequence[Array], stride: float
) -> Hyperparameters:
    """Moved so many times the way to those under which the `leftovers` are likeliest."""
    factors, correlations = hyper.noise.copy(), dict(hyper.correlations)
    for number, (observed, left) in enumerate(zip(evidence.sets, leftovers, strict=True)):
        rows = np.column_stack([left[:, 0], left[:, 1:] / np.sqrt(max(left.shape[1] - 1, 1))])

        def score(theta: Array, observed: Observed = observed, rows: Array = rows) -> float:
            noise = Noise(observed, *np.exp(theta[1:] - [theta[0], 0][: theta.size - 1]))
            misfit = np.sum(noise.whitened(rows) ** 2) * np.exp(-2 * theta[0])
            return float(misfit / 2 + noise.log_determinant + observed.count * theta[0])

        prior = _noise_prior(observed, number in correlations)
        start = prior.clip(
            np.log(
                [factors[number], *np.multiply(correlations.get(number, ()), [factors[number], 1][: len(prior) - 1])]
            )
        )
        best = learn(
            score, prior, [start], with_slope=central_differences(one_by_one(score), prior), tolerance=0.01
        ).theta
        factors[number], *rest = np.exp(prior.clip(best + np.clip((stride - 1) * (best - start), -1, 1)))
        if rest:
            correlations[number] = rest[0] / factors[number], rest[1]
    return replace(hyper, noise=factors, correlations=correlations)


def _noise_prior(observed: Observed, is_series: bool) -> Hyperprior:
    """Of the factor on the units, and for a series of its passing part in those units and of its memory.

    A memory that is no longer than the gaps between readings would be a second white noise.
    """
    is_learned = observed.data.noise is None
    prior = Hyperprior.of_noises([1.0]) if is_learned else Hyperprior.of_sizes("noise", [1.0], (1, 1))
    if not is_series:
        return prior
    gaps, duration = observed.layout.gaps, np.ptp(observed.points[TIME])
    gap = float(np.median(gaps[np.isfinite(gaps) & (gaps > 0)]))
    reach = np.sqrt(duration / gap)
    passing = Hyperprior.of_sizes("shape", [0.03 if is_learned else 0.5], (1e-4, 1e6))
    return prior + passing + Hyperprior.of_sizes("shape", [gap * reach], (0.5 / reach, reach))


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


def _with_best_kernels(evidence: Evidence, hyper: Hyperparameters) -> Hyperparameters:
    if not len(hyper.prior):
        return hyper
    starts = [kernel.parameters for kernel in hyper.kernels.values()]

    def unpacked(theta: Array) -> Hyperparameters:
        pairs = zip(hyper.kernels.items(), split_by(theta, [start.size for start in starts]), strict=True)
        return replace(hyper, kernels={name: kernel.with_parameters(shape) for (name, kernel), shape in pairs})

    def score(theta: Array) -> float:
        return evidence.score(unpacked(theta))

    with_slope = forward_differences(score, 2e-3)
    return unpacked(learn(score, hyper.prior, [np.concatenate(starts)], with_slope=with_slope).theta)


def _learned(evidence: Evidence) -> list[int]:
    return [number for number, observed in enumerate(evidence.sets) if observed.data.noise_std is None]
