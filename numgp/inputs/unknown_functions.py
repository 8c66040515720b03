"""An unknown function whose kernel is still to be trained, with one latent for each of its weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from numgp.arrays import Array, Points
from numgp.errors import InputError
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.random_field import RandomField
from numgp.gp.regression import regress
from numgp.gp.training import cholesky, whiten
from numgp.inputs.latents import Inputs
from numgp.kernels import Kernel, Matern, as_kernel
from numgp.problem.curves import Curve, Pieces
from numgp.problem.dynamics import Dynamics
from numgp.problem.known import PythonFunction, Unknown
from numgp.problem.program import Program
from numgp.problem.symbols import Jet, jets
from numgp.splines import Axis, interpolation

DEFAULT_KERNEL = Matern(nu=2.5)
"""What readings cannot see of a function is mostly its fine detail, which a smoother kernel would take to be absent."""

# Along each axis, by the number of axes. On one, there are as many as places of readings, within these bounds.
_INTERVALS, _MOST_INTERVALS = {1: 40, 2: 8, 3: 2, 4: 1}, 96
# A function of a field is the polynomial through so many values, in so many pieces so that it loses no digits.
_VALUES, _PIECES = 12, 4


@dataclass(frozen=True, eq=False)
class Untrained:
    """The weights of some random `fields`, one after another, are `to_weights` times a process at the `sites`.

    It has a `kernel` on the `box`, and unless its mean is given, a further constant with the spread `level`.
    """

    fields: tuple[str, ...]
    sites: Array
    to_weights: Array
    box: Array
    kernel: Kernel
    level: float | None

    @property
    def parameters(self) -> Array:
        return np.append(self.kernel.parameters, np.log([self.level] if self.level else []))

    @property
    def is_size(self) -> Array:
        return np.array([*(role == "amplitude" for role in self.kernel.roles), *[True] * bool(self.level)], bool)

    def with_parameters(self, theta: Array) -> Untrained:
        kernel = self.kernel.with_parameters(theta[: len(self.kernel.roles)])
        return replace(self, kernel=kernel, level=self.level and float(np.exp(theta[-1])))

    @property
    def hyperprior(self) -> Hyperprior:
        """About the present size."""
        spread = float(np.exp(self.parameters[self.is_size].max(initial=-np.inf))) or 1.0
        level = Hyperprior.of_sizes("shape", [spread] * bool(self.level), (1e-4, 1e5))
        return Hyperprior.of_kernel(self.kernel, self.box, spread) + level

    @property
    def factor(self) -> Array:
        """The lower Cholesky factor of the covariance of the weights. Its jitter keeps every direction open."""
        own = self.to_weights @ self.kernel(self.sites, self.sites) @ self.to_weights.T
        return cholesky(own + (self.level or 0) ** 2 + 1e-9 * own.diagonal().mean() * np.eye(len(own)))


def unknown_function(
    name: str, unknown: Unknown, dynamics: Dynamics, inputs: Inputs, read: Sequence[Points]
) -> tuple[dict[str, RandomField], Untrained | None]:
    """Its random fields, which share their latents; and what the readings, at these points, are to train."""
    curve, names = dynamics.scope.curves.get(name), unknown.coordinates
    box = np.array([curve_range(curve)] if curve else [inputs.box[axis] for axis in names])
    periodic = [axis in dynamics.periodic for axis in names]
    if unknown.kernel is None and not read:
        raise InputError(
            f"{name!r} is unknown, and no observations tell of it in this run. Give some, or give it a kernel. To "
            "forecast a function of time, let the run that learns it go on to a later t_end."
        )
    kernel = as_kernel(unknown.kernel or DEFAULT_KERNEL)
    if not curve and not (read and (kernel.roles or unknown.mean is None)):
        process = regress([], box, kernel=kernel, periodic=periodic).process
        sites, to_weights = interpolation(process.axes)
        mean = to_weights @ _mean(unknown, dynamics, sites) if unknown.mean else process.mean
        return {name: replace(process, coordinates=names, mean=mean)}, None

    axes: tuple[Axis, ...] = ()
    if curve:
        fields, sites, to_weights = tuple(curve.latents(name)), _nodes(*box[0])[:, None], np.eye(_VALUES)
    else:
        places = np.unique(np.concatenate([points[names[0]] for points in read])).size if len(names) == 1 else 0
        count = int(np.clip(places, _INTERVALS[len(names)], _MOST_INTERVALS))
        ranges = zip(box, periodic, strict=True)
        axes = tuple(Axis(np.linspace(low, high, count + 1 + 4 * wraps), wraps) for (low, high), wraps in ranges)
        fields, (sites, to_weights) = (name,), interpolation(axes)
    size = abs(unknown.level) or 1.0
    kernel = kernel.periodic_on(box, periodic).scaled_to(box, size)
    untrained = Untrained(fields, sites, to_weights, box, kernel, size if unknown.mean is None and read else None)
    means, factors = (
        np.split(item, len(fields)) for item in (to_weights @ _mean(unknown, dynamics, sites), untrained.factor)
    )
    made = {
        key: RandomField(() if curve else names, axes, *pair) for key, *pair in zip(fields, means, factors, strict=True)
    }
    return made, untrained if read and untrained.parameters.size else None


def unknown_curve(argument: str, low: float, high: float) -> Curve:
    """Lagrange's polynomials on a range, which go on as straight lines."""
    breaks, nodes, columns = np.linspace(low, high, _PIECES + 1), _nodes(low, high), []
    for values in np.eye(_VALUES):
        series = np.polynomial.Chebyshev.fit(nodes, values, _VALUES - 1, (low, high))
        rows = np.column_stack(
            [series.deriv(k)(np.append(low, breaks)) / np.prod(np.arange(1.0, k + 1)) for k in range(_VALUES)]
        )
        rows[[0, -1], 2:] = 0
        columns.append(Pieces(np.append(low, breaks), rows))
    return Curve((argument,), (Pieces(np.array([low, high]), np.zeros((2, 1))), *columns), is_unknown=True)


