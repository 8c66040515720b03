"""Whether the tangent tells the truth, as a few nonlinear probes see it, and the ensemble that steps in if not."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import scipy.special

from numgp.arrays import Array, Points
from numgp.marching.algebra import StepFailure
from numgp.marching.gauge import DEFAULT_RTOL
from numgp.marching.march import Progress, Stopped, march, march_or_none
from numgp.marching.recorder import Run
from numgp.marching.task import Task
from numgp.posterior.distribution import standard_normal
from numgp.posterior.linearised import Marched, unit, within
from numgp.posterior.windows import chained, input_latents
from numgp.problem.symbols import TIME, Jet
from numgp.threads import one_thread

MEMBERS = {1: 256, 2: 64, 3: 32}
_PROBE_REACH, _SCALAR_REACH = 1.5, 2.0
# How far a reading may miss the probes, relative to their distance from the mean; the band is then off by about the
# square of that. A Gaussian is preferred, since its moments are exact. It stands for as long as its error is below that
# of an ensemble, which is rougher on several axes, or that of the estimate of a model error. A shifted front that is a
# little out of place counts double, so that reading gets more room.
_PLAIN_MISFIT = 0.07
_GAUSSIAN_MISFIT = {False: 0.12, True: 0.3}
_SHIFT_MISFIT = 0.45


def best_reading(run: Run, posterior: Marched, is_plausible: Callable[[Run], bool]) -> Marched | None:
    """The carried Gaussian, as it is or bent or shifted; or None if no such reading is true to the probes.

    Observations can pin the solution to a curved sheet of latents, which straight draws leave. Probes that are then not
    plausible say nothing against the Gaussian, and an ensemble of such draws would be wrong.
    """
    task, count = run.task, run.task.inputs.count
    scalars = task.inputs.scalar_directions.size
    if not count or (task.system.is_affine_in(task.inputs.processes) and not scalars and not posterior.bounds):
        return posterior
    omegas = _probe_latents(posterior, task.inputs.scalar_directions)
    latents = task.inputs.nominal + input_latents(posterior.epochs, omegas, count)
    # On several axes the loose tolerance of a probe would give meshes too coarse to show their own error.
    meshes = run.log if len(task.landmarks.rulers) > 1 else task.meshes_of
    tasks = (
        replace(member_task(run), meshes_of=meshes, inputs=task.inputs.at(row), strictness=(5.0, 10.0))
        for row in latents
    )
    probes = list(filter(None, map(march_or_none, tasks)))
    if len(probes) < len(latents):
        return None
    points, spread = _probe_points(run), run.gauge.overall()[0]
    jets = [Jet(name) for name in task.system.evolution.evolving if name in task.system.evolution.fields]
    values = {jet: np.array([probe.track.mean(unit(jet, points), points) for probe in probes]) for jet in jets}
    truth = within(posterior.bounds, values, jets)
    centre = np.array([posterior.linear(unit(jet, points), points)[0] for jet in jets])[:, None]
    # The probes have a discretisation error of their own, which must not pass for nonlinearity.
    blocks = [task.system.blocks.outputs[jet.name][0][1] for jet in jets]
    floor = (3 * (task.rtol or DEFAULT_RTOL) * spread + 1000 * run.gauge.rounding)[blocks, None]
    shape = (len(jets), len(probes), np.unique(points[TIME]).size, -1)

    sparse = {name: x[::10] for name, x in points.items()}
    additions = [posterior.additions(unit(jet, sparse), sparse)[1] for jet in jets]
    model_error = np.linalg.norm(additions, axis=2).mean(axis=1, keepdims=True)

    def misfit(reading: Marched) -> float:
        drawn = within(posterior.bounds, {jet: reading.realise(jet, points, omegas) for jet in jets}, jets)
        missed, moved = (np.abs(truth - other).reshape(shape).mean(axis=(1, 3)) for other in (drawn, centre))
        return float((np.maximum(missed - floor, 0) / np.maximum(moved + model_error, 1e-300)).max())

    best, least = posterior, misfit(posterior)
    if least > _PLAIN_MISFIT / 3 and posterior.can_bend and (bent := misfit(replace(best, bends=True))) < least / 2:
        best, least = replace(best, bends=True), bent
    if least <= _PLAIN_MISFIT:
        return best
    if len(task.landmarks.rulers) == 1 and misfit(replace(best, shifts=True)) < min(_SHIFT_MISFIT, least / 2):
        return replace(best, shifts=True)
    is_rough = len(task.landmarks.rulers) > 1 or bool(posterior.discrepancies)
    return None if least > _GAUSSIAN_MISFIT[is_rough] and all(map(is_plausible, probes)) else best


def _probe_latents(posterior: Marched, scalars: Array) -> list[Array]:
    """An opposite pair of draws: far out in each scalar and where the last state is least certain, else typical."""
    segment, epochs = posterior.track.segments[-1], posterior.epochs
    factor = epochs[segment.epoch].resolve(segment.values[:, -1])[1][:, : epochs[segment.epoch].ids.size]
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
    signs = [rng.choice([-1.0, 1.0], (1, epoch.ids.size)) for epoch in epochs]
    draws = chained(epochs, signs, rng.choice([-1.0, 1.0], (1, posterior.extra)))
    along = float(draws[segment.epoch][0, : stacked.shape[1]] @ leading[segment.epoch])
    for draw, lead in zip(draws, leading, strict=True):
        draw[0, : lead.size] += (np.copysign(_PROBE_REACH, along) - along) * lead
    # A skewed prior shows only in its tails. Each epoch follows by its covariance with the scalars.
    for direction in np.pad(scalars, ((0, 0), (0, 1))):
        rows = [direction[epoch.ids] if epoch.root is None else direction[epoch.ids] @ epoch.root for epoch in epochs]
        size = float(np.linalg.norm(rows[0])) or 1.0
        score = float(draws[0][0] @ rows[0]) / size
        for draw, row in zip(draws, rows, strict=True):
            draw += (np.copysign(max(_SCALAR_REACH, abs(score)), score) - score) * row / size
    return [np.vstack([draw, -draw]) for draw in draws]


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


def member_latents(posterior: Marched, count: int, members: int, seed: int) -> tuple[Array, Array]:
    """For each member, the deviations of the `count` input latents, by Sobol points, and the extra latents."""
    from scipy.stats import qmc

    rng, epochs = np.random.default_rng(seed), posterior.epochs
    draws = [rng.standard_normal((members, epoch.ids.size)) for epoch in epochs]
    if leading := min(epochs[0].ids.size, qmc.Sobol.MAXDIM):
        draws[0][:, :leading] = scipy.special.ndtri(qmc.Sobol(leading, rng=rng).random(members).clip(1e-9, 1 - 1e-9))
    extras = rng.permutation(standard_normal(members, posterior.extra, None))
    return input_latents(epochs, chained(epochs, draws, extras), count), extras


def run_members(
    task: Task, latents: Array, executor: Executor | None, progress: Progress | None
) -> tuple[list[Run], Stopped | None]:
    """One run for each row of latents, and the earliest stop among them, if any stopped."""
    batches = np.array_split(latents, min(32, len(latents)))
    futures = [executor.submit(_run_batch, task, batch) for batch in batches] if executor else []
    outcomes: list[Run | Stopped] = []
    try:
        for number, batch in enumerate(batches):
            outcomes += futures[number].result() if executor else _run_batch(task, batch)
            if progress:
                progress(task.span[0] + task.duration * len(outcomes) / len(latents))
    finally:
        for future in futures:
            future.cancel()
    first = min((item for item in outcomes if isinstance(item, Stopped)), key=lambda stop: stop.time, default=None)
    runs = [run for item in outcomes if (run := item.run if isinstance(item, Stopped) else item)]
    if first is not None:
        first = Stopped(StepFailure(f"for a draw of the uncertain inputs, {first.cause}"), first.time, None)
        if len(runs) < len(outcomes):
            raise first
    return runs, first


def _run_batch(task: Task, latents: Array) -> list[Run | Stopped]:
    outcomes: list[Run | Stopped] = []
    with one_thread():
        for row in latents:
            try:
                outcomes.append(march(replace(task, inputs=task.inputs.at(row))))
            except Stopped as stop:
                if stop.is_final:
                    raise Stopped(stop.cause, stop.time, None) from None
                outcomes.append(stop)
    return outcomes
