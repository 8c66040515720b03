"""Whether the tangent tells the truth, as an opposite pair of nonlinear probes sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from numgp.arrays import Array, Points, flat_grid
from numgp.engines.base import Engine, Run, unless_stopped
from numgp.posterior.bounds import within
from numgp.posterior.linearised import Linearised
from numgp.posterior.trajectory import unit
from numgp.posterior.windows import chained, input_latents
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


def true_to_probes(
    engine: Engine, run: Run, posterior: Linearised, is_plausible: Callable[[Run], bool]
) -> Linearised | None:
    """A run's Gaussian, as it is or bent or shifted; or None if only an ensemble would be true to the probes.

    Observations can pin the solution to a curved sheet of latents, which straight draws leave. Probes that are then not
    plausible say nothing against the Gaussian, and an ensemble of such draws would be wrong.
    """
    inputs, dynamics = run.inputs, engine.ivp.dynamics
    if not inputs.count or engine.ivp.is_gaussian:
        return posterior
    omegas, (resolution, errors) = _probe_latents(posterior), engine.coarse(run)
    latents = inputs.nominal + input_latents(posterior.windows, omegas, inputs.count)
    tasks = [partial(unless_stopped, engine.values, inputs.at(row), resolution) for row in latents]
    probes = list(filter(None, in_parallel(tasks)))
    if len(probes) < len(latents):
        return None
    points, jets = _probe_points(run), [Jet(name) for name in dynamics.states if name in dynamics.fields]
    truth = within(
        posterior.bounds,
        lambda jet: np.array([item.trajectory.mean(unit(jet, points), points) for item in probes]),
        jets,
    )
    centre = np.array([posterior.linear(unit(jet, points), points)[0] for jet in jets])[:, None]
    # The probes have a discretisation error of their own, which must not pass for nonlinearity.
    floor = np.array([[errors.get(jet.name, 0.0)] for jet in jets])
    shape = (len(jets), len(probes), np.unique(points[TIME]).size, -1)
    sparse = {name: x[::10] for name, x in points.items()}
    additions = [posterior.additions(unit(jet, sparse), sparse)[1] for jet in jets]
    model_error = np.linalg.norm(additions, axis=2).mean(axis=1, keepdims=True)

    def misfit(band: Linearised) -> float:
        drawn = within(posterior.bounds, lambda jet: band.realise(jet, points, omegas), jets)
        missed, moved = (np.abs(truth - other).reshape(shape).mean(axis=(1, 3)) for other in (drawn, centre))
        return float((np.maximum(missed - floor, 0) / np.maximum(moved + model_error, 1e-300)).max())

    best, least = posterior, misfit(posterior)
    if least > _PLAIN_MISFIT / 3 and posterior.can_bend and (bent := misfit(replace(best, bends=True))) < least / 2:
        best, least = replace(best, bends=True), bent
    if least <= _PLAIN_MISFIT:
        return best
    if posterior.can_shift and misfit(replace(best, shifts=True)) < min(_SHIFT_MISFIT, least / 2):
        return replace(best, shifts=True)
    is_rough = len(dynamics.space) > 1 or bool(posterior.discrepancies)
    return None if least > _GAUSSIAN_MISFIT[is_rough] and all(map(is_plausible, probes)) else best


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


def _probe_points(run: Run) -> Points:
    """An even grid at a few times, or at the first kept ones after those."""
    box, held = dict(run.inputs.box), run.trajectory.times
    times = box.pop(TIME)[0] + run.inputs.duration * np.array([0.05, 0.25, 0.5, 0.75, 1.0])
    if run.trajectory.kept_only:
        times = np.unique(held[np.searchsorted(held[:-1], times - 1e-9 * run.inputs.duration)])
    count = round(500 ** (1 / len(box)))
    lines = {name: low + (high - low) * (np.arange(count) + 0.5) / count for name, (low, high) in box.items()}
    return flat_grid({TIME: times, **lines})
