"""Shocks in systems, against exact solutions."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats

import numgp as ng
from benchmarks import gallery_shocks as gallery
from benchmarks.gallery_shocks import GAS, GAS_FORMULAS, WATER, gas_riemann, stoker

X = np.linspace(-1, 1, 1000)
OPEN_GAS, OPEN_WATER = ["rho_x = 0", "m_x = 0", "E_x = 0"], ["h_x = 0", "q_x = 0"]
OVER_A_BED = [WATER[0], "q_t + diff(q**2/h + h**2/2, x) = -h*b_x - drag*q*abs(q)/h**(7/3)"]
SOUND = ["p_t + u_x = 0", "rho*u_t + p_x = 0"]
DAM = {"h": "where(x < 0, 3, 1)", "q": 0}


def problem(equations, sides, **params):
    boundary = dict(zip(("x-", "x+"), sides, strict=True)) if isinstance(sides, tuple) else {"x": sides}
    return ng.Problem(equations, domain={"x": (-1, 1)}, boundary=boundary, params=params)


def solved(stated, start, t_end, points=200, **options):
    solution = ng.solve(stated, start, t_end=t_end, points=points, **options)
    assert "cell averages" in repr(solution)
    return solution


def assert_holds(solution, fields, truth, error, x=X):
    """At the end: a mean error below this share of each field's deviation, and 90% of the truth in the band."""
    prediction, truth = solution.predict(list(fields), t=solution.times[-1], x=x), np.array(truth, float)
    lower, upper = prediction.interval()
    slack = 1e-9 * np.abs(truth).max()
    assert np.all(np.abs(prediction.mean - truth).mean(axis=1) < error * truth.std(axis=1))
    assert np.all(((lower - slack <= truth) & (truth <= upper + slack)).mean(axis=1) > 0.9)


def gas_start(left, right):
    rho, u, p = (f"where(x < 0, {a}, {b})" for a, b in zip(left, right, strict=True))
    return {"rho": rho, "m": f"{rho}*{u}", "E": f"{p}/0.4 + {rho}*{u}**2/2"}


@pytest.mark.parametrize("case", ["shock_tube", "dam_break", "water_hammer"])
def test_the_gallery_under_default_settings(case):
    solution = getattr(gallery, case)()
    x = np.linspace(*solution.box["x"], 1000)
    options = {"cells": 2500} if case == "water_hammer" else {}
    truth = getattr(gallery, case + "_reference")(x, **options)
    assert_holds(solution, solution.fields, truth, 0.01, x)
    assert np.all(np.abs(getattr(gallery, case + "_peer")(x, 200) - truth).mean(axis=1) < 0.1 * truth.std(axis=1))


@pytest.mark.parametrize(
    ("left", "right", "t"),
    [
        ((1, -2, 0.4), (1, 2, 0.4), 0.3),
        ((1, 0.75, 1), (0.125, 0, 0.1), 0.4),
        ((1, 0, 1000), (1, 0, 0.01), 0.024),
        ((1, 0, 1e5), (0.125, 0, 1e4), 0.001),
    ],
    ids=["near vacuum", "sonic fan", "strong", "pascals"],
)
def test_a_gas_keeps_a_positive_density_and_pressure(left, right, t):
    solution = solved(problem(GAS, OPEN_GAS, **GAS_FORMULAS), gas_start(left, right), t, points=400)
    assert_holds(solution, ["rho", "m", "E"], gas_riemann(left, right, X / t), 0.05)
    assert solution.predict("rho", t=t, x=X).sample(64).min() > 0
    assert solution.predict("p", t=t, x=X).mean.min() > 0


@pytest.mark.parametrize("wall", ["m = 0", ["u = 0", "rho_x = 0", "p_x = 0"]], ids=str)
def test_a_wall_stops_a_supersonic_flow_and_passes_nothing(wall):
    state = (1, -3, 1)
    solution = solved(problem(GAS, (wall, OPEN_GAS), **GAS_FORMULAS), gas_start(state, state), 1)
    assert_holds(solution, ["rho", "m", "E"], gas_riemann((1, 3, 1), state, X + 1), 0.03)
    assert solution.predict("integrate(rho, x)", t=1).mean == pytest.approx(2 + 3, abs=1e-9)


@pytest.mark.parametrize("way", [1, -1])
def test_a_bore_and_a_fan_leave_through_open_ends(way):
    solution = solved(problem(WATER, OPEN_WATER), {"h": f"where({way}*x < 0, 3, 1)", "q": 0}, 1, points=400)
    assert_holds(solution, "hq", [[1], [way]] * stoker(3, 1, way * X), 0.02)


@pytest.mark.parametrize(
    ("sides", "start", "speeds"),
    [
        ("q = 0", "x < 0", X / 0.4),
        (("q = 0", "h = 0"), 1, (X - 1) / 0.4),
        ((["h = 0.25", "q/h = 1"], "q = 0"), 0, np.maximum((X + 1) / 0.4, 0.5)),
    ],
    ids=["dam", "overfall", "inflow"],
)
def test_water_runs_onto_a_dry_bed(sides, start, speeds):
    solution = solved(problem(WATER, sides), {"h": start, "q": 0}, 0.4)
    assert_holds(solution, "hq", stoker(1, 0, speeds), 0.03)
    assert solution.predict("h", t=0.4, x=X).sample(64).min() >= 0


