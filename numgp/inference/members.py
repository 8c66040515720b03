"""The members of an ensemble: their latents, their runs, and the posterior that they make."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.special

from numgp import progress
from numgp.arrays import Array
from numgp.engines.base import Engine, Pilot, Run, StepFailure, Stopped
from numgp.errors import InputError
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.discrepancy import Discrepancy, latent_count
from numgp.posterior.distribution import standard_normal
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.windows import chained, input_latents
from numgp.threads import in_parallel

# The fewest draws of the discretisation error from which its quantiles are read. Fewer runs than this repeat.
_ERROR_DRAWS = 64


@dataclass(frozen=True)
class Members:
    """The `runs` at the rows of latents of the `inputs`. If some could not reach the end, `stop` is the earliest."""

    inputs: Inputs
    pilot: Pilot
    runs: Sequence[Run]
    stop: Stopped | None

    def ensemble(
        self, ivp: InitialValueProblem, discrepancies: tuple[Discrepancy, ...] = (), extras: Array | None = None
    ) -> Ensemble:
        """The runs with the error that the pilot has found. `extras` are their latents of the `discrepancies`."""
        count, error = len(self.inputs.nominal), self.pilot.error
        extras = np.empty((count, 0)) if extras is None else extras
        if error is not None:
            extras = np.tile(extras, (math.ceil(_ERROR_DRAWS / count), 1))
            scores = np.random.default_rng(0).permutation(standard_normal(len(extras), error.count, None))
            extras = np.hstack([extras, scores])
        batches = tuple(run.trajectory for run in self.runs)
        return Ensemble(batches, self.inputs, extras, ivp.dynamics.bounds, error, discrepancies)


def prior_latents(ivp: InitialValueProblem, members: int, seed: int) -> Array:
    """Rows of latents from their prior. An earlier ensemble fixes the leading ones, and the number of rows."""
    fixed = np.empty((1, 0)) if ivp.design is None else ivp.design
    if not (count := ivp.inputs.count - fixed.shape[1]):
        return fixed
    rng = np.random.default_rng(seed)
    if len(fixed) == 1:
        return np.hstack([np.repeat(fixed, members, axis=0), _design(members, count, rng)])
    # The earlier rows were Sobol points too, with which these must not line up.
    return np.hstack([fixed, rng.permutation(_design(len(fixed), count, rng))])


def posterior_latents(posterior: Linearised, members: int, seed: int) -> tuple[Array, Array]:
    """Rows of latents from a Gaussian posterior, and the latents of the model error that go with them."""
    rng, (first, *later), inputs = np.random.default_rng(seed), posterior.windows, posterior.inputs
    draws = [_design(members, first.ids.size, rng), *(rng.standard_normal((members, item.ids.size)) for item in later)]
    extras = rng.permutation(standard_normal(members, latent_count(posterior.discrepancies), None))
    omegas = chained(posterior.windows, draws, extras)
    return inputs.nominal + input_latents(posterior.windows, omegas, inputs.count), extras


def _design(members: int, count: int, rng: np.random.Generator) -> Array:
    """Scrambled Sobol points as normal scores, with exact means and variances; the leading ones are uncorrelated."""
    from scipy.stats import qmc

    scores, leading = rng.standard_normal((members, count)), min(count, qmc.Sobol.MAXDIM)
    if leading:
        points = qmc.Sobol(leading, rng=rng).random_base2(math.ceil(math.log2(members)))[:members]
        scores[:, :leading] = scipy.special.ndtri(points.clip(1e-9, 1 - 1e-9))
    scores -= scores.mean(axis=0)
    # Whitening many more columns than this would turn them far enough to spoil their even spread.
    basis, triangle = np.linalg.qr(scores[:, : members // 8])
    scores[:, : members // 8] = basis * np.sign(triangle.diagonal())
    return scores / scores.std(axis=0)


def check_extremes(engine: Engine, inputs: Inputs) -> None:
    """Refuse priors whose extreme members are ill posed."""
    for scores in inputs.scalar_directions @ inputs.nominal.T:
        for row in inputs.nominal[[scores.argmin(), scores.argmax()]]:
            try:
                engine.check(inputs.at(row))
            except InputError as refusal:
                raise InputError(f"For some values that the parameters' priors allow: {refusal}") from None


def run_members(engine: Engine, inputs: Inputs, pilot: Pilot, executor: Executor | None) -> Members:
    """Run the rows of latents that the pilot has left, in fixed batches, so that no number of workers changes them."""
    rows, size = inputs.nominal, pilot.resolution.batch
    firsts = range(sum(run.trajectory.width for run in pilot.runs), len(rows), size)
    tasks = [partial(engine.members, inputs.at(rows[first : first + size]), pilot.resolution) for first in firsts]
    outcomes: list[Run | Stopped] = list(pilot.runs)
    with closing(in_parallel(tasks, executor)) as batches:
        for number, batch in enumerate(batches, start=1):
            outcomes += batch
            progress.advance_to(inputs.span[0] + inputs.duration * number / len(tasks))
    stop = min((item for item in outcomes if isinstance(item, Stopped)), key=lambda item: item.time, default=None)
    runs = [run for item in outcomes if (run := item.run if isinstance(item, Stopped) else item)]
    if stop is not None:
        cause = StepFailure(f"for a draw of the uncertain inputs, {stop.cause}") if len(rows) > 1 else stop.cause
        stop = Stopped(cause, stop.time, None)
        if len(runs) < len(outcomes):
            raise stop
    return Members(inputs, pilot, runs, stop)
