"""From a posterior to a `Result` that says what was chosen and learned."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import Engine, Run, Stopped
from numgp.inference.chains import chain_diagnostics, chain_summary
from numgp.inference.importance import Weighted
from numgp.inference.laplace import Laplace
from numgp.inference.latent_hmc import Sampled
from numgp.inference.model_error import model_error_sizes
from numgp.inference.observations import Observed
from numgp.inference.search import mode_shares
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.measurements import Dataset, dataset
from numgp.inputs.tables import tabulate
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.result import Result
from numgp.posterior.tabulated import with_tabulated_curves
from numgp.problem.dynamics import NOWHERE
from numgp.problem.symbols import TIME


@dataclass(frozen=True)
class Answer:
    """A `posterior` up to the time `end`, one `run` of it, and the `size` of its error relative to the spread.

    `stop` tells of the members that did not reach the end of the run.
    """

    posterior: Linearised | Ensemble
    run: Run
    size: float = math.nan
    end: float = math.inf
    stop: Stopped | None = None


@dataclass(frozen=True)
class Learned:
    """What observations have told: the noise and the `wild` readings of their `sets`, and the `modes`, heaviest first.

    Where Laplace's approximation about one mode is not the answer, members were `weighted` or `sampled`.
    """

    sets: Sequence[Observed] = ()
    noise_std: Sequence[float] = ()
    wild: Sequence[Array] = ()
    modes: Sequence[Laplace] = ()
    weighted: Weighted | None = None
    sampled: Sampled | None = None

    @property
    def laplace(self) -> Laplace | None:
        return self.modes[0] if self.modes else None


def report(engine: Engine, answer: Answer, learned: Learned, keep: Array | None) -> Result:
    dynamics, inputs, posterior = engine.ivp.dynamics, answer.run.inputs, answer.posterior
    if keep is not None:
        posterior = posterior.kept(keep)
    trajectories = posterior.batches if isinstance(posterior, Ensemble) else (posterior.trajectory,)
    start, end = inputs.span[0], float(min(answer.end, *(item.times[-1] for item in trajectories)))
    times, chains = trajectories[0].times, learned.sampled.chains if learned.sampled else None
    draws = {
        name: item.value(item.mean + chains.draws[:, :, inputs.slice_of(name)] @ item.factor[0])
        for name, item in inputs.scalars.items()
        if chains
    }
    box = {**dynamics.domain, TIME: (start, end)}
    result = Result(
        replace(posterior, inputs=posterior.inputs.only(dynamics.scope.inputs)),
        dynamics.scope,
        dynamics.fields,
        {name: ends for name, ends in box.items() if name not in dynamics.hidden},
        _summary(engine, answer, learned),
        _datasets(engine.ivp, learned),
        {name: tabulate(item, inputs.box) for name, item in inputs.functions.items() if name in dynamics.scope.inputs},
        times[(times <= end) & ((times > start) | (keep is None or np.any(keep == start))) & (not dynamics.is_steady)],
        draws,
        chain_diagnostics(chains, draws) if chains else {},
        dynamics.roads,
        hidden=dynamics.hidden,
    )
    return with_tabulated_curves(result)


def _datasets(ivp: InitialValueProblem, learned: Learned) -> dict[str, Dataset]:
    """Where initial readings and observations share a name, a road's keep it, and a field's give it up."""
    datasets = dict(ivp.datasets)
    for observed, noise_std, wild in zip(learned.sets, learned.noise_std, learned.wild, strict=True):
        name = observed.text
        if ivp.dynamics.roads and name in ivp.trained:
            name = f"{name} (observed)"
        elif name in datasets:
            datasets.setdefault(f"initial {name}", datasets.pop(name))
        datasets[name] = dataset(observed.text, observed.data, noise_std, wild=wild)
    return datasets


def _summary(engine: Engine, answer: Answer, learned: Learned) -> dict[str, str]:
    laplace, described = learned.laplace, engine.describe(answer.run)
    kernels = {**engine.ivp.trained, **(laplace.hyper.kernels if laplace else {})}
    error = "not measured" if math.isnan(answer.size) else f"{answer.size:.2g} of the spread"
    if answer.size > (engine.options.rtol or math.inf):
        error += "; rtol is out of reach, and the rest is in the band"
    summary = {
        **described,
        "kernel": described.get("kernel") or _listed(kernels, "") or "none; the start is exact",
        "band": described.get("band") or _band(answer.posterior),
        "estimated error": error,
    }
    if NOWHERE in engine.ivp.dynamics.hidden:
        del summary["points"]
    if answer.stop and math.isinf(answer.end):
        summary["left out"] = f"the runs that stopped, the first at t = {answer.stop.time:.6g}: {answer.stop.cause}"
    if len(learned.modes) > 1:
        shares = ", ".join(f"{share:.2g}" for share in mode_shares(learned.modes))
        alone = "; the band is that of the first alone" * isinstance(answer.posterior, Linearised)
        summary["modes"] = f"{len(learned.modes)}, with the shares {shares}{alone}"
    if weighted := learned.weighted:
        summary["inference"] = (
            f"importance weights on {weighted.draws} runs, effective sample size {weighted.effective:.0f}, "
            + ("no large weight" if weighted.shape is None else f"Pareto shape {weighted.shape:.2f}")
        )
    if laplace:
        summary["model error"] = _listed(model_error_sizes(laplace.evidence, laplace.hyper), ".2g") or "none"
    if sampled := learned.sampled:
        summary["inference"] = chain_summary(sampled.chains)
        if sampled.series_error is not None:
            summary["likelihood"] = f"by a series in the inputs, to {sampled.series_error:.2g} in its logarithm"
    return summary


def _band(posterior: Linearised | Ensemble) -> str:
    if isinstance(posterior, Ensemble):
        return f"an ensemble of {posterior.runs} runs" if posterior.runs > 1 else "one run, and its error"
    return "tangent" + " in the parameters" * posterior.bends + ", read as a shift of the fronts" * posterior.shifts


def _listed(values: Mapping[str, object], style: str) -> str:
    return ", ".join(f"{name} {value:{style}}" for name, value in values.items())
