"""Known functions of a field."""

import pickle

import numpy as np
import pytest
from scipy import interpolate

import numgp as ng

VALUES = np.linspace(0, 1, 11)
MIDDLE = np.sqrt(2.5) - 1
"""u(0.5) under k = 1 + u, where u + u²/2 falls linearly."""


def wall(k, left="u_t"):
    sides = {"x-": "u = 1", "x+": "u = 0"}
    return ng.Problem(f"{left} = diff(k*u_x, x)", domain={"x": (0, 1)}, boundary=sides, params={"k": k})


@pytest.mark.parametrize(
    "k",
    [
        lambda u: np.interp(u, [0, 1], [1, 2]),
        lambda u, x: interpolate.interp1d([-0.5, 1.5], [0.5, 2.5])(u) + 0 * x,
        ng.Data([2, 1], u=[1, 0], noise_std=0),
        ng.Data(1 + VALUES, u=VALUES),
    ],
)
def test_a_conductivity_in_any_form(k, tmp_path):
    ng.solve(wall(k), {"u": 0}, t_end=5).save(tmp_path / "wall.npz")
    found = ng.load(tmp_path / "wall.npz").predict(["u", "-k*u_x"], x=0.5, t=5).mean
    np.testing.assert_allclose(found, [MIDDLE, 1.5], rtol=1e-4)


def test_the_band_of_measured_conductivities_holds():
    scores = []
    for seed in range(5):
        readings = 1 + VALUES + np.random.default_rng(seed).normal(0, 0.05, VALUES.size)
        flux = ng.solve(wall(ng.Data(readings, u=VALUES, noise_std=0.05), "0")).predict("-k*u_x", x=0.5)
        # The flux is the mean of k over the values.
        assert flux.std == pytest.approx(0.05 / np.sqrt(VALUES.size), rel=0.2)
        scores.append((flux.mean - 1.5) / flux.std)
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.7


def test_a_coarse_table_of_a_smooth_law_has_the_bend_in_its_band():
    table = ng.Data(np.exp(2 * VALUES[::2]), u=VALUES[::2], noise_std=0)
    flux = ng.solve(wall(table, "0")).predict("-k*u_x", x=0.5)
    assert flux.mean == pytest.approx(np.trapezoid(table.values, VALUES[::2]), rel=1e-3)
    assert 0.5 < abs(flux.mean - np.expm1(2) / 2) / flux.std < 2


@pytest.mark.parametrize("form", ["function", "table"])
def test_no_step_passes_over_a_narrow_peak(form):
    places, heights = [-9, 0.499, 0.5, 0.501, 9], [1, 1, 1001, 1, 1]
    c = (lambda u: np.interp(u, places, heights)) if form == "function" else ng.Data(heights, u=places, noise_std=0)
    problem = ng.Problem("c*u_t = 1", domain={"t": (0, 2)}, params={"c": c})
    assert ng.solve(problem, {"u": 0}, propagate="tangent").predict("u", t=2).mean == pytest.approx(1, abs=1e-3)


def test_a_problem_with_a_table_can_be_sent_to_another_process():
    sent = pickle.loads(pickle.dumps(wall(ng.Data([1, 2], u=[0, 1], noise_std=0), "0")))
    assert ng.solve(sent).predict("u", x=0.5).mean == pytest.approx(MIDDLE, rel=1e-4)


def test_a_later_run_keeps_what_was_learned_of_the_same_table_alone():
    def tank(rates, end):
        return ng.Problem("h_t = 1 - Q", domain={"t": (0, end)}, params={"Q": ng.Data(rates, h=VALUES, noise_std=0.1)})

    level = {"h": ng.Data(0.52, t=5, noise_std=0.001)}
    first = ng.solve(tank(2 * VALUES, 5), {"h": 0.5}, observations=level, propagate="tangent")
    same, other = (ng.solve(tank(k * VALUES, 10), first, propagate="tangent").predict("h", t=10) for k in (2, 2.5))
    assert (same.mean, same.std) == pytest.approx((0.52, 0.001), abs=5e-4)
    assert abs(other.mean - 0.4) < 0.01 < other.std


def test_a_fit_takes_one(tmp_path):
    ng.fit({}, wall(lambda u: 1 + u, "0")).save(tmp_path / "fit.npz")
    assert ng.load(tmp_path / "fit.npz").predict("k", x=0.5).mean == pytest.approx(1 + MIDDLE, rel=1e-3)


@pytest.mark.parametrize(
    ("k", "message"),
    [
        (lambda u: 1 if u > 0 else 2, "vectorised"),
        (lambda v: v, "no field and no coordinate"),
        (ng.Data([1, 2], u=[0, 1], x=[0, 1]), "of one field"),
    ],
)
def test_refusals(k, message):
    with pytest.raises(ng.InputError, match=message):
        wall(k)
