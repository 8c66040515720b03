"""Errors that the equation amplifies.

Near a level at which the reaction is unstable, a deviation grows, and so does its error. There the error must be small
beside the deviation itself, and not only beside the field's spread. So each weight's error is counted with a gain.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.base import DEFAULT_RTOL, StepFailure
from numgp.engines.galerkin.system import System
from numgp.inputs.latents import Inputs
from numgp.posterior.trajectory import Mesh, Trajectory, unit
from numgp.problem.program import Program
from numgp.problem.survey import Survey
from numgp.problem.symbols import TIME, Jet, jets, names, partial

# Up to e^this, the check of the run sees an amplified error, and a stricter run cures it.
_HARMLESS = 6.0
# Below e^-this, doubles soon underflow.
_MOST = 600.0
# Deviations down to this share of the spread are held well enough by the plain tolerance.
_SMALL = 0.1
# A front feels its tail as far as that falls like exp(-x √(σ/D)). What falls this much faster cannot matter.
_STEEPER = 1.5
# The errors of many steps add up, so tails are followed e^this further down than the growth alone asks.
_MARGIN = 12.0
# A population that only decays is followed e^this far down, so that it stays positive, and can grow in a later run.
_DECAY = 70.0
# Stands for zero where a logarithm or a root would not be finite.
_NOTHING = 1e-200
# What a few hundred steps leave of a number's last digits.
_ROUNDING = 1e-13
# In inverse lengths of the axis. No mesh holds a steeper tail or a shorter wave over any distance.
_STEEPEST = 1e3
_PLACES, _TIMES, _WAVES, _NEWTON_STEPS = 16, 64, 24, 12


@dataclass(frozen=True)
class Growth:
    """By block: the unstable `levels`, and the `decay` along the axis of the tails that matter.

    A block that is at rest at every level has none listed, and deviates from its mean. A population that does not grow
    has the level zero and no `decay`. An error made at one of the `times` may yet grow by the exponential of what is
    `remaining`.
    """

    system: System
    levels: Mapping[int, Array]
    decay: Mapping[int, float]
    times: Array
    remaining: Array

    def gains(self, mesh: Mesh, time: float, values: Array, spreads: Sequence[float], rtol: float) -> Array:
        """For each weight of `values` (weights, nodes, columns). On several axes, the least holds for all."""
        gains, parts = np.ones(len(values)), self.system.blocks.slices(mesh)
        if all(self._is_far(block, values[parts[block], -1, 0], spreads[block]) for block in self.levels):
            return gains
        remaining, ahead = np.interp([time, time + np.diff(self.times).min()], self.times, self.remaining)
        for block, levels in self.levels.items():
            own, spread = values[parts[block]], spreads[block]
            levels = levels if levels.size else own[:, -1, :1].mean(axis=0)
            distances = np.maximum(np.abs(own[:, :, :1] - levels).max(axis=1), np.abs(own[:, -1, 1:2]).sum(1)[:, None])
            # Beside a level other than zero, a deviation has only the digits that the level leaves it.
            rounding = _ROUNDING * np.abs(levels)
            is_lost = (distances.max(axis=0) < rounding) & (rounding < spread) & (ahead > remaining)
            for level in levels[is_lost & (rounding * np.exp(remaining) > spread)]:
                raise StepFailure(self._lost_digits(block, level))
            distances += rounding / rtol + 1e-300
            gain = min(_SMALL * spread / distances.max(axis=0).min(), np.exp(max(remaining + _MARGIN, _DECAY)))
            if len(mesh) == 1 and block in self.decay:
                near = _envelope(mesh[0].sites, distances, self.decay[block]).min(axis=1)
                gain = np.maximum(
                    gain, _SMALL * spread / np.maximum(near, _SMALL * spread / np.exp(remaining + _MARGIN))
                )
            gains[parts[block]] = np.fmax(gain, 1)
        return gains

    def suspect(self, time: float) -> str | None:
        """What has spoilt a run that fails at this time, if errors that nothing holds can have."""
        grown = self.remaining[0] - np.interp(time, self.times, self.remaining)
        if len(self.system.evolution.space) > 1 and DEFAULT_RTOL * np.exp(grown) > 1:
            return f"the step has shrunk to nothing. On several axes, errors ahead of a front can grow by e^{grown:.0f}"
        found = [(block, level) for block, levels in self.levels.items() for level in levels[levels != 0]]
        return self._lost_digits(*found[0]) if found and _ROUNDING * np.exp(grown) > 1 else None

    def _lost_digits(self, block: int, level: float) -> str:
        name = self.system.unknowns[block].name
        return (
            f"the equation amplifies deviations from {name} = {level:.6g} that are below the rounding of that number. "
            f"Write it for the deviation, {name} - {level:.6g}"
        )

    def _is_far(self, block: int, weights: Array, spread: float) -> bool:
        """Whether a block needs no gain, which is the usual case and quickly seen."""
        distances = np.abs(weights[:, None] - self.levels[block])
        return bool(distances.size and (distances.min() if block in self.decay else distances.max()) > _SMALL * spread)


def _envelope(sites: Array, sizes: Array, decay: float) -> Array:
    """max_j sizes_j exp(-decay |x - x_j|), for each column."""
    order = sites.argsort(kind="stable")
    ramp, logarithms = decay * (sites[order, None] - sites[order[0]]), np.log(sizes[order])
    from_left = np.maximum.accumulate(logarithms + ramp) - ramp
    from_right = np.maximum.accumulate((logarithms - ramp)[::-1])[::-1] + ramp
    return np.exp(np.maximum(from_left, from_right))[order.argsort()]


def find_growth(
    system: System, inputs: Inputs, start: Mapping[str, Expr], seen: Survey, scout: Callable[[], Trajectory | None]
) -> Growth | None:
    """None if no error needs a gain. `seen` surveys the equation in time.

    One field may let another grow only later, so in a nonlinear system a rough run, by the `scout`, adds its states.
    """
    reaction, is_fed = _Reaction(system, inputs, seen), _has_varying_feedback(system)
    if not is_fed and all(entry == 0 for entry in reaction.slopes.expressions):
        return None
    fields, has_reaction = reaction.fields, [rate != 0 for rate in reaction.values.expressions]
    seeds = np.nan_to_num(inputs.evaluate([start[name] for name in fields], reaction.at_start)[..., 0].T)
    if len(fields) > 1 and any(has_reaction) and not system.is_linear and (rough := scout()):
        points = dict(zip(reaction.points, map(np.ravel, np.broadcast_arrays(*reaction.points.values())), strict=True))
        points[TIME] = np.minimum(points[TIME], rough.times[-1])
        seeds = np.vstack([seeds, np.transpose([rough.mean(unit(Jet(name), points), points) for name in fields])])
    seeds = np.unique(seeds[[_PLACES // 2, -1, *seeds.argmin(axis=0), *seeds.argmax(axis=0)]], axis=0)
    # For each field, the seeds with that field extinct; and then all of them extinct.
    extinct = np.where(np.eye(len(fields), dtype=bool)[:, None], _NOTHING, seeds)
    is_population = [
        has_reaction[row] and np.abs(reaction.evaluate(reaction.values, own, inputs)[..., row]).max() < _NOTHING**0.75
        for row, own in enumerate(extinct)
    ]
    followed = (name for name, flag in zip(fields, is_population, strict=True) if flag or is_fed)
    levels = {system.index[name]: np.zeros(1) for name in followed}
    states = np.unique(np.vstack([*extinct, np.full(len(fields), _NOTHING)]), axis=0)
    spans, decay, remaining = np.diff(reaction.times), {}, 0 * reaction.times
    if _remaining(reaction.rates(np.vstack([seeds, states])) * spans).max() > _HARMLESS / 2:
        rests = reaction.rests(np.linspace(seeds, seeds.mean(axis=0), 4).reshape(-1, len(fields)))
        is_level, states = np.vstack([states == _NOTHING, np.ones(rests.shape, bool)]), np.vstack([states, rests])
        rates = reaction.rates(states)
        is_unstable = _remaining(rates * spans).max(axis=1) > _HARMLESS
        if is_unstable.any():
            fastest = rates[is_unstable].max(axis=0)
            remaining = np.minimum(_remaining(fastest * spans), _MOST)
            numbers = reaction.wave_numbers(np.vstack([seeds, states]), fastest.max())
            for row in np.flatnonzero(is_level[is_unstable].any(axis=0)):
                block, own = system.index[fields[row]], states[is_level[:, row] & is_unstable & has_reaction[row], row]
                levels[block] = np.union1d(levels.get(block, []), np.where(np.abs(own) > _NOTHING, own, 0))
                decay[block] = _STEEPER * numbers[row]
    return Growth(system, levels, decay, reaction.times, remaining) if levels else None


def _has_varying_feedback(system: System) -> bool:
    """Whether a field acts on itself through a side or an integral, with a factor that changes in time.

    No reaction shows how fast that lets it grow, so it is followed down as a population is.
    """
    evolution = system.evolution
    terms = [item.relation.residual for item in evolution.conditions]
    factors = [partial(term, jet) for term in terms for jet in jets(term) if jet.name in system.index]
    factors += [partial(item.integrand, Jet(name)) for item in system.rate.items for name in evolution.integrals]
    held = set().union(*map(names, factors)) - system.index.keys()
    return any(TIME in (name, *evolution.arguments.get(name, ())) for name in held)


def _remaining(increments: Array) -> Array:
    """For each time, the most that ∫ σ reaches from there, given its increments along the last axis."""
    integrals = np.cumsum(np.concatenate([0 * increments[..., :1], increments], axis=-1), axis=-1)
    return np.maximum.accumulate(integrals[..., ::-1], axis=-1)[..., ::-1] - integrals


class _Reaction:
    """The rates of the evolving fields in a uniform state. Each row of states is tried at many places and times."""

    def __init__(self, system: System, inputs: Inputs, seen: Survey) -> None:
        evolution, self.inputs = system.evolution, inputs
        masses = {name: partial(item.stored, Jet(name)) for name, item in evolution.equations.items()}
        self.fields = [name for name, mass in masses.items() if mass != 0 and name in system.index]
        self.whole = [evolution.strong(evolution.equations[name].rate) / masses[name] for name in self.fields]
        held = {jet for rate in self.whole for jet in jets(rate) if jet.name not in inputs}
        self.uniform = {jet.symbol: sympy.S.Zero for jet in held if jet.by or jet.name not in self.fields}
        self.values = Program(rate.xreplace(self.uniform) for rate in self.whole)
        # Up to the second order, the derivatives of a well-posed field only damp its waves.
        has_waves, axis = evolution.order > 2, evolution.space[0]
        self.orders = np.arange(1 + has_waves * evolution.order)
        self.waves = np.append(0, np.geomspace(1, _STEEPEST, _WAVES * has_waves)) / np.ptp(evolution.domain[axis])
        self.slopes = Program(
            partial(rate, Jet(name, (axis,) * order)).xreplace(self.uniform)
            for order in self.orders.tolist()
            for rate in (self.whole if order else self.values.expressions)
            for name in self.fields
        )

        marks = np.union1d(seen.breaks, seen.jumps)
        self.times = np.union1d(np.linspace(*inputs.span, _TIMES + 1), marks[:: 1 + marks.size // 1000])
        shares = np.outer(np.sqrt([1.25, 2, 3]) + 0.5, np.arange(_PLACES) + 0.5) % 1
        sides = zip(evolution.domain.items(), shares, strict=False)
        places = {name: low + (high - low) * own[:, None] for (name, (low, high)), own in sides}
        self.at_start = {**places, TIME: self.times[:1]}
        self.points = {**places, TIME: (self.times[1:] + self.times[:-1]) / 2}

    def evaluate(self, program: Program, states: Array, inputs: Inputs) -> Array:
        """Shape (states, places, times, outputs), with 1 for an axis along which nothing varies."""
        known: dict[Jet, Any] = {Jet(name): states[:, row, None, None] for row, name in enumerate(self.fields)}
        for jet in set(program.inputs) - known.keys():
            points = {name: self.points[name] for name in inputs.coordinates(jet.name)}
            known[jet] = inputs.at_points(jet, points or {TIME: self.times[:1]})
        _, *results = np.broadcast_arrays(states[:, :1, None], *program(known))
        return np.nan_to_num(np.stack(results, axis=-1), posinf=0, neginf=0)

    def jacobians(self, states: Array, inputs: Inputs) -> Array:
        """By each derivative along the first axis: shape (states, places, times, orders, fields, fields)."""
        slopes = self.evaluate(self.slopes, states, inputs)
        return slopes.reshape(*slopes.shape[:3], -1, *[len(self.fields)] * 2)

    def rates(self, states: Array) -> Array:
        """σ (states, times): the fastest growth of any wave at any place, with scalars in their tails too."""
        inputs, rates = self.inputs, np.full((len(states), self.times.size - 1), -np.inf)
        shift = 2 * inputs.scalar_directions.sum(axis=0)
        for item in [inputs, *(inputs.at(inputs.nominal + sign * shift) for sign in (-1, 1) if shift.any())]:
            jacobians = self.jacobians(states, item)
            symbols = np.einsum("ko,...oij->...kij", (1j * self.waves[:, None]) ** self.orders, jacobians)
            values = np.linalg.eigvals(symbols) if len(self.fields) > 1 else symbols[..., 0]
            rates = np.maximum(rates, values.real.max(axis=(1, 3, 4)))
        return rates

    def rests(self, states: Array) -> Array:
        """The equilibria at one place and the last time that Newton's method reaches from these states."""
        for _ in range(_NEWTON_STEPS):
            values = self.evaluate(self.values, states, self.inputs)[:, 0, -1, :, None]
            change = (np.linalg.pinv(self.jacobians(states, self.inputs)[:, 0, -1, 0]) @ values)[..., 0]
            states = states - change
            sizes = np.abs(states).max(axis=1)
            if (is_settled := np.abs(change).max(axis=1) <= 1e-12 * sizes).all():
                break
        settled = states[is_settled & np.isfinite(sizes)]
        return settled[np.unique(settled.astype(np.float32), axis=0, return_index=True)[1]]

    def wave_numbers(self, states: Array, rate: float) -> Array:
        """For each field, (σ/|a|)^(1/k) from its highest derivative a ∂ᵏu. One with none follows the steepest other."""
        numbers, (low, high) = np.zeros(len(self.fields)), next(iter(self.inputs.box.values()))
        for row, (name, whole) in enumerate(zip(self.fields, self.whole, strict=True)):
            jet = max(jets(whole), key=lambda jet: (jet.name == name) * len(jet.by), default=Jet(name))
            if jet.name == name and jet.by:
                factor = self.evaluate(Program([partial(whole, jet).xreplace(self.uniform)]), states, self.inputs)
                numbers[row] = (rate / np.abs(factor).max()) ** (1 / len(jet.by))
        steepest = _STEEPEST / (high - low)
        return np.minimum(np.where(numbers > 0, numbers, numbers.max() or steepest), steepest)
