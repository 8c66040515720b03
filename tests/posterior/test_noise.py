"""A new reading has the noise that holds at its place."""

import numpy as np
import pytest
from scipy import stats

import numgp as ng


def added(solution, expression, **place):
    with_noise, without = (solution.predict(expression, noise=noise, **place).std for noise in (True, False))
    return np.sqrt(with_noise**2 - without**2)


def test_noise_that_grows_along_a_line_in_every_summary_and_in_a_file(tmp_path):
    x, at = np.linspace(1, 10, 60), np.array([1, 4.321, 10])
    values = np.random.default_rng(0).normal(x**2, 0.1 * x**2)
    ng.fit({"y": ng.Data(values, x=x, noise_std=0.1 * x**2)}).save(tmp_path / "fit.npz")
    solution = ng.load(tmp_path / "fit.npz")
    assert added(solution, "y", x=at) == pytest.approx(0.1 * at**2, rel=1e-3)
    y = solution.predict("y", x=at, noise=True)
    assert np.sqrt(y.cov.diagonal()) == pytest.approx(y.std)
    assert y.sample(4000).std(axis=0) == pytest.approx(y.std, rel=0.05)


def test_each_sensor_keeps_its_noise():
    x, t, noise = np.array([[0.2], [0.5], [0.9]]), np.linspace(0.01, 0.1, 8), np.array([[0.01], [0.1], [0.03]])
    values = np.random.default_rng(0).normal(np.sin(np.pi * x) * np.exp(-(np.pi**2) * t), noise)
    problem = ng.Problem(
        "u_t = k*u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"}, params={"k": stats.norm(1, 0.1)}
    )
    readings = {"u": ng.Data(values, x=x, t=t, noise_std=noise)}
    solution = ng.solve(problem, {"u": "sin(pi*x)"}, t_end=0.1, observations=readings)
    assert added(solution, "u", x=x, t=0.044) == pytest.approx(noise)


def test_the_noise_of_a_start_and_of_a_record():
    places = np.linspace(0, 1, 11)
    left, start = (ng.Data(0 * places, noise_std=0.1 + places, **{axis: places}) for axis in "tx")
    problem = ng.Problem("u_t = u_xx", domain={"x": (0, 1)}, boundary={"x": "u = left"}, params={"left": left})
    solution = ng.solve(problem, {"u": start}, t_end=1)
    assert added(solution, "u", x=[0, 0.75], t=0.5) == pytest.approx([0.1, 0.85])
    assert added(solution, "left", t=[0.25, 1]) == pytest.approx([0.35, 1.1])


def test_the_interval_of_a_nonlinear_reading():
    x = np.linspace(0, 1, 30)
    noise = 0.01 + x
    data = {"y": ng.Data(1 + x, x=x, noise_std=1e-4)}
    problem = ng.Problem("y_t = y_xx", domain={"x": (0, 1)}, boundary={"x": "y_x = 1"})
    readings = {"y**2": ng.Data(np.random.default_rng(0).normal((1 + x) ** 2, noise), x=x, t=1, noise_std=noise)}
    lower, upper = (
        ng.solve(problem, data, t_end=1, observations=readings).predict("y**2", x=x, t=1, noise=True).interval()
    )
    assert upper - lower == pytest.approx(2 * 1.96 * noise, rel=0.03)
