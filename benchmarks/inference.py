"""Learning two parameters from later readings, beside least squares. Times are medians over draws of the data."""

from functools import partial

import numpy as np
import scipy.optimize
import scipy.stats

import numgp as ng
from benchmarks.harness import main, percent, race, row, timed
from benchmarks.peers import Neumann, burgers_lsoda, cole_hopf, reaction_diffusion

SENSORS, HOURS = np.linspace(0.02, 0.98, 25), np.array([0.25, 0.5, 0.75, 1])
RATES_START = "0.3 + 0.25*tanh((abs(x - 0.5) - 0.2)/0.05)"

RATES, VISCOSITY_AND_SPEED = np.array([0.01, 2.0]), np.array([0.05, 1.0])
X = np.linspace(-0.96, 0.96, 25)


def fisher(diffusivity, rate, **options):
    return reaction_diffusion(
        lambda x: 0.3 + 0.25 * np.tanh((abs(x - 0.5) - 0.2) / 0.05),
        SENSORS,
        HOURS,
        domain=(0, 1),
        boundary=(Neumann(), Neumann()),
        diffusivity=diffusivity,
        source=lambda u, x, t: rate * u * (1 - u),
        **options,
    )


def least_squares(model, readings, first):
    """Its differences must be well above the tolerance of LSODA."""

    def residuals(logs):
        return (model(*np.exp(logs - 1) * first) - readings).ravel()

    return np.exp(scipy.optimize.least_squares(residuals, np.ones(2), diff_step=1e-3).x - 1) * first


def two_rates(seed, **options):
    """The calls of numgp and of the peer, and the truth."""
    readings = fisher(*RATES) + np.random.default_rng(seed).normal(0, 0.02, (HOURS.size, SENSORS.size))

    def solve():
        priors = {"D": scipy.stats.loguniform(1e-3, 1), "r": scipy.stats.loguniform(0.1, 10)}
        equation, seen = "u_t = D*u_xx + r*u*(1 - u)", {"u": ng.Data(readings, x=SENSORS, t=HOURS[:, None])}
        problem = ng.Problem(equation, domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}, params=priors)
        return ng.solve(problem, {"u": RATES_START}, t_end=1, observations=seen, progress=False, **options)

    return solve, partial(least_squares, partial(fisher, cells=100, tolerance=1e-5), readings, [0.03, 1.0]), RATES


def viscosity_and_speed(seed):
    readings = np.random.default_rng(seed).normal(cole_hopf(X, HOURS[:, None], VISCOSITY_AND_SPEED[0]), 0.05)

    def solve():
        priors = {"nu": scipy.stats.loguniform(0.003, 0.3), "c": scipy.stats.uniform(0.5, 1.5)}
        problem = ng.Problem("u_t + c*u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params=priors)
        seen = {"u": ng.Data(readings, x=X, t=HOURS[:, None])}
        return ng.solve(problem, {"u": "-sin(pi*x)"}, t_end=1, observations=seen, progress=False)

    def model(nu, c):
        return burgers_lsoda(lambda x: -np.sin(np.pi * x), X, c * HOURS, nu=nu / c, cells=100)

    return solve, partial(least_squares, model, readings, [0.03, 1.25]), VISCOSITY_AND_SPEED


def figures(solve, peer, truth):
    (seconds, found), (theirs, best) = timed(lambda: _learned(solve()), 1), timed(peer, 1)
    mean, std, lower, upper = found
    return seconds, theirs, np.max(abs(mean - best) / std), np.mean((lower <= truth) & (truth <= upper))


def _learned(solution):
    both = solution.predict(list(solution.params))
    return both.mean, both.std, *both.interval()


def run(quick):
    for problem, case in [
        ("Fisher's equation: diffusivity and growth", two_rates),
        ('The same, `inference="hmc"`', partial(two_rates, inference="hmc")),
        ("Burgers' equation: viscosity and speed", viscosity_and_speed),
    ]:
        found = np.array([figures(*case(seed)) for seed in range(1 if quick else 25)])
        seconds, theirs, distance, _ = np.median(found, axis=0)
        cells = race(seconds, "`least_squares` around LSODA", theirs)
        yield row(problem=problem, **cells, distance=distance, held=percent(found[:, 3].mean()))


if __name__ == "__main__":
    main(run)
