"""The observations under a run that is linearised in its latents: their marginal likelihood, and the posterior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import Run
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.kalman import Filter, kalman_filter, smooth
from numgp.gp.training import whiten
from numgp.inference.model_error import ModelError
from numgp.inference.noise import Noise
from numgp.inference.observations import Comparison, Observed, compare, linearised
from numgp.inputs.unknown_functions import Untrained, present_factor
from numgp.posterior.discrepancy import latent_count
from numgp.posterior.linearised import Linearised
from numgp.posterior.windows import LatentWindow, draw_chain

Sums = tuple[dict[int, tuple[Array, Array]], Array, float]
"""Of a set, whitened, with Y = [Φ, y - h + H z₀]: HᵀH and HᵀY by window, YᵀY, and the log determinant of W⁻¹."""


@dataclass(frozen=True)
class Hyperparameters:
    """What the marginal likelihood decides.

    `noise` is a factor on each set's `units`, and `kernels` are those of the unknown functions, with their
    `prior`. A model error has the logarithms of its `sizes`, with their `sizes_prior`, and for some sets the
    `correlations` of their noise: a ratio and a memory.
    """

    noise: Array
    kernels: Mapping[str, Untrained]
    prior: Hyperprior
    sizes: Array = field(default_factory=lambda: np.empty((0, 4)))
    sizes_prior: Hyperprior | None = None
    correlations: Mapping[int, tuple[float, float]] = field(default_factory=dict)


class Evidence:
    """y - h = H (z - z₀) + Φ g + noise, where z ~ N(0, I) are the latents and g the weights of the model `error`."""

    def __init__(
        self, sets: Sequence[Observed], run: Run, comparisons: Sequence[Comparison], error: ModelError | None = None
    ) -> None:
        self.sets, self.run, self.comparisons, self.error = sets, run, comparisons, error
        self.links = [window.link for window in run.windows]
        self.features = error.features if error else [np.empty((observed.count, 0)) for observed in sets]
        self._summed: dict[object, list[Sums]] = {}
        self._filters: dict[object, tuple[Filter, Array]] = {}
        self._conditioned: dict[object, tuple[Array, Array, float]] = {}

    def at(self, run: Run) -> Evidence:
        """The same observations and model error, under another run."""
        return Evidence(self.sets, run, compare(self.sets, run), self.error)

    def with_error(self, error: ModelError) -> Evidence:
        return Evidence(self.sets, self.run, self.comparisons, error.seen_by(self.sets, self.run, self.comparisons))

    @cached_property
    def prior_means(self) -> list[Array]:
        """-z₀, in the latents of each window."""
        inputs, means = self.run.inputs, [np.empty(0)]
        nominal = np.append(inputs.nominal, 0.0)
        for window, link in zip(self.run.windows, [np.empty((0, 0)), *self.links], strict=False):
            assert link is not None
            means.append(np.append(means[-1] @ link, -nominal[window.ids[link.shape[1] :]]))
        return means[1:]

    def noises(self, hyper: Hyperparameters) -> list[Noise]:
        """Without their factors."""
        return [Noise(observed, *hyper.correlations.get(number, ())) for number, observed in enumerate(self.sets)]

    def _sums(self, hyper: Hyperparameters) -> list[Sums]:
        if (key := tuple(hyper.correlations.values())) not in self._summed:
            self._summed = {key: list(map(self._sums_of, self.noises(hyper), self.comparisons, self.features))}
        return self._summed[key]

    def _sums_of(self, noise: Noise, comparison: Comparison, phi: Array) -> Sums:
        columns, by_window = noise.whitened(np.column_stack([phi, comparison.residuals])), {}
        for window, chosen, rows in noise.by_window(comparison.rows, self.links):
            columns[chosen, -1] -= rows @ self.prior_means[window]
            by_window[window] = rows.T @ rows, rows.T @ columns[chosen]
        return by_window, columns.T @ columns, noise.log_determinant

    def _filter(self, hyper: Hyperparameters) -> tuple[Filter, Array]:
        """The filter, and YᵀΣ⁻¹Y."""
        if (key := _key(hyper)) not in self._filters:
            windows, width = self.run.windows, self.features[0].shape[1] + 1
            grams = [np.zeros((window.ids.size,) * 2) for window in windows]
            loads, total = [np.zeros((window.ids.size, width)) for window in windows], np.zeros((width, width))
            for (by_window, square, _), noise in zip(self._sums(hyper), hyper.noise, strict=True):
                total += square / noise**2
                for window, (gram, load) in by_window.items():
                    grams[window] += gram / noise**2
                    loads[window] += load / noise**2
            roots: dict[int, Array] = {}
            for function in hyper.kernels.values():
                places = enumerate(self.run.inputs.owns(function.fields[0], window.ids) for window in windows)
                number, own = next((number, own) for number, own in places if own.size)
                root = roots.setdefault(number, np.eye(windows[number].ids.size))
                root[np.ix_(own, own)] = whiten(present_factor(self.run.inputs, function), function.factor)
            result = kalman_filter(roots, self.links, grams, loads)
            self._filters = {**dict(list(self._filters.items())[-2:]), key: (result, total - result.explained)}
        return self._filters[key]

    def square(self, hyper: Hyperparameters) -> Array:
        """YᵀΣ⁻¹Y, where Σ holds the noise and the latents."""
        return self._filter(hyper)[1]

    def _weights(self, hyper: Hyperparameters) -> tuple[Array, Array, float]:
        """As `ErrorPrior.condition`."""
        if self.error is None:
            return np.empty((0, 0)), np.empty(0), float(self.square(hyper)[-1, -1])
        if (key := (_key(hyper), hyper.sizes.tobytes())) not in self._conditioned:
            prior = self.error.prior
            self._conditioned = {key: prior.condition(prior.roots(hyper.sizes), self.square(hyper))}
        return self._conditioned[key]

    def least_misfit(self, hyper: Hyperparameters) -> float:
        """The least of |z|² + |L⁻¹g|² + χ² under the linearisation."""
        return self._weights(hyper)[2]

    def score(self, hyper: Hyperparameters) -> float:
        """The negative log marginal likelihood."""
        lower, _, misfit = self._weights(hyper)
        noise = np.log(np.sqrt(2 * np.pi) * hyper.noise) @ [item.count for item in self.sets]
        noise += sum(item[2] for item in self._sums(hyper))
        return float(
            (max(misfit, 0) + self._filter(hyper)[0].log_determinant) / 2 + np.log(lower.diagonal()).sum() + noise
        )

    def gram(self, hyper: Hyperparameters) -> Array:
        """ΦᵀΦ, whitened."""
        return np.sum(
            [item[1][:-1, :-1] / noise**2 for item, noise in zip(self._sums(hyper), hyper.noise, strict=True)], axis=0
        )

    def weights(self, hyper: Hyperparameters, standard: Array) -> Array:
        """L times columns of standard variables."""
        return self.error.prior.times(self.error.prior.roots(hyper.sizes), standard) if self.error else standard

    def posterior(self, hyper: Hyperparameters, prior: Linearised) -> Linearised:
        lower, white, _ = self._weights(hyper)
        root = self.weights(hyper, whiten(lower, np.eye(len(lower)), transposed=True)) if self.error else lower
        mean, windows = root @ white, []
        for window, centre, (means, own, link) in zip(
            self.run.windows, self.prior_means, smooth(self._filter(hyper)[0].stages), strict=True
        ):
            shift = centre + means[:, -1] - means[:, :-1] @ mean
            windows.append(LatentWindow(window.ids, link, shift, np.hstack([own, -means[:, :-1] @ root])))
        return replace(
            prior, windows=tuple(windows), discrepancies=self.error.with_weights(mean, root) if self.error else ()
        )

    def leftovers(self, hyper: Hyperparameters, draws: int = 0) -> list[Array]:
        """For each set, what the posterior mean leaves of its readings, and then how so many draws differ from that."""
        posterior, leftovers = self.posterior(hyper, linearised(self.run)), []
        omegas, shared = draw_chain(posterior.windows, latent_count(posterior.discrepancies), draws, 0)
        weights = [np.column_stack([item.mean, item.root @ shared.T]) for item in posterior.discrepancies]
        for comparison, phi in zip(self.comparisons, self.features, strict=True):
            left = -phi @ np.vstack([np.empty((0, 1 + draws)), *weights])
            left[:, 0] += comparison.residuals
            for number, (chosen, rows) in comparison.rows.items():
                mean, factor = posterior.windows[number].resolve(np.pad(rows, ((0, 0), (1, 0))))
                left[chosen] -= np.column_stack([mean, factor @ omegas[number].T])
            leftovers.append(left)
        return leftovers


def _key(hyper: Hyperparameters) -> tuple[bytes, ...]:
    """What a filter depends on."""
    return (
        hyper.noise.tobytes(),
        np.array([*hyper.correlations.values()]).tobytes(),
        *(kernel.parameters.tobytes() for kernel in hyper.kernels.values()),
    )
