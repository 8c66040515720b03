"""The evidence, residuals, lists of data, and what the readings leave open."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import exp, pi, sin
from scipy import integrate, stats

import numgp as ng
from benchmarks import learning

T = np.linspace(0.1, 2, 12)


@settings(max_examples=6)
@given(seed=st.integers(0, 1000))
def test_it_is_exact_on_linear_problems(seed):
    found, exact = learning.linear_evidence(seed)
    assert found == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize(("inference", "noise"), [("laplace", 0.02), ("hmc", 0.02), ("laplace", 0.3)])
def test_it_agrees_with_quadrature_over_a_rate(inference, noise):
    values, prior = np.random.default_rng(0).normal(exp(-1.5 * T), noise), stats.loguniform(0.1, 20)
    read = {"u": ng.Data(values, t=T, noise_std=noise)}
    decay = ng.Problem("u_t = -k*u", domain={}, params={"k": prior})
    solution = ng.solve(decay, {"u": 1}, t_end=2, observations=read, inference=inference)
    k = np.geomspace(0.1, 20, 20001)
    density = exp(stats.norm(exp(-k[:, None] * T), noise).logpdf(values).sum(axis=1)) * prior.pdf(k)
    assert solution.log_evidence == pytest.approx(np.log(integrate.trapezoid(density, k)), abs=0.15)


@pytest.mark.parametrize("truth", list(learning.RIVALS))
def test_it_picks_the_true_equation(truth):
    assert learning.choice(truth, seed=0) == truth


def test_there_is_none_without_observations():
    assert ng.solve(ng.Problem("u_t = -u", domain={}), {"u": 1}, t_end=1).log_evidence is None


def test_each_data_of_a_list_has_its_own_noise_and_residuals():
    rng, x, t = np.random.default_rng(0), np.linspace(0.1, 0.9, 9)[:, None], np.linspace(0.01, 0.1, 10)
    fine, coarse = (ng.Data(rng.normal(sin(pi * x) * exp(-(pi**2) * t), noise), x=x, t=t) for noise in (0.002, 0.2))
    heat = ng.Problem(
        "u_t = k*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"k": stats.uniform(0.5, 1)}
    )
    solution = ng.solve(heat, {"u": "sin(pi*x)"}, t_end=0.1, observations={"u": [fine, coarse]})
    assert list(solution.noise_std["u"]) == pytest.approx([0.002, 0.2], rel=0.2)
    assert abs(solution.params["k"].mean - 1) < 3 * solution.params["k"].std < 0.005
    for data, residuals in zip((fine, coarse), solution.residuals["u"], strict=True):
        expected = data.values.reshape(9, 10) - solution.predict("u", x=x, t=t).mean
        np.testing.assert_allclose(residuals, expected, atol=1e-9)


def test_repr_names_what_the_readings_leave_open():
    priors = {"a": stats.uniform(0, 3), "b": stats.uniform(0, 3), "c": stats.uniform(0, 3), "d": stats.uniform(0, 3)}
    problem = ng.Problem(["u_t = -(a + b)*u", "v_t = -c*v", "w_t = -d*w"], domain={}, params=priors)
    read = {name: ng.Data(exp(-2 * T), t=T, noise_std=0.01) for name in "uw"}
    text = repr(ng.solve(problem, {"u": 1, "v": 1, "w": 1}, t_end=2, observations=read))
    assert "undetermined: the readings say little of c; they fix only a combination of a, b" in text
