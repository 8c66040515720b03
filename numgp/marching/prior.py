"""The kernel's own part in a step: the slides' term k - qᵀK⁻¹q, and training on each step's marginal likelihood.

Each stage has the prior u = Φw + r. Φ are the splines of the artificial data, with weights w ~ N(0, τ² I), and r is a
draw from the kernel, held by the splines of a mesh twice as fine. So there are fewer data than features. The data
y = A w + B r are as good as ŵ = A⁻¹y = w + G r, where G = A⁻¹B, and ŵ is what `Stepper.step` returns. With the
kernel's covariance C of r,

    K = τ² I + G C Gᵀ,    u = Φŵ + (I - ΦG) r,    r | ŵ ~ N(C Gᵀ K⁻¹ ŵ,  C - C Gᵀ K⁻¹ G C).

The published recipe trains τ and the kernel on K. Otherwise τ is infinite: r keeps its prior, the mean is the stable
Galerkin one, and the new term is the error that the step would make on a draw from the kernel.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import autograd.numpy as anp
import numpy as np
import scipy.linalg

from numgp.arrays import Array
from numgp.gp.training import cholesky, negative_log_likelihood, train, whiten
from numgp.kernels import Kernel
from numgp.marching.inputs import Grid
from numgp.marching.memory import Memory
from numgp.marching.mesh import interval_errors, total_error, transfer
from numgp.marching.space import Space
from numgp.marching.step import Stepper
from numgp.marching.task import Task
from numgp.posterior.spline_trajectory import Mesh
from numgp.problem.symbols import Jet
from numgp.splines import along, interpolation

MAX_FEATURES = 640
"""On more fine splines than this, a step leaves the kernel out: its dense term is cubic in their number."""


@dataclass(frozen=True)
class Features:
    """The fine splines of a mesh: `lift` takes weights to them, and `to_weights` values at the `sites` (n, d)."""

    space: Space
    lift: Array
    sites: Array
    to_weights: Array

    def covariance(self, kernel: Kernel) -> Array:
        return self.to_weights @ kernel(self.sites, self.sites) @ self.to_weights.T


class Prior:
    """Completes the steps of one run. `kernels` holds those of the blocks, as last trained, and `nuggets` their τ."""

    def __init__(self, task: Task) -> None:
        assert task.kernels is not None
        self.task, self.kernels = task, list(task.kernels)
        self.blocks = [block for block, unknown in enumerate(task.system.unknowns) if not unknown.uniform]
        self.box = np.array([task.inputs.box[name] for name in task.system.evolution.space])
        self._log_shares: Array | None = None
        self.nuggets = np.empty(0)
        self._mesh: Mesh | None = None
        self._details: list[Array] | None = None
        self.features: Features

    def condition(
        self, stepper: Stepper, memory: Memory, stages: Array, dt: float, allowed: Array
    ) -> tuple[Memory, Array]:
        """The past and the stages (size, stages, columns) on the fine splines, with further columns for the term."""
        space = stepper.form.space
        if math.prod(axis.size + axis.edges.size - 1 for axis in space.mesh) * len(self.blocks) > MAX_FEATURES:
            return memory, stages
        if self._mesh is not space.mesh:
            self._mesh, self.features, self._details = space.mesh, _features(space), None
        if self.task.frozen:
            lifted, fresh = self._published(stepper, stages)
        else:
            directions = self._directions(space, stages[:, -1], dt, allowed)
            if not directions.shape[1]:
                return memory, stages
            lifted, fresh = np.tensordot(self.features.lift, stages, 1), self._unseen(stepper, directions)[1]
        stages = np.concatenate([lifted, fresh], axis=2)
        return memory.moved(space.system.blocks, self.features.space.mesh).widened(stages.shape[2]), stages

    def _directions(self, space: Space, state: Array, dt: float, allowed: Array) -> Array:
        """A factor of C. Under a vague prior on Φ, only the part of r that Φ cannot hold matters.

        A kernel that is not fixed takes its amplitude from the error that the splines are seen to make on the mean,
        shared out over the steps so that their independent terms add up to it.
        """
        fine, lift = self.features.space, self.features.lift
        if self._details is None:
            self._details = []
            for block in self.blocks:
                root = self._embedded(block, _root(self.features.covariance(self.kernels[block]), 1e-15))
                detail = root - lift @ transfer(space.system.blocks, root, fine.mesh, space.mesh)
                self._details.append(_root(detail @ detail.T, 1e-12))
        factors = [np.zeros((fine.size, 0))]
        for block, detail in zip(self.blocks, self._details, strict=True):
            if size := np.linalg.norm(fine.norms(detail)[block]) if detail.size else 0.0:
                own = np.where(space.spread_out(range(len(space.slices))) == block, state[:, 0], 0.0)[:, None]
                seen = math.hypot(*map(total_error, space.mesh, interval_errors(space, own))) / 3
                wanted = seen * math.sqrt(dt / self.task.duration) if self.kernels[block].roles else size
                if seen > 0.1 * allowed[block, 0] or not self.kernels[block].roles:
                    factors.append(detail * (wanted / size))
        return np.hstack(factors)

    def _published(self, stepper: Stepper, stages: Array) -> tuple[Array, Array]:
        """Train on ŵ ~ N(0, K), and condition r on it."""
        features, space, count = self.features, stepper.form.space, stages.shape[1]
        identity = np.hstack([self._embedded(block, features.to_weights) for block in self.blocks])
        seen, unseen = self._unseen(stepper, identity)
        data, sites = stages.reshape(-1, stages.shape[2]), len(features.sites)
        parts = np.split(seen.reshape(len(data), -1), count * len(self.blocks), axis=1)
        sizes = np.array([np.abs(stages[part, :, 0]).max() for part in space.slices])
        sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
        rows = np.repeat(space.spread_out(range(len(sizes))), count)
        splits = np.cumsum([len(self.kernels[block].roles) for block in self.blocks])

        def kernels_at(theta: Array) -> list[Kernel]:
            starts = [0, *splits]
            return [
                self.kernels[block].with_parameters(theta[starts[i] : starts[i + 1]])
                for i, block in enumerate(self.blocks)
            ]

        def data_covariance(theta: Array) -> Array:
            grams = [kernel(features.sites, features.sites) for kernel in kernels_at(theta)] * count
            nuggets = anp.diag((sizes * anp.exp(theta[splits[-1] :]))[rows] ** 2)
            return sum((part @ gram @ part.T for part, gram in zip(parts, grams, strict=True)), nuggets)

        nuggets = np.full(len(sizes), math.log(1e-2)) if self._log_shares is None else self._log_shares
        start = np.concatenate([*(self.kernels[block].parameters for block in self.blocks), nuggets])
        bounds = [self.kernels[block].bounds(self.box, sizes[block]) for block in self.blocks]
        bounds.append(np.tile(np.log([1e-5, 1e2]), (len(sizes), 1)))
        theta, _ = train(
            lambda t: negative_log_likelihood(data_covariance(t), data[:, 0]), [start], np.vstack(bounds), tolerance=0.3
        )
        self.nuggets = sizes * np.exp(theta[splits[-1] :])
        lower, self._log_shares = cholesky(data_covariance(theta)), theta[splits[-1] :]
        for block, kernel in zip(self.blocks, kernels_at(theta), strict=True):
            self.kernels[block] = kernel

        roots = [_root(self.kernels[block](features.sites, features.sites), 1e-15) for block in self.blocks]
        root = scipy.linalg.block_diag(*roots * count).reshape(sites * len(parts), -1)
        gain = whiten(lower, np.hstack(parts) @ root)
        rest = _root(np.eye(root.shape[1]) - gain.T @ gain, 1e-15)
        unseen = unseen @ root
        lifted = np.tensordot(features.lift, stages, 1) + unseen @ (gain.T @ whiten(lower, data))
        fresh = (unseen @ rest).reshape(-1, rest.shape[1])
        return lifted, (fresh @ _principal(fresh)).reshape(*lifted.shape[:2], -1)

    def _unseen(self, stepper: Stepper, directions: Array) -> tuple[Array, Array]:
        """G r and (I - ΦG) r, for each of the fine columns r in each stage; shapes (size, stages, stages * columns)."""
        form, sample, fine = stepper.form, stepper.sample, self.features.space
        system, count, width = form.system, len(sample.times), directions.shape[1]

        def change(jet: Jet, grid: Grid) -> tuple[Array, Array]:
            block, names = system.index[jet.name], system.blocks.coordinates
            axes = system.blocks.axes(block, fine.mesh)
            matrices = [axis.matrix(grid[name], jet.by.count(name)) for name, axis in zip(names, axes, strict=True)]
            return np.arange(width), along(matrices, fine.tensor(block, directions))[..., None, :]

        def by_stage(columns: Array) -> Array:
            return (columns[:, :, None] * np.eye(count)[:, :, None]).reshape(len(columns), count, count * width)

        stored, rate, boundary = (
            by_stage(form.derivative(part, part.unknowns, part.by_unknown, sample, change, width))
            for part in (system.stored, system.rate, system.constraints)
        )
        seen = stepper.stages.solve(stored - stepper.mixed(rate), boundary, 1e-8)
        return seen, by_stage(np.repeat(directions[:, None], count, axis=1)) - np.tensordot(self.features.lift, seen, 1)

    def _embedded(self, block: int, columns: Array) -> Array:
        whole = np.zeros((self.features.space.size, columns.shape[1]))
        whole[self.features.space.slices[block]] = columns
        return whole


def _features(space: Space) -> Features:
    mesh = tuple(
        replace(axis, breaks=np.sort(np.append(axis.breaks, (axis.edges[1:] + axis.edges[:-1]) / 2)))
        for axis in space.mesh
    )
    lift = transfer(space.system.blocks, np.eye(space.size), space.mesh, mesh)
    return Features(Space(space.system, mesh), lift, *interpolation(mesh))


def _root(covariance: Array, cut: float) -> Array:
    values, vectors = np.linalg.eigh(covariance)
    kept = values > cut * max(values[-1], 0)
    return vectors[:, kept] * np.sqrt(values[kept])


def _principal(factor: Array) -> Array:
    _, strengths, directions = np.linalg.svd(factor, full_matrices=False)
    return directions[strengths > 1e-6 * strengths[0]].T
