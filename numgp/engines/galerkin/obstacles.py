"""Bounds that act in the equation. A run needs them only once it passes one, and most runs never do."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import StepFailure
from numgp.engines.galerkin.system import Expressions, System, WeakTerm
from numgp.posterior.spline_trajectory import StepPolynomial
from numgp.problem import symbols
from numgp.problem.symbols import Jet, clip
from numgp.splines import along

# Of the error that is allowed. A stiffer obstacle would only slow Newton's method.
_DEPTH = 0.3


class BoundPassed(StepFailure):
    """A run without obstacles has passed a bound. At this `stiffness`, it would sink no deeper than it may err."""

    def __init__(self, stiffness: float) -> None:
        super().__init__(stiffness)
        self.stiffness = stiffness


def check_bounds(system: System, polynomial: StepPolynomial, allowed: Array) -> None:
    """Raise if a field passes its bounds by more than the error `allowed` in its block, as a root mean square."""
    evolution, mesh = system.evolution, polynomial.mesh
    for name, (low, high) in evolution.bounds.items():
        if (block := system.index.get(name)) is None:
            continue
        weights = polynomial.values[system.blocks.slices(mesh)[block], :, 0]
        # Splines lie between their weights.
        if low - allowed[block] <= weights.min() and weights.max() <= high + allowed[block]:
            continue
        at_sites = [partial(axis.evaluate, x=axis.sites) for axis in mesh]
        values = along(at_sites, weights.reshape(*(axis.size for axis in mesh), -1))
        squares = along([axis.integrals[None] for axis in mesh], (values - np.clip(values, low, high)) ** 2)
        if squares.max() > allowed[block] ** 2:
            if name in evolution.velocities or not system.unknowns[block].evolves:
                raise StepFailure(f"{name} reaches its bound, which can hold only a field of first order in time")
            speed = np.ptp(weights, axis=1).max() / polynomial.step
            raise BoundPassed(max(speed, np.sqrt(squares.max()) / polynomial.step) / (_DEPTH * allowed[block] + 1e-300))


def with_obstacles(system: System, stiffness: float) -> System:
    """u_t = f + K (clip(u) - u), whose limit is the obstacle problem. The check of a run has a larger K."""
    evolution, terms = system.evolution, list(system.rate.items)
    for term in system.stored.items:
        name = system.unknowns[term.row].name
        if name in evolution.bounds and name not in evolution.velocities and not any(term.test):
            field = Jet(name)
            gap = clip(field.symbol, *evolution.bounds[name]) - field.symbol
            # Where keeps the two large halves from being multiplied out among small terms.
            push = stiffness * symbols.partial(term.integrand, field) * symbols.Where(gap, gap, 0)
            terms.append(WeakTerm(term.region, push, term.row, term.test))
    return replace(system, rate=Expressions(terms, system.index, evolution.scope.inputs), has_obstacles=True)
