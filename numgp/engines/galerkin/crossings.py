"""Narrow features in a formula that mixes a field with others, with gradients, or with place and time, or is on a side.

No range of one value can be surveyed for them. But a formula bends sharply only where some part of it passes through
zero, as s does in s/(K*b + s). So it is evaluated there, and where a part dips past zero between two stages of a step.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import sympy
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.galerkin.grid.grid_space import spline_integrals
from numgp.engines.galerkin.system import Region, System
from numgp.inputs.latents import Inputs
from numgp.posterior.spline_trajectory import StepPolynomial, lagrange
from numgp.problem.features import SHOWN
from numgp.problem.program import Program
from numgp.problem.symbols import TIME, Jet, Larger, Less, Magnitude, Sign, calls, curved_parts, formulas_in, jets
from numgp.splines import along

# A formula may be 0/0 at the zero itself, so it is evaluated this share of the part's terms beside it.
_BESIDE = 1e-9
# Between two stages a part is nearly linear, so each of these gains several digits.
_SECANTS = 4
# A dip by less than this share of a part's size is within the error of a step. So many times find all deeper ones.
_SHALLOW, _SHARES = 1e-5, np.linspace(0, 1, 129)
_SWITCHES = (Less, Sign, Larger, Magnitude)


@dataclass(frozen=True)
class Formula:
    """The `program` gives the formula, then its parts, then the size of their terms.

    One of a single value `is_shared`: a front that holds its feature shows it at some site, and need not at each.
    """

    program: Program
    region: Region
    is_shared: bool


class Crossings:
    """Follows one run, and the largest `sizes` of what each program gives."""

    def __init__(self, system: System, inputs: Inputs) -> None:
        self.system, self.inputs = system, inputs
        known = frozenset(name for name in system.used_names if name in inputs)
        self.formulas = _formulas(system, known, frozenset(inputs.scalars))
        self.sizes = [np.zeros(len(item.program.outputs)) for item in self.formulas]

    def share_passed(self, polynomial: StepPolynomial) -> float:
        """The largest share of its region in which a step has passed over the feature of a formula."""
        if not self.formulas:
            return 0.0
        mesh, worst = polynomial.mesh, 0.0
        at_sites = {jet: self._values(polynomial, jet) for jet in {j for f in self.formulas for j in f.program.inputs}}
        between = _between(tuple(polynomial.nodes.tolist()))
        for formula, sizes in zip(self.formulas, self.sizes, strict=True):
            place = tuple(slice(None) if end is None else -end for end in formula.region)
            values = np.array([at_sites[jet][place].reshape(-1, len(between)) for jet in formula.program.inputs])
            if (sites := _sites_passed(formula, values, between, sizes)).size:
                axes = [axis for axis, end in zip(mesh, formula.region, strict=True) if end is None]
                worst = max(worst, spline_integrals(axes)[np.unique(sites)].sum())
        return worst

    def _values(self, polynomial: StepPolynomial, jet: Jet) -> Array:
        """Shape (*sites, stages). A spline's weight stands for the field at its site."""
        mesh, system = polynomial.mesh, self.system
        shape = (*(axis.size for axis in mesh), polynomial.nodes.size)
        if jet.name not in system.index:
            axes = np.ix_(*(axis.sites for axis in mesh), polynomial.start + polynomial.step * polynomial.nodes)
            points = dict(zip((*system.evolution.space, TIME), axes, strict=True))
            return np.broadcast_to(self.inputs.at_points(jet, points), shape)
        weights = polynomial.values[system.blocks.slices(mesh)[system.index[jet.name]], :, 0].reshape(shape)
        if not jet.by:
            return weights
        pairs = zip(mesh, jet.orders(system.evolution.space), strict=True)
        return along([partial(axis.evaluate, x=axis.sites, order=order) for axis, order in pairs], weights)


@lru_cache(maxsize=16)
def _between(nodes: tuple[float, ...]) -> Array:
    """Shape (stages, times). All steps of a Runge–Kutta scheme have the same nodes."""
    return lagrange(np.array(nodes), _SHARES).T


