"""Simulation-based calibration: draw the truth from the stated prior, and count how often an interval holds it.

Each seed makes one problem of one family, with priors of random shape and width. Its truth is exact, or comes from a
classical solver. Two problems in three also get noisy readings of that truth. All options are the defaults.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

import numgp as ng
from benchmarks.harness import main, percent, row
from benchmarks.peers import Dirichlet, Neumann, burgers_lsoda, reaction_diffusion

PI = np.pi
LEVELS = (0.5, 0.95)


@dataclass(frozen=True)
class Generated:
    """`truth(x, times)` gives the field u, shape (times, x), for the `drawn` values of the parameters."""

    problem: ng.Problem
    initial: dict
    t_end: float
    truth: Callable
    drawn: dict = field(default_factory=dict)


def prior_about(rng, centre, widest):
    """A prior of positive values, of a random shape and a relative width between 2% and the `widest`."""
    width = np.exp(rng.uniform(np.log(0.02), np.log(widest)))
    return [
        stats.lognorm(width, scale=centre),
        stats.loguniform(centre * np.exp(-1.7 * width), centre * np.exp(1.7 * width)),
        stats.uniform(centre * np.exp(-1.7 * width), 2 * centre * np.sinh(1.7 * width)),
        stats.gamma(width**-2 + 2, scale=centre / (width**-2 + 2)),
        stats.norm(centre, centre * min(width, 0.15)),
    ][rng.integers(5)]


def drawn_from(rng, **priors):
    return priors, {name: float(prior.rvs(random_state=rng)) for name, prior in priors.items()}


def gaussian_process(rng, amplitude):
    """A fixed kernel on [0, 1], and one draw of it."""
    length, x = rng.uniform(0.1, 0.4), np.linspace(0, 1, 101)
    covariance = amplitude**2 * np.exp(-(((x[:, None] - x) / length) ** 2) / 2)
    draw = rng.multivariate_normal(0 * x, covariance, check_valid="ignore", method="eigh")
    return ng.kernels.SquaredExponential(lengthscale=length, amplitude=amplitude).fixed(), CubicSpline(x, draw)


def on_unit_interval(equations, boundary, params):
    return ng.Problem(equations, domain={"x": (0, 1)}, boundary=boundary, params=params)


def finite_volumes(start, sides=(Neumann(), Neumann()), **options):  # noqa: B008
    return partial(reaction_diffusion, start, domain=(0, 1), boundary=sides, cells=200, tolerance=1e-7, **options)


def unknown_source(rng, length=1):
    """Linear, in any unit: an unknown source, and a side that swings with a normal amplitude."""
    unit, k = 10.0 ** rng.integers(-3, 4), rng.uniform(0.05, 0.5)
    (kernel, f), (priors, drawn) = gaussian_process(rng, unit), drawn_from(rng, a=stats.norm(unit, unit / 2))
    sides = {"x-": "u = a*sin(4*t)", "x+": "u_x = 0"}
    problem = on_unit_interval("u_t = k*u_xx + f", sides, {"k": k, "f": kernel, **priors})
    left = Dirichlet(lambda t: drawn["a"] / unit * np.sin(4 * t))
    scaled = finite_volumes(0, (left, Neumann()), diffusivity=k, source=f((np.arange(200) + 0.5) / 200) / unit)
    return Generated(problem, {"u": 0}, length, lambda x, t: unit * scaled(x, t), drawn)


def cooling(rng):
    """Linear in the field, far from zero, and not in its two rates."""
    level = rng.choice([0, 293.15])
    priors, drawn = drawn_from(rng, k=prior_about(rng, 0.1, 1), m=prior_about(rng, 1, 1))
    problem = on_unit_interval("u_t = k*u_xx - m*(u - level)", {"x": "u = level"}, {"level": level, **priors})

    def truth(x, t):
        return level + sum(np.sin(w * x) * np.exp(-(drawn["k"] * w**2 + drawn["m"]) * t[:, None]) for w in (PI, 2 * PI))

    return Generated(problem, {"u": "level + sin(pi*x) + sin(2*pi*x)"}, 1, truth, drawn)


def ring(rng, length=1):
    """A wave that goes round, at a speed that may be uncertain by several cycles."""
    priors, drawn = drawn_from(rng, c=prior_about(rng, 1, 0.6 / length), a=prior_about(rng, 1, 0.5))
    problem = on_unit_interval("u_t + c*u_x = 0", {"x": "periodic"}, priors)

    def truth(x, t):
        return drawn["a"] * np.sin(2 * PI * (x - drawn["c"] * t[:, None]))

    return Generated(problem, {"u": "a*sin(2*pi*x)"}, length, truth, drawn)


def string(rng):
    """A string, which shows only the square of its speed."""
    priors, drawn = drawn_from(rng, c=stats.norm(rng.uniform(-1, 1), rng.uniform(0.1, 1)))

    def truth(x, t):
        return np.sin(PI * x) * np.cos(PI * drawn["c"] * t[:, None])

    problem = on_unit_interval("u_tt = (c**2 + 1e-9)*u_xx", {"x": "u = 0"}, priors)
    return Generated(problem, {"u": "sin(pi*x)", "u_t": 0}, 1, truth, drawn)


def fisher(rng):
    priors, drawn = drawn_from(rng, D=prior_about(rng, 0.02, 1), r=prior_about(rng, 2, 0.7))
    problem = on_unit_interval("u_t = D*u_xx + r*u*(1 - u)", {"x": "u_x = 0"}, priors)
    options = {"diffusivity": drawn["D"], "source": lambda u, x, t: drawn["r"] * u * (1 - u)}
    truth = finite_volumes(lambda x: 0.3 + 0.25 * np.cos(2 * PI * x), **options)
    return Generated(problem, {"u": "0.3 + 0.25*cos(2*pi*x)"}, 1, truth, drawn)


def tipping(rng):
    """An unknown source pushes each place towards one of two states."""
    (kernel, f), rate = gaussian_process(rng, 10 ** rng.uniform(-1.5, 0)), rng.uniform(0.5, 3)
    problem = on_unit_interval("u_t = 0.05*u_xx + r*(u - u**3) + f", {"x": "u_x = 0"}, {"r": rate, "f": kernel})
    truth = finite_volumes(0, diffusivity=0.05, source=lambda u, x, t: rate * (u - u**3) + f(x))
    return Generated(problem, {"u": 0}, 1, truth)


def switch(rng):
    """A source that acts only if the sum of two parameters is large."""
    edge = rng.uniform(0, 3)
    priors, drawn = drawn_from(rng, a=stats.norm(), b=stats.norm())
    problem = on_unit_interval("u_t = 0.1*u_xx + a*x + 4*max(a + b - e, 0)", {"x": "u_x = 0"}, {"e": edge, **priors})
    more = 4 * max(drawn["a"] + drawn["b"] - edge, 0)
    truth = finite_volumes(0, diffusivity=0.1, source=lambda u, x, t: drawn["a"] * x + more)
    return Generated(problem, {"u": 0}, 1, truth, drawn)


def front(rng):
    """Burgers' equation from noisy readings. The prior of its start is the library's process of those."""
    nu, x, nodes = rng.uniform(0.01, 0.1), rng.uniform(-1, 1, 24), np.linspace(-1, 1, 201)
    start = {"u": ng.Data(-np.sin(PI * x) + rng.normal(0, rng.uniform(0.03, 0.2), x.size), x=x)}
    problem = ng.Problem("u_t + u*u_x = nu*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u = 0"}, params={"nu": nu})
    (draw,) = ng.solve(problem, start, t_end=0.01, propagate="tangent").predict("u", t=0, x=nodes).sample(1, rng)
    return Generated(problem, start, 0.8, partial(burgers_lsoda, CubicSpline(nodes, draw), nu=nu, tolerance=1e-7))


def predators(rng, length):
    """Lotka and Volterra's cycles, well mixed."""
    priors, drawn = drawn_from(rng, a=prior_about(rng, 1, 0.05), b=prior_about(rng, 1.5, 0.1))
    equations = ["u_t = u_xx + a*u - u*v", "v_t = v_xx + u*v - v"]

    def truth(x, t):
        def rates(_, y):
            return y * [drawn["a"] - y[1], y[0] - 1]

        found = solve_ivp(rates, (0, length), [drawn["b"], 1], "DOP853", t, rtol=1e-10, atol=1e-10)
        return found.y[0][:, None] + 0 * x

    return Generated(on_unit_interval(equations, {"x": "periodic"}, priors), {"u": "b", "v": 1}, length, truth, drawn)


