"""Dynamics together with all their inputs: what an engine is given to solve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.gp.random_field import SCORES, RandomField
from numgp.gp.regression import regress
from numgp.inputs.latents import Inputs
from numgp.inputs.measurements import Dataset, dataset, measured_field
from numgp.inputs.unknown_functions import trainable_field
from numgp.kernels import Kernel
from numgp.problem.data import Data
from numgp.problem.dynamics import Dynamics
from numgp.problem.known import PythonFunction, Uncertain, UnknownFunction
from numgp.problem.symbols import TIME, clip, is_affine, jets


@dataclass(frozen=True, eq=False)
class InitialValueProblem:
    """`start` gives each state as a formula of the `inputs`, which were made from the `datasets`.

    `kernels` are the user's, by field. `trained` are those that initial readings have trained, by state, and
    `untrained` those of the unknown functions that observations are to train.

    A run that continues an ensemble has in `design` the leading latents of each member. Adding `lag` to them gives
    the start of a run on a coarser resolution, so that the earlier error is carried on.
    """

    dynamics: Dynamics
    inputs: Inputs
    kernels: Mapping[str, Kernel]
    start: Mapping[str, Expr] = field(default_factory=dict)
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    trained: Mapping[str, Kernel] = field(default_factory=dict)
    untrained: Mapping[str, Kernel] = field(default_factory=dict)
    design: Array | None = None
    lag: Array | None = None

    @property
    def bounded_start(self) -> dict[str, Expr]:
        bounds = self.dynamics.bounds
        return {name: clip(value, *bounds[name]) if name in bounds else value for name, value in self.start.items()}

    @property
    def is_gaussian(self) -> bool:
        """Whether the solution is provably linear in the latents."""
        random = self.inputs.random if self.inputs.count else {}
        starts = all(is_affine(item, [jet for jet in jets(item) if jet.name in random]) for item in self.start.values())
        is_normal = all(item.is_normal for item in random.values())
        return not random or (starts and is_normal and not self.dynamics.bounds and self.dynamics.is_linear_in(random))


def without_inputs(dynamics: Dynamics, span: tuple[float, float], kernels: Mapping[str, Kernel]) -> InitialValueProblem:
    """The problem before anything uncertain has been read."""
    functions = {name: item for name, item in dynamics.params.items() if isinstance(item, PythonFunction)}
    return InitialValueProblem(dynamics, Inputs({**dynamics.domain, TIME: span}, functions), kernels)


def with_parameters(ivp: InitialValueProblem, is_observed: bool) -> InitialValueProblem:
    """With a random field for each uncertain parameter that has none yet. Observations train an unknown function."""
    dynamics, inputs, datasets, untrained = ivp.dynamics, ivp.inputs, dict(ivp.datasets), {}
    box, periodic = np.array(list(dynamics.domain.values())), [name in dynamics.periodic for name in dynamics.domain]
    for name, item in dynamics.params.items():
        if name in inputs:
            continue
        if isinstance(item, Uncertain):
            made = RandomField.scalar(item.value(SCORES))
        elif isinstance(item, UnknownFunction) and is_observed and item.kernel.roles:
            untrained[name] = item.kernel.periodic_on(box, periodic).scaled_to(box, 1.0)
            made = trainable_field(untrained[name], dynamics.domain, periodic)
        elif isinstance(item, UnknownFunction):
            made = replace(
                regress([], box, kernel=item.kernel, periodic=periodic).process, coordinates=item.coordinates
            )
        elif isinstance(item, Data):
            made, noise_std, wild = measured_field(name, item, inputs.box, dynamics.periodic)
            expression, place = dynamics.side_values.get(name, (name, {}))
            datasets[name] = dataset(expression, item, noise_std, place, wild)
        else:
            continue
        inputs = inputs.with_random({name: made})
    return replace(ivp, inputs=inputs, datasets=datasets, untrained=untrained)
