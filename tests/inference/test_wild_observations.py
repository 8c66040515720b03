"""Wild readings among the observations move nothing, whichever method takes them in."""

import numpy as np
import pytest
from scipy import stats

import numgp as ng

PI = np.pi
HEAT = ng.Problem("u_t = k*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"k": stats.uniform(0.3, 2)})


def decay(x, t, k=1.3):
    return np.sin(PI * x) * np.exp(-k * PI**2 * t)


@pytest.mark.parametrize(
    ("wild", "noise_std", "inference"),
    [
        ({7: -99.9}, None, "laplace"),
        ({3: 9999, 20: 9999, 41: -5}, 0.02, "laplace"),
        ({11: 0.3, 30: -0.25}, None, "laplace"),
        ({7: -99.9}, 0.02, "hmc"),
    ],
)
def test_a_diffusivity_is_that_of_the_sound_readings(wild, noise_std, inference):
    rng, rows = np.random.default_rng(0), list(wild)
    x, t = rng.uniform(0, 1, 60), rng.uniform(0, 0.2, 60)
    values = decay(x, t) + rng.normal(0, 0.02, 60)
    values[rows] += list(wild.values())
    seen = {"u": ng.Data(values, x=x, t=t, noise_std=noise_std)}
    solution = ng.solve(HEAT, {"u": "sin(pi*x)"}, t_end=0.2, observations=seen, inference=inference)

    grid = np.linspace(1, 1.6, 2000)
    squares = np.sum(np.delete(decay(x, t, grid[:, None]) - values, rows, axis=1) ** 2, axis=1)
    weights = np.exp((squares.min() - squares) / (2 * solution.noise_std["u"] ** 2))
    mean, std = np.average(grid, weights=weights), np.cov(grid, aweights=weights) ** 0.5
    assert solution.params["k"].mean == pytest.approx(mean, abs=0.2 * std)
    assert solution.params["k"].std == pytest.approx(std, rel=0.15)
    assert solution.noise_std["u"] == pytest.approx(0.02, rel=0.2)
    assert solution.datasets["u"].outliers == tuple(rows)
    assert "model error: none" in repr(solution)
    assert f"{len(rows)} of 60" in repr(solution)


def test_a_shock_is_placed_by_the_sound_readings():
    speed = stats.norm(1, 0.15)
    shock = ng.Problem("u_t + c*u*u_x = 0", domain={"x": (-1, 1)}, boundary={"x-": "u = 1"}, params={"c": speed})
    x = np.linspace(0.2, 0.9, 50)
    values = (x < 0.6) + np.random.default_rng(0).normal(0, 0.05, x.size)
    values[[5, 44]] = -99.9
    solution = ng.solve(shock, {"u": "where(x < 0, 1, 0)"}, t_end=1, observations={"u": ng.Data(values, x=x, t=1)})
    assert solution.params["c"].mean == pytest.approx(1.2, abs=0.04)
    assert solution.datasets["u"].outliers == (5, 44)


def test_a_pulse_that_the_equation_predicts_is_no_outlier():
    """One reading alone meets it."""
    problem = ng.Problem(
        "u_t = u_xx - 200*u + where(0.49 < t < 0.51, a, 0)",
        domain={"x": (0, 1)},
        boundary={"x": "u_x = 0"},
        params={"a": stats.norm(200, 50)},
    )
    t, values = np.linspace(0, 1, 21), np.random.default_rng(0).normal(0, 0.01, 21)
    values[10] += 230 / 200 * (1 - np.exp(-2))
    solution = ng.solve(problem, {"u": 0}, t_end=1, observations={"u": ng.Data(values, x=0.5, t=t, noise_std=0.01)})
    assert solution.params["a"].mean == pytest.approx(230, abs=7)
    assert not solution.datasets["u"].outliers
