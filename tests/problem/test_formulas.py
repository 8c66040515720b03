"""Narrow features, overflow and impulses. Between insulated ends, heat ends level at the integral of all sources."""

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad

import numgp as ng


def heated(source, start=0, t_end=3, sides="u_x = 0", params=None, **options):
    boundary = sides if isinstance(sides, dict) else {"x": sides}
    problem = ng.Problem(f"u_t = u_xx + {source}", domain={"x": (0, 1)}, boundary=boundary, params=params)
    return ng.solve(problem, {"u": start}, t_end=t_end, **options)


def level(*arguments, **options):
    solution = heated(*arguments, **options)
    return solution.predict("u", x=0.5, t=solution.times[-1])


@pytest.mark.parametrize(
    ("source", "options", "integral"),
    [
        ("1/(1 + exp(-(t - 72)/0.1))", {"t_end": 74}, 2),
        ("0", {"start": "1/(1 + exp((x - 0.74)/0.001))"}, 0.74),
        ("exp(-(t - 2020))", {"t_start": 2020, "t_end": 2021}, 1 - np.exp(-1)),
        ("diff(1/(1 + exp(-(t - 1)/1e-4)), t)", {}, 1),
        ("diff(sech((t - 1)/1e-3)**2, t) + diff(log(1 + exp((t - 2)*1e4)), t)/1e4", {}, 1),
        ("(t/72)**400/(1 + (t/72)**400)", {"t_end": 1000}, 1000 - 72 * np.pi / 400 / np.sin(np.pi / 400)),
        ("1e45*erfc(10 - t/1e9)", {}, 3e45 * scipy.special.erfc(10)),
        ("exp((t + 30)**2)*erfc(t + 30)", {}, quad(scipy.special.erfcx, 30, 33)[0]),
        ("1/(1 + exp(-(u - 0.5)/1e-5)) + 1", {"t_end": 1}, 1.5),
    ],
)
def test_a_formula_does_not_overflow_where_its_value_is_moderate(source, options, integral):
    assert level(source, **options).mean == pytest.approx(integral, rel=2e-4)


@pytest.mark.parametrize(
    ("source", "options", "integral"),
    [
        ("where(0.55 < x < 0.57 & 0.29 < t < 0.31, 2500, 0)", {"t_end": 2}, 1),
        ("where(mod(t, 1) < 1/1440, 1440, 0)", {"t_end": 30}, 30),
        ("where(mod(t, 1) < 5/1440, 288, 0)", {"t_end": 30}, 30),
        ("exp(-((x - 0.37)/1e-5)**2 - ((t - 0.2)/1e-6)**2)*1e11/pi", {}, 1),
        ("exp(-((x - 0.2 - t)/1e-3)**2)*1e3/sqrt(pi)*(t < 0.5)", {}, 0.5),
        ("where(0.1 + t < x < 0.102 + t, 500, 0)*(t < 0.5)", {}, 0.5),
        ("where(mod(x - t, 1) < 0.1, 10, 0)*(t < 2)", {"sides": "periodic"}, 2),
        ("sin(pi*t)**1000", {"t_end": 20}, 20 * scipy.special.beta(500.5, 0.5) / np.pi),
        ("f*max(0, 1 - abs(t - 0.3)/1e-7)*1e7", {"params": {"f": lambda x: 2 * x}}, 1),
        ("exp(log(u) - ((t - 0.5)/1e-6)**2)*1e6/sqrt(pi)", {"start": 1}, np.e),
        ("0", {"start": "where(0.3 < x < 0.3001, 1e4, 0)"}, 1),
        ("0", {"sides": {"x-": "u_x = -where(0.5 < t < 0.500001, 1e6, 0)", "x+": "u_x = 0"}}, 1),
    ],
)
def test_no_narrow_feature_is_passed_over(source, options, integral):
    assert level(source, **options).mean == pytest.approx(integral, rel=2e-4)


@given(st.floats(0.05, 0.95), st.floats(0.05, 0.95), st.floats(-7, -2), st.floats(-7, -2))
@settings(max_examples=8, deadline=None)
def test_a_flash_anywhere_and_of_any_width_leaves_its_heat(place, time, log_width, log_duration):
    params = {"a": place, "b": time, "w": 10**log_width, "d": 10**log_duration}
    assert level("exp(-((x - a)/w)**2 - ((t - b)/d)**2)/(pi*w*d)", params=params).mean == pytest.approx(1, rel=2e-4)


