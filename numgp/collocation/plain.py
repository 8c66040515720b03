"""A fit without collocation points: regression, and then the constraints."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from numgp.arrays import Array
from numgp.collocation.agreement import marginals
from numgp.collocation.constraints import Plan, impose, linked, pointwise_constraints
from numgp.collocation.field_regression import as_readings, independent_fields
from numgp.collocation.vectors import on_one_kernel, vector_readings
from numgp.collocation.warping import latent_readings, warp
from numgp.gp.mixture import Mixture
from numgp.gp.readings import tidy
from numgp.gp.regression import RegressionTask, RobustTask
from numgp.gp.shared import VectorReadings
from numgp.kernels import Kernel
from numgp.posterior.ansatz import coordinate_values, evaluate, to_tree
from numgp.posterior.distribution import Posterior
from numgp.posterior.warped import Warped
from numgp.problem.symbols import Jet, partial

_MET = (
    0.3  # of the noise across an equation. By chance a quarter of the readings come so close, and not three quarters.
)


@dataclass(frozen=True, eq=False)
class PlainFit:
    """The posterior; by field the trained kernel, the noise where that was learned, and the mask of the outliers; and
    lines for the summary."""

    posterior: Posterior
    kernels: Mapping[str, Kernel]
    noise_std: Mapping[str, float]
    wild: Mapping[str, Array]
    notes: Mapping[str, str] = field(default_factory=dict)


def plain_fit(plan: Plan) -> PlainFit:
    assert plan.regression is not None
    if isinstance(plan.regression, VectorReadings):
        fit = _fit_vector(plan, plan.regression)
        if whole := _noise_before_normalising(plan, fit.noise_std):
            given = replace(plan.regression, noise=np.array([whole[name] for name in plan.statement.fields]))
            fit = replace(_fit_vector(plan, given), noise_std=fit.noise_std)
    else:
        fit = _fit_fields(plan, plan.regression)
    return replace(fit, posterior=impose(fit.posterior, plan, marginals(fit.posterior)))


def _fit_fields(plan: Plan, regressions: Mapping[str, RobustTask]) -> PlainFit:
    statement, tasks, mixtures, wild, formulas = plan.statement, {}, {}, {}, {}
    for name, robust in regressions.items():
        tasks[name], model, mode, (wild[name],) = robust.train()
        mixtures[name] = Mixture.of(model, mode, tasks[name].centre)
    noise_std = {name: each.noise_std.item() for name, each in mixtures.items() if len(each.noise_std)}
    sound = {
        name: tidy(as_readings(each).select(~wild[name])) for name in tasks if (each := statement.readings_of(name))
    }
    for name, whole in _noise_before_normalising(plan, noise_std).items():
        given = replace(sound[name], noise_std=np.full(len(sound[name]), whole))
        mixtures[name] = RegressionTask.of([given], tasks[name].box, tasks[name].kernels).posterior()
    for name, bounds in plan.warps.items():
        box, kernels, formula = tasks[name].box, tasks[name].kernels, warp(name, *bounds, sound[name].values)
        latent, noise_std[name] = latent_readings(sound[name], name, formula, box, kernels)
        mixtures[name], formulas[name] = RegressionTask.of([latent], box, kernels).posterior(), to_tree(formula)
    posterior = independent_fields(statement.box, mixtures)
    kernels_used = {name: each.kernel for name, each in mixtures.items()}
    return PlainFit(Warped(posterior, formulas) if formulas else posterior, kernels_used, noise_std, wild)


def _fit_vector(plan: Plan, readings: VectorReadings) -> PlainFit:
    statement, (group,) = plan.statement, plan.pointwise
    squares = np.mean(readings.values**2, axis=0, where=~np.transpose([each.glaring for each in readings.suspects]))
    has_norm = pointwise_constraints(statement, group, np.sqrt(squares)).has_norm
    # Beside a vector of fixed length, the other fields are one vector too, and so share a unit.
    squares[~has_norm] = squares[~has_norm].sum() if has_norm.any() else squares
    outputs, wild, notes = on_one_kernel(statement, readings, pointwise_constraints(statement, group, np.sqrt(squares)))
    kernels = {name: mixture[0].outputs.kernel for name, mixture in outputs.mixtures.items()}
    return PlainFit(
        outputs,
        kernels,
        {name: outputs.noise_std(name) for name in statement.fields},
        dict(zip(statement.fields, wild, strict=True)),
        notes,
    )


def _noise_before_normalising(plan: Plan, noise_std: Mapping[str, float]) -> dict[str, float]:
    """For readings that already meet m equations in k fields, the noise that they had before they were made to.

    That took away the noise across the equations, which the projection of the draws ignores anyway. The scatter that
    each field shows, `noise_std`, is that of the other k - m directions spread over all k.
    """
    statement, found = plan.statement, dict[str, float]()
    equations = [each for group in plan.whole + plan.pointwise for each in group if each.is_equation]
    for group in linked(statement, equations):
        fields = statement.fields_in(*group)
        readings = vector_readings(statement, fields)
        if readings is None or not np.isnan(readings.noise).all():
            continue
        values = coordinate_values(dict(zip(statement.box, readings.x.T, strict=True)))
        values |= dict(zip(map(Jet, fields), readings.values.T, strict=True))
        noises, met = np.array([noise_std[name] for name in fields]), 0
        for each in group:
            formulas = [each.residual, *(partial(each.residual, Jet(name)) for name in fields)]
            miss, *slopes = evaluate(formulas, values, (len(readings.x),))
            met += np.mean(np.abs(miss) < _MET * np.sqrt(noises**2 @ np.square(slopes))) > 0.75
        if 0 < met < len(fields):
            found |= dict(zip(fields, noises * np.sqrt(len(fields) / (len(fields) - met)), strict=True))
    return found
