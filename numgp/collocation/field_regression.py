"""Each field regressed on its own readings, by the regression that `solve` applies to its start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from numgp.arrays import Box
from numgp.collocation.statement import ExpressionReadings, Statement
from numgp.gp.mixture import Mixture
from numgp.gp.readings import Readings, tidy
from numgp.gp.regression import RegressionTask, RobustTask
from numgp.kernels import Kernel
from numgp.posterior.ansatz import Ansatz, Term
from numgp.posterior.fitted import Fitted
from numgp.posterior.prior import Prior

_QUICK = 300  # readings, on which training takes a fraction of a second


def as_readings(readings: ExpressionReadings) -> Readings:
    """Readings of a field itself, in the form that regression takes."""
    points = np.column_stack(list(readings.points.values()))
    return Readings(points, {(0,) * points.shape[1]: 1.0}, readings.values, readings.noise_std)


def quick_task(statement: Statement, name: str, kernels: Sequence[Kernel]) -> RegressionTask:
    """The regression of a field on some of its readings, for a check or a start."""
    own = statement.readings_of(name)
    assert own is not None
    readings = tidy(as_readings(own))
    some = readings.select(np.random.default_rng(0).permutation(len(readings))[:_QUICK])
    return RobustTask([some], np.array([*statement.box.values()]), kernels).first


def independent_fields(box: Box, mixtures: Mapping[str, Mixture]) -> Fitted:
    """The joint posterior of fields that have one each."""
    terms = {name: f"#{index}" for index, name in enumerate(mixtures)}
    ansatz = Ansatz(terms, {term: Term(name, tuple(box)) for name, term in terms.items()})
    return Fitted(Prior(ansatz, mixtures, {}))
