"""Narrow features in a formula that mixes a field with others, or with place and time.

No range of one value can be surveyed for them. But a formula bends sharply only where some part of it passes through
zero, as s does in s/(K*b + s). So it is evaluated there, on the way from each stage of a step to the next.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.galerkin.system import System
from numgp.inputs.latents import Inputs
from numgp.posterior.spline_trajectory import StepPolynomial
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, Magnitude, calls, curved_parts, jets, names
from numgp.splines import along

# The stages show a feature once they reach within this share of the formula's size.
_SHOWN = 0.25
# A formula may be 0/0 at the zero itself, so it is evaluated this share of the part's terms beside it.
_BESIDE = 1e-9
# Between two stages a part is nearly linear, so each of these gains several digits.
_SECANTS = 4


class Crossings:
    """Follows one run. A spline's weight stands for the field at its site."""

    def __init__(self, system: System, inputs: Inputs) -> None:
        self.system, self.inputs = system, inputs
        known = frozenset(name for item in system.integrands for name in names(item) if name in inputs)
        self.programs = _programs(system, known, frozenset(inputs.scalars))
        self.jets = list(dict.fromkeys(jet for program in self.programs for jet in program.inputs))
        self.sizes = [np.zeros(len(item.outputs)) for item in self.programs]

    def passed(self, polynomial: StepPolynomial) -> float:
        """The share of the domain in which a step has passed over a feature."""
        if not self.programs:
            return 0.0
        mesh, values = polynomial.mesh, self._values(polynomial)
        is_passed = np.zeros(values.shape[1], bool)
        for program, sizes in zip(self.programs, self.sizes, strict=True):
            own = values[[self.jets.index(jet) for jet in program.inputs]]
            is_passed[_sites_passed(program, own, sizes)] = True
        if not is_passed.any():
            return 0.0
        shares = [axis.integrals[None] for axis in mesh]
        return along(shares, is_passed.reshape(*(axis.size for axis in mesh), 1) * 1.0).item()

    def _values(self, polynomial: StepPolynomial) -> Array:
        """Shape (jets, sites, stages)."""
        mesh, index = polynomial.mesh, self.system.index
        axes = np.ix_(*(axis.sites for axis in mesh), polynomial.start + polynomial.step * polynomial.nodes)
        points, shape = dict(zip((*self.system.evolution.space, TIME), axes, strict=True)), np.broadcast(*axes).shape
        parts = self.system.blocks.slices(mesh)
        return np.array(
            [
                polynomial.values[parts[index[jet.name]], :, 0]
                if jet.name in index
                else np.broadcast_to(self.inputs.at_points(jet, points), shape).reshape(-1, shape[-1])
                for jet in self.jets
            ]
        )


def _sites_passed(program: Program, values: Array, sizes: Array) -> Array:
    """The program gives a formula, then its parts, then the size of their terms. `sizes` are their largest so far."""

    def evaluate(states: Array) -> Array:
        return np.array(program(dict(zip(program.inputs, states, strict=True))))

    found = evaluate(values)
    # Only the start of a trial is certain to belong to the run.
    np.fmax(sizes, np.fmax.reduce(np.abs(found[:, :, 0]), axis=1), out=sizes)
    count = len(found) // 2
    parts, beside = found[1 : 1 + count], _BESIDE * sizes[1 + count :, None, None]
    part, site, stage = np.nonzero((parts[..., :-1] * parts[..., 1:] < 0) & (np.abs(np.diff(parts)) > 2 * beside))
    if not site.size:
        return site
    start, way = values[:, site, stage], np.diff(values)[:, site, stage]
    shares = np.array([[0.0], [1.0]]).repeat(site.size, axis=1)
    gaps = parts[part, site, stage + np.array([[0], [1]])] - beside[part, 0, 0]
    for _ in range(_SECANTS):
        change = np.nan_to_num(gaps[1] * (shares[1] - shares[0]) / (gaps[1] - gaps[0]), posinf=0, neginf=0)
        shares = np.array([shares[1], np.clip(shares[1] - change, 0, 1)])
        there = evaluate(start + shares[1] * way)
        gaps = np.array([gaps[1], there[1 + part, np.arange(site.size)] - beside[part, 0, 0]])
        if (np.abs(gaps[1]) < beside[part, 0, 0] / 2).all():
            break
    ends = found[0, site, stage + np.array([[0], [1]])]
    unseen = np.maximum(ends.min(axis=0) - there[0], there[0] - ends.max(axis=0))
    return site[np.isfinite(unseen) & (unseen > _SHOWN * max(sizes[0], np.abs(found[0]).max()))]


def formulas_in(expression: Expr, is_allowed: Callable[[Jet], bool]) -> Iterator[Expr]:
    """The largest pieces that are no polynomials and hold only allowed jets."""
    if not curved_parts(expression):
        return
    if all(map(is_allowed, jets(expression))):
        yield expression
        return
    own = [item for item in expression.args if all(map(is_allowed, jets(item)))]
    joined = [expression.func(*own)] if expression.is_Mul or expression.is_Add else own
    for item in (*joined, *(item for item in expression.args if item not in own)):
        yield from formulas_in(item, is_allowed)


@lru_cache(maxsize=8)
def _programs(system: System, known: frozenset[str], scalars: frozenset[str]) -> list[Program]:
    def is_allowed(jet: Jet) -> bool:
        return jet.name in known or (jet.name in system.index and not jet.by)

    def has_field(expression: Expr) -> bool:
        return bool(names(expression) & system.index.keys())

    rates = (system.evolution.strong(item.rate) for item in system.evolution.equations.values())
    pieces = (piece for rate in rates for piece in formulas_in(rate, is_allowed))
    programs = []
    for term in dict.fromkeys(term for piece in pieces for term in sympy.Add.make_args(piece)):
        if mixed := [item for item in curved_parts(term) if has_field(item) and len(names(item) - scalars) > 1]:
            # At the zero of a denominator, even a harmless formula such as u*v/(u + v) is infinite.
            denominators = {item.base for item in calls(term, sympy.Pow) if item.exp.is_negative}
            inner = calls(term, sympy.Add).union(*(calls(item, sympy.Symbol) for item in mixed)) - denominators
            parts = sorted(filter(has_field, inner), key=str)
            sizes = [sympy.Add(*map(Magnitude, sympy.Add.make_args(item))) for item in parts]
            programs.append(Program([term, *parts, *sizes]))
    return programs
