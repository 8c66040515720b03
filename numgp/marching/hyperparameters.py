"""The noise of observations, the kernels of unknown functions and the model error, by marginal likelihood."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import scipy.optimize
from scipy.spatial import KDTree

from numgp.arrays import Array
from numgp.kernels.splines import Axis
from numgp.marching.evidence import Evidence, Hyperparameters

# The log evidence that a model error must gain before it is believed.
_CONVINCING = 4.0
_MOST_WEIGHTS = 700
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
    """The best hyperparameters near these, and their score.

    A learned noise has a flat prior, not one that is flat in its logarithm, so that a few readings cannot take it to 0.
    """
    learned, inputs = _learned(evidence), evidence.run.task.inputs
    box = np.array([inputs.box[name] for name in evidence.run.task.system.evolution.space])
    starts, bounds = [np.log(hyper.noise[learned])], [np.tile(np.log([1e-6, 1e3]), (len(learned), 1))]
    for kernel in hyper.kernels.values():
        is_amplitude = np.array([[role == "amplitude"] for role in kernel.roles])
        starts.append(kernel.parameters)
        bounds.append(np.where(is_amplitude, kernel.parameters[:, None] + [-5, 5], kernel.bounds(box, 1.0)))
    starts.append(np.empty(0) if hyper.amplitudes is None else np.log(hyper.amplitudes).ravel())
    bounds.append(starts[-1][:, None] + [-7, 7])
    splits = np.cumsum([start.size for start in starts])[:-1]

    def unpacked(theta: Array) -> Hyperparameters:
        noises, *shapes, amplitudes = np.split(theta, splits)
        noise = hyper.noise.copy()
        noise[learned] = np.exp(noises)
        kernels = {
            name: kernel.with_parameters(shape)
            for (name, kernel), shape in zip(hyper.kernels.items(), shapes, strict=True)
        }
        return Hyperparameters(
            noise, kernels, hyper.splines, np.exp(amplitudes).reshape(-1, 2) if hyper.splines else None
        )

    def objective(theta: Array) -> float:
        return evidence.score(unpacked(theta)) - theta[: len(learned)].sum()

    # In these units a step of one changes the score by about one, which is what L-BFGS assumes at first.
    start, limits = np.concatenate(starts), np.vstack(bounds)
    units = np.full(start.size, 0.5)
    units[: len(learned)] = [(2 * len(evidence.units[number])) ** -0.5 for number in learned]
    level = objective(start)
    if not start.size:
        return hyper, level
    found = scipy.optimize.minimize(
        lambda step: objective(start + units * step) - level,
        np.zeros(start.size),
        method="L-BFGS-B",
        bounds=(limits - start[:, None]) / units[:, None],
        options={"eps": 1e-2, "gtol": 0.05, "ftol": 1e-5, "maxiter": 30, "maxls": 8},
    )
    return unpacked(start + units * found.x), level + float(found.fun)


def with_model_error(plain: Evidence, hyper: Hyperparameters) -> tuple[Evidence, Hyperparameters]:
    """The splines and amplitudes of the model error with the best evidence, or no model error if none convinces.

    The splines are refined in time and then in space, for as long as that pays or the readings keep a pattern.
    """
    task, sets = plain.run.task, plain.sets
    space, rulers = task.system.evolution.space, task.landmarks.rulers
    readings = sum(len(unit) for unit in plain.units)
    # A few sensors cannot show that the error is smooth between them, so each gets an error of its own.
    places = [np.unique(np.concatenate([observed.points[name] for observed in sets])).size for name in space]
    fewest = [min(3 * (count + 1), _FINEST[len(space)]) if count <= 10 else 1 for count in places]

    def candidate(
        in_space: int, in_time: int, start: Hyperparameters
    ) -> tuple[float, Evidence, Hyperparameters] | None:
        counts = [max(in_space, least, 4 * ruler.periodic) for least, ruler in zip(fewest, rulers, strict=True)]
        weights = math.prod(min(count + 3, seen) for count, seen in zip(counts, places, strict=True)) * (in_time + 4)
        if (in_space, in_time) != (1, 1) and weights * len(plain.blocks) > min(
            _MOST_WEIGHTS, 2 * readings, 1e8 / readings
        ):
            return None
        mesh = tuple(
            Axis(np.linspace(*r.layers[[0, -1]], count + 1), r.periodic, 3)
            for r, count in zip(rulers, counts, strict=True)
        )
        evidence = Evidence(
            sets, plain.run, plain.comparisons, (mesh, Axis(np.linspace(*task.span, in_time + 1), degree=3))
        )
        amplitudes = _first_amplitudes(evidence, hyper) if start.amplitudes is None else start.amplitudes
        amplitudes = np.maximum(amplitudes, 0.1 * amplitudes.max(axis=1, keepdims=True))
        found, score = trained(evidence, replace(start, splines=evidence.splines, amplitudes=amplitudes))
        return score, evidence, found

    best, shape = candidate(1, 1, hyper), [1, 1]
    assert best is not None
    for axis in (1, 0, 1):
        trial, is_worth_it = list(shape), True
        while is_worth_it or _has_pattern(*best[1:]):
            trial[axis] = max(2 * trial[axis], 4 * axis)
            if not axis and (trial[0] > _FINEST[len(space)] or min(fewest) > 1):
                break
            if (found := candidate(trial[0], trial[1], best[2])) is None:
                break
            if is_worth_it := found[0] < best[0] - 0.5:
                best, shape = found, list(trial)
        if shape == [1, 1] and not axis:
            break
    return best[1:] if best[0] < trained(plain, hyper)[1] - _CONVINCING else (plain, hyper)


def _first_amplitudes(evidence: Evidence, hyper: Hyperparameters) -> Array:
    """For each block, an error about as large as what the run leaves of the readings that see it most."""
    columns = evidence.whitened(hyper, [comparison.residuals for comparison in evidence.comparisons])
    assert evidence.splines is not None
    widths = [seen.shape[1] * (evidence.splines[1].size + 1) for seen, _ in evidence.seen]
    sizes = [np.linalg.norm(part) for part in np.split(columns[:, :-1], np.cumsum(widths)[:-1], axis=1)]
    return np.outer(max(np.linalg.norm(columns[:, -1]), 1.0) / np.maximum(sizes, 1e-300), [0.7, 0.7])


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