def _sites_passed(formula: Formula, values: Array, between: Array, sizes: Array) -> Array:
    """`values` (jets, sites, stages) are those of its inputs, which `between` takes to many times of the step."""

    def evaluate(states: Array) -> Array:
        return np.array(formula.program(dict(zip(formula.program.inputs, states, strict=True))))

    found = evaluate(values)
    # Only the start of a trial is certain to belong to the run.
    np.fmax(sizes, np.fmax.reduce(np.abs(found[:, :, 0]), axis=1), out=sizes)
    count = len(found) // 2
    parts, of_parts, of_terms = found[1 : 1 + count], sizes[1 : 1 + count], sizes[1 + count :]
    crossed = _zeros(lambda states: evaluate(states)[1:], parts, values, _BESIDE * of_terms)
    dipped = _dips(parts, values, between, _SHALLOW * of_parts + _BESIDE * of_terms)
    if not (sites := np.append(crossed[0], dipped[0])).size:
        return sites
    there = evaluate(np.hstack([crossed[1], dipped[1]]))[0]
    seen = found[0].reshape(1, -1) if formula.is_shared else found[0, sites]
    unseen = np.maximum(seen.min(axis=1) - there, there - seen.max(axis=1))
    return sites[np.isfinite(unseen) & (unseen > SHOWN * max(sizes[0], np.abs(found[0]).max()))]


def _zeros(evaluate: Callable[[Array], Array], parts: Array, values: Array, beside: Array) -> tuple[Array, Array]:
    """The sites at which a part changes its sign from a stage to the next, and the states just `beside` its zero."""
    is_crossed = (parts[..., :-1] * parts[..., 1:] < 0) & (np.abs(np.diff(parts)) > 2 * beside[:, None, None])
    part, site, stage = np.nonzero(is_crossed)
    states = start = values[:, site, stage]
    way, ends = values[:, site, stage + 1] - start, np.array([[0], [1]])
    shares, gaps = ends * np.ones(site.size), parts[part, site, stage + ends] - beside[part]
    for _ in range(_SECANTS):
        if (np.abs(gaps[1]) < beside[part] / 2).all():
            break
        change = np.nan_to_num(gaps[1] * (shares[1] - shares[0]) / (gaps[1] - gaps[0]), posinf=0, neginf=0)
        shares = np.array([shares[1], np.clip(shares[1] - change, 0, 1)])
        states = start + shares[1] * way
        gaps = np.array([gaps[1], evaluate(states)[part, np.arange(site.size)] - beside[part]])
    return site, states


def _dips(parts: Array, values: Array, between: Array, depth: Array) -> tuple[Array, Array]:
    """The sites at which a part has one sign at all stages and the other between, and the states at its deepest."""
    low, high = parts.min(axis=2), parts.max(axis=2)
    # Between its stages, a polynomial that error control accepts stays within their range of them.
    part, site = np.nonzero((low * high > 0) & (np.minimum(np.abs(low), np.abs(high)) < high - low))
    heights = np.sign(low[part, site, None]) * parts[part, site] @ between
    is_deep = heights.min(axis=1) < -depth[part]
    site, time = site[is_deep], heights[is_deep].argmin(axis=1)
    return site, np.einsum("jsn,ns->js", values[:, site], between[:, time])


@lru_cache(maxsize=8)
def _formulas(system: System, known: frozenset[str], scalars: frozenset[str]) -> list[Formula]:
    formulas = []
    for item in () if system.is_monotone else (*system.rate.items, *system.constraints.items):
        bent = {jet for part in curved_parts(item.integrand) for jet in jets(part)}
        allowed = {
            jet
            for jet in jets(item.integrand)
            if jet.name in known or (jet.name in system.index and (jet in bent or not jet.by))
        }
        pieces = formulas_in(item.integrand, allowed.__contains__)
        for term in (term for piece in pieces for term in sympy.Add.make_args(piece)):
            curved = [part for part in curved_parts(term) if not system.is_known(part)]
            held = [[jet for jet in jets(part) if jet.name not in scalars] for part in curved]
            is_inside, is_shared = set(item.region) == {None}, all(len(own) == 1 for own in held)
            # The survey of a field's values has these, unless a switch is only touched.
            is_surveyed = is_inside and is_shared and not any(own[0].by for own in held)
            if curved and (calls(term, _SWITCHES) or not is_surveyed):
                parts = sorted((part for part in _parts(term, curved) if not system.is_known(part)), key=str)
                sizes = [sympy.Add(*map(Magnitude, sympy.Add.make_args(part))) for part in parts]
                formulas.append(Formula(Program([term, *parts, *sizes]), item.region, is_shared))
    return formulas


def _parts(term: Expr, curved: list[Expr]) -> frozenset[Expr]:
    """Those at whose zeros it may bend sharply. A switch is looked at from both sides."""
    inner = calls(term, sympy.Add).union(*(calls(item, sympy.Symbol) for item in curved))
    # At the zero of a denominator, even a harmless formula such as u*v/(u + v) is infinite.
    denominators = {item.base for item in calls(term, sympy.Pow) if item.exp.is_negative}
    margins = [item.args[0] - sympy.Add(*item.args[1:]) for item in calls(term, _SWITCHES)]
    crests = [item.fdiff() for item in calls(term, (sympy.sin, sympy.cos))]
    return (inner - denominators).union(margins, (-item for item in margins), crests)
