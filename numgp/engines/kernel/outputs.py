"""The levels and stages of a scheme as linear operators on independent priors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.kernel.freezing import ONE, LinearForm
from numgp.problem.evolution import Evolution
from numgp.problem.symbols import Jet, total_derivative
from numgp.schemes import Multistep, RungeKutta, Scheme

STREAM = "psi"


@dataclass(frozen=True)
class Summand:
    """weight Π coefficients D f, where the `jet` D f is of the `copy`-th independent draw from a prior, or of an input.

    An input is taken at `lag` before the time of u[n], and each coefficient at the lag that stands beside it.
    """

    jet: Jet
    copy: int = 0
    weight: float = 1.0
    lag: float = 0.0
    coefficients: tuple[tuple[Expr, float], ...] = ()


Output = list[Summand]


@dataclass(frozen=True)
class Level:
    """All fields at one time, `lag` before that of u[n]."""

    fields: Mapping[str, Output]
    lag: float = 0.0


@dataclass
class StepOutputs:
    """The outputs of one step of u_t = L u + g, whose rows are the `rates`. `StepKernel` states the constructions.

    `named` holds them all. Each entry (field, j, output) of `old` must equal that field j steps ago. The conditions on
    the sides, and equations without a time derivative, hold at the `levels`, of which the last is the new state.
    """

    evolution: Evolution
    rates: Mapping[str, LinearForm]
    scheme: Scheme
    dt: float
    named: dict[str, Output] = field(init=False, default_factory=dict)
    old: list[tuple[str, int, Output]] = field(init=False, default_factory=list)
    levels: list[Level] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        if isinstance(self.scheme, Multistep):
            self._multistep(self.scheme)
        else:
            self._runge_kutta(self.scheme)

    def apply(self, form: LinearForm, level: Level, weight: float = 1.0) -> Output:
        """weight times a form of the fields at a level."""
        terms = []
        for jet, coefficient in form.items():
            output = [Summand(jet, lag=level.lag)]
            if jet.name in level.fields:
                output = level.fields[jet.name]
                for coordinate in jet.by:
                    output = self._derivative(output, coordinate)
            terms += [replace(term, coefficients=(*term.coefficients, (coefficient, level.lag))) for term in output]
        return scaled(terms, weight)

    def _multistep(self, scheme: Multistep) -> None:
        alpha, beta, dt, lags = scheme.alpha, scheme.beta, self.dt, range(1, scheme.steps + 1)
        # β_j P + β_0 Q_j is the number β_j - α_j β_0, so two multiples of the source, in u[n] and u[n-j], carry it.
        gains = beta - alpha * beta[0]
        carrier, new = int(np.abs(gains).argmax()), {}
        for name in self._names:
            rate = self.rates.get(name, {})
            operator = {jet: coefficient for jet, coefficient in rate.items() if jet.name in self._names}
            forcing = {jet: coefficient for jet, coefficient in rate.items() if jet not in operator}
            source = [term for j, b in enumerate(beta) for term in self.apply(forcing, Level({}, j * dt), dt * b)]
            new[name] = self.named[f"{name}[n]"] = scaled(source, beta[carrier] / gains[carrier])
            for j in lags:
                past, now = self._draw(j, j * dt), self._draw(j, 0.0)
                new[name] += scaled(past.fields[name], -alpha[j]) + self.apply(operator, past, dt * beta[j])
                if name in self.rates:
                    old = now.fields[name] + self.apply(operator, now, -dt * beta[0])
                    old += scaled(source, -beta[0] / gains[j] if j == carrier else 0)
                    self.named[f"{name}[n-{j}]"] = old
                    self.old.append((name, j, old))
            if name in self.rates and scheme.steps == 1 and beta[0] == beta[1]:
                self.named[f"{name}[n-1/2]"] = self._draw(1, dt / 2).fields[name]
        self.levels.append(Level(new))

    def _runge_kutta(self, scheme: RungeKutta) -> None:
        stages = [self._draw(copy, (1 - share) * self.dt) for copy, share in enumerate(scheme.c)]
        ends_on_stage, is_implicit = np.allclose(scheme.a[-1], scheme.b, rtol=0, atol=1e-14), scheme.a[0].any()
        new = dict((stages[-1] if ends_on_stage else self._draw(scheme.stages, 0.0)).fields)
        if (pressure := self.evolution.pressure) and not (ends_on_stage and is_implicit):
            # The equations then decide only the mean of the pressure over the step.
            pairs = zip(stages, scheme.b, strict=True)
            new[pressure] = [term for stage, weight in pairs for term in scaled(stage.fields[pressure], weight)]

        def change(name: str, weights: Array) -> Output:
            pairs = zip(stages, self.dt * weights, strict=True)
            return [term for stage, weight in pairs for term in self.apply(self.rates[name], stage, weight)]

        for name in self._names:
            self.named[f"{name}[n]"] = new[name]
            if name in self.rates:
                olds = [stage.fields[name] + change(name, -row) for stage, row in zip(stages, scheme.a, strict=True)]
                olds += [] if ends_on_stage else [new[name] + change(name, -scheme.b)]
                self.old += [(name, 1, old) for old in olds]
                self.named[f"{name}[n-1]"] = olds[-1 if is_implicit else 0]
                if not is_implicit:
                    self.named |= {f"{name}_1[n]": new[name], f"{name}_2[n]": olds[0] + change(name, scheme.b)}
            for i, stage in enumerate(stages if scheme.stages > ends_on_stage else ()):
                self.named[f"{name}[stage {i + 1}]"] = stage.fields[name]
                if name in self.rates:
                    self.named[f"{name}_{i + 1}[n-1]"] = olds[i]
        self.levels += [*(stages[:-1] if ends_on_stage else stages), Level(new)]

    @property
    def _names(self) -> list[str]:
        return list(dict.fromkeys([*self.evolution.fields, *self.evolution.evolving]))

    def _draw(self, copy: int, lag: float) -> Level:
        """One independent draw of all fields from their priors."""
        fields = {name: [Summand(Jet(name), copy)] for name in self._names}
        for name, (sign, orders) in self.evolution.stream.items():
            fields[name] = [Summand(Jet(STREAM, (self.evolution.space[orders.index(1)],)), copy, sign)]
        return Level(fields, lag)

    def _derivative(self, output: Output, coordinate: str) -> Output:
        """By the product rule."""
        arguments, terms = {**self.evolution.scope.arguments, ONE.name: ()}, []
        for term in output:
            if coordinate in arguments.get(term.jet.name, (coordinate,)):
                terms.append(replace(term, jet=term.jet.derivative(coordinate)))
            for i, (coefficient, lag) in enumerate(factors := term.coefficients):
                if (slope := total_derivative(coefficient, coordinate, arguments)) != 0:
                    terms.append(replace(term, coefficients=(*factors[:i], (slope, lag), *factors[i + 1 :])))
        return terms


def scaled(output: Output, weight: float) -> Output:
    return [replace(term, weight=term.weight * weight) for term in output] if weight else []