SHORT = [unknown_source, cooling, ring, string, fisher, tipping, switch, front]
LONG = [partial(unknown_source, length=100), partial(ring, length=20), partial(predators, length=60)]
"""64 swings of the side, 20 rounds, and 10 cycles."""


def observations(rng, case):
    """None, or readings at random places, whose noise is given or, if they are many, sometimes learned."""
    if rng.random() < 1 / 3:
        return None
    count = round(np.exp(rng.uniform(np.log(3), np.log(100))))
    x, t = np.sort(rng.uniform(*case.problem.domain["x"], count)), np.sort(rng.uniform(0, case.t_end, count))
    order = rng.permutation(count)
    # The noise must not depend on the truth, so it follows the solution at the priors' centre.
    centre = ng.solve(case.problem, case.initial, t_end=case.t_end, propagate="tangent").predict("u", x=x[order], t=t)
    noise = np.hypot(centre.mean.std(), centre.std.mean()) * np.exp(rng.uniform(np.log(0.01), np.log(0.3)))
    values = case.truth(x, t)[np.arange(count), order] + rng.normal(0, noise, count)
    return {"u": ng.Data(values, x=x[order], t=t, noise_std=None if count > 20 and rng.random() < 0.5 else noise)}


@dataclass(frozen=True)
class Trial:
    """The share that each of the `LEVELS` holds of the field and of the parameters, or None; and how it was solved."""

    is_long: bool
    is_linear: bool
    is_observed: bool
    method: str
    fields: list | None = None
    parameters: list | None = None


