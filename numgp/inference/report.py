"""From a posterior to a `Result` that says what was chosen and learned."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.special

from numgp.arrays import Array
from numgp.engines.base import Engine, Run, Stopped
from numgp.gp.outliers import wild_evidence
from numgp.inference.chains import chain_diagnostics, chain_summary
from numgp.inference.error_prior import LENGTH, MEMORY, PASSING
from numgp.inference.importance import Weighted
from numgp.inference.laplace import CONVINCING, Laplace
from numgp.inference.latent_hmc import Sampled
from numgp.inference.observations import Observed
from numgp.inference.search import mode_shares
from numgp.inputs.forcings import Forcing
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.inputs.measurements import Dataset, dataset
from numgp.inputs.tables import tabulate
from numgp.kernels.persistent import sizes_in_words
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.result import Result
from numgp.posterior.tabulated import with_tabulated_curves
from numgp.problem.dynamics import NOWHERE
from numgp.problem.priors import SCORES
from numgp.problem.symbols import TIME

# As shares of a prior's width: at the first, the readings have told a third as much as the prior. A parameter that is
# wider than the second, and would be narrower by the third if the others were known, lies on a ridge.
_UNMOVED, _WIDE, _TIED = 0.85, 0.3, 3.0
# They give a width to 3%.
_DRAWS = 512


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

    @cached_property
    def model_error(self) -> str:
        """In words, which all experiments share."""
        return _model_error(self.modes[0])

    def forcings(self, experiment: int) -> tuple[Forcing, ...]:
        error = self.laplace and self.laplace.evidence.error
        return error.forcings(experiment, self.modes[0].hyper.sizes) if error else ()

    @property
    def log_evidence(self) -> float | None:
        if not self.modes:
            return None
        weighed = self.weighted and self.weighted.log_evidence
        total = weighed or scipy.special.logsumexp([-mode.score for mode in self.modes])
        pairs = zip(self.sets, self.wild, strict=True)
        return float(total + sum(wild_evidence(item.data.values, mask) for item, mask in pairs))


def report(whole: Engine, experiment: int, answer: Answer, learned: Learned, keep: Array | None) -> Result:
    """The result of one experiment, with what all have taught."""
    engine, numbers = whole.parts[experiment], whole.numbers[experiment]
    dynamics, inputs, posterior = engine.ivp.dynamics, answer.run.inputs, answer.posterior
    if keep is not None:
        posterior = posterior.kept(keep)
    trajectories = posterior.batches if isinstance(posterior, Ensemble) else (posterior.trajectory,)
    start, end = inputs.span[0], float(min(answer.end, *(item.times[-1] for item in trajectories)))
    times, chains = trajectories[0].times, learned.sampled.chains if learned.sampled else None
    draws = {
        name: item.value(item.mean + chains.draws[:, :, numbers[inputs.slice_of(name)]] @ item.factor[0])
        for name, item in inputs.scalars.items()
        if chains and not name.startswith("shared ")
    }
    box = {**dynamics.domain, TIME: (start, end)}
    result = Result(
        replace(posterior, inputs=posterior.inputs.only(dynamics.scope.inputs)),
        dynamics.scope,
        dynamics.fields,
        {name: ends for name, ends in box.items() if name not in dynamics.hidden},
        _summary(engine, answer, learned),
        _datasets(engine.ivp, learned, experiment),
        {name: tabulate(item, inputs.box) for name, item in inputs.functions.items() if name in dynamics.scope.inputs},
        times[(times <= end) & ((times > start) | (keep is None or np.any(keep == start))) & (not dynamics.is_steady)],
        draws,
        chain_diagnostics(chains, draws) if chains else {},
        dynamics.roads,
        hidden=dynamics.hidden,
        log_evidence=learned.log_evidence,
        forcings=learned.forcings(experiment) or engine.ivp.forcings,
    )
    if learned.sets and (undetermined := _undetermined(result, inputs)):
        result = replace(result, summary={**result.summary, "undetermined": undetermined})
    if keep is not None and learned.laplace:
        central = replace(result, posterior=learned.laplace.part(experiment))
        stored = {name: replace(item, residuals=central.residuals_of(item)) for name, item in result.datasets.items()}
        result = replace(result, datasets=stored)
    return with_tabulated_curves(result)


def _undetermined(result: Result, inputs: Inputs) -> str:
    """The parameters that are nearly as uncertain as under their priors, and those that are so only along a ridge."""
    if not (names := list(result.params)):
        return ""
    draws = result.predict(names).sample(_DRAWS).T
    pairs = zip(names, draws, strict=True)
    scores = np.array([np.interp(own, np.asarray(inputs.scalars[name].quantiles), SCORES) for name, own in pairs])
    # The ridge of a sum is straight in the values, and that of a product in their logarithms.
    views = (scores, draws, np.log(np.abs(draws) + 1e-300))
    gains = [np.linalg.pinv(np.nan_to_num(np.atleast_2d(np.corrcoef(view)))).diagonal() for view in views]
    stds = scores.std(axis=1)
    is_tied = (stds > _WIDE) & (np.max(gains, axis=0) > _TIED**2)
    alone, tied = (", ".join(np.array(names)[mask]) for mask in ((stds > _UNMOVED) & ~is_tied, is_tied))
    said = [alone and f"the readings say little of {alone}", tied and f"they fix only a combination of {tied}"]
    return "; ".join(filter(None, said))


def _datasets(ivp: InitialValueProblem, learned: Learned, experiment: int) -> dict[str, Dataset]:
    """Where initial readings and observations share a name, a road's keep it, and a field's give it up."""
    datasets = dict(ivp.datasets)
    for number, (observed, noise_std, wild) in enumerate(
        zip(learned.sets, learned.noise_std, learned.wild, strict=True)
    ):
        if observed.experiment != experiment:
            continue
        name, mode = observed.text, learned.laplace
        if ivp.dynamics.roads and name in ivp.trained:
            name = f"{name} (observed)"
        elif name in datasets:
            datasets.setdefault(f"initial {name}", datasets.pop(name))
        datasets[replace(observed, text=name).name] = replace(
            dataset(observed.text, observed.data, noise_std, wild=wild),
            group=None if observed.number is None else name,
            sensors=mode.evidence.error.sensors(observed, mode.hyper.sizes, mode.passing[number])
            if mode and mode.evidence.error
            else None,
        )
    return datasets


def _summary(engine: Engine, answer: Answer, learned: Learned) -> dict[str, str]:
    laplace, described = learned.laplace, engine.describe(answer.run)
    kernels = {
        **engine.ivp.trained,
        **{name: item.kernel for name, item in (laplace.hyper.kernels if laplace else {}).items()},
    }
    listed = ", ".join(f"{name} {kernel}" for name, kernel in kernels.items())
    error = "not measured" if math.isnan(answer.size) else f"{answer.size:.2g} of the spread"
    if answer.size > (engine.options.rtol or math.inf):
        error += "; rtol is out of reach, and the rest is in the band"
    summary = {
        **described,
        "kernel": described.get("kernel") or listed or "none; the start is exact",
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
        summary["model error"] = learned.model_error
    if engine.ivp.forcings:
        summary["earlier model error"] = "; ".join(f"forcing of {item.name}" for item in engine.ivp.forcings)
    if sampled := learned.sampled:
        summary["inference"] = chain_summary(sampled.chains)
        if sampled.series_error is not None:
            summary["likelihood"] = f"by a series in the inputs, to {sampled.series_error:.2g} in its logarithm"
    return summary


def _model_error(laplace: Laplace) -> str:
    """The sizes of the sources without which the readings would be clearly less likely."""
    error, hyper, found = laplace.evidence.error, laplace.hyper, {}
    # The sources of one name, one for each experiment, have the same sizes and stand or fall together.
    for source in {(item.name, bool(item.clock)): item for item in error.prior.sources}.values() if error else ():
        assert error is not None
        row, sizes = error.prior.row(source), hyper.sizes.copy()
        sizes[row, :MEMORY] -= 20
        text = f"{source.name}, {sizes_in_words(*np.exp(hyper.sizes[row, : LENGTH if source.clock else PASSING]))}"
        found[text] = laplace.evidence.score(replace(hyper, sizes=sizes)) - laplace.score
    for number, (_, memory) in hyper.correlations.items():
        text = f"noise of {laplace.evidence.sets[number].name}, {laplace.passing[number]:.2g} passing in {memory:.2g}"
        without = replace(hyper, correlations={**hyper.correlations, number: (0.0, memory)})
        found[text] = laplace.evidence.score(without) - laplace.score
    least = min(CONVINCING / 2, max(found.values(), default=0))
    return "; ".join(text for text, loss in found.items() if loss >= least) or "none"


def _band(posterior: Linearised | Ensemble) -> str:
    if isinstance(posterior, Ensemble):
        return f"an ensemble of {posterior.runs} runs" if posterior.runs > 1 else "one run, and its error"
    return "tangent" + " in the parameters" * posterior.bends + ", read as a shift of the fronts" * posterior.shifts
