"""Whether the tangent tells the truth, as a few coarse nonlinear runs in the tails see it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from numgp.arrays import Array, Points, flat_grid
from numgp.engines.base import Engine, Run, unless_stopped
from numgp.inference.aiming import DRAWS, aim
from numgp.inference.laplace import Laplace
from numgp.inference.observations import Observed, residuals_of, sets_of
from numgp.inference.surrogate import MOST_CURVED
from numgp.posterior.bounds import within
from numgp.posterior.linearised import Linearised
from numgp.posterior.trajectory import unit
from numgp.posterior.windows import chained, draw_chain, input_latents, mean_latents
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
# A model error's response and sizes are made at one point. Made anew, they move a scalar by up to so many standard
# deviations, so sampling under them is worth its minutes only if a probe is pulled further.
_PULL_IN_ERROR = 1.5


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


@dataclass(frozen=True)
class Probing:
    """The `runs` of all experiments together, and the probes of `each`. `scores` are draws of all scalars'."""

    runs: Sequence[Run]
    each: Sequence[Probes]
    scores: Array

    @property
    def is_pulled(self) -> bool:
        return bool(self.each[0].pulls)

    def weighed(self, laplace: Laplace) -> Probing | None:
        """These probes if they bear out Laplace's approximation, or else None.

        They do if their importance weights are near 1. But many latents, each a little off, make any weight extreme:
        readings then pin the solution to a curved sheet, which straight draws leave. There it is enough that no
        combination of the scalars moves when the probes are pulled back to the sheet. `true_band` judges the fields.
        """
        pairs, inputs = [(run, residuals_of(laplace.evidence.sets, run)) for run in self.runs], laplace.run.inputs
        log_weights = np.abs([laplace.log_weight(*pair) for pair in pairs])
        if log_weights.max() < _LOG_WEIGHT:
            return self
        if inputs.count <= MOST_CURVED or not np.isfinite(log_weights).all():
            return None
        pulls = [laplace.pulled_by(*pair) for pair in pairs]
        if inputs.scalars:
            moves = np.array([mean_latents(pull.windows, inputs.count) - laplace.move for pull in pulls])
            spread = (self.scores - self.scores.mean(axis=0)).T / math.sqrt(len(self.scores))
            pull = np.linalg.norm(np.linalg.lstsq(spread, inputs.scalar_directions @ moves.T)[0], axis=0).max()
            if pull >= (_PULL_IN_ERROR if laplace.evidence.error else _PULL):
                return None
        each = (
            replace(item, pulls=[laplace.part(number, pull) for pull in pulls], unpulled=laplace.part(number))
            for number, item in enumerate(self.each)
        )
        return replace(self, each=list(each))

    def true_bands(self) -> list[Linearised] | None:
        bands = list(itertools.takewhile(bool, (item.true_band() for item in self.each)))
        return list(filter(None, bands)) if len(bands) == len(self.each) else None


def probe(
    engine: Engine, sets: Sequence[Observed], run: Run, posterior: Linearised, parts: Sequence[Linearised]
) -> Probing | None:
    """Run the probes of a run's Gaussian, which has these `parts`. None if one of them cannot reach the end."""
    inputs, pair = run.inputs, _probe_latents(posterior)
    screened = draw_chain(posterior.windows, posterior.extra, DRAWS, None)[0]
    draws, rows, peaks = [np.vstack(both) for both in zip(pair, screened, strict=True)], [0, 1], []
    for number, (part, own) in enumerate(zip(engine.parts, parts, strict=True)):
        rows, times = aim(part.ivp, sets_of(sets, number), own, draws[run.windows_of(number)], rows)
        peaks.append(times)
    # Readings may be finer than a run's error, which cancels only on the very same steps and meshes.
    resolution = engine.repeat(run) if sets else engine.coarse(run)[0]
    latents = inputs.nominal + input_latents(posterior.windows, draws, inputs.count)
    tasks = [partial(unless_stopped, engine.values, inputs.at(row), resolution) for row in latents[rows]]
    if len(runs := list(filter(None, in_parallel(tasks)))) < len(rows):
        return None
    each = []
    for number, (part, centre) in enumerate(zip(engine.parts, run.parts, strict=True)):
        dynamics, omegas = part.ivp.dynamics, [draw[rows] for draw in draws[run.windows_of(number)]]
        jets = [Jet(name) for name in dynamics.states or dynamics.fields if name in dynamics.fields]
        points, errors = _probe_points(centre, peaks[number]), part.coarse(centre)[1]
        each.append(Probes(parts[number], omegas, [item.parts[number] for item in runs], jets, points, errors))
    return Probing(runs, each, latents[2:] @ inputs.scalar_directions.T)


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
        first = next((number for number, row in enumerate(rows) if row.any()), 0)
        size = float(np.linalg.norm(rows[first])) or 1.0
        score = float(draws[first][0] @ rows[first]) / size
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
