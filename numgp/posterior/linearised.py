"""The posterior that is linear in its latent variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dgemm

from numgp.arrays import Array, Points
from numgp.inputs.latents import Inputs
from numgp.posterior.bounds import within
from numgp.posterior.discrepancy import Discrepancy, latent_count, of_fields, summed
from numgp.posterior.discretisation_error import Difference
from numgp.posterior.distribution import MEMBERS, Form, Posterior, standard_normal
from numgp.posterior.fronts import shifted_draws
from numgp.posterior.spline_trajectory import SplineTrajectory
from numgp.posterior.trajectory import Trajectory, unit
from numgp.posterior.windows import LatentWindow, draw_chain, padded
from numgp.problem.symbols import TIME, Jet

Pieces = list[tuple[int, Array, Array]]
"""A factor, window by window: the window, the indices of its points, and their rows in the window's ω."""


@dataclass(frozen=True, eq=False)
class Linearised(Posterior):
    """One run with its derivative: a Gaussian, or with `shifts` that Gaussian read as a shift of the fronts.

    The factor is in the latents of the `windows`, which are deviations from those of the `inputs`. The `error` of the
    discretisation adds more columns to it. Draws are held within the `bounds`. `discrepancies` are the model error,
    if observations have shown one. With `bends`, the fields are linear in each scalar itself, and not in its normal
    score.
    """

    trajectory: Trajectory
    windows: tuple[LatentWindow, ...]
    inputs: Inputs
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    error: Difference | None = None
    discrepancies: tuple[Discrepancy, ...] = ()
    shifts: bool = False
    bends: bool = False

    def is_gaussian(self, jets: Sequence[Jet]) -> bool:
        return all(
            jet.name not in self.inputs.scalars
            if jet.name in self.inputs
            else not (self.shifts or self.bends or jet.name in self.bounds)
            for jet in jets
        )

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        # An input that varies in time shares the latents of the trajectory's windows.
        if any(jet.name not in self.inputs or TIME in self.inputs.coordinates(jet.name) for jet in jets):
            self.trajectory.check(jets, points)

    def kept(self, times: Array) -> Linearised:
        if self.trajectory.kept_only:
            has_more = not np.isin(self.trajectory.times[:-1], times).all()
            return replace(self, trajectory=self.trajectory.kept(times)) if has_more else self
        if self.error is None:
            return replace(self, trajectory=self.trajectory.kept(times))
        error = self.error.kept(times)
        return replace(self, trajectory=error.run, error=error)

    def slope_of(self, jet: Jet) -> float | None:
        if jet.name not in self.inputs.scalars:
            return None
        points = {name: np.array(ends[1:]) for name, ends in self.inputs.box.items()}
        (mean,), (variance,) = self.moments([unit(jet, points)], points)
        scores = mean + np.sqrt(variance) * standard_normal(MEMBERS, 1, None)[:, 0]
        return float(self.inputs.scalars[jet.name].value(scores).std() / (scores.std() or 1.0))

    def for_means(self) -> Linearised:
        return replace(self, error=None) if self.bounds and self.error else self

    @property
    def members(self) -> int:
        """The few latents of an error alone need fewer draws."""
        if not (self.inputs.count or self.discrepancies):
            return MEMBERS // 4 if self.error else 2
        return MEMBERS // 2 if self.shifts else MEMBERS

    @property
    def extra(self) -> int:
        """How many latents there are beside the chain: the model error's, and then the discretisation's."""
        return latent_count(self.discrepancies) + (self.error.count if self.error else 1)

    def linear(self, form: Form, points: Points) -> tuple[Array, Pieces]:
        """The mean and the factor of a form of the run, with each scalar as its normal score."""
        mean, rows, inputs = np.zeros(len(points[TIME])), defaultdict(list), self.inputs
        for number, chosen, columns in self.trajectory.columns(self._of_fields(form), points):
            window = self.windows[number]
            for jet in (jet for jet in form if jet.name in inputs):
                columns, own = padded(columns, 1 + window.ids.size), inputs.owns(jet.name, window.ids)
                basis = inputs.random[jet.name].basis({name: x[chosen] for name, x in points.items()}, jet.by)
                weights = np.column_stack([inputs.weights[jet.name], inputs.columns(jet.name, window.ids[own])])
                columns[:, np.append(0, own + 1)] += form[jet][chosen, None] * (basis @ weights)
            mean[chosen], factor = window.resolve(columns)
            rows[number].append((chosen, factor))
        return mean, [(number, *_joined(parts)) for number, parts in rows.items()]

    def additions(self, form: Form, points: Points) -> tuple[Array, Array]:
        """What model error and discretisation error add to a form: a mean, and a factor in the `extra` latents."""
        fields, own = self._of_fields(form), {jet: item for jet, item in form.items() if jet.name not in self.inputs}
        offset, factor = summed(self.discrepancies, self.trajectory.blocks, own, points)
        error = np.zeros((offset.size, self.extra - factor.shape[1]))
        if self.error and fields:
            error = self.error.at(fields, points)
        return offset, np.column_stack([factor, error])

    def gaussian(self, form: Form, points: Points) -> tuple[Array, Pieces, Array]:
        """The whole of a form: its mean, its factor in the chain's own latents, and that in the `extra` ones."""
        (mean, pieces), (offset, extra) = self.linear(form, points), self.additions(form, points)
        for window, chosen, factor in pieces:
            shared = factor[:, self.windows[window].ids.size :]
            extra[chosen, : shared.shape[1]] += shared
        own = [(window, chosen, factor[:, : self.windows[window].ids.size]) for window, chosen, factor in pieces]
        return mean + offset, own, extra

    def moments(self, forms: Sequence[Form], points: Points) -> tuple[Array, Array]:
        means, variances = np.zeros((2, len(forms), len(points[TIME])))
        for row, form in enumerate(forms):
            means[row], pieces, extra = self.gaussian(form, points)
            variances[row] = np.einsum("pr,pr->p", extra, extra)
            for _, chosen, factor in pieces:
                variances[row, chosen] += np.einsum("pr,pr->p", factor, factor)
        return means, variances

    def covariance(self, forms: Sequence[Form], points: Points) -> Array:
        extras, by_window = [], defaultdict(list)
        for row, form in enumerate(forms):
            _, pieces, extra = self.gaussian(form, points)
            extras.append(extra)
            for window, chosen, factor in pieces:
                by_window[window].append((chosen + row * len(points[TIME]), factor))
        extra = np.vstack(extras)
        covariance, seen, reach = extra @ extra.T, np.empty(0, int), np.empty((0, 0))
        for number in range(min(by_window), max(by_window) + 1):
            # `reach` is the covariance of the entries seen so far with this window's ω.
            reach = padded(reach, self.windows[number].ids.size)
            if number in by_window:
                chosen, factor = _joined(by_window[number])
                across = reach @ factor.T
                covariance[np.ix_(chosen, chosen)] += factor @ factor.T
                covariance[np.ix_(seen, chosen)] += across
                covariance[np.ix_(chosen, seen)] += across.T
                seen, reach = np.append(seen, chosen), np.vstack([reach, factor])
            if (link := self.windows[number].link) is not None:
                reach = reach @ link
        return covariance

    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        omegas, extras = draw_chain(self.windows, self.extra, n, seed)
        if seed is None and self.shifts and len(omegas) == 1:
            own = len(self._principal_directions)
            omegas[0][:, :own] = omegas[0][:, :own] @ self._principal_directions

        def drawn(jet: Jet) -> Array:
            offset, factor = self.additions(unit(jet, points), points)
            columns, latents = np.column_stack([offset, factor]), np.column_stack([np.ones(n), extras])
            # In place, since fresh memory for a second array of draws costs more than the product.
            return dgemm(1, columns, latents.T, 1, self.realise(jet, points, omegas).T, overwrite_c=True).T

        return within(self.bounds, drawn, jets)

    @cached_property
    def _principal_directions(self) -> Array:
        """The balanced design is finest along its first variables. This rotation lets those move the fronts."""
        directions = np.linalg.svd(np.vstack(self.last_factors()[1]))[2]
        return directions * np.copysign(1.0, directions.sum(axis=1, keepdims=True))

    def last_factors(self) -> tuple[int, list[Array]]:
        """The window of the end, and the factor of each block's weights there in that window's own latents."""
        number, blocks = self.trajectory.last_columns()
        window = self.windows[number]
        return number, [window.resolve(columns)[1][:, : window.ids.size] for columns in blocks]

    def realise(self, jet: Jet, points: Points, omegas: Sequence[Array]) -> Array:
        """A jet for these latents, without the additions and the bounds; shape (n, p)."""
        if self.bends and jet.name not in self.inputs:
            omegas = [self._bent(window, omega) for window, omega in zip(self.windows, omegas, strict=True)]
        if self.shifts and self._of_fields(unit(jet, points)):
            assert isinstance(self.trajectory, SplineTrajectory)
            return shifted_draws(self.trajectory, self.windows, jet, points, omegas)
        mean, pieces = self.linear(unit(jet, points), points)
        by_point = np.empty((mean.size, len(omegas[0])))
        for window, chosen, factor in pieces:
            by_point[chosen] = factor @ omegas[window].T
        draws = np.add(by_point.T, mean, order="C")
        return self.inputs.random[jet.name].value(draws) if jet.name in self.inputs else draws

    @property
    def can_shift(self) -> bool:
        return isinstance(self.trajectory, SplineTrajectory) and len(self.trajectory.blocks.coordinates) == 1

    @property
    def can_bend(self) -> bool:
        """Whether there are scalars, each with a latent of its own that no observation has mixed with others."""
        is_apart = all(item.factor.tolist() == [[1.0]] for item in self.inputs.scalars.values())
        return bool(self.inputs.scalars) and is_apart and self.windows[0].root is None

    def _bent(self, window: LatentWindow, omega: Array) -> Array:
        bent = omega.copy()
        for name, item in self.inputs.scalars.items():
            own, centre = self.inputs.owns(name, window.ids), self.inputs.weights[name]
            bent[:, own] = (item.value(centre + omega[:, own]) - item.value(centre)) / item.value(centre, 1)
        return bent

    def _of_fields(self, form: Form) -> Form:
        return {jet: factor for jet, factor in of_fields(form).items() if jet.name not in self.inputs}

    def breaks(self, axis: str, time: float) -> Array:
        return self.trajectory.breaks(axis, time)

    def artificial_points(self, time: float) -> Points:
        return self.trajectory.artificial_points(time)


def _joined(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    return np.concatenate([chosen for chosen, _ in parts]), np.vstack([factor for _, factor in parts])
