"""The multi-output kernel that a time-stepping scheme makes of a prior: the numerical Gaussian process itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.kernel.blocks import at_points, covariance
from numgp.engines.kernel.freezing import LinearForm, frozen_jet, frozen_rates
from numgp.engines.kernel.outputs import STREAM, StepOutputs
from numgp.engines.kernel.priors import prior_kernels
from numgp.errors import InputError
from numgp.inputs.latents import Inputs
from numgp.kernels import Kernel, as_kernel
from numgp.problem.data import Data, as_floats, as_number
from numgp.problem.evolution import Evolution, check_plain, evolution
from numgp.problem.known import PythonFunction, as_known
from numgp.problem.options import as_scheme, by_field, one_of
from numgp.problem.parser import suggestion
from numgp.problem.problem import Problem, check_names
from numgp.problem.symbols import TIME, Jet, jets, total_derivative
from numgp.schemes import Multistep


class StepKernel:
    """The joint covariance of a scheme's levels and stages, for the equation u_t = L u, with coefficients frozen.

    A multistep scheme P u[n] = Σ_j Q_j u[n-j], where P = 1 - dt β_0 L and Q_j = -α_j + dt β_j L, takes independent
    priors on v_j, and has u[n] = Σ_j Q_j v_j and u[n-j] = P v_j. For the trapezoidal rule, v_1 is "u[n-1/2]".

    A Runge–Kutta scheme takes independent priors on the stages "u[stage i]" and on "u[n]". Each of its equations then
    gives the old state: "u_i[n-1]" = U_i - dt Σ_j a_ij L U_j, and "u[n-1]" = u[n] - dt Σ_j b_j L U_j. Where the first
    stage is the old state itself, that is "u[n-1]", and "u_2[n]" = u[n-1] + dt Σ_j b_j L U_j and "u_1[n]" = u[n] must
    agree. `construction="stages"` asks for this form of the trapezoidal rule.

    `around` maps each field to the known state at which nonlinear terms are frozen. `t` is the time of u[n]. The prior
    of a flow without divergence is on its stream function, which a mapping of kernels may name "psi".
    """

    def __init__(
        self,
        problem: Problem,
        *,
        scheme: Any,
        dt: float,
        kernel: Kernel | Mapping[str, Kernel],
        around: Mapping[str, Any] | None = None,
        construction: str = "levels",
        t: float | None = None,
    ) -> None:
        if not isinstance(around, (Mapping, type(None))):
            raise InputError(
                f"Expected around as a mapping from fields, such as {{'u': 'sin(x)'}}, but got {around!r}."
            )
        if not isinstance(problem, Problem):
            raise InputError(f"Expected an ng.Problem, but got {problem!r}.")
        self._evolution = dynamics = evolution(problem)
        check_plain(dynamics, "StepKernel")
        step, chosen = as_number(dt, "dt"), as_scheme(scheme)
        if step <= 0:
            raise InputError(f"Expected a positive dt, but got {dt!r}.")
        self._time = problem.domain.get(TIME, (0.0,))[0] + step if t is None else as_number(t, "t")
        fields = list(dict.fromkeys([*dynamics.fields, *dynamics.evolving]))
        given = by_field(kernel, "kernel", [*fields, *([STREAM] if dynamics.flow else [])])
        self._kernels = {name: as_kernel(item) for name, item in prior_kernels(given, dynamics).items()}
        functions = {name: item for name, item in problem.params.items() if isinstance(item, PythonFunction)}
        operator = _operator(dynamics, fields, by_field(around, "around", fields), functions)
        self._inputs = Inputs({**dynamics.domain, TIME: (self._time - step, self._time)}, functions)
        if one_of(construction, "construction", ("levels", "stages")) == "levels" and scheme == "trapezoidal":
            chosen = chosen if len(operator) < len(fields) else Multistep([1, -1], [0.5, 0.5])
        self._outputs = StepOutputs(dynamics, operator, chosen, step).named

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self._outputs)

    def block(self, a: str, b: str, x: Any, x2: Any) -> Array:
        """The covariance between output `a` at the points x and output `b` at x2, of shape (n,) or (n, d)."""
        for name in {a, b} - set(self.outputs):
            raise InputError(
                f"Expected one of {list(self.outputs)}, but got {name!r}.{suggestion(str(name), self.outputs)}"
            )
        left, right = (
            at_points([(self._outputs[name], self._points(points))], self._inputs, self._time)
            for name, points in ((a, x), (b, x2))
        )
        return covariance(self._kernels, left, right)

    def _points(self, x: Any) -> Array:
        points, axes = np.atleast_1d(as_floats(x, "x")), len(self._evolution.space)
        points = points[:, None] if points.ndim == 1 else points
        if points.shape[1:] != (axes,) or not np.isfinite(points).all():
            raise InputError(f"Expected finite points of shape (n, {axes}), but got shape {np.shape(x)}.")
        return points


def _operator(
    dynamics: Evolution, fields: Sequence[str], around: Mapping[str, Any], functions: dict[str, PythonFunction]
) -> dict[str, LinearForm]:
    """For each field that evolves, the coefficient of each jet in its row of L. Adds to the `functions`."""
    scope, frozen = dynamics.problem.scope, {}
    for name, value in around.items():
        known = as_known(value, name, [*dynamics.space, TIME])
        if isinstance(known, Data):
            raise InputError(f"Expected a number, a formula or a function for around[{name!r}], but got Data.")
        if isinstance(known, PythonFunction):
            functions[frozen_jet(Jet(name)).name] = known
        else:
            frozen[name] = scope.expression(known if isinstance(known, str) else repr(known))
            check_names(frozen[name], str(known), scope, ())

    def formula_of(jet: Jet) -> Expr:
        name = jet.name.removesuffix("°")
        if jet.name in functions or jet.name in scope.coordinates:
            return jet.symbol
        if name not in fields:
            raise InputError(f"A step kernel needs the parameter {name!r} as a number, a formula or a function.")
        if name not in frozen:
            raise InputError(
                f"The equation is nonlinear in {name}. Give the state to freeze it at: around={{{name!r}: ...}}."
            )
        value = frozen[name]
        for coordinate in jet.by:
            value = total_derivative(value, coordinate, scope.arguments)
        return value

    def operator(rate: LinearForm) -> LinearForm:
        row = {jet: coefficient for jet, coefficient in rate.items() if jet.name in fields}
        return {jet: c.xreplace({item.symbol: formula_of(item) for item in jets(c)}) for jet, c in row.items()}

    return {name: operator(rate) for name, rate in frozen_rates(dynamics).items()}
