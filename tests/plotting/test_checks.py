"""The pictures of residuals, of parameters, and of a function of a field."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import numgp as ng

T, X = np.linspace(0.1, 2, 20), np.array([[0.3], [0.6]])
NOISE = np.random.default_rng(0).normal(0, 0.01, (2, 20))


def cooling(times=T, **options):
    params = {"a": stats.uniform(0.5, 1), "k": stats.loguniform(0.01, 1)}
    problem = ng.Problem("u_t = k*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params=params, time_unit="h")
    read = {"u": ng.Data(np.sin(np.pi * X) * np.exp(-0.1 * np.pi**2 * T) + NOISE, x=X, t=times)}
    return ng.solve(problem, {"u": "a*sin(pi*x)"}, t_end=times[-1], observations=read, **options)


def test_residuals_have_a_line_for_each_sensor():
    start = pd.Timestamp("2024-05-01", tz="Europe/Paris")
    axes = cooling(start + pd.to_timedelta(T, "h"), t_start=start).plot_residuals()
    assert [line.get_label() for line in axes.lines] == ["x = 0.3", "x = 0.6"]
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines], NOISE, atol=0.007)
    assert "Paris" in axes.get_xlabel()


def test_parameters_show_their_correlation():
    solution = cooling()
    axes, covariance = solution.plot_parameters(), solution.predict(["a", "k"]).cov
    correlation = covariance[0, 1] / np.sqrt(covariance.diagonal().prod())
    assert float(axes[1, 0].get_title().split()[-1]) == pytest.approx(correlation, abs=0.03)
    assert axes[1, 1].get_xscale() == "log"
    with pytest.raises(ng.InputError, match="parameters"):
        solution.plot_parameters(["b"])


def test_a_function_of_a_field_is_drawn_over_that_field():
    problem = ng.Problem("u_t = f", domain={}, params={"f": ng.Unknown("u")})
    read = {"u": ng.Data(np.exp(-T) + NOISE[0] / 10, t=T)}
    axes = ng.solve(problem, {"u": 1}, t_end=2, observations=read, propagate="tangent").plot("f")
    u, f = axes.lines[0].get_data()
    assert axes.get_xlabel() == "u"
    np.testing.assert_allclose(f, -u, atol=0.05)
