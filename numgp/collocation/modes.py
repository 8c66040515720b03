"""The search of the scalars' priors for other modes than the one that a fit has found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri, softmax

from numgp.arrays import Array
from numgp.collocation.learning import Estimate, find_mode, scalar_objective, with_scalars
from numgp.collocation.refinement import TRAINING_READINGS, Outcome

_STEPS = 64, 12  # through a prior, on a line and in a box: each costs a conditioning
_POINTS = 128  # on a line: they resolve some twenty periods, whose modes those steps tell apart
_PER_LENGTH = 6  # points in a length scale, with which a fit does not slip between them
_TRIED = 3  # valleys of each scalar, the deepest first
_APART = 4.0  # standard deviations, past which a mode is another one
_HOPELESS = 8.0  # a loss of log probability, beyond what another kernel makes up for
_REAL = 0.025  # of the posterior: a mode with more would move the end of a 95% band


def best_mode(start: Outcome, settle: Callable[[Outcome], Outcome], points: int | None) -> Outcome:
    """The settled fit at the mode with the most evidence. It names its `rivals`, if any has real weight."""
    exact, found = start.collocation, [settle(start)]
    if not (start.model.scalars and exact.statement.readings and exact.inside):
        return found[0]
    found += [settle(exact.at(points or guess.points, guess)) for guess in _guesses(start, found[0])]
    if len(found) == 1:
        return found[0]
    modes: list[Outcome] = []
    for each in sorted(found, key=_surprise):
        if all(_are_apart(each.estimate, mode.estimate) and _are_apart(mode.estimate, each.estimate) for mode in modes):
            modes.append(each)
    weights = softmax([-_surprise(each) for each in modes])
    if weights[0] > 1 - _REAL:
        return modes[0]
    return modes[0].with_verdict(rivals=tuple(_named(*each) for each in zip(modes, weights, strict=True)))


def _guesses(start: Outcome, found: Outcome) -> list[Outcome]:
    """Other modes of the exact equations, from a line through the prior of each scalar.

    A kernel that was trained at one mode cannot follow a faster solution. On a line the finest one is affordable.
    """
    exact, is_line = start.collocation, len(start.collocation.statement.box) == 1
    own = start if found.collocation.errors else found
    estimate, points = replace(own.estimate, scores=found.estimate.scores), own.points
    if is_line:
        points, hyperprior = max(points, _POINTS), estimate.space.hyperprior
        # The typical length scale is a quarter of the box.
        finest = hyperprior.ladder(hyperprior.centres, lengthscale=[4 * _PER_LENGTH / points])[0]
        is_kernel = np.isin(hyperprior.roles, ["lengthscale", "amplitude"])
        estimate = replace(estimate, theta=np.where(is_kernel, finest, estimate.theta))
    model = exact.model(points := exact.training_points(points), TRAINING_READINGS)
    state, count = model.state(found.estimate.fitted if own is found else estimate.fitted), _STEPS[not is_line]
    objective, here = scalar_objective(model, estimate, state), estimate.scores
    steps, level, guesses = np.r_[-3, ndtri((np.arange(count) + 0.5) / count), 3], objective(here), []
    for index, unit in enumerate(np.eye(len(here))):
        line = np.sort(np.append(steps, here[index]))
        places = here + np.outer(line - here[index], unit)
        values = np.array([objective(each) for each in places])
        for at in _valleys(values, level + _HOPELESS, np.searchsorted(line, here[index]))[:_TRIED]:
            guess = with_scalars(model, replace(estimate, scores=places[at], root=np.eye(len(here)) / count), state)
            if _are_apart(guess, estimate) and _are_apart(guess, own.estimate):
                guesses.append((objective(guess.scores), guess))
    limit = min([level, *(value for value, _ in guesses)]) + _HOPELESS
    return [Outcome(exact, points, model, find_mode(model, guess)) for value, guess in guesses if value < limit]


def _valleys(values: Array, limit: float, own: int) -> list[int]:
    """The local minima but one's `own`, lowest first. Between samples, one may be as much deeper as its sides rise."""
    padded = np.pad(values, 1, "reflect")
    sides = np.array([padded[:-2], padded[2:]])
    is_valley = (values < sides.min(axis=0)) & (2 * values - sides.max(axis=0) < limit)
    return [at for at in np.argsort(values) if is_valley[at] and at != own]


def _are_apart(mode: Estimate, other: Estimate) -> bool:
    return bool(np.linalg.norm(np.linalg.solve(mode.root, other.scores - mode.scores)) > _APART)


def _surprise(outcome: Outcome) -> float:
    """-log of a mode's share of the evidence, by Laplace's approximation and up to a constant."""
    estimate = outcome.estimate
    return float(outcome.readings_score + estimate.scores @ estimate.scores / 2 - np.linalg.slogdet(estimate.root)[1])


def _named(mode: Outcome, weight: float) -> str:
    pairs = zip(mode.model.scalars.items(), mode.estimate.scores, strict=True)
    return ", ".join(f"{name} = {float(prior.value(score)):.4g}" for (name, prior), score in pairs) + f" ({weight:.0%})"
