"""Functions of a field with a narrow feature, such as a latent heat. No step and no interval may pass over it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from sympy import Expr

from numgp.arrays import Array
from numgp.engines.base import DEFAULT_RTOL
from numgp.engines.galerkin.crossings import Crossings
from numgp.engines.galerkin.error_scale import ErrorScale
from numgp.engines.galerkin.system import System
from numgp.inputs.formula_survey import merged
from numgp.inputs.latents import Inputs
from numgp.posterior.spline_trajectory import StepPolynomial
from numgp.problem.curves import Lookup
from numgp.problem.features import read_formula
from numgp.problem.survey import Survey
from numgp.problem.symbols import Jet, calls, curved_parts, formulas_in, jets, names
from numgp.splines import along, along_axis

# A feature is narrow if its breaks are closer than this share of a range four times that of the field.
_NARROW = 1 / 24
# Breaks are up to five times as far apart as the feature is wide, and some stage or Gauss point must fall into it.
_PER_GAP = 3
# No step or interval shrinks by more at once.
_MOST = 10.0
# After a sudden start a field rings, but short steps confine that to less than this share of the domain.
_RINGING = 0.01
# Of the range, toward a pole. Its place is known to a few more.
_HALVINGS = 40


class ValueFeatures:
    """The parts of an equation that are formulas of one field, and no polynomials.

    Features `are_met` once a run has come near one, and always if the rate can jump.
    """

    def __init__(self, system: System, inputs: Inputs) -> None:
        self.system, self.formulas = system, _formulas(system, frozenset(inputs.scalars))
        self.are_met, self.crossings = system.has_jumps, Crossings(system, inputs)
        # A scalar that is only a factor or a term moves no feature, so all members can share one survey.
        parts = (part for formulas in self.formulas.values() for item in formulas for part in curved_parts(item))
        placing = set().union(*map(names, parts))
        self.constants = tuple(
            (name, item.value(inputs.weights[name]).item() if name in placing else 1.0)
            for name, item in (inputs.scalars.items() if self.formulas else ())
        )

    def judge(
        self, polynomial: StepPolynomial, scale: ErrorScale, errors: Sequence[Array] | None, is_calm: bool
    ) -> tuple[float, Sequence[Array]]:
        """How many times too long a step is, and the errors of each axis's intervals, raised where one is too wide.

        No field gets past a pole, so a step that does has gone astray, unless it only rings after a sudden start.
        """
        mesh, excess, errors = polynomial.mesh, 0.0, list(errors or ())
        if self.crossings.share_passed(polynomial) > (0 if is_calm else _RINGING):
            self.are_met, excess = True, _MOST
        for name, formulas in self.formulas.items():
            block = self.system.index[name]
            weights = polynomial.values[self.system.blocks.slices(mesh)[block], :, 0]
            low, high = float(weights.min()), float(weights.max())
            # Ranges of powers of two recur from step to step, and so their surveys are made only once.
            unit = 2.0 ** math.ceil(math.log2(max(high - low, scale.spreads[block] / 4, 1e-6 * abs(high), 1e-100)))
            ranking, poles = _ranking(formulas, name, (low // unit - 1) * unit, 4 * unit, self.constants)
            if ranking is None:
                continue
            self.are_met, first, near = True, weights[:, 0], 4 * unit / 2**_HALVINGS
            is_passed = (low + near < poles) & (poles < first.min()) | (first.max() < poles) & (poles < high - near)
            if is_calm and is_passed.any():
                excess = _MOST
            # On average, since a front that holds the feature is seen at every stage however fast it moves.
            tensor = weights.reshape(*(axis.size for axis in mesh), -1)
            passed = np.ptp(np.interp(tensor, *ranking), axis=-1, keepdims=True)
            excess = max(excess, along([axis.integrals[None] for axis in mesh], passed).item())
            for index, axis in enumerate(mesh if errors else ()):
                ranks = np.interp(along_axis(partial(axis.evaluate, x=axis.edges), tensor, index), *ranking)
                # An interval has twice as many points as a step has stages.
                rises = np.abs(np.diff(np.moveaxis(ranks, index, 0), axis=0)).reshape(axis.widths.size, -1).max(1) / 2
                alone = np.sqrt(np.ptp(axis.edges) / axis.widths)
                errors[index] = np.maximum(errors[index], alone * np.minimum(rises, _MOST) ** (axis.degree + 1))
        return min(excess, _MOST), errors


@lru_cache(maxsize=8)
def _formulas(system: System, scalars: frozenset[str]) -> dict[str, frozenset[Expr]]:
    def of(field: Jet) -> frozenset[Expr]:
        pieces = (item for rate in rates for item in formulas_in(rate, lambda jet: jet == field or jet.name in scalars))
        return frozenset(item for item in pieces if field in jets(item) and not _is_unknown(item))

    evolution = system.evolution
    rates = (
        system.sources if system.is_monotone else [evolution.strong(item.rate) for item in evolution.equations.values()]
    )
    found = {name: of(Jet(name)) for name in system.index}
    return {name: formulas for name, formulas in found.items() if formulas}


def _is_unknown(formula: Expr) -> bool:
    return any(item.args[0].curve.is_unknown for item in calls(formula, Lookup))


@lru_cache(maxsize=256)
def _ranking(
    formulas: frozenset[Expr], name: str, low: float, length: float, constants: tuple[tuple[str, float], ...]
) -> tuple[tuple[Array, Array] | None, Array]:
    """Values with how many steps each takes from the lowest, and the poles.

    Only narrow gaps in the middle half of the range count.
    """
    box = {name: (low, low + length)}
    surveys = [read_formula(formula, box, dict(constants), DEFAULT_RTOL)[name] for formula in formulas]
    poles = np.concatenate([item.poles for item in surveys])
    seen = merged([*surveys, *(_towards(pole, low, length) for pole in poles)])
    values, ranks = np.union1d(seen.breaks, seen.jumps), np.zeros(1)
    for marks, narrow in ((seen.breaks, _NARROW * length), (seen.jumps, length / 4)):
        is_inside = (marks[1:] > low + length / 4) & (marks[:-1] < low + 3 * length / 4)
        if (is_narrow := is_inside & (np.diff(marks) < narrow)).any():
            ranks = ranks + np.interp(values, marks, np.append(0, np.cumsum(_PER_GAP * is_narrow)))
    return (values, ranks) if ranks.any() else None, poles


def _towards(pole: float, low: float, length: float) -> Survey:
    """A pole is as narrow as it is near. A field that leapt over that of u/(K + u) would miss the zero before it."""
    breaks = pole + np.outer([-1, 1], length * 2.0 ** -np.arange(_HALVINGS))
    return Survey(np.empty(0), np.unique(np.clip(breaks, low, low + length)))
