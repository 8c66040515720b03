"""The check of the equations against the readings, and the fit with an error in them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.linalg
import sympy

from numgp.collocation.learning import find_mode, first_estimate, improve
from numgp.collocation.refinement import TRAINING_READINGS, Collocation, Outcome, extend, moments
from numgp.collocation.settling import Report, is_sound, refine
from numgp.collocation.symmetry import highest_order, magnitude
from numgp.gp.training import whiten
from numgp.inputs.forcings import forcing_jet
from numgp.inputs.sensors import Layout
from numgp.kernels import SquaredExponential
from numgp.kernels.persistent import Persistent
from numgp.posterior.ansatz import Ansatz, Term
from numgp.posterior.discrepancy import sensor_jet
from numgp.posterior.fitted import unit_rows
from numgp.posterior.prior import Process
from numgp.problem.symbols import TIME, Jet

# These two are in log probability of the readings.
_SUSPECT = 3.0  # A pattern this likely is worth a second fit.
_WRONG = 5.0  # Odds of 150 to 1 are strong evidence against an equation.

_PLACES = 200  # So many show a forcing as well as any number.
_LOOSE = 30.0  # times the typical forcing: more than the terms themselves, so that no kernel gains by slipping
_MOST = 0.8  # of an axis: ten readings at random places span about so much

_NOTE = "model error"


def may_be_wrong(collocation: Collocation) -> bool:
    """Whether a model error could show: in a differential equation, against readings with noise."""
    return collocation.statement.has_noise and any(_differential(collocation))


def with_model_error(outcome: Outcome, adaptive: bool, report: Report) -> Outcome:
    """The fit with an unknown forcing in each differential equation, if the readings clearly call for one."""
    exact, none = outcome.collocation, {_NOTE: "none"}
    outcome = refine(outcome, report, wary=True) if adaptive else outcome
    if _is_clean(outcome):
        return outcome.with_verdict(notes=outcome.notes | none)
    collocation = _with_errors(exact)
    other = _forced_fit(collocation, collocation.first_points if adaptive else outcome.points, outcome)
    other = refine(other, report) if adaptive else other
    if outcome.doubtful and outcome.points < other.points:
        # Too few points can make right equations look wrong.
        outcome = replace(exact.at(other.points, outcome), doubtful=True)
    is_usable = other.estimate.converged and other.settled
    if is_usable and not is_sound(outcome) and (not _shows_at_readings(other) or _holds_among_readings(exact, report)):
        # The forcing may only spare the prior a solution that is hard to reach. A settled exact fit alone can tell.
        outcome = refine(outcome, report) if outcome.doubtful else outcome
        is_usable = adaptive and outcome.estimate.converged and outcome.settled
    # More points cost a fixed kernel some evidence even if the equations are right, so both fits must take them.
    if not (is_usable and _at_more_points(other).readings_score < _at_more_points(outcome).readings_score - _WRONG):
        outcome = refine(outcome, report) if outcome.doubtful else outcome
        return outcome.with_verdict(notes=outcome.notes | none)
    found, processes = [], other.estimate.setting.prior.processes
    for relation, error in zip(collocation.statement.relations, collocation.errors, strict=True):
        if error != 0:
            means = moments(other, (error, magnitude(relation.residual)), other.estimate.fitted)[0]
            size, terms = np.abs(means).mean(axis=1)
            share, sizes = size / (terms or size), processes[error.name].kernel
            found.append(f"{relation.text!r} is off by {size:.2g} ({share:.1%} of its terms), by {sizes}")
    found += [f"{error.name}, {processes[error.name].kernel}" for error in collocation.offsets.values()]
    return replace(other, notes=outcome.notes | {_NOTE: "; ".join(found)})


def _forced_fit(collocation: Collocation, points: int, exact: Outcome) -> Outcome:
    """Its training may slip between the points as the exact fit did. One from a plain regression and a loose forcing
    competes."""
    found = collocation.at(points, scores=exact.estimate.scores)
    if is_sound(found):
        return found
    small = collocation.model(collocation.training_points(points), TRAINING_READINGS)
    start = first_estimate(small.without_interior(), found.estimate.scores, found.estimate.space)
    is_forcing = [
        Jet(name).symbol in collocation.errors and role == "amplitude"
        for name, each in start.space.prior.processes.items()
        for role in each.kernel.roles
    ]
    looser = np.log(_LOOSE) * np.pad(is_forcing, (0, len(start.space.noises)))
    start = find_mode(
        small, replace(found.estimate, theta=start.space.hyperprior.clip(start.theta + looser), fitted=start.fitted)
    )
    other = Outcome(collocation, points, found.model, extend(found.model, improve(small, start, runs=0)))
    return min(found, other, key=lambda each: (not each.estimate.converged, not is_sound(each), each.estimate.score))


def _is_clean(outcome: Outcome) -> bool:
    """Whether a fit of the exact equations gives no cause to doubt them."""
    sound = outcome.estimate.converged and outcome.settled and not outcome.doubtful
    return sound and pattern_in_residuals(_at_more_points(outcome)) < _SUSPECT


def _holds_among_readings(exact: Collocation, report: Report) -> bool:
    """Whether the readings leave much of the box out, and the equations hold in the rest."""
    statement, construction, box = exact.statement, exact.construction, dict(exact.statement.box)
    for axis, width in statement.widths.items():
        x = np.clip(np.concatenate([each.points[axis] for each in statement.readings]), *box[axis])
        if 0 < np.ptp(x) < _MOST * width:
            box[axis] = float(x.min()), float(x.max())
    if box == statement.box:
        return False
    sides, smooth, rough = (
        tuple(side for side in each if box[side.axis][side.end] == statement.box[side.axis][side.end])
        for each in (statement.sides, construction.exact, construction.rough)
    )
    statement, construction = replace(statement, box=box, sides=sides), replace(construction, exact=smooth, rough=rough)
    inner = replace(exact, statement=statement, construction=construction)
    return _is_clean(refine(inner.at(inner.first_points), report, wary=True))


def _shows_at_readings(outcome: Outcome) -> bool:
    """Whether a forcing is clearly there at the places of the readings, by Savage and Dickey's ratio: the density of
    zero there under the prior, over that under the posterior."""
    fitted, read = outcome.estimate.fitted, [site.points for site in outcome.model.sites if not site.given]
    points = {axis: np.concatenate([each[axis] for each in read]) for axis in read[0]}
    points = {axis: x[:: 1 + x.size // _PLACES] for axis, x in points.items()}
    forcings = [Jet(error.name) for error in outcome.collocation.errors if error != 0]
    rows = unit_rows(forcings, fitted.prior.ansatz.places(forcings, points))
    variances, directions = np.linalg.eigh(fitted.prior.covariance([rows]))
    is_felt = variances > 1e-6 * variances[-1]
    white = directions[:, is_felt] / np.sqrt(variances[is_felt])
    shares, directions = np.linalg.eigh(white.T @ fitted.latent_covariance([rows]) @ white)
    shares, means = shares.clip(1e-9), fitted.expansion(rows) @ white @ directions
    return bool(np.sum(means**2 / shares + np.log(shares)) / 2 > _WRONG)


def _at_more_points(outcome: Outcome) -> Outcome:
    """The fit with its kernels at more points, and the noise that then suits it.

    Training lets a fit slip between the points of a wrong equation, so that it seems to explain the readings.
    """
    collocation, points = outcome.collocation, outcome.collocation.more_points(outcome.points)
    if points == outcome.points:
        return outcome
    model = collocation.model(points, TRAINING_READINGS)
    estimate = extend(model, outcome.estimate)
    gaussian = estimate.linearise(model).gaussian_model(estimate.space)
    mode = gaussian.best_of(gaussian.hyperprior.ladder(estimate.theta, noise=1.2 ** np.arange(10)))
    return Outcome(collocation, points, model, replace(estimate, theta=mode.theta)) if estimate.converged else outcome


def pattern_in_residuals(outcome: Outcome) -> float:
    """The log probability that the readings gain if their covariance M, given the constraints, becomes s (M + a K).

    K is a smooth kernel on one data set. With the eigenvalues l of K in the metric of M, and the whitened residuals w
    along its eigenvectors, the best s leaves the score n (1 + log mean(w² / (1 + a l))) / 2 + sum(log(1 + a l)) / 2.
    """
    model, setting = outcome.collocation.model(outcome.points, TRAINING_READINGS), outcome.estimate.setting
    linear = outcome.estimate.linearise(model)
    lower, given = linear.factorise(setting).lower, linear.given
    white, lower = whiten(lower, linear.targets)[given:], lower[given:, given:]
    box, sites = outcome.collocation.statement.box, [site for site in model.sites if not site.given]
    x = np.vstack([np.column_stack([site.points[axis] / np.ptp(box[axis]) for axis in box]) for site in sites])
    names, best = np.repeat([site.name for site in sites], [site.count for site in sites]), np.inf
    for name in dict.fromkeys(names):
        for length in (0.3, 0.1, 0.03)[: 3 if len(box) == 1 else 2]:
            variances, directions = np.linalg.eigh(SquaredExponential(lengthscale=length)(*[x[names == name]] * 2))
            kept = variances > 1e-6 * variances[-1]
            root = np.zeros((len(x), kept.sum()))
            root[names == name] = directions[:, kept] * np.sqrt(variances[kept])
            left, singular, _ = scipy.linalg.svd(whiten(lower, root), full_matrices=False)
            growth = 1 + np.logspace(-1, 8, 28)[:, None] * (singular / singular[0]) ** 2
            squares = white @ white - np.sum((white @ left) ** 2 * (1 - 1 / growth), axis=1)
            # Residuals below the given noise are no sign of an error.
            least = 1e-12 if setting.noise_std else 1.0
            scale = np.maximum(squares / len(white), least)
            best = min(best, np.min(squares / scale + len(white) * np.log(scale) + np.log(growth).sum(axis=1)) / 2)
    return float(white @ white / 2 - best)


def _differential(collocation: Collocation) -> list[bool]:
    """Which relations may be in error. An algebraic one is a constraint, and is kept."""
    return [highest_order(relation.residual) > 0 for relation in collocation.statement.relations]


def _with_errors(collocation: Collocation) -> Collocation:
    """The collocation with a forcing in each differential equation, and with an error for each sensor."""
    statement, construction = collocation.statement, collocation.construction
    axes = sorted(statement.box, key=lambda axis: axis == TIME)
    box = np.array([statement.box[axis] for axis in axes])
    kernel = Persistent(widths=tuple(statement.widths[axis] for axis in axes if axis != TIME), has_time=TIME in axes)
    kernel = kernel.periodic_on(box, [axis in statement.periodic for axis in axes])
    names = [forcing_jet(f"equation {number}").name * used for number, used in enumerate(_differential(collocation), 1)]
    sources, offsets = {name: Process(kernel, box) for name in names if name}, {}
    terms = {name: Term(name, tuple(axes)) for name in sources}
    for each in statement.readings if TIME in axes else ():
        if (layout := Layout(each.points)).has_sensors and (layout.is_series or len(axes) > 1):
            name, own = sensor_jet(each.text).name, slice(None if layout.is_series else -1)
            sources[name] = Process(replace(kernel, apart=True, has_time=layout.is_series, wrap=None), box[own])
            terms[name], offsets[each.text] = Term(name, tuple(axes[own])), Jet(name).symbol
    inner, final = (
        Ansatz(each.formulas, {**each.terms, **terms}) for each in (construction.prior.ansatz, construction.final)
    )
    prior = replace(construction.prior, ansatz=inner, sources={**construction.prior.sources, **sources})
    errors = tuple(Jet(name).symbol if name else sympy.S.Zero for name in names)
    return replace(
        collocation, construction=replace(construction, prior=prior, final=final), errors=errors, offsets=offsets
    )
