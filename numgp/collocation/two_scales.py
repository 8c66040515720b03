"""The prior of a field that equations leave to noisy readings: k + a² k', where k' is k with shorter length scales.

A smooth kernel alone says that there is no detail, where the readings only say that it is below their noise. a is
uniform up to the size at which both terms are equally steep. The posterior is linear in a² where a is small, so its
average over a is the posterior at the mean of a².
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from numgp.arrays import Array
from numgp.collocation.conditions import JITTER, LinearConditions
from numgp.collocation.refinement import TRAINING_READINGS, Outcome, extend
from numgp.gp.dense import Criterion
from numgp.gp.training import negative_log_likelihood
from numgp.kernels import Kernel
from numgp.kernels.base import rescaled
from numgp.kernels.stationary import Stationary
from numgp.posterior.prior import Process

_SHORTER = 0.25  # two octaves, past which a smooth kernel's spectrum is empty
_OCTAVES = 30  # of a, down to the jitter
_FLAT = 0.1  # a change in the log likelihood that does not matter to an average


def with_second_scale(outcome: Outcome, adaptive: bool) -> Outcome:
    """The fit under that prior, with k as it was trained. If `adaptive`, points are added to resolve k'."""
    collocation, estimate = outcome.collocation, outcome.estimate
    statement, prior, sources = collocation.statement, estimate.setting.prior, dict(estimate.space.prior.sources)
    trained = {
        n: each for n, each in prior.processes.items() if isinstance(each.kernel, Stationary) and each.kernel.roles
    }
    # A symmetry may solve the equations by itself.
    constrained = len(estimate.fitted.weights) > sum(site.count for site in outcome.model.sites if not site.interior)
    is_open = collocation.criterion is not Criterion.JOINT and not (constrained and len(statement.box) == 1)
    if not (trained and is_open and (adaptive or not constrained)):
        return outcome
    points = collocation.more_points(outcome.points) if constrained else outcome.points
    linear = estimate.linearise(collocation.model(points, TRAINING_READINGS))
    lower = linear.factorise(estimate.setting).lower
    cov = lower @ lower.T
    for name, process in trained.items():
        added = replace(prior, sources={name: Process(_shorter(process.kernel, 1), process.box)}).covariance(
            linear.rows
        )
        added += JITTER * np.diag(added.diagonal())
        square = _mean_square(linear, cov, added)
        cov += square * added
        sources[name] = replace(process, kernel=process.kernel + _shorter(process.kernel, np.sqrt(square)))
    space = replace(estimate.space, prior=replace(estimate.space.prior, sources=sources))
    model = collocation.model(points)
    return replace(outcome, points=points, model=model, estimate=extend(model, replace(estimate, space=space)))


def _shorter(kernel: Kernel, size: float) -> Kernel:
    return rescaled(kernel, _SHORTER, size).fixed()


def _mean_square(linear: LinearConditions, cov: Array, added: Array) -> float:
    """E[a² | readings] for the covariance cov + a² added, by the midpoint rule on octaves of a."""

    def score(size: float) -> float:
        return negative_log_likelihood(cov + size**2 * added, linear.targets, linear.given)

    sizes, without = _SHORTER * 0.5 ** (np.arange(_OCTAVES) + 0.5), score(0.0)
    scores = np.full(_OCTAVES, without)
    for index, size in enumerate(sizes):
        scores[index] = score(size)
        if index and np.abs(scores[index - 1 : index + 1] - without).max() < _FLAT:
            break
    return float(softmax(np.log(sizes) - scores) @ sizes**2)
