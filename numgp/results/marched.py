"""The posteriors that `solve` returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from numgp.arrays import Array
from numgp.errors import InputError
from numgp.problem.symbols import TIME, Jet
from numgp.results.epochs import Epoch, draw_chain
from numgp.results.fronts import Shifted, displacements
from numgp.results.posterior import Form, Points, Posterior, standard_normal
from numgp.results.process import Process
from numgp.results.track import Mesh, Segment, Track, groups

Pieces = list[tuple[int, Array, Array]]
"""A factor, epoch by epoch: the epoch, the indices of its points, and their rows in the epoch's ω."""


@dataclass(frozen=True, eq=False)
class Marched(Posterior):
    """One run with its tangent: a Gaussian, or with `shifts` that Gaussian read as a shift of the fronts.

    The difference to the finer `reference` run is one more column of the factor. `processes` are the uncertain inputs,
    and draws are held within the `bounds`. With `moments_only`, just the ends of the segments were kept. `meshes` holds
    the mesh of each segment's artificial data.
    """

    track: Track
    epochs: tuple[Epoch, ...]
    meshes: tuple[Mesh, ...]
    reference: Track | None = None
    processes: Mapping[str, Process] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    shifts: bool = False
    moments_only: bool = False

    def is_gaussian(self, jets: Sequence[Jet]) -> bool:
        return all(
            self.processes[jet.name].quantiles is None
            if jet.name in self.processes
            else not self.shifts and jet.name not in self.bounds
            for jet in jets
        )

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        varies = any(jet.name not in self.processes or TIME in self.processes[jet.name].coordinates for jet in jets)
        if self.moments_only and varies:
            times, kept = np.unique(points[TIME]), self.track.ends
            steps = np.array([segment.step for segment in self.track.segments])
            nearest = self.track.locate(times)
            for time in times[np.abs(kept[nearest] - times) > 1e-6 * steps[nearest]][:1]:
                raise InputError(f"t = {time:g} was not kept. The kept times are in solution.times; name it in keep=.")

    def linear(self, form: Form, points: Points) -> tuple[Array, Pieces]:
        """The mean and the factor of a form, with each scalar as its normal score."""
        mean, rows = np.zeros(len(points[TIME])), defaultdict(list)
        fields = {jet: factor for jet, factor in form.items() if jet.name not in self.processes}
        for segment, chosen, columns in self.track.columns(fields, points):
            epoch = self.epochs[segment.epoch]
            columns = np.pad(columns, ((0, 0), (0, 1 + epoch.ids.size - columns.shape[1])))
            for jet in (jet for jet in form if jet not in fields):
                process = self.processes[jet.name]
                basis, own = (
                    process.basis({name: x[chosen] for name, x in points.items()}, jet.by),
                    process.owns(epoch.ids),
                )
                weights = np.column_stack([process.mean, process.columns(epoch.ids[own])])
                columns[:, np.append(0, own + 1)] += form[jet][chosen, None] * (basis @ weights)
            mean[chosen], factor = epoch.resolve(columns)
            rows[segment.epoch].append((chosen, factor))
        return mean, [(epoch, *map(np.concatenate, zip(*parts, strict=True))) for epoch, parts in rows.items()]  # type: ignore[misc]

    def error(self, form: Form, points: Points) -> Array:
        """The signed estimate of a form's discretisation error."""
        fields = {jet: factor for jet, factor in form.items() if jet.name not in self.processes}
        if self.reference is None or not fields:
            return np.zeros(len(points[TIME]))
        return self.reference.mean(fields, points) - self.track.mean(fields, points)

    def moments(self, forms: Sequence[Form], points: Points) -> tuple[Array, Array]:
        means, variances = np.zeros((2, len(forms), len(points[TIME])))
        for row, form in enumerate(forms):
            means[row], pieces = self.linear(form, points)
            variances[row] = self.error(form, points) ** 2
            for _, chosen, factor in pieces:
                variances[row, chosen] += np.einsum("pr,pr->p", factor, factor)
        return means, variances

    def covariance(self, forms: Sequence[Form], points: Points) -> Array:
        error, by_epoch = np.concatenate([self.error(form, points) for form in forms]), defaultdict(list)
        for row, form in enumerate(forms):
            for epoch, chosen, factor in self.linear(form, points)[1]:
                by_epoch[epoch].append((chosen + row * len(points[TIME]), factor))
        covariance, seen, reach = np.outer(error, error), np.empty(0, int), np.empty((0, 0))
        for number in range(min(by_epoch), max(by_epoch) + 1):
            # `reach` is the covariance of the entries seen so far with this epoch's ω.
            reach = np.pad(reach, ((0, 0), (0, self.epochs[number].ids.size - reach.shape[1])))
            if number in by_epoch:
                chosen, factor = map(np.concatenate, zip(*by_epoch[number], strict=True))
                across = reach @ factor.T
                covariance[np.ix_(chosen, chosen)] += factor @ factor.T
                covariance[np.ix_(seen, chosen)] += across
                covariance[np.ix_(chosen, seen)] += across.T
                seen, reach = np.append(seen, chosen), np.vstack([reach, factor])
            if (link := self.epochs[number].link) is not None:
                reach = reach @ link
        return covariance

    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        omegas, errors = draw_chain(self.epochs, n, seed)
        wanted = with_bounded(jets, self.bounds)
        draws = {
            jet: self.realise(jet, points, omegas) + np.outer(errors, self.error(unit(jet, points), points))
            for jet in wanted
        }
        return within(self.bounds, draws, jets)

    def realise(self, jet: Jet, points: Points, omegas: Sequence[Array]) -> Array:
        """A jet for these latents, without the discretisation error and the bounds; shape (n, p)."""
        if self.shifts and jet.name not in self.processes:
            return self._shifted(jet, points, omegas)
        mean, pieces = self.linear(unit(jet, points), points)
        draws = np.tile(mean, (len(omegas[0]), 1))
        for epoch, chosen, factor in pieces:
            draws[:, chosen] += omegas[epoch] @ factor.T
        return self.processes[jet.name].value(draws) if jet.name in self.processes else draws

    def artificial_points(self, time: float) -> Points:
        mesh = self.meshes[self.track.locate(np.array([time]))[0]]
        grid = np.meshgrid(*(axis.sites if axis.periodic else axis.sites[1:-1] for axis in mesh), indexing="ij")
        return {name: places.ravel() for name, places in zip(self.track.blocks.coordinates, grid, strict=True)}

    def _shifted(self, jet: Jet, points: Points, omegas: Sequence[Array]) -> Array:
        ((_, block, (order,), in_time),) = self.track.blocks.terms(jet)
        (places,) = (points[name] for name in self.track.blocks.coordinates)
        times, labels = np.unique(points[TIME], return_inverse=True)
        draws = np.empty((len(omegas[0]), labels.size))
        for (_, chosen), time, index in zip(groups(labels), times, self.track.locate(times), strict=True):
            segment = self.track.segments[index]
            gap = 1e-3 * segment.step
            nearby = [
                self._shifted_at(
                    segment, time + gap * (k - in_time / 2), block, order, places[chosen], omegas[segment.epoch]
                )
                for k in range(in_time + 1)
            ]
            draws[:, chosen] = np.diff(nearby, in_time, axis=0)[0] / gap**in_time
        return draws

    def _shifted_at(self, segment: Segment, time: float, block: int, order: int, places: Array, omega: Array) -> Array:
        (axis,), columns = segment.mesh, np.column_stack(self.epochs[segment.epoch].resolve(segment.at(time)))
        fields = [columns[part] for part in self.track.blocks.slices(segment.mesh)]
        return Shifted(axis, omega @ displacements(axis, fields).T, places).values(fields[block], omega, order)


