"""Steps for schemes that are stable only in part of the left half plane."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np
import scipy.sparse.linalg

from numgp import schemes
from numgp.arrays import Array
from numgp.errors import InputError
from numgp.marching.accuracy import checked
from numgp.marching.algebra import factorise
from numgp.marching.formula import radau_above
from numgp.marching.march import Progress, march
from numgp.marching.mesh import transfer
from numgp.marching.recorder import Run
from numgp.marching.task import Task
from numgp.marching.weak_form import WeakForm

_DENSE_SIZE = 400
_SPECTRA = 12


def with_stable_steps(task: Task, progress: Progress | None) -> Task:
    """The task on a pilot run's meshes, whose spectra decide which steps are stable. An unstable `dt` is refused."""
    pilot = march(replace(task, scheme=radau_above(4), dt=None, keep=None, kernels=None, carry="witness"), progress)
    pilot = checked(pilot, progress).run
    narrowest = [min(axis.widths.min() for axis in mesh) for mesh in pilot.log.meshes]
    steps = np.union1d(np.linspace(0, len(narrowest) - 1, _SPECTRA).astype(int), np.argsort(narrowest)[:3])
    is_repeat = [
        task.system.has_fixed_operator and pilot.log.meshes[a] is pilot.log.meshes[b]
        for a, b in itertools.pairwise(steps)
    ]
    rates = np.concatenate(
        [_spectrum(pilot, step) for step, skip in zip(steps, [False, *is_repeat], strict=True) if not skip]
    )
    dt = task.dt or task.duration
    stable = schemes.stable_step(task.scheme, rates, dt, task.duration)
    if task.dt is not None and stable is not None:
        raise InputError(
            f"The scheme {task.scheme.name} is unstable for this problem at dt = {dt:g}. "
            f"dt = {stable:g} would do, or use an A-stable scheme such as 'radau-5'."
        )
    return replace(task, meshes_of=pilot.log, longest_step=stable or math.inf)


def _spectrum(run: Run, step: int) -> Array:
    """The eigenvalues of the linearised equations at the end of a step; of a large system only the largest."""
    task, segment, mesh = run.task, run.watched.segments[step], run.log.meshes[step]
    form = WeakForm(task.system, task.inputs, mesh)
    weights = transfer(task.system.blocks, segment.values[:, -1, :1], segment.mesh, mesh)
    linear = form.linearise(form.sample(run.log.ends[step : step + 1], weights))
    size, jacobian = form.space.size, form.pattern.matrix(linear.rate[:, 0] * form.pattern.evolves)
    inverse = factorise(form.pattern, form.mass_entries, linear, np.zeros((1, 1)), np.ones(size))

    def operator(columns: Array) -> Array:
        right = (jacobian @ columns).reshape(size, 1, -1)
        return inverse.solve(right, np.zeros((form.pattern.constraint_count, *right.shape[1:]))).reshape(columns.shape)

    if size <= _DENSE_SIZE:
        return np.linalg.eigvals(operator(np.eye(size)))
    start = np.random.default_rng(0).standard_normal(size)
    wrapped = scipy.sparse.linalg.LinearOperator((size, size), operator, dtype=float)
    return 1.05 * scipy.sparse.linalg.eigs(wrapped, 6, ncv=40, tol=1e-2, v0=start, return_eigenvectors=False)
