"""Integrals, values at a place, fields of time alone, and deltas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import numgp as ng

LINE = {"x": (0, 1)}
FILLING = {"x-": "u = 1", "x+": "u_x = 0"}
MODES = np.pi * (np.arange(200)[:, None] + 0.5)


def uptake(t):
    return 1 - np.sum(2 / MODES**2 * np.exp(-(MODES**2) * t), axis=0)


def heat(boundary, equations="u_t = u_xx", **params):
    return ng.Problem(equations, domain=LINE, boundary=boundary, params=params)


@pytest.fixture(scope="module")
def filled():
    return ng.solve(heat(FILLING), {"u": 0}, t_end=0.3)


def test_the_uptake_of_a_slab(filled):
    assert filled.predict("integrate(u, x)", t=0.3).mean == pytest.approx(0.61324, abs=1e-5)
    gained = filled.predict("integrate(-u_x(x=0), t, 0.1, t)", t=[0.2, 0.3]).mean
    np.testing.assert_allclose(gained, uptake(np.array([0.2, 0.3])) - uptake(0.1), rtol=1e-4)


@given(st.floats(0, 1), st.floats(0, 1))
def test_an_integral_between_any_limits(filled, a, b):
    exact = b - a - np.sum(2 / MODES**2 * np.exp(-0.3 * MODES**2) * (np.cos(MODES * a) - np.cos(MODES * b)))
    assert filled.predict(f"integrate(u, x, {a!r}, x)", x=b, t=0.3).mean == pytest.approx(exact, abs=1e-5)


def test_a_narrow_weight_is_not_missed(filled):
    exact = 1 - np.sum(2 / MODES * np.exp(-0.3 * MODES**2) * np.sin(MODES * 0.4))
    found = filled.predict("integrate(u*exp(-((x - 0.4)/1e-4)**2), x)", t=0.3).mean
    assert found == pytest.approx(1e-4 * np.sqrt(np.pi) * exact, rel=1e-3)


@pytest.mark.parametrize("propagate", ["tangent", "ensemble"])
def test_the_band_of_an_integral(propagate, tmp_path):
    problem = heat({"x-": "u = a", "x+": "u_x = 0"}, a=stats.norm(1, 0.1))
    ng.solve(problem, {"u": 0}, t_end=0.3, propagate=propagate).save(tmp_path / "run.npz")
    t = np.array([0.1, 0.3])
    total = ng.load(tmp_path / "run.npz").predict("integrate(u, x)", t=t)
    np.testing.assert_allclose(total.cov, 0.01 * np.outer(uptake(t), uptake(t)), rtol=0.03)


def test_a_diffusivity_from_weighings():
    t = np.linspace(0.05, 1, 12)
    weights = uptake(0.7 * t) + np.random.default_rng(0).normal(0, 0.01, t.size)
    readings = {"integrate(u, x)": ng.Data(weights, t=t, noise_std=0.01)}
    found = ng.solve(heat(FILLING, "u_t = D*u_xx", D=stats.lognorm(0.5)), {"u": 0}, t_end=1, observations=readings)
    (best,), covariance = optimize.curve_fit(lambda t, d: uptake(d * t), t, weights, [1], 0.01 + 0 * t, True)
    assert found.params["D"].mean == pytest.approx(best, abs=2e-3)
    assert found.params["D"].std == pytest.approx(np.sqrt(covariance.item()), rel=0.1)


BATH = ["u_t = u_xx", "3*b_t = -u_x(x=1)"]
FRONT = optimize.brentq(lambda z: z * np.exp(z * z) * special.erf(z) - 1 / np.sqrt(np.pi), 0.1, 2)
CASES = {
    "feedback": (heat({"x-": "u = 1 + 0.5*u(x=1)", "x+": "u_x = 0"}), {"u": 0}, 30, "u(x=0.5)", 2),
    "thermostat": (heat({"x-": "-u_x = 5*(1 - u(x=0.6))", "x+": "u_x = -u"}), {"u": 0}, 20, "u(x=1)", 5 / 8),
    "bath": (heat({"x-": "u_x = 0", "x+": "u = b"}, BATH), {"u": 0, "b": 1}, 9, "b", 0.75),
    "up to here": (heat({}, "u_t = -integrate(u, x, 0, x)"), {"u": 1}, 2, "u(x=1)", special.j0(8**0.5)),
    "down from there": (heat({}, "u_t = integrate(u, x, 1, x)"), {"u": 1}, 2, "u(x=0)", special.j0(8**0.5)),
    "periodic": (
        heat({"x": "periodic"}, "u_t = integrate(sin(2*pi*x)**2, x, 0.25, x) - (x - 0.25)/2"),
        {"u": 0},
        1,
        "u(x=0.125)",
        -1 / (8 * np.pi),
    ),
    "a given mass": (
        heat({"x-": "integrate(u, x) = exp(-t)*sin(1)", "x+": "u_x = -exp(-t)*sin(1)"}),
        {"u": "cos(x)"},
        1,
        "u(x=0)",
        np.exp(-1),
    ),
    "a divisor": (
        heat({"x": "u_x = 0"}, "u_t = u_xx + u/integrate(u, x)"),
        {"u": "exp(-x**2)/integrate(exp(-x**2), x)"},
        1,
        "integrate(u, x)",
        2,
    ),
    "a moving front": (
        heat({"x-": "u = 1", "x+": "u = 0"}, ["u_t = u_xx/s**2 + x*s_t/s*u_x", "s_t = -u_x(x=1)/s"], z=FRONT),
        {"u": "1 - erf(z*x)/erf(z)", "s": "0.2*z"},
        0.99,
        "s",
        2 * FRONT,
    ),
    "a point source": (heat({"x": "u = 0"}, "u_t = u_xx + delta(2*x - 0.6)"), {"u": 0}, 5, "u(x=0.3)", 0.105),
    "a point sink": (heat({"x": "u = 1"}, "u_t = u_xx - 4*u*delta(x - 0.5)"), {"u": 0}, 5, "u(x=0.5)", 0.5),
    "a source on a ring": (
        heat({"x": "periodic"}, "u_t = u_xx - u + delta(x - 0.3)"),
        {"u": 0},
        20,
        "u(x=0.3)",
        0.5 / np.tanh(0.5),
    ),
    "a flash": (heat({"x-": "-u_x = delta(t)", "x+": "u_x = 0"}), {"u": 0}, 3, "u(x=1)", 1),
    "releases on the sides": (heat({"x": "u_x = 0"}), {"u": "delta(x) + 2*delta(x - 1)"}, 3, "u(x=0.5)", 3),
}


@pytest.mark.parametrize("name", CASES)
def test_exact_values(name):
    problem, start, end, expression, exact = CASES[name]
    assert ng.solve(problem, start, t_end=end).predict(expression, t=end).mean == pytest.approx(exact, rel=1e-4)


def test_a_field_of_time_alone_is_continued_with_its_band():
    problem = heat({"x-": "u_x = 0", "x+": "u = b"}, BATH)
    first = ng.solve(problem, {"u": 0, "b": ng.Data([1.0], t=[0], noise_std=0.1)}, t_end=0.1)
    later = ng.solve(problem, first, t_end=9)
    end = later.predict("b", t=9)
    assert (end.mean, end.std) == pytest.approx((0.75, 0.075), rel=0.02)
    assert later.to_xarray()["b"].dims == ("t",)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("u_t = u_xx + u(x=2)", "outside the domain"),
        ("u_t = u_xx + u(t=t - 1)", "reaches to other times"),
        ("u_t = u_xx + integrate(u, x, 0, x/2)", "must be x, or hold neither"),
        ("u_t = u_xx + integrate(u(x=y), y)", "no dummy variable"),
        ("u_t = u_xx + delta(x)", "is a flux"),
        ("u_t = u_xx + delta(x**2 - 0.25)", "less a place"),
    ],
)
def test_refusals(equation, message):
    with pytest.raises(ng.InputError, match=message):
        ng.solve(heat(FILLING, equation), {"u": 0}, t_end=1)


def test_a_fit_predicts_integrals_and_refuses_to_read_them():
    x = np.linspace(0, 1, 12)
    area = ng.fit({"u": ng.Data(np.sin(3 * x), x=x, noise_std=1e-3)}).predict("integrate(u, x, 0, 1)")
    assert abs(area.mean - (1 - np.cos(3)) / 3) < 3 * area.std < 3e-3
    with pytest.raises(ng.InputError, match="only solve takes"):
        ng.fit({}, heat({"x-": "u = 0"}, ["u_xx = -1", "integrate(u, x) = 0"]))
