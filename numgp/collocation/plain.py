"""A fit without collocation points: regression, and then the constraints."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from numgp.arrays import Array
from numgp.collocation.agreement import marginals
from numgp.collocation.constraints import Plan, impose, linked, pointwise_constraints
from numgp.collocation.field_regression import Function, joint
from numgp.collocation.vectors import on_one_kernel, vector_readings
from numgp.collocation.warping import latent_readings, warp
from numgp.gp.readings import tidy
from numgp.gp.shared import VectorReadings
from numgp.gp.task import RegressionTask
from numgp.gp.trained import noises, robust, train
from numgp.kernels import Kernel
from numgp.posterior.ansatz import coordinate_values, evaluate, to_tree
from numgp.posterior.distribution import Posterior
from numgp.posterior.warped import Warped
from numgp.problem.symbols import Jet, partial

# Of the noise across an equation. By chance a quarter of the readings come so close, and not three quarters.
_MET = 0.3


@dataclass(frozen=True, eq=False)
class PlainFit:
    """The posterior; by field the trained kernel, the noise where that was learned, and the mask of the outliers; and
    lines for the summary."""

    posterior: Posterior
    kernels: Mapping[str, Kernel]
    noise_std: Mapping[str, float | Array]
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
        fit = _fit_functions(plan, plan.regression)
    return replace(fit, posterior=impose(fit.posterior, plan, marginals(fit.posterior)))


def _fit_functions(plan: Plan, functions: Sequence[Function]) -> PlainFit:
    statement, box = plan.statement, np.array([*plan.statement.box.values()])
    trained, sound, wild, noise_std, formulas = {}, {}, {}, {}, {}
    for function in functions:
        sets = function.readings(statement)
        task_of = functools.partial(RegressionTask.of, box=box, family=function.family, slopes=function.has_slopes)
        found = robust(sets, task_of)
        trained[function.name] = found.model
        for name, one, mask, noise in zip(function.fields, sets, found.wild, noises(sets, found), strict=True):
            sound[name], wild[name], noise_std[name] = tidy(one.select(~mask)), mask, noise
    families = {function.name: function.family for function in functions}
    for name, whole in _noise_before_normalising(plan, noise_std).items():
        given = replace(sound[name], noise_std=np.full(len(sound[name]), whole))
        trained[name] = train(RegressionTask.of([given], box, families[name]))
    for name, bounds in plan.warps.items():
        formula = warp(name, *bounds, sound[name].values)
        latent, noise_std[name] = latent_readings(sound[name], name, formula, box, families[name])
        trained[name], formulas[name] = train(RegressionTask.of([latent], box, families[name])), to_tree(formula)
    posterior = joint(statement.box, functions, [each.posterior() for each in trained.values()])
    notes = {
        f"other kernels of {name}": "; ".join(f"{kernel!r} ({weight:.0%})" for kernel, weight in each.rivals)
        for name, each in trained.items()
        if each.rivals
    }
    kernels = {name: each.kernel for name, each in trained.items()}
    return PlainFit(Warped(posterior, formulas) if formulas else posterior, kernels, noise_std, wild, notes)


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


def _noise_before_normalising(plan: Plan, noise_std: Mapping[str, float | Array]) -> dict[str, float]:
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
        stds, met = np.sqrt([np.mean(np.square(noise_std[name])) for name in fields]), 0
        for each in group:
            formulas = [each.residual, *(partial(each.residual, Jet(name)) for name in fields)]
            miss, *slopes = evaluate(formulas, values, (len(readings.x),))
            met += np.mean(np.abs(miss) < _MET * np.sqrt(stds**2 @ np.square(slopes))) > 0.75
        if 0 < met < len(fields):
            found |= dict(zip(fields, stds * np.sqrt(len(fields) / (len(fields) - met)), strict=True))
    return found
