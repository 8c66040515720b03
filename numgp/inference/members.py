"""The members of an ensemble: their latents, their runs, and the posterior that they make."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.special

from numgp import progress
from numgp.arrays import Array
from numgp.engines.base import Engine, Pilot, Resolution, Run, StepFailure, Stopped
from numgp.errors import InputError
from numgp.inference.observations import Observed, member_readings
from numgp.inputs.initial_value_problem import InitialValueProblem
from numgp.inputs.latents import Inputs
from numgp.posterior.discrepancy import Discrepancy, latent_count
from numgp.posterior.discretisation_error import bounds_with
from numgp.posterior.distribution import standard_normal
from numgp.posterior.ensemble import Ensemble
from numgp.posterior.linearised import Linearised
from numgp.posterior.windows import chained, input_latents
from numgp.threads import in_parallel

# The fewest draws of the discretisation error from which its quantiles are read. Fewer runs than this repeat.
_ERROR_DRAWS = 64
# Members that stop are left out while they are fewer than this share. No end of a 95% interval is then among them.
_RARE = 0.01
# Where the readings rule out more than this share of the draws, those are no draws of the posterior.
_IMPOSSIBLE = 0.25
# The most typical of so many designs counts a rare event with under half the error of any one of them.
_DESIGNS = 8


@dataclass(frozen=True)
class Members:
    """The `outcomes` at the rows of latents of the `inputs`: a run for one row or several, or a stop for one."""

    inputs: Inputs
    pilot: Pilot
    outcomes: Sequence[Run | Stopped]

    @property
    def stops(self) -> list[Stopped]:
        return [item for item in self.outcomes if isinstance(item, Stopped)]

    @property
    def stop(self) -> Stopped | None:
        """The earliest, in words that say how many there are."""
        first, count = min(self.stops, key=lambda item: item.time, default=None), len(self.inputs.nominal)
        if first is None or count == 1:
            return first and Stopped(first.cause, first.time, None)
        cause = StepFailure(f"for {len(self.stops)} of {count} draws of the uncertain inputs, {first.cause}")
        return Stopped(cause, first.time, None)

    @property
    def runs(self) -> list[Run]:
        """As far as each has come. A stop before the first step is raised."""
        runs = [run for item in self.outcomes if (run := item.run if isinstance(item, Stopped) else item)]
        if len(runs) < len(self.outcomes):
            assert self.stop is not None
            raise self.stop
        return runs

    def without_rare_stops(self, read_until: float = -math.inf) -> tuple[Members, Array]:
        """The members that reach the end, if nearly all do, and else all; and the mask of their rows.

        One that stops before the time of the last readings cannot have given them, and counts against no forecast.
        """
        widths = [1 if isinstance(item, Stopped) else item.trajectory.width for item in self.outcomes]
        is_whole = np.repeat([isinstance(item, Run) for item in self.outcomes], widths)
        late = sum(stop.time >= read_until for stop in self.stops)
        if late >= _RARE * is_whole.size or is_whole.mean() <= 1 - _IMPOSSIBLE:
            return self, np.ones_like(is_whole)
        whole = [item for item in self.outcomes if isinstance(item, Run)]
        return Members(self.inputs.at(self.inputs.nominal[is_whole]), self.pilot, whole), is_whole

    def part(self, engine: Engine, experiment: int) -> Members:
        outcomes = [item.parts[experiment] if isinstance(item, Run) else item for item in self.outcomes]
        pilot = self.pilot.parts[experiment if self.pilot.each else 0]
        return Members(engine.inputs_of(self.inputs)[experiment], pilot, outcomes)

    def ensembles(self, engine: Engine) -> list[Ensemble]:
        return [self.part(engine, number).ensemble(part.ivp) for number, part in enumerate(engine.parts)]

    def readings(self, engine: Engine, sets: Sequence[Observed]) -> Array:
        """What each run would read, without the error of its discretisation."""
        return member_readings(sets, replace(self, pilot=Pilot(self.pilot.resolution)).ensembles(engine))

    def residuals(self, engine: Engine, sets: Sequence[Observed]) -> Array:
        return np.concatenate([item.targets for item in sets]) - self.readings(engine, sets)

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
        return Ensemble(batches, self.inputs, extras, bounds_with(error, ivp.dynamics.bounds), error, discrepancies)


def prior_latents(ivp: InitialValueProblem, members: int, seed: int) -> Array:
    """Rows of latents from their prior. An earlier ensemble fixes the leading ones, and the number of rows."""
    fixed = np.empty((1, 0)) if ivp.design is None else ivp.design
    if not (count := ivp.inputs.count - fixed.shape[1]):
        return fixed
    rng = np.random.default_rng(seed)
    if len(fixed) == 1:
        return np.hstack([np.repeat(fixed, members, axis=0), normal_design(members, count, rng)])
    # The earlier rows were Sobol points too, with which these must not line up.
    return np.hstack([fixed, rng.permutation(normal_design(len(fixed), count, rng))])


def posterior_latents(
    posterior: Linearised, members: int, seed: int, choose: Callable[[list[list[Array]]], int] | None = None
) -> tuple[Array, Array]:
    """Rows of latents from a Gaussian posterior, and the latents of the model error that go with them.

    `choose` picks one of several designs, each given by its draws of the windows.
    """
    rng, (first, *later), inputs = np.random.default_rng(seed), posterior.windows, posterior.inputs
    designs, extras = [], []
    for _ in range(_DESIGNS if choose else 1):
        draws = [
            normal_design(members, first.ids.size, rng),
            *(rng.permutation(standard_normal(members, item.ids.size, None)) for item in later),
        ]
        extras.append(rng.permutation(standard_normal(members, latent_count(posterior.discrepancies), None)))
        designs.append(chained(posterior.windows, draws, extras[-1]))
    best = choose(designs) if choose else 0
    return inputs.nominal + input_latents(posterior.windows, designs[best], inputs.count), extras[best]


def normal_design(members: int, count: int, rng: np.random.Generator) -> Array:
    """Scrambled Sobol points as normal scores, with exact means and variances; the leading ones are uncorrelated."""
    from scipy.stats import qmc

    scores, leading = rng.standard_normal((members, count)), min(count, qmc.Sobol.MAXDIM)
    if leading:
        points = qmc.Sobol(leading, rng=rng).random_base2(math.ceil(math.log2(members)))[:members]
        scores[:, :leading] = scipy.special.ndtri(points.clip(1e-9, 1 - 1e-9))
    if members < 8:
        return scores
    scores -= scores.mean(axis=0)
    # Whitening many more columns than this would turn them far enough to spoil their even spread.
    basis, triangle = np.linalg.qr(scores[:, : members // 8])
    scores[:, : members // 8] = basis * np.sign(triangle.diagonal())
    return scores / scores.std(axis=0)


def apportioned(shares: Array, total: int) -> Array:
    """Whole numbers with this total, of which every running sum is the nearest to that of the shares."""
    return np.diff(np.round(total * np.cumsum(shares) / shares.sum()), prepend=0).astype(int)


def even_picks(rows: Array, weights: Array, count: int) -> Array:
    """Rows in proportion to their weights. Taken in order along the widest direction, they are evenly spread."""
    centred = rows - weights @ rows
    order = np.argsort(rows @ np.linalg.eigh(centred.T * weights @ centred)[1][:, -1])
    return order.repeat(apportioned(weights[order], count))


def check_extremes(engine: Engine, inputs: Inputs) -> None:
    """Refuse priors whose extreme members are ill posed."""
    for row in inputs.extreme_rows if inputs.scalars else ():
        try:
            engine.check(inputs.at(row))
        except InputError as refusal:
            raise InputError(f"For some values that the parameters' priors allow: {refusal}") from None


def run_members(engine: Engine, inputs: Inputs, pilot: Pilot, executor: Executor | None) -> Members:
    """Run the rows of latents that the pilot has left, in fixed batches, so that no number of workers changes them."""
    rows, size = inputs.nominal, pilot.resolution.batch
    firsts = range(sum(run.trajectory.width for run in pilot.runs), len(rows), size)
    tasks = [partial(_batch, engine, inputs.at(rows[first : first + size]), pilot.resolution) for first in firsts]
    outcomes: list[Run | Stopped] = list(pilot.runs)
    with closing(in_parallel(tasks, executor)) as batches:
        for number, batch in enumerate(batches, start=1):
            outcomes += batch
            progress.advance(tasks, progress.at_share(number / len(tasks)))
    return Members(inputs, pilot, outcomes)


def _batch(engine: Engine, inputs: Inputs, resolution: Resolution) -> list[Run | Stopped]:
    """Where members advance as one, the first to stop stops all. They are then run again singly."""
    outcomes = engine.members(inputs, resolution)
    if len(outcomes) == len(inputs.nominal) or not any(isinstance(item, Stopped) for item in outcomes):
        return outcomes
    return [item for row in inputs.nominal for item in engine.members(inputs.at(row[None]), resolution)]
