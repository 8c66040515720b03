import numpy as np
import pytest
import scipy.stats

import numgp as ng

X, T = np.linspace(0, 1, 6), np.array([0, 0.013, 0.1])
PROBLEM = ng.Problem(
    "u_t = u_xx",
    domain={"x": (0, 1)},
    boundary={"x": "u = 0"},
    params={"a": scipy.stats.norm(2, 0.5), "k": lambda x: 1 + x},
)
MODE = np.sin(np.pi * X[:, None]) * np.exp(-(np.pi**2) * T)


@pytest.fixture(scope="module")
def solution():
    """u = a sin(πx) exp(-π²t), with a ~ N(2, 0.5²)."""
    return ng.solve(PROBLEM, {"u": "a*sin(pi*x)"}, t_end=0.1, rtol=1e-6)


def test_moments_and_shapes(solution):
    found = solution.predict(["u", "k*u_t + x"], x=X[:, None], t=T)
    factor = np.array([MODE, -(np.pi**2) * (1 + X[:, None]) * MODE])
    assert found.sample(7).shape == (7, 2, 6, 3)
    np.testing.assert_allclose(found.mean, 2 * factor + np.array([0, 1])[:, None, None] * X[:, None], atol=2e-3)
    np.testing.assert_allclose(found.cov, np.outer(factor, factor) / 4, atol=2e-3)
    np.testing.assert_allclose(
        found.interval(0.9), found.mean + np.multiply.outer([-1.6449, 1.6449], found.std), atol=1e-3
    )


def test_scalars_and_no_points(solution):
    assert solution.predict("u", x=0.5, t=0).mean.shape == ()
    assert solution.predict("u**2", x=[], t=0).std.shape == (0,)
    assert (solution.params["a"].mean, solution.params["a"].std) == pytest.approx((2, 0.5), rel=1e-6)


def test_a_nonlinear_expression_has_its_own_quantiles(solution):
    found, exact = solution.predict("exp(u)", x=0.5, t=0), scipy.stats.lognorm(0.5, scale=np.e**2)
    np.testing.assert_allclose(
        [found.mean, found.std, *found.interval()], [exact.mean(), exact.std(), *exact.interval(0.95)], rtol=0.03
    )


@pytest.fixture(scope="module")
def ensemble():
    data = ng.Data(MODE[:, 0], x=X, noise_std=0.3)
    problem = ng.Problem("u_t = 0.01*u_xx", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"})
    return ng.solve(problem, {"u": data}, t_end=0.1, propagate="ensemble")


@pytest.mark.parametrize("p", [1e-9, 0.3, 0.875, 0.9, 0.95, 0.999])
def test_an_ensemble_has_the_statistics_of_its_members(ensemble, p):
    found = ensemble.predict(["u**2", "max(u, 0.5)"], x=np.random.default_rng(0).random(50), t=0.1)
    members = found.sample(ensemble.posterior.members)
    np.testing.assert_allclose([found.mean, found.std], [members.mean(axis=0), members.std(axis=0)], atol=1e-12)
    quantiles = np.quantile(members, [(1 - p) / 2, (1 + p) / 2], axis=0, method="hazen")
    np.testing.assert_allclose(found.interval(p), quantiles, atol=1e-12)


def test_a_draw_is_the_same_solution_in_every_prediction(solution):
    a = solution.params["a"].sample(5, rng=4)
    np.testing.assert_allclose(
        solution.predict("u", x=X[:, None], t=T).sample(5, rng=4), a[:, None, None] * MODE, atol=1e-5
    )
    assert not np.allclose(a, solution.params["a"].sample(5, rng=5))


def test_a_new_reading_has_the_noise_too():
    problem = ng.Problem("u_t = u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"})
    solution = ng.solve(problem, {"u": ng.Data(MODE[:, 0], x=X, noise_std=0.1)}, t_end=0.1)
    plain, noisy = (solution.predict("u", x=X, t=0.1, noise=noise) for noise in (False, True))
    np.testing.assert_allclose(noisy.cov, plain.cov + 0.01 * np.eye(6), atol=1e-12)
    np.testing.assert_allclose(noisy.sample(5000).std(axis=0), noisy.std, rtol=0.05)


def test_kept_times_are_those_of_the_whole_run(solution):
    kept = ng.solve(PROBLEM, {"u": "a*sin(pi*x)"}, t_end=0.1, rtol=1e-6, keep=T[::-1])
    np.testing.assert_array_equal(kept.times, T)
    found, whole = (item.predict(["u", "u_t"], x=X[:, None], t=T) for item in (kept, solution))
    np.testing.assert_allclose([found.mean, found.std], [whole.mean, whole.std], atol=1e-8)
