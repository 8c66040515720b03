"""The multi-output kernel that a time-stepping scheme makes of a prior: the numerical Gaussian process itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array, Orders
from numgp.engines.kernel.freezing import freeze, frozen_jet
from numgp.errors import InputError
from numgp.inputs.latents import Inputs
from numgp.kernels import Kernel, as_kernel
from numgp.problem.data import Data, as_floats, as_number
from numgp.problem.evolution import Evolution, evolution
from numgp.problem.known import PythonFunction, as_known
from numgp.problem.options import as_scheme, by_field, one_of
from numgp.problem.parser import suggestion
from numgp.problem.problem import Problem, check_names
from numgp.problem.symbols import TIME, Jet, jets, partial, total_derivative
from numgp.schemes import Multistep, RungeKutta

_STREAM = "psi"


@dataclass(frozen=True)
class _Part:
    """coefficient(x, time) D^orders f, where f is the `copy`-th independent draw from the prior of `source`."""

    source: str
    copy: int
    orders: Orders
    coefficient: Expr
    time: float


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
        self._evolution = state = evolution(problem)
        self._dt, chosen = as_number(dt, "dt"), as_scheme(scheme)
        if self._dt <= 0:
            raise InputError(f"Expected a positive dt, but got {dt!r}.")
        self._time = problem.domain.get(TIME, (0.0,))[0] + self._dt if t is None else as_number(t, "t")
        self._fields = list(dict.fromkeys([*state.fields, *state.evolving]))
        self._kernels = _kernels(kernel, state, self._fields)
        functions = {name: item for name, item in problem.params.items() if isinstance(item, PythonFunction)}
        self._operator = _operator(state, self._fields, by_field(around, "around", self._fields), functions)
        self._inputs = Inputs({**problem.domain, TIME: (self._time - self._dt, self._time)}, functions)
        if one_of(construction, "construction", ("levels", "stages")) == "levels" and scheme == "trapezoidal":
            chosen = chosen if len(self._operator) < len(self._fields) else Multistep([1, -1], [0.5, 0.5])
        self._outputs = self._multistep(chosen) if isinstance(chosen, Multistep) else self._runge_kutta(chosen)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self._outputs)

    def block(self, a: str, b: str, x: Any, x2: Any) -> Array:
        """The covariance between output `a` at the points x and output `b` at x2, of shape (n,) or (n, d)."""
        for name in {a, b} - set(self.outputs):
            raise InputError(
                f"Expected one of {list(self.outputs)}, but got {name!r}.{suggestion(str(name), self.outputs)}"
            )
        x, x2 = self._points(x), self._points(x2)
        blocks = {source: kernel.blocks(x, x2) for source, kernel in self._kernels.items()}
        total = np.zeros((len(x), len(x2)))
        right = [(part, self._coefficient(part, x2)) for part in self._outputs[b]]
        for part in self._outputs[a]:
            for other, coefficient in right:
                if (part.source, part.copy) == (other.source, other.copy):
                    total += (
                        self._coefficient(part, x)[:, None]
                        * blocks[part.source](part.orders, other.orders)
                        * coefficient
                    )
        return total

    def _multistep(self, scheme: Multistep) -> dict[str, list[_Part]]:
        outputs, dt, lags = {}, self._dt, range(1, scheme.steps + 1)
        for name in self._fields:
            if name not in self._operator:
                outputs[f"{name}[n]"] = self._value(name, 1)
                continue
            outputs[f"{name}[n]"] = [
                part
                for j in lags
                for part in (
                    *self._value(name, j, -scheme.alpha[j]),
                    *self._rate(name, j, dt * scheme.beta[j], self._time - j * dt),
                )
            ]
            for j in lags:
                outputs[f"{name}[n-{j}]"] = self._value(name, j) + self._rate(name, j, -dt * scheme.beta[0], self._time)
            if scheme.steps == 1 and scheme.beta[0] == scheme.beta[1]:
                outputs[f"{name}[n-1/2]"] = self._value(name, 1)
        return outputs

    def _runge_kutta(self, scheme: RungeKutta) -> dict[str, list[_Part]]:
        times, outputs = self._time + (scheme.c - 1) * self._dt, {}
        new = scheme.stages - 1 if np.allclose(scheme.a[-1], scheme.b, rtol=0, atol=1e-14) else scheme.stages

        def rates(name: str, weights: Array) -> list[_Part]:
            return [
                part for j, weight in enumerate(weights) for part in self._rate(name, j, self._dt * weight, times[j])
            ]

        for name in self._fields:
            outputs[f"{name}[n]"] = self._value(name, new)
            if name in self._operator and scheme.a[0].any():
                outputs[f"{name}[n-1]"] = self._value(name, new) + rates(name, -scheme.b)
            elif name in self._operator:
                outputs[f"{name}[n-1]"], outputs[f"{name}_1[n]"] = self._value(name, 0), self._value(name, new)
                outputs[f"{name}_2[n]"] = self._value(name, 0) + rates(name, scheme.b)
            for i in range(scheme.stages if new else 0):
                outputs[f"{name}[stage {i + 1}]"] = self._value(name, i)
                if name in self._operator:
                    outputs[f"{name}_{i + 1}[n-1]"] = self._value(name, i) + rates(name, -scheme.a[i])
        return outputs

    def _value(self, name: str, copy: int, factor: float = 1.0) -> list[_Part]:
        stream = self._evolution.stream
        sign, orders = stream.get(name, (1, (0,) * len(self._evolution.space)))
        source = _STREAM if name in stream else name
        return [_Part(source, copy, orders, sympy.Float(sign * factor), self._time)] if factor else []

    def _rate(self, name: str, copy: int, factor: float, time: float) -> list[_Part]:
        """factor times the field's row of L, applied to one draw of all fields."""
        return [
            replace(
                part,
                orders=tuple(np.add(part.orders, jet.orders(self._evolution.space)).tolist()),
                coefficient=part.coefficient * coefficient,
                time=time,
            )
            for jet, coefficient in self._operator[name].items()
            for part in self._value(jet.name, copy, factor)
        ]

    def _coefficient(self, part: _Part, x: Array) -> Array:
        points = {**dict(zip(self._evolution.space, x.T, strict=True)), TIME: np.full(len(x), part.time)}
        (values,) = self._inputs.evaluate([part.coefficient], points)
        if not np.isfinite(values).all():
            raise InputError(f"A coefficient of the equation is not finite at {x[~np.isfinite(values)][0].tolist()}.")
        return values

    def _points(self, x: Any) -> Array:
        points, axes = np.atleast_1d(as_floats(x, "x")), len(self._evolution.space)
        points = points[:, None] if points.ndim == 1 else points
        if points.shape[1:] != (axes,) or not np.isfinite(points).all():
            raise InputError(f"Expected finite points of shape (n, {axes}), but got shape {np.shape(x)}.")
        return points