def curve_range(curve: Curve) -> tuple[float, float]:
    """That of its pieces."""
    pieces = curve.columns[0]
    assert isinstance(pieces, Pieces)
    return float(pieces.breaks[0]), float(pieces.breaks[-1])


def with_kernels(inputs: Inputs, latents: Array, functions: Mapping[str, Untrained]) -> Inputs:
    """The inputs at these latents, with the unknown functions written in the latents of new kernels."""
    random, latents = dict(inputs.random), latents.copy()
    for item in functions.values():
        own, factor = inputs.slice_of(item.fields[0]), item.factor
        latents[own] = whiten(factor, present_factor(inputs, item) @ latents[own])
        for name, rows in zip(item.fields, np.split(factor, len(item.fields)), strict=True):
            random[name] = replace(random[name], factor=rows)
    return replace(inputs, random=random, latents=latents)


def present_factor(inputs: Inputs, function: Untrained) -> Array:
    return np.vstack([inputs.random[name].factor for name in function.fields])


def _nodes(low: float, high: float) -> Array:
    return low + (high - low) * (1 + np.polynomial.chebyshev.chebpts2(_VALUES)) / 2


def _mean(unknown: Unknown, dynamics: Dynamics, sites: Array) -> Array:
    points, mean = dict(zip(unknown.coordinates, sites.T, strict=True)), unknown.mean
    if isinstance(mean, str):
        formula = dynamics.scope.expression(mean)
        if not set(jets(formula)) <= set(map(Jet, points)):
            raise InputError(f"The mean {mean!r} may hold only {list(points)} and numbers.")
        values = Program([formula])({Jet(name): line for name, line in points.items()})[0]
    else:
        values = mean(points) if isinstance(mean, PythonFunction) else np.array(unknown.level if mean is None else mean)
    if not np.isfinite(values).all():
        raise InputError(
            f"The mean of {unknown!r} is not finite everywhere from {sites.min():.3g} to {sites.max():.3g}."
        )
    return np.broadcast_to(values, len(sites))
