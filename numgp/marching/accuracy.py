"""The error of a whole run: measured against a finer run, and brought under the tolerance."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array, Orders
from numgp.marching.formula import formula_of, radau_above
from numgp.marching.gauge import DEFAULT_RTOL
from numgp.marching.march import Progress, Stopped, march
from numgp.marching.recorder import Run
from numgp.marching.space import measured_orders
from numgp.marching.system import weak_system
from numgp.marching.task import Task
from numgp.posterior.spline_trajectory import Mesh, Track
from numgp.splines import along

_ATTEMPTS = 5
# Beyond this relative error, a finer run on the same steps and meshes is too poor to be the measure. A scheme of higher
# order gains much more than further intervals do, so the limit is higher where the meshes are adaptive.
_GROSS = {False: 0.03, True: 0.3}
_SHARES = np.array([0.3, 0.65, 1.0])


@dataclass(frozen=True)
class Checked:
    """A run, a more accurate one of its mean, and their difference relative to the spread over space and time."""

    run: Run
    reference: Run | None
    error: float


def checked(run: Run, progress: Progress | None = None, attempts: int = _ATTEMPTS) -> Checked:
    """Measure a run's error, and run it again more strictly while the part that `rtol` governs is too large."""
    task = run.task
    # rtol governs what is adaptive. The meshes of a scheme that is not A-stable were checked in its pilot run.
    in_time = task.dt is None and not task.frozen
    in_space = task.intervals is None and not task.frozen and (in_time or task.scheme.a_stable)
    for attempt in range(attempts):
        reference = _reference(run, progress)
        errors = difference(run, reference.watched)
        result, excess = _result(run, reference, errors), _excess(run, errors) if in_time or in_space else 0.0
        if excess > 1 and in_time != in_space:
            excess = _excess(run, difference(run, march(_finer(run, in_time, in_space), progress).watched))
        if excess <= 1:
            is_gross = not (in_time and in_space) and result.error > _GROSS[task.intervals is None]
            return _against_adaptive(result, progress) if is_gross else result
        if attempt + 1 < attempts:
            run = march(_stricter(run.task, excess), progress)
    raise Inaccurate(result)


def _stricter(task: Task, excess: float) -> Task:
    # A step's error is controlled in the order of its polynomial, and adds up in the order of the scheme.
    formula, (time, space) = formula_of(task.scheme), task.strictness
    power = max(1.0, (formula.memory + len(formula.dense)) / task.scheme.order)
    factor, least = 0.5 / min(excess, 1e3), 1e-13 / (task.rtol or DEFAULT_RTOL)
    return replace(task, strictness=(max(time * factor**power, least), max(space * factor, least)))


class Inaccurate(Exception):
    """No run met the tolerance. `best` is the last, whose band holds its error."""

    def __init__(self, best: Checked) -> None:
        super().__init__(best)
        self.best = best

    def onset(self) -> float:
        """The time from which the error stays above the tolerance."""
        run, reference = self.best.run, self.best.reference
        assert reference is not None
        allowed = run.gauge.overall()[1][:, 0]
        is_good = np.all(step_differences(run, reference.watched)[..., 0] <= allowed, axis=1)
        good = np.flatnonzero(is_good[:-1]) if not is_good[-1] else np.empty(0, int)
        return float(run.track.ends[good[-1]]) if good.size else run.task.span[0]


def _reference(run: Run, progress: Progress | None) -> Run:
    try:
        return march(_finer(run, True, True), progress)
    except Stopped as stop:
        raise Stopped(stop.cause, stop.time, run) from None


def _finer(run: Run, in_time: bool, in_space: bool) -> Task:
    """The same steps with a scheme of higher order, and the same meshes with more intervals."""
    task, log = run.task, run.log
    refined: dict[int, Mesh] = {}
    for mesh in log.meshes if in_space else ():
        if id(mesh) not in refined:
            factor = 1.3 if len(mesh) > 1 else 2.0 if task.intervals else 1.4
            refined[id(mesh)] = tuple(
                ruler.refined(axis, factor) for ruler, axis in zip(task.landmarks.rulers, mesh, strict=True)
            )
    return replace(
        task,
        system=weak_system(task.system.evolution) if task.frozen else task.system,
        scheme=radau_above(max(task.scheme.order + 1, 4)) if in_time else task.scheme,
        steps_of=log if in_time or task.dt is None else None,
        meshes_of=replace(log, meshes=tuple(refined.get(id(mesh), mesh) for mesh in log.meshes)),
        intervals=None,
        kernels=None,
        frozen=False,
        guide=None if task.system.is_linear or task.keep is not None or task.intervals else run.watched,
        carry="witness" if task.carry != "nothing" and (task.dt is None or task.intervals is None) else "nothing",
        strictness=(0.3 * task.strictness[0], task.strictness[1]),
    )