@pytest.mark.parametrize("width", [1e-4, 1e-8])
def test_a_thin_layer_has_its_resistance(width):
    params = {"k": "where(0.3 < x < 0.3 + w, w, 1)", "w": width}
    wall = ng.Problem(
        "u_t = diff(k*u_x, x)", domain={"x": (0, 1)}, boundary={"x-": "u = 1", "x+": "u = 0"}, params=params
    )
    assert ng.solve(wall, {"u": 0}, t_end=10).predict("u", x=0.5, t=10).mean == pytest.approx(0.5 / (2 - width))


def test_a_small_source_on_two_axes_is_found():
    source = "exp(-((x - 0.3)**2 + (y - 0.6)**2)/0.02**2 - ((t - 0.1)/1e-3)**2)/(pi**1.5*4e-7)"
    sides = {"x": "u_x = 0", "y": "u_y = 0"}
    plate = ng.Problem(f"u_t = u_xx + u_yy + {source}", domain={"x": (0, 1), "y": (0, 1)}, boundary=sides)
    assert ng.solve(plate, {"u": 0}, t_end=2, rtol=1e-2).predict("u", x=0.5, y=0.5, t=2).mean == pytest.approx(1, 1e-2)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("where(0.33 < t < 0.331, 1000, 0)", {"dt": 0.1}),
        ("exp(-((x - 0.3)/1e-4)**2)*1e4/sqrt(pi)*(t < 1)", {"points": 9}),
    ],
)
def test_what_a_given_step_or_mesh_passes_over_enters_the_band(source, options):
    low, high = level(source, **options).interval()
    assert low < 1 < high


