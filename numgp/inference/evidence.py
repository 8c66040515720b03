"""The observations under a run that is linearised in its latents: their marginal likelihood, and the posterior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from numgp.arrays import Array
from numgp.engines.base import Run
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.kalman import Filter, kalman_filter, smooth
from numgp.gp.training import cholesky, whiten
from numgp.inference.observations import Comparison, Observed, compare, linearised
from numgp.inputs.unknown_functions import kernel_factor
from numgp.kernels import Kernel
from numgp.posterior.discrepancy import Discrepancy, features, spline_pairs
from numgp.posterior.linearised import Linearised
from numgp.posterior.trajectory import Mesh
from numgp.posterior.windows import LatentWindow
from numgp.problem.symbols import TIME
from numgp.splines import Axis


@dataclass(frozen=True)
class ErrorSplines:
    """The splines of the model error, in space and in time."""

    mesh: Mesh
    clock: Axis


@dataclass(frozen=True)
class Hyperparameters:
    """What the marginal likelihood decides.

    `noise` is a factor on each set's `noise_units`, and `kernels` are those of the unknown functions. A model error has
    `splines`, and for each observed block a row of `spectra`: offset, level, corner and slope. `prior` is that of
    the kernels' parameters and then the spectra.
    """

    noise: Array
    kernels: Mapping[str, Kernel]
    prior: Hyperprior
    splines: ErrorSplines | None = None
    spectra: Array = field(default_factory=lambda: np.empty((0, 4)))

    @cached_property
    def amplitudes(self) -> Array:
        """level (1 + (j / corner)²)^(-slope / 2) for cosine j, as of a Matérn process, and the offset at j = 0."""
        offset, level, corner, slope = self.spectra.T[:, :, None]
        waves = np.arange(self.splines.clock.size if self.splines else 0)
        return np.hypot(offset * (waves == 0), level * (1 + (waves / corner) ** 2) ** (-slope / 2))


class Evidence:
    """y - h = H (z - z₀) + Φ g + noise, where z ~ N(0, I) are the latents and g the weights of the model error."""

    def __init__(
        self, sets: Sequence[Observed], run: Run, comparisons: Sequence[Comparison], splines: ErrorSplines | None
    ) -> None:
        self.sets, self.run, self.comparisons, self.splines = sets, run, comparisons, splines
        self.links = [window.link for window in run.windows]
        self.blocks = observed_blocks(sets, run)
        self.units = [noise_units(observed) for observed in sets]
        self.seen, self.features = self._model_error_features()
        self._filters: dict[object, tuple[Filter, Array]] = {}

    def at(self, run: Run) -> Evidence:
        """The same observations and model error, under another run."""
        return Evidence(self.sets, run, compare(self.sets, run), self.splines)

    def _model_error_features(self) -> tuple[list[tuple[Array, Array]], list[Array]]:
        """For each block the seen and the unseen combinations in space, and for each set Φ."""
        seen, columns = [], [[np.empty((len(unit), 0))] for unit in self.units]
        for block in self.blocks if self.splines else ():
            assert self.splines is not None
            layout, mesh, clock = self.run.trajectory.blocks, self.splines.mesh, self.splines.clock
            pairs = [
                [(term, spline_pairs(layout, block, mesh, clock, term.form, term.points)) for term in comparison.terms]
                for comparison in self.comparisons
            ]
            grams = (space.T @ space for terms in pairs for _, own in terms for space, _ in own)
            strengths, directions = np.linalg.eigh(sum(gram / (gram.max() or 1.0) for gram in grams))
            is_seen = strengths > 1e-12 * strengths[-1]
            seen.append((directions[:, is_seen], directions[:, ~is_seen]))
            for parts, terms in zip(columns, pairs, strict=True):
                each = (
                    term.gathered(features(own, seen[-1][0], len(term.points[TIME]), clock.size)) for term, own in terms
                )
                parts.append(np.sum(list(each), axis=0))
        return seen, [np.hstack(parts) for parts in columns]

    @cached_property
    def prior_means(self) -> list[Array]:
        """-z₀, in the latents of each window."""
        inputs, means = self.run.inputs, [np.empty(0)]
        nominal = np.append(inputs.nominal, 0.0)
        for window, link in zip(self.run.windows, [np.empty((0, 0)), *self.links], strict=False):
            assert link is not None
            means.append(np.append(means[-1] @ link, -nominal[window.ids[link.shape[1] :]]))
        return means[1:]

    @cached_property
    def _sums(self) -> list[tuple[dict[int, tuple[Array, Array]], Array]]:
        """For each set, in units of its noise, with Y = [Φ, y - h + H z₀]: HᵀH and HᵀY by window, and YᵀY."""
        sums = []
        for comparison, phi, unit in zip(self.comparisons, self.features, self.units, strict=True):
            columns, by_window = np.column_stack([phi, comparison.residuals]) / unit[:, None], {}
            for window, (chosen, rows) in comparison.rows.items():
                rows = rows / unit[chosen, None]
                columns[chosen, -1] -= rows @ self.prior_means[window]
                by_window[window] = rows.T @ rows, rows.T @ columns[chosen]
            sums.append((by_window, columns.T @ columns))
        return sums

    def _filter(self, hyper: Hyperparameters) -> tuple[Filter, Array]:
        """The filter, and YᵀΣ⁻¹Y."""
        key = (hyper.noise.tobytes(), *(kernel.parameters.tobytes() for kernel in hyper.kernels.values()))
        if key not in self._filters:
            windows, width = self.run.windows, self.features[0].shape[1] + 1
            grams = [np.zeros((window.ids.size,) * 2) for window in windows]
            loads, total = [np.zeros((window.ids.size, width)) for window in windows], np.zeros((width, width))
            for (by_window, square), noise in zip(self._sums, hyper.noise, strict=True):
                total += square / noise**2
                for window, (gram, load) in by_window.items():
                    grams[window] += gram / noise**2
                    loads[window] += load / noise**2
            first_root = np.eye(windows[0].ids.size)
            for name, kernel in hyper.kernels.items():
                item, own = self.run.inputs.random[name], self.run.inputs.owns(name, windows[0].ids)
                first_root[np.ix_(own, own)] = whiten(item.factor, kernel_factor(kernel, item.axes))
            result = kalman_filter(first_root, self.links, grams, loads)
            self._filters = {**dict(list(self._filters.items())[-4:]), key: (result, total - result.explained)}
        return self._filters[key]

    def prior_scales(self, hyper: Hyperparameters) -> Array:
        """The prior standard deviation of each entry of g."""
        if not self.seen:
            return np.empty(0)
        return hyper.amplitudes.repeat([seen.shape[1] for seen, _ in self.seen], axis=0).ravel()

    def _weights(self, hyper: Hyperparameters, square: Array) -> tuple[Array, Array, float]:
        """From YᵀΣ⁻¹Y: the Cholesky factor of the precision of g / scales, its whitened mean, and the misfit left."""
        scales = self.prior_scales(hyper)
        if not scales.size:
            return np.empty((0, 0)), np.empty(0), float(square[-1, -1])
        lower = cholesky(np.eye(scales.size) + scales[:, None] * square[:-1, :-1] * scales)
        white = whiten(lower, scales * square[:-1, -1])
        return lower, white, float(square[-1, -1] - white @ white)

    def least_misfit(self, hyper: Hyperparameters) -> float:
        """The least of |z|² + |g / scales|² + χ² under the linearisation."""
        return self._weights(hyper, self._filter(hyper)[1])[2]

    def score(self, hyper: Hyperparameters) -> float:
        """The negative log marginal likelihood, up to a constant."""
        result, square = self._filter(hyper)
        lower, _, misfit = self._weights(hyper, square)
        noise = np.log(hyper.noise) @ [len(unit) for unit in self.units]
        return float(max(misfit, 0) / 2 + result.log_determinant / 2 + np.log(lower.diagonal()).sum() + noise)

    def whitened(self, hyper: Hyperparameters, residuals: Sequence[Array]) -> Array:
        """[Φ, residuals] of all sets, in units of the noise."""
        parts = zip(self.features, residuals, self.units, hyper.noise, strict=True)
        return np.vstack(
            [np.column_stack([phi, values]) / (noise * unit[:, None]) for phi, values, unit, noise in parts]
        )

    def noise(self, hyper: Hyperparameters) -> Array:
        """Of each reading, with the sets side by side."""
        return np.concatenate([factor * unit for factor, unit in zip(hyper.noise, self.units, strict=True)])

    def unexplained(self, hyper: Hyperparameters, white: Array) -> Array:
        """What the likeliest model error leaves of columns of residuals (readings, k), all in units of the noise."""
        if not self.seen:
            return white
        phi, lower = self._scaled_features(hyper)
        return white - phi @ scipy.linalg.cho_solve((lower, True), phi.T @ white, check_finite=False)

    def suited_extras(self, hyper: Hyperparameters, residuals: Array, extras: Array) -> Array:
        """From independent `extras`, those under which each member has a model error that suits its own residuals."""
        if not self.seen:
            return extras
        (phi, lower), found = self._scaled_features(hyper), self.posterior(hyper, linearised(self.run)).discrepancies
        white = whiten(lower, phi.T @ (residuals / self.noise(hyper)).T) + extras[:, : len(lower)].T
        weights = self.prior_scales(hyper)[:, None] * scipy.linalg.solve_triangular(lower.T, white)
        centre, root = (np.concatenate([getattr(item, name) for item in found]) for name in ("mean", "root"))
        return np.hstack([scipy.linalg.solve_triangular(root, weights - centre[:, None]).T, extras[:, len(lower) :]])

    def _scaled_features(self, hyper: Hyperparameters) -> tuple[Array, Array]:
        """Φ for standard weights and in units of the noise, and the Cholesky factor of their precision given z."""
        phi = np.vstack(self.features) * self.prior_scales(hyper) / self.noise(hyper)[:, None]
        return phi, cholesky(np.eye(phi.shape[1]) + phi.T @ phi)

    def posterior(self, hyper: Hyperparameters, prior: Linearised) -> Linearised:
        result, square = self._filter(hyper)
        lower, white, _ = self._weights(hyper, square)
        root = (
            self.prior_scales(hyper)[:, None] * scipy.linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
        )
        mean, windows = root @ white, []
        for window, centre, (means, own, link) in zip(
            self.run.windows, self.prior_means, smooth(result.stages), strict=True
        ):
            shift = centre + means[:, -1] - means[:, :-1] @ mean
            windows.append(LatentWindow(window.ids, link, shift, np.hstack([own, -means[:, :-1] @ root])))
        discrepancies, start = [], 0
        if self.splines is not None:
            for block, (seen, unseen), amplitudes in zip(self.blocks, self.seen, hyper.amplitudes, strict=True):
                rows = slice(start, start := start + seen.shape[1] * amplitudes.size)
                discrepancies.append(
                    Discrepancy(
                        block, self.splines.mesh, self.splines.clock, seen, unseen, amplitudes, mean[rows], root[rows]
                    )
                )
        return replace(prior, windows=tuple(windows), discrepancies=tuple(discrepancies))

    def leftovers(self, hyper: Hyperparameters) -> list[Array]:
        """What the posterior mean leaves of each set's readings, in units of its noise."""
        posterior = self.posterior(hyper, linearised(self.run))
        weights, leftovers = np.concatenate([np.empty(0), *(item.mean for item in posterior.discrepancies)]), []
        for comparison, phi, unit, noise in zip(self.comparisons, self.features, self.units, hyper.noise, strict=True):
            left = comparison.residuals - phi @ weights
            for window, (chosen, rows) in comparison.rows.items():
                left[chosen] -= rows @ posterior.windows[window].shift
            leftovers.append(left / (noise * unit))
        return leftovers


def noise_units(observed: Observed) -> Array:
    """The given noise of each reading, or else the size of the readings. Exact ones get that of the discretisation."""
    given = observed.data.noise
    return np.full(observed.count, observed.size) if given is None else np.maximum(given, 1e-6 * observed.size)


def observed_blocks(sets: Sequence[Observed], run: Run) -> list[int]:
    blocks = run.trajectory.blocks
    held = (jet for observed in sets for jet in observed.jets if jet.name in blocks.outputs)
    return sorted({blocks.terms(jet)[0][1] for jet in held})
