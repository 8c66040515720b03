"""Posteriors that one Gaussian about one mode gets wrong. Expected values are sums over a grid of exact solutions."""

import numpy as np
import pytest
from scipy import special, stats

import numgp as ng

PI = np.pi


def ring(prior):
    return ng.Problem("u_t + c*u_x = 0", domain={"x": (0, 1)}, boundary={"x": "periodic"}, params={"c": prior})


def with_source(source, **params):
    return ng.Problem(f"u_t = u_xx + {source}", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}, params=params)


def grid_posterior(exact, values, noise, *priors):
    """Each parameter on an even grid of the priors' probability, and the posterior's weight there."""
    count = round(250_000 ** (1 / len(priors)))
    grids = [grid.ravel() for grid in np.meshgrid(*(prior.ppf((np.arange(count) + 0.5) / count) for prior in priors))]
    squares = np.sum((exact(*(grid[:, None] for grid in grids)) - values) ** 2, axis=1)
    return grids, np.exp((squares.min() - squares) / (2 * noise**2))


def assert_same_distribution(found, grid, weights, tolerance=0.07):
    """By Kolmogorov's distance. For 256 independent draws it would be 0.05 on average."""
    values, places = np.unique(grid, return_inverse=True)
    masses, draws = np.bincount(places, weights) / weights.sum(), np.sort(found.sample(1024))
    assert (
        np.abs(np.interp(draws, values, np.cumsum(masses) - masses / 2) - np.arange(0.5, 1024) / 1024).max() < tolerance
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_speed_among_many_cycles(seed):
    rng = np.random.default_rng(seed)
    x, t = rng.uniform(0, 1, 60), rng.uniform(0, 3, 60)
    data = ng.Data(np.sin(2 * PI * (x - 2.3 * t)) + rng.normal(0, 0.05, 60), x=x, t=t)
    solution = ng.solve(ring(stats.uniform(0.1, 5)), {"u": "sin(2*pi*x)"}, t_end=3, observations={"u": data})
    assert solution.params["c"].mean == pytest.approx(2.3, abs=0.003)


@pytest.mark.parametrize("inference", ["laplace", "hmc"])
def test_a_speed_of_unknown_sign(inference):
    t, prior = np.linspace(0, 1, 30), stats.uniform(-1, 2.2)
    values = np.cos(2 * PI * 0.8 * t) + np.random.default_rng(0).normal(0, 0.05, 30)
    seen = {"u": ng.Data(values, x=0, t=t, noise_std=0.05)}
    solution = ng.solve(ring(prior), {"u": "cos(2*pi*x)"}, t_end=1, observations=seen, inference=inference)
    (grid,), weights = grid_posterior(lambda c: np.cos(2 * PI * c * t), values, 0.05, prior)
    assert_same_distribution(solution.params["c"], grid, weights)
    assert "modes: 2" in repr(solution)
    speeds, ahead = solution.params["c"].sample(20), solution.predict("u", x=0.2, t=0.5).sample(20)
    np.testing.assert_allclose(ahead, np.cos(2 * PI * (0.2 - 0.5 * speeds)), atol=2e-3)


T = np.linspace(0.1, 1, 12)
CASES = {
    "modes of unequal weight": ("a**2", lambda a: a**2 * T, [stats.norm(300, 1000)], [1200], 3e4),
    "a lighter mode far in the tail": ("a**2", lambda a: a**2 * T, [stats.norm(-0.54, 0.45)], [0.3], 0.01),
    "modes close together, about a saddle": ("a**2", lambda a: a**2 * T, [stats.norm(0, 1)], [0.1], 5e-4),
    "two rates that can be swapped": (
        "exp(-a*t) + exp(-b*t)",
        lambda a, b: -np.expm1(-a * T) / a - np.expm1(-b * T) / b,
        [stats.lognorm(1, scale=2), stats.lognorm(1, scale=3)],
        [1, 6],
        2e-3,
    ),
    "a rate that is only bounded": ("a*(1 - u)", lambda a: -np.expm1(-a * T), [stats.loguniform(1, 300)], [40], 0.05),
    "a prior whose centre blows up": ("a*(1 + u**2)", lambda a: np.tan(a * T), [stats.norm(2, 1)], [1], 0.05),
    "a switch that is off at the centre": (
        "max(a - 1, 0)",
        lambda a: np.maximum(a - 1, 0) * T,
        [stats.norm()],
        [1.5],
        0.02,
    ),
    "a product": ("a*b", lambda a, b: a * b * T, [stats.uniform(0.5, 2)] * 2, [1, 1.5], 0.1),
    "a thin ring": ("a**2 + b**2", lambda a, b: (a**2 + b**2) * T, [stats.norm(0.5, 1)] * 2, [1, 1], 0.1),
}


@pytest.mark.parametrize("name", CASES)
def test_the_default_gives_the_true_posterior(name):
    source, exact, priors, truth, noise = CASES[name]
    values = exact(*truth) + np.random.default_rng(1).normal(0, noise, T.size)
    problem = with_source(source, **dict(zip("ab", priors, strict=False)))
    seen = {"u": ng.Data(values, x=0.5, t=T, noise_std=noise)}
    solution, (grids, weights) = (
        ng.solve(problem, {"u": 0}, t_end=1, observations=seen),
        grid_posterior(exact, values, noise, *priors),
    )
    for found, grid in zip(solution.params.values(), grids, strict=True):
        assert_same_distribution(found, grid, weights)


def test_a_product_beside_an_uncertain_start():
    """Given the product, readings are Gaussian, with the start's variance in each."""
    x, priors = np.linspace(0, 1, 25), [stats.uniform(0.5, 2)] * 2
    start = {"u": ng.Data(np.sin(12 * x) + np.random.default_rng(0).normal(0, 0.05, 25), x=x, noise_std=0.05)}
    level, t = ng.solve(with_source("0"), start, t_end=2).predict("u", t=2, x=0.5), 1 + T
    values = level.mean + 1.5 * t + np.random.default_rng(1).normal(0, 0.02, t.size)
    seen = {"u": ng.Data(values, x=0.5, t=t, noise_std=0.02)}
    solution = ng.solve(with_source("a*b", a=priors[0], b=priors[1]), start, t_end=2, observations=seen)

    white = np.linalg.inv(np.linalg.cholesky(level.std**2 + 0.02**2 * np.eye(t.size)))
    grids, weights = grid_posterior(lambda a, b: a * b * (white @ t), white @ (values - level.mean), 1, *priors)
    assert_same_distribution(solution.params["a"], grids[0], weights)
    assert solution.predict("a*b").std == pytest.approx(np.cov(grids[0] * grids[1], aweights=weights) ** 0.5, rel=0.15)
    assert "importance weights" in repr(solution)


def test_an_uncertain_gain_on_an_unknown_source():
    """A funnel in eleven latents, on which weights fail. Given the gain, the readings and the source are Gaussian."""
    rng, prior, noise = np.random.default_rng(1), stats.lognorm(1), 0.02
    x, t = rng.uniform(0, 1, (2, 40, 1))
    waves, places = PI * np.arange(60), (np.arange(400) + 0.5) / 400
    rates, kernel = 0.05 * waves**2 + 1e-12, np.exp(-((places[:, None] - places) ** 2) / (2 * 0.2**2))
    cosines = (2 - (waves == 0)) * np.cos(waves * places[:, None]) / places.size
    response = np.cos(waves * x) * -np.expm1(-rates * t) / rates @ cosines.T
    values = response @ np.sin(6 * places) + rng.normal(0, noise, 40)

    params = {"a": prior, "f": ng.kernels.SquaredExponential(lengthscale=0.2, amplitude=1).fixed()}
    problem = ng.Problem("u_t = 0.05*u_xx + a*f", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}, params=params)
    solution = ng.solve(problem, {"u": 0}, t_end=1, observations={"u": ng.Data(values, x=x, t=t, noise_std=noise)})
    assert "HMC" in repr(solution)

    gains, (sizes, axes) = prior.ppf((np.arange(4000) + 0.5) / 4000), np.linalg.eigh(response @ kernel @ response.T)
    variances, along = gains[:, None] ** 2 * sizes + noise**2, values @ axes
    weights = special.softmax(-np.sum(along**2 / variances + np.log(variances), axis=1) / 2)
    assert_same_distribution(solution.params["a"], gains, weights)
    shared = gains[:, None] * (kernel[100] @ response.T @ axes)
    means, stds = np.sum(shared * along / variances, axis=1), np.sqrt(1 - np.sum(shared**2 / variances, axis=1))
    ranks = stats.norm.cdf(solution.predict("f", x=places[100]).interval(0.5), means[:, None], stds[:, None])
    assert weights @ ranks == pytest.approx([0.25, 0.75], abs=0.07)


