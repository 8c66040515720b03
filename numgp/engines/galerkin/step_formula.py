"""Runge–Kutta and multistep schemes in the one form that a step takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from numgp import schemes
from numgp.arrays import Array
from numgp.schemes import Multistep, RungeKutta, Scheme


@dataclass(frozen=True, eq=False)
class StepFormula:
    """m(U_i) - dt Σ_j a_ij f(U_j) = Σ_k p_ik m(y_k) + dt Σ_k q_ik f(y_k), for the equation d/dt m(u) = f(u).

    The stages U_i lie at the shares `c` of the step, and the last is the new state. y_0, y_1, ... are the past states,
    newest first. Between steps the solution is the polynomial through the last `dense` stages and `memory` past states.
    """

    a: Array
    c: Array
    p: Array
    q: Array
    dense: int
    memory: int

    @cached_property
    def depth(self) -> int:
        """How many past states a step reads."""
        return self.p.shape[1]

    @cached_property
    def lags(self) -> Array:
        """Those of the past states, in steps."""
        return np.arange(float(self.depth))

    @cached_property
    def dense_nodes(self) -> list[float]:
        return self.c[-self.dense :].tolist()

    @cached_property
    def uses_rates(self) -> bool:
        return bool(self.q.any())


CONSISTENCY = StepFormula(np.zeros((1, 1)), np.zeros(1), np.ones((1, 1)), np.zeros((1, 1)), 1, 1)
"""A step of no length: it gives the fields that have no time derivative their first value."""
_NO_RATES = np.zeros((1, 2))


class UnevenBdf(Multistep):
    """The backward differentiation formula of order 2, with coefficients that follow the ratio of its steps.

    It has one stage, so that each weight of a lumped system meets only its neighbours. Between steps it is a straight
    line, which keeps within the values at its ends.
    """

    MOST_GROWTH = 2.0
    """Of a step over the one before. From 1 + √2 on the formula is unstable."""

    def __init__(self) -> None:
        super().__init__([3, -4, 1], [2], "bdf-2")

    @staticmethod
    def momentum(ratio: float) -> float:
        """The share of the last change that a step, this many times as long, carries on."""
        return ratio**2 / (1 + 2 * ratio)

    @staticmethod
    def formula(dt: float, lags: Sequence[float]) -> StepFormula:
        """Without a step before, it is backward Euler."""
        if len(lags) < 2:
            return formula_of(schemes.radau(1))
        ratio = dt / lags[1]
        momentum = UnevenBdf.momentum(ratio)
        row = np.array([[(1 + ratio) / (1 + 2 * ratio), 1 + momentum, -momentum]])
        return StepFormula(row[:, :1], CONSISTENCY.p[0], row[:, 1:], _NO_RATES, 1, 1)


@lru_cache(maxsize=32)
def formula_of(scheme: Scheme) -> StepFormula:
    if isinstance(scheme, UnevenBdf):
        return scheme.formula(1.0, [0.0, 1.0])
    if isinstance(scheme, Multistep):
        p, q = -scheme.alpha[None, 1:], scheme.beta[None, 1:]
        return StepFormula(scheme.beta[None, :1], np.ones(1), p, q, 1, max(scheme.steps, scheme.order - 1))
    a, c = scheme.a, scheme.c
    powers = np.arange(1, scheme.stages + 1)
    collocates = np.allclose(a @ c[:, None] ** (powers - 1), c[:, None] ** powers / powers, rtol=0, atol=1e-10)
    if not np.allclose(a[-1], scheme.b, rtol=0, atol=1e-14):
        # The new state joins the stages, so that it too is conditioned on the boundary data.
        a, c = np.pad(np.vstack([a, scheme.b]), ((0, 0), (0, 1))), np.append(c, 1.0)
    q = np.zeros((len(c), 1))
    if not a[0].any():
        a, c, q = a[1:, 1:], c[1:], a[1:, :1]
    c = np.append(c[:-1], 1.0)
    if collocates and np.all(np.diff(c, prepend=0) > 0):
        return StepFormula(a, c, np.ones_like(q), q, len(c), 1)
    return StepFormula(a, c, np.ones_like(q), q, 1, int(np.clip(scheme.order - 1, 1, 5)))


@lru_cache(maxsize=32)
def lets_stiff_modes_ring(scheme: Scheme) -> bool:
    return bool(scheme.a_stable and scheme.amplification(-1e9) > 0.5)


def radau_above(order: int) -> RungeKutta:
    """The Radau scheme with the fewest stages whose order exceeds `order`."""
    return schemes.radau(min(order + 1 + order % 2, 39))
