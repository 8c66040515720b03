"""From the runs to a `Result` that says what was chosen and learned."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numgp.arrays import Array
from numgp.inference.diagnostics import effective_sample_size, split_r_hat
from numgp.inference.hmc import Chains
from numgp.inputs.tables import tabulate
from numgp.marching.accuracy import Checked
from numgp.marching.assimilation import Learned
from numgp.marching.givens import Givens, dataset
from numgp.marching.inputs import Inputs
from numgp.posterior.linearised import Ensemble, Marched
from numgp.posterior.result import Result
from numgp.problem.symbols import TIME


def report(
    givens: Givens,
    result: Checked,
    posterior: Marched | Ensemble,
    learned: Learned | None,
    chains: Chains | None,
    end: float,
) -> Result:
    """The solution up to the time `end`, or as far as the run went."""
    task, problem = result.run.task, givens.problem
    central = posterior.central if isinstance(posterior, Ensemble) else posterior
    end = float(min(result.run.log.ends[-1], end))
    times = central.track.ends if central.moments_only else np.append(task.span[0], central.track.ends)
    summary, datasets = _summary(givens, result, posterior, learned), dict(givens.datasets)
    if learned:
        for observed, noise_std in zip(learned.evidence.sets, learned.noise_std, strict=True):
            if observed.text in datasets:
                datasets.setdefault(f"initial {observed.text}", datasets.pop(observed.text))
            datasets[observed.text] = dataset(observed.text, observed.data, noise_std)
    draws, diagnostics = _chains(task.inputs, chains) if chains else ({}, {})
    if result.run.prior and result.run.prior.nuggets.size:
        diagnostics["nuggets"] = result.run.prior.nuggets
    if chains:
        summary["inference"] = (
            f"HMC, {chains.gradients} gradients, R-hat at most {chains.r_hat.max():.3f}, effective sample size at "
            f"least {chains.ess.min():.0f}, {chains.divergences} divergences"
        )
    return Result(
        posterior,
        problem.scope,
        task.system.evolution.fields,
        {**givens.space, TIME: (task.span[0], end)},
        summary,
        datasets,
        {name: tabulate(item, givens.box) for name, item in givens.functions.items() if name in problem.params},
        times[times <= end],
        draws,
        diagnostics,
    )


def _chains(inputs: Inputs, chains: Chains) -> tuple[dict[str, Array], dict[str, Any]]:
    draws = {
        name: process.value(process.mean + chains.draws[:, :, process.latents] @ process.factor[0])
        for name, process in inputs.processes.items()
        if process.quantiles is not None
    }
    return draws, {
        "r_hat": {name: float(split_r_hat(values[..., None])[0]) for name, values in draws.items()},
        "ess": {name: float(effective_sample_size(values[..., None])[0]) for name, values in draws.items()},
        "divergences": chains.divergences,
        "gradients": chains.gradients,
    }


def _summary(givens: Givens, result: Checked, posterior: Marched | Ensemble, learned: Learned | None) -> dict[str, str]:
    task, log = result.run.task, result.run.log
    fields = sum(unknown.measured is not None for unknown in task.system.unknowns)
    taken = [round(sum(item.axis == name for item in givens.problem.conditions) / fields) for name in givens.space]
    sizes = [math.prod(axis.size - count for axis, count in zip(mesh, taken, strict=True)) for mesh in log.meshes]
    kernels = givens.trained | dict(learned.hyper.kernels if learned else {})
    if prior := result.run.prior:
        kernels |= {
            item.name: kernel
            for item, kernel in zip(task.system.unknowns, prior.kernels, strict=True)
            if not item.uniform
        }
    if isinstance(posterior, Ensemble):
        band = f"an ensemble of {posterior.members} runs"
    else:
        band = "frozen coefficients" if task.frozen else "tangent"
        band += " in the parameters" * posterior.bends + ", read as a shift of the fronts" * posterior.shifts
    summary = {
        "scheme": f"{task.scheme.name}, {len(log.steps)} steps of {_range(log.steps, '.3g')}",
        "points": f"{_range(sizes, 'd')} artificial data for each field",
        "kernel": ", ".join(f"{name.strip('()')} {kernel!r}" for name, kernel in kernels.items())
        or "none; the start is exact",
        "band": band,
        "estimated error": "not measured" if math.isnan(result.error) else f"{result.error:.2g} of the spread",
    }
    if learned:
        # Cubic splines with independent unit weights have the variance 0.48, and a cosine the mean square 0.5.
        names = (task.system.unknowns[block].name.strip("()") for block in learned.evidence.blocks)
        stds = (
            math.sqrt(0.48 ** len(givens.space) * (row @ row + row[0] ** 2) / 2) for row in learned.hyper.amplitudes
        )
        summary["model error"] = (
            ", ".join(f"{name} {std:.2g}" for name, std in zip(names, stds, strict=False)) or "none"
        )
    return summary


def _range(values: Array | list[int], style: str) -> str:
    return " to ".join(dict.fromkeys(format(value, style) for value in (min(values), max(values))))
