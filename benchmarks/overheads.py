"""The price of a band, in plain solves and beside least squares; a fresh process; two cores; a movie; a junction.

Every time of numgp includes reading the equation, training and prediction.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy.optimize
import scipy.stats

import numgp as ng
from benchmarks import monte_carlo
from benchmarks.burgers import TIMES, X, cost_at, lsoda_runs, work
from benchmarks.cases import BURGERS
from benchmarks.harness import Row, main, timed, wall_time
from benchmarks.movie import movie
from benchmarks.peers import Neumann, burgers_ensemble, cole_hopf, reaction_diffusion
from benchmarks.roads import junction

PLAIN_ERROR = 1e-6
"""A plain solve is the fastest LSODA run of Burgers' equation that is so accurate."""

SENSORS, HOURS = np.linspace(0.02, 0.98, 25), np.array([0.25, 0.5, 0.75, 1])
RATES_START = "0.3 + 0.25*tanh((abs(x - 0.5) - 0.2)/0.05)"

FIRST_BAND = """
import numpy as np
import numgp as ng
rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, 24)
data = ng.Data(-np.sin(np.pi * x) + rng.normal(0, 0.15, 24), x=x)
problem = ng.Problem("u_t + u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params={"nu": 0.01/np.pi})
ng.solve(problem, {"u": data}, t_end=1.0).predict("u", t=0.5, x=np.linspace(-1, 1, 200)).std
"""


def burgers(initial, **options):
    equation, params = "u_t + u*u_x = nu*u_xx", {"nu": 0.01 / np.pi}
    problem = ng.Problem(equation, domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params=params)
    return ng.solve(problem, initial, t_end=1, progress=False, **options)


def exact_mean():
    return burgers({"u": "-sin(pi*x)"}).predict("u", t=TIMES[:, None], x=X).mean


def band(data, **options):
    solution = burgers(data, **options)
    return solution, solution.predict("u", t=1, x=X).std


def bands(quick, plain):
    """Medians over draws of the data. The reference of each has 1024 quasi-random members."""
    seconds, errors, nodes = {"auto": [], "ensemble": []}, {"auto": [], "ensemble": []}, np.linspace(-1, 1, 501)
    for data in map(BURGERS.noisy, range(1 if quick else 10)):
        found = {name: timed(partial(band, data, propagate=name), 1 if quick else 2) for name in seconds}
        starts = monte_carlo.sobol_draws(found["auto"][1][0].predict("u", t=0, x=nodes), 4, 16 if quick else 256)
        members = burgers_ensemble(starts, X, 1.0)
        for name, (cost, (_, std)) in found.items():
            seconds[name].append(cost)
            errors[name].append(monte_carlo.std_error(std, members))
    for name, label, most in [("auto", "noisy Burgers", 5), ("ensemble", 'the same with `propagate="ensemble"`', 30)]:
        cost = np.median(seconds[name])
        yield Row(f"{label}, from data to band ({cost:.2g} s), in plain solves", cost / plain, "×", most=most)
        yield Row("… its std error", np.median(errors[name]), most=0.05)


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


def least_squares(readings):
    def residuals(logs):
        return (fisher(*np.exp(logs), cells=100, tolerance=1e-5) - readings).ravel()

    return np.exp(scipy.optimize.least_squares(residuals, np.log([0.03, 1.0])).x)


def two_rates(readings, **options):
    priors = {"D": scipy.stats.loguniform(1e-3, 1), "r": scipy.stats.loguniform(0.1, 10)}
    problem = ng.Problem("u_t = D*u_xx + r*u*(1 - u)", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}, params=priors)
    seen = {"u": ng.Data(readings, x=SENSORS, t=HOURS[:, None])}
    solution = ng.solve(problem, {"u": RATES_START}, t_end=1, observations=seen, progress=False, **options)
    return solution, np.array([[item.mean, item.std] for item in solution.params.values()])


def learning(quick):
    readings = fisher(0.01, 2.0) + np.random.default_rng(0).normal(0, 0.02, (HOURS.size, SENSORS.size))
    peer, best = timed(partial(least_squares, readings), 1 if quick else 5)
    for inference, label, most in [("laplace", "learning two rates", 2), ("hmc", "the same by HMC", 30)]:
        seconds, (solution, found) = timed(partial(two_rates, readings, inference=inference), 1 if quick else 3)
        yield Row(f"{label} ({seconds:.2g} s), over `least_squares` ({peer:.2g} s)", seconds / peer, "×", most=most)
        yield Row("… its distance from that estimate, in stds", np.max(abs(found[:, 0] - best) / found[:, 1]), most=1)
    yield Row("… its effective sample", min(solution.diagnostics["ess"].values()), least=400)


def run(quick):
    exact, tries = cole_hopf(X, TIMES[:, None]), 1 if quick else 5
    error, seconds = work(exact_mean, exact, 3 * tries)
    target = min(error, PLAIN_ERROR)
    runs = [run for order in (4, 6) for run in lsoda_runs(order, exact, target, 0.02 if quick else 0.3)]
    plain, equal = cost_at(runs, PLAIN_ERROR), cost_at(runs, error)
    yield Row("a plain solve", plain, "s")
    label = f"Burgers from the exact start ({seconds:.2g} s, error {error:.1e}), over the best LSODA at that error"
    yield Row(label, seconds / equal, "×", most=1)
    yield from bands(quick, plain)
    yield from learning(quick)

    imports = wall_time("import scipy.linalg, scipy.optimize, scipy.interpolate", tries)
    label = f"a fresh process to its first band, over importing SciPy's linalg, optimize, interpolate ({imports:.2g} s)"
    yield Row(label, wall_time(FIRST_BAND, tries) / imports, "×", most=2)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(2) as two:
        calls = [partial(band, BURGERS.noisy(), propagate="ensemble", executor=pool) for pool in (one, two)]
        # In turns, so that a slow spell of the machine falls on both.
        alone, both = np.min([[timed(call, 1)[0] for call in calls] for _ in range(2 * tries)], axis=0)
    yield Row("an ensemble on two cores, over one", both / alone, "×", most=0.65)
    yield from movie(quick)
    yield from junction(quick)


if __name__ == "__main__":
    main(run)
