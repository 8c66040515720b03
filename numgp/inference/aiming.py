"""Where to aim a probe: at the draws for which a term of the problem departs most from its tangent.

A solution is linear in its latents as far as each formula is linear along the draws of its arguments. That *defect*
needs no run, so hundreds of draws are screened for it. It shows curvature, products and switches alike.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Box, Points
from numgp.inference.observations import Observed
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.posterior.linearised import Linearised
from numgp.posterior.trajectory import Trajectory
from numgp.posterior.windows import input_latents
from numgp.problem.evolution import Evolution
from numgp.problem.program import with_slopes
from numgp.problem.symbols import TIME, Diff, Jet, clip, flattened, is_affine, jets, names

DRAWS = 256
"""So many draws in opposite pairs miss an event of 2.5% about once in a thousand times."""

_POINTS, _STEPS = 300, 100
# A defect below this share of a term's linear change is far inside what any band is allowed to miss.
_NEGLIGIBLE = 0.02
# A probe serves every term in which it has this share of the squared defect that one aimed at it would have. For a
# square, that is 1.5 standard deviations in place of 2.1.
_SERVES = 0.25


@dataclass(frozen=True)
class Formula:
    """An expression at the points where it acts, each for the share `weights` of the run."""

    expression: Expr
    points: Points
    weights: Array


def aim(
    ivp: InitialValueProblem,
    sets: Sequence[Observed],
    posterior: Linearised,
    omegas: Sequence[Array],
    chosen: Sequence[int],
) -> tuple[list[int], list[float]]:
    """Which draws to run with those that are `chosen`, and for each term the time at which its defect is largest.

    Each term gets the draw beyond which half of its mean squared defect lies. For a square that is 2.1 standard
    deviations out, and for a rare switch one that trips it.
    """
    rows, times = list(chosen), []
    for squares, time in _defects(ivp, sets, posterior, omegas):
        order = np.argsort(squares)
        target = order[np.searchsorted(np.cumsum(squares[order]), squares.sum() / 2)]
        if squares[rows].max() < _SERVES * squares[target]:
            rows.append(int(target))
        times.append(time)
    return rows, times


def most_typical(ivp: InitialValueProblem, posterior: Linearised, designs: Sequence[Sequence[Array]]) -> int:
    """The number of the design whose mean squared defects are nearest to those of all the designs together.

    Sobol points are even along their axes, but leave to chance how many trip a switch that lies across many.
    """
    misses = np.zeros(len(designs))
    for squares, _ in _defects(ivp, (), posterior, [np.vstack(parts) for parts in zip(*designs, strict=True)]):
        shares = squares / squares.max()
        misses += (shares.reshape(len(designs), -1).mean(axis=1) - shares.mean()) ** 2 / (shares.var() or 1.0)
    return int(misses.argmin())


def _defects(
    ivp: InitialValueProblem, sets: Sequence[Observed], posterior: Linearised, omegas: Sequence[Array]
) -> Iterator[tuple[Array, float]]:
    """For each term that is not linear, and for their sum: each draw's mean squared defect, and when that peaks."""
    inputs, uncertain = posterior.inputs, frozenset({*ivp.dynamics.unknowns, *posterior.inputs.random})
    omegas = [np.vstack([omega, np.zeros(omega.shape[1])]) for omega in omegas]
    drawn = inputs.at(inputs.nominal + input_latents(posterior.windows, omegas, inputs.count))
    for formula in _formulas(ivp, sets, posterior.trajectory):

        @cache
        def values(jet: Jet, points: Points = formula.points) -> Array:
            """A row for each draw and a last for the mean, if the jet is uncertain."""
            if jet.name in inputs.scalars:
                return drawn.at_points(jet, {TIME: points[TIME][:1]})
            return drawn.at_points(jet, points) if jet.name in inputs else posterior.realise(jet, points, omegas)

        found: list[tuple[Any, Any]] = []
        for term, by in _curved_terms(formula.expression, uncertain):
            program = with_slopes(term, by)
            mean, *slopes = program({jet: values(jet)[-1] if jet in by else values(jet) for jet in program.inputs})
            linear = sum(
                np.nan_to_num(slope, posinf=0, neginf=0) * (values(jet) - values(jet)[-1])
                for jet, slope in zip(by, slopes, strict=True)
            )
            defect = with_slopes(term, ())({jet: values(jet) for jet in jets(term)})[0] - mean - linear
            found.append((defect, linear))
        if len(found) > 1:
            found.append((sum(defect for defect, _ in found), sum(linear for _, linear in found)))
        for defect, linear in found:
            yield from _unless_negligible(defect[:-1], linear[:-1], formula)
    for name, item in inputs.scalars.items():
        scores = drawn.weights[name].T
        linear = item.value(scores[-1], 1) * (scores[:-1] - scores[-1])
        at_end = Formula(Jet(name).symbol, {TIME: np.array(inputs.span[1:])}, np.ones(1))
        yield from _unless_negligible(item.value(scores[:-1]) - item.value(scores[-1]) - linear, linear, at_end)


