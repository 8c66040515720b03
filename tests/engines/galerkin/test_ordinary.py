"""Ordinary differential equations in time."""

import numpy as np
import pytest
from scipy import integrate, stats

import numgp as ng


def ordinary(equations, end, **params):
    return ng.Problem(equations, domain={"t": (0, end)}, params=params)


def test_a_short_infusion():
    solution = ng.solve(ordinary("u_t + u = 200*(t > 1)*(t < 1.005)", 2), {"u": 1})
    assert solution.predict("u", t=2).mean == pytest.approx(0.504136, abs=1e-6)


def test_each_dose_counts_once_across_two_runs():
    first = ng.solve(ordinary("u_t + u = delta(mod(t, 1))", 2), {"u": 0})
    later = ng.solve(ordinary("u_t + u = delta(mod(t, 1))", 3), first)
    assert first.predict("u", t=2).mean == pytest.approx(np.exp(-1) + np.exp(-2), rel=1e-5)
    assert later.predict("u", t=3).mean == pytest.approx(np.exp(-np.arange(1, 4)).sum(), rel=1e-5)


def test_the_last_dose_of_a_course_counts():
    solution = ng.solve(ordinary("y_t = where(t <= 48, 100, 0)*delta(mod(t, 24))", 100), {"y": 0})
    assert solution.predict("y", t=100).mean == pytest.approx(300, rel=1e-5)


@pytest.mark.parametrize("scheme", [None, "trapezoidal", "bdf-3"])
@pytest.mark.parametrize("instant", [0, 2, 2.03])
def test_a_given_step_passes_over_no_dose(scheme, instant):
    solution = ng.solve(ordinary(f"c_t = -0.3*c + 5*delta(t - {instant})", 5), {"c": 0}, dt=0.1, scheme=scheme)
    assert solution.predict("c", t=5).mean == pytest.approx(5 * np.exp(0.3 * (instant - 5)), rel=1e-3)


def test_a_field_comes_to_rest_on_a_jump_of_its_rate():
    t = np.linspace(0, 10, 51)
    found = ng.solve(ordinary("T_t = (5 - T)/2 + 20*(T < 20)", 10), {"T": 5}).predict("T", t=t)
    assert found.mean == pytest.approx(np.minimum(45 - 40 * np.exp(-t / 2), 20), abs=2e-3)


def test_a_titration_stays_on_its_side_of_the_pole():
    solution = ng.solve(ordinary(["n_t = 1e-4", "n + H = 0.01 + 1e-14/H"], 200), {"n": 0, "H": 0.01})
    assert solution.predict("H", t=200).mean == pytest.approx(1e-12, rel=1e-3, abs=0)


@pytest.mark.parametrize("last", ["c_t = 3e7*b**2", "a + b + c = 1"])
def test_robertson_at_times_spread_by_their_logarithm(last):
    def rates(_, y):
        first, second = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-first, first - second, second]

    t = np.geomspace(1e-5, 1e5, 60)
    exact = integrate.solve_ivp(rates, (0, 1e5), [1, 0, 0], "LSODA", t, rtol=1e-11, atol=1e-16).y
    problem = ordinary(["a_t = -0.04*a + 1e4*b*c", "b_t = 0.04*a - 1e4*b*c - 3e7*b**2", last], 1e5)
    found = ng.solve(problem, {"a": 1, "b": 0, "c": 0}).predict(["a", "b", "c"], t=t).mean
    assert np.all(np.abs(found - exact).max(axis=1) < 1e-3 * exact.std(axis=1))


def test_a_memory_is_continued():
    first = ng.solve(ordinary("u_t = -integrate(u, t, 0, t)", 3), {"u": 1})
    later = ng.solve(ordinary("u_t = -integrate(u, t, 0, t)", 5), first)
    assert later.predict("u", t=5).mean == pytest.approx(np.cos(5), abs=1e-5)


def test_a_memory_that_is_new_begins_empty():
    first = ng.solve(ordinary("u_t = 1", 1), {"u": 0})
    later = ng.solve(ordinary("u_t = -integrate(u, t, 0, t)", 3), first)
    assert later.predict("u", t=3).mean == pytest.approx(np.cos(2), abs=1e-5)


def test_a_reading_narrows_an_uncertain_start(tmp_path):
    reading = {"y": ng.Data([-0.9], t=[np.pi], noise_std=0.1)}
    ng.solve(ordinary("y_tt = -y", 7), {"y": stats.norm(1, 0.1), "y_t": 0}, observations=reading).save(tmp_path / "y")
    solution = ng.load(tmp_path / "y")
    end = solution.predict("y", t=2 * np.pi)
    assert (end.mean, end.std) == pytest.approx((0.95, 0.1 / np.sqrt(2)), rel=1e-3)
    assert solution.plot().get_xlabel() == "t"


@pytest.mark.parametrize(("option", "message"), [({"points": 9}, "no space"), ({"propagate": "frozen"}, "a space")])
def test_options_for_space_are_refused(option, message):
    with pytest.raises(ng.InputError, match=message):
        ng.solve(ordinary("y_t = -y", 1), {"y": 1}, **option)


def test_a_dose_far_from_the_origin_of_time():
    problem = ng.Problem("u_t = -0.01*u + delta(t - 1700000030)", domain={"t": (1.7e9, 1.7e9 + 100)})
    assert ng.solve(problem, {"u": 0}).predict("u", t=1.7e9 + 100).mean == pytest.approx(np.exp(-0.7), rel=1e-4)


def test_the_error_of_a_given_step_does_not_enter_a_rate():
    t = np.linspace(0.2, 3, 15)
    seen = {"u": ng.Data(np.exp(-t) + np.random.default_rng(0).normal(0, 0.003, 15), t=t, noise_std=0.003)}
    problem = ordinary("u_t = -k*u", 3, k=stats.uniform(0.3, 2))
    k = ng.solve(problem, {"u": 1}, observations=seen, dt=0.2, scheme="backward-euler").params["k"]
    assert abs(k.mean - 1) < 2 * k.std < 0.01


def test_a_noisy_record_keeps_its_errors_from_run_to_run():
    readings = ng.Data(1 + np.random.default_rng(0).normal(0, 0.3, 9), t=np.linspace(0, 2, 9), noise_std=0.3)
    problem, solution = ng.Problem("u_t = g", domain={}, params={"g": readings}), {"u": 0}
    whole = ng.solve(problem, solution, t_end=2).predict("u", t=2)
    for end in (0.5, 1, 1.5, 2):
        solution = ng.solve(problem, solution, t_end=end)
    assert solution.predict("u", t=2).std == pytest.approx(whole.std, rel=0.01)
