"""Work against precision for the named schemes, on the wave equation with fixed steps and points."""

from functools import partial

import numpy as np

from benchmarks.cases import WAVE, relative_error
from benchmarks.harness import Plot, main, row, seconds_text, timed

FEWEST_STEPS = {
    "backward-euler": 150,
    "trapezoidal": 60,
    "bdf-2": 120,
    "radau-3": 40,
    "gauss-legendre-4": 20,
    "radau-5": 12,
    "gauss-legendre-6": 8,
    "radau-7": 8,
}
"""Schemes that are stable at every step on a wave, and the steps from which each converges at its order."""


def work(scheme, steps, tries):
    """(error, seconds), with the error of u and u_t over all steps: at one, the wave's phase can hide a part."""
    seconds, solution = timed(partial(WAVE.solve, scheme=scheme, dt=WAVE.t_end / steps, points=60), tries)
    x, t = np.linspace(0, 1, 201), solution.times[:, None]
    exact = np.array([function(x, t) for function in WAVE.exact.values()])
    return relative_error(solution.predict(list(WAVE.exact), t=t, x=x).mean, exact), seconds


def run(quick):
    curves = {}
    for name, fewest in FEWEST_STEPS.items():
        counts = fewest * 2 ** np.arange(2 if quick else 3)
        curves[name] = [work(name, count, 1 if quick else 2) for count in counts]
        (coarse, _), (fine, seconds) = curves[name][-2:]
        cells = {"steps": counts[-1], "error": fine, "time": seconds_text(seconds)}
        yield row(scheme=name, **cells, measured_order=f"{np.log2(coarse / fine):.2f}")
    yield Plot("time_schemes", "The wave equation with fixed steps", curves)


if __name__ == "__main__":
    main(run)
