"""What a run keeps of its steps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.marching.algebra import StepFailure
from numgp.marching.gauge import Gauge
from numgp.marching.prior import Prior
from numgp.marching.task import Log, Task
from numgp.posterior.linearised import Marched
from numgp.posterior.spline_trajectory import Mesh, Segment, Track
from numgp.posterior.windows import Epoch

MAX_STORED_BYTES = 8e9


@dataclass(frozen=True)
class Run:
    """`track` holds the mean and the factor in the latents of `epochs`, and `watched` the mean and the witness."""

    task: Task
    track: Track
    watched: Track
    epochs: tuple[Epoch, ...]
    log: Log
    gauge: Gauge
    prior: Prior | None

    def posterior(self, reference: Run | None = None) -> Marched:
        """The run as a Gaussian, with its difference to a more accurate run as its error."""
        task, steps = self.task, np.minimum(np.searchsorted(self.log.ends, self.track.ends), len(self.log.ends) - 1)
        evolution, finer = task.system.evolution, None
        processes = {
            name: replace(process, mean=task.inputs.weights[name])
            for name, process in task.inputs.processes.items()
            if name in evolution.problem.params
        }
        if reference is not None:
            means = (replace(segment, values=segment.values[:, :, :1].copy()) for segment in reference.watched.segments)
            finer = replace(reference.watched, segments=tuple(means))
        meshes = tuple(self.log.meshes[step] for step in steps)
        return Marched(self.track, self.epochs, meshes, finer, processes, evolution.bounds, task.keep is not None)


class Recorder:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.segments: list[Segment] = []
        self.watched: list[Segment] = []
        self.ends: list[float] = []
        self.epochs: list[Epoch] = []
        self.steps: list[tuple[float, float, Mesh, Array]] = []
        self.stored = 0
        self.latest: Segment | None = None

    def add(self, segment: Segment, end: float, mesh: Mesh, band: Array) -> None:
        """Record a step that was taken on this mesh: whole, or only at the times to keep."""
        keep, self.latest = self.task.keep, segment
        if keep is None:
            self._store(segment, end)
        else:
            for time in keep[len(self.ends) : np.searchsorted(keep, end + 1e-6 * segment.step, side="right")]:
                self._store(_moment(segment, time), time)
        self.steps.append((end, segment.step, mesh, band))
        if self.stored > MAX_STORED_BYTES:
            raise StepFailure(f"the steps fill {MAX_STORED_BYTES / 1e9:g} GB; name the times to keep with keep=")

    def close_epoch(self, ids: Array, link: Array) -> None:
        """The latents so far, z, give way to linkᵀ z."""
        if self.epochs and (not self.segments or self.segments[-1].epoch < len(self.epochs)):
            before = self.epochs[-1].link
            assert before is not None
            self.epochs[-1] = replace(self.epochs[-1], link=before @ link[: before.shape[1]])
        else:
            self.epochs.append(Epoch(ids, link))
            self.stored += link.nbytes
        self.latest = None

    def finish(self, ids: Array, gauge: Gauge, prior: Prior | None) -> Run | None:
        """The run so far, unless it has not made a step. Its last state is always kept."""
        if self.latest is not None and not (self.ends and self.ends[-1] >= self.steps[-1][0] - 1e-6 * self.latest.step):
            self._store(_moment(self.latest, self.steps[-1][0]), self.steps[-1][0])
        if not (self.segments and self.steps):
            return None
        ends, steps, meshes, bands = zip(*self.steps, strict=True)
        track, watched = (
            Track(self.task.system.blocks, tuple(s), np.array(self.ends)) for s in (self.segments, self.watched)
        )
        log = Log(np.array(ends), np.array(steps), meshes, np.array(bands))
        return Run(self.task, track, watched, (*self.epochs, Epoch(ids)), log, gauge, prior)

    def _store(self, segment: Segment, end: float) -> None:
        values, epoch = segment.values, len(self.epochs)
        mesh, start, step, nodes = segment.mesh, segment.start, segment.step, segment.nodes
        watched = Segment(mesh, start, step, nodes, values[:, :, :2].copy())
        kept = (
            watched if values.shape[2] == 1 else Segment(mesh, start, step, nodes, np.delete(values, 1, axis=2), epoch)
        )
        self.ends.append(end)
        self.watched.append(watched)
        self.segments.append(kept)
        self.stored += values.nbytes


def thinned(posterior: Marched, keep: Array) -> Marched:
    """A posterior of every step, cut down to the times to keep and the last."""
    times = np.union1d(keep, posterior.track.ends[-1:])

    def moments(track: Track) -> Track:
        segments = (
            _moment(track.segments[index], time) for index, time in zip(track.locate(times), times, strict=True)
        )
        return Track(track.blocks, tuple(segments), times)

    meshes = tuple(posterior.meshes[index] for index in posterior.track.locate(times))
    reference = posterior.reference and moments(posterior.reference)
    return replace(posterior, track=moments(posterior.track), meshes=meshes, reference=reference, moments_only=True)


def _moment(segment: Segment, time: float) -> Segment:
    """One time of a step, as the tangent line there, so that the rate of change can still be predicted."""
    value = segment.at(time)
    values = np.stack([value - segment.step * segment.at(time, 1), value], axis=1)
    return Segment(segment.mesh, time - segment.step, segment.step, np.array([0.0, 1.0]), values, segment.epoch)
