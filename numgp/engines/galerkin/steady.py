"""Problems without time. Each run is one step in which nothing is stored, and so Newton's method on an adaptive mesh.

Before any run, the guess is settled to the solution at the middle of the inputs. All runs start from that, and so stay
on its branch.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import sympy
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu
from sympy import Expr

from numgp import schemes
from numgp.arrays import Points, flat_grid
from numgp.engines.base import Engine, Goal, Inaccurate, Options, Run, StepFailure, Stopped
from numgp.engines.galerkin.accuracy import Accuracy
from numgp.engines.galerkin.engine import GalerkinEngine
from numgp.engines.galerkin.march import Derivative
from numgp.engines.galerkin.monotone.engine import MonotoneEngine
from numgp.engines.galerkin.resolution import SplineResolution
from numgp.engines.galerkin.signs import find_signs
from numgp.engines.galerkin.step_control import GivenStep
from numgp.errors import InputError, SolverError
from numgp.gp.random_field import RandomField
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.start import with_guess
from numgp.posterior.trajectory import unit
from numgp.problem.evolution import Evolution
from numgp.problem.storage import Equation
from numgp.problem.symbols import TIME, Jet, jets, names, partial, solved_for
from numgp.splines import along

# Relaxation lasts so many times as long as diffusion takes to cross the domain. Its steps grow with the time, so a
# margin for a diffusivity that falls far below that of the guess is cheap. A flow gets none, since convection
# only hastens it.
_RELAXATION = 1e6
# Newton's method needs no better start than this.
_ROUGH = 1e-2
# A run that meets its tolerance differs from a finer one by this share of its size only if rounding decides it.
_UNSETTLED = 0.1


class SteadyEngine(GalerkinEngine):
    @cached_property
    def _rules(self) -> SplineResolution:
        rules = super()._rules
        return replace(rules, scheme=schemes.named("backward-euler"), steps=GivenStep(self.ivp.inputs.duration))

    def describe(self, run: Run) -> dict[str, str]:
        return super().describe(run) | {"scheme": "Newton's method"}


def for_steady(ivp: InitialValueProblem, options: Options) -> Engine | None:
    if not ivp.dynamics.is_steady:
        return None
    failures: list[Exception] = []
    for guess in _guesses(ivp):
        for attempt in (_by_newton, _by_relaxation, _on_linear_splines):
            try:
                if engine := attempt(replace(ivp, start=guess), options):
                    return engine
            except InputError as refusal:
                failures.append(refusal)
            except Inaccurate:
                failures.append(Stopped(StepFailure("the solution keeps changing with the mesh"), 0.0, None))
            except Stopped as stop:
                if isinstance(stop.cause, KeyboardInterrupt):
                    raise stop.cause from None
                failures.append(stop)
    first = next((item for item in failures if isinstance(item, Stopped)), None)
    if first is None:
        raise failures[0]
    cure = "It may have no solution, or many"
    if not ivp.dynamics.is_linear_in(()):
        cure = "There may be none, or the guess in initial may be too far from it"
    raise SolverError(f"No steady state was found: {first.cause}. {cure}.")


def _guesses(ivp: InitialValueProblem) -> Iterator[Mapping[str, Expr]]:
    """The user's; for another field, the line between its side values, or else zero; and then one in their place."""
    dynamics = ivp.dynamics
    guess, axis = {}, dynamics.space[0]
    for name in (name for name in dynamics.fields if name not in ivp.start):
        ends = {}
        for side in dynamics.conditions:
            residual = side.relation.residual
            held = [jet for jet in jets(residual) if jet.name in dynamics.unknowns]
            if side.axis == axis and held == [Jet(name)] and (value := solved_for(residual, Jet(name))) is not None:
                ends[side.end] = value.xreplace({Jet(axis).symbol: sympy.Float(dynamics.domain[axis][side.end])})
        (low, high), first = dynamics.domain[axis], ends.get(0, ends.get(1, sympy.S.Zero))
        guess[name] = first + (ends.get(1, first) - first) * (Jet(axis).symbol - low) / (high - low)
    yield {**guess, **ivp.start}
    if guess and not dynamics.is_linear_in(()):
        yield {**{name: value + 1 for name, value in guess.items()}, **ivp.start}


