"""The marginal likelihood, its maximisation, and averages over the hyperparameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from autograd import value_and_grad
from autograd.extend import defvjp, defvjp_argnums, primitive
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import softmax, stdtrit

from numgp.arrays import Array, lattice
from numgp.errors import SolverError
from numgp.gp.hyperprior import Hyperprior
from numgp.kernels.tracing import untraced

Objective = Callable[[Array], Any]
"""theta (p,) -> a negative log probability."""

Objectives = Callable[[Array], Array]
"""The same for each row of thetas (s, p) at once."""

WithSlope = Callable[[Array], tuple[float, Array]]
"""The same with its gradient."""

WithInformation = Callable[[Array], tuple[float, Array, Array]]
"""The same with its gradient, and a positive matrix that stands for its Hessian."""

JITTER = 1e-12
"""The share of its own variance that is added to each value, so that exact data can be factorised."""

_LONGEST_STEP = 1.5  # in logarithms: beyond, the information says little of the likelihood
_FLATTEST = 0.01  # The hyperprior gives at least this curvature, but rounding may hide it beside a far larger one.
_MOST_STEPS = 40  # About six are usual.
_DAMPINGS = np.append(0, 2.0 ** np.arange(-2, 60, 0.5))
_HOPE = 6.0  # times what the next step promises. A term that is yet to find its use gains more than it first shows.
_TAILS = 5  # Degrees of freedom of the Student distribution from which importance points come.


def cholesky(cov: Array) -> Array:
    """The lower factor of a covariance matrix, with a relative jitter only if rounding calls for one."""
    for jitter in (0.0, 1e-12, 1e-10, 1e-8, 1e-6):
        lower, failed = lapack.dpotrf(cov + np.diag(jitter * np.diag(cov)) if jitter else cov, lower=True)
        if not failed and math.isfinite(lower[-1, -1]):
            return lower
    raise SolverError("A covariance matrix is not positive definite. Check that the kernel is a valid covariance.")


def jittered(noise: Array, prior: Array, jitter: float = JITTER) -> Array:
    """The noise's variance with the jitter, for rows of these prior variances. A row that nothing can move, such as an
    exact reading on a known side, is left out in effect."""
    variance = noise + jitter * prior
    return np.where(variance > 0, variance, 1.0)


def whiten(lower: Array, values: Array, transposed: bool = False) -> Array:
    """L^-1 values, or L^-T values."""
    return lapack_result(*lapack.dtrtrs(lower, values, lower=True, trans=transposed))


def lapack_result(result: Array, info: int) -> Array:
    """The result of a LAPACK routine that reports no failure."""
    if info:
        raise SolverError(f"A covariance matrix is singular (LAPACK reports {info}). Check the kernel and the noise.")
    return result


def negative_log_likelihood(cov: Array, residual: Array, given: int = 0, unfitted: int | None = None) -> Any:
    """-log p(r[given:] | r[:given]) for r ~ N(0, cov). Autograd differentiates it in cov (n, n) and r (n,).

    With cov = L L^T and z = L^-1 r, it is the sum over i >= given of log(sqrt(2 pi) L_ii), plus that over
    i >= unfitted of z_i^2 / 2. `unfitted` is `given` unless it is named.
    """
    return _likelihood(cov, residual, cholesky(untraced(cov)), given, given if unfitted is None else unfitted)


def factored_likelihood(lower: Array, residual: Array, given: int, unfitted: int) -> float:
    """`negative_log_likelihood` from L, with no autograd."""
    white = whiten(lower, residual)[unfitted:]
    return white @ white / 2 + np.log(math.sqrt(2 * math.pi) * lower.diagonal()[given:]).sum()


@primitive
def _likelihood(cov: Array, residual: Array, lower: Array, given: int, unfitted: int) -> float:
    return factored_likelihood(lower, residual, given, unfitted)


def _likelihood_vjp(argnums: tuple[int, ...], _: float, args: tuple[Any, ...], __: Any) -> Callable[[float], Any]:
    """With W the rows of L^-1 past `given`, a the part of cov^-1 r that those past `unfitted` make, and b its rest:
    (W^T W - a (a + 2 b)^T) / 2, and a."""
    _, residual, lower, given, unfitted = args
    inverse = lapack_result(*lapack.dtrtri(lower, lower=True))
    white, rows = inverse @ residual, inverse[given:]
    own, rest = white[unfitted:] @ inverse[unfitted:], white[:unfitted] @ inverse[:unfitted]
    outer = np.outer(own, own / 2 + rest)
    gradients = (rows.T @ rows - outer - outer.T) / 2, own
    return lambda g: tuple(g * gradients[argnum] for argnum in argnums)


defvjp_argnums(_likelihood, _likelihood_vjp)


@dataclass(frozen=True, eq=False)
class Mode:
    """The likeliest hyperparameters, and -log p(readings | theta) - log p(theta) there. A lower `score` is better.

    `information` is the curvature of the first term, where training has measured it.
    """

    theta: Array
    score: float
    information: Array | None = None


def learn(
    likelihood: Objective,
    hyperprior: Hyperprior,
    starts: Iterable[Array] | None = None,
    *,
    batch: Objectives | None = None,
    with_slope: WithSlope | None = None,
    runs: int = 1,
    tolerance: float = 0.1,
) -> Mode:
    """The mode of the hyperparameters' posterior, by L-BFGS from the `runs` best of the starts.

    `likelihood` is -log p(readings | theta), for autograd; `by_differences` makes any function such a one. `batch`
    gives the same more cheaply for many thetas, and `with_slope` with its gradient. The starts are `hyperprior.scan()`
    unless given, and a single one, such as the last time step's mode, is taken as it is. A run ends when less than
    about `tolerance` is left to gain.
    """
    batch = batch or one_by_one(likelihood)
    if starts is None:
        starts = with_best_periods(batch, hyperprior).scan()
    chosen = best_starts(batch, hyperprior, starts, runs)

    def objective(theta: Array) -> tuple[float, Array]:
        value, slope = (with_slope or value_and_grad(likelihood))(theta) if len(theta) else (likelihood(theta), theta)
        return float(value + hyperprior.penalty(theta)), slope + hyperprior.penalty_slope(theta)

    def objectives(thetas: Array) -> Array:
        return batch(thetas) + hyperprior.penalty(thetas)

    modes = (_settle(objective, objectives, start, hyperprior, tolerance) for start in chosen)
    return min(modes, key=lambda mode: mode.score)


def by_scoring(
    evaluate: WithInformation, hyperprior: Hyperprior, theta: Array, tolerance: float, bar: float = math.inf
) -> Mode:
    """The mode of the hyperparameters' posterior, by Fisher's scoring in a trust region.

    It ends with a last, untried step when that promises less than `tolerance`, and gives up if the score has no
    prospect of falling below the `bar`.
    """

    def at(theta: Array) -> tuple[Mode, Array]:
        value, slope, information = evaluate(theta)
        return Mode(theta, value + hyperprior.penalty(theta), information), slope + hyperprior.penalty_slope(theta)

    (mode, slope), radius = at(hyperprior.clip(theta)), _LONGEST_STEP
    for _ in range(_MOST_STEPS):
        theta = mode.theta
        if not (free := _can_descend(hyperprior, theta, slope)).any():
            break
        hessian = mode.information + np.diag(hyperprior.penalty_curvature(theta))
        curvatures, directions = np.linalg.eigh(hessian[np.ix_(free, free)])
        along, step = slope[free] @ directions, np.zeros(len(theta))
        steps = -along / (np.maximum(curvatures, _FLATTEST) + _DAMPINGS[:, None])
        taken = steps[np.argmax((np.linalg.norm(steps, axis=1) <= radius) | (_DAMPINGS[-1] == _DAMPINGS))]
        step[free] = directions @ taken
        if mode.score + _HOPE * (along @ steps[0] / 2 - tolerance) > bar:
            break
        if -along @ taken / 2 < tolerance:
            return replace(mode, theta=hyperprior.clip(theta + step * (radius == _LONGEST_STEP)))
        trial, its_slope = at(hyperprior.clip(theta + step))
        if trial.score < mode.score:
            mode, slope, radius = trial, its_slope, min(2 * radius, _LONGEST_STEP)
        else:
            radius = float(np.linalg.norm(taken)) / 3
    return mode


def _can_descend(hyperprior: Hyperprior, theta: Array, slope: Array) -> Array:
    """Which hyperparameters no bound keeps from going downhill."""
    low, high = hyperprior.bounds.T
    return np.where(slope > 0, theta > low + 1e-9, theta < high - 1e-9)


def _units(hyperprior: Hyperprior) -> Array:
    # An error in a period adds up over its cycles, so the likelihood is far sharper in it than in the others.
    return np.where(hyperprior.roles == "period", 0.02, 1.0)


def best_starts(batch: Objectives, hyperprior: Hyperprior, starts: Iterable[Array], count: int = 1) -> list[Array]:
    """The `count` likeliest starts that differ in more than their noises."""
    thetas = hyperprior.clip(np.array(list(starts)))
    if len(thetas) == 1 or not len(hyperprior):
        return [thetas[0]]
    thetas = np.unique(thetas, axis=0)
    ranked = thetas[np.argsort(batch(thetas) + hyperprior.penalty(thetas), kind="stable")]
    distinct: dict[bytes, Array] = {}
    for theta in ranked:
        distinct.setdefault(theta[hyperprior.roles != "noise"].tobytes(), theta)
    return list(distinct.values())[:count]


def with_best_periods(batch: Objectives, hyperprior: Hyperprior) -> Hyperprior:
    """The hyperprior, starting at the likeliest row of its `period_scan`."""
    return hyperprior.starting_at(best_starts(batch, hyperprior, hyperprior.period_scan())[0])


def one_by_one(likelihood: Objective) -> Objectives:
    return lambda thetas: np.array([float(likelihood(theta)) for theta in thetas])


def central_differences(batch: Objectives, hyperprior: Hyperprior) -> WithSlope:
    """From one batch. The step is wide, so as not to be upset by the rounding that exact data bring."""
    steps = 0.01 * _units(hyperprior)
    stencil = np.vstack([np.diag(steps), np.zeros(len(steps)), -np.diag(steps)[::-1]])

    def with_slope(theta: Array) -> tuple[float, Array]:
        values = batch(theta + stencil)
        return values[len(steps)], (values - values[::-1])[: len(steps)] / (2 * steps)

    return with_slope


def forward_differences(likelihood: Objective, step: float) -> WithSlope:
    def with_slope(theta: Array) -> tuple[float, Array]:
        value = likelihood(theta)
        return value, _differenced_vjp(value, theta, likelihood, step)(1.0)

    return with_slope


def by_differences(likelihood: Callable[[Array], float]) -> Objective:
    """A function that autograd cannot follow, such as a banded solve, with forward differences for its gradient."""

    return lambda theta: _differenced(theta, likelihood, 1e-3)


@primitive
def _differenced(theta: Array, likelihood: Callable[[Array], float], step: float) -> float:
    return likelihood(theta)


def _differenced_vjp(value: float, theta: Array, likelihood: Objective, step: float) -> Callable[[float], Array]:
    return lambda g: g * (one_by_one(likelihood)(theta + step * np.eye(len(theta))) - value) / step


defvjp(_differenced, _differenced_vjp)


def average(
    batch: Objectives, hyperprior: Hyperprior, mode: Mode, rows: int, share: float = 1.0
) -> tuple[Array, Array]:
    """Hyperparameters (s, p) and weights (s,) that stand for their posterior given so many rows, heaviest first. A
    model that has only a `share` in the result gets fewer."""
    # Many rows are dear to average over, and leave little doubt about the hyperparameters.
    count = 32 if rows <= 60 else 20 if rows <= 300 else 1
    count = count if share > 0.5 else count // 2 if share > rows / 200 else 1
    units, is_free = _units(hyperprior), np.ptp(hyperprior.bounds, axis=1) > 0
    if mode.information is not None:
        units = np.where(units < 1, np.minimum(units, 5 / np.sqrt(mode.information.diagonal() + 1)), units)
    moves = np.diag(units)[is_free]
    points, weights = importance_points(
        lambda z: batch(mode.theta + z @ moves) + hyperprior.penalty(mode.theta + z @ moves),
        np.zeros(len(moves)),
        ((hyperprior.bounds - mode.theta[:, None]) / units[:, None])[is_free],
        count,
    )
    return mode.theta + points @ moves, weights


def _settle(evaluate: WithSlope, batch: Objectives, theta: Array, prior: Hyperprior, tolerance: float) -> Mode:
    """L-BFGS-B, begun anew in units of the curvature for as long as that promises and brings a gain.

    Its own report of success does not show a mode: one stiff hyperparameter makes the steps of all others tiny.
    """
    (score, slope), units, is_first = evaluate(theta), _units(prior), True
    while len(theta):
        before = score
        theta, score, slope = _descend(evaluate, theta, score, slope, prior.bounds, units, tolerance)
        is_free = _can_descend(prior, theta, slope)
        # The hyperprior alone gives each logarithm a curvature of about 1, so a gentle slope has little to give.
        if np.sum((is_free * slope) ** 2) / 2 < 5 * tolerance or not (is_first or before - score > tolerance):
            break
        steps = np.where(slope > 0, -0.1, 0.1) * units
        curvatures = np.maximum(2 * (batch(theta + np.diag(steps)) - score - slope * steps) / steps**2, 1.0)
        if not np.sum(is_free * slope**2 / curvatures) / 2 > tolerance:
            break
        units, is_first = 3 / np.sqrt(curvatures), False
    return Mode(theta, score)


def _descend(
    evaluate: WithSlope, start: Array, first: float, slope: Array, bounds: Array, units: Array, tolerance: float
) -> tuple[Array, float, Array]:
    """The best theta that L-BFGS-B meets, with its value and slope. It works on z, where theta = start + units z."""
    # Its first step is the gradient itself, and its tests are relative to the value, which depends on units.
    scale, met = max(1.0, 2 * float(np.linalg.norm(slope * units))), [(start, first, slope)]

    def scaled(z: Array) -> tuple[float, Array]:
        if z.any():
            met.append((start + units * z, *evaluate(start + units * z)))
        _, value, gradient = met[-1] if z.any() else met[0]
        return (value - first) / scale, gradient * units / scale

    options = {"ftol": tolerance / scale, "gtol": 10 * tolerance * units.min() / scale, "maxfun": 200, "maxls": 8}
    minimize(
        scaled,
        0 * start,
        jac=True,
        method="L-BFGS-B",
        bounds=(bounds - start[:, None]) / units[:, None],
        options=options,
    )
    return min(met, key=lambda each: each[1])


def importance_points(
    objectives: Callable[[Array], Array], mode: Array, bounds: Array, count: int
) -> tuple[Array, Array]:
    """Points (s, p) and weights (s,) that integrate against exp(-objective), heaviest first. No randomness enters.

    `objectives` evaluates it at each row of a matrix. The proposal is Laplace's approximation with Student tails.
    The lightest points, 1% in all, are left out.
    """
    if not len(mode) or count < 2:
        return mode[None], np.ones(1)
    # Wide differences see the bulk of the posterior, and are not upset by the rounding that exact data bring.
    step, size = 0.15, len(mode)
    steps, (i, j) = step * np.eye(size), np.tril_indices(size, -1)
    stencil = np.vstack([np.zeros(size), steps, steps[i] + steps[j]])
    above, below = objectives(mode + np.vstack([stencil, -stencil])).reshape(2, -1)
    along, across = np.split((above + below - 2 * above[0])[1:] / step**2, [size])
    hessian = np.diag(along)
    hessian[i, j] = (across - along[i] - along[j]) / 2
    curvatures, directions = np.linalg.eigh(hessian, UPLO="L")
    root = directions / np.sqrt(np.maximum(curvatures, 0.5)) @ directions.T

    # A Newton step, of at most one standard deviation, makes up for a mode that is only roughly known.
    shift = root @ (below - above)[1 : size + 1] / (2 * step)
    shift = shift / max(1.0, float(np.linalg.norm(shift)))

    half = stdtrit(_TAILS, lattice(count // 2, len(mode)))
    standard = np.vstack([np.zeros(len(mode)), half, -half])
    points = np.clip(mode + (shift + 1.1 * standard) @ root, *np.transpose(bounds))
    log_proposal = -(_TAILS + 1) / 2 * np.log1p(standard**2 / _TAILS).sum(axis=1)
    weights = softmax(-objectives(points) - log_proposal)
    order = np.argsort(-weights)
    kept = order[: np.searchsorted(np.cumsum(weights[order]), 0.99) + 1]
    return points[kept], weights[kept] / weights[kept].sum()
