"""Every kind of inference serves cells and roads too. The expected values come from exact shock speeds and fluxes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

import numgp as ng

SPEED = scipy.stats.norm(1, 0.1)
SHOCK = ng.Problem("u_t + c*u*u_x = 0", domain={"x": (-1, 1)}, boundary={"x-": "u = 1"}, params={"c": SPEED})
STEP = {"u": "where(x < 0, 1, 0)"}
X = np.linspace(-1, 1, 801)


def road(inflow):
    return ng.RoadNetwork({"a": 1.0, "b": 1.0}, [ng.Junction("a", "b")], inflow={"a": inflow})


def integral(prediction, x):
    """The mean and the std of the trapezoidal sum."""
    weights = np.gradient(x) * np.where((x == x[0]) | (x == x[-1]), 0.5, 1)
    return weights @ prediction.mean, np.sqrt(weights @ prediction.cov @ weights)


@pytest.mark.parametrize("propagate", ["tangent", "ensemble"])
def test_what_passes_a_shock_is_as_uncertain_as_its_speed(propagate, without_error):
    solution = ng.solve(SHOCK, STEP, t_end=1, points=100, propagate=propagate)
    assert propagate in repr(solution)
    runs, whole = (integral(item.predict("u", t=1, x=X), X) for item in (without_error(solution), solution))
    assert runs == pytest.approx((1.5, 0.05), rel=0.02)
    # The error of cells moves the shock by less than a cell, which is 0.02 wide.
    assert whole[1] < np.hypot(0.05, 0.02)


@pytest.mark.parametrize("options", [{}, {"propagate": "tangent"}, {"inference": "hmc"}], ids=str)
def test_readings_of_a_fan_give_the_posterior_of_its_speed(options):
    x, noise = np.linspace(0.15, 0.5, 8), 0.02
    values = x / 1.1 + np.random.default_rng(0).normal(0, noise, x.size)
    speeds = np.linspace(0.7, 1.4, 1401)
    density = SPEED.pdf(speeds) * scipy.stats.norm.pdf(values, x / speeds[:, None], noise).prod(axis=1)
    mean = np.average(speeds, weights=density)
    std = np.sqrt(np.average((speeds - mean) ** 2, weights=density))

    fan = ng.Problem("u_t + c*u*u_x = 0", domain={"x": (-0.1, 0.9)}, params={"c": SPEED})
    readings = {"u": ng.Data(values, x=x, t=1, noise_std=noise)}
    given = {"t_start": 0.05, "t_end": 1, "points": 40, "model_error": False}
    start = {"u": "where(x < 0.8, max(0, min(x/(0.05*c), 0.8)), 0.7)"}
    found = ng.solve(fan, start, observations=readings, **given, **options)
    assert "cell averages" in repr(found)
    assert found.params["c"].mean == pytest.approx(mean, abs=0.6 * std)
    assert found.params["c"].std == pytest.approx(std, rel=0.25)


def test_a_network_takes_a_tangent_and_an_executor():
    x = np.linspace(0, 1, 15)
    start = {"a": ng.Data(0.2 + 0.05 * np.sin(3 * x), x=x, noise_std=0.01), "b": 0.2}
    options = {"t_end": 0.5, "points": 200}
    serial = ng.solve(road(0.2), start, **options).predict("b", t=0.5, x=x)
    with ThreadPoolExecutor(2) as pool:
        parallel = ng.solve(road(0.2), start, executor=pool, **options).predict("b", t=0.5, x=x)
    tangent = ng.solve(road(0.2), start, propagate="tangent", **options).predict("b", t=0.5, x=x)
    np.testing.assert_array_equal(parallel.sample(128), serial.sample(128))
    np.testing.assert_allclose(tangent.std[:4], serial.std[:4], rtol=0.15)


def test_a_parameter_stays_tied_to_its_shock_when_a_run_is_continued(without_error):
    solution = ng.solve(SHOCK, ng.solve(SHOCK, STEP, t_end=0.4, points=100), t_end=1, points=100)
    held = np.trapezoid(without_error(solution).predict("u", t=1, x=X).sample(50), X)
    np.testing.assert_allclose(held, 1 + solution.params["c"].sample(50) / 2, atol=1e-3)


def test_splines_take_over_from_cells():
    viscous = ng.Problem("u_t = 0.05*u_xx", domain={"x": (-1, 1)}, boundary={"x": "u_x = 0"})
    solution = ng.solve(viscous, ng.solve(SHOCK, STEP, t_end=0.4, points=60), t_end=1, propagate="tangent")
    assert integral(solution.predict("u", t=1, x=X), X) == pytest.approx((1.2, 0.02), rel=0.03)