@dataclass(frozen=True, eq=False)
class Ensemble(Posterior):
    """Whole nonlinear `runs`, one for each row of input `latents`, about a `central` run that knows their error."""

    central: Marched
    runs: tuple[Track, ...]
    latents: Array

    @property
    def members(self) -> int:
        return len(self.runs)

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        self.central.check(jets, points)

    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        order = np.arange(self.members) if seed is None else np.random.default_rng(seed).permutation(self.members)
        chosen, errors = order[:n], np.random.default_rng(0).permutation(standard_normal(self.members, 1, None))
        draws = {}
        for jet in with_bounded(jets, self.central.bounds):
            if process := self.central.processes.get(jet.name):
                weights = process.mean[:, None] + process.factor @ self.latents[chosen, process.latents].T
                values = process.value((process.basis(points, jet.by) @ weights).T)
            else:
                form = unit(jet, points)
                values = np.array([self.runs[member].mean(form, points) for member in chosen])
                values += errors[chosen] * self.central.error(form, points)
            draws[jet] = values[np.arange(n) % len(chosen)]
        return within(self.central.bounds, draws, jets)

    def artificial_points(self, time: float) -> Points:
        return self.central.artificial_points(time)


def unit(jet: Jet, points: Points) -> Form:
    return {jet: np.ones(len(points[TIME]))}


def with_bounded(jets: Sequence[Jet], bounds: Mapping[str, tuple[float, float]]) -> set[Jet]:
    """The jets, and the bounded fields of which they are derivatives."""
    return {*jets, *(Jet(jet.name) for jet in jets if jet.name in bounds)}


def within(bounds: Mapping[str, tuple[float, float]], draws: Mapping[Jet, Array], jets: Sequence[Jet]) -> Array:
    """Stack the draws of these jets, with each field held at a bound where it would pass it."""
    stacked = np.array([draws[jet] for jet in jets])
    for row, jet in enumerate(jets):
        if jet.name in bounds:
            held = np.clip(draws[Jet(jet.name)], *bounds[jet.name])
            stacked[row] = np.where(held == draws[Jet(jet.name)], stacked[row], 0.0) if jet.by else held
    return stacked