def test_a_given_depth_pushes_a_bore_up_a_fast_stream():
    h, u, deep = 0.1, 1.0, 0.5
    speed = u - np.sqrt(deep * (deep + h) / (2 * h))
    solution = solved(problem(WATER, ([f"h = {h}", f"q = {h * u}"], f"h = {deep}")), {"h": h, "q": h * u}, 4)
    assert_holds(solution, "h", [np.where(1 + 4 * speed > X, h, deep)], 0.03)


def test_a_discharge_and_a_depth_carry_a_solute_through():
    stated = problem([*WATER, "s_t + diff(s*q/h, x) = 0"], (["q = 0.5", "s/h = 2"], "h = 1"))
    solution = solved(stated, {"h": 1, "q": 0.5, "s": 0}, 2)
    assert_holds(solution, "s", [2 * (X < 0)], 0.03)
    assert solution.predict("q", t=2, x=X).mean == pytest.approx(0.5, abs=1e-9)


@pytest.mark.parametrize(("side", "reflected"), [("p_x = 0", 1), ("p = 0", -1), ("p = 3*u", 0.5), ("p = u", 0)])
def test_a_side_reflects_sound_as_its_condition_says(side, reflected):
    """A condition on a slope holds the velocity at its start, as a wall does."""
    box = "abs(x - 0.3) < 0.3"
    solution = solved(problem(SOUND, ("u = 0", side), rho=1), {"p": box, "u": box}, 1.4, points=None, dt=0.008)
    assert solution.predict(["p", "u"], t=1.4, x=0.3).mean == pytest.approx([reflected, -reflected], abs=1e-3)


def test_sound_is_reflected_and_passed_on_by_a_layer():
    def box(x):
        return np.abs(x + 0.5) < 0.3

    stated, start = problem(SOUND, "u = 0", rho="where(x < 0, 1, 4)"), "abs(x + 0.5) < 0.3"
    solution = solved(stated, {"p": start, "u": start}, 1, points=None, dt=0.003)
    assert_holds(solution, "p", [np.where(X < 0, box(-X - 1) / 3, 4 / 3 * box(2 * X - 1))], 0.06)


@pytest.mark.parametrize(
    ("bed", "sides", "stirred"),
    [
        ("0.5*(0.1234 < x < 0.6)", "q = 0", 1e-13),
        ("0.3*x + 0.2*(x > 0.5)", OPEN_WATER, 1e-13),
        ("0.5*(x < 0.25)", "periodic", 1e-13),
        (lambda x: np.where(x < 0, 0.3, 0.1 * x), "q = 0", 1e-9),
        ("max(0, 2 - 8*x**2)", "q = 0", 1e-3),
    ],
    ids=["step", "open slope", "ring", "function", "island"],
)
def test_a_lake_stays_at_rest(bed, sides, stirred):
    solution = solved(problem(OVER_A_BED, sides, b=bed, drag=0), {"h": "max(0, 1 - b)", "q": 0}, 2, points=100)
    assert np.abs(solution.predict("q", t=2, x=X).mean).max() < stirred


@pytest.mark.parametrize("sides", [OPEN_WATER, "periodic"], ids=str)
def test_friction_holds_a_flow_down_a_slope_about_a_passing_wave(sides):
    stated = problem(OVER_A_BED, sides, b="-0.1*x", drag=0.4)
    solution = solved(stated, {"h": "1 + 0.1*(abs(x) < 0.1)", "q": 0.5}, 0.3)
    assert solution.predict("q", t=0.3, x=[-1, 1]).mean == pytest.approx(0.5, abs=1e-9)


def test_rain_runs_off_a_dry_slope_against_stiff_friction():
    stated = problem(["h_t + q_x = 0.001", OVER_A_BED[1]], ("q = 0", "h = 0"), b="-x", drag=1)
    solution, x = solved(stated, {"h": 0, "q": 0}, 40, points=100), np.array([-0.5, 0, 0.5])
    discharge = 0.001 * (x + 1)
    assert solution.predict("q", t=40, x=x).mean == pytest.approx(discharge, rel=0.02)
    assert solution.predict("h", t=40, x=x).mean == pytest.approx(discharge**0.6, rel=0.02)


def test_a_lake_swings_in_a_bowl():
    """Thacker's solution: the surface stays a plane."""
    stated = problem(OVER_A_BED, "q = 0", b="2*x**2", drag=0)
    solution = solved(stated, {"h": "max(0, 0.5 - 2*(x - 0.25)**2)", "q": 0}, 2)
    h = np.maximum(0, 0.5 - 2 * (X - 0.25 * np.cos(4)) ** 2)
    assert_holds(solution, "hq", [h, -0.5 * np.sin(4) * h], 0.01)


