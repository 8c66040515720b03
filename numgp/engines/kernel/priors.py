"""Which kernel each prior of a step has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from numgp.arrays import Array, Orders
from numgp.engines.kernel.outputs import STREAM
from numgp.errors import InputError
from numgp.kernels import Kernel, NeuralNetwork, SquaredExponential
from numgp.kernels.calculus import Jet
from numgp.problem.evolution import Evolution
from numgp.problem.symbols import TIME


def prior_kernels(given: Mapping[str, Any], evolution: Evolution, default: Kernel | None = None) -> dict[str, Any]:
    """The kernel of each prior, from kernels by field. A flow has one prior, and u_t takes that of u unless given."""
    kernels = {}
    for name in dict.fromkeys([*evolution.fields, *evolution.evolving]):
        choices = (STREAM, *evolution.flow) if name in evolution.flow else (name, name.removesuffix("_" + TIME))
        kernels[choices[0]] = next((given[choice] for choice in choices if choice in given), default)
        if kernels[choices[0]] is None:
            raise InputError(f"Expected a kernel for {choices[0]!r}.")
    return kernels


def first_kernels(given: Mapping[str, Kernel], evolution: Evolution) -> dict[str, Kernel]:
    """The kernels before any training. They are periodic where the problem is, which then needs no data there."""
    box, periodic = np.array(list(evolution.domain.values())), [name in evolution.periodic for name in evolution.space]
    # A nonlinear equation may steepen a front, which no single length scale holds. The slides choose likewise.
    may_steepen = periodic == [False] and not evolution.is_linear_in(())
    chosen = prior_kernels(given, evolution, NeuralNetwork() if may_steepen else SquaredExponential())
    kernels = {name: kernel.periodic_on(box, periodic) for name, kernel in chosen.items()}
    if STREAM in kernels and any(periodic):
        kernels[STREAM] += UniformFlow()
    return kernels


@dataclass(frozen=True, repr=False, kw_only=True)
class UniformFlow(Kernel):
    """k = amplitude² x · x', for the stream function of a mean flow, which a periodic one cannot have."""

    amplitude: float | None = None
    _roles: ClassVar[dict[str, str]] = {"amplitude": "amplitude"}

    def _typical(self, box: Array, spread: float) -> dict[str, Any]:
        return {"amplitude": spread / np.ptp(box, axis=1).min()}

    def _jet(self, x: Array, x2: Array) -> Jet:
        def derivative(points: Array, orders: Orders) -> Array:
            return points if not any(orders) else np.broadcast_to(np.array(orders) * (sum(orders) == 1), points.shape)

        axes, variance = x.shape[-1], self._value("amplitude") ** 2
        return lambda orders: variance * np.sum(derivative(x, orders[:axes]) * derivative(x2, orders[axes:]), axis=-1)
