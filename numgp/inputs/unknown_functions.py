"""An unknown function whose kernel is still to be trained, as a random field with one latent for each spline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from numgp.arrays import Array
from numgp.gp.random_field import RandomField
from numgp.gp.training import cholesky, whiten
from numgp.inputs.latents import Inputs
from numgp.kernels import Kernel
from numgp.splines import Axis, interpolation

_INTERVALS = {1: 40, 2: 8, 3: 2}


def trainable_field(kernel: Kernel, box: Mapping[str, tuple[float, float]], periodic: Sequence[bool]) -> RandomField:
    breaks = (
        np.linspace(*ends, _INTERVALS[len(box)] + 1 + 4 * wraps)
        for ends, wraps in zip(box.values(), periodic, strict=True)
    )
    axes = tuple(map(Axis, breaks, periodic))
    factor = kernel_factor(kernel, axes)
    return RandomField(tuple(box), axes, np.zeros(len(factor)), factor)


def kernel_factor(kernel: Kernel, axes: Sequence[Axis]) -> Array:
    """The lower Cholesky factor of the covariance of the spline weights. Its jitter keeps every direction open."""
    sites, to_weights = interpolation(axes)
    covariance = to_weights @ kernel(sites, sites) @ to_weights.T
    return cholesky(covariance + 1e-9 * covariance.diagonal().mean() * np.eye(len(sites)))


def with_kernels(inputs: Inputs, latents: Array, kernels: Mapping[str, Kernel]) -> Inputs:
    """The inputs at these latents, with the unknown functions written in the latents of new kernels."""
    random, latents = dict(inputs.random), latents.copy()
    for name, kernel in kernels.items():
        old, own = random[name], inputs.slice_of(name)
        random[name] = replace(old, factor=kernel_factor(kernel, old.axes))
        latents[own] = whiten(random[name].factor, old.factor @ latents[own])
    return replace(inputs, random=random, latents=latents)