def _unless_negligible(defect: Array, linear: Array, formula: Formula) -> Iterator[tuple[Array, float]]:
    """A formula that is undefined for a draw has the largest defect of all there."""
    shape, weights = (len(defect), formula.weights.size), formula.weights
    squares, linear = np.broadcast_to(np.square(defect), shape), np.broadcast_to(linear, shape)
    by_draw = squares @ weights
    if not np.isfinite(by_draw).all():
        squares = 1.0 * ~np.isfinite(squares)
        by_draw = squares @ weights
    elif by_draw.sum() <= _NEGLIGIBLE**2 * np.einsum("dp,dp->p", linear, linear) @ weights:
        return
    yield by_draw, float(formula.points[TIME][np.argmax(squares.sum(axis=0) * weights)])


def _formulas(ivp: InitialValueProblem, sets: Sequence[Observed], trajectory: Trajectory) -> Iterator[Formula]:
    """Equations, bounds, side conditions, the start, and what is observed."""
    dynamics, box = ivp.dynamics, ivp.inputs.box
    points, weights = _run_points(trajectory, box)
    if isinstance(dynamics, Evolution):
        yield from (Formula(item.rate, points, weights) for item in dynamics.equations.values())
    yield from (Formula(clip(Jet(name).symbol, *ends), points, weights) for name, ends in dynamics.bounds.items())
    for item in dynamics.conditions:
        side = np.full(weights.size, box[item.axis][item.end])
        yield Formula(item.relation.residual, {**points, item.axis: side}, weights)
    first = {**points, TIME: np.full(weights.size, box[TIME][0])}
    yield from (Formula(item, first, np.ones(weights.size)) for item in ivp.bounded_start.values())
    for observed in sets:
        few = {name: x[:: 1 + x.size // _POINTS] for name, x in observed.points.items()}
        yield Formula(flattened(observed.expression), few, np.ones(few[TIME].size))


def _run_points(trajectory: Trajectory, box: Box) -> tuple[Points, Array]:
    """Points in each step, as dense as its artificial data, which crowd where anything happens; and its length."""
    ends, space = trajectory.times, trajectory.blocks.coordinates
    ends = ends[np.unique(np.linspace(0, ends.size - 1, _STEPS + 1).round().astype(int))]
    times = ends[1:] if trajectory.kept_only else (ends[1:] + ends[:-1]) / 2
    each = _POINTS // times.size
    # Multiples of irrational numbers spread evenly, within a step and from one step to the next.
    shares = np.outer(np.sqrt([2, 3, 7]), np.arange(times.size * each)).reshape(3, -1, each) % 1
    lines = {name: np.empty((times.size, each)) for name in space}
    for number, time in enumerate(times):
        for share, (name, sites) in zip(shares, trajectory.artificial_points(time).items(), strict=False):
            sites = np.union1d(sites, box[name])
            lines[name][number] = np.interp(share[number] * (sites.size - 1), np.arange(sites.size), sites)
    return {**{name: x.ravel() for name, x in lines.items()}, TIME: times.repeat(each)}, np.diff(ends).repeat(each)


@lru_cache(maxsize=256)
def _curved_terms(expression: Expr, uncertain: frozenset[str]) -> list[tuple[Expr, tuple[Jet, ...]]]:
    """The terms that are not affine, each with its uncertain jets."""
    terms = (
        (term, tuple(jet for jet in jets(term) if jet.name in uncertain)) for term in _terms(expression, uncertain)
    )
    return [(term, by) for term, by in terms if not is_affine(term, by)]


def _terms(expression: Expr, uncertain: Collection[str]) -> list[Expr]:
    """The summands, with known factors multiplied in. A flux stands for its derivative."""
    if isinstance(expression, Diff):
        return _terms(expression.args[0], uncertain)
    if expression.is_Add:
        return [term for part in expression.args for term in _terms(part, uncertain)]
    varying = [part for part in expression.args if not names(part).isdisjoint(uncertain)]
    if expression.is_Mul and len(varying) == 1:
        known = sympy.Mul(*(part for part in expression.args if part not in varying)).replace(
            Diff, lambda flux, _: flux
        )
        return [known * term for term in _terms(varying[0], uncertain)]
    return [expression.replace(Diff, lambda flux, _: flux) if expression.has(Diff) else expression]
