"""Later readings: the smoother, parameters, unknown functions, model error, and continuing a solution."""

import numpy as np
import pytest
import scipy.stats

import numgp as ng
from benchmarks import cases, peers
from benchmarks.cases import relative_error

PI = np.pi
X = np.linspace(0.05, 0.95, 10)


def line(equations, boundary, interval=(0, 1), /, **params):
    return ng.Problem(equations, domain={"x": interval}, boundary=boundary, params=params)


def scattered(truth, count, noise, t_end, seed=0, interval=(0, 1), **options):
    rng = np.random.default_rng(seed)
    x, t = rng.uniform(*interval, count), rng.uniform(0, t_end, count)
    return ng.Data(truth(x, t) + rng.normal(0, noise, count), x=x, t=t, **options)


def decay(x, t):
    return np.sin(PI * x) * np.exp(-(PI**2) * t)


START = {"u": ng.Data(decay(X, 0) + 0.1 * np.cos(40 * X), x=X, noise_std=0.1)}
KERNEL = ng.kernels.SquaredExponential(lengthscale=0.25).fixed()


@pytest.mark.parametrize("length", [0, 600])
def test_smoother_equals_a_dense_conditioning_of_its_prior(length):
    """With a long boundary record, the latents come and go, and the smoother has many epochs to cross."""
    t_end, times = (20, np.linspace(0, 20, length)) if length else (0.2, None)
    left = ng.Data(np.sin(6 * times) + np.random.default_rng(1).normal(0, 0.1, length), t=times) if length else 0
    problem, options = (
        line("u_t = u_xx", {"x-": "u = left", "x+": "u = 0"}, left=left),
        {"t_end": t_end, "kernel": KERNEL},
    )
    prior = ng.solve(problem, START, rtol=1e-4, **options)
    data = scattered(lambda x, t: prior.predict("u_x", x=x, t=t).sample(1)[0], 40, 0.03, t_end, noise_std=0.03)
    wanted = {"x": np.tile(X, 3), "t": t_end * np.repeat([0.01, 0.5, 1], 10)}
    joint = prior.predict(["u", "u_x"], **{name: np.append(wanted[name], data.coordinates[name]) for name in wanted})
    mean, new, seen = joint.mean.ravel(), np.arange(30), np.arange(100, 140)
    gain = np.linalg.solve(joint.cov[np.ix_(seen, seen)] + 0.03**2 * np.eye(40), joint.cov[np.ix_(seen, new)]).T

    solution = ng.solve(problem, START, observations={"u_x": data}, model_error=False, **options)
    found = solution.predict("u", **wanted)
    assert relative_error(found.mean, mean[new] + gain @ (data.values - mean[seen])) < 1e-3
    assert relative_error(found.cov, joint.cov[np.ix_(new, new)] - gain @ joint.cov[np.ix_(seen, new)]) < 0.02
    assert not length or len(solution.posterior.windows) > 1


def test_a_forecast_that_is_continued_equals_one_run():
    problem = line("u_t = k*u_xx", {"x": "u = 0"}, k=scipy.stats.norm(1, 0.01))
    data, options = scattered(decay, 30, 0.02, 0.2, noise_std=0.02), {"kernel": KERNEL, "model_error": False}
    halves = [
        {"u": ng.Data(np.where(half, data.values, np.nan), noise_std=0.02, **data.coordinates)}
        for half in (data.coordinates["t"] < 0.1, data.coordinates["t"] >= 0.1)
    ]
    first = ng.solve(problem, START, t_end=0.1, observations=halves[0], **options)
    second = ng.solve(problem, first, t_end=0.2, observations=halves[1], model_error=False)
    whole = ng.solve(problem, START, t_end=0.2, observations={"u": data}, **options)
    found, expected = (solution.predict(["u", "k"], x=X, t=0.2) for solution in (second, whole))
    np.testing.assert_allclose(found.mean, expected.mean, rtol=1e-3)
    np.testing.assert_allclose(found.std, expected.std, rtol=0.02)


def test_a_front_that_is_continued_keeps_its_band():
    case, x = cases.BURGERS, np.linspace(-1, 1, 201)
    problem = line("u_t + u*u_x = 0.02*u_xx", {"x": "u = 0"}, (-1, 1))
    first, whole = (ng.solve(problem, case.noisy(0), t_end=t_end) for t_end in (0.7, 0.75))
    assert (
        relative_error(*(item.predict("u", x=x, t=0.75).std for item in (ng.solve(problem, first, t_end=0.75), whole)))
        < 0.1
    )


def exact_posterior(data, noise, grid):
    """Of k in u_t = k u_xx, under a flat prior on the grid."""
    misfit = np.sum((data.values - decay(data.coordinates["x"], grid[:, None] * data.coordinates["t"])) ** 2, axis=1)
    weights = np.exp(-(misfit - misfit.min()) / (2 * noise**2))
    mean = np.average(grid, weights=weights)
    return mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5