def test_readings_without_noise_need_no_ensemble():
    """The runs' own error is then as large as the learned noise, and must not pass for curvature."""
    seen = {"u": ng.Data(-np.expm1(-2 * T), x=0.5, t=T)}
    solution = ng.solve(with_source("a*(1 - u)", a=stats.lognorm(1)), {"u": 0}, t_end=1, observations=seen)
    assert solution.params["a"].mean == pytest.approx(2, rel=1e-6)
    assert solution.summary["band"] == "tangent"


def test_an_onset_that_no_tangent_sees_needs_no_model_error():
    t, prior = np.linspace(2, 48, 24), stats.uniform(0, 100)
    values = 0.5 * np.maximum(t - 41, 0) + np.random.default_rng(1).normal(0, 0.3, t.size)
    seen = {"u": ng.Data(values, x=0.5, t=t, noise_std=0.3)}
    solution = ng.solve(with_source("where(t > t0, 0.5, 0)", t0=prior), {"u": 0}, t_end=48, observations=seen)
    (grid,), weights = grid_posterior(lambda t0: 0.5 * np.maximum(t - t0, 0), values, 0.3, prior)
    assert_same_distribution(solution.params["t0"], grid, weights)
    assert solution.summary["model error"] == "none"


def test_a_shock_that_passes_between_two_readings():
    """It moves at the speed 1, so every start from 3 to 4 gives the same readings."""
    t, sides, params = np.arange(1.0, 7), {"x-": "u = 2"}, {"a": stats.uniform(0.5, 6)}
    seen = {"u": ng.Data(2 * (t > 3.5) + np.random.default_rng(0).normal(0, 0.1, t.size), x=7, t=t, noise_std=0.1)}
    problem = ng.Problem("u_t + u*u_x = 0", domain={"x": (0, 8)}, boundary=sides, params=params)
    solution = ng.solve(problem, {"u": "where(x < a, 2, 0)"}, t_end=6, observations=seen, points=160)
    np.testing.assert_allclose(solution.params["a"].interval(), [3.025, 3.975], atol=0.1)


@pytest.mark.parametrize("count", [1, 3, 6])
def test_a_noise_from_few_readings_is_integrated_out(count):
    """Against quadrature over the slope and the noise, under the hyperprior that the manual states."""
    t = np.linspace(2, 0.5, count)
    values = 1.5 * t + np.random.default_rng(0).normal(0, 0.2, count)
    line = ng.Problem("u_t = a", domain={"t": (0, 2)}, params={"a": stats.norm(1, 2)})
    solution = ng.solve(line, {"u": 0}, observations={"u": ng.Data(values, t=t)})

    slopes, logs = np.linspace(-7, 9, 9001), np.linspace(-8, 4, 400)[:, None]
    squares = np.sum((values - slopes[:, None] * t) ** 2, axis=1)
    hyperprior = stats.t(4, np.log(0.3 * (values.std() or values[0])), 1.2).pdf(logs)
    weights = stats.norm(1, 2).pdf(slopes) * np.sum(
        hyperprior * np.exp(-count * logs - squares / 2 / np.exp(2 * logs)), 0
    )
    held = np.interp(solution.params["a"].interval(0.95), slopes, np.cumsum(weights) / weights.sum())
    assert held == pytest.approx([0.025, 0.975], abs=0.008)
