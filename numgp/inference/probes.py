"""Whether the tangent tells the truth, as a few coarse nonlinear runs in the tails see it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from numgp.arrays import Array, Points, flat_grid
from numgp.engines.base import Engine, Run, unless_stopped
from numgp.inference.aiming import DRAWS, aim
from numgp.inference.laplace import Laplace
from numgp.inference.observations import Observed, residuals_of
from numgp.inference.surrogate import MOST_CURVED
from numgp.posterior.bounds import within
from numgp.posterior.linearised import Linearised
from numgp.posterior.trajectory import unit
from numgp.posterior.windows import chained, draw_chain, input_latents
from numgp.problem.symbols import TIME, Jet
from numgp.threads import in_parallel

# In standard deviations: where a band of 95% is decided.
_PROBE_REACH, _SCALAR_REACH = 1.5, 2.0
# How far a band may miss the probes, relative to their distance from the mean; it is then off by about the square of
# that. A Gaussian is preferred, since its moments are exact. It stands for as long as its error is below that of an
# ensemble, which is rougher on several axes, or that of the estimate of a model error. A shifted front that is a little
# out of place counts double, so that band gets more room.
_PLAIN_MISFIT = 0.07
_GAUSSIAN_MISFIT = {False: 0.12, True: 0.3}
_SHIFT_MISFIT = 0.45
# At its worst place, a band may miss by this many times as much as on average. A smooth miss rarely peaks higher.
_LOCAL = 4.0
# The band at a place is its widest within this share of each axis, so that a node or a front's flank is no miss.
_NEARBY = 0.02
# A log weight of the first size, two standard deviations out, moves the end of a 95% interval by the second.
_LOG_WEIGHT, _PULL = 0.4, 0.3


@dataclass(frozen=True)
class Probes:
    """The `runs` at the draws `omegas` of a posterior: an opposite pair, and then the aimed ones.

    They are compared with a band in these `jets` at these `points`, and have the `errors` in each field. Given
    observations, the difference of each of the `pulls` from the `unpulled` posterior brings a probe back to them.
    """

    posterior: Linearised
    omegas: Sequence[Array]
    runs: Sequence[Run]
    jets: Sequence[Jet]
    points: Points
    errors: Mapping[str, float]
    pulls: Sequence[Linearised] = ()
    unpulled: Linearised | None = None

    def weighed(self, laplace: Laplace) -> Probes | None:
        """These probes if they bear out Laplace's approximation, or else None.

        They do if their importance weights are near 1. But many latents, each a little off, make any weight extreme:
        readings then pin the solution to a curved sheet, which straight draws leave. There it is enough that no
        combination of the scalars moves when the probes are pulled back to the sheet. `true_band` judges the fields.
        """
        pairs = [(run, residuals_of(laplace.evidence.sets, run)) for run in self.runs]
        log_weights = np.abs([laplace.log_weight(*pair) for pair in pairs])
        if log_weights.max() < _LOG_WEIGHT:
            return self
        # The rule that moves the scalars halfway is no posterior, so only the fields can be held to one.
        is_posterior = laplace.best_fit is None
        if (is_posterior and laplace.run.inputs.count <= MOST_CURVED) or not np.isfinite(log_weights).all():
            return None
        pulled = replace(self, pulls=[laplace.pulled_by(*pair) for pair in pairs], unpulled=laplace.posterior)
        place = {name: x[:1] for name, x in self.points.items()}
        if not (scalars := [Jet(name) for name in self.posterior.inputs.scalars if is_posterior]):
            return pulled
        factor = np.vstack([self.posterior.linear(unit(jet, place), place)[1][0][2] for jet in scalars])
        moves = np.linalg.lstsq(factor, np.hstack([pulled._pull(jet, place) for jet in scalars]).T)[0]
        return pulled if np.linalg.norm(moves, axis=0).max() < _PULL else None

    def _pull(self, jet: Jet, points: Points) -> Array:
        if self.unpulled is None:
            return np.zeros(1)
        unpulled, *pulled = (item.linear(unit(jet, points), points)[0] for item in (self.unpulled, *self.pulls))
        return np.array(pulled) - unpulled

    def true_band(self) -> Linearised | None:
        """The Gaussian, as it is or bent or shifted; or None if only an ensemble would be true to the probes."""
        posterior, jets, points = self.posterior, self.jets, self.points
        shape = (len(jets), -1, np.unique(points[TIME]).size, points[TIME].size // np.unique(points[TIME]).size)
        truth = within(
            posterior.bounds,
            lambda jet: (
                np.array([run.trajectory.mean(unit(jet, points), points) for run in self.runs])
                + self._pull(jet, points)
            ),
            jets,
        ).reshape(shape)
        centre = np.array([posterior.linear(unit(jet, points), points)[0] for jet in jets]).reshape(shape)
        # The probes have a discretisation error of their own, which must not pass for nonlinearity.
        floor = np.reshape([self.errors.get(jet.name, 0.0) for jet in jets], (-1, 1, 1))
        moved = _paired(np.abs(truth - centre))
        # An aimed draw may hardly move the solution, and is then held to the pair's measure.
        moved = np.maximum(moved, moved[:, :1]) + 1e-300
        if posterior.discrepancies:
            sparse = {name: x[::10] for name, x in points.items()}
            additions = [posterior.additions(unit(jet, sparse), sparse)[1] for jet in jets]
            moved += np.linalg.norm(additions, axis=2).mean(axis=1).reshape(-1, 1, 1, 1)
        usual = moved.mean(axis=3)

        @cache
        def std() -> Array:
            return np.sqrt(posterior.moments([unit(jet, points) for jet in jets], points)[1]).reshape(shape)

        def strays(drawn: Array) -> bool:
            """Whether a miss is wider than the band where it lies, however wide that is elsewhere."""
            excess, axes = np.abs(truth - drawn) - _LOCAL * floor[..., None], len(points) - 1
            beyond = excess > _nearby(np.abs(drawn - centre), axes)
            return bool(beyond.any() and np.any(beyond & (excess > _nearby(std(), axes))))

        def misfits(band: Linearised) -> tuple[float, float]:
            """On average over space; and that or at the worst place, which is infinite if the band strays."""
            drawn = within(posterior.bounds, lambda jet: band.realise(jet, points, self.omegas), jets).reshape(shape)
            missed = _paired(np.abs(truth - drawn))
            average = float(np.max((missed.mean(axis=3) - floor) / usual, initial=0))
            if average < _SHIFT_MISFIT and strays(drawn):
                return average, np.inf
            local = np.max((missed / _LOCAL - floor[..., None]) / (moved + usual[..., None]))
            return average, max(average, float(local))

        best, (average, least) = posterior, misfits(posterior)
        if least > _PLAIN_MISFIT / 3 and best.can_bend and (bent := misfits(replace(best, bends=True)))[1] < least / 2:
            best, (average, least) = replace(best, bends=True), bent
        if least <= _PLAIN_MISFIT:
            return best
        if posterior.can_shift:
            on_average, at_worst = misfits(shifted := replace(best, shifts=True))
            if on_average < min(_SHIFT_MISFIT, average / 2) and np.isfinite(at_worst):
                return shifted
        is_rough = len(posterior.trajectory.blocks.coordinates) > 1 or bool(posterior.discrepancies)
        return best if least <= _GAUSSIAN_MISFIT[is_rough] else None


def probe(engine: Engine, sets: Sequence[Observed], run: Run, posterior: Linearised) -> Probes | None:
    """Run the probes of a run's Gaussian. None if one of them cannot reach the end."""
    inputs, dynamics, pair = run.inputs, engine.ivp.dynamics, _probe_latents(posterior)
    screened = draw_chain(posterior.windows, posterior.extra, DRAWS, None)[0]
    draws = [np.vstack(parts) for parts in zip(pair, screened, strict=True)]
    rows, times = aim(engine.ivp, sets, posterior, draws, len(pair[0]))
    omegas, (resolution, errors) = [draw[rows] for draw in draws], engine.coarse(run)
    # Readings may be finer than a run's error, which cancels only on the very same steps and meshes.
    resolution = engine.repeat(run) if sets else resolution
    latents = inputs.nominal + input_latents(posterior.windows, omegas, inputs.count)
    tasks = [partial(unless_stopped, engine.values, inputs.at(row), resolution) for row in latents]
    runs = list(filter(None, in_parallel(tasks)))
    jets = [Jet(name) for name in dynamics.states or dynamics.fields if name in dynamics.fields]
    return Probes(posterior, omegas, runs, jets, _probe_points(run, times), errors) if len(runs) == len(rows) else None


