"""A front of a known shape in an uncertain place, whose draws are known exactly."""

import numpy as np
import pytest
import scipy.stats

import numgp as ng

SPEED, END, X = scipy.stats.norm(1, 0.05), 0.9, np.linspace(-1, 1, 401)


@pytest.fixture(scope="module")
def ring():
    """By the end, one front stands on the seam of the ring, so its draws lie on either side of it."""
    problem = ng.Problem("u_t + c*u_x = 0", domain={"x": (-1, 1)}, boundary={"x": "periodic"}, params={"c": SPEED})
    solution = ng.solve(problem, {"u": "tanh(8*sin(pi*(x - 0.1)))"}, t_end=END, rtol=1e-5)
    assert "shift of the fronts" in repr(solution)
    return solution


def test_draws_move_round_a_ring(ring):
    phase = np.pi * (X - 0.1 - END * ring.params["c"].sample(50)[:, None])
    u, u_x = ring.predict(["u", "u_x"], t=END, x=X).sample(50).swapaxes(0, 1)
    exact = np.tanh(8 * np.sin(phase))
    np.testing.assert_allclose(u, exact, atol=0.02)
    np.testing.assert_allclose(u_x, 8 * np.pi * np.cos(phase) * (1 - exact**2), atol=0.5)


def test_the_order_of_the_points_does_not_matter(ring):
    rng = np.random.default_rng(0)
    rows, columns, times = rng.integers(0, 2, 300), rng.integers(0, X.size, 300), np.array([0.4, END])
    grid, scattered = ring.predict("u", t=times[:, None], x=X), ring.predict("u", t=times[rows], x=X[columns])
    np.testing.assert_allclose(scattered.std, grid.std[rows, columns], atol=1e-10)
    np.testing.assert_allclose(scattered.interval(), np.array(grid.interval())[:, rows, columns], atol=1e-10)
