"""A few of the benchmark's generated problems, and the model of the error that a given step leaves."""

import numpy as np
import pytest

import numgp as ng
from benchmarks.manufactured import RTOL, generate, with_given_step

HEAT = ng.Problem("u_t = u_xx", domain={"x": (0, 1)}, boundary={"x": "u = 0"})


@pytest.mark.parametrize("seed", range(2000, 2008))
def test_a_generated_problem_meets_rtol(seed):
    assert generate(seed).score()[0] < RTOL


def test_intervals_of_a_given_step_hold_their_share():
    _, half, held = np.transpose([with_given_step(seed) for seed in range(2000, 2006)])
    assert 0.3 < half.mean() < 0.7
    assert held.min() > 0.9


def test_draws_of_the_error_are_whole_solutions_with_exact_sides_and_start(tmp_path):
    ng.solve(HEAT, {"u": "sin(pi*x)"}, t_end=0.1, scheme="backward-euler", dt=0.01).save(tmp_path / "heat.npz")
    solution, x = ng.load(tmp_path / "heat.npz"), np.linspace(0, 1, 401)
    u, slope = solution.predict(["u", "u_x"], x=x, t=0.1).sample(5, rng=0).swapaxes(0, 1)
    low, high = solution.predict("u", x=x, t=0.1).interval(0.5)
    truth = np.sin(np.pi * x) * np.exp(-0.1 * np.pi**2)
    assert 0.3 < np.mean((low < truth) & (truth < high)) < 0.7
    np.testing.assert_allclose(np.gradient(u, x, axis=1, edge_order=2), slope, atol=2e-4)
    np.testing.assert_allclose(u[:, [0, -1]], 0, atol=1e-9)
    assert solution.predict("u", x=x, t=0).std.max() < 1e-8
