"""An equation that lacks a term, sensors with offsets, and noise that is correlated in time."""

import numpy as np
import pytest
from numpy import exp, pi, sin
from scipy import stats

import numgp as ng
from benchmarks import learning, measured
from benchmarks.learning import held

UNIT = {"x": (0, 1)}
HEAT = ng.Problem("u_t = 0.1*u_xx", domain=UNIT, boundary={"x": "u = 0"})


def lossy(x, t):
    return sin(pi * x) * exp(-(0.1 * pi**2 + 0.5) * t)


@pytest.fixture(scope="module")
def lacking():
    return learning.lacking(seed=0)


def test_it_reaches_a_field_that_is_not_read(lacking):
    v = lacking.predict("v", x=0.5, t=1)
    assert "model error: forcing of u" in repr(lacking)
    assert abs(v.mean - 0.5205) < 3 * v.std < 0.02
    assert lacking.noise_std["u"] == pytest.approx(0.01, rel=0.25)


def test_it_keeps_an_exact_start_and_exact_sides(lacking):
    start, sides = lacking.predict("u", x=0.3, t=0), lacking.predict("u", x=[0, 1], t=0.7)
    assert (start.mean, start.std) == pytest.approx((sin(0.3 * pi), 0), abs=1e-4)
    np.testing.assert_allclose([sides.mean, sides.std], 0, atol=1e-9)


def test_it_is_saved_whole(lacking, tmp_path):
    lacking.save(tmp_path / "lacking.npz")
    loaded, x = ng.load(tmp_path / "lacking.npz"), np.linspace(0, 1, 7)
    np.testing.assert_array_equal(loaded.predict("v", x=x, t=0.8).cov, lacking.predict("v", x=x, t=0.8).cov)
    np.testing.assert_array_equal(loaded.residuals["u"], lacking.residuals["u"])
    assert loaded.log_evidence == lacking.log_evidence


def test_a_right_equation_is_left_alone():
    solution, without = learning.lacking(1, loss=0), learning.lacking(1, loss=0, model_error=False)
    assert "model error: none" in repr(solution)
    assert solution.log_evidence == without.log_evidence


@pytest.mark.parametrize("sensors", [10, 11])
def test_the_number_of_sensors_makes_no_difference(sensors):
    x, t = np.linspace(0, 1, sensors + 2)[1:-1, None], np.linspace(0, 1, 31)[1:]
    read = ng.Data(np.random.default_rng(0).normal(lossy(x, t), 0.003), x=x, t=t)
    between = (x[1:] + x[:-1]) / 2
    u = ng.solve(HEAT, {"u": "sin(pi*x)"}, t_end=1, observations={"u": read}).predict("u", x=between, t=0.8)
    assert np.abs(u.mean - lossy(between, 0.8)).max() < 0.002


def test_offsets_belong_to_the_sensors_and_not_to_the_field():
    rng, x, t = np.random.default_rng(0), np.linspace(0.05, 0.95, 12)[:, None], np.linspace(0, 1, 21)
    truth, offsets = sin(pi * x) * exp(-0.1 * pi**2 * t), rng.normal(0, 0.05, (12, 1))
    read = ng.Data(rng.normal(truth + offsets, 0.005), x=x, t=t)
    solution = ng.solve(HEAT, {"u": "sin(pi*x)"}, t_end=1, observations={"u": read})
    np.testing.assert_allclose(solution.predict("u", x=x, t=t).mean, truth, atol=0.005)
    np.testing.assert_allclose(solution.predict("u", x=x, t=t, noise=True).mean, truth + offsets, atol=0.005)
    assert solution.predict("u", x=0.5, t=0.5, noise=True).std == pytest.approx(offsets.std(), rel=0.4)
    assert solution.residuals["u"].shape == (12, 21)


def test_correlated_noise_leaves_a_parameter_inside_its_interval():
    assert np.mean([held(learning.drifting(seed).params["k"], 1.0) for seed in range(6)]) > 0.8


def test_chains_sample_under_the_model_error():
    problem = ng.Problem("u_t = k*u_xx", domain=UNIT, boundary={"x": "u = 0"}, params={"k": stats.uniform(0.05, 0.1)})
    rng = np.random.default_rng(0)
    x, t = rng.uniform(0, 1, (2, 80))
    truth = sin(pi * x) * exp(-0.1 * pi**2 * t) + 0.3 * sin(2 * pi * x) * t
    arguments = {"t_end": 1, "observations": {"u": ng.Data(rng.normal(truth, 0.01), x=x, t=t)}}
    laplace, chains = (ng.solve(problem, {"u": "sin(pi*x)"}, inference=way, **arguments) for way in ("laplace", "hmc"))
    assert held(chains.predict("u", x=x, t=t), truth) > 0.85
    assert chains.params["k"].std == pytest.approx(laplace.params["k"].std, rel=0.3)


