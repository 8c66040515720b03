"""One step of the slides: generate artificial data, train on them, and predict the new state."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import reduce

import numpy as np
from sympy import Expr

from numgp.arrays import Array, grid_points
from numgp.engines.kernel.blocks import PointOutputs, at_points, covariance
from numgp.engines.kernel.conditioning import (
    NEGLIGIBLE,
    StepData,
    StepPrior,
    data_covariance,
    posterior_covariance,
    posterior_mean,
    trained,
)
from numgp.engines.kernel.freezing import frozen_jet, frozen_rates, linear_form, tangent
from numgp.engines.kernel.outputs import STREAM, Output, StepOutputs
from numgp.engines.kernel.states import State, nodes, refined
from numgp.gp.random_field import RandomField
from numgp.gp.training import cholesky
from numgp.inputs.latents import Inputs
from numgp.problem.evolution import Evolution
from numgp.problem.symbols import Jet
from numgp.schemes import Scheme

# Of a field's level. A field that is constant to rounding must still be free to move.
_LEAST_SPREAD = 1e-6


class FrozenStep:
    """A scheme's step of the length dt, with so many artificial `points` for each field, and these `random` inputs."""

    def __init__(
        self, evolution: Evolution, random: Collection[str], points: Mapping[str, int], scheme: Scheme, dt: float
    ) -> None:
        self.evolution, self.points, self.box = evolution, points, np.array(list(evolution.domain.values()))
        self.outputs = outputs = StepOutputs(evolution, frozen_rates(evolution, random), scheme, dt)

        def at_levels(residual: Expr) -> list[Output]:
            form = linear_form(evolution.strong(residual), evolution.unknowns, random, tangent)
            return [outputs.apply(form, level) for level in outputs.levels]

        steady = {name: equation.rate for name, equation in evolution.equations.items() if not equation.evolves}
        self.constraints = [(name, output) for name, residual in steady.items() for output in at_levels(residual)]
        self.sides = [
            (output, self._side_points(condition.axis, condition.end))
            for condition in evolution.conditions
            for output in at_levels(condition.relation.residual)
        ]

    @property
    def size(self) -> int:
        """The number of data."""
        names = [name for name, _, _ in self.outputs.old] + [name for name, _ in self.constraints]
        return sum(self.points[name] for name in names) + sum(len(x) for _, x in self.sides)

    def sites(self, seed: int) -> dict[str, Array]:
        """A Latin hypercube (n, d) for each field. Fields with equally many points share them."""

        def shares(count: int) -> Array:
            rng = np.random.default_rng(seed)
            return np.column_stack([rng.permutation(count) + rng.random() for _ in self.box]) / count

        return {name: self.box[:, 0] + np.ptp(self.box, axis=1) * shares(count) for name, count in self.points.items()}

    def take(
        self,
        past: Sequence[State],
        prior: StepPrior,
        sites: Mapping[str, Array],
        inputs: Inputs,
        time: float,
        ids: Array,
    ) -> tuple[State, StepPrior]:
        """From the `past` states, newest first and with a column for each latent in `ids`, to the state at `time`.

        That has further columns, for latents of its own. The prior is returned as it was trained.
        """
        inputs, fields = self._with_frozen(inputs, past[0]), self.outputs.levels[-1].fields
        levels = {name: level for name, level in past[0].levels.items() if name not in self.evolution.flow}
        data = self._data(past, sites, inputs, time, ids, levels)
        spreads = self._spreads(past[0], levels, inputs.duration)
        prior = trained(prior, data, self.box, spreads, max(self.points.values()))
        lower = cholesky(data_covariance(prior, data))

        def predicted(x: Array) -> tuple[PointOutputs, Array, Array]:
            new = at_points([(output, x) for output in fields.values()], inputs, time, ids, levels)
            q = covariance(prior.kernels, data.rows, new)
            return new, q, (new.known[:, 0] + posterior_mean(q, lower, data.mean))[:, None]

        def by_field(columns: Array) -> dict[str, Array]:
            return dict(zip(fields, np.split(columns, len(fields)), strict=True))

        allowed = {name: NEGLIGIBLE * _typical(weights[:, 1:]) for name, weights in past[0].weights.items()}
        mesh = refined(past[0].mesh, lambda x: by_field(predicted(x)[2]), allowed)
        new, q, mean = predicted(nodes(mesh))
        carried, fresh = posterior_covariance(covariance(prior.kernels, new, new), q, lower, data.factor)
        state = State.through(mesh, by_field(np.hstack([mean, new.known[:, 1:] + carried, fresh])))
        if self.evolution.pressure:
            # The equations leave a constant open, which is chosen so that the mean over the domain is zero.
            pressure = state.weights[self.evolution.pressure]
            pressure -= reduce(np.kron, [axis.integrals for axis in mesh]) @ pressure
        return state, prior

    def _with_frozen(self, inputs: Inputs, state: State) -> Inputs:
        """With the mean of each field, as the function at which coefficients are frozen."""
        space, means = self.evolution.space, {frozen_jet(Jet(name)).name: w[:, 0] for name, w in state.weights.items()}
        return inputs.with_random({name: RandomField.known(space, state.mesh, mean) for name, mean in means.items()})

    def _data(
        self,
        past: Sequence[State],
        sites: Mapping[str, Array],
        inputs: Inputs,
        time: float,
        ids: Array,
        levels: Mapping[str, float],
    ) -> StepData:
        """Zeros for the residuals of the conditions, and then the past states at the sites."""
        old, states = self.outputs.old, list(self.evolution.states)
        inside = [*self.constraints, *((name, output) for name, _, output in old)]
        rows = at_points([*self.sides, *((output, sites[name]) for name, output in inside)], inputs, time, ids, levels)
        values, artificial = -rows.known, np.vstack([past[lag - 1].at(name, sites[name]) for name, lag, _ in old])
        values[-len(artificial) :] += artificial
        numbers = np.concatenate([np.full(len(sites[name]), states.index(name)) for name, _, _ in old])
        return StepData(rows, values[:, 0], values[:, 1:], numbers)

    def _side_points(self, coordinate: str, end: int) -> Array:
        """An even grid on one side: as dense as the data inside, and twice that on an edge, where it is cheap."""
        axes, axis = len(self.box), self.evolution.space.index(coordinate)
        count = math.ceil(max(self.points.values()) ** (1 / axes) * (2 if axes == 2 else 1))
        lines = [low + (high - low) * (np.arange(count) + 0.5) / count for low, high in self.box]
        return grid_points([*lines[:axis], self.box[axis, end : end + 1], *lines[axis + 1 :]])

    def _spreads(self, state: State, levels: Mapping[str, float], duration: float) -> dict[str, float]:
        """The typical size of each prior: that of its field about the level, with the band. One at rest borrows."""
        sizes = {
            name: math.hypot(_typical(weights[:, :1] - levels.get(name, 0.0)), _typical(weights[:, 1:]))
            for name, weights in state.weights.items()
        }
        sizes = {name: max(size, _LEAST_SPREAD * abs(levels.get(name, 0.0))) for name, size in sizes.items()}
        for name, rate in self.evolution.velocities.items():
            sizes[name], sizes[rate] = sizes[name] or sizes[rate] * duration, sizes[rate] or sizes[name] / duration
        spreads = {name: size or max(sizes.values()) or 1.0 for name, size in sizes.items()}
        # ψ is a speed times a length scale, which is typically a quarter of the box.
        speed = max((spreads[name] for name in self.evolution.flow), default=1.0)
        return {**spreads, STREAM: speed * np.ptp(self.box, axis=1).min() / 4}


def _typical(columns: Array) -> float:
    """The root mean square of a spline whose weights are these columns times standard normal variables."""
    return math.sqrt(np.sum(columns**2) / len(columns))
