"""The hyperprior and the training, against SciPy."""

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import grad
from scipy import optimize, stats

import numgp as ng
from numgp.gp.hyperprior import Hyperprior
from numgp.gp.training import average, by_differences, learn, negative_log_likelihood, one_by_one
from numgp.kernels import Matern, Periodic, SquaredExponential

BOX = np.array([[0.0, 2.0]])
RNG = np.random.default_rng(0)
X = RNG.uniform(0, 2, 40)
Y = np.sin(2 * np.pi * X / 0.3) + 0.1 * RNG.standard_normal(40)


def test_the_hyperprior_is_student_in_the_units_of_the_problem():
    prior = Hyperprior.of_kernel(Matern(), BOX, 5.0) + Hyperprior.of_noises([10.0])
    thetas = RNG.normal(size=(6, 3))
    density = stats.t.logpdf(thetas, 4, np.log([0.5, 5, 3]), [1, 1, 1.2]).sum(axis=1)
    assert np.ptp(prior.penalty(thetas) + density) < 1e-12
    floored = Hyperprior.of_kernel(Matern(), BOX, 5.0, count=9).penalty
    np.testing.assert_allclose(grad(floored)(thetas[0, :2]), optimize.approx_fprime(thetas[0, :2], floored), rtol=1e-4)


@pytest.mark.parametrize("wrap", [lambda function: function, by_differences])
def test_training_finds_the_mode_of_a_global_search_and_a_period_that_is_not_given(wrap):
    kernel = Periodic().scaled_to(BOX, 1.0)
    prior = Hyperprior.of_kernel(Periodic(), BOX, 1.0) + Hyperprior.of_noises([1.0])

    def likelihood(theta):
        return negative_log_likelihood(kernel.with_parameters(theta[:3])(X, X) + anp.exp(2 * theta[3]) * np.eye(40), Y)

    mode = learn(wrap(likelihood), prior, tolerance=1e-4)
    assert np.exp(mode.theta[2]) == pytest.approx(0.3, rel=0.01)
    peer = optimize.minimize(lambda t: likelihood(t) + prior.penalty(t), np.log([1, 1, 0.3, 0.1]), method="Nelder-Mead")
    assert mode.score == pytest.approx(peer.fun, abs=0.1)


def test_the_average_over_a_noise_agrees_with_quadrature():
    prior, logs = Hyperprior.of_noises([1.0]), np.linspace(-4, 4, 2001)

    def likelihood(theta):
        return 5 * theta[0] + np.sum(Y[:5] ** 2) * anp.exp(-2 * theta[0]) / 2

    thetas, weights = average(one_by_one(likelihood), prior, learn(likelihood, prior), 5)
    density = np.exp(-likelihood([logs])) * stats.t.pdf(logs, 4, np.log(0.3), 1.2)
    assert weights @ np.exp(thetas[:, 0]) == pytest.approx(density @ np.exp(logs) / density.sum(), rel=0.03)


def test_nothing_to_learn():
    assert learn(lambda theta: 2.0, Hyperprior.of_kernel(Matern().fixed(), BOX, 1.0) + Hyperprior.joint([])).score == 2


def fitted(truth, t, noise, seed=0, **options):
    return ng.fit({"y": ng.Data(np.random.default_rng(seed).normal(truth(t), noise), t=t)}, **options)


@pytest.mark.parametrize("seed", range(10))
def test_a_trend_and_a_season_are_learned_from_monthly_readings(seed):
    def truth(t):
        return 1.3 * t + 3 * np.sin(2 * np.pi * t)

    solution = fitted(truth, np.arange(360) / 12, 0.3, seed, kernel=SquaredExponential() + Periodic(period=1))
    ahead = np.linspace(30, 35, 50)
    assert solution.noise_std["y"] == pytest.approx(0.3, rel=0.12)
    y = solution.predict("y", t=ahead)
    assert np.all(np.abs(y.mean - truth(ahead)) < np.minimum(3 * y.std, 1))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("truth", "kernel"),
    [
        (lambda t: 20 * np.sin(t / 3) + 0.5 * np.sin(9 * t), SquaredExponential() + SquaredExponential()),
        (lambda t: 20 * t + 0.5 * np.sin(9 * t), SquaredExponential()),
        (lambda t: t + 3 * np.sin(2 * np.pi * t / 1.1), SquaredExponential() + Periodic(period=1)),
    ],
)
def test_faint_detail_and_a_period_that_is_a_little_off_are_found(truth, kernel, seed):
    solution = fitted(truth, np.linspace(0, 10, 110), 0.05, seed, kernel=kernel)
    assert solution.noise_std["y"] == pytest.approx(0.05, rel=0.25)


@pytest.mark.parametrize(("count", "period"), [(5000, 1), (2000, 1 / 5)])
def test_a_short_cycle_in_many_hourly_readings_is_no_noise(count, period):
    def truth(t):
        return 10 * np.sin(2 * np.pi * t / 365) + 3 * np.sin(2 * np.pi * t / period)

    t = np.linspace(0, count / 24, 300, endpoint=False) + 0.1
    y = fitted(truth, np.arange(count) / 24, 0.3).predict("y", t=t)
    assert np.std(y.mean - truth(t)) < 0.15 / np.sqrt(period)
    assert np.mean(np.abs(y.mean - truth(t)) < 1.96 * y.std) > 0.9


def test_a_heading_that_swings_quickly_is_no_noise():
    t = np.arange(900.0)
    angle = 0.4 * np.sin(2 * np.pi * t / 7) + t / 500
    u, v = np.random.default_rng(0).normal([np.cos(angle), np.sin(angle)], 0.02)
    solution = ng.fit({"u": ng.Data(u, t=t), "v": ng.Data(v, t=t)}, "u**2 + v**2 = 1")
    assert solution.noise_std == pytest.approx({"u": 0.02, "v": 0.02}, rel=0.2)