def _kernels(kernel: Any, state: Evolution, fields: Sequence[str]) -> dict[str, Kernel]:
    given = by_field(kernel, "kernel", [*fields, *([_STREAM] if state.flow else [])])
    kernels = {}
    for name in fields:
        choices = (_STREAM, *state.flow) if name in state.flow else (name, name.removesuffix("_" + TIME))
        if not given.keys() & set(choices):
            raise InputError(f"Expected a kernel for {choices[0]!r}.")
        kernels[choices[0]] = as_kernel(next(given[choice] for choice in choices if choice in given))
    return kernels


def _operator(
    state: Evolution, fields: Sequence[str], around: Mapping[str, Any], functions: dict[str, PythonFunction]
) -> dict[str, dict[Jet, Expr]]:
    """For each field that evolves, the coefficient of each jet in its row of L. Adds to the `functions`."""
    scope, frozen = state.problem.scope, {}
    for name, value in around.items():
        known = as_known(value, name, [*state.space, TIME])
        if isinstance(known, Data):
            raise InputError(f"Expected a number, a formula or a function for around[{name!r}], but got Data.")
        if isinstance(known, PythonFunction):
            functions[frozen_jet(Jet(name)).name] = known
        else:
            frozen[name] = scope.expression(known if isinstance(known, str) else repr(known))
            check_names(frozen[name], str(known), scope, ())

    def settled(jet: Jet) -> Expr:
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

    operator = {}
    for name in state.evolving:
        equation = state.equations[name]
        if [jet for jet in jets(equation.stored) if jet.name in fields] != [Jet(name)]:
            raise InputError(f"A step kernel needs {equation.text!r} solved for {name}_t.")
        rate = freeze(state.strong(equation.rate), fields) / partial(equation.stored, Jet(name))
        row = {jet: partial(rate, jet) for jet in jets(rate) if jet.name in fields}
        operator[name] = {jet: c.xreplace({item.symbol: settled(item) for item in jets(c)}) for jet, c in row.items()}
    return operator
