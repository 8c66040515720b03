"""Simulated experiments: a wrong equation, correlated noise, the evidence, unknown functions, and the cost of more."""

from functools import cache

import numpy as np
from numpy import exp, pi, sin
from scipy import stats

import numgp as ng
from benchmarks.harness import main, percent, row
from benchmarks.peers import Neumann, reaction_diffusion

UNIT = {"x": (0, 1)}
FIXED = {"domain": UNIT, "boundary": {"x": "u = 0"}}
CLOSED = {"domain": UNIT, "boundary": {"x": "u_x = 0"}}
RIVALS = {"u*(1 - u)": lambda u: u * (1 - u), "u*(1 - u**2)": lambda u: u * (1 - u**2)}
SENSORS, TIMES = np.linspace(0.02, 0.98, 25), np.linspace(0.25, 1.5, 6)


def held(prediction, truth):
    """The share of the truth that lies in the 95% band."""
    lower, upper = prediction.interval()
    return float(np.mean((lower <= truth) & (truth <= upper)))


def lacking(seed, loss=0.5, **options):
    """Heat and its integral v, from 80 readings of a truth that also loses `loss*u`."""
    rng = np.random.default_rng(seed)
    x, t = rng.uniform(0, 1, (2, 80))
    read = ng.Data(rng.normal(sin(pi * x) * exp(-(0.1 * pi**2 + loss) * t), 0.01), x=x, t=t)
    problem = ng.Problem(["u_t = 0.1*u_xx", "v_t = u"], **FIXED)
    return ng.solve(problem, {"u": "sin(pi*x)", "v": 0}, t_end=1, observations={"u": read}, progress=False, **options)


def lacking_rows(draws):
    shares, ratios, rate = [], [], 0.1 * pi**2 + 0.5
    for seed in range(draws):
        solution, rng = lacking(seed), np.random.default_rng([seed, 1])
        x, t = rng.uniform(0, 1, (2, 200))
        u, v = solution.predict("u", x=x, t=t, noise=True), solution.predict("v", x=x, t=t)
        withheld = rng.normal(sin(pi * x) * exp(-rate * t), 0.01)
        shares.append([held(u, withheld), held(v, sin(pi * x) * (1 - exp(-rate * t)) / rate)])
        free, bound = (lacking(seed, 0, model_error=flag).predict("u", x=x, t=t, noise=True) for flag in (True, False))
        ratios.append(np.median(free.std / bound.std))
    for name, share in zip(("withheld readings", "a field that is not read"), np.mean(shares, axis=0), strict=True):
        yield result(f"The equation lacks a term: {name} held", draws, percent(share))
    yield result("The equation is right: a model error is kept", draws, percent(np.mean(np.array(ratios) != 1)))


def result(question, draws, answer):
    return row(question=question, draws=draws, answer=answer)


def drifting(seed, **options):
    """A diffusivity of 1, from three sensors whose noise has a correlation of 0.9 from one reading to the next."""
    x, t = np.array([[0.25], [0.5], [0.8]]), np.linspace(0, 0.3, 101)[1:]
    covariance = 1e-4 * 0.9 ** np.abs(np.subtract.outer(np.arange(t.size), np.arange(t.size)))
    noise = np.random.default_rng(seed).standard_normal((3, t.size)) @ np.linalg.cholesky(covariance).T
    read = {"u": ng.Data(sin(pi * x) * exp(-(pi**2) * t) + noise, x=x, t=t)}
    problem = ng.Problem("u_t = k*u_xx", params={"k": stats.uniform(0.5, 1.5)}, **FIXED)
    return ng.solve(problem, {"u": "sin(pi*x)"}, t_end=0.3, observations=read, progress=False, **options)


def linear_evidence(seed):
    """`log_evidence` and its exact value, for normal amplitudes of a start and of a source."""
    rng = np.random.default_rng(seed)
    x, t = rng.uniform(0, 1, (2, 30))
    effects = np.array(
        [sin(pi * x) * exp(-0.1 * pi**2 * t), sin(2 * pi * x) * (1 - exp(-0.4 * pi**2 * t)) / 0.4 / pi**2]
    )
    readings = stats.multivariate_normal(effects[0], effects.T @ np.diag([0.25, 4]) @ effects + 0.05**2 * np.eye(30))
    values, params = readings.rvs(random_state=rng), {"a": stats.norm(1, 0.5), "b": stats.norm(0, 2)}
    problem, read = (
        ng.Problem("u_t = 0.1*u_xx + b*sin(2*pi*x)", params=params, **FIXED),
        ng.Data(values, x=x, t=t, noise_std=0.05),
    )
    solution = ng.solve(problem, {"u": "a*sin(pi*x)"}, t_end=1, observations={"u": read}, model_error=False)
    return solution.log_evidence, readings.logpdf(values)