@pytest.mark.parametrize(
    "peak",
    [
        "where(abs(u - 273) < 0.25, 2, 0)",
        "where(abs(u - 273) < 0.02, 25, 0)",
        "exp(-((u - 273)/0.01)**2)*100/sqrt(pi)",
        "1e-5/pi/((u - 273)**2 + 1e-10)",
    ],
)
def test_a_narrow_latent_heat_is_not_passed_over(peak):
    water = ng.Problem(f"(1 + 20*{peak})*u_t = u_xx - 1", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"})
    assert ng.solve(water, {"u": 293}, t_end=60).predict("u", x=0.5, t=60).mean == pytest.approx(253, abs=5e-3)


@pytest.mark.parametrize("start", [0, 1])
def test_uptake_ends_where_nothing_is_left(start):
    tissue = ng.Problem("u_t = u_xx - 50*u/(1e-4 + u)", domain={"x": (0, 1)}, boundary={"x": "u = 1"})
    # The steady state has a first integral, which gives the depth at which u is a quarter.
    depth = quad(lambda u: (100 * (u - 1e-4 * np.log1p(u / 1e-4))) ** -0.5, 0.25, 1)[0]
    u = ng.solve(tissue, {"u": start}, t_end=1).predict("u", x=[depth, 0.5], t=1)
    np.testing.assert_allclose(u.mean, [0.25, 0], atol=1e-5)


@pytest.mark.parametrize("uptake", ["s/(1e-5*b + s)", "s/(1e-5*(1 + t) + s)", "s**2/(1e-10 + s**2)"])
def test_a_culture_grows_no_further_than_its_substrate_allows(uptake):
    equations = [f"s_t = s_xx - b*{uptake}", f"b_t = b_xx + 0.5*b*{uptake}"]
    culture = ng.Problem(equations, domain={"x": (0, 1)}, boundary={"x": ["s_x = 0", "b_x = 0"]})
    solution = ng.solve(culture, {"s": 1, "b": 0.1}, t_end=10)
    np.testing.assert_allclose([solution.predict(name, x=0.5, t=10).mean for name in "sb"], [0, 0.6], atol=1e-5)


@pytest.mark.parametrize(
    ("rate", "exposure", "dose"),
    [
        ("1 - 0.2*t", "heaviside(u - 2.499)", 0.2),
        ("2*cos(t)", "max(u - 1.98, 0)", 8 * (np.sin(np.arccos(0.99)) - 0.99 * np.arccos(0.99))),
        ("1", "where((u/(20 - u) > 0.5) & (u/(20 - u) < 0.51), 1, 0)", 20 * (0.51 / 1.51 - 1 / 3)),
        ("1", "exp(-((u - 4)/0.01)**2)", 0.01 * np.sqrt(np.pi)),
        ("x", "exp(-((u_x - 3)/0.01)**2)", 0.01 * np.sqrt(np.pi)),
    ],
)
def test_a_dose_from_zero_counts_a_brief_exposure(rate, exposure, dose):
    problem = ng.Problem([f"u_t = {rate}", f"v_t = v_xx + {exposure}"], domain={"x": (0, 1)}, boundary={"x": "v_x = 0"})
    solution = ng.solve(problem, {"u": 0, "v": 0}, t_end=10)
    assert solution.predict("v", x=0.5, t=10).mean == pytest.approx(dose, rel=5e-4)


def test_a_narrow_window_in_a_side_condition():
    sides = {"x-": "v_x = 0", "x+": "v_x = exp(-((u - 4)/0.02)**2)"}
    problem = ng.Problem(["u_t = 1", "v_t = v_xx"], domain={"x": (0, 1)}, boundary=sides)
    solution = ng.solve(problem, {"u": 0, "v": 1}, t_end=10)
    assert solution.predict("v", x=0.5, t=10).mean == pytest.approx(1 + 0.02 * np.sqrt(np.pi), abs=1e-5)


def test_a_narrow_dip_is_found_however_loose_its_bounds_are():
    source = "(1 - (x - 0.3)**2/(1e-10 + (x - 0.3)**2))*1e5/pi*(t < 1)"
    assert level(source).mean == pytest.approx(1, rel=2e-4)


def test_a_field_creeps_through_a_bottleneck():
    problem = ng.Problem(
        "u_t = u_xx + 1 - 0.999999*exp(-((u - 0.5)/1e-3)**2)", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"}
    )
    delay = 2e-3 * quad(lambda s: 1 / (1 - 0.999999 * np.exp(-s * s)) - 1, 0, 8, points=[0.01, 0.1])[0]
    u = ng.solve(problem, {"u": 0}, t_end=1 + delay).predict("u", x=0.5, t=1 + delay)
    assert u.mean == pytest.approx(1, abs=3e-4)


def test_each_member_finds_a_pulse_at_its_own_time():
    solution = heated("exp(-((t - a)/2e-3)**2)*500/sqrt(pi)", t_end=1, params={"a": stats.uniform(0.2, 0.6)})
    np.testing.assert_allclose(solution.predict("u", x=0.5, t=[0.35, 1]).mean, [0.25, 1], atol=0.02)


@pytest.mark.parametrize(
    ("source", "options", "integral"),
    [
        ("diff(heaviside(t - 0.3), t)", {"t_end": 1}, 1),
        ("diff(floor(t), t)", {"t_end": 10}, 10),
        ("diff(abs(t - 0.5), t, 2)", {}, 2),
        ("-u*diff(heaviside(t - 0.3), t)", {"start": 1}, np.exp(-1)),
        ("diff(where(t < 2020.3, 1, x*t), t)", {"t_start": 2020, "t_end": 2024}, 1011),
        ("diff(heaviside(x - 0.3), x)*(t < 1)", {}, 1),
        ("0", {"start": "diff(heaviside(x - 0.3), x)"}, 1),
        ("0", {"sides": {"x-": "u_x = -diff(heaviside(t - 0.2), t)", "x+": "u_x = 0"}}, 1),
    ],
)
def test_the_derivative_of_a_jump_is_an_impulse(source, options, integral):
    assert level(source, **options).mean == pytest.approx(integral, rel=2e-4)


def test_a_jump_that_holds_a_field_is_refused_and_a_kink_is_not():
    def stored(formula):
        problem = ng.Problem(f"diff({formula}, t) = u_xx + 1", domain={"x": (0, 1)}, boundary={"x": "u_x = 0"})
        return ng.solve(problem, {"u": -0.2}, t_end=2).predict("u", x=0.5, t=2).mean

    assert stored("where(u < 0, u, 2*u)") == pytest.approx(0.9, rel=2e-4)
    for formula in ("u + heaviside(u)", "where(t < 0.5, 1, 2)*u"):
        with pytest.raises(ng.InputError, match="across a jump"):
            stored(formula)


@pytest.mark.parametrize(("expression", "value"), [("atan2(u, 0)", np.pi / 2), ("atan2(0, -u)", np.pi), ("sign(u)", 1)])
def test_a_function_without_a_slope_is_predicted(expression, value):
    solution = heated("0", ng.Data(np.ones(5), x=np.linspace(0, 1, 5), noise_std=0.01))
    assert solution.predict(expression, x=0.5, t=1).mean == pytest.approx(value)


@pytest.mark.parametrize("source", ["where(mod(t, 1e-7) < 1e-8, 1, 0)", "exp(-((x - t)/1e-7)**2)"])
def test_more_features_than_can_be_held_are_refused(source):
    with pytest.raises(ng.InputError, match="average"):
        heated(source, t_end=1)
