"""A fit without collocation points: regression, and then the constraints."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from numgp.arrays import Array
from numgp.collocation.agreement import marginals
from numgp.collocation.constraints import Plan, impose, linked, pointwise_constraints
from numgp.collocation.corrections import band_factor, noise_under_shape
from numgp.collocation.field_regression import as_readings, independent_fields
from numgp.collocation.vectors import on_one_kernel
from numgp.collocation.warping import latent_readings, warp
from numgp.gp.mixture import Mixture
from numgp.gp.readings import tidy
from numgp.gp.regression import RegressionTask
from numgp.gp.shared import VectorReadings
from numgp.kernels import Kernel
from numgp.posterior.ansatz import to_tree
from numgp.posterior.distribution import Posterior
from numgp.posterior.warped import Warped
from numgp.posterior.widened import widen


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
        return _constrain(_fit_vector(plan, plan.regression), plan)
    statement, tasks, mixtures, wild, formulas = plan.statement, {}, {}, {}, {}
    noise_std: dict[str, float] = {}
    for name, robust in plan.regression.items():
        tasks[name], model, mode, (wild[name],) = robust.train()
        mixtures[name] = Mixture.of(model, mode, tasks[name].centre)
    readings = {
        name: tidy(as_readings(each).select(~wild[name])) for name in tasks if (each := statement.readings_of(name))
    }

    def fit_fields() -> PlainFit:
        learned = {name: each.noise_std.item() for name, each in mixtures.items() if len(each.noise_std)}
        kernels = {name: each.kernel for name, each in mixtures.items()}
        return _constrain(
            PlainFit(independent_fields(statement.box, mixtures), kernels, learned | noise_std, wild), plan
        )

    for name, bounds in plan.warps.items():
        box, kernels, formula = tasks[name].box, tasks[name].kernels, warp(name, *bounds, readings[name].values)
        latent, noise_std[name] = latent_readings(readings[name], name, formula, box, kernels)
        mixtures[name], formulas[name] = RegressionTask.of([latent], box, kernels).posterior(), to_tree(formula)
    fit, has_changed = fit_fields(), False
    for name in statement.fields_in(*sum(plan.whole, ())):
        if name in fit.noise_std and (
            larger := noise_under_shape(readings[name], statement, fit.posterior, name, fit.noise_std[name])
        ):
            noisier = replace(readings[name], noise_std=np.full(len(readings[name]), larger))
            mixtures[name] = RegressionTask.of([noisier], tasks[name].box, tasks[name].kernels).posterior()
            noise_std[name], has_changed = larger, True
    fit = fit_fields() if has_changed else fit
    return replace(fit, posterior=Warped(fit.posterior, formulas)) if formulas else fit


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


def _constrain(fit: PlainFit, plan: Plan) -> PlainFit:
    statement, factors = plan.statement, dict[str, float]()
    equations = [each for group in plan.whole + plan.pointwise for each in group if each.is_equation]
    for group in linked(statement, equations):
        factors |= dict.fromkeys(statement.fields_in(*group), band_factor(statement, group, fit.noise_std))
    return replace(fit, posterior=impose(widen(fit.posterior, factors), plan, marginals(fit.posterior)))