def _against_adaptive(result: Checked, progress: Progress | None) -> Checked:
    """Measure a gross error against an adaptive run, where the problem allows one."""
    finer = _finer(result.run, True, True)
    task = replace(
        finer,
        scheme=radau_above(4),
        dt=None,
        steps_of=None,
        meshes_of=None,
        guide=None,
        carry="nothing",
        rtol=min(result.error / 10, 0.03),
        strictness=(1, 1),
    )
    try:
        reference = checked(march(task, progress), progress, attempts=3).run
        return _result(result.run, reference, difference(result.run, reference.watched))
    except Inaccurate:
        return result
    except Stopped as stop:
        if isinstance(stop.cause, KeyboardInterrupt):
            raise
        return result


def _result(run: Run, reference: Run, errors: Array) -> Checked:
    spread, allowed = run.gauge.overall()
    size = np.maximum(spread, allowed[:, 0] / (run.task.rtol or DEFAULT_RTOL) * (spread <= allowed[:, 0]))
    return Checked(run, reference, float((errors[:, 0] / np.maximum(size, 1e-300)).max()))


def _excess(run: Run, errors: Array) -> float:
    # The witness is the derivative of the mean, so a front's shift shows in it many times over.
    allowed = run.gauge.overall()[1] * [1, 2 if run.task.system.is_linear else 3]
    return float((errors / np.maximum(allowed[:, : errors.shape[1]], 1e-300)).max())


def difference(run: Run, other: Track) -> Array:
    """The root-mean-square difference over space and time, for each block's mean and witness."""
    spans = np.diff(run.track.ends, prepend=run.task.span[0])
    return np.sqrt(np.tensordot(spans, step_differences(run, other) ** 2, 1) / run.task.duration)


def step_differences(run: Run, other: Track) -> Array:
    """The same within each segment, shape (segments, blocks, columns)."""
    system, shares = run.task.system, _SHARES if run.task.keep is None else _SHARES[-1:]
    width = min(track.segments[0].values.shape[2] for track in (run.watched, other))
    squares = np.zeros((len(run.watched.segments), len(system.unknowns), width))
    matrices: dict[tuple[Orders, Mesh, Mesh], list[Array]] = {}

    def values(mesh: Mesh, on: Mesh, block: int, orders: Orders, columns: Array) -> Array:
        if (key := (orders, mesh, on)) not in matrices:
            if len(matrices) > 16:
                matrices.clear()
            matrices[key] = [
                axis.matrix(fine.quadrature[0], order) for axis, fine, order in zip(mesh, on, orders, strict=True)
            ]
        return along(
            matrices[key], columns[system.blocks.slices(mesh)[block]].reshape(*(axis.size for axis in mesh), -1)
        )

    for number, segment in enumerate(run.watched.segments):
        times = segment.start + segment.step * shares
        indices = other.locate(times)
        for index in set(indices.tolist()):
            partner, chosen = other.segments[index], times[indices == index]
            own, theirs = (item.weights(chosen) @ item.values[:, :, :width] for item in (segment, partner))
            for block, unknown in enumerate(system.unknowns):
                for orders in measured_orders(unknown.measured, len(segment.mesh)):
                    gaps = (
                        values(segment.mesh, partner.mesh, block, orders, own)
                        - values(partner.mesh, partner.mesh, block, orders, theirs)
                    ) ** 2
                    for axis in partner.mesh:
                        gaps = np.tensordot(axis.quadrature[1], gaps, 1)
                    squares[number, block] += gaps.reshape(-1, width).sum(axis=0) / len(shares)
    return np.sqrt(squares)
