"""A fit as a result, with the lines that say what was chosen and learned."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from numgp.arrays import Array
from numgp.collocation.field_regression import in_order
from numgp.collocation.plain import PlainFit
from numgp.collocation.refinement import Outcome
from numgp.collocation.statement import Statement
from numgp.gp.outliers import wild_evidence
from numgp.inputs.measurements import Sensors, dataset
from numgp.kernels import Kernel
from numgp.posterior.distribution import Posterior
from numgp.posterior.result import Result
from numgp.problem.data import Data
from numgp.problem.symbols import Jet


def plain_result(fit: PlainFit, statement: Statement, data: Mapping[str, Data]) -> Result:
    learned = {
        each.text: in_order(fit.noise_std[each.expression.name], each.rows.argsort()) for each in statement.readings
    }
    wild = {each.text: fit.wild[each.expression.name][each.rows.argsort()] for each in statement.readings}
    return _result(statement, fit.posterior, data, learned, wild, {"kernel": _kernel_line(fit.kernels), **fit.notes})


def collocation_result(
    outcome: Outcome,
    data: Mapping[str, Data],
    wild: Mapping[str, Array],
    inference: str,
    condensed: Mapping[str, float | Array] | None = None,
) -> Result:
    """Readings that were `condensed` to fewer rows have learned their noise by themselves, and give no evidence."""
    collocation, statement = outcome.collocation, outcome.collocation.statement
    learned = {**outcome.estimate.setting.noise_std, **(condensed or {})}
    fitted = outcome.posterior
    fitted = replace(fitted, prior=replace(fitted.prior, ansatz=collocation.construction.final))
    processes = {name: each for name, each in fitted.prior.processes.items() if name not in outcome.model.forcings}
    summary = {"inference": inference, "kernel": _kernel_line({name: each.kernel for name, each in processes.items()})}
    if collocation.needs_points:
        summary["points"] = str(outcome.points)
    if outcome.change is not None:
        summary["change at the last doubling"] = f"{outcome.change:.1e}"
    if reference := outcome.reference:
        summary["error of the points"] = f"measured against {reference.points}" if outcome.settled else "unknown"
    if collocation.symmetries:
        exact = any(len(processes[name].box) < len(statement.box) for name in statement.fields if name in processes)
        summary["symmetry"] = "exact, in canonical coordinates" if exact else "by collocation"
    if slack := [f"{name} within {std:.2g}" for name, std in learned.items() if name not in data]:
        summary["sides that are not smooth"] = ", ".join(slack)
    solution = _result(statement, fitted, data, learned, wild, summary | outcome.notes)
    datasets, evidence = dict(solution.datasets), None
    for text, error in collocation.offsets.items():
        # The posterior knows the error of any sensor, old or new.
        datasets[text] = replace(datasets[text], sensors=Sensors(Jet(error.name), {}, 0.0, 0.0))
    if statement.has_noise and not condensed:
        evidence = outcome.log_evidence + sum(wild_evidence(data[text].values, mask) for text, mask in wild.items())
    return replace(
        solution,
        datasets=datasets,
        tables=fitted.prior.tables,
        chains=outcome.chains,
        diagnostics=outcome.diagnostics,
        log_evidence=evidence,
    )


def _result(
    statement: Statement,
    posterior: Posterior,
    data: Mapping[str, Data],
    learned: Mapping[str, float | Array],
    wild: Mapping[str, Array],
    summary: Mapping[str, str],
) -> Result:
    datasets = {text: dataset(text, each, learned.get(text, 0.0), wild=wild.get(text)) for text, each in data.items()}
    box = statement.box if statement.bounded else dict.fromkeys(statement.box, (-math.inf, math.inf))
    scope = replace(statement.scope, coordinates=tuple(box))
    return Result(posterior, scope, statement.fields, box, summary, datasets)


def _kernel_line(kernels: Mapping[str, Kernel]) -> str:
    users: dict[str, list[str]] = {}
    for name, kernel in kernels.items():
        users.setdefault(repr(kernel), []).append(name)
    return "; ".join(f"{', '.join(names)} {kernel}" for kernel, names in users.items())
