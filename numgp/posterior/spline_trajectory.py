"""A trajectory of spline weights that are polynomials in time over each step."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from numgp.arrays import Array, Points, flat_grid
from numgp.posterior.distribution import Form
from numgp.posterior.step_values import add_derivative
from numgp.posterior.trajectory import BlockLayout, Mesh, Trajectory, refuse_unkept
from numgp.problem.symbols import TIME, Jet


@dataclass(frozen=True, eq=False)
class StepPolynomial:
    """One step, from `start` to `start + step`.

    `values` has the shape (weights, nodes, columns), and is interpolated between the times `start + step * nodes`.
    Column 0 is the mean. The others are a factor of the covariance, in the leading latent variables of a `window`.
    `sites` (n, d) are the places of the artificial data, unless those are averages against the splines of the mesh.
    """

    mesh: Mesh
    start: float
    step: float
    nodes: Array
    values: Array
    window: int = 0
    sites: Array | None = None

    def weights(self, times: Array, order: int = 0) -> Array:
        """The share of each node in a time derivative at these times, shape (times, nodes)."""
        return lagrange(self.nodes, (times - self.start) / self.step, order) / self.step**order

    def at(self, time: float, order: int = 0) -> Array:
        """The columns at one time, shape (weights, columns)."""
        return self.weights(np.array([time]), order)[0] @ self.values

    def line_at(self, time: float) -> StepPolynomial:
        """One time of the step, as the tangent line there, so that the rate of change can still be predicted."""
        value = self.at(time)
        values = np.stack([value - self.step * self.at(time, 1), value], axis=1)
        return replace(self, start=time - self.step, nodes=np.array([0.0, 1.0]), values=values)


@dataclass(frozen=True, eq=False)
class SplineTrajectory(Trajectory):
    """The polynomial of each step, and the time at which it ends."""

    blocks: BlockLayout
    polynomials: tuple[StepPolynomial, ...]
    ends: Array
    kept_only: bool = False

    @property
    def times(self) -> Array:
        return self.ends if self.kept_only else np.append(self.polynomials[0].start, self.ends)

    @property
    def width(self) -> int:
        return self.polynomials[-1].values.shape[2]

    def locate(self, times: Array) -> Array:
        """The step of each time. The end of a step, to within rounding, belongs to that step."""
        return np.minimum(self._reaches.searchsorted(times), len(self.polynomials) - 1)

    def step_at(self, time: float) -> StepPolynomial:
        return self.polynomials[min(int(self._reaches.searchsorted(time)), len(self.polynomials) - 1)]

    def columns(self, form: Form, points: Points) -> Iterator[tuple[int, Array, Array]]:
        coordinates = np.array([points[name] for name in (*self.blocks.coordinates, TIME)], float)
        order, steps = coordinates[-1].argsort(kind="stable"), self.locate(coordinates[-1])
        start, terms = 0, [(item * term[0], *term[1:]) for jet, item in form.items() for term in self.blocks.terms(jet)]
        while start < order.size:
            # The steps of a window follow each other, and each has at least the columns of the one before.
            window = self.polynomials[steps[order[start]]].window
            last = bisect_right(self.polynomials, window, key=lambda polynomial: polynomial.window) - 1
            chosen = order[start : (start := int(steps.searchsorted(last, side="right", sorter=order)))]
            total = np.zeros((chosen.size, self.polynomials[steps[chosen[-1]]].values.shape[2]))
            for factors, block, orders, in_time in terms:
                add_derivative(
                    self.polynomials, steps, chosen, coordinates, factors, self.blocks, block, orders, in_time, total
                )
            yield window, chosen, total

    def last_columns(self) -> tuple[int, list[Array]]:
        last = self.polynomials[-1]
        return last.window, [last.values[part, -1] for part in self.blocks.slices(last.mesh)]

    def last_mesh(self, name: str) -> Mesh:
        return self.polynomials[-1].mesh

    def first_column(self) -> SplineTrajectory:
        firsts = (replace(item, values=item.values[:, :, :1].copy(), window=0) for item in self.polynomials)
        return replace(self, polynomials=tuple(firsts))

    def scaled(self, factor: float) -> SplineTrajectory:
        return replace(self, polynomials=tuple(replace(item, values=factor * item.values) for item in self.polynomials))

    def kept(self, times: Array) -> SplineTrajectory:
        times = np.union1d(times[times < self.ends[-1]], self.ends[-1:])
        lines = (self.polynomials[index].line_at(time) for index, time in zip(self.locate(times), times, strict=True))
        return SplineTrajectory(self.blocks, tuple(lines), times, kept_only=True)

    def check(self, jets: Sequence[Jet], points: Points) -> None:
        if self.kept_only:
            times = np.unique(points[TIME])
            nearest = self.locate(times)
            refuse_unkept(times[np.abs(self.ends[nearest] - times) > self._slack[nearest]])

    def artificial_points(self, time: float) -> Points:
        step = self.step_at(time)
        if step.sites is not None:
            return dict(zip(self.blocks.coordinates, step.sites.T, strict=True))
        return inner_sites(self.blocks.coordinates, step.mesh)

    @cached_property
    def _reaches(self) -> Array:
        return self.ends + self._slack

    @cached_property
    def _slack(self) -> Array:
        """It must not swallow a far shorter step that follows."""
        steps = np.array([polynomial.step for polynomial in self.polynomials])
        return np.minimum(1e-6 * steps, 1e-2 * np.diff(self.ends, append=np.inf))


def inner_sites(coordinates: Sequence[str], mesh: Mesh) -> Points:
    """The centres of the splines that are zero on the sides."""
    lines = (axis.sites if axis.periodic else axis.sites[1:-1] for axis in mesh)
    return flat_grid(dict(zip(coordinates, lines, strict=True)))


def lagrange(nodes: Array, at: Array, order: int = 0) -> Array:
    """A derivative of each Lagrange polynomial of the nodes, shape (at, nodes)."""
    coefficients = _lagrange_coefficients(tuple(nodes.tolist()), order)
    return (at[:, None] - 0.5) ** np.arange(len(coefficients)) @ coefficients


@lru_cache(maxsize=256)
def _lagrange_coefficients(nodes: Sequence[float], order: int) -> Array:
    # Powers about the middle of the step are far better conditioned than those about its start.
    inverse = np.linalg.inv(np.vander(np.array(nodes) - 0.5, increasing=True))
    return np.polynomial.polynomial.polyder(inverse, order)
