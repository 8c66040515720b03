"""Steps for schemes that are stable only in part of the left half plane."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np
import scipy.sparse.linalg

from numgp import schemes
from numgp.arrays import Array
from numgp.engines.base import Goal
from numgp.engines.galerkin.accuracy import Accuracy
from numgp.engines.galerkin.march import march, stepper_for
from numgp.engines.galerkin.mesh_control import repeated
from numgp.engines.galerkin.recorder import SplineRun
from numgp.engines.galerkin.resolution import SplineResolution
from numgp.engines.galerkin.step_control import FreeSteps, GivenStep
from numgp.engines.galerkin.step_formula import CONSISTENCY, radau_above
from numgp.engines.galerkin.system import System
from numgp.errors import InputError
from numgp.inputs.latents import Inputs

_DENSE_SIZE = 400
# The evenly spaced steps whose spectra are found, beside those with the narrowest intervals.
_SPECTRA = 12


def stable_resolution(accuracy: Accuracy, inputs: Inputs, resolution: SplineResolution) -> SplineResolution:
    """A pilot run's meshes, whose spectra decide which steps are stable. An unstable `dt` is refused."""
    problem, scheme, steps = accuracy.problem, resolution.scheme, resolution.steps
    implicit = replace(resolution, goal=Goal(resolution.goal.rtol), scheme=radau_above(4), steps=FreeSteps())
    pilot = accuracy.measure(march(problem, inputs, implicit, accuracy.derivative)).run
    meshes = pilot.log.meshes
    narrowest = [min(axis.widths.min() for axis in mesh) for mesh in meshes]
    picks = np.union1d(np.linspace(0, len(meshes) - 1, _SPECTRA).astype(int), np.argsort(narrowest)[:3])
    is_repeat = [problem.system.has_fixed_operator and meshes[a] is meshes[b] for a, b in itertools.pairwise(picks)]
    rates = [
        _spectrum(problem.system, pilot, n) for n, skip in zip(picks, [False, *is_repeat], strict=True) if not skip
    ]
    dt = steps.dt if isinstance(steps, GivenStep) else inputs.duration
    stable = schemes.stable_step(scheme, np.concatenate(rates), dt, inputs.duration)
    if isinstance(steps, FreeSteps):
        steps = FreeSteps(stable or math.inf)
    elif stable is not None:
        raise InputError(
            f"The scheme {scheme.name} is unstable for this problem at dt = {dt:g}. "
            f"dt = {stable:g} would do, or use an A-stable scheme such as 'radau-5'."
        )
    return replace(resolution, steps=steps, meshes=repeated(resolution.meshes, pilot.log))


def _spectrum(system: System, run: SplineRun, step: int) -> Array:
    """The eigenvalues of the linearised equations at the end of a step; of a large system only the largest."""
    polynomial = run.watched.polynomials[step]
    stepper = stepper_for(system, run.inputs)
    stepper.use(polynomial.mesh)
    operator = stepper.rate_operator(CONSISTENCY, run.log.ends[step], polynomial.values[:, -1, :1])
    if (size := stepper.size) <= _DENSE_SIZE:
        return np.linalg.eigvals(operator(np.eye(size)))
    start = np.random.default_rng(0).standard_normal(size)
    wrapped = scipy.sparse.linalg.LinearOperator((size, size), lambda x: operator(x.reshape(size, 1)), dtype=float)
    return 1.05 * scipy.sparse.linalg.eigs(wrapped, 6, ncv=40, tol=1e-2, v0=start, return_eigenvectors=False)