def trial(seed):
    """One problem in ten is a long run."""
    rng, is_long = np.random.default_rng([seed, 14]), seed % 10 == 9
    family = LONG[seed // 10 % len(LONG)] if is_long else SHORT[(seed - seed // 10) % len(SHORT)]
    case = family(rng)
    seen = observations(rng, case)
    outcome = partial(Trial, is_long, getattr(family, "func", family) is unknown_source, bool(seen))
    try:
        solution = ng.solve(case.problem, case.initial, t_end=case.t_end, observations=seen, progress=False)
    except ng.SolverError:
        return outcome("refused")
    x, t = np.sort(rng.uniform(*case.problem.domain["x"], 12)), case.t_end * np.sort(rng.uniform(0.1, 1, 6))
    fields = held(solution.predict("u", x=x, t=t[:, None]), case.truth(x, t))
    parameters = held(solution.predict(list(case.drawn)), list(case.drawn.values())) if case.drawn else None
    method = solution.summary.get("inference", solution.summary["band"].removeprefix("an ")).split()[0].strip(",")
    return outcome(method, fields, parameters)


def held(prediction, truth):
    return [np.mean((lower <= truth) & (truth <= upper)) for lower, upper in map(prediction.interval, LEVELS)]


def shares(trials, name):
    """The mean over the trials that have such a figure, for each of the `LEVELS`."""
    return np.mean([found for item in trials if (found := getattr(item, name))] or [[np.nan] * len(LEVELS)], axis=0)


def run(quick):
    trials = [trial(seed) for seed in range(10 if quick else 500)]
    groups = {
        "All": trials,
        "Linear in all that is uncertain": [item for item in trials if item.is_linear],
        "Nonlinear, without observations": [item for item in trials if not item.is_linear and not item.is_observed],
        "Nonlinear, with observations": [item for item in trials if not item.is_linear and item.is_observed],
        "Long runs": [item for item in trials if item.is_long],
    }
    for label, group in groups.items():
        cells = {
            f"{name} in the {level:.0%} interval": percent(share)
            for name in ("fields", "parameters")
            for level, share in zip(LEVELS, shares(group, name), strict=True)
        }
        yield row(problems=label, count=len(group), refused=sum(item.method == "refused" for item in group), **cells)


if __name__ == "__main__":
    main(run)
