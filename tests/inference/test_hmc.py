"""The sampler on targets with known moments, and its diagnostics against ArviZ."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special

import numgp as ng
from numgp.errors import InputError, SolverError
from numgp.inference.diagnostics import effective_sample_size, split_r_hat
from numgp.inference.discount import Discount
from numgp.inference.hmc import sample_hmc
from numgp.inference.latent_hmc import LatentPosterior
from numgp.inference.ridge_hmc import sample_ridge


def normal(x):
    return -x @ x / 2, -x


def log_gamma(x):
    return np.sum(2 * x - np.exp(x)), 2 - np.exp(x)


def banana(x):
    residual = x[1] - (x[0] ** 2 - 1) / 2
    return -(x[0] ** 2 + residual**2) / 2, np.array([x[0] * (residual - 1), -residual])


def half_normal(x):
    return normal(x) if x[0] > 0 else (np.nan, x * np.nan)


def assert_moments(draws, mean, variance):
    """The first two moments lie within four Monte Carlo errors."""
    for values, expected in (draws, mean), ((draws - mean) ** 2, variance):
        error = values.std(axis=(0, 1)) / np.sqrt(effective_sample_size(values))
        assert np.all(np.abs(values.mean(axis=(0, 1)) - expected) < 4 * error)


@settings(max_examples=5)
@given(dim=st.integers(2, 10), seed=st.integers(0, 1000))
def test_normal_targets_in_any_units_are_cheap(dim, seed):
    rng = np.random.default_rng(seed)
    mixing, units = np.eye(dim) + np.tril(rng.standard_normal((dim, dim)), -1), 10 ** rng.uniform(-9, 7, dim)
    factor, inverse, mean, calls = units[:, None] * mixing, np.linalg.inv(mixing) / units, 300 * units, []

    def target(x):
        calls.append(x)
        value, gradient = normal(inverse @ (x - mean))
        return value, gradient @ inverse

    chains = sample_hmc(target, mean, factor @ factor.T, rng=seed)
    assert_moments((chains.draws - mean) @ inverse.T, 0, 1)
    assert chains.gradients == len(calls) < 5000
    assert chains.ess.min() >= 400
    assert chains.divergences == 0


def test_a_wrong_covariance_is_corrected():
    chains = sample_hmc(normal, np.zeros(3), np.diag([1e-4, 1, 1e4]), rng=0)
    assert_moments(chains.draws, 0, 1)
    assert chains.gradients < 10_000


@pytest.mark.parametrize(
    ("target", "mode", "mean", "variance"),
    [
        (log_gamma, [np.log(2)] * 3, special.digamma(2), special.polygamma(1, 2)),
        (banana, [0, -0.5], 0, [1, 1.5]),
        (half_normal, [1e-6], np.sqrt(2 / np.pi), 1 - 2 / np.pi),
    ],
)
def test_moments_of_other_targets(target, mode, mean, variance):
    chains = sample_hmc(target, mode, np.eye(len(mode)), rng=1, min_ess=2000)
    assert_moments(chains.draws, mean, variance)
    assert chains.ess.min() >= 2000
    assert chains.gradients < 40_000
    assert (chains.divergences > chains.draws[..., 0].size / 10) == (target is half_normal)


def test_a_ridge_costs_no_more_for_being_thin():
    """Six readings of exp(a) b, with a learned noise. On the ridge, a has the density φ(a) φ(2 exp(-a)) exp(-a)."""
    noise = 1e-5
    errors = noise * np.array([1, -1] * 3)

    def product(z):
        return 2 + errors - np.exp(z[0]) * z[1], np.tile(np.exp(z[0]) * np.array([z[1], 1]), (6, 1))

    target = LatentPosterior(product, Discount(SimpleNamespace(error=None), None), np.full(6, noise), np.ones((6, 1)))
    with np.errstate(all="ignore"):
        chains = sample_ridge(target, np.array([np.log(2), 1]), rng=0, draws=100)
    a = np.linspace(-3, 6, 1000)
    weights = special.softmax(-(a**2) / 2 - 2 * np.exp(-2 * a) - a)
    assert_moments(chains.draws[..., :1], weights @ a, weights @ a**2 - (weights @ a) ** 2)
    # Scaled by the noise, the squared errors are χ² with 4 degrees of freedom: the mean and the prior take one each.
    assert_moments(6 * np.exp(-2 * chains.draws[..., 2:]), 4, 8)
    assert chains.gradients < 1 / noise  # Straight steps would need about so many to pass along it once.


def test_executors_repeat_the_serial_run():
    distributed = pytest.importorskip("distributed")

    def run(executor, rng=3):
        return sample_hmc(log_gamma, np.zeros(2), np.eye(2), rng=rng, draws=100, min_ess=100, executor=executor).draws

    serial = run(None)
    assert not np.array_equal(run(None, rng=4), serial)
    with ThreadPoolExecutor(2) as threads:
        assert_array_equal(run(threads), serial)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, n_workers=1, worker_dashboard_address="127.0.0.1:0", **local) as client:
        assert_array_equal(run(client.get_executor()), serial)


def test_chains_in_separate_modes_raise():
    def two_modes(x):
        return normal(x - 20 * np.sign(x))

    with pytest.raises(SolverError, match="have not mixed"):
        sample_hmc(two_modes, np.array([0.1]), np.eye(1) * 4, rng=0, chains=8, max_gradients=1000)


def test_refusals():
    with pytest.raises(SolverError, match="positive definite"):
        sample_hmc(normal, np.zeros(1), -np.eye(1), rng=0)
    with pytest.raises(SolverError, match="not finite at the mode"):
        sample_hmc(half_normal, -np.ones(1), np.eye(1), rng=0)
    with pytest.raises(InputError, match="draws >= 10"):
        sample_hmc(normal, np.zeros(1), np.eye(1), rng=0, draws=1)


@given(
    memory=st.floats(-0.8, 0.99),
    length=st.integers(20, 400),
    offset=st.sampled_from([0, 0.2, 3]),
    seed=st.integers(0, 1000),
)
def test_diagnostics_equal_those_of_arviz(memory, length, offset, seed):
    arviz = pytest.importorskip("arviz")
    draws = signal.lfilter([1], [1, -memory], np.random.default_rng(seed).standard_normal((4, length, 3)), axis=1)
    draws[0, :, 0] += offset
    draws[0, :, 1] *= 1 + offset
    draws[..., 2] = draws[..., 2].round()  # ties, as after rejections
    columns = np.moveaxis(draws, 2, 0)
    assert_allclose(split_r_hat(draws), [arviz.rhat(column) for column in columns], rtol=1e-9)
    assert_allclose(effective_sample_size(draws), [arviz.ess(column) for column in columns], rtol=1e-2)


def test_chains_that_never_move_have_not_mixed():
    draws = np.ones((4, 50, 1))
    assert (split_r_hat(draws)[0], effective_sample_size(draws)[0]) == (np.inf, 0)


@pytest.mark.parametrize(("noise", "is_series"), [(0.005, True), (0.3, False)])
def test_chains_take_a_series_only_where_it_is_true(noise, is_series):
    prior, x = scipy.stats.lognorm(1.5), np.array([0.3, 0.5])
    heat = ng.Problem("u_t = k*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"k": prior})
    values = np.sin(np.pi * x) * np.exp(-1.0)
    seen = {"u": ng.Data(values, x=x, t=0.1, noise_std=noise)}
    solution = ng.solve(heat, {"u": "sin(pi*x)"}, t_end=0.1, observations=seen, inference="hmc", model_error=False)

    k = prior.ppf((np.arange(200_000) + 0.5) / 200_000)
    weights = scipy.stats.norm.pdf(values, np.sin(np.pi * x) * np.exp(-0.1 * np.pi**2 * k[:, None]), noise).prod(axis=1)
    ranks = np.interp(solution.chains["k"].ravel(), k, np.cumsum(weights) / weights.sum())
    assert ("series" in repr(solution)) == is_series
    assert scipy.stats.kstest(ranks, "uniform").statistic < 0.09
