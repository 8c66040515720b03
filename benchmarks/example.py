"""One problem of the gallery, and its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import numgp as ng
from benchmarks.harness import Row, timed

# No run that is quicker needs a peer.
QUICK_SECONDS = 0.5


def solver(equations, domain, boundary=None, start=None, params=None, **options):
    return lambda: ng.solve(ng.Problem(equations, domain=domain, boundary=boundary, params=params), start, **options)


@dataclass(frozen=True)
class Example:
    """`solve` uses default settings. `truth` and `peer` give the `expressions` at the `points`, one after another.

    The peer is a plain SciPy or NumPy program, which is run at each of its `resolutions` until it is as accurate.
    """

    name: str
    solve: Callable
    expressions: Sequence[str]
    points: dict
    truth: Callable
    peer: Callable | None = None
    resolutions: Sequence = ()
    most: float = 1e-3
    has_shocks: bool = False
    most_seconds: float = QUICK_SECONDS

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

    def rows(self, tries):
        seconds, (mean, lower, upper) = timed(self.predict, tries)
        truth = np.reshape(self.truth(), mean.shape)
        yield Row(f"**{self.name}**: error", error := self.error(mean, truth), most=self.most)
        yield Row("… held by the 95% band", self.held(lower, upper, truth), "%", least=0.9)
        if seconds < QUICK_SECONDS or not self.peer:
            yield Row("… time", seconds, "s", most=self.most_seconds)
            return
        for resolution in self.resolutions:
            theirs, found = timed(lambda resolution=resolution: self.peer(resolution), 1)
            if (reached := self.error(np.reshape(found, mean.shape), truth)) <= error:
                break
        yield Row(f"… its {seconds:.2g} s, over a peer's with the error {reached:.1e}", seconds / theirs, most=3)
