"""Whether the tangent tells the truth, as a few nonlinear probes see it, and the ensemble that steps in if not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import scipy.special

from numgp.arrays import Array
from numgp.marching.march import Stopped, march
from numgp.marching.recorder import Run
from numgp.marching.task import Task
from numgp.problem.symbols import TIME, Jet
from numgp.results.epochs import Epoch, chained, input_latents
from numgp.results.marched import Marched, unit, within
from numgp.results.posterior import Points
from numgp.results.track import Track
from numgp.threads import one_thread

MEMBERS = {1: 256, 2: 64, 3: 32}
_PROBE_REACH = 1.5
# How far a reading may miss the probes, relative to their distance from the mean. A Gaussian is preferred, since its
# moments are exact. A shifted front that is a little out of place counts double, so that reading gets more room.
_GAUSSIAN_MISFIT = 0.1
_SHIFT_MISFIT = 0.25


def best_reading(run: Run, posterior: Marched) -> Marched | None:
    """The carried Gaussian as it is, or read as a shift of the fronts; or None if neither is true to the probes."""
    task, count = run.task, run.task.inputs.count
    scalars = any(process.quantiles is not None for process in task.inputs.processes.values())
    if not count or (task.system.is_affine_in(task.inputs.processes) and not scalars and not posterior.bounds):
        return posterior
    omegas = _probe_latents(posterior)
    latents = input_latents(posterior.epochs, omegas, count) + (
        0 if task.inputs.latents is None else task.inputs.latents
    )
    try:
        probes = [
            march(replace(member_task(run), inputs=task.inputs.at(row), strictness=(2.0, 2.0))).track for row in latents
        ]
    except Stopped as stop:
        if stop.interrupted:
            raise
        return None
    points = _probe_points(run)
    jets = [Jet(name) for name in task.system.evolution.evolving if name in task.system.evolution.fields]
    truth = within(
        posterior.bounds,
        {jet: np.array([probe.mean(unit(jet, points), points) for probe in probes]) for jet in jets},
        jets,
    )
    centre = np.array([posterior.linear(unit(jet, points), points)[0] for jet in jets])[:, None]
    # The probes have a discretisation error of their own, which must not pass for nonlinearity.
    floor = 3 * run.gauge.overall()[1][[task.system.blocks.outputs[jet.name][0][1] for jet in jets], :1]
    times = np.unique(points[TIME]).size

    def misfit(reading: Marched) -> float:
        drawn = within(posterior.bounds, {jet: reading.realise(jet, points, omegas) for jet in jets}, jets)
        missed, moved = (
            np.abs(truth - other).reshape(len(jets), len(probes), times, -1).mean(axis=(1, 3))
            for other in (drawn, centre)
        )
        return float((np.maximum(missed - floor, 0) / np.maximum(moved, 1e-300)).max())

    plain = misfit(posterior)
    if plain > _GAUSSIAN_MISFIT / 2 and len(task.landmarks.rulers) == 1:
        shifted = replace(posterior, shifts=True)
        if misfit(shifted) < min(_SHIFT_MISFIT, 0.7 * plain):
            return shifted
    return posterior if plain <= _GAUSSIAN_MISFIT else None


def _probe_latents(posterior: Marched) -> list[Array]:
    """An opposite pair of draws: far along the direction in which the last state is least certain, typical in all else."""
    segment, epochs = posterior.track.segments[-1], posterior.epochs
    factor = epochs[segment.epoch].resolve(segment.values[:, -1])[1]
    blocks = [factor[part] for part in posterior.track.blocks.slices(segment.mesh)]
    stacked = np.vstack([block / (np.linalg.norm(block) or 1.0) for block in blocks])
    leading = [np.zeros(epoch.ids.size) for epoch in epochs]
    if stacked.size:
        leading[segment.epoch] = np.linalg.eigh(stacked.T @ stacked)[1][:, -1]
    for number in reversed(range(segment.epoch)):
        link = epochs[number].link
        assert link is not None
        leading[number] = link @ leading[number + 1][: link.shape[1]]
    rng = np.random.default_rng(2)
    typical = chained(epochs, [rng.choice([-1.0, 1.0], epoch.ids.size) for epoch in epochs])
    along = float(typical[segment.epoch] @ leading[segment.epoch])
    sign = np.copysign(1.0, along)
    draws = [draw + (sign * _PROBE_REACH - along) * lead for draw, lead in zip(typical, leading, strict=True)]
    return [np.array([draw, -draw]) for draw in draws]


def _probe_points(run: Run) -> Points:
    """An even grid at a few times."""
    task, (start, _) = run.task, run.task.span
    times = start + task.duration * np.array([0.05, 0.25, 0.5, 0.75, 1.0])
    times = times if task.keep is None else np.unique(run.track.ends[run.track.locate(times)])
    count = round(500 ** (1 / len(task.landmarks.rulers)))
    lines = [ruler.layers[0] + ruler.length * (np.arange(count) + 0.5) / count for ruler in task.landmarks.rulers]
    names = (TIME, *task.system.evolution.space)
    return {name: grid.ravel() for name, grid in zip(names, np.meshgrid(times, *lines, indexing="ij"), strict=True)}


def member_task(run: Run) -> Task:
    """The task of one nonlinear run without a band, as accurate as the band of this run asks."""
    return replace(run.task, carry="nothing", kernels=None, bands_of=run.log)


def member_latents(epochs: Sequence[Epoch], count: int, members: int, seed: int) -> Array:
    """Input latents (members, count): scrambled Sobol points for the first epoch, and its continuation at random."""
    from scipy.stats import qmc

    rng = np.random.default_rng(seed)
    draws = [rng.standard_normal((members, epoch.ids.size)) for epoch in epochs]
    if leading := min(epochs[0].ids.size, qmc.Sobol.MAXDIM):
        draws[0][:, :leading] = scipy.special.ndtri(qmc.Sobol(leading, rng=rng).random(members).clip(1e-9, 1 - 1e-9))
    return input_latents(epochs, chained(epochs, draws), count)


def run_members(
    task: Task, latents: Array, executor: Executor | None, progress: Callable[[float], None] | None
) -> tuple[list[Track], Stopped | None]:
    """One run for each row of latents, and the earliest stop among them, if any stopped."""
    batches = np.array_split(latents, min(32, len(latents)))
    futures = [executor.submit(_run_batch, task, batch) for batch in batches] if executor else []
    outcomes: list[Track | Stopped] = []
    try:
        for number, batch in enumerate(batches):
            outcomes += futures[number].result() if executor else _run_batch(task, batch)
            if progress:
                progress(task.span[0] + task.duration * len(outcomes) / len(latents))
    finally:
        for future in futures:
            future.cancel()
    stops = [outcome for outcome in outcomes if isinstance(outcome, Stopped)]
    first = min(stops, key=lambda stop: stop.time, default=None)
    if any(stop.run is None for stop in stops):
        assert first is not None
        raise Stopped(f"{first.cause}, for a draw of the uncertain inputs", first.time, None)
    return [outcome if isinstance(outcome, Track) else outcome.run.track for outcome in outcomes], first  # type: ignore[union-attr]


def _run_batch(task: Task, latents: Array) -> list[Track | Stopped]:
    outcomes: list[Track | Stopped] = []
    with one_thread():
        for row in latents:
            try:
                outcomes.append(march(replace(task, inputs=task.inputs.at(row))).track)
            except Stopped as stop:
                if stop.interrupted:
                    raise KeyboardInterrupt from None
                outcomes.append(stop)
    return outcomes