@cache
def front(law):
    """At the `TIMES` and `SENSORS`, under three times a law of `RIVALS`."""
    options = {"domain": (0, 1), "boundary": (Neumann(), Neumann()), "diffusivity": 0.01}
    return reaction_diffusion(
        lambda x: 0.02 + 0.5 * exp(-30 * x**2), SENSORS, TIMES, source=lambda u, x, t: 3 * RIVALS[law](u), **options
    )


def with_front(problem, law, seed, **options):
    read = ng.Data(np.random.default_rng(seed).normal(front(law), 0.02), x=SENSORS, t=TIMES[:, None])
    start = {"u": "0.02 + 0.5*exp(-30*x**2)"}
    return ng.solve(problem, start, t_end=TIMES[-1], observations={"u": read}, progress=False, **options)


def choice(truth, seed):
    """The law of `RIVALS` with the larger evidence, when its rate and the diffusivity are unknown."""
    params = {"D": stats.loguniform(1e-3, 0.1), "r": stats.loguniform(0.5, 10)}
    problems = {law: ng.Problem(f"u_t = D*u_xx + r*{law}", params=params, **CLOSED) for law in RIVALS}
    return max(RIVALS, key=lambda law: with_front(problems[law], truth, seed).log_evidence)


def source_history(seed, **options):
    """Each of these gives the solution, the function's name, and points with the truth there."""
    x, t, rate = np.array([[0.3], [0.6]]), np.linspace(0, 2, 61), pi**2
    size = (rate * sin(4 * t) - 4 * np.cos(4 * t) + 4 * exp(-rate * t)) / (rate**2 + 16) + (1 - exp(-rate * t)) / rate
    read = {"u": ng.Data(np.random.default_rng(seed).normal(sin(pi * x) * size, 0.004), x=x, t=t)}
    problem = ng.Problem("u_t = u_xx + f*sin(pi*x)", params={"f": ng.Unknown("t")}, **FIXED)
    solution = ng.solve(problem, {"u": 0}, t_end=2, observations=read, progress=False, **options)
    return solution, "f", {"t": t}, 1 + sin(4 * t)


def earlier_state(seed, **options):
    def exact(x, t):
        return sum(size * sin(k * pi * x) * exp(-0.05 * (k * pi) ** 2 * t) for k, size in ((1, 1), (2, -0.5), (3, 0.4)))

    x, t = SENSORS, np.array([[0.2], [0.4]])
    read = {"u": ng.Data(np.random.default_rng(seed).normal(exact(x, t), 0.01), x=x, t=t)}
    problem = ng.Problem("u_t = 0.05*u_xx", **FIXED)
    solution = ng.solve(problem, {"u": ng.Unknown("x")}, t_end=0.4, observations=read, progress=False, **options)
    return solution, "u", {"x": x, "t": 0}, exact(x, 0)


def reaction_law(seed, **options):
    problem, u = ng.Problem("u_t = 0.01*u_xx + f", params={"f": ng.Unknown("u")}, **CLOSED), np.linspace(0.03, 0.95, 40)
    return with_front(problem, "u*(1 - u**2)", seed, **options), "f", {"u": u}, 3 * u * (1 - u**2)


UNKNOWN_FUNCTIONS = [source_history, earlier_state, reaction_law]


def decays(experiments, readings):
    """A call that learns a diffusivity from so many experiments, each with a noisy start and so many readings."""
    problem, each = ng.Problem("u_t = k*u_xx", params={"k": stats.loguniform(0.01, 1)}, **FIXED), []
    for rng in map(np.random.default_rng, range(experiments)):
        (x, t), size = rng.uniform(0, 1, (2, readings)), rng.uniform(1, 2)
        start = ng.Data(rng.normal(size * sin(pi * SENSORS), 0.02), x=SENSORS)
        read = ng.Data(rng.normal(size * sin(pi * x) * exp(-0.1 * pi**2 * t), 0.02), x=x, t=t)
        each.append(ng.Experiment(problem, {"u": start}, t_end=1, observations={"u": read}))
    return lambda: ng.solve(each, progress=False)


def run(quick):
    many, some = (2, 2) if quick else (100, 20)
    yield from lacking_rows(many)
    for label, flag in (("", True), (", under `model_error=False`", False)):
        share = np.mean([held(drifting(seed, model_error=flag).params["k"], 1) for seed in range(many)])
        yield result(f"The noise is correlated: the diffusivity held{label}", many, percent(share))
    error = max(abs(np.subtract(*linear_evidence(seed))) for seed in range(some))
    yield result("`log_evidence` of a linear problem: its largest error", some, error)
    truths = [list(RIVALS)[seed % 2] for seed in range(some)]
    right = np.mean([choice(truth, seed) == truth for seed, truth in enumerate(truths)])
    yield result("`log_evidence` picks the true one of two laws", some, percent(right))
    for case in UNKNOWN_FUNCTIONS:
        found = [case(seed) for seed in range(some)]
        share = np.mean([held(solution.predict(name, **where), truth) for solution, name, where, truth in found])
        yield result(f"An unknown {case.__name__.replace('_', ' ')} held", some, percent(share))


if __name__ == "__main__":
    main(run)
