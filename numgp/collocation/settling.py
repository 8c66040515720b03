"""The search for enough points, and the error that a number of them leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from numgp.arrays import Array
from numgp.collocation.learning import Difference
from numgp.collocation.refinement import TRAINING_CONSTRAINTS, Collocation, Outcome, extend
from numgp.gp.task import MOST_DENSE

Report = Callable[[int], object]
"""Is told each number of points that is tried."""

_MOST_CHOSEN = 2500  # constraints: a conditioning on so many takes about a second
_MOST_ON_A_LINE = 600  # points: closer ones are lost in the jitter
_SETTLED = 1e-3  # of a field's spread
_USABLE = 0.03  # of a spread, or of the terms of an equation: an error that would show in a plot
_SLIPPING = 0.2  # of the terms of an equation: with so much left between the points, it is not imposed at all
_CHANCE = 2.0  # a difference in the log probability of the readings that chance gives
_SURPRISE = 3.0  # standard deviations of a residual, which chance does not give on average
_UNSEEN = 0.1  # of a band: an error that would widen it by half a percent
_SLOWEST = 1.5  # the least factor by which a doubling is taken to cut the error: about √2, as random points do


def refine(outcome: Outcome, report: Report, wary: bool = False) -> Outcome:
    """Double the points until that changes neither mean nor band.

    If `wary`, give up at the first sign that the equations are wrong.
    """
    for fine, done in _doublings(outcome, report):
        if done:
            return fine
        if wary and fine.collocation.rows(fine.points) <= TRAINING_CONSTRAINTS and _evades(fine, outcome):
            return fine.with_verdict(doubtful=True)
        outcome = fine
    return outcome if outcome.coarser else _against_half(outcome)[0]


def _doublings(outcome: Outcome, report: Report) -> Iterator[tuple[Outcome, bool]]:
    """Ever finer fits, and whether each is done. The kernel is retrained only where it is not."""
    while points := _doubled(outcome.collocation, outcome.points):
        report(points)
        coarse = outcome
        outcome, done = _compare(_with_points(coarse, points), coarse)
        if outcome.collocation.rows(points) <= TRAINING_CONSTRAINTS and not (done and _suits(outcome, coarse)):
            outcome, done = _compare(_retrained(coarse, points), coarse)
            done = done and _explains_readings(outcome)
        yield outcome, done
        if all(not each.estimate.converged and each.left < _SLIPPING for each in (coarse, outcome)):
            return  # The points resolve what the search reaches, so more of them would not help it.


def with_remaining_error(outcome: Outcome) -> Outcome:
    """A refined fit, with the error that its last doublings show to remain. Two count: one may be small by chance."""
    errors = []
    for coarse in outcome.coarser:
        if coarse.estimate.converged and _shows(_remaining(outcome, coarse), outcome):
            errors.append(Difference(outcome.estimate, coarse.estimate, _remaining_share(outcome, coarse)))
    return replace(outcome, errors=tuple(errors))


def with_error_of_points(outcome: Outcome, report: Report) -> Outcome:
    """A fit at given points, with its difference from a `reference` as its error.

    That is the fit at twice the points, if it is good enough to measure by. Else it is the first that is, on the way
    that is taken when the points are left open. If none is, the fit has not `settled`.
    """
    collocation, estimate = outcome.collocation, outcome.estimate

    def can_measure(other: Outcome) -> bool:
        scale = np.maximum(_change(other, outcome), outcome.fields[1])
        return is_sound(other) and bool(np.all(_remaining(other, other.coarser[0]) <= scale / 2))

    if points := _doubled(collocation, outcome.points):
        report(points)
        reference, done = _compare(_with_points(outcome, points), outcome)
    else:
        reference, done = _against_half(outcome)
    if not (done or can_measure(reference)):
        start = collocation.at(collocation.first_points, scores=estimate.scores, space=estimate.space)
        for other, done in _doublings(start, report):
            if done or can_measure(other):
                reference = other.with_verdict(settled=True)
                break
            if other.estimate.converged and (other.left < reference.left or not reference.estimate.converged):
                reference = other
    else:
        reference = reference.with_verdict(settled=True)
    if not (reference.estimate.converged and reference.settled):
        return outcome.with_verdict(reference=reference, settled=False)
    errors = with_remaining_error(reference).errors
    if _shows(_change(reference, outcome), outcome):
        errors += (Difference(reference.estimate, estimate, 1.0),)
    return replace(outcome, errors=errors, reference=reference)


def close_gaps(outcome: Outcome) -> Outcome:
    """At a given number of points, a kernel that does not slip between them, if the readings allow one.

    Training favours a kernel so short that the points say little. One that is trained on fewer of them cannot.
    """
    collocation, fewer = outcome.collocation, outcome.points // 2
    if not (collocation.inside and collocation.statement.readings):
        return outcome
    while outcome.left > _USABLE / 10 and fewer >= 4:
        estimate = extend(outcome.model, collocation.at(fewer, scores=outcome.estimate.scores).estimate)
        other = Outcome(collocation, outcome.points, outcome.model, estimate)
        if not (estimate.converged and _explains_readings(other)):
            break
        outcome = other if other.left < outcome.left / 2 else outcome
        fewer //= 2
    return outcome


def _doubled(collocation: Collocation, points: int) -> int | None:
    """The next number of points, if it is affordable.

    On a line it is odd. Else the middles between points would be middles again, and a jump would be put at the same
    wrong place each time.
    """
    statement = collocation.statement
    is_line = len(statement.box) == 1
    most = min(_MOST_CHOSEN, MOST_DENSE - statement.reading_count)
    points = 2 * points + is_line
    return points if collocation.rows(points) <= most and not (is_line and points > _MOST_ON_A_LINE) else None


def _with_points(outcome: Outcome, points: int) -> Outcome:
    """The fit at other points, with the same hyperparameters."""
    model = outcome.collocation.model(points)
    return Outcome(outcome.collocation, points, model, extend(model, outcome.estimate))


def _against_half(outcome: Outcome) -> tuple[Outcome, bool]:
    """The verdict on a fit whose points cannot be doubled."""
    return _compare(outcome.with_verdict(doubtful=False), _with_points(outcome, outcome.points // 2))


def _retrained(coarse: Outcome, points: int) -> Outcome:
    """A fit that is far off may be a false solution of a nonlinear equation, so a fresh start competes with it."""
    collocation, estimate = coarse.collocation, coarse.estimate
    outcomes = [collocation.at(points, coarse)]
    if not coarse.model.is_linear and (outcomes[0].left > _USABLE or not outcomes[0].estimate.converged):
        outcomes.append(collocation.at(points, scores=estimate.scores, space=estimate.space))
    return min(outcomes, key=lambda each: (not each.estimate.converged, each.estimate.score))


def _explains_readings(outcome: Outcome) -> bool:
    """Whether the fit does about as well as regression. Too few points force it to call fine detail noise."""
    collocation = outcome.collocation
    if not (collocation.inside and collocation.statement.readings):
        return True
    return outcome.readings_score < collocation.regression_score + 3 * _CHANCE


def _suits(fine: Outcome, coarse: Outcome) -> bool:
    """Whether the kernel of a coarse fit still explains the readings at more points."""
    if not (fine.collocation.inside and fine.collocation.statement.readings):
        return True
    return _explains_readings(fine) and fine.readings_score < coarse.readings_score + 3 * _CHANCE


def _compare(fine: Outcome, coarse: Outcome) -> tuple[Outcome, bool]:
    """The finer outcome with its change, and whether there is no need to go on."""
    change, spread, std = _change(fine, coarse), fine.spread, fine.fields[1]
    small = (change < _SETTLED * spread) & (std < _USABLE * spread)
    in_band = (change < 0.5 * std) & (std > 0.7 * coarse.fields[1])
    usable = fine.left < _SLIPPING and bool(
        np.all(in_band | (np.minimum(change, _remaining(fine, coarse)) < _USABLE * spread))
    )
    done = is_sound(fine) and bool(np.all(small | in_band))
    coarser = (coarse, *coarse.coarser[:1])
    return fine.with_verdict(change=float(np.max(change / spread)), settled=usable, coarser=coarser), done


def is_sound(outcome: Outcome) -> bool:
    """Whether the equations hold between the points. Residuals that the prior does not expect, however small, are
    those of detail that the points have not found."""
    mean, terms, std, _ = outcome.residuals
    is_expected = bool(np.all(mean <= _SURPRISE * std + _SETTLED * terms))
    return outcome.estimate.converged and outcome.left < _USABLE and is_expected


def _remaining(fine: Outcome, coarse: Outcome) -> Array:
    return _remaining_share(fine, coarse) * _change(fine, coarse)


def _change(one: Outcome, other: Outcome) -> Array:
    """The root-mean-square difference in each field."""
    return np.sqrt(np.mean((one.fields[0] - other.fields[0]) ** 2, axis=1))


def _remaining_share(fine: Outcome, coarse: Outcome) -> float:
    """The error is linear in the residual between the points. If that has fallen by the factor f, what remains of the
    error is 1 / (f - 1) times the change. With no residual to go by, it is taken to be the change."""
    if not fine.residuals.share:
        return 1.0
    return 1 / (max(coarse.residuals.share / fine.residuals.share, _SLOWEST) - 1)


def _shows(error: Array, outcome: Outcome) -> bool:
    return bool(np.any(error > _UNSEEN * outcome.fields[1]))


def _evades(fine: Outcome, coarse: Outcome) -> bool:
    """Whether more points explain the readings worse, or hardly better but with a shorter length scale.

    That is how a fit slips between the points of a wrong equation.
    """
    gain = coarse.readings_score - fine.readings_score
    shrinkage = (coarse.estimate.theta - fine.estimate.theta)[fine.estimate.space.hyperprior.roles == "lengthscale"]
    return gain < -2 * _CHANCE or (gain < 5 * _CHANCE and shrinkage.max(initial=0) > 0.4)
