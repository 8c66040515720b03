"""The posteriors that `solve` returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from numgp.arrays import Array, Points
from numgp.errors import InputError
from numgp.posterior.discrepancy import Discrepancy
from numgp.posterior.distribution import MEMBERS, Form, Posterior
from numgp.posterior.fronts import Shifted, displacements
from numgp.posterior.process import InputProcess
from numgp.posterior.spline_trajectory import Mesh, Segment, Track, groups
from numgp.posterior.windows import Epoch, draw_chain, padded
from numgp.problem.symbols import TIME, Jet

Pieces = list[tuple[int, Array, Array]]
"""A factor, epoch by epoch: the epoch, the indices of its points, and their rows in the epoch's ω."""


@dataclass(frozen=True, eq=False)
class Marched(Posterior):
    """One run with its tangent: a Gaussian, or with `shifts` that Gaussian read as a shift of the fronts.

    The difference to the finer `reference` run is one more column of the factor. `processes` are the uncertain inputs,
    and draws are held within the `bounds`. With `moments_only`, just the ends of the segments were kept. `meshes` holds
    the mesh of each segment's artificial data. `discrepancies` are the model error, if observations have shown one.

    With `bends`, the fields are linear in each scalar itself, and not in its normal score.
    """

    track: Track
    epochs: tuple[Epoch, ...]
    meshes: tuple[Mesh, ...]
    reference: Track | None = None
    processes: Mapping[str, InputProcess] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    moments_only: bool = False
    shifts: bool = False
    bends: bool = False
    discrepancies: tuple[Discrepancy, ...] = ()

    def is_gaussian(self, jets: Sequence[Jet]) -> bool:
        return all(
            self.processes[jet.name].quantiles is None
            if jet.name in self.processes
            else not (self.shifts or self.bends or jet.name in self.bounds)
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

    @property
    def members(self) -> int:
        return MEMBERS // 2 if self.shifts else MEMBERS

    @property
    def extra(self) -> int:
        """How many latents there are beside the chain: those that it shares, the model error's own, and the error's."""
        return self.epochs[0].width - self.epochs[0].ids.size + sum(item.free for item in self.discrepancies) + 1

    def linear(self, form: Form, points: Points) -> tuple[Array, Pieces]:
        """The mean and the factor of a form of the run, with each scalar as its normal score."""
        mean, rows = np.zeros(len(points[TIME])), defaultdict(list)
        for segment, chosen, columns in self.track.columns(self._of_fields(form), points):
            epoch = self.epochs[segment.epoch]
            for jet in (jet for jet in form if jet.name in self.processes):
                process, columns = self.processes[jet.name], padded(columns, 1 + epoch.ids.size)
                basis, own = (
                    process.basis({name: x[chosen] for name, x in points.items()}, jet.by),
                    process.owns(epoch.ids),
                )
                weights = np.column_stack([process.mean, process.columns(epoch.ids[own])])
                columns[:, np.append(0, own + 1)] += form[jet][chosen, None] * (basis @ weights)
            mean[chosen], factor = epoch.resolve(columns)
            rows[segment.epoch].append((chosen, factor))
        return mean, [(epoch, *_joined(parts)) for epoch, parts in rows.items()]

    def additions(self, form: Form, points: Points) -> tuple[Array, Array]:
        """What model error and discretisation error add to a form: a mean, and a factor in the `extra` latents."""
        fields, count = self._of_fields(form), len(points[TIME])
        offset, factor = np.zeros(count), np.zeros((count, self.extra))
        start = shared = self.epochs[0].width - self.epochs[0].ids.size
        for item in self.discrepancies:
            added, seen, free = item.at(self.track.blocks, fields, points)
            offset += added
            factor[:, :shared] += seen
            factor[:, start : start + item.free] = free
            start += item.free
        if self.reference is not None and fields:
            factor[:, -1] = self.reference.mean(fields, points) - self.track.mean(fields, points)
        return offset, factor

    def gaussian(self, form: Form, points: Points) -> tuple[Array, Pieces, Array]:
        """The whole of a form: its mean, its factor in the chain's own latents, and that in the `extra` ones."""
        (mean, pieces), (offset, extra) = self.linear(form, points), self.additions(form, points)
        for epoch, chosen, factor in pieces:
            shared = factor[:, self.epochs[epoch].ids.size :]
            extra[chosen, : shared.shape[1]] += shared
        return mean + offset, [(e, chosen, factor[:, : self.epochs[e].ids.size]) for e, chosen, factor in pieces], extra

    def moments(self, forms: Sequence[Form], points: Points) -> tuple[Array, Array]:
        means, variances = np.zeros((2, len(forms), len(points[TIME])))
        for row, form in enumerate(forms):
            means[row], pieces, extra = self.gaussian(form, points)
            variances[row] = np.einsum("pr,pr->p", extra, extra)
            for _, chosen, factor in pieces:
                variances[row, chosen] += np.einsum("pr,pr->p", factor, factor)
        return means, variances

    def covariance(self, forms: Sequence[Form], points: Points) -> Array:
        extras, by_epoch = [], defaultdict(list)
        for row, form in enumerate(forms):
            _, pieces, extra = self.gaussian(form, points)
            extras.append(extra)
            for epoch, chosen, factor in pieces:
                by_epoch[epoch].append((chosen + row * len(points[TIME]), factor))
        extra = np.vstack(extras)
        covariance, seen, reach = extra @ extra.T, np.empty(0, int), np.empty((0, 0))
        for number in range(min(by_epoch), max(by_epoch) + 1):
            # `reach` is the covariance of the entries seen so far with this epoch's ω.
            reach = padded(reach, self.epochs[number].ids.size)
            if number in by_epoch:
                chosen, factor = _joined(by_epoch[number])
                across = reach @ factor.T
                covariance[np.ix_(chosen, chosen)] += factor @ factor.T
                covariance[np.ix_(seen, chosen)] += across
                covariance[np.ix_(chosen, seen)] += across.T
                seen, reach = np.append(seen, chosen), np.vstack([reach, factor])
            if (link := self.epochs[number].link) is not None:
                reach = reach @ link
        return covariance

    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        omegas, extras = draw_chain(self.epochs, self.extra, n, seed)
        if seed is None and self.shifts and len(omegas) == 1:
            # The balanced design is finest along its first variables, so let those be what moves the fronts.
            own = self.epochs[0].ids.size
            factor = self.epochs[0].resolve(self.track.segments[-1].values[:, -1])[1][:, :own]
            directions = np.linalg.svd(factor)[2]
            omegas[0][:, :own] = omegas[0][:, :own] @ (
                directions * np.copysign(1.0, directions.sum(axis=1, keepdims=True))
            )
        draws = {}
        for jet in with_bounded(jets, self.bounds):
            offset, factor = self.additions(unit(jet, points), points)
            draws[jet] = self.realise(jet, points, omegas) + offset + extras @ factor.T
        return within(self.bounds, draws, jets)

    def realise(self, jet: Jet, points: Points, omegas: Sequence[Array]) -> Array:
        """A jet for these latents, without the additions and the bounds; shape (n, p)."""
        if self.bends and jet.name not in self.processes:
            omegas = [self._bent(epoch, omega) for epoch, omega in zip(self.epochs, omegas, strict=True)]
        if self.shifts and jet.name not in self.processes:
            return self._shifted(jet, points, omegas)
        mean, pieces = self.linear(unit(jet, points), points)
        draws = np.tile(mean, (len(omegas[0]), 1))
        for epoch, chosen, factor in pieces:
            draws[:, chosen] += omegas[epoch] @ factor.T
        return self.processes[jet.name].value(draws) if jet.name in self.processes else draws

    @property
    def can_bend(self) -> bool:
        """Whether there are scalars, each with a latent of its own that no observation has mixed with others."""
        scalars = [process for process in self.processes.values() if process.quantiles is not None]
        is_apart = all(process.factor.tolist() == [[1.0]] for process in scalars)
        return bool(scalars) and is_apart and self.epochs[0].root is None

    def _bent(self, epoch: Epoch, omega: Array) -> Array:
        bent = omega.copy()
        for process in (process for process in self.processes.values() if process.quantiles is not None):
            own, centre = process.owns(epoch.ids), process.mean
            bent[:, own] = (process.value(centre + omega[:, own]) - process.value(centre)) / process.value(centre, 1)
        return bent

    def _of_fields(self, form: Form) -> Form:
        return {jet: factor for jet, factor in form.items() if jet.name not in self.processes}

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
    """Whole nonlinear `runs`, about a `central` run, from whose input latents each differs by a row of `latents`.

    That run's additions, which are model error and discretisation error, join each member at its row of `extras`.
    """

    central: Marched
    runs: tuple[Track, ...]
    latents: Array
    extras: Array

    @property
    def members(self) -> int:
        return len(self.runs)

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        self.central.check(jets, points)

    def draw(self, jets: Sequence[Jet], points: Points, n: int, seed: int | None) -> Array:
        order = np.arange(self.members) if seed is None else np.random.default_rng(seed).permutation(self.members)
        chosen = order[:n]
        draws = {}
        for jet in with_bounded(jets, self.central.bounds):
            if process := self.central.processes.get(jet.name):
                weights = process.mean[:, None] + process.factor @ self.latents[chosen, process.latents].T
                values = process.value((process.basis(points, jet.by) @ weights).T)
            else:
                form = unit(jet, points)
                values = np.array([self.runs[member].mean(form, points) for member in chosen])
                offset, factor = self.central.additions(form, points)
                values += offset + self.extras[chosen] @ factor.T
            draws[jet] = values[np.arange(n) % len(chosen)]
        return within(self.central.bounds, draws, jets)

    def artificial_points(self, time: float) -> Points:
        return self.central.artificial_points(time)


def _joined(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    return np.concatenate([chosen for chosen, _ in parts]), np.vstack([factor for _, factor in parts])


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