def _paired(sizes: Array) -> Array:
    """The opposite pair as one: its mean along the axis of the probes."""
    return np.concatenate([sizes[:, :2].mean(axis=1, keepdims=True), sizes[:, 2:]], axis=1)


def _nearby(sizes: Array, axes: int) -> Array:
    """The largest near each point. The last axis of the sizes is a flattened grid on so many axes."""
    count = round(sizes.shape[-1] ** (1 / axes))
    grid, line = sizes.reshape(-1, *[count] * axes), np.arange(count)
    reach = math.ceil(_NEARBY * count)
    near = (line + np.arange(-reach, reach + 1)[:, None]).clip(0, count - 1)
    for axis in range(1, 1 + axes):
        grid = grid.take(near, axis).max(axis)
    return grid.reshape(sizes.shape)


def _probe_latents(posterior: Linearised) -> list[Array]:
    """An opposite pair of draws: far out in each scalar and where the last state is least certain, else typical."""
    windows, (last, blocks) = posterior.windows, posterior.last_factors()
    stacked = np.vstack([block / (np.linalg.norm(block) or 1.0) for block in blocks])
    leading = [np.zeros(window.ids.size) for window in windows]
    if stacked.size:
        leading[last] = np.linalg.eigh(stacked.T @ stacked)[1][:, -1]
    for number in reversed(range(last)):
        link = windows[number].link
        assert link is not None
        leading[number] = link @ leading[number + 1][: link.shape[1]]
    rng = np.random.default_rng(2)
    signs = [rng.choice([-1.0, 1.0], (1, window.ids.size)) for window in windows]
    draws = chained(windows, signs, rng.choice([-1.0, 1.0], (1, posterior.extra)))
    along = float(draws[last][0, : stacked.shape[1]] @ leading[last])
    for draw, lead in zip(draws, leading, strict=True):
        draw[0, : lead.size] += (np.copysign(_PROBE_REACH, along) - along) * lead
    # A skewed prior shows only in its tails. Each window follows by its covariance with the scalars.
    for direction in np.pad(posterior.inputs.scalar_directions, ((0, 0), (0, 1))):
        rows = [direction[item.ids] if item.root is None else direction[item.ids] @ item.root for item in windows]
        size = float(np.linalg.norm(rows[0])) or 1.0
        score = float(draws[0][0] @ rows[0]) / size
        for draw, row in zip(draws, rows, strict=True):
            draw += (np.copysign(max(_SCALAR_REACH, abs(score)), score) - score) * row / size
    return [np.vstack([draw, -draw]) for draw in draws]


def _probe_points(run: Run, peaks: Sequence[float]) -> Points:
    """An even grid at a few times and where the steps of the `peaks` end, or at the first kept times after those."""
    box, held = dict(run.inputs.box), run.trajectory.times
    times = box.pop(TIME)[0] + run.inputs.duration * np.array([0.05, 0.25, 0.5, 0.75, 1.0])

    def next_held(times: Array) -> Array:
        return held[np.searchsorted(held[:-1], times - 1e-9 * run.inputs.duration)]

    times = np.union1d(next_held(times) if run.trajectory.kept_only else times, next_held(np.array(peaks)))
    count = round(500 ** (1 / len(box)))
    lines = {name: low + (high - low) * (np.arange(count) + 0.5) / count for name, (low, high) in box.items()}
    return flat_grid({TIME: times, **lines})
