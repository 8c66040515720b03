"""The posterior that is a set of whole runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from numgp.arrays import Array, Points
from numgp.inputs.latents import Inputs
from numgp.posterior.bounds import within
from numgp.posterior.discrepancy import Discrepancy, latent_count, of_fields, summed
from numgp.posterior.discretisation_error import DiscretisationError
from numgp.posterior.distribution import Posterior
from numgp.posterior.trajectory import Trajectory, member_values, unit
from numgp.problem.symbols import TIME, Jet


@dataclass(frozen=True, eq=False)
class Ensemble(Posterior):
    """One run for each row of the latents of the `inputs`. The runs are the columns of the `batches`.

    A member is a run with a row of `extras`: the latents of the `discrepancies`, and then those of the `error`. If
    there are more rows than runs, the runs repeat. Draws are held within the `bounds`.
    """

    batches: tuple[Trajectory, ...]
    inputs: Inputs
    extras: Array
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    error: DiscretisationError | None = None
    discrepancies: tuple[Discrepancy, ...] = ()

    @property
    def members(self) -> int:
        return len(self.extras)

    @property
    def runs(self) -> int:
        return len(self.inputs.nominal)

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        if any(jet.name not in self.inputs for jet in jets):
            self.batches[0].check(jets, points)

    def kept(self, times: Array) -> Ensemble:
        batches = tuple(batch if batch.kept_only else batch.kept(times) for batch in self.batches)
        return replace(self, batches=batches, error=self.error and self.error.kept(times))

    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        order = np.arange(self.members) if seed is None else np.random.default_rng(seed).permutation(self.members)
        chosen = order[:n]
        return within(self.bounds, lambda jet: self._values(jet, points, chosen), jets)[:, np.arange(n) % chosen.size]

    def for_means(self) -> Ensemble:
        if self.error is None or (self.error.is_linear and not self.bounds):
            return self
        return replace(self, error=None, extras=self.extras[: self.runs])

    def breaks(self, axis: str, time: float) -> Array:
        return self.batches[0].breaks(axis, time)

    def artificial_points(self, time: float) -> Points:
        return self.batches[0].artificial_points(time)

    def _values(self, jet: Jet, points: Points, chosen: Array) -> Array:
        runs, extras = chosen % self.runs, self.extras[chosen]
        if jet.name in self.inputs:
            return self.inputs.at(self.inputs.nominal[runs]).at_points(jet, points)
        shared = latent_count(self.discrepancies)
        if not of_fields(unit(jet, points)):
            values = np.zeros((runs.size, len(points[TIME])))
        elif self.error is None:
            values = member_values(self.batches, runs, jet, points)
        else:
            values = self.error.draw(self.batches, runs, jet, points, extras[:, shared:])
        if self.discrepancies:
            offset, factor = summed(self.discrepancies, self.batches[0].blocks, unit(jet, points), points)
            values += offset + extras[:, :shared] @ factor.T
        return values
