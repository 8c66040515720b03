"""The noise of observations, the kernels of unknown functions and the model error, by marginal likelihood."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import scipy.optimize
from scipy.spatial import KDTree

from numgp.arrays import Array
from numgp.marching.evidence import ErrorSplines, Evidence, Hyperparameters
from numgp.splines import Axis

# The log evidence that a model error must gain before it is believed.
_CONVINCING = 4.0
_MOST_WEIGHTS = 400
_TURNS = 8
_REACH = np.array([-4, 4])
_FINEST = {1: 32, 2: 8, 3: 2}


def first_guess(evidence: Evidence, hyper: Hyperparameters) -> Hyperparameters:
    """Look over many decades for each amplitude of an unknown function, whose unit is not known, and for each noise."""
    for name, kernel in hyper.kernels.items():
        process = evidence.run.task.inputs.processes[name]
        effect = max(
            np.abs(rows[:, process.owns(evidence.run.epochs[epoch].ids)]).max() / unit.min()
            for comparison, unit in zip(evidence.comparisons, evidence.units, strict=True)
            for epoch, (_, rows) in comparison.rows.items()
        )
        if effect:
            shift = np.array([role == "amplitude" for role in kernel.roles])
            ladder = (
                kernel.with_parameters(kernel.parameters + shift * math.log(10**k / effect)) for k in range(-2, 4)
            )
            hyper = min((replace(hyper, kernels={**hyper.kernels, name: rung}) for rung in ladder), key=evidence.score)
    for number in _learned(evidence):
        noises = (np.where(np.arange(len(hyper.noise)) == number, 10.0**k, hyper.noise) for k in range(-5, 2))
        hyper = min((replace(hyper, noise=noise) for noise in noises), key=evidence.score)
    return hyper


def trained(evidence: Evidence, hyper: Hyperparameters) -> tuple[Hyperparameters, float]:
    """The best hyperparameters near these, and their score. Noises and shapes take turns, as a new noise costs most."""
    score = evidence.score(hyper)
    for _ in range(_TURNS):
        previous = score
        for number in _learned(evidence):
            hyper = _with_best_noise(evidence, hyper, number)
        hyper = _with_best_shapes(evidence, hyper)
        score = evidence.score(hyper)
        if abs(previous - score) < 0.2:
            break
    return hyper, score


def _with_best_noise(evidence: Evidence, hyper: Hyperparameters, number: int) -> Hyperparameters:
    """One step towards the best noise σ of one set, by fitting a log σ + b / σ² to the score.

    σ has a flat prior, not one that is flat in its logarithm, so that a few readings cannot take it to 0.
    """

    def scaled(log_factor: float) -> Hyperparameters:
        noise = hyper.noise.copy()
        noise[number] = np.clip(noise[number] * math.exp(log_factor), 1e-6, 1e3)
        return replace(hyper, noise=noise)

    logs = np.array([0.0, -0.1, 0.1])
    scores = [evidence.score(scaled(log)) - log for log in logs]
    _, a, b = np.linalg.solve(np.column_stack([np.ones(3), logs, np.exp(-2 * logs)]), scores)
    best = math.log(2 * b / a) / 2 if a > 0 and b > 0 else math.copysign(1.0, scores[1] - scores[2])
    steps = [float(np.clip(best, -3, 3)), 0.3 * float(np.clip(best, -3, 3)), 0.0]
    return next(scaled(step) for step in steps if abs(step) < 2e-3 or evidence.score(scaled(step)) - step <= scores[0])


def _with_best_shapes(evidence: Evidence, hyper: Hyperparameters) -> Hyperparameters:
    """The best kernels of the unknown functions and spectra of the model error."""
    task = evidence.run.task
    box = np.array([task.inputs.box[name] for name in task.system.evolution.space])
    starts, bounds = [], []
    for kernel in hyper.kernels.values():
        is_amplitude = np.array([[role == "amplitude"] for role in kernel.roles])
        starts.append(kernel.parameters)
        bounds.append(np.where(is_amplitude, kernel.parameters[:, None] + _REACH, kernel.bounds(box, 1.0)))
    starts.append(np.log(hyper.spectra).ravel())
    for offset, level, _, _ in np.log(hyper.spectra):
        bounds.append(np.array([offset + _REACH, level + _REACH, np.log([0.3, 100]), np.log([1, 4])]))
    if not bounds:
        return hyper

    def unpacked(theta: Array) -> Hyperparameters:
        *shapes, spectra = np.split(theta, np.cumsum([start.size for start in starts])[:-1])
        pairs = zip(hyper.kernels.items(), shapes, strict=True)
        kernels = {name: kernel.with_parameters(shape) for (name, kernel), shape in pairs}
        return replace(hyper, kernels=kernels, spectra=np.exp(spectra).reshape(-1, 4))

    # The offset makes L-BFGS-B's relative test an absolute one: it stops at a gain of about 0.02.
    level = evidence.score(hyper) - 1e4
    found = scipy.optimize.minimize(
        lambda theta: (evidence.score(unpacked(theta)) - level) / 20,
        np.concatenate(starts),
        method="L-BFGS-B",
        bounds=np.vstack(bounds),
        options={"eps": 2e-3, "gtol": 0.01, "ftol": 2e-6, "maxiter": 30, "maxls": 6},
    )
    return unpacked(found.x)


def with_model_error(plain: Evidence, hyper: Hyperparameters) -> tuple[Evidence, Hyperparameters]:
    """The splines and spectra of the model error with the best evidence, or no model error if none convinces.

    The splines in space are refined for as long as that pays or the readings keep a pattern. Those in time are as fine
    as the number of weights allows, since the spectrum decides how smooth the error is.
    """
    task, sets = plain.run.task, plain.sets
    space, rulers = task.system.evolution.space, task.landmarks.rulers
    readings = sum(len(unit) for unit in plain.units)
    budget = min(_MOST_WEIGHTS, readings, 1e8 / readings) / len(plain.blocks)
    places = [np.unique(np.concatenate([observed.points[name] for observed in sets])).size for name in space]
    best, best_score = (plain, hyper), trained(plain, hyper)[1] - _CONVINCING
    last_score, last_counts = np.inf, list[int]()
    for intervals in (2**power for power in range(_FINEST[len(space)].bit_length())):
        # A few sensors cannot show that the error is smooth between them, so each gets an error of its own.
        counts = [
            min(3 * (n + 1), _FINEST[len(space)]) if n <= 10 else max(intervals, 4 * r.periodic)
            for n, r in zip(places, rulers, strict=True)
        ]
        cosines = budget // math.prod(min(count + 3, n) for count, n in zip(counts, places, strict=True))
        if counts == last_counts or (last_counts and cosines < 4):
            continue
        mesh = tuple(Axis(r.even_breaks(n), r.periodic, 3) for r, n in zip(rulers, counts, strict=True))
        clock = Axis(np.linspace(*task.span, int(np.clip(cosines, 4, 128)) - 2), degree=3)
        evidence = Evidence(sets, plain.run, plain.comparisons, ErrorSplines(mesh, clock))
        found, score = trained(
            evidence, replace(hyper, splines=evidence.splines, spectra=_first_spectra(evidence, hyper))
        )
        if score < best_score:
            best, best_score = (evidence, found), score
        if score > last_score - 0.5 and not _has_pattern(*best):
            break
        last_score, last_counts = score, counts
    return best


def _first_spectra(evidence: Evidence, hyper: Hyperparameters) -> Array:
    """For each block, a slow error about as large as what the run leaves of the readings that see it most."""
    columns = evidence.whitened(hyper, [comparison.residuals for comparison in evidence.comparisons])
    assert evidence.splines is not None
    cosines = evidence.splines.clock.size
    parts = np.split(columns[:, :-1], np.cumsum([seen.shape[1] * cosines for seen, _ in evidence.seen])[:-1], axis=1)
    sizes = [
        max(float(np.linalg.norm(columns[:, -1])), 1.0) / (np.linalg.norm(part[:, ::cosines]) or 1.0) for part in parts
    ]
    return np.array([[0.5 * size, 0.3 * size, 2.0, 2.0] for size in sizes])


def _has_pattern(evidence: Evidence, hyper: Hyperparameters) -> bool:
    """Whether readings that are neighbours in space and time miss the posterior mean on the same side."""
    box = evidence.run.task.inputs.box
    for observed, left in zip(evidence.sets, evidence.leftovers(hyper), strict=True):
        if left.size > 8:
            points = np.column_stack([observed.points[name] / np.ptp(box[name]) for name in box])
            nearest = KDTree(points).query(points, 2)[1]
            neighbour = np.where(nearest[:, 0] == np.arange(left.size), nearest[:, 1], nearest[:, 0])
            if left @ left[neighbour] > 3 * math.sqrt(2 / left.size) * (left @ left):
                return True
    return False


def _learned(evidence: Evidence) -> list[int]:
    return [number for number, observed in enumerate(evidence.sets) if observed.data.noise_std is None]
