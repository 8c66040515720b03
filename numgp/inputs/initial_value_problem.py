"""Dynamics together with all their inputs: what an engine is given to solve."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sympy import Expr

from numgp.arrays import Array, Points
from numgp.gp.random_field import RandomField
from numgp.inputs.forcings import Forcing
from numgp.inputs.latents import Inputs
from numgp.inputs.measurements import Dataset, dataset, measured_field
from numgp.inputs.unknown_functions import Untrained, unknown_function
from numgp.kernels import Kernel
from numgp.problem.data import Data
from numgp.problem.dynamics import Dynamics
from numgp.problem.known import PythonFunction, Unknown
from numgp.problem.priors import Uncertain
from numgp.problem.symbols import TIME, clip, is_affine, jets


@dataclass(frozen=True, eq=False)
class InitialValueProblem:
    """`start` gives each state as a formula of the `inputs`, which were made from the `datasets`.

    `kernels` are the user's, by field. `trained` are those that initial readings have trained, by state, and
    `untrained` are the unknown functions that observations are to train. Those are `read` at some points.

    A run that continues an ensemble has in `design` the leading latents of each member. Adding `lag` to them gives
    the start of a run on a coarser resolution, so that the earlier error is carried on. So are the `forcings` of an
    earlier model error, which are inputs.
    """

    dynamics: Dynamics
    inputs: Inputs
    kernels: Mapping[str, Kernel]
    start: Mapping[str, Expr] = field(default_factory=dict)
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    trained: Mapping[str, Kernel] = field(default_factory=dict)
    untrained: Mapping[str, Untrained] = field(default_factory=dict)
    read: Sequence[Points] = ()
    design: Array | None = None
    lag: Array | None = None
    forcings: tuple[Forcing, ...] = ()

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


def with_parameters(ivp: InitialValueProblem, only: Collection[str] | None = None) -> InitialValueProblem:
    """With a random field for each uncertain parameter that has none yet, or `only` for some."""
    dynamics = ivp.dynamics
    for name, item in dynamics.params.items():
        curve = dynamics.scope.curves.get(name)
        if (curve.latents(name)[0] if curve else name) in ivp.inputs or (only is not None and name not in only):
            continue
        if isinstance(item, Unknown):
            ivp = with_unknown(ivp, name, item)
        elif isinstance(item, Uncertain):
            ivp = replace(ivp, inputs=ivp.inputs.with_random({name: RandomField.scalar(item.quantiles)}))
        elif isinstance(item, Data):
            made, noise_std, wild = measured_field(name, item, ivp.inputs.box, dynamics.periodic)
            expression, place = dynamics.side_values.get(name, (name, {}))
            datasets = {**ivp.datasets, name: dataset(expression, item, noise_std, place, wild)}
            ivp = replace(ivp, inputs=ivp.inputs.with_random({name: made}), datasets=datasets)
    return ivp


def with_unknown(ivp: InitialValueProblem, name: str, unknown: Unknown) -> InitialValueProblem:
    fields, untrained = unknown_function(name, unknown, ivp.dynamics, ivp.inputs, ivp.read)
    return replace(
        ivp,
        inputs=ivp.inputs.with_random(fields),
        untrained={**ivp.untrained, **({name: untrained} if untrained else {})},
    )