def test_laplace_and_a_parameter_that_the_data_cannot_see():
    params = {"k": scipy.stats.uniform(0.1, 3), "c": scipy.stats.norm(1, 0.01)}
    problem, data = (
        line(["u_t = k*u_xx", "v_t = c*v_xx"], {"x": ["u = 0", "v = 0"]}, **params),
        scattered(decay, 60, 0.03, 0.3),
    )
    solution = ng.solve(problem, {"u": "sin(pi*x)", "v": "sin(pi*x)"}, t_end=0.3, observations={"u": data})
    mean, std = exact_posterior(data, solution.noise_std["u"], np.linspace(0.1, 3.1, 3000))
    assert solution.noise_std["u"] == pytest.approx(0.03, rel=0.2)
    assert solution.params["k"].mean == pytest.approx(mean, abs=0.1 * std)
    assert (solution.params["k"].std, solution.params["c"].std) == pytest.approx((std, 0.01), rel=0.03)
    assert "model error: none" in repr(solution)


def test_hmc_finds_a_skewed_posterior():
    problem, data = (
        line("u_t = k*u_xx", {"x": "u = 0"}, k=scipy.stats.uniform(0.1, 3)),
        scattered(decay, 8, 0.15, 0.3, noise_std=0.15),
    )
    options = {"inference": "hmc", "rtol": 1e-2, "model_error": False}
    solution = ng.solve(problem, {"u": "sin(pi*x)"}, t_end=0.3, observations={"u": data}, **options)
    mean, std = exact_posterior(data, 0.15, np.linspace(0.1, 3.1, 3000))
    assert solution.params["k"].mean == pytest.approx(mean, abs=0.2 * std)
    assert solution.params["k"].std == pytest.approx(std, rel=0.2)
    assert solution.diagnostics["r_hat"]["k"] < 1.05
    np.testing.assert_array_equal(solution.to_arviz().posterior["k"], solution.chains["k"])
    np.testing.assert_allclose(
        solution.predict("u", x=0.5, t=0.1).sample(9), decay(0.5, 0.1 * solution.params["k"].sample(9)), atol=2e-3
    )


def test_the_viscosity_of_burgers():
    problem = line("u_t + u*u_x = nu*u_xx", {"x": "u = 0"}, (-1, 1), nu=scipy.stats.loguniform(0.003, 0.3))
    data = scattered(lambda x, t: peers.cole_hopf(x, t, 0.05), 100, 0.05, 1, interval=(-1, 1))
    lower, upper = ng.solve(problem, {"u": "-sin(pi*x)"}, t_end=1, observations={"u": data}).params["nu"].interval(0.99)
    assert 0.04 < lower < 0.05 < upper < 0.06


def test_a_speed_that_starts_cycles_away():
    problem = line("u_t + c*u_x = 0", {"x": "periodic"}, c=scipy.stats.uniform(0, 4))
    data = scattered(lambda x, t: np.sin(2 * PI * (x - 0.7 * t)), 100, 0.1, 2)
    assert ng.solve(problem, {"u": "sin(2*pi*x)"}, t_end=2, observations={"u": data}).params["c"].mean == pytest.approx(
        0.7, abs=0.01
    )


@pytest.mark.parametrize("size", [1e-6, 1e3])
def test_an_unknown_source_in_any_unit(size):
    modes = [(PI, size), (3 * PI, 2 * size)]
    data = scattered(
        lambda x, t: sum(-c * np.sin(k * x) * np.expm1(-(k**2) * t) / k**2 for k, c in modes), 80, 1e-3 * size, 0.3
    )
    problem = line("u_t = u_xx + f", {"x": "u = 0"}, f=ng.kernels.SquaredExponential())
    found = ng.solve(problem, {"u": 0}, t_end=0.3, observations={"u": data}).predict("f", x=X)
    truth = sum(c * np.sin(k * X) for k, c in modes)
    assert relative_error(found.mean, truth) < 0.1
    assert np.all(np.abs(found.mean - truth) < 3 * found.std)


def test_a_wrong_model_widens_the_band_and_not_the_noise():
    def truth(x, t):
        return decay(x, t) + 0.1 * np.sin(2 * PI * x) * t / 0.3

    problem, data = (
        line("u_t = k*u_xx", {"x": "u = 0"}, k=scipy.stats.uniform(0.1, 3)),
        scattered(truth, 200, 0.005, 0.3),
    )
    honest, naive = (
        ng.solve(problem, {"u": "sin(pi*x)"}, t_end=0.3, observations={"u": data}, model_error=on)
        for on in (True, False)
    )
    found = honest.predict("u", x=X, t=0.25)
    assert honest.noise_std["u"] < 0.008 < 0.03 < naive.noise_std["u"]
    assert np.all(np.abs(found.mean - truth(X, 0.25)) < 3 * found.std)
    assert relative_error(np.cov(found.sample(10_000).T), found.cov) < 0.05


@pytest.mark.parametrize("withheld", [2, 3])
def test_rod_with_a_sensor_withheld(shared_data, withheld):
    rod = cases.rod(shared_data / "rod.csv", alpha=scipy.stats.uniform(3e-5, 9e-5), m=scipy.stats.uniform(0, 0.2))
    solution = rod.solve(observations=rod.observations(withheld))
    found = solution.predict("u", t=rod.t, x=rod.x[withheld], noise=True)
    misfit = np.sqrt(np.mean((found.mean - rod.temperatures[:, withheld]) ** 2))
    assert 5.5e-5 < solution.params["alpha"].mean < 8.5e-5
    assert 0.02 < solution.noise_std["u"] < 0.06
    assert misfit < min(0.5, 2.5 * found.std.mean())
    assert found.std.mean() < 1
