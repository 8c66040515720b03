"""What a run keeps of its steps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array
from numgp.engines.base import MAX_STORED_BYTES, Run, StepFailure
from numgp.engines.galerkin.log import Log, RunScale
from numgp.engines.galerkin.resolution import SplineResolution
from numgp.inputs.latents import Inputs
from numgp.posterior.spline_trajectory import SplineTrajectory, StepPolynomial
from numgp.posterior.trajectory import BlockLayout, Mesh
from numgp.posterior.windows import LatentWindow


@dataclass(frozen=True, kw_only=True)
class SplineRun(Run):
    """`watched` holds what error control watches: the mean, and the test direction if the run carried one.

    A run `is_abrupt` if its rate has a jump or a narrow feature in the values of a field. `cut` is the
    largest share of its band that its rank has left out.
    """

    resolution: SplineResolution
    trajectory: SplineTrajectory
    watched: SplineTrajectory
    log: Log
    scale: RunScale
    is_abrupt: bool
    cut: float


class Recorder:
    def __init__(self, blocks: BlockLayout, inputs: Inputs, resolution: SplineResolution) -> None:
        self.blocks, self.inputs, self.resolution = blocks, inputs, resolution
        self.polynomials: list[StepPolynomial] = []
        self.watched: list[StepPolynomial] = []
        self.ends: list[float] = []
        self.windows: list[LatentWindow] = []
        self.steps: list[tuple[float, float, Mesh, list[float]]] = []
        self.stored = 0
        self.latest: StepPolynomial | None = None

    def add(self, polynomial: StepPolynomial, end: float, bands: list[float]) -> None:
        """Record a step: whole, or only at the times to keep."""
        keep, self.latest = self.resolution.goal.keep, polynomial
        if keep is None:
            self._store(polynomial, end)
        else:
            for time in keep[len(self.ends) : np.searchsorted(keep, end + 1e-6 * polynomial.step, side="right")]:
                self._store(polynomial.line_at(time), time)
        self.steps.append((end, polynomial.step, polynomial.mesh, bands))
        if self.stored > MAX_STORED_BYTES:
            raise StepFailure(f"the steps fill {MAX_STORED_BYTES / 1e9:g} GB; name the times to keep with keep=")

    def close_window(self, ids: Array, link: Array) -> None:
        """The latents so far, z, give way to linkᵀ z."""
        if self.windows and (not self.polynomials or self.polynomials[-1].window < len(self.windows)):
            before = self.windows[-1].link
            assert before is not None
            self.windows[-1] = replace(self.windows[-1], link=before @ link[: before.shape[1]])
        else:
            self.windows.append(LatentWindow(ids, link))
            self.stored += link.nbytes
        self.latest = None

    def finish(self, ids: Array, scale: RunScale, is_abrupt: bool, cut: float) -> SplineRun | None:
        """The run so far, unless it has not made a step. Its last state is always kept."""
        if self.latest is not None and not (self.ends and self.ends[-1] >= self.steps[-1][0] - 1e-6 * self.latest.step):
            self._store(self.latest.line_at(self.steps[-1][0]), self.steps[-1][0])
        if not (self.polynomials and self.steps):
            return None
        trajectory, watched = (
            SplineTrajectory(self.blocks, tuple(items), np.array(self.ends), self.resolution.goal.keep is not None)
            for items in (self.polynomials, self.watched)
        )
        return SplineRun(
            inputs=self.inputs,
            resolution=self.resolution,
            trajectory=trajectory,
            windows=(*self.windows, LatentWindow(ids)),
            watched=watched,
            log=Log(*zip(*self.steps, strict=True)),
            scale=scale,
            is_abrupt=is_abrupt,
            cut=cut,
        )

    def _store(self, polynomial: StepPolynomial, end: float) -> None:
        values, frame = polynomial.values, (polynomial.mesh, polynomial.start, polynomial.step, polynomial.nodes)
        whole = watched = polynomial
        if values.shape[2] > 1:
            watched = StepPolynomial(*frame, values[:, :, :2].copy())
            whole = StepPolynomial(
                *frame, np.concatenate([values[:, :, :1], values[:, :, 2:]], axis=2), len(self.windows)
            )
        self.ends.append(end)
        self.watched.append(watched)
        self.polynomials.append(whole)
        self.stored += values.nbytes
