"""`Solution`: what `solve` and `fit` return, and `load` opens."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numgp.errors import SolverError
from numgp.posterior.result import Result
from numgp.problem.clock import Clock


class Solution(Result):
    """A result that can also be drawn, exported and saved. The code for each is imported at its first use."""

    def plot(self, expression: str | None = None, /, **options: Any) -> Any:
        """Draw mean, band and data, and return the Matplotlib axes. See `numgp.plotting.plots.plot`."""
        from numgp.plotting.plots import plot

        return plot(self, expression, **options)

    def plot_residuals(self, name: str | None = None, /, *, ax: Any = None) -> Any:
        """Draw a data set's residuals by sensor and time. See `numgp.plotting.checks.plot_residuals`."""
        from numgp.plotting.checks import plot_residuals

        return plot_residuals(self, name, ax)

    def plot_parameters(self, names: Sequence[str] | None = None, /) -> Any:
        """Draw each parameter's prior and posterior, and their pairs. See `numgp.plotting.checks.plot_parameters`."""
        from numgp.plotting.checks import plot_parameters

        return plot_parameters(self, names)

    def animate(self, path: str | os.PathLike[str], expression: str | None = None, **options: Any) -> None:
        """Write a GIF or an MP4 of the solution over time. See `numgp.plotting.movies.animate`."""
        from numgp.plotting.movies import animate

        animate(self, path, expression, **options)

    def to_xarray(self, **coordinates: Any) -> Any:
        """The mean and standard deviation of every field on a grid, as an `xarray.Dataset`."""
        from numgp.plotting.exports import to_xarray

        return to_xarray(self, coordinates)

    def to_arviz(self) -> Any:
        """The HMC draws of the uncertain parameters, for ArviZ."""
        from numgp.plotting.exports import to_arviz

        return to_arviz(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npz file, which `numgp.load` opens."""
        from numgp.files import archive

        archive.save(Result(**vars(self)), path)


def load(path: str | os.PathLike[str]) -> Solution:
    """Open a solution that `Solution.save` wrote."""
    from numgp.files import archive

    return Solution(**vars(archive.load(path)))


def as_solutions(work: Callable[[], Sequence[Result]], clocks: Sequence[Clock]) -> list[Solution]:
    """The results of some work as solutions on these clocks. So is the part of the first that a `SolverError` holds."""
    try:
        return [Solution(**vars(replace(result, clock=clock))) for result, clock in zip(work(), clocks, strict=True)]
    except SolverError as error:
        error.solution = error.solution and Solution(**vars(replace(error.solution, clock=clocks[0])))
        raise