@pytest.mark.parametrize("kind", ["cells", "road"])
def test_a_lacking_source_across_a_shock(kind):
    """Behind and before the shock, the truth gains 0.1 in unit time."""
    rng, x, t = (
        np.random.default_rng(0),
        np.array([-0.9, -0.7, -0.5, 0.5, 0.7, 0.9])[:, None],
        np.linspace(0.05, 0.4, 8),
    )

    def truth(x, t):
        return np.where(x < 0, 0.2, 0.7) + 0.1 * t

    if kind == "cells":
        problem = ng.Problem("r_t + diff(r*(1 - r), x) = 0", domain={"x": (-2, 2)}, boundary={"x": "periodic"})
        name, start = "r", "where(x < 0, 0.2, 0.7)"
    else:
        problem, name, start = ng.RoadNetwork({"a": 4.0}, [], inflow={"a": 0.2}), "a", "where(x < 2, 0.2, 0.7)"
    read = ng.Data(rng.normal(truth(x, t), 0.002), x=x + 2 * (kind == "road"), t=t)
    solution = ng.solve(problem, {name: start}, t_end=0.4, observations={name: read})
    between = np.array([-0.8, -0.6, 0.6, 0.8])
    r = solution.predict(name, x=between + 2 * (kind == "road"), t=0.35)
    assert "forcing of" in repr(solution)
    assert np.all(np.abs(r.mean - truth(between, 0.35)) < 3 * r.std)
    assert r.std.max() < 0.01
    later = ng.solve(problem, solution, t_end=0.5).predict(name, x=between + 2 * (kind == "road"), t=0.5)
    assert np.abs(later.mean - truth(between, 0.5)).max() < 0.005


def test_a_kernel_on_a_side_is_refused_with_its_cure():
    with pytest.raises(ng.InputError, match=r"ng\.Unknown\(.t."):
        sides = {"x-": "T = 22 + f", "x+": "T_x = 0"}
        ng.Problem("T_t = T_xx", domain=UNIT, boundary=sides, params={"f": ng.kernels.Matern()})


def test_the_forecast_of_a_pumping_test(shared_data):
    solution, later = measured.pumping()
    assert held(solution.predict("s", r=later.r_m, t=later.t_min / 1440, noise=True), later.drawdown_m) > 0.8
    assert solution.predict("s", r=90, t=0).interval() == pytest.approx((0, 0), abs=1e-9)


def test_a_withheld_soil_sensor_beats_its_neighbours(shared_data):
    found = measured.soil(withheld=3, hours=168)
    assert found["error"] < found["interpolated"] < 0.2


def test_a_short_wave_that_a_stiff_equation_damps():
    x = np.linspace(0.2, 5.8, 25)
    truth = (2e3 * x * (216 - 12 * x**2 + x**3) / 24 + 800 * (3 / pi) ** 4 * sin(pi * x / 3)) / 4e6
    beam = ng.Problem("4e6*w_xxxx = 2e3", domain={"x": (0, 6)}, boundary={"x": ["w = 0", "w_xx = 0"]})
    solution = ng.solve(beam, observations={"w": ng.Data(np.random.default_rng(0).normal(truth, 2e-5), x=x)})
    w = solution.predict("w", x=x)
    assert np.all(np.abs(w.mean - truth) < 3.5 * w.std)  # the errors of one draw are nearly the same at all places
    assert solution.noise_std["w"] == pytest.approx(2e-5, rel=0.4)


def test_a_continued_run_goes_on_under_the_forcing(tmp_path):
    rng = np.random.default_rng(0)
    x, t = rng.uniform(0, 1, (2, 80))
    start, read = {"u": "sin(pi*x)"}, {"u": ng.Data(rng.normal(lossy(x, t), 0.01), x=x, t=t)}
    ng.solve(HEAT, start, t_end=1, observations=read).save(tmp_path / "first.npz")
    in_steps = ng.solve(HEAT, ng.solve(HEAT, ng.load(tmp_path / "first.npz"), t_end=1.2), t_end=1.5)
    own, whole = (
        item.predict("u", x=0.5, t=1.5) for item in (in_steps, ng.solve(HEAT, start, t_end=1.5, observations=read))
    )
    assert abs(own.mean - lossy(0.5, 1.5)) < 2 * own.std
    assert own.std == pytest.approx(whole.std, rel=0.25)
