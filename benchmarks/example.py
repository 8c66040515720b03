"""One problem of the gallery, and its row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

import numgp as ng
from benchmarks.harness import percent, race, row, seconds_text, timed


def solver(equations, domain, boundary=None, start=None, params=None, **options):
    return lambda: ng.solve(ng.Problem(equations, domain=domain, boundary=boundary, params=params), start, **options)


@dataclass(frozen=True)
class Example:
    """`solve` uses default settings. `truth` and `peer` give the `expressions` at the `points`, one after another.

    The peer is a plain SciPy or NumPy program of that `method`. It is run at each of its `resolutions` until it is as
    accurate.
    """

    name: str
    solve: Callable
    expressions: Sequence[str]
    points: dict
    truth: Callable
    peer: Callable | None = None
    resolutions: Sequence = ()
    method: str = ""
    has_shocks: bool = False

    def predict(self):
        prediction = self.solve().predict(list(self.expressions), **self.points)
        return prediction.mean, *prediction.interval()

    def error(self, found, truth):
        """Of the worst expression, over the truth's standard deviation: the RMS, or at shocks the mean absolute."""
        misses, truth = (np.reshape(item, (len(self.expressions), -1)) for item in (found - truth, truth))
        sizes = np.abs(misses).mean(axis=1) if self.has_shocks else np.sqrt(np.mean(misses**2, axis=1))
        return float(np.max(sizes / truth.std(axis=1)))

    def held(self, lower, upper, truth):
        """The share of the worst expression. No reference is exact beyond a billionth of its spread."""
        lower, upper, truth = (np.reshape(item, (len(self.expressions), -1)) for item in (lower, upper, truth))
        slack = 1e-9 * truth.std(axis=1, keepdims=True)
        return float(np.mean((lower - slack <= truth) & (truth <= upper + slack), axis=1).min())

    def as_row(self, seconds, prediction):
        mean, lower, upper = prediction
        truth = np.reshape(self.truth(), mean.shape)
        error, held = self.error(mean, truth), percent(self.held(lower, upper, truth))
        cells = {"time": seconds_text(seconds)}
        for resolution in self.resolutions:
            theirs, found = timed(partial(self.peer, resolution), 1)
            theirs = theirs if theirs > 0.5 else timed(partial(self.peer, resolution))[0]
            reached = self.error(np.reshape(found, mean.shape), truth)
            cells = race(seconds, self.method, theirs) | {"its_error": reached}
            if reached <= error:
                break
        return row(problem=self.name, error=error, held=held, **cells)