def test_more_than_three_fields_with_a_double_speed():
    left, right = (1, 0, 1), (0.125, 0, 0.1)
    stated = problem([*GAS, "s_t + diff(s*u, x) = 0"], "m = 0", **GAS_FORMULAS)
    solution, truth = solved(stated, {**gas_start(left, right), "s": "x < 0"}, 0.4), gas_riemann(left, right, X / 0.4)
    assert_holds(solution, ["rho", "s"], [truth[0], truth[0] * (truth[0] > 0.3)], 0.02)


@pytest.mark.parametrize(
    ("equations", "start"),
    [
        (["h_t + diff(h*u, x) = 0", "diff(h*u, t) + diff(h*u**2 + h**2/2, x) = 0"], {"h": DAM["h"], "u": 0}),
        (["h_t + q_x = 0", "q_t + diff(q*u + h**2/2, x) = 0", "q = h*u"], DAM),
    ],
    ids=["a formula in time", "a field without time"],
)
def test_what_is_differentiated_in_time_is_conserved(equations, start):
    stated, (h, q) = problem(equations, "u = 0"), stoker(3, 1, X / 0.4)
    assert_holds(solved(stated, solved(stated, start, 0.2), 0.4), "hu", [h, q / h], 0.02)


def test_readings_of_a_bore_tell_the_depth_behind_the_dam_and_the_run_is_saved(tmp_path):
    stated = problem(WATER, "q = 0", deep=scipy.stats.uniform(2, 2))
    x = np.linspace(-0.2, 0.9, 20)
    readings = ng.Data(stoker(3.3, 1, x / 0.4)[0] + np.random.default_rng(0).normal(0, 0.02, x.size), x=x, t=0.4)
    solution = solved(stated, {"h": "where(x < 0, deep, 1)", "q": 0}, 0.4, points=60, observations={"h": readings})
    assert abs(solution.params["deep"].mean - 3.3) < 3 * solution.params["deep"].std < 0.3
    solution.save(tmp_path / "bore.npz")
    draws = (item.predict("h", t=0.3, x=X).sample(8) for item in (solution, ng.load(tmp_path / "bore.npz")))
    assert np.array_equal(*draws)


def test_a_smooth_hump_steepens_between_walls_and_keeps_its_water():
    solution = solved(problem(WATER, ["q = 0", "h_x = 0"]), {"h": "1 + 0.8*cos(pi*x)", "q": 0}, 2, points=None)

    def walls(state):
        return np.hstack([[[1], [-1]] * state[:, 1::-1], state, [[1], [-1]] * state[:, :-3:-1]])

    def start(x):
        return np.array([1 + 0.8 * np.cos(np.pi * x), 0 * x])

    peer = gallery.muscl(gallery.water_waves, start, (-1, 1), 2, 800, X, walls)
    assert np.abs(solution.predict(["h", "q"], t=2, x=X).mean - peer).mean() < 0.01 * peer[0].std()
    assert solution.predict("integrate(h, x)", t=2).mean == pytest.approx(2, abs=1e-9)


PLANE = {"domain": {"x": (-1, 1), "y": (-1, 1)}, "boundary": {"x": "periodic", "y": "periodic"}}


@pytest.mark.parametrize(
    ("stated", "start", "message"),
    [
        (
            ng.Problem(WATER, domain={"x": (-1, 1)}, boundary={"x-": "q = 0"}),
            DAM,
            r"enters at 'x\+'.*needs 1 condition",
        ),
        (problem(WATER, ("q = 1", "q = 0")), {"h": 0, "q": 0}, "values for all 2 fields"),
        (problem(WATER, "q = 0"), {"h": "where(x < 0, 1, -0.2)", "q": 0}, r"write max\(0"),
        (
            problem(["h_t + u*h_x + h*u_x = 0", "u_t + h*h_x/(1 + u) = 0"], "u = 0"),
            {"h": DAM["h"], "u": 0},
            "a conservation law",
        ),
        (problem("diff(c + c/(1 + c), t) + c_x = 0", "periodic"), {"c": "x < 0"}, "Name each conserved quantity"),
        (ng.Problem("u_t + u*u_x + u*u_y = 0", **PLANE), {"u": "x**2 + y**2 < 0.25"}, "one axis only"),
        (ng.Problem("u_t + u*u_x + u*u_y = 0", **PLANE), {"u": "sin(pi*(x + y))"}, r"t = 0\.159.*one axis only"),
    ],
    ids=["too few", "dry side", "negative depth", "no law", "hidden storage", "plane jump", "plane wave"],
)
def test_refusals(stated, start, message):
    with pytest.raises(ng.InputError, match=message):
        ng.solve(stated, start, t_end=1)


def test_a_solute_and_its_sorbed_part_share_a_time_derivative():
    equations = ["c_t + q_t + c_x = 0", "q_t = 300*(3*c/(1 + c) - q)"]
    solution = ng.solve(
        ng.Problem(equations, domain={"x": (0, 1)}, boundary={"x-": "c = 1"}), {"c": 0, "q": 0}, t_end=1
    )
    assert solution.predict("c", x=[0.37, 0.43], t=1).mean == pytest.approx([1, 0], abs=0.02)  # Its speed is 1/2.5.