def _by_newton(ivp: InitialValueProblem, options: Options) -> Engine:
    """Where there is no solution or many, a run and a finer one differ wholly."""
    engine = SteadyEngine(ivp, options)
    run = engine.values(ivp.inputs, engine.resolve(Goal(options.rtol)))
    pair = Accuracy(engine.problem, Derivative.NONE, engine.adaptive).measure(run)
    sizes = np.array([np.abs(weights).max() for weights in pair.run.trajectory.last_columns()[1]])
    if not options.points and pair.difference[:, 0].max() > _UNSETTLED * sizes.max():
        raise Stopped(StepFailure("the solution changes wholly with the mesh"), 0.0, None)
    return SteadyEngine(_from_end(ivp, pair.run), options)


def _by_relaxation(ivp: InitialValueProblem, options: Options) -> Engine:
    """March until the fields rest, and go on from there.

    Only such a march can hold a field at its bound, so where one is reached, its end is the answer.
    """
    engine = GalerkinEngine(moving := _relaxing(ivp), Options(), find_signs(moving.dynamics))
    run = engine.values(ivp.inputs, engine.resolve(Goal(_ROUGH)))
    if not run.resolution.stiffness:
        return _by_newton(_from_end(ivp, run), options)
    _check_rest(moving, run)
    return GalerkinEngine(moving, options)


def _on_linear_splines(ivp: InitialValueProblem, options: Options) -> Engine | None:
    """The end of such a march is also the answer where the state has a corner that smooth splines cannot hold."""
    if not find_signs((moving := _relaxing(ivp)).dynamics):
        return None
    engine = MonotoneEngine(moving, options)
    _check_rest(moving, engine.values(ivp.inputs, engine.resolve(Goal(options.rtol))))
    return engine


def _relaxing(ivp: InitialValueProblem) -> InitialValueProblem:
    """With a time derivative for each field that diffuses."""
    evolution = ivp.dynamics
    assert isinstance(evolution, Evolution)
    equations, length = dict(evolution.equations), max(np.ptp(ends) for ends in evolution.domain.values())
    for name in evolution.fields:
        if name not in equations or (name in evolution.flow and not evolution.pressure):
            continue
        rate = evolution.strong(equations[name].rate)
        jet = max((jet for jet in jets(rate) if jet.name == name), key=lambda jet: len(jet.by), default=Jet(name))
        if jet.by and len(jet.by) % 2 == 0:
            factor = partial(rate, jet)
            factor = factor.xreplace({Jet(other).symbol: ivp.start[other] for other in names(factor) & {*ivp.start}})
            values = np.ravel(ivp.inputs.function_of(factor)(_inner_points(ivp)))
            if not (size := np.nan_to_num(values[np.abs(np.nan_to_num(values)).argmax()])):
                raise Stopped(StepFailure(f"{name} does not diffuse at its guess"), 0.0, None)
            speed = (
                -((-1) ** (len(jet.by) // 2)) * (1 if evolution.flow else _RELAXATION) * length ** len(jet.by) / size
            )
            equations[name] = Equation(equations[name].text, Jet(name).symbol, speed * equations[name].rate)
    states = {name: Jet(name) for name, item in equations.items() if item.evolves}
    return replace(ivp, dynamics=replace(evolution, equations=equations, states=states))


def _inner_points(ivp: InitialValueProblem) -> Points:
    lines = {name: np.linspace(*ends, 19)[1:-1] for name, ends in ivp.dynamics.domain.items()}
    return flat_grid({**lines, TIME: ivp.inputs.span[1:]})


def _check_rest(moving: InitialValueProblem, run: Run) -> None:
    points = _inner_points(moving)
    for name in moving.dynamics.states:
        values, rates = (run.trajectory.mean(unit(Jet(name, by), points), points) for by in ((), (TIME,)))
        if np.abs(rates).max() > _ROUGH * np.ptp(values):
            raise Stopped(StepFailure(f"{name} does not come to rest"), 0.0, None)


def _from_end(ivp: InitialValueProblem, run: Run) -> InitialValueProblem:
    """With the end of a run as its guess."""
    space, fields = ivp.dynamics.space, {}
    for name in ivp.dynamics.fields:
        mesh = run.trajectory.last_mesh(name)
        lines = {axis: item.sites for axis, item in zip(space, mesh, strict=True)}
        points = flat_grid({**lines, TIME: ivp.inputs.span[1:]})
        values = run.trajectory.mean(unit(Jet(name), points), points).reshape(*map(len, lines.values()), 1)
        weights = along([splu(csc_array(axis.matrix(axis.sites))).solve for axis in mesh], values).ravel()
        fields[name] = RandomField.known(space, mesh, weights)
    return with_guess(ivp, fields)
